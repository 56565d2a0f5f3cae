"""Finding the named columns in a CSV file, a workbook, a Parquet file or a DataFrame."""

import csv
import io
import re
import unicodedata
import zipfile
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice, zip_longest
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from qswm_hybrid.support.errors import QSWMError, unknown
from qswm_hybrid.support.memory import require_memory

TEXT = "string[pyarrow]"
HEAD_ROWS = 200  # the header and the separator are looked for in this many rows
_BATCH_ROWS = 2000  # few Python strings are alive at once
_NUMBER = re.compile(r"[-+]?[.,]?\d[\d.,]*(e[-+]?\d+)?", re.IGNORECASE)
_SUMMARY = re.compile(r"(grand )?(totals?|sum|mean|average):?", re.IGNORECASE)
_PARQUET_TEXTS = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())
_TOO_LARGE = "Save fewer rows or columns."


def tidy(text: str) -> str:
    """Text with one spelling of each character and single spaces. Fixed-width exports pad with NUL."""
    return " ".join(unicodedata.normalize("NFKC", text).replace("\0", " ").split())


def fold(name: str) -> str:
    """What two spellings of one name have in common."""
    return tidy(name).casefold()


@dataclass(frozen=True)
class Table:
    """Columns of text, numbers or dates, each indexed by the row numbers that its user sees.

    `holes` are the rows left out for having cells but no values: spacing, or a step that wasn't recorded.
    """

    columns: list[pd.Series]
    holes: np.ndarray

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @cached_property
    def _by_name(self) -> dict[str, list[pd.Series]]:
        groups = defaultdict(list)
        for column in self.columns:
            groups[fold(column.name)].append(column)
        return dict(groups)

    def __contains__(self, name: str) -> bool:
        return fold(name) in self._by_name

    def __getitem__(self, name: str) -> pd.Series:
        """The column of exactly this name, or else the one that differs in letter case or spaces."""
        if name not in self:
            raise unknown("column", name, self.names)
        alike = self._by_name[fold(name)]
        found = [column for column in alike if column.name == tidy(name)] or alike
        if len(found) > 1:
            raise QSWMError(f"{len(found)} columns are named {name!r}. Give each a name of its own.")
        return found[0]


def is_empty(column: pd.Series) -> np.ndarray:
    return (column == "" if column.dtype == TEXT else column.isna()).to_numpy(dtype=bool)


def _assemble(columns: list[pd.Series], spacing: Sequence[int] = ()) -> Table:
    """Leave out empty rows and unnamed columns. Rows in `spacing` are known not to be steps."""
    filled = np.zeros(len(columns[0]), dtype=bool)
    for column in columns:
        filled |= ~is_empty(column)
    if not filled.any():
        raise QSWMError("The table has no rows of data below its header.")
    holes = np.setdiff1d(columns[0].index[~filled], spacing)
    columns = [column[filled] for column in columns]
    for column in columns:
        last = str(column.iloc[-1])
        if _SUMMARY.fullmatch(last) and (column == last).sum() == 1:
            raise QSWMError(f"Row {column.index[-1]} is a summary ({last!r}), not a step. Remove it.")
    named = [column for column in columns if not re.fullmatch(r"(Unnamed: \d+)?", column.name)]
    index = columns[0]
    # pandas writes an index of dates under an empty name.
    if not index.name and re.match(r"\d{4}-\d\d-\d\d", str(index.iloc[0])) and "time" not in Table(named, holes):
        named.insert(0, index.rename("time"))
    return Table(named, holes)


def _dated(values: pd.Index | pd.Series) -> pd.Index | pd.Series:
    """Periods as the dates on which they start. Other values stay as they are."""
    if not isinstance(values.dtype, pd.PeriodDtype):
        return values
    return pd.Index(values.array.to_timestamp(), name=values.name)


def from_frame(frame: pd.DataFrame) -> Table:
    """The columns of a DataFrame, and its index where that has a name or holds times. Rows count from 1."""
    if frame.empty:
        raise QSWMError("The table has no rows of data.")
    levels = [_dated(frame.index.get_level_values(level)) for level in range(frame.index.nlevels)]
    names = ["time" if level.name is None and level.dtype.kind in "Mm" else level.name for level in levels]
    index = [(name, level) for name, level in zip(names, levels, strict=True) if name and name not in frame.columns]
    columns = []
    for name, values in chain(index, frame.items()):
        column = pd.Series(_dated(values).array, index=pd.RangeIndex(1, len(frame) + 1), name=tidy(str(name)))
        columns.append(column if column.dtype.kind in "biufMm" else column.astype(TEXT).fillna("").str.strip())
    return _assemble(columns)


def _reach(row: Sequence[str]) -> int:
    """The number of cells up to the last one with a value."""
    return max((position for position, cell in enumerate(row, 1) if cell.strip()), default=0)


def _find_header(head: list[list[str]], wanted: Sequence[str]) -> int:
    """The first row that holds most of the wanted names, or else the first row of words as wide as the data."""
    widths = Counter(reach for row in reversed(head) if (reach := _reach(row)))
    if not widths:
        raise QSWMError("The file is empty.")
    width = widths.most_common(1)[0][0]
    names = {fold(name) for name in wanted}
    ranks = []
    for row in head:
        cells = [fold(cell) for cell in row if cell.strip()]
        numbers = [bool(_NUMBER.fullmatch(cell)) for cell in cells]
        wide = _reach(row) >= width
        ranks.append((len(names.intersection(cells)), wide and not any(numbers)))
        if wide and all(numbers):
            break
    if max(ranks) == (0, False):
        raise QSWMError(
            f"No header was found in the first {len(ranks)} rows. Put a row of column names above the data."
        )
    return ranks.index(max(ranks))


