"""The fused simulator's engine for a step with few ancillas and no noise on its gates.

The gates act on state vectors, to give each row its Kraus operators. A register is the coordinates
of rho, so rollouts compile.
"""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from qswm_hybrid.circuits.engines.base import BoundCircuit, OnRows, Use
from qswm_hybrid.circuits.engines.fused import as_stage, gate_list
from qswm_hybrid.circuits.program.basis import Basis
from qswm_hybrid.circuits.program.gates import Instruction, shifted
from qswm_hybrid.circuits.program.noise import Noise
from qswm_hybrid.circuits.program.register import lift, probabilities
from qswm_hybrid.circuits.program.step import StepCircuit
from qswm_hybrid.kernels import apply, linear, outer
from qswm_hybrid.kernels.trace.sandwich import Sandwich
from qswm_hybrid.kernels.trace.stages import Constant
from qswm_hybrid.kernels.trace.unitary import Unitary
from qswm_hybrid.quantum.states import from_coordinates

Images = Callable[[Tensor, Tensor], Tensor]
"""(what all rows share, a row's inputs) -> the step's images of the register's basis states, as
`Sandwich` takes them.
"""

_DIAGONAL = {"rz", "rzz"}
# up to here, a matrix costs less than the sines and cosines of the gates that it stands for
_DENSE_WIRES = 3


class Kraus(OnRows):
    """`circuit` at its weights. Of the noise, only the readout error counts."""

    def __init__(self, circuit: BoundCircuit, use: Use) -> None:
        step, weights = circuit.layout.step, circuit.step
        self._circuit = circuit
        self._dim = 2**step.qubits
        self._sandwich = Sandwich(self._dim, 2**step.ancillas)
        self._images, self._shared = _images(step, weights, use.choices)
        self._use = use
        constants = (
            torch.from_numpy(each).to(weights) for each in _constants(self._dim, use.noise)
        )
        self._interleaving, self._diagonal, self._reading = constants

    def prepare(self, evidence: Tensor) -> Tensor:
        return apply(self._prepare, evidence)

    def _prepare(self, evidence: Tensor) -> Tensor:
        vectors = self._circuit.layout.preparation.rows(self._circuit.preparation, evidence)
        return self._held(outer(linear(vectors, self._interleaving), self._dim, 2))

    def step(self, register: Tensor, angles: Tensor) -> Tensor:
        return apply(self._step, register, angles)

    def _step(self, register: Tensor, angles: Tensor) -> Tensor:
        rho = self._held(self._sandwich(register, self._images(self._shared, angles)))
        trace = linear(rho, self._diagonal[None])  # 1, but for rounding that would add up
        return rho / trace + lift(rho.dtype) * self._diagonal

    def _held(self, rho: Tensor) -> Tensor:
        return rho * self._diagonal if self._circuit.layout.dephased else rho

    def probabilities(self, register: Tensor, basis: Basis | None = None) -> Tensor:
        reading = self._reading
        if basis is not None:
            reading = torch.from_numpy(_reading(basis, self._use.noise)).to(reading)
        return self._use.sample(linear(register, reading))

    def density_matrix(self, register: Tensor) -> Tensor:
        return from_coordinates(register)


def cost(step: StepCircuit) -> int:
    """About how many products a step takes on one row."""
    dim, size = 2**step.qubits, 2 ** (step.qubits + step.ancillas)
    return dim * size * (4 * size + 6 * dim)


@lru_cache(maxsize=16)
def _constants(dim: int, noise: Noise) -> tuple[np.ndarray, ...]:
    """The matrix that pairs real with imaginary parts, the identity's coordinates, and the matrix
    of the readout.
    """
    interleaving = np.eye(2 * dim)[np.arange(2 * dim).reshape(2, dim).T.ravel()]
    diagonal = np.eye(dim).ravel()
    reading = np.zeros((dim, dim**2))
    reading[:, diagonal > 0] = noise.confuse(torch.from_numpy(np.eye(dim))).numpy()
    return interleaving, diagonal, reading


