"""The fixed forecast that takes a trend, a season and the level out of a series, alike for every
backend.
"""

import torch
from torch import Tensor, nn

from qswm_hybrid.data import Trajectories, Windows
from qswm_hybrid.networks.codecs import Codec


class Baseline(nn.Module):
    """A model with a baseline observes and forecasts only how far each real value departs from it.

        changes             x[t - 1]
        season s            x[t - s]
        both                x[t - 1] + x[t - s] - x[t - s - 1]

    Nothing here is learned. `levels` are the last `lags` encoded observations side by side, the
    oldest first. The model's own forecast stands in for one that is missing. They end in a flag for
    each entry, which is 1 while a real value has had no level, as it has been missing since the
    episode began.

    Attributes:
        real: 1 for each entry of an encoding that is a real value. The others have a baseline of 0.
        scale: the root mean square departure of each entry in training, which the networks see as
            1.
    """

    def __init__(self, observations: Codec, changes: bool, season: int | None) -> None:
        super().__init__()
        self.size = observations.size
        self.changes = changes
        self.season = season
        self.lags = changes + (season or 0)
        real = observations.real_entries().to(torch.get_default_dtype())
        self.real = nn.Buffer(real, persistent=False)
        self.scale = nn.Buffer(torch.ones(self.size))

    def _ago(self, levels: Tensor, steps: int) -> Tensor:
        first = (self.lags - steps) * self.size
        return levels[:, first : first + self.size]

    def open(self, first: Tensor, missing: Tensor) -> Tensor:
        """The levels after an episode's first observation, as if that had always been so."""
        return torch.cat([first.repeat(1, self.lags), missing * self.real], 1)

    def unset(self, levels: Tensor) -> Tensor:
        """1 for each entry that has no level yet."""
        return levels[:, self.lags * self.size :]

    def anchored(self, levels: Tensor, value: Tensor, holes: Tensor | None) -> Tensor:
        """The levels moved to meet each entry's first value, which would otherwise be taken for a
        jump.
        """
        unset = self.unset(levels)
        first = unset if holes is None else unset * (1 - holes)
        shift = first * (value - self.expected(levels))
        # a compiled loop has no unary minus
        return levels + torch.cat([*[shift] * self.lags, first * -1.0], 1)

    def push(self, levels: Tensor, value: Tensor) -> Tensor:
        """The levels after one more observation."""
        return torch.cat(
            [levels[:, self.size : self.lags * self.size], value, self.unset(levels)], 1
        )

    def expected(self, levels: Tensor) -> Tensor:
        """The baseline of the next observation."""
        expected = self._ago(levels, self.season or 1)
        if self.changes and self.season:
            expected = expected + self._ago(levels, 1) - self._ago(levels, self.season + 1)
        return expected * self.real

    def departure(self, levels: Tensor, value: Tensor) -> Tensor:
        """The next observation as the encoder sees it."""
        return (value - self.expected(levels)) * self.scale.reciprocal()

    def restored(self, levels: Tensor, departure: Tensor) -> Tensor:
        """The head's outputs as a forecast of the next observation."""
        return departure * self.scale + self.expected(levels)

    def calibrate(self, observations: Codec, data: Trajectories) -> None:
        """Take `scale` from the training data."""
        squares = []
        for batch in Windows(data, self.lags, 1).chunks(limit=20_000):
            values = torch.cat([batch.history, batch.targets], 1).to(self.scale.device)
            present = observations.entries(observations.present(values))
            encoded = observations.encode(values, torch.float64).where(present, torch.nan)
            squares.append((encoded[:, -1] - self.expected(encoded[:, :-1].flatten(1))).square())
        scale = torch.cat(squares).nanmean(0).sqrt().clamp(min=1e-6).nan_to_num(1)
        self.scale.copy_(torch.where(self.real > 0, scale, 1))
