"""The suite's report."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import pandas as pd

from qswm_hybrid.benchmark import ingredients
from qswm_hybrid.benchmark.analysis.headlines import headline, headline_scores
from qswm_hybrid.benchmark.analysis.summary import summarise
from qswm_hybrid.benchmark.report.page import Section
from qswm_hybrid.benchmark.report.sweep_sections import sweep_sections, task_sweep_sections
from qswm_hybrid.benchmark.results import notes_on
from qswm_hybrid.benchmark.running.specs import UNDER
from qswm_hybrid.benchmark.standard.chart import chart
from qswm_hybrid.benchmark.standard.preset import Entry, Plan
from qswm_hybrid.benchmark.standard.standings import DIRECTIONS, written

MAP = (
    "Each cell sets one family's model against the classical model with the best mean score on "
    "that task, paired by seed and with Holm's correction for the whole map. It ties where the "
    "whole interval is within 0.01 of accuracy or of nll, or 5% of another score. Otherwise it "
    "wins or loses where the difference is shown, and is undecided where these seeds show "
    "neither. An ingredient is named where the model was shown better than the control that "
    f"lacks it. {DIRECTIONS}"
)
_CONDITIONS = (
    "The trained circuit, scored again with 1,000 shots and with depolarising noise after each "
    "gate, on part of the test data. A free run is too long for shots, so a shorter horizon "
    "stands in for it. The inspired models are no circuits, and the native ones take noise only "
    "on Aer, which is slow."
)
# so that a task's table fits the page
_LEFT_OUT = [
    "score",
    "learning_rate",
    "depth",
    "two_qubit_gates",
    "forecast_depth",
    "forecast_two_qubit_gates",
]


def under_conditions(
    entries: Sequence[Entry], table: pd.DataFrame, cells: pd.DataFrame
) -> pd.DataFrame:
    """The hybrid model's mean score under each condition, beside its exact one and the rival's."""
    found = []
    for entry in (each for each in entries if each.experiment.protocol.conditions):
        rows, model = table[table["task"] == entry.name], entry.columns["hybrid"]
        cell = cells[(cells["task"] == entry.name) & (cells["family"] == "hybrid")].iloc[0]
        judged = headline(rows)
        if judged.horizon == "free":  # too long a run for shots
            judged = judged._replace(horizon=max(entry.experiment.protocol.horizons or [1]))
        means = headline_scores(rows, judged).mean()
        line = {"task": entry.name, "standing": cell["standing"], "metric": judged.name}
        scores = {"best classical": means[cell["rival"]], "exact": means[model]}
        spec = next(each for each in entry.experiment.models if each.name == model)
        for condition in entry.experiment.protocol.conditions:
            label = f"noise {condition['noise']:g}" if condition["noise"] else "shots alone"
            scores[label] = means.get(spec.under(condition).name, float("nan"))
        found.append(line | {label: written(score) for label, score in scores.items()})
    return pd.DataFrame(found)


def _task(entry: Entry, table: pd.DataFrame, cells: pd.DataFrame) -> Section:
    rows = table[(table["task"] == entry.name) & ~table["model"].str.contains(UNDER, regex=False)]
    seeds = rows["seed"].nunique()
    text = (
        f"{entry.about} Judged on {headline(rows).name}. Mean ± standard deviation over {seeds} "
        "seeds."
    )
    own = cells[cells["task"] == entry.name]
    verdicts = "; ".join(f"{cell.model}: {cell.verdict}" for cell in own.itertuples())
    notes = [
        f"Against {own['rival'].iloc[0]}. {verdicts}.",
        *ingredients.findings(rows, entry.experiment.pairs),
    ]
    failed = [failure for failure in table.attrs["failures"] if failure["task"] == entry.name]
    notes += ["{model}, seed {seed}, failed: {error}".format(**failure) for failure in failed]
    summary = summarise(rows).drop(columns=_LEFT_OUT, errors="ignore")
    return Section(
        entry.name,
        text,
        summary,
        numeric=True,
        notes=[*notes, *notes_on(table, entry.name), *entry.notes],
    )


def sections(plan: Plan, table: pd.DataFrame, cells: pd.DataFrame) -> Iterator[Section]:
    """The map, the sweeps, what shots and noise leave, and then each
    task's scores.
    """
    yield Section("Where a quantum latent wins, ties or loses", MAP, figure=partial(chart, cells))
    for sweep in plan.sweeps:
        tasks, models = sweep.experiment.tasks, sweep.experiment.models
        rows = table[table["task"].isin(sweep.experiment.lineups)]
        drawn = next(
            task_sweep_sections(tasks, rows) if tasks[0].swept else sweep_sections(models, rows)
        )
        yield replace(drawn, title=sweep.name, text=f"{sweep.about} {drawn.text}")
    if not (noisy := under_conditions(plan.entries, table, cells)).empty:
        yield Section("What shots and noise leave", _CONDITIONS, noisy, numeric=True)
    yield from (_task(entry, table, cells) for entry in plan.entries)
    if plan.absent:
        yield Section(
            "Tasks that were left out", "These need files that weren't found.", notes=plan.absent
        )
