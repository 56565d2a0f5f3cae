"""Preparing, resetting and measuring a register: vectors (batch, dim) or density matrices (batch, dim, dim)."""

import torch
from torch import Tensor

_BLANK = 1e-12


def prepare(evidence: Tensor) -> Tensor:
    """Amplitude preparation: (batch, 2 dim) real parts, then imaginary parts, to unit vectors. Zeros give |0>."""
    largest = evidence.detach().abs().amax(-1, keepdim=True)
    blank = largest < _BLANK
    ground = torch.eye(1, evidence.shape[-1], dtype=evidence.dtype, device=evidence.device)
    # Scaled first, so that the squares can't overflow.
    parts = torch.where(blank, ground, evidence / largest.clamp_min(_BLANK))
    parts = parts / torch.linalg.vector_norm(parts, dim=-1, keepdim=True)
    return torch.complex(*parts.chunk(2, dim=-1))


def as_density(states: Tensor) -> Tensor:
    """|psi><psi| for vectors; density matrices as they are."""
    return states if states.ndim == 3 else states[:, :, None] * states.conj()[:, None, :]


def probabilities(states: Tensor) -> Tensor:
    """The outcome probabilities in the computational basis, (batch, dim)."""
    return (states.diagonal(dim1=1, dim2=2) if states.ndim == 3 else states * states.conj()).real


def renormalise(states: Tensor) -> Tensor:
    """Remove rounding drift from the norm or trace. That is 1 for all weights, so no gradient passes through it."""
    total = probabilities(states.detach()).sum(-1, keepdim=True)
    if states.ndim == 2:
        return states * total.rsqrt()
    # A state at rest is rounded the same way at every step, which would walk its zero eigenvalues below zero.
    identity = torch.eye(states.shape[-1], dtype=states.dtype, device=states.device)
    return torch.add(states * total.reciprocal()[:, None], identity, alpha=torch.finfo(total.dtype).eps / 2)


def reset_ancillas(images: Tensor, rho: Tensor) -> Tensor:
    """Tr_ancillas[U (|0><0| x rho) U^H], from `images[:, i]` = U |0, i>, of shape (batch or 1, dim, 2^ancillas dim)."""
    dim = rho.shape[-1]
    rows = images.shape[-1]
    return images.reshape(-1, rows, dim).mT @ (rho @ images.conj()).reshape(-1, rows, dim)
