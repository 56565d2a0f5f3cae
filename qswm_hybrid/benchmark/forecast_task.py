"""Trajectories as a task: models train on some, and forecast the others."""

import hashlib
import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations, product
from typing import Any, Self

import torch
from gymnasium.spaces import MultiBinary

from qswm_hybrid.backends import BACKENDS, backend_class
from qswm_hybrid.backends.base import HasCircuitCost, runs_on
from qswm_hybrid.benchmark.conditions import (
    CONDITION_HORIZONS,
    CONDITION_WINDOWS,
    OPENING_ROW,
    applies,
    openings,
    under,
)
from qswm_hybrid.benchmark.controls import controls_for
from qswm_hybrid.benchmark.overlap import coinciding
from qswm_hybrid.benchmark.runs import (
    CONSTANT,
    LAST_SEASON,
    LAST_VALUE,
    REFERENCE_SIMULATOR,
    RIDGE,
    STRETCH,
    TRUE_MODEL,
    Record,
    Run,
    Task,
    catching,
)
from qswm_hybrid.benchmark.search import best_fit, warm_up
from qswm_hybrid.benchmark.specs import UNDER, Models, ModelSpec, Protocol
from qswm_hybrid.data import Trajectories
from qswm_hybrid.data.images import is_image, spread_out, viewable
from qswm_hybrid.data.packing import side_by_side
from qswm_hybrid.data.seasons import find_season
from qswm_hybrid.data.spaces import has_reals
from qswm_hybrid.evaluation import Constant, LastSeason, LastValue, score
from qswm_hybrid.evaluation.forecaster import Forecaster
from qswm_hybrid.evaluation.metrics import column_names, training_spread
from qswm_hybrid.evaluation.probes import linear_probe
from qswm_hybrid.evaluation.stretches import STRETCHES, stretch_errors
from qswm_hybrid.model import QSWM
from qswm_hybrid.model.architecture import Architecture
from qswm_hybrid.model.contest import is_raced
from qswm_hybrid.model.ridge import Ridge
from qswm_hybrid.support.errors import QSWMError, unknown
from qswm_hybrid.support.settings import require_known
from qswm_hybrid.training.calibration import calibrate_errors
from qswm_hybrid.training.defaults import default_physical_horizon
from qswm_hybrid.training.loop import Training
from qswm_hybrid.training.regression import calibration_steps

DEFAULT_MODELS = ("classical", "complex", "density", "pennylane", "channel")
PHYSICAL_MODELS: Models = ("classical:physical=false", "pennylane", "channel", "mps")
GOAL_MODELS = ("gru", "lstm", "bilinear", "complex", "pennylane", "channel")
MEMORY_DIMS = {"instrument": (2, 4), "hmm": (2, 4, 8)}
PICTURED_VALUES = 256
PICTURED_SIDE = 64
SHORT_HORIZON = 10
_MOST_SEASON_VALUES = 4096


