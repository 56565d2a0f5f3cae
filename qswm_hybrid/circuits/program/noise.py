"""One description of noise, which means the same on every simulator that has noise."""

import math
from collections.abc import Mapping, Sequence
from functools import partial, reduce
from typing import Protocol, Self

import numpy as np
import torch
from torch import Tensor

from qswm_hybrid.circuits.program.gates import GateList, Instruction, Segment
from qswm_hybrid.circuits.program.rewriting import folded
from qswm_hybrid.kernels import linear
from qswm_hybrid.quantum.spins import PAULIS
from qswm_hybrid.support.errors import QSWMError
from qswm_hybrid.support.settings import Probability, Settings, parse_settings

_MOST_TABULATED_BITS = 6


class GateNoise(Protocol):
    """Noise as the fused engines take it: a `Noise`, or that of a device."""

    def __hash__(self) -> int: ...

    @property
    def on_gates(self) -> bool: ...

    def confusion(self, wire: int) -> np.ndarray:
        """The chance of each record (row) for each true bit (column) of a wire."""

    def lowered(
        self, instructions: tuple[Instruction, ...], starts: tuple[int, ...] = ()
    ) -> GateList | None:
        """What runs for these gates, in names that `transfer` knows, unless they run as they are.

        Its inputs are their angles. The `starts` are as in `Program`.
        """

    def amplified(self, folds: int) -> "GateNoise":
        """The noise of gates that are folded so many times."""


class Noise(Settings):
    """After every gate, each of its wires passes through the first three channels in order.

    Resets are perfect.

    Attributes:
        depolarising: the probability p of an X, Y or Z error, p / 3 each. Qiskit's parameter for it
            is 4 p / 3.
        amplitude_damping: the probability that |1> decays to |0>.
        phase_damping: lambda, where coherences shrink by sqrt(1 - lambda).
        readout: the probability that a measured bit is recorded wrongly. The qubit itself is not
            flipped.
    """

    depolarising: Probability = 0.0
    amplitude_damping: Probability = 0.0
    phase_damping: Probability = 0.0
    readout: Probability = 0.0

    @classmethod
    def parse(cls, noise: object) -> Self:
        """From text such as "depolarising=0.01,readout=0.02", a dict, or a bare number, which is
        depolarising.
        """
        if isinstance(noise, cls):
            return noise
        if isinstance(noise, Mapping):
            return cls(**{str(name): value for name, value in noise.items()})
        if isinstance(noise, str) and "=" in noise:
            return cls.parse(parse_settings(noise, noise))
        if isinstance(noise, str | int | float) and not isinstance(noise, bool):
            return cls.parse({"depolarising": noise})
        raise QSWMError(
            "noise must be a Qiskit backend or NoiseModel, a Noise, a dict, a number or text "
            f"such as 'depolarising=0.01,readout=0.02', not {noise!r}."
        )

    @property
    def on_gates(self) -> bool:
        """Whether there is any noise but readout error."""
        return bool(self.depolarising or self.amplitude_damping or self.phase_damping)

    def kraus(self) -> np.ndarray:
        """Kraus operators of the three channels together, (at most 4, 2, 2)."""
        p, gamma, lam = self.depolarising, self.amplitude_damping, self.phase_damping
        depolarise = np.sqrt([1 - p, p / 3, p / 3, p / 3])[:, None, None] * PAULIS.numpy()
        decay = np.array([[[1, 0], [0, math.sqrt(1 - gamma)]], [[0, math.sqrt(gamma)], [0, 0]]])
        dephase = np.array([[[1, 0], [0, math.sqrt(1 - lam)]], [[0, 0], [0, math.sqrt(lam)]]])
        products = np.einsum("aij,bjk,ckl->abcil", dephase, decay, depolarise).reshape(-1, 4)
        # Mixing Kraus operators by a unitary leaves the channel as it was, so four of the sixteen
        # are enough.
        _, sizes, operators = np.linalg.svd(products, full_matrices=False)
        return (sizes[:, None] * operators)[sizes > 1e-12].reshape(-1, 2, 2)

    def lowered(
        self, instructions: tuple[Instruction, ...], starts: tuple[int, ...] = ()
    ) -> GateList | None:
        """See `GateNoise`."""

    def amplified(self, folds: int) -> "Noise":
        """See `GateNoise`."""
        return self if folds == 1 else _Folded(**self.model_dump(), folds=folds)

    def confusion(self, wire: int) -> np.ndarray:
        """See `GateNoise`."""
        return np.array([[1 - self.readout, self.readout], [self.readout, 1 - self.readout]])

    def confuse(self, probabilities: Tensor) -> Tensor:
        """Outcome probabilities (batch, 2^bits) after readout error on each bit."""
        bits = probabilities.shape[-1].bit_length() - 1 if self.readout else 0
        return on_each_bit([self.confusion(wire) for wire in range(bits)], probabilities)


class _Folded(Noise):
    folds: int

    def lowered(
        self, instructions: tuple[Instruction, ...], starts: tuple[int, ...] = ()
    ) -> GateList:
        return folded(instructions, self.folds)


def as_run(segment: Segment, noise: GateNoise, starts: tuple[int, ...] = ()) -> Segment:
    """The gates that run under `noise`, with their angles. The `starts` are as in `Program`."""
    lowered = noise.lowered(segment.instructions, starts)
    return segment if lowered is None else lowered.at(segment.table)


def on_each_bit(matrices: Sequence[np.ndarray], probabilities: Tensor) -> Tensor:
    """Apply a 2 by 2 matrix to each bit of the outcomes (batch, 2^bits), the highest first."""
    like = partial(torch.tensor, dtype=probabilities.dtype, device=probabilities.device)
    if 0 < len(matrices) <= _MOST_TABULATED_BITS:  # one product, which can be compiled
        return linear(probabilities, like(reduce(np.kron, matrices)))
    for bit, matrix in enumerate(reversed(matrices)):
        pairs = probabilities.reshape(-1, 2, 1 << bit)
        probabilities = (like(matrix) @ pairs).reshape(probabilities.shape)
    return probabilities
