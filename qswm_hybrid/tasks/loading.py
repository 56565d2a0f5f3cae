"""From a built-in task's name, a file or a DataFrame to data."""

import inspect
import os
import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from qswm_hybrid.data.cells import from_frame, read_cells
from qswm_hybrid.data.counts import Counts
from qswm_hybrid.data.counts_file import is_counts_file, read_counts
from qswm_hybrid.data.npz import read_arrays
from qswm_hybrid.data.spaces import Composite
from qswm_hybrid.data.tables import TableOptions, Template, to_trajectories
from qswm_hybrid.data.trajectories import Trajectories
from qswm_hybrid.envs import memory, processes, spins
from qswm_hybrid.envs.collect import KEYS, Policy, collect_named
from qswm_hybrid.envs.eca import eca
from qswm_hybrid.envs.life import life
from qswm_hybrid.envs.names import keys_of
from qswm_hybrid.envs.oscillator import oscillator
from qswm_hybrid.support.errors import QSWMError, unknown
from qswm_hybrid.support.settings import parse_settings


class Task(NamedTuple):
    """A generator, whose keyword arguments are the task's keys and arrive as text, and a line about it.

    A task that is an env has `collect_named` for its generator, and the env's keys.
    """

    generator: Callable[..., Trajectories]
    description: str


_WORLDS = {
    "key-door": "A partly observed grid with a key, a door and a goal",
    "machine": "A random finite-state machine",
    "tic-tac-toe": "Tic-tac-toe against a random player",
    "registers": "A register machine whose instructions are the actions",
    "particles": "A chain of particles with a conserved energy",
    "qubit": "Steering a damped qubit, seen through shots",
    "bell": "Preparing a Bell pair with noisy gates, seen through shots",
}
_SPINS = "sites, dt, damping, shots, episodes, steps, seed"

TASKS = {
    "eca": Task(eca, "Elementary cellular automaton on a ring (rule, cells, steps, episodes, density, seed)"),
    "life": Task(life, "Conway's Life on a torus (size, steps, episodes, density, seed)"),
    "clock": Task(processes.clock, "The probability clock: one qubit, but no finite HMM (episodes, steps, seed)"),
    "four-symbol": Task(processes.four_symbol, "A qubit measured along Z or X at random (episodes, steps, seed)"),
    "six-symbol": Task(processes.six_symbol, "A qubit measured along Z, X or Y at random (episodes, steps, seed)"),
    "hmm": Task(processes.random_hmm, "A random hidden Markov model (states, symbols, model, episodes, steps, seed)"),
    "tiger": Task(processes.tiger, "The tiger POMDP under random actions (episodes, steps, seed)"),
    "recall": Task(memory.recall, "Recall a cue when asked, after a delay (delay, cues, episodes, seed)"),
    "permutations": Task(memory.permutations, "Follow five shuffled items (moves, test_moves, episodes, seed)"),
    "peres-mermin": Task(memory.peres_mermin, "Two qubits under nine measurements (episodes, steps, seed)"),
    "oscillator": Task(oscillator, "A driven Duffing oscillator (stiffening, noise, missing, episodes, steps, seed)"),
    "ising": Task(partial(spins.chain, "ising"), f"Transverse-field Ising chain (coupling, field, {_SPINS})"),
    "heisenberg": Task(partial(spins.chain, "heisenberg"), f"Heisenberg chain in a field (coupling, field, {_SPINS})"),
    "circuit": Task(spins.circuit, f"Qubits whose actions are H, T and CNOT gates ({_SPINS})"),
    **{name: Task(collect_named, f"{line} ({', '.join([*keys_of(name), *KEYS])})") for name, line in _WORLDS.items()},
    "gym": Task(collect_named, f"Any Gymnasium env, as in gym:Pendulum-v1:g=9 (its own settings, {', '.join(KEYS)})"),
}

# A name has two letters or more, so that a Windows drive isn't one. Only an env's id may hold a slash.
_TASK = re.compile(r"(\w[\w-]+)(?::((?<=^gym:).*|[^/\\]*))?")


def keys_of_task(source: str) -> list[str]:
    """The keys of a built-in task. A file has none."""
    task = TASKS.get(source.partition(":")[0])
    if task and task.generator is collect_named:
        return [*keys_of(source), *KEYS]
    return list(inspect.signature(task.generator).parameters) if task else []


