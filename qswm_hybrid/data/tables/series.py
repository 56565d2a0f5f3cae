"""Finding the columns that split a table into series, and refusing to pass over one that might."""

import re
from collections.abc import Sequence
from itertools import combinations

import numpy as np
import pandas as pd

from qswm_hybrid.data.tables.episodes import neighbours
from qswm_hybrid.data.tables.files.grid import HEAD_ROWS, Table, fold
from qswm_hybrid.data.tables.time.calendars import elapsed
from qswm_hybrid.data.tables.time.counters import counts_rows, may_count_rows, ranks_in
from qswm_hybrid.data.tables.time.date_parts import direction_of
from qswm_hybrid.data.tables.time.search import names_a_time, sounds_like_time
from qswm_hybrid.data.tables.values import holds_text, is_missing, numbers_in, to_codes
from qswm_hybrid.support.errors import QSWMError

USUAL_NAMES = ("episode", "episode_id")
SERIES_WORD = re.compile(
    r"(?<![a-z])(episode|run|trial|id|series|subject|session|experiment|traj(ectory)?)(?![a-z])"
    r"|^batch.?(no|nr|number)?\W*$"  # but not a batch's size or temperature
)
_MOST_PAIRED = 8  # columns of which every two are tried together


def series_of(columns: Sequence[pd.Series], rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row's series as a number, in the order of the labels, and those labels."""
    if not columns:
        return np.zeros(rows, dtype=np.int64), np.zeros(1, dtype=np.int64)
    coded = [to_codes(column) for column in columns]
    codes = np.zeros(rows, dtype=np.int64)
    for own, labels in coded:
        _, first, codes = np.unique(
            codes * len(labels) + own, return_index=True, return_inverse=True
        )
    return codes, np.array([" ".join(labels[own[row]] for own, labels in coded) for row in first])


def restarts(times: pd.Series) -> np.ndarray | None:
    """Each row's run, where a count of steps goes back to its start again and again."""
    values = elapsed(times)
    back = values[1:] <= values[:-1]
    if (
        times.dtype.kind != "f"
        or not back.any()
        or (values[1:][back] != values[0]).any()
        or back.mean() > 0.5
    ):
        return None
    return np.concatenate([[0], back.cumsum()]) if (np.diff(values) != 0).all() else None


def _groupings(columns: Sequence[pd.Series], marks: set[str]) -> dict[str, np.ndarray]:
    """The codes of each column of labels or whole numbers that makes several groups of several
    rows.
    """
    found = {}
    for column in columns:
        head = numbers_in(column.iloc[:HEAD_ROWS], marks)
        if (
            column.dtype.kind in "Mm"
            or names_a_time(column)
            or (head is not None and (head % 1).any())
        ):
            continue
        codes, distinct = pd.factorize(column)
        if (
            1 < len(distinct) <= len(column) / 2
            and not is_missing(pd.Series(distinct)).any()
            and codes.min() >= 0
        ):
            found[column.name] = codes
    return found


def _separates(codes: np.ndarray, seconds: np.ndarray) -> bool:
    """Whether no group has a time twice, and most steps within groups are the usual one."""
    rows = np.lexsort((seconds, codes))
    waits = np.diff(seconds[rows])[np.diff(codes[rows]) == 0]
    if 2 * len(waits) < len(codes) or not waits.all():
        return False
    return bool(np.mean(np.abs(waits - np.median(waits)) < np.median(waits) / 2) >= 0.6)


def _in_blocks(codes: np.ndarray) -> bool:
    """Whether the rows of each group stand together."""
    return np.count_nonzero(np.diff(codes)) == codes.max()


def _repeats(times: pd.Series) -> int:
    """Count the rows whose time an earlier row has. A hash table would take far more memory."""
    ordered = np.sort(elapsed(times), kind="stable")
    return int(np.count_nonzero(ordered[1:] == ordered[:-1]))


def find_series(
    columns: Sequence[pd.Series], times: pd.Series | None, marks: set[str]
) -> list[str]:
    """The names of the columns, among those without a role, that tell series apart.

    There may be none.
    """
    if usual := [column.name for column in columns if fold(column.name) in USUAL_NAMES]:
        return usual[:1]
    shared = times is not None and _repeats(times) >= 0.2 * len(times)
    named = [column for column in columns if SERIES_WORD.search(fold(column.name))]
    groups = _groupings(columns if shared else named, marks)
    if times is None or not shared:
        found = [name for name, codes in groups.items() if times is None or _in_blocks(codes)]
    else:
        seconds = elapsed(times)
        found = [name for name, codes in groups.items() if _separates(codes, seconds)]
        for first, second in combinations(list(groups)[:_MOST_PAIRED] if not found else (), 2):
            codes = pd.factorize(groups[first] * len(times) + groups[second])[0]
            if _separates(codes, seconds):
                return [first, second]
        found = [each for each in found if SERIES_WORD.search(fold(each))] or found
    if any((groups[other] != groups[found[0]]).any() for other in found[1:]):
        raise QSWMError(
            f"Any of the columns {', '.join(found)} could tell series apart. Name one or more as "
            "episode."
        )
    return found[:1]


def _take_turns(codes: np.ndarray) -> bool:
    """Whether most rows are followed by a row of the next group in a fixed round."""
    pairs = pd.DataFrame({"group": codes[:-1], "next": codes[1:]})[np.diff(codes) != 0]
    return bool(pairs.value_counts().groupby("group").max().sum() >= 0.75 * (len(codes) - 1))


def _interleaves(codes: np.ndarray, values: np.ndarray | None) -> bool:
    """Whether groups take turns, and values follow on much better within a group than from row to
    row.
    """
    if values is None or not _take_turns(codes):
        return False
    within = pd.Series(values).groupby(codes).diff().abs().mean()
    return bool(within < np.abs(np.diff(values)).mean() / 2)


def refuse_hidden_series(
    columns: Sequence[pd.Series], observed: pd.Series, marks: set[str]
) -> None:
    """Refuse to read a table without times as one series, if a column's labels look like those of
    several.
    """
    by_name = {column.name: column for column in columns}
    for name, codes in _groupings(columns, marks).items():
        column = by_name[name]
        labels = holds_text(column) or (
            codes.max() > 1 and counts_rows(numbers_in(column.drop_duplicates(), marks))
        )
        blocks = labels and _in_blocks(codes) and np.bincount(codes).min() > 2
        if name != observed.name and (blocks or _interleaves(codes, numbers_in(observed, marks))):
            raise QSWMError(
                f"The column {name!r} could split the rows into {codes.max() + 1} series. Give "
                f"episode={name!r} if it does, or episode='' to read them as one."
            )


def refuse_dropped_rows(table: Table, series: np.ndarray, marks: set[str]) -> None:
    """Refuse to join two rows of a series if others once stood between them, as before `dropna`."""
    _, before, after = neighbours(np.argsort(series, kind="stable"), series)
    index = None if table.index is None else table.index.reindex(table.columns[0].index)
    counts = None if index is None else numbers_in(index, marks)
    if counts is not None and (skips := _skips(counts, before, after)).any():
        first, second = before[skips.argmax()], after[skips.argmax()]
        raise QSWMError(
            f"The index skips from {counts[first]:.0f} to {counts[second]:.0f} in row "
            f"{table.rows[second]}, so steps may have been dropped. If so, keep those rows with "
            "empty cells, or name the index 'time', as rename_axis('time') does, and they are "
            "missing values. If not, reset the index, or give time='' to take the rows as "
            "neighbours."
        )
    is_alone = np.bincount(series)[series] == 1
    if (strays := (after - before == 2) & is_alone[before + 1]).any():
        stray = table.rows[before[strays.argmax()] + 1]
        raise QSWMError(
            f"Row {stray} is the only one of its series, and stands between two rows of another, "
            "so its label may be mistyped. If so, correct it. If not, give time='' to take the "
            "rows around it as neighbours."
        )
    late = after - before > series.max() + 1
    if late.any() and _take_turns(series):
        first, second = table.rows[before[late.argmax()]], table.rows[after[late.argmax()]]
        raise QSWMError(
            f"The series take turns, and one misses its turn between rows {first} and {second}, so "
            "a step may have been dropped. If so, keep that row with empty cells, or add a time "
            "column. If not, give time='' to take the rows as neighbours."
        )


def _skips(index: np.ndarray, before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Which pairs of rows are further apart in the index than others, with rows absent between."""
    moves = index[after] - index[before]
    moves = -moves if (moves < 0).all() else moves
    skips = moves >= 1.5 * moves[moves > 0].astype(float).min(initial=np.inf)  # more than rounding
    distinct, ranks = np.unique(index, return_inverse=True)
    if len(distinct) < len(index):  # Each series has an index of its own.
        return skips
    return skips & (moves > np.abs(ranks[after] - ranks[before]))


def refuse_hidden_order(columns: Sequence[pd.Series], marks: set[str]) -> list[str]:
    """Refuse to keep the file's order, if a column counts the rows in another.

    Gives those that count along with it.
    """
    rising = []
    for column in columns:
        if direction_of(column, marks) < 0:
            raise QSWMError(
                f"The column {column.name!r} runs backwards, but it gives no whole time to sort "
                "by. Add a column of dates, or give time='' to take the rows in file order."
            )
        named = sounds_like_time(column.name)
        numbers = numbers_in(column, marks) if named or may_count_rows(column, marks) else None
        numbers = ranks_in(column) if numbers is None else numbers
        if numbers is None or len(numbers) < 5:
            continue
        steps = np.diff(numbers)
        if (steps > 0).all():
            rising.append(column.name)
        elif (steps < 0).all() or (
            counts_rows(numbers) and len(numbers) > 20 and pd.Index(numbers).is_unique
        ):
            raise QSWMError(
                f"The column {column.name!r} could order the rows, and they aren't in its order. "
                f"Give time={column.name!r} if it is the time, or time='' to take the rows in "
                "file order."
            )
    return rising
