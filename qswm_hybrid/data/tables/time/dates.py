"""Reading a column as dates or as times of day, however they are spelled."""

import re
import warnings
from collections.abc import Iterable
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.tseries.api import guess_datetime_format

from qswm_hybrid.data.tables.files.grid import TEXT, fold, is_empty
from qswm_hybrid.data.tables.time.days import DAY
from qswm_hybrid.data.tables.values import (
    cast,
    distinct_cells,
    is_missing,
    matches,
    refuse,
    require_values,
    sample_of,
)

_CLOCK = r"\d+:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[AaPp]\.?[Mm]\.?)?"
_DOTTED_CLOCK = r"^([012]?\d)\.([0-5]\d)\.([0-5]\d)$"
_MINUTES = r"^(\d\d?):(\d\d[.,]\d+)$"  # how a spreadsheet shows a time with fractions of a second
_ISO = r"\d{4}-\d\d?(?:-\d\d?(?:[ T].*)?)?|\d{8}T.*"
_ZONE = r":\d\d(?:\.\d+)? ?(?:Z|[-+]\d\d(?::?\d\d)?)$"
_NUMBER = r"[-+]?[\d ']*[.,]?\d*(?:[eE][-+]?\d+)?|[-+]?\d{1,3}(?:[.,]\d{3})+(?:[.,]\d+)?"
_COMPACT = {6: "%Y%m", 8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_WEEK_WORD = re.compile(r"week|wk|woche|semaine|semana|\bkw\b")
_NAMED_ZONE = r"(:\d\d(?:\.\d+)?(?: ?[AP]M)?) \(?([A-Z]{2,4}T)\)?( |$)"
# Each rule rewrites a date with a time of day, so that it ends in a plain clock time.
_RESTAMPINGS = (
    (r"^(.*\d:\d\d(?: ?[AP]M)?) (?:-|to) .*\d:\d\d.*$", r"\1"),  # a span stands for its start
    (r"(\d{4}):(\d\d:\d\d:\d\d)", r"\1 \2"),
    (r"(\d\d)[_ T]([012]\d)[-._]([0-5]\d)[-._]([0-5]\d)$", r"\1 \2:\3:\4"),
)
# Each rule takes a time of day nearer to hours, minutes and seconds with colons between them.
_RECLOCKINGS = (
    (r"(\d),(\d)", r"\1.\2"),
    (_DOTTED_CLOCK, r"\1:\2:\3"),
    (_MINUTES, r"0:\1:\2"),
    (r" ?[ap]\.?m\.?", ""),
    (r"^(\d+:\d\d)$", r"\1:00"),
)
# How months begin in Dutch, English, French, German, Italian, Portuguese and Spanish.
_MONTHS = {
    "jan": "jan|jän|ene|gen", "feb": "feb|f[eé]v", "mar": "mar|mär|mrz|mrt|maart",
    "apr": "apr|avr|abr", "may": "ma[yig]|mei", "jun": "jun|juin|giu",
    "jul": "jul|juil|lug", "aug": "aug|ao[uû]|ago", "sep": "se[pt]",
    "oct": "o[cktu]t", "nov": "nov", "dec": "de[cz]|déc|dic",
}  # fmt: skip
# Each rule takes a spelling nearer to numbers and three-letter months with single spaces between
# them.
_RESPELLINGS = (
    (r"\b(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\b|\b(?:of|at|de)\b|[年月日년월일]", " "),
    (r"(\d)(?:st|nd|rd|th)\b", r"\1"),
    (r"(\d)([a-z])", r"\1 \2"),
    (r"([a-z])(\d)", r"\1 \2"),
    *((rf"\b(?:{starts})[a-zçé]*", month) for month, starts in _MONTHS.items()),
    (r"[-/.,_' ]+", " "),
    *(
        (rf"\bq {quarter}\b|^{quarter} q\b", month)
        for quarter, month in enumerate(("jan", "apr", "jul", "oct"), 1)
    ),
    (r"(\bw \d\d?)$", r"\1 1"),
)
_YEAR_FIRST = "%y %m %d"
_NEVER_DOTTED = ("%m %d %Y", "%m %d %y", _YEAR_FIRST)
_FORMS = (
    "%Y %m %d", "%Y%m%d", "%d %b %Y", "%b %d %Y", "%Y %b %d", "%d %b %y", "%b %d %y",
    "%Y %m", "%m %Y", "%b %Y", "%Y %b", "%b %y", "%Y m %m", "%G w %V %u", "%d %m %Y", "%d %m %y",
)  # fmt: skip


def _rewritten(text: pd.Series, rules: Iterable[tuple[str, str]]) -> pd.Series:
    for pattern, replacement in rules:
        text = text.str.replace(pattern, replacement, regex=True).str.strip()
    return text


def to_months(names: pd.Series) -> pd.Series:
    """The number of each month that is given by its name, and NaN for other text."""
    numbers = {
        name: month
        for name in names.unique()
        for month, starts in enumerate(_MONTHS.values(), 1)
        if re.fullmatch(rf"(?:{starts})[a-zçé]{{0,6}}\.?", fold(name))
    }
    return names.map(numbers).astype(float)


def holds_clock_times(column: pd.Series) -> bool:
    """Whether the cells are times of day without a date, or durations."""
    if column.dtype != TEXT:
        return column.dtype.kind == "m"
    cells = sample_of(column)
    # 18.00.00 is a time, while 18.01.00 could be a date.
    dotted = matches(cells, _DOTTED_CLOCK).all()
    if dotted and cells.str.contains(r"\.(?:00|1[3-9]|[2-5]\d)\.").any():
        return True
    clocks = matches(cells, rf"(?:-?\d+ days?,? \+?)?{_CLOCK}|{_MINUTES}")
    return len(cells) > 0 and bool(clocks.all())


def clock_period(column: pd.Series) -> int:
    """Give the seconds after which a clock starts again: a day, or an hour if it shows none."""
    return 3600 if column.dtype == TEXT and matches(sample_of(column), _MINUTES).all() else DAY


def to_clock_times(column: pd.Series) -> pd.Series:
    """Times of day as durations since midnight."""
    require_values(column)
    if column.dtype != TEXT:
        return column
    cells, positions = distinct_cells(column)
    text = cells.str.lower()
    afternoon = matches(text, ".*p.*")
    twelve = matches(text, r"12:.*[ap]\.?m.*")
    text = _rewritten(text, _RECLOCKINGS)
    hours = 12 * afternoon - 12 * twelve
    times = pd.to_timedelta(text, errors="coerce") + pd.to_timedelta(hours, unit="h")
    refuse(cells, is_empty(times), "isn't a time like the others. Write times of day as 13:30:00.")
    return pd.Series(times.array[positions], column.index)


def _weeks(column: pd.Series) -> pd.Series | None:
    """Give the Mondays of weeks such as 202405 or 2024-05. Only the name tells them from months."""
    named = _WEEK_WORD.search(fold(column.name))
    if not named or not matches(column, r"(?:19|20)\d\d(?:\d\d|[-/_ ]\d\d?)").all():
        return None
    weeks = column.str.replace(r"^(\d{4})\D?(\d+)$", r"\1 \2 1", regex=True)
    dates = pd.to_datetime(weeks, format="%G %V %u", errors="coerce")
    return None if dates.isna().any() else dates


def _compact(column: pd.Series) -> pd.Series | None:
    """Dates that look like numbers, such as 20240131 or 01.2024, if all cells are."""
    digits = column if column.dtype == TEXT else column.astype("Int64").astype(TEXT)
    if (weeks := _weeks(digits)) is not None:
        return weeks
    if matches(digits, r"(?:0?[1-9]|1[012])\.(?:19|20)\d\d").all():
        dates = pd.to_datetime(digits, format="%m.%Y")
        # 1.2034 is a rate
        return dates if dates.dt.month.nunique() > 1 or digits.iloc[0][0] == "0" else None
    size = len(digits.iloc[0])
    if size not in _COMPACT or not matches(digits, rf"(?:1[789]|2[01])\d{{{size - 2}}}").all():
        return None
    dates = pd.to_datetime(digits, format=_COMPACT[size], errors="coerce")
    return None if dates.isna().any() else dates


def _is_numeric(cells: pd.Series) -> bool:
    return cells.dtype != TEXT or bool(matches(cells, _NUMBER).any())


def holds_dates(column: pd.Series) -> bool:
    """Whether the cells are dates, perhaps with a time of day."""
    cells = sample_of(column)
    if column.dtype.kind in "Mmb" or cells.empty:
        return column.dtype.kind == "M"
    if _is_numeric(cells):
        whole = cells.dtype == TEXT or bool(((cells % 1 == 0) & (cells.abs() < 1e15)).all())
        return (
            whole
            and _compact(cells) is not None
            and _compact(column[~is_missing(column)]) is not None
        )
    if not cells.str.contains(r"\d\d").any() or holds_clock_times(cells):
        return False
    return any(2 * reading.notna().sum() >= len(cells) for reading in _readings(cells).values())


def _iso(column: pd.Series) -> pd.Series:
    """Dates with offsets are instants, which are shown at the offset of the latest."""
    with suppress(pa.ArrowInvalid):  # Most columns are plain already, and cost one pass.
        return pd.Series(cast(column, pa.timestamp("us")), column.index)
    zoned = bool(sample_of(column).str.contains(_ZONE).any())
    dates = pd.to_datetime(column, format="ISO8601", utc=True, errors="coerce")
    if not zoned or dates.isna().all():
        return dates.dt.tz_localize(None)
    return dates.dt.tz_convert(pd.Timestamp(column.iloc[dates.argmax()]).tz or "UTC")


def _in_format(text: pd.Series, form: str) -> pd.Series:
    dates = pd.to_datetime(text, format=form, errors="coerce")
    if "%y" not in form:
        return dates
    # Python puts 49 in 2049, which would break a record at 1969.
    return dates.where(
        dates.dt.year <= pd.Timestamp.now().year + 10, dates - pd.DateOffset(years=100)
    )


def _restamped(column: pd.Series) -> pd.Series:
    """Dates with plain clock times.

    One zone's names for winter and summer are dropped, which leaves local times.
    """
    cells = sample_of(column)
    needed = [rule for rule in _RESTAMPINGS if any(re.search(rule[0], cell) for cell in cells)]
    column = _rewritten(column, needed)
    if any(re.search(_NAMED_ZONE, cell) for cell in cells):
        names = set(column.str.replace(f"^.*{_NAMED_ZONE}.*", r"\2", regex=True).unique())
        zones = {re.sub("[SD]T$", "T", name.replace("BST", "GMT")) for name in names}
        if len(zones) == 1 and names != {"GMT"}:
            return column.str.replace(_NAMED_ZONE, r"\1\3", regex=True)
    return column


def _readings(column: pd.Series) -> dict[str, pd.Series]:
    """The dates under each format that fits some of them, with NaT for a cell that doesn't fit."""
    if (weeks := _weeks(column)) is not None:
        return {"weeks": weeks}
    column = _restamped(column)
    cells = sample_of(column)
    if matches(cells, _ISO).any() and (dates := _iso(column)).notna().any():
        return {"ISO": dates}
    days, clock = column, pd.Timedelta(0)
    if cells.str.contains(":").any():
        # A long record has few distinct days and times of day, so each is parsed once.
        days = column.str.replace(rf"[ T,_]+{_CLOCK}$", "", regex=True)
        times = column.str.replace(r"^.*?[ T,_]+(\d+:)", r"\1", regex=True)
        clock = to_clock_times(times.where(days != column, "0:00"))
    codes, distinct = pd.factorize(days)
    text = _rewritten(pd.Series(distinct).str.lower(), _RESPELLINGS)
    # Dates with dots are day first wherever they are written.
    dotted = matches(cells, r"\d\d?\. ?\d\d?\..*").any()
    forms = _FORMS if dotted else _FORMS + _NEVER_DOTTED
    some = sample_of(text)
    fitting = [
        form for form in forms if pd.to_datetime(some, format=form, errors="coerce").notna().any()
    ]
    if fitting:
        return {
            form: pd.Series(_in_format(text, form).array[codes], column.index) + clock
            for form in fitting
        }
    # pandas warns when a date rules out the order asked for
    with warnings.catch_warnings(action="ignore"):
        guesses = [
            guess_datetime_format(cell, dayfirst=first)
            for cell in cells.iloc[:1]
            for first in (True, False)
        ]
    guessed = [form for form in dict.fromkeys(guesses) if form and "%Y" in form and "%d" in form]
    return {
        form: pd.to_datetime(column, format=form, utc=True, errors="coerce") for form in guessed
    }


def _is_steady(dates: pd.Series) -> bool:
    """Whether no day follows another after much more than the usual wait.

    Weekends and holidays pass.
    """
    steps = dates.dt.normalize().drop_duplicates().sort_values().diff().dropna()
    return steps.empty or steps.max() <= 5 * steps.min()


def _day_comes_first(form: str) -> bool | None:
    if "%d" not in form or "%m" not in form or form.startswith(("%Y", "%y")):
        return None
    return form.index("%d") < form.index("%m")


def to_dates(
    column: pd.Series, dayfirst: bool | None, habit: bool | None = None
) -> tuple[pd.Series, bool | None]:
    """A column's dates, and whether the day came before the month, where both are numbers.

    `dayfirst` is the user's word. `habit` is the order in an earlier file, and settles only what is
    ambiguous.
    """
    if column.dtype.kind == "M" or _is_numeric(sample_of(column)):
        require_values(column)
        return column if column.dtype.kind == "M" else _compact(column), None
    readings = {
        form: dates
        for form, dates in _readings(column).items()
        if dayfirst is None or (_day_comes_first(form) in (None, dayfirst) and form != _YEAR_FIRST)
    }
    complete = {form: dates for form, dates in readings.items() if dates.notna().all()}
    if not complete:
        require_values(column)
        wrong = min(
            map(is_empty, readings.values()), key=np.sum, default=np.ones(len(column), dtype=bool)
        )
        refuse(column, wrong, "isn't a date like the others. Write dates as 2024-01-31 12:00:00.")
    if _YEAR_FIRST in complete:  # 24/01/05 and 24/01/06 are a day apart rather than a year
        shortest = min(complete, key=lambda form: complete[form].max() - complete[form].min())
        complete = {
            form: dates
            for form, dates in complete.items()
            if (form == _YEAR_FIRST) == (shortest == _YEAR_FIRST)
        }
    forms = list(complete)
    if len(forms) > 1:
        forms = [
            form for form in forms if habit is not None and _day_comes_first(form) == habit
        ] or forms
        forms = [form for form in forms if _is_steady(complete[form])] or forms
    for other in forms[1:]:
        refuse(
            column,
            (complete[other] != complete[forms[0]]).to_numpy(),
            "is ambiguous: the day or the month could come first. Give dayfirst=True or "
            "dayfirst=False.",
        )
    return complete[forms[0]], _day_comes_first(forms[0]) if len(forms) == 1 else None
