"""The hybrid backend in physical mode: one qubit a spin, under gates on neighbouring wires."""

from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor

from qswm_hybrid import kernels
from qswm_hybrid.backends.base import TaskShape, require_sites
from qswm_hybrid.backends.hybrid.base import (
    CircuitBackend,
    CircuitState,
    with_simulator_keywords,
)
from qswm_hybrid.circuits.ansatz.preparation import Angles
from qswm_hybrid.circuits.ansatz.readout import features
from qswm_hybrid.circuits.ansatz.trotter import Trotter
from qswm_hybrid.circuits.engines.base import BoundCircuit
from qswm_hybrid.circuits.program.basis import basis_of
from qswm_hybrid.circuits.program.layout import Layout
from qswm_hybrid.networks.layers import weights
from qswm_hybrid.support.errors import QSWMError
from qswm_hybrid.support.memory import require_memory

MAX_SITES = 16


class LocalCircuit(CircuitBackend):
    """RY and RZ prepare each spin, a `Trotter` circuit steps them, and three runs measure all along
    X, Y and Z.

    The step is unitary. Every gate has an angle of its own, which is affine in the action.

    Args:
        depth: the layers of a step. By default 5, which hold a second-order Trotter step of any XYZ
            chain, or 9 with actions.
        entangle: False drops every two-qubit gate.
        simulator, shots, noise, gradient, seed: see `with_simulator_keywords`. The `shots` are
            taken in each of the three runs.
    """

    @with_simulator_keywords
    def __init__(
        self,
        task: TaskShape,
        *,
        depth: Annotated[int, Field(ge=1, le=100)] | None = None,
        entangle: bool = True,
    ) -> None:
        super().__init__()
        if not task.sites or task.sites > MAX_SITES:
            raise QSWMError(
                f"A physical circuit has at most {MAX_SITES} sites, not {task.sites}. Use "
                "backend='mps'."
            )
        self.ansatz = Trotter(
            task.sites, depth or (9 if task.action_size else 5), entangle, task.action_size > 0
        )
        self.layout = Layout(Angles(task.sites), self.ansatz)
        self.rate = 2.0 if task.discrete_actions else 0.5  # gates lie far from the identity
        self.evidence_size, self.feature_size = 2 * task.sites, 3 * task.sites
        self.weights = weights(self.ansatz.size, scale=0.05)
        self.action_weights = weights(task.action_size, self.ansatz.angle_count, scale=0.05)
        self._shape = {"depth": self.ansatz.depth, "entangle": entangle}

    @property
    def _bound(self) -> BoundCircuit:
        return BoundCircuit(self.layout, self.weights[:0], self.rate * self.weights)

    def initial(self, batch: int) -> CircuitState:
        sites = self.ansatz.qubits
        amplitudes = batch * (4 if self.simulation.mixed else 2) ** sites
        size = 16 * self.weights.element_size() * amplitudes
        require_memory(
            size, f"A batch of {batch} states of {sites} sites", "Use fewer episodes at once."
        )
        engine = self.simulation.bind(self._bound, often=True)
        register = engine.prepare(self.weights.new_zeros(batch, self.evidence_size))
        return CircuitState(engine, batch, register)

    def prepare(self, state: CircuitState, bloch: Tensor) -> CircuitState:
        require_sites(bloch, self.ansatz.qubits)
        x, y, z = bloch.unbind(-1)
        return self.observe(
            state, torch.cat([torch.atan2(torch.hypot(x, y), z), torch.atan2(y, x)], 1)
        )

    def step(self, state: CircuitState, action: Tensor) -> CircuitState:
        angles = self.rate * (
            self.weights[: self.ansatz.angle_count] + action @ self.action_weights
        )
        return state._replace(register=state.engine.step(state.register, angles))

    def expectations(self, state: CircuitState) -> Tensor:
        return self.readout(state).unflatten(1, (-1, 3))

    def readout(self, state: CircuitState) -> Tensor:
        bases = (basis_of(axis * self.ansatz.qubits) for axis in "XYZ")
        chances = [state.engine.probabilities(state.register, basis) for basis in bases]
        by_axis = torch.cat([features("z", each) for each in chances], 1)
        order = torch.arange(self.feature_size).reshape(3, -1).T.flatten()
        by_site = torch.eye(self.feature_size)[order].to(self.weights)
        return kernels.linear(by_axis, by_site)

    def controls(self) -> dict[str, dict[str, Any]]:
        """The circuit without two-qubit gates."""
        return {"no entangling gates": {"entangle": False}} if self.ansatz.entangle else {}
