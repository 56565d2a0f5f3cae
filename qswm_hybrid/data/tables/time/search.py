"""Finding the columns that tell the time, by what they hold."""

import re
from collections.abc import Sequence
from itertools import takewhile

import numpy as np
import pandas as pd

from qswm_hybrid.data.tables.files.grid import TEXT, TIME_LABEL, fold
from qswm_hybrid.data.tables.time.counters import counts_rows, may_count_rows, ranks_in
from qswm_hybrid.data.tables.time.date_parts import (
    WITHIN_DAY,
    day_number,
    is_military,
    parts_among,
    parts_named,
)
from qswm_hybrid.data.tables.time.dates import (
    holds_clock_times,
    holds_dates,
    to_months,
)
from qswm_hybrid.data.tables.time.days import unix_ticks
from qswm_hybrid.data.tables.values import (
    is_missing,
    matches,
    numbers_in,
    refuse,
    sample_of,
)
from qswm_hybrid.support.errors import QSWMError

# A column of such a name is the time whatever it holds, so that a fault in it is reported and not
# passed over.
_USUAL_NAMES = ("time", "timestamp", "datetime", "date")
_TIME_WORD = re.compile(
    r"time|zeit|temps|tiempo|datenum|yearw(ee)?k|^[tnki]$|^t\W|^t_[a-zμ]{1,3}$|^#$|"
    r"(?<![a-z])(date|year|month|week|day|hour|minute|sec|second|ms|step|sample|index|idx|no|nr|row|frame|tick|"
    r"period|epoch|cycle|elapsed|iteration|milli|micro|unix|posix|m?jd|fy)s?(?![a-z])"
)
_SERIAL = re.compile(r"no\.?|nr\.?|#|row|index|idx|[nki]")
_STAMP = r".*\d:\d\d.*|(?:.*[^\d.,])?(?:19|20)\d\d(?:[^\d.,eE].*)|.*[^-+\d.,] ?(?:19|20)\d\d"
_OR_FILE_ORDER = "or give time='' to take the rows in file order."


def sounds_like_time(name: str) -> bool:
    return name != "T" and _TIME_WORD.search(fold(name)) is not None


def names_a_time(column: pd.Series) -> bool:
    """Whether a column's name is that of a time or of a part of one, and so not of a series."""
    return _has_usual_name(column) or bool(parts_named(column))


def _chain(parts: dict[str, pd.Series], *order: str) -> list[pd.Series]:
    """Take the parts in this order, up to the first that isn't there."""
    return [parts[part] for part in takewhile(parts.__contains__, order)]


def _has_usual_name(column: pd.Series) -> bool:
    return fold(column.name) in _USUAL_NAMES


def _is_dated(column: pd.Series, marks: set[str]) -> bool:
    """A quantity may happen to read as dates, as 201001 does, but it won't also run in order."""
    if not holds_dates(column):
        return False
    named = sounds_like_time(column.name) or names_a_time(column)
    numbers = None if named or len(column) < 2 else numbers_in(column, marks)
    return numbers is None or any(np.mean(sign * np.diff(numbers) >= 0) >= 0.8 for sign in (1, -1))


def find_time(columns: Sequence[pd.Series], marks: set[str]) -> list[pd.Series]:
    """Those of the columns without a role that give the time together. There may be none."""
    parts = parts_among(columns, marks)
    clocks = list(filter(holds_clock_times, columns))
    clock = [max(clocks, key=_has_usual_name)] if clocks else _chain(parts, *WITHIN_DAY)
    usual = list(filter(_has_usual_name, columns))
    if dated := [column for column in columns if _is_dated(column, marks)]:
        # Of several, it is the one that tells most rows apart.
        date = (
            max(dated, key=lambda each: (each.nunique(), _has_usual_name(each)))
            if dated[1:]
            else dated[0]
        )
        usual = [column for column in usual if column is not date]
        clock = clock or [column for column in usual if is_military(column, marks)][:1]
        has_clock = sample_of(date).astype(TEXT).str.contains(r"[1-9]0?:|:0?[1-9]").any()
        if not has_clock and _refines(clock, [date]):
            return [date, *clock]
        if len(date) == 1 or date.iloc[0] != date.iloc[-1] or date.nunique() > 1:
            return [date]
    for whole in (("year", "month", "day"), ("year", "day of year")):
        if len(days := _chain(parts, *whole)) == len(whole):
            return [*days, *clock] if _refines(clock, days) else days
    if clock and "month" not in parts and (day := day_number(columns, marks)):
        return [*day, *clock]
    if clocks or usual:
        return clock if clocks else usual[:1]
    coarse = max((_chain(parts, "year", part) for part in ("month", "quarter", "week")), key=len)
    return coarse if len(coarse) > 1 else _counter(columns, marks)


