"""Which model is better on which task, in plain words."""

from collections.abc import Iterator, Sequence
from itertools import product
from math import inf, isnan
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from qswm_hybrid.benchmark.analysis.headlines import (
    Headline,
    headline_scores,
    judged_on,
    trained_rows,
)
from qswm_hybrid.benchmark.analysis.scores import PERSISTENCE
from qswm_hybrid.benchmark.analysis.statistics import Difference, by_stretch, holm, wanders
from qswm_hybrid.benchmark.running.runs import REGRESSIONS, STRETCH, TRIVIAL
from qswm_hybrid.benchmark.running.specs import CONTROL
from qswm_hybrid.support.errors import QSWMError

Pairs: TypeAlias = Sequence[tuple[str, str]]

COLUMNS = [
    "task",
    "model",
    "baseline",
    "metric",
    "difference",
    "low",
    "high",
    "seeds",
    "stretches",
    "verdict",
]
EXPLANATION = (
    "Each difference is the model's score less the baseline's, paired by seed, on a metric that "
    "the type of the task fixes. Verdicts have Holm's correction for the number of comparisons, "
    "and the 95% intervals hold all together. They cover the randomness of training on this data "
    "(for counts and records, of which rows are scored) and, on one record of real values, which "
    'stretches of it were tested. "Equal" means that the whole interval is within the stated '
    'margin. "No difference shown" does not say that: the interval says how far apart the models '
    "may be."
)
WANDERING = (
    "no verdict: the errors wander, so the stretches of this record aren't independent, "
    "and it takes a longer record or eight episodes to tell"
)


class Comparison(NamedTuple):
    """A model and a baseline on one score of a task.

    Attributes:
        pair: their scores, a row a seed. NaN marks a lost run.
        scores, baseline: those of the seeds that both finished, of shape (seeds, stretches).
        wanders: whether the stretches are too much alike for an interval.
        beaten_by: on one record, the trivial predictor that scores better than the model, if any.
    """

    task: str
    judged: Headline
    pair: pd.DataFrame
    scores: np.ndarray
    baseline: np.ndarray
    wanders: bool
    beaten_by: str | None


def comparisons(table: pd.DataFrame, judged: Headline, pairs: Pairs) -> Iterator[Comparison]:
    """Yield each of the `pairs` that one task's table has."""
    whole = headline_scores(table, judged)
    prefix = f"{judged.metric}[{STRETCH} "
    named = sorted(name for name in set(table["metric"]) if name.startswith(prefix))
    parts = (headline_scores(table, judged._replace(metric=name)) for name in named)
    stretches = [part for part in parts if part.notna().any(axis=None)]
    persistence = headline_scores(table, judged._replace(metric=PERSISTENCE)).mean()
    trivial = whole.mean().reindex(TRIVIAL).dropna()
    for model, rival in pairs:
        cannot_plan = judged.metric == "return" and rival in REGRESSIONS
        if model not in whole or rival not in whole or cannot_plan:
            continue
        pair = whole[[model, rival]]
        finished = pair.dropna()
        both = finished.to_numpy().T[..., None]
        by_part = np.array([part.loc[finished.index, pair.columns] for part in stretches]).T
        if by_part.size and not np.isnan(by_part).any():  # a row under a condition has no stretches
            both = np.array([*map(by_stretch, both[..., 0], by_part)])
        scores, baseline = both
        lasting = len(scores) > 1 and wanders(
            scores, baseline, persistence[pair.columns].to_numpy()
        )
        beaten_by = trivial.idxmin() if stretches and trivial.min() < whole[model].mean() else None
        yield Comparison(table["task"].iloc[0], judged, pair, scores, baseline, lasting, beaten_by)


def _default_pairs(models: pd.Index) -> Pairs:
    """Each listed model against the first, the regressions and its own controls."""
    trained = trained_rows(models)
    owners = {name: owner for name in trained if (owner := name.rpartition(CONTROL)[0]) in trained}
    listed = [name for name in trained if name not in owners]
    rivals = [(model, listed[0]) for model in listed[1:]] + [*product(listed, REGRESSIONS)]
    return rivals + [(owner, name) for name, owner in owners.items()]


