"""Reading one column of a table as numbers, labels or times, and naming the cell that can't be read."""

import re
import warnings
from collections.abc import Sequence

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from qswm_hybrid.data.cells import HEAD_ROWS, TEXT, Table, is_empty, tidy
from qswm_hybrid.support.errors import QSWMError

_MISSING = r"(?:|NA|(?i:nan|nat|n/a|null|<na>|#n/a|#[a-z/0]+[!?]))"
_FLAG = r"(?i:true|false)"
_PLAIN = r"-?[0-9]+(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?"
_NUMBER = {
    mark: rf"[-+]?(?:(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{group} '][0-9]{{3}})+)(?:[{mark}][0-9]*)?|[{mark}][0-9]+)"
    r"(?:[eE][-+]?[0-9]+)?"
    for mark, group in (".,", ",.")
}
_SIGNS = {"\N{MINUS SIGN}": "-", "\N{NO-BREAK SPACE}": " ", "\N{NARROW NO-BREAK SPACE}": " "}


def refuse(column: pd.Series, wrong: np.ndarray, problem: str) -> None:
    """Raise for the first cell that `wrong` marks, if there is one."""
    if wrong.any():
        first = int(wrong.argmax())
        cell = "The cell" if is_empty(column)[first] else repr(str(column.iloc[first])[:60])
        raise QSWMError(f"{cell} in row {column.index[first]}, column {column.name!r}, {problem}")


def _matches(column: pd.Series, pattern: str) -> np.ndarray:
    return column.str.fullmatch(pattern).to_numpy(dtype=bool)


def require_values(column: pd.Series) -> None:
    missing = _matches(column, _MISSING) if column.dtype == TEXT else is_empty(column)
    refuse(column, missing, "is a missing value. Fill it in, or end the episode there with an episode column.")


def holds_text(column: pd.Series) -> bool:
    """Whether a column holds words. One cell that starts like a number makes it numbers, with faults to report."""
    if column.dtype != TEXT:
        return False
    return not (_matches(column, _FLAG).all() or column.str.match(r"[^\pL\pN]*\pN").any())


def _plain_signs(column: pd.Series) -> pd.Series:
    for sign, plain in _SIGNS.items():
        column = column.str.replace(sign, plain, regex=False)
    return column


def _marks_shown(column: pd.Series) -> set[str]:
    """The decimal marks that some cell proves, by being a number with that mark and not with the other."""
    point, comma = (_matches(column, _NUMBER[mark]) for mark in ".,")
    return {mark for mark, proof in ((".", point & ~comma), (",", comma & ~point)) if proof.any()}


def decimal_marks(table: Table) -> set[str]:
    """The decimal marks that a table's first rows prove, which settle a column that proves none itself."""
    heads = [column.iloc[:HEAD_ROWS] for column in table.columns if column.dtype == TEXT]
    return _marks_shown(_plain_signs(pd.concat(heads))) if heads else set()


def _decimal_mark(column: pd.Series, marks: set[str]) -> str:
    """The column's decimal mark. A point is taken for one unless the table shows decimal commas."""
    doubtful = column.str.contains("[.,]" if "," in marks else ",").to_numpy(dtype=bool)
    if not doubtful.any():
        return "."
    shown = _marks_shown(column)
    if len(shown) == 2:
        commas = _matches(column, _NUMBER[","]) & ~_matches(column, _NUMBER["."])
        refuse(column, commas, "has a decimal comma, and other rows have a decimal point. Use one of them.")
    shown = shown or marks
    if len(shown) != 1:
        refuse(
            column,
            doubtful & _matches(column, _NUMBER[","]),
            "is ambiguous: the mark could set off decimals or thousands. Save the numbers with a decimal point and "
            "no thousands separators, or give decimal='.' or decimal=','.",
        )
    return max(shown, default=".")


def _to_plain(column: pd.Series, marks: set[str]) -> pd.Series:
    """Numbers as a program writes them: a decimal point, and nothing between thousands."""
    require_values(column)
    if _matches(column, _FLAG).all():
        return column.str.lower().replace({"true": "1", "false": "0"})
    text = _plain_signs(column)
    mark = _decimal_mark(text, marks)
    refuse(column, ~_matches(text, _NUMBER[mark]), "isn't a number. If it is a label, list the column in categorical.")
    return text.str.replace("[, ']" if mark == "." else "[. ']", "", regex=True).str.replace(",", ".", regex=False)


