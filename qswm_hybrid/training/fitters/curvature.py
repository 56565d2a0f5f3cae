"""Levenberg-Marquardt for a steered model, with its prior's strength chosen on held-out rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from torch.nn.utils import parameters_to_vector

from qswm_hybrid.data import Windows
from qswm_hybrid.data.profile import Profile
from qswm_hybrid.dynamics.gaps import FORGETTING
from qswm_hybrid.dynamics.steering import Steered
from qswm_hybrid.dynamics.world_model import WorldModel
from qswm_hybrid.support.errors import QSWMError
from qswm_hybrid.training.fitters.base import Fitter
from qswm_hybrid.training.loop import Monitor, TrainingLog, assign, trainable
from qswm_hybrid.training.objective import Objective, Sampler, error_of
from qswm_hybrid.training.regression import calibration_steps
from qswm_hybrid.training.subspace import Lagged, start_from

STEPS = 4096  # of the stretches of one stage
NO_PENALTY = 1e-9
# A path of penalties starts where a network can hardly bend. Long data needs no strong ones.
_SHORT_PATH = (1e-1, 3e-2, 1e-2, 3e-3, 1e-3, 1e-4, 1e-5)
_LONG_PATH = (1e-2, 1e-3, 1e-4, 1e-5, 1e-6)
_FORGETTING = (1.0, 1e-1, 1e-2, 1e-3, 1e-4, 1e-6)  # the shares of the earlier data that are tried
_CHANGED = 2.0  # times the error that a new fit reaches, in a model of another plant
_FOLDS = 3
_BY_CHANCE = 30  # over the rows, a gain in the held-out loss that luck may bring
_FEWEST_VALIDATED = 400  # rows; with fewer, the training data is cross-validated
_ITERATIONS = 12  # of a stage
_STALLED = 1e-3  # a gain in the loss, which is a logarithm
_STABLE = 0.995  # the most that the filter may keep of an error in a step
_STIFFNESS = 100.0
_EPOCHS = 24
_PATIENCE = 3  # epochs


class Prior(NamedTuple):
    """The penalty (w - centre) @ precision @ (w - centre) / 2 on the weights w."""

    centre: np.ndarray
    precision: np.ndarray

    def penalty(self, weights: np.ndarray) -> float:
        return float((weights - self.centre) @ self.precision @ (weights - self.centre)) / 2


class Stage(NamedTuple):
    """A prior, its held-out loss, the weights that each fold reached, and their held-out errors."""

    prior: Prior
    loss: float
    weights: list[np.ndarray]
    squares: torch.Tensor


def best_of(path: Sequence[Stage]) -> Stage:
    """Return the stage with the least held-out loss."""
    return min(path, key=lambda stage: stage.loss)


def weights_of(model: Steered) -> np.ndarray:
    """Return the weights that train, as one vector."""
    return parameters_to_vector(trainable(model)).detach().double().cpu().numpy()


def near(model: Steered, penalty: float) -> Prior:
    """Return the prior that holds each weight near its present value."""
    centre = weights_of(model)
    return Prior(centre, 2 * penalty * np.eye(len(centre)))


def _instability(model: Steered, slope: bool) -> tuple[float, np.ndarray]:
    """Return the error whose square keeps the filter stable, and with `slope` its gradient.

    Stretches are too short to show a filter that grows slowly, and a long history would.
    """
    with torch.set_grad_enabled(slope):
        error = _STIFFNESS * (model.filter_radius() - _STABLE).clamp(min=0)
    if not (slope and error):
        return error.item(), np.zeros(1)
    parts = torch.autograd.grad(error, trainable(model), materialize_grads=True)
    return error.item(), torch.cat([part.flatten() for part in parts]).double().cpu().numpy()


def descend(objectives: Sequence[Objective], prior: Prior, iterations: int) -> np.ndarray:
    """Lower the sum of one model's losses, and leave it at the weights that are returned."""
    from qswm_hybrid.estimation.levenberg_marquardt import Quadratic, levenberg_marquardt

    model = objectives[0].model

    def local_model(weights: np.ndarray) -> Quadratic:
        parts = zip(*(each.quadratic() for each in objectives), strict=True)
        loss, gradient, curvature = (np.sum(each, axis=0) for each in parts)
        error, slope = _instability(model, slope=True)
        own = curvature.diagonal()
        rounding = np.diag(2e-7 * own)  # keeps a curvature from single precision positive
        return Quadratic(
            loss + error**2 + prior.penalty(weights),
            gradient + 2 * error * slope + prior.precision @ (weights - prior.centre),
            curvature + rounding + 2 * np.outer(slope, slope) + prior.precision,
            1e-3 * (own + np.median(own)) + 1e-9,
        )

    def loss(weights: np.ndarray) -> float:
        error, _ = _instability(assign(model, weights), slope=False)
        return sum(each.loss() for each in objectives) + error**2 + prior.penalty(weights)

    weights = weights_of(model)
    stalled = 0
    with np.errstate(invalid="ignore"):  # a step from a model that runs away is NaN, and is refused
        steps = levenberg_marquardt(weights, local_model, np.add, loss, damping=0.1)
        for accepted in islice(steps, iterations):
            weights = accepted.point
            stalled = stalled + 1 if accepted.gain < _STALLED else 0
            if stalled == 3:
                break
    assign(model, weights)
    return weights


