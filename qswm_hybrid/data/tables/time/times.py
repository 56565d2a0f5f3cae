"""Reading the columns that tell the time, as counts, dates or their parts, as one time a row."""

import re
from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np
import pandas as pd

from qswm_hybrid.data.tables.files.grid import HEAD_ROWS, TEXT, fold
from qswm_hybrid.data.tables.time.dates import (
    holds_clock_times,
    holds_dates,
    to_clock_times,
    to_dates,
    to_months,
)
from qswm_hybrid.data.tables.values import (
    holds_text,
    is_missing,
    matches,
    numbers_in,
    refuse,
    to_codes,
    to_numbers,
)
from qswm_hybrid.support.errors import QSWMError


def counts_rows(numbers: np.ndarray | None) -> bool:
    """Whether numbers step evenly, in any order of the rows.

    A few may be absent, and several series may share them.
    """
    if numbers is None or len(distinct := np.unique(numbers)) < 2:
        return False
    steps = np.diff(distinct)
    usual = np.quantile(steps, 0.5, method="lower")
    if np.mean(np.abs(steps - usual) < usual / 10) < 0.75:
        return False
    moves = np.diff(numbers)
    moves = moves[moves != 0]
    onward = max(np.mean(np.abs(moves - sign * usual) < usual / 10) for sign in (1, -1))
    return len(distinct) == len(numbers) or onward >= 0.6


def may_count_rows(column: pd.Series, marks: set[str]) -> bool:
    """A quick look at the first rows, which spares most columns of a long table the whole test."""
    return counts_rows(numbers_in(column.iloc[:1000], marks))


def ranks_in(column: pd.Series) -> np.ndarray | None:
    """The place of each cell, if they are numbered labels that run up or down.

    That of "week 3" or "1950/51" is its number, which shows an absent row. That of any other label
    is its rank.
    """
    if column.dtype != TEXT or len(column) < 3:
        return None
    for cells in (column.iloc[:HEAD_ROWS], column):
        shapes = cells.str.replace(r"\d+", "0", regex=True).str.replace("\N{NO-BREAK SPACE}", " ")
        if (
            shapes.nunique() > 1
            or not re.search(r"[^\W\de]|0[-/]0", shapes.iloc[0])
            or is_missing(cells).any()
        ):
            return None
        ranks = to_codes(cells)[0]
        if abs(np.diff(ranks).sum()) != len(ranks) - 1 or (np.abs(np.diff(ranks)) != 1).any():
            return None
    numbers = column.str.replace(r"^\D*(\d+)\D*$|^(\d{4})[-/]\d+$", r"\1\2", regex=True)
    counted = matches(numbers, "[0-9]{1,15}").all() and numbers.is_unique
    return numbers.to_numpy(dtype=float) if counted else ranks.astype(float)


PARTS = {
    "year": r"y(ea)?r|yy(yy)?|jahr|ann[eé]e|a[nñ]o",
    "quarter": r"quarter|qtr|quartal|q",
    "month": r"mo(n(th|at)?)?|mnth|mm|mois|mes",
    "week": r"week|wk|woche",
    "day": r"day|dd?|dy|tag|jour|d[ií]a",
    "day of year": r"doy|day.?of.?year|yday",
    "hour": r"h(ou)?r|hh?|stunde|heure|hora",
    "minute": r"minute|min|mn",
    "second": r"second|sec|ss",
}
_RANGES = {
    "year": (1000, 2999), "quarter": (1, 4), "month": (1, 12), "week": (1, 53), "day": (1, 31),
    "day of year": (1, 366), "hour": (0, 24), "minute": (0, 59), "second": (0, 60),
}  # fmt: skip
WITHIN_DAY = {"hour": "h", "minute": "min", "second": "s"}


def direction_of(column: pd.Series, marks: set[str]) -> int:
    """Give 1 or -1 if a part of a date, such as the hour, mostly goes up or down by one, or 0."""
    for part in parts_among([column], marks):
        moves = np.diff(cast(np.ndarray, _part_values(part, column, marks)))
        moves = moves[moves != 0]
        low, high = _RANGES[part]
        for sign in (1, -1):
            if len(moves) and np.isin(moves, [sign, sign * (low - high)]).mean() >= 0.75:
                return sign
    return 0


def _part_values(part: str, column: pd.Series, marks: set[str]) -> np.ndarray | None:
    """One part of a date as numbers, if the column can hold it."""
    if part == "month" and holds_text(column):
        column = to_months(column)
    elif part == "quarter" and column.dtype == TEXT:
        column = column.str.lstrip("Qq")
    numbers = numbers_in(column, marks)
    low, high = _RANGES[part]
    if numbers is None or numbers.min() < low or numbers.max() > high:
        return None
    return None if part != "second" and (numbers % 1).any() else numbers


