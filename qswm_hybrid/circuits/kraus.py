"""The fused simulator's engine for a step with few ancillas and no noise on its gates.

The gates act on state vectors, to give each row its Kraus operators. A register is the coordinates of rho, so rollouts
compile.
"""

from collections.abc import Callable
from functools import lru_cache, partial

import numpy as np
import torch
from torch import Tensor, nn

from qswm_hybrid.circuits.engines import Weighted
from qswm_hybrid.circuits.fused import as_stage, gate_list
from qswm_hybrid.circuits.noise import Noise
from qswm_hybrid.circuits.program import shifted
from qswm_hybrid.circuits.step import StepCircuit
from qswm_hybrid.kernels import apply, linear, outer
from qswm_hybrid.kernels.sandwich import Sandwich
from qswm_hybrid.kernels.stages import Constant
from qswm_hybrid.kernels.unitary import Unitary
from qswm_hybrid.quantum.states import from_coordinates

Images = Callable[[Tensor], Tensor]
"""A row's inputs -> the step's images of the register's basis states, as `Sandwich` takes them."""


class Kraus:
    """`circuit` at its weights. With `choices` of angles, a step takes a one-hot choice in their place.

    Args:
        noise: only its readout error counts.
        sample: from the chance that each outcome is recorded to its frequency, where there are shots.
    """

    def __init__(
        self, circuit: Weighted, choices: Tensor | None, noise: Noise, sample: Callable[[Tensor], Tensor]
    ) -> None:
        step, weights = circuit.layout.step, circuit.step
        self._circuit = circuit
        self._dim = 2**step.qubits
        self._sandwich = Sandwich(self._dim, 2**step.ancillas)
        self._images = _images(step, weights, choices)
        self._sample = sample
        constants = (torch.from_numpy(each).to(weights) for each in _constants(self._dim, noise))
        self._interleaving, self._diagonal, self._reading = constants

    def prepare(self, evidence: Tensor) -> Tensor:
        return apply(self._prepare, evidence)

    def _prepare(self, evidence: Tensor) -> Tensor:
        vectors = self._circuit.layout.preparation.rows(self._circuit.preparation, evidence)
        return self._held(outer(linear(vectors, self._interleaving), self._dim, 2))

    def step(self, register: Tensor, angles: Tensor) -> Tensor:
        return apply(self._step, register, angles)

    def _step(self, register: Tensor, angles: Tensor) -> Tensor:
        rho = self._held(self._sandwich(register, self._images(angles)))
        return rho / linear(rho, self._diagonal[None])  # 1, but for rounding that would add up

    def _held(self, rho: Tensor) -> Tensor:
        return rho * self._diagonal if self._circuit.layout.dephased else rho

    def select(self, register: Tensor, indices: Tensor) -> Tensor:
        return register[indices]

    def probabilities(self, register: Tensor) -> Tensor:
        return self._sample(linear(register, self._reading))

    def density_matrix(self, register: Tensor) -> Tensor:
        return from_coordinates(register)

    def flatten(self, register: Tensor) -> Tensor:
        return register

    def unflatten(self, rows: Tensor) -> Tensor:
        return rows


def cost(step: StepCircuit) -> int:
    """About how many products a step takes on one row."""
    dim, size = 2**step.qubits, 2 ** (step.qubits + step.ancillas)
    return dim * size * (4 * size + 6 * dim)


@lru_cache(maxsize=16)
def _constants(dim: int, noise: Noise) -> tuple[np.ndarray, ...]:
    """The matrix that pairs real with imaginary parts, the identity's coordinates, and the matrix of the readout."""
    interleaving = np.eye(2 * dim)[np.arange(2 * dim).reshape(2, dim).T.ravel()]
    diagonal = np.eye(dim).ravel()
    reading = np.zeros((dim, dim**2))
    reading[:, diagonal > 0] = noise.confuse(torch.from_numpy(np.eye(dim))).numpy()
    return interleaving, diagonal, reading


def _images(step: StepCircuit, weights: Tensor, choices: Tensor | None) -> Images:
    """What all rows share is done once, and for `choices` the rest is done once for each."""
    shared, driven = (partial(part, weights=(weights,)) for part in _parts(step))
    basis = torch.eye(2**step.qubits, 2 ** (step.qubits + step.ancillas), dtype=weights.dtype, device=weights.device)
    start = nn.functional.pad(basis.view(1, -1), (0, basis.numel()))
    opened = apply(shared, start[:, :0], start)[0]
    if not step.angle_count:
        return partial(_in_each_row, opened)

    def images(angles: Tensor) -> Tensor:
        return driven(angles, _in_each_row(opened, angles))

    if choices is None:
        return images
    table = apply(images, choices).T
    return lambda chosen: linear(chosen, table)


@lru_cache(maxsize=32)
def _parts(step: StepCircuit) -> tuple[Unitary, Unitary]:
    """The gates before an input first enters, and the rest.

    Idle wires in front number the register's basis states, so that one long vector holds the images of all of them.
    """
    listed = gate_list(step)
    gates = shifted(listed.instructions, wires=step.qubits)
    first = next((index for index, gate in enumerate(gates) if listed.is_driven(gate.slot)), len(gates))
    wires = 2 * step.qubits + step.ancillas
    return as_stage(listed, gates[:first], wires, 0), as_stage(listed, gates[first:], wires, step.angle_count)


def _in_each_row(vector: Tensor, rows: Tensor) -> Tensor:
    return Constant()(rows[:, :0], weights=(vector,))
