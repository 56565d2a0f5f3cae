"""The scores and the rows that a task is judged on."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from qswm_hybrid.benchmark.runs import REFERENCE_SIMULATOR, STRETCH, UNTRAINED
from qswm_hybrid.benchmark.scores import GOAL
from qswm_hybrid.benchmark.specs import UNDER

NEAR_ACCURACY = 0.01
# Models count as equal within these margins, or for another metric within a share of the baseline's score.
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


def headline(table: pd.DataFrame) -> Headline:
    """One task's headline. Which metrics exist says what type its observations are; their values play no part."""
    metrics = set(table["metric"].unique())
    if "deviance" in metrics:
        return Headline("deviance", None)
    if "rows" in metrics:
        return Headline("rmse", 1)
    if "return" in metrics and (table["metric"] == "return")[~table["model"].isin(list(UNTRAINED))].any():
        return Headline("return", int(table.loc[table["metric"] == "return", "horizon"].max()), higher_is_better=True)
    if GOAL in metrics:
        return Headline(GOAL, None, higher_is_better=True)
    if "nrmse" in metrics:
        return Headline("nrmse", "free")
    if "rmse" in metrics:  # no column varied, or the table is from version 0.1
        return Headline("rmse", "free")
    if "bce" in metrics:
        return Headline("accuracy", 1, higher_is_better=True)
    return Headline("nll", 1)


def judged_on(table: pd.DataFrame) -> list[Headline]:
    """One task's headline, after the short horizons that were scored by stretch, as they are on one record."""
    last = headline(table)
    horizons = table.loc[table["metric"] == f"{last.metric}[{STRETCH} 1]", "horizon"]
    return [*(last._replace(horizon=step) for step in sorted(set(horizons) - {last.horizon})), last]


def headline_scores(table: pd.DataFrame, judged: Headline | None = None) -> pd.DataFrame:
    """One task's scores, a row a seed and a column a model. NaN marks a failed run or a score that is not finite.

    They are those of `judged`, and by default of the task's headline.
    """
    judged = judged or headline(table)
    rows = table[table["metric"] == judged.metric]
    if judged.horizon is not None:
        rows = rows[rows["horizon"].astype(str) == str(judged.horizon)]
    scores = rows.pivot(index="seed", columns="model", values="value")
    return scores.reindex(index=table["seed"].unique(), columns=table["model"].unique()).where(np.isfinite)


def trained_rows(models: pd.Index) -> list[str]:
    """The rows that a run trained, without those that score the same weights again."""
    again = tuple(f"{name}{mark}" for name in models for mark in (UNDER, f" on {REFERENCE_SIMULATOR}"))
    return [name for name in models if name not in UNTRAINED and not name.startswith(again)]
