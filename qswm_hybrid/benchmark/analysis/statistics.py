"""Differences between two models' scores, paired by seed and by stretch, and whether chance
explains them.
"""

from collections.abc import Sequence
from math import hypot, nan, sqrt
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

ALPHA = 0.05
_ROUNDING = 1e-9
_MOST_CORRELATION = 0.8
_MOST_PERSISTENCE = 0.05
_BEYOND_LUCK = 10  # a ratio of errors that two equal random walks reach in under 1% of records


class Difference(NamedTuple):
    """A mean difference over `seeds` pairs, its interval (NaN where there is none), and whether it
    is shown.
    """

    mean: float
    low: float
    high: float
    seeds: int
    shown: bool


def by_stretch(scores: np.ndarray, stretches: np.ndarray) -> np.ndarray:
    """Root mean squares (seeds,), each moved by as much as each of its `stretches` (seeds,
    stretches) pulls on it.

    This is the delta method. A row's mean is its score, and the row's spread says how sure that
    score is.
    """
    squares = np.square(stretches)
    whole = squares.mean(1, keepdims=True)
    return scores[:, None] + (squares - whole) / (2 * np.sqrt(np.where(whole > 0, whole, 1)))


def wanders(scores: np.ndarray, baseline: np.ndarray, persistence: np.ndarray) -> bool:
    """Whether errors last so long that the stretches can't say how sure a difference is.

    The scores are (seeds, stretches), and `persistence` has one value for each of the two models.
    Each counts by as much as its model varies over the stretches.
    """
    smaller, larger = sorted([scores.mean(), baseline.mean()])
    if larger > _BEYOND_LUCK * smaller or np.allclose(scores, baseline, rtol=_ROUNDING, atol=0):
        return False
    variances = np.array([scores.mean(0).var(), baseline.mean(0).var()])
    return bool(variances @ persistence > _MOST_PERSISTENCE * variances.sum())


def _student(values: np.ndarray, level: float, trim: float = 0) -> tuple[float, float]:
    """The mean of independent values, and half of Student's interval on it.

    With `trim`, that share at either end is left out of the mean, and counts in the spread as the
    nearest value that is kept. That is Yuen's standard error of a trimmed mean.
    """
    cut = int(trim * len(values))
    kept = np.sort(values)[cut : len(values) - cut]
    if len(kept) == 1:
        return float(kept[0]), 0.0
    squares = len(values) * values.clip(kept[0], kept[-1]).var()
    error = sqrt(squares / (len(kept) * (len(kept) - 1)))
    return float(kept.mean()), float(stdtrit(len(kept) - 1, 1 - level / 2)) * error


def _widening(means: np.ndarray) -> float:
    """How much less sure a mean is because neighbouring values are alike, as in a first-order
    autoregression.
    """
    centred = means - means.mean()
    if not centred.any():
        return 1.0
    measured = centred[1:] @ centred[:-1] / (centred @ centred)
    unbiased = measured + (1 + 3 * measured) / len(means)
    correlation = min(max(unbiased, 0), _MOST_CORRELATION)
    return sqrt((1 + correlation) / (1 - correlation))


def interval(differences: np.ndarray, level: float, trim: float = 0) -> Difference:
    """The mean of differences (seeds, stretches), in an interval that fails with chance `level`.

    The seeds' means and the stretches' means each have a margin, and the two add as the sides of a
    right angle do. That is Banerjee's interval, which holds whichever of the two matters more.
    """
    if len(differences) < 2:
        mean = float(differences.mean()) if len(differences) else nan
        return Difference(mean, nan, nan, len(differences), shown=False)
    mean, over_seeds = _student(differences.mean(1), level, trim)
    stretches = differences.mean(0)
    margin = hypot(over_seeds, _widening(stretches) * _student(stretches, level)[1])
    return Difference(mean, mean - margin, mean + margin, len(differences), abs(mean) > margin)


def paired_difference(scores: np.ndarray, baseline: np.ndarray, comparisons: int = 1) -> Difference:
    """Student's interval on d = scores - baseline, both finite and of shape (n,), one of m
    `comparisons`.

        mean(d) ± t(1 - ALPHA / 2m, n - 1) sd(d) / √n

    By Bonferroni's inequality all m intervals hold together with probability 95% or more. A
    difference that is the same in every pair has no interval. It is shown only if the sign test
    shows it: 2^(1 - n) ≤ ALPHA / m.

    See `interval` for scores of shape (n, stretches).
    """
    seeds, level = len(scores), ALPHA / comparisons
    if not seeds:
        return Difference(nan, nan, nan, 0, shown=False)
    differences = (scores - baseline).reshape(seeds, -1)
    mean = float(differences.mean())
    rounding = _ROUNDING * np.abs([scores, baseline]).max()
    if seeds == 1 or np.ptp(differences) <= rounding:
        mean = mean if abs(mean) > rounding else 0.0
        return Difference(mean, nan, nan, seeds, shown=mean != 0 and 2.0 ** (1 - seeds) <= level)
    return interval(differences, level)


def holm(pairs: Sequence[tuple[np.ndarray, np.ndarray]]) -> list[Difference]:
    """The `paired_difference` of each (scores, baseline), with Holm's correction for their number.

    Once some are shown, the rest are tried again as if they were all that there is, until no more
    is shown. The intervals stay those that hold together. One that includes zero although its
    difference is shown ends at zero.
    """
    found = [paired_difference(*pair, len(pairs)) for pair in pairs]
    tried = len(pairs)
    while 0 < len(left := [index for index, each in enumerate(found) if not each.shown]) < tried:
        tried = len(left)
        for index in left:
            if paired_difference(*pairs[index], tried).shown:
                mean, low, high, seeds, _ = found[index]
                # Of NaN and a number, max and min keep the first.
                ends = (max(low, 0.0), high) if mean > 0 else (low, min(high, 0.0))
                found[index] = Difference(mean, *ends, seeds, shown=True)
    return found
