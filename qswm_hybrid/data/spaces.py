"""Gymnasium spaces as models see them: their parts, shapes and categories, the one that some
values have, and their form in JSON.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Space, Tuple
from torch import Tensor

from qswm_hybrid.data.images import has_image_shape
from qswm_hybrid.support.errors import QSWMError

MAX_CATEGORIES = 10_000
_LEAST_SHADE = 16  # a grid of bytes that all stay below it holds labels, and no picture

Composite = Dict | Tuple
_Array = TypeVar("_Array", Tensor, np.ndarray)


class Part(NamedTuple):
    """A space that holds no others, and its `columns` in a packed vector.

    Nested keys are joined by dots in `name`.
    """

    name: str
    space: Space
    columns: slice

    @property
    def shape(self) -> tuple[int, ...]:
        return shape_of(self.space)

    def of(self, packed: _Array) -> _Array:
        """This part of packed vectors (..., width), as (..., *shape)."""
        return packed[..., self.columns].reshape((*packed.shape[:-1], *self.shape))


def children(space: Composite) -> dict[Any, Space]:
    """The spaces directly inside, by key or position.

    Keys are sorted, since equal Dicts may differ in order.
    """
    return (
        dict(sorted(space.spaces.items()))
        if isinstance(space, Dict)
        else dict(enumerate(space.spaces))
    )


def parts(space: Space, path: tuple[str, ...] = (), start: int = 0) -> list[Part]:
    """The parts of a `Dict` or a `Tuple` in the order they are packed in, from column `start` on.

    Any other space is one part, whose name is the `path` of keys that leads to it.
    """
    if not isinstance(space, Composite):
        return [Part(".".join(path), space, slice(start, start + math.prod(shape_of(space))))]
    found: list[Part] = []
    for key, child in children(space).items():
        found += parts(child, (*path, str(key)), found[-1].columns.stop if found else start)
    return found


def element_names(space: Space) -> list[str]:
    """A name for each value of a `Dict` or a `Tuple`, such as "gear" and "position.0". Other spaces
    have none.
    """
    names = []
    for part in parts(space) if isinstance(space, Composite) else []:
        size = math.prod(part.shape)
        names += [part.name] if size == 1 else [f"{part.name}.{index}" for index in range(size)]
    return names


def packed_names(names: Sequence[str], space: Space) -> list[str]:
    """What the values of a packed element are called: by a `Dict` or a `Tuple`, or else by their
    columns' `names`.
    """
    return element_names(space) or list(names)


def element_spaces(space: Space) -> list[Space]:
    """For each value of a packed element, the space of the part that it belongs to."""
    return [part.space for part in parts(space) for _ in range(math.prod(part.shape))]


def is_real(space: Space) -> bool:
    """Whether every value of the space is a quantity, and none a symbol."""
    return all(isinstance(part.space, Box) for part in parts(space))


def has_reals(space: Space) -> bool:
    """Whether some value of the space is a quantity."""
    return any(isinstance(part.space, Box) for part in parts(space))


def _bits(shape: tuple[int, ...]) -> Space:
    return MultiBinary(shape[0] if len(shape) == 1 else shape) if shape else Discrete(2)


def infer_space(values: Tensor, name: str) -> Space:
    """The space of `values`, whose first axis counts time steps."""
    shape = tuple(values.shape[1:])
    if values.is_floating_point():
        return Box(
            -np.inf, np.inf, shape, np.float64 if values.dtype == torch.float64 else np.float32
        )
    if values.dtype == torch.bool:
        return _bits(shape)
    low, high = int(values.min()), int(values.max())
    if (
        values.dtype == torch.uint8
        and high >= _LEAST_SHADE
        and has_image_shape(shape, of_bytes=True)
    ):
        return Box(0, 255, shape, np.uint8)
    if low < 0 or high >= MAX_CATEGORIES:
        raise QSWMError(
            f"Integer {name} are categories, which must run from 0 to at most "
            f"{MAX_CATEGORIES - 1}, but these run from {low} to {high}. Convert them to floats if "
            "they are quantities, or give their space."
        )
    if not shape:
        return Discrete(max(high + 1, 2))
    if high <= 1:
        return _bits(shape)
    return MultiDiscrete(np.maximum(values.amax(0).numpy().astype(np.int64) + 1, 2))


def covering(values: Tensor, earlier: Box | None = None) -> Box:
    """The smallest Box that holds `values`, whose first axis counts time steps, and an `earlier`
    Box.
    """
    low, high = (bound.numpy() for bound in values.double().aminmax(dim=0))
    if earlier is not None:
        low = np.minimum(low, earlier.low)
        high = np.maximum(high, earlier.high)
    return Box(np.asarray(low), np.asarray(high), dtype=np.float64)


def supported(space: Any, name: str) -> Space:
    """`space` as models work with it: itself, or for a `Box` of booleans the `MultiBinary` of that
    shape.
    """
    if isinstance(space, Box | Discrete | MultiBinary | MultiDiscrete):
        return _bits(shape_of(space)) if isinstance(space, Box) and space.dtype == bool else space
    if not isinstance(space, Composite):
        raise QSWMError(
            f"{name} must be a Box, Discrete, MultiBinary or MultiDiscrete space, or a Dict or "
            f"Tuple of those, not {space!r}."
        )
    if not len(space):
        raise QSWMError(f"{name} must have at least one part, and is {space!r}.")
    if isinstance(space, Dict) and not all(isinstance(key, str) for key in space.spaces):
        raise QSWMError(f"{name} must have strings for keys, not {list(space.spaces)}.")
    inner = {
        key: supported(child, f"{name}, at {key!r},") for key, child in children(space).items()
    }
    checked = Dict(inner) if isinstance(space, Dict) else Tuple(inner.values())
    names = [part.name for part in parts(checked)]
    if len(set(names)) < len(names):
        raise QSWMError(
            f"{name} has two parts of one name among {names}. Rename the key that has a dot in it."
        )
    return checked


def categories(space: Space) -> tuple[Tensor, Tensor]:
    """The first value and the number of values of each entry of a space that isn't a Box."""
    if isinstance(space, MultiDiscrete):
        return torch.tensor(space.start).long(), torch.tensor(space.nvec).long()
    if isinstance(space, Discrete):
        return torch.tensor(int(space.start)), torch.tensor(int(space.n))
    return torch.zeros(shape_of(space), dtype=torch.long), torch.full(shape_of(space), 2)


