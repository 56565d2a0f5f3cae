"""Running a step on stand-ins for its rows, to get its list of stages."""

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor
from torch.nn import functional

from qswm_hybrid.kernels.compiled import codes
from qswm_hybrid.kernels.trace.stages import (
    Activation,
    Blend,
    Constant,
    Multiply,
    Stage,
    UntraceableError,
    linear,
)

_TANH, _SIGMOID, _SILU, _RELU, _ROOT, _INVERSE, _POSITIVE = map(
    Activation,
    (codes.TANH, codes.SIGMOID, codes.SILU, codes.RELU, codes.ROOT, codes.INVERSE, codes.POSITIVE),
)
_ADD, _SUBTRACT, _MULTIPLY, _CONSTANT = Blend(1, 1), Blend(1, -1), Multiply(), Constant()
_ALL = slice(None)


class Columns(NamedTuple):
    """Part of value number `value`.

    Value 0 is what is carried in and then the inputs, and each entry adds one.
    """

    value: int
    start: int
    stop: int


class Entry(NamedTuple):
    """One stage of a step. Without a stage, the operands are put side by side."""

    stage: Stage | None
    operands: tuple[Columns, ...]
    weights: tuple[int, ...]
    width: int


class Recorder:
    """The stages so far, and the tensors that they take as weights."""

    def __init__(self, dtype: torch.dtype) -> None:
        self.dtype = dtype
        self.batch = _Batch()
        self.entries: list[Entry] = []
        self.weights: list[Tensor] = []

    def record(
        self, stage: Stage | None, operands: Sequence[Any], weights: tuple[Tensor, ...] = ()
    ) -> Any:
        """A stand-in for the result of `stage`."""
        if stage is not None and len(operands) not in stage.operands:
            raise ValueError(f"{stage!r} can't take {len(operands)} operands.")
        columns = tuple(map(self.columns, operands))
        sizes = [stop - start for _, start, stop in columns]
        for weight in weights:
            if not isinstance(weight, Tensor) or weight.dtype != self.dtype or not weight.is_cpu:
                raise UntraceableError
            sizes.append(weight.numel())
        width = sum(sizes) if stage is None else stage.width(*sizes)
        first = len(self.weights)
        self.weights += weights
        self.entries.append(Entry(stage, columns, tuple(range(first, len(self.weights))), width))
        return Traced(self, Columns(len(self.entries), 0, width))

    def columns(self, operand: Any) -> Columns:
        """Where an operand lies. A vector, which all rows share, becomes a stage of its own."""
        if isinstance(operand, Traced) and operand.recorder is self:
            return operand.place
        if not isinstance(operand, Tensor) or operand.ndim != 1:
            raise UntraceableError
        return self.record(_CONSTANT, [Traced(self, Columns(0, 0, 0))], (operand,)).place


def _refuse(*_: Any, **__: Any) -> NoReturn:
    raise UntraceableError


