"""Reading a quantum function into a list of simple gates, each with the source of its angle."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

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


def read_gates(circuit: StepCircuit) -> list[Gate]:
    """The circuit's gates in order. Every gate angle must be c + s x for one weight or input angle x.

    The function is run on plain numbers: zeros give c, ones give s, a ramp tells which x, and a random point
    checks the result.
    """
    weights = math.prod(circuit.weight_shape)
    size = weights + circuit.angle_count
    point = np.random.default_rng(0).normal(size=size)
    probes = [np.zeros(size), np.ones(size), np.arange(size, dtype=float), point]
    with qml.QueuingManager.stop_recording():
        traces = [_trace(circuit, x[:weights].reshape(circuit.weight_shape), x[weights:]) for x in probes]
        if len({tuple((op.name, op.wires) for op in trace) for trace in traces}) > 1:
            raise _refusal("its gates change with the values of its weights or angles")
        return [gate for ops in zip(*traces, strict=True) for gate in _identify(ops, point, weights)]


def _refusal(reason: str) -> QSWMError:
    return QSWMError(f"The fused simulator can't run this circuit: {reason}.")


def _trace(circuit: StepCircuit, weights: np.ndarray, angles: np.ndarray) -> list[Operator]:
    script = qml.tape.make_qscript(circuit)(weights, angles)
    wires = range(circuit.ancillas + circuit.qubits)
    if strays := [wire for wire in script.wires if wire not in wires]:
        raise _refusal(f"it uses wire {strays[0]!r}, and the wires are 0 to {wires[-1]}")
    return [part for op in script.operations for part in _decompose(op)]


def _decompose(op: Operator) -> Iterator[Operator]:
    if isinstance(op, qml.GlobalPhase):
        # The same gate as exp(-i x I) on any one wire.
        yield qml.PauliRot(2 * op.data[0], "I", wires=0)
    elif _is_simple(op):
        yield op
    elif op.has_decomposition and not isinstance(op, qml.operation.StatePrepBase):
        for part in op.decomposition():
            yield from _decompose(part)
    else:
        raise _refusal(f"{op.name} doesn't decompose into unitary gates")


def _is_simple(op: Operator) -> bool:
    if op.num_params == 0 and op.has_matrix:
        return len(op.wires) == 1 or is_permutation(op.matrix()) or is_diagonal(op.matrix())
    if op.num_params == 1 and op.has_generator:
        return len(op.wires) == 1 or is_diagonal(_generator(op))
    return False


def _generator(op: Operator) -> np.ndarray:
    return qml.matrix(op.generator(), wire_order=op.wires)


def _identify(ops: tuple[Operator, ...], point: np.ndarray, weights: int) -> Iterator[Gate]:
    """The gates that make up one operator, given as it was at each probe."""
    op = ops[0]
    wires = tuple(op.wires)
    angles = [float(each.data[0]) for each in ops if each.data]
    if len(set(angles)) <= 1:
        yield Fixed(wires, op.matrix())
        return
    offset, at_ones, at_ramp, at_point = angles
    scale = at_ones - offset
    source = round((at_ramp - offset) / scale) if scale else -1
    if not 0 <= source < len(point) or not math.isclose(offset + scale * point[source], at_point, abs_tol=1e-12):
        raise _refusal(f"the angle of {op.name} on wires {list(wires)} isn't linear in one weight or input angle")
    if offset:
        yield Fixed(wires, op.matrix())
    driven = source >= weights
    yield Rotation(wires, scale * _generator(op), source - weights if driven else source, driven)