def refuse_unread_time(columns: Sequence[pd.Series], marks: set[str]) -> None:
    """Refuse to keep the file's order beside a column of times in an unknown spelling, or with a
    fault.
    """
    for column in columns:
        if sounds_like_time(column.name) and numbers_in(column, marks) is None:
            plain = column.astype(TEXT).str.replace(",", ".", regex=False)
            numbers = pd.to_numeric(plain, errors="coerce").to_numpy(dtype=float, na_value=np.nan)
            faulty = np.isnan(numbers)
            if (
                faulty.mean() <= 0.2
                and len(np.unique(numbers)) > 5
                and counts_rows(numbers[~faulty])
            ):
                refuse(
                    column,
                    faulty,
                    f"isn't a time like the others. Mend or delete the row, {_OR_FILE_ORDER}",
                )
        cells = sample_of(column)
        stamps = (
            column.dtype == TEXT
            and len(cells) > 2
            and cells.is_unique
            and matches(cells, _STAMP).all()
        )
        if stamps and not holds_dates(column) and ranks_in(column) is None:
            refuse(
                column,
                ~is_missing(column),
                "looks like a time in an unknown spelling. Write dates as 2024-01-31 12:00:00, "
                f"{_OR_FILE_ORDER}",
            )


def refuse_times_across(names: Sequence[str], timed: bool) -> None:
    """Refuse columns that are named for times. If the rows are `timed` too, only months count."""
    labels = pd.Series(list(names), dtype=TEXT, name="")
    times = to_months(labels).notna().to_numpy()
    if not timed:
        times = times | matches(labels, TIME_LABEL)
    if times.sum() >= max(5, 0.75 * len(names)):
        raise QSWMError(
            f"Time runs along the columns ({', '.join(labels[times][:3])}, ...), and a table "
            "needs one step a row. Reshape it, as DataFrame.melt does, or name the observations "
            "if each column is a quantity."
        )


def _refines(clock: list[pd.Series], days: list[pd.Series]) -> bool:
    """Whether a time of day tells rows of one day apart.

    Beside daily rows it is a value, such as that of sunrise.
    """
    return bool(clock) and bool(pd.concat(days, axis=1).duplicated().any())


def _counter(columns: Sequence[pd.Series], marks: set[str]) -> list[pd.Series]:
    """A column of numbers that step evenly, and whose name or values say that they are times.

    Of several it is the finest, though a mere count of the rows comes last.
    """
    found: list[tuple[bool, int, int, pd.Series]] = []
    for column in columns:
        named = sounds_like_time(column.name)
        numbers = ranks_in(column) if named else None
        if numbers is None and (named or may_count_rows(column, marks)):
            numbers = numbers_in(column, marks)
        if numbers is None or not counts_rows(numbers):
            continue
        whole = not (numbers % 1).any()
        years = whole and numbers.min() >= 1700 and numbers.max() <= 2100
        unix = whole and unix_ticks(numbers) > 0
        distinct = len(np.unique(numbers))
        # such as the hour alone
        cyclic = distinct < len(numbers) and not years and parts_among([column], marks)
        if (named and not cyclic) or ((years or unix) and distinct > 2):
            serial = _SERIAL.fullmatch(fold(column.name)) is not None
            found.append((serial, -distinct, len(found), column))
    return [min(found)[-1]] if found else []
