"""The columns of one role as elements of a space, which suits them or is a trained model's."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Space

from qswm_hybrid.data import spaces
from qswm_hybrid.data.tables.templates import (
    Template,
)
from qswm_hybrid.data.tables.values import (
    distinct_cells,
    holds_text,
    is_missing,
    refuse,
    refuse_marks,
    refuse_slips,
    to_codes,
    to_readings,
)
from qswm_hybrid.support.errors import QSWMError


class Elements(NamedTuple):
    """Float64 values (rows, columns) in the order that their space packs them, with NaN for a
    missing one.

    `names` are those of the columns, in that order.
    """

    values: np.ndarray
    names: list[str]
    space: Space
    categories: dict[str, tuple[str, ...]]


def _codes(
    column: pd.Series, missing: Sequence[str], known: Sequence[str] | None = None
) -> tuple[np.ndarray, tuple[str, ...]]:
    """As `to_codes`, with NaN for a missing value."""
    cells, positions = distinct_cells(column)
    present = ~is_missing(cells, missing)
    codes = np.full(len(cells), np.nan)
    codes[present], labels = to_codes(cells[present], known)
    return codes[positions], labels


def _numbers(column: pd.Series, marks: set[str], missing: Sequence[str]) -> np.ndarray:
    numbers = to_readings(column, marks, missing)
    if "" not in missing:
        refuse_marks(column, numbers)
    return numbers


def in_own_space(
    role: str,
    columns: dict[str, pd.Series],
    marks: set[str],
    missing: Sequence[str],
    categorical: set[str],
) -> Elements:
    """Labels are discrete, columns of 0 and 1 binary, other numbers a Box, and labels beside those
    a Dict.
    """
    values, categories, real = {}, {}, False
    for name, column in columns.items():
        declared = column.name in categorical
        own, labels = (
            _codes(column, missing) if declared or holds_text(column) else (np.zeros(0), ())
        )
        if len(labels) > spaces.MAX_CATEGORIES:
            raise QSWMError(
                f"The column {column.name!r} has {len(labels)} categories, and the limit is "
                f"{spaces.MAX_CATEGORIES}."
            )
        if labels:
            categories[name] = labels
            if not declared:
                refuse_slips(column[~np.isnan(own)], "list the column in categorical")
        else:
            own = _numbers(column, marks, missing)
            # An input that stays at 0.0 or at 1.0 shows no sign of being a switch.
            steady = role == "actions" and len(own) > 0 and bool((own == own[0]).all())
            real |= steady and any(mark in str(column.iloc[0]) for mark in ".,")
            real |= bool(((own != 0) & (own != 1) & ~np.isnan(own)).any())
        values[name] = own
    sizes = [len(categories.get(name, "01")) for name in columns]
    space: Space
    if real and categories:
        numbers = dict.fromkeys(columns, Box(-np.inf, np.inf, (), np.float64))
        space = Dict(numbers | {name: Discrete(len(each)) for name, each in categories.items()})
    elif real:
        space = Box(-np.inf, np.inf, (len(columns),), np.float64)
    elif categories:
        space = Discrete(sizes[0]) if len(sizes) == 1 else MultiDiscrete(sizes)
    else:
        space = MultiBinary(len(columns))
    names = spaces.packed_names(list(columns), space)
    return Elements(np.stack([values[name] for name in names], axis=-1), names, space, categories)


def in_trained_space(
    role: str,
    columns: dict[str, pd.Series],
    marks: set[str],
    missing: Sequence[str],
    like: Template,
) -> Elements:
    """The observations or the actions in the space that `like` has for them.

    The columns stand for its own, position for position.
    """
    space = like.observation_space if role == "observations" else like.action_space
    size = 0 if space is None else math.prod(spaces.shape_of(space))
    if space is None or size != len(columns):
        raise QSWMError(
            f"The training data has {size} column(s) of {role}, and here they are {list(columns)}."
        )
    new_names = dict(zip(getattr(like.columns, role, ()), columns, strict=False))
    known = like.columns.categories if like.columns else {}
    categories = {name: known[old] for old, name in new_names.items() if old in known}
    keys = spaces.element_names(space)
    is_keyed = keys and set(keys) == set(new_names)
    names = [new_names[key] for key in keys] if is_keyed else list(columns)
    read = [
        _codes(columns[name], missing, categories[name])[0]
        if name in categories
        else _numbers(columns[name], marks, missing)
        for name in names
    ]
    for part in spaces.parts(space):
        if not isinstance(part.space, Box):
            starts, counts = (bound.flatten().tolist() for bound in spaces.categories(part.space))
            for name, codes, start, count in zip(
                names[part.columns], read[part.columns], starts, counts, strict=True
            ):
                outside = (codes < start) | (codes >= start + count) | (codes % 1 > 0)
                rule = f"must be a whole number from {start} to {start + count - 1}"
                refuse(columns[name], outside, f"{rule}, as in training.")
    return Elements(np.stack(read, axis=-1), names, space, categories)