class StandIn:
    """Refuses every method, operator and conversion with `UntraceableError`, not `TypeError`."""

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _refuse
    __truediv__ = __rtruediv__ = __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = _refuse
    __pow__ = __rpow__ = __neg__ = __pos__ = __abs__ = __invert__ = _refuse
    __matmul__ = __rmatmul__ = _refuse
    __and__ = __rand__ = __or__ = __ror__ = __xor__ = __rxor__ = _refuse
    __lshift__ = __rlshift__ = __rshift__ = __rrshift__ = _refuse
    __eq__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse
    __bool__ = __int__ = __float__ = __index__ = __array__ = _refuse
    __len__ = __iter__ = __setitem__ = _refuse
    __getitem__: Callable[..., Any] = _refuse

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(name) if name.startswith("__") else UntraceableError(name)

    @classmethod
    def __torch_function__(cls, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        raise UntraceableError


class _Batch(StandIn):
    """Stands in for the number of rows, which a trace doesn't know."""

    needed = False

    def __index__(self) -> NoReturn:
        self.needed = True
        raise UntraceableError


class Traced(StandIn):
    """Stands in for a tensor (batch, width).

    Whatever it has no stage for raises `UntraceableError`.
    """

    device = torch.device("cpu")

    def __init__(self, recorder: Recorder, place: Columns) -> None:
        self.recorder = recorder
        self.place = place
        self.shape: tuple[Any, int] = recorder.batch, place.stop - place.start
        self.dtype = recorder.dtype

    def __getitem__(self, index: Any) -> "Traced":
        if not (isinstance(index, tuple) and len(index) == 2 and isinstance(index[1], slice)):
            raise UntraceableError
        start, stop, stride = index[1].indices(self.shape[1])
        if stride != 1 or not (
            index[0] is Ellipsis or (isinstance(index[0], slice) and index[0] == _ALL)
        ):
            raise UntraceableError
        value, offset, _ = self.place
        return Traced(self.recorder, Columns(value, offset + start, offset + max(start, stop)))

    def split(self, sizes: int | Sequence[int], dim: int = 0) -> list["Traced"]:
        if dim not in (1, -1) or isinstance(sizes, int) or sum(sizes) != self.shape[1]:
            raise UntraceableError
        return [self[:, start:stop] for start, stop in pairwise(accumulate(sizes, initial=0))]

    def unflatten(self, dim: int, sizes: Sequence[int]) -> "_Folded":
        return _Folded(self) if dim in (1, -1) else _refuse()

    def __add__(self, other: Any) -> Any:
        return Blend(1, 0, other)(self) if isinstance(other, int | float) else _ADD(self, other)

    def __sub__(self, other: Any) -> Any:
        return self + -other if isinstance(other, int | float) else _SUBTRACT(self, other)

    def __rsub__(self, other: Any) -> Any:
        return (
            Blend(-1, 0, other)(self) if isinstance(other, int | float) else _SUBTRACT(other, self)
        )

    def __mul__(self, other: Any) -> Any:
        return Blend(other)(self) if isinstance(other, int | float) else _MULTIPLY(self, other)

    def __truediv__(self, other: Any) -> Any:
        return self * (1 / other if isinstance(other, int | float) else _INVERSE(other))

    def __matmul__(self, matrix: Any) -> Any:
        return _layer(self, matrix.T)

    __radd__ = __add__
    __rmul__ = __mul__

    def __gt__(self, other: Any) -> Any:
        return _POSITIVE(self if isinstance(other, int | float) and other == 0 else self - other)

    def to(self, dtype: Any = None, *others: Any, **options: Any) -> "Traced":
        return self if dtype is self.dtype and not (others or options) else _refuse()

    def tanh(self) -> Any:
        return _TANH(self)

    def sigmoid(self) -> Any:
        return _SIGMOID(self)

    def sqrt(self) -> Any:
        return _ROOT(self)

    @classmethod
    def __torch_function__(
        cls, function: Any, _: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if not _KEYWORDS.issuperset(kwargs or ()):
            raise UntraceableError
        return _FUNCTIONS.get(function, _refuse)(*args, **kwargs or {})


class _Folded(StandIn):
    """Stands in for rows that have been given more axes. All that it can do is lose them again."""

    def __init__(self, rows: Traced) -> None:
        self._rows = rows

    def flatten(self, start_dim: int = 0, end_dim: int = -1) -> Traced:
        return self._rows if (start_dim, end_dim) == (1, -1) else _refuse()


def _side_by_side(parts: Sequence[Any], dim: int = 0) -> Any:
    recorder = next(part.recorder for part in parts if isinstance(part, Traced))
    filled = [part for part in parts if part.shape[-1]] or parts[:1]
    if dim not in (1, -1):
        raise UntraceableError
    return (
        filled[0]
        if len(filled) == 1 and isinstance(filled[0], Traced)
        else recorder.record(None, filled)
    )


def _padded(
    x: Traced, pad: Sequence[int], mode: str = "constant", value: float | None = None
) -> Any:
    if len(pad) != 2 or mode != "constant" or min(pad) < 0:
        raise UntraceableError
    before, after = (
        torch.full((count,), value or 0.0, dtype=x.dtype, device=x.device) for count in pad
    )
    return _side_by_side([before, x, after], 1)


def _sum(x: Any, z: Any, *, alpha: float = 1.0) -> Any:
    return x + alpha * z if isinstance(z, int | float) else Blend(1, alpha)(x, z)


def _layer(x: Any, weight: Any, bias: Any = None) -> Any:
    if (
        not isinstance(x, Traced)
        or not isinstance(weight, Tensor)
        or weight.shape[1:] != (x.shape[1],)
    ):
        raise UntraceableError
    if bias is not None and bias.shape != weight.shape[:1]:  # torch broadcasts it
        raise UntraceableError
    return linear(x, weight, bias)  # type: ignore[arg-type]


# The arguments that the functions below take by name. Others, such as `out`, have no stage.
_KEYWORDS = frozenset({"dim", "alpha", "inplace", "bias", "pad", "mode", "value"})
_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    torch.cat: _side_by_side,
    torch.add: _sum,
    torch.Tensor.add: _sum,
    torch.Tensor.mul: lambda weights, x: x * weights,
    torch.lerp: lambda start, end, share: start + share * (end - start),
    torch.tanh: _TANH,
    torch.sigmoid: _SIGMOID,
    functional.silu: lambda x, inplace=False: _refuse() if inplace else _SILU(x),
    functional.relu: lambda x, inplace=False: _refuse() if inplace else _RELU(x),
    functional.linear: _layer,
    functional.pad: _padded,
}
