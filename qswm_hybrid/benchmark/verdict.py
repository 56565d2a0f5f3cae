"""Which model is better on which task, in plain words."""

from collections.abc import Sequence
from math import isnan
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from qswm_hybrid.benchmark.runs import REFERENCE_SIMULATOR, TRIVIAL, UNTRAINED
from qswm_hybrid.benchmark.specs import CONTROL, UNDER
from qswm_hybrid.benchmark.statistics import Difference, paired_difference

Pairs: TypeAlias = Sequence[tuple[str, str]]

COLUMNS = ["task", "model", "baseline", "metric", "difference", "low", "high", "seeds", "verdict"]
GOAL = "goal_accuracy"
NEAR_SHARE = 0.1
NEAR_ACCURACY = 0.01
EXPLANATION = (
    "Each difference is the model's score less the baseline's, paired by seed, on one metric that the type of the "
    "task fixes. The 95% intervals are corrected for the number of comparisons, so they hold all together. They cover "
    "the randomness of training on this data (for counts, of which circuits are scored), not new data. "
    '"No difference shown" does not say that two models are '
    "equal: the interval says how far apart they may be."
)


class Headline(NamedTuple):
    """The one score that a task is judged on."""

    metric: str
    horizon: int | str | None
    higher_is_better: bool = False

    @property
    def name(self) -> str:
        return self.metric if self.horizon in (1, None) else f"{self.metric}@{self.horizon}"


def headline(table: pd.DataFrame) -> Headline:
    """One task's headline. Which metrics exist says what type its observations are; their values play no part."""
    metrics = set(table["metric"].unique())
    if "deviance" in metrics:
        return Headline("deviance", None)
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


def headline_scores(table: pd.DataFrame) -> pd.DataFrame:
    """One task's headline scores, a row a seed and a column a model. NaN marks a failed run or a score not finite."""
    judged = headline(table)
    rows = table[table["metric"] == judged.metric]
    if judged.horizon is not None:
        rows = rows[rows["horizon"].astype(str) == str(judged.horizon)]
    scores = rows.pivot(index="seed", columns="model", values="value")
    return scores.reindex(index=table["seed"].unique(), columns=table["model"].unique()).where(np.isfinite)


def _trained(models: pd.Index) -> list[str]:
    again = tuple(f"{name}{mark}" for name in models for mark in (UNDER, f" on {REFERENCE_SIMULATOR}"))
    return [name for name in models if name not in UNTRAINED and not name.startswith(again)]


def _default_pairs(models: pd.Index) -> Pairs:
    """Each listed model against the first, and against its own controls."""
    trained = _trained(models)
    owners = {name: owner for name in trained if (owner := name.rpartition(CONTROL)[0]) in trained}
    listed = [name for name in trained if name not in owners]
    return [(model, listed[0]) for model in listed[1:]] + [(owner, name) for name, owner in owners.items()]


def _finding(found: Difference, pair: pd.DataFrame, judged: Headline) -> str:
    if found.seeds < 2:
        return f"no verdict: {'one seed' if found.seeds else 'no seed'} to compare"
    if found.shown:
        ahead = (found.mean > 0) == judged.higher_is_better
        # Its lost runs may be its worst, so the seeds that are left can't speak for it.
        if pair.iloc[:, 0 if ahead else 1].isna().any():
            return f"no verdict: {'ahead' if ahead else 'behind'} on the seeds that both finished"
        return ("better" if ahead else "worse") + " by the same amount in every seed" * isnan(found.low)
    if not isnan(found.low):
        return "no difference shown"
    if found.mean:
        return "no difference shown: the same gap in every seed, but too few seeds to rule out chance"
    if judged.metric != "return" and (pair.dropna() == (1 if judged.higher_is_better else 0)).all(axis=None):
        return "no difference shown: both are perfect, so this task can't tell them apart"
    return "no difference shown: the same score in every seed"


def _judge(pair: pd.DataFrame, judged: Headline, comparisons: int) -> tuple[float, float, float, int, str]:
    scores, baseline = pair.dropna().to_numpy().T
    found = paired_difference(scores, baseline, comparisons)
    lost = [f"{name} has no score in {n} of {len(pair)} seeds" for name, n in pair.isna().sum().items() if n]
    return found.mean, found.low, found.high, found.seeds, "; ".join([_finding(found, pair, judged), *lost])


def verdicts(table: pd.DataFrame, pairs: Pairs | None = None) -> pd.DataFrame:
    """A row for each (model, baseline) of `pairs` on each task that has both, corrected for the number of rows.

    Args:
        table: scores with the columns of results.csv.
        pairs: by default those of the experiment that made the table, or else each trained model against the first
            and against its own controls.

    Returns:
        The columns task, model, baseline, metric, difference (model less baseline), low, high, seeds (those in which
        both have a finite score) and verdict, which starts "better", "worse", "no difference shown" or "no verdict".
    """
    pairs = table.attrs.get("pairs") if pairs is None else pairs
    planned = []
    for task, rows in table.groupby("task", sort=False):
        judged, scores = headline(rows), headline_scores(rows)
        wanted = _default_pairs(scores.columns) if pairs is None else pairs
        planned += [(task, scores[[*pair]], judged) for pair in wanted if all(name in scores for name in pair)]
    found = [(task, *pair, judged.name, *_judge(pair, judged, len(planned))) for task, pair, judged in planned]
    return pd.DataFrame(found, columns=COLUMNS)


def as_text(found: pd.DataFrame) -> pd.DataFrame:
    """`verdicts` with its numbers written for reading."""
    ends = zip(found["low"], found["high"], strict=True)
    return found[["task", "model", "baseline", "metric"]].assign(
        difference=["-" if isnan(mean) else f"{mean:+.3g}" for mean in found["difference"]],
        interval=["-" if isnan(low) else f"{low:+.3g}\N{NBSP}to\N{NBSP}{high:+.3g}" for low, high in ends],
        seeds=found["seeds"],
        verdict=found["verdict"],
    )


def trivial_mark(table: pd.DataFrame) -> str | None:
    """A sentence for a task on which a trivial predictor does nearly as well as the best trained model, or better.

    Nearly is when the model removes at most `NEAR_SHARE` of its error, or gains at most `NEAR_ACCURACY` in accuracy.
    """
    judged, means = headline(table), headline_scores(table).mean().dropna()
    errors = 1 - means if judged.higher_is_better else means
    trivial, trained = errors[errors.index.isin(list(TRIVIAL))], errors[_trained(errors.index)]
    if trivial.empty or trained.empty:
        return None
    gain = trivial.min() - trained.min()
    if gain > max(NEAR_SHARE * trivial.min(), NEAR_ACCURACY * judged.higher_is_better):
        return None
    simple, best = trivial.idxmin(), trained.idxmin()
    how = "better than" if gain < 0 else "nearly as well as" if gain else "as well as"
    return (
        f"The {simple} does {how} the best model, {best} ({judged.name} {means[simple]:.4g} against "
        f"{means[best]:.4g}), so this task says little about the models."
    )
