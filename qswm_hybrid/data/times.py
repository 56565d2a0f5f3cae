"""Finding the columns that tell the time by what they hold, and reading them as one time a row."""

import re
from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np
import pandas as pd

from qswm_hybrid.data.dates import holds_clock_times, holds_dates, sample_of, to_clock_times, to_dates, to_months
from qswm_hybrid.data.grid import HEAD_ROWS, TEXT, TIME_LABEL, fold
from qswm_hybrid.data.values import holds_text, is_missing, matches, refuse, to_codes, to_numbers, to_readings
from qswm_hybrid.support.errors import QSWMError

# A column of such a name is the time whatever it holds, so that a fault in it is reported and not passed over.
_USUAL_NAMES = ("time", "timestamp", "datetime", "date")
_TIME_WORD = re.compile(
    r"time|zeit|temps|tiempo|datenum|yearw(ee)?k|^[tnki]$|^t\W|^t_[a-zμ]{1,3}$|^#$|"
    r"(?<![a-z])(date|year|month|week|day|hour|minute|sec|second|ms|step|sample|index|idx|no|nr|row|frame|tick|"
    r"period|epoch|cycle|elapsed|iteration|milli|micro|unix|posix|m?jd|fy)s?(?![a-z])"
)
_PARTS = {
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
_STAMP = r".*\d:\d\d.*|(?:.*[^\d.,])?(?:19|20)\d\d(?:[^\d.,eE].*)|.*[^-+\d.,] ?(?:19|20)\d\d"
_OR_FILE_ORDER = "or give time='' to take the rows in file order."
_WITHIN_DAY = {"hour": "h", "minute": "min", "second": "s"}


class Times(NamedTuple):
    """A time for each row: numbers, dates or durations. `dayfirst` is what the dates showed."""

    values: pd.Series
    dayfirst: bool | None = None


def numbers_in(column: pd.Series, marks: set[str]) -> np.ndarray | None:
    """The column's numbers, if it is complete and holds nothing else."""
    try:
        numbers = to_readings(sample_of(column), marks)
        numbers = to_readings(column, marks)
    except QSWMError:
        return None
    return None if np.isnan(numbers).any() else numbers


def counts_rows(numbers: np.ndarray | None) -> bool:
    """Whether numbers step evenly, in any order of the rows. A few may be absent, and several series may share them."""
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


def sounds_like_time(name: str) -> bool:
    return name != "T" and _TIME_WORD.search(fold(name)) is not None


def names_a_time(name: str) -> bool:
    """Whether a name is that of a time or of a part of one, and so not that of a series."""
    return fold(name) in _USUAL_NAMES or any(re.fullmatch(pattern, fold(name)) for pattern in _PARTS.values())


def ranks_in(column: pd.Series) -> np.ndarray | None:
    """The place of each cell, if they are numbered labels that run up or down.

    That of "week 3" or "1950/51" is its number, which shows an absent row. That of any other label is its rank.
    """
    if column.dtype != TEXT or len(column) < 3:
        return None
    for cells in (column.iloc[:HEAD_ROWS], column):
        shapes = cells.str.replace(r"\d+", "0", regex=True)
        if shapes.nunique() > 1 or not re.search(r"[^\W\de]|0[-/]0", shapes.iloc[0]) or is_missing(cells).any():
            return None
        ranks = to_codes(cells)[0]
        if abs(np.diff(ranks).sum()) != len(ranks) - 1 or (np.abs(np.diff(ranks)) != 1).any():
            return None
    numbers = column.str.replace(r"^\D*(\d+)\D*$|^(\d{4})[-/]\d+$", r"\1\2", regex=True)
    counted = matches(numbers, "[0-9]{1,15}").all() and numbers.is_unique
    return numbers.to_numpy(dtype=float) if counted else ranks.astype(float)


def direction_of(column: pd.Series, marks: set[str]) -> int:
    """1 or -1 if a part of a date, such as the hour alone, mostly goes up or down by one; otherwise 0."""
    for part in _parts_among([column], marks):
        moves = np.diff(cast(np.ndarray, _part_values(part, column, marks)))
        low, high = _RANGES[part]
        for sign in (1, -1):
            if moves.any() and np.isin(moves[moves != 0], [sign, sign * (low - high)]).mean() >= 0.75:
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
    if numbers is None or numbers.min() < low or numbers.max() > high or (part != "second" and (numbers % 1).any()):
        return None
    return numbers


def _parts_among(columns: Sequence[pd.Series], marks: set[str]) -> dict[str, pd.Series]:
    """The columns that are named as a part of a date, and can hold it."""
    parts: dict[str, pd.Series] = {}
    for column in columns:
        name = fold(column.name)
        named = [part for part, pattern in _PARTS.items() if re.fullmatch(pattern, name)]
        for part in ["minute"] if name == "mm" and "month" in parts else named:
            if part not in parts and _part_values(part, column, marks) is not None:
                parts[part] = column
    return parts


def _chain(parts: dict[str, pd.Series], *order: str) -> list[pd.Series]:
    """The parts in this order, up to the first that isn't there."""
    return [parts[order[0]], *_chain(parts, *order[1:])] if order and order[0] in parts else []


def _time_of_day(columns: Sequence[pd.Series], parts: dict[str, pd.Series]) -> list[pd.Series]:
    clocks = [column for column in columns if holds_clock_times(column)]
    return _preferred(clocks)[:1] or _chain(parts, *_WITHIN_DAY)


def _preferred(columns: list[pd.Series]) -> list[pd.Series]:
    return [column for column in columns if fold(column.name) in _USUAL_NAMES] or columns


def _finest(dated: list[pd.Series]) -> pd.Series:
    """Of several columns of dates, the one that tells most rows apart."""
    if len(dated) == 1:
        return dated[0]
    return max(dated, key=lambda column: (column.nunique(), fold(column.name) in _USUAL_NAMES))


def find_time(columns: Sequence[pd.Series], marks: set[str]) -> list[pd.Series]:
    """Those of the columns without a role that give the time together. There may be none."""
    parts = _parts_among(columns, marks)
    clock = _time_of_day(columns, parts)
    usual = [column for column in columns if fold(column.name) in _USUAL_NAMES]
    dated = [column for column in columns if holds_dates(column)]
    # A quantity may happen to read as dates, as 201001 does, but it won't also run in order.
    dated = [
        each
        for each in dated
        if sounds_like_time(each.name) or names_a_time(each.name) or _is_ordered(numbers_in(each, marks))
    ]
    if dated:
        date = _finest(dated)
        clock = clock or [each for each in usual if each is not date and _is_military(numbers_in(each, marks))][:1]
        if _refines(clock, [date]) and not sample_of(date).astype(TEXT).str.contains(r"[1-9]0?:|:0?[1-9]").any():
            return [date, *clock]
        if len(date) == 1 or date.iloc[0] != date.iloc[-1] or date.nunique() > 1:
            return [date]
        usual = [column for column in usual if column is not date]
    days = max((_chain(parts, "year", *rest) for rest in [("month", "day"), ("day of year",)]), key=len)
    whole_days = len(days) == 3 or (len(days) == 2 and days[1] is parts.get("day of year"))
    if whole_days:
        return [*days, *clock] if _refines(clock, days) else days
    if clock and "month" not in parts and (day := _day_number(columns, marks)) is not None:
        return [day, *clock]
    if clock and holds_clock_times(clock[0]):
        return clock
    if usual:
        return usual[:1]
    if len(coarse := max(days, _chain(parts, "year", "quarter"), _chain(parts, "year", "week"), key=len)) > 1:
        return coarse
    return _counter(columns, marks)


def refuse_unread_time(columns: Sequence[pd.Series], marks: set[str]) -> None:
    """Refuse to keep the file's order beside a column of times in an unknown spelling, or with a fault."""
    for column in columns:
        if sounds_like_time(column.name) and numbers_in(column, marks) is None:
            plain = column.astype(TEXT).str.replace(",", ".", regex=False)
            numbers = pd.to_numeric(plain, errors="coerce").to_numpy(dtype=float, na_value=np.nan)
            faulty = np.isnan(numbers)
            if faulty.mean() <= 0.2 and len(np.unique(numbers)) > 5 and counts_rows(numbers[~faulty]):
                refuse(column, faulty, f"isn't a time like the others. Mend or delete the row, {_OR_FILE_ORDER}")
        cells = sample_of(column)
        stamps = column.dtype == TEXT and len(cells) > 2 and cells.is_unique and matches(cells, _STAMP).all()
        if stamps and not holds_dates(column) and ranks_in(column) is None:
            problem = f"looks like a time in an unknown spelling. Write dates as 2024-01-31 12:00:00, {_OR_FILE_ORDER}"
            refuse(column, ~is_missing(column), problem)


def refuse_times_across(names: Sequence[str], timed: bool) -> None:
    """Refuse columns that are named for times. If the rows are `timed` too, only months count."""
    labels = pd.Series(list(names), dtype=TEXT, name="")
    times = to_months(labels).notna().to_numpy()
    if not timed:
        times = times | matches(labels, TIME_LABEL)
    if times.sum() >= max(5, 0.75 * len(names)):
        raise QSWMError(
            f"Time runs along the columns ({', '.join(labels[times][:3])}, ...), and a table needs one step a row. "
            "Reshape it, as DataFrame.melt does, or name the observations if each column is a quantity."
        )


def _refines(clock: list[pd.Series], days: list[pd.Series]) -> bool:
    """Whether a time of day tells rows of one day apart. Beside daily rows it is a value, such as that of sunrise."""
    return bool(clock) and bool(pd.concat(days, axis=1).duplicated().any())


def _day_number(columns: Sequence[pd.Series], marks: set[str]) -> pd.Series | None:
    """A column that counts the days of a record which has no dates."""
    for column in columns:
        numbers = numbers_in(column, marks) if re.fullmatch(_PARTS["day"], fold(column.name)) else None
        if numbers is not None and counts_rows(numbers) and set(np.diff(numbers)) in ({0, 1}, {0, -1}):
            return column
    return None


def _is_ordered(numbers: np.ndarray | None) -> bool:
    if numbers is None or len(numbers) < 2:
        return True
    return bool(max(np.mean(np.diff(numbers) >= 0), np.mean(np.diff(numbers) <= 0)) >= 0.8)


def _is_military(numbers: np.ndarray | None) -> bool:
    """Whether numbers are times of day as 930 is half past nine."""
    return numbers is not None and bool(((numbers >= 0) & (numbers <= 2400) & np.isin(numbers % 100, range(60))).all())


def _counter(columns: Sequence[pd.Series], marks: set[str]) -> list[pd.Series]:
    """A column of numbers that step evenly, and whose name or values say that they are times."""
    found: list[tuple[bool, int, int, pd.Series]] = []
    for column in columns:
        named = sounds_like_time(column.name)
        if not named and not may_count_rows(column, marks):
            continue
        numbers = ranks_in(column) if named else None
        numbers = numbers_in(column, marks) if numbers is None else numbers
        if numbers is None or not counts_rows(numbers):
            continue
        whole = not (numbers % 1).any()
        years = whole and numbers.min() >= 1700 and numbers.max() <= 2100
        unix = whole and any(3e8 * unit < numbers.min() and numbers.max() < 3e9 * unit for unit in (1, 1000))
        distinct = len(np.unique(numbers))
        cyclic = distinct < len(numbers) and not years and _parts_among([column], marks)  # such as the hour alone
        if (named and not cyclic) or ((years or unix) and distinct > 2):
            serial = re.fullmatch(r"no\.?|nr\.?|#|row|index|idx|[nki]", fold(column.name)) is not None
            found.append((serial, -distinct, len(found), column))
    return [min(found)[-1]] if found else []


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


def read_time(columns: Sequence[pd.Series], marks: set[str], dayfirst: bool | None, habit: bool | None) -> Times:
    """The time of each row, from one column or from a date and its parts in several. See `to_dates` for the rest."""
    first = columns[0]
    if len(columns) == 1 and holds_clock_times(first):
        return Times(to_clock_times(first))
    if len(columns) == 1 and not holds_dates(first):
        if (ranks := ranks_in(first)) is not None:
            return Times(pd.Series(ranks, first.index))
        if holds_text(first):
            refuse(first, np.ones(1, bool), "isn't a time. Use numbers or dates such as 2024-01-31, or give time=''.")
        return Times(pd.Series(to_numbers(first, marks), first.index))
    parts = _parts_among(columns, marks)
    dated = [column for column in columns if holds_dates(column)][:1]
    day = None if dated or "year" in parts else _day_number(columns, marks)
    taken = [*parts.values(), *dated, day]
    clocks = [column for column in columns if not any(column is each for each in taken)]
    if len(dated) + ("year" in parts) + (day is not None) != 1 or len(clocks) > 1:
        raise QSWMError(
            f"The columns {', '.join(column.name for column in columns)} don't make one time. Name a date and a time "
            "of day, or parts called year, quarter, month, week, day, hour, minute and second."
        )
    if day is not None:
        times = Times(pd.Series(pd.to_timedelta(to_numbers(day, marks), unit="D"), day.index))
    else:
        times = Times(*to_dates(dated[0], dayfirst, habit)) if dated else Times(_from_parts(parts, marks))
    values = times.values
    for part in parts.keys() & _WITHIN_DAY.keys():
        values = values + pd.to_timedelta(to_numbers(parts[part], marks), unit=_WITHIN_DAY[part])
    for clock in clocks:
        values = values + _since_midnight(clock, marks)
    return times._replace(values=values)


def _since_midnight(clock: pd.Series, marks: set[str]) -> pd.Series:
    numbers = None if holds_clock_times(clock) else numbers_in(clock, marks)
    if numbers is None or not _is_military(numbers):
        return to_clock_times(clock if clock.dtype.kind == "m" else clock.astype(TEXT))
    minutes = 60 * numbers if numbers.max() <= 24 else numbers // 100 * 60 + numbers % 100
    return pd.Series(pd.to_timedelta(minutes, unit="min"), clock.index)
