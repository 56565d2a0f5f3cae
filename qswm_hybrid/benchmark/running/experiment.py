"""An experiment: every model on every task with every seed, checked before anything trains."""

import sys
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

import pandas as pd

from qswm_hybrid.benchmark.results import failures, tabulate
from qswm_hybrid.benchmark.running.runner import execute_all
from qswm_hybrid.benchmark.running.runs import UNTRAINED, Result, Run, Task, score_untrained
from qswm_hybrid.benchmark.running.specs import Models, ModelSpec, Protocol, Source, require_few
from qswm_hybrid.benchmark.running.store import RESULTS, load_run, require_output_folder, save_run
from qswm_hybrid.benchmark.tasks.choice import loaded, task_of
from qswm_hybrid.benchmark.verdict import Pairs
from qswm_hybrid.support.errors import QSWMError
from qswm_hybrid.support.files import write_atomically
from qswm_hybrid.support.hardware import torch_device
from qswm_hybrid.support.spreadsheet import to_csv

DEFAULT_TASK = "eca:rule=30"
SEARCHED_RATES = (0.003, 0.01, 0.03)


@dataclass(frozen=True)
class Experiment:
    """Tasks x models x seeds.

    `lineups` has each task's models, since histories and controls depend on the data.

    `rates_asked` is whether the user asked for the protocol's learning rates, rather than got them
    by default.
    """

    tasks: tuple[Task, ...]
    lineups: dict[str, tuple[ModelSpec, ...]]
    protocol: Protocol
    rates_asked: bool = True

    @classmethod
    def plan(
        cls,
        data: Source,
        test: Source | None,
        models: Models | None,
        shared: Mapping[str, Any],
        protocol: Protocol,
    ) -> Self:
        """An experiment on one task."""
        train, local = loaded(data), any_radius(models, shared, {})
        held_out = None if test is None else loaded(test, train, local=local)
        task = task_of(train.name, train, held_out, None, {})
        return cls.of(
            [task], model_specs(task, models, shared, {}, {}), protocol, search=protocol.controls
        )

    @classmethod
    def of(
        cls, tasks: Sequence[Task], models: Sequence[ModelSpec], protocol: Protocol, *, search: bool
    ) -> Self:
        """Build each model once for each task, so that a mistake costs no training.

        `search` says whether to search learning rates where neither the protocol nor a model
        settles that.
        """
        if not protocol.scheduler:
            torch_device(protocol.device)
        require_few(len(tasks) * len(models) * protocol.seeds)
        _require_distinct("task", (task.name for task in tasks))
        if len(kinds := sorted({task.holds for task in tasks})) > 1:
            raise QSWMError(
                f"The tasks hold {' and '.join(kinds)}, which no model fits both of. Compare them "
                "apart."
            )
        asked = bool(protocol.learning_rates or protocol.search)
        rates = _learning_rates(protocol, models, search and tasks[0].has_learning_rates)
        protocol = protocol.model_copy(update={"learning_rates": rates})
        lineups = {task.name: task.lineup(models, protocol.controls) for task in tasks}
        for lineup in lineups.values():
            _require_distinct("row", [*(spec.name for spec in lineup), *UNTRAINED])
        require_few(sum(map(len, lineups.values())) * protocol.seeds)
        prepared = tuple(task.prepared(lineups[task.name], protocol) for task in tasks)
        return cls(prepared, lineups, protocol, asked)

    @property
    def models(self) -> tuple[ModelSpec, ...]:
        """One for each name, with the controls."""
        return tuple(
            {spec.name: spec for lineup in self.lineups.values() for spec in lineup}.values()
        )

    @cached_property
    def runs(self) -> list[Run]:
        """A fit that searches settings of its own gets no search of learning rates unasked."""
        plain, runs = self.protocol.model_copy(update={"learning_rates": None}), []
        for task in self.tasks:
            for model in self.lineups[task.name]:
                unasked = self.protocol.learning_rates and not self.rates_asked
                protocol = plain if unasked and task.searches_itself(model) else self.protocol
                runs += [Run(task, model, seed, protocol) for seed in range(protocol.seeds)]
        return runs

    @property
    def pairs(self) -> list[tuple[str, str]]:
        """The names (model, baseline) to compare."""
        return list(dict.fromkeys(pair for task in self.tasks for pair in task.pairs(self.models)))


def run_experiments(
    experiments: Sequence[Experiment], out: Path | None = None, pairs: Pairs | None = None
) -> tuple[list[Result], pd.DataFrame]:
    """Do all the runs, and give their results, then those of the untrained rows, and the table.

    Args:
        experiments: they share one set of workers, which the first one's protocol chooses.
        out: a folder for results.csv and the finished runs. Those that it holds aren't repeated.
        pairs: the names (model, baseline) that the table's verdicts compare.
    """
    untrained = begin(experiments, out)
    results = finish([run for each in experiments for run in each.runs], out)
    return results + untrained, conclude(experiments, results, untrained, out, pairs)


