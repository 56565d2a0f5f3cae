"""Finding the named columns in text, a workbook, a Parquet or MATLAB file, or a DataFrame."""

import math
import re
import zipfile
import zlib
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from datetime import date, datetime
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from qswm_hybrid.data.tables.files.assembly import assemble
from qswm_hybrid.data.tables.files.compressed import require_modest
from qswm_hybrid.data.tables.files.delimited import read_delimited
from qswm_hybrid.data.tables.files.grid import (
    HEAD_ROWS,
    TOO_LARGE,
    Table,
    fold,
    joined,
    tidy,
    typed,
)
from qswm_hybrid.data.tables.files.headers import find_header, reach, too_many_values
from qswm_hybrid.support.errors import QSWMError
from qswm_hybrid.support.memory import require_memory

_PARQUET_TEXTS = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())
_MATLAB_NUMBERS = ("double", "single", "logical", "int", "uint")


def from_frame(frame: pd.DataFrame | pd.Series) -> Table:
    """The columns of a DataFrame or a Series, and its index where that has a name or holds times.

    Rows count from 1.
    """
    if isinstance(frame, pd.Series):
        frame = frame.to_frame("value" if frame.name is None else frame.name)
    if frame.empty:
        raise QSWMError("The table has no rows of data.")
    if frame.columns.nlevels > 1:
        frame = frame.set_axis(
            joined([list(map(str, level)) for level in zip(*frame.columns, strict=True)]), axis=1
        )
    unnamed = "level_{}" if frame.index.nlevels > 1 else ""
    names = [
        unnamed.format(n) if name is None else name for n, name in enumerate(frame.index.names)
    ]
    index = [
        (name, frame.index.get_level_values(level))
        for level, name in enumerate(names)
        if name not in frame.columns
    ]
    rows = pd.RangeIndex(1, len(frame) + 1)
    columns = [
        typed(pd.Series(values.array, rows, name=tidy(str(name))))
        for name, values in chain(index, frame.items())
    ]
    return assemble(columns, "steps")


def _as_text(row: Sequence[object]) -> list[str]:
    return ["" if value is None else str(value).strip() for value in row]


def _cell_value(cell: Any, epoch: datetime) -> object:
    """A cell's value. openpyxl gives a time of 24 hours or more as a day soon after the `epoch`."""
    from openpyxl.utils.datetime import from_excel, to_excel

    # A later day is a real date, of which the cell shows only the time.
    if not isinstance(cell.value, datetime) or cell.value.year >= 1910:
        return cell.value
    shown = re.sub(r'\[[^hms].*?\]|".*?"', "", cell.number_format.lower())
    if ":" not in shown or "d" in shown or "y" in shown:
        return cell.value
    if cell.value.date() == date(1900, 2, 28):  # Excel also counts a 29 February in that year.
        raise QSWMError(
            f"The time in cell {cell.coordinate} could be 59 or 60 days. Format its column as "
            "numbers."
        )
    return from_excel(to_excel(cell.value, epoch), timedelta=True)


def _uncalculated(path: Path, title: str, blanks: set[tuple[int, int]]) -> dict[int, str]:
    """For each column's position, the first of the `blanks` (row, position) that is a formula."""
    import openpyxl

    found: dict[int, str] = {}
    with closing(openpyxl.load_workbook(path, read_only=True)) as book:
        book[title].reset_dimensions()
        for cell in chain.from_iterable(book[title].rows):
            if cell.data_type == "f" and (cell.row, cell.column - 1) in blanks:
                own = rf"\$?{cell.column_letter}\$?\d+"
                # The total of a column is no data, and would be left out anyway.
                if not re.fullmatch(rf"=[\w.]+\((\d+, ?)?{own}:{own}\)", str(cell.value)):
                    found.setdefault(cell.column - 1, cell.coordinate)
    return found


