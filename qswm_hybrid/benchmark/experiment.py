"""An experiment: every model on every task with every seed, checked before anything trains."""

import math
import os
import sys
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import combinations, product
from pathlib import Path
from typing import Any, Self, TypeAlias

from qswm_hybrid.backends import BACKENDS, backend_class
from qswm_hybrid.benchmark.controls import controls_for
from qswm_hybrid.benchmark.runner import execute_all
from qswm_hybrid.benchmark.runs import TRIVIAL, Record, Run, score_trivial
from qswm_hybrid.benchmark.specs import ModelSpec, Protocol, Source, Task, require_few, train_and_test
from qswm_hybrid.benchmark.store import Store
from qswm_hybrid.errors import QSWMError, unknown
from qswm_hybrid.model import QSWM, Architecture
from qswm_hybrid.settings import require_known
from qswm_hybrid.training.defaults import default_history
from qswm_hybrid.training.loop import Training

Models: TypeAlias = Sequence[str | Mapping[str, Any]]

DEFAULT_TASK = "eca:rule=30"
DEFAULT_MODELS = ("classical", "complex", "density", "pennylane", "channel")
SEARCHED_RATES = (0.003, 0.01, 0.03)


@dataclass(frozen=True)
class Experiment:
    """Tasks x models x seeds. `lineups` has each task's models, since histories and controls depend on the data."""

    tasks: tuple[Task, ...]
    lineups: dict[str, tuple[ModelSpec, ...]]
    protocol: Protocol

    @classmethod
    def plan(
        cls, data: Source, test: Source | None, models: Models, shared: Mapping[str, Any], protocol: Protocol
    ) -> Self:
        """An experiment on one task."""
        train, held_out = train_and_test(data, test)
        specs = model_specs(models, shared, {}, {})
        files = tuple(Path(source).expanduser() for source in (data, test) if isinstance(source, str | os.PathLike))
        task = Task(train.name, train, held_out, files=tuple(filter(os.path.exists, files)))
        return cls.of([task], specs, protocol, search=protocol.controls)

    @classmethod
    def of(cls, tasks: Sequence[Task], models: Sequence[ModelSpec], protocol: Protocol, *, search: bool) -> Self:
        """Build each model once for each task, so that a mistake costs no training.

        `search` says whether to search learning rates where neither the protocol nor a model settles that.
        """
        require_few(len(tasks) * len(models) * protocol.seeds)
        _require_distinct("task", (task.name for task in tasks))
        protocol = protocol.model_copy(update={"learning_rates": _learning_rates(protocol, tasks, models, search)})
        lineups = {task.name: _lineup(task, models, protocol.controls) for task in tasks}
        require_few(sum(map(len, lineups.values())) * protocol.seeds)
        led = tuple(replace(task, lead=max(_history(spec, task) for spec in lineups[task.name])) for task in tasks)
        return cls(led, lineups, protocol)

    @property
    def models(self) -> tuple[ModelSpec, ...]:
        """One for each name, with the controls."""
        return tuple({spec.name: spec for lineup in self.lineups.values() for spec in lineup}.values())

    @property
    def seeds(self) -> tuple[int, ...]:
        return tuple(range(self.protocol.seeds))

    @property
    def runs(self) -> list[Run]:
        return [
            Run(task, model, seed, self.protocol)
            for task in self.tasks
            for model, seed in product(self.lineups[task.name], self.seeds)
        ]

    @property
    def pairs(self) -> list[tuple[str, str]]:
        """The names (model, baseline) to compare.

        Each model that isn't classical meets the classical ones with the same swept values, and its own controls.
        Where the listed models are all of one kind, they meet each other instead of the classical ones.
        """
        models = self.models
        listed = [spec for spec in models if not spec.control_of]
        classical = [spec for spec in listed if spec.family == "classical"]
        others = [spec for spec in listed if spec.family != "classical"]
        candidates = list(product(others, classical)) or [(b, a) for a, b in combinations(listed, 2)]
        alike = [(a, b) for a, b in candidates if all(b.swept.get(key, x) == x for key, x in a.swept.items())]
        controls = [(spec.control_of, spec.name) for spec in models if spec.control_of]
        return [(a.name, b.name) for a, b in alike or candidates] + controls

    def run(self, out: Path | None = None) -> list[Record]:
        """The records of all runs in the order of `runs`, then those of the trivial predictors.

        With `out`, finished runs are kept in its folder `runs`, and those that are already there aren't repeated.
        """
        return run_experiments([self], out)[0]


def run_experiments(experiments: Sequence[Experiment], out: Path | None = None) -> list[list[Record]]:
    """What `Experiment.run` gives for each, from one set of workers, which the first one's protocol chooses."""
    # These come first because they take no time, and refuse test data that can't be scored.
    trivial = [[record for task in each.tasks for record in score_trivial(task, each.protocol)] for each in experiments]
    runs = [each.runs for each in experiments]
    store = None if out is None else Store(out / "runs")
    finished = iter(_finish([run for own in runs for run in own], experiments[0].protocol, store))
    trained = [[record for _ in own for record in next(finished)] for own in runs]
    if all(record["error"] for records in trained for record in records):
        raise QSWMError("Every run failed. {model}: {error}".format(**trained[0][0]))
    return [ours + theirs for ours, theirs in zip(trained, trivial, strict=True)]


