"""The report's pictures of scores against a setting of the models, the conditions or the tasks."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial

import pandas as pd

from qswm_hybrid.benchmark.analysis.headlines import Headline, headline, headline_scores
from qswm_hybrid.benchmark.analysis.summary import main_metric
from qswm_hybrid.benchmark.report import figures
from qswm_hybrid.benchmark.report.page import Section
from qswm_hybrid.benchmark.running.runs import REFERENCE_SIMULATOR, TRUE_MODEL, Task
from qswm_hybrid.benchmark.running.specs import ModelSpec, Protocol, with_values
from qswm_hybrid.benchmark.tasks.conditions import (
    CONDITION_WINDOWS,
    OPENING_EPISODES,
    OPENING_ROW,
    OPENING_STEPS,
)
from qswm_hybrid.benchmark.tasks.world import COUNTERFACTUAL

STEPS = "steps ahead"
OPENINGS = (
    "On other simulators, a recurrent circuit forecasts only from about the first "
    f"{OPENING_STEPS} steps, or up to the task's goal, of {OPENING_EPISODES} test episodes at "
    f"most. Its row under {OPENING_ROW} has the same data, to compare with."
)
_SWEPT = (
    "A line is the mean over seeds and any swept setting not shown, in a band from the best run "
    "to the worst. It has a gap where a run has no score."
)
_ABILITIES = rf"(?:probe_.*|.*_drift|.*\[{COUNTERFACTUAL}\]|success_rate|final_fidelity)"


def errors_by_step(table: pd.DataFrame) -> tuple[pd.DataFrame, str]:
    """One task's rollouts with a column `STEPS` and one of errors, and the latter's name."""
    metric = main_metric(table)
    rows = table[(table["metric"] == metric) & (table["horizon"] != "free")]
    rows = rows.assign(**{STEPS: rows["horizon"].astype(int)})
    if metric == "accuracy":
        return rows.assign(**{"1 - accuracy": 1 - rows["value"]}), "1 - accuracy"
    return rows.rename(columns={"value": metric}), metric


def _spans(values: pd.Series, factor: float) -> bool:
    """Whether these are positive numbers whose largest is at least `factor` times their least."""
    values = values.infer_objects()
    numeric = pd.api.types.is_any_real_numeric_dtype(values)
    return numeric and 0 < factor * values.min() <= values.max()


def _against(
    title: str, rows: pd.DataFrame, x: str, y: str, panels: str | None = None, text: str = _SWEPT
) -> Section:
    """Draw `y` against the setting `x`, with a line for each `base`."""
    log_x, log_y = _spans(rows[x], 8), "rmse" in y and _spans(rows[y], 5)
    figure = partial(
        figures.lines, rows, x=x, y=y, by="base", panels=panels, log_x=log_x, log_y=log_y
    )
    return Section(title, text, figure=figure)


def _every_run(table: pd.DataFrame, judged: Headline) -> pd.DataFrame:
    """One task's runs, the failed ones too, with the columns seed, model and `judged.name`."""
    scores = headline_scores(table, judged)
    return scores.melt(value_name=judged.name, ignore_index=False).reset_index()


def _sweeps(models: Sequence[ModelSpec]) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield each swept setting, with the name, the base and the value of each model that has it."""
    for setting in dict.fromkeys(setting for model in models for setting in model.swept):
        rows = [
            (each.name, each.base, each.swept[setting]) for each in models if setting in each.swept
        ]
        yield setting, pd.DataFrame(rows, columns=["model", "base", setting], dtype=object)


def _by_horizon(
    setting: str, runs: pd.DataFrame, table: pd.DataFrame, text: str = _SWEPT
) -> Iterator[Section]:
    errors, name = errors_by_step(table)
    if len(errors):
        steps = runs.merge(errors[[STEPS]].drop_duplicates(), how="cross")
        steps = steps.merge(errors[["model", "seed", STEPS, name]], how="left")
        steps["ahead"] = [f"{count} step{'s' * (count > 1)} ahead" for count in steps[STEPS]]
        yield _against(f"Error against {setting}, by horizon", steps, setting, name, "ahead", text)


def sweep_sections(models: Sequence[ModelSpec], table: pd.DataFrame) -> Iterator[Section]:
    """For each swept setting, yield the score against it, and then the error at each horizon."""
    for setting, swept in _sweeps(models):
        has_score = ((table["metric"] == "score") & (table["horizon"] == 1)).any()
        judged = Headline("score", 1) if has_score else headline(table)
        level = swept.assign(model=TRUE_MODEL, base=TRUE_MODEL)  # a level line, where it has scores
        runs = pd.concat([swept, level]).merge(_every_run(table, judged))
        yield _against(f"{judged.name} against {setting}", runs, setting, judged.name)
        yield from _by_horizon(setting, runs.drop(columns=judged.name), table)


def condition_sections(
    protocol: Protocol, models: Sequence[ModelSpec], table: pd.DataFrame
) -> Iterator[Section]:
    """Draw circuits against simulator, shots and noise, a line for each value of the others."""
    specs = [model.under(condition) for model in models for condition in protocol.conditions]
    table = table[table["model"].isin([spec.name for spec in specs])]
    scored = table[["model", "seed"]].drop_duplicates()
    text = f"The trained weights, on at most {CONDITION_WINDOWS} test windows. {OPENINGS} {_SWEPT}"
    for setting, swept in _sweeps(specs) if len(table) else ():
        swept["base"] = [
            with_values(spec.base, {key: x for key, x in spec.swept.items() if key != setting})
            for spec in specs
        ]
        yield from _by_horizon(setting, swept.merge(scored), table, text)


def task_sweep_sections(tasks: Sequence[Task], table: pd.DataFrame) -> Iterator[Section]:
    """Draw each swept setting of the tasks. Tasks that differ in more have their own panels."""
    table = table[~table["model"].str.endswith(f" on {REFERENCE_SIMULATOR}")]
    swept = defaultdict(list)
    for task in tasks:
        own = table[table["task"] == task.name]
        for setting, value in task.swept.items():
            runs = _every_run(own, headline(own)).rename(columns={"model": "base"})
            runs[setting] = pd.Series([value] * len(runs), dtype=object)
            panel = f"{setting}=*".join(task.name.rsplit(f"{setting}={value}", 1))
            swept[setting, headline(own).name].append(runs.assign(task=panel))
    for (setting, metric), parts in swept.items():
        runs = pd.concat(parts)
        panels = "task" if len(swept) > 1 or runs["task"].nunique() > 1 else None
        yield _against(f"{metric} against the task's {setting}", runs, setting, metric, panels)


def ability_sections(models: Sequence[ModelSpec], table: pd.DataFrame) -> Iterator[Section]:
    """Draw what only an environment can test against each swept setting."""
    rows = table[table["metric"].str.fullmatch(_ABILITIES)]
    rows = rows.assign(horizon=[step or 1 for step in rows["horizon"]])
    rows = rows[rows["horizon"] == rows.groupby("metric")["horizon"].transform("max")]
    rows = rows.assign(ability=rows["metric"] + [f"@{n}" * (n > 1) for n in rows["horizon"]])
    text = "A line is the mean over the runs that have the score, in a band from best to worst."
    for setting, swept in _sweeps(models):
        if len(runs := swept.merge(rows)):
            yield _against(f"Abilities against {setting}", runs, setting, "value", "ability", text)
