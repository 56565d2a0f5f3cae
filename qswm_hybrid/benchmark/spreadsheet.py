"""CSV that a spreadsheet opens without running anyone's text as a formula."""

import re

import pandas as pd

_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@]")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def _as_text(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell


def to_csv(table: pd.DataFrame) -> bytes:
    """The table as UTF-8 CSV, with an apostrophe before each header or cell that would be read as a formula."""
    # Text is set column by column, by position, so that numbers keep their types and headers may repeat.
    safe = table.rename(columns=_as_text)
    for index, (_, column) in enumerate(table.items()):
        if not pd.api.types.is_numeric_dtype(column):
            safe.isetitem(index, pd.Series([_as_text(cell) for cell in column], index=table.index, dtype=object))
    return safe.to_csv(index=False, lineterminator="\n").encode()
