"""Finding the named columns in a text file, a workbook, a Parquet or MATLAB file, or a DataFrame."""

import math
import zipfile
import zlib
from collections.abc import Sequence
from contextlib import closing
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from qswm_hybrid.data.assembly import assemble
from qswm_hybrid.data.compressed import require_modest
from qswm_hybrid.data.delimited import read_delimited
from qswm_hybrid.data.grid import HEAD_ROWS, TOO_LARGE, Table, fold, joined, tidy, typed
from qswm_hybrid.data.headers import find_header, reach, too_many_values
from qswm_hybrid.support.errors import QSWMError
from qswm_hybrid.support.memory import require_memory

_PARQUET_TEXTS = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())
_MATLAB_NUMBERS = ("double", "single", "logical", "int", "uint")


def from_frame(frame: pd.DataFrame | pd.Series) -> Table:
    """The columns of a DataFrame or a Series, and its index where that has a name or holds times. Rows count from 1."""
    if isinstance(frame, pd.Series):
        frame = frame.to_frame("value" if frame.name is None else frame.name)
    if frame.empty:
        raise QSWMError("The table has no rows of data.")
    if frame.columns.nlevels > 1:
        frame = frame.set_axis(joined([list(map(str, level)) for level in zip(*frame.columns, strict=True)]), axis=1)
    levels = [frame.index.get_level_values(level) for level in range(frame.index.nlevels)]
    unnamed = [f"level_{level}" for level in range(len(levels))] if len(levels) > 1 else [""]
    names = [fallback if level.name is None else level.name for level, fallback in zip(levels, unnamed, strict=True)]
    index = [(name, level) for name, level in zip(names, levels, strict=True) if name not in frame.columns]
    rows = pd.RangeIndex(1, len(frame) + 1)
    columns = [
        typed(pd.Series(values.array, rows, name=tidy(str(name)))) for name, values in chain(index, frame.items())
    ]
    return assemble(columns, "steps")


def _as_text(row: Sequence[object]) -> list[str]:
    return ["" if value is None else str(value).strip() for value in row]


def _from_sheet(sheet: Any, wanted: Sequence[str]) -> Table:
    header = find_header([_as_text(row) for row in islice(sheet.values, HEAD_ROWS)], wanted)
    width = len(header.names)
    rows = {}
    bare = width == 1  # a row of empty cells is like one of bare separators, and a row of no cells like a blank line
    for number, row in enumerate(islice(sheet.values, header.skipped, None), header.skipped + 1):
        if any(_as_text(row[width:])):
            raise too_many_values(number, reach(_as_text(row)), header.names)
        if row.count(None) < len(row):
            rows[number] = (*row[:width], *[None] * (width - len(row)))
        elif row:
            bare = True
        if number % 10_000 == 0:
            require_memory(64 * len(rows) * width, "This workbook", TOO_LARGE)
    frame = pd.DataFrame(list(rows.values()), index=list(rows), columns=range(width), dtype=object)
    columns = [typed(frame[position].rename(name)) for position, name in enumerate(header.names)]
    return assemble(columns, "either" if bare else "spacing", header.notes)


def _read_workbook(path: Path, wanted: Sequence[str]) -> Table:
    """Read the one visible sheet that has a table, or the one among several that has the wanted names."""
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            require_modest(path, sum(part.file_size for part in archive.infolist()))
        with closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book:
            words = {}
            for sheet in book.worksheets:
                sheet.reset_dimensions()  # Some programs declare fewer rows than they wrote.
                head = {fold(cell) for row in islice(sheet.values, HEAD_ROWS) for cell in _as_text(row) if cell}
                if head and sheet.sheet_state == "visible":
                    words[sheet.title] = head
            titles = [title for title in words if words[title].issuperset(map(fold, wanted))] or list(words)
            # A cover or a page of notes has no numbers.
            titles = [title for title in titles if any(cell[0] in "-0123456789" for cell in words[title])] or titles
            if not titles:
                raise QSWMError("The file is empty.")
            if len(titles) > 1:
                raise QSWMError(
                    f"The data could be on any of the sheets {', '.join(titles)}. Name columns that only one of them "
                    "has, or save one sheet alone."
                )
            return _from_sheet(book[titles[0]], wanted)
    except (zipfile.BadZipFile, zlib.error, KeyError, SyntaxError) as error:
        raise QSWMError(f"The file isn't a readable .xlsx workbook ({error}).") from None


