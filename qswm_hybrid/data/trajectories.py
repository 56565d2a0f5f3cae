"""Episodes of observations, actions and rewards."""

import copy
import hashlib
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from gymnasium.spaces import Box, Space
from torch import Tensor

from qswm_hybrid.data.arrays import (
    Described,
    booleans,
    by_episode,
    described,
    end_to_end,
    masked,
    packed,
    require_lengths,
)
from qswm_hybrid.data.packing import Values, nested, typed
from qswm_hybrid.data.spaces import Composite, packed_names, space_to_json
from qswm_hybrid.data.spaces import parts as parts_of
from qswm_hybrid.data.splits import first_part
from qswm_hybrid.data.summary import summary
from qswm_hybrid.data.tables.templates import Columns
from qswm_hybrid.data.tables.time.timeline import Timeline
from qswm_hybrid.data.tensors import as_tensor, has_mask, mask_of, unmasked
from qswm_hybrid.data.true_states import TrueStates
from qswm_hybrid.quantum.processes import Process
from qswm_hybrid.support.errors import QSWMError

REWARD = Box(-np.inf, np.inf, ())


def _ranges(starts: Tensor, lengths: Tensor) -> Tensor:
    """The indices start, ..., start + length - 1 of each pair, end to end."""
    return torch.arange(int(lengths.sum())) + (
        starts - (lengths.cumsum(0) - lengths)
    ).repeat_interleave(lengths)


def _by_part(values: Tensor, lengths: Tensor, space: Space | None) -> Values:
    if not isinstance(space, Composite):
        return by_episode(values, lengths)
    return nested((by_episode(typed(values, part), lengths) for part in parts_of(space)), space)


class Goal(NamedTuple):
    """The one forecast that a task is about: observation number `target`, from 0, after the first
    `seen` observations.

    It is certain, so the best possible `goal_accuracy` is 1.
    """

    seen: int
    target: int


