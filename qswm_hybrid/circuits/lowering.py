"""From a quantum function to the plain gates of `program`: the one list that noise attaches to and that is exported."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pennylane as qml
import torch
from pennylane.operation import Operator
from torch import Tensor

from qswm_hybrid.circuits.gates import Probes, trace
from qswm_hybrid.circuits.noise import Noise
from qswm_hybrid.circuits.program import Instruction, Segment
from qswm_hybrid.circuits.step import StepCircuit
from qswm_hybrid.errors import QSWMError

OPERATORS: dict[str, Any] = {"rx": qml.RX, "ry": qml.RY, "rz": qml.RZ, "rzz": qml.IsingZZ}
OPERATORS |= {"h": qml.H, "x": qml.X, "cx": qml.CNOT, "cz": qml.CZ}
_NAMES = {operator: name for name, operator in OPERATORS.items()}
_RESET = [np.array([[1.0, 0], [0, 0]]), np.array([[0.0, 1], [0, 0]])]


@lru_cache(maxsize=32)
def lower(circuit: StepCircuit) -> Callable[[Tensor, Tensor], Segment]:
    """(weights, angles of shape (batch, angle_count)) -> the circuit's gates, up to a global phase.

    Each rotation has a slot of its own, whose value is differentiable. Where every gate angle is linear in one input,
    the function is read once. Otherwise it is run again at each call.
    """
    try:
        probes = Probes(circuit, _is_plain)
    except QSWMError as error:
        raise QSWMError(f"The step can't be written as gates: {error}.") from None
    gates = [ops for ops in probes.operators if type(ops[0]) in _NAMES]
    lines = [probes.line(ops) for ops in gates if ops[0].data]
    if not probes.steady or None in lines:
        return partial(_retraced, circuit)
    offsets, scales, sources = np.array(lines).reshape(-1, 3).T
    order = np.argsort(sources >= probes.weights, kind="stable")
    instructions, shared = _instructions([ops[0] for ops in gates], order.argsort()), (sources < probes.weights).sum()
    offsets, scales, sources = offsets[order], scales[order], sources[order].astype(np.int64)

    def segment(weights: Tensor, angles: Tensor) -> Segment:
        offset, scale = angles.new_tensor(offsets), angles.new_tensor(scales)
        # A constant has source -1, which is the appended zero.
        own = torch.cat([weights.flatten(), weights.new_zeros(1)])[sources[:shared]]
        driven = angles[:, sources[shared:] - probes.weights]
        return Segment(instructions, offset[:shared] + scale[:shared] * own, offset[shared:] + scale[shared:] * driven)

    return segment


def operators(instructions: tuple[Instruction, ...], angles: Any, noise: Noise | None = None) -> list[Operator]:
    """Gates and resets for PennyLane, with the noise on gates as channels. `angles[slot]` may hold a batch."""
    kraus = list(noise.kraus()) if noise and noise.on_gates else []
    result = []
    for name, wires, slot in instructions:
        if name == "reset":
            result.append(qml.QubitChannel(_RESET, wires))
        else:
            result.append(OPERATORS[name](*([] if slot is None else [angles[slot]]), wires=wires))
            result += [qml.QubitChannel(kraus, wire) for wire in wires if kraus]
    return result


def _is_plain(op: Operator) -> bool:
    return type(op) in _NAMES or isinstance(op, qml.GlobalPhase)


def _instructions(ops: list[Operator], slots: Any) -> tuple[Instruction, ...]:
    unused = map(int, slots)
    return tuple(Instruction(_NAMES[type(op)], tuple(op.wires), next(unused) if op.data else None) for op in ops)


def _retraced(circuit: StepCircuit, weights: Tensor, angles: Tensor) -> Segment:
    ops = [op for op in trace(circuit, weights, angles.T, _is_plain) if type(op) in _NAMES]
    columns = [torch.as_tensor(op.data[0], dtype=angles.dtype, device=angles.device) for op in ops if op.data]
    rows = torch.cat([angles[:, :0], *(column.expand(len(angles))[:, None] for column in columns)], 1)
    return Segment(_instructions(ops, range(len(columns))), angles.new_empty(0), rows)
