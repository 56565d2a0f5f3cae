"""history -> encoder -> backend -> head -> distribution, on tensors that have been checked already."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, Literal, cast

import torch
from torch import Tensor, nn
from torch.distributions import Distribution

from qswm_hybrid.backends.base import Backend, Truncates
from qswm_hybrid.data import Batch, Trajectories, Windows
from qswm_hybrid.networks.codecs import Codec
from qswm_hybrid.networks.layers import Activation, perceptron
from qswm_hybrid.networks.signals import Outcome, Signals
from qswm_hybrid.support.errors import QSWMError

Mode = Literal["latent", "reencode"]

_CONSISTENCY_STRIDE = 8


class Core(nn.Module, ABC):
    """A backend with the codecs of its spaces: all of a model that has weights."""

    whole_history = False
    lattice_axes = 0
    plans = False  # whether `state`, the backend's steps and `decode` make a forecast from any history
    signals: Signals | None

    def __init__(self, backend: Backend, observations: Codec, actions: Codec, *, history: int, mode: Mode) -> None:
        super().__init__()
        self.history, self.mode = history, mode
        self.observations, self.actions, self.backend = observations, actions, backend
        self.register_module("signals", None)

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

    def decode(self, features: Tensor) -> Tensor:
        """The backend's readout as what the observations' codec takes."""
        return features

    def expected(self, features: Tensor) -> Tensor:
        """The encoding of the most likely observation."""
        return self.observations.feedback(self.decode(features))

    def outcomes(self, history: Tensor, past_actions: Tensor, actions: Tensor) -> Outcome:
        """The reward of each of `actions` and the probability that it ends the episode, given that none has so far."""
        raise QSWMError("The model has no reward or termination head. Train it on data that records those.")

    def discarded_weight(self, history: Tensor, past_actions: Tensor, actions: Tensor) -> Tensor:
        """What a backend that truncates has discarded after each of `actions` in a latent rollout, (batch, horizon)."""
        state, weights = self.state(history, past_actions), []
        for action in self.actions.encode(actions, self.weight.dtype).unbind(1):
            state = self.backend.step(state, action)
            weights.append(cast(Truncates, self.backend).discarded_weight(state))
        return torch.stack(weights, 1)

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

    plans = True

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
        stepless: bool,
    ) -> None:
        super().__init__(backend, observations, actions, history=history, mode=mode)
        self.consistency, self.stepless = consistency, stepless
        inputs = history * observations.size + (history - 1 + stepless) * actions.size
        self.encoder = perceptron([inputs, *hidden, backend.evidence_size], activation)
        self.head = perceptron([backend.feature_size, *reversed(hidden), observations.size], activation)

    def _encode(self, seen: Tensor, taken: Tensor) -> Tensor:
        return self.encoder(torch.cat([seen.flatten(1), taken.flatten(1)], 1))

    def _window(self, history: Tensor, past_actions: Tensor, known: Tensor | None) -> tuple[Tensor, Tensor]:
        """The encoded observations and actions, with zeros for those that aren't `known` or precede a short history."""
        dtype = self.weight.dtype
        seen, taken = self.observations.encode(history, dtype), self.actions.encode(past_actions, dtype)
        if known is not None:
            seen, taken = seen * known[..., None], taken * known[:, :-1, None]
        if missing := self.history - seen.shape[1]:
            seen, taken = (nn.functional.pad(part, (0, 0, missing, 0)) for part in (seen, taken))
        return seen, taken

    def evidence(self, history: Tensor, past_actions: Tensor, known: Tensor | None = None) -> Tensor:
        """What the encoder gives the backend for a history."""
        seen, taken = self._window(history, past_actions, known)
        return self._encode(seen, nn.functional.pad(taken, (0, 0, 0, int(self.stepless))))

    def state(self, history: Tensor, past_actions: Tensor, known: Tensor | None = None) -> Any:
        return self.backend.observe(self.backend.initial(len(history)), self.evidence(history, past_actions, known))

    def decode(self, features: Tensor) -> Tensor:
        return self.head(features)

    def imagine(
        self,
        history: Tensor,
        past_actions: Tensor,
        actions: Tensor,
        mode: Mode | None = None,
        known: Tensor | None = None,
    ) -> Tensor:
        """The state's features after each of `actions`, of shape (batch, horizon, features)."""
        backend, dtype = self.backend, self.weight.dtype
        future, results = self.actions.encode(actions, dtype).unbind(1), []
        if (mode or self.mode) == "latent" and not self.stepless:
            state = self.state(history, past_actions, known)
            for action in future:
                state = backend.step(state, action)
                results.append(backend.readout(state))
            return torch.stack(results, 1)
        blank, (seen, taken) = backend.initial(len(history)), self._window(history, past_actions, known)
        for action in future:
            if results:
                seen = torch.cat([seen[:, 1:], self.expected(results[-1])[:, None]], 1)
            onward = torch.cat([taken, action[:, None]], 1)
            state = backend.observe(blank, self._encode(seen, onward if self.stepless else taken))
            results.append(backend.readout(state if self.stepless else backend.step(state, action)))
            taken = onward[:, 1:]
        return torch.stack(results, 1)

    def outputs(self, history: Tensor, past_actions: Tensor, actions: Tensor, mode: Mode | None = None) -> Tensor:
        """The head's outputs after each of `actions`, of shape (batch, horizon, size)."""
        return self.head(self.imagine(history, past_actions, actions, mode))

    def outcomes(self, history: Tensor, past_actions: Tensor, actions: Tensor) -> Outcome:
        if self.signals is None:
            return super().outcomes(history, past_actions, actions)
        features = self.imagine(history, past_actions, actions)
        return self.signals(features, self.actions.encode(actions, features.dtype))

    def windows(self, data: Trajectories, horizon: int) -> Windows:
        return Windows(data, self.history, horizon, openings=self.signals is not None)

    def loss(self, batch: Batch) -> Tensor:
        """The mean loss per element and step of a rollout."""
        batch = batch.to(self.weight.device)
        features = self.imagine(batch.history, batch.past_actions, batch.actions, known=batch.known)
        loss = self.observations.loss(self.head(features), batch.targets, batch.mask)
        if self.signals is not None:
            loss = loss + self.signals.loss(features, self.actions.encode(batch.actions, features.dtype), batch)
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
            history = torch.cat([history, drawn[-1]], 1)[:, -self.history :]
            past_actions = torch.cat([past_actions, action], 1)[:, past_actions.shape[1] + 2 - history.shape[1] :]
        return torch.cat(drawn, 1)
