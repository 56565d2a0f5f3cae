"""The scores and the rows that a task is judged on."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from qswm_hybrid.benchmark.analysis.scores import ASKED, GOAL
from qswm_hybrid.benchmark.running.runs import CONSTANT, REFERENCE_SIMULATOR, STRETCH, UNTRAINED
from qswm_hybrid.benchmark.running.specs import UNDER
from qswm_hybrid.evaluation.ages import TICK_ERROR

NEAR_ACCURACY = 0.01
NEAR_SHARE = 0.1
# Models count as equal within these margins, or for another metric within a share of the baseline's
# score.
MARGINS = {"accuracy": NEAR_ACCURACY, GOAL: NEAR_ACCURACY, "nll": 0.01}
MARGIN_SHARE = 0.05


class Headline(NamedTuple):
    """A score that a task is judged on."""

    metric: str
    horizon: int | str | None
    higher_is_better: bool = False

    @property
    def name(self) -> str:
        return self.metric if self.horizon in (1, None) else f"{self.metric}@{self.horizon}"

    def margin(self, baseline: float) -> float:
        """How far from a baseline with this mean score a model still counts as its equal."""
        return MARGINS.get(self.metric, MARGIN_SHARE * abs(baseline))


# A metric that marks a type of task, and the score of that type. The first that a table has counts.
_BY_METRIC = {
    "deviance": Headline("deviance", None),
    "rows": Headline("rmse", 1),
    TICK_ERROR: Headline(TICK_ERROR, None),
    GOAL: Headline(GOAL, None, higher_is_better=True),
    "nrmse": Headline("nrmse", "free"),
    "rmse": Headline("rmse", "free"),  # no column varied, or the table is from version 0.1
    "bce": Headline("accuracy", 1, higher_is_better=True),
}


def _usual(table: pd.DataFrame) -> Headline:
    """Give the score for this type of task."""
    returns, metrics = table[table["metric"] == "return"], set(table["metric"].unique())
    if not returns["model"].isin(UNTRAINED).all():
        return Headline("return", int(returns["horizon"].max()), higher_is_better=True)
    return next((_BY_METRIC[name] for name in _BY_METRIC if name in metrics), Headline("nll", 1))


def _horizons(table: pd.DataFrame, metric: str) -> list[int]:
    return sorted(set(table.loc[table["metric"] == metric, "horizon"]) - {"free"})


def _can_be_forecast(table: pd.DataFrame, judged: Headline) -> bool:
    """Whether any row removes over `NEAR_SHARE` of the constant's error."""
    means = headline_scores(table, judged).mean()
    errors = 1 - means if judged.higher_is_better else means
    if CONSTANT not in errors:
        return True
    rows = errors.reindex([*trained_rows(errors.index), *UNTRAINED])
    return bool(rows.min() < (1 - NEAR_SHARE) * errors[CONSTANT])


def judged_on(table: pd.DataFrame) -> list[Headline]:
    """List the scores that one task gets verdicts on, from the shortest horizon to the longest.

    These are the horizons that were asked for. Otherwise real values are judged on the free run
    and, on one record, at the horizons with stretches, as far as anything can be forecast there.
    """
    usual = _usual(table)
    if usual.horizon is None or usual.metric == "return":
        return [usual]
    if asked := _horizons(table, ASKED):
        return [usual._replace(horizon=step) for step in asked]
    if usual.metric != "nrmse":
        return [usual]
    steps = _horizons(table, f"{usual.metric}[{STRETCH} 1]")
    planned = [*(usual._replace(horizon=step) for step in steps), usual]
    for candidates in (planned, [usual._replace(horizon=1)]):
        if possible := [each for each in candidates if _can_be_forecast(table, each)]:
            return possible
    return planned


def headline(table: pd.DataFrame) -> Headline:
    """Give the longest horizon that a task is `judged_on` and where anything can be forecast."""
    judged = judged_on(table)
    return next((each for each in reversed(judged) if _can_be_forecast(table, each)), judged[-1])


def headline_scores(table: pd.DataFrame, judged: Headline | None = None) -> pd.DataFrame:
    """One task's scores, a row a seed and a column a model.

    NaN marks a failed run or a score that is not finite.

    They are those of `judged`, and by default of the task's headline.
    """
    judged = judged or headline(table)
    rows = table[table["metric"] == judged.metric]
    if judged.horizon is not None:
        rows = rows[rows["horizon"].astype(str) == str(judged.horizon)]
    scores = rows.pivot(index="seed", columns="model", values="value")
    return scores.reindex(index=table["seed"].unique(), columns=table["model"].unique()).where(
        np.isfinite
    )


def trained_rows(models: pd.Index) -> list[str]:
    """The rows that a run trained, without those that score the same weights again."""
    again = tuple(
        f"{name}{mark}" for name in models for mark in (UNDER, f" on {REFERENCE_SIMULATOR}")
    )
    return [name for name in models if name not in UNTRAINED and not name.startswith(again)]
