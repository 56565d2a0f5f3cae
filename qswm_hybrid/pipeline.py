"""history -> encoder -> backend -> head -> distribution, on tensors that have been checked already."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.distributions import Distribution

from qswm_hybrid.backends.base import Backend
from qswm_hybrid.data import Batch, Trajectories, Windows
from qswm_hybrid.networks.codecs import Codec
from qswm_hybrid.networks.layers import Activation, perceptron

Mode = Literal["latent", "reencode"]


class Core(nn.Module, ABC):
    """A backend with the codecs of its spaces: all of a model that has weights."""

    whole_history = False

    def __init__(self, backend: Backend, observations: Codec, actions: Codec, *, history: int, mode: Mode) -> None:
        super().__init__()
        self.history, self.mode = history, mode
        self.observations, self.actions, self.backend = observations, actions, backend

    @property
    def weight(self) -> Tensor:
        """One of the weights, for its dtype and device."""
        return next(self.parameters())

    @abstractmethod
    def state(self, history: Tensor, past_actions: Tensor) -> Any:
        """The backend's state after a history, before any step."""

    def features(self, state: Any) -> Tensor:
        """A state as real numbers."""
        return self.backend.readout(state)

    @abstractmethod
    def forecast(
        self, history: Tensor, past_actions: Tensor, actions: Tensor, mode: Mode | None = None
    ) -> Distribution:
        """The distribution of the observation after each of `actions`."""

    def forecasts(self, windows: Windows, limit: int, mode: Mode | None) -> Iterator[tuple[Batch, Distribution]]:
        """Batches of at most `limit` windows in all, each with its forecast."""
        for batch in (batch.to(self.weight.device) for batch in windows.chunks(limit=limit)):
            yield batch, self.forecast(*batch[:3], mode)

    @abstractmethod
    def sample(
        self, history: Tensor, past_actions: Tensor, actions: Tensor, mode: Mode | None, generator: torch.Generator
    ) -> Tensor:
        """A random observation after each of `actions`."""

    def windows(self, data: Trajectories, horizon: int) -> Windows:
        """What training learns from."""
        return Windows(data, self.history, horizon)

    @abstractmethod
    def loss(self, batch: Batch) -> Tensor:
        """What training minimises."""


class Pipeline(Core):
    """Classical networks around a backend. The only path from the history to the head runs through its state."""

    def __init__(
        self,
        backend: Backend,
        observations: Codec,
        actions: Codec,
        *,
        history: int,
        mode: Mode,
        hidden: tuple[int, ...],
        activation: Activation,
    ) -> None:
        super().__init__(backend, observations, actions, history=history, mode=mode)
        inputs = history * observations.size + (history - 1) * actions.size
        self.encoder = perceptron([inputs, *hidden, backend.evidence_size], activation)
        self.head = perceptron([backend.feature_size, *reversed(hidden), observations.size], activation)

    def _observe(self, state: Any, history: Tensor, past_actions: Tensor) -> Any:
        window = torch.cat([history.flatten(1), past_actions.flatten(1)], 1)
        return self.backend.observe(state, self.encoder(window))

    def state(self, history: Tensor, past_actions: Tensor) -> Any:
        dtype = self.weight.dtype
        blank = self.backend.initial(len(history))
        return self._observe(blank, self.observations.encode(history, dtype), self.actions.encode(past_actions, dtype))

    def outputs(self, history: Tensor, past_actions: Tensor, actions: Tensor, mode: Mode | None = None) -> Tensor:
        """The head's outputs after each of `actions`, of shape (batch, horizon, size)."""
        backend, dtype = self.backend, self.weight.dtype
        future, results = self.actions.encode(actions, dtype).unbind(1), []
        if (mode or self.mode) == "latent":
            state = self.state(history, past_actions)
            for action in future:
                state = backend.step(state, action)
                results.append(backend.readout(state))
            return self.head(torch.stack(results, 1))
        blank = backend.initial(len(history))
        seen, taken = self.observations.encode(history, dtype), self.actions.encode(past_actions, dtype)
        for action in future:
            results.append(self.head(backend.readout(backend.step(self._observe(blank, seen, taken), action))))
            seen = torch.cat([seen[:, 1:], self.observations.feedback(results[-1])[:, None]], 1)
            taken = torch.cat([taken, action[:, None]], 1)[:, 1:]
        return torch.stack(results, 1)

    def loss(self, batch: Batch) -> Tensor:
        """The mean loss per element and step of a rollout."""
        batch = batch.to(self.weight.device)
        outputs = self.outputs(batch.history, batch.past_actions, batch.actions)
        return self.observations.loss(outputs, batch.targets, batch.mask)

    def forecast(
        self, history: Tensor, past_actions: Tensor, actions: Tensor, mode: Mode | None = None
    ) -> Distribution:
        return self.observations.distribution(self.outputs(history, past_actions, actions, mode))

    def sample(
        self, history: Tensor, past_actions: Tensor, actions: Tensor, mode: Mode | None, generator: torch.Generator
    ) -> Tensor:
        if (mode or self.mode) == "latent":
            return self.observations.sample(self.outputs(history, past_actions, actions, mode), generator)
        drawn = []
        for action in actions.split(1, 1):
            drawn.append(self.observations.sample(self.outputs(history, past_actions, action, mode), generator))
            history = torch.cat([history[:, 1:], drawn[-1]], 1)
            past_actions = torch.cat([past_actions, action], 1)[:, 1:]
        return torch.cat(drawn, 1)
