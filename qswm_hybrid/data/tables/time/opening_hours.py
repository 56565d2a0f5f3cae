"""The hours of the week in which a shop, an exchange or a shift has rows."""

from typing import Annotated, Self

import numpy as np
import pandas as pd
from pydantic import Field

from qswm_hybrid.data.tables.time.days import (
    DAY,
    DAY_NAMES,
    MAX_HOLIDAY,
    WORKING_WEEK,
    ZONES,
    working_week,
)
from qswm_hybrid.support.settings import Settings

_WEEK = 7 * DAY
_MONDAY = pd.Timestamp("1970-01-05")
_RARE = 0.1  # An hour with rows on no more than this share of the days is no opening hour.
_CHANCE = 0.01  # Hours count as closed if absent rows would leave them empty less often than this.
_Clock = Annotated[float, Field(ge=0, le=2 * DAY)]
Sessions = tuple[tuple[_Clock, _Clock], ...]


class OpeningHours(Settings):
    """The times of the week that are steps.

    Attributes:
        step: the seconds between two rows of a session.
        days: for each day from Monday on, the first and the last step of each session. They are in
            seconds from that day's midnight, and pass 24 hours in a session that runs overnight.
        zone: the zone whose clock the hours follow, if the table's times are on another clock.
    """

    step: float = Field(ge=1)
    days: tuple[Sessions, ...] = Field(min_length=7, max_length=7)
    zone: str | None = None

    @classmethod
    def find(cls, times: pd.Series, step: float) -> Self | None:
        """The hours that some times keep, if others are empty day after day or week after week."""
        times = times.drop_duplicates()
        best, fewest = None, np.inf
        for zone in (None, *ZONES):  # In UTC, an exchange opens an hour earlier in summer.
            seconds = _local_seconds(times, zone)
            if (found := _sessions(seconds, step)) is not None:
                hours = cls(step=found[0], days=found[1], zone=zone)
                # Hours that are read on the wrong clock seem longer than they are.
                below, above = hours._slots_around(seconds)
                misfit = np.ptp(above) + 1 + (below != above).sum() - (below == above).sum()
                if misfit < fewest:
                    best, fewest = hours, misfit
            if best is None or fewest <= 0:
                break
        return best

    def steps(self, times: pd.Series, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        """How many steps lie between pairs of rows, or 0 where a row doesn't keep these hours."""
        below, above = self._slots_around(_local_seconds(times, self.zone))
        counts = above[after] - below[before] - self._holidays(below[before], above[after])
        waits = (times.array[after] - times.array[before]) / pd.Timedelta(seconds=self.step)
        counts = np.where(np.abs(waits - 1) < 0.25, 1, counts)  # also while the clock changes
        # A few rows may lie outside the hours, as on a late evening, and each is a step.
        stray = below != above
        if stray.mean() <= _RARE:
            stray &= self._seconds_at(above) - self._seconds_at(below) < 1.5 * self.step
        return np.where(stray[before] | stray[after] | (waits < 0.5), 0, counts).astype(np.int64)

    def following(self, time: pd.Timestamp | pd.Timedelta, count: int) -> pd.Index:
        """The times of the next steps."""
        below, _ = self._slots_around(_local_seconds(pd.Series([time]), self.zone))
        hour = int(3600 // self.step) + 1  # A change of clock may skip or repeat so many steps.
        slots = below[0] + np.arange(-hour, 2 * (count + hour))
        times = pd.to_timedelta(self._seconds_at(slots), unit="s").round("ms")
        if isinstance(time, pd.Timestamp):
            times = _MONDAY + times
            if zone := self.zone or time.tz:
                summer, winter = (
                    times.tz_localize(zone, ambiguous=np.full(len(times), each), nonexistent="NaT")
                    for each in (True, False)
                )
                times = summer.dropna().union(winter.dropna()).tz_convert(time.tz)
        return times[times > time + pd.Timedelta(seconds=self.step / 2)][:count]

    def __str__(self) -> str:
        names: dict[Sessions, list[str]] = {}
        for name, sessions in zip(DAY_NAMES, self.days, strict=True):
            if sessions:
                names.setdefault(sessions, []).append(name)
        parts = [" ".join([*days, ", ".join(map(_spelled, own))]) for own, days in names.items()]
        return "; ".join(parts) + (f" in {self.zone}" if self.zone else "")

    def _slots(self) -> tuple[np.ndarray, np.ndarray]:
        """Each step of the week in seconds from Monday's midnight, and the day of its session."""
        sessions = [
            (day, day * DAY + np.arange(first, last + self.step / 2, self.step))
            for day, sessions in enumerate(self.days)
            for first, last in sessions
        ]
        days, slots = zip(*sessions, strict=True)
        return np.concatenate(slots), np.repeat(days, [len(each) for each in slots])

    def _seconds_at(self, numbers: np.ndarray) -> np.ndarray:
        """The times of steps that are numbered through all weeks."""
        slots, _ = self._slots()
        return numbers // len(slots) * _WEEK + slots[numbers % len(slots)]

    def _slots_around(self, seconds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The numbers of the steps before and after each time. A time that is a step is both."""
        slots, _ = self._slots()
        weeks, within = np.divmod(seconds + self.step / 4 - slots[0], _WEEK)
        place = np.searchsorted(slots - slots[0], within, "right") - 1
        below = weeks.astype(np.int64) * len(slots) + place
        return below, below + (seconds - self._seconds_at(below) > self.step / 4)

    def _holidays(self, first: np.ndarray, last: np.ndarray) -> np.ndarray:
        """The steps of the whole working days between two steps, if those are few enough."""
        if all(self.days):  # As in a daily series with no weekend, an absent day is missing.
            return np.zeros_like(first)
        slots, days = self._slots()
        _, starts, ranks = np.unique(days, return_index=True, return_inverse=True)
        weeks, within = np.divmod([first, last], len(slots))
        earlier, later = weeks * len(starts) + ranks[within]  # the numbers of their working days
        weeks, within = np.divmod([earlier + 1, later], len(starts))
        opening, reopening = weeks * len(slots) + starts[within]
        few = (later > earlier) & (later - earlier <= MAX_HOLIDAY + 1)
        return np.where(few, reopening - opening, 0)


def _spelled(session: tuple[float, float]) -> str:
    clocks = (str((_MONDAY + pd.Timedelta(seconds=round(each))).time()) for each in session)
    return " to ".join(dict.fromkeys(clock.removesuffix(":00") for clock in clocks))


def _local_seconds(times: pd.Series, zone: str | None) -> np.ndarray:
    """Seconds since a Monday's midnight on the clock of a zone, or else on the times' own."""
    if times.dtype.kind == "M":
        local = pd.to_datetime(times, utc=True).dt.tz_convert(zone) if zone else times
        times = local.dt.tz_localize(None) - _MONDAY
    return (times / pd.Timedelta(seconds=1)).to_numpy(dtype=float)


def _without_jitter(seconds: np.ndarray, step: float) -> tuple[np.ndarray, float]:
    """Times moved to an even grid if they scatter about one, and the step."""
    if np.mean(np.diff(np.sort(seconds)) == step) >= 0.25:
        return seconds, step
    step = DAY / round(DAY / step)
    phase = round(np.angle(np.exp(2j * np.pi * seconds / step).mean()) / (2 * np.pi) * step)
    return ((seconds - phase) / step).round() * step + phase, step


def _closed(rows: np.ndarray, days: int, absent: float, known: np.ndarray) -> np.ndarray:
    """Which times of day are `known` to be closed, or lie in a stretch too empty for chance.

    `rows` counts the rows at each time on so many `days`. `absent` is the chance that one lacks.
    """
    empty = (rows <= _RARE * days) & ~known
    stretches = np.cumsum(~empty)  # Each run of empty times has a number of its own.
    lengths = np.bincount(stretches, empty)[stretches]
    return known | (empty & (7 * len(rows) * absent ** (days * lengths) < _CHANCE))


def _week(days: np.ndarray, closes_daily: bool) -> str:
    """The working week, from the numbers of the days that have rows. Day 0 is a Monday."""
    seen = np.isin(range(7), days % 7)
    if closes_daily and not seen[5:].any() and np.ptp(days) < 13:
        return WORKING_WEEK
    if week := working_week(np.datetime64(_MONDAY, "D") + days):
        return week
    # Round the clock, a day that is absent once is more likely an outage.
    passed = np.bincount(np.arange(days[0], days[-1] + 1) % 7, minlength=7)
    return "".join(str(int(each)) for each in seen | (passed < (1 if closes_daily else 2)))


def _sessions(seconds: np.ndarray, step: float) -> tuple[float, tuple[Sessions, ...]] | None:
    """The step, and each weekday's sessions, if some hours are closed."""
    seconds, step = _without_jitter(seconds, step)
    seconds = np.unique(seconds.round(3))
    clocks, counts = np.unique((seconds % DAY).round(3), return_counts=True)
    clocks = clocks[counts > _RARE * counts.max()]
    pauses = np.diff(clocks, append=clocks[0] + DAY)
    if counts.max() < 3 or len(clocks) < 2 or pauses.min() < 0.75 * step:
        return None
    # A day starts after its longest pause, so that a night shift lies in one day.
    opening = np.roll(clocks, -1)[pauses.argmax()] if pauses.max() > 1.5 * step else clocks[0]
    clocks = np.sort(np.where(clocks < opening, clocks + DAY, clocks))
    ends = np.append(clocks[1:], opening + DAY) - step / 2
    grid = np.concatenate([np.arange(*pair, step) for pair in zip(clocks, ends, strict=True)])
    days, within = np.divmod(seconds - opening + step / 2, DAY)
    places = np.searchsorted(grid - opening, within, "right") - 1
    days = days.astype(np.int64)
    rows = np.bincount(days % 7 * len(grid) + places, minlength=7 * len(grid)).reshape(7, -1)
    days = np.unique(days)
    seen = np.bincount(days % 7, minlength=7)
    expected = np.where(rows > _RARE * seen[:, None], seen[:, None], 0)
    if seen.max() < 3:  # So few weeks don't show which rows a weekday should have.
        expected = np.where(rows.any(0), seen[:, None], 0)
    absent = (np.maximum(expected - rows, 0).sum() + 1) / (expected.sum() + 2)
    daily = _closed(rows.sum(0), len(days), absent, np.zeros(len(grid), dtype=bool))
    closed = np.tile(daily, (7, 1))
    for day, works in enumerate(_week(days, bool(daily.any()))):
        if works == "0":
            closed[day] = True
        elif seen[day] >= 3:
            closed[day] = _closed(rows[day], seen[day], absent, daily)
    if closed.all() or not closed.any():
        return None
    return step, tuple(_runs(grid[~each], step) for each in closed)


def _runs(clocks: np.ndarray, step: float) -> Sessions:
    """The first and the last of each run of times that are a step apart."""
    runs = np.split(clocks, np.flatnonzero(~np.isclose(np.diff(clocks), step, atol=0.01)) + 1)
    return tuple((float(run[0]), float(run[-1])) for run in runs if len(run))
