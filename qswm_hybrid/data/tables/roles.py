"""Which column of a table plays which role, from what the user said and what the columns hold."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from qswm_hybrid.data.tables import series as splitting
from qswm_hybrid.data.tables.episodes import past_midnight
from qswm_hybrid.data.tables.files.grid import HEAD_ROWS, Table, fold, is_empty
from qswm_hybrid.data.tables.templates import ROLES, Columns, Names, TableOptions, Template, listed
from qswm_hybrid.data.tables.time.counters import counts_rows, may_count_rows
from qswm_hybrid.data.tables.time.date_parts import direction_of
from qswm_hybrid.data.tables.time.dates import clock_period, holds_clock_times, holds_dates
from qswm_hybrid.data.tables.time.search import (
    find_time,
    refuse_times_across,
    refuse_unread_time,
    sounds_like_time,
)
from qswm_hybrid.data.tables.time.times import read_time
from qswm_hybrid.data.tables.values import holds_text, numbers_in, refuse_slips
from qswm_hybrid.support.errors import QSWMError

_INPUT_WORD = re.compile(r"(?<![a-z])(action|reward)s?(?![a-z])")
_LISTED = 12  # names in a note


class Roles(NamedTuple):
    """The columns' roles, and for each row its time and the number of its series among the
    `labels`.
    """

    columns: Columns
    times: pd.Series | None
    series: np.ndarray
    labels: np.ndarray
    notes: list[str]


def _sounds_like_count(column: pd.Series) -> bool:
    return sounds_like_time(column.name) or bool(splitting.SERIES_WORD.search(fold(column.name)))


class _Casting:
    """The roles given so far. One that is absent is still open."""

    def __init__(self, table: Table, options: TableOptions, marks: set[str]) -> None:
        self.table = table
        self.marks = marks
        self.notes: list[str] = []
        self.roles = {
            role: listed(names) for role in ROLES if (names := getattr(options, role)) is not None
        }
        for role in ("episode", "time"):  # a command line lists several columns with commas
            names = self.roles.get(role, ())
            if len(names) == 1 and names[0] not in table:
                self.roles[role] = tuple(map(str.strip, names[0].split(",")))

    def columns(self, role: str) -> list[pd.Series]:
        return [self.table[name] for name in self.roles.get(role, ())]

    @property
    def unused(self) -> list[pd.Series]:
        """The columns that have no role."""
        taken = {
            self.table[name].name
            for names in self.roles.values()
            for name in names
            if name in self.table
        }
        return [column for column in self.table.columns if column.name not in taken]

    @property
    def spare(self) -> list[pd.Series]:
        """The columns that have values and no role."""
        return [column for column in self.unused if not is_empty(column).all()]

    @property
    def candidates(self) -> list[pd.Series]:
        """The spare columns, unless one alone is left to be observed."""
        spare = self.spare
        return spare if len(spare) > 1 or self.roles.get("observations") else []

    def release_absent(self, given: TableOptions) -> None:
        """A later table may lack some columns of the training data.

        Its time is then found by what the rest hold.
        """
        for role in ("time", "rewards", "episode"):
            absent = getattr(given, role) is None and not all(
                name in self.table for name in self.roles.get(role, ())
            )
            # a spare column might be the absent one, renamed
            if absent and (role == "time" or not self.spare):
                del self.roles[role]

    def require_distinct(self) -> None:
        self.columns("rewards")
        used = [
            column.name for role in self.roles if role != "rewards" for column in self.columns(role)
        ]
        if twice := [name for position, name in enumerate(used) if name in used[:position]]:
            raise QSWMError(f"The column {twice[0]!r} is named twice. It can have one role.")

    def find_time(self) -> None:
        """Without a header, the time may be a first column that alone rises evenly from 0."""
        candidates = self.candidates
        found = find_time(
            [each for each in candidates if fold(each.name) not in splitting.USUAL_NAMES],
            self.marks,
        )
        first, *others = self.table.columns
        if (
            not found
            and first.name == "0"
            and len(first) >= 5
            and candidates
            and candidates[0] is first
        ):
            numbers = numbers_in(first, self.marks)
            rises = numbers is not None and counts_rows(numbers) and (np.diff(numbers) > 0).all()
            alone = not any(may_count_rows(column, self.marks) for column in others)
            if numbers is not None and rises and alone and 0 <= numbers[0] < 0.6 * numbers[1]:
                found = [first]
        if found:
            self.roles["time"] = tuple(column.name for column in found)

    def find_series(self, times: pd.Series | None) -> None:
        if names := splitting.find_series(self.candidates, times, self.marks):
            self.roles["episode"] = tuple(names)
        for column in self.columns("episode"):
            refuse_slips(column, "name the column as episode")

    def check_file_order(self) -> None:
        """Stop at a column that says that the rows aren't one series in the file's order."""
        candidates = self.candidates
        if "episode" not in self.roles and candidates:
            observed = [*self.columns("observations"), candidates[-1]][0]
            splitting.refuse_hidden_series(candidates, observed, self.marks)
        if "time" not in self.roles:
            refuse_unread_time(candidates, self.marks)
            if not self.roles.get("observations"):  # a quantity may well fall steadily
                candidates = [each for each in candidates if self._may_be_a_count(each)]
            for name in splitting.refuse_hidden_order(candidates, self.marks)[:1]:
                self.notes.append(
                    f"The rows are taken in file order. If {name!r} is the time, give "
                    f"time={name!r}."
                )

    def _may_be_a_count(self, column: pd.Series) -> bool:
        numbers = numbers_in(column, self.marks) if column is self.table.columns[0] else None
        return _sounds_like_count(column) or (numbers is not None and not (numbers % 1).any())

    def _is_no_observation(self, column: pd.Series) -> bool:
        """Whether a column is a second time, a count of the rows, a setting in one cell or one
        label throughout.
        """
        head = numbers_in(column.iloc[:HEAD_ROWS], self.marks)
        is_time = head is None and (holds_dates(column) or holds_clock_times(column))
        if is_time or direction_of(column, self.marks):
            return True
        counts = numbers_in(column, self.marks) if _sounds_like_count(column) else None
        if counts is not None and (
            column.nunique() == 1 or (column.is_unique and counts_rows(counts))
        ):
            return True
        lone = len(column) > 3 and (~is_empty(column)).sum() == 1
        return lone or (holds_text(column) and column.nunique() == 1)

    def find_observations(self) -> None:
        """Every spare column that can be one, unless one of several might be something else."""
        spare = self.spare
        columns = [column for column in spare if not self._is_no_observation(column)] or spare[-1:]
        names = ", ".join(self.table.names)
        if not columns:
            raise QSWMError(f"No column is left to observe. The columns are {names}.")
        for column in columns if len(columns) > 1 else ():
            name = fold(column.name)
            if _INPUT_WORD.search(name) or splitting.SERIES_WORD.search(name):
                doubt = "sounds like something else"
            elif holds_text(column) and column.nunique() > max(20, len(column) / 2):
                doubt = "holds free text"
            else:
                continue
            raise QSWMError(
                "Name the observations: not every column can be taken for one, as "
                f"{column.name!r} {doubt}. The columns are {names}."
            )
        self.roles["observations"] = tuple(column.name for column in columns)

    def named(self, role: str) -> Names | None:
        names = self.roles.get(role)
        return names if names is None or len(names) > 1 else "".join(names)


def assign_roles(
    table: Table, given: TableOptions, like: Template | None, marks: set[str]
) -> Roles:
    """The roles that are `given`, over those of `like`, and the rest by what the columns hold."""
    options = given.after(like)
    casting = _Casting(table, options, marks)
    casting.release_absent(given)
    casting.require_distinct()
    if "time" not in casting.roles:
        casting.find_time()
    habit = like.columns.dayfirst if like is not None and like.columns is not None else None
    time = casting.columns("time")
    times, dayfirst = read_time(time, marks, options.dayfirst, habit) if time else (None, None)
    if not casting.roles.get("observations"):
        refuse_times_across([column.name for column in casting.spare], timed=bool(time))
    if "episode" not in casting.roles:
        casting.find_series(times)
    if times is None:
        casting.check_file_order()
    series, labels = splitting.series_of(casting.columns("episode"), len(table.rows))
    if "time" not in casting.roles:
        splitting.refuse_dropped_rows(table, series, marks)
    if times is not None and times.dtype.kind == "m":
        times = past_midnight(times, series, clock_period(time[0]))
    if (
        times is not None
        and "episode" not in casting.roles
        and (runs := splitting.restarts(times)) is not None
    ):
        series, labels = runs, np.arange(runs[-1] + 1)
        casting.notes.append(
            f"A new episode starts each time that {time[0].name!r} goes back to its first value."
        )
    if not casting.roles.get("observations"):
        casting.find_observations()
    casting.require_distinct()
    if unused := [column.name for column in casting.unused]:
        more = f" and {len(unused) - _LISTED} more" if unused[_LISTED:] else ""
        casting.notes.append(f"Not used: {', '.join(unused[:_LISTED])}{more}.")
    known = casting.roles.get("known", ())
    columns = Columns(
        observations=casting.roles["observations"],
        actions=casting.roles.get("actions", ()) + known,
        known=known,
        rewards="".join(casting.roles.get("rewards", ())) or None,
        episode=casting.named("episode"),
        time=casting.named("time"),
        dayfirst=dayfirst,
        **options.model_dump(include={"decimal", "missing", "encoding"}),
    )
    return Roles(columns, times, series, labels, casting.notes)
