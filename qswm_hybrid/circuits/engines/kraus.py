"""The fused simulator's engine for a step with few ancillas and no noise on its gates.

The gates act on state vectors, to give each row its Kraus operators. A register is the coordinates
of rho, so rollouts compile.
"""

from dataclasses import replace
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor, nn

from qswm_hybrid.circuits.engines.base import BoundCircuit, Engine, Use
from qswm_hybrid.circuits.engines.fused import as_stage, evolution, gate_list, through
from qswm_hybrid.circuits.program.basis import Basis
from qswm_hybrid.circuits.program.gates import shifted
from qswm_hybrid.circuits.program.register import lift, probabilities, reset_ancillas
from qswm_hybrid.circuits.program.step import StepCircuit
from qswm_hybrid.kernels import apply, linear, outer
from qswm_hybrid.kernels.trace.sandwich import Sandwich
from qswm_hybrid.kernels.trace.stages import Constant
from qswm_hybrid.kernels.trace.unitary import Unitary
from qswm_hybrid.quantum.states import from_coordinates


class Kraus(Engine):
    """The gates that all rows share run once, and with `choices` the others run once for each."""

    def __init__(self, circuit: BoundCircuit, use: Use) -> None:
        super().__init__(circuit, use)
        step, weights = circuit.layout.step, circuit.step
        dim = self._dim = 2**step.qubits
        self._sandwich = Sandwich(dim, 2**step.ancillas)
        self._diagonal = torch.eye(dim).flatten().to(weights)
        shared, self._driven = _parts(step)
        basis = torch.eye(dim, dim << step.ancillas).view(1, -1).to(weights)
        (self._opened,) = through(shared, weights, nn.functional.pad(basis, (0, basis.numel())))
        self._table = None if use.choices is None else apply(self._images, use.choices).T

    def _images(self, angles: Tensor) -> Tensor:
        """What the step makes of the register's basis states, as `Sandwich` takes them."""
        opened = Constant()(angles[:, :0], weights=(self._opened,))
        if not self._driven.inputs:
            return opened
        return self._driven(angles, opened, weights=(self.circuit.step,))

    def prepare(self, evidence: Tensor) -> Tensor:
        return apply(self._prepare, evidence)

    def _prepare(self, evidence: Tensor) -> Tensor:
        vectors = self.circuit.layout.preparation.rows(self.circuit.preparation, evidence)
        pairing = np.eye(2 * self._dim)[np.arange(2 * self._dim).reshape(2, -1).T.ravel()]
        paired = linear(vectors, self._diagonal.new_tensor(pairing))  # each real with its imaginary
        return self._held(outer(paired, self._dim, 2))

    def step(self, register: Tensor, angles: Tensor) -> Tensor:
        return apply(self._step, register, angles)

    def _step(self, register: Tensor, angles: Tensor) -> Tensor:
        images = self._images(angles) if self._table is None else linear(angles, self._table)
        rho = self._held(self._sandwich(register, images))
        trace = linear(rho, self._diagonal[None])  # 1, but for rounding that would add up
        return rho / trace + lift(rho.dtype) * self._diagonal

    def _held(self, rho: Tensor) -> Tensor:
        return rho * self._diagonal if self.circuit.layout.dephased else rho

    def probabilities(self, register: Tensor, basis: Basis | None = None) -> Tensor:
        exact = linear(register, self._diagonal.new_tensor(_reading(self._dim, basis)))
        return self.use.sample(self.use.noise.confuse(exact))

    def density_matrix(self, register: Tensor) -> Tensor:
        return from_coordinates(register)


def cost(step: StepCircuit) -> int:
    """About how many products a step takes on one row."""
    dim, size = 2**step.qubits, 2 ** (step.qubits + step.ancillas)
    return dim * size * (4 * size + 6 * dim)


@lru_cache(maxsize=64)
def _reading(dim: int, basis: Basis | None) -> np.ndarray:
    """The matrix from the coordinates of rho to the chances of the outcomes in a basis."""
    if basis is None:
        return np.eye(dim**2)[:: dim + 1].copy()
    units = torch.eye(dim**2, dtype=torch.float64, device="cpu")
    images = evolution(basis, units[0, :0])(units[:dim, :dim] + 0j, units[:dim, :0])
    return probabilities(reset_ancillas(images[None], from_coordinates(units))).T.numpy().copy()


@lru_cache(maxsize=32)
def _parts(step: StepCircuit) -> list[Unitary]:
    """The gates before an input first enters, and the rest.

    Idle wires in front number the basis states, so that one long vector holds all their images.
    """
    listed, wires = gate_list(step), step.ancillas + 2 * step.qubits
    gates = shifted(listed.instructions, wires=step.qubits)
    driven = (index for index, gate in enumerate(gates) if listed.is_driven(gate.slot))
    first = next(driven, len(gates))
    parts = (gates[:first], 0), (gates[first:], step.angle_count)
    return [as_stage(replace(listed, instructions=part), wires, inputs) for part, inputs in parts]
