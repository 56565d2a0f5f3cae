"""A table of the inputs to come, as the actions of a forecast."""

import numpy as np
import pandas as pd
import torch

from qswm_hybrid.data import spaces
from qswm_hybrid.data.elements import CellReader
from qswm_hybrid.data.episodes import Order
from qswm_hybrid.data.grid import Table
from qswm_hybrid.data.roles import assign_roles
from qswm_hybrid.data.tables import order_of, read_role
from qswm_hybrid.data.templates import TableOptions, Template
from qswm_hybrid.data.timeline import spelled
from qswm_hybrid.data.trajectories import Trajectories
from qswm_hybrid.data.values import decimal_marks, is_missing, refuse
from qswm_hybrid.support.errors import QSWMError


def to_actions(table: Table, like: Template) -> torch.Tensor:
    """A table of inputs, a row a step, packed as (sequences, steps, ...) in the action space of `like`.

    There is one sequence for all series, or one for each series of `like`, if that is the data to be continued.
    """
    options = TableOptions().after(like)
    marks = decimal_marks(table, options.decimal)
    names = (options.actions or ()) + (options.known or ())
    earlier = like.columns
    timeline = like.timeline if isinstance(like, Trajectories) else None
    labelled = timeline is not None and options.episode and all(name in table for name in options.episode)
    alone = TableOptions(
        observations=names or None,
        episode=options.episode if labelled else None,
        dayfirst=earlier.dayfirst if earlier else None,
    )
    roles = assign_roles(table, alone, None, marks)
    if len(roles.labels) > 1 and not labelled:
        raise QSWMError(f"Future actions must be one sequence, and these are {len(roles.labels)} episodes.")
    order = order_of(table, roles, like if timeline is not None else None)
    if (order.steps > 1).any():
        raise QSWMError(
            f"Future actions need a row for each step, and one is absent after row {_first_gap(table, order)}."
        )
    columns = {name: table[name].iloc[order.rows] for name in roles.columns.observations}
    for column in columns.values():
        refuse(column, is_missing(column, options.missing or ()), "is a missing value. Every step needs its inputs.")
    taken = read_role("actions", columns, CellReader(marks, ("",)), set(), like)
    assert taken is not None
    if len(set(lengths := np.bincount(roles.series))) > 1:
        raise QSWMError(f"Every series needs equally many future rows, and they have {min(lengths)} to {max(lengths)}.")
    plans = torch.from_numpy(taken.values).reshape(len(lengths), -1, *spaces.shape_of(taken.space))
    if not isinstance(like, Trajectories) or timeline is None:
        return plans
    series = timeline.series[timeline.last_episodes]
    chosen = pd.Index(roles.labels).get_indexer(series) if len(plans) > 1 else np.zeros(len(series), dtype=np.int64)
    if (chosen < 0).any():
        raise QSWMError(
            f"The series {series[chosen.argmin()]} has no future rows. Give each series its own, or all one."
        )
    if roles.times is not None and options.known and not options.actions:
        _require_next(like, roles.times.iloc[order.rows[:: lengths[0]][chosen]])
    return plans[torch.from_numpy(chosen)]


def _require_next(past: Trajectories, starts: pd.Series) -> None:
    """Refuse known inputs that are dated for other steps than those after the end of each series."""
    timeline = past.timeline
    if timeline is None or timeline.times is None or timeline.calendar is None:
        return
    ends = pd.Series(timeline.times[past.lengths.cumsum(0).numpy()[timeline.last_episodes] - 1])
    both = pd.concat([ends, starts], ignore_index=True)
    if both.dtype.kind != "M":  # a count of steps may start anew
        return
    before = np.arange(len(ends))
    after = before + len(ends)
    wrong = (timeline.calendar.steps(both, before, after) != 1) | (both.array[after] <= both.array[before])
    if wrong.any():
        end, start = spelled(both.iloc[wrong.argmax() :: len(ends)])
        raise QSWMError(
            f"The known inputs start at {start}, which isn't the step after the last observation, at {end}. Start "
            "them at that step, or leave out their times."
        )


def _first_gap(table: Table, order: Order) -> int:
    return int(table.rows[order.rows[(order.steps > 1).argmax()]])
