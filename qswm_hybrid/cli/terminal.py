"""Printing.

Results go to standard output and all else to standard error; text is never read as markup.
"""

import json
import math
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

if TYPE_CHECKING:
    import pandas as pd

WIDTH = 100
_WIDEST_NAME = 60
_GAP = 2


def printable(text: object) -> str:
    """`text` with control characters spelled out, so that a name in a file can't steer the
    terminal.
    """
    return "".join(
        char if char.isprintable() or char in "\n\N{NBSP}" else repr(char)[1:-1]
        for char in str(text)
    )


def tell(message: object) -> None:
    """Print a note or an error."""
    print(printable(message), file=sys.stderr)


def show_table(
    title: str, header: Sequence[str], rows: Iterable[Sequence[object]], numeric: bool = False
) -> None:
    """Print a table. A `numeric` one is aligned right, and no number is cut or folded.

    It fits `WIDTH` columns, or a wider terminal: the numbers that don't fit follow below, beside
    the same names.
    """
    lines = [[printable(cell) for cell in line] for line in (header, *rows)]
    console = Console()
    if numeric:
        console.width = max(console.width, WIDTH)
    console.print(Text(printable(title), style="bold"), soft_wrap=True)
    for columns in _fitting(lines, console.width) if numeric else [range(len(header))]:
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        for index in columns:
            number = numeric and index > 0
            table.add_column(
                Text(lines[0][index]),
                justify="right" if number else "left",
                overflow="fold",
                no_wrap=number,
            )
        for line in lines[1:]:
            table.add_row(*(Text(line[index]) for index in columns))
        console.print(table, "", sep="\n")


def show_frame(title: str, table: "pd.DataFrame", numeric: bool = True) -> None:
    """`show_table` for a pandas table."""
    show_table(title, list(table), table.itertuples(index=False), numeric)


def show_rows(title: str, rows: list[dict[str, Any]]) -> None:
    """Print rows with the same keys as a table of numbers, if there are any."""
    if rows:
        cells = [[_cell(value) for value in row.values()] for row in rows]
        show_table(title, list(rows[0]), cells, numeric=True)


def _cell(value: object) -> object:
    return value if not isinstance(value, float) else "" if math.isnan(value) else f"{value:.6g}"


def _fitting(lines: list[list[str]], width: int) -> Iterator[Sequence[int]]:
    """Groups of columns that are no wider than `width`. Each starts with the first column."""
    names, *widths = (max(map(cell_len, column)) for column in zip(*lines, strict=True))
    room = width - min(names, _WIDEST_NAME)
    columns, used = [0], 0
    for index, needed in enumerate(widths, 1):
        if used and used + _GAP + needed > room:
            yield columns
            columns, used = [0], 0
        columns.append(index)
        used += _GAP + needed
    yield columns


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def show_json(result: dict[str, Any]) -> None:
    """Print one JSON object. JSON has no NaN or infinity, so those are null."""
    print(json.dumps(_finite(result)))


def show_csv(table: "pd.DataFrame", as_json: bool) -> None:
    """Print a table as CSV, or as the `columns` and `rows` of one JSON object."""
    from qswm_hybrid.support.spreadsheet import to_csv

    if as_json:
        show_json({"columns": list(table), "rows": table.astype(object).to_numpy().tolist()})
    else:
        sys.stdout.buffer.write(to_csv(table))
