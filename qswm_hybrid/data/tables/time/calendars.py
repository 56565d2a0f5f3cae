"""One step of a table: so many seconds, working days or months, or so much of a plain number."""

from collections.abc import Iterator
from itertools import compress
from typing import Literal, Self

import numpy as np
import pandas as pd

from qswm_hybrid.data.tables.files.grid import selector
from qswm_hybrid.data.tables.time.days import (
    DAY,
    DAY_NAMES,
    MAX_HOLIDAY,
    WORKING_WEEK,
    MonthDay,
    in_zone,
    local_days,
    unix_ticks,
    working_week,
)
from qswm_hybrid.data.tables.time.opening_hours import OpeningHours
from qswm_hybrid.support.settings import Settings

MAX_GAP = 50  # absent steps that are bridged; a longer gap starts a new episode
_MONTH = 365.25 / 12 * DAY
_UNITS = (("week", 7 * DAY), ("day", DAY), ("hour", 3600), ("minute", 60))


def elapsed(times: pd.Series) -> np.ndarray:
    """Numbers as they are; dates and durations in seconds from the earliest."""
    if times.dtype.kind not in "Mm":
        return times.to_numpy(dtype=float)
    ticks = times.array.view(np.int64)  # Those of zoned times count in UTC.
    present = times.notna().to_numpy()
    earliest = ticks.min(where=present, initial=np.iinfo(np.int64).max)
    seconds = (ticks - earliest) / (np.timedelta64(1, "s") / np.timedelta64(1, times.dt.unit))
    seconds[~present] = np.nan
    return seconds


