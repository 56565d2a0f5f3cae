"""Lowering a quantum function to the one list of gates that is fused, made noisy and exported."""

from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from itertools import combinations
from typing import Any

import numpy as np
import pennylane as qml
import torch
from pennylane.operation import Operator
from torch import Tensor

from qswm_hybrid.circuits.program.gates import (
    JOINED,
    GateList,
    Instruction,
    NotAffineError,
    NotGatesError,
    Segment,
    angles_of,
    bare,
)
from qswm_hybrid.circuits.program.noise import Noise
from qswm_hybrid.circuits.program.step import StepCircuit
from qswm_hybrid.circuits.user.affine import Watch, coefficients
from qswm_hybrid.circuits.user.composites import CONTROLLED, matrix, multiplied_out
from qswm_hybrid.circuits.user.tracing import (
    as_devices_do,
    expanded,
    is_trainable,
    record,
    record_batch,
    sample_point,
    tensors,
    varies_by_row,
)
from qswm_hybrid.support.errors import QSWMError

OPERATORS: dict[str, Any] = {"rx": qml.RX, "ry": qml.RY, "rz": qml.RZ, "rzz": qml.IsingZZ}
OPERATORS |= {"h": qml.H, "x": qml.X, "cx": qml.CNOT, "cz": qml.CZ}
NAMES = {operator: name for name, operator in OPERATORS.items()}
_RESET = [np.array([[1.0, 0], [0, 0]]), np.array([[0.0, 1], [0, 0]])]
_WITHOUT_EFFECT = (qml.GlobalPhase, qml.Identity, qml.Barrier, qml.Snapshot)


@lru_cache(maxsize=128)
def read(circuit: StepCircuit) -> GateList:
    """Trace `circuit` once, down to plain gates whose angles are affine in the weights and inputs.

    Raises:
        NotGatesError: for a channel, a measurement, or a trainable operator without an exact
            decomposition.
        NotAffineError: if the weights or inputs pass through anything but affine operations.
    """
    with torch.inference_mode(False), torch.enable_grad():
        variables, weights, inputs = sample_point(circuit)
        with Watch() as watch:
            ops = expanded(record(circuit, weights, inputs), plain_gates)
        if watch.breach:
            raise NotAffineError(
                f"it isn't linear in its weights and angles, which pass through {watch.breach!r}"
            )
        angles = [coefficients(op.data[0], variables) for op in ops if op.data]
    driven = [any(source >= weights.numel() for source, _ in angle.terms) for angle in angles]
    order = np.argsort(driven, kind="stable")
    return GateList(
        _instructions(ops, order.argsort()),
        tuple(angles[index] for index in order),
        weights.numel(),
    )


@lru_cache(maxsize=32)
def lower(circuit: StepCircuit) -> Callable[[Tensor, Tensor], Segment]:
    """(weights, angles of shape (batch, angle_count)) -> the circuit's gates, up to a global phase.

    Each rotation has a slot of its own, whose value is differentiable. Where every gate angle is
    affine, the function is read once. Otherwise it is run again at each call.
    """
    try:
        return read(circuit).segment
    except NotAffineError:
        return partial(_retraced, circuit)
    except NotGatesError as error:
        raise NotGatesError(
            f"The step can't be written as gates: {error}. "
            "It runs on PennyLane's own simulators, by backpropagation and without noise."
        ) from None


def operators(
    instructions: tuple[Instruction, ...], angles: Any, noise: Noise | None = None
) -> list[Operator]:
    """Gates and resets for PennyLane, with the noise on gates as channels.

    `angles[slot]` may hold a batch.
    """
    kraus = list(noise.kraus()) if noise and noise.on_gates else []
    result = []
    for each in instructions:
        if each.name == "reset":
            result.append(qml.QubitChannel(_RESET, each.wires))
        else:
            result.append(operator(each, angles))
            if kraus and not each.name.endswith(JOINED):
                result += [qml.QubitChannel(kraus, wire) for wire in each.wires]
    return result


def operator(gate: Instruction, angles: Any) -> Operator:
    """One gate for PennyLane."""
    kind = qml.U3 if gate.name == "u" else OPERATORS[bare(gate.name)]
    return kind(*angles_of(gate, angles), wires=gate.wires)


def plain_gates(op: Operator) -> Iterator[Operator]:
    """`op` in `OPERATORS`, up to a global phase."""
    if type(op) in NAMES:
        yield op
    elif not isinstance(op, _WITHOUT_EFFECT):
        for part in _parts(op):
            yield from plain_gates(part)


