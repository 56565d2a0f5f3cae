"""Classical baselines: a real vector, with three kinds of step."""

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from qswm_hybrid.backends.base import Backend, TaskShape
from qswm_hybrid.networks.layers import perceptron, require_weights, weights
from qswm_hybrid.support.settings import checked


class RealVector(Backend[Tensor]):
    """A state z in R^dim that the encoder gives and the heads see."""

    def __init__(self, task: TaskShape, dim: int | None) -> None:
        super().__init__()
        self.dim = self.evidence_size = self.feature_size = dim or task.default_dim * (1 if task.multi_step else 2)
        self.settings = {"dim": self.dim}

    def initial(self, batch: int) -> Tensor:
        return next(self.parameters()).new_zeros(batch, self.dim)

    def observe(self, state: Tensor, evidence: Tensor) -> Tensor:
        return evidence

    def readout(self, state: Tensor) -> Tensor:
        return state

    def select(self, state: Tensor, indices: Tensor) -> Tensor:
        return state[indices]


class Residual(RealVector):
    """z' = 0.98 z + f(z, a), for a perceptron f with `width` tanh units. The leak keeps any rollout bounded."""

    @checked
    def __init__(self, task: TaskShape, *, dim: PositiveInt | None = None, width: PositiveInt | None = None) -> None:
        super().__init__(task, dim)
        width = width or min(4 * self.dim, 64)
        self.settings["width"] = width
        self.change = perceptron([self.dim + task.action_size, width, self.dim], "tanh")
        with torch.no_grad():
            for parameter in self.change[-1].parameters():
                parameter.mul_(0.1)  # near the identity, so that long rollouts train

    def step(self, state: Tensor, action: Tensor) -> Tensor:
        return torch.add(self.change(torch.cat([state, action], -1)), state, alpha=0.98)


class Gated(RealVector):
    """z' = GRU(a, z), from the encoder's output squashed into the unit's range."""

    @checked
    def __init__(self, task: TaskShape, *, dim: PositiveInt | None = None) -> None:
        super().__init__(task, dim)
        require_weights(3 * self.dim, self.dim + task.action_size)
        self.cell = nn.GRUCell(task.action_size, self.dim)
        with torch.no_grad():
            self.cell.bias_hh[self.dim : 2 * self.dim] += 2  # the update gate starts by keeping the state

    def observe(self, state: Tensor, evidence: Tensor) -> Tensor:
        return evidence.tanh()

    def step(self, state: Tensor, action: Tensor) -> Tensor:
        return self.cell(action, state)


class Linear(RealVector):
    """z' = A z + B a + b. With `hidden=()` for the networks, the whole model is a linear state-space model."""

    @checked
    def __init__(self, task: TaskShape, *, dim: PositiveInt | None = None) -> None:
        super().__init__(task, dim)
        self.change = weights(self.dim + task.action_size, self.dim, scale=0.1 / self.dim**0.5)
        self.offset = weights(self.dim, scale=0)

    def step(self, state: Tensor, action: Tensor) -> Tensor:
        # A starts as a slight contraction, and moves slowly: its errors compound over a rollout.
        change = torch.addmm(self.offset, torch.cat([state, action], -1), self.change)
        return torch.add(0.98 * state, change, alpha=0.2)
