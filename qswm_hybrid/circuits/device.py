"""Running a step circuit on a PennyLane device."""

from functools import partial
from typing import Any

import pennylane as qml
import torch
from torch import Tensor

from qswm_hybrid.circuits.register import reset_ancillas
from qswm_hybrid.circuits.step import Evolution, StepCircuit

_AMPLITUDES_PER_CALL = 2**20


class DeviceSimulator:
    """A state-vector device under backpropagation. Each step starts from the state that the last one left."""

    def __init__(self, circuit: StepCircuit, device: str) -> None:
        self._circuit = circuit
        wires = range(circuit.ancillas + circuit.qubits)

        def evolved(vectors: Tensor, weights: Tensor, angles: Tensor) -> Any:
            qml.StatePrep(vectors, wires=wires)
            circuit(weights, angles)
            return qml.state()

        self._node = qml.QNode(evolved, qml.device(device, wires=wires), interface="torch", diff_method="backprop")

    def bind(self, weights: Tensor) -> Evolution:
        return partial(self._channel if self._circuit.ancillas else self._unitary, weights)

    def _unitary(self, weights: Tensor, vectors: Tensor, angles: Tensor) -> Tensor:
        rows = max(1, _AMPLITUDES_PER_CALL // vectors.shape[-1])
        chunks = zip(vectors.split(rows), angles.split(rows), strict=True)
        results = [self._node(chunk, weights, turns.T).reshape(chunk.shape) for chunk, turns in chunks]
        # The device may answer in double precision.
        return torch.cat(results).to(vectors.dtype)

    def _channel(self, weights: Tensor, rho: Tensor, angles: Tensor) -> Tensor:
        dim = rho.shape[-1]
        angles = angles if self._circuit.angle_count else angles[:1]
        basis = torch.eye(dim, dim << self._circuit.ancillas, dtype=rho.dtype, device=rho.device)
        images = self._unitary(weights, basis.repeat(len(angles), 1), angles.repeat_interleave(dim, dim=0))
        return reset_ancillas(images.unflatten(0, (-1, dim)), rho)