def _from_sheet(path: Path, sheet: Any, wanted: Sequence[str], placeholders: set[Any]) -> Table:
    """The table on a sheet. A formula whose stored result is among `placeholders` has none."""
    header = find_header([_as_text(row) for row in islice(sheet.values, HEAD_ROWS)], wanted)
    width = len(header.names)
    rows = {}
    blanks = set()
    # a row of empty cells is like one of bare separators, and a row of no cells like a blank line
    bare = width == 1
    for number, cells in enumerate(islice(sheet.rows, header.skipped, None), header.skipped + 1):
        row = [_cell_value(cell, sheet.parent.epoch) for cell in cells]
        if any(_as_text(row[width:])):
            raise too_many_values(number, reach(_as_text(row)), header.names)
        for position, cell in enumerate(cells[:width]):
            # A formula that gave "" has the type "str".
            if cell.value in placeholders and cell.data_type == "n" and hasattr(cell, "row"):
                blanks.add((number, position))
        if row.count(None) < len(row):
            rows[number] = (*row[:width], *[None] * (width - len(row)))
        elif row:
            bare = True
        if number % 10_000 == 0:
            require_memory(64 * len(rows) * width, "This workbook", TOO_LARGE)
    frame = pd.DataFrame(list(rows.values()), index=list(rows), columns=range(width), dtype=object)
    notes = list(header.notes)
    for position, place in (_uncalculated(path, sheet.title, blanks) if blanks else {}).items():
        name = header.names[position]
        problem = f"The formula in cell {place}, column {name!r}, was never calculated"
        if not wanted or fold(name) in map(fold, wanted):
            raise QSWMError(
                f"{problem}. Recalculate and save the workbook in a spreadsheet program, "
                "or name the columns to read without this one."
            )
        notes.append(f"{problem}, so the column is left out.")
        frame[position] = None
    columns = [typed(frame[position].rename(name)) for position, name in enumerate(header.names)]
    return assemble(columns, "either" if bare else "spacing", notes)


def _read_workbook(path: Path, wanted: Sequence[str]) -> Table:
    """Read the one visible sheet that has a table, or the one among several that has the wanted
    names.
    """
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            require_modest(path, sum(part.file_size for part in archive.infolist()))
            # XlsxWriter stores 0 for each formula, and asks the next program to calculate them.
            settings = [name for name in archive.namelist() if name.startswith("xl/workbook")]
            stale = any(b'fullCalcOnLoad="1"' in archive.read(name) for name in settings)
        with closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book:
            words = {}
            for sheet in book.worksheets:
                sheet.reset_dimensions()  # Some programs declare fewer rows than they wrote.
                head = {
                    fold(cell)
                    for row in islice(sheet.values, HEAD_ROWS)
                    for cell in _as_text(row)
                    if cell
                }
                if head and sheet.sheet_state == "visible":
                    words[sheet.title] = head
            titles = [
                title for title in words if words[title].issuperset(map(fold, wanted))
            ] or list(words)
            # A cover or a page of notes has no numbers.
            titles = [
                title for title in titles if any(cell[0] in "-0123456789" for cell in words[title])
            ] or titles
            if not titles:
                raise QSWMError("The file is empty.")
            if len(titles) > 1:
                raise QSWMError(
                    f"The data could be on any of the sheets {', '.join(titles)}. Name columns "
                    "that only one of them has, or save one sheet alone."
                )
            return _from_sheet(path, book[titles[0]], wanted, {None, 0} if stale else {None})
    except (zipfile.BadZipFile, zlib.error, KeyError, SyntaxError) as error:
        raise QSWMError(f"The file isn't a readable .xlsx workbook ({error}).") from None


def _read_parquet(path: Path, wanted: Sequence[str]) -> Table:
    from pyarrow import compute, parquet

    try:
        metadata = parquet.read_metadata(path)
        size = 32 * metadata.num_rows * metadata.num_columns
        groups = map(metadata.row_group, range(metadata.num_row_groups))
        require_memory(size + sum(each.total_byte_size for each in groups), "This table", TOO_LARGE)
        schema = metadata.schema.to_arrow_schema()
        texts = [field.name for field in schema if field.type in _PARQUET_TEXTS]
        # A text that repeats is held once, until it is known that a copy for each cell will fit.
        with parquet.ParquetFile(path, read_dictionary=texts) as file:
            table = file.read()
        for chunk in chain.from_iterable(column.chunks for column in table.columns):
            if pa.types.is_dictionary(chunk.type) and chunk.dictionary.type in _PARQUET_TEXTS:
                lengths = compute.binary_length(chunk.dictionary).take(chunk.indices)
                size += 3 * (lengths.sum().as_py() or 0)
        require_memory(size, "This table", TOO_LARGE)
        return from_frame(table.to_pandas())
    except pa.ArrowException as error:
        raise QSWMError(f"The file isn't readable Parquet ({error}).") from None


