"""A user's own quantum function as the preparation."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from qswm_hybrid.circuits.own_step import OwnCircuit
from qswm_hybrid.circuits.preparation import Amplitudes, fused_rows
from qswm_hybrid.circuits.program import Segment
from qswm_hybrid.kernels.stages import UntraceableError
from qswm_hybrid.support.errors import QSWMError


class OwnPreparation(OwnCircuit):
    """`function(evidence)`, which queues PennyLane gates on wires 0 to `qubits - 1`, for one row of `size` numbers.

    With affine angles it is fused. Otherwise PennyLane's default.qubit works out the state that it prepares. One that
    can't be written as gates, such as `AmplitudeEmbedding`, runs on a device as the `Amplitudes` of that state.
    """

    role = "preparation"

    def __init__(self, function: Callable[..., Any], qubits: int, size: int) -> None:
        self.evidence_size = size
        super().__init__(function, qubits, 0, (0,), size)
        if not self.unitary:
            raise QSWMError("preparation must make a pure state, but it has channels or measurements. Use noise=.")

    def _queue(self, weights: Any, angles: Any) -> None:
        self.function(angles)

    @property
    def _usage(self) -> str:
        return (
            f"preparation(evidence) must take a torch tensor of {self.angle_count} numbers, which preparation_size sets"
        )

    def rows(self, weights: Tensor, evidence: Tensor) -> Tensor:
        """Unit vectors, each as its 2^qubits real parts and then its imaginary parts."""
        if self.gates is not None:
            return fused_rows(self, weights, evidence)
        if not isinstance(evidence, Tensor):
            raise UntraceableError
        vectors = self._simulated(evidence)
        return torch.cat([vectors.real, vectors.imag], 1).to(evidence)

    def segment(self, weights: Tensor, evidence: Tensor) -> Segment:
        """The gates that make the states of `rows` from |0>, up to a global phase."""
        from qswm_hybrid.circuits.lowering import lower

        if self.decomposes:
            return lower(self)(weights, evidence)
        return Amplitudes(self.qubits).segment(weights, self.rows(weights, evidence))

    def _simulated(self, evidence: Tensor) -> Tensor:
        import pennylane as qml

        from qswm_hybrid.circuits.device_steps import broadcastable
        from qswm_hybrid.circuits.tracing import record_batch

        # Before anything is observed the evidence is zero, from which an embedding of amplitudes would make NaN.
        if not self.decomposes and not evidence.any():
            return torch.eye(1, 2**self.qubits, dtype=torch.complex128).expand(len(evidence), -1)
        traces = record_batch(self, evidence.new_empty(0), evidence.cpu().double(), broadcastable)
        tapes = [qml.tape.QuantumScript(gates, [qml.state()]) for gates in traces]
        device = qml.device("default.qubit", wires=self.qubits)
        states = qml.execute(tapes, device, diff_method="backprop", interface="torch")
        vectors = torch.cat([torch.as_tensor(state).reshape(-1, 2**self.qubits) for state in states])
        return vectors.to(torch.complex128).expand(len(evidence), -1)


def qubits_of(function: Callable[..., Any], size: int | None, most: int) -> int | None:
    """The qubits that a preparation is written for, or None if it adapts to any number or takes no `size`."""
    import pennylane as qml

    reaches = []
    for count in [size] if size else range(1, most + 1):
        with suppress(Exception):  # it may raise anything for the wrong number of inputs
            script = qml.tape.make_qscript(function)(torch.full((count,), count**-0.5, dtype=torch.float64))
            reaches.append(1 + max(map(int, script.wires)))
    return max(reaches) if reaches and (size or max(reaches) < most) else None
