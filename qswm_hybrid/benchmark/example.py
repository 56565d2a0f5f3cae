"""The one test episode that every forecaster rolls out, and as much of it as a picture can show."""

from gymnasium.spaces import MultiBinary, Space
from torch import Tensor

from qswm_hybrid.data import Trajectories
from qswm_hybrid.data.images import is_image, spread_out, viewable
from qswm_hybrid.data.packing import side_by_side
from qswm_hybrid.data.spaces import has_reals
from qswm_hybrid.evaluation.forecaster import Forecaster

PICTURED_VALUES = 256
PICTURED_SIDE = 64


def example_of(test: Trajectories, lead: int) -> Trajectories:
    """The start of the longest episode, with `lead` observations to forecast from."""
    steps = 1024 if has_reals(test.observation_space) and not is_image(test.observation_space) else 64
    return test.beginnings(1, lead + steps)


def pictured_steps(space: Space, steps: int) -> list[int]:
    """The steps ahead, of so many, that a picture of images or of bits in a grid shows. Others have none."""
    grid = isinstance(space, MultiBinary) and len(space.shape) == 2
    return spread_out(steps) if grid or is_image(space) else []


def pictured(space: Space, rollout: Tensor) -> Tensor:
    """What a picture shows of (steps, ...): some images, a corner of some grids, or each step's first values."""
    frames = [step - 1 for step in pictured_steps(space, len(rollout))]
    if is_image(space):
        return viewable(rollout[frames], PICTURED_SIDE)
    if frames:
        return rollout[frames, :PICTURED_SIDE, :PICTURED_SIDE].double()
    return rollout.reshape(len(rollout), -1)[:, :PICTURED_VALUES].double()


def pictured_rollout(forecaster: Forecaster, example: Trajectories, lead: int, space: Space) -> list[list[float]]:
    """The forecast of `example` from its first `lead` observations, as a record keeps it."""
    seen, actions = example.flat_observations[None], example.flat_actions
    past, future = (None, None) if actions is None else (actions[None, : lead - 1], actions[None, lead - 1 :])
    rollout = forecaster.rollout(seen[:, :lead], seen.shape[1] - lead, future, past)
    return pictured(space, side_by_side(rollout, example.observation_space, 2)[0]).flatten(1).tolist()
