"""A user's own quantum function as the step: checked and read once, when the model is built."""

import math
from collections.abc import Callable
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from qswm_hybrid.circuits.ansatz import IDENTITY_SPREAD
from qswm_hybrid.support.errors import QSWMError

# Calls that must agree. A choice among a few gates can fall the same way twice.
_REPEATS = 8
_MOST_CHECKED_WIRES = 8


class OwnStep:
    """`function(weights, angles)`, which queues PennyLane gates on wires 0 to `ancillas + qubits - 1`.

    `angles` is a vector for one row of a batch. It has one entry for each wire, linear in the action by learned
    weights, or none if the step isn't `driven`. Raises if the function can't be a step.

    Attributes:
        gates: the gate list, if the function has one. Every simulator then runs that, and never the function.
        unitary: whether it has neither channels nor measurements.
        reach: one more than the last wire that it acts on.
    """

    def __init__(
        self, function: Callable[..., Any], qubits: int, ancillas: int, weight_shape: tuple[int, ...], driven: bool
    ) -> None:
        import pennylane as qml

        from qswm_hybrid.circuits.lowering import GateList, NotAffineError, NotGatesError, read

        self.function = function
        self.qubits = qubits
        self.ancillas = ancillas
        self.weight_shape = weight_shape
        self.wires = ancillas + qubits
        self.angle_count = self.wires if driven else 0
        self.gates: GateList | None = None
        ops = self._checked_operators()
        self.unitary = not any(isinstance(op, qml.operation.Channel | qml.ops.MidMeasure) for op in ops)
        self.reach = 1 + max((wire for op in ops for wire in op.wires), default=-1)
        try:
            self.gates = read(self)
        except (NotAffineError, NotGatesError):
            self.gates = None

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """It never changes, so copies of a model share it, and what was compiled from it."""
        return self

    def __call__(self, weights: Any, angles: Any) -> None:
        from qswm_hybrid.circuits.lowering import operators

        if self.gates is None:
            self.function(weights, angles)
        else:
            operators(self.gates.instructions, self.gates.values(weights, angles))

    @property
    def simulator(self) -> str:
        """The fastest that can run it."""
        if self.gates is not None:
            return "fused"
        return "default.qubit" if self.unitary else "default.mixed"

    def random_weights(self, near_identity: bool) -> Tensor:
        """Uniform angles, or small ones, from torch's global generator."""
        uniform = 2 * torch.rand(self.weight_shape) - 1
        return (2 * IDENTITY_SPREAD if near_identity else math.pi) * uniform

    def _checked_operators(self) -> list[Any]:
        from qswm_hybrid.circuits.affine import Watch
        from qswm_hybrid.circuits.tracing import as_devices_do, expanded, record, sample_point

        with torch.inference_mode(False), torch.enable_grad(), Watch():
            _, weights, angles = sample_point(self)
            ops, *repeats = (expanded(record(self, weights, angles), as_devices_do) for _ in range(_REPEATS))
        if not ops:
            raise QSWMError("step must be a plain quantum function that queues gates, but it queued none.")
        if strays := [wire for op in ops for wire in op.wires if wire not in range(self.wires)]:
            raise QSWMError(f"step must keep to wires 0 to {self.wires - 1}, but it uses wire {strays[0]!r}.")
        if batched := [op.name for op in ops if op.batch_size is not None]:
            raise QSWMError(f"step must give each gate one value of each parameter, but {batched[0]} has several.")
        if skewed := [op.name for op in ops if _breaks_the_norm(op)]:
            raise QSWMError(f"The gates of a step must be unitary, but its {skewed[0]} is not.")
        if any(_description(again) != _description(ops) for again in repeats):
            raise QSWMError(
                "step must queue the same gates whenever it has the same weights and angles, but two calls differed. "
                "Give what is random in it a fixed seed, as in RandomLayers(..., seed=0)."
            )
        return ops


def _breaks_the_norm(op: Any) -> bool:
    """Named gates can't. A given matrix, an exponential or an observable can."""
    import pennylane as qml

    free = isinstance(op, qml.QubitUnitary | qml.DiagonalQubitUnitary | qml.ops.Exp | qml.ops.SProd | qml.ops.Sum)
    if not (free or isinstance(op, qml.Hermitian | qml.Projector)) or len(op.wires) > _MOST_CHECKED_WIRES:
        return False
    matrix = np.asarray(qml.math.toarray(qml.matrix(op)))
    return not np.allclose(matrix @ matrix.conj().T, np.eye(len(matrix)), atol=1e-5)


def _description(ops: list[Any]) -> list[tuple[str, list[Any], str]]:
    """Equal for equal circuits, though each mid-circuit measurement has an identity of its own."""
    import pennylane as qml

    from qswm_hybrid.circuits.tracing import tensors

    return [
        (op.name, op.wires.tolist(), str([qml.math.toarray(each).tolist() for each in (*op.data, *tensors(op))]))
        for op in ops
    ]
