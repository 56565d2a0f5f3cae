"""`compare`: the main job, from data to a table and a report."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from qswm_hybrid.benchmark.experiment import DEFAULT_MODELS, DEFAULT_TASK, Experiment, Protocol
from qswm_hybrid.benchmark.results import failures, tabulate
from qswm_hybrid.benchmark.specs import Source
from qswm_hybrid.benchmark.spreadsheet import to_csv
from qswm_hybrid.files import write_atomically


def compare(
    data: Source = DEFAULT_TASK,
    models: Sequence[str | Mapping[str, Any]] = DEFAULT_MODELS,
    seeds: int = 3,
    test: Source | None = None,
    *,
    out: str | os.PathLike[str] | None = None,
    validation: float | None = 0.1,
    workers: int | None = None,
    progress: bool = True,
    **settings: Any,
) -> pd.DataFrame:
    """Train each model on the same data with the same budget, and score it beside the trivial predictors.

    Args:
        data: trajectories, or anything that `load_data` reads.
        models: each a backend's name, "backend:key=value,...", or a dict of settings with a `backend` and perhaps a
            `name`. The keys are those of `QSWM` and of `fit`.
        seeds: how many times each model is trained, with seeds 0, 1, ...
        test: the data to score on. By default the last fifth of `data`, which is then left out of training.
        out: a folder to write results.csv and report.html to.
        validation: the share of the training data that chooses each model's best weights.
        workers: processes of one thread each; by default one a core. 1 stays in this process, with the same scores.
        progress: whether to print a line on standard error as each run ends.
        **settings: settings for every model that doesn't give its own, such as `epochs`, `history` or `dim`.

    Returns:
        One row a score, with the columns task, model, seed, metric, horizon and value. A run that fails has the one
        metric `failed`, and its message is in `attrs["failures"]`. If all fail, `QSWMError` is raised.

    >>> results = compare("eca:cells=8,episodes=20", ["complex:dim=4"], seeds=1, epochs=1, progress=False)
    >>> list(results["model"].unique())
    ['complex:dim=4', 'last value', 'constant']
    """
    protocol = Protocol(seeds=seeds, validation=validation, workers=workers, progress=progress)
    experiment = Experiment.plan(data, test, models, settings, protocol)
    folder = None if out is None else Path(out).expanduser()
    if folder is not None:
        folder.mkdir(parents=True, exist_ok=True)  # a path that can't be made fails now, and not after the training
    records = experiment.run()
    table = tabulate(records)
    table.attrs["failures"] = failures(records)
    if folder is not None:
        from qswm_hybrid.benchmark.report import render  # matplotlib is slow to import

        write_atomically(folder / "results.csv", to_csv(table))
        write_atomically(folder / "report.html", render(experiment, records).encode())
    return table