def to_numbers(column: pd.Series, marks: set[str]) -> np.ndarray:
    """Finite float64 values; true and false are 1 and 0. `marks` are the table's decimal marks."""
    if column.dtype == TEXT:
        # Most columns are plain already, and cost one pass.
        plain = "," not in marks and _matches(column, _PLAIN).all()
        numbers = (column if plain else _to_plain(column, marks)).astype("float64[pyarrow]").to_numpy(dtype=float)
    else:
        require_values(column)
        refuse(column, np.full(len(column), column.dtype.kind in "Mm"), "is a time. Name the column as time.")
        numbers = column.to_numpy(dtype=float)
    refuse(column, ~np.isfinite(numbers), "isn't a finite number.")
    return numbers


def _label(value: object) -> str:
    """One spelling for a label that programs write in several: 2 and 2.0, True and TRUE."""
    text = tidy(str(value))
    return text.lower() if re.fullmatch(_FLAG, text) else re.sub(r"^(-?\d+)[.,]0+$", r"\1", text)


def _natural_order(label: str) -> tuple[float, list[tuple[str, int, str]]]:
    """Numbers by value, then text with run2 before run10."""
    value = float(label) if re.fullmatch(r"-?\d+(\.\d+)?", label) else np.inf
    return value, [(word, len(digits.lstrip("0")), digits) for word, digits in re.findall(r"(\D*)(\d*)", label)]


def to_codes(column: pd.Series, known: Sequence[str] | None = None) -> tuple[np.ndarray, tuple[str, ...]]:
    """Each cell's position among the labels, and the labels: `known`, or the column's own in natural order."""
    require_values(column)
    positions, distinct = pd.factorize(column)
    spelled = [_label(value) for value in distinct.tolist()]
    labels = tuple(sorted(set(spelled), key=_natural_order) if known is None else known)
    code = {label: position for position, label in enumerate(labels)}
    codes = np.array([code.get(label, -1) for label in spelled], dtype=np.int64)[positions]
    refuse(column, codes < 0, f"isn't among the categories of the training data: {', '.join(labels[:20])}.")
    return codes, labels


def _to_dates(column: pd.Series) -> pd.Series:
    dates = pd.to_datetime(column, format="ISO8601", utc=True, errors="coerce")
    if dates.notna().any():
        return dates
    # Only order and spacing matter, so any century will do for a year of two digits.
    text = column.str.replace(r"^(\d\d?[-/.]\d\d?[-/.])(\d\d)\b", r"\g<1>20\2", regex=True)
    dotted = re.match(r"\d+\.\d+\.", text.iloc[0])  # Dates with dots are day first wherever they are written.
    # pandas sees a 12-hour clock only in a time that reads the same on a 24-hour one.
    samples = [re.sub(r"\d\d?(:[\d:.]+ ?)[AP]M", r"11\1AM", cell) for cell in text.iloc[[0, -1]]]
    with warnings.catch_warnings(action="ignore"):  # pandas warns when a date rules out the order asked for
        guesses = {
            guess_datetime_format(cell, dayfirst=dayfirst)
            for cell in samples
            for dayfirst in ((True,) if dotted else (True, False))
        }
    formats = sorted(guess for guess in guesses if guess and not re.match("%Y.%d", guess))
    readings = [pd.to_datetime(text, format=guess, utc=True, errors="coerce") for guess in formats]
    best = min(readings, key=lambda reading: reading.isna().sum(), default=dates)
    for other in readings:
        if other.notna().all():
            differ = (other != best).to_numpy()
            refuse(column, differ, "is ambiguous: the day or the month could come first. Write dates as 2024-01-31.")
    return best


def holds_clock_times(column: pd.Series) -> bool:
    """Whether every cell is a time of day without a date."""
    return column.dtype == TEXT and bool(_matches(column, r"\d\d?:\d\d(?::[\d.]+)?(?: ?[AaPp][Mm])?").all())


def to_times(column: pd.Series, marks: set[str]) -> np.ndarray:
    """Times as numbers: a numeric column as it is; dates, clock times and durations in seconds from the earliest."""
    require_values(column)
    times = column
    if column.dtype == TEXT and not any(_matches(_plain_signs(column[:1]), _NUMBER[mark])[0] for mark in ".,"):
        if re.fullmatch(r"(-?\d+ days? \+?)?\d+:\d\d(:[\d.]+)?", column.iloc[0]):
            times = pd.to_timedelta(column.where(~_matches(column, r"\d+:\d\d"), column + ":00"), errors="coerce")
        else:
            times = _to_dates(column)
        refuse(column, is_empty(times), "isn't a time like the others. Use numbers, or dates as 2024-01-31 12:00:00.")
    if times.dtype.kind in "Mm":
        return (times - times.min()).dt.total_seconds().to_numpy(dtype=float)
    return to_numbers(column, marks)
