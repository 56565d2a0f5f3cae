"""The parts that only a gate set has. `estimation.parts.Part` describes their methods."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from scipy import linalg

from qswm_hybrid.quantum.channels import transfer_matrix


@dataclass(frozen=True)
class Kraus:
    """Operators (outcomes, rank, rows, columns) with sum K^H K = 1.

    A preparation has one column, a measurement one row, and a unitary rank one. Each outcome's
    operators are kept orthogonal and in order of weight, so that triangular coordinates leave out
    the freedom to mix them.
    """

    operators: np.ndarray

    @classmethod
    def nearest(cls, operators: np.ndarray) -> "Kraus":
        """By polar decomposition, which agrees with the manifold's geodesics to second order."""
        u, _, vh = np.linalg.svd(operators.reshape(-1, operators.shape[-1]), full_matrices=False)
        _, weights, basis = np.linalg.svd(
            (u @ vh).reshape(*operators.shape[:2], -1), full_matrices=False
        )
        return cls((weights[..., None] * basis).reshape(operators.shape))

    @cached_property
    def entries(self) -> np.ndarray:
        return transfer_matrix(torch.from_numpy(self.operators)).numpy().ravel()

    @cached_property
    def _directions(self) -> np.ndarray:
        """The change of the operators along each coordinate, (coordinates, *operators.shape)."""
        outcomes, rank, rows, columns = self.operators.shape
        basis = np.linalg.svd(self._flat)[2]
        shape = outcomes, rank, rows * columns
        outcome, operator, vector = np.nonzero(np.triu(np.ones(shape)))
        real = np.zeros((len(outcome), *shape), complex)
        real[np.arange(len(outcome)), outcome, operator] = basis[outcome, vector]
        # The basis is only known up to a phase, which must be that of the operator for the diagonal
        # to be real.
        own = np.einsum("pork,ork->p", real.conj(), self._flat)
        phase = np.exp(1j * np.angle(own))
        real *= np.where(vector == operator, phase, 1)[:, None, None, None]
        directions = np.concatenate([real, 1j * real[vector > operator]]).reshape(
            -1, outcomes * rank * rows, columns
        )
        stacked = self.operators.reshape(-1, columns)
        overlap = stacked.conj().T @ directions
        return (directions - stacked @ (overlap + overlap.conj().mT) / 2).reshape(
            -1, *self.operators.shape
        )

    @cached_property
    def jacobian(self) -> np.ndarray:
        outcomes, rank, rows, columns = self.operators.shape
        half = self._directions.reshape(-1, outcomes, rank, rows * columns).mT @ self._flat.conj()
        choi = (half + half.conj().mT).reshape(-1, outcomes, rows, columns, rows, columns)
        action = choi.swapaxes(3, 4)
        return (action.real + action.imag.mT).reshape(len(action), -1).T

    @property
    def _flat(self) -> np.ndarray:
        return self.operators.reshape(*self.operators.shape[:2], -1)

    def _choi(self, entries: np.ndarray) -> np.ndarray:
        """Each outcome's Choi matrix, for `entries` (..., entries)."""
        outcomes, _, rows, columns = self.operators.shape
        action = entries.reshape(-1, rows, rows, columns, columns)
        choi = (action + 1j * action.mT).swapaxes(2, 3)
        choi = choi.reshape(*entries.shape[:-1], outcomes, rows * columns, rows * columns)
        return (choi + choi.conj().mT) / 2

    def curvature(self, gradient: np.ndarray) -> np.ndarray:
        # gradient . entries = sum_k vec(K_k)^H C vec(K_k), and the multiplier Y of sum K^H K = 1 is
        # taken off C.
        outcomes, rank, rows, columns = self.operators.shape
        form = self._choi(gradient)
        stacked = self.operators.reshape(-1, columns)
        multiplier = stacked.conj().T @ (self._flat @ form.mT).reshape(stacked.shape)
        values, vectors = np.linalg.eigh(
            form - np.kron(np.eye(rows), (multiplier.T + multiplier.conj()) / 2)
        )
        root = vectors.conj() * np.sqrt(2 * values.clip(0))[:, None]
        weighted = self._directions.reshape(-1, outcomes, rank, rows * columns) @ root
        parts = weighted.reshape(len(weighted), -1).view(float)
        return parts @ parts.T

    def moved(self, step: np.ndarray) -> "Kraus":
        return Kraus.nearest(self.operators + np.tensordot(step, self._directions, 1))

    def span(self) -> np.ndarray:
        outcomes, rank, rows, columns = self.operators.shape
        if rank < rows * columns:
            return linalg.orth(self.jacobian, 1e-8)
        traces = np.tile(np.eye(rows).ravel(), outcomes)
        return linalg.null_space(np.kron(traces, np.eye(columns**2)))

    def positive_matrices(self, entries: np.ndarray) -> np.ndarray:
        _, rank, rows, columns = self.operators.shape
        choi = self._choi(entries)
        # no turn takes a unitary out of bounds
        return choi if rank == rows * columns else choi[..., :0, :, :]


@dataclass(frozen=True)
class Mixture:
    """The entries `base`, replaced by the entries `other` with probability sin^2(angle)."""

    base: np.ndarray
    other: np.ndarray
    angle: float

    @property
    def entries(self) -> np.ndarray:
        return self.base + np.sin(self.angle) ** 2 * (self.other - self.base)

    @property
    def jacobian(self) -> np.ndarray:
        return np.sin(2 * self.angle) * (self.other - self.base)[:, None]

    def curvature(self, gradient: np.ndarray) -> np.ndarray:
        return np.full(
            (1, 1), max(0, 2 * np.cos(2 * self.angle) * gradient @ (self.other - self.base))
        )

    def moved(self, step: np.ndarray) -> "Mixture":
        return replace(self, angle=self.angle + step[0])

    def span(self) -> np.ndarray:
        return linalg.orth((self.other - self.base)[:, None])

    def positive_matrices(self, entries: np.ndarray) -> np.ndarray:
        change = self.other - self.base
        share = (entries - self.base) @ change / (change @ change)
        return np.stack([share, 1 - share], -1)[..., None, None]
