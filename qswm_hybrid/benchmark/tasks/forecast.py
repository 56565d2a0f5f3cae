"""Trajectories as a task: models train on some, and forecast the others."""

import hashlib
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any, Self, cast

from qswm_hybrid.benchmark.running.runs import (
    CONSTANT,
    COUNT_TABLE,
    LAST_SEASON,
    LAST_VALUE,
    LIFTED_RIDGE,
    RIDGE,
    TRUE_MODEL,
    Result,
    Run,
)
from qswm_hybrid.benchmark.running.specs import ModelSpec, Protocol, with_values
from qswm_hybrid.benchmark.tasks.conditions import applies, gate_counts, rescored, under
from qswm_hybrid.benchmark.tasks.example import example_of, pictured_rollout
from qswm_hybrid.benchmark.tasks.forecast_models import ForecastModels
from qswm_hybrid.benchmark.tasks.overlap import coinciding
from qswm_hybrid.benchmark.tasks.scoring import ForecastScoring
from qswm_hybrid.benchmark.tasks.search import best_fit, warm_up
from qswm_hybrid.data import Trajectories
from qswm_hybrid.data.profile import find_season
from qswm_hybrid.data.spaces import has_reals
from qswm_hybrid.evaluation import Constant, LastSeason, LastValue
from qswm_hybrid.evaluation.forecaster import Forecaster
from qswm_hybrid.evaluation.metrics import column_names
from qswm_hybrid.evaluation.probes import linear_probe
from qswm_hybrid.evaluation.trivial import UnsuitedError
from qswm_hybrid.model import QSWM
from qswm_hybrid.model.count_table import CountTable
from qswm_hybrid.model.ridge import LiftedRidge, PreparedRidge, Ridge
from qswm_hybrid.support.errors import QSWMError
from qswm_hybrid.tasks.loading import load_data
from qswm_hybrid.training.calibration import calibrate_errors
from qswm_hybrid.training.loop import Training
from qswm_hybrid.training.regression import calibration_steps

_MOST_SEASON_VALUES = 4096