class Folds:
    """The rows that train and those that score: the validation data, or each third in turn.

    All models are scored on the same stretches, so their losses can be compared.

    Args:
        lead: the observations that a model needs before it can begin to filter.
    """

    def __init__(
        self, train: Windows, validation: Windows | None, lead: int, fitter: Fitter
    ) -> None:
        data = train.data
        length = Profile.of(data).typical_length or 1
        self.rows = len(data.flat_observations)
        self.effort = fitter.settings.effort
        self.rng = np.random.default_rng(fitter.seed)
        self.horizon = max(1, min(train.horizon, length // 3))
        warm_up = max(train.history, lead + min(FORGETTING, max(4, length // 20)))
        self.whole = Sampler(data, min(warm_up, max(1, length // 2)))
        self.is_short = validation is None or validation.data.lengths.sum() < _FEWEST_VALIDATED
        self.is_small = self.is_short and self.rows < 10 * _FEWEST_VALIDATED
        if validation is None or self.is_short:
            times = np.arange(self.rows) - data.offsets.repeat_interleave(data.lengths).numpy()
            targets = np.cumsum((times >= self.whole.warm_up) & (data.value_counts > 0).numpy())
            thirds = np.maximum(targets - 1, 0) * _FOLDS // max(targets[-1], 1)
            held = [thirds == fold for fold in np.unique(thirds)]
            self.training = [Sampler(data, self.whole.warm_up, ~rows) for rows in held]
            scoring = [Sampler(data, self.whole.warm_up, rows) for rows in held]
            self.training = self.training if len(held) > 1 else [self.whole]
        else:
            self.training = [self.whole]
            longest = int(validation.data.lengths.max())
            scoring = [Sampler(validation.data, min(self.whole.warm_up, longest // 2))]
        self._scoring = [each.draw(self.horizon, 2 * STEPS, self.rng) for each in scoring]
        self._first_errors: np.ndarray | None = None
        self._overall = self.whole.draw(self.horizon, 4 * STEPS, self.rng)

    @property
    def margin(self) -> float:
        """The held-out loss by which a freer model must win.

        On few rows it often does by chance.
        """
        return 0.05 + _BY_CHANCE / self.rows

    def iterations(self, usual: int = _ITERATIONS) -> int:
        """Return the iterations of a stage, for the user's `effort`."""
        return max(2, round(usual * self.effort))

    def overall(self, model: Steered) -> float:
        """Return the loss on all the training data."""
        return Objective(model, self._overall).loss()

    def held_out(self, model: Steered) -> float:
        """Return the held-out loss of weights that have trained on none of the folds."""
        return self._pooled([Objective(model, sample).loss() for sample in self._scoring])

    def _pooled(self, losses: Sequence[float]) -> float:
        """Return one loss for all folds, from the mean of their errors relative to the first
        model's.

        So a fold that is hard for every model counts no more than the others, and a model that runs
        away in one fold loses.
        """
        errors = np.array(list(map(error_of, losses)))
        if self._first_errors is None:
            self._first_errors = errors
        return 2 * math.log(np.mean(errors / self._first_errors) * self._first_errors.mean())

    def refine(
        self,
        model: Steered,
        sampler: Sampler,
        prior: Prior,
        steps: int,
        iterations: int,
        guides: Sequence[Objective] = (),
    ) -> np.ndarray:
        """Descend on fresh stretches, which go a band further than the model can forecast yet."""
        objective = Objective(model, sampler.draw(self.horizon, steps, self.rng))
        if (horizon := max(1, 4 * objective.reach())) < self.horizon:
            objective = Objective(model, sampler.draw(horizon, steps, self.rng))
        return descend([objective, *guides], prior, iterations)

    def path(self, model: Steered, priors: Sequence[Prior]) -> list[Stage]:
        """Fit each fold under weaker and weaker priors, until the held-out loss has turned up."""
        weights = [weights_of(model)] * len(self.training)
        scoring = [Objective(model, sample) for sample in self._scoring]
        stages: list[Stage] = []
        for prior in priors:
            losses, squares = [], []
            for fold, sampler in enumerate(self.training):
                assign(model, weights[fold])
                weights[fold] = self.refine(model, sampler, prior, STEPS, self.iterations())
                losses.append(scoring[fold].loss())
                squares.append(scoring[fold].by_distance())
            stages.append(
                Stage(prior, self._pooled(losses), list(weights), torch.stack(squares).nanmean(0))
            )
            so_far = [stage.loss for stage in stages]
            if min(so_far[-2:]) > min(so_far) + 0.02:
                break
        return stages

    def first_path(self, model: Steered) -> list[Stage]:
        """Return a new model's path, and leave it with the best fold of its best stage."""
        penalties: Sequence[float] = _SHORT_PATH if self.is_small else _LONG_PATH
        penalties = penalties[:: 1 if self.effort >= 0.3 else 2]
        if model.encoder.network is None:
            penalties = [NO_PENALTY]
        stages = self.path(model, [near(model, penalty) for penalty in penalties])
        by_fold = best_of(stages).weights
        assign(model, min(by_fold, key=lambda weights: self.overall(assign(model, weights))))
        return stages

    def finish(
        self,
        model: Steered,
        stage: Stage,
        monitor: Monitor,
        epochs: int | None,
        guides: Sequence[Objective] = (),
    ) -> None:
        """Train on all rows under the chosen stage's prior, and on any further losses."""
        usual = 3 if self.is_small or model.encoder.network is None else _EPOCHS
        total = epochs or math.ceil(usual * self.effort)
        affordable = 16 * STEPS // model.observations.size
        steps = 2 * STEPS if self.is_small else max(4 * STEPS, min(self.rows, affordable))
        with monitor.watching("Refining", total):
            for epoch in range(total):
                self.refine(model, self.whole, stage.prior, steps, 10, guides)
                loss = self.overall(model)
                if self.is_short:
                    monitor.end_epoch(error_of(loss))
                else:
                    held_out = self.held_out(model)
                    monitor.end_epoch(*map(error_of, (loss, held_out, (loss + held_out) / 2)))
                monitor.advance(epoch + 1)
                if epochs is None and monitor.has_stalled(_PATIENCE):
                    break
        self.record_information(model, stage.prior)
        if self.is_small:
            monitor.log.cross_validated = stage.squares.nan_to_num().tolist()
        monitor.log.steps = calibration_steps(self.whole.data)

    def record_information(self, model: Steered, prior: Prior) -> None:
        """Store what the prior and all rows say of the weights, for a later fit."""
        curvature = Objective(model, self._overall).quadratic()[2] + prior.precision
        model.encoder.information = torch.from_numpy(self.rows * curvature).to(model.weight)


@dataclass(frozen=True)
class Curvature(Fitter):
    """Levenberg-Marquardt steps, from a linear model or from an earlier fit.

    A trained model keeps what its earlier data said, unless forgetting some of that forecasts
    held-out rows clearly better. An epoch is ten steps on fresh stretches of all rows.
    """

    def fit(
        self, model: WorldModel, train: Windows, validation: Windows | None, monitor: Monitor
    ) -> TrainingLog:
        if not isinstance(model, Steered):
            raise QSWMError("The curvature fitter is for a model with steered=True.")
        folds = Folds(train, validation, model.eval().lags, self)
        start = weights_of(model)
        try:
            if len(model.encoder.information):
                stage = self._remembered(model, folds, monitor.log)
            else:
                if not self.trained:
                    linear = Lagged(model, train.data).reduced(model.encoder.order)
                    start_from(model, linear, folds.rng)
                stage = best_of(folds.first_path(model))
        except BaseException:
            assign(model, start)
            raise
        if stage is None:
            monitor.log.best_loss = error_of(folds.held_out(model))
        else:
            folds.finish(model, stage, monitor, self.settings.epochs)
        return monitor.log

    def _remembered(self, model: Steered, folds: Folds, log: TrainingLog) -> Stage | None:
        """Return the stage whose prior stands for earlier data, or None if nothing is to gain."""
        centre = weights_of(model)
        earlier = model.encoder.information.double().cpu().numpy() / folds.rows
        earlier = earlier + np.diag(1e-6 * earlier.diagonal())  # rounding may have left it negative
        priors = [Prior(centre, share * earlier) for share in _FORGETTING]
        unchanged = folds.held_out(model)
        stages = folds.path(model, priors)
        assign(model, centre)
        best = best_of(stages)
        if best.loss > unchanged - _BY_CHANCE / folds.rows:
            return None
        is_changed = error_of(unchanged) > _CHANGED * error_of(best.loss)
        if best.loss > stages[0].loss - folds.margin and not is_changed:
            return stages[0]
        log.notes.append("The new data differs from the earlier, which now counts for less.")
        assign(model, best.weights[0])
        return best