def _finish(runs: Sequence[Run], protocol: Protocol, store: Store | None) -> list[list[Record]]:
    def announce(line: str) -> None:
        if protocol.progress:
            print(line if line.isprintable() else repr(line), file=sys.stderr, flush=True)

    if store:
        store.folder.mkdir(parents=True, exist_ok=True)  # a path that can't be made fails before the training
    finished = [(store and store.load(run)) or [] for run in runs]
    missing = sorted((index for index, records in enumerate(finished) if not records), key=lambda i: -_work(runs[i]))
    announce(f"{len(runs)} run(s): {len(runs) - len(missing)} stored, {len(missing)} to train")
    with closing(execute_all([runs[index] for index in missing], protocol.workers, protocol.scheduler)) as results:
        for count, (position, records) in enumerate(results, 1):
            run, first = runs[missing[position]], records[0]
            finished[missing[position]] = records
            if store:
                store.save(run, records)
            seconds = first["scores"].get("search_seconds", first["scores"].get("fit_seconds"))
            outcome = "failed" if first["error"] else f"trained in {seconds:.1f} s"
            announce(f"[{count}/{len(missing)}] {run.model.name} on {run.task.name}, seed {run.seed}: {outcome}")
    return finished


def _work(run: Run) -> float:
    """A rough measure of a run's length. The longest start first, so that none is left to run alone at the end."""
    training, train = run.model.training, run.task.train
    windows = min(int(train.lengths.sum()), len(train) * (training.get("windows") or math.inf))
    passes = windows * training["epochs"] if training.get("epochs") else 1e6
    return passes * len(run.learning_rates) * (3 if run.model.family in ("hybrid", "native") else 1)


def model_specs(
    models: Models, shared: Mapping[str, Any], sweep: Mapping[str, Any], backends: Mapping[str, type]
) -> list[ModelSpec]:
    """The listed models over the `shared` settings and `sweep`. `backends` has classes for further backend names."""
    listed = [models] if isinstance(models, str | Mapping) else models
    if not isinstance(listed, Sequence) or not listed:
        raise QSWMError(f"models must be a list of one model or more, not {models!r}.")
    given = {key: value for key, value in shared.items() if value is not None}
    specs: list[ModelSpec] = []
    for model in listed:
        specs += [_resolved(spec, backends) for spec in ModelSpec.expand(model, given, sweep)]
        require_few(len(specs))
    return specs


def _resolved(spec: ModelSpec, backends: Mapping[str, type]) -> ModelSpec:
    backend = source = spec.settings["backend"]
    if isinstance(backend, str):
        if backend not in (names := [*BACKENDS, *backends]):
            raise unknown("backend", backend, names)
        source = backends.get(backend) or backend_class(backend)
        backend = backends.get(backend, backend)
    also = ["backend", "name", "sweep", *Architecture.model_fields, *Training.model_fields]
    given = [key for key, value in spec.settings.items() if value is not None]
    require_known(given, source if isinstance(source, type) else None, also=also)
    return replace(spec, settings=spec.settings | {"backend": backend})


def _learning_rates(
    protocol: Protocol, tasks: Sequence[Task], models: Sequence[ModelSpec], search: bool
) -> tuple[float, ...] | None:
    asked = protocol.learning_rates or (SEARCHED_RATES if protocol.search else None)
    fixed = any("learning_rate" in spec.training for spec in models)
    if asked and fixed:
        raise QSWMError("A search tries the same rates for every model, so give learning_rate or a search, not both.")
    if asked and protocol.search is False:
        raise QSWMError("learning_rates are the rates of a search, so they can't go with search = false.")
    rates = asked or (SEARCHED_RATES if search and protocol.search is None and not fixed else None)
    if rates and len(rates) > 1 and not protocol.validation and any(task.validation is None for task in tasks):
        raise QSWMError("Learning rates are chosen on validation data. Give validation above 0, or one learning_rate.")
    return rates


def _require_distinct(kind: str, names: Iterable[str]) -> None:
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise QSWMError(f"Two {kind}s would be called {name!r}. List each once, or give it another name.")


def _lineup(task: Task, models: Sequence[ModelSpec], controls: bool) -> tuple[ModelSpec, ...]:
    lineup = []
    for model in models:
        history = model.settings.get("history") or default_history(task.train)
        lineup.append(spec := replace(model, settings=model.settings | {"history": history}))
        if controls:
            for label, settings in controls_for(dict(spec.settings), task.train).items():
                lineup.append(spec.control(label, {"history": history} | settings))
    _require_distinct("row", [*(spec.name for spec in lineup), *TRIVIAL])
    return tuple(lineup)


def _history(spec: ModelSpec, task: Task) -> int:
    """The window of the model as built for this task, which it is thereby shown to fit."""
    model = QSWM(**spec.settings, observation_space=task.train.observation_space, action_space=task.train.action_space)
    if task.validation is not None:
        model.conformed(task.validation)
    return model.history
