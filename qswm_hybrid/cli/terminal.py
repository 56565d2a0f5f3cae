"""Printing. Results go to standard output and all else to standard error; text is never read as markup."""

import json
import math
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text


def printable(text: object) -> str:
    """`text` with control characters spelled out, so that a name in a file can't steer the terminal."""
    return "".join(char if char.isprintable() or char in "\n\N{NBSP}" else repr(char)[1:-1] for char in str(text))


def tell(message: object) -> None:
    """Print a note or an error."""
    print(printable(message), file=sys.stderr)


def show_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]], numeric: bool = False) -> None:
    """Print a table. A `numeric` one is aligned right and is never cut or folded to fit the terminal."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, name in enumerate(header):
        table.add_column(Text(printable(name)), justify="right" if numeric and index else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    console = Console(width=10_000 if numeric else None)
    console.print(Text(printable(title), style="bold"), table, "", sep="\n")


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def show_json(result: dict[str, Any]) -> None:
    """Print one JSON object. JSON has no NaN or infinity, so those are null."""
    print(json.dumps(_finite(result)))
