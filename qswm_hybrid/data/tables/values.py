"""Reading one column of a table as numbers or labels, and naming the cell that can't be read."""

import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa

from qswm_hybrid.data.tables.files.grid import HEAD_ROWS, MISSING, TEXT, Table, fold, is_empty, tidy
from qswm_hybrid.support.errors import QSWMError

_SAMPLE = 20  # cells
_BLOCK = 100_000  # cells that are cast at once, so that a long column's values are held only once
_FLAG = r"(?i:true|false)"
_NUMBER = {
    mark: (
        rf"[-+]?(?:(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{group} '][0-9]{{3}})+)(?:[{mark}][0-9]*)?"
        rf"|[{mark}][0-9]+)(?:[eE][-+]?[0-9]+)?"
    )
    for mark, group in (".,", ",.")
}
_MARK = re.compile(r"-?99+(\.9+)?|-9(\.9+)?|-[1-9]00+|-?3276[78]|65535|-?[\d.]+e\+[2-9]\d")
_DRESSED = re.compile(r"[-+(]*(?:[$€£¥]|[A-Z]{3} )? ?-?\d[\d.,' ]*[^\d]{0,6}")
_SIGNS = {"\N{MINUS SIGN}": "-", "\N{NO-BREAK SPACE}": " ", "\N{NARROW NO-BREAK SPACE}": " "}


def refuse(column: pd.Series, wrong: np.ndarray, problem: str) -> None:
    """Raise for the first cell that `wrong` marks, if there is one."""
    if wrong.any():
        first = int(wrong.argmax())
        cell = "The cell" if is_empty(column)[first] else repr(str(column.iloc[first])[:60])
        raise QSWMError(f"{cell} in row {column.index[first]}, column {column.name!r}, {problem}")


def matches(column: pd.Series, pattern: str) -> np.ndarray:
    """Which cells match a regular expression from their start to their end."""
    # Before 2.3.3, pandas anchors a|b as ^a|b$ in Arrow's strings, so the pattern needs a group.
    return column.str.fullmatch(f"(?:{pattern})").to_numpy(dtype=bool)


def is_missing(column: pd.Series, missing: Sequence[str] = ()) -> np.ndarray:
    """Which cells are empty, or hold a usual mark such as NA, or one of the file's own marks."""
    numbers = pd.to_numeric(
        pd.Series([mark.replace(",", ".") for mark in missing], dtype=object), errors="coerce"
    )
    if column.dtype != TEXT:
        marks = numbers.dropna().to_numpy(dtype=np.float32 if column.dtype == np.float32 else float)
        return is_empty(column) | (
            column.isin(marks).to_numpy(dtype=bool) if column.dtype.kind in "iuf" else False
        )
    spellings = [re.escape(mark) for mark in missing]
    for number in numbers.dropna():
        whole, _, fraction = f"{number:f}".rstrip("0").partition(".")
        spellings.append(f"{whole}[.,]{fraction}0*" if fraction else f"{whole}(?:[.,]0*)?")
    return matches(column, "|".join([MISSING, *spellings]))


def require_values(column: pd.Series) -> None:
    refuse(
        column, is_missing(column), "is a missing value, and this column can have none. Fill it in."
    )


def distinct_cells(column: pd.Series) -> tuple[pd.Series, np.ndarray]:
    """Find the first cell with each value, and the position of every cell's value among those.

    A long column has few labels, so each is looked at once. It keeps its row for a message.
    """
    positions, values = pd.factorize(column, use_na_sentinel=False)
    firsts = np.maximum.accumulate(positions).searchsorted(np.arange(len(values)))
    return column.iloc[firsts], positions


def holds_text(column: pd.Series) -> bool:
    """Whether a column holds words.

    One cell that starts like a number makes it numbers, with faults to report.
    """
    if column.dtype != TEXT or column.iloc[:HEAD_ROWS].str.match(r"[^\pL\pN]*\pN").any():
        return False
    cells = pd.Series(column.unique())
    present = cells[~is_missing(cells)]
    return not (matches(present, _FLAG).all() or present.str.match(r"[^\pL\pN]*\pN").any())


