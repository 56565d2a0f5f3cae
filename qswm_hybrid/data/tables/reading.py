"""A table as trajectories: its rows in order, cut into episodes, with the inputs between them."""

from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from gymnasium.spaces import Box, MultiBinary, Space

from qswm_hybrid.data import spaces
from qswm_hybrid.data.arrays import by_episode
from qswm_hybrid.data.packing import Values
from qswm_hybrid.data.tables.elements import Elements, in_own_space, in_trained_space
from qswm_hybrid.data.tables.episodes import (
    Order,
    in_file_order,
    in_time_order,
    pairs,
)
from qswm_hybrid.data.tables.files.assembly import without_headers, without_sums
from qswm_hybrid.data.tables.files.grid import Table, is_empty, selector
from qswm_hybrid.data.tables.roles import Roles, assign_roles
from qswm_hybrid.data.tables.templates import (
    Columns,
    Row,
    TableOptions,
    Template,
    as_wide_as,
    listed,
)
from qswm_hybrid.data.tables.time.calendars import MAX_GAP
from qswm_hybrid.data.tables.time.timeline import Timeline
from qswm_hybrid.data.tables.values import (
    decimal_marks,
    to_readings,
)
from qswm_hybrid.data.trajectories import REWARD, Trajectories
from qswm_hybrid.support.errors import QSWMError

MAX_FILLING = 10  # steps for each row, once absent rows are filled in
_ALWAYS_FILLED = 10_000  # steps
_FEWEST_WHOLE = 0.4  # of the steps, with their inputs; fewer leave only scraps of episodes


def _episodes(values: np.ndarray, space: Space, lengths: np.ndarray) -> Values:
    """Packed rows as `Trajectories` takes them. Symbols with gaps stay floats, to hold the NaN."""
    rows = torch.from_numpy(np.ascontiguousarray(values)).reshape(
        len(values), *spaces.shape_of(space)
    )
    if not isinstance(space, Box | spaces.Composite) and not rows.isnan().any():
        rows = rows.bool() if isinstance(space, MultiBinary) else rows.long()
    return by_episode(rows, torch.from_numpy(lengths))


def order_of(table: Table, roles: Roles, like: Template | None) -> Order:
    """The rows by their times, or as they stand if they have none."""
    if roles.times is None:
        return in_file_order(table, roles.series, "" in (roles.columns.missing or ()))
    earlier = None if like is None else like.columns
    time = [table[name] for name in listed(roles.columns.time)]
    return in_time_order(
        time, roles.times, roles.series, None if earlier is None else earlier.calendar
    )