def _matlab_arrays(path: Path) -> tuple[dict[str, np.ndarray], list[str]]:
    """The real vectors and matrices, with time along the longer axis, and the other variables."""
    from scipy.io import matlab

    try:
        with path.open("rb") as file:
            # SciPy can't list a file that has an object, so each variable gets a file of its own.
            version_5 = matlab.matfile_version(file)[0] == 1
            parts = [part for _, part in matlab.varmats_from_mat(file)] if version_5 else [file]
            arrays, others, size = {}, [], 0
            for part in parts:
                try:
                    variables = matlab.whosmat(part)
                except TypeError:  # An object has no shape.
                    others.append("an object such as a table or a datetime")
                    continue
                for name, shape, kind in variables:
                    numeric = kind.startswith(_MATLAB_NUMBERS)
                    if name == "__function_workspace__" or (numeric and math.prod(shape) <= 1):
                        continue
                    if numeric and len(shape) == 2:
                        size += 8 * math.prod(shape)
                        require_modest(path, size)
                        array = matlab.loadmat(part, variable_names=[name])[name]
                        if isinstance(array, np.ndarray) and array.dtype.kind != "c":
                            arrays[name] = array if shape[0] >= shape[1] else array.T
                            continue
                    others.append(name)
    except NotImplementedError:
        raise QSWMError(
            "The file is in MATLAB's format 7.3. Save it with save(name, '-v7')."
        ) from None
    except (QSWMError, FileNotFoundError):
        raise
    except (matlab.MatReadError, IndexError, OSError, TypeError, ValueError, zlib.error) as error:
        raise QSWMError(f"The file isn't a readable MATLAB file ({error}).") from None
    return arrays, others


def _read_matlab(path: Path, wanted: Sequence[str]) -> Table:
    """A column for each vector, and for each column of a matrix: `x.0`, `x.1` and so on."""
    arrays, others = _matlab_arrays(path)
    columns = {
        name if array.shape[1] == 1 else f"{name}.{position}": values.astype(float)
        for name, array in arrays.items()
        for position, values in enumerate(array.T)
    }
    if not columns:
        raise QSWMError(
            "The file has no real vector or matrix. Save a structure's fields with "
            "save(name, '-struct'), and a table with writetable."
        )
    named = [name for name in columns if fold(name) in map(fold, wanted)]
    lengths = {len(columns[name]) for name in named or columns}
    if len(lengths) > 1:
        sizes = ", ".join(f"{name} has {len(columns[name])}" for name in named or columns)
        raise QSWMError(
            f"The variables differ in length: {sizes}. Name observations and actions of one length."
        )
    kept = {name: values for name, values in columns.items() if len(values) in lengths}
    table = from_frame(pd.DataFrame(kept))
    note = f"Only real vectors and matrices are read, which leaves out: {', '.join(others)}."
    return replace(table, notes=(*table.notes, note)) if others else table


_READERS = {
    ".xlsx": _read_workbook,
    ".xlsm": _read_workbook,
    ".parquet": _read_parquet,
    ".pq": _read_parquet,
    ".mat": _read_matlab,
}


def read_cells(
    path: Path, wanted: Sequence[str], encoding: str | None = None, decimal: str | None = None
) -> Table:
    """The table in a file. The names in `wanted` tell its header from the rows above it."""
    if path.suffix.lower() in (".xls", ".xlsb", ".ods"):
        raise QSWMError(f"A {path.suffix} workbook can't be read. Save it as .xlsx or CSV.")
    if reader := _READERS.get(path.suffix.lower()):
        return reader(path, wanted)
    return read_delimited(path, wanted, encoding, decimal)
