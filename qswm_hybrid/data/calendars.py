"""What one step of a table is: so many seconds, working days or months, or so much of a plain number."""

from collections.abc import Iterator
from itertools import compress
from typing import Literal, Self

import numpy as np
import pandas as pd

from qswm_hybrid.support.settings import Settings

DAY = 86_400  # seconds
MAX_GAP = 50  # absent steps that are bridged; a longer gap starts a new episode
MAX_HOLIDAY = 7  # working days in a row
_MONTH = 365.25 / 12 * DAY
_WORKING_WEEK = "1111100"
_DAY_NAMES = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
_UNITS = (("week", 7 * DAY), ("day", DAY), ("hour", 3600), ("minute", 60))


def elapsed(times: pd.Series) -> np.ndarray:
    """Numbers as they are; dates and durations in seconds from the earliest."""
    if times.dtype.kind not in "Mm":
        return times.to_numpy(dtype=float)
    return ((times - times.min()) / pd.Timedelta(seconds=1)).to_numpy(dtype=float)


def _days(times: pd.Series) -> np.ndarray:
    """The local day of each of some daily times. Midnight may show as 23:00 where the clocks have changed."""
    latest = times.max()
    to_noon = pd.Timedelta(hours=12) - (latest - latest.normalize())
    return (times + to_noon).dt.tz_localize(None).to_numpy().astype("datetime64[D]")


class Calendar(Settings):
    """One step of time: `size` of the `unit`. For working days, `week` has a 1 for each of them, from Monday on.

    >>> friday = pd.Timestamp("2024-01-05")
    >>> [str(day.date()) for day in Calendar(unit="working day").following(friday, 2)]
    ['2024-01-08', '2024-01-09']
    """

    unit: Literal["number", "second", "working day", "month"]
    size: float = 1
    week: str = _WORKING_WEEK

    def steps(self, times: pd.Series, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        """How many steps lie between pairs of rows, or 0 where that is no whole number. Jitter and holidays pass."""
        if self.unit == "working day":
            days = _days(times)
            counts = np.busday_count(days[before], days[after], weekmask=self.week)
            return np.where(counts <= MAX_HOLIDAY + 1, days[before] != days[after], counts).astype(np.int64)
        seconds = elapsed(times)
        ratios = (seconds[after] - seconds[before]) / (self.size * (_MONTH if self.unit == "month" else 1))
        counts = np.minimum(ratios, 2**40).round()
        whole = (np.abs(ratios - counts) < np.where(counts == 1, 0.5, 0.25)) | (counts > MAX_GAP + 1)
        return (counts * whole).astype(np.int64)

    def suits(self, times: pd.Series) -> bool:
        """Whether such times can be counted in this unit."""
        return times.dtype.kind in {"number": "f", "second": "Mm"}.get(self.unit, "M")

    @classmethod
    def candidates(cls, times: pd.Series, before: np.ndarray, after: np.ndarray) -> Iterator[Self]:
        """The steps that neighbouring rows suggest, the likeliest first."""
        seconds = elapsed(times)
        waits = seconds[after] - seconds[before]
        dates = times.dtype.kind == "M"
        # Where many rows are absent, the usual wait is a multiple of the step.
        for wait in dict.fromkeys(np.quantile(waits, [0.5, 0.2], method="lower")):
            months = round(wait / _MONTH)
            exact = (waits % wait == 0).all() and len(waits) > (
                1 if wait % (7 * DAY) == 0 else 3
            )  # as months never are
            if dates and months and abs(wait - months * _MONTH) < 3 * DAY and not exact:
                yield cls(unit="month", size=months)
            if dates and abs(wait - DAY) <= 3600 and (week := _working_week(_days(times))):
                yield cls(unit="working day", week=week)
            typical = waits[np.abs(waits - wait) < wait / 2]
            size = wait if np.mean(typical == wait) >= 0.5 and wait >= 1 else typical.mean()
            yield cls(unit="second" if times.dtype.kind in "Mm" else "number", size=float(f"{size:.9g}"))

    def following(self, time: float | pd.Timestamp | pd.Timedelta, count: int) -> pd.Index:
        """The times of the next steps. Holidays to come aren't known."""
        ahead = np.arange(1, count + 1)
        if not isinstance(time, pd.Timestamp | pd.Timedelta):
            return pd.Index([float(f"{each:.15g}") for each in time + self.size * ahead])
        if self.unit == "working day":
            return pd.Index([time + pd.offsets.CustomBusinessDay(int(each), weekmask=self.week) for each in ahead])
        if self.unit == "month":
            months = (int(self.size * each) for each in ahead)
            offsets = (pd.offsets.MonthEnd(n) if time.is_month_end else pd.DateOffset(months=n) for n in months)
            return pd.Index([time + offset for offset in offsets])
        if isinstance(time, pd.Timestamp) and self.size % DAY == 0:  # the same hour, also after a change of clock
            return pd.Index([time + pd.DateOffset(days=int(self.size // DAY * each)) for each in ahead])
        return time + pd.to_timedelta(self.size * ahead, unit="s").round("us" if self.size > 1e-3 else "ns")

    def __str__(self) -> str:
        if self.unit == "number":
            return f"{self.size:.0f}" if self.size % 1 == 0 else f"{self.size:.6g}"
        if self.unit == "working day":
            return f"1 working day ({' '.join(compress(_DAY_NAMES, map(int, self.week)))})"
        units = (("year", 12),) if self.unit == "month" else _UNITS
        name, length = next((each for each in units if self.size % each[1] == 0), (self.unit, 1))
        return f"{self.size / length:.6g} {name}{'s' * (self.size != length)}"


def _working_week(days: np.ndarray) -> str | None:
    """The days of the week that have rows, if some have none or hardly any."""
    counts = np.bincount(pd.DatetimeIndex(days).day_of_week, minlength=7)
    if np.ptp(days) >= np.timedelta64(28, "D"):
        week = "".join(str(int(count > counts.max() / 10)) for count in counts)
        return week if "0" in week else None
    spans_a_weekend = np.busday_count(days.min(), days.max(), weekmask="0000011") > 0
    return _WORKING_WEEK if spans_a_weekend and not counts[5:].any() else None
