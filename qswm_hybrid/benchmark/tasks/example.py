"""As much of a rollout as a picture can show."""

from gymnasium.spaces import MultiBinary, Space
from torch import Tensor

from qswm_hybrid.data.images import is_image, spread_out, viewable

PICTURED_VALUES = 256
PICTURED_SIDE = 64


def pictured_steps(space: Space, steps: int) -> list[int]:
    """The steps ahead, of so many, that a picture of images or of bits in a grid shows.

    Others have none.
    """
    grid = isinstance(space, MultiBinary) and len(space.shape) == 2
    return spread_out(steps) if grid or is_image(space) else []


def pictured(space: Space, rollout: Tensor) -> Tensor:
    """What a picture shows of (steps, ...): some images, a corner of some grids, or each step's
    first values.
    """
    frames = [step - 1 for step in pictured_steps(space, len(rollout))]
    if is_image(space):
        return viewable(rollout[frames], PICTURED_SIDE)
    if frames:
        return rollout[frames, :PICTURED_SIDE, :PICTURED_SIDE].double()
    return rollout.reshape(len(rollout), -1)[:, :PICTURED_VALUES].double()
