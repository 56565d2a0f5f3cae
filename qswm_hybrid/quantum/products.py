"""Products of matrices along many words, with each distinct sub-word multiplied once."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor

from qswm_hybrid.errors import QSWMError


class Repeat(NamedTuple):
    """`word`, `times` times over. It is never written out."""

    word: "Word"
    times: int


Word: TypeAlias = tuple[int | Repeat, ...]


def word_length(word: Word) -> int:
    """The number of symbols that `word` would have if its repeats were written out."""
    return sum(item.times * word_length(item.word) if isinstance(item, Repeat) else 1 for item in word)


def word_symbols(word: Word) -> set[int]:
    """The distinct symbols in `word`."""
    return set().union(*(word_symbols(item.word) if isinstance(item, Repeat) else (item,) for item in word))


@dataclass(frozen=True, eq=False)
class Products:
    """A plan for the products M[w_T] ... M[w_2] M[w_1] of a fixed list of words w, for any matrices M.

    Neighbours are paired level by level and repeats are raised by squaring, so T steps take about log T batched
    products. Node 0 is the identity, node 1 + s is symbol s, and each level appends one node for each of its pairs.

    >>> plan = Products.of_words([(0, Repeat((1, 0), 1000))])
    >>> scaled, log_scale = plan(torch.rand(2, 4, 4))
    """

    symbols: int
    levels: tuple[tuple[Tensor, Tensor], ...]  # the nodes that act first, and those that act second
    roots: Tensor  # the node of each word

    @classmethod
    def of_sequences(cls, sequences: Sequence[np.ndarray | Tensor]) -> "Products":
        """Plan for one-dimensional arrays of symbols, of any lengths."""
        lengths = np.array([len(sequence) for sequence in sequences], dtype=np.int64)
        nodes = np.concatenate([np.zeros(0, np.int64), *(np.asarray(each, np.int64) for each in sequences)]) + 1
        if nodes.min(initial=1) < 1:
            raise QSWMError(f"Symbols must be 0 or more, got {nodes.min() - 1}.")
        symbols = int(nodes.max(initial=0))
        roots, unfinished = np.zeros(len(lengths), np.int64), np.arange(len(lengths))
        size, levels = symbols + 1, []
        while True:
            single = lengths == 1
            roots[unfinished[single]] = nodes[lengths.cumsum()[single] - 1]
            longer = lengths > 1
            if not longer.any():
                return cls(symbols, tuple(levels), torch.from_numpy(roots))
            nodes, lengths, unfinished = nodes[longer.repeat(lengths)], lengths[longer], unfinished[longer]
            nodes = np.insert(nodes, lengths.cumsum()[lengths % 2 == 1], 0)
            pairs, which = np.unique(nodes[::2] * size + nodes[1::2], return_inverse=True)
            levels.append((torch.from_numpy(pairs // size), torch.from_numpy(pairs % size)))
            nodes, lengths, size = size + which, (lengths + 1) // 2, size + len(pairs)

    @classmethod
    def of_words(cls, words: Iterable[Word]) -> "Products":
        """Plan for words that may hold repeats, at a cost logarithmic in the number of repetitions."""
        words = list(words)
        used = set().union(*map(word_symbols, words))
        if min(used, default=0) < 0:
            raise QSWMError(f"Symbols must be 0 or more, got {min(used)}.")
        symbols = max(used, default=-1) + 1
        graph = _Graph(symbols)
        roots = [graph.node(word) for word in words]
        depths = np.array(graph.depths)
        order = depths.argsort(kind="stable")
        renumbered = order.argsort()
        pairs = renumbered[np.array(list(graph.pairs), np.int64).reshape(-1, 2)][order[symbols + 1 :] - symbols - 1]
        levels = torch.from_numpy(pairs).split(np.bincount(depths)[1:].tolist()) if len(pairs) else ()
        return cls(symbols, tuple((level[:, 0], level[:, 1]) for level in levels), torch.from_numpy(renumbered[roots]))

    @property
    def nodes(self) -> int:
        """How many matrices an evaluation holds."""
        return 1 + self.symbols + sum(len(first) for first, _ in self.levels)

    def __call__(self, matrices: Tensor) -> tuple[Tensor, Tensor]:
        """`scaled` (..., words, n, n) and `log_scale` (..., words) for real `matrices` (..., symbols, n, n).

        A word's product is `scaled * exp(log_scale)`, and a product of zero has `log_scale` minus infinity. The scale
        is held constant under differentiation, so the whole derivative of the product flows through `scaled`.
        """
        if matrices.shape[-3] < self.symbols:
            raise QSWMError(f"The words use {self.symbols} symbols, and matrices has only {matrices.shape[-3]}.")
        leaves = matrices.movedim(-3, 0)[: self.symbols]
        identity = torch.eye(matrices.shape[-1]).to(matrices).expand(1, *leaves.shape[1:])
        pool, logs = _rescale(torch.cat([identity, leaves]))
        for first, second in self.levels:
            scaled, log = _rescale(pool.index_select(0, second) @ pool.index_select(0, first))
            pool, logs = torch.cat([pool, scaled]), torch.cat([logs, log + logs[first] + logs[second]])
        return pool.index_select(0, self.roots).movedim(0, -3), logs[self.roots].movedim(0, -1)


def _rescale(matrices: Tensor) -> tuple[Tensor, Tensor]:
    peak = matrices.detach().abs().amax((-2, -1))
    return matrices / torch.where(peak > 0, peak, 1)[..., None, None], peak.log()


class _Graph:
    """The distinct pairs of a set of words, numbered as they are met."""

    def __init__(self, symbols: int) -> None:
        self.depths = [0] * (symbols + 1)
        self.pairs: dict[tuple[int, int], int] = {}
        self.known: dict[Word, int] = {(): 0}

    def node(self, word: Word) -> int:
        if word not in self.known:
            nodes = [self._power(item) if isinstance(item, Repeat) else item + 1 for item in word]
            while len(nodes) > 1:
                nodes = list(map(self._pair, nodes[::2], [*nodes[1::2], 0]))
            self.known[word] = nodes[0]
        return self.known[word]

    def _power(self, repeat: Repeat) -> int:
        if repeat.times < 0:
            raise QSWMError(f"A repeat's times must be 0 or more, got {repeat.times}.")
        power, square = 0, self.node(repeat.word)
        for bit in range(int(repeat.times).bit_length()):
            square = self._pair(square, square) if bit else square
            if repeat.times >> bit & 1:
                power = self._pair(power, square)
        return power

    def _pair(self, first: int, second: int) -> int:
        if not (first and second):
            return first or second
        if (first, second) not in self.pairs:
            self.pairs[first, second] = len(self.depths)
            self.depths.append(1 + max(self.depths[first], self.depths[second]))
        return self.pairs[first, second]
