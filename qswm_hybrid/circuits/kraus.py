"""The fused simulator's engine for a step with few ancillas and no noise on its gates.

The gates act on state vectors, to give each row its Kraus operators. A register is the coordinates of rho, so rollouts
compile.
"""

from collections.abc import Callable
from functools import lru_cache, partial
from itertools import product

import numpy as np
import torch
from torch import Tensor

from qswm_hybrid.circuits.engines import Weighted
from qswm_hybrid.circuits.fused import as_stage, fuse
from qswm_hybrid.circuits.lowering import read
from qswm_hybrid.circuits.noise import Noise
from qswm_hybrid.circuits.step import StepCircuit
from qswm_hybrid.kernels import Table, apply, linear, outer, products
from qswm_hybrid.kernels.sandwich import Sandwich
from qswm_hybrid.kernels.stages import Constant
from qswm_hybrid.kernels.unitary import Unitary
from qswm_hybrid.quantum.states import from_coordinates

Images = Callable[[Tensor], Tensor]
"""A row's inputs -> the step's images of the register's basis states, as `Sandwich` takes them."""

_DIAGONAL = {"rz", "rzz"}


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
    """By the cheapest way that the step allows."""
    gates, dim = fuse(step), 2**step.qubits
    if choices is not None:
        table = _on_basis(gates, weights, dim, choices).reshape(len(choices), -1).T
        return lambda chosen: linear(chosen, table)
    if not step.angle_count:
        return partial(_in_each_row, _on_basis(gates, weights, dim).flatten())
    if parts := _around_phases(step):
        return _through_phases(*parts, weights, dim)
    basis = torch.eye(dim, 2 * gates.size).to(weights)
    return lambda angles: torch.cat(
        [gates(angles, _in_each_row(each, angles), weights=(weights,)) for each in basis], 1
    )


@lru_cache(maxsize=32)
def _around_phases(step: StepCircuit) -> tuple[Unitary, ...]:
    """The gates before the inputs enter, those until they last do, and the rest, if the middle ones are diagonal."""
    listed = read(step)
    gates = listed.instructions
    driven = [index for index, gate in enumerate(gates) if listed.is_driven(gate.slot)]
    first, last = min(driven, default=0), max(driven, default=-1) + 1
    if any(gate.name not in _DIAGONAL for gate in gates[first:last]):
        return ()
    wires = step.ancillas + step.qubits
    parts = ((gates[:first], 0), (gates[first:last], step.angle_count), (gates[last:], 0))
    return tuple(as_stage(listed, part, wires, inputs) for part, inputs in parts)


def _through_phases(before: Unitary, phases: Unitary, after: Unitary, weights: Tensor, dim: int) -> Images:
    """All that the rows share is multiplied out."""
    opened = _on_basis(before, weights, dim).flatten()
    closing = _on_basis(after, weights, 2 * after.size).T  # of the imaginary axes too, so it is a real matrix
    ones = (torch.arange(2 * phases.size) < phases.size).to(weights)

    def images(angles: Tensor) -> Tensor:
        turns = phases(angles, _in_each_row(ones, angles), weights=(weights,))
        return linear(products(_in_each_row(opened, angles), turns, _times_phases(dim, phases.size)), closing)

    return images


def _on_basis(gates: Unitary, weights: Tensor, count: int, inputs: Tensor | None = None) -> Tensor:
    """The images of the first `count` axes of a state's row, for each row of `inputs` in turn."""
    basis = torch.eye(count, 2 * gates.size, dtype=weights.dtype, device=weights.device)
    rows = (
        (basis[:, :0], basis) if inputs is None else (inputs.repeat_interleave(count, 0), basis.repeat(len(inputs), 1))
    )
    return apply(partial(gates, weights=(weights,)), *rows)


def _in_each_row(vector: Tensor, rows: Tensor) -> Tensor:
    return Constant()(rows[:, :0], weights=(vector,))


@lru_cache(maxsize=16)
def _times_phases(count: int, size: int) -> Table:
    """Each of `count` complex vectors times one other, entry by entry."""
    terms = [
        ((2 * vector + (left ^ right)) * size + entry, (2 * vector + left) * size + entry, right * size + entry, sign)
        for vector, entry in product(range(count), range(size))
        for left, right, sign in ((0, 0, 1), (0, 1, 1), (1, 0, 1), (1, 1, -1))
    ]
    return Table(terms, 2 * count * size)
