"""A density matrix under a learned operator."""

import math
from typing import Any

import torch
from pydantic import PositiveInt
from torch import Tensor

from qswm_hybrid.backends.base import TaskShape
from qswm_hybrid.backends.operator import Factor, QuantumOperatorBackend
from qswm_hybrid.quantum.states import to_coordinates
from qswm_hybrid.support.settings import checked


class DensityMatrix(QuantumOperatorBackend):
    """rho' = A(a) rho A(a)^H / trace, with rho = V V^H of at most `rank`. The heads see the entries of rho.

    With `dephased`, every state loses its off-diagonal entries, which leaves a probability distribution.
    """

    @checked
    def __init__(
        self,
        task: TaskShape,
        *,
        dim: PositiveInt | None = None,
        rank: PositiveInt | None = None,
        real: bool = False,
        dephased: bool = False,
    ) -> None:
        dim = dim or task.default_mixed_dim
        self.dephased = dephased
        super().__init__(task, dim, rank or (1 if task.multi_step else math.ceil(dim / 2)), real)
        self.feature_size = dim if dephased else dim**2
        self.settings = {"dim": dim, "rank": self.rank, "real": real, "dephased": dephased}

    def _populations(self, vectors: Tensor) -> Tensor:
        return vectors.unflatten(-1, (self.dim, self.parts)).square().sum((1, 3))

    def _settle(self, vectors: Tensor) -> Tensor:
        if self.dephased:
            diagonal = torch.diag_embed((self._populations(vectors) + 1e-20).sqrt())
            vectors = torch.nn.functional.pad(diagonal[..., None], (0, self.parts - 1)).flatten(-2)
        return super()._settle(vectors)

    def _prepared(self, vectors: Tensor) -> Tensor:
        return self._settle(vectors) if self.dephased else vectors

    def readout(self, state: Factor) -> Tensor:
        entries = self._populations(state.vectors) if self.dephased else to_coordinates(self.density_matrix(state))
        return entries * self.dim

    def controls(self) -> dict[str, dict[str, Any]]:
        """A real state of twice the size, which can hold any complex one, and the state without its coherences."""
        return {"real normalised": {"real": True, "dim": 2 * self.dim}, "dephased": {"dephased": True}}
