"""A user's own quantum function in a circuit, checked and read once as the model is built."""

import math
from collections.abc import Callable
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from qswm_hybrid.circuits.ansatz.window import IDENTITY_SPREAD
from qswm_hybrid.circuits.program.gates import GateList, NotAffineError, NotGatesError
from qswm_hybrid.support.errors import QSWMError

# Calls that must agree. A choice among a few gates can fall the same way twice.
_REPEATS = 8
_MOST_CHECKED_WIRES = 8


class OwnCircuit:
    """A user's `function`, which queues PennyLane gates on wires 0 to `ancillas + qubits - 1`.

    Raises if it doesn't.

    Attributes:
        role: the setting that it was given as.
        starts_afresh: whether it only ever acts on |0>.
        gates: the gate list, if the function has one. Every simulator then runs that, and never the
            function.
        decomposes: whether it can be written as gates, if only anew for each value of its
            arguments.
        unitary: whether it has neither channels nor measurements.
        reach: one more than the last wire that it acts on.
    """

    role = "step"
    starts_afresh = False

    def __init__(
        self,
        function: Callable[..., Any],
        qubits: int,
        ancillas: int,
        weight_shape: tuple[int, ...],
        angle_count: int,
    ) -> None:
        import pennylane as qml

        from qswm_hybrid.circuits.user.lowering import read

        self.function = function
        self.qubits = qubits
        self.ancillas = ancillas
        self.weight_shape = weight_shape
        self.wires = ancillas + qubits
        self.angle_count = angle_count
        self.gates: GateList | None = None
        self.decomposes = True
        ops = self._checked_operators()
        self.unitary = not any(
            isinstance(op, qml.operation.Channel | qml.ops.MidMeasure) for op in ops
        )
        self.reach = 1 + max((wire for op in ops for wire in op.wires), default=-1)
        try:
            self.gates = read(self)
        except (NotAffineError, NotGatesError) as error:
            self.decomposes = isinstance(error, NotAffineError)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """It never changes, so copies of a model share it, and what was compiled from it."""
        return self

    def __call__(self, weights: Any, angles: Any) -> None:
        from qswm_hybrid.circuits.user.lowering import operators

        if self.gates is not None:
            operators(self.gates.instructions, self.gates.values(weights, angles))
            return
        try:
            self._queue(weights, angles)
        except Exception as error:  # the function is the user's, and may raise anything
            raise QSWMError(f"{self._usage}, but it raised {error!r}.") from error

    def _queue(self, weights: Any, angles: Any) -> None:
        self.function(weights, angles)

    @property
    def _usage(self) -> str:
        """What the function must take, for a message."""
        return (
            f"step(weights, angles) must take weights of shape {self.weight_shape}, which "
            f"weight_shape sets, and {self.angle_count} angles, as torch tensors, and keep to "
            f"{self.wires} wires, which dim and ancillas set"
        )

    @torch.no_grad()
    def witness(self) -> list[float]:
        """Some means after the gates, at fixed arguments.

        They tell one circuit from another, however it is written.
        """
        import pennylane as qml

        from qswm_hybrid.circuits.user.lowering import broadcastable, for_mixed
        from qswm_hybrid.circuits.user.tracing import expanded, record

        count = math.prod(self.weight_shape)
        places = torch.arange(1.0, 1 + count + self.angle_count, dtype=torch.float64)
        values = 0.5 + 0.4 * places.sin()
        ops = record(self, values[:count].reshape(self.weight_shape), values[count:])
        gates = expanded(ops, broadcastable)
        wires = range(self.wires)
        with qml.QueuingManager.stop_recording():
            # On |0> alone, a step's first phases and controlled gates would leave no trace.
            opening = [qml.RY(1 + wire / 7, wire) for wire in wires if not self.starts_afresh]
            singles = [pauli(wire) for wire in wires for pauli in (qml.X, qml.Y, qml.Z)]
            neighbours = [qml.Z(wire - 1) @ qml.Z(wire) for wire in wires[1:]]
            means = [qml.expval(each) for each in (*singles, *neighbours)]
            tape = qml.tape.QuantumScript(
                [*opening, *(gates if self.unitary else map(for_mixed, gates))], means
            )
            device = qml.device("default.qubit" if self.unitary else "default.mixed")
            return [float(mean) for mean in qml.execute([tape], device, diff_method="backprop")[0]]

    def _checked_operators(self) -> list[Any]:
        import pennylane as qml

        from qswm_hybrid.circuits.user.affine import Watch
        from qswm_hybrid.circuits.user.tracing import as_devices_do, expanded, sample_point

        role = self.role
        with torch.inference_mode(False), torch.enable_grad(), Watch():
            _, weights, angles = sample_point(self)
            scripts = [qml.tape.make_qscript(self)(weights, angles) for _ in range(_REPEATS)]
            ops, *repeats = (expanded(script.operations, as_devices_do) for script in scripts)
        if measured := scripts[0].measurements:
            raise QSWMError(
                f"{role} must only queue gates, but it also measures {measured[0]}. "
                "Remove that, and choose what the model reads with readout."
            )
        if not ops:
            raise QSWMError(
                f"{role} must be a plain quantum function that queues gates, but it queued none."
            )
        if strays := [wire for op in ops for wire in op.wires if wire not in range(self.wires)]:
            raise QSWMError(
                f"{role} must keep to wires 0 to {self.wires - 1}, but it uses wire {strays[0]!r}. "
                f"The register has {self.qubits} qubits, which dim sets."
            )
        if batched := [op.name for op in ops if op.batch_size is not None]:
            raise QSWMError(
                f"{role} must give each gate one value of each parameter, but {batched[0]} has "
                "several."
            )
        if skewed := [op.name for op in ops if _breaks_the_norm(op)]:
            raise QSWMError(f"The gates of a {role} must be unitary, but its {skewed[0]} is not.")
        if any(_description(again) != _description(ops) for again in repeats):
            raise QSWMError(
                f"{role} must queue the same gates whenever it has the same arguments, but two "
                "calls differed. Give what is random in it a fixed seed, as in RandomLayers(..., "
                "seed=0)."
            )
        return ops


