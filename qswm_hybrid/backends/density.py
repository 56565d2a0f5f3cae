"""A density matrix under a learned operator."""

import math

from pydantic import PositiveInt
from torch import Tensor

from qswm_hybrid.backends.base import TaskShape
from qswm_hybrid.backends.operator import Factor, OperatorBackend
from qswm_hybrid.quantum.states import to_coordinates
from qswm_hybrid.settings import checked


class DensityMatrix(OperatorBackend):
    """rho' = A(a) rho A(a)^H / trace, with rho = V V^H of at most `rank`. The heads see the entries of rho."""

    @checked
    def __init__(
        self, task: TaskShape, *, dim: PositiveInt | None = None, rank: PositiveInt | None = None, real: bool = False
    ) -> None:
        dim = dim or task.default_mixed_dim
        super().__init__(task, dim, rank or math.ceil(dim / 2), real)
        self.feature_size = dim**2
        self.settings = {"dim": dim, "rank": self.rank, "real": real}

    def readout(self, state: Factor) -> Tensor:
        return to_coordinates(self.density_matrix(state)) * self.dim
