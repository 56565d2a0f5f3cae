"""From a built-in task's name, a file or a DataFrame to data."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch

from qswm_hybrid.data import Data
from qswm_hybrid.data.lab.counts_file import is_counts_file, read_counts
from qswm_hybrid.data.lab.pulses import Pulses
from qswm_hybrid.data.lab.records import Records, holds_records
from qswm_hybrid.data.npz import bare_array, read_arrays
from qswm_hybrid.data.tables.files.cells import from_frame, read_cells
from qswm_hybrid.data.tables.files.grid import Table
from qswm_hybrid.data.tables.future_actions import to_actions
from qswm_hybrid.data.tables.reading import to_trajectories
from qswm_hybrid.data.tables.templates import TableOptions, Template
from qswm_hybrid.data.trajectories import Trajectories
from qswm_hybrid.envs.collect import Policy
from qswm_hybrid.support.errors import QSWMError, located
from qswm_hybrid.tasks.builtin import TASKS, generate, require_env

Names = str | int | Sequence[str | int]
"""A column or several, by name or, in a table without a header, by position from 0."""


_ARRAYS = (".npz", ".npy")


# A name has two letters or more, so that a Windows drive isn't one. Only an env's id may hold a
# slash.
_TASK = re.compile(r"(\w[\w-]+)(?::((?<=^gym:).*|[^/\\]*))?")


def load_data(
    source: str | os.PathLike[str] | pd.DataFrame | pd.Series,
    *,
    observations: Names | None = None,
    actions: Names | None = None,
    known: Names | None = None,
    rewards: str | int | None = None,
    episode: Names | None = None,
    time: Names | None = None,
    categorical: Names | None = None,
    missing: str | float | Sequence[str | float] | None = None,
    decimal: Literal[".", ","] | None = None,
    dayfirst: bool | None = None,
    encoding: str | None = None,
    like: Template | None = None,
    policy: Policy | None = None,
    pulses: str | os.PathLike[str] | pd.DataFrame | None = None,
) -> Data:
    """Generate a task (`name:key=value,...`), or read arrays (.npz, .npy) or a table, from a file
    or from pandas.

    `gym:Pendulum-v1` collects episodes from any Gymnasium env. There and in the built-in worlds,
    actions are random, or those of `policy(observations, actions)`, which is given the episode so
    far.

    A file of circuits and their outcome counts, in pyGSTi's text format, is known by its content
    and gives `Counts`. A table with the columns `prepare` and `observable` gives `Records`.

    A table has one step a row. It is text, perhaps compressed, or .xlsx, .parquet or .mat. Its time
    and its series are found by what the columns hold, and the result's `repr` says what was read.

    Args:
        source: a task, a path, a DataFrame or a Series.
        observations: the columns to forecast; by default all that have no other role.
        actions: inputs that are taken after their row's observation.
        known: inputs that stand in the row that they help to forecast, such as that day's price.
        rewards: the column of rewards.
        episode: the columns that tell series apart, or "" for one series.
        time: the columns that give the time, or "" for the file's order.
        categorical: columns whose numbers are codes.
        missing: the file's own marks for a missing value, such as -999, or "" to say that it has
            none.
        decimal: settles numbers such as 1,234.
        dayfirst: settles dates such as 01/02/2024.
        encoding: that of a text file; by default UTF-8.
        like: a fitted model or its training data, whose columns, choices, category codes and spaces
            the file shares.
        policy: for an env, what acts in it.
        pulses: for records, the table of the waveforms that their column `pulse` names.

    >>> len(load_data("eca:rule=110,episodes=8").observations)
    8
    """
    given: dict[str, Any] = {
        "observations": observations,
        "actions": actions,
        "known": known,
        "rewards": rewards,
        "episode": episode,
        "time": time,
        "categorical": categorical,
        "missing": missing,
        "decimal": decimal,
        "dayfirst": dayfirst,
        "encoding": encoding,
    }
    options = TableOptions(**given)
    task = _TASK.fullmatch(source) if isinstance(source, str) else None
    if policy is not None:
        require_env(task[1] if task else None)
    if pulses is not None:
        with _table_of(pulses, "pulses", options) as (table, _):
            waveforms = Pulses(table, options.decimal)
        with _table_of(source, "data", options) as (table, name):
            return _from_table(table, options, like, name, waveforms)
    if isinstance(source, pd.DataFrame | pd.Series):
        return _from_table(from_frame(source), options, like, "data")
    if not isinstance(source, str | os.PathLike):
        raise QSWMError(
            "source must be a task, a path, a DataFrame or a Series, and is a "
            f"{type(source).__name__}. Pass arrays to Trajectories."
        )
    if task and (task[1] in TASKS or not os.path.exists(source)):
        _refuse_table_options(options, task[0])
        return generate(task[0], task[1], task[2] or "", policy)
    with _reading(source) as path:
        return _read(path, options, like)


@contextmanager
def _table_of(source: object, name: str, options: TableOptions) -> Iterator[tuple[Table, str]]:
    """The table in a file or a DataFrame, and its name, which is put before any mistake."""
    if isinstance(source, pd.DataFrame):
        with located(name):
            yield from_frame(source), name
    elif isinstance(source, str | os.PathLike):
        with _reading(source) as path:
            yield read_cells(path, (), options.encoding, options.decimal), path.name
    else:
        raise QSWMError(f"With pulses, {name} must be a path or a DataFrame.")


def load_actions(source: Path | pd.DataFrame | pd.Series, like: Template) -> torch.Tensor:
    """Future actions, (sequences, steps, ...), from a table that has the action columns of `like`,
    or from an array.
    """
    if like.action_space is None:
        raise QSWMError("The model was trained without actions, so it takes no future actions.")
    if not isinstance(source, Path):
        return to_actions(from_frame(source), like)
    options = TableOptions().after(like)
    with _reading(source) as path:
        if path.suffix.lower() not in _ARRAYS:
            return to_actions(
                read_cells(path, options.names, options.encoding, options.decimal), like
            )
        plan = Trajectories(read_arrays(path)["observations"], observation_space=like.action_space)
        if len(plan) > 1:
            raise QSWMError(
                f"Future actions must be one sequence, and these are {len(plan)} episodes."
            )
        return plan.flat_observations[None]


@contextmanager
def _reading(source: str | os.PathLike[str]) -> Iterator[Path]:
    """The path of a file, which is named in whatever goes wrong."""
    path = Path(source).expanduser()
    try:
        with located(path.name):
            yield path
    except FileNotFoundError:
        raise QSWMError(f"The file {path} doesn't exist.") from None
    except OSError as error:
        raise QSWMError(f"Can't read {path}: {error.strerror or error}.") from None


def _refuse_table_options(options: TableOptions, name: str) -> None:
    if given := [option for option, value in options if value]:
        raise QSWMError(f"{given[0]} applies to a table with named columns, and {name} isn't one.")


def _other_size(episodes: Sequence[np.ndarray], like: Template) -> bool:
    shape = like.observation_space.shape if like.observation_space is not None else None
    if shape is None or isinstance(episodes, dict):
        return False
    given = episodes[0].shape[1:] if np.iterable(episodes) and len(episodes) else ()
    return len(given) == len(shape) and given != shape


def _read(path: Path, options: TableOptions, like: Template | None) -> Data:
    if is_counts_file(path):
        _refuse_table_options(options, "a file of counts")
        return read_counts(path)
    if path.suffix.lower() in _ARRAYS:
        return _read_arrays(path, options, like)
    chosen = options.after(like)
    table = read_cells(path, chosen.names, chosen.encoding, chosen.decimal)
    return _from_table(table, options, like, path.name)


def _from_table(
    table: Table,
    options: TableOptions,
    like: Template | None,
    name: str,
    pulses: Pulses | None = None,
) -> Trajectories | Records:
    is_series = options.observations or getattr(like, "columns", None) or not holds_records(table)
    if is_series and pulses is None:
        return to_trajectories(table, options, like, name)
    if given := [key for key, value in options if value and key not in ("decimal", "encoding")]:
        raise QSWMError(
            f"The columns of records have fixed names and meanings, so {given[0]} can't apply."
        )
    return Records(table, pulses=pulses, name=name, decimal=options.decimal)


def _read_arrays(path: Path, options: TableOptions, like: Template | None) -> Trajectories:
    bare = path.suffix.lower() == ".npy"
    symbols = bare and options.categorical == ("observations",)
    _refuse_table_options(
        options.model_copy(update={"categorical": None}) if symbols else options, "a file of arrays"
    )
    arrays = read_arrays(path)
    notes: list[str] = []
    if bare:
        arrays["observations"], notes = bare_array(
            arrays["observations"],
            one_record=options.episode == (),
            symbols=symbols or like is not None,
        )
    if like is not None:
        # only a model knows whether it runs on another lattice
        if not _other_size(arrays["observations"], like):
            arrays["observation_space"] = like.observation_space
        arrays["action_space"] = like.action_space if "actions" in arrays else None
    data = Trajectories(**arrays, name=path.name)
    data.notes = tuple(notes)
    return data
