"""The fused simulator's engine for states that stay pure."""

from torch import Tensor

from qswm_hybrid import kernels
from qswm_hybrid.circuits.engines.base import BoundCircuit, Engine, Use
from qswm_hybrid.circuits.engines.fused import fuse, through
from qswm_hybrid.circuits.program.basis import Basis
from qswm_hybrid.circuits.program.register import as_density, as_vectors, squares


class Pure(Engine):
    """A register is a row for each state: its real parts, and then its imaginary parts.

    The circuit has no ancillas, dephasing or measurement of its own, and no noise on its gates.
    """

    def __init__(self, circuit: BoundCircuit, use: Use) -> None:
        super().__init__(circuit, use)
        self._gates = fuse(circuit.layout.step)

    def prepare(self, evidence: Tensor) -> Tensor:
        return self.circuit.layout.preparation.rows(self.circuit.preparation, evidence)

    def step(self, register: Tensor, angles: Tensor) -> Tensor:
        return kernels.apply(self._step, register, angles)

    def _step(self, register: Tensor, angles: Tensor) -> Tensor:
        """Rounding would let the norm drift over a long rollout."""
        return kernels.normalise(self._gates(angles, register, weights=(self.circuit.step,)))

    def probabilities(self, register: Tensor, basis: Basis | None = None) -> Tensor:
        dim = self._gates.size
        if basis is not None:
            register = through(fuse(basis), self.circuit.step.new_empty(0), register)
        if isinstance(register, Tensor):  # torch is quicker than a call to the kernels for this
            exact = register.square().unflatten(1, (2, dim)).sum(1)
        else:
            exact = kernels.products(register, register, squares(dim, 1, 2 * dim))
        return self.use.sample(self.use.noise.confuse(exact))

    def density_matrix(self, register: Tensor) -> Tensor:
        return as_density(as_vectors(register))
