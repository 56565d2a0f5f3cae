"""The rules and the true state behind an env's wrappers, for scoring and reference planners."""

import copy
from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, RecordEpisodeStatistics, TimeLimit

from qswm_hybrid.envs.gym.base import World, WorldEnv
from qswm_hybrid.envs.gym.twins import TWINS, Adjusted
from qswm_hybrid.support.errors import QSWMError

_PLAIN = (OrderEnforcing, PassiveEnvChecker, RecordEpisodeStatistics, TimeLimit, Adjusted)


def wrappers(env: gymnasium.Env) -> Iterator[Any]:
    """The wrappers of `env`, from the outside in."""
    while isinstance(env, gymnasium.Wrapper):
        yield env
        env = env.env


def is_plain(env: gymnasium.Env) -> bool:
    """Whether the wrappers of `env` are all known to leave its observations, actions and rewards
    alone.
    """
    return all(type(wrapper) in _PLAIN for wrapper in wrappers(env))


def time_limit(env: gymnasium.Env) -> int | None:
    """The most actions in an episode, where that is known."""
    limits = [
        wrapper._max_episode_steps for wrapper in wrappers(env) if isinstance(wrapper, TimeLimit)
    ]
    if isinstance(env.unwrapped, WorldEnv):
        limits.append(env.unwrapped.world.steps)
    return min(limits, default=None)


def world_of(env: gymnasium.Env) -> World | None:
    """The rules of a `WorldEnv`, Pendulum or CartPole.

    None for others, without a time limit, or if not `is_plain`.
    """
    inner, steps = env.unwrapped, time_limit(env)
    if steps is None or not is_plain(env):
        return None
    if isinstance(inner, WorldEnv):
        world = copy.copy(inner.world)
        world.steps = steps
        return world
    options = next(
        (wrapper.options for wrapper in wrappers(env) if isinstance(wrapper, Adjusted)), {}
    )
    return TWINS[type(inner)](inner, options, steps) if type(inner) in TWINS else None


def state_of(env: gymnasium.Env) -> np.ndarray:
    """A copy of the true state of `env`, without a batch axis: one row of the states that
    `world_of(env)` moves.
    """
    inner = env.unwrapped
    if not isinstance(inner, WorldEnv) and type(inner) not in TWINS:
        raise QSWMError(
            f"env must be a WorldEnv, Pendulum or CartPole for its state to be known, not {inner}."
        )
    if (state := getattr(inner, "state", None)) is None:
        raise QSWMError("The env must be reset before it has a state.")
    return np.array(state)
