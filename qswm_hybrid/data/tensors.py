"""A user's values as a tensor, checked against their space."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box, Space
from torch import Tensor

from qswm_hybrid.data.spaces import Composite, categories, parts, shape_of
from qswm_hybrid.support.errors import QSWMError


def has_mask(values: Any) -> bool:
    """Whether an array, or any in nested lists, has a masked entry."""
    if isinstance(values, list | tuple):
        return any(map(has_mask, values))
    return (
        isinstance(values, np.ma.MaskedArray)
        and values.dtype.names is None
        and bool(np.ma.is_masked(values))
    )


def unmasked(values: Any) -> Any:
    """`values` with 0 for each masked entry, nested as they were."""
    if not has_mask(values):
        return values
    return (
        [unmasked(each) for each in values]
        if isinstance(values, list | tuple)
        else values.filled(0)
    )


def mask_of(values: Any) -> Any:
    """True for each masked entry of `values`, nested as they are."""
    if isinstance(values, list | tuple):
        return [mask_of(each) for each in values]
    return np.ma.getmaskarray(values) if has_mask(values) else np.zeros(np.shape(values), bool)


def as_tensor(values: Any, name: str, *, missing: bool = False) -> Tensor:
    """`values` as a tensor of real numbers.

    A masked entry becomes NaN with `missing`, and is refused without.
    """
    if has_mask(values):
        if not missing:
            raise QSWMError(
                f"{name} must have no masked entries, since only observations may be missing. "
                "Fill them in."
            )
        plain = as_tensor(unmasked(values), name)
        hidden = as_tensor(mask_of(values), name)
        return (plain if plain.is_floating_point() else plain.double()).masked_fill(
            hidden, torch.nan
        )
    if isinstance(values, Mapping):
        raise QSWMError(f"{name} must be an array, not a dict.")
    if isinstance(values, Tensor):
        tensor = values
    else:
        try:
            array = np.asarray(values)
            # torch can hardly compute with these
            if array.dtype.kind == "u" and array.dtype.itemsize > 1:
                array = array.astype(np.int64)
            tensor = torch.from_numpy(
                np.array(array, dtype=array.dtype.newbyteorder("="), order="C")
            )
        except (TypeError, ValueError) as error:
            raise QSWMError(f"{name} must be a rectangular array of numbers: {error}") from None
    if tensor.is_complex():
        raise QSWMError(
            f"{name} must be real. Give the real and imaginary parts as separate entries."
        )
    return tensor


def conform(
    values: Tensor, space: Space, name: str, axes: tuple[str, ...], *, missing: bool = False
) -> Tensor:
    """Check that `values` are elements of `space` along the leading `axes`, and give them the
    space's shape.

    A single number may come with or without an axis of its own. A Box's bounds are not enforced: a
    measurement or a prediction may stray past them. With `missing`, NaN is allowed in any space.
    """
    shape, leading = shape_of(space), values.shape[: len(axes)]
    given = tuple(values.shape[len(axes) :])
    if values.ndim < len(axes) or (given != shape and {given, shape} != {(), (1,)}):
        expected = ", ".join([*axes, *map(str, shape)])
        form = f"be shaped like {space}, or packed in" if isinstance(space, Composite) else "have"
        raise QSWMError(f"{name} must {form} shape ({expected}), not {tuple(values.shape)}.")
    values = values.reshape((*leading, *shape))
    if isinstance(space, Composite):
        for part in parts(space):
            conform(part.of(values), part.space, f"{name}[{part.name}]", axes, missing=missing)
        return values.double()
    if isinstance(space, Box) and not values.is_floating_point():
        return values
    wrong = values.isinf() if missing else ~values.isfinite()
    rule = "must be finite" if missing else "must be finite, with no NaN"
    if not wrong.any() and not isinstance(space, Box) and values.dtype != torch.bool:
        start, count = (bound.to(values.device) for bound in categories(space))
        wrong = (values < start.reshape(shape or 1)) | (
            values >= (start + count).reshape(shape or 1)
        )
        wrong, rule = wrong.reshape(values.shape), f"must lie in {space}"
        if values.is_floating_point():
            wrong |= values.nan_to_num() != values.nan_to_num().round()
    if wrong.any():
        index = wrong.nonzero()[0].tolist()
        place = ", ".join(f"{axis} {position}" for axis, position in zip(axes, index, strict=False))
        raise QSWMError(
            f"{name} {rule}, but hold {values[tuple(index)].item()} at index ({place})."
        )
    return values