def _plain_signs(column: pd.Series) -> pd.Series:
    for sign, plain in _SIGNS.items():
        column = column.str.replace(sign, plain, regex=False)
    return column


def _proofs(column: pd.Series) -> dict[str, np.ndarray]:
    """For each decimal mark that some cells prove, those that are numbers with it alone."""
    point, comma = (matches(column, _NUMBER[mark]) for mark in ".,")
    proofs = {".": point & ~comma, ",": comma & ~point}
    return {mark: cells for mark, cells in proofs.items() if cells.any()}


def decimal_marks(table: Table, given: str | None) -> set[str]:
    """The mark that is `given`, or those that a table's first rows prove.

    They settle a column that proves none.
    """
    if given:
        return {given}
    heads = [column.iloc[:HEAD_ROWS] for column in table.columns if column.dtype == TEXT]
    return set(_proofs(_plain_signs(pd.concat(heads)))) if heads else set()


def _decimal_mark(column: pd.Series, marks: set[str]) -> str:
    """The column's decimal mark. A point is taken for one unless the table shows decimal commas."""
    doubtful = column.str.contains("[.,]" if "," in marks else ",").to_numpy(dtype=bool)
    if not doubtful.any():
        return "."
    proofs = _proofs(column)
    if len(proofs) == 2:
        refuse(
            column,
            proofs[","],
            "has a decimal comma, and other rows have a decimal point. Use one of them.",
        )
    shown = set(proofs) or marks
    if len(shown) != 1:
        refuse(
            column,
            doubtful & matches(column, _NUMBER[","]),
            "is ambiguous: the mark could set off decimals or thousands. Save the numbers with a "
            "decimal point and no thousands separators, or give decimal='.' or decimal=','.",
        )
    return max(shown, default=".")


def _to_plain(column: pd.Series, marks: set[str]) -> pd.Series:
    """Numbers as a program writes them: a decimal point, and nothing between thousands."""
    if matches(column, _FLAG).all():
        return column.str.lower().replace({"true": "1", "false": "0"})
    text = _plain_signs(column)
    mark = _decimal_mark(text, marks)
    wrong = ~matches(text, _NUMBER[mark])
    remedy = (
        "If it marks a missing value, give it as missing. If it is a label, list the column in "
        "categorical."
    )
    if wrong.any() and _DRESSED.fullmatch(text.iloc[wrong.argmax()]):
        remedy = f"Save plain numbers, without units, currency signs or brackets. {remedy}"
    refuse(column, wrong, f"isn't a number. {remedy}")
    return text.str.replace("[, ']" if mark == "." else "[. ']", "", regex=True).str.replace(
        ",", ".", regex=False
    )


def cast(column: pd.Series, kind: pa.DataType) -> np.ndarray:
    """Read plainly spelled cells as numbers or dates. Any other cell raises `ArrowInvalid`."""
    cells = pa.array(column)
    values = np.empty(len(cells), kind.to_pandas_dtype())
    for start in range(0, len(cells), _BLOCK):
        values[start : start + _BLOCK] = cells[start : start + _BLOCK].cast(kind)
    return values


def _from_text(column: pd.Series, marks: set[str], missing: Sequence[str]) -> np.ndarray:
    if "," not in marks:
        with suppress(pa.ArrowInvalid):  # Most columns are plain already, and cost one pass.
            return cast(column, pa.float64())
    numbers = np.full(len(column), np.nan)
    present = ~is_missing(column, missing)
    numbers[present] = cast(_to_plain(column[present], marks), pa.float64())
    return numbers


def to_readings(column: pd.Series, marks: set[str], missing: Sequence[str] = ()) -> np.ndarray:
    """Float64 values, with NaN for a missing one; true and false are 1 and 0.

    `marks` are the table's decimal marks.
    """
    if column.dtype.kind in "Mm":
        refuse(column, ~is_empty(column), "is a time. Name the column as time.")
    if column.dtype == TEXT:
        numbers = _from_text(column, marks, missing)
    else:
        numbers = column.to_numpy(dtype=float, na_value=np.nan, copy=True)
    if missing:
        values = pd.Series(numbers) if column.dtype == TEXT else column
        numbers[is_missing(values, missing)] = np.nan
    refuse(
        column,
        np.isinf(numbers),
        "isn't a finite number. If it marks a missing value, give it as missing.",
    )
    return numbers


