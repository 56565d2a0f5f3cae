"""A table as named columns of text, numbers or dates, whatever kind of file it came from."""

import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa

from qswm_hybrid.support.errors import QSWMError, unknown

TEXT = "string[pyarrow]"
HEAD_ROWS = 200  # the header and the separator are looked for in this many rows
TOO_LARGE = "Save fewer rows or columns."
MISSING = r"(?:|NA|(?i:nan|nat|n/a|null|<na>|#n/[abd]|#nv|#[a-z/0]+[!?]))"
TIME_LABEL = r"(?:1[789]|20)\d\d(?:-\d\d|[- ]?[QMW]\d\d?)?|\d+[-/.]\d\d?[-/.]\d+(?: 00:00:00)?"


Holes = Literal["steps", "spacing", "either"]


def tidy(text: str) -> str:
    """Text with one spelling of each character and single spaces.

    Fixed-width exports pad with NUL.
    """
    return " ".join(unicodedata.normalize("NFKC", text).replace("\0", " ").split())


def fold(name: str) -> str:
    """What two spellings of one name have in common."""
    return tidy(name).casefold()


def joined(levels: Sequence[Sequence[str]]) -> list[str]:
    """One name for each column of a header with several levels, from the levels that tell columns
    apart.
    """
    telling = [level for level in levels if len(set(level) - {""}) > 1 or "" in level] or levels[:1]
    return [".".join(filter(None, parts)) for parts in zip(*telling, strict=True)]


@dataclass(frozen=True)
class Table:
    """Columns of text, numbers or dates, each indexed by the row numbers that its user sees.

    Attributes:
        columns: without the rows that hold no value at all.
        holes: the numbers of the empty rows among those.
        holes_are: what they stand for.
        index: the unnamed first column in which pandas counts the rows, if there is one.
        notes: what was left out, in sentences for the user.
    """

    columns: list[pd.Series]
    holes: np.ndarray = field(default_factory=lambda: np.zeros(0, dtype=np.int64))
    holes_are: Holes = "steps"
    index: pd.Series | None = None
    notes: tuple[str, ...] = ()

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def rows(self) -> pd.Index:
        """The number of each row."""
        return self.columns[0].index

    @cached_property
    def _by_name(self) -> dict[str, list[pd.Series]]:
        groups = defaultdict(list)
        for column in self.columns:
            groups[fold(column.name)].append(column)
        return dict(groups)

    def __contains__(self, name: str) -> bool:
        return fold(name) in self._by_name

    def __getitem__(self, name: str) -> pd.Series:
        """Find the column of this name, or else the one that differs in letter case or spaces."""
        if name not in self:
            raise unknown("column", name, self.names)
        alike = self._by_name[fold(name)]
        found = [column for column in alike if column.name == tidy(name)] or alike
        if len(found) > 1:
            raise QSWMError(
                f"{len(found)} columns are named {name!r}. Give each a name of its own."
            )
        return found[0]

    def get(self, name: str, filling: str = "") -> pd.Series:
        """The column of this name, or else one that holds `filling` in every row."""
        return self[name] if name in self else pd.Series(filling, self.rows, TEXT, name)


def is_empty(column: pd.Series) -> np.ndarray:
    return (column == "" if column.dtype == TEXT else column.isna()).to_numpy(dtype=bool)


def selector(positions: np.ndarray) -> np.ndarray | slice:
    """Give positions that follow one another as a slice, which selects rows without a copy."""
    if len(positions) and (np.diff(positions) == 1).all():
        return slice(positions[0], positions[-1] + 1)
    return positions


def _spelled(value: object) -> str:
    """A cell as text.

    A fraction has an exponent and no decimal mark, so that no mark can change its value.
    """
    if not isinstance(value, float | np.floating | Decimal) or not np.isfinite(float(value)):
        return str(value).strip()
    number = Decimal(str(value))
    if number == int(number):
        return str(int(number))
    exponent = int(number.as_tuple().exponent)
    return f"{number.scaleb(-exponent):f}e{exponent}"


def typed(values: pd.Series) -> pd.Series:
    """Cells as one type. Numbers and dates stay what they are, unless the column has text too."""
    if isinstance(values.dtype, pd.ArrowDtype):  # these lack some arithmetic
        plain = pa.array(values).to_pandas(integer_object_nulls=True)
        values = pd.Series(plain.array, values.index, name=values.name)
    if isinstance(values.dtype, pd.CategoricalDtype):
        values = values.astype(object)
    if isinstance(values.dtype, pd.PeriodDtype):
        return values.dt.to_timestamp()
    if values.dtype == object:
        values = values.infer_objects()
    if values.dtype.kind in "biufMm":
        return values
    held = pd.api.types.infer_dtype(values)
    if held in ("floating", "integer", "mixed-integer-float", "decimal"):
        return values.astype("Float64" if held != "decimal" else float)
    if held != "string":
        values = values.map(_spelled, na_action="ignore")
    return values.astype(TEXT).fillna("").str.strip()
