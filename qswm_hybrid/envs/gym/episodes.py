"""The one loop that steps Gymnasium envs, and random actions from streams that no env shares."""

import copy
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

import gymnasium
import numpy as np
from gymnasium.spaces import Space

from qswm_hybrid.data.packing import from_numpy, to_numpy
from qswm_hybrid.data.spaces import shape_of, supported
from qswm_hybrid.envs.gym.base import as_action
from qswm_hybrid.envs.gym.copies import copy_env


def derived_seed(seed: int, purpose: str) -> int:
    """The seed of a stream for `purpose`, independent of the one that `env.reset(seed=seed)`
    starts.
    """
    return int(
        np.random.SeedSequence(seed, spawn_key=tuple(purpose.encode())).generate_state(
            1, np.uint64
        )[0]
    )


def random_actions(space: Space, seed: int) -> Callable[[], Any]:
    """A function that draws from `space`, whose own generator is left alone."""
    space = copy.deepcopy(space)
    space.seed(seed)
    return space.sample


def spaces_of(env: gymnasium.Env) -> dict[str, Any]:
    """The `observation_space` and the `action_space` of the data that `env` gives."""
    return {
        name: supported(getattr(env, name), f"The env's {name}")
        for name in ("observation_space", "action_space")
    }


class _Record:
    """An array that grows by rows, and is read without being copied."""

    def __init__(self, shape: tuple[int, ...], dtype: Any) -> None:
        self._rows = np.empty((1, *shape), dtype)
        self._count = 0

    def append(self, row: Any) -> None:
        if self._count == len(self._rows):
            self._rows = np.concatenate([self._rows, self._rows])
        self._rows[self._count] = row
        self._count += 1

    def view(self) -> np.ndarray:
        rows = self._rows[: self._count]
        rows.flags.writeable = False  # a policy can't change the record
        return rows


class Episode:
    """What has happened in `env` since it was reset with `seed`.

    Without a seed, the env's stream goes on.

    The values of a `Dict` or a `Tuple` space are recorded packed.
    """

    def __init__(self, env: gymnasium.Env, seed: int | None) -> None:
        self.env = env
        self._observations = _Record(
            shape_of(env.observation_space), env.observation_space.dtype or float
        )
        self._actions = _Record(shape_of(env.action_space), env.action_space.dtype or float)
        self._rewards = _Record((), float)
        self.terminated = self.over = False
        observation, self.info = env.reset(seed=seed)
        self._observations.append(from_numpy(observation, env.observation_space))

    @property
    def observations(self) -> np.ndarray:
        return self._observations.view()

    @property
    def actions(self) -> np.ndarray:
        return self._actions.view()

    @property
    def rewards(self) -> np.ndarray:
        return self._rewards.view()

    def step(self, action: Any) -> None:
        action = as_action(action, self.env.action_space)
        self._actions.append(action)
        observation, reward, terminated, truncated, self.info = self.env.step(
            to_numpy(action, self.env.action_space)
        )
        self._observations.append(from_numpy(observation, self.env.observation_space))
        self._rewards.append(float(reward))
        self.terminated = bool(terminated)
        self.over = bool(terminated or truncated)

    def branch(self) -> Self:
        """The same episode so far, in a copy of its env."""
        return copy.deepcopy(self, {id(self.env): copy_env(self.env), id(self.info): self.info})


def run(
    episodes: Sequence[Episode], decide: Callable[[list[Episode]], Iterable[Any]], steps: int
) -> None:
    """Step episodes side by side, at most `steps` times.

    `decide` gives an action for each that is still running.
    """
    running = list(episodes)
    for _ in range(steps):
        running = [episode for episode in running if not episode.over]
        if not running:
            return
        for episode, action in zip(running, decide(running), strict=True):
            episode.step(action)
