"""Reading the columns that tell the time as one time a row."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from qswm_hybrid.data.tables.files.grid import TEXT
from qswm_hybrid.data.tables.time.counters import ranks_in
from qswm_hybrid.data.tables.time.date_parts import (
    WITHIN_DAY,
    day_number,
    from_parts,
    is_military,
    parts_among,
)
from qswm_hybrid.data.tables.time.dates import (
    holds_clock_times,
    holds_dates,
    to_clock_times,
    to_dates,
)
from qswm_hybrid.data.tables.values import (
    holds_text,
    refuse,
    to_numbers,
)
from qswm_hybrid.support.errors import QSWMError


def read_time(
    columns: Sequence[pd.Series], marks: set[str], dayfirst: bool | None, habit: bool | None
) -> tuple[pd.Series, bool | None]:
    """Each row's time as a number, a date or a duration, and whether dates had the day first.

    It comes from one column, or from a date and its parts in several. See `to_dates` for the rest.
    """
    dated = [column for column in columns if holds_dates(column)][:1]
    if len(columns) == 1 and not dated:
        return _undated(columns[0], marks), None
    parts = parts_among(columns, marks)
    day = [] if dated or "year" in parts else day_number(columns, marks)
    taken = {column.name for column in (*parts.values(), *dated, *day)}
    clocks = [column for column in columns if column.name not in taken]
    if len(dated) + ("year" in parts) + len(day) != 1 or len(clocks) > 1:
        raise QSWMError(
            f"The columns {', '.join(column.name for column in columns)} don't make one time. "
            "Name a date and a time of day, or parts called year, quarter, month, week, day, "
            "hour, minute and second."
        )
    if dated:
        times, dayfirst = to_dates(dated[0], dayfirst, habit)
    elif day:
        times = pd.Series(pd.to_timedelta(to_numbers(day[0], marks), unit="D"), day[0].index)
    else:
        times = from_parts(parts, marks)
    for part in parts.keys() & WITHIN_DAY.keys():
        times = times + pd.to_timedelta(to_numbers(parts[part], marks), unit=WITHIN_DAY[part])
    for clock in clocks:
        times = times + _since_midnight(clock, marks)
    return times, dayfirst if dated else None


def _undated(column: pd.Series, marks: set[str]) -> pd.Series:
    """Read a column of clock times, numbered labels or plain numbers."""
    if holds_clock_times(column):
        return to_clock_times(column)
    if (ranks := ranks_in(column)) is not None:
        return pd.Series(ranks, column.index)
    problem = "isn't a time. Use numbers or dates such as 2024-01-31, or give time=''."
    refuse(column, np.array([holds_text(column)]), problem)
    return pd.Series(to_numbers(column, marks), column.index, copy=False)


def _since_midnight(clock: pd.Series, marks: set[str]) -> pd.Series:
    if holds_clock_times(clock) or not is_military(clock, marks):
        return to_clock_times(clock if clock.dtype.kind == "m" else clock.astype(TEXT))
    numbers = to_numbers(clock, marks)
    minutes = 60 * numbers if numbers.max() <= 24 else numbers // 100 * 60 + numbers % 100
    return pd.Series(pd.to_timedelta(minutes, unit="min"), clock.index)
