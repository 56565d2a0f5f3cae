"""history -> encoder -> backend -> head -> distribution, on tensors that have been checked already."""

from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.distributions import Distribution

from qswm_hybrid.backends.base import Backend
from qswm_hybrid.data import Batch
from qswm_hybrid.networks.codecs import Codec
from qswm_hybrid.networks.layers import Activation, perceptron

Mode = Literal["latent", "reencode"]


class Pipeline(nn.Module):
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
        super().__init__()
        self.history, self.mode = history, mode
        self.observations, self.actions, self.backend = observations, actions, backend
        inputs = history * observations.size + (history - 1) * actions.size
        self.encoder = perceptron([inputs, *hidden, backend.evidence_size], activation)
        self.head = perceptron([backend.feature_size, *reversed(hidden), observations.size], activation)

    @property
    def weight(self) -> Tensor:
        """One of the weights, for its dtype and device."""
        return next(self.parameters())

    def _observe(self, state: Any, history: Tensor, past_actions: Tensor) -> Any:
        window = torch.cat([history.flatten(1), past_actions.flatten(1)], 1)
        return self.backend.observe(state, self.encoder(window))

    def state(self, history: Tensor, past_actions: Tensor) -> Any:
        """The backend's state after a history, before any step."""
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
        """The distribution of the observation after each of `actions`."""
        return self.observations.distribution(self.outputs(history, past_actions, actions, mode))
