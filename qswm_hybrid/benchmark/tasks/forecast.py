"""Trajectories as a task: models train on some, and forecast the others."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any, Self, cast

from qswm_hybrid.benchmark.running.runs import (
    LAST_SEASON,
    Result,
    Run,
)
from qswm_hybrid.benchmark.running.specs import ModelSpec, Protocol, with_values
from qswm_hybrid.benchmark.tasks.conditions import applies, gate_counts, rescored, under
from qswm_hybrid.benchmark.tasks.example import pictured
from qswm_hybrid.benchmark.tasks.lineup import ForecastLineup
from qswm_hybrid.benchmark.tasks.overlap import coinciding
from qswm_hybrid.benchmark.tasks.rivals import untrained_forecasters
from qswm_hybrid.benchmark.tasks.search import best_fit, warm_up
from qswm_hybrid.data import Trajectories, Windows
from qswm_hybrid.data.images import is_image
from qswm_hybrid.data.spaces import has_reals
from qswm_hybrid.evaluation.forecaster import Forecaster
from qswm_hybrid.evaluation.metrics import column_names
from qswm_hybrid.evaluation.probes import linear_probe
from qswm_hybrid.model import QSWM
from qswm_hybrid.support.errors import QSWMError
from qswm_hybrid.tasks.loading import load_data
from qswm_hybrid.training.loop import Training

_STEERED = (
    "The default fit of a series is steered: a network does the work, and the backend only holds "
    "its state. A verdict between such models says nothing of a quantum step. To train each "
    "backend's own step, give steered=false."
)


@dataclass(frozen=True)
class ForecastTask(ForecastLineup):
    """Trajectories to train on and trajectories to forecast.

    Attributes:
        redrawn: the built-in task that each seed draws anew, and its keys that take that seed.
    """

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
        """Return the start of the longest test episode, which pictures show."""
        space = self.test.observation_space
        steps = 1024 if has_reals(space) and not is_image(space) else 64
        return self.test_for(self.lead).beginnings(1, self.lead + steps)

    def _rollout(self, forecaster: Forecaster) -> list[list[float]]:
        """Forecast the `example` from its first `lead` observations, as a result keeps it."""
        # The test data may hold any label, so the checks on a user's labels don't apply.
        example = forecaster.conformed(self.example())
        batch = Windows(example, self.lead, int(example.lengths[0]), first=True)[:]
        with forecaster.inference() as model:
            batch = batch.to(model.weight.device)
            rollout = model.imagine(model.start(batch.history, batch.past_actions), batch.actions)
        return pictured(self.train.observation_space, rollout.values[0].cpu()).flatten(1).tolist()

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
        notes = [_STEERED] if model.forecaster.architecture.steered else []
        result = run.result(
            scores=scores | costs, rollout=self._rollout(model), curves=curves, notes=notes
        )
        return [result, *rescored(model, self, run)]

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
        return {
            name: {"scores": self.scores(each, protocol), "rollout": self._rollout(each)}
            for name, each in untrained_forecasters(self, protocol).items()
        }
