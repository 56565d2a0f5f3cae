"""The suite's report."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import pandas as pd

from qswm_hybrid.benchmark.analysis.scores import COSTS
from qswm_hybrid.benchmark.analysis.summary import summarise
from qswm_hybrid.benchmark.ingredients import findings
from qswm_hybrid.benchmark.report.names import ShortNames
from qswm_hybrid.benchmark.report.page import Section, write_report
from qswm_hybrid.benchmark.report.sweep_sections import sweep_sections, task_sweep_sections
from qswm_hybrid.benchmark.report.task_sections import rollout_sections
from qswm_hybrid.benchmark.results import failures, notes_on, tabulate
from qswm_hybrid.benchmark.running.runs import Result
from qswm_hybrid.benchmark.standard.chart import chart
from qswm_hybrid.benchmark.standard.preset import NOISY, Entry, Plan, Sweep
from qswm_hybrid.benchmark.standard.standings import FACTOR, MARGIN, RETURN_MARGIN, sentence

_MAP = (
    "Each cell sets one family's model against the best classical model on that task, seed by "
    "seed. Seeds are added to a cell until it is decided or its budget is spent, and the intervals "
    "allow for that. A win is also corrected for the number of cells. A tie's whole interval lies "
    f"within a factor of {FACTOR} for an error, within {MARGIN} for an accuracy or nll, and for a "
    f"return within {RETURN_MARGIN:.0%} of the rival's gain over random actions. A score is the "
    "median over seeds, and a difference is a trimmed mean, so both describe a typical run."
)
_NOISY = " The {name} is trained and scored with {shots:,} shots and depolarising noise of {noise}."
_LEFT_OUT = {"score", *COSTS} - {"parameters", "fit_seconds", "qubits"}  # so that a table fits


def _sweep(sweep: Sweep, results: Sequence[Result]) -> Section:
    own = [result for result in results if result["task"] in sweep.experiment.lineups]
    names, tasks = ShortNames(own), sweep.experiment.tasks
    table, models = tabulate(names.results), names.specs(sweep.experiment.models)
    drawn = next(
        task_sweep_sections(tasks, table) if tasks[0].swept else sweep_sections(models, table)
    )
    return replace(drawn, title=sweep.name, text=f"{sweep.about} {names.key} {drawn.text}")


def _task(entry: Entry, results: Sequence[Result], cells: pd.DataFrame) -> Iterator[Section]:
    """Yield a task's verdicts over its forecasts, and then its scores."""
    names, (task,) = ShortNames(results), entry.experiment.tasks
    table = tabulate(names.results)
    cells = cells.assign(model=cells["model"].map(names), rival=cells["rival"].map(names))
    rows, pairs = entry.controlled(table)
    sentences = [sentence(cell) for cell in cells.itertuples()]
    sentences += findings(rows, names.pairs(pairs))
    notes = ["{model}, seed {seed}, failed: {error}".format(**run) for run in failures(results)]
    notes += [*notes_on(table, task.name), *task.notes, *entry.notes]
    yield Section(entry.name, f"{entry.about} {names.key}", sentences=sentences, notes=notes)
    on_map = {*cells["model"], *cells["rival"]}
    pictured = [result for result in names.results if result["model"] in on_map]
    yield from (replace(section, title="") for section in rollout_sections(task, pictured))
    summary = summarise(table).drop(columns=list(_LEFT_OUT), errors="ignore")
    summary.insert(1, "seeds", summary["model"].map(table.groupby("model")["seed"].nunique()))
    yield Section("", "Mean ± standard deviation over each model's seeds.", summary, numeric=True)


def report(folder: Path, plan: Plan, results: Sequence[Result], cells: pd.DataFrame) -> None:
    """Write the page: the map, the sweeps, each task, and the tasks that were left out."""
    noisy = _NOISY.format(name=NOISY, **plan.device) if NOISY in set(cells["family"]) else ""
    title = "Where a quantum latent wins, ties or loses"
    sections = [Section(title, _MAP + noisy, figure=partial(chart, cells))]
    sections += [_sweep(sweep, results) for sweep in plan.sweeps]
    for entry in plan.entries:
        own = [result for result in results if result["task"] == entry.name]
        sections += _task(entry, own, cells[cells["task"] == entry.name])
    if plan.absent:
        text = "These need files that weren't found."
        sections.append(Section("Tasks that were left out", text, notes=plan.absent))
    write_report(folder, "The standard suite", sections)
