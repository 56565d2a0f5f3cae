"""A table's columns as trajectories: which column plays which role, and in which space."""

import math
import re
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
import pandas as pd
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete, Space
from pydantic import field_validator

from qswm_hybrid.data import spaces
from qswm_hybrid.data.cells import Table, fold, is_empty
from qswm_hybrid.data.columns import Columns
from qswm_hybrid.data.episodes import order_rows
from qswm_hybrid.data.sites import on_lattice
from qswm_hybrid.data.trajectories import Trajectories
from qswm_hybrid.data.values import decimal_marks, holds_text, refuse, to_codes, to_numbers
from qswm_hybrid.support.errors import QSWMError
from qswm_hybrid.support.settings import Settings

Categories = dict[str, tuple[str, ...]]

# A column of such a name keeps its role unasked: passing over it would join episodes, or bridge a gap.
_USUAL_NAMES = {"episode": ("episode", "episode_id"), "time": ("time", "timestamp", "datetime", "date")}
_OTHER_ROLE = re.compile(r"(?<![a-z])(action|reward|episode|run|trial|id|index|step|time|date)s?(?![a-z])")


class Template(Protocol):
    """Earlier data, or a model fitted on it, whose reading a new file must share."""

    @property
    def columns(self) -> Columns | None: ...
    @property
    def observation_space(self) -> Space | None: ...
    @property
    def action_space(self) -> Space | None: ...


class Row(NamedTuple):
    """A template whose observed columns are the cells of a 1-D lattice, so that a table may have more or fewer."""

    columns: Columns | None
    observation_space: Space | None
    action_space: Space | None
    lattice_axes: int = 1


class TableOptions(Settings):
    """What the user said about a table. None leaves a role open, and an empty name says that nothing has it."""

    observations: Sequence[str] | None = None
    actions: Sequence[str] | None = None
    rewards: str | None = None
    episode: str | None = None
    time: str | None = None
    categorical: Sequence[str] | None = None
    decimal: Literal[".", ","] | None = None

    @field_validator("observations", "actions", "categorical", mode="before")
    @classmethod
    def _as_names(cls, names: Any) -> Any:
        if isinstance(names, str):
            return (names,) if names else ()
        return tuple(map(str, names)) if isinstance(names, list | tuple | range | pd.Index) else names

    def roles(self, like: Template | None) -> dict[str, Any]:
        """The names given for each role, over those of `like`."""
        earlier = None if like is None else like.columns
        inherited = earlier.model_dump(exclude={"categories"}, exclude_none=True) if earlier else {}
        return inherited | self.model_dump(exclude={"categorical", "decimal"}, exclude_none=True)

    def names(self, like: Template | None) -> list[str]:
        return _named(self.roles(like))


def _named(roles: dict[str, Any]) -> list[str]:
    return [name for names in roles.values() for name in ([names] if isinstance(names, str) else names) if name]


def _spare(table: Table, roles: dict[str, Any]) -> list[str]:
    """The columns that have values and no role."""
    taken = {table[name].name for name in _named(roles) if name in table}
    return [column.name for column in table.columns if column.name not in taken and not is_empty(column).all()]


def _counts_rows(column: pd.Series) -> bool:
    steps = np.diff(pd.to_numeric(column.iloc[:100], errors="coerce").to_numpy(dtype=float))
    return len(steps) > 1 and steps[0] > 0 and np.allclose(steps, steps[0])


def _all_observations(table: Table, spare: list[str]) -> tuple[str, ...]:
    """Every spare column, unless one of several might be something else."""
    if not spare:
        raise QSWMError(f"No column is left to observe. The columns are {', '.join(table.names)}.")
    for name in spare if len(spare) > 1 else ():
        column = table[name]
        doubts = {
            "has empty cells": is_empty(column).any(),
            "sounds like something else": _OTHER_ROLE.search(fold(name)),
            "counts the rows": _counts_rows(column),
            "holds text": holds_text(column),
        }
        for doubt, found in doubts.items():
            if found:
                raise QSWMError(
                    f"Name the observations: not every column can be taken for one, as {name!r} {doubt}. "
                    f"The columns are {', '.join(table.names)}."
                )
    return tuple(spare)


