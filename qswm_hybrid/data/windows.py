"""Cutting trajectories into histories and their futures, one batch at a time."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from qswm_hybrid.data.trajectories import Trajectories
from qswm_hybrid.support.errors import QSWMError

# the fields of a batch with a step axis
FUTURE = ("actions", "targets", "mask", "rewards", "terminal", "shown")
_STEPS = 16_384
_VALUES = 2**20  # in a group, which has fewer steps where observations are large


class Batch(NamedTuple):
    """Histories with what followed them, in the data's own units.

    Where there are no actions, theirs have width 0.

    Attributes:
        history: (batch, history, ...) observations.
        past_actions: (batch, history - 1, ...), the actions between them.
        actions: (batch, horizon, ...), starting with the one taken after the last observation.
        targets: (batch, horizon, ...), the observations that those actions led to.
        mask: (batch, horizon), false past the end of an episode.
        rewards: (batch, horizon), those of the actions, where the data has them.
        terminal: (batch, horizon), true where a target is terminal, where the data says so.
        known: (batch, history), false for the places before a history that is shorter than its
            window.
        shown: (batch, horizon, elements), true for the targets that a recurrent model observes once
            it has forecast them.
    """

    history: Tensor
    past_actions: Tensor
    actions: Tensor
    targets: Tensor
    mask: Tensor
    rewards: Tensor | None = None
    terminal: Tensor | None = None
    known: Tensor | None = None
    shown: Tensor | None = None

    def to(self, device: torch.device) -> "Batch":
        return self._replace(
            **{name: part.to(device) for name, part in self._asdict().items() if part is not None}
        )

    @property
    def weight(self) -> float:
        """The steps that a loss is the mean over.

        Each counts by the share of its target that is present.
        """
        present = ~self.targets.isnan().reshape(*self.mask.shape, -1)
        return int((present & self.mask[..., None]).count_nonzero()) / present.shape[-1]

    def cropped(self, horizon: int) -> "Batch":
        """With at most `horizon` steps of the future."""
        return self.at(slice(horizon))

    def at(self, steps: slice | list[int]) -> "Batch":
        """With only these steps of the future, counted from 0."""
        future = {name: getattr(self, name) for name in FUTURE}
        return self._replace(
            **{name: part[:, steps] for name, part in future.items() if part is not None}
        )


def _picked(values: Tensor, rows: np.ndarray) -> Tensor:
    """`values[rows]`, by the quicker of torch's two ways."""
    picked = values.index_select(0, torch.from_numpy(rows.ravel()).to(values.device))
    return picked.view(rows.shape + values.shape[1:])


