"""The linear rival: a ridge regression on lags, as a world model that is scored as any other is."""

from contextlib import suppress
from functools import cache

import pandas as pd
import torch
from torch import Tensor

from qswm_hybrid.data import Trajectories
from qswm_hybrid.data.profile import find_season
from qswm_hybrid.data.sites import on_lattice, to_sites
from qswm_hybrid.data.spaces import has_reals
from qswm_hybrid.data.validation import hold_out
from qswm_hybrid.evaluation.lagged import Autoregression
from qswm_hybrid.evaluation.trivial import Guessing
from qswm_hybrid.support.errors import QSWMError
from qswm_hybrid.support.randomness import seeded
from qswm_hybrid.training.calibration import calibrate_errors
from qswm_hybrid.training.judging import judged
from qswm_hybrid.training.regression import PENALTIES, USUAL_PENALTY, Regression, calibration_steps
from qswm_hybrid.training.selection import Candidate, Selection

LAGS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64)
MOST_COMPONENTS = 64
_MOST_FEATURES = 512
_MOST_VALUES = 2**23  # of the table that one regression is fitted to
_HORIZON = 50


class Ridge(Guessing):
    """A ridge regression of the next observation on the last observations and actions.

    It is fitted as it is made.

    Validation data chooses the lags, the penalty, and whether that shrinks towards the mean or the
    last value, by short and long forecasts. Early in an episode a regression with fewer lags stands
    in, and in a gap its own forecast does. Symbols are regressed as indicators, and an observation
    of over 64 numbers as its first 64 principal components.

    Args:
        train: the trajectories to fit, with some real values.
        history: the fewest observations that a forecast starts from.
        lattice_axes: the axes along which all sites share one regression on their own past, for any
            size of lattice.
        validation: the share of `train` to hold out, or other trajectories. Where too little can be
            held out, it takes at most 4 lags and a small penalty.

    Attributes:
        lags, penalty, changes: what was chosen. `changes` is true where it shrinks towards the last
            value.

    >>> wave = Trajectories(torch.sin(torch.arange(200.0) / 3)[None])
    >>> forecast = Ridge(wave).rollout(wave.observations[:, :20], horizon=30)
    >>> torch.allclose(forecast, wave.observations[:, 20:50], atol=1e-3)
    True
    """

    share = 1.0

    @torch.no_grad()
    def __init__(
        self,
        train: Trajectories,
        history: int = 1,
        lattice_axes: int = 0,
        *,
        validation: float | Trajectories = 0.1,
    ) -> None:
        if not isinstance(train, Trajectories) or not has_reals(train.observation_space):
            raise QSWMError(
                "A ridge regression needs Trajectories with real-valued observations, not "
                f"{train!r}."
            )
        kept, held_out = _parts(train, validation, history, lattice_axes)
        sites = _as_episodes(kept, lattice_axes)
        super().__init__(sites, history, gaps=True)
        self._fit(sites, held_out and self.conformed(_as_episodes(held_out, lattice_axes)))
        self.observation_space = train.observation_space
        self.columns = train.columns
        self.built.encoder.history = history
        self.built.encoder.lattice_axes = lattice_axes

    def _fit(self, data: Trajectories, validation: Trajectories | None) -> None:
        core = self.built
        if data.flat_actions is not None:
            core.actions.calibrate(data.flat_actions)
        values, present = (each[0] for each in self._encode(data.flat_observations[None]))
        lines = _Lines(data, values, present, self._actions(data), core.backend.initial(1)[0])
        orders = lines.orders()
        regression = cache(lines.regression)

        def take(candidate: Candidate) -> None:
            self.lags, self.penalty, self.changes = candidate.settings.values()
            used = [lags for lags in orders if lags <= self.lags]
            solutions = [regression(lags, self.changes).solved(self.penalty) for lags in used]
            core.backend = Autoregression(lines.mean, solutions, lines.axes, self.changes)

        def trial(candidate: Candidate) -> tuple[float, None]:
            take(candidate)
            return judged(core, data, validation or data, _HORIZON), None

        chosen = Candidate({"lags": orders[:4][-1], "penalty": USUAL_PENALTY, "changes": True})
        if validation is not None:
            # The first few forecasts of a precise system would outweigh all the others.
            if len(validation) == 1:
                warm_up = min(orders[-1], int(validation.lengths[0]) // 4)
                core.encoder.history = max(self.history, warm_up)
            selection = Selection(trial)
            options = {"lags": orders, "penalty": PENALTIES}
            starts = [chosen, chosen.changed(changes=False)]
            ends = [selection.descend(start, options)[-1] for start in starts]
            chosen = min(ends, key=selection.score)
        take(chosen)
        calibrate_errors(core, data, validation, calibration_steps(data), 0)

    def _doubt(self, train: Trajectories) -> Tensor:
        """A regression on indicators may reach 0 or 1, and no symbol is that sure."""
        return super()._doubt(train) + 0.01

    def _actions(self, data: Trajectories) -> Tensor:
        """The encoded action after each observation, with zeros after an episode's last."""
        codec = self.built.actions
        actions = torch.zeros(len(data.flat_observations), codec.size, dtype=torch.float64)
        if data.flat_actions is not None:
            followed = torch.ones(len(actions), dtype=torch.bool).index_fill(
                0, data.offsets + data.lengths - 1, False
            )
            actions[followed] = codec.encode(data.flat_actions[None], torch.float64)[0]
        return actions


class _Lines:
    """The training data as the entries of an `Autoregression`'s line, with the last value in each
    gap.
    """

    def __init__(
        self, data: Trajectories, values: Tensor, present: Tensor, actions: Tensor, mean: Tensor
    ) -> None:
        self.data = data
        self.mean = mean
        episodes = torch.repeat_interleave(data.lengths)
        self.times = torch.arange(len(values)) - data.offsets[episodes]
        if data.has_gaps:
            filled = (
                pd.DataFrame(values.where(present, torch.nan).numpy())
                .groupby(episodes.numpy())
                .ffill()
            )
            values = torch.tensor(filled.to_numpy())
            values = values.where(~values.isnan(), mean)
        self.axes = _principal_axes(values - mean)
        self.present = present if self.axes is None else present.any(1, keepdim=True)
        self.values = self._regressed(values)
        self.entries = torch.cat([self.values, actions], 1)

    def _regressed(self, values: Tensor) -> Tensor:
        return values if self.axes is None else values @ self.axes.T

    def _targets(self, lags: int) -> Tensor:
        return ((self.times >= lags) & self.present.any(1)).nonzero()[:, 0]

    def orders(self) -> list[int]:
        """The numbers of lags worth trying: those that leave a good part of the targets, and that a
        season suggests.
        """
        season = find_season(self.data)
        wanted = {*LAGS, *((season.steps + 1, 2 * season.steps + 1) if season else ())}
        most, targets = _MOST_FEATURES // self.entries.shape[1], len(self._targets(1))
        return [
            1,
            *(
                lags
                for lags in sorted(wanted)
                if 1 < lags <= most and 2 * len(self._targets(lags)) > targets
            ),
        ]

    def regression(self, lags: int, changes: bool) -> Regression:
        rows = self._targets(lags)
        count = min(len(rows), _MOST_VALUES // (lags * self.entries.shape[1]))
        rows = rows[torch.arange(count) * len(rows) // max(count, 1)]
        line = self.entries[rows[:, None] - torch.arange(1, lags + 1)].flatten(1)
        targets = self.values[rows] - (
            self.values[rows - 1] if changes else self._regressed(self.mean)
        )
        return Regression(line, targets.where(self.present[rows], torch.nan), targets)


def _principal_axes(centred: Tensor) -> Tensor | None:
    """The first `MOST_COMPONENTS` directions of variation, (components, size), or None where there
    are no more.
    """
    if centred.shape[1] <= MOST_COMPONENTS:
        return None
    rows = centred[:: max(1, centred.numel() // _MOST_VALUES)]
    with seeded(0):
        return torch.svd_lowrank(rows, min(MOST_COMPONENTS, len(rows)), niter=4)[2].T


def _parts(
    train: Trajectories, validation: float | Trajectories, history: int, axes: int
) -> tuple[Trajectories, Trajectories | None]:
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


def _as_episodes(data: Trajectories, axes: int) -> Trajectories:
    """Each site of a lattice as an episode of its own, which has its lattice's actions."""
    if not axes:
        return data
    observations, actions = [], []
    for episode in map(data.__getitem__, range(len(data))):
        sites = to_sites(episode.flat_observations[None], axes)
        observations += list(sites)
        actions += [] if episode.actions is None else [episode.flat_actions] * len(sites)
    site = on_lattice(data.observation_space, axes)
    return Trajectories(
        observations, actions or None, observation_space=site, action_space=data.action_space
    )