def _text_size(table: pa.Table) -> int:
    """The bytes that columns of distinct texts and their codes take, once each cell holds its own text."""
    import pyarrow.compute

    chunks = [chunk for column in table.columns if pa.types.is_dictionary(column.type) for chunk in column.chunks]
    texts = [chunk for chunk in chunks if chunk.dictionary.type in _PARQUET_TEXTS]
    lengths = [pyarrow.compute.binary_length(chunk.dictionary).take(chunk.indices) for chunk in texts]
    return sum(each.sum().as_py() or 0 for each in lengths)


def _read_parquet(path: Path, wanted: Sequence[str]) -> Table:
    import pyarrow.parquet

    try:
        metadata = pyarrow.parquet.read_metadata(path)
        cells = 32 * metadata.num_rows * metadata.num_columns
        stored = sum(metadata.row_group(index).total_byte_size for index in range(metadata.num_row_groups))
        require_memory(cells + stored, "This table", TOO_LARGE)
        texts = [field.name for field in metadata.schema.to_arrow_schema() if field.type in _PARQUET_TEXTS]
        with pyarrow.parquet.ParquetFile(path, read_dictionary=texts) as file:  # a text that repeats is held once
            table = file.read()
        require_memory(cells + 3 * _text_size(table), "This table", TOO_LARGE)
        return from_frame(table.to_pandas())
    except pa.ArrowException as error:
        raise QSWMError(f"The file isn't readable Parquet ({error}).") from None


def _matlab_arrays(path: Path) -> dict[str, np.ndarray]:
    """The vectors and matrices of real numbers in a file, each with time along its longer axis."""
    from scipy.io import matlab

    try:
        with path.open("rb") as file:
            shapes = {name: shape for name, shape, kind in matlab.whosmat(file) if kind.startswith(_MATLAB_NUMBERS)}
            shapes = {name: shape for name, shape in shapes.items() if len(shape) == 2 and math.prod(shape) > 1}
            require_modest(path, 8 * sum(map(math.prod, shapes.values())))
            arrays = matlab.loadmat(file, variable_names=list(shapes))
    except NotImplementedError:
        raise QSWMError("The file is in MATLAB's format 7.3. Save it with save(name, '-v7').") from None
    except (QSWMError, FileNotFoundError):
        raise
    except (matlab.MatReadError, IndexError, OSError, TypeError, ValueError, zlib.error) as error:
        raise QSWMError(f"The file isn't a readable MATLAB file ({error}).") from None
    real = [name for name in shapes if isinstance(arrays[name], np.ndarray) and arrays[name].dtype.kind != "c"]
    return {name: arrays[name] if shapes[name][0] >= shapes[name][1] else arrays[name].T for name in real}


def _read_matlab(path: Path, wanted: Sequence[str]) -> Table:
    """A column for each vector, and for each column of a matrix: `x.0`, `x.1` and so on."""
    columns = {
        name if array.shape[1] == 1 else f"{name}.{position}": values.astype(float)
        for name, array in _matlab_arrays(path).items()
        for position, values in enumerate(array.T)
    }
    if not columns:
        raise QSWMError("The file has no real vector or matrix. Save a structure's fields with save(name, '-struct').")
    named = [name for name in columns if fold(name) in map(fold, wanted)]
    lengths = {len(columns[name]) for name in named or columns}
    if len(lengths) > 1:
        sizes = ", ".join(f"{name} has {len(columns[name])}" for name in named or columns)
        raise QSWMError(f"The variables differ in length: {sizes}. Name observations and actions of one length.")
    return from_frame(pd.DataFrame({name: values for name, values in columns.items() if len(values) in lengths}))


_READERS = {
    ".xlsx": _read_workbook,
    ".xlsm": _read_workbook,
    ".parquet": _read_parquet,
    ".pq": _read_parquet,
    ".mat": _read_matlab,
}


def read_cells(path: Path, wanted: Sequence[str], encoding: str | None = None, decimal: str | None = None) -> Table:
    """The table in a file. The names in `wanted` tell its header from the rows above it."""
    if path.suffix.lower() in (".xls", ".xlsb", ".ods"):
        raise QSWMError(f"A {path.suffix} workbook can't be read. Save it as .xlsx or CSV.")
    if reader := _READERS.get(path.suffix.lower()):
        return reader(path, wanted)
    return read_delimited(path, wanted, encoding, decimal)
