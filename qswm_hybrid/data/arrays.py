"""From a user's arrays, lists, dicts and masks to checked values that lie end to end."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import torch
from gymnasium.spaces import Dict, Space, Tuple
from torch import Tensor

from qswm_hybrid.data.packing import by_key
from qswm_hybrid.data.spaces import Composite, children, infer_space, shape_of, supported
from qswm_hybrid.data.tensors import as_tensor, conform, unmasked
from qswm_hybrid.support.errors import QSWMError, unknown

Described = tuple[Tensor, Space]
Reader = Callable[[Any, Space | None, str, Any], Described]
"""From the episodes of one part, its space, its name and its mask, to its values end to end and
their space.
"""


def end_to_end(episodes: Any, name: str) -> tuple[Tensor, Tensor]:
    """All episodes end to end, and their lengths."""
    if not isinstance(episodes, list | tuple):
        array = as_tensor(episodes, name).detach().cpu()
        if array.ndim < 2:
            raise QSWMError(
                f"{name} must have shape (episodes, time, ...), not {tuple(array.shape)}. For one "
                "record, use x[None]."
            )
        return array.flatten(0, 1), torch.full((len(array),), array.shape[1])
    arrays = [as_tensor(episode, name).detach().cpu() for episode in episodes]
    for index, array in enumerate(arrays):
        if array.ndim == 0 or array.shape[1:] != arrays[0].shape[1:]:
            raise QSWMError(
                f"Each episode of {name} must have shape (time, ...), alike but for time. Episode "
                f"{index} has shape {tuple(array.shape)}, and the first has "
                f"{tuple(arrays[0].shape)}."
            )
    lengths = torch.tensor([len(array) for array in arrays], dtype=torch.long)
    return torch.cat(arrays) if arrays else torch.empty(0), lengths


def by_episode(values: Tensor, lengths: Tensor) -> Tensor | list[Tensor]:
    """The inverse of `end_to_end`."""
    if (lengths == lengths[0]).all():
        return values.unflatten(0, (len(lengths), int(lengths[0])))
    return list(values.split(lengths.tolist()))


def require_lengths(lengths: Tensor, name: str, expected: Tensor, other: str) -> None:
    """Refuse episodes that aren't as many and as long as those of something `other`."""
    if len(lengths) != len(expected):
        raise QSWMError(
            f"There are {len(expected)} episodes of {other}, but {len(lengths)} of {name}."
        )
    if (wrong := lengths != expected).any():
        index = int(wrong.nonzero()[0])
        raise QSWMError(
            f"Episode {index} has {int(expected[index])} steps of {other}, but "
            f"{int(lengths[index])} of {name}."
        )


def booleans(flags: Tensor, name: str) -> Tensor:
    """`flags`, which may be 0 and 1, as booleans."""
    if (wrong := (flags != 0) & (flags != 1)).any():
        raise QSWMError(f"{name} must hold booleans, not {flags[wrong][0].item()}.")
    return flags.bool()


def described(
    values: Tensor, lengths: Tensor, space: Space | None, name: str, *, missing: bool = False
) -> Described:
    """`values` checked against their space, which is inferred where it isn't given."""
    if not values.numel() and space is None:
        raise QSWMError(f"There are no {name}: their shape is {tuple(values.shape)}.")
    space = infer_space(values, name) if space is None else space
    try:
        return conform(values, space, name, ("time",), missing=missing), space
    except QSWMError:
        # to say which episode it was
        for index, episode in enumerate(values.split(lengths.tolist())):
            conform(episode, space, f"The {name} of episode {index}", ("time",), missing=missing)
        raise


def masked(
    values: Tensor,
    lengths: Tensor,
    space: Space | None,
    name: str,
    observed: Any,
    hidden: Tensor | None = None,
) -> Described:
    """As `described`, with NaN where `observed` is false or `hidden` true.

    What stood there has no say in the space.
    """
    if observed is not None:
        mask, steps = end_to_end(unmasked(observed), "observed")
        require_lengths(steps, "observed", lengths, name)
        if mask.shape[1:] not in ((), values.shape[1:]):
            raise QSWMError(
                f"observed must have shape (episodes, time), or that of {name}, whose steps have "
                f"shape {tuple(values.shape[1:])}. Its own steps have shape "
                f"{tuple(mask.shape[1:])}."
            )
        absent = ~booleans(mask, "observed").reshape(*mask.shape, *[1] * (values.ndim - mask.ndim))
        hidden = absent if hidden is None else hidden | absent
    if hidden is not None and hidden.any() and values.numel():
        space = infer_space(values.masked_fill(hidden, 0), name) if space is None else space
        values = (values if values.is_floating_point() else values.double()).masked_fill(
            hidden, torch.nan
        )
    return described(values, lengths, space, name, missing=True)


def packed(
    episodes: Any, space: Space | None, name: str, read: Reader, observed: Any = None
) -> Described:
    """What `read` makes of some episodes; for dicts and tuples, of each of their parts, packed side
    by side.
    """
    space = None if space is None else supported(space, f"The space of {name}")
    split = _parts_of(episodes, space, name)
    if split is None:
        return read(episodes, space, name, observed)
    spaces = children(space) if isinstance(space, Composite) else {}
    masks = _masks(observed, space, list(split))
    inner = {
        key: packed(own, spaces.get(key), f"{name}[{key!r}]", read, masks.get(key))
        for key, own in split.items()
    }
    if space is None:
        space = supported(
            Dict({key: own for key, (_, own) in inner.items()}), f"The space of {name}"
        )
    columns = [
        values.reshape(len(values), math.prod(shape_of(own))).double()
        for values, own in inner.values()
    ]
    return torch.cat(columns, 1), space


def _parts_of(episodes: Any, space: Space | None, name: str) -> dict[Any, Any] | None:
    """The episodes of each part, in the order of packing, or None for plain arrays.

    Without a `Tuple` space, a tuple is a list of episodes.
    """
    container = Mapping | tuple if isinstance(space, Tuple) else Mapping
    if isinstance(episodes, container):
        return _keyed(episodes, space, name)
    if not isinstance(episodes, list | tuple) or not any(
        isinstance(each, container) for each in episodes
    ):
        return None
    keyed = [
        _keyed(each, space, f"Episode {index} of {name}") for index, each in enumerate(episodes)
    ]
    for index, each in enumerate(keyed):
        if list(each) != list(keyed[0]):
            raise QSWMError(
                f"Episode {index} of {name} has the keys {list(each)}, and the first has "
                f"{list(keyed[0])}."
            )
    return {key: [each[key] for each in keyed] for key in keyed[0]}


def _keyed(values: Any, space: Space | None, name: str) -> dict[Any, Any]:
    if isinstance(space, Composite):
        return by_key(values, space, name)
    if space is not None:
        raise QSWMError(f"{name} must be an array for the space {space}, not a dict.")
    if (
        not isinstance(values, Mapping)
        or not values
        or not all(isinstance(key, str) for key in values)
    ):
        raise QSWMError(f"{name} must be a dict with one or more strings for keys.")
    return {key: values[key] for key in sorted(values)}


def _masks(observed: Any, space: Space | None, keys: list[Any]) -> dict[Any, Any]:
    """A mask for each part.

    One array serves all of them, and a dict may leave out the parts that are complete.
    """
    split = _parts_of(observed, space if isinstance(space, Tuple) else None, "observed")
    if split is None:
        return dict.fromkeys(keys, observed)
    for key in split:
        if key not in keys:
            raise unknown("part of observed", key, keys)
    return split