def _from_rows(rows: Iterator[list[str]], wanted: Sequence[str]) -> Table:
    head = list(islice(rows, HEAD_ROWS))
    top = _find_header(head, wanted)
    names = [tidy(name) for name in head[top][: _reach(head[top])]]
    body = chain(head[top + 1 :], rows)
    chunks: list[list[pa.Array]] = [[pa.array([], pa.string())] for _ in names]
    first = end = top + 2
    spacing = []
    while batch := list(islice(body, _BATCH_ROWS)):
        for number, row in enumerate(batch, end):
            if len(row) > len(names) and "".join(row[len(names) :]).strip():
                raise QSWMError(
                    f"Row {number} has {_reach(row)} values, and the header in row {top + 1} has {len(names)} names "
                    f"({', '.join(names)}). Name every column, and quote values that hold the separator."
                )
            # In a table of one column, a blank line is also how a missing value is written.
            if len(row) <= 1 < len(names):
                spacing.append(number)
        end += len(batch)
        require_memory(16 * (end - first) * len(names), "This table", _TOO_LARGE)
        padded = zip_longest(names, *(row[: len(names)] for row in batch), fillvalue="")
        for chunk, cells in zip(chunks, padded, strict=True):
            chunk.append(pa.array(cells[1:], pa.string()))
    columns = [
        pd.Series(pd.arrays.ArrowStringArray(pa.chunked_array(chunk)), pd.RangeIndex(first, end), name=name).str.strip()
        for name, chunk in zip(names, chunks, strict=True)
    ]
    return _assemble(columns, spacing)


def _find_separator(lines: list[str]) -> str:
    """The separator that cuts most lines into the same number of cells, passing over commas that are decimal."""
    lines = [re.sub(r'"[^"]*"', "", line) for line in lines]
    one_column = all(_NUMBER.fullmatch(line.strip()) for line in lines if "," in line)

    def cuts(line: str, separator: str) -> int:
        cells = re.split(r"[\t;|]", line)
        if separator == "," and (one_column or len(cells) > 1):
            return sum(cell.count(",") for cell in cells if not _NUMBER.fullmatch(cell.strip()))
        return line.count(separator)

    def agreement(separator: str) -> int:
        return max(Counter(count for line in lines if (count := cuts(line, separator))).values(), default=0)

    return max("\t;|,", key=agreement)


def _csv_rows(file: io.TextIOBase) -> Iterator[list[str]]:
    head = list(islice(file, HEAD_ROWS))
    # Strict, or a quote that is never closed would swallow the rows below it.
    reader = csv.reader(chain(head, file), delimiter=_find_separator(head), skipinitialspace=True, strict=True)
    try:
        yield from reader
    except csv.Error as error:
        raise QSWMError(f"Line {reader.line_num} isn't valid CSV ({error}). Check the quotes up to there.") from None


def _read_csv(path: Path, wanted: Sequence[str]) -> Table:
    require_memory(5 * path.stat().st_size, "This table", _TOO_LARGE)
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            return _from_rows(_csv_rows(file), wanted)
    except UnicodeDecodeError:
        raise QSWMError("The file isn't UTF-8 text. Save it as 'CSV UTF-8', .xlsx or .parquet.") from None


def _as_text(rows: Iterable[Sequence[object]]) -> Iterator[list[str]]:
    for row in rows:
        cells = ["" if value is None else str(value) for value in row]
        yield cells if any(cells) else []


def _read_workbook(path: Path, wanted: Sequence[str]) -> Table:
    """Read the one visible sheet that has values, or the one among several that has the wanted names."""
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            require_memory(2 * sum(part.file_size for part in archive.infolist()), "This workbook", _TOO_LARGE)
        with closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book:
            words = {}
            for sheet in book.worksheets:
                sheet.reset_dimensions()  # Some programs declare fewer rows than they wrote.
                head = {fold(cell) for row in _as_text(islice(sheet.values, HEAD_ROWS)) for cell in row}
                if head and sheet.sheet_state == "visible":
                    words[sheet.title] = head
            titles = [title for title in words if words[title].issuperset(map(fold, wanted))] or list(words)
            if len(titles) > 1:
                raise QSWMError(f"The data could be on any of the sheets {', '.join(titles)}. Save one sheet alone.")
            return _from_rows(_as_text(book[titles[0]].values if titles else []), wanted)
    except (zipfile.BadZipFile, KeyError, SyntaxError) as error:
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
        require_memory(cells + stored, "This table", _TOO_LARGE)
        texts = [field.name for field in metadata.schema.to_arrow_schema() if field.type in _PARQUET_TEXTS]
        with pyarrow.parquet.ParquetFile(path, read_dictionary=texts) as file:  # a text that repeats is held once
            table = file.read()
        require_memory(cells + 3 * _text_size(table), "This table", _TOO_LARGE)
        return from_frame(table.to_pandas())
    except pa.ArrowException as error:
        raise QSWMError(f"The file isn't readable Parquet ({error}).") from None


def read_cells(path: Path, wanted: Sequence[str]) -> Table:
    """The table in a file. The names in `wanted` tell its header from the rows above it."""
    readers = {".xlsx": _read_workbook, ".xlsm": _read_workbook, ".parquet": _read_parquet, ".pq": _read_parquet}
    return readers.get(path.suffix.lower(), _read_csv)(path, wanted)