@dataclass(frozen=True)
class ForecastTask(Task):
    """Trajectories to train on and trajectories to forecast.

    Attributes:
        lead: every forecaster's first target is this observation of an episode. `prepared` sets it.
        validation: data that chooses weights and learning rates, in place of a share of `train`.
        shifted: further test sets by label, scored one step ahead.
        lattice_axes: those of the models, where held-out data has a lattice of another size. `prepared` sets it.
        from_start: whether some model must start where its episode does, so that all are scored from there alone.
    """

    train: Trajectories
    test: Trajectories
    lead: int = 1
    validation: Trajectories | None = None
    shifted: dict[str, Trajectories] = field(default_factory=dict)
    lattice_axes: int = 0
    from_start: bool = False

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
            raise QSWMError(f"rmse[{min(clash)}] would mean both a column and shifted data. Give another label.")
        return cls(name, train, test, validation=validation, shifted=shifted)

    @property
    def notes(self) -> list[str]:
        notes = []
        if goal := self.test.goal:
            notes.append(
                f"goal_accuracy is the share of test episodes whose observation {goal.target}, counted from 0, is "
                f"forecast correctly from the first {goal.seen} observation(s) and the actions. Those fix it, so "
                "the best possible score is 1."
            )
        if self.season:
            notes.append(f"The training data has a season of {self.season} steps, which {LAST_SEASON} looks back by.")
        if count := coinciding(self.train, self.test):
            notes.append(
                f"{count:,} of the {len(self.test):,} test episodes coincide with a training episode, as happens by "
                "chance in a small world. A model can score well on those from memory."
            )
        return notes

    @cached_property
    def spread(self) -> torch.Tensor | None:
        """What `nrmse` divides by: the same for every row, whichever part of `train` it standardised by."""
        return training_spread(Constant(self.train, 1, self.lattice_axes))

    @cached_property
    def season(self) -> int | None:
        """The steps of the training data's season, if it has one and a season's values aren't too many to hold."""
        found = find_season(self.train) if has_reals(self.train.observation_space) else None
        fits = found and found.steps * self.train.flat_observations[0].numel() <= _MOST_SEASON_VALUES
        return found.steps if found and fits else None

    def score(
        self, forecaster: Forecaster, data: Trajectories, horizons: Sequence[int] | None = None, **options: Any
    ) -> dict[str, float]:
        """`evaluation.score` with this task's `spread`."""
        return score(forecaster, data, horizons, spread=self.spread, **options)

    @cached_property
    def digest(self) -> str:
        parts = [None if data is None else data.digest() for data in (self.train, self.test, self.validation)]
        shifted = {label: data.digest() for label, data in self.shifted.items()}
        return hashlib.sha256(repr((parts, shifted, self.lead, self.from_start)).encode()).hexdigest()

    def test_for(self, history: int, shift: str | None = None) -> Trajectories:
        """The test data, starting later for a shorter window, so that all windows are scored on the same targets."""
        test = self.test if shift is None else self.shifted[shift]
        episodes = (test.lengths > self.lead).nonzero()[:, 0]
        if not len(episodes):
            raise QSWMError(
                f"A forecast from a history of {self.lead} needs a test episode of {self.lead + 1} observations, and "
                f"the longest has {int(test.lengths.max())}. Give more data, or a shorter history."
            )
        skipped = torch.full_like(episodes, self.lead - history)
        return test.pieces(episodes, skipped, test.lengths[episodes] - skipped)

    def example(self) -> Trajectories:
        """The start of the longest test episode, as much of it as a picture can show."""
        test = self.test_for(self.lead)
        longest = test.lengths.argmax()[None]
        steps = 1024 if has_reals(test.observation_space) and not is_image(test.observation_space) else 64
        return test.pieces(longest, torch.zeros_like(longest), test.lengths[longest].clamp(max=self.lead + steps))

    def frames(self, steps: int) -> list[int]:
        """The steps ahead, of so many, that a picture of images or of bits in a grid shows. Others have none."""
        space = self.train.observation_space
        grid = isinstance(space, MultiBinary) and len(space.shape) == 2
        return spread_out(steps) if grid or is_image(space) else []

    def pictured(self, rollout: torch.Tensor) -> torch.Tensor:
        """What a picture shows of (steps, ...): some images, a corner of some grids, or each step's first values."""
        frames = [step - 1 for step in self.frames(len(rollout))]
        if is_image(self.train.observation_space):
            return viewable(rollout[frames], PICTURED_SIDE)
        if frames:
            return rollout[frames, :PICTURED_SIDE, :PICTURED_SIDE].double()
        return rollout.reshape(len(rollout), -1)[:, :PICTURED_VALUES].double()

    def default_models(self, settled: Collection[str]) -> Models:
        """Where the true model is known, the question is how much memory it takes to match it."""
        if self.test.goal is not None:
            return GOAL_MODELS
        if self.test.truth is None:
            return PHYSICAL_MODELS if "physical" in settled else DEFAULT_MODELS
        return [
            {"backend": name, "sweep": {} if "dim" in settled else {"dim": dims}} for name, dims in MEMORY_DIMS.items()
        ]

    def resolved(self, model: ModelSpec, backends: Mapping[str, type]) -> ModelSpec:
        backend = source = model.settings["backend"]
        if isinstance(backend, str):
            if backend not in (names := [*BACKENDS, *backends]):
                raise unknown("backend", backend, names)
            kind = _kind(model)
            source = backends.get(backend) or backend_class(backend, kind.physical, bool(kind.recurrent))
            backend = backends.get(backend, backend)
        also = ["backend", "name", "sweep", *Architecture.model_fields, *Training.model_fields]
        given = [key for key, value in model.settings.items() if value is not None]
        require_known(given, source if isinstance(source, type) else None, also=also)
        return replace(model, settings=model.settings | {"backend": backend})

    def _from_start(self, model: ModelSpec) -> ModelSpec:
        """Beside a physical model, another is scored on whole episodes from their start, so it trains on those too."""
        settings = {"history": 1, "horizon": default_physical_horizon(self.train, None)} | model.settings
        return replace(model, settings=settings, training={"from_start": True} | model.training)

    def _memory(self, model: ModelSpec) -> dict[str, Any]:
        """What all the training data makes of a model's memory, so that no split for validation changes it."""
        architecture = self._built(model).architecture
        return architecture.model_dump(include={"recurrent", "history", "gaps"}, exclude_none=True)

    def lineup(self, models: Sequence[ModelSpec], controls: bool) -> tuple[ModelSpec, ...]:
        if any(_kind(model).physical for model in models):
            models = [model if _kind(model).physical else self._from_start(model) for model in models]
        lineup = []
        for model in models:
            lineup.append(spec := replace(model, settings=model.settings | self._memory(model)))
            if controls:
                lineup += [spec.control(*control) for control in controls_for(dict(spec.settings), self.train).items()]
        return tuple(lineup)

    def prepared(self, lineup: Sequence[ModelSpec], protocol: Protocol) -> Self:
        if len(protocol.learning_rates or ()) > 1 and not protocol.validation and self.validation is None:
            raise QSWMError(
                "Learning rates are chosen on validation data. Give validation above 0, or one learning_rate."
            )
        models = [self._built(spec) for spec in lineup]
        for condition in protocol.conditions:
            if not (circuits := [model for model in models if applies(condition, model)]):
                where = f" on {condition['simulator']}" if "simulator" in condition else ""
                raise QSWMError(f"simulators, shots and noise apply to circuits, and no model runs as one{where}.")
            for model in circuits:
                under(condition, model, 0)
        from_start = [model for model in models if model.built.from_start]
        everything = filter(None, (self.train, self.test, self.validation, *self.shifted.values()))
        for model, data in product(from_start[:1], everything):
            model.built.windows(data, 1)  # which refuses an episode that the model can't start
        shapes = {data.observation_space.shape for data in (self.train, self.test, *self.shifted.values())}
        axes = min(model.lattice_axes for model in models) if len(shapes) > 1 else 0
        lead = max(1 if from_start else self._season_lead(), *(model.history for model in models))
        return replace(self, lead=lead, lattice_axes=axes, from_start=bool(from_start))

    def _season_lead(self) -> int:
        """Forecasts of one series start after a whole season, where that leaves another to score."""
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

    def pairs(self, models: Sequence[ModelSpec]) -> list[tuple[str, str]]:
        """Each model that isn't classical meets the classical ones with the same swept values, and its own controls.

        Where the listed models are all of one kind, they meet each other instead of the classical ones. On real values,
        each that isn't classical also meets the ridge regression.
        """
        listed = [spec for spec in models if not spec.control_of]
        classical = [spec for spec in listed if spec.family == "classical"]
        others = [spec for spec in listed if spec.family != "classical"]
        candidates = list(product(others, classical)) or [(b, a) for a, b in combinations(listed, 2)]
        alike = [(a, b) for a, b in candidates if all(b.swept.get(key, x) == x for key, x in a.swept.items())]
        controls = [(spec.control_of, spec.name) for spec in models if spec.control_of]
        linear = [(spec.name, RIDGE) for spec in others if has_reals(self.train.observation_space)]
        return [(a.name, b.name) for a, b in alike or candidates] + linear + controls

    def searches_itself(self, model: ModelSpec) -> bool:
        plain = Training(**model.training).is_plain
        return has_reals(self.train.observation_space) and not plain and is_raced(self._built(model))

    def work(self, run: Run) -> float:
        training, train = run.model.training, self.train
        windows = min(int(train.lengths.sum()), len(train) * (training.get("windows") or math.inf))
        passes = windows * training["epochs"] if training.get("epochs") else 1e6
        return passes * len(run.learning_rates) * (3 if run.model.family in ("hybrid", "native") else 1)

    def train_and_score(self, run: Run) -> list[Record]:
        """A circuit may give further records: the same weights on the reference simulator, and under conditions."""
        protocol, record = run.protocol, run.record()
        records = [record]
        warm_up(run, self.train, self.lead + 1)
        model, log, costs = best_fit(run, self.train, self.validation or protocol.validation)
        size = {"parameters": float(model.parameter_count)}
        costs = size | costs
        if isinstance(model.backend, HasCircuitCost):
            costs |= {name: float(value) for name, value in model.backend.cost().items()}
        scores = self.scores(model, protocol)
        if protocol.probe and not model.built.from_start:
            test, windows = self.test_for(model.history), run.model.training.get("windows")
            scores |= linear_probe(model, self.train, test, seed=run.seed, windows=windows)
        record["scores"] = scores | costs
        record["rollout"] = _example_rollout(model, self)
        record["curves"] = {"train": log.train_loss, "validation": log.validation_loss}
        elsewhere = run.model.settings.get("simulator") != REFERENCE_SIMULATOR
        if (
            protocol.reference
            and elsewhere
            and not run.model.control_of
            and runs_on(model.backend, REFERENCE_SIMULATOR)
        ):
            records.append(again := run.record())
            again["model"] += f" on {REFERENCE_SIMULATOR}"
            with catching(again):
                again["scores"] = _reference_scores(model, self, protocol) | size
        for condition in (each for each in protocol.conditions if applies(each, model)):
            records.append(again := run.record())
            again["model"] = run.model.under(condition).name
            with catching(again):
                again["scores"] = _sampled_scores(under(condition, model, run.seed), self, protocol) | size
        if model.backend.recurrent and records[1:]:  # those rows have less of the data than the model's own
            records.insert(1, again := run.record())
            again["model"] += f"{UNDER}{OPENING_ROW}"
            with catching(again):
                again["scores"] = _sampled_scores(model, self, protocol) | size
        return records

    def scores(self, forecaster: Forecaster, protocol: Protocol) -> dict[str, float]:
        """All that a forecaster is scored on."""
        first = protocol.first or self.from_start
        scores = self.score(forecaster, self.test_for(self.lead), protocol.horizons, first=first, lead=self.lead)
        if not first:
            scores |= self._stretch_scores(forecaster, scores)
        for shift in self.shifted:
            shifted = _one_step_scores(forecaster, self, protocol.first, shift)
            scores |= {f"{name}[{shift}]": value for name, value in shifted.items()}
        return scores

    def _stretch_scores(self, forecaster: Forecaster, scores: Collection[str]) -> dict[str, float]:
        """On one record or a few, `nrmse` by stretch: one step ahead, about ten ahead, and in the free run."""
        test = self.test_for(self.lead)
        if self.spread is None or "nrmse" not in scores or len(test) >= STRETCHES:
            return {}
        scored = [int(match[1]) for name in scores if (match := re.fullmatch(r"nrmse@(\d+)", name))]
        steps = sorted({1, min(scored, key=lambda step: abs(math.log(step / SHORT_HORIZON)), default=1)})
        return {
            f"nrmse[{STRETCH} {place}]@{horizon}": error
            for horizon, errors in stretch_errors(forecaster, test, steps, self.lead, self.spread).items()
            for place, error in enumerate(errors, 1)
        }

    def _rivals(self, protocol: Protocol) -> dict[str, Forecaster]:
        """The trivial predictors and, for real values, the ridge regression."""
        gaps = any(data.has_gaps for data in (self.test, *self.shifted.values()))
        given = self.train, self.lead, self.lattice_axes
        rivals: dict[str, Forecaster] = {
            LAST_VALUE: LastValue(*given, gaps=gaps),
            CONSTANT: Constant(*given, gaps=gaps),
        }
        if not has_reals(self.train.observation_space):
            return rivals
        if self.season:
            rivals[LAST_SEASON] = LastSeason(*given, season=self.season)
        if self.train.lengths.max() > self.lead:
            for rival in rivals.values():
                calibrate_errors(rival.built, self.train, None, calibration_steps(self.train), 0)
        return rivals | {RIDGE: Ridge(*given, validation=self.validation or protocol.validation or 0.1)}

    def untrained(self, protocol: Protocol) -> list[Record]:
        """These use no randomness, and are repeated so that each seed has its pair."""
        forecasters = self._rivals(protocol)
        if self.test.truth is not None:
            forecasters[TRUE_MODEL] = QSWM.from_process(self.test.truth)
        records = []
        for name, forecaster in forecasters.items():
            scores, rollout = self.scores(forecaster, protocol), _example_rollout(forecaster, self)
            records += [self.record(name, seed, scores=scores, rollout=rollout) for seed in range(protocol.seeds)]
        return records


