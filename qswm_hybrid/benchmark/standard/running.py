"""`suite`: from the preset to a map and a report."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from qswm_hybrid.benchmark.running.experiment import announce, listed, run_experiments
from qswm_hybrid.benchmark.running.outputs import write_report
from qswm_hybrid.benchmark.running.specs import Models
from qswm_hybrid.benchmark.standard.preset import plan, read_preset
from qswm_hybrid.benchmark.standard.standings import standings


class Outcome(NamedTuple):
    """What the suite found.

    Attributes:
        map: a row for each task and family, with its `standing` against the best classical `rival`,
            both scores, the `ingredients` that were shown to help, and the `verdict` in full.
        results: every score of every run, as `compare` gives them.
        notes: on the files that weren't found, and the tasks that a model of yours can't take.
    """

    map: pd.DataFrame
    results: pd.DataFrame
    notes: list[str]


def suite(
    out: str | os.PathLike[str] | None = None,
    *,
    quick: bool = False,
    tasks: Sequence[str] | None = None,
    seeds: int | None = None,
    data: str | os.PathLike[str] | None = None,
    models: Models | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: bool = True,
) -> Outcome:
    """Run the standard tasks, and say where each quantum family wins, ties or loses against
    classical models.

    Args:
        out: a folder for results.csv, report.html and each finished run. Runs that it holds aren't
            repeated.
        quick: three tasks and three seeds, with less training, in a few minutes.
        tasks: the only tasks to run, by their names on the map. The sweeps are left out.
        seeds: how many times each model of the map is trained. By default 8, or 5 on most recorded
            data.
        data: a folder to search for recorded systems and processors, which are then added.
        models: models of your own, written as for `compare`. Each gets a column of the map.
        workers: processes of one thread each; by default one a core.
        scheduler: the address of a Dask scheduler, whose workers then do the runs.
        progress: whether to print the notes on standard error at the start, and a line as each run
            ends.
    """
    folder, recorded = (None if path is None else Path(path).expanduser() for path in (out, data))
    own = [] if models is None else listed(models)
    preset = read_preset(quick, tasks, seeds)
    planned = plan(preset, recorded, own, workers=workers, scheduler=scheduler, progress=progress)
    experiments = [each.experiment for each in (*planned.entries, *planned.sweeps)]
    for note in planned.notes:
        announce(note, progress)
    _, table = run_experiments(experiments, folder, judge_horizons=False)
    cells = standings(planned.entries, table)
    if folder is not None:
        from qswm_hybrid.benchmark.report.page import page  # matplotlib is slow to import
        from qswm_hybrid.benchmark.standard.sections import sections

        write_report(folder, page("The standard suite", sections(planned, table, cells)))
    return Outcome(cells, table, planned.notes)
