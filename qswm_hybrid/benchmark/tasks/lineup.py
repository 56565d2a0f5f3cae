"""Which models a task of trajectories compares, and which of them meet in a verdict."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import combinations, product
from typing import Any

from qswm_hybrid.backends import BACKENDS
from qswm_hybrid.benchmark.running.runs import (
    COUNT_TABLE,
    LIFTED_RIDGE,
    RIDGE,
)
from qswm_hybrid.benchmark.running.specs import Models, ModelSpec
from qswm_hybrid.benchmark.tasks.controls import controls_for
from qswm_hybrid.benchmark.tasks.scoring import ForecastScoring
from qswm_hybrid.data import Trajectories
from qswm_hybrid.data.profile import Profile
from qswm_hybrid.data.spaces import has_reals
from qswm_hybrid.model import QSWM
from qswm_hybrid.model.architecture import Architecture, Recipe
from qswm_hybrid.model.kinds.direct import whole_episode
from qswm_hybrid.support.errors import unknown
from qswm_hybrid.support.settings import require_known
from qswm_hybrid.training.loop import Training

DEFAULT_MODELS = ("classical", "complex", "density", "pennylane", "channel")
PHYSICAL_MODELS: Models = ("classical:physical=false", "pennylane", "channel", "mps")
GOAL_MODELS = ("gru", "lstm", "bilinear", "complex", "pennylane", "channel")
MEMORY_DIMS = {"instrument": (2, 4), "hmm": (2, 4, 8)}


class ForecastLineup(ForecastScoring):
    """The rows of a comparison on trajectories, from the models that a user lists."""

    def default_models(self, settled: Collection[str]) -> Models:
        """Where the true model is known, the question is how much memory it takes to match it."""
        if self.test.goal is not None:
            return GOAL_MODELS
        if self.test.truth is None:
            return PHYSICAL_MODELS if "physical" in settled else DEFAULT_MODELS
        return [
            {"backend": name, "sweep": {} if "dim" in settled else {"dim": dims}}
            for name, dims in MEMORY_DIMS.items()
        ]

    def resolved(self, model: ModelSpec, backends: Mapping[str, type]) -> ModelSpec:
        backend = source = model.settings["backend"]
        if isinstance(backend, str):
            if backend not in (names := [*BACKENDS, *backends]):
                raise unknown("backend", backend, names)
            kind = _kind(model)
            recipe = Recipe(backends.get(backend, backend), dict(model.settings))
            source = recipe.source(physical=kind.physical, recurrent=bool(kind.recurrent))
            backend = backends.get(backend, backend)
        also = ["backend", "name", "sweep", *Architecture.model_fields, *Training.model_fields]
        also += ["measured"]  # which chooses the class, as `recurrent` does
        given = [key for key, value in model.settings.items() if value is not None]
        require_known(given, source if isinstance(source, type) else None, also=also)
        return replace(model, settings=model.settings | {"backend": backend})

    def lineup(self, models: Sequence[ModelSpec], controls: bool) -> tuple[ModelSpec, ...]:
        if any(_kind(model).physical for model in models):
            models = [
                model if _kind(model).physical else _from_start(model, self.train)
                for model in models
            ]
        rows = []
        for model in models:
            spec = replace(model, settings=model.settings | _memory(model, self.train))
            twins = controls_for(dict(spec.settings), self.train) if controls else {}
            rows += [spec, *(spec.control(label, settings) for label, settings in twins.items())]
        return tuple(rows)

    def pairs(self, models: Sequence[ModelSpec]) -> list[tuple[str, str]]:
        """A quantum model meets its controls, and the classical ones with its swept values.

        Where the listed models are all of one kind, they meet each other instead of the classical
        ones. Each that isn't classical also meets the ridge regressions or the count table.
        """
        listed = [spec for spec in models if not spec.control_of]
        classical = [spec for spec in listed if spec.family == "classical"]
        others = [spec for spec in listed if spec.family != "classical"]
        among_themselves = [(b, a) for a, b in combinations(listed, 2)]
        candidates = list(product(others, classical)) or among_themselves
        alike = [
            (a, b)
            for a, b in candidates
            if all(b.swept.get(key, x) == x for key, x in a.swept.items())
        ]
        controls = [(spec.control_of, spec.name) for spec in models if spec.control_of]
        solved = (
            (RIDGE, LIFTED_RIDGE) if has_reals(self.train.observation_space) else (COUNT_TABLE,)
        )
        simple = list(product((spec.name for spec in others), solved))
        return [(a.name, b.name) for a, b in alike or candidates] + simple + controls


def _from_start(model: ModelSpec, train: Trajectories) -> ModelSpec:
    """Beside a physical model, another is scored on whole episodes from their start, so it trains
    on those too.
    """
    settings = {"history": 1, "horizon": whole_episode(Profile.of(train))} | model.settings
    return replace(model, settings=settings, training={"from_start": True} | model.training)


def _memory(model: ModelSpec, train: Trajectories) -> dict[str, Any]:
    """What all the training data makes of a model's memory, so that no split for validation changes
    it.
    """
    architecture = QSWM(**model.settings).build_for(train).architecture
    return architecture.model_dump(include={"recurrent", "history", "gaps"}, exclude_none=True)


def _kind(model: ModelSpec) -> Architecture:
    """The two settings that choose a backend's class, which may have come as text."""
    return Architecture(
        physical=model.settings.get("physical") or False, recurrent=model.settings.get("recurrent")
    )
