"""A user's own quantum function as the way in which a living memory takes in an observation."""

import math
from dataclasses import dataclass
from typing import Any

import pennylane as qml
import torch
from torch import Tensor

from qswm_hybrid.circuits.user.lowering import NAMES, OPERATORS, plain_gates
from qswm_hybrid.circuits.user.preparation import OwnEmbedding, under_vmap
from qswm_hybrid.circuits.user.tracing import expanded, record, record_batch
from qswm_hybrid.support.errors import QSWMError

_STAND_IN = 0.5  # for evidence that wasn't seen; roots, logarithms and arccos are defined there


@dataclass(frozen=True)
class Switched:
    """An embedding with one more input, the last. At 1 it is as written, and at 0 the identity.

    A fixed gate becomes rotations whose angles that input scales. So one list of gates serves the
    rows that saw something and those that didn't, also on a device.
    """

    inner: OwnEmbedding
    ancillas = 0
    unitary = True
    weight_shape = (0,)
    qubits = property(lambda self: self.inner.qubits)
    angle_count = property(lambda self: self.inner.angle_count + 1)

    def __post_init__(self) -> None:
        if not self.inner.decomposes:
            raise QSWMError(
                "With recurrent=True, preparation acts on the living memory, so it must be gates. "
                "This one has a state preparation, a channel, a measurement or a matrix that "
                "depends on the evidence. Write it with rotations, as AngleEmbedding is."
            )

    def inputs(self, evidence: Tensor) -> Tensor:
        """Give the inputs for evidence whose last entry says whether anything was seen.

        Affine angles stay so if the evidence is scaled here, and not among the gates.
        """
        values, seen = evidence[:, :-1], evidence[:, -1:]
        if self.inner.gates is not None:
            return torch.cat([seen * values, seen], 1)
        values = values.where(seen != 0, _STAND_IN)
        if not under_vmap() and values.isfinite().all():
            traces = record_batch(self.inner, values.new_empty(0), values, plain_gates)
            angles = (angle for gates in traces for gate in gates for angle in gate.data)
            if not all(torch.as_tensor(angle).isfinite().all() for angle in angles):
                raise QSWMError(
                    "preparation makes an angle that isn't finite from a row of the evidence. Make "
                    "it defined for every real input, as arccos(tanh(x)) is."
                )
        return torch.cat([values, seen], 1)

    def __call__(self, weights: Any, angles: Any) -> None:
        evidence, seen, gates = angles[:-1], angles[-1], self.inner.gates
        if gates is None:
            for op in expanded(record(self.inner, weights, evidence), plain_gates):
                angle = seen * op.data[0] if op.data else None
                _queue(NAMES[type(op)], tuple(op.wires), angle, seen)
            return
        values = gates.values(weights, evidence)
        for name, wires, slot in gates.instructions:
            angle = None if slot is None else values[slot] + (seen - 1) * gates.angles[slot].offset
            _queue(name, wires, angle, seen)


def _queue(name: str, wires: tuple[int, ...], angle: Any, seen: Any) -> None:
    """Queue a rotation by `angle`, or the rotations that make a fixed gate where `seen` is 1."""
    quarter = seen * (math.pi / 2)
    match name:
        case "x":
            qml.RX(2 * quarter, wires)
        case "h":
            qml.RZ(2 * quarter, wires)
            qml.RY(quarter, wires)
        case "cz":
            qml.IsingZZ(-quarter, wires)
            for wire in wires:
                qml.RZ(quarter, wire)
        case "cx":
            qml.H(wires[1])
            _queue("cz", wires, None, seen)
            qml.H(wires[1])
        case _:
            OPERATORS[name](angle, wires=wires)
