"""A table of the inputs to come, as the actions of a forecast."""

import numpy as np
import pandas as pd
import torch

from qswm_hybrid.data import spaces
from qswm_hybrid.data.tables.elements import in_trained_space
from qswm_hybrid.data.tables.episodes import Order
from qswm_hybrid.data.tables.files.grid import Table
from qswm_hybrid.data.tables.reading import order_of
from qswm_hybrid.data.tables.roles import Roles, assign_roles
from qswm_hybrid.data.tables.templates import TableOptions, Template
from qswm_hybrid.data.tables.time.steps import require_spacing
from qswm_hybrid.data.tables.time.timeline import spelled
from qswm_hybrid.data.tables.values import decimal_marks, is_missing, refuse
from qswm_hybrid.data.trajectories import Trajectories
from qswm_hybrid.support.errors import QSWMError


def to_actions(table: Table, like: Template) -> torch.Tensor:
    """Pack a table of inputs as (sequences, steps, ...) in the action space of `like`.

    There is one sequence for all series, or one for each series of `like`, if that is the data to
    be continued. A table with times is aligned by them: a step takes the actions of one row and
    the known inputs of the next, as in training. Without times, each row holds one step's inputs.
    """
    options = TableOptions().after(like)
    marks = decimal_marks(table, options.decimal)
    past = like if isinstance(like, Trajectories) and like.timeline is not None else None
    roles = _roles(table, options, like, marks, by_series=past is not None)
    order = order_of(table, roles, like)
    if (gaps := order.steps > 1).any():
        raise QSWMError(
            "Future actions need a row for each step, and one is absent after row "
            f"{table.rows[order.rows[gaps.argmax()]]}."
        )
    if len(set(lengths := np.bincount(roles.series))) > 1:
        raise QSWMError(
            f"Every series needs equally many future rows, and they have {min(lengths)} to "
            f"{max(lengths)}."
        )
    rows = order.rows.reshape(len(lengths), -1)[_sequence_of_each(past, roles)]
    delay = _delay(like, options, roles, order, rows)

    action_rows = known_rows = rows
    if delay == 1:  # the history's last row holds the first action
        action_rows = rows[:, :-1]
    elif delay == 0 and options.known:
        action_rows, known_rows = rows[:, :-1], rows[:, 1:]
    columns = {}
    for name in roles.columns.observations:
        used = known_rows if name in (options.known or ()) else action_rows
        column = table[name].iloc[used.flatten()]
        refuse(
            column,
            is_missing(column, options.missing or ()),
            "is a missing value. Every step needs its inputs.",
        )
        columns[name] = table[name].iloc[(rows if delay == 1 else used).flatten()]
    inputs = in_trained_space("actions", columns, marks, ("",), like)
    plans = inputs.values.reshape(len(rows), -1, len(inputs.names))
    if past is not None and delay == 1 and options.actions:
        chosen = np.isin(inputs.names, options.actions)
        first = _last_actions(past, chosen)
        plans[..., chosen] = np.concatenate([first[:, None], plans[:, :-1, chosen]], 1)
    return torch.from_numpy(plans).reshape(len(rows), -1, *spaces.shape_of(inputs.space))


def _roles(
    table: Table, options: TableOptions, like: Template, marks: set[str], *, by_series: bool
) -> Roles:
    """Find the table's inputs, its times and, if `by_series`, the labels of its series."""

    def present(names: tuple[str, ...] | None) -> tuple[str, ...] | None:
        return names if names and all(name in table for name in names) else None

    alone = TableOptions(
        observations=(options.actions or ()) + (options.known or ()) or None,
        episode=present(options.episode) if by_series else None,
        time=present(options.time),
        dayfirst=like.columns.dayfirst if like.columns else None,
    )
    roles = assign_roles(table, alone, None, marks)
    if len(roles.labels) > 1 and not alone.episode:
        raise QSWMError(
            f"Future actions must be one sequence, and these are {len(roles.labels)} episodes."
        )
    return roles


