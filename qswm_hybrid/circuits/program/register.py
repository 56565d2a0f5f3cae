"""Resetting and measuring vectors (batch, dim) or density matrices (batch, dim, dim)."""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from qswm_hybrid.kernels import Table


def as_array(values: Tensor) -> np.ndarray:
    """In double precision, without gradients."""
    return (
        values.detach()
        .cpu()
        .to(torch.promote_types(values.dtype, torch.float64))
        .resolve_conj()
        .numpy()
    )


def ground(dim: int, like: Tensor) -> Tensor:
    """|0> as one row, at the precision of the real tensor `like` and on its device."""
    return torch.eye(1, dim, dtype=like.dtype.to_complex(), device=like.device)


def as_vectors(rows: Tensor) -> Tensor:
    """Complex vectors from their real parts and then their imaginary parts."""
    return torch.complex(*rows.chunk(2, -1))


def as_density(states: Tensor) -> Tensor:
    """|psi><psi| for vectors; density matrices as they are."""
    return states if states.ndim == 3 else states[:, :, None] * states.conj()[:, None, :]


def probabilities(states: Tensor) -> Tensor:
    """The outcome probabilities in the computational basis, (batch, dim)."""
    if states.ndim == 3:
        return states.diagonal(dim1=1, dim2=2).real
    return states.real.square() + states.imag.square()


@lru_cache(maxsize=32)
def squares(dim: int, parts: int, width: int) -> Table:
    """`probabilities` as a stage: the table that sums the squares in rows (..., dim, parts) of this
    `width`.
    """
    return Table([(place // parts % dim, place, place, 1.0) for place in range(width)], dim)


def draw(chances: Tensor, shots: int, generator: np.random.Generator) -> Tensor:
    """The frequencies of `shots` draws from each row of probabilities.

    A row that isn't finite stays so.
    """
    table = chances.detach().cpu().double().numpy().clip(min=0)
    table = table / table.sum(-1, keepdims=True)
    return torch.from_numpy(
        generator.multinomial(shots, np.nan_to_num(table)) / shots + 0 * table
    ).to(chances)


def lift(dtype: torch.dtype) -> float:
    """What a step adds to each eigenvalue of a density matrix.

    A state at rest is rounded the same way at every step, which would walk its zero eigenvalues
    below zero.
    """
    return torch.finfo(dtype).eps / 2


def renormalise(states: Tensor) -> Tensor:
    """Remove rounding drift from the norm or trace.

    That is 1 for all weights, so no gradient passes through it.
    """
    if states.ndim == 2:
        return states / torch.linalg.vector_norm(states.detach(), dim=1, keepdim=True)
    total = probabilities(states.detach()).sum(-1, keepdim=True)
    identity = torch.eye(states.shape[-1], dtype=states.dtype, device=states.device)
    return torch.add(states * total.reciprocal()[:, None], identity, alpha=lift(total.dtype))


def reset_ancillas(images: Tensor, rho: Tensor) -> Tensor:
    """Tr_ancillas[U (|0><0| x rho) U^H], from `images[:, i]` = U |0, i>, of shape (batch or 1, dim,
    2^ancillas dim).
    """
    dim = rho.shape[-1]
    rows = images.shape[-1]
    return images.reshape(-1, rows, dim).mT @ (rho @ images.conj()).reshape(-1, rows, dim)
