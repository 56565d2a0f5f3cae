"""Episodes from any Gymnasium env, at random or under a policy."""

import math
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector.utils import batch_space
from pydantic import NonNegativeInt, PositiveInt

from qswm_hybrid.data.packing import to_numpy
from qswm_hybrid.data.spaces import shape_of
from qswm_hybrid.data.trajectories import Trajectories
from qswm_hybrid.envs.gym.base import World, WorldEnv
from qswm_hybrid.envs.gym.episodes import Episode, random_actions, run, spaces_of
from qswm_hybrid.envs.gym.names import keys_of, make_env, name_of, parse_name
from qswm_hybrid.envs.gym.rules import time_limit, world_of
from qswm_hybrid.support.errors import QSWMError, unknown
from qswm_hybrid.support.memory import require_memory
from qswm_hybrid.support.settings import checked

Policy = Callable[[Any, Any], Any]
STEPS = 20_000
KEYS = ("steps", "episodes", "seed")


_Recorded = tuple[np.ndarray, np.ndarray, np.ndarray, bool]
"""An episode's observations, actions and rewards, and whether it terminated."""


@checked
def collect(
    env: Any,
    *,
    steps: PositiveInt = STEPS,
    episodes: PositiveInt | None = None,
    policy: Policy | None = None,
    seed: NonNegativeInt = 0,
) -> Trajectories:
    """Run `env` until it has taken `steps` actions or finished `episodes` episodes, whichever is
    first.

    An episode that the env truncates, or that `steps` cuts short, is not `terminated`.

    Args:
        env: a Gymnasium env, or a name for `make_env`.
        policy: `policy(observations, actions)` gets the episode so far, as NumPy arrays of t + 1
            observations and the t actions between them, and returns the next action. By default,
            actions are drawn from their space. For a `Dict` or a `Tuple` space they are dicts or
            tuples of such arrays.
        seed: seeds the env and the random actions.

    >>> data = collect("gym:Pendulum-v1", steps=500)
    >>> data.lengths.tolist(), data.terminated.tolist()
    ([201, 201, 101], [False, False, False])
    """
    env = make_env(env) if isinstance(env, str) else env
    if not isinstance(env, gymnasium.Env):
        raise QSWMError(f"env must be a single Gymnasium env or the name of one, not {env!r}.")
    spaces = spaces_of(env)
    if episodes and (limit := time_limit(env)):
        steps = min(steps, episodes * limit)
    # A step is held as it is recorded, joined and checked, and may begin an episode, which has
    # arrays of its own.
    size = sum(
        math.prod(shape_of(space)) * np.dtype(space.dtype).itemsize for space in spaces.values()
    )
    require_memory(steps * (4 * size + 500), "This data", "Lower steps.")

    rng, world = np.random.default_rng(seed), world_of(env)
    if world and isinstance(env.unwrapped, WorldEnv) and policy is None:
        stream = _in_batches(world, steps, rng)
    else:
        stream = _one_by_one(env, steps, _acting(env, policy, rng), rng)
    observations, actions, rewards, terminated = map(
        list, zip(*islice(stream, episodes), strict=True)
    )
    name = name_of(env)
    data = Trajectories(
        observations, actions, rewards, terminated=terminated, **spaces, name=name or "data"
    )
    data.env = name
    return data


def collect_named(source: str, policy: Policy | None = None) -> Trajectories:
    """`collect` from an env's name that may hold `KEYS` too.

    Given only `episodes`, all run to their end.
    """
    base, settings = parse_name(source)
    amounts = {key: settings.pop(key) for key in KEYS if key in settings}
    if (keys := keys_of(base)) and (strange := [key for key in settings if key not in keys]):
        raise unknown("setting", strange[0], [*keys, *KEYS])
    with make_env(base, settings) as env:
        if isinstance(episodes := amounts.get("episodes"), int) and (limit := time_limit(env)):
            amounts.setdefault("steps", max(episodes, 1) * limit)
        data = collect(env, policy=policy, **amounts)
    return data


def _seed(rng: np.random.Generator) -> int:
    """Draw a seed far above the first few, with which evaluation episodes tend to be reset."""
    return int(rng.integers(2**20, 2**31))


def _acting(env: gymnasium.Env, policy: Policy | None, rng: np.random.Generator) -> Policy:
    """The user's policy, or else random actions, as a policy of packed records."""
    if policy is None:
        draw = random_actions(spaces_of(env)["action_space"], _seed(rng))
        return lambda seen, taken: draw()
    return lambda seen, taken: policy(
        to_numpy(seen, env.observation_space), to_numpy(taken, env.action_space)
    )


def _one_by_one(
    env: gymnasium.Env, steps: int, policy: Policy, rng: np.random.Generator
) -> Iterator[_Recorded]:
    seed: int | None = _seed(rng)
    while steps:
        episode = Episode(env, seed)
        run(
            [episode],
            lambda running: [policy(each.observations, each.actions) for each in running],
            steps,
        )
        seed = None
        steps -= len(episode.actions)
        yield (
            episode.observations.copy(),
            episode.actions.copy(),
            episode.rewards.copy(),
            episode.terminated,
        )


def _in_batches(world: World, steps: int, rng: np.random.Generator) -> Iterator[_Recorded]:
    while steps:
        count = math.ceil(steps / world.steps)  # as many as are sure to be needed
        choices = batch_space(world.action_space, count)
        choices.seed(_seed(rng))
        states, ended = world.start(count, rng), np.zeros(count, bool)
        seen, moves = [world.see(states, rng)], list[tuple[np.ndarray, ...]]()
        while len(moves) < min(world.steps, steps) and not ended.all():
            actions = choices.sample()
            states, rewards, terminal = world.move(states, actions, rng)
            ended = ended | terminal
            seen.append(world.see(states, rng))
            moves.append((actions, rewards, ended))
        observations = np.stack(seen, 1).astype(world.observation_space.dtype)
        actions, rewards, ends = (np.stack(values, 1) for values in zip(*moves, strict=True))
        for row in range(count):
            time = min(int(ends[row].argmax()) + 1 if ended[row] else len(moves), steps)
            steps -= time
            yield (
                observations[row, : time + 1],
                actions[row, :time],
                rewards[row, :time],
                ends[row, time - 1],
            )
