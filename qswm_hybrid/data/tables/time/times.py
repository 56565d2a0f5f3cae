"""Finding the columns that tell the time by what they hold, and reading them as one time a row."""

import re
from collections.abc import Sequence
from itertools import takewhile
from typing import cast

import numpy as np
import pandas as pd

from qswm_hybrid.data.tables.files.grid import HEAD_ROWS, TEXT, TIME_LABEL, fold
from qswm_hybrid.data.tables.time.dates import (
    holds_clock_times,
    holds_dates,
    to_clock_times,
    to_dates,
    to_months,
)
from qswm_hybrid.data.tables.time.days import unix_ticks
from qswm_hybrid.data.tables.values import (
    holds_text,
    is_missing,
    matches,
    numbers_in,
    refuse,
    sample_of,
    to_codes,
    to_numbers,
)
from qswm_hybrid.support.errors import QSWMError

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
_WITHIN_DAY = {"hour": "h", "minute": "min", "second": "s"}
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


def direction_of(column: pd.Series, marks: set[str]) -> int:
    """Give 1 or -1 if a part of a date, such as the hour, mostly goes up or down by one, or 0."""
    for part in _parts_among([column], marks):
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


def _parts_named(column: pd.Series) -> list[str]:
    return [part for part, (names, *_) in _PARTS.items() if re.fullmatch(names, fold(column.name))]


def _parts_among(columns: Sequence[pd.Series], marks: set[str]) -> dict[str, pd.Series]:
    """The columns that are named as a part of a date, and can hold it."""
    parts: dict[str, pd.Series] = {}
    for column in columns:
        is_minute = fold(column.name) == "mm" and "month" in parts
        for part in ["minute"] if is_minute else _parts_named(column):
            if part not in parts and _part_values(part, column, marks) is not None:
                parts[part] = column
    return parts


def _day_number(columns: Sequence[pd.Series], marks: set[str]) -> list[pd.Series]:
    """The column that counts the days of a record which has no dates, if there is one."""
    for column in columns:
        numbers = numbers_in(column, marks) if "day" in _parts_named(column) else None
        if numbers is not None and set(np.diff(numbers)) in ({0, 1}, {0, -1}):
            return [column]
    return []


def _is_military(column: pd.Series, marks: set[str]) -> bool:
    """Whether a column holds times of day as 930 is half past nine."""
    numbers = numbers_in(column, marks)
    return numbers is not None and bool(
        ((numbers >= 0) & (numbers <= 2400) & np.isin(numbers % 100, range(60))).all()
    )


def _from_parts(parts: dict[str, pd.Series], marks: set[str]) -> pd.Series:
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


def read_time(
    columns: Sequence[pd.Series], marks: set[str], dayfirst: bool | None, habit: bool | None
) -> tuple[pd.Series, bool | None]:
    """Each row's time as a number, a date or a duration, and whether dates had the day first.

    It comes from one column, or from a date and its parts in several. See `to_dates` for the rest.
    """
    dated = [column for column in columns if holds_dates(column)][:1]
    if len(columns) == 1 and not dated:
        return _undated(columns[0], marks), None
    parts = _parts_among(columns, marks)
    day = [] if dated or "year" in parts else _day_number(columns, marks)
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
        times = _from_parts(parts, marks)
    for part in parts.keys() & _WITHIN_DAY.keys():
        times = times + pd.to_timedelta(to_numbers(parts[part], marks), unit=_WITHIN_DAY[part])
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
    if holds_clock_times(clock) or not _is_military(clock, marks):
        return to_clock_times(clock if clock.dtype.kind == "m" else clock.astype(TEXT))
    numbers = to_numbers(clock, marks)
    minutes = 60 * numbers if numbers.max() <= 24 else numbers // 100 * 60 + numbers % 100
    return pd.Series(pd.to_timedelta(minutes, unit="min"), clock.index)


def sounds_like_time(name: str) -> bool:
    return name != "T" and _TIME_WORD.search(fold(name)) is not None


def names_a_time(column: pd.Series) -> bool:
    """Whether a column's name is that of a time or of a part of one, and so not of a series."""
    return _has_usual_name(column) or bool(_parts_named(column))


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
    parts = _parts_among(columns, marks)
    clocks = list(filter(holds_clock_times, columns))
    clock = [max(clocks, key=_has_usual_name)] if clocks else _chain(parts, *_WITHIN_DAY)
    usual = list(filter(_has_usual_name, columns))
    if dated := [column for column in columns if _is_dated(column, marks)]:
        # Of several, it is the one that tells most rows apart.
        date = (
            max(dated, key=lambda each: (each.nunique(), _has_usual_name(each)))
            if dated[1:]
            else dated[0]
        )
        usual = [column for column in usual if column is not date]
        clock = clock or [column for column in usual if _is_military(column, marks)][:1]
        has_clock = sample_of(date).astype(TEXT).str.contains(r"[1-9]0?:|:0?[1-9]").any()
        if not has_clock and _refines(clock, [date]):
            return [date, *clock]
        if len(date) == 1 or date.iloc[0] != date.iloc[-1] or date.nunique() > 1:
            return [date]
    for whole in (("year", "month", "day"), ("year", "day of year")):
        if len(days := _chain(parts, *whole)) == len(whole):
            return [*days, *clock] if _refines(clock, days) else days
    if clock and "month" not in parts and (day := _day_number(columns, marks)):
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
        cyclic = distinct < len(numbers) and not years and _parts_among([column], marks)
        if (named and not cyclic) or ((years or unix) and distinct > 2):
            serial = _SERIAL.fullmatch(fold(column.name)) is not None
            found.append((serial, -distinct, len(found), column))
    return [min(found)[-1]] if found else []
