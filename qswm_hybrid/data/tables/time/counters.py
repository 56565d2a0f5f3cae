"""Columns that count the rows, in numbers or in numbered labels."""

import re

import numpy as np
import pandas as pd

from qswm_hybrid.data.tables.files.grid import HEAD_ROWS, TEXT
from qswm_hybrid.data.tables.values import (
    is_missing,
    matches,
    numbers_in,
    to_codes,
)


def counts_rows(numbers: np.ndarray | None) -> bool:
    """Whether numbers step evenly, in any order of the rows.

    A few may be absent, and several series may share them.
    """
    if numbers is None or len(distinct := np.unique(numbers)) < 2:
        return False
    steps = np.diff(distinct)
    usual = np.quantile(steps, 0.5, method="lower")
    if np.mean(np.abs(steps - usual) < usual / 10) < 0.75:
        return False
    moves = np.diff(numbers)
    moves = moves[moves != 0]
    onward = max(np.mean(np.abs(moves - sign * usual) < usual / 10) for sign in (1, -1))
    return len(distinct) == len(numbers) or onward >= 0.6


def may_count_rows(column: pd.Series, marks: set[str]) -> bool:
    """A quick look at the first rows, which spares most columns of a long table the whole test."""
    return counts_rows(numbers_in(column.iloc[:1000], marks))


def ranks_in(column: pd.Series) -> np.ndarray | None:
    """The place of each cell, if they are numbered labels that run up or down.

    That of "week 3" or "1950/51" is its number, which shows an absent row. That of any other label
    is its rank.
    """
    if column.dtype != TEXT or len(column) < 3:
        return None
    for cells in (column.iloc[:HEAD_ROWS], column):
        shapes = cells.str.replace(r"\d+", "0", regex=True).str.replace("\N{NO-BREAK SPACE}", " ")
        if (
            shapes.nunique() > 1
            or not re.search(r"[^\W\de]|0[-/]0", shapes.iloc[0])
            or is_missing(cells).any()
        ):
            return None
        ranks = to_codes(cells)[0]
        if abs(np.diff(ranks).sum()) != len(ranks) - 1 or (np.abs(np.diff(ranks)) != 1).any():
            return None
    numbers = column.str.replace(r"^\D*(\d+)\D*$|^(\d{4})[-/]\d+$", r"\1\2", regex=True)
    counted = matches(numbers, "[0-9]{1,15}").all() and numbers.is_unique
    return numbers.to_numpy(dtype=float) if counted else ranks.astype(float)