def _assign_roles(table: Table, options: TableOptions, like: Template | None) -> Columns:
    roles = options.roles(like)
    for role, usual in _USUAL_NAMES.items():
        found = [name for name in _spare(table, roles) if fold(name) in usual]
        if role not in roles and len(found) == 1:
            roles[role] = found[0]
    # A history to predict from may lack these columns of `like`, but a spare one might be one of them renamed.
    if not _spare(table, roles):
        for role in ("rewards", "episode", "time"):
            if getattr(options, role) is None and roles.get(role, "") not in table:
                roles.pop(role, None)
    for name in _named(roles):
        table[name]  # An unknown name is the first thing to report.
    if not roles.get("observations"):
        roles["observations"] = _all_observations(table, _spare(table, roles))
    # A reward may be an observation as well.
    used = [table[name].name for name in _named(roles | {"rewards": ""})]
    if twice := [name for position, name in enumerate(used) if name in used[:position]]:
        raise QSWMError(f"The column {twice[0]!r} is named twice. It can have one role.")
    return Columns(**{role: names for role, names in roles.items() if names})


def _labels(column: pd.Series) -> tuple[str, ...]:
    """The categories of a text column that the user didn't declare, so that a typing slip can't become one."""
    codes, labels = to_codes(column)
    seen: dict[str, str] = {}
    for code in np.argsort(-np.bincount(codes), kind="stable"):  # so that the rarer spelling is the one reported
        if (twin := seen.setdefault(fold(labels[code]).rstrip("."), labels[code])) != labels[code]:
            refuse(column, codes == code, f"is nearly {twin!r}. Spell them alike, or list the column in categorical.")
    return labels


def _choose_space(
    role: str, columns: dict[str, pd.Series], categorical: set[str], marks: set[str]
) -> tuple[np.ndarray, Space, Categories]:
    """Values and their space: labels are discrete, columns of 0 and 1 binary, and other numbers a Box."""
    numbers, categories = {}, {}
    for name, column in columns.items():
        if column.name in categorical:
            categories[name] = to_codes(column)[1]
        elif holds_text(column):
            categories[name] = _labels(column)
        else:
            numbers[name] = to_numbers(column, marks)
    continuous = [name for name, values in numbers.items() if ((values != 0) & (values != 1)).any()]
    if not categories:
        values = np.stack(list(numbers.values()), axis=-1)
        if continuous:
            return values, Box(-np.inf, np.inf, (len(columns),), np.float64), {}
        return values.astype(bool), MultiBinary(len(columns)), {}
    if continuous:
        raise QSWMError(
            f"The {role} mix categories ({', '.join(categories)}) with numbers ({', '.join(continuous)}). List integer "
            "codes in categorical, or write each category as a column of 0 and 1."
        )
    sizes = [len(categories[name]) if name in categories else 2 for name in columns]
    if max(sizes) > spaces.MAX_CATEGORIES:
        name = max(categories, key=lambda name: len(categories[name]))
        raise QSWMError(f"The column {name!r} has {max(sizes)} categories, and the limit is {spaces.MAX_CATEGORIES}.")
    space: Space = Discrete(sizes[0]) if len(sizes) == 1 else MultiDiscrete(sizes)
    return _read_in_space(role, columns, space, categories, marks), space, categories


def _read_in_space(
    role: str, columns: dict[str, pd.Series], space: Space | None, categories: Categories, marks: set[str]
) -> np.ndarray:
    """Values (rows, *space.shape) in a space that is already chosen."""
    size = 0 if space is None else math.prod(spaces.shape_of(space))
    if space is None or size != len(columns):
        raise QSWMError(f"The training data has {size} column(s) of {role}, and here they are {list(columns)}.")
    values = np.stack(
        [
            to_codes(column, categories[name])[0] if name in categories else to_numbers(column, marks)
            for name, column in columns.items()
        ],
        axis=-1,
    )
    if not isinstance(space, Box):
        starts, counts = (bound.flatten().tolist() for bound in spaces.categories(space))
        for column, codes, start, count in zip(columns.values(), values.T, starts, counts, strict=True):
            outside = (codes < start) | (codes >= start + count) | (codes % 1 != 0)
            refuse(column, outside, f"must be a whole number from {start} to {start + count - 1}, as in training.")
        values = values.astype(bool if isinstance(space, MultiBinary) else np.int64)
    return values.reshape(len(values), *spaces.shape_of(space))


