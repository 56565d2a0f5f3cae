"""From a built-in task's name, a file or a DataFrame to data."""

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import pandas as pd

from qswm_hybrid.data.cells import from_frame, read_cells
from qswm_hybrid.data.counts import Counts
from qswm_hybrid.data.counts_file import is_counts_file, read_counts
from qswm_hybrid.data.npz import read_arrays
from qswm_hybrid.data.tables import TableOptions, Template, to_trajectories
from qswm_hybrid.data.trajectories import Trajectories
from qswm_hybrid.envs import processes
from qswm_hybrid.envs.eca import eca
from qswm_hybrid.errors import QSWMError, unknown


class Task(NamedTuple):
    """A generator, whose keyword arguments are the task's keys and arrive as text, and a line about it."""

    generator: Callable[..., Trajectories]
    description: str


TASKS = {
    "eca": Task(eca, "Elementary cellular automaton on a ring (rule, cells, steps, episodes, density, seed)"),
    "clock": Task(processes.clock, "The probability clock: one qubit, but no finite HMM (episodes, steps, seed)"),
    "four-symbol": Task(processes.four_symbol, "A qubit measured along Z or X at random (episodes, steps, seed)"),
    "six-symbol": Task(processes.six_symbol, "A qubit measured along Z, X or Y at random (episodes, steps, seed)"),
    "hmm": Task(processes.random_hmm, "A random hidden Markov model (states, symbols, model, episodes, steps, seed)"),
    "tiger": Task(processes.tiger, "The tiger POMDP under random actions (episodes, steps, seed)"),
}

# A name has two letters or more, so that a Windows drive isn't one.
_TASK = re.compile(r"(\w[\w-]+)(?::([^/\\]*))?")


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
) -> Trajectories | Counts:
    """Generate a task (`name:key=value,...`), or read arrays (.npz, .npy) or a table (CSV, .xlsx, .parquet, DataFrame).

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
    if isinstance(source, pd.DataFrame):
        return to_trajectories(from_frame(source), options, like, "data")
    if not isinstance(source, str | os.PathLike):
        raise QSWMError(
            f"source must be a task, a path or a DataFrame, and is a {type(source).__name__}. "
            "Pass arrays to Trajectories."
        )
    task = _TASK.fullmatch(source) if isinstance(source, str) else None
    if task and (task[1] in TASKS or not os.path.exists(source)):
        _refuse_table_options(options, task[0])
        return _generate(task[0], task[1], task[2] or "")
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


def _generate(source: str, name: str, settings: str) -> Trajectories:
    if name not in TASKS:
        raise QSWMError(f"No file is named {source!r}. {unknown('task', name, TASKS)}")
    values = {}
    for pair in filter(str.strip, settings.split(",")):
        key, equals, value = map(str.strip, pair.partition("="))
        if not equals:
            raise QSWMError(f"A task's settings are written key=value, and {source!r} has {pair!r}.")
        if key in values:
            raise QSWMError(f"{source!r} sets {key} twice.")
        values[key] = value
    data = TASKS[name].generator(**values)
    data.name = source
    return data


def _read(path: Path, options: TableOptions, like: Template | None) -> Trajectories | Counts:
    if is_counts_file(path):
        _refuse_table_options(options, "a file of counts")
        return read_counts(path)
    if path.suffix.lower() not in (".npz", ".npy"):
        return to_trajectories(read_cells(path, options.names(like)), options, like, path.name)
    _refuse_table_options(options, "a file of arrays")
    arrays = read_arrays(path)
    if like is not None:
        arrays["observation_space"] = like.observation_space
        arrays["action_space"] = like.action_space if "actions" in arrays else None
    return Trajectories(**arrays, name=path.name)