def broadcastable(op: Operator) -> Iterator[Operator]:
    """Only plain rotations take a batch.

    Others can fail at it: default.mixed drops a batched PhaseShift's gradient.
    """
    for part in as_devices_do(op):
        yield from plain_gates(part) if varies_by_row(part) else [multiplied_out(part)]


def for_mixed(gate: Operator) -> Operator:
    """default.mixed turns an RZ by a scalar in single precision."""
    if isinstance(gate, qml.RZ) and gate.batch_size is None:
        return qml.QubitUnitary(qml.matrix(gate), gate.wires)
    return gate


def _parts(op: Operator) -> list[Operator]:
    """One level of an exact decomposition that keeps the gradient."""
    trainable = is_trainable(op)
    if isinstance(op, qml.operation.StatePrepBase):
        raise NotGatesError(f"{op.name} prepares a state, and isn't a gate")
    # The angles of a general matrix have no derivative at some matrices, and the identity is one of
    # them.
    if trainable and isinstance(op, qml.QubitUnitary | qml.SpecialUnitary):
        raise NotGatesError("it has a matrix that depends on the weights or angles")
    try:
        parts = _decomposition(op)
    except qml.exceptions.DecompositionUndefinedError:
        if trainable or not op.has_matrix:
            raise NotGatesError(f"{op.name} doesn't decompose into unitary gates") from None
        return [qml.QubitUnitary(matrix(op).numpy(force=True), op.wires)]
    if trainable and parts and not any(map(is_trainable, parts)):
        raise NotGatesError(f"{op.name} loses its gradient when it is decomposed")
    return parts


def _decomposition(op: Operator) -> list[Operator]:
    """Take PennyLane's own, unless it works on bare numbers and so loses an angle's source."""
    if isinstance(op, qml.ops.Exp):
        return _pauli_rotations(op)
    if type(op) in CONTROLLED and not op.control_wires:  # AmplitudeAmplification makes these
        return [op.base]
    if type(op) in CONTROLLED and tensors(op):
        return _controlled_parts(op)
    return op.decomposition()


def _controlled_parts(op: qml.ops.Controlled) -> list[Operator]:
    base = op.base
    controlled = partial(qml.ctrl, control=op.control_wires, control_values=op.control_values)
    if isinstance(base, _WITHOUT_EFFECT):
        return op.decomposition()
    if type(base) not in NAMES:
        return [controlled(part) for part in _parts(base)]
    # A Pauli that anticommutes with the axis reverses the second half turn. Without it the two
    # halves cancel.
    flip = controlled((qml.Z if isinstance(base, qml.RX) else qml.X)(base.wires[0]))
    forth, back = (type(base)(sign * base.data[0] / 2, base.wires) for sign in (1, -1))
    return [forth, flip, back, flip]


def _pauli_rotations(op: qml.ops.Exp) -> list[Operator]:
    """Write the exponential of a sum of Pauli words as a product, which needs them to commute."""
    terms = op.base.pauli_rep
    if terms is None or not all(a.commutes_with(b) for a, b in combinations(terms, 2)):
        raise qml.exceptions.DecompositionUndefinedError
    angles = {word: (2j * op.coeff * coefficient).real for word, coefficient in terms.items()}
    return [
        qml.PauliRot(angle, "".join(word.values()), list(word))
        if word
        else qml.GlobalPhase(angle / 2)
        for word, angle in angles.items()
    ]


def _instructions(ops: list[Operator], slots: Any) -> tuple[Instruction, ...]:
    unused = map(int, slots)
    return tuple(
        Instruction(NAMES[type(op)], tuple(map(int, op.wires)), next(unused) if op.data else None)
        for op in ops
    )


def _retraced(circuit: StepCircuit, weights: Tensor, angles: Tensor) -> Segment:
    traces = record_batch(circuit, weights, angles, plain_gates)
    shapes = {_instructions(ops, range(len(ops))) for ops in traces}
    if len(shapes) > 1:
        raise QSWMError(
            "The circuit's gates change with its angles, so one list of gates can't serve a batch. "
            "Run it on 'default.qubit' by backpropagation and without noise."
        )
    tables = [
        _table(ops, rows) for ops, rows in zip(traces, angles.chunk(len(traces)), strict=True)
    ]
    return Segment(shapes.pop(), angles.new_empty(0), torch.cat(tables))


def _table(ops: list[Operator], rows: Tensor) -> Tensor:
    """The angles of the rotations, (len(rows), slots)."""
    columns = [
        torch.as_tensor(op.data[0].real, dtype=rows.dtype, device=rows.device)
        for op in ops
        if op.data
    ]
    return torch.cat([rows[:, :0], *(column.expand(len(rows))[:, None] for column in columns)], 1)
