"""Numbers that describe density matrices, (..., dim, dim), and how long two states stay apart.

The first qubit is the highest bit of an index.
"""

import math

import torch
from torch import Tensor

from qswm_hybrid.quantum.distances import trace_distance

_ALIKE = 1e-6  # a smaller distance may be all rounding
_ALIKE_IN_DOUBLE = 1e-12


def qubits_in(dim: int) -> int:
    """The n of `dim` = 2^n, or 0 if there is none."""
    return dim.bit_length() - 1 if dim.bit_count() == 1 else 0


def purity(rho: Tensor) -> Tensor:
    """tr rho^2, from 1 / dim to 1."""
    return rho.abs().square().sum((-2, -1))


def entropy(rho: Tensor) -> Tensor:
    """-tr rho log2 rho."""
    return torch.special.entr(torch.linalg.eigvalsh(rho).clamp(0, 1)).sum(-1) / math.log(2)


def coherence(rho: Tensor) -> Tensor:
    """The sum of |rho_ij| off the diagonal, from 0 to dim - 1."""
    return 2 * rho.triu(1).abs().sum((-2, -1))


def entanglement(rho: Tensor) -> Tensor:
    """The logarithmic negativity, in bits, between the first n // 2 of n qubits and the rest."""
    dim = rho.shape[-1]
    first = 2 ** (qubits_in(dim) // 2)
    halves = rho.reshape(*rho.shape[:-2], first, dim // first, first, dim // first)
    values = torch.linalg.eigvalsh(halves.transpose(-4, -2).reshape(rho.shape))
    return torch.log2(1 + 2 * (-values).clamp(min=0).sum(-1))


def retained(first: Tensor, second: Tensor, precision: torch.dtype = torch.float32) -> Tensor:
    """The mean distance between pairs of states, (time, rows, ...), as a share of that at the first
    time.

    It is the trace distance of density matrices, and the Euclidean one of features. NaN if the
    pairs start alike, as far as the model's `precision` tells.
    """
    apart = trace_distance(first, second) if first.is_complex() else (first - second).norm(dim=-1)
    means = apart.mean(1)
    alike = _ALIKE_IN_DOUBLE if precision == torch.float64 else _ALIKE
    return means / means[0] if means[0] > alike else torch.full_like(means, math.nan)


def lifetime(shares: Tensor) -> float:
    """The steps until `shares` first fall to 1 / e, taken as exponential between two steps.

    NaN if they never do.
    """
    below = (shares <= 1 / math.e).nonzero()
    if not len(below):
        return math.nan
    step = int(below[0])
    before, after = shares[step - 1 : step + 1].tolist()
    if after < _ALIKE:  # forgotten at a stroke
        return float(step)
    return step - 1 + (math.log(before) + 1) / math.log(before / after)
