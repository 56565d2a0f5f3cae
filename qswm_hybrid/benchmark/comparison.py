"""`compare`: the main job, from data to a table and a report."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from qswm_hybrid.benchmark.running.experiment import DEFAULT_TASK, Experiment, run_experiments
from qswm_hybrid.benchmark.running.experiment_file import is_experiment_file, read_experiment
from qswm_hybrid.benchmark.running.specs import Models, Protocol, Source
from qswm_hybrid.support.errors import QSWMError


def compare(
    data: Source = DEFAULT_TASK,
    models: Models | None = None,
    seeds: int | None = None,
    test: Source | None = None,
    *,
    out: str | os.PathLike[str] | None = None,
    controls: bool | None = None,
    search: bool | None = None,
    learning_rates: Sequence[float] | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: bool = True,
    **settings: Any,
) -> pd.DataFrame:
    """Train each model on the same data with the same budget, and score it beside the trivial
    predictors.

    Real values also get the rows `ridge` and `lifted ridge`, and `last season` where they have a
    season. Bits and categories get `count table`.

    Args:
        data: trajectories, counts, anything that `load_data` reads, or an experiment's .toml file,
            whose keys the other arguments override.
        models: each a backend's name, "backend:key=value,...", or a dict of settings with a
            `backend` and perhaps a `name` and a `sweep`. The keys are those of `QSWM` and of `fit`.
            By default classical, complex, density, pennylane and channel; for a task whose true
            model is known, instrument and hmm at dim 2, 4 and 8; for one with a goal, such as
            recall, gru, lstm, bilinear, complex, pennylane and channel; for counts, channel,
            unitary, depolarised and classical, whose one setting is `ideal`; for records, memory,
            memoryless, unitary and classical.
        seeds: how many times each model is trained, with seeds 0, 1, ... By default 3.
        test: the data to score on. By default the last fifth of `data`, which is then left out of
            training. Data that overlaps `data` is refused. For counts, each seed holds out its own
            fifth of the circuits, or takes its own share of `test`. For records it is by default
            the longest 30% of the durations, and each seed takes its own share.
        out: a folder for results.csv, report.html and each finished run. Runs that it holds aren't
            repeated, and files of those names that qswm didn't write are never replaced.
        controls: whether to add each quantum model's controls, as rows named "MODEL / CONTROL".
        search: whether each run tries the learning rates 0.003, 0.01 and 0.03, and keeps the best
            on validation data. By default yes with controls or an experiment file, unless a
            `learning_rate` is given, or the fit races settings of its own, as it does on real
            values without `epochs`.
        learning_rates: other rates to search.
        workers: processes of one thread each; by default one a core. 1 stays in this process, with
            the same scores.
        scheduler: the address of a Dask scheduler, whose workers then do the runs.
        progress: whether to print a line on standard error as each run ends.
        **settings: the other options of `Protocol`, such as `validation` and `horizons`, and
            settings for every model that doesn't give its own, such as `epochs`, `history` or
            `dim`.

    Returns:
        One row a score, with the columns task, model, seed, metric, horizon and value.
        A run that fails has the one metric `failed`, and its message is in `attrs["failures"]`.
        If all fail, `QSWMError` is raised. `attrs["pairs"]` has the (model, baseline) names that
        the verdicts are about, and `attrs["notes"]` has what to know about each task and its fits.

    >>> task = "eca:cells=8,episodes=20"
    >>> results = compare(task, ["complex:dim=4"], seeds=1, epochs=1, progress=False)
    >>> list(results["model"].unique())
    ['complex:dim=4', 'last value', 'constant', 'count table']
    """
    options: dict[str, Any] = {
        "models": models,
        "seeds": seeds,
        "controls": controls,
        "search": search,
        "learning_rates": learning_rates,
        "workers": workers,
        "scheduler": scheduler,
        "progress": progress,
    }
    given = {
        key: value
        for key, value in (options | settings).items()
        if value is not None or key == "validation"
    }
    experiment = _experiment(data, test, given)
    folder = None if out is None else Path(out).expanduser()
    results, table = run_experiments([experiment], folder, experiment.pairs)
    if folder is not None:
        from qswm_hybrid.benchmark.report.experiment import report  # matplotlib is slow to import

        report(folder, experiment, results)
    return table


def _experiment(data: Source, test: Source | None, given: dict[str, Any]) -> Experiment:
    if is_experiment_file(data):
        if test is not None:
            raise QSWMError("An experiment file names each task's test data, so it takes no test.")
        return read_experiment(str(data), **given)
    protocol = Protocol(**{key: given.pop(key) for key in Protocol.model_fields if key in given})
    return Experiment.plan(data, test, given.pop("models", None), given, protocol)
