"""Predictors that learn no dynamics, as world models, so that they are scored as any other is."""

from contextlib import suppress

import torch
from torch import Tensor, nn

from qswm_hybrid.data import Trajectories, Windows
from qswm_hybrid.data.seasons import find_season
from qswm_hybrid.data.sites import on_lattice, to_sites
from qswm_hybrid.data.spaces import has_reals
from qswm_hybrid.data.validation import hold_out
from qswm_hybrid.dynamics.encoders import Encoder
from qswm_hybrid.dynamics.world_model import WorldModel
from qswm_hybrid.evaluation.forecaster import Forecaster
from qswm_hybrid.evaluation.lagged import Guess, SeasonAgo
from qswm_hybrid.networks.choice import codec_for
from qswm_hybrid.networks.codecs import Codec
from qswm_hybrid.support.errors import QSWMError


class UnsuitedError(QSWMError):
    """Data that a rival is not made for, so that a comparison goes without it."""


def validation_parts(
    train: Trajectories, validation: float | Trajectories, history: int, axes: int
) -> tuple[Trajectories, Trajectories | None]:
    """Return the data that a rival is fitted to, and that which validates, if enough is there."""
    if isinstance(validation, Trajectories):
        return train, validation
    if not (isinstance(validation, float) and 0 < validation < 1):
        raise QSWMError(
            f"validation must be a share between 0 and 1, or Trajectories, not {validation!r}."
        )
    with suppress(QSWMError):
        kept, held_out = hold_out(train, validation, history)
        kept.require_values(axes)
        return kept, held_out
    return train, None


class Latest(Encoder):
    """The latest observation and its flags, as they are.

    Only a guess that `remembers` needs those before it.
    """

    takes_gaps = True

    def __init__(self, codec: Codec, history: int, lattice_axes: int, remembers: bool) -> None:
        super().__init__()
        self.history = history
        self.lattice_axes = lattice_axes
        self.remembers = remembers
        self.flags = codec.size
        self.seen_width = 2 * codec.size
        self._flags = codec.entries  # type: ignore[method-assign, assignment]


class _Hedged(nn.Module):
    """From a guess to a codec's outputs, with a `doubt` for each entry."""

    def __init__(self, codec: Codec, doubt: Tensor) -> None:
        super().__init__()
        self.outputs_for = codec.outputs_for
        self.doubt = doubt

    def forward(self, guess: Tensor) -> Tensor:
        return self.outputs_for(guess, self.doubt)


class Guessing(Forecaster):
    """A forecaster whose state starts with its `Guess`, and that has no networks.

    With `lattice_axes`, all sites share one guess, which then serves a lattice of any size.
    """

    share: float

    def __init__(
        self, train: Trajectories, history: int, lattice_axes: int = 0, *, gaps: bool = False
    ) -> None:
        self.observation_space = train.observation_space
        self.action_space = train.action_space
        self.columns = train.columns
        self._axes = lattice_axes
        self._codec = codec = codec_for(
            on_lattice(train.observation_space, lattice_axes), centred=False
        )
        train.require_values(lattice_axes)
        codec.calibrate(train.flat_observations)
        if self.share:
            codec.heed_constants()
        encoded = (self._encode(part[None]) for part in train.flat_observations.split(4096))
        totals, counts = torch.stack([torch.stack(part).sum((1, 2)) for part in encoded]).sum(0)
        remembers = bool(self.share) and (gaps or train.has_gaps)
        encoder = Latest(codec, history, lattice_axes, remembers)
        head = _Hedged(codec, self._doubt(train))
        self._model = WorldModel(
            codec, codec_for(self.action_space), Guess(totals / counts, self.share), encoder, head
        )
        self._model.decodes_as_it_goes = False

    @property
    def built(self) -> WorldModel:
        return self._model

    def _encode(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """Each site's encoding, and which of its entries are present."""
        sites = to_sites(values, self._axes)
        return self._codec.encode(sites, torch.float64), self._codec.entries(
            self._codec.present(sites)
        )

    def _actions(self, data: Trajectories) -> Tensor:
        """The encoded action after each observation, with zeros after an episode's last."""
        codec = self.built.actions
        actions = torch.zeros(len(data.flat_observations), codec.size, dtype=torch.float64)
        if data.flat_actions is not None:
            followed = torch.ones(len(actions), dtype=torch.bool)
            followed[data.offsets + data.lengths - 1] = False
            actions[followed] = codec.encode(data.flat_actions[None], torch.float64)[0]
        return actions

    def _doubt(self, train: Trajectories) -> Tensor:
        return torch.zeros(self._codec.size, dtype=torch.float64)


class Constant(Guessing):
    """Always the training data's mean, or its frequencies of symbols."""

    share = 0.0


class LastValue(Guessing):
    """The last value that was present, as sure of it as one step of the training data warrants.

    It looks back past a gap if the training data has any, or is told of `gaps` in what it will be
    scored on.
    """

    share = 1.0
    _steps_back = 1

    def _require_complete(self, values: Tensor, name: str) -> None:
        if not self.built.encoder.remembers and values.isnan().any():
            raise QSWMError(
                f"{name} has missing values (NaN), and the training data had none. Give LastValue "
                "gaps=True."
            )

    def _doubt(self, train: Trajectories) -> Tensor:
        """The mean squared change of each entry over the steps that the guess looks back."""
        totals = torch.zeros(self._codec.size, dtype=torch.float64)
        counts = torch.zeros_like(totals)
        for batch in Windows(train, self._steps_back, 1).chunks():
            before, had = self._encode(batch.history[:, :1])
            after, has = self._encode(batch.targets)
            totals += ((after - before).square() * (had & has)).sum((0, 1))
            counts += (had & has).sum((0, 1))
        change = torch.where(counts > 0, totals / counts, 1)
        self._codec.expect_errors(change)
        return change


class LastSeason(LastValue):
    """The value one season ago, or the last value until a whole season has been seen.

    A gap gets its own forecast.

    Args:
        season: its length in steps; by default that which `find_season` finds in `train`.

    >>> week = Trajectories((torch.arange(70.0) % 7)[None])
    >>> forecast = LastSeason(week, 1).rollout(week.observations[:, :10], horizon=5)
    >>> forecast.round().int().abs().tolist()
    [[3, 4, 5, 6, 0]]
    """

    def __init__(
        self, train: Trajectories, history: int, lattice_axes: int = 0, *, season: int | None = None
    ) -> None:
        if season is None:
            found = find_season(train) if has_reals(train.observation_space) else None
            if found is None:
                raise QSWMError(
                    f"No season was found in {train.name!r}. Give its length in steps, as "
                    "season=12."
                )
            season = found.steps
        if not isinstance(season, int) or not 1 <= season < train.lengths.max():
            raise QSWMError(
                "season must be a whole number of steps, from 1 to below the "
                f"{int(train.lengths.max())} of the longest episode, not {season!r}."
            )
        self.season = self._steps_back = season
        super().__init__(train, history, lattice_axes, gaps=True)
        self.built.backend = SeasonAgo(self.built.backend.initial(1)[0], season)