def _kind(model: ModelSpec) -> Architecture:
    """The two settings that choose a backend's class, which may have come as text."""
    return Architecture(physical=model.settings.get("physical") or False, recurrent=model.settings.get("recurrent"))


def _example_rollout(forecaster: Forecaster, task: ForecastTask) -> list[list[float]]:
    size, example = task.lead, task.example()
    seen, actions = example.flat_observations[None], example.flat_actions
    past, future = (None, None) if actions is None else (actions[None, : size - 1], actions[None, size - 1 :])
    steps = seen.shape[1] - size
    rollout = forecaster.rollout(seen[:, :size], steps, future, past)
    return task.pictured(side_by_side(rollout, example.observation_space, 2)[0]).flatten(1).tolist()


def _one_step_scores(
    forecaster: Forecaster, task: ForecastTask, first: bool, shift: str | None = None
) -> dict[str, float]:
    """The scores one step ahead, without the long rollouts that a gate-by-gate simulator is slow at."""
    first = first or task.from_start
    if forecaster.built.encoder.remembers:  # cut into windows, it would lose its memory
        test = task.test_for(task.lead, shift)
        scores = task.score(forecaster, test, [1], first=first, lead=task.lead, free=False)
    else:
        test = task.test_for(forecaster.history, shift)
        counts = torch.ones_like(test.lengths) if first else test.lengths - forecaster.history
        episodes = torch.repeat_interleave(counts)
        starts = torch.arange(len(episodes)) - (counts.cumsum(0) - counts)[episodes]
        windows = test.pieces(episodes, starts, torch.full_like(starts, forecaster.history + 1))
        scores = task.score(forecaster, windows, free=False)
    return {name: value for name, value in scores.items() if not re.search(r"@\d+$", name)}


def _reference_scores(model: QSWM, task: ForecastTask, protocol: Protocol) -> dict[str, float]:
    if model.backend.recurrent:
        return _sampled_scores(model.on(REFERENCE_SIMULATOR), task, protocol, one_step=True)
    return _one_step_scores(model.on(REFERENCE_SIMULATOR), task, protocol.first)


def _sampled_scores(model: QSWM, task: ForecastTask, protocol: Protocol, *, one_step: bool = False) -> dict[str, float]:
    """Scores from few windows and short rollouts, since a device runs a circuit for every window and step."""
    test = task.test_for(task.lead)
    horizons = protocol.horizons or [step for step in CONDITION_HORIZONS if step <= test.lengths.max() - task.lead]
    if model.backend.recurrent:
        test = openings(test, task.lead + max(horizons))
    options = {"first": protocol.first or task.from_start, "lead": task.lead, "limit": CONDITION_WINDOWS}
    if one_step:
        return task.score(model, test, [1], free=False, **options)
    return task.score(model, test, horizons, free=test.goal is not None, **options)
