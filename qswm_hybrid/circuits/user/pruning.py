"""A circuit without some of its leaks or couplings."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import pennylane as qml
import torch

from qswm_hybrid.circuits.program.gates import NotAffineError, NotGatesError, resets
from qswm_hybrid.circuits.program.rewriting import shortened
from qswm_hybrid.circuits.program.step import StepCircuit
from qswm_hybrid.circuits.user.lowering import read

_MOST_SOURCES = 512


@dataclass(frozen=True)
class Without:
    """A `StepCircuit` that leaves out the operators at these places among those of `whole`."""

    whole: StepCircuit
    dropped: frozenset[int]

    qubits = property(lambda self: self.whole.qubits)
    ancillas = property(lambda self: self.whole.ancillas)
    weight_shape = property(lambda self: self.whole.weight_shape)
    angle_count = property(lambda self: self.whole.angle_count)
    unitary = property(lambda self: self.whole.unitary)

    def __call__(self, weights: Any, angles: Any) -> None:
        for place, op in enumerate(_operators(self.whole, weights, angles)):
            if place not in self.dropped:
                qml.apply(op)


@lru_cache(maxsize=32)
def droppable(circuit: StepCircuit) -> tuple[frozenset[int], ...]:
    """Give each set of rotations that share an angle, and without which a gate on a pair goes too.

    Such are a leak and a coupling. To drop one is to hold its angle at zero.
    """
    count = math.prod(circuit.weight_shape)
    try:
        pairs = _pairs(circuit)
    except (NotAffineError, NotGatesError):
        return ()
    if count + circuit.angle_count > _MOST_SOURCES:
        return ()
    groups = []
    for marked in torch.eye(count + circuit.angle_count, dtype=torch.float64):
        values = marked.masked_fill(marked > 0, torch.nan)  # which shows where the angle goes
        ops = _operators(circuit, values[:count].view(circuit.weight_shape), values[count:])
        reached = {
            place: op
            for place, op in enumerate(ops)
            if any(torch.as_tensor(each).isnan().any() for each in op.data)
        }
        is_costly = any(
            len(op.wires) > 1 or op.wires[0] < circuit.ancillas for op in reached.values()
        )
        if is_costly and all(op.ndim_params == (0,) for op in reached.values()):
            groups.append(frozenset(reached))
    return tuple(each for each in dict.fromkeys(groups) if _pairs(Without(circuit, each)) < pairs)


def _pairs(circuit: StepCircuit) -> int:
    gates = shortened(resets(range(circuit.ancillas)) + read(circuit).instructions, ())
    return sum(len(each.wires) == 2 for each in gates)


def _operators(circuit: StepCircuit, weights: Any, angles: Any) -> list[Any]:
    with qml.queuing.AnnotatedQueue() as queue:
        circuit(weights, angles)
    return queue.queue