def _inherit_categories(like: Template, role: str, names: Sequence[str]) -> Categories:
    """The categories of `like`, position for position, under the new names."""
    if like.columns is None:
        return {}
    known = like.columns.categories
    return {name: known[old] for name, old in zip(names, getattr(like.columns, role), strict=False) if old in known}


def _unnumbered(name: str) -> str:
    return re.sub(r"\d+", "0", fold(name))


def _number_order(name: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", name)))


def _as_wide_as(table: Table, options: TableOptions, like: Template) -> Template:
    """A lattice's template with this table's cells: those named, or else all that are numbered as its own were."""
    known, space = like.columns, like.observation_space
    if known is None or space is None or len(spaces.shape_of(space)) != 1:
        return like
    first, *others = map(_unnumbered, known.observations)
    spare = _spare(table, options.roles(like) | {"observations": ()})
    numbered = [name for name in spare if _unnumbered(name) == first] if set(others) <= {first} else []
    for falling in (False, True):  # where the numbers gave the cells' order, the order of the columns doesn't
        if tuple(sorted(known.observations, key=_number_order, reverse=falling)) == known.observations:
            numbered.sort(key=_number_order, reverse=falling)
            break
    cells = tuple(options.observations or numbered)
    if len(cells) in (0, len(known.observations)):
        return like
    labels = known.categories.get(known.observations[0])
    categories = known.categories | (dict.fromkeys(cells, labels) if labels else {})
    columns = known.model_copy(update={"observations": cells, "categories": categories})
    return Row(columns, on_lattice(space, 1, (len(cells),)), like.action_space)


def _cut(values: np.ndarray, lengths: np.ndarray) -> np.ndarray | list[np.ndarray]:
    if (lengths == lengths[0]).all():
        return values.reshape(len(lengths), lengths[0], *values.shape[1:])
    return np.split(values, np.cumsum(lengths)[:-1])


def to_trajectories(table: Table, options: TableOptions, like: Template | None, name: str) -> Trajectories:
    """One step a row. The action and the reward in an episode's last row lead nowhere, and aren't read."""
    if like is not None and getattr(like, "lattice_axes", 0) > 0:
        like = _as_wide_as(table, options, like)
    roles = _assign_roles(table, options, like)
    marks: set[str] = {options.decimal} if options.decimal else decimal_marks(table)
    order, lengths = order_rows(table, roles.episode, roles.time, marks)
    if like is None and lengths.max() < 2:
        raise QSWMError("No episode has more than one row, so the table shows no step.")
    departures = np.delete(order, np.cumsum(lengths) - 1)
    categorical = {table[each].name for each in options.categorical or ()}

    arguments: dict[str, Any] = {}
    categories: Categories = {}
    for role, space_name, rows, counts in (
        ("observations", "observation_space", order, lengths),
        ("actions", "action_space", departures, lengths - 1),
    ):
        columns = {each: table[each].iloc[rows] for each in getattr(roles, role)}
        if like is not None and like.observation_space is not None:
            space = getattr(like, space_name)
            if space is None and not columns:
                continue
            found = _inherit_categories(like, role, list(columns))
            values = _read_in_space(role, columns, space, found, marks)
        elif columns:
            values, space, found = _choose_space(role, columns, categorical, marks)
        else:
            continue
        arguments |= {role: _cut(values, counts), space_name: space}
        categories |= found
    if roles.rewards:
        arguments["rewards"] = _cut(to_numbers(table[roles.rewards].iloc[departures], marks), lengths - 1)
    return Trajectories(**arguments, columns=roles.model_copy(update={"categories": categories}), name=name)
