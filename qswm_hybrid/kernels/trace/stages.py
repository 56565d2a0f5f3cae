"""The stages that a step is made of.

Each says in plain torch what it computes, and what the kernels are to be told.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from qswm_hybrid.kernels.compiled import codes
from qswm_hybrid.quantum import states

_MOST_TERMS = 2**16  # past this, a table of products is slower than torch's matrix products


class UntraceableError(Exception):
    """A step did something that the kernels have no stage for, so it runs in torch."""


class Code(NamedTuple):
    """An instruction's kind, the constants that it reads, and the registers that it needs after its
    result.

    `work` is its number of operations on registers, where the sizes of its result and constants
    don't tell that.
    """

    kind: int
    integers: Sequence[int] | np.ndarray = ()
    numbers: Sequence[float] | np.ndarray = ()
    spare: int = 0
    work: int = 0


class Stage(ABC):
    """A function of at most two operands (batch, width), and of weights that all rows share.

    It is hashable.
    """

    operands: ClassVar[tuple[int, ...]] = (1, 2)  # how many it takes

    @abstractmethod
    def reference(self, *tensors: Any) -> Tensor:
        """The result for the operands and then the weights."""

    @abstractmethod
    def width(self, *widths: int) -> int:
        """The result's width for the operands' widths and the weights' sizes.

        Raises where they don't fit.
        """

    @abstractmethod
    def code(self) -> Code:
        """How the kernels compute it."""

    def __call__(self, *operands: Any, weights: tuple[Tensor, ...] = ()) -> Tensor:
        """The result for tensors, or a stand-in for it where an operand is one."""
        for operand in operands:
            if not isinstance(operand, Tensor):
                return operand.recorder.record(self, operands, weights)
        return self.reference(*operands, *weights)


def require(condition: bool, stage: object, widths: Sequence[int]) -> None:
    """Compiled code checks no bounds, so every stage checks its sizes before it is recorded."""
    if not condition:
        raise ValueError(f"{stage!r} can't take operands and weights of the sizes {tuple(widths)}.")


def _broadcast(stage: Stage, widths: Sequence[int]) -> int:
    require(len(set(widths) - {1}) <= 1, stage, widths)
    return 0 if 0 in widths else max(widths)


@dataclass(frozen=True)
class Blend(Stage):
    """a x + b z for two operands, or a x + c for one."""

    a: float = 1.0
    b: float = 0.0
    c: float = 0.0

    def reference(self, x: Tensor, z: Tensor | None = None) -> Tensor:
        return self.a * x + (self.c if z is None else self.b * z)

    def width(self, *widths: int) -> int:
        return _broadcast(self, widths)

    def code(self) -> Code:
        return Code(codes.BLEND, numbers=(self.a, self.b, self.c))


@dataclass(frozen=True)
class Multiply(Stage):
    """x z, entry by entry."""

    operands = (2,)
    reference = staticmethod(torch.mul)  # type: ignore[assignment]

    def width(self, *widths: int) -> int:
        return _broadcast(self, widths)

    def code(self) -> Code:
        return Code(codes.MULTIPLY)


@dataclass(frozen=True)
class Constant(Stage):
    """A vector of weights in every row. Its operand tells only the number of rows."""

    operands = (1,)

    def reference(self, rows: Tensor, vector: Tensor) -> Tensor:
        return vector.expand(len(rows), -1)

    def width(self, *widths: int) -> int:
        return widths[1]

    def code(self) -> Code:
        return Code(codes.CONSTANT)


_ACTIVATIONS: dict[int, Callable[[Tensor], Tensor]] = {
    codes.TANH: torch.tanh,
    codes.SIGMOID: torch.sigmoid,
    codes.SILU: functional.silu,
    codes.RELU: torch.relu,
    codes.ROOT: torch.sqrt,
    codes.INVERSE: torch.reciprocal,
    codes.POSITIVE: lambda x: (x > 0).to(x.dtype),
    codes.CIRCLE: lambda x: torch.cat([x.cos(), x.sin()], -1),
    codes.NORMALISE: states.normalise,
}


@dataclass(frozen=True)
class Activation(Stage):
    """One of the functions of a row that have no weights."""

    operands = (1,)
    kind: int

    def reference(self, x: Tensor) -> Tensor:
        return _ACTIVATIONS[self.kind](x)

    def width(self, *widths: int) -> int:
        require(
            self.kind in _ACTIVATIONS and (self.kind != codes.NORMALISE or widths[0] > 0),
            self,
            widths,
        )
        return widths[0] * (2 if self.kind == codes.CIRCLE else 1)

    def code(self) -> Code:
        return Code(self.kind, spare=self.kind == codes.NORMALISE)


normalise = Activation(codes.NORMALISE)
"""Rows scaled to unit length. Zero becomes (1, 0, ...)."""
unit_circle = Activation(codes.CIRCLE)
"""The cosines of angles, and then their sines."""


@dataclass(frozen=True)
class Largest(Stage):
    """In each group of `size` columns, 1 at the first of the largest entries and 0 elsewhere.

    It has no slope.
    """

    operands = (1,)
    size: int

    def reference(self, x: Tensor) -> Tensor:
        return (
            functional.one_hot(x.unflatten(-1, (-1, self.size)).argmax(-1), self.size)
            .flatten(-2)
            .to(x.dtype)
        )

    def width(self, *widths: int) -> int:
        require(self.size > 0 and not widths[0] % self.size, self, widths)
        return widths[0]

    def code(self) -> Code:
        return Code(codes.LARGEST, (self.size,))


@dataclass(frozen=True)
class Linear(Stage):
    """W x + b along the middle axis of rows that are shaped (outer, columns, inner)."""

    operands = (1,)
    rows: int
    columns: int
    outer: int = 1
    inner: int = 1

    def reference(self, x: Tensor, matrix: Tensor, bias: Tensor | None = None) -> Tensor:
        if self.outer == self.inner == 1:
            return functional.linear(x, matrix, bias)
        vectors = x.reshape(len(x), self.outer, self.columns, self.inner).mT
        return functional.linear(vectors, matrix, bias).mT.flatten(1)

    def width(self, *widths: int) -> int:
        expected = (self.outer * self.columns * self.inner, self.rows * self.columns, self.rows)
        require(
            widths in (expected, expected[:2]) and min(self.outer, self.inner) > 0 <= self.rows,
            self,
            widths,
        )
        return self.outer * self.rows * self.inner

    def code(self) -> Code:
        return Code(codes.LINEAR, (self.rows, self.columns, self.outer, self.inner))


def linear(x: Tensor, matrix: Tensor, bias: Tensor | None = None, *, inner: int = 1) -> Tensor:
    """`matrix` (rows, columns) times each vector in x, where x holds groups of `inner` interleaved
    vectors.
    """
    rows, columns = matrix.shape
    stage = Linear(rows, columns, x.shape[1] // (columns * inner) if columns else 1, inner)
    return stage(x, weights=(matrix,) if bias is None else (matrix, bias))


class Table(Stage):
    """y[o] = the sum of c x[i] z[j] over some terms (o, i, j, c).

    Build one once: it is known by its identity.
    """

    operands = (2,)

    def __init__(
        self, terms: Sequence[tuple[int, int, int, float]] | np.ndarray, width: int
    ) -> None:
        table = np.array(terms, dtype=float).reshape(-1, 4)
        table = table[np.argsort(table[:, 0], kind="stable")]
        self.places = table[:, :3].astype(np.int64).T
        self.scales = table[:, 3]
        self.size = width
        require(
            self.places.min(initial=0) >= 0 and self.places[0].max(initial=-1) < width,
            "A table",
            [width],
        )
        self.reach = self.places[1:].max(axis=1, initial=-1).tolist()

    def reference(self, x: Tensor, z: Tensor) -> Tensor:
        results, left, right = torch.from_numpy(self.places).to(x.device)
        terms = x.index_select(1, left) * z.index_select(1, right) * x.new_tensor(self.scales)
        return x.new_zeros(len(x), self.size).index_add(1, results, terms)

    def width(self, *widths: int) -> int:
        require(self.reach[0] < widths[0] and self.reach[1] < widths[1], "A table", widths)
        return self.size

    def code(self) -> Code:
        """For each result, the number of its terms and then their pairs (i, j)."""
        counts = np.bincount(self.places[0], minlength=self.size)
        pairs = self.places[1:].T.flatten()
        return Code(
            codes.PRODUCTS, np.insert(pairs, 2 * (counts.cumsum() - counts), counts), self.scales
        )


def products(x: Tensor, z: Tensor, table: Table) -> Tensor:
    """Any map that is linear in x and in z, as a `Table` gives it."""
    return table(x, z)


def mix(x: Tensor, amounts: Tensor, groups: int = 1) -> Tensor:
    """In each of some `groups`, sum the vectors that lie side by side in x, times `amounts`."""
    choices = amounts.shape[1]
    if isinstance(x, Tensor) and isinstance(amounts, Tensor):
        return (x.unflatten(1, (groups, choices, -1)) * amounts[:, None, :, None]).sum(2).flatten(1)
    length, rest = divmod(x.shape[1], groups * choices)
    require(not rest, "A mixture", [x.shape[1], choices])
    return _mixing(groups, choices, length)(x, amounts)


@lru_cache(maxsize=64)
def _mixing(groups: int, choices: int, length: int) -> Table:
    if groups * choices * length > _MOST_TERMS:
        raise UntraceableError
    places = enumerate(np.ndindex(groups, choices, length))
    terms = [(group * length + entry, at, choice, 1.0) for at, (group, choice, entry) in places]
    return Table(terms, groups * length)


def outer(factor: Tensor, dim: int, parts: int, *, by_column: bool = False) -> Tensor:
    """Return the coordinates of V V^H.

    V is given as real numbers (dim, rank, parts), or `by_column` as (rank, dim, parts).
    """
    rank, rest = divmod(factor.shape[1], dim * parts)
    require(not rest, "An outer product", [factor.shape[1]])
    shape = (rank, dim, parts) if by_column else (dim, rank, parts)
    if not isinstance(factor, Tensor):
        return _squaring(shape, by_column)(factor, factor)
    matrix = states.to_complex(factor.unflatten(1, shape))
    return states.to_coordinates(states.mixture(matrix.mT if by_column else matrix))


@lru_cache(maxsize=64)
def _squaring(shape: tuple[int, int, int], by_column: bool) -> Table:
    """Re + Im of (a + ib)(c - id) is ac + bd + bc - ad."""
    places = np.arange(np.prod(shape)).reshape(shape)
    places = places.swapaxes(0, 1) if by_column else places
    dim, rank, parts = places.shape
    if dim**2 * rank * parts**2 > _MOST_TERMS:
        raise UntraceableError
    terms = [
        (
            row * dim + column,
            places[row, k, left],
            places[column, k, right],
            -1 if left < right else 1,
        )
        for row, column, k, left, right in np.ndindex(dim, dim, rank, parts, parts)
        if row != column or left == right
    ]
    return Table(np.array(terms), dim**2)
