"""Which observations are images, and where their channels are."""

import numpy as np
from gymnasium.spaces import Box, Space

_MOST_COLOURS = 4
_LEAST_SIDE = 16
_LEAST_SIDE_OF_BYTES = 8


def channels_last(shape: tuple[int, ...]) -> bool:
    """Whether `shape` is (height, width, channels), as Gymnasium has it, and not (channels, height, width)."""
    return len(shape) == 3 and shape[2] <= _MOST_COLOURS < shape[0]


def has_image_shape(shape: tuple[int, ...], *, of_bytes: bool) -> bool:
    """Whether it is a grid, with or without channels, that is too large to be a table of unlike measurements."""
    sides = shape[:2] if channels_last(shape) else shape[-2:]
    return len(shape) in (2, 3) and min(sides) >= (_LEAST_SIDE_OF_BYTES if of_bytes else _LEAST_SIDE)


def is_image(space: Space | None) -> bool:
    """Whether the space is a `Box` of images.

    >>> is_image(Box(0, 255, (84, 84, 3), np.uint8)), is_image(Box(-1, 1, (20, 3)))
    (True, False)
    """
    return isinstance(space, Box) and has_image_shape(space.shape, of_bytes=space.dtype == np.uint8)
