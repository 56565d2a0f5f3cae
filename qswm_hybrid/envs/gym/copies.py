"""True copies of an env, and whether two envs are the same one."""

import copy
import pickle
import random
from collections.abc import Callable
from numbers import Number
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium.utils import EzPickle
from gymnasium.wrappers import PassiveEnvChecker

from qswm_hybrid.envs.gym.rules import wrappers
from qswm_hybrid.support.errors import QSWMError

# How an env was made, shown or seeded is no part of its rules.
_INCIDENTAL = {
    "spec",
    "render_mode",
    "_np_random",
    "_np_random_seed",
    "_ezpickle_args",
    "_ezpickle_kwargs",
}
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random, torch.Generator)
_DEPTH = 6  # how far attributes are followed, as they may form a cycle


class UncopyableError(QSWMError):
    """An env holds something, such as a physics engine's handle, of which there can be no copy."""


def copy_env(env: gymnasium.Env, copies: dict[int, Any] | None = None) -> gymnasium.Env:
    """A copy with every attribute as it is now.

    `deepcopy` alone would construct an `EzPickle` env afresh. `copies` is filled with the copy of
    each object that the env holds, by the original's id.
    """
    copies = {} if copies is None else copies
    rebuilt = [layer for layer in (*wrappers(env), env.unwrapped) if isinstance(layer, EzPickle)]
    copies.update({id(layer): object.__new__(type(layer)) for layer in rebuilt})
    try:
        for layer in rebuilt:
            vars(copies[id(layer)]).update(copy.deepcopy(vars(layer), copies))
        return copy.deepcopy(env, copies)
    except (TypeError, ValueError, RuntimeError, copy.Error, pickle.PicklingError) as error:
        raise UncopyableError(
            f"This needs copies of {env.unwrapped}, which can't be copied: {error}"
        ) from None


def remembers(env: gymnasium.Env, episode: Callable[[gymnasium.Env], object]) -> bool:
    """Whether an env keeps a generator or other state across resets, so that copies of it would
    repeat each other.

    `episode` plays the same episode whenever it is called. It gets a copy, twice.
    """
    probe = copy_env(env)
    # deepcopy keeps the originals alive in these, so ids are not reused
    rounds: list[dict[int, Any]] = [{}, {}]
    snapshots = []
    for copies in rounds:
        episode(probe)
        probe.reset(seed=0)
        snapshots.append(copy_env(probe, copies))
    first, second = rounds
    owned = {
        id(vars(each).get("_np_random"))
        for each in second.values()
        if isinstance(each, gymnasium.Space)
    }
    for key in first.keys() & second.keys():
        if isinstance(after := second[key], _GENERATORS):
            is_private = id(after) not in owned and after is not snapshots[1].unwrapped._np_random
            if is_private or pickle.dumps(first[key]) != pickle.dumps(after):
                return True
    return not _equal(_attributes(snapshots[0]), _attributes(snapshots[1]), _DEPTH)


def _attributes(env: gymnasium.Env) -> list[dict[str, Any]]:
    """What each layer holds itself. Gymnasium's checker only notes which checks it has made."""
    layers = [
        layer
        for layer in (*wrappers(env), env.unwrapped)
        if not isinstance(layer, PassiveEnvChecker)
    ]
    skipped = {"env", *_INCIDENTAL}
    return [
        {name: value for name, value in vars(layer).items() if name not in skipped}
        for layer in layers
    ]


def same_env(first: gymnasium.Env, second: gymnasium.Env) -> bool:
    """Tell whether unwrapped copies of two envs hold equal values after the same reset."""
    try:
        copies = [copy_env(env.unwrapped) for env in (first, second)]
    except UncopyableError:
        return False
    for env in copies:
        env.render_mode = None
        env.reset(seed=0)
    return _equal(copies[0], copies[1], _DEPTH)


def _equal(first: Any, second: Any, depth: int) -> bool:
    if isinstance(first, Number) and isinstance(second, Number):
        return first == second or (first != first and second != second)
    if type(first) is not type(second):
        return False
    if isinstance(first, str | bytes | set | frozenset):
        return first == second
    if hasattr(first, "__array__"):
        values = np.asarray(first)
        return np.array_equal(values, second, equal_nan=values.dtype.kind in "fc")
    if not depth:
        return True
    if isinstance(first, list | tuple):
        return len(first) == len(second) and all(
            _equal(a, b, depth - 1) for a, b in zip(first, second, strict=True)
        )
    if isinstance(first, dict):
        return first.keys() == second.keys() and all(
            _equal(first[key], second[key], depth - 1) for key in first
        )
    own, other = getattr(first, "__dict__", {}), getattr(second, "__dict__", {})
    # what only one has was cached, or left by an episode
    shared = (own.keys() & other.keys()) - _INCIDENTAL
    return all(_equal(own[name], other[name], depth - 1) for name in shared)