class OwnStep(OwnCircuit):
    """`function(weights, angles)` as the step.

    `angles` is a vector for one row of a batch. It has one entry for each wire, linear in the
    action by learned weights, or none without actions.
    """

    @property
    def simulator(self) -> str:
        """The fastest that can run it."""
        if self.gates is not None:
            return "fused"
        return "default.qubit" if self.unitary else "default.mixed"

    def ignores_angles(self) -> bool:
        """Whether it has `angles`, and queues the same gates at high, low and usual ones."""
        from qswm_hybrid.circuits.user.tracing import record, sample_point

        _, weights, angles = sample_point(self)
        usual, *others = (_description(record(self, weights, size * angles)) for size in (1, 4, -4))
        return self.angle_count > 0 and all(other == usual for other in others)

    def random_weights(self, near_identity: bool) -> Tensor:
        """Uniform angles, or small ones, from torch's global generator."""
        uniform = 2 * torch.rand(self.weight_shape) - 1
        return (2 * IDENTITY_SPREAD if near_identity else math.pi) * uniform


def _breaks_the_norm(op: Any) -> bool:
    """Named gates can't. A given matrix, an observable or a composite operator can."""
    import pennylane as qml

    from qswm_hybrid.circuits.user.composites import is_composite, matrix

    given = qml.QubitUnitary | qml.DiagonalQubitUnitary | qml.Hermitian | qml.Projector
    if not (isinstance(op, given) or is_composite(op)) or len(op.wires) > _MOST_CHECKED_WIRES:
        return False
    entries = matrix(op).numpy(force=True)
    return not np.allclose(entries @ entries.conj().T, np.eye(len(entries)), atol=1e-5)


def _description(ops: list[Any]) -> list[tuple[str, list[Any], str]]:
    """Equal for equal circuits, though each mid-circuit measurement has an identity of its own."""
    import pennylane as qml

    from qswm_hybrid.circuits.user.tracing import tensors

    return [
        (
            op.name,
            op.wires.tolist(),
            str([qml.math.toarray(each).tolist() for each in (*op.data, *tensors(op))]),
        )
        for op in ops
    ]
