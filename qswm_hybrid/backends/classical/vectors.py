"""Classical baselines: a real vector, with four kinds of step."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import Any

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from qswm_hybrid.backends.base import START_GATE, TaskShape
from qswm_hybrid.backends.rows import TensorBackend
from qswm_hybrid.kernels import linear
from qswm_hybrid.networks.layers import perceptron, require_weights, weights
from qswm_hybrid.support.settings import checked


class RealVector(TensorBackend):
    """A state z in R^dim that the head sees.

    A window's evidence is the state, and an observation's corrects it.

    Attributes:
        correction: the weights by which a recurrent model observes.
    """

    can_recur = True
    correction: nn.Module
    _vectors = 1  # of length dim, in a state

    def __init__(self, task: TaskShape, dim: int | None) -> None:
        super().__init__()
        self.dim = dim or task.default_dim * (1 if task.multi_step else 2)
        self.recurrent = task.recurrent
        self.feature_size = self.dim
        self.evidence_size = self.dim + task.recurrent
        self.settings = {"dim": self.dim}

    def initial(self, batch: int) -> Tensor:
        return next(self.parameters()).new_zeros(batch, self._vectors * self.dim)

    def observe(self, state: Tensor, evidence: Tensor) -> Tensor:
        if not self.recurrent:
            return self._prepared(evidence)
        return torch.lerp(state, self._corrected(state, evidence[:, :-1]), evidence[:, -1:])

    def _prepared(self, evidence: Tensor) -> Tensor:
        return evidence

    def _corrected(self, state: Tensor, evidence: Tensor) -> Tensor:
        raise NotImplementedError

    def readout(self, state: Tensor) -> Tensor:
        return state

    def step_parameters(self) -> Iterator[nn.Parameter]:
        return (
            weight for name, weight in self.named_parameters() if not name.startswith("correction.")
        )


def _small_change(inputs: int, width: int, outputs: int) -> nn.Sequential:
    """A perceptron that starts near zero, so that long rollouts train."""
    network = perceptron([inputs, width, outputs], "tanh")
    with torch.no_grad():
        for parameter in network[-1].parameters():
            parameter.mul_(0.1)
    return network


class Residual(RealVector):
    """z' = z + r (f(z, a) - 0.02 z), for a perceptron f with `width` tanh units.

    The leak keeps any rollout bounded.

    The rate r is 1, or 0.35 for a slow task. A recurrent one observes by z' = (1 - g) z + g v +
    h(z, v), with g and v from the evidence and a like perceptron h.
    """

    @checked
    def __init__(
        self, task: TaskShape, *, dim: PositiveInt | None = None, width: PositiveInt | None = None
    ) -> None:
        super().__init__(task, dim)
        width = width or min(4 * self.dim, 64)
        self.settings["width"] = width
        self.rate = 0.35 if task.slow else 1.0
        self.change = _small_change(self.dim + task.action_size, width, self.dim)
        if task.recurrent:
            self.evidence_size += 1
            self.correction = _small_change(2 * self.dim, width, self.dim)

    def _corrected(self, state: Tensor, evidence: Tensor) -> Tensor:
        fresh, gate = evidence[:, :-1], (evidence[:, -1:] + START_GATE).sigmoid()
        return torch.lerp(state, fresh, gate) + self.correction(torch.cat([state, fresh], 1))

    def step(self, state: Tensor, action: Tensor) -> Tensor:
        change = self.change(torch.cat([state, action], -1))
        return torch.add(self.rate * change, state, alpha=1 - 0.02 * self.rate)


def _keeping(task: TaskShape, dim: int) -> Tensor:
    """The starting logits of gates that keep the state.

    A recurrent one's units hold it for 4 to 400 steps.
    """
    return torch.linspace(1, 6, dim) if task.recurrent else torch.full((dim,), 2.0)


class _Cells(RealVector):
    """One of torch's recurrent cells takes the action, and a second takes an observation."""

    @checked
    def __init__(self, task: TaskShape, *, dim: PositiveInt | None = None) -> None:
        super().__init__(task, dim)
        self.cell = self._cell(task, task.action_size)
        if task.recurrent:
            self.correction = self._cell(task, self.dim)

    @abstractmethod
    def _cell(self, task: TaskShape, inputs: int) -> nn.Module:
        """Make a cell that starts by keeping its state."""

    @abstractmethod
    def _through(self, cell: Any, inputs: Tensor, state: Tensor) -> Tensor:
        """Return what the cell computes, written as stages."""

    def _corrected(self, state: Tensor, evidence: Tensor) -> Tensor:
        return self._through(self.correction, evidence, state)

    def step(self, state: Tensor, action: Tensor) -> Tensor:
        return self._through(self.cell, action, state)


