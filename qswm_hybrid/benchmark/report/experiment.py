"""The report of an experiment: its verdicts, and then each task's sections."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import pandas as pd

from qswm_hybrid.benchmark import ingredients
from qswm_hybrid.benchmark.report import figures
from qswm_hybrid.benchmark.report.names import ShortNames
from qswm_hybrid.benchmark.report.page import Section, write_report
from qswm_hybrid.benchmark.report.sweep_sections import task_sweep_sections
from qswm_hybrid.benchmark.report.task_sections import rollout_sections, score_sections
from qswm_hybrid.benchmark.results import notes_on, tabulate
from qswm_hybrid.benchmark.running.experiment import Experiment
from qswm_hybrid.benchmark.running.runs import Result
from qswm_hybrid.benchmark.running.specs import CONTROL
from qswm_hybrid.benchmark.verdict import EXPLANATION, as_text, verdicts

_VERDICT = 'Under "Differences", each task has the size and the interval of these comparisons.'
_CLAUSES = (
    ("better", "is better than"),
    ("worse", "is worse than"),
    ("equal", "is about equal to"),
    ("no difference shown", "was not shown to differ from"),
    ("no verdict", "has no verdict against"),
)
_METRICS = {
    "accuracy": "accuracy",
    "nll": "surprise at the truth",
    "nrmse": "error",
    "rmse": "error",
}


def _in_words(score: str) -> str:
    """Say what a score such as nrmse@10 measures."""
    metric, _, horizon = score.partition("@")
    if metric not in _METRICS:
        return score
    reach = {"": "", "free": " over a free run"}.get(horizon, f" {horizon} steps ahead")
    words = _METRICS[metric] + reach
    return words if words == score else f"{words} ({score})"


def verdict_sentences(found: pd.DataFrame) -> list[str]:
    """A sentence on each model, for each task and metric of these `verdicts`."""
    several, sentences = found["task"].nunique() > 1, []
    for (task, metric, model), own in found.groupby(["task", "metric", "model"], sort=False):
        baselines = own["baseline"].str.replace(f"{model}{CONTROL}", "the control ", regex=False)
        named = {
            words: baselines[own["verdict"].str.startswith(start)] for start, words in _CLAUSES
        }
        clauses = [f"{words} {_and(list(rows))}" for words, rows in named.items() if len(rows)]
        opening = f"By {_in_words(metric)}{f' on {task}' * several}"
        sentences.append(f"{opening}, {model} {'. It '.join(clauses)}.")
    return sentences


def _and(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def differences(found: pd.DataFrame, count: int) -> Section:
    """One task's `verdicts`, as a picture and a table. The whole experiment has `count` of them."""
    text = f"The experiment has {count} comparison{'s' * (count > 1)}. {EXPLANATION}"
    figure = partial(figures.intervals, found)
    return Section("Differences", text, as_text(found).drop(columns="task"), figure=figure)


def _sections(experiment: Experiment, names: ShortNames) -> Iterator[Section]:
    tasks, table = experiment.tasks, tabulate(names.results, names.pairs(experiment.pairs))
    if shown := ingredients.findings(table):
        yield Section("What the controls show", ingredients.EXPLANATION, sentences=shown)
    found, several = verdicts(table), len(tasks) > 1
    notes = [
        f"{task.name}: " * several + note
        for task in tasks
        for note in (*notes_on(table, task.name), *task.notes)
    ]
    text = _VERDICT if len(found) else "There is no pair of models to compare."
    yield Section("Verdict", text, sentences=verdict_sentences(found), notes=notes)
    yield from task_sweep_sections(tasks, table)
    for task in tasks:
        own = [result for result in names.results if result["task"] == task.name]
        sections, judged = [*rollout_sections(task, own)], found[found["task"] == task.name]
        sections += [differences(judged, len(found))] if len(judged) else []
        models = names.specs(experiment.lineups[task.name])
        sections += score_sections(task, models, own, experiment.protocol)
        for section in sections:
            yield replace(section, title=f"{task.name}: " * several + section.title)


def report(folder: Path, experiment: Experiment, results: Sequence[Result]) -> None:
    """Write the page: the findings and verdicts, and then each task's forecasts and scores."""
    names, title = ShortNames(results), ", ".join(task.name for task in experiment.tasks)
    write_report(folder, title, _sections(experiment, names), names.key)