def to_numbers(column: pd.Series, marks: set[str]) -> np.ndarray:
    """As `to_readings`, for a column in which no value may be missing."""
    numbers = to_readings(column, marks)
    if np.isnan(numbers).any():
        require_values(column)
    return numbers


def refuse_marks(column: pd.Series, numbers: np.ndarray) -> None:
    """Refuse a value such as -999 that lies far from all the others, as a logger's mark for no
    reading does.
    """
    if np.isnan(numbers).all():
        return
    for value in (np.nanmin(numbers), np.nanmax(numbers)):
        spelled = f"{value:.7g}"
        if not _MARK.fullmatch(spelled):
            continue
        marked = numbers == value
        others = np.unique(numbers[~marked & ~np.isnan(numbers)])
        if len(others) < 5:
            continue
        distance = np.abs(others - value).min()
        lone_negative = value < 0 <= others[0] and distance > 20 * np.median(np.diff(others))
        if distance > (1 if marked.sum() > 1 else 3) * np.ptp(others) or lone_negative:
            refuse(
                column,
                marked,
                f"looks like a mark for a missing value: it stands in {marked.sum()} row(s), and "
                f"all others lie from {others[0]:g} to {others[-1]:g}. Give missing={spelled}, or "
                "missing='' if it is a real value.",
            )


def _label(value: object) -> str:
    """One spelling for a label that programs write in several: 2 and 2.0, True and TRUE."""
    text = tidy(str(value))
    if re.fullmatch(r"-?\d+e-\d+", text):
        return str(float(text))
    return text.lower() if re.fullmatch(_FLAG, text) else re.sub(r"^(-?\d+)[.,]0+$", r"\1", text)


def _natural_order(label: str) -> tuple[float, list[tuple[str, int, str]]]:
    """Numbers by value, then text with run2 before run10."""
    value = float(label) if re.fullmatch(r"-?\d+(\.\d+)?", label) else np.inf
    return value, [
        (word, len(digits.lstrip("0")), digits) for word, digits in re.findall(r"(\D*)(\d*)", label)
    ]


def to_codes(
    column: pd.Series, known: Sequence[str] | None = None
) -> tuple[np.ndarray, tuple[str, ...]]:
    """Each cell's position among the labels, and the labels: `known`, or the column's own in
    natural order.
    """
    distinct, positions = distinct_cells(column)
    require_values(distinct)
    spelled = [_label(value) for value in distinct.tolist()]
    labels = tuple(sorted(set(spelled), key=_natural_order) if known is None else known)
    code = {label: position for position, label in enumerate(labels)}
    codes = np.array([code.get(label, -1) for label in spelled], dtype=np.int64)
    refuse(
        distinct,
        codes < 0,
        f"isn't among the categories of the training data: {', '.join(labels[:20])}.",
    )
    return codes[positions], labels


def refuse_slips(column: pd.Series, otherwise: str) -> None:
    """Refuse labels that differ only in letter case or a final period, as typing slips do."""
    codes, labels = to_codes(column)
    seen: dict[str, str] = {}
    # so that the rarer spelling is the one reported
    for code in np.argsort(-np.bincount(codes), kind="stable"):
        if (twin := seen.setdefault(fold(labels[code]).rstrip("."), labels[code])) != labels[code]:
            refuse(column, codes == code, f"is nearly {twin!r}. Spell them alike, or {otherwise}.")


def sample_of(column: pd.Series) -> pd.Series:
    """A few cells with values, from all over a column."""
    cells = column.iloc[np.unique(np.linspace(0, len(column) - 1, _SAMPLE).astype(int))]
    return cells[~is_missing(cells)]


def numbers_in(column: pd.Series, marks: set[str]) -> np.ndarray | None:
    """The column's numbers, if it is complete and holds nothing else."""
    try:
        numbers = to_readings(sample_of(column), marks)
        numbers = to_readings(column, marks)
    except QSWMError:
        return None
    return None if np.isnan(numbers).any() else numbers
