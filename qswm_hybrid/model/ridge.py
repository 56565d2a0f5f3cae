"""The rivals on real values: ridge regressions, as world models that are scored as any other is."""

import math
from functools import cache
from itertools import product

import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import pad

from qswm_hybrid.data import Trajectories, Windows
from qswm_hybrid.data.seasons import find_season
from qswm_hybrid.data.sites import on_lattice, to_sites
from qswm_hybrid.data.spaces import has_reals
from qswm_hybrid.evaluation.lagged import Autoregression, FromFirst, Monomials
from qswm_hybrid.evaluation.trivial import Guessing, UnsuitedError, validation_parts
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
_MOST_PREPARATIONS = 500
# The weight of a factor from a site itself, and the share of it that is left one site further.
_LOCALITIES = list(product((0.03, 0.1, 0.3), (0.1, 0.3, 1.0)))
_MARGIN = 0.25  # of an entry's range in training: how far beyond that its products are trusted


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
        lags, penalty, degree, changes: what was chosen. `degree` is that of the products, and
            `changes` is true where it shrinks towards the last value.

    >>> wave = Trajectories(torch.sin(torch.arange(200.0) / 3)[None])
    >>> forecast = Ridge(wave).rollout(wave.observations[:, :20], horizon=30)
    >>> torch.allclose(forecast, wave.observations[:, 20:50], atol=1e-3)
    True
    """

    share = 1.0
    _forms = ((1, True), (1, False))  # each `degree` and `changes` that is tried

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
        kept, held_out = validation_parts(train, validation, history, lattice_axes)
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
        orders = {degree: lines.orders(degree) for degree, _ in self._forms}
        features, regression = cache(lines.features), cache(lines.regression)

        def take(candidate: Candidate) -> None:
            self.lags, self.penalty, self.degree, self.changes = candidate.settings.values()
            solutions = {
                lags: regression(features(lags, self.degree), self.changes).solved(self.penalty)
                for lags in orders[self.degree]
                if lags <= self.lags
            }
            longest = features(self.lags, self.degree)
            core.backend = Autoregression(lines.mean, solutions, longest, lines.axes, self.changes)

        def trial(candidate: Candidate) -> tuple[float, None]:
            take(candidate)
            return judged(core, data, validation or data, _HORIZON), None

        starts = [
            Candidate(
                {
                    "lags": orders[degree][:4][-1],
                    "penalty": USUAL_PENALTY,
                    "degree": degree,
                    "changes": changes,
                }
            )
            for degree, changes in self._forms
            if orders[degree]
        ]
        least_degree = min(orders)
        if not starts or (lines.axes is not None and least_degree > 1):
            raise UnsuitedError(f"{data.name} has too many values a step to take their products.")
        chosen = starts[0]
        if validation is not None:
            # The first few forecasts of a precise system would outweigh all the others.
            if len(validation) == 1:
                warm_up = min(orders[least_degree][-1], int(validation.lengths[0]) // 4)
                core.encoder.history = max(self.history, warm_up)
            selection = Selection(trial)
            ends = []
            for start in starts:
                options = {"lags": orders[start.settings["degree"]], "penalty": PENALTIES}
                ends.append(selection.descend(start, options)[-1])
            chosen = min(ends, key=selection.score)
        take(chosen)
        calibrate_errors(core, data, validation, calibration_steps(data), 0)

    def _doubt(self, train: Trajectories) -> Tensor:
        """A regression on indicators may reach 0 or 1, and no symbol is that sure."""
        return super()._doubt(train) + 0.01


class LiftedRidge(Ridge):
    """A `Ridge` on all products of up to two or three of the last observations and actions.

    Validation data chooses that degree too. There are at most 512 products, so a step may have up
    to 30 values and actions.

    >>> from qswm_hybrid import load_data
    >>> train, test = load_data("henon:steps=300").split(0.8)
    >>> forecast = LiftedRidge(train).rollout(test.observations[:, :2], horizon=5)
    >>> torch.allclose(forecast, test.observations[:, 2:7], atol=1e-3)
    True
    """

    _forms = ((2, True), (3, True))


class PreparedRidge(Guessing):
    """The lifted ridge of a chain of spins, which is told what a physical model is.

    An episode's first observation is its prepared product state, so every later one is linear in
    the products of 1, x, y or z from each site. Each site and step has a regression on all of them,
    solved in its dual form, where their inner product is that of (1 + weight r . r') over sites.
    Validation data chooses for each step the penalty, the weights, how they fall with distance, and
    whether shot noise is first filtered out along time. It takes the first 500 episodes. Where some
    of them lack a value, the others weigh that much more, so that forecasts don't shrink.

    Args:
        train: episodes without actions, of (sites, 3) local expectations.
        history: the fewest observations that a forecast starts from.
        validation: the share of `train` to hold out, or other trajectories.
    """

    share = 1.0

    @torch.no_grad()
    def __init__(
        self, train: Trajectories, history: int = 1, *, validation: float | Trajectories = 0.1
    ) -> None:
        kept, held_out = validation_parts(train, validation, history, 0)
        super().__init__(kept, history, gaps=True)
        steps = int(kept.lengths.max()) - 1
        self._prepared, targets = self._episodes(kept, steps)
        checked, wanted = self._episodes(held_out or kept, steps)
        self._centre = targets.nanmean(0).nan_to_num()
        present = targets.isfinite().double().mean(0)
        targets = ((targets - self._centre) / present).nan_to_num().to(targets)
        variants = targets, _denoised(targets)
        self._duals = targets.new_zeros(len(_LOCALITIES), *targets.shape)
        least = targets.new_full((steps,), torch.inf)
        for place, locality in enumerate(_LOCALITIES):
            variances, axes = torch.linalg.eigh(self._kernel(self._prepared, *locality))
            turned = [torch.einsum("snk,ntsc->sktc", axes, each) for each in variants]
            across = self._kernel(checked, *locality)
            for along, penalty in product(turned, PENALTIES):
                damped = variances.clamp(min=0) + penalty * variances.sum(1, keepdim=True)
                duals = torch.einsum("snk,sktc->ntsc", axes, along / damped[..., None, None])
                misses = torch.einsum("sbn,ntsc->btsc", across, duals) + self._centre - wanted
                losses = misses.square().nansum((0, 2, 3))
                better = losses <= least  # so an unchecked step keeps the strongest penalty
                least = least.minimum(losses)
                self._duals[:, :, better] = 0
                self._duals[place][:, better] = duals[:, better]
        self.built.backend = FromFirst(self.built.backend.initial(1)[0], self._forecast, steps)
        self.built.from_start = True
        calibrate_errors(self.built, kept, held_out, 0, 0)

    def _episodes(self, data: Trajectories, steps: int) -> tuple[Tensor, Tensor]:
        """Return first observations, and the later as (episodes, steps, sites, 3) with NaN gaps."""
        batch = Windows(data, 1, steps, first=True)[:_MOST_PREPARATIONS]
        later, present = self._encode(batch.targets)
        later = later.where(present & batch.mask[..., None], torch.nan)
        later = pad(later, (0, 0, 0, steps - later.shape[1]), value=torch.nan)
        return self._encode(batch.history)[0][:, 0], later.unflatten(-1, (-1, 3))

    def _kernel(self, first: Tensor, weight: float, decay: float) -> Tensor:
        """Return the inner products with those of training, for each site that is forecast."""
        spins = (each.unflatten(1, (-1, 3)) for each in (first, self._prepared))
        overlaps = torch.einsum("bsc,nsc->sbn", *spins)
        sites = torch.arange(len(overlaps)).double()
        weights = weight * decay ** (sites[:, None] - sites).abs()
        return torch.stack([(1 + own[:, None, None] * overlaps).prod(0) for own in weights])

    def _forecast(self, first: Tensor) -> Tensor:
        parts = (
            torch.einsum("sbn,ntsc->btsc", self._kernel(first, *locality), duals)
            for locality, duals in zip(_LOCALITIES, self._duals, strict=True)
        )
        return sum(parts, self._centre).flatten(1)


def _denoised(curves: Tensor) -> Tensor:
    """Apply Wiener's filter along axis 1, taking the weakest principal shape for noise."""
    rows = curves.movedim(1, -1)
    powers, shapes = torch.linalg.eigh(rows.flatten(0, -2).T @ rows.flatten(0, -2))
    powers = powers.clamp(min=1e-30)
    return (rows @ (shapes * (1 - powers[0] / powers)) @ shapes.T).movedim(-1, 1)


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

    def _count(self, lags: int, degree: int) -> int:
        """Count the products of a line of so many lags."""
        return math.comb(lags * self.entries.shape[1] + degree, degree) - 1

    def orders(self, degree: int) -> list[int]:
        """The numbers of lags worth trying: those that leave a good part of the targets, and that a
        season suggests.
        """
        season = find_season(self.data)
        wanted = {*LAGS, *((season.steps + 1, 2 * season.steps + 1) if season else ())}
        small = [lags for lags in sorted(wanted) if self._count(lags, degree) <= _MOST_FEATURES]
        targets = len(self._targets(1))
        found = [lags for lags in small if lags == 1 or 2 * len(self._targets(lags)) > targets]
        return found or ([1] if degree == 1 else [])

    def features(self, lags: int, degree: int) -> Monomials:
        low, high = (bound.repeat(lags) for bound in self.entries.aminmax(dim=0))
        margin = _MARGIN * (high - low)
        return Monomials(degree, low - margin, high + margin)

    def regression(self, features: Monomials, changes: bool) -> Regression:
        lags = len(features.low) // self.entries.shape[1]
        rows = self._targets(lags)
        count = min(len(rows), _MOST_VALUES // self._count(lags, features.degree))
        rows = rows[torch.arange(count) * len(rows) // max(count, 1)]
        line = self.entries[rows[:, None] - torch.arange(1, lags + 1)].flatten(1)
        targets = self.values[rows] - (
            self.values[rows - 1] if changes else self._regressed(self.mean)
        )
        return Regression(features(line), targets.where(self.present[rows], torch.nan), targets)


def _principal_axes(centred: Tensor) -> Tensor | None:
    """The first `MOST_COMPONENTS` directions of variation, (components, size), or None where there
    are no more.
    """
    if centred.shape[1] <= MOST_COMPONENTS:
        return None
    rows = centred[:: max(1, centred.numel() // _MOST_VALUES)]
    with seeded(0):
        return torch.svd_lowrank(rows, min(MOST_COMPONENTS, len(rows)), niter=4)[2].T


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
