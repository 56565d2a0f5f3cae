"""Quasi-Newton descent on a tensor of weights."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

Slope = Callable[[Tensor], tuple[Tensor, Tensor]]
"""From weights to the loss and its gradient."""


def slope_of(loss: Callable[[Tensor], Tensor]) -> Slope:
    """The slope of a loss that is a function of the weights."""

    @torch.enable_grad()
    def slope(weights: Tensor) -> tuple[Tensor, Tensor]:
        value = loss(weights.requires_grad_())
        return value, torch.autograd.grad(value, weights)[0]

    return slope


def descend(
    slope: Slope, weights: Tensor, iterations: int, after: Callable[[Tensor], None] | None = None
) -> Tensor:
    """L-BFGS. `after` sees the weights of each iteration, and may raise StopIteration."""
    from scipy.optimize import minimize  # slow to import, and forecasts don't need it

    def tensor(point: np.ndarray) -> Tensor:
        return torch.tensor(point).to(weights).view_as(weights)

    def evaluate(point: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = slope(tensor(point))
        return value.item(), gradient.flatten().double().cpu().numpy()

    options = {"maxiter": iterations, "maxcor": 30, "ftol": 1e-9, "gtol": 1e-7}
    callback = None if after is None else lambda point: after(tensor(point))
    start = weights.flatten().double().cpu().numpy()
    return tensor(
        minimize(evaluate, start, jac=True, method="L-BFGS-B", options=options, callback=callback).x
    )