@lru_cache(maxsize=64)
def _reading(basis: Basis, noise: Noise) -> np.ndarray:
    """The matrix from the coordinates of rho to the chances of the outcomes in a basis."""
    units = from_coordinates(torch.eye(4**basis.qubits, dtype=torch.float64, device="cpu"))
    return noise.confuse(probabilities(basis.turned(units))).T.numpy().copy()


class _Parts(NamedTuple):
    """A step's gates.

    Idle wires in front number the basis states, so that one long vector holds all their images.

    Attributes:
        shared, driven: the gates before an input first enters, and the rest.
        halves: where the inputs only shift the phases of a few amplitudes, the gates that do, and
            those after them.
    """

    shared: Unitary
    driven: Unitary
    halves: tuple[Unitary, Unitary] | None


@lru_cache(maxsize=32)
def _parts(step: StepCircuit) -> _Parts:
    listed, wires = gate_list(step), step.ancillas + step.qubits
    gates = listed.instructions
    places = [index for index, gate in enumerate(gates) if listed.is_driven(gate.slot)]
    first, last = min(places, default=len(gates)), max(places, default=len(gates)) + 1

    def on_images(part: tuple[Instruction, ...], inputs: int) -> Unitary:
        return as_stage(listed, shifted(part, wires=step.qubits), step.qubits + wires, inputs)

    halves = None
    if wires <= _DENSE_WIRES and all(gate.name in _DIAGONAL for gate in gates[first:last]):
        halves = (
            as_stage(listed, gates[first:last], wires, step.angle_count),
            on_images(gates[last:], 0),
        )
    return _Parts(on_images(gates[:first], 0), on_images(gates[first:], step.angle_count), halves)


def _images(step: StepCircuit, weights: Tensor, choices: Tensor | None) -> tuple[Images, Tensor]:
    """What all rows share is done once, and for `choices` the rest is done once for each."""
    parts = _parts(step)
    basis = torch.eye(
        2**step.qubits,
        2 ** (step.qubits + step.ancillas),
        dtype=weights.dtype,
        device=weights.device,
    )
    opened = _through(
        parts.shared, weights, nn.functional.pad(basis.view(1, -1), (0, basis.numel()))
    )[0]

    def images(opened: Tensor, angles: Tensor) -> Tensor:
        return parts.driven(angles, _in_each_row(opened, angles), weights=(weights,))

    if not step.angle_count:
        return _in_each_row, opened
    if choices is not None:
        table = apply(partial(images, opened), choices).T
        return lambda table, chosen: linear(chosen, table), table
    return (
        (images, opened) if parts.halves is None else _from_phases(*parts.halves, weights, opened)
    )


def _from_phases(
    phases: Unitary, closing: Unitary, weights: Tensor, opened: Tensor
) -> tuple[Images, Tensor]:
    """The images are linear in the phase factors, so one matrix serves for all the other gates."""
    ones = nn.functional.pad(weights.new_ones(phases.size), (0, phases.size))
    units = torch.from_numpy(_unit_factors(len(opened), phases.size)).to(weights)
    matrix = _through(closing, weights, units @ opened).T

    def images(matrix: Tensor, angles: Tensor) -> Tensor:
        return linear(phases(angles, _in_each_row(ones, angles), weights=(weights,)), matrix)

    return images, matrix


@lru_cache(maxsize=16)
def _unit_factors(width: int, size: int) -> np.ndarray:
    """For a factor of 1, and then of i, on each of `size` amplitudes alone: its real matrix on all
    the images.
    """
    vectors = np.eye(width // (2 * size))
    factors = (np.eye(2), np.array([[0.0, -1], [1, 0]]))
    return np.array(
        [
            np.kron(factor, np.kron(vectors, np.diag(alone)))
            for factor in factors
            for alone in np.eye(size)
        ]
    )


def _through(gates: Unitary, weights: Tensor, states: Tensor) -> Tensor:
    """Gates that take no inputs."""
    return apply(lambda rows: gates(rows[:, :0], rows, weights=(weights,)), states)


def _in_each_row(vector: Tensor, rows: Tensor) -> Tensor:
    return Constant()(rows[:, :0], weights=(vector,))
