"""Products of matrices along many words, with each distinct sub-word multiplied once."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor

from qswm_hybrid.support.errors import QSWMError


class Repeat(NamedTuple):
    """`word`, `times` times over. It is never written out."""

    word: "Word"
    times: int


Word: TypeAlias = tuple[int | Repeat, ...]


def word_length(word: Word) -> int:
    """The number of symbols that `word` would have if its repeats were written out."""
    return sum(
        item.times * word_length(item.word) if isinstance(item, Repeat) else 1 for item in word
    )


def word_symbols(word: Word) -> set[int]:
    """The distinct symbols in `word`."""
    return set().union(
        *(word_symbols(item.word) if isinstance(item, Repeat) else (item,) for item in word)
    )


@dataclass(frozen=True, eq=False)
class Products:
    """A plan for the products M[w_T] ... M[w_2] M[w_1] of a fixed list of words w, for any matrices
    M.

    Neighbours are paired level by level and repeats are raised by squaring, so T steps take about
    log T batched products. Node 0 is the identity, node 1 + s is symbol s, and each level appends
    one node for each of its pairs.

    >>> Products.of_words([(Repeat((1, 0), 1024),)]).nodes
    14
    """

    symbols: int
    # the nodes that act first, and those that act second
    levels: tuple[tuple[np.ndarray, np.ndarray], ...]
    roots: np.ndarray  # the node of each word

    @classmethod
    def of_words(cls, words: Iterable[Word]) -> "Products":
        """Plan for words that may hold repeats, at a cost logarithmic in their number."""
        words = list(words)
        used = set().union(*map(word_symbols, words))
        symbols = max(used, default=-1) + 1
        graph = _Graph(symbols)
        roots = [graph.node(word) for word in words]
        depths = np.array(graph.depths)
        order = depths.argsort(kind="stable")
        renumbered = order.argsort()
        pairs = renumbered[np.array(list(graph.pairs), np.int64).reshape(-1, 2)][
            order[symbols + 1 :] - symbols - 1
        ]
        levels = np.split(pairs, np.bincount(depths)[1:].cumsum())[:-1]
        return cls(
            symbols, tuple((level[:, 0], level[:, 1]) for level in levels), renumbered[roots]
        )

    @property
    def nodes(self) -> int:
        """How many matrices an evaluation holds."""
        return 1 + self.symbols + sum(len(first) for first, _ in self.levels)

    def steps(self) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
        """Give each level's nodes, those that act first in them, and those that act second."""
        start = 1 + self.symbols
        for first, second in self.levels:
            yield slice(start, start := start + len(first)), first, second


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


class SequenceProducts:
    """The products M[s_T] ... M[s_1] along some sequences of symbols, for any matrices M.

    Neighbours are paired level by level, so T steps take log T batched products. Each level has a
    table of its distinct pairs, whose first entry is the identity.

    >>> scaled, log_scale = SequenceProducts([torch.tensor([0, 1, 0, 1])])(torch.rand(2, 4, 4))
    """

    def __init__(self, sequences: Sequence[np.ndarray | Tensor]) -> None:
        lengths = np.array([len(sequence) for sequence in sequences])
        entries = np.concatenate(sequences).astype(np.int64) + 1
        if entries.min() < 1 or lengths.min() < 1:
            raise QSWMError("Each sequence needs a symbol or more, and symbols count from 0.")
        self.symbols = int(entries.max())
        size = self.symbols + 1
        # The first level pairs each symbol with the identity, which only scales it.
        self._levels = [torch.tensor([[*range(size)], [0] * size])]
        while lengths.max() > 1:
            entries = np.insert(entries, lengths.cumsum()[lengths % 2 == 1], 0)
            codes = np.append(0, entries[::2] * size + entries[1::2])
            pairs, places = np.unique(codes, return_inverse=True)
            self._levels.append(torch.from_numpy(np.stack(np.divmod(pairs, size))))
            entries, lengths, size = places[1:], (lengths + 1) // 2, len(pairs)
        self._roots = torch.from_numpy(entries)

    def __call__(self, matrices: Tensor) -> tuple[Tensor, Tensor]:
        """Return `scaled` (..., sequences, n, n) and `log_scale` (..., sequences).

        `matrices` is (..., symbols, n, n). A product is `scaled * exp(log_scale)`, and one of zero
        has a `log_scale` of minus infinity. Its whole derivative flows through `scaled`.
        """
        if matrices.shape[-3] < self.symbols:
            raise QSWMError(
                f"The words use {self.symbols} symbols, and matrices has only {matrices.shape[-3]}."
            )
        leaves = matrices.movedim(-3, 0)
        identity = torch.eye(leaves.shape[-1]).to(leaves).expand_as(leaves[:1])
        table = torch.cat([identity, leaves])
        logs = table.new_zeros(table.shape[:-2])
        for level in self._levels:
            first, second = level.to(table.device)
            table = table.index_select(0, second) @ table.index_select(0, first)
            peak = table.detach().abs().amax((-2, -1))
            table = table / peak.where(peak > 0, 1)[..., None, None]
            logs = logs.index_select(0, first) + logs.index_select(0, second) + peak.log()
        return table[self._roots].movedim(0, -3), logs[self._roots].movedim(0, -1)
