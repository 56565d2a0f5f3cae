"""Predictors that learn no dynamics."""

import torch
from torch import Tensor
from torch.distributions import Distribution

from qswm_hybrid.data import Trajectories, Windows
from qswm_hybrid.data.sites import on_lattice, to_sites
from qswm_hybrid.dynamics.lattice import over_lattice
from qswm_hybrid.dynamics.world_model import Mode
from qswm_hybrid.evaluation.forecaster import Forecaster
from qswm_hybrid.networks.codecs import Bits, Codec, Reals, codec_for


class _Trivial(Forecaster):
    """A guess in the codec's terms: probabilities for symbols, standardised values for real numbers.

    With `lattice_axes`, all sites share one guess, which then serves a lattice of any size.
    """

    def __init__(self, train: Trajectories, history: int, lattice_axes: int) -> None:
        self.observation_space, self.action_space = train.observation_space, train.action_space
        self._history, self._axes = history, lattice_axes
        self._codec = codec_for(on_lattice(train.observation_space, lattice_axes), centred=False)
        self._codec.calibrate(train.flat_observations)

    @property
    def history(self) -> int:
        return self._history

    @property
    def codec(self) -> Codec:
        return self._codec

    @property
    def lattice_axes(self) -> int:
        return self._axes

    def _encode(self, values: Tensor) -> Tensor:
        return self.codec.encode(to_sites(values, self._axes), torch.float64)

    def _repeat(self, guess: Tensor, history: Tensor, actions: Tensor) -> Distribution:
        if not isinstance(self.codec, Reals):
            guess = guess.clamp(1e-6, 1 - 1e-6)
            guess = guess.logit() if isinstance(self.codec, Bits) else guess.log()
        lattice = history.shape[2 : 2 + self._axes]
        sites = self.codec.distribution(guess.expand(len(history) * lattice.numel(), actions.shape[1], -1))
        return over_lattice(sites, lattice)


class Constant(_Trivial):
    """Always the training data's mean, or its frequencies of symbols."""

    def __init__(self, train: Trajectories, history: int, lattice_axes: int = 0) -> None:
        super().__init__(train, history, lattice_axes)
        sums = [self._encode(part[None]).sum(1).mean(0) for part in train.flat_observations.split(4096)]
        self.mean = torch.stack(sums).sum(0) / train.lengths.sum()

    def forecast(
        self, history: Tensor, past_actions: Tensor, actions: Tensor, mode: Mode | None = None
    ) -> Distribution:
        return self._repeat(self.mean, history, actions)


class LastValue(_Trivial):
    """The last observation again, as sure of it as one step of the training data warrants."""

    def __init__(self, train: Trajectories, history: int, lattice_axes: int = 0) -> None:
        super().__init__(train, history, lattice_axes)
        pairs = Windows(train, 1, 1)
        changes = [(self._encode(b.targets) - self._encode(b.history)).square().sum(0) for b in pairs.chunks()]
        change = torch.cat(changes).sum(0) / (len(pairs) * train.flat_observations.shape[1 : 1 + lattice_axes].numel())
        if isinstance(self.codec, Reals):
            self.codec.variance[0] = change
            change = torch.zeros_like(change)
        self.doubt = change.mean().clamp(max=0.49)  # below a half, so that the last value stays the likeliest

    def forecast(
        self, history: Tensor, past_actions: Tensor, actions: Tensor, mode: Mode | None = None
    ) -> Distribution:
        last = self._encode(history[:, -1:])
        return self._repeat(last + self.doubt * (1 - 2 * last), history, actions)