def parts_among(columns: Sequence[pd.Series], marks: set[str]) -> dict[str, pd.Series]:
    """The columns that are named as a part of a date, and can hold it."""
    parts: dict[str, pd.Series] = {}
    for column in columns:
        name = fold(column.name)
        named = [part for part, pattern in PARTS.items() if re.fullmatch(pattern, name)]
        for part in ["minute"] if name == "mm" and "month" in parts else named:
            if part not in parts and _part_values(part, column, marks) is not None:
                parts[part] = column
    return parts


def day_number(columns: Sequence[pd.Series], marks: set[str]) -> pd.Series | None:
    """A column that counts the days of a record which has no dates."""
    for column in columns:
        named = re.fullmatch(PARTS["day"], fold(column.name))
        numbers = numbers_in(column, marks) if named else None
        if numbers is not None and set(np.diff(numbers)) in ({0, 1}, {0, -1}):
            return column
    return None


def is_military(numbers: np.ndarray | None) -> bool:
    """Whether numbers are times of day as 930 is half past nine."""
    return numbers is not None and bool(
        ((numbers >= 0) & (numbers <= 2400) & np.isin(numbers % 100, range(60))).all()
    )


def from_parts(parts: dict[str, pd.Series], marks: set[str]) -> pd.Series:
    """The days that a year and its parts give."""
    values = {part: _part_values(part, column, marks) for part, column in parts.items()}
    numbers = pd.DataFrame(values, index=parts["year"].index)
    month = numbers.get("month", 3 * numbers.get("quarter", 1) - 2)
    days = pd.DataFrame({"year": numbers["year"], "month": month, "day": numbers.get("day", 1)})
    dates = pd.to_datetime(days, errors="coerce")
    refuse(parts.get("day", parts["year"]), dates.isna().to_numpy(), "isn't a day of that month.")
    if "day of year" in parts and "day" not in parts:
        return dates + pd.to_timedelta(numbers["day of year"] - 1, unit="D")
    if "week" in parts and "day" not in parts:
        fourth = dates + pd.Timedelta(days=3)  # 4 January is in the first week
        return fourth + pd.to_timedelta(7 * (numbers["week"] - 1) - fourth.dt.day_of_week, unit="D")
    return dates


class Times(NamedTuple):
    """A time for each row: numbers, dates or durations. `dayfirst` is what the dates showed."""

    values: pd.Series
    dayfirst: bool | None = None


def read_time(
    columns: Sequence[pd.Series], marks: set[str], dayfirst: bool | None, habit: bool | None
) -> Times:
    """The time of each row, from one column or from a date and its parts in several.

    See `to_dates` for the rest.
    """
    first = columns[0]
    if len(columns) == 1 and holds_clock_times(first):
        return Times(to_clock_times(first))
    if len(columns) == 1 and not holds_dates(first):
        if (ranks := ranks_in(first)) is not None:
            return Times(pd.Series(ranks, first.index))
        if holds_text(first):
            refuse(
                first,
                np.ones(1, bool),
                "isn't a time. Use numbers or dates such as 2024-01-31, or give time=''.",
            )
        return Times(pd.Series(to_numbers(first, marks), first.index, copy=False))
    parts = parts_among(columns, marks)
    dated = [column for column in columns if holds_dates(column)][:1]
    day = None if dated or "year" in parts else day_number(columns, marks)
    taken = [*parts.values(), *dated, day]
    clocks = [column for column in columns if not any(column is each for each in taken)]
    if len(dated) + ("year" in parts) + (day is not None) != 1 or len(clocks) > 1:
        raise QSWMError(
            f"The columns {', '.join(column.name for column in columns)} don't make one time. "
            "Name a date and a time of day, or parts called year, quarter, month, week, day, "
            "hour, minute and second."
        )
    if day is not None:
        times = Times(pd.Series(pd.to_timedelta(to_numbers(day, marks), unit="D"), day.index))
    elif dated:
        times = Times(*to_dates(dated[0], dayfirst, habit))
    else:
        times = Times(from_parts(parts, marks))
    values = times.values
    for part in parts.keys() & WITHIN_DAY.keys():
        values = values + pd.to_timedelta(to_numbers(parts[part], marks), unit=WITHIN_DAY[part])
    for clock in clocks:
        values = values + _since_midnight(clock, marks)
    return times._replace(values=values)


def _since_midnight(clock: pd.Series, marks: set[str]) -> pd.Series:
    numbers = None if holds_clock_times(clock) else numbers_in(clock, marks)
    if numbers is None or not is_military(numbers):
        return to_clock_times(clock if clock.dtype.kind == "m" else clock.astype(TEXT))
    minutes = 60 * numbers if numbers.max() <= 24 else numbers // 100 * 60 + numbers % 100
    return pd.Series(pd.to_timedelta(minutes, unit="min"), clock.index)
