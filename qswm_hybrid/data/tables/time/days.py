"""The days on which a series has rows, by the local clock: working days, and days of the month."""

from collections.abc import Sequence
from datetime import tzinfo
from typing import Literal, Self, get_args

import numpy as np
import pandas as pd
from pydantic import Field

from qswm_hybrid.support.settings import Settings

DAY = 86_400  # seconds
MAX_HOLIDAY = 7  # working days in a row
DAY_NAMES = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
WORKING_WEEK = "1111100"
# One zone for each rule by which clocks change, since a table's own zone isn't known.
ZONES = (
    "America/New_York", "Europe/Berlin", "Europe/London", "Europe/Athens", "Australia/Sydney",
    "Pacific/Auckland",
)  # fmt: skip


def local_days(times: pd.Series) -> np.ndarray:
    """The day of each of some daily times. Midnight may show as 23:00 after a change of clock."""
    local = times.dt.tz_localize(None)
    latest = local.max()
    to_noon = pd.Timedelta(hours=12) - (latest - latest.normalize())
    return (local + to_noon).to_numpy().astype("datetime64[D]")


def in_zone(local: pd.DatetimeIndex, zone: tzinfo | None) -> pd.DatetimeIndex:
    """Local times as instants.

    A time that occurs twice is the first of the two. One that is skipped comes an hour later.
    """
    first = np.ones(len(local), dtype=bool)
    return local.tz_localize(zone, ambiguous=first, nonexistent=pd.Timedelta(hours=1))


def working_week(days: np.ndarray) -> str | None:
    """The days of the week that have rows, if some have none or hardly any."""
    counts = np.bincount(pd.DatetimeIndex(days).day_of_week, minlength=7)
    if np.ptp(days) >= np.timedelta64(28, "D"):
        week = "".join(str(int(count > counts.max() / 10)) for count in counts)
        return week if "0" in week else None
    spans_a_weekend = np.busday_count(days.min(), days.max(), weekmask="0000011") > 0
    return WORKING_WEEK if spans_a_weekend and not counts[5:].any() else None


def unix_ticks(numbers: np.ndarray) -> int:
    """The ticks in a second if numbers look like Unix times from 1979 to 2065, and otherwise 0."""
    low, high = numbers.min(), numbers.max()
    return next((ticks for ticks in (1, 1000) if 3e8 * ticks < low and high < 3e9 * ticks), 0)


Roll = Literal["preceding", "following", "modifiedfollowing"]
_EVERY_DAY = "1111111"


class MonthDay(Settings):
    """A day of the month, or the last day of a month that is shorter.

    Where that day has no 1 in `week`, it moves to one that has, as `numpy.busday_offset` does with
    `roll`. So the third Friday is the 15th, rolled on to a Friday.

    >>> MonthDay(day=31, week="1111100").dates(np.array(["2024-08"], "datetime64[M]")).tolist()
    [datetime.date(2024, 8, 30)]
    """

    day: int = Field(ge=1, le=31)
    week: str = Field(default=_EVERY_DAY, pattern="^[01]{7}$")
    roll: Roll = "preceding"

    def dates(self, months: np.ndarray) -> np.ndarray:
        """The date in each of some months."""
        last = (months + 1).astype("datetime64[D]") - 1
        days = np.minimum(months.astype("datetime64[D]") + (self.day - 1), last)
        return np.busday_offset(days, 0, roll=self.roll, weekmask=self.week)

    def months(self, days: np.ndarray) -> np.ndarray:
        """The month whose date is nearest to each day. A date may roll out of its month."""
        near = days.astype("datetime64[M]")[:, None] + np.array([0, -1, 1])
        nearest = np.abs(self.dates(near) - days[:, None]).argmin(1)
        return near[np.arange(len(days)), nearest]

    def matches(self, days: np.ndarray) -> int:
        """How many of the days are such dates."""
        return int((self.dates(self.months(days)) == days).sum())

    @classmethod
    def usual(cls, days: np.ndarray) -> list[Self]:
        """The month's end, the commonest day, and the last and the first working day."""
        return [
            cls(day=31),
            cls(day=int(np.bincount(pd.DatetimeIndex(days).day).argmax())),
            cls(day=31, week=WORKING_WEEK),
            cls(day=1, week=WORKING_WEEK, roll="following"),
        ]

    @classmethod
    def find(cls, days: np.ndarray, trained: Sequence[Self] = ()) -> Self | None:
        """The plainest rule that gives the most of the days, if it gives half of them.

        A `trained` rule stands unless the days speak against it.
        """
        days = np.unique(days)
        rules = cls.usual(days)
        weekday = np.bincount(pd.DatetimeIndex(days).day_of_week).argmax()
        week = "".join(str(int(each == weekday)) for each in range(7))
        rules += [cls(day=day, week=week) for day in (7, 14, 21, 28, 31)]
        for day in pd.DatetimeIndex(days).day.value_counts().index.tolist():
            rules += [cls(day=day, week=WORKING_WEEK, roll=roll) for roll in get_args(Roll)]
        best = max(rules, key=lambda rule: rule.matches(days))
        # In a few rows, one holiday is enough to make another rule fit better.
        enough = max(best.matches(days) - 1, len(days) / 2)
        for rule in trained:
            if rule.matches(days) >= enough:
                return rule
        return best if best.matches(days) >= len(days) / 2 else None