def _sequence_of_each(past: Trajectories | None, roles: Roles) -> np.ndarray:
    """Say which of the table's sequences continues each series of the history."""
    if past is None or past.timeline is None:
        return np.zeros(1, dtype=np.int64)
    series = past.timeline.series[past.timeline.last_episodes]
    if len(roles.labels) == 1:
        return np.zeros(len(series), dtype=np.int64)
    chosen = pd.Index(roles.labels).get_indexer(series)
    if (chosen < 0).any():
        raise QSWMError(
            f"The series {series[chosen.argmin()]} has no future rows. Give each series its own, "
            "or all one."
        )
    return chosen


def _delay(
    like: Template, options: TableOptions, roles: Roles, order: Order, rows: np.ndarray
) -> int | None:
    """Count the steps from the last observation to the table's first row, which are 0 or 1.

    The result is None for rows that have no place in time, and so are taken as they stand.
    """
    calendar = like.columns.calendar if like.columns else None
    if roles.times is None or calendar is None:
        return None
    starts = roles.times.iloc[rows[:, 0]]
    ends = delay = None
    if isinstance(like, Trajectories) and like.timeline and like.timeline.times is not None:
        last_rows = like.lengths.cumsum(0).numpy()[like.timeline.last_episodes] - 1
        ends = pd.Series(like.timeline.times[last_rows])
    if ends is not None and ends.dtype.kind == starts.dtype.kind and calendar.suits(starts):
        starts = _on_clock_of(ends, starts)
        both = pd.concat([ends, starts], ignore_index=True)
        before = np.arange(len(ends))
        after = before + len(ends)
        follows = (calendar.steps(both, before, after) == 1) & (
            both.array[after] > both.array[before]
        )
        # The last observation's own row adds an action, and known inputs only in the rows after it.
        adds = bool(options.actions) and (not options.known or rows.shape[1] > 1)
        if follows.all():
            delay = 1
        elif adds and (both.array[after] == both.array[before]).all():
            delay = 0
        # Numbered rows may count the steps ahead from 0 or 1, and not the history's time.
        elif starts.dtype.kind != "f" or not starts.isin([0, 1, calendar.size]).all():
            end, start = spelled(both.iloc[follows.argmin() :: len(ends)])
            raise QSWMError(
                f"The future inputs start at {start}, which isn't the step after the last "
                f"observation, at {end}. Start them at that step, or leave out their times."
            )
    elif starts.dtype.kind == "M" and options.actions:
        raise QSWMError(
            "The future actions have dates and the history has none, so they can't be aligned. "
            "Give the history as a table with its dates. Or leave out those of the actions, and "
            "start with the action taken after the last observation."
        )
    if delay is not None or starts.dtype.kind == "M":
        pairs = rows[:, :-1].flatten(), rows[:, 1:].flatten()
        require_spacing(calendar, order.calendar, roles.times, *pairs, "the future inputs")
    return delay


def _on_clock_of(ends: pd.Series, starts: pd.Series) -> pd.Series:
    """Express the first future times as the history's last ones are: in their zone, or on their
    day.
    """
    if starts.dtype.kind == "m":  # a history of clock times counts on past midnight
        days = ((ends - starts.array) / pd.Timedelta(days=1)).round().clip(lower=0)
        return pd.to_timedelta(days, unit="D") + starts.array
    if starts.dtype.kind != "M" or (ends.dt.tz is None and starts.dt.tz is None):
        return starts
    if ends.dt.tz is None or starts.dt.tz is None:
        raise QSWMError(
            "Only one of the history and the future inputs has a time zone, so they can't be "
            "aligned. Give both a zone, or neither."
        )
    return starts.dt.tz_convert(ends.dt.tz)


def _last_actions(past: Trajectories, chosen: np.ndarray) -> np.ndarray:
    """Return the `chosen` inputs in the last row of each series, as (series, inputs)."""
    if past.timeline is not None and past.last_actions is not None:
        last = past.last_actions.reshape(len(past), -1).numpy()[past.timeline.last_episodes]
        if not np.isnan(last[:, chosen]).any():
            return last[:, chosen]
    raise QSWMError(
        "The first step ahead follows from the action at the time of the last observation, and the "
        "history doesn't hold it. Start the future inputs one row earlier, at that time."
    )
