"""Which model is better on which task, in plain words."""

from collections.abc import Iterator, Sequence
from math import inf, isnan
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from qswm_hybrid.benchmark.runs import REFERENCE_SIMULATOR, RIDGE, STRETCH, TRIVIAL, UNTRAINED
from qswm_hybrid.benchmark.specs import CONTROL, UNDER
from qswm_hybrid.benchmark.statistics import Difference, by_stretch, holm
from qswm_hybrid.support.errors import QSWMError

Pairs: TypeAlias = Sequence[tuple[str, str]]

COLUMNS = ["task", "model", "baseline", "metric", "difference", "low", "high", "seeds", "stretches", "verdict"]
GOAL = "goal_accuracy"
NEAR_SHARE = 0.1
NEAR_ACCURACY = 0.01
# Models count as equal within these margins, or for another metric within a share of the baseline's score.
MARGINS = {"accuracy": NEAR_ACCURACY, GOAL: NEAR_ACCURACY, "nll": 0.01}
MARGIN_SHARE = 0.05
EXPLANATION = (
    "Each difference is the model's score less the baseline's, paired by seed, on a metric that the type of the task "
    "fixes. Verdicts have Holm's correction for the number of comparisons, and the 95% intervals hold all together. "
    "They cover the randomness of training on this data (for counts and records, of which rows are scored) and, on "
    'one record of real values, which stretches of it were tested. "Equal" means that the whole interval is within '
    'the stated margin. "No difference shown" does not say that: the interval says how far apart the models may be.'
)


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


def _stretch_scores(table: pd.DataFrame, judged: Headline) -> list[pd.DataFrame]:
    """The `headline_scores` of each stretch in turn."""
    found: list[pd.DataFrame] = []
    while True:
        scores = headline_scores(table, judged._replace(metric=f"{judged.metric}[{STRETCH} {len(found) + 1}]"))
        if scores.isna().all(axis=None):
            return found
        found.append(scores)


class _Comparison(NamedTuple):
    """Two models on one score of a task. `pair` and each of `stretches` have a row a seed and a column for each."""

    task: str
    judged: Headline
    pair: pd.DataFrame
    stretches: list[pd.DataFrame]
    beaten_by: str | None

    def samples(self) -> tuple[np.ndarray, np.ndarray]:
        """The scores of the model and of the baseline, (seeds, stretches), in the seeds that both finished."""
        finished = self.pair.dropna()
        wholes = finished.to_numpy().T
        parts = np.array([each.loc[finished.index] for each in self.stretches]).T
        if not parts.size or np.isnan(parts).any():  # a row under a condition is not scored by stretch
            return wholes[0, :, None], wholes[1, :, None]
        return by_stretch(wholes[0], parts[0]), by_stretch(wholes[1], parts[1])


def _trained(models: pd.Index) -> list[str]:
    again = tuple(f"{name}{mark}" for name in models for mark in (UNDER, f" on {REFERENCE_SIMULATOR}"))
    return [name for name in models if name not in UNTRAINED and not name.startswith(again)]


def _default_pairs(models: pd.Index) -> Pairs:
    """Each listed model against the first, against `ridge`, and against its own controls."""
    trained = _trained(models)
    owners = {name: owner for name in trained if (owner := name.rpartition(CONTROL)[0]) in trained}
    listed = [name for name in trained if name not in owners]
    rivals = [(model, listed[0]) for model in listed[1:]] + [(model, RIDGE) for model in listed]
    return rivals + [(owner, name) for name, owner in owners.items()]


def _finding(found: Difference, pair: pd.DataFrame, judged: Headline, margin: float) -> str:
    if found.seeds < 2:
        return f"no verdict: {'one seed' if found.seeds else 'no seed'} to compare"
    if found.shown:
        ahead = (found.mean > 0) == judged.higher_is_better
        # Its lost runs may be its worst, so the seeds that are left can't speak for it.
        if pair.iloc[:, 0 if ahead else 1].isna().any():
            return f"no verdict: {'ahead' if ahead else 'behind'} on the seeds that both finished"
        return ("better" if ahead else "worse") + " by the same amount in every seed" * isnan(found.low)
    if -margin < found.low and found.high < margin and not pair.isna().any(axis=None):
        return f"equal within {margin:.2g}"
    if not isnan(found.low):
        return "no difference shown"
    if found.mean:
        return "no difference shown: the same gap in every seed, but too few seeds to rule out chance"
    if judged.metric != "return" and (pair.dropna() == (1 if judged.higher_is_better else 0)).all(axis=None):
        return "no difference shown: both are perfect, so this task can't tell them apart"
    return "no difference shown: the same score in every seed"


def _words(found: Difference, comparison: _Comparison, margin: float | None) -> str:
    pair = comparison.pair
    margin = comparison.judged.margin(pair.iloc[:, 1].mean()) if margin is None else margin
    finding = _finding(found, pair, comparison.judged, margin)
    lost = [f"{name} has no score in {n} of {len(pair)} seeds" for name, n in pair.isna().sum().items() if n]
    beaten = [f"the {comparison.beaten_by} scores better than {pair.columns[0]}"] if comparison.beaten_by else []
    return "; ".join([finding, *lost, *beaten])


