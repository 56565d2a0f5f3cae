"""Tables as text: cells between commas, semicolons, tabs, bars or spaces."""

import codecs
import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from qswm_hybrid.data.tables.files.assembly import assemble
from qswm_hybrid.data.tables.files.compressed import read_bytes
from qswm_hybrid.data.tables.files.grid import HEAD_ROWS, TEXT, TOO_LARGE, Table, is_empty
from qswm_hybrid.data.tables.files.headers import Header, find_header, reach, too_many_values
from qswm_hybrid.support.errors import QSWMError
from qswm_hybrid.support.memory import require_memory

_SPACES = " "
_CHUNK_CELLS = 500_000  # This bounds the memory of the parser itself.
_NUMBER = re.compile(
    r"[-+\N{MINUS SIGN}]?(\d{1,3}([.,]\d{3})+([.,]\d+)?|\d*[.,]?\d+)(e[-+]?\d+)?", re.IGNORECASE
)
_COMMENT_MARK = re.compile(r"^[#%]+ *(?=[^\t;|,])")
# an object, or a list of lists or numbers
_JSON_START = re.compile(rb'\s*((\[\s*)*\{\s*"|\[\s*(\[|[-+.\de]+\s*,))')


def _read_utf8(path: Path, encoding: str | None) -> bytes:
    """The file's text as UTF-8, with one kind of line end."""
    content = read_bytes(path)
    # The manual promises UTF-16 with a byte-order mark. UTF-32's mark goes on with two zeros.
    if content[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) and content[2:4] != b"\0\0":
        encoding = encoding or "utf-16"
    try:
        text = io.TextIOWrapper(io.BytesIO(content), encoding or "utf-8").read()
    except LookupError:
        raise QSWMError(
            f"Unknown encoding {encoding!r}. Use one of Python's, such as 'cp1252' or 'utf-16'."
        ) from None
    except UnicodeError:
        raise QSWMError(
            f"The file isn't {encoding or 'UTF-8'} text. Give its encoding, such as "
            "encoding='cp1252' or 'utf-16', or save it as 'CSV UTF-8', .xlsx or .parquet."
        ) from None
    del content  # a long table's text is held once
    return text.removeprefix("\ufeff").replace("\0", " ").encode()


def _are_numbers(line: str) -> bool:
    return all(map(_NUMBER.fullmatch, line.split()))


