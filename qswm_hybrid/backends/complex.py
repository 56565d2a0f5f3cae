"""A unit vector of complex amplitudes."""

from pydantic import PositiveInt
from torch import Tensor

from qswm_hybrid.backends.base import TaskShape
from qswm_hybrid.backends.operator import Factor, OperatorBackend
from qswm_hybrid.settings import checked


class ComplexVector(OperatorBackend):
    """psi' = A(a) psi / |A(a) psi| in C^dim. The heads see the real and imaginary parts, scaled to order one."""

    @checked
    def __init__(self, task: TaskShape, *, dim: PositiveInt | None = None, real: bool = False) -> None:
        super().__init__(task, dim or task.default_dim, 1, real)
        self.feature_size = self.evidence_size
        self.settings = {"dim": self.dim, "real": real}

    def readout(self, state: Factor) -> Tensor:
        return state.vectors.flatten(1) * self.feature_size**0.5
