"""The engine that runs a circuit from its start at each reading, as a device must."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from qswm_hybrid.circuits.engines.base import Engine, Recipe
from qswm_hybrid.circuits.program.basis import Basis
from qswm_hybrid.circuits.program.gates import Program
from qswm_hybrid.support.errors import QSWMError


@dataclass(eq=False)
class Replayed(Engine):
    """The register is the recipe: the gates so far. Each reading runs them all.

    Attributes:
        use: its noise is None where that is Qiskit's own, and the rest of it doesn't count.
        run: a program at a batch of angles -> outcomes, with a gradient.
    """

    run: Callable[[Program, Tensor], Tensor]

    def prepare(self, evidence: Tensor) -> Recipe:
        return (self.circuit.opening(evidence),)

    def step(self, register: Recipe, angles: Tensor) -> Recipe:
        return (*register, self.circuit.stepping(angles))

    def step_where(self, register: Recipe, angles: Tensor, present: Tensor) -> Recipe:
        return (*register, self.circuit.stepping(angles)._replace(present=present[:, 0] != 0))

    def select(self, register: Recipe, indices: Tensor) -> Recipe:
        return tuple(segment.select(indices) for segment in register)

    def probabilities(self, register: Recipe, basis: Basis | None = None) -> Tensor:
        optional = [each.present for each in register if each.present is not None]
        if not optional:
            return self.run(*self.circuit.measured(register, basis))
        # Rows that missed the same observations share a circuit.
        kinds = torch.stack(optional, 1).unique(dim=0, return_inverse=True)[1]
        groups = [(kinds == kind).nonzero()[:, 0] for kind in kinds.unique()]
        tables = []
        for rows in groups:
            own = self.select(register, rows)
            needed = tuple(each for each in own if each.present is None or each.present[0])
            tables.append(self.run(*self.circuit.measured(needed, basis)))
        return torch.cat(tables)[torch.cat(groups).argsort()]

    def density_matrix(self, register: Recipe) -> Tensor:
        from qswm_hybrid.circuits.engines.blocks import sweep_of
        from qswm_hybrid.circuits.engines.paulis import Ends, to_density

        if self.use.noise is None:
            raise QSWMError(
                "Under Qiskit's noise a circuit gives outcomes, not a density matrix. Use "
                "on('fused')."
            )
        layout, first = self.circuit.layout, register[0].rows
        rows = first.new_ones(len(first), 1)
        for place, segment in enumerate(register):
            ends = Ends(layout.wires, layout.register if place else (), layout.register)
            after = sweep_of(segment, self.use.noise, ends)(rows)
            rows = after if segment.present is None else after.where(segment.present[:, None], rows)
        return to_density(rows)

    def flatten(self, register: Recipe) -> None:
        """A recipe grows with each step."""
