"""What the inspired backends share: a unit-norm factor that a learned matrix per action multiplies."""

from typing import NamedTuple

import torch
from torch import Tensor

from qswm_hybrid.backends.base import Backend, TaskShape
from qswm_hybrid.networks.layers import weights
from qswm_hybrid.quantum.states import mixture, normalise, to_complex


class Factor(NamedTuple):
    """`vectors` (batch, rank, dim * parts) are the columns of V as real numbers; `matrices` multiply them."""

    vectors: Tensor
    matrices: Tensor


class OperatorBackend(Backend[Factor]):
    """V' = A(a) V / |A(a) V| for V of shape (dim, rank), with A(a) = A_0 + sum_k a_k A_k.

    A one-hot action thus has a matrix of its own, and a continuous one enters bilinearly. `real` drops the phases.
    """

    def __init__(self, task: TaskShape, dim: int, rank: int, real: bool) -> None:
        super().__init__()
        self.dim, self.rank, self.parts = dim, rank, 1 if real else 2
        self.evidence_size = rank * dim * self.parts
        self.rate = task.step_size
        self.operators = weights(dim, 1 + task.action_size, dim, self.parts, scale=0.3 / dim**0.5)

    def initial(self, batch: int) -> Factor:
        matrices = self.rate * self.operators
        if self.parts == 2:  # (u + iv)(A_r + iA_i) as one real product on interleaved parts
            matrices = torch.stack([matrices, torch.view_as_real(1j * to_complex(matrices))], 1)
        size = self.dim * self.parts
        matrices = matrices.reshape(size, -1)
        identity = torch.eye(*matrices.shape, dtype=matrices.dtype, device=matrices.device)
        blank = Factor(matrices.new_empty(0), matrices + identity)
        return self.observe(blank, matrices.new_zeros(batch, self.evidence_size))

    def observe(self, state: Factor, evidence: Tensor) -> Factor:
        return Factor(normalise(evidence).unflatten(-1, (self.rank, -1)), state.matrices)

    def step(self, state: Factor, action: Tensor) -> Factor:
        moved = state.vectors @ state.matrices
        if action.shape[-1]:
            terms = moved.unflatten(-1, (1 + action.shape[-1], -1))
            moved = (terms * torch.nn.functional.pad(action, (1, 0), value=1)[:, None, :, None]).sum(2)
        return Factor(self._settle(moved), state.matrices)

    def _settle(self, vectors: Tensor) -> Tensor:
        """What becomes of A V."""
        return vectors / torch.linalg.vector_norm(vectors, dim=(1, 2), keepdim=True).clamp(min=1e-20)

    def select(self, state: Factor, indices: Tensor) -> Factor:
        return Factor(state.vectors[indices], state.matrices)

    def density_matrix(self, state: Factor) -> Tensor:
        """V V^H."""
        return mixture(to_complex(state.vectors.unflatten(-1, (-1, self.parts))).mT)