def _comparisons(task: str, table: pd.DataFrame, pairs: Pairs | None) -> Iterator[_Comparison]:
    for judged in judged_on(table):
        scores, stretches = headline_scores(table, judged), _stretch_scores(table, judged)
        means = scores.mean()
        trivial = means.reindex(TRIVIAL).dropna()
        for model, baseline in _default_pairs(scores.columns) if pairs is None else pairs:
            if model not in scores or baseline not in scores or (baseline, judged.metric) == (RIDGE, "return"):
                continue
            beaten = stretches and trivial.min() < means[model]
            parts = [each[[model, baseline]] for each in stretches]
            yield _Comparison(task, judged, scores[[model, baseline]], parts, trivial.idxmin() if beaten else None)


def verdicts(table: pd.DataFrame, pairs: Pairs | None = None, *, margin: float | None = None) -> pd.DataFrame:
    """A row for each (model, baseline) of `pairs` on each task that has both, corrected for the number of rows.

    On one record of real values each pair has a row for each short horizon, and then one for the free run.

    Args:
        table: scores with the columns of results.csv.
        pairs: by default those of the experiment that made the table, or else each trained model against the first,
            against `ridge` and against its own controls.
        margin: the difference, in the metric's units, within which two models count as equal. By default 0.01 for an
            accuracy or for `nll`, and otherwise 5% of the baseline's score.

    Returns:
        The columns task, model, baseline, metric, difference (model less baseline), low, high, seeds (those in which
        both have a finite score), stretches (those of the test data that the interval covers; 1 is the whole) and
        verdict, which starts "better", "worse", "equal within", "no difference shown" or "no verdict".
    """
    if margin is not None and not (isinstance(margin, int | float) and 0 <= margin < inf):
        raise QSWMError(f"margin must be a number of 0 or more, in the units of the metric, not {margin!r}.")
    pairs = table.attrs.get("pairs") if pairs is None else pairs
    planned = [each for task, rows in table.groupby("task", sort=False) for each in _comparisons(task, rows, pairs)]
    samples = [each.samples() for each in planned]
    rows = []
    for each, (scores, _), found in zip(planned, samples, holm(samples), strict=True):
        numbers = found.mean, found.low, found.high, found.seeds, scores.shape[1]
        rows.append((each.task, *each.pair, each.judged.name, *numbers, _words(found, each, margin)))
    return pd.DataFrame(rows, columns=COLUMNS)


def signed(number: float) -> str:
    """A difference for reading. Zero has no sign, as at the end of an interval that Holm's correction cuts off."""
    return f"{number:+.3g}" if number else "0"


def as_text(found: pd.DataFrame) -> pd.DataFrame:
    """`verdicts` with its numbers written for reading."""
    ends = zip(found["low"], found["high"], strict=True)
    return found[["task", "model", "baseline", "metric"]].assign(
        difference=["-" if isnan(mean) else signed(mean) for mean in found["difference"]],
        interval=["-" if isnan(low) else f"{signed(low)}\N{NBSP}to\N{NBSP}{signed(high)}" for low, high in ends],
        seeds=found["seeds"],
        verdict=found["verdict"],
    )


class NearTrivial(NamedTuple):
    """The best trivial predictor, what a model gains over it, and both scores as text, the predictor's first."""

    name: str
    gain: float
    scores: tuple[str, str]


def near_trivial(model: str, means: pd.Series, judged: Headline) -> NearTrivial | None:
    """The trivial predictor that does nearly as well as `model`, or better, given each row's mean score.

    Nearly is when the model removes at most `NEAR_SHARE` of its error, or gains at most `NEAR_ACCURACY` in accuracy.
    """
    errors = (1 - means if judged.higher_is_better else means).dropna()
    trivial = errors.reindex(TRIVIAL).dropna()
    if trivial.empty or model not in errors:
        return None
    name, gain = trivial.idxmin(), trivial.min() - errors[model]
    if gain > max(NEAR_SHARE * trivial.min(), NEAR_ACCURACY * judged.higher_is_better):
        return None
    return NearTrivial(name, gain, (f"{means[name]:.4g}", f"{means[model]:.4g}"))


def trivial_mark(table: pd.DataFrame) -> str | None:
    """A sentence for each score of a task on which a trivial predictor is `near_trivial` to the best trained model."""
    scored, sentences = judged_on(table), []
    for judged in scored:
        means = headline_scores(table, judged).mean().dropna()
        trained = means[_trained(means.index)]
        if trained.empty:
            continue
        best = trained.idxmax() if judged.higher_is_better else trained.idxmin()
        if near := near_trivial(best, means, judged):
            how = "better than" if near.gain < 0 else "nearly as well as" if near.gain else "as well as"
            scores = f"{judged.name} {' against '.join(near.scores)}"
            sentences.append(f"The {near.name} does {how} the best model, {best} ({scores})")
    if not sentences:
        return None
    return ". ".join(sentences) + ", so this task says little about the models" * (len(sentences) == len(scored)) + "."
