"""The hybrid backend: state preparation, an action-conditioned circuit and measured statistics."""

import copy
import math
from typing import Any, NamedTuple, Self

import torch
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor, nn

from qswm_hybrid.backends.base import Backend, TaskShape
from qswm_hybrid.circuits.ansatz import Ansatz
from qswm_hybrid.circuits.register import as_density, prepare, probabilities, renormalise
from qswm_hybrid.circuits.simulators import require_simulator, simulator_for
from qswm_hybrid.circuits.step import Evolution
from qswm_hybrid.errors import QSWMError
from qswm_hybrid.memory import require_memory
from qswm_hybrid.settings import checked

MAX_QUBITS = 16
MAX_DEPTH = 100


class CircuitState(NamedTuple):
    """Unit vectors, or density matrices where there are ancillas, and the step with its weights bound."""

    register: Tensor
    evolve: Evolution


class Circuit(Backend[CircuitState]):
    """A register of n qubits, stepped by a parameterised circuit.

        observe   psi = (x + i y) / |x + i y|, for evidence (x, y)
        step      rho' = Tr_ancillas[U (|0><0| x rho) U^H], with U = U2 D(a W) U1 for action a (see `Ansatz`)
        readout   dim p - 1, for the outcome probabilities p

    For a multi-step task U starts near the identity, so that early rollouts keep what was observed.

    Args:
        task: the sizes of observations and actions.
        dim: 2^n. By default `TaskShape.default_dim`, and at most 16 with ancillas.
        depth: the entangling layers in each of U1 and U2, at most 100; 2 by default.
        ancillas: wires that are reset after each step, which lets it forget. By default 1 for a multi-step task,
            else 0. With the n qubits they number at most 16.
        entangle: False drops every two-qubit gate.
        dephased: removes the coherences after preparation and after each step.
        simulator: a name in `qswm_hybrid.circuits.SIMULATORS`.
    """

    default_simulator = "fused"

    @checked
    def __init__(
        self,
        task: TaskShape,
        *,
        dim: int | None = None,
        depth: PositiveInt | None = None,
        ancillas: NonNegativeInt | None = None,
        entangle: bool = True,
        dephased: bool = False,
        simulator: str = "fused",
    ) -> None:
        super().__init__()
        require_simulator(simulator)
        ancillas = int(task.multi_step) if ancillas is None else ancillas
        depth = 2 if depth is None else depth
        if dim is None:
            dim = min(task.default_dim, 16) if ancillas else task.default_dim
        if dim < 2 or dim.bit_count() != 1:
            raise QSWMError(f"dim must be a power of two (2, 4, 8, ...) for a circuit, but it was {dim}.")
        qubits = dim.bit_length() - 1
        if qubits + ancillas > MAX_QUBITS:
            raise QSWMError(
                f"A circuit has at most {MAX_QUBITS} qubits, but dim={dim} and ancillas={ancillas} "
                f"make {qubits + ancillas}."
            )
        if depth > MAX_DEPTH:
            raise QSWMError(f"depth must be at most {MAX_DEPTH}, but it was {depth}.")

        self.dim = dim
        self.evidence_size = 2 * dim
        self.feature_size = dim
        self.settings = {"dim": dim, "depth": depth, "ancillas": ancillas, "entangle": entangle}
        self.settings |= {"dephased": dephased, "simulator": simulator}
        self.ansatz = Ansatz(qubits, ancillas, depth, entangle, driven=task.action_size > 0)
        self._require_memory(batch=1, itemsize=torch.get_default_dtype().itemsize)

        active = 1 if task.discrete_actions else max(1, task.action_size)
        gain = (0.1 if task.multi_step else 1.0) / math.sqrt(active)
        self.weights = nn.Parameter(self.ansatz.random_weights(near_identity=task.multi_step))
        self.action_weights = nn.Parameter(gain * torch.randn(task.action_size, self.ansatz.angle_count))

    def initial(self, batch: int) -> CircuitState:
        self._require_memory(batch, self.weights.element_size())
        evolve = simulator_for(self.ansatz, self.settings["simulator"]).bind(self.weights)
        ground = torch.eye(1, self.dim, dtype=self.weights.dtype.to_complex(), device=self.weights.device)
        register = self._register(ground)
        return CircuitState(register.expand(batch, *register.shape[1:]), evolve)

    def observe(self, state: CircuitState, evidence: Tensor) -> CircuitState:
        return CircuitState(self._register(prepare(evidence)), state.evolve)

    def step(self, state: CircuitState, action: Tensor) -> CircuitState:
        register, angles = state.register, action @ self.action_weights
        if register.ndim == 3 and not self.ansatz.ancillas:  # a mixture of basis states, each of which evolves purely
            angles = angles if angles.shape[1] else angles[:1]
            basis = torch.eye(self.dim).to(register).repeat(len(angles), 1)
            moves = probabilities(state.evolve(basis, angles.repeat_interleave(self.dim, 0)))
            after = (probabilities(register)[:, None] @ moves.unflatten(0, (-1, self.dim)))[:, 0]
            return CircuitState(renormalise(torch.diag_embed(after + 0j)), state.evolve)
        return CircuitState(renormalise(self._register(state.evolve(register, angles))), state.evolve)

    def readout(self, state: CircuitState) -> Tensor:
        return self.dim * probabilities(state.register) - 1

    def select(self, state: CircuitState, indices: Tensor) -> CircuitState:
        return CircuitState(state.register[indices], state.evolve)

    def density_matrix(self, state: CircuitState) -> Tensor:
        """The state of the n qubits, (batch, dim, dim)."""
        return as_density(state.register)

    def on(self, simulator: str, **options: Any) -> Self:
        """A copy with the same weights that runs on `simulator`."""
        require_simulator(simulator)
        if options:
            raise QSWMError(f"The simulator {simulator!r} takes no options, but it was given {', '.join(options)}.")
        twin = copy.deepcopy(self)
        twin.settings["simulator"] = simulator
        return twin

    def controls(self) -> dict[str, dict[str, Any]]:
        """The circuit without coherences between steps, and without two-qubit gates."""
        separable = {"no entangling gates": {"entangle": False}} if self.ansatz.wires > 1 else {}
        return {"dephased": {"dephased": True}} | separable

    def cost(self) -> dict[str, int]:
        """The wires, depth and two-qubit gates of one step."""
        import pennylane as qml

        tape = qml.tape.make_qscript(self.ansatz)(self.weights.detach().cpu(), torch.zeros(self.ansatz.angle_count))
        pairs = sum(len(gate.wires) == 2 for gate in tape.operations)
        return {"qubits": self.ansatz.wires, "depth": tape.graph.get_depth(), "two_qubit_gates": pairs}

    def _register(self, states: Tensor) -> Tensor:
        if self.settings["dephased"]:
            return torch.diag_embed(probabilities(states) + 0j)
        return as_density(states) if self.ansatz.ancillas else states

    def _require_memory(self, batch: int, itemsize: int) -> None:
        ansatz = self.ansatz
        amplitudes = batch * 2**ansatz.wires * (self.dim if ansatz.ancillas else 1)
        # Backpropagation keeps about two copies for each layer.
        copies = 4 * (ansatz.depth + 1) if torch.is_grad_enabled() else 4
        require_memory(
            2 * itemsize * amplitudes * copies,
            f"A circuit with dim={self.dim} and ancillas={ansatz.ancillas}, on a batch of {batch},",
            "Lower dim, ancillas or the batch size.",
        )
