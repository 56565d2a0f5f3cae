"""The engines that carry complex states in torch from one step to the next."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from qswm_hybrid.circuits.engines.base import BoundCircuit, Engine, Use
from qswm_hybrid.circuits.program.basis import Basis
from qswm_hybrid.circuits.program.register import (
    as_density,
    as_vectors,
    probabilities,
    renormalise,
    reset_ancillas,
)
from qswm_hybrid.circuits.program.step import Evolution, StepCircuit


class Carried(Engine):
    """A register is vectors (batch, dim), or if `mixed` density matrices (batch, dim, dim)."""

    mixed = True

    def prepare(self, evidence: Tensor) -> Tensor:
        rows = self.circuit.layout.preparation.rows(self.circuit.preparation, evidence)
        return self._held(as_vectors(rows))

    def _held(self, states: Tensor) -> Tensor:
        if self.circuit.layout.dephased:
            return torch.diag_embed(probabilities(states) + 0j)
        return as_density(states) if self.mixed else states

    def _recorded(self, exact: Tensor) -> Tensor:
        return self.use.sample(self.use.noise.confuse(exact))

    def density_matrix(self, register: Tensor) -> Tensor:
        return as_density(register)

    def flatten(self, register: Tensor) -> Tensor | None:
        return torch.view_as_real(register.resolve_conj()).flatten(1) if self.mixed else None

    def unflatten(self, rows: Tensor) -> Tensor:
        dim = math.isqrt(rows.shape[1] // 2)
        return torch.complex(*rows.unflatten(1, (dim, dim, 2)).unbind(-1))


class OnVectors(Carried):
    """Gates without noise act on vectors. For a mixed state those are the basis states.

    Args:
        evolution: binds a circuit to its weights.
        room: the most wires that a vector may have, if it may have more than the circuit.
    """

    def __init__(
        self,
        circuit: BoundCircuit,
        use: Use,
        evolution: Callable[[StepCircuit, Tensor], Evolution],
        room: float = 0,
    ) -> None:
        super().__init__(circuit, use)
        layout = circuit.layout
        self.mixed = bool(layout.step.ancillas or layout.dephased or layout.least_wires)
        self._evolution, self._room = evolution, room
        self._evolve = evolution(layout.step, circuit.step)
        self._table = None
        if use.choices is not None:
            self._table = self._images(self._evolve, layout.step, use.choices)

    def step(self, register: Tensor, angles: Tensor) -> Tensor:
        if not self.mixed:
            return renormalise(self._evolve(register, angles))
        if self._table is None:
            images = self._images(self._evolve, self.circuit.layout.step, angles)
        else:
            images = torch.tensordot(angles.to(self._table), self._table, 1)
        if not self.circuit.layout.dephased:
            return renormalise(reset_ancillas(images, register))
        moves = (images * images.conj()).real.unflatten(2, (-1, images.shape[1])).sum(2)
        return renormalise(torch.diag_embed((probabilities(register)[:, None] @ moves)[:, 0] + 0j))

    def probabilities(self, register: Tensor, basis: Basis | None = None) -> Tensor:
        if (fixed := basis or self.circuit.layout.measurement) is None:
            return self._recorded(probabilities(register))
        none = self.circuit.step.new_empty(len(register), 0)
        turn = self._evolution(fixed, none[0])
        if not self.mixed:
            return self._recorded(probabilities(turn(register, none)))
        images = self._images(turn, fixed, none)
        return self._recorded((images * (register @ images.conj())).sum(1).real)

    def _images(self, evolve: Evolution, gates: StepCircuit, angles: Tensor) -> Tensor:
        """U |0, i> for each basis state i of the register, (batch or 1, dim, 2^wires).

        Where there is room they are one state, with a copy of i on further wires.
        """
        qubits, wires = self.circuit.layout.step.qubits, gates.ancillas + gates.qubits
        dim, angles = 2**qubits, angles if gates.angle_count else angles[:1]
        basis = torch.eye(dim, 2**wires, dtype=angles.dtype.to_complex(), device=angles.device)
        if wires + qubits <= self._room:
            entangled = evolve(basis.T.flatten().expand(len(angles), -1) / dim**0.5, angles)
            return dim**0.5 * entangled.unflatten(1, (-1, dim)).mT
        rows = evolve(basis.repeat(len(angles), 1), angles.repeat_interleave(dim, 0))
        return rows.unflatten(0, (-1, dim))