class Windows:
    """Every run of `history` observations that has a future, with up to `horizon` steps of that
    future.

    Only positions are stored, so memory doesn't grow with the length of a window. No window crosses
    from one episode into the next, and an episode with `history` observations or fewer has none.
    `first` keeps just the first window of each episode, and `lead` skips those whose first target
    is among that many opening observations.

    An agent must act before it has seen a whole window. `openings` adds the windows that begin
    before their episode, and hides the start of every eighth other one, so that a few long episodes
    teach short histories too.
    """

    def __init__(
        self,
        data: Trajectories,
        history: int,
        horizon: int,
        *,
        first: bool = False,
        lead: int = 0,
        openings: bool = False,
    ) -> None:
        lead, self.openings = 1 if openings else max(lead, history), openings
        counts = (data.lengths - lead).clamp(0, 1 if first else None)
        if not counts.any():
            raise QSWMError(
                f"With history={lead}, an episode needs at least {lead + 1} observations, but the "
                f"longest of {data.name!r} has {int(data.lengths.max())}. Use more data or a "
                "shorter history."
            )
        self.data, self.history, self.horizon = data, history, horizon
        self.episodes = torch.arange(len(data)).repeat_interleave(counts)
        times = (
            torch.arange(len(self.episodes))
            - (counts.cumsum(0) - counts)[self.episodes]
            + lead
            - history
        )
        self._offsets = data.offsets
        self.starts = self._offsets[self.episodes] + times
        self.futures = (data.lengths[self.episodes] - times - history).clamp(max=horizon)

    def __len__(self) -> int:
        return len(self.starts)

    @property
    def times(self) -> Tensor:
        """The place of each window's last observation within its episode."""
        return self.starts - self._offsets[self.episodes] + self.history - 1

    def __getitem__(self, indices: Tensor | slice) -> Batch:
        # Places are worked out by numpy, which starts on a small array several times as fast as
        # torch.
        data, cut = self.data, self.history
        chosen = indices if isinstance(indices, slice) else np.asarray(indices)
        starts, futures, episodes = (
            part.numpy()[chosen, None] for part in (self.starts, self.futures, self.episodes)
        )
        steps = np.arange(cut + futures.max())
        first = self._offsets.numpy()[episodes]
        places = starts + np.minimum(steps, cut + futures - 1)
        rows = np.maximum(places, first)
        between = np.maximum(rows[:, 1:] - 1, first) - episodes
        history, targets = _picked(data.flat_observations, rows).tensor_split([cut], 1)
        actions = (
            torch.zeros(*between.shape, 0)
            if data.flat_actions is None
            else _picked(data.flat_actions, between)
        )
        past, coming = actions.tensor_split([cut - 1], 1)
        batch = Batch(history, past, coming, targets, torch.from_numpy(steps[:-cut] < futures))
        if data.flat_rewards is not None:
            batch = batch._replace(rewards=_picked(data.flat_rewards, between[:, cut - 1 :]))
        if data.terminated is not None:
            last = rows[:, cut:] == first + data.lengths.numpy()[episodes] - 1
            batch = batch._replace(
                terminal=_picked(data.terminated, episodes) & torch.from_numpy(last)
            )
        if self.openings:
            hidden = np.where(starts % 8 == 7, starts // 8 % cut, 0)
            batch = batch._replace(
                known=torch.from_numpy((places[:, :cut] >= first) & (steps[:cut] >= hidden))
            )
        return batch

    def paced(self, batch: Batch, done: float) -> Batch:
        """As much of a batch as to learn from when a share of the training is `done`."""
        return batch

    def sample(self, most: int | None, seed: int) -> Self:
        """At most `most` random windows of each episode; all of them for None."""
        if most is None:
            return self
        order = torch.randperm(len(self), generator=torch.Generator().manual_seed(seed))
        order = order[self.episodes[order].argsort(stable=True)]
        kept = (
            order[torch.arange(len(self)) - torch.searchsorted(self.episodes, self.episodes) < most]
            .sort()
            .values
        )
        return copy.copy(self)._keep(kept)

    def from_start(self) -> Self:
        """The first window of each episode."""
        return copy.copy(self)._keep(self.episodes.diff(prepend=torch.tensor([-1])) > 0)

    def cropped(self, horizon: int) -> Self:
        """The same histories, with at most `horizon` steps of their futures."""
        short = copy.copy(self)
        short.horizon = min(horizon, self.horizon)
        short.futures = self.futures.clamp(max=horizon)
        return short

    def with_targets(self) -> Self:
        """The windows in whose future some value is present. It is an error if there are none."""
        if not self.data.has_gaps:
            return self
        so_far = self.data.value_counts.cumsum(0)
        last_seen = self.starts + self.history - 1
        kept = so_far[last_seen + self.futures] > so_far[last_seen]
        if not kept.any():
            raise QSWMError(
                f"{self.data.name!r} has no targets: every value that the model would forecast is "
                "missing. Use data that has values after the history that a forecast starts from."
            )
        return copy.copy(self)._keep(kept)

    def _keep(self, kept: Tensor) -> Self:
        self.episodes = self.episodes[kept]
        self.starts = self.starts[kept]
        self.futures = self.futures[kept]
        return self

    def shuffled(self, size: int, generator: torch.Generator | None = None) -> Iterator[Batch]:
        """Each window once, in random batches of `size`."""
        return (
            self.drawn(rows, generator)
            for rows in torch.randperm(len(self), generator=generator).split(size)
        )

    def drawn(self, indices: Tensor, generator: torch.Generator | None = None) -> Batch:
        """These windows as training sees them, which may be at random."""
        return self[indices]

    def chunks(self, *, limit: int | None = None, steps: int = _STEPS) -> Iterator[Batch]:
        """The batches of `groups`."""
        return (self[rows] for rows in self.groups(limit=limit, steps=steps))

    def groups(self, *, limit: int | None = None, steps: int | None = None) -> Iterator[Tensor]:
        """All indices, or `limit` of them evenly spread, in groups of about `steps` steps with
        little padding.
        """
        count = min(len(self), limit or len(self))
        steps = min(steps or _STEPS, _VALUES // self.data.flat_observations[0].numel())
        chosen = torch.arange(count) * len(self) // count
        chosen = chosen[self.futures[chosen].argsort(descending=True, stable=True)]
        while len(chosen):
            size = max(1, steps // (int(self.futures[chosen[0]]) + self.history))
            yield chosen[:size]
            chosen = chosen[size:]


class Stretches(Windows):
    """Windows for a recurrent model, which observes their targets up to a random step, and from
    there imagines.

    One pass thus teaches filtering and forecasting. In a quarter of the stretches, random elements
    before that step are hidden too, which teaches gaps. A stretch is as long as `horizon` allows,
    so an episode no longer than that is one.
    """

    def __init__(self, data: Trajectories, history: int, horizon: int) -> None:
        super().__init__(data, history, horizon)
        whole = (data.lengths - history).clamp(max=horizon)
        self._keep(self.futures == whole[self.episodes])

    def __getitem__(self, indices: Tensor | slice) -> Batch:
        """The same stretches are always hidden alike, so that validation losses can be compared."""
        return self._hidden(super().__getitem__(indices), torch.Generator().manual_seed(0))

    def drawn(self, indices: Tensor, generator: torch.Generator | None = None) -> Batch:
        return self._hidden(super().__getitem__(indices), generator)

    def paced(self, batch: Batch, done: float) -> Batch:
        """Stretches grow over the first half of a training.

        On long ones a new model would learn only to forget.
        """
        return batch.cropped(2 + int(self.horizon * (2 * done) ** 2))

    def _hidden(self, batch: Batch, generator: torch.Generator | None) -> Batch:
        rows, steps = batch.mask.shape
        cut, thinning = torch.rand(2, rows, 1, 1, generator=generator)
        # a third are imagined from their start, and a third seen to their end
        cut = (3 * cut - 1).clamp(0, 1)
        before = torch.arange(1, steps + 1)[:, None] <= cut * batch.mask.sum(1)[:, None, None]
        chance = (4 * thinning - 3).clamp(min=0) / 2
        kept = (
            torch.rand(rows, steps, batch.targets.shape[2:].numel(), generator=generator) >= chance
        )
        return batch._replace(shown=before & kept)


class WindowDataset(Dataset[dict[str, Tensor]]):
    """Each window as a dict of the fields of a `Batch` that apply, all of one length so that they
    collate.

    Values are cut from the data when they are asked for, in its own dtype. `QSWM.dataset` makes
    one.

    >>> from torch.utils.data import DataLoader
    >>> from qswm_hybrid import QSWM, load_data
    >>> model = QSWM("complex", history=2)
    >>> windows = model.dataset(load_data("eca:cells=8,episodes=4"))
    >>> batch = next(iter(DataLoader(windows, batch_size=5)))
    >>> batch["history"].shape, model.loss(batch).shape
    (torch.Size([5, 2, 8]), torch.Size([]))
    """

    def __init__(self, windows: Windows) -> None:
        self.windows = windows
        self._horizon = int(windows.futures.max())

    def __len__(self) -> int:
        return len(self.windows)

    def __getitem__(self, index: int) -> dict[str, Tensor]:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[dict[str, Tensor]]:
        """A `DataLoader` asks for a whole batch, which is cut at once."""
        batch = self.windows.drawn(torch.as_tensor(indices))
        fields = {name: values for name, values in batch._asdict().items() if values is not None}
        length = batch.mask.shape[1]
        steps = torch.arange(self._horizon).clamp(max=length - 1)
        fields |= {name: fields[name][:, steps] for name in FUTURE if name in fields}
        fields["mask"] = torch.nn.functional.pad(batch.mask, (0, self._horizon - length))
        return [dict(zip(fields, row, strict=True)) for row in zip(*fields.values(), strict=True)]

    @staticmethod
    def as_batch(fields: Mapping[str, Tensor]) -> Batch:
        """Items that have been collated, as a model takes them."""
        needed = set(Batch._fields) - Batch._field_defaults.keys()
        if not needed <= fields.keys() <= set(Batch._fields) or fields["mask"].ndim != 2:
            raise QSWMError(
                "A dict must be a batch of items from model.dataset(data), as a DataLoader with "
                "a batch_size gives it."
            )
        return Batch(**fields)