def _finding(found: Difference, pair: pd.DataFrame, judged: Headline, margin: float) -> str:
    if found.seeds < 2:
        return f"no verdict: {'one seed' if found.seeds else 'no seed'} to compare"
    if found.shown:
        ahead = (found.mean > 0) == judged.higher_is_better
        # Its lost runs may be its worst, so the seeds that are left can't speak for it.
        if pair.iloc[:, 0 if ahead else 1].isna().any():
            return f"no verdict: {'ahead' if ahead else 'behind'} on the seeds that both finished"
        always = " by the same amount in every seed" if isnan(found.low) else ""
        return f"{'better' if ahead else 'worse'}{always}"
    if -margin < found.low and found.high < margin and not pair.isna().any(axis=None):
        return f"equal within {margin:.2g}"
    if not isnan(found.low):
        return "no difference shown"
    if found.mean:
        return (
            "no difference shown: the same gap in every seed, but too few seeds to rule out chance"
        )
    perfect = 1 if judged.higher_is_better else 0
    if judged.metric != "return" and (pair.dropna() == perfect).all(axis=None):
        return "no difference shown: both are perfect, so this task can't tell them apart"
    return "no difference shown: the same score in every seed"


def _words(found: Difference, comparison: Comparison, margin: float | None) -> str:
    pair, judged = comparison.pair, comparison.judged
    margin = judged.margin(pair.iloc[:, 1].mean()) if margin is None else margin
    clauses = [WANDERING if comparison.wanders else _finding(found, pair, judged, margin)]
    lost = pair.isna().sum().items()
    clauses += [f"{name} has no score in {n} of {len(pair)} seeds" for name, n in lost if n]
    if comparison.beaten_by:
        clauses.append(f"the {comparison.beaten_by} scores better than {pair.columns[0]}")
    return "; ".join(clauses)


def verdicts(
    table: pd.DataFrame, pairs: Pairs | None = None, *, margin: float | None = None
) -> pd.DataFrame:
    """A row for each (model, baseline) of `pairs` on each task that has both, corrected for the
    number of rows.

    Each pair has a row for each score that its task is `judged_on`.

    Args:
        table: scores with the columns of results.csv.
        pairs: by default those of the experiment that made the table, or else each trained model
            against the first, against `ridge` and against its own controls.
        margin: the difference, in the metric's units, within which two models count as equal. By
            default 0.01 for an accuracy or for `nll`, and otherwise 5% of the baseline's score.

    Returns:
        The columns task, model, baseline, metric, difference (model less baseline), low, high,
        seeds (those in which both have a finite score), stretches (those of the test data that the
        interval covers; 1 is the whole) and verdict, which starts "better", "worse", "equal
        within", "no difference shown" or "no verdict".
    """
    if margin is not None and not (isinstance(margin, int | float) and 0 <= margin < inf):
        raise QSWMError(
            f"margin must be a number of 0 or more, in the units of the metric, not {margin!r}."
        )
    pairs = table.attrs.get("pairs") if pairs is None else pairs
    planned: list[Comparison] = []
    for _, own in table.groupby("task", sort=False):
        chosen = _default_pairs(pd.Index(own["model"].unique())) if pairs is None else pairs
        planned += [each for judged in judged_on(own) for each in comparisons(own, judged, chosen)]
    untestable = np.empty(0), np.empty(0)  # it counts in the correction, and is never shown
    tested = [untestable if each.wanders else (each.scores, each.baseline) for each in planned]
    rows = []
    for each, found in zip(planned, holm(tested), strict=True):
        mean = (each.scores - each.baseline).mean() if each.wanders else found.mean
        numbers = mean, found.low, found.high, *each.scores.shape
        words = _words(found, each, margin)
        rows.append((each.task, *each.pair, each.judged.name, *numbers, words))
    return pd.DataFrame(rows, columns=COLUMNS)


def signed(number: float, digits: int = 3) -> str:
    """A difference for reading.

    Zero has no sign, as at the end of an interval that Holm's correction cuts off.
    """
    return f"{float(f'{number:.{digits}g}'):+g}" if number else "0"


def as_text(found: pd.DataFrame) -> pd.DataFrame:
    """`verdicts` with its numbers written for reading."""
    ends = zip(found["low"], found["high"], strict=True)
    return found[["task", "model", "baseline", "metric"]].assign(
        difference=["-" if isnan(mean) else signed(mean) for mean in found["difference"]],
        interval=[
            "-" if isnan(low) else f"{signed(low)}\N{NBSP}to\N{NBSP}{signed(high)}"
            for low, high in ends
        ],
        seeds=found["seeds"],
        verdict=found["verdict"],
    )
