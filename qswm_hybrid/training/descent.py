"""Quasi-Newton descent, and by it the polish that takes a small model's loss below Adam's."""

from collections.abc import Callable
from itertools import count

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils import parameters_to_vector

from qswm_hybrid.data import Windows
from qswm_hybrid.dynamics.world_model import WorldModel
from qswm_hybrid.training.loop import Monitor, assign, trainable

Slope = Callable[[Tensor], tuple[Tensor, Tensor]]
"""From weights to the loss and its gradient."""

MOST_WEIGHTS = 10_000
_WINDOWS = 256
_CHECKS_APART = 25  # iterations
_PATIENCE = 6  # checks
# The first move has length 1, which in the weights' own units would lead every rollout astray.
_UNIT = 1e-3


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


@torch.no_grad()
def polish(
    core: WorldModel, windows: Windows, judge: Callable[[], float], iterations: int, seed: int
) -> None:
    """Descend on the logarithm of the loss, and keep the weights that `judge` scores lowest.

    A large model is left as it is, and so is one whose loss is random, as with shots.
    """
    own = trainable(core.eval())
    start = parameters_to_vector(own)
    batch = next(windows.shuffled(_WINDOWS, torch.Generator().manual_seed(seed)))
    if len(start) > MOST_WEIGHTS or not iterations or core.loss(batch) != core.loss(batch):
        return
    monitor = Monitor(core)
    done = count(1)

    @torch.enable_grad()
    def slope(move: Tensor) -> tuple[Tensor, Tensor]:
        assign(core, start + _UNIT * move)
        loss = core.loss(batch).double().log()
        gradient = parameters_to_vector(
            each.contiguous() for each in torch.autograd.grad(loss, own, materialize_grads=True)
        )
        if not gradient.isfinite().all():  # the line search then steps back
            return loss.new_tensor(100.0), torch.zeros_like(gradient)
        return loss, _UNIT * gradient

    def check(move: Tensor) -> None:
        assign(core, start + _UNIT * move)
        monitor.end_epoch(judge())

    def after(move: Tensor) -> None:
        if next(done) % _CHECKS_APART == 0:
            check(move)
            if monitor.has_stalled(_PATIENCE):
                raise StopIteration

    with monitor.watching("Polishing"):
        monitor.end_epoch(judge())
        check(descend(slope, torch.zeros_like(start), iterations, after))
