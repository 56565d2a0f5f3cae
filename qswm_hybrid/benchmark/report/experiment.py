"""The report of an experiment: its verdicts, and then each task's sections."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import pandas as pd

from qswm_hybrid.benchmark import ingredients
from qswm_hybrid.benchmark.analysis.trivial import trivial_mark
from qswm_hybrid.benchmark.report import figures
from qswm_hybrid.benchmark.report.names import ShortNames
from qswm_hybrid.benchmark.report.page import Section, page
from qswm_hybrid.benchmark.report.sweep_sections import condition_sections, task_sweep_sections
from qswm_hybrid.benchmark.report.task_sections import task_sections
from qswm_hybrid.benchmark.results import tabulate
from qswm_hybrid.benchmark.running.experiment import Experiment
from qswm_hybrid.benchmark.running.runs import Result
from qswm_hybrid.benchmark.verdict import EXPLANATION, Pairs, as_text, verdicts

_CLAUSES = {
    "better": "is better than",
    "worse": "is worse than",
    "equal": "is equal, within the margin, to",
    "no difference shown": "was not shown to differ from",
    "no verdict": "has no verdict against",
}


def _sentences(found: pd.DataFrame) -> Iterator[str]:
    """Yield a sentence on each model, for each task and metric of these `verdicts`."""
    several = found["task"].nunique() > 1
    for (task, metric, model), own in found.groupby(["task", "metric", "model"], sort=False):
        clauses = []
        for verdict, clause in _CLAUSES.items():
            baselines = own.loc[own["verdict"].str.startswith(verdict), "baseline"]
            if len(baselines):
                named = baselines.str.replace(f"{model} / ", "its control ", regex=False)
                clauses.append(f"{clause} {', '.join(named)}")
        yield f"By {metric}{f' on {task}' * several}, {model} {'; and '.join(clauses)}."


def verdict_section(table: pd.DataFrame, pairs: Pairs | None = None) -> Section:
    """The verdicts on any number of tasks, with their intervals drawn and trivial tasks marked."""
    found = verdicts(table, pairs)
    marks = [
        f"{task}: {mark}"
        for task, rows in table.groupby("task", sort=False)
        if (mark := trivial_mark(rows))
    ]
    if found.empty:
        return Section("Verdict", "There is no pair of models to compare.", notes=marks)
    shown = as_text(found).drop(columns=["task"] * (table["task"].nunique() == 1))
    text = f"{len(found)} comparison{'s' * (len(found) > 1)}. {EXPLANATION}"
    figure, sentences = partial(figures.intervals, found), list(_sentences(found))
    return Section("Verdict", text, shown, figure=figure, sentences=sentences, notes=marks)


def render(experiment: Experiment, results: Sequence[Result], pairs: Pairs) -> str:
    """The page: what the controls show, the verdicts on `pairs`, and then each task."""
    names, tasks = ShortNames(results), experiment.tasks
    table, pairs = tabulate(names.results), names.pairs(pairs)
    verdict = verdict_section(table, pairs)
    notes = [f"{task.name}: {note}" for task in tasks for note in task.notes]
    sections = [replace(verdict, notes=[*verdict.notes, *notes])]
    if shown := ingredients.findings(table, pairs):
        controls = Section("What the controls show", ingredients.EXPLANATION, sentences=shown)
        sections.insert(0, controls)
    sections += task_sweep_sections(tasks, table)
    for task in tasks:
        own = [result for result in names.results if result["task"] == task.name]
        models = names.specs(experiment.lineups[task.name])
        conditions = condition_sections(experiment.protocol, models, tabulate(own))
        prefix = f"{task.name}: " * (len(tasks) > 1)
        for section in (*task_sections(task, models, own), *conditions):
            sections.append(replace(section, title=prefix + section.title))
    return page(", ".join(task.name for task in tasks), sections, names.key)
