"""Columns that each hold a part of a date, such as its year or its hour."""

import re
from collections.abc import Sequence
from typing import cast

import numpy as np
import pandas as pd

from qswm_hybrid.data.tables.files.grid import TEXT, fold
from qswm_hybrid.data.tables.time.dates import (
    to_months,
)
from qswm_hybrid.data.tables.values import (
    holds_text,
    numbers_in,
    refuse,
)

# The names that each part of a date goes by, and its least and greatest values.
_PARTS = {
    "year": (r"y(ea)?r|yy(yy)?|jahr|ann[eé]e|a[nñ]o", 1000, 2999),
    "quarter": (r"quarter|qtr|quartal|q", 1, 4),
    "month": (r"mo(n(th|at)?)?|mnth|mm|mois|mes", 1, 12),
    "week": (r"week|wk|woche", 1, 53),
    "day": (r"day|dd?|dy|tag|jour|d[ií]a", 1, 31),
    "day of year": (r"doy|day.?of.?year|yday", 1, 366),
    "hour": (r"h(ou)?r|hh?|stunde|heure|hora", 0, 24),
    "minute": (r"minute|min|mn", 0, 59),
    "second": (r"second|sec|ss", 0, 60),
}
WITHIN_DAY = {"hour": "h", "minute": "min", "second": "s"}


def direction_of(column: pd.Series, marks: set[str]) -> int:
    """Give 1 or -1 if a part of a date, such as the hour, mostly goes up or down by one, or 0."""
    for part in parts_among([column], marks):
        moves = np.diff(cast(np.ndarray, _part_values(part, column, marks)))
        moves = moves[moves != 0]
        _, low, high = _PARTS[part]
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
    _, low, high = _PARTS[part]
    if numbers is None or numbers.min() < low or numbers.max() > high:
        return None
    return None if part != "second" and (numbers % 1).any() else numbers


def parts_named(column: pd.Series) -> list[str]:
    return [part for part, (names, *_) in _PARTS.items() if re.fullmatch(names, fold(column.name))]


def parts_among(columns: Sequence[pd.Series], marks: set[str]) -> dict[str, pd.Series]:
    """The columns that are named as a part of a date, and can hold it."""
    parts: dict[str, pd.Series] = {}
    for column in columns:
        is_minute = fold(column.name) == "mm" and "month" in parts
        for part in ["minute"] if is_minute else parts_named(column):
            if part not in parts and _part_values(part, column, marks) is not None:
                parts[part] = column
    return parts


def day_number(columns: Sequence[pd.Series], marks: set[str]) -> list[pd.Series]:
    """The column that counts the days of a record which has no dates, if there is one."""
    for column in columns:
        numbers = numbers_in(column, marks) if "day" in parts_named(column) else None
        if numbers is not None and set(np.diff(numbers)) in ({0, 1}, {0, -1}):
            return [column]
    return []


def is_military(column: pd.Series, marks: set[str]) -> bool:
    """Whether a column holds times of day as 930 is half past nine."""
    numbers = numbers_in(column, marks)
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