@dataclass(frozen=True)
class ForecastTask(ForecastModels, ForecastScoring):
    """Trajectories to train on and trajectories to forecast.

    Attributes:
        given_season: the longest season that a model was given, if any. `prepared` sets it.
        redrawn: the built-in task that each seed draws anew, and its keys that take that seed.
    """

    given_season: int | None = None
    redrawn: tuple[str, Sequence[str]] | None = None

    holds = "trajectories"
    has_learning_rates = True

    @classmethod
    def of(
        cls,
        name: str,
        data: Trajectories,
        test: Trajectories | None,
        validation: Trajectories | None,
        shifted: dict[str, Trajectories],
    ) -> Self:
        for other in (test, validation, *shifted.values()):
            if other is not None and data.columns is not None and other.columns is not None:
                data.columns.require_match(other.columns)
        train, test = data.split(0.8) if test is None else (data, test)
        if clash := shifted.keys() & set(column_names(test)):
            raise QSWMError(
                f"rmse[{min(clash)}] would mean both a column and shifted data. Give another label."
            )
        return cls(name, train, test, validation=validation, shifted=shifted)

    @property
    def notes(self) -> list[str]:
        notes = []
        if goal := self.test.goal:
            notes.append(
                f"goal_accuracy is the share of test episodes whose observation {goal.target}, "
                f"counted from 0, is forecast correctly from the first {goal.seen} observation(s) "
                "and the actions. Those fix it, so the best possible score is 1."
            )
        if self.season:
            notes.append(
                f"The training data has a season of {self.season} steps, which {LAST_SEASON} "
                "looks back by."
            )
        if count := coinciding(self.train, self.test):
            notes.append(
                f"{count:,} of the {len(self.test):,} test episodes coincide with a training "
                "episode, as happens by chance in a small world. A model can score well on those "
                "from memory."
            )
        return notes

    @cached_property
    def season(self) -> int | None:
        """The steps of the training data's season, if it has one and a season's values aren't too
        many to hold.
        """
        if not has_reals(self.train.observation_space):
            return None
        found = find_season(self.train)
        steps = self.given_season or (found.steps if found else None)
        fits = steps and steps * self.train.flat_observations[0].numel() <= _MOST_SEASON_VALUES
        return steps if fits else None

    @cached_property
    def digest(self) -> str:
        parts = [
            None if data is None else data.digest()
            for data in (self.train, self.test, self.validation)
        ]
        shifted = {label: data.digest() for label, data in self.shifted.items()}
        scored = (self.test, *self.shifted.values())
        named = [(column_names(data), data.goal) for data in scored]  # both are part of the scores
        content = parts, shifted, named, self.season, self.lead, self.from_start, self.lattice_axes
        return hashlib.sha256(repr((content, self.redrawn)).encode()).hexdigest()

    def for_seed(self, seed: int) -> Self:
        """Return the task with the data that all rows meet under this seed."""
        if self.redrawn is None:
            return self
        source, keys = self.redrawn
        data = load_data(with_values(source, dict.fromkeys(keys, seed)))
        train, test = cast(Trajectories, data).split(0.8)
        return replace(self, train=train, test=test, redrawn=None)

    def example(self) -> Trajectories:
        """The part of the test data that pictures show."""
        return example_of(self.test_for(self.lead), self.lead)

    def _rollout(self, forecaster: Forecaster) -> list[list[float]]:
        return pictured_rollout(forecaster, self.example(), self.lead, self.train.observation_space)

    def prepared(self, lineup: Sequence[ModelSpec], protocol: Protocol) -> Self:
        if (
            len(protocol.learning_rates or ()) > 1
            and not protocol.validation
            and self.validation is None
        ):
            raise QSWMError(
                "Learning rates are chosen on validation data. Give validation above 0, or one "
                "learning_rate."
            )
        models = [self._built(spec) for spec in lineup]
        for condition in protocol.conditions:
            if not (circuits := [model for model in models if applies(condition, model)]):
                where = f" on {condition['simulator']}" if "simulator" in condition else ""
                raise QSWMError(
                    "simulators, shots and noise apply to circuits, and no model runs as "
                    f"one{where}."
                )
            for model in circuits:
                under(condition, model, 0)
        from_start = [model for model in models if model.built.from_start]
        everything = filter(None, (self.train, self.test, self.validation, *self.shifted.values()))
        for model, data in product(from_start[:1], everything):
            model.built.windows(data, 1)  # which refuses an episode that the model can't start
        shapes = {
            data.observation_space.shape for data in (self.train, self.test, *self.shifted.values())
        }
        axes = min(model.lattice_axes for model in models) if len(shapes) > 1 else 0
        seasons = [int(spec.settings.get("season") or 0) for spec in lineup]
        task = replace(self, given_season=max(seasons) or None)
        lead = max(1 if from_start else task._season_lead(), *(model.history for model in models))
        return replace(task, lead=lead, lattice_axes=axes, from_start=bool(from_start))

    def _season_lead(self) -> int:
        """One series is forecast from after a whole season, if that leaves another to score."""
        shortest = min(int(data.lengths.max()) for data in (self.test, *self.shifted.values()))
        series = len(self.test) == 1 and self.test.action_space is None
        return self.season if series and self.season and 2 * self.season <= shortest else 1

    def _built(self, spec: ModelSpec) -> QSWM:
        """The model as built for this task, which it is thereby shown to fit."""
        model = QSWM(**spec.settings).build_for(self.train)
        if self.validation is not None:
            model.conformed(self.validation)
        for data in (self.test, *self.shifted.values()):
            if data.has_gaps:
                model.conformed(data)
        return model

    def searches_itself(self, model: ModelSpec) -> bool:
        plain = Training(**model.training).is_plain
        return (
            has_reals(self.train.observation_space)
            and not plain
            and self._built(model).forecaster.searches
        )

    def work(self, run: Run) -> float:
        training, train = run.model.training, self.train
        windows = min(int(train.lengths.sum()), len(train) * (training.get("windows") or math.inf))
        passes = windows * training["epochs"] if training.get("epochs") else 1e6
        slowness = 3 if run.model.family in ("hybrid", "native") else 1
        return passes * len(run.learning_rates) * slowness

    def train_and_score(self, run: Run) -> list[Result]:
        """A circuit may give further results: the same weights on the reference simulator, and
        under conditions.
        """
        if self.redrawn:
            return self.for_seed(run.seed).train_and_score(run)
        protocol = run.protocol
        warm_up(run, self.train, self.lead + 1)
        model, log, costs = best_fit(run, self.train, self.validation or protocol.validation)
        costs = {"parameters": float(model.parameter_count)} | costs
        scores = self.scores(model, protocol)
        costs |= gate_counts(model, self, scores)
        if protocol.probe and not model.built.from_start:
            test, windows = self.test_for(model.history), run.model.training.get("windows")
            scores |= linear_probe(model, self.train, test, seed=run.seed, windows=windows)
        curves = {"train": log.train_loss, "validation": log.validation_loss}
        result = run.result(scores=scores | costs, rollout=self._rollout(model), curves=curves)
        return [result, *rescored(model, self, run)]

    def _rivals(self, protocol: Protocol) -> dict[str, Forecaster]:
        """The trivial predictors, and the count table or the ridge regressions."""
        gaps = any(data.has_gaps for data in (self.test, *self.shifted.values()))
        given = self.train, self.lead, self.lattice_axes
        rivals: dict[str, Forecaster] = {
            LAST_VALUE: LastValue(*given, gaps=gaps),
            CONSTANT: Constant(*given, gaps=gaps),
        }
        validation = self.validation or protocol.validation or 0.1
        if not has_reals(self.train.observation_space):
            return rivals | {COUNT_TABLE: CountTable(*given, validation=validation, gaps=gaps)}
        if self.season:
            rivals[LAST_SEASON] = LastSeason(*given, season=self.season)
        if self.train.lengths.max() > self.lead:
            for rival in rivals.values():
                calibrate_errors(rival.built, self.train, None, calibration_steps(self.train), 0)
        rivals[RIDGE] = Ridge(*given, validation=validation)
        if self.from_start and self.train.action_space is None and not self.lattice_axes:
            rivals[LIFTED_RIDGE] = PreparedRidge(self.train, self.lead, validation=validation)
        else:
            with suppress(UnsuitedError):
                rivals[LIFTED_RIDGE] = LiftedRidge(*given, validation=validation)
        return rivals

    def untrained(self, protocol: Protocol) -> list[Result]:
        """These use no randomness, so on the same data they are repeated for each seed."""
        seeds = range(protocol.seeds)
        if self.redrawn:
            by_seed = [self.for_seed(seed)._untrained_scores(protocol) for seed in seeds]
        else:
            by_seed = [self._untrained_scores(protocol)] * len(seeds)
        rows = product(by_seed[0], seeds)
        return [self.result(name, seed, **by_seed[seed][name]) for name, seed in rows]

    def _untrained_scores(self, protocol: Protocol) -> dict[str, dict[str, Any]]:
        forecasters = self._rivals(protocol)
        if self.test.truth is not None:
            forecasters[TRUE_MODEL] = QSWM.from_process(self.test.truth)
        return {
            name: {"scores": self.scores(each, protocol), "rollout": self._rollout(each)}
            for name, each in forecasters.items()
        }