class Gated(_Cells):
    """z' = GRU(a, z).

    A window's evidence is squashed into (-1, 1), and an observation's enters a second GRU.
    """

    @torch.no_grad()
    def _cell(self, task: TaskShape, inputs: int) -> nn.GRUCell:
        require_weights(3 * self.dim, self.dim + inputs)
        cell = nn.GRUCell(inputs, self.dim)
        cell.bias_hh[self.dim : 2 * self.dim] += _keeping(task, self.dim)
        return cell

    def _through(self, cell: Any, inputs: Tensor, state: Tensor) -> Tensor:
        gates = 2 * self.dim
        given = linear(inputs, cell.weight_ih, cell.bias_ih)
        held = linear(state, cell.weight_hh, cell.bias_hh)
        reset, keep = (given[:, :gates] + held[:, :gates]).sigmoid().split([self.dim] * 2, 1)
        return torch.lerp((given[:, gates:] + reset * held[:, gates:]).tanh(), state, keep)

    def _prepared(self, evidence: Tensor) -> Tensor:
        return evidence.tanh()


class LongShortTerm(_Cells):
    """(h, c)' = LSTM(a, h, c), read at h.

    A window's evidence is c, and an observation's enters a second LSTM.
    """

    _vectors = 2

    @torch.no_grad()
    def _cell(self, task: TaskShape, inputs: int) -> nn.LSTMCell:
        require_weights(4 * self.dim, self.dim + inputs)
        cell = nn.LSTMCell(inputs, self.dim)
        # the input gate lets in what the forget gate lets go
        cell.bias_hh[: self.dim] -= _keeping(task, self.dim)
        cell.bias_hh[self.dim : 2 * self.dim] += _keeping(task, self.dim)
        return cell

    def _through(self, cell: Any, inputs: Tensor, state: Tensor) -> Tensor:
        shown, held = state.split([self.dim] * 2, 1)
        logits = linear(inputs, cell.weight_ih, cell.bias_ih) + linear(
            shown, cell.weight_hh, cell.bias_hh
        )
        admit, keep, fresh, show = logits.split([self.dim] * 4, 1)
        held = keep.sigmoid() * held + admit.sigmoid() * fresh.tanh()
        return torch.cat([show.sigmoid() * held.tanh(), held], 1)

    def _prepared(self, evidence: Tensor) -> Tensor:
        return torch.cat([evidence.tanh(), evidence], 1)

    def readout(self, state: Tensor) -> Tensor:
        return state[:, : self.dim]


class Linear(RealVector):
    """z' = A z + B a + b.

    With `hidden=()` for the networks, the whole model is a linear state-space model.

    A recurrent one observes as a Kalman filter of fixed gain does, by z' = z + G z + K e.
    """

    @checked
    def __init__(self, task: TaskShape, *, dim: PositiveInt | None = None) -> None:
        super().__init__(task, dim)
        self.change = weights(self.dim + task.action_size, self.dim, scale=0.1 / self.dim**0.5)
        self.offset = weights(self.dim, scale=0)
        if task.recurrent:
            self.correction = perceptron([self.dim, self.dim])
            nn.init.zeros_(self.correction[0].get_parameter("weight"))

    def _corrected(self, state: Tensor, evidence: Tensor) -> Tensor:
        return torch.add(state, self.correction(state) + evidence, alpha=0.2)

    def step(self, state: Tensor, action: Tensor) -> Tensor:
        # A starts as a slight contraction, and moves slowly: its errors compound over a rollout.
        change = linear(torch.cat([state, action], -1), self.change.T, self.offset)
        return torch.add(0.98 * state, change, alpha=0.2)
