"""Gymnasium spaces: inferring one from values, checking values against one, and writing one as JSON."""

from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete, Space
from torch import Tensor

from qswm_hybrid.support.errors import QSWMError

MAX_CATEGORIES = 10_000


def as_tensor(values: Any, name: str) -> Tensor:
    """`values` as a tensor of real numbers."""
    if isinstance(values, Tensor):
        tensor = values
    else:
        try:
            array = np.asarray(values)
            if array.dtype.kind == "u" and array.dtype.itemsize > 1:  # torch can hardly compute with these
                array = array.astype(np.int64)
            tensor = torch.from_numpy(np.array(array, dtype=array.dtype.newbyteorder("="), order="C"))
        except (TypeError, ValueError) as error:
            raise QSWMError(f"{name} must be a rectangular array of numbers: {error}") from None
    if tensor.is_complex():
        raise QSWMError(f"{name} must be real. Give the real and imaginary parts as separate entries.")
    return tensor


def _bits(shape: tuple[int, ...]) -> Space:
    return MultiBinary(shape[0] if len(shape) == 1 else shape) if shape else Discrete(2)


def infer_space(values: Tensor, name: str) -> Space:
    """The space of `values`, whose first axis counts time steps."""
    shape = tuple(values.shape[1:])
    if values.is_floating_point():
        return Box(-np.inf, np.inf, shape, np.float64 if values.dtype == torch.float64 else np.float32)
    if values.dtype == torch.bool:
        return _bits(shape)
    low, high = int(values.min()), int(values.max())
    if low < 0 or high >= MAX_CATEGORIES:
        raise QSWMError(
            f"Integer {name} are categories, which must run from 0 to at most {MAX_CATEGORIES - 1}, but these run "
            f"from {low} to {high}. Convert them to floats if they are quantities, or give their space."
        )
    if not shape:
        return Discrete(max(high + 1, 2))
    if high <= 1:
        return _bits(shape)
    return MultiDiscrete(np.maximum(values.amax(0).numpy().astype(np.int64) + 1, 2))


def covering(values: Tensor, earlier: Box | None = None) -> Box:
    """The smallest Box that holds `values`, whose first axis counts time steps, and an `earlier` Box."""
    low, high = (bound.numpy() for bound in values.double().aminmax(dim=0))
    if earlier is not None:
        low = np.minimum(low, earlier.low)
        high = np.maximum(high, earlier.high)
    return Box(np.asarray(low), np.asarray(high), dtype=np.float64)


def supported(space: Any, name: str) -> Space:
    """`space` as models work with it: itself, or for a `Box` of booleans the `MultiBinary` of that shape."""
    if not isinstance(space, Box | Discrete | MultiBinary | MultiDiscrete):
        raise QSWMError(f"{name} must be a Box, Discrete, MultiBinary or MultiDiscrete space, not {space!r}.")
    return _bits(shape_of(space)) if isinstance(space, Box) and space.dtype == bool else space


def categories(space: Space) -> tuple[Tensor, Tensor]:
    """The first value and the number of values of each entry of a space that isn't a Box."""
    if isinstance(space, MultiDiscrete):
        return torch.tensor(space.start).long(), torch.tensor(space.nvec).long()
    if isinstance(space, Discrete):
        return torch.tensor(int(space.start)), torch.tensor(int(space.n))
    return torch.zeros(shape_of(space), dtype=torch.long), torch.full(shape_of(space), 2)


def shape_of(space: Space) -> tuple[int, ...]:
    """The shape of one element."""
    return tuple(int(size) for size in space.shape or ())


def conform(values: Tensor, space: Space, name: str, axes: tuple[str, ...], *, missing: bool = False) -> Tensor:
    """Check that `values` are elements of `space` along the leading `axes`, and give them the space's shape.

    A single number may come with or without an axis of its own. A Box's bounds are not enforced: a measurement or a
    prediction may stray past them. With `missing`, NaN is allowed in any space.
    """
    shape, leading = shape_of(space), values.shape[: len(axes)]
    given = tuple(values.shape[len(axes) :])
    if values.ndim < len(axes) or (given != shape and {given, shape} != {(), (1,)}):
        expected = ", ".join([*axes, *map(str, shape)])
        raise QSWMError(f"{name} must have shape ({expected}), not {tuple(values.shape)}.")
    values = values.reshape((*leading, *shape))
    wrong = values.isinf() if missing else ~values.isfinite()
    rule = "must be finite" if missing else "must be finite, with no NaN"
    if not wrong.any() and not isinstance(space, Box) and values.dtype != torch.bool:
        start, count = (bound.to(values.device) for bound in categories(space))
        wrong = (values < start.reshape(shape or 1)) | (values >= (start + count).reshape(shape or 1))
        wrong, rule = wrong.reshape(values.shape), f"must lie in {space}"
        if values.is_floating_point():
            wrong |= values.nan_to_num() != values.nan_to_num().round()
    if wrong.any():
        index = wrong.nonzero()[0].tolist()
        place = ", ".join(f"{axis} {position}" for axis, position in zip(axes, index, strict=False))
        raise QSWMError(f"{name} {rule}, but hold {values[tuple(index)].item()} at index ({place}).")
    return values


def space_to_json(space: Space) -> dict[str, Any]:
    """A description that `space_from_json` turns back into an equal space."""
    if isinstance(space, Box):
        return {"type": "Box", "low": space.low.tolist(), "high": space.high.tolist(), "dtype": str(space.dtype)}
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
        case {"type": "Box", "low": low, "high": high, "dtype": str(name)} if np.dtype(name).kind in "biuf":
            return Box(np.array(low, name), np.array(high, name), dtype=np.dtype(name).type)
        case {"type": "MultiBinary", "n": n}:
            return MultiBinary(n)
        case {"type": "Discrete", "n": n, "start": start}:
            return Discrete(n, start=start, **dtype)
        case {"type": "MultiDiscrete", "n": n, "start": start}:
            return MultiDiscrete(n, start=start, **dtype)
    raise QSWMError(f"{description!r} doesn't describe a space.")
