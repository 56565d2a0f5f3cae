"""The last part of a fit: L-BFGS on a fixed batch takes a small model's loss below Adam's."""

from collections.abc import Callable
from itertools import count

import torch
from torch import Tensor
from torch.nn.utils import parameters_to_vector

from qswm_hybrid.data import Windows
from qswm_hybrid.dynamics.world_model import WorldModel
from qswm_hybrid.training.descent import descend
from qswm_hybrid.training.loop import Monitor, assign, trainable

MOST_WEIGHTS = 10_000
_WINDOWS = 256
_CHECKS_APART = 25  # iterations
_PATIENCE = 6  # checks
# The first move has length 1, which in the weights' own units would lead every rollout astray.
_UNIT = 1e-3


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