def waits_between(times: pd.Series, before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Measure the time between pairs of rows, in the unit of `elapsed`."""
    seconds = elapsed(times)
    return seconds[selector(after)] - seconds[selector(before)]


class Calendar(Settings):
    """One step of time: `size` of the `unit`.

    For working days, `week` has a 1 for each of them, from Monday on. Steps of seconds may keep
    opening `hours`, outside which there are none. Steps of months may keep `days` of the month:
    one, or two if the step is half a month.

    >>> friday = pd.Timestamp("2024-01-05")
    >>> [str(day.date()) for day in Calendar(unit="working day").following(friday, 2)]
    ['2024-01-08', '2024-01-09']
    """

    unit: Literal["number", "second", "working day", "month"]
    size: float = 1
    week: str = WORKING_WEEK
    hours: OpeningHours | None = None
    days: tuple[MonthDay, ...] = ()

    def steps(self, times: pd.Series, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        """How many steps lie between pairs of rows, or 0 where that is no whole number.

        Jitter and holidays pass.
        """
        if self.hours is not None:
            return self.hours.steps(self._dated(times), before, after)
        if self.unit == "working day":
            days = local_days(times)
            counts = np.busday_count(days[before], days[after], weekmask=self.week)
            holiday = counts <= MAX_HOLIDAY + 1
            return np.where(holiday, days[before] != days[after], counts)
        ratios = waits_between(times, before, after)
        ratios /= self.size * (_MONTH if self.unit == "month" else 1)
        # A long table has room for few arrays, so these work in place.
        ratios.clip(max=2**30, out=ratios)
        counts = np.rint(ratios).astype(np.int32)
        ratios -= counts
        jitter = np.abs(ratios, out=ratios)
        counts *= (jitter < 0.25) | ((jitter < 0.5) & (counts == 1)) | (counts > MAX_GAP + 1)
        return counts

    def suits(self, times: pd.Series) -> bool:
        """Whether such times can be counted in this unit."""
        return times.dtype.kind in {"number": "f", "second": "Mm"}.get(self.unit, "M")

    def on_days_of(self, times: pd.Series) -> Self:
        """This step, with the day of the month that some times keep."""
        if self.unit != "month":
            return self
        days = local_days(times)
        groups = _halves(days) if self.size < 1 else [days]
        found = [MonthDay.find(group, self.days) for group in groups if len(group)]
        rules = tuple(dict.fromkeys(rule for rule in found if rule is not None))
        if self.size < 1 and (len(rules) < 2 or (self.days and len(days) < 6)):
            return self
        return self.model_copy(update={"days": rules})

    def _dated(self, times: pd.Series) -> pd.Series:
        """Times for the opening hours. Plain numbers that keep such hours are Unix times."""
        if self.hours is None or self.unit != "number":
            return times
        return pd.to_datetime(times * self.hours.step / self.size, unit="s")

    @classmethod
    def candidates(cls, times: pd.Series, before: np.ndarray, after: np.ndarray) -> Iterator[Self]:
        """The steps that neighbouring rows suggest, the likeliest first."""
        waits = waits_between(times, before, after)
        dates = times.dtype.kind == "M"
        if dates and times.dt.tz is not None:  # A day is a day, also where it has 23 or 25 hours.
            shown = waits_between(times.dt.tz_localize(None), before, after)
            waits = np.where((shown > 0) & (shown % DAY == 0), shown, waits)
        # Where many rows are absent, the usual wait is a multiple of the step.
        for wait in dict.fromkeys(np.quantile(waits, [0.5, 0.2], method="lower")):
            if dates and (months := _months(times, waits, wait)):
                yield cls(unit="month", size=months)
            if dates and _twice_a_month(times, waits, wait):
                yield cls(unit="month", size=0.5).on_days_of(times)
            if dates and abs(wait - DAY) <= 3600 and (week := working_week(local_days(times))):
                yield cls(unit="working day", week=week)
            size = _size_near(wait, waits)
            plain = cls(unit="second" if times.dtype.kind in "Mm" else "number", size=size)
            yield from plain._in_opening_hours(times, before, after, waits)
            yield plain

    def _in_opening_hours(
        self, times: pd.Series, before: np.ndarray, after: np.ndarray, waits: np.ndarray
    ) -> Iterator[Self]:
        """This step within opening hours, if the gaps between the rows show some."""
        ticks = 1 if self.unit == "second" else unix_ticks(times.to_numpy())
        gaps = waits >= 1.5 * self.size
        if not ticks or not 1 <= self.size / ticks <= DAY / 2:
            return
        # Anything that closes does so at least once a week, and the table must show it twice.
        if gaps.sum() < max(2, waits[~gaps].sum() / ticks / (14 * DAY)):
            return
        times = times if self.unit == "second" else pd.to_datetime(times / ticks, unit="s")
        hours = OpeningHours.find(times, self.size / ticks)
        if hours is not None and (hours.steps(times, before, after)[gaps] == 1).any():
            yield self.model_copy(update={"size": hours.step * ticks, "hours": hours})

    def following(self, time: float | pd.Timestamp | pd.Timedelta, count: int) -> pd.Index:
        """The times of the next steps. Holidays to come aren't known."""
        ahead = np.arange(1, count + 1)
        if self.hours is not None:
            times = self.hours.following(self._dated(pd.Series([time])).iloc[0], count)
            if self.unit != "number":
                return times
            return (times - pd.Timestamp(0)).total_seconds() * self.size / self.hours.step
        if not isinstance(time, pd.Timestamp | pd.Timedelta):
            return pd.Index([float(f"{each:.15g}") for each in time + self.size * ahead])
        if isinstance(time, pd.Timedelta) or (self.unit == "second" and self.size % DAY):
            resolution = "us" if self.size > 1e-3 else "ns"
            return time + pd.to_timedelta(self.size * ahead, unit="s").round(resolution)
        # Days are counted on the local clock, so that the hour stays when the clock changes.
        local = time.tz_localize(None)
        today = np.datetime64(local.date())
        if self.unit == "working day":
            days = np.busday_offset(today, ahead, roll="preceding", weekmask=self.week)
        elif self.unit == "month" and self.size < 1:
            months = today.astype("datetime64[M]") + np.arange(count + 2)
            days = np.unique([day.dates(months) for day in self.days])
            days = days[days > today + 5][:count]  # A holiday may have moved today's row forward.
        elif self.unit == "month":
            own = MonthDay(day=31 if local.is_month_end else local.day)
            day = self.days[0] if self.days else own
            days = day.dates(day.months(np.array([today])) + int(self.size) * ahead)
        else:
            days = today + int(self.size // DAY) * ahead
        return in_zone(local + pd.to_timedelta(days - today), time.tz)

    def __str__(self) -> str:
        if self.unit == "working day":
            return f"1 working day ({' '.join(compress(DAY_NAMES, map(int, self.week)))})"
        hours = "" if self.hours is None else f" ({self.hours})"
        if self.unit == "number":
            return f"{self.size:.0f}{hours}" if self.size % 1 == 0 else f"{self.size:.6g}{hours}"
        units = (("year", 12),) if self.unit == "month" else _UNITS
        name, length = next((each for each in units if self.size % each[1] == 0), (self.unit, 1))
        return f"{self.size / length:.6g} {name}{'s' * (self.size != length)}{hours}"


def _size_near(wait: float, waits: np.ndarray) -> float:
    """Take the usual wait for the step if it is exact, and else the mean of the waits near it."""
    near = waits[(wait / 2 < waits) & (waits < 1.5 * wait)]
    exact = np.mean(near == wait) >= 0.5 and wait >= 1
    return float(f"{wait if exact else near.mean():.9g}")


def _halves(days: np.ndarray) -> list[np.ndarray]:
    """Days that come twice a month, as those of one half of the month and those of the other."""
    turns = ((days - days.min()) / np.timedelta64(1, "s") / (_MONTH / 2)).round() % 2
    return [days[turns == 0], days[turns == 1]]


def _twice_a_month(times: pd.Series, waits: np.ndarray, wait: float) -> bool:
    """Whether the times keep two days of the month, and aren't simply a fortnight apart."""
    if abs(wait - _MONTH / 2) > 4 * DAY or (waits % wait == 0).all():
        return False
    halves = _halves(np.unique(local_days(times)))
    if min(map(len, halves)) < 3:
        return False
    found = [(MonthDay.find(days), days) for days in halves]
    return all(rule and rule.matches(days) >= 0.8 * len(days) for rule, days in found)


def _months(times: pd.Series, waits: np.ndarray, wait: float) -> int:
    """The months in the usual `wait`, or 0 if the times don't step by months."""
    months = round(wait / _MONTH)
    excess = abs(wait - months * _MONTH)
    if not months or excess >= 7 * DAY:
        return 0
    days = np.unique(local_days(times))
    if any(day.matches(days) == len(days) for day in MonthDay.usual(days)):
        return months
    # Many months in a row are never equally long.
    equal = (waits % wait == 0).all() and len(waits) > (1 if wait % (7 * DAY) == 0 else 3)
    return months if excess < 3 * DAY and not equal else 0
