"""A table as named columns of text, numbers or dates, whatever kind of file it came from."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from itertools import dropwhile, takewhile

import numpy as np
import pandas as pd
import pyarrow as pa

from qswm_hybrid.support.errors import QSWMError, unknown

TEXT = "string[pyarrow]"
HEAD_ROWS = 200  # the header and the separator are looked for in this many rows
TOO_LARGE = "Save fewer rows or columns."
MISSING = r"(?:|NA|(?i:nan|nat|n/a|null|<na>|#n/[abd]|#nv|#[a-z/0]+[!?]))"
TIME_LABEL = r"(?:1[789]|20)\d\d(?:-\d\d|[- ]?[QMW]\d\d?)?|\d+[-/.]\d\d?[-/.]\d+(?: 00:00:00)?"
_FOOTER_ROWS = 10
_SUMMARY = re.compile(
    r"(grand )?(total[se]?|totaal|sum|summe|somme|suma|gesamt|mean|average|mittelwert|moyenne|median|"
    r"min(imum)?|max(imum)?):?",
    re.IGNORECASE,
)
_REMARK = re.compile(r"[^\w]*[^\W\d]{2,}:? .*\w.*")


def tidy(text: str) -> str:
    """Text with one spelling of each character and single spaces. Fixed-width exports pad with NUL."""
    return " ".join(unicodedata.normalize("NFKC", text).replace("\0", " ").split())


def fold(name: str) -> str:
    """What two spellings of one name have in common."""
    return tidy(name).casefold()


def joined(levels: Sequence[Sequence[str]]) -> list[str]:
    """One name for each column of a header with several levels, from the levels that tell columns apart."""
    telling = [level for level in levels if len(set(level) - {""}) > 1 or "" in level] or levels[:1]
    return [".".join(filter(None, parts)) for parts in zip(*telling, strict=True)]


@dataclass(frozen=True)
class Table:
    """Columns of text, numbers or dates, each indexed by the row numbers that its user sees.

    Attributes:
        columns: without the rows that hold no value at all.
        holes: those of the empty rows that may stand for a step, and aren't mere spacing.
        holes_are_steps: whether they surely do.
        notes: what was left out, in sentences for the user.
    """

    columns: list[pd.Series]
    holes: np.ndarray = field(default_factory=lambda: np.zeros(0, dtype=np.int64))
    holes_are_steps: bool = True
    notes: tuple[str, ...] = ()

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def rows(self) -> np.ndarray:
        """The number of each row."""
        return self.columns[0].index.to_numpy()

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


def _spelled(value: object) -> str:
    """A cell as text. A fraction has an exponent and no decimal mark, so that no mark can change its value."""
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


def _footer(columns: list[pd.Series]) -> int:
    """How many of the last rows are totals or remarks."""
    tail = pd.concat([column.iloc[-_FOOTER_ROWS - 1 :] for column in columns], axis=1).astype(object)
    rows = [[str(cell) if pd.notna(cell) else "" for cell in row] for row in tail.to_numpy()]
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
    return bool(numbers.between(1700, 2100).all() and len(index) < 400 and (numbers.diff().abs()[1:] == 1).all())


def _is_unnamed(column: pd.Series) -> bool:
    return re.fullmatch(r"(Unnamed: \d+(\.\d+)?)?", column.name) is not None


def assemble(columns: list[pd.Series], *, spacing: bool, sure: bool = True, notes: Sequence[str] = ()) -> Table:
    """Leave out empty rows, a footer and unnamed columns.

    Args:
        columns: all that the file has below its header.
        spacing: whether empty rows are only there for the eye.
        sure: otherwise, whether they surely are steps.
        notes: what has been left out already.
    """
    notes = list(notes)
    filled = np.logical_or.reduce([~is_empty(column) for column in columns])
    if not filled.any():
        raise QSWMError("The table has no rows of data below its header.")
    holes = columns[0].index[~filled].to_numpy()
    if len(holes):
        columns = [column[filled] for column in columns]
    if footer := _footer(columns):
        notes.append(f"From row {columns[0].index[-footer]} on there are only totals or remarks, which are left out.")
        columns = [column.iloc[:-footer] for column in columns]
    named = [column for column in columns if not _is_unnamed(column)]
    if not named:
        raise QSWMError("No column has a name. Put a row of column names above the data.")
    # pandas writes an index under an empty name, and once more each time that the file is read and saved.
    indices = [column for column in takewhile(_is_unnamed, columns) if not is_empty(column).all()]
    if (index := next(filter(_holds_times, indices), None)) is not None:
        named.insert(0, index.rename("index" if "time" in Table(named) else "time"))
    elif indices and pd.to_numeric(indices[0].iloc[:HEAD_ROWS], errors="coerce").diff().lt(0).any():
        notes.append("The unnamed index doesn't rise from row to row. It has no say in the order of the rows.")
    if count := sum(_is_unnamed(each) and not is_empty(each).all() for each in dropwhile(_is_unnamed, columns)):
        notes.append(f"{count} column(s) have values and no name, and are left out.")
    return Table(named, holes[:0] if spacing else holes, sure, tuple(notes))
