"""One score for short and long forecasts of held-out data, by which a fit chooses among its models."""

from collections.abc import Iterator

import torch
from torch import Tensor

from qswm_hybrid.data import Batch, Trajectories, Windows
from qswm_hybrid.dynamics.replay import beliefs
from qswm_hybrid.dynamics.rollout import Rollout
from qswm_hybrid.dynamics.world_model import WorldModel

_ONE_STEP_WINDOWS = 4096
_WINDOWS = 256
_FREE_STEPS = 2000
_FREE_RUNS = 16
_ROWS = 20_000  # of an episode; a model that remembers must filter them one by one
_EXACT = 1e-12


def rollouts(core: WorldModel, data: Trajectories, horizon: int, limit: int) -> Iterator[tuple[Batch, Rollout]]:
    """Forecasts from at most `limit` places all over the data."""
    episodes = torch.arange(len(data))
    lengths = data.lengths.clamp(max=_ROWS)
    data = data.pieces(episodes, data.lengths - lengths, lengths)
    windows = Windows(data, core.encoder.history, horizon, first=core.from_start).with_targets()
    for _, batch, belief in beliefs(core, windows, limit):
        yield batch, core.imagine(belief, batch.actions)


def _log_error(core: WorldModel, data: Trajectories, horizon: int, limit: int) -> Tensor:
    """The logarithm of each element's mean loss, averaged, so that every element counts whatever its noise."""
    codec, totals, counts = core.observations, [], []
    for batch, rollout in rollouts(core, data, horizon, limit):
        counted = codec.present(batch.targets) & batch.mask[..., None]
        totals.append(codec.errors(rollout.outputs, batch.targets).double().where(counted, 0).sum((0, 1)))
        counts.append(counted.sum((0, 1)))
    return (torch.stack(totals).sum(0) / torch.stack(counts).sum(0)).clamp(min=_EXACT).log().nanmean()


@torch.no_grad()
def judged(core: WorldModel, data: Trajectories, validation: Trajectories, horizon: int) -> float:
    """A weighted geometric mean of root mean square errors, in standard deviations of the data.

    A driven system is judged one step ahead, over `horizon` steps, and by free runs far longer than any in training.
    The validation data alone would be too short for those. Without actions the far future is mostly chance, so the
    next step counts most.
    """
    core.eval()
    near = _log_error(core, validation, 1, _ONE_STEP_WINDOWS)
    far = _log_error(core, validation, horizon, _WINDOWS)
    if data.action_space is None:
        total = 0.8 * near + 0.2 * far
    else:
        free = _log_error(core, data, _FREE_STEPS, _FREE_RUNS)
        total = 0.1 * near + 0.45 * far + 0.45 * free
    return float((total / 2).exp())