def shape_of(space: Space) -> tuple[int, ...]:
    """The shape of one element; for a `Dict` or a `Tuple`, that of its packed vector."""
    if isinstance(space, Composite):
        return (parts(space)[-1].columns.stop,)
    return tuple(int(size) for size in space.shape or ())


def space_to_json(space: Space) -> dict[str, Any]:
    """A description that `space_from_json` turns back into an equal space."""
    if isinstance(space, Dict):
        return {
            "type": "Dict",
            "spaces": {key: space_to_json(child) for key, child in children(space).items()},
        }
    if isinstance(space, Tuple):
        return {"type": "Tuple", "spaces": [space_to_json(child) for child in space.spaces]}
    if isinstance(space, Box):
        return {
            "type": "Box",
            "low": space.low.tolist(),
            "high": space.high.tolist(),
            "dtype": str(space.dtype),
        }
    if isinstance(space, MultiBinary):
        return {"type": "MultiBinary", "n": np.asarray(space.n).tolist()}
    start, count = categories(space)
    kind = "Discrete" if isinstance(space, Discrete) else "MultiDiscrete"
    dtype = {} if space.dtype == np.int64 else {"dtype": str(space.dtype)}
    return {"type": kind, "n": count.tolist(), "start": start.tolist(), **dtype}


def space_from_json(description: dict[str, Any]) -> Space:
    """The inverse of `space_to_json`."""
    dtype: dict[str, Any] = {"dtype": description["dtype"]} if "dtype" in description else {}
    match description:
        case {"type": "Dict", "spaces": dict(inner)} if inner:
            return Dict({key: space_from_json(child) for key, child in inner.items()})
        case {"type": "Tuple", "spaces": list(inner)} if inner:
            return Tuple([space_from_json(child) for child in inner])
        case {"type": "Box", "low": low, "high": high, "dtype": str(name)} if (
            np.dtype(name).kind in "biuf"
        ):
            return Box(np.array(low, name), np.array(high, name), dtype=np.dtype(name).type)
        case {"type": "MultiBinary", "n": n}:
            return MultiBinary(n)
        case {"type": "Discrete", "n": n, "start": start}:
            return Discrete(n, start=start, **dtype)
        case {"type": "MultiDiscrete", "n": n, "start": start}:
            return MultiDiscrete(n, start=start, **dtype)
    raise QSWMError(f"{description!r} doesn't describe a space.")
