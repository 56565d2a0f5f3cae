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

_CONSISTENCY_STRIDE = 8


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
        consistency: float,
    ) -> None:
        super().__init__(backend, observations, actions, history=history, mode=mode)
        self.consistency = consistency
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

    def imagine(self, history: Tensor, past_actions: Tensor, actions: Tensor, mode: Mode | None = None) -> Tensor:
        """The state's features after each of `actions`, of shape (batch, horizon, features)."""
        backend, dtype = self.backend, self.weight.dtype
        future, results = self.actions.encode(actions, dtype).unbind(1), []
        if (mode or self.mode) == "latent":
            state = self.state(history, past_actions)
            for action in future:
                state = backend.step(state, action)
                results.append(backend.readout(state))
            return torch.stack(results, 1)
        blank = backend.initial(len(history))
        seen, taken = self.observations.encode(history, dtype), self.actions.encode(past_actions, dtype)
        for action in future:
            if results:
                seen = torch.cat([seen[:, 1:], self.observations.feedback(self.head(results[-1]))[:, None]], 1)
            results.append(backend.readout(backend.step(self._observe(blank, seen, taken), action)))
            taken = torch.cat([taken, action[:, None]], 1)[:, 1:]
        return torch.stack(results, 1)

    def outputs(self, history: Tensor, past_actions: Tensor, actions: Tensor, mode: Mode | None = None) -> Tensor:
        """The head's outputs after each of `actions`, of shape (batch, horizon, size)."""
        return self.head(self.imagine(history, past_actions, actions, mode))

    def loss(self, batch: Batch) -> Tensor:
        """The mean loss per element and step of a rollout."""
        batch = batch.to(self.weight.device)
        features = self.imagine(batch.history, batch.past_actions, batch.actions)
        loss = self.observations.loss(self.head(features), batch.targets, batch.mask)
        if self.training and self.consistency:
            loss = loss + self.consistency * self._inconsistency(features, batch)
        return loss

    def _inconsistency(self, features: Tensor, batch: Batch) -> Tensor:
        """How far imagined states are from the encodings of what really followed, relative to the spread of those.

        While it is small, a long rollout stays among the states that training starts from.
        """
        rows, steps = batch.mask[:, _CONSISTENCY_STRIDE - 1 :: _CONSISTENCY_STRIDE].nonzero().T
        if len(rows) < 2:
            return features.new_zeros(())
        ahead = (steps + 1) * _CONSISTENCY_STRIDE
        times = ahead[:, None] + torch.arange(self.history, device=ahead.device)
        seen = torch.cat([batch.history, batch.targets], 1)[rows[:, None], times]
        taken = torch.cat([batch.past_actions, batch.actions], 1)[rows[:, None], times[:, :-1]]
        encoded = self.features(self.state(seen, taken))
        return (features[rows, ahead - 1] - encoded).square().mean() / (encoded.var(0).mean() + 1e-8)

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
