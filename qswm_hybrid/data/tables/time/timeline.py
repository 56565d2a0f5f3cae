"""When each observation of a table was made, and which series each episode belongs to."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from qswm_hybrid.data.tables.time.calendars import Calendar


class Timeline(NamedTuple):
    """Where the episodes of some trajectories lie in their table.

    Attributes:
        series: each episode's label. A series with long gaps is several episodes, one after
            another.
        times: one for each observation, end to end, and missing for a row that was absent.
        calendar: one step, if the table shows it.
    """

    series: np.ndarray
    times: pd.Index | None = None
    calendar: Calendar | None = None

    def pieces(self, episodes: np.ndarray, rows: np.ndarray) -> "Timeline":
        return Timeline(
            self.series[episodes], None if self.times is None else self.times[rows], self.calendar
        )

    @staticmethod
    def concatenate(parts: Sequence["Timeline | None"]) -> "Timeline | None":
        """The timelines end to end, if all have one of the same kind.

        Each episode becomes a series of its own.
        """
        known = [part for part in parts if part is not None and part.times is not None]
        times = [part.times for part in known if part.times is not None]
        if len(known) < len(parts) or len({each.dtype for each in times}) > 1:
            return None
        series = np.arange(sum(len(part.series) for part in known))
        return Timeline(series, times[0].append(times[1:]), known[0].calendar)

    @property
    def last_episodes(self) -> np.ndarray:
        """The episode in which each series ends."""
        return np.flatnonzero(~pd.Index(self.series).duplicated(keep="last"))


def spelled(times: Sequence[object] | pd.Index) -> list[object]:
    """Spell dates and durations as text, and numbers as whole ones where they all are."""
    index = pd.Index(times)
    if index.dtype.kind == "m":
        return [text.removeprefix("0 days ") for text in map(str, index)]
    if index.dtype.kind == "M":
        return index.astype(str).tolist()
    whole = (index % 1 == 0).all() and (abs(index) < 2**62).all()
    return (index.astype(np.int64) if whole else index).tolist()
