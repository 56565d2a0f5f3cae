"""`suite`: from the preset to a map and a report."""

import os
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from qswm_hybrid.benchmark.experiment import listed, run_experiments
from qswm_hybrid.benchmark.outputs import REPORT, RESULTS
from qswm_hybrid.benchmark.results import failures, tabulate
from qswm_hybrid.benchmark.specs import Models
from qswm_hybrid.benchmark.spreadsheet import to_csv
from qswm_hybrid.benchmark.standard.preset import plan, read_preset
from qswm_hybrid.benchmark.standard.standings import standings
from qswm_hybrid.support.files import write_atomically


class Outcome(NamedTuple):
    """What the suite found.

    Attributes:
        map: a row for each task and family, with its `standing` against the best classical `rival`, both scores, the
            `ingredients` that were shown to help, and the `verdict` in full.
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
    data: str | os.PathLike[str] | None = None,
    models: Models | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: bool = True,
) -> Outcome:
    """Run the standard tasks, and say where each quantum family wins, ties or loses against classical models.

    Args:
        out: a folder for results.csv, report.html and each finished run. Runs that it holds aren't repeated.
        quick: three tasks and three seeds, in about two minutes.
        data: a folder to search for recorded systems and processors, which are then added.
        models: models of your own, written as for `compare`. Each gets a column of the map.
        workers: processes of one thread each; by default one a core.
        scheduler: the address of a Dask scheduler, whose workers then do the runs.
        progress: whether to print a line on standard error as each run ends.
    """
    folder, recorded = (None if path is None else Path(path).expanduser() for path in (out, data))
    own = [] if models is None else listed(models)
    planned = plan(read_preset(quick), recorded, own, workers=workers, scheduler=scheduler, progress=progress)
    experiments = [*(entry.experiment for entry in planned.entries), *filter(None, [planned.memory])]
    records = [record for each in run_experiments(experiments, folder) for record in each]
    table = tabulate(records)
    table.attrs["failures"] = failures(records)
    table.attrs["notes"] = {task.name: task.notes for each in experiments for task in each.tasks}
    cells = standings(planned.entries, table)
    if folder is not None:
        from qswm_hybrid.benchmark.page import page  # matplotlib is slow to import
        from qswm_hybrid.benchmark.standard.sections import sections

        write_atomically(folder / RESULTS, to_csv(table))
        write_atomically(folder / REPORT, page("The standard suite", sections(planned, table, cells)).encode())
    return Outcome(cells, table, [*planned.absent, *(note for entry in planned.entries for note in entry.notes)])
