"""Predictors that learn no dynamics."""

import torch
from torch import Tensor
from torch.distributions import Distribution

from qswm_hybrid.data import Trajectories, Windows
from qswm_hybrid.evaluation.forecaster import Forecaster
from qswm_hybrid.networks.codecs import Bits, Codec, Reals, codec_for
from qswm_hybrid.pipeline import Mode


class _Trivial(Forecaster):
    """A guess in the codec's terms: probabilities for symbols, standardised values for real numbers."""

    def __init__(self, train: Trajectories, history: int) -> None:
        self.observation_space, self.action_space = train.observation_space, train.action_space
        self._history, self._codec = history, codec_for(train.observation_space, centred=False)
        self._codec.calibrate(train.flat_observations)

    @property
    def history(self) -> int:
        return self._history

    @property
    def codec(self) -> Codec:
        return self._codec

    def _encode(self, values: Tensor) -> Tensor:
        return self.codec.encode(values, torch.float64)

    def _repeat(self, guess: Tensor, actions: Tensor) -> Distribution:
        if not isinstance(self.codec, Reals):
            guess = guess.clamp(1e-6, 1 - 1e-6)
            guess = guess.logit() if isinstance(self.codec, Bits) else guess.log()
        return self.codec.distribution(guess.expand(*actions.shape[:2], -1))


class Constant(_Trivial):
    """Always the training data's mean, or its frequencies of symbols."""

    def __init__(self, train: Trajectories, history: int) -> None:
        super().__init__(train, history)
        parts = train.flat_observations.split(4096)
        self.mean = torch.stack([self._encode(part[None]).sum(1) for part in parts]).sum(0) / train.lengths.sum()

    def forecast(
        self, history: Tensor, past_actions: Tensor, actions: Tensor, mode: Mode | None = None
    ) -> Distribution:
        return self._repeat(self.mean, actions)


class LastValue(_Trivial):
    """The last observation again, as sure of it as one step of the training data warrants."""

    def __init__(self, train: Trajectories, history: int) -> None:
        super().__init__(train, history)
        pairs = Windows(train, 1, 1)
        changes = [(self._encode(b.targets) - self._encode(b.history)).square().sum(0) for b in pairs.chunks()]
        change = torch.cat(changes).sum(0) / len(pairs)
        if isinstance(self.codec, Reals):
            self.codec.variance[0] = change
            change = torch.zeros_like(change)
        self.doubt = change.mean().clamp(max=0.49)  # below a half, so that the last value stays the likeliest

    def forecast(
        self, history: Tensor, past_actions: Tensor, actions: Tensor, mode: Mode | None = None
    ) -> Distribution:
        last = self._encode(history[:, -1:])
        return self._repeat(last + self.doubt * (1 - 2 * last), actions)