def load_data(
    source: str | os.PathLike[str] | pd.DataFrame,
    *,
    observations: Sequence[str] | None = None,
    actions: Sequence[str] | None = None,
    rewards: str | None = None,
    episode: str | None = None,
    time: str | None = None,
    categorical: Sequence[str] | None = None,
    decimal: Literal[".", ","] | None = None,
    like: Template | None = None,
    policy: Policy | None = None,
) -> Trajectories | Counts:
    """Generate a task (`name:key=value,...`), or read arrays (.npz, .npy) or a table (CSV, .xlsx, .parquet, DataFrame).

    `gym:Pendulum-v1` collects episodes from any Gymnasium env. There and in the built-in worlds, actions are random,
    or those of `policy(observations, actions)`, which is given the episode so far.

    A file of circuits and their outcome counts, in pyGSTi's text format, is known by its content and gives `Counts`.

    A table has one step a row. `observations`, `actions`, `rewards`, `episode` and `time` name its columns,
    `categorical` lists those whose numbers are codes, and `decimal` settles numbers such as 1,234. With `like`, a
    fitted model or its training data, the file is read with the same columns, category codes and spaces.

    >>> len(load_data("eca:rule=110,episodes=8").observations)
    8
    """
    options = TableOptions(
        observations=observations,
        actions=actions,
        rewards=rewards,
        episode=episode,
        time=time,
        categorical=categorical,
        decimal=decimal,
    )
    task = _TASK.fullmatch(source) if isinstance(source, str) else None
    if policy is not None and not (task and task[1] in TASKS and TASKS[task[1]].generator is collect_named):
        raise QSWMError(f"policy applies only to gym:ID and to the worlds {', '.join(_WORLDS)}.")
    if isinstance(source, pd.DataFrame):
        return to_trajectories(from_frame(source), options, like, "data")
    if not isinstance(source, str | os.PathLike):
        raise QSWMError(
            f"source must be a task, a path or a DataFrame, and is a {type(source).__name__}. "
            "Pass arrays to Trajectories."
        )
    if task and (task[1] in TASKS or not os.path.exists(source)):
        _refuse_table_options(options, task[0])
        return _generate(task[0], task[1], task[2] or "", policy)
    path = Path(source).expanduser()
    try:
        return _read(path, options, like)
    except FileNotFoundError:
        raise QSWMError(f"The file {path} doesn't exist.") from None
    except OSError as error:
        raise QSWMError(f"Can't read {path}: {error.strerror or error}.") from None
    except QSWMError as error:
        raise QSWMError(f"{path.name}: {error}") from None


def _refuse_table_options(options: TableOptions, name: str) -> None:
    if given := [option for option, value in options if value]:
        raise QSWMError(f"{given[0]} applies to a table with named columns, and {name} isn't one.")


def _generate(source: str, name: str, settings: str, policy: Policy | None) -> Trajectories:
    if name not in TASKS:
        raise QSWMError(f"No file is named {source!r}. {unknown('task', name, TASKS)}")
    generator = TASKS[name].generator
    data = generator(source, policy) if generator is collect_named else generator(**parse_settings(settings, source))
    data.name = source
    return data


def _other_size(episodes: Sequence[np.ndarray], like: Template) -> bool:
    shape = like.observation_space.shape if like.observation_space is not None else None
    if shape is None or isinstance(episodes, dict):
        return False
    given = episodes[0].shape[1:] if np.iterable(episodes) and len(episodes) else ()
    return len(given) == len(shape) and given != shape


def _read(path: Path, options: TableOptions, like: Template | None) -> Trajectories | Counts:
    if is_counts_file(path):
        _refuse_table_options(options, "a file of counts")
        return read_counts(path)
    if path.suffix.lower() not in (".npz", ".npy"):
        if like is not None and any(
            isinstance(each, Composite) for each in (like.observation_space, like.action_space)
        ):
            raise QSWMError("Dict and Tuple spaces are read from .npz, with arrays such as observations.speed.")
        return to_trajectories(read_cells(path, options.names(like)), options, like, path.name)
    _refuse_table_options(options, "a file of arrays")
    arrays = read_arrays(path)
    if like is not None:
        if not _other_size(arrays["observations"], like):  # only a model knows whether it runs on another lattice
            arrays["observation_space"] = like.observation_space
        arrays["action_space"] = like.action_space if "actions" in arrays else None
    return Trajectories(**arrays, name=path.name)
