"""A linear recurrence on the lengths of runs, for `renewal`.

It is told that the process renews: the chance of a tick depends only on the ticks since the last
0. It assumes that S(l), the chance that a run reaches l ticks, obeys

    S(l) = c[1] S(l - 1) + ... + c[order] S(l - order)

after a few free values. That holds for any finite linear model, hidden Markov or quantum. It is
not told the order, the angle, or that the roots decay at equal rates. The Bayesian information
criterion on the training data chooses the order and the number of free values.

The coefficients may be negative, so this is no hidden Markov model, and the theorem against those
doesn't cover it. Nothing holds its chances between 0 and 1, so forecasts are clipped.
"""

from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares
from scipy.special import xlogy

from qswm_hybrid import Trajectories

ORDERS = (1, 2, 3, 4, 5)
DELAYS = (0, 1, 2)  # how many lengths later than it could the recurrence sets in


class Recurrence(NamedTuple):
    """The `parameters` are the `order` coefficients, and then the free values from S(1) on."""

    order: int
    parameters: np.ndarray

    def ratios(self, ages: int) -> np.ndarray:
        """Return S(l + 1) / S(l) for each l below `ages`."""
        coefficients, free = np.split(self.parameters, [self.order])
        survival = [1.0, *free]
        while len(survival) <= ages:
            survival.append(coefficients @ survival[: -self.order - 1 : -1])
        return np.nan_to_num(np.divide(survival[1 : ages + 1], survival[:ages]))

    def tick_chances(self, ages: int) -> np.ndarray:
        return self.ratios(ages).clip(0, 1)


def run_length_recurrence(train: Trajectories) -> Recurrence:
    """Fit each order and delay by maximum likelihood, and return that with the least criterion."""
    ends, ticks = _counts_by_age(train)
    fits = [_fitted(ends, ticks, order, delay) for order, delay in product(ORDERS, DELAYS)]
    penalty = np.log(ends.sum() + ticks.sum())
    return min(fits, key=lambda fit: fit[1] + penalty * len(fit[0].parameters))[0]


def _counts_by_age(train: Trajectories) -> tuple[np.ndarray, np.ndarray]:
    """Count the 0s and the ticks at each age. Before an episode's first 0, no age is known."""
    symbols = train.flat_observations.numpy().reshape(len(train), -1)
    times = np.arange(symbols.shape[1])
    last_zero = np.maximum.accumulate(np.where(symbols == 0, times, -1), axis=1)
    is_known = last_zero[:, :-1] >= 0
    ages = (times - last_zero)[:, :-1][is_known]
    ticks = np.bincount(ages, weights=symbols[:, 1:][is_known])
    return np.bincount(ages) - ticks, ticks


def _fitted(
    ends: np.ndarray, ticks: np.ndarray, order: int, delay: int
) -> tuple[Recurrence, float]:
    """Return a recurrence and its deviance. It starts from a regression on the observed S."""
    observed = ticks / (ends + ticks)
    survival = np.r_[1, observed.cumprod()]
    lengths = np.arange(order + delay, len(survival))
    earlier = survival[lengths[:, None] - np.arange(1, order + 1)]
    weights = survival[lengths - 1] ** -0.5
    coefficients = np.linalg.lstsq(earlier * weights[:, None], survival[lengths] * weights)[0]

    def deviance_residuals(parameters: np.ndarray) -> np.ndarray:
        chances = Recurrence(order, parameters).ratios(len(ticks)).clip(1e-9, 1 - 1e-9)
        gaps = xlogy(ticks, observed / chances) + xlogy(ends, (1 - observed) / (1 - chances))
        return np.sign(observed - chances) * np.sqrt(2 * gaps.clip(min=0))

    start = np.r_[coefficients, survival[1 : order + delay]]
    found = least_squares(deviance_residuals, start, method="lm", x_scale="jac", max_nfev=300)
    return Recurrence(order, found.x), 2 * found.cost