class Trajectories:
    """Episodes of observations, with the actions and rewards between them.

    `actions[e][t]` is taken after `observations[e][t]` and leads to `observations[e][t + 1]` and
    `rewards[e][t]`.

    Args:
        observations: an array of shape (episodes, time, ...), or a list of arrays of shape (time,
            ...). NaN is a missing value, and so is a masked entry of a NumPy masked array. A dict
            of these, or a list of dicts, has a `Dict` space. A tuple of these needs its `Tuple`
            space to be given.
        actions: likewise, with time - 1 entries an episode, or as many as observations with the
            last unused.
        rewards: one number for each action.
        observed: false where a value is missing, whatever stands there. It has shape (episodes,
            time), or that of the observations. For a `Dict` it may be a dict of such masks.
        terminated: one boolean an episode: whether its last observation is terminal, rather than
            cut off.
        observation_space: by default, floats are a `Box`, booleans `MultiBinary`, single integers
            `Discrete`, and integer vectors `MultiBinary` if all are 0 or 1, else `MultiDiscrete`.
        action_space: likewise.
        columns: the names of the columns, for data from a table.
        name: what reports call the data.

    >>> data = Trajectories(torch.zeros(10, 20, 3))
    >>> [len(part) for part in data.split(0.8)]
    [8, 2]
    >>> mixed = Trajectories({"speed": torch.zeros(10, 20), "gear": torch.full((10, 20), 4)})
    >>> mixed.observation_space["gear"], mixed.observations["speed"].shape
    (Discrete(5), torch.Size([10, 20]))
    """

    def __init__(
        self,
        observations: Any,
        actions: Any = None,
        rewards: Any = None,
        *,
        observed: Any = None,
        terminated: Any = None,
        observation_space: Space | None = None,
        action_space: Space | None = None,
        columns: Columns | None = None,
        name: str = "data",
    ) -> None:
        self.name, self.columns = name, columns
        self.truth: Process | None = None  # the process that a built-in task drew the data from
        self.goal: Goal | None = None
        # those of a quantum world, which only scoring reads
        self.true_states: TrueStates | None = None
        # the name from which `make_env` rebuilds the env that the data came from
        self.env: str | None = None
        # for data from a table, its times and the labels of its series
        self.timeline: Timeline | None = None
        # those in each episode's last row of a table, if they can be read; NaN for an empty cell
        self.last_actions: Tensor | None = None
        self.notes: tuple[str, ...] = ()  # on how a file was read
        self.lengths = torch.empty(0, dtype=torch.long)
        # Episodes lie end to end, so memory doesn't depend on how their lengths differ.
        self.flat_observations, self.observation_space = packed(
            observations, observation_space, "observations", self._observed, observed
        )
        self.flat_actions: Tensor | None = None
        self.flat_rewards: Tensor | None = None
        self.action_space: Space | None = None
        if actions is not None:
            self.flat_actions, self.action_space = packed(
                actions, action_space, "actions", self._taken
            )
        elif action_space is not None:
            raise QSWMError("An action_space was given, but no actions.")
        if rewards is not None:
            values = self._transitions(rewards, "rewards").double()
            self.flat_rewards, _ = described(values, self.lengths - 1, REWARD, "rewards")
        self.terminated: Tensor | None = None
        if terminated is not None:
            self.terminated = booleans(
                as_tensor(terminated, "terminated").detach().cpu(), "terminated"
            )
            if self.terminated.shape != (len(self),):
                raise QSWMError(
                    f"terminated must hold one boolean an episode, shape ({len(self)},), not "
                    f"{tuple(self.terminated.shape)}."
                )

    @staticmethod
    def concatenate(parts: Sequence["Trajectories"]) -> "Trajectories":
        """The episodes of all `parts`, in order and under the first's name.

        The parts must record the same things.
        """
        if (
            not isinstance(parts, list | tuple)
            or not parts
            or not all(isinstance(p, Trajectories) for p in parts)
        ):
            raise QSWMError(f"parts must be a list of one or more Trajectories, not {parts!r}.")
        first, whole = parts[0], copy.copy(parts[0])
        for index, part in enumerate(parts):
            for name in ("observation_space", "action_space", "columns"):
                given, wanted = (getattr(each, name) for each in (part, first))
                if getattr(given, "meaning", given) != getattr(wanted, "meaning", wanted):
                    raise QSWMError(
                        f"Part {index} must have the first's {name}, {wanted}, not {given}."
                    )
        for name in ("lengths", "flat_observations", "flat_actions", "flat_rewards", "terminated"):
            recorded = [values for part in parts if (values := getattr(part, name)) is not None]
            if 0 < len(recorded) < len(parts):
                raise QSWMError(
                    f"All parts or none must have {name.removeprefix('flat_')}, and "
                    f"{len(recorded)} of {len(parts)} do."
                )
            setattr(whole, name, torch.cat(recorded) if recorded else None)
        whole.timeline = Timeline.concatenate([part.timeline for part in parts])
        whole.last_actions = None
        whole.env = first.env if all(part.env == first.env for part in parts) else None
        whole.goal = first.goal if all(part.goal == first.goal for part in parts) else None
        whole.truth = first.truth if all(part.truth is first.truth for part in parts) else None
        whole.true_states = TrueStates.concatenate([part.true_states for part in parts])
        return whole

    def _observed(self, episodes: Any, space: Space | None, name: str, observed: Any) -> Described:
        """One part of the observations. The first sets the episodes' lengths."""
        values, lengths = end_to_end(unmasked(episodes), name)
        if not len(lengths) or lengths.min() < 1:
            raise QSWMError(
                "There must be at least one episode, and each needs at least one observation."
            )
        if len(self.lengths):
            require_lengths(lengths, name, self.lengths, "the other observations")
        self.lengths = lengths
        hidden = end_to_end(mask_of(episodes), name)[0].bool() if has_mask(episodes) else None
        return masked(values, lengths, space, name, observed, hidden)

    def _taken(self, episodes: Any, space: Space | None, name: str, _: Any) -> Described:
        """One part of the actions."""
        return described(self._transitions(episodes, name), self.lengths - 1, space, name)

    def _transitions(self, episodes: Any, name: str) -> Tensor:
        """The time - 1 entries of each episode that lead to an observation, end to end."""
        values, lengths = end_to_end(episodes, name)
        if len(lengths) != len(self):
            raise QSWMError(
                f"There are {len(self)} episodes of observations, but {len(lengths)} of {name}."
            )
        wrong = (lengths != self.lengths) & (lengths != self.lengths - 1)
        if wrong.any():
            index = int(wrong.nonzero()[0])
            steps = int(self.lengths[index])
            raise QSWMError(
                f"Episode {index} has {steps} observations, so it needs {steps - 1} or {steps} "
                f"{name}, not {int(lengths[index])}."
            )
        if (lengths < self.lengths).all():
            return values
        return values[_ranges(lengths.cumsum(0) - lengths, self.lengths - 1)]

    @property
    def observations(self) -> Values:
        """A tensor of shape (episodes, time, ...), or a list where the episodes differ in length.

        For a `Dict` or a `Tuple` it is a dict or a tuple of those. Symbols with gaps are floats, to
        hold the NaN.
        """
        return _by_part(self.flat_observations, self.lengths, self.observation_space)

    @property
    def actions(self) -> Values | None:
        """Like `observations`, with time - 1 entries an episode."""
        if self.flat_actions is None:
            return None
        return _by_part(self.flat_actions, self.lengths - 1, self.action_space)

    @property
    def rewards(self) -> Tensor | list[Tensor] | None:
        """Like `actions`, one number a step."""
        return (
            None if self.flat_rewards is None else by_episode(self.flat_rewards, self.lengths - 1)
        )

    @property
    def has_gaps(self) -> bool:
        """Whether any observed value is missing."""
        return bool(self.flat_observations.isnan().any())

    @property
    def value_counts(self) -> Tensor:
        """How many values are present in each row of `flat_observations`."""
        return (~self.flat_observations.isnan()).reshape(len(self.flat_observations), -1).sum(1)

    def require_values(self, lattice_axes: int = 0) -> None:
        """Refuse to train on a column that has no values at all.

        The sites of a lattice share their columns.
        """
        empty = self.flat_observations.isnan().flatten(0, lattice_axes).all(0).flatten()
        if not empty.any():
            return
        index = int(empty.nonzero()[0])
        names = packed_names(
            self.columns.observations if self.columns else (), self.observation_space
        )
        column = repr(names[index]) if len(names) == len(empty) else index
        raise QSWMError(
            f"Column {column} of the observations has no values in the part of {self.name!r} that "
            "trains, so nothing can be learned of it. Leave the column out, or train on data "
            "that has some."
        )

    @property
    def offsets(self) -> Tensor:
        """Where each episode starts in `flat_observations`.

        Episode e starts e places earlier in `flat_actions`.
        """
        return self.lengths.cumsum(0) - self.lengths

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, episodes: int | slice | Sequence[int] | Tensor) -> Self:
        """The chosen episodes, with the same spaces."""
        chosen = torch.arange(len(self))[episodes].reshape(-1)
        if not len(chosen):
            raise QSWMError(f"{episodes!r} selects none of the {len(self)} episodes.")
        return self.pieces(chosen, torch.zeros_like(chosen), self.lengths[chosen])

    def actions_by_row(self) -> Tensor:
        """Return the action after each observation. An episode's last gets the one before it."""
        rows = torch.arange(len(self.flat_observations))
        if self.flat_actions is None:
            return torch.zeros(len(rows), 0)
        ends = (self.offsets + self.lengths - 1).contiguous()
        return self.flat_actions[(rows - torch.searchsorted(ends, rows, right=True)).clamp(min=0)]

    def pieces(self, episodes: Tensor, starts: Tensor, lengths: Tensor) -> Self:
        """Cut a new episode from each of `episodes`, at a start and with so many observations."""
        part, first = copy.copy(self), self.offsets[episodes] + starts
        part.lengths = lengths
        part.goal = None if starts.any() else self.goal
        part.flat_observations = self.flat_observations[_ranges(first, lengths)]
        if self.true_states is not None:
            part.true_states = self.true_states.pieces(episodes, starts, _ranges(first, lengths))
        if self.timeline is not None:
            part.timeline = self.timeline.pieces(episodes.numpy(), _ranges(first, lengths).numpy())
        part.last_actions = None
        between = _ranges(first - episodes, lengths - 1)
        part.flat_actions = None if self.flat_actions is None else self.flat_actions[between]
        part.flat_rewards = None if self.flat_rewards is None else self.flat_rewards[between]
        if self.terminated is not None:  # a piece that stops early is cut off
            part.terminated = self.terminated[episodes] & (
                starts + lengths == self.lengths[episodes]
            )
        return part

    def beginnings(self, count: int, length: int) -> Self:
        """The first `length` observations of the `count` longest episodes, the longest first."""
        episodes = self.lengths.argsort(descending=True, stable=True)[:count]
        return self.pieces(
            episodes, torch.zeros_like(episodes), self.lengths[episodes].clamp(max=length)
        )

    def split(self, fraction: float = 0.8) -> tuple[Self, Self]:
        """The first `fraction` of the episodes and the rest; for one record, its earlier and later
        parts.
        """
        one_record = len(self) == 1 or (
            self.timeline is not None and len(self.timeline.last_episodes) == 1
        )
        total = int(self.lengths.sum()) if one_record else len(self)
        if total < 2:
            raise QSWMError("A single observation can't be split.")
        cut = first_part(fraction, total)
        if not one_record:
            return self[:cut], self[cut:]
        # Long gaps leave a record in episodes of any lengths, so it is their steps that are
        # counted.
        before = (cut - self.offsets).clamp(min=0).minimum(self.lengths)
        early, late = before.nonzero()[:, 0], (before < self.lengths).nonzero()[:, 0]
        earlier = self.pieces(early, torch.zeros_like(early), before[early])
        return earlier, self.pieces(late, before[late], (self.lengths - before)[late])

    def digest(self) -> str:
        """A hash of the spaces and the values, without any name."""
        spaces = [
            space_to_json(space)
            for space in (self.observation_space, self.action_space)
            if space is not None
        ]
        digest = hashlib.sha256(
            repr((spaces, self.true_states and self.true_states.world)).encode()
        )
        for values in (
            self.lengths,
            self.flat_observations,
            self.flat_actions,
            self.flat_rewards,
            self.terminated,
        ):
            digest.update(repr(None if values is None else (values.dtype, values.shape)).encode())
            if values is not None:
                digest.update(values.contiguous().numpy().data)
        return digest.hexdigest()

    def __repr__(self) -> str:
        return summary(self)
