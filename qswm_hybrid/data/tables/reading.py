"""A table as trajectories: its rows in order, cut into episodes, with the inputs between them."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from gymnasium.spaces import Box, MultiBinary, Space

from qswm_hybrid.data import spaces
from qswm_hybrid.data.packing import nested
from qswm_hybrid.data.tables.elements import CellReader, Elements
from qswm_hybrid.data.tables.episodes import (
    Layout,
    Order,
    in_file_order,
    in_time_order,
    lay_out,
    pairs,
)
from qswm_hybrid.data.tables.files.assembly import without_headers, without_sums
from qswm_hybrid.data.tables.files.grid import Table, is_empty, selector
from qswm_hybrid.data.tables.roles import Roles, assign_roles
from qswm_hybrid.data.tables.templates import Columns, TableOptions, Template, as_wide_as, listed
from qswm_hybrid.data.tables.time.calendars import MAX_GAP, Timeline
from qswm_hybrid.data.tables.values import decimal_marks, to_readings
from qswm_hybrid.data.trajectories import Trajectories
from qswm_hybrid.support.errors import QSWMError


def _cut(values: np.ndarray, lengths: np.ndarray) -> torch.Tensor | list[torch.Tensor]:
    """Cut rows into episodes. They are tensors, since `Trajectories` would copy an array."""
    rows = torch.from_numpy(np.ascontiguousarray(values))
    if (lengths == lengths[0]).all():
        return rows.reshape(len(lengths), lengths[0], *rows.shape[1:])
    return list(rows.split(lengths.tolist()))


def _episodes(values: np.ndarray, space: Space, lengths: np.ndarray) -> Any:
    """Packed rows as `Trajectories` takes them. Symbols with gaps stay floats, to hold the NaN."""

    def typed(part: spaces.Part) -> np.ndarray:
        own = part.of(values)
        if isinstance(part.space, Box) or np.isnan(own).any():
            return own
        return own.astype(bool if isinstance(part.space, MultiBinary) else np.int64)

    return nested((_cut(typed(part), lengths) for part in spaces.parts(space)), space)


def read_role(
    role: str,
    columns: dict[str, pd.Series],
    reader: CellReader,
    categorical: set[str],
    like: Template | None,
) -> Elements | None:
    """The columns of the observations or the actions, in the space of `like` or else in one that
    suits them.
    """
    if like is None or like.observation_space is None:
        return reader.choose(role, columns, categorical) if columns else None
    space = like.observation_space if role == "observations" else like.action_space
    if space is None and not columns:
        return None
    trained = getattr(like.columns, role, ())
    return reader.read_in(
        role, columns, space, trained, like.columns.categories if like.columns else {}
    )


def order_of(table: Table, roles: Roles, like: Template | None) -> Order:
    """The rows by their times, or as they stand if they have none."""
    if roles.times is None:
        return in_file_order(table, roles.series, "" in (roles.columns.missing or ()))
    earlier = None if like is None else like.columns
    time = [table[name] for name in listed(roles.columns.time)]
    return in_time_order(
        time, roles.times, roles.series, None if earlier is None else earlier.calendar
    )


def _inputs(
    table: Table, columns: Columns, before: np.ndarray, after: np.ndarray
) -> dict[str, pd.Series]:
    """The cells that lead from some rows to the next ones.

    A known input stands in the later row.
    """
    return {
        name: table[name].iloc[selector(after if name in columns.known else before)]
        for name in columns.actions
    }


def _timeline(roles: Roles, order: Order, layout: Layout) -> Timeline:
    series = roles.labels[roles.series[order.rows[layout.bounds[:-1]]]]
    if roles.times is None:
        return Timeline(series)
    if len(layout.absent):
        times = roles.times.array.take(layout.spread(order.rows, -1), allow_fill=True)
    else:
        times = roles.times.array[selector(order.rows)]
    return Timeline(series, pd.Index(times, copy=False), order.calendar)


def _last_actions(
    table: Table, rows: np.ndarray, reader: CellReader, taken: Elements
) -> torch.Tensor:
    """The inputs in each episode's last row, which lead nowhere in the table.

    Any that can't be read is NaN.
    """
    last = {name: table[name].iloc[selector(rows)] for name in taken.names}
    try:
        values = reader.read_in("actions", last, taken.space, taken.names, taken.categories).values
    except QSWMError:
        values = np.full((len(rows), len(last)), np.nan)
    return torch.from_numpy(values).reshape(len(rows), *spaces.shape_of(taken.space))


def _gap_notes(steps: np.ndarray, cuts: np.ndarray) -> list[str]:
    long = steps > MAX_GAP + 1
    absent = (steps - 1)[(steps > 1) & ~long & ~cuts].sum()
    counts = {
        "{} absent row(s) are steps whose values are missing.": absent,
        f"{{}} gap(s) of more than {MAX_GAP} steps each start a new episode.": long.sum(),
        "An input or a reward is missing at {} place(s), and a new episode starts at each.": (
            cuts & ~long
        ).sum(),
    }
    return [note.format(count) for note, count in counts.items() if count]


def to_trajectories(
    table: Table, options: TableOptions, like: Template | None, name: str
) -> Trajectories:
    """One step a row.

    The action and the reward in an episode's last row lead nowhere, and may be anything.
    """
    if like is not None and getattr(like, "lattice_axes", 0) > 0:
        like = as_wide_as(
            [each.name for each in table.columns if not is_empty(each).all()], options, like
        )
    marks = decimal_marks(table, options.after(like).decimal)
    table, joints = without_headers(table)
    table = without_sums(table, marks)
    roles = assign_roles(table, options, like, marks)
    if len(joints) and roles.times is None and not roles.columns.episode:
        raise QSWMError(
            f"Row {joints[0]} repeats the header, and no time says whether the record goes on. "
            "Delete the row if it does, or add an episode column if a new run starts."
        )
    # Arrow keeps what the search for roles has freed, which NumPy then couldn't use.
    pa.default_memory_pool().release_unused()
    columns, order = roles.columns, order_of(table, roles, like)
    if like is None and not order.steps.any():
        raise QSWMError("No episode has more than one row, so the table shows no step.")
    reader = CellReader(marks, columns.missing or ())
    categorical = {table[each].name for each in options.categorical or ()}
    observed = {each: table[each] for each in columns.observations}
    seen = read_role("observations", observed, reader, categorical, like)
    assert seen is not None

    # Only observations may be missing, so an episode ends where an input or a reward is.
    links = order.steps == 1
    before, after = pairs(order.rows, links)
    taken = read_role("actions", _inputs(table, columns, before, after), reader, categorical, like)
    between = [] if taken is None else [taken.values]
    if columns.rewards:
        between.append(
            to_readings(table[columns.rewards].iloc[before], marks, reader.missing)[:, None]
        )
    whole = np.ones(len(before), dtype=bool)
    for values in between:
        whole &= ~np.isnan(values).any(1)
    cuts = (order.steps > 0) & bool(between)
    cuts[links] = ~whole
    if links.any() and not whole.any():
        raise QSWMError(
            "Every step lacks a value in one of "
            f"{', '.join([*columns.actions, *listed(columns.rewards)])}. Fill them in, or leave "
            "out the column that has none."
        )
    layout = lay_out(order.steps, cuts)

    observations = layout.spread(seen.values[selector(order.rows)], np.nan)
    kept = slice(None) if whole.all() else whole
    categories = seen.categories | (taken.categories if taken else {})
    data = Trajectories(
        _episodes(observations, seen.space, layout.lengths),
        None if taken is None else _episodes(taken.values[kept], taken.space, layout.lengths - 1),
        _cut(between[-1][kept, 0], layout.lengths - 1) if columns.rewards else None,
        observation_space=seen.space,
        action_space=None if taken is None else taken.space,
        columns=columns.model_copy(update={"categories": categories, "calendar": order.calendar}),
        name=name,
    )
    data.timeline = _timeline(roles, order, layout)
    data.notes = (*table.notes, *order.notes, *_gap_notes(order.steps, cuts), *roles.notes)
    if taken is not None:
        ends = order.rows[layout.bounds[1:] - 1]
        data.last_actions = _last_actions(table, ends, reader, taken)
    return data
