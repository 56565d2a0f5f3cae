"""The difference between two models' scores, paired by seed, and whether chance explains it."""

from math import nan, sqrt
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

ALPHA = 0.05
_ROUNDING = 1e-9


class Difference(NamedTuple):
    """A mean difference over `seeds` pairs, its interval (NaN where there is none), and whether it is shown."""

    mean: float
    low: float
    high: float
    seeds: int
    shown: bool


def paired_difference(scores: np.ndarray, baseline: np.ndarray, comparisons: int = 1) -> Difference:
    """Student's interval on d = scores - baseline, both finite and of shape (n,), one of m `comparisons`.

        mean(d) ± t(1 - ALPHA / 2m, n - 1) sd(d) / √n

    By Bonferroni's inequality all m intervals hold together with probability 95% or more. A difference that is the
    same in every pair has no interval. It is shown only if the sign test shows it: 2^(1 - n) ≤ ALPHA / m.
    """
    differences = scores - baseline
    seeds, level = len(differences), ALPHA / comparisons
    if not seeds:
        return Difference(nan, nan, nan, 0, shown=False)
    mean = float(differences.mean())
    rounding = _ROUNDING * np.abs([scores, baseline]).max()
    if np.ptp(differences) <= rounding:
        mean = mean if abs(mean) > rounding else 0.0
        return Difference(mean, nan, nan, seeds, shown=mean != 0 and 2.0 ** (1 - seeds) <= level)
    margin = float(stdtrit(seeds - 1, 1 - level / 2) * differences.std(ddof=1)) / sqrt(seeds)
    return Difference(mean, mean - margin, mean + margin, seeds, shown=abs(mean) > margin)
