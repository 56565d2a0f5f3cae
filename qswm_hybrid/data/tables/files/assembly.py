"""A file's columns as a table, without empty rows, totals, repeated headers and unnamed columns."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import dropwhile, takewhile

import numpy as np
import pandas as pd

from qswm_hybrid.data.tables.files.grid import HEAD_ROWS, TEXT, Holes, Table, is_empty
from qswm_hybrid.data.tables.values import to_readings
from qswm_hybrid.support.errors import QSWMError

_FOOTER_ROWS = 10
_ROUNDING = 1e-3  # of a sum
_SUMMARY = re.compile(
    r"(grand )?(total[se]?|totaal|sum|summe|somme|suma|gesamt|mean|average|mittelwert|moyenne|"
    r"median|min(imum)?|max(imum)?):?",
    re.IGNORECASE,
)
_REMARK = re.compile(r"[^\w]*[^\W\d]{2,}:? .*\w.*")


def _footer(columns: list[pd.Series]) -> int:
    """How many of the last rows are totals or remarks."""
    tail = pd.concat([column.iloc[-_FOOTER_ROWS - 1 :] for column in columns], axis=1)
    cells = tail.astype(object).to_numpy()
    rows = [[str(cell) if pd.notna(cell) else "" for cell in row] for row in cells]
    for count, row in enumerate(reversed(rows)):
        words = [cell for cell in row if cell]
        place = row.index(words[0])
        # Labels may read like either, so the word must be the only one of its kind in the column.
        total = _SUMMARY.fullmatch(words[0]) and (columns[place] == words[0]).sum() == 1
        out_of_place = re.match(r"[-+.]?\d", rows[0][place]) or (len(row) > 1 and ": " in words[0])
        remark = len(words) == 1 and _REMARK.fullmatch(words[0]) and out_of_place
        if not total and not remark:
            return count
    return 0


def _holds_times(index: pd.Series) -> bool:
    """Whether a first column without a name is more than a count of the rows, or their labels."""
    head = index.iloc[:HEAD_ROWS]
    if index.dtype.kind in "Mm":
        return True
    numbers = pd.to_numeric(head, errors="coerce").astype(float)
    if numbers.isna().any():
        return bool(head.astype(TEXT).str.contains(r"\d[-/.:QW]+\w*\d|[A-Za-z]{3}[ -]\d\d").all())
    if (numbers % 1 != 0).any():
        return numbers.is_monotonic_increasing or numbers.is_monotonic_decreasing
    return bool(
        numbers.between(1700, 2100).all()
        and len(index) < 400
        and (numbers.diff().abs()[1:] == 1).all()
    )


def _is_unnamed(column: pd.Series) -> bool:
    return re.fullmatch(r"(Unnamed: \d+(\.\d+)?)?", column.name) is not None


def assemble(columns: list[pd.Series], holes_are: Holes, notes: Sequence[str] = ()) -> Table:
    """The table in all that a file has below its header.

    `notes` say what has been left out already.
    """
    notes = list(notes)
    filled = np.logical_or.reduce([~is_empty(column) for column in columns])
    if not filled.any():
        raise QSWMError("The table has no rows of data below its header.")
    if not filled.all():
        columns = [column[filled] for column in columns]
    rows = columns[0].index
    holes = pd.RangeIndex(rows[0], rows[-1] + 1).difference(rows).to_numpy()
    if footer := _footer(columns):
        notes.append(
            f"From row {rows[-footer]} on there are only totals or remarks, which are left out."
        )
        columns = [column.iloc[:-footer] for column in columns]
    named = [column for column in columns if not _is_unnamed(column)]
    if not named:
        raise QSWMError("No column has a name. Put a row of column names above the data.")
    # pandas writes an index under an empty name, and once more each time that the file is read and
    # saved.
    indices = [column for column in takewhile(_is_unnamed, columns) if not is_empty(column).all()]
    if (times := next(filter(_holds_times, indices), None)) is not None:
        named.insert(0, times.rename("index" if "time" in Table(named) else "time"))
    elif indices and pd.to_numeric(indices[0].iloc[:HEAD_ROWS], errors="coerce").diff().lt(0).any():
        notes.append(
            "The unnamed index doesn't rise from row to row. It has no say in the order of the "
            "rows."
        )
    if count := sum(
        _is_unnamed(each) and not is_empty(each).all() for each in dropwhile(_is_unnamed, columns)
    ):
        notes.append(f"{count} column(s) have values and no name, and are left out.")
    return Table(named, holes, holes_are, indices[-1] if indices else None, tuple(notes))


def _without(table: Table, rows: pd.Index, note: str) -> Table:
    return replace(
        table, columns=[column.drop(rows) for column in table.columns], notes=(*table.notes, note)
    )


def _readings(column: pd.Series, marks: set[str]) -> np.ndarray | None:
    """The column's numbers, if it ends in one and has no text."""
    try:
        numbers = to_readings(column, marks)
    except QSWMError:
        return None
    return None if np.isnan(numbers[-1]) else numbers[~np.isnan(numbers)]


def without_sums(table: Table, marks: set[str]) -> Table:
    """The table without a last row whose every number is the sum of its column, however that row is
    labelled.
    """
    tails = [(column, _readings(column.iloc[-HEAD_ROWS:], marks)) for column in table.columns]
    numeric = [(column, tail) for column, tail in tails if tail is not None]
    # Small counts may add up by chance, so some sum must stand out.
    if not any(
        len(np.unique(tail)) > 5 and abs(tail[-1]) > 2 * np.abs(tail[:-1]).max()
        for _, tail in numeric
    ):
        return table
    for numbers in (_readings(column, marks) for column, _ in numeric):
        if (
            numbers is None
            or abs(numbers[-1] - numbers[:-1].sum()) > _ROUNDING * abs(numbers[:-1]).sum()
        ):
            return table
    note = f"Row {table.rows[-1]} holds the sums of the columns, and is left out."
    return _without(table, table.rows[-1:], note)


def without_headers(table: Table) -> tuple[Table, pd.Index]:
    """The table without the rows that repeat its header, and the numbers of those rows."""
    rows = table.rows
    if (
        len(table.columns) < 2
        or table.names[-1].isdigit()
        or any(each.dtype != TEXT for each in table.columns)
    ):
        return table, rows[:0]
    first, *others = table.columns
    # an index has no name in the file
    rows = rows[np.flatnonzero(is_empty(first) | (first == first.name).to_numpy(dtype=bool))]
    for column in others:
        rows = rows[(column.loc[rows] == column.name).to_numpy(dtype=bool)] if len(rows) else rows
    if len(rows) in (0, len(table.rows)):
        return table, rows[:0]
    return _without(table, rows, f"{len(rows)} row(s) repeat the header, and are left out."), rows
