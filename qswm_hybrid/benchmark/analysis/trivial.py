"""Whether a trivial predictor does so well that a task says little about the models."""

from typing import NamedTuple

import pandas as pd

from qswm_hybrid.benchmark.analysis.headlines import (
    NEAR_ACCURACY,
    NEAR_SHARE,
    Headline,
    headline_scores,
    judged_on,
    trained_rows,
)
from qswm_hybrid.benchmark.running.runs import TRIVIAL


class NearTrivial(NamedTuple):
    """The best trivial predictor, what a model gains over it, and both scores as text, the
    predictor's first.
    """

    name: str
    gain: float
    scores: tuple[str, str]


def near_trivial(model: str, means: pd.Series, judged: Headline) -> NearTrivial | None:
    """The trivial predictor that does nearly as well as `model`, or better, given each row's mean
    score.

    Nearly is when the model removes at most `NEAR_SHARE` of its error, or gains at most
    `NEAR_ACCURACY` in accuracy.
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
    """A sentence for each score of a task on which a trivial predictor is `near_trivial` to the
    best trained model.
    """
    scored, sentences = judged_on(table), []
    for judged in scored:
        means = headline_scores(table, judged).mean().dropna()
        merits = means if judged.higher_is_better else -means
        best = max(trained_rows(means.index), key=merits.get, default="")
        if near := near_trivial(best, means, judged):
            behind = "nearly as well as" if near.gain else "as well as"
            how = "better than" if near.gain < 0 else behind
            scores = f"{judged.name} {' against '.join(near.scores)}"
            sentences.append(f"The {near.name} does {how} the best model, {best} ({scores})")
    ending = (
        ", so this task says little about the models." if len(sentences) == len(scored) else "."
    )
    return ". ".join(sentences) + ending if sentences else None
