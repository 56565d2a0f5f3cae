"""`suite`: from the preset to a map and a report."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from qswm_hybrid.benchmark.analysis.scores import ASKED
from qswm_hybrid.benchmark.analysis.sequential import FIRST_LOOK, OPEN, looks
from qswm_hybrid.benchmark.running.experiment import announce, begin, conclude, finish, listed
from qswm_hybrid.benchmark.running.runs import Result, Run
from qswm_hybrid.benchmark.running.specs import Models
from qswm_hybrid.benchmark.standard.preset import Entry, plan, read_preset
from qswm_hybrid.benchmark.standard.standings import standings


class Outcome(NamedTuple):
    """What the suite found.

    Attributes:
        map: a row for each task and family, with its `standing` against the best classical `rival`
            and both median scores. `difference` has the interval `low` to `high`, and is a ratio
            where `scale` says so. Then come the `seeds`, in how many the model is `ahead`, how many
            were `lost`, whether the error `wanders`, the `ingredients` that were shown to help, and
            the `verdict` in words.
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
            repeated. Both files are written again whenever seeds have been added to the map.
        quick: three tasks and three seeds, with less training, in a few minutes.
        tasks: the only tasks to run, by their names on the map. The sweeps are left out.
        seeds: the most seeds that a cell of the map gets before it is left undecided. By default
            16, or 8 on most recorded data.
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
    experiments = [entry.experiment for entry in planned.entries]
    experiments += [sweep.experiment for sweep in planned.sweeps]
    for note in planned.notes:
        announce(note, progress)
    untrained, trained = _unasked(begin(experiments, folder)), list[Result]()
    runs = [
        run for each in planned.entries for run in each.experiment.runs if run.seed < FIRST_LOOK
    ]
    runs += [run for sweep in planned.sweeps for run in sweep.experiment.runs]
    while runs:
        trained += _unasked(finish(runs, folder))
        seen = {(result["task"], result["seed"]) for result in trained}
        beside = [result for result in untrained if (result["task"], result["seed"]) in seen]
        table = conclude(experiments, trained, beside, folder)
        cells = standings(planned.entries, table)
        if folder is not None:
            from qswm_hybrid.benchmark.standard.sections import report  # it imports matplotlib

            report(folder, planned, trained + beside, cells)
        announce(f"{sum(cells['standing'] == OPEN)} of {len(cells)} cells are undecided.", progress)
        runs = [run for entry in planned.entries for run in _further_runs(entry, cells, table)]
    return Outcome(cells, table, planned.notes)


def _unasked(results: list[Result]) -> list[Result]:
    """The preset's `horizons` say only what to show, so each task keeps its usual metric."""
    for result in results:
        scores = result["scores"].items()
        result["scores"] = {name: x for name, x in scores if not name.startswith(f"{ASKED}@")}
    return results


def _further_runs(entry: Entry, cells: pd.DataFrame, table: pd.DataFrame) -> list[Run]:
    """The runs that take a task's undecided cells, and its rivals, to their next look."""
    budget, wanted = entry.experiment.protocol.seeds, dict[str, int]()
    for cell in cells[cells["task"] == entry.name].itertuples():
        if cell.standing == OPEN and cell.seeds < budget and not cell.wanders:
            look = next(seeds for seeds in looks(budget) if seeds > cell.seeds)
            wanted |= {row: max(look, wanted.get(row, 0)) for row in (cell.model, *entry.rivals)}
    done = table[table["task"] == entry.name].groupby("model")["seed"].nunique()
    runs = entry.experiment.runs
    return [run for run in runs if done[run.model.name] <= run.seed < wanted.get(run.model.name, 0)]
