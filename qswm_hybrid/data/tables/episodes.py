"""Putting a table's rows in order, series by series, and counting the steps between them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from qswm_hybrid.data.tables.files.grid import Table, selector
from qswm_hybrid.data.tables.time.calendars import MAX_GAP, Calendar, elapsed, waits_between
from qswm_hybrid.data.tables.time.days import DAY, ZONES
from qswm_hybrid.support.errors import QSWMError

_REMEDY = (
    "Name an episode column that tells separate runs apart, or give time='' to take the rows in "
    "file order."
)


class Order(NamedTuple):
    """The rows' positions by series and time, and the steps from each to the next: 0 where a series
    ends.
    """

    rows: np.ndarray
    steps: np.ndarray
    calendar: Calendar | None = None
    notes: tuple[str, ...] = ()


def pairs(rows: np.ndarray, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Take the `chosen` ones of the ordered rows but the last, and the row after each of them."""
    if chosen.all():  # Views spare a long record two copies.
        return rows[:-1], rows[1:]
    return rows[:-1][chosen], rows[1:][chosen]


def neighbours(rows: np.ndarray, series: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Mark the ordered rows that one of the same series follows, and give those `pairs`."""
    ordered = series[selector(rows)]
    together = ordered[1:] == ordered[:-1]
    return together, *pairs(rows, together)


def in_file_order(table: Table, series: np.ndarray, holes_are_steps: bool) -> Order:
    """Order a table without times, in which an empty row may be a step that wasn't recorded."""
    rows = np.argsort(series, kind="stable")
    together, before, after = neighbours(rows, series)
    above = np.searchsorted(table.holes, table.rows)
    holes = above[after] - above[before]
    steps = together.astype(np.int64)
    if not holes.any():
        return Order(rows, steps)
    hole = table.holes[above[before[(holes > 0).argmax()]]]
    if table.holes_are == "spacing":
        return Order(
            rows,
            steps,
            notes=(f"Blank lines and comments, as in row {hole}, are not taken for steps.",),
        )
    if table.holes_are == "either" and not holes_are_steps:
        raise QSWMError(
            f"Row {hole} has no value in {', '.join(table.names)}, and could be spacing or a step "
            "that wasn't recorded. Give missing='' if it is a step, or else delete the row."
        )
    steps[together] += holes
    return Order(rows, steps)


def past_midnight(times: pd.Series, series: np.ndarray, period: int) -> pd.Series:
    """Times of day in the file's order, a day further on each time that they pass midnight.

    Sorting alone would put the morning before the evening that it followed, and a whole day has no
    gap to show it. The clock starts again after `period` seconds.
    """
    seconds = elapsed(times)
    if seconds.max() >= period:
        return times
    turns = np.zeros(len(times))
    for members in np.split(np.argsort(series, kind="stable"), np.bincount(series).cumsum()[:-1]):
        running = np.unwrap(seconds[members], period=period)
        if (np.diff(running) > 0).all() or (np.diff(running) < 0).all():
            passed = ((running - seconds[members]) / period).round()
            turns[members] = passed - passed.min()
    return times + pd.to_timedelta(turns * period, unit="s")


def _by_time(times: pd.Series, series: np.ndarray) -> np.ndarray:
    """Sort the rows by series and time. Their positions take half the memory in 32 bits."""
    return np.lexsort((elapsed(times), series)).astype(np.int32)


def _irregular(times: pd.Series, series: np.ndarray) -> tuple[np.ndarray, float]:
    """The rows that aren't followed after the usual wait, and that wait."""
    _, before, after = neighbours(_by_time(times, series), series)
    waits = waits_between(times, before, after)
    usual = float(np.median(waits)) if len(waits) else 0
    return before[np.abs(waits - usual) >= usual / 2], usual


def _as_instants(times: pd.Series, series: np.ndarray) -> pd.Series:
    """Local times in a zone whose changes of clock explain an hour that is absent or repeats, if
    there is one.
    """
    if times.dtype.kind != "M" or times.dt.tz is not None:
        return times
    odd, usual = _irregular(times, series)
    around = times.iloc[odd] + pd.Timedelta(hours=1)
    if not 0 < usual <= 3600 or not ((around.dt.day_of_week == 6) & (around.dt.hour <= 4)).any():
        return times
    forwards = times.iloc[0] <= times.iloc[-1]
    repeated = pd.DataFrame({"series": series, "time": times}).duplicated(
        keep="first" if forwards else "last"
    )
    best, fewest = times, len(odd)
    for zone in ZONES:
        zoned = times.dt.tz_localize(zone, ambiguous=~repeated.to_numpy(), nonexistent="NaT")
        if zoned.notna().all() and (count := len(_irregular(zoned, series)[0])) < fewest:
            best, fewest = zoned, count
    return best


def in_time_order(
    columns: Sequence[pd.Series], times: pd.Series, series: np.ndarray, trained: Calendar | None
) -> Order:
    """The order of a table with times, which come from `columns`.

    `trained` is the step of an earlier table.
    """
    instants = _as_instants(times, series)
    notes = []
    if instants is not times:
        notes.append("The times are local, and the changes of clock in them are even steps.")
    rows = _by_time(instants, series)
    together, before, after = neighbours(rows, series)
    steps = np.zeros(len(together), dtype=np.int8)
    known = [trained] if trained is not None and trained.suits(instants) else []
    if not len(before):
        return Order(rows, steps, known[0].on_days_of(instants) if known else None)

    def pair(index: int) -> list[str]:
        return [
            f"{' '.join(str(each.iloc[row]) for each in columns)} in row {times.index[row]}"
            for row in (before[index], after[index])
        ]

    name = ", ".join(repr(column.name) for column in columns)
    if (same := waits_between(instants, before, after) == 0).any():
        twice = " and ".join(pair(int(same.argmax())))
        few = " Delete one of the rows if it is a copy." if same.mean() < 0.2 else ""
        raise QSWMError(
            f"The time column {name} holds the same time twice: {twice}.{few} {_REMEDY}"
        )
    own = list(Calendar.candidates(instants, before, after))
    # Working days would take weekly rows for holidays, so they need a table with short steps.
    daily = any(
        each.unit == "working day" or (each.unit == "second" and each.size < 5 * DAY)
        for each in own
    )
    # A few rows may not show the step, as Friday and Monday don't.
    for calendar in [*known, *own]:
        counts = calendar.steps(instants, before, after)
        if counts.all() and (counts == 1).any() and (daily or calendar.unit != "working day"):
            if known and str(calendar) != str(known[0]):
                notes.append(
                    f"A step here is {calendar}, and in the training data it was {known[0]}."
                )
            steps[together] = counts.clip(max=MAX_GAP + 2)  # All longer gaps are alike.
            return Order(rows, steps, calendar.on_days_of(instants), tuple(notes))
    earlier, later = pair(int(own[0].steps(instants, before, after).argmin()))
    raise QSWMError(
        f"The time column {name} is uneven: from {earlier} to {later} is no whole number of the "
        f"usual step, {own[0]}. {_REMEDY}"
    )
