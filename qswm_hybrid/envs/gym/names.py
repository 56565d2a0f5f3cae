"""From a name such as `key-door:width=4` or `gym:Pendulum-v1:g=9` to an env, and back."""

import inspect
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator
from pydantic import PositiveInt

from qswm_hybrid.envs import ENVS
from qswm_hybrid.envs.gym.base import WorldEnv
from qswm_hybrid.envs.gym.copies import same_env
from qswm_hybrid.envs.gym.rules import is_plain, time_limit, world_of, wrappers
from qswm_hybrid.envs.gym.twins import TWINS, Adjusted
from qswm_hybrid.support.errors import QSWMError, unknown
from qswm_hybrid.support.settings import Settings, parse_settings

# "KeyDoor-v0" is "key-door" for short.
_SHORT = {f"qswm/{name}": "-".join(re.findall("[A-Z][a-z]*", name)).lower() for name in ENVS}


class _Limit(Settings):
    time_limit: PositiveInt | None = None


def make_env(name: str, shift: str | Mapping[str, Any] | None = None) -> gymnasium.Env:
    """The env that `name` describes: a built-in world, or `[gym:]ID` of a registered env, then
    `:key=value,...`.

    Every env takes `time_limit`. `shift` is a label among the world's `shifts`, or settings that
    replace the name's. Gymnasium's `module:ID` isn't read, because a name may come from a file, and
    must not choose code to import.

    >>> make_env("key-door:width=4").action_space
    Discrete(4)
    """
    base, settings = parse_name(name)
    spec = _spec(base)
    if isinstance(shift, str):
        world = world_of(_build(spec, settings))
        shifts = world.shifts if world else {}
        if shift not in shifts:
            raise unknown(f"shift of {base},", shift, shifts)
        shift = shifts[shift]
    return _build(spec, {**settings, **(shift or {})})


def parse_name(name: str) -> tuple[str, dict[str, Any]]:
    """The short name or id in an env's name, and its settings as numbers, booleans or text."""
    if not isinstance(name, str):
        raise QSWMError(f"An env's name must be text, such as 'gym:Pendulum-v1', not {name!r}.")
    base, _, text = name.removeprefix("gym:").partition(":")
    _spec(base)  # a wrong env is the first thing to tell of
    return base, {key: _value(value) for key, value in parse_settings(text, name).items()}


def name_of(env: gymnasium.Env) -> str | None:
    """The name from which `make_env` rebuilds `env`, or None where no name gives this very env.

    That is so of one that draws its rules as it is made, or whose attributes have been changed
    since.
    """
    spec = env.unwrapped.spec
    if spec is None or spec.id not in gymnasium.registry or not is_plain(env):
        return None
    registered = gymnasium.registry[spec.id]
    settings = {
        key: value
        for key, value in spec.kwargs.items()
        if value is not None
        and key != "render_mode"
        and repr(value) != repr(registered.kwargs.get(key))
    }
    for wrapper in wrappers(env):
        settings |= wrapper.settings if isinstance(wrapper, Adjusted) else {}
    usual = (
        env.unwrapped.world.steps
        if isinstance(env.unwrapped, WorldEnv)
        else registered.max_episode_steps
    )
    if time_limit(env) != usual:
        settings["time_limit"] = time_limit(env)
    if not all(
        isinstance(value, int | float | str) and "," not in str(value)
        for value in settings.values()
    ):
        return None
    base = _SHORT.get(spec.id, f"gym:{spec.id}")
    name = (
        f"{base}:{','.join(f'{key}={value}' for key, value in settings.items())}"
        if settings
        else base
    )
    with suppress(QSWMError), make_env(name) as rebuilt:
        return name if same_env(env, rebuilt) else None
    return None


def keys_of(name: str) -> list[str]:
    """The settings of the env that `name` names. Empty where its constructor doesn't list them."""
    return _keys(_creator(_spec(parse_name(name)[0])))


def _spec(name: str) -> EnvSpec:
    identity = next((identity for identity, short in _SHORT.items() if short == name), name)
    if identity not in gymnasium.registry:
        raise unknown("env", name, [*_SHORT.values(), *gymnasium.registry])
    return gymnasium.registry[identity]


def _value(text: str) -> bool | int | float | str:
    for number in (int, float):
        with suppress(ValueError):
            return number(text)
    return {"true": True, "false": False}.get(text.lower(), text)


def _creator(spec: EnvSpec) -> Any:
    try:
        return (
            load_env_creator(spec.entry_point)
            if isinstance(spec.entry_point, str)
            else spec.entry_point
        )
    except (ImportError, gymnasium.error.DependencyNotInstalled) as error:
        raise QSWMError(f"{spec.id} needs a package that isn't installed: {error}") from None


def _keys(creator: Any) -> list[str]:
    parameters = inspect.signature(creator).parameters
    if any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters.values()):
        return []
    adjustments = TWINS[creator].Adjustments.model_fields if creator in TWINS else {}
    return [
        key
        for key in dict.fromkeys([*parameters, *adjustments, "time_limit"])
        if key != "render_mode"
    ]


def _build(spec: EnvSpec, given: Mapping[str, Any]) -> gymnasium.Env:
    creator, settings = _creator(spec), dict(given)
    if (keys := _keys(creator)) and (strange := [key for key in settings if key not in keys]):
        raise unknown("setting", strange[0], keys)
    twin = TWINS.get(creator)
    adjustments = {
        key: settings.pop(key) for key in given if twin and key in twin.Adjustments.model_fields
    }
    own_limit = "time_limit" in inspect.signature(creator).parameters
    limit = None if own_limit else _Limit(time_limit=settings.pop("time_limit", None)).time_limit
    try:
        env = gymnasium.make(spec, max_episode_steps=limit, **settings)
    except QSWMError:
        raise
    except (
        gymnasium.error.Error,
        ImportError,
        AssertionError,
        LookupError,
        TypeError,
        ValueError,
    ) as error:
        raise QSWMError(
            f"Gymnasium can't make {spec.id} with the settings {settings}: {error}"
        ) from None
    return Adjusted(env, **adjustments) if adjustments else env
