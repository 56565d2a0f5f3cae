"""Episodes of observations, actions and rewards."""

import copy
import hashlib
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from gymnasium.spaces import Box, Space
from torch import Tensor

from qswm_hybrid.data.columns import Columns
from qswm_hybrid.data.spaces import as_tensor, conform, infer_space, space_to_json, supported
from qswm_hybrid.data.true_states import TrueStates
from qswm_hybrid.quantum.processes import Process
from qswm_hybrid.support.errors import QSWMError


def _concatenate(episodes: Any, name: str) -> tuple[Tensor, Tensor]:
    """All episodes end to end, and their lengths."""
    if not isinstance(episodes, list | tuple):
        array = as_tensor(episodes, name).detach().cpu()
        if array.ndim < 2:
            raise QSWMError(
                f"{name} must have shape (episodes, time, ...), not {tuple(array.shape)}. For one record, use x[None]."
            )
        return array.flatten(0, 1), torch.full((len(array),), array.shape[1])
    arrays = [as_tensor(episode, name).detach().cpu() for episode in episodes]
    for index, array in enumerate(arrays):
        if array.ndim == 0 or array.shape[1:] != arrays[0].shape[1:]:
            raise QSWMError(
                f"Each episode of {name} must have shape (time, ...), alike but for time. Episode {index} has shape "
                f"{tuple(array.shape)}, and the first has {tuple(arrays[0].shape)}."
            )
    lengths = torch.tensor([len(array) for array in arrays], dtype=torch.long)
    return torch.cat(arrays) if arrays else torch.empty(0), lengths


def _ranges(starts: Tensor, lengths: Tensor) -> Tensor:
    """The indices start, ..., start + length - 1 of each pair, end to end."""
    return torch.arange(int(lengths.sum())) + (starts - (lengths.cumsum(0) - lengths)).repeat_interleave(lengths)


def _described(values: Tensor, lengths: Tensor, space: Space | None, name: str) -> tuple[Tensor, Space]:
    """`values` checked against their space, which is inferred where it isn't given."""
    if not values.numel() and space is None:
        raise QSWMError(f"There are no {name}: their shape is {tuple(values.shape)}.")
    space = infer_space(values, name) if space is None else supported(space, f"The space of {name}")
    try:
        return conform(values, space, name, ("time",), missing=name == "observations"), space
    except QSWMError:
        for index, episode in enumerate(values.split(lengths.tolist())):  # to say which episode it was
            conform(episode, space, f"The {name} of episode {index}", ("time",), missing=name == "observations")
        raise


def _flags(terminated: Any, episodes: int) -> Tensor:
    flags = as_tensor(terminated, "terminated").detach().cpu()
    if flags.shape != (episodes,):
        raise QSWMError(f"terminated must hold one boolean an episode, shape ({episodes},), not {tuple(flags.shape)}.")
    if (wrong := (flags != 0) & (flags != 1)).any():
        raise QSWMError(f"terminated must hold booleans, not {flags[wrong][0].item()}.")
    return flags.bool()


class Goal(NamedTuple):
    """The one forecast that a task is about: observation number `target`, from 0, after the first `seen` observations.

    It is certain, so the best possible `goal_accuracy` is 1.
    """

    seen: int
    target: int


