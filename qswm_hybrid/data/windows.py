"""Cutting trajectories into histories and their futures, one batch at a time."""

import copy
from collections.abc import Iterator
from typing import NamedTuple, Self

import torch
from torch import Tensor

from qswm_hybrid.data.trajectories import Trajectories
from qswm_hybrid.errors import QSWMError

_STEPS = 16_384


class Batch(NamedTuple):
    """Histories with what followed them, in the data's own units. Where there are no actions, theirs have width 0.

    Attributes:
        history: (batch, history, ...) observations.
        past_actions: (batch, history - 1, ...), the actions between them.
        actions: (batch, horizon, ...), starting with the one taken after the last observation.
        targets: (batch, horizon, ...), the observations that those actions led to.
        mask: (batch, horizon), false past the end of an episode.
    """

    history: Tensor
    past_actions: Tensor
    actions: Tensor
    targets: Tensor
    mask: Tensor

    def to(self, device: torch.device) -> "Batch":
        return Batch(*(part.to(device) for part in self))


class Windows:
    """Every run of `history` observations that has a future, with up to `horizon` steps of that future.

    Only positions are stored, so memory doesn't grow with the length of a window. No window crosses from one episode
    into the next, and an episode with `history` observations or fewer has none. `first` keeps just the first window
    of each episode, and `lead` skips those whose first target is among that many opening observations.
    """

    def __init__(self, data: Trajectories, history: int, horizon: int, *, first: bool = False, lead: int = 0) -> None:
        lead = max(lead, history)
        counts = (data.lengths - lead).clamp(0, 1 if first else None)
        if not counts.any():
            raise QSWMError(
                f"With history={lead}, an episode needs at least {lead + 1} observations, but the longest of "
                f"{data.name!r} has {int(data.lengths.max())}. Use more data or a shorter history."
            )
        self.data, self.history, self.horizon = data, history, horizon
        self.episodes = torch.arange(len(data)).repeat_interleave(counts)
        times = torch.arange(len(self.episodes)) - (counts.cumsum(0) - counts)[self.episodes] + lead - history
        self.starts = data.offsets[self.episodes] + times
        self.futures = (data.lengths[self.episodes] - times - history).clamp(max=horizon)

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, indices: Tensor | slice) -> Batch:
        starts, futures = self.starts[indices, None], self.futures[indices, None]
        steps = torch.arange(self.history + int(futures.max()))
        rows = starts + torch.minimum(steps, self.history + futures - 1)
        observations = self.data.flat_observations[rows]
        if self.data.flat_actions is None:
            actions = torch.zeros(len(rows), len(steps) - 1, 0)
        else:
            actions = self.data.flat_actions[rows[:, 1:] - 1 - self.episodes[indices, None]]
        cut = self.history
        mask = steps[:-cut] < futures
        return Batch(observations[:, :cut], actions[:, : cut - 1], actions[:, cut - 1 :], observations[:, cut:], mask)

    def sample(self, most: int | None, seed: int) -> Self:
        """At most `most` random windows of each episode; all of them for None."""
        if most is None:
            return self
        order = torch.randperm(len(self), generator=torch.Generator().manual_seed(seed))
        order = order[self.episodes[order].argsort(stable=True)]
        kept = order[torch.arange(len(self)) - torch.searchsorted(self.episodes, self.episodes) < most].sort().values
        part = copy.copy(self)
        part.episodes, part.starts, part.futures = self.episodes[kept], self.starts[kept], self.futures[kept]
        return part

    def shuffled(self, size: int, generator: torch.Generator | None = None) -> Iterator[Batch]:
        """Each window once, in random batches of `size`."""
        return (self[indices] for indices in torch.randperm(len(self), generator=generator).split(size))

    def chunks(self, *, limit: int | None = None, steps: int = _STEPS) -> Iterator[Batch]:
        """The batches of `groups`."""
        return (self[rows] for rows in self.groups(limit=limit, steps=steps))

    def groups(self, *, limit: int | None = None, steps: int = _STEPS) -> Iterator[Tensor]:
        """All indices, or `limit` of them evenly spread, in groups of about `steps` steps with little padding."""
        count = min(len(self), limit or len(self))
        chosen = torch.arange(count) * len(self) // count
        chosen = chosen[self.futures[chosen].argsort(descending=True, stable=True)]
        while len(chosen):
            size = max(1, steps // (int(self.futures[chosen[0]]) + self.history))
            yield chosen[:size]
            chosen = chosen[size:]