def _find_separator(head: list[str], decimal: str | None) -> str:
    """The separator that cuts most lines into the same number of cells.

    Dialect sniffers take decimal commas for separators, and spaces between thousands too, so this
    is decided here.
    """
    lines = [re.sub(r'"[^"]*"', "q", line).strip(" ") for line in head if line.strip()]
    body = lines[len(lines) // 2 :]
    commas_in_numbers = all(_are_numbers(line) for line in body if "," in line)
    start = next((number for number, line in enumerate(lines) if _are_numbers(line)), 0)
    header = lines[start - 1] if start else None
    if (
        commas_in_numbers
        and header is None
        and all("," in line and len(line.split()) == 1 for line in lines)
    ):
        if lines and decimal is None and all(line.count(",") == 1 for line in lines):
            raise QSWMError(
                f"{lines[0]!r} is ambiguous: with no header it could be two columns, or one "
                "number. Give decimal='.' for two columns, or decimal=',' for one."
            )
        commas_in_numbers = decimal == ","
    elif header is not None and "," in header:
        commas_in_numbers = False

    def cuts(line: str, separator: str) -> int:
        cells = re.split(r"[\t;|]", line)
        if separator == "," and (commas_in_numbers or len(cells) > 1):
            return sum(cell.count(",") for cell in cells if not _are_numbers(cell))
        return line.count(separator)

    def agreement(separator: str) -> int:
        return max(
            Counter(count for line in lines if (count := cuts(line, separator))).values(), default=0
        )

    best = max("\t;|,", key=agreement)
    if 2 * sum(cuts(line, best) > 0 for line in body) >= max(len(body), 1):
        return best
    spaced = sum(
        len(line.split()) > 1 and any(map(_NUMBER.fullmatch, line.split())) for line in body
    )
    # Under a header of one word, a space belongs to the value, as in 1 234 or 5 m.
    named_once = any(
        len(line.split()) == 1 and not _are_numbers(line) for line in lines[max(start - 1, 0) :][:1]
    )
    if 2 * spaced > len(body) and not named_once:
        return _SPACES
    return best if agreement(best) and not commas_in_numbers else "\t"


def _cells_of(line: str, separator: str, wanted: Sequence[str]) -> list[str]:
    """One of the first lines as cells. NumPy and others write a header as a comment."""
    if not any(name.startswith(("#", "%")) for name in wanted) and not line.upper().startswith(
        "#N/A"
    ):
        line = _COMMENT_MARK.sub("", line)
    if separator == _SPACES:
        line = line.replace("\t", " ").strip()
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error as error:
        raise QSWMError(f"The file isn't valid CSV ({error}).") from None


def _spaced_header(lines: list[str], head: list[list[str]], wanted: Sequence[str]) -> Header:
    """The header where spaces separate cells, as they also do the words of a comment, and a date
    from its time.
    """
    last = next(
        (
            cells
            for line, cells in zip(lines[::-1], head[::-1], strict=True)
            if cells and line[0] != "#"
        ),
        [],
    )
    remarks = [
        line.startswith(("#", "%")) and len(cells) != len(last)
        for line, cells in zip(lines, head, strict=True)
    ]
    header = find_header(
        [[] if remark else cells for remark, cells in zip(remarks, head, strict=True)], wanted
    )
    rows = [cells for cells in head[header.skipped :] if cells]
    if len(last) != len(header.names) + 1 or len(rows) < 2:
        return header
    # R and pandas give the rows' numbers no name
    if (rows[0][0], rows[1][0]) in (("0", "1"), ("1", "2")):
        return header._replace(names=["", *header.names])
    clocks = [place for place, cell in enumerate(last) if place and re.match(r"\d\d?:\d\d", cell)]
    if clocks:
        return header._replace(
            names=[*header.names[: clocks[0]], "clock", *header.names[clocks[0] :]]
        )
    return header


def _first_lines(content: bytes) -> list[bytes]:
    """The first lines. A name in quotes may run over several, as a spreadsheet wraps it."""
    lines: list[bytes] = []
    for line in islice(io.BytesIO(content), HEAD_ROWS):
        if lines and lines[-1].count(b'"') % 2 and re.search(rb'(^|[\t;|,])"[^"]*\Z', lines[-1]):
            lines[-1] += line
        else:
            lines.append(line)
    return lines


def _stripped(chunk: pd.DataFrame) -> pd.DataFrame:
    columns = {place: pd.array(pa.array(cells.str.strip()), TEXT) for place, cells in chunk.items()}
    return pd.DataFrame(columns, copy=False)


def _read_body(body: bytes, separator: str, header: Header, width: int) -> list[pd.Series]:
    """The cells below the header as text. No row of the head has more than `width`."""
    require_memory(8 * body.count(b"\n") * (width + 1), "This table", TOO_LARGE)
    try:
        chunks = pd.read_csv(
            io.BytesIO(body),
            sep=r"\s+" if separator == _SPACES else separator,
            names=range(width + 1),
            index_col=False,
            # For any other text type, each cell becomes an object.
            dtype=pd.ArrowDtype(pa.string()),
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
            chunksize=max(_CHUNK_CELLS // width, 100),
        )
        frame = pd.concat(map(_stripped, chunks), ignore_index=True)
    except pd.errors.ParserError as error:
        if found := re.search(r"line (\d+), saw (\d+)", str(error)):
            raise too_many_values(
                header.skipped + int(found[1]), int(found[2]), header.names
            ) from None
        raise QSWMError(
            f"The file isn't valid CSV ({str(error).strip()}). Check that each quote is closed."
        ) from None
    frame.index += header.skipped + 1
    columns = [column for _, column in frame.items()]
    beyond = np.logical_or.reduce([~is_empty(column) for column in columns[len(header.names) :]])
    if beyond.any():
        row = int(beyond.argmax())
        raise too_many_values(
            frame.index[row], reach([column.iloc[row] for column in columns]), header.names
        )
    return [column.rename(name) for column, name in zip(columns, header.names, strict=False)]


def read_delimited(
    path: Path, wanted: Sequence[str], encoding: str | None, decimal: str | None
) -> Table:
    """The table in a text file, which may be compressed."""
    content = _read_utf8(path, encoding)
    if _JSON_START.match(content) and content[-100:].rstrip().endswith((b"]", b"}")):
        raise QSWMError(
            "JSON can't be read as a table. Save it as CSV, or pass what pandas.read_json makes "
            "of it."
        )
    raw = _first_lines(content)
    lines = [line.decode().removesuffix("\n") for line in raw]
    # Excel's way to name the separator
    declared = re.fullmatch(r"sep=([\t;|,])", lines[0]) if lines else None
    separator = declared[1] if declared else _find_separator(lines, decimal)
    head = [_cells_of(line, separator, wanted) for line in lines]
    header = (
        _spaced_header(lines, head, wanted) if separator == _SPACES else find_header(head, wanted)
    )
    body = content[sum(map(len, raw[: header.skipped])) :].rstrip(b"\n ")
    del content  # a long table's text is held once
    if b"#" in body:
        body = re.sub(rb"(?m)^# .*", b"", body)
    if not body:
        raise QSWMError("The table has no rows of data below its header.")
    columns = _read_body(body, separator, header, max(len(header.names), *map(len, head)))
    if len(columns) == 1:  # pandas writes a missing value as "", and a spreadsheet as a blank line
        filled = ~is_empty(columns[0])
        double_spaced = filled.sum() > 2 and not (filled[1:] & filled[:-1]).any()
        blank = not filled.all() and re.search(rb"\n[ \t]*\n", body) is not None
        if not blank:
            return assemble(columns, "steps", header.notes)
        return assemble(columns, "spacing" if double_spaced else "either", header.notes)
    bare = is_empty(columns[0]).any() and re.search(rb'(?m)^[" ]*[\t;|,]["\t;|, ]*$', body)
    return assemble(columns, "either" if bare else "spacing", header.notes)
