"""A user's own quantum function as the preparation."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from qswm_hybrid.circuits.ansatz.preparation import Amplitudes, fused_rows
from qswm_hybrid.circuits.program.gates import Segment
from qswm_hybrid.circuits.user.step import OwnCircuit
from qswm_hybrid.kernels.trace.stages import UntraceableError
from qswm_hybrid.support.errors import QSWMError

_SLIGHT = 1e-10
_MOST_ORDERS = 15  # the square of a higher power of _SLIGHT would underflow


class OwnEmbedding(OwnCircuit):
    """`function(evidence)`, which queues gates on wires 0 to `qubits - 1` for `size` numbers."""

    role = "preparation"

    def __init__(self, function: Callable[..., Any], qubits: int, size: int) -> None:
        super().__init__(function, qubits, 0, (0,), size)

    def _queue(self, weights: Any, angles: Any) -> None:
        self.function(angles)

    @property
    def _usage(self) -> str:
        return (
            f"preparation(evidence) must take a torch tensor of {self.angle_count} numbers, which "
            "preparation_size sets"
        )


class OwnPreparation(OwnEmbedding):
    """An `OwnEmbedding` that prepares a fresh state.

    With affine angles it is fused. Otherwise PennyLane's default.qubit works out the state that it
    prepares. One that can't be written as gates, such as `AmplitudeEmbedding`, runs on a device as
    the `Amplitudes` of that state.
    """

    starts_afresh = True

    def __init__(self, function: Callable[..., Any], qubits: int, size: int) -> None:
        self.evidence_size = size
        super().__init__(function, qubits, size)
        if not self.unitary:
            raise QSWMError(
                "preparation must make a pure state, but it has channels or measurements. Use "
                "noise=."
            )

    def rows(self, weights: Tensor, evidence: Tensor) -> Tensor:
        """Unit vectors, each as its 2^qubits real parts and then its imaginary parts."""
        if self.gates is not None:
            return fused_rows(self, weights, evidence)
        if not isinstance(evidence, Tensor):
            raise UntraceableError
        vectors = self._simulated(self._regular(evidence.double()))
        if not under_vmap() and (evidence.isfinite().all(1).cpu() & ~_are_states(vectors)).any():
            raise QSWMError(
                "preparation makes no state from a row of the evidence: its amplitudes are all "
                "zero, or not finite. Make it defined for every real input, as an offset does."
            )
        vectors = vectors / torch.linalg.vector_norm(vectors, dim=1, keepdim=True)
        return torch.cat([vectors.real, vectors.imag], 1).to(evidence)

    def segment(self, weights: Tensor, evidence: Tensor) -> Segment:
        """The gates that make the states of `rows` from |0>, up to a global phase."""
        from qswm_hybrid.circuits.user.lowering import lower

        if self.gates is not None:
            return self.gates.segment(weights, evidence)
        if self.decomposes:
            gates, shared, rows, _ = lower(self)(weights, self._regular(evidence.double()))
            return Segment(gates, shared.to(evidence), rows.to(evidence))
        return Amplitudes(self.qubits).segment(weights, self.rows(weights, evidence))

    def _regular(self, evidence: Tensor) -> Tensor:
        """The evidence, with each row moved slightly if the function makes no state from its zeros.

        Zeros can't be normalised, and they are the evidence before anything is observed. Each entry
        moves far less than the one before, so zero amplitudes give |0>, as they do in `Amplitudes`.
        """
        if under_vmap() or evidence.all():
            return evidence
        with suppress(QSWMError):  # a function may check its own amplitudes
            if _are_states(self._simulated(evidence.detach())).all():
                return evidence
        if len(evidence) > 1:
            return torch.cat([self._regular(half) for half in evidence.chunk(2)])
        order = torch.arange(1, 1 + self.evidence_size).clamp(max=_MOST_ORDERS).to(evidence)
        return evidence.detach() + _SLIGHT**order  # the state has no derivative there

    def _simulated(self, evidence: Tensor) -> Tensor:
        import pennylane as qml

        from qswm_hybrid.circuits.user.lowering import broadcastable
        from qswm_hybrid.circuits.user.tracing import record_batch

        traces = record_batch(self, evidence.new_empty(0), evidence.cpu(), broadcastable)
        tapes = [qml.tape.QuantumScript(gates, [qml.state()]) for gates in traces]
        device = qml.device("default.qubit", wires=self.qubits)
        states = qml.execute(tapes, device, diff_method="backprop", interface="torch")
        vectors = torch.cat(
            [torch.as_tensor(state).reshape(-1, 2**self.qubits) for state in states]
        )
        return vectors.to(torch.complex128).expand(len(evidence), -1)


def _are_states(vectors: Tensor) -> Tensor:
    """Whether each row can be normalised."""
    return vectors.isfinite().all(1) & vectors.any(1)


def under_vmap() -> bool:
    """Whether `vmap` is at work, under which nothing can branch on a value."""
    levels = torch._C._functorch.get_interpreter_stack() or []
    return any(level.key() == torch._C._functorch.TransformType.Vmap for level in levels)


def qubits_of(function: Callable[..., Any], size: int | None, most: int) -> int | None:
    """Find the qubits that a preparation is written for.

    That is None if it adapts to any number, or can't take `size` numbers.
    """
    import pennylane as qml

    reaches = []
    for count in [size] if size else range(1, most + 1):
        with suppress(Exception):  # it may raise anything for the wrong number of inputs
            evidence = torch.full((count,), count**-0.5, dtype=torch.float64)
            script = qml.tape.make_qscript(function)(evidence)
            reaches.append(1 + max(map(int, script.wires)))
    return max(reaches) if reaches and (size or max(reaches) < most) else None
