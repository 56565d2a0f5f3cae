"""Gates on state vectors as one stage of the kernels, whatever their number."""

from functools import lru_cache, partial

import torch
from torch import Tensor

from qswm_hybrid import kernels
from qswm_hybrid.circuits.program.gates import GateList, NotAffineError, NotGatesError
from qswm_hybrid.circuits.program.register import as_vectors
from qswm_hybrid.circuits.program.step import Evolution, StepCircuit
from qswm_hybrid.circuits.user.lowering import read
from qswm_hybrid.kernels.trace.rotations import OFFSET, Gate
from qswm_hybrid.kernels.trace.unitary import Unitary
from qswm_hybrid.support.errors import QSWMError


@lru_cache(maxsize=32)
def fuse(circuit: StepCircuit) -> Unitary:
    """The gates of `circuit` on all its wires. It holds no weights, so equal circuits share it."""
    return as_stage(gate_list(circuit), circuit.ancillas + circuit.qubits, circuit.angle_count)


def gate_list(circuit: StepCircuit) -> GateList:
    """The gates of `circuit`, or an error that says why the fused simulator can't run it."""
    try:
        return read(circuit)
    except (NotAffineError, NotGatesError) as error:
        raise QSWMError(f"The fused simulator can't run this circuit: {error}.") from None


def as_stage(listed: GateList, wires: int, inputs: int) -> Unitary:
    """The `listed` gates, for rows of so many `inputs`."""
    angles = [{OFFSET: offset, **dict(terms)} for offset, terms in listed.angles]
    gates = [
        Gate(name, on, None if slot is None else angles[slot])
        for name, on, slot in listed.instructions
    ]
    return Unitary(gates, wires, listed.weights, inputs)


def through(gates: Unitary, weights: Tensor, rows: Tensor) -> Tensor:
    """Take states through gates that have no inputs."""
    return kernels.apply(lambda given: gates(given[:, :0], given, weights=(weights,)), rows)


def evolution(circuit: StepCircuit, weights: Tensor) -> Evolution:
    """The gates at these weights, on complex vectors."""
    gates = partial(fuse(circuit), weights=(weights,))

    def evolve(vectors: Tensor, angles: Tensor) -> Tensor:
        return as_vectors(kernels.apply(gates, angles, torch.cat([vectors.real, vectors.imag], 1)))

    return evolve