def _lay_out(steps: np.ndarray, cuts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Cut the ordered rows where a series ends, at a long gap, or where `cuts` says.

    Returns:
        Where each episode starts among the rows, and then where the last one ends; and for each
        step in a shorter gap, the position of the next row.
    """
    ends = cuts | (steps == 0) | (steps > MAX_GAP + 1)
    gaps = np.flatnonzero((steps > 1) & ~ends)
    absent = np.repeat(gaps + 1, steps[gaps] - 1)
    rows = len(steps) + 1
    if (total := rows + len(absent)) > max(MAX_FILLING * rows, _ALWAYS_FILLED):
        raise QSWMError(
            f"The gaps would make {total:,} steps of {rows:,} rows, and the limit is "
            f"{MAX_FILLING} steps a row. Resample the table, or give time='' to take the rows in "
            "file order."
        )
    return np.concatenate([[0], np.flatnonzero(ends) + 1, [rows]]), absent


def _timeline(roles: Roles, order: Order, starts: np.ndarray, absent: np.ndarray) -> Timeline:
    series = roles.labels[roles.series[order.rows[starts]]]
    if roles.times is None:
        return Timeline(series)
    if len(absent):
        times = roles.times.array.take(np.insert(order.rows, absent, -1), allow_fill=True)
    else:
        times = roles.times.array[selector(order.rows)]
    return Timeline(series, pd.Index(times, copy=False), order.calendar)


def _gap_notes(table: Table, order: Order, cuts: np.ndarray) -> list[str]:
    long = order.steps > MAX_GAP + 1
    short = (order.steps > 1) & ~long & ~cuts
    lacking = cuts & ~long
    absent = (order.steps[short] - 1).sum()
    notes = {
        f"{absent} absent row(s) are steps whose values are missing.": short,
        f"{long.sum()} gap(s) of more than {MAX_GAP} steps each start a new episode.": long,
        f"An input, a reward or its row is missing at {lacking.sum()} place(s), and each starts an "
        "episode.": lacking,
    }
    return [
        f"{note} The first break is after row {table.rows[order.rows[places.argmax()]]}."
        for note, places in notes.items()
        if places.any()
    ]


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
    missing = columns.missing or ()
    categorical = {table[each].name for each in options.categorical or ()}

    def read(role: str, cells: dict[str, pd.Series]) -> Elements:
        if like is None or like.observation_space is None:
            return in_own_space(role, cells, marks, missing, categorical)
        return in_trained_space(role, cells, marks, missing, like)

    seen = read("observations", {each: table[each] for each in columns.observations})

    # Only observations may be missing, so an episode ends where an input or a reward is.
    links = order.steps == 1
    before, after = pairs(order.rows, links)
    inputs = {
        each: table[each].iloc[selector(after if each in columns.known else before)]
        for each in columns.actions
    }
    trained_inputs = like is not None and like.action_space is not None
    taken = read("actions", inputs) if inputs or trained_inputs else None
    between = [] if taken is None else [taken.values]
    if columns.rewards:
        between.append(to_readings(table[columns.rewards].iloc[before], marks, missing)[:, None])
    whole = np.ones(len(before), dtype=bool)
    for values in between:
        whole &= ~np.isnan(values).any(1)
    cuts = (order.steps > 0) & bool(between)
    cuts[links] = ~whole
    if links.any() and whole.mean() <= (_FEWEST_WHOLE if like is None else 0):
        raise QSWMError(
            f"{(~whole).sum():,} of {len(whole):,} steps lack a value in one of "
            f"{', '.join([*columns.actions, *listed(columns.rewards)])}. Fill them in, or leave "
            "out that column. If it was logged only on change, repeat each value up to the next."
        )
    bounds, absent = _lay_out(order.steps, cuts)
    lengths = np.diff(bounds + absent.searchsorted(bounds))

    observations = seen.values[selector(order.rows)]
    if len(absent):
        observations = np.insert(observations, absent, np.nan, axis=0)
    kept = slice(None) if whole.all() else whole
    categories = seen.categories | (taken.categories if taken else {})
    data = Trajectories(
        _episodes(observations, seen.space, lengths),
        None if taken is None else _episodes(taken.values[kept], taken.space, lengths - 1),
        _episodes(between[-1][kept], REWARD, lengths - 1) if columns.rewards else None,
        observation_space=seen.space,
        action_space=None if taken is None else taken.space,
        columns=columns.model_copy(update={"categories": categories, "calendar": order.calendar}),
        name=name,
    )
    data.timeline = _timeline(roles, order, bounds[:-1], absent)
    data.notes = (*table.notes, *order.notes, *_gap_notes(table, order, cuts), *roles.notes)
    if taken is not None:
        last = {each: table[each].iloc[order.rows[bounds[1:] - 1]] for each in taken.names}
        own = Columns(observations=(), actions=tuple(taken.names), categories=taken.categories)
        with suppress(QSWMError):  # These lead nowhere in the table, so they may be anything.
            values = in_trained_space(
                "actions", last, marks, missing, Row(own, None, taken.space)
            ).values
            data.last_actions = torch.from_numpy(values).reshape(-1, *spaces.shape_of(taken.space))
    return data
