"""Reading a quantum function into a list of simple gates, each with the source of its angle."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pennylane as qml
from pennylane.operation import Operator

from qswm_hybrid.circuits.step import StepCircuit
from qswm_hybrid.errors import QSWMError


@dataclass(frozen=True)
class Fixed:
    """A constant gate: any on one wire, else a permutation or a diagonal."""

    wires: tuple[int, ...]
    matrix: np.ndarray


@dataclass(frozen=True)
class Rotation:
    """exp(i x G), where x is entry `source` of the angles if `driven`, else of the flattened weights.

    The generator G is any on one wire, else diagonal.
    """

    wires: tuple[int, ...]
    generator: np.ndarray
    source: int
    driven: bool


Gate = Fixed | Rotation


def is_diagonal(matrix: np.ndarray) -> bool:
    return np.allclose(matrix, np.diag(matrix.diagonal()), rtol=0, atol=1e-14)


def is_permutation(unitary: np.ndarray) -> bool:
    return np.allclose(unitary, unitary.real > 0.5, rtol=0, atol=1e-14)


def trace(circuit: StepCircuit, weights: Any, angles: Any, is_leaf: Callable[[Operator], bool]) -> list[Operator]:
    """The circuit's operators, decomposed until each `is_leaf`."""

    def decompose(op: Operator) -> Iterator[Operator]:
        if is_leaf(op):
            yield op
        elif op.has_decomposition and not isinstance(op, qml.operation.StatePrepBase):
            for part in op.decomposition():
                yield from decompose(part)
        else:
            raise QSWMError(f"{op.name} doesn't decompose into unitary gates")

    with qml.QueuingManager.stop_recording():
        return [part for op in qml.tape.make_qscript(circuit)(weights, angles).operations for part in decompose(op)]


class Probes:
    """A circuit run on plain numbers, to find for each gate angle c + s x, where x is one weight or input angle.

    Zeros give c, ones give s, a ramp tells which x, and a far point and its opposite check the result.

    Attributes:
        weights: their number. Sources count the flattened weights, and then the angles.
        operators: each operator, as it was at each probe.
        steady: whether it took plain numbers, and had the same gates at every probe.
    """

    def __init__(self, circuit: StepCircuit, is_leaf: Callable[[Operator], bool]) -> None:
        self.weights = count = math.prod(circuit.weight_shape)
        size = count + circuit.angle_count
        self._point = np.random.default_rng(0).normal(scale=30, size=size)
        probes = [np.zeros(size), np.ones(size), np.arange(size, dtype=float), self._point, -self._point]
        try:
            traces = [trace(circuit, x[:count].reshape(circuit.weight_shape), x[count:], is_leaf) for x in probes]
        except (TypeError, AttributeError):  # from torch's functions, given plain numbers
            traces = []
        self.steady = len({tuple((op.name, op.wires) for op in each) for each in traces}) == 1
        self.operators = list(zip(*traces, strict=True)) if self.steady else []

    def line(self, ops: tuple[Operator, ...]) -> tuple[float, float, int] | None:
        """c, s and the source of one of `operators`, which is -1 for a constant. None if its angle is no such line."""
        offset, at_ones, at_ramp, *far = angles = [float(op.data[0]) if op.data else 0.0 for op in ops]
        if len(set(angles)) == 1:
            return offset, 0.0, -1
        scale = at_ones - offset
        source = round((at_ramp - offset) / scale) if scale and np.isfinite(angles).all() else -1
        if not 0 <= source < len(self._point):
            return None
        reach = scale * self._point[source]
        return (offset, scale, source) if math.dist(far, [offset + reach, offset - reach]) < 1e-9 else None


def read_gates(circuit: StepCircuit) -> list[Gate]:
    """The circuit's gates in order, up to a global phase. Every gate angle must be one that `Probes` can tell."""
    try:
        probes = Probes(circuit, _is_simple)
        if not probes.steady:
            raise QSWMError("it needs tensors, or its gates change with the values of its weights or angles")
        return [gate for ops in probes.operators for gate in _identify(ops, probes)]
    except QSWMError as error:
        raise QSWMError(f"The fused simulator can't run this circuit: {error}.") from None


def _is_simple(op: Operator) -> bool:
    if isinstance(op, qml.GlobalPhase):
        return True
    if op.num_params == 0 and op.has_matrix:
        return len(op.wires) == 1 or is_permutation(op.matrix()) or is_diagonal(op.matrix())
    if op.num_params == 1 and op.has_generator:
        return len(op.wires) == 1 or is_diagonal(_generator(op))
    return False


def _generator(op: Operator) -> np.ndarray:
    return qml.matrix(op.generator(), wire_order=op.wires)


def _identify(ops: tuple[Operator, ...], probes: Probes) -> Iterator[Gate]:
    """The gates that make up one operator, given as it was at each probe."""
    op, wires = ops[0], tuple(ops[0].wires)
    if isinstance(op, qml.GlobalPhase):
        return
    if (line := probes.line(ops)) is None:
        raise QSWMError(f"the angle of {op.name} on wires {list(wires)} isn't linear in one weight or input angle")
    offset, scale, source = line
    if offset or not scale:
        yield Fixed(wires, op.matrix())
    if scale:
        driven = source >= probes.weights
        yield Rotation(wires, scale * _generator(op), source - driven * probes.weights, driven)