def begin(experiments: Sequence[Experiment], out: Path | None) -> list[Result]:
    """Score the untrained rows. Before any training, that refuses what can't be scored or kept."""
    if out is not None:
        require_output_folder(out)
    tasks = [(task, each.protocol) for each in experiments for task in each.tasks]
    return [result for task, protocol in tasks for result in score_untrained(task, protocol)]


def finish(runs: Sequence[Run], out: Path | None) -> list[Result]:
    """Give the runs' results in order, and train only those that `out` doesn't hold."""
    protocol = runs[0].protocol
    tell = partial(announce, progress=protocol.progress)
    finished = [load_run(out, run) if out else [] for run in runs]
    missing = [index for index, results in enumerate(finished) if not results]
    # so that no long run is left alone at the end
    missing.sort(key=lambda index: -runs[index].task.work(runs[index]))
    tell(f"{len(runs)} run(s): {len(runs) - len(missing)} stored, {len(missing)} to train")
    executed = execute_all([runs[index] for index in missing], protocol.workers, protocol.scheduler)
    try:
        with closing(executed):
            for count, (position, results) in enumerate(executed, 1):
                run, scores = runs[missing[position]], results[0]["scores"]
                finished[missing[position]] = results
                if out:
                    save_run(out, run, results)
                seconds = scores.get("search_seconds", scores.get("fit_seconds"))
                outcome = "failed" if results[0]["error"] else f"trained in {seconds:.1f} s"
                which = f"{run.model.name} on {run.task.name}, seed {run.seed}"
                tell(f"[{count}/{len(missing)}] {which}: {outcome}")
    except KeyboardInterrupt:
        if out:
            tell(f"Interrupted. Start it again to go on from the finished runs in {out}.")
        raise
    return [result for results in finished for result in results]


def conclude(
    experiments: Sequence[Experiment],
    trained: list[Result],
    untrained: list[Result],
    out: Path | None,
    pairs: Pairs | None = None,
) -> pd.DataFrame:
    """Make the table, with the failed runs and each task's notes in its `attrs`.

    It is written to `out` before any report is made, so that a fault in drawing can't lose it.
    """
    if all(result["error"] for result in trained):
        raise QSWMError("Every run failed. {model}: {error}".format(**trained[0]))
    table = tabulate(trained + untrained, pairs)
    table.attrs["failures"] = failures(trained)
    table.attrs["notes"] = {
        task.name: [*task.notes, *table.attrs["notes"].get(task.name, ())]
        for each in experiments
        for task in each.tasks
    }
    if out is not None:
        write_atomically(out / RESULTS, to_csv(table))
    return table


def announce(line: str, progress: bool) -> None:
    """Print a line of progress, if that is wanted."""
    if progress:
        print(line if line.isprintable() else repr(line), file=sys.stderr, flush=True)


def model_specs(
    task: Task,
    models: Models | None,
    shared: Mapping[str, Any],
    sweep: Mapping[str, Any],
    backends: Mapping[str, type],
) -> list[ModelSpec]:
    """The listed models, or the task's own, over the `shared` settings and `sweep`.

    See `Task.resolved`.
    """
    given = {key: value for key, value in shared.items() if value is not None}
    models = task.default_models([*given, *sweep]) if models is None else models
    specs: list[ModelSpec] = []
    for model in listed(models):
        specs += [task.resolved(spec, backends) for spec in ModelSpec.expand(model, given, sweep)]
        require_few(len(specs))
    return specs


def any_radius(models: Models | None, shared: Mapping[str, Any], sweep: Mapping[str, Any]) -> bool:
    """Whether some model has a radius, so that a held-out table is to be read with all of its own
    cells.
    """
    given = {} if shared.get("radius") is None else {"radius": shared["radius"]}
    stand_ins = ["classical"] if models is None else listed(models)
    specs = (spec for model in stand_ins for spec in ModelSpec.expand(model, given, sweep))
    return any(spec.settings.get("radius") is not None for spec in specs)


def listed(models: Models) -> Models:
    """One model or several, as a list."""
    several = [models] if isinstance(models, str | Mapping) else models
    if not isinstance(several, Sequence) or not several:
        raise QSWMError(f"models must be a list of one model or more, not {models!r}.")
    return several


def _learning_rates(
    protocol: Protocol, models: Sequence[ModelSpec], search: bool
) -> tuple[float, ...] | None:
    asked = protocol.learning_rates or (SEARCHED_RATES if protocol.search else None)
    fixed = any("learning_rate" in spec.training for spec in models)
    if asked and fixed:
        raise QSWMError(
            "A search tries the same rates for every model, so give learning_rate or a search, "
            "not both."
        )
    if asked and protocol.search is False:
        raise QSWMError(
            "learning_rates are the rates of a search, so they can't go with search = false."
        )
    return asked or (SEARCHED_RATES if search and protocol.search is None and not fixed else None)


def _require_distinct(kind: str, names: Iterable[str]) -> None:
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise QSWMError(
            f"Two {kind}s would be called {name!r}. List each once, or give it another name."
        )