class Trajectories:
    """Episodes of observations, with the actions and rewards between them.

    `actions[e][t]` is taken after `observations[e][t]` and leads to `observations[e][t + 1]` and `rewards[e][t]`.

    Args:
        observations: an array of shape (episodes, time, ...), or a list of arrays of shape (time, ...).
        actions: likewise, with time - 1 entries an episode, or as many as observations with the last unused.
        rewards: one number for each action.
        terminated: one boolean an episode: whether its last observation is terminal, rather than cut off.
        observation_space: by default, floats are a `Box`, booleans `MultiBinary`, single integers `Discrete`, and
            integer vectors `MultiBinary` if all are 0 or 1, else `MultiDiscrete`.
        action_space: likewise.
        columns: the names of the columns, for data from a table.
        name: what reports call the data.

    >>> data = Trajectories(torch.zeros(10, 20, 3))
    >>> [len(part) for part in data.split(0.8)]
    [8, 2]
    """

    def __init__(
        self,
        observations: Any,
        actions: Any = None,
        rewards: Any = None,
        *,
        terminated: Any = None,
        observation_space: Space | None = None,
        action_space: Space | None = None,
        columns: Columns | None = None,
        name: str = "data",
    ) -> None:
        self.name, self.columns = name, columns
        self.truth: Process | None = None  # the process that a built-in task drew the data from
        self.goal: Goal | None = None
        self.true_states: TrueStates | None = None  # those of a quantum world, which only scoring reads
        self.env: str | None = None  # the name from which `make_env` rebuilds the env that the data came from
        values, self.lengths = _concatenate(observations, "observations")
        if not len(self.lengths) or self.lengths.min() < 1:
            raise QSWMError("There must be at least one episode, and each needs at least one observation.")
        # Episodes lie end to end, so memory doesn't depend on how their lengths differ.
        self.flat_observations, self.observation_space = _described(
            values, self.lengths, observation_space, "observations"
        )
        self.flat_actions: Tensor | None = None
        self.flat_rewards: Tensor | None = None
        self.action_space: Space | None = None
        if actions is not None:
            values = self._transitions(actions, "actions")
            self.flat_actions, self.action_space = _described(values, self.lengths - 1, action_space, "actions")
        elif action_space is not None:
            raise QSWMError("An action_space was given, but no actions.")
        if rewards is not None:
            values = self._transitions(rewards, "rewards").double()
            self.flat_rewards, _ = _described(values, self.lengths - 1, Box(-np.inf, np.inf, ()), "rewards")
        self.terminated: Tensor | None = None if terminated is None else _flags(terminated, len(self))

    @staticmethod
    def concatenate(parts: Sequence["Trajectories"]) -> "Trajectories":
        """The episodes of all `parts`, in order and under the first's name. The parts must record the same things."""
        if not isinstance(parts, list | tuple) or not parts or not all(isinstance(p, Trajectories) for p in parts):
            raise QSWMError(f"parts must be a list of one or more Trajectories, not {parts!r}.")
        first, whole = parts[0], copy.copy(parts[0])
        for index, part in enumerate(parts):
            for name in ("observation_space", "action_space", "columns"):
                if (given := getattr(part, name)) != (wanted := getattr(first, name)):
                    raise QSWMError(f"Part {index} must have the first's {name}, {wanted}, not {given}.")
        for name in ("lengths", "flat_observations", "flat_actions", "flat_rewards", "terminated"):
            recorded = [values for part in parts if (values := getattr(part, name)) is not None]
            if 0 < len(recorded) < len(parts):
                raise QSWMError(
                    f"All parts or none must have {name.removeprefix('flat_')}, and {len(recorded)} of {len(parts)} do."
                )
            setattr(whole, name, torch.cat(recorded) if recorded else None)
        whole.env = first.env if all(part.env == first.env for part in parts) else None
        whole.goal = first.goal if all(part.goal == first.goal for part in parts) else None
        whole.truth = first.truth if all(part.truth is first.truth for part in parts) else None
        whole.true_states = TrueStates.concatenate([part.true_states for part in parts])
        return whole

    def _transitions(self, episodes: Any, name: str) -> Tensor:
        """The time - 1 entries of each episode that lead to an observation, end to end."""
        values, lengths = _concatenate(episodes, name)
        if len(lengths) != len(self):
            raise QSWMError(f"There are {len(self)} episodes of observations, but {len(lengths)} of {name}.")
        wrong = (lengths != self.lengths) & (lengths != self.lengths - 1)
        if wrong.any():
            index = int(wrong.nonzero()[0])
            steps = int(self.lengths[index])
            raise QSWMError(
                f"Episode {index} has {steps} observations, so it needs {steps - 1} or {steps} {name}, "
                f"not {int(lengths[index])}."
            )
        return values[_ranges(lengths.cumsum(0) - lengths, self.lengths - 1)]

    def _by_episode(self, values: Tensor, lengths: Tensor) -> Tensor | list[Tensor]:
        if (lengths == lengths[0]).all():
            return values.unflatten(0, (len(lengths), int(lengths[0])))
        return list(values.split(lengths.tolist()))

    @property
    def observations(self) -> Tensor | list[Tensor]:
        """A tensor of shape (episodes, time, ...), or a list where the episodes differ in length."""
        return self._by_episode(self.flat_observations, self.lengths)

    @property
    def actions(self) -> Tensor | list[Tensor] | None:
        """Like `observations`, with time - 1 entries an episode."""
        return None if self.flat_actions is None else self._by_episode(self.flat_actions, self.lengths - 1)

    @property
    def rewards(self) -> Tensor | list[Tensor] | None:
        """Like `actions`, one number a step."""
        return None if self.flat_rewards is None else self._by_episode(self.flat_rewards, self.lengths - 1)

    @property
    def has_gaps(self) -> bool:
        """Whether any observed value is missing."""
        return bool(self.flat_observations.isnan().any())

    @property
    def offsets(self) -> Tensor:
        """Where each episode starts in `flat_observations`. Episode e starts e places earlier in `flat_actions`."""
        return self.lengths.cumsum(0) - self.lengths

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, episodes: int | slice | Sequence[int] | Tensor) -> Self:
        """The chosen episodes, with the same spaces."""
        chosen = torch.arange(len(self))[episodes].reshape(-1)
        if not len(chosen):
            raise QSWMError(f"{episodes!r} selects none of the {len(self)} episodes.")
        return self.pieces(chosen, torch.zeros_like(chosen), self.lengths[chosen])

    def pieces(self, episodes: Tensor, starts: Tensor, lengths: Tensor) -> Self:
        """New episodes, each cut from one of `episodes` at a start, with a number of observations."""
        part, first = copy.copy(self), self.offsets[episodes] + starts
        part.lengths = lengths
        part.goal = None if starts.any() else self.goal
        part.flat_observations = self.flat_observations[_ranges(first, lengths)]
        if self.true_states is not None:
            part.true_states = self.true_states.pieces(episodes, starts, _ranges(first, lengths))
        between = _ranges(first - episodes, lengths - 1)
        part.flat_actions = None if self.flat_actions is None else self.flat_actions[between]
        part.flat_rewards = None if self.flat_rewards is None else self.flat_rewards[between]
        if self.terminated is not None:  # a piece that stops early is cut off
            part.terminated = self.terminated[episodes] & (starts + lengths == self.lengths[episodes])
        return part

    def split(self, fraction: float = 0.8) -> tuple[Self, Self]:
        """The first `fraction` of the episodes and the rest; for one record, its earlier and later parts."""
        if not 0 < fraction < 1:
            raise QSWMError(f"The fraction to split at must lie between 0 and 1, not {fraction!r}.")
        total = len(self) if len(self) > 1 else int(self.lengths[0])
        if total < 2:
            raise QSWMError("A single observation can't be split.")
        cut = min(max(round(fraction * total), 1), total - 1)
        if len(self) > 1:
            return self[:cut], self[cut:]
        zero, middle = torch.tensor([0]), torch.tensor([cut])
        return self.pieces(zero, zero, middle), self.pieces(zero, middle, total - middle)

    def digest(self) -> str:
        """A hash of the spaces and the values, without any name."""
        spaces = [space_to_json(space) for space in (self.observation_space, self.action_space) if space is not None]
        digest = hashlib.sha256(repr((spaces, self.true_states and self.true_states.world)).encode())
        for values in (self.lengths, self.flat_observations, self.flat_actions, self.flat_rewards, self.terminated):
            digest.update(repr(None if values is None else (values.dtype, values.shape)).encode())
            if values is not None:
                digest.update(values.contiguous().numpy().data)
        return digest.hexdigest()

    def __repr__(self) -> str:
        return (
            f"Trajectories({self.name!r}, episodes={len(self)}, steps={int(self.lengths.sum())}, "
            f"observation_space={self.observation_space}, action_space={self.action_space})"
        )
