"""Climbing from a plan to the nearest best one, which random candidates only come close to.

One batch of plans gives all derivatives by central differences, so neither a reward nor a model
needs to be differentiable in torch.
"""

from collections.abc import Callable

import numpy as np
import torch
from scipy.optimize import minimize, nnls
from torch import Tensor

_PROBE = 1e-3  # of an action's range, which is well above the rounding of single precision
_BATCHES = 30
_GAUSS_NEWTON_STEPS = 5
_CONVERGED = 1e-3  # of an action's range, and of the cost
_DAMPING = 1e-6  # of the greatest curvature, so that an action without any effect stays as it is


class Shares:
    """The free actions of one packed plan, each as a share of its range. The others stay fixed.

    A column is free where its `high` lies above its `low`.
    """

    def __init__(self, plan: Tensor, low: np.ndarray, high: np.ndarray) -> None:
        self.plan, self.free = plan, np.tile(high > low, len(plan))
        self.low, self.high = np.tile([low, high], len(plan))[:, self.free]
        self.entries = plan.flatten().double().numpy()
        self.start = (self.entries[self.free] - self.low) / (self.high - self.low)

    def plans(self, shares: np.ndarray) -> Tensor:
        """Return the plan for each row of shares."""
        plans = np.tile(self.entries, (len(shares), 1))
        plans[:, self.free] = np.minimum(self.low + shares * (self.high - self.low), self.high)
        return torch.from_numpy(plans).reshape(-1, *self.plan.shape).to(self.plan.dtype)

    def slopes(
        self, function: Callable[[Tensor], np.ndarray], shares: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return a function of plans at these shares, and its derivatives along a last axis."""
        probes = _PROBE * np.eye(len(shares))
        above, below = (shares + probes).clip(0, 1), (shares - probes).clip(0, 1)
        values = function(self.plans(np.vstack([shares, above, below])))
        higher, lower = np.split(values[1:], 2)
        return values[0], (higher - lower).T / (above - below).diagonal()


def refined(score: Callable[[Tensor, Tensor], Tensor], row: Tensor, reals: Shares) -> Tensor:
    """Raise the `score` of one episode's plan by L-BFGS-B, within its real actions' bounds."""
    # The reward has any unit, so only the budget or a failed line search ends the climb.
    options = {"maxfun": _BATCHES, "maxls": 5, "ftol": 0, "gtol": 0}
    found = minimize(
        lambda shares: reals.slopes(
            lambda plans: -score(row, plans[None])[0].double().numpy(), shares
        ),
        reals.start,
        jac=True,
        method="L-BFGS-B",
        bounds=[(0, 1)] * len(reals.start),
        options=options,
    )
    return reals.plans(found.x[None])[0]


def sum_of_squares(terms: np.ndarray, one_sided: np.ndarray) -> np.ndarray:
    """Sum the squares along the last axis. A `one_sided` term counts only while it is positive."""
    return np.square(np.where(one_sided, terms.clip(min=0), terms)).sum(-1)


def refined_squares(
    terms: Callable[[Tensor], np.ndarray], one_sided: np.ndarray, reals: Shares
) -> Tensor:
    """Lower the `sum_of_squares` of one packed plan's terms by Gauss-Newton steps.

    A linear model needs one step.
    """
    shares, best, least, length = reals.start, reals.start, np.inf, 1.0
    for _ in range(_GAUSS_NEWTON_STEPS):
        values, slopes = reals.slopes(terms, shares)
        cost = float(sum_of_squares(values, one_sided))
        step = _best_step(values, slopes, one_sided, shares)
        if cost < least:
            best, least = shares, cost
            gain = cost - sum_of_squares(values + slopes @ step, one_sided)
            if np.abs(step).max() < _CONVERGED or gain < _CONVERGED * cost:
                best = (shares + step).clip(0, 1)
                break
        else:  # A step along a curved limit crosses it, and the next one may well come back.
            length /= 2
        shares = (shares + min(1, 2 * length) * step).clip(0, 1)
    return reals.plans(best[None])[0]


def _best_step(
    values: np.ndarray, slopes: np.ndarray, one_sided: np.ndarray, shares: np.ndarray
) -> np.ndarray:
    """Minimise the sum of squares of values + slopes step, with shares + step from 0 to 1.

    This quadratic program is a search for the shortest vector that meets some inequalities, and
    the dual of that is non-negative least squares.
    """
    plain, identity = slopes[~one_sided], np.eye(len(shares))
    curvature = plain.T @ plain
    curvature += _DAMPING * (curvature.max() or 1) * identity
    whitening = np.linalg.inv(np.linalg.cholesky(curvature)).T
    pull = whitening.T @ (plain.T @ values[~one_sided])
    unbounded = -whitening @ pull

    # The vector is the whitened way from the unbounded step, and then the one-sided terms.
    normals = np.vstack([slopes[one_sided], identity, -identity])
    excess = normals @ unbounded + np.concatenate([values[one_sided], shares - 1, -shares])
    if (excess <= 0).all():
        return unbounded
    rows = np.hstack([-normals @ whitening, np.eye(len(normals), one_sided.sum())])
    # The step of zero bounds the vector's length. Scaling by that keeps the dual well conditioned.
    scale = np.linalg.norm(np.concatenate([pull, values[one_sided].clip(min=0)])) or 1.0
    dual = np.vstack([rows.T, excess / scale]) / np.linalg.norm(rows, axis=1)
    target = np.append(np.zeros(len(dual) - 1), 1)
    residual = dual @ nnls(dual, target, maxiter=50 * len(normals))[0] - target
    return unbounded - scale * whitening @ residual[: len(shares)] / residual[-1]
