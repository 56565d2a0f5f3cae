"""The fused simulator's engine for states that stay pure.

All of it can be traced, so a rollout compiles whole.
"""

from torch import Tensor

from qswm_hybrid import kernels
from qswm_hybrid.circuits.engines.base import BoundCircuit, OnRows, Use
from qswm_hybrid.circuits.engines.fused import fuse
from qswm_hybrid.circuits.program.basis import Basis
from qswm_hybrid.circuits.program.register import as_density, as_vectors, squares


class Pure(OnRows):
    """The register is a row for each state: its real parts, and then its imaginary parts.

    Args:
        circuit: without ancillas, dephasing or a measurement of its own.
        use: of its noise, only the readout error counts.
    """

    def __init__(self, circuit: BoundCircuit, use: Use) -> None:
        self._circuit = circuit
        self._gates = fuse(circuit.layout.step)
        self._use = use

    def prepare(self, evidence: Tensor) -> Tensor:
        return self._circuit.layout.preparation.rows(self._circuit.preparation, evidence)

    def step(self, register: Tensor, angles: Tensor) -> Tensor:
        return kernels.apply(self._step, register, angles)

    def _step(self, register: Tensor, angles: Tensor) -> Tensor:
        """Rounding would let the norm drift over a long rollout."""
        return kernels.normalise(self._gates(angles, register, weights=(self._circuit.step,)))

    def probabilities(self, register: Tensor, basis: Basis | None = None) -> Tensor:
        dim = self._gates.size
        if basis is not None:
            turn, none = fuse(basis), self._circuit.step.new_empty(0)
            register = kernels.apply(
                lambda rows: turn(rows[:, :0], rows, weights=(none,)), register
            )
        # torch is quicker than a call to the kernels for this alone
        if isinstance(register, Tensor):
            return self._use.measure(register.square().unflatten(1, (2, dim)).sum(1))
        return self._use.measure(kernels.products(register, register, squares(dim, 1, 2 * dim)))

    def density_matrix(self, register: Tensor) -> Tensor:
        return as_density(as_vectors(register))
