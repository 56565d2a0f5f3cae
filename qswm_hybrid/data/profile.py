"""The facts about some data from which a model's defaults follow."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

from gymnasium.spaces import Space

from qswm_hybrid.data.seasons import (
    find_season,
)
from qswm_hybrid.data.spaces import has_reals
from qswm_hybrid.data.trajectories import Trajectories

MOST_SERIES_ELEMENTS = 64
LONG_SERIES = 256  # steps


@dataclass(frozen=True)
class Profile:
    """The spaces of a model and, where there is any, its training data.

    Each fact is worked out once, when it is first asked for.
    """

    observation_space: Space
    action_space: Space | None = None
    data: Trajectories | None = None

    @classmethod
    def of(cls, data: Trajectories) -> Self:
        """Return the profile of some data, in its own spaces."""
        return cls(data.observation_space, data.action_space, data)

    @property
    def has_reals(self) -> bool:
        """Whether an observation holds any real values."""
        return has_reals(self.observation_space)

    @cached_property
    def has_gaps(self) -> bool:
        """Whether any observed value is missing."""
        return self.data is not None and self.data.has_gaps

    @cached_property
    def typical_length(self) -> int | None:
        """The length of the episode that the median step belongs to, or None without data."""
        if self.data is None:
            return None
        lengths = self.data.lengths.sort().values
        return int(lengths[(lengths.cumsum(0) < lengths.sum() / 2).sum()])

    @property
    def is_long(self) -> bool:
        """Whether the episodes are long and hold real values."""
        return self.has_reals and (self.typical_length or 0) >= LONG_SERIES

    @cached_property
    def is_series(self) -> bool:
        """Whether real values were logged over time, and not in short trials or for rewards."""
        data = self.data
        if data is None or not self.has_reals or data.flat_rewards is not None:
            return False
        is_small = data.flat_observations[0].numel() <= MOST_SERIES_ELEMENTS
        return is_small and (len(data) < 8 or self.is_long)

    @cached_property
    def is_slow(self) -> bool:
        """Whether a series typically changes by less than 0.15 standard deviations in a step."""
        if self.data is None or not self.is_series:
            return False
        values = self.data.flat_observations[: min(int(self.data.lengths[0]), 100_000)].double()
        variance = (values - values.nanmean(0)).square().nanmean(0)
        return bool((values.diff(dim=0).square().nanmean(0) / variance).nanmedian() < 0.15**2)

    @cached_property
    def season(self) -> int | None:
        """The steps of a series' season, where that is strong enough to be worth taking out."""
        season = find_season(self.data) if self.data is not None and self.is_series else None
        return season.steps if season and season.strength > 0.4 else None
