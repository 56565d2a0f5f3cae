"""An experiment as a TOML file, or as the dict that such a file holds."""

import os
import re
import sys
import tomllib
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field

from qswm_hybrid.benchmark.running.experiment import (
    DEFAULT_TASK,
    Experiment,
    any_radius,
    model_specs,
)
from qswm_hybrid.benchmark.running.runs import Task
from qswm_hybrid.benchmark.running.specs import PLACEMENT, Protocol, grid, require_few, with_values
from qswm_hybrid.benchmark.tasks.choice import loaded, redrawing, task_of
from qswm_hybrid.data import Data, Trajectories
from qswm_hybrid.data.tables.templates import TableOptions
from qswm_hybrid.support.errors import QSWMError, unknown
from qswm_hybrid.support.settings import Settings
from qswm_hybrid.tasks.builtin import TASKS, keys_of_task
from qswm_hybrid.tasks.loading import load_data


class _Contents(Settings):
    """What an experiment holds beside its protocol."""

    tasks: Annotated[list[Any], Field(min_length=1)] = [DEFAULT_TASK]  # noqa: RUF012  pydantic copies defaults
    models: Any = None
    settings: dict[str, Any] = Field(default_factory=dict)
    sweep: dict[str, Any] = Field(default_factory=dict)


class _Data(TableOptions):
    """A built-in task or a file, and its columns."""

    data: str | None = None

    @classmethod
    def read(cls, entry: object) -> Self:
        if not isinstance(entry, str | Mapping):
            raise QSWMError(
                f"Data must be a built-in task, a file's name or a table of keys, not {entry!r}."
            )
        return cls(data=entry) if isinstance(entry, str) else cls(**entry)

    @property
    def columns(self) -> dict[str, Any]:
        return self.model_dump(include=set(TableOptions.model_fields), exclude_none=True)


class _TaskEntry(_Data):
    """An entry of `tasks`.

    `test`, `validation` and the values of `shifted` are each read as `_Data`.
    """

    data: str
    name: str | None = None
    test: Any = None
    validation: Any = None
    shifted: dict[str, Any] = Field(default_factory=dict)
    redraw: tuple[str, ...] = ()
    sweep: dict[str, Any] = Field(default_factory=dict)


def is_experiment_file(source: object) -> bool:
    """Whether `source` is the path of a TOML file."""
    return isinstance(source, str | os.PathLike) and Path(source).suffix.lower() == ".toml"


def read_experiment(path: str | os.PathLike[str], **overrides: Any) -> Experiment:
    """The experiment in a TOML file, whose paths start from its own folder.

    See `plan_experiment` for `overrides`.
    """
    file = Path(path).expanduser()
    try:
        description = tomllib.loads(file.read_text(encoding="utf-8-sig"))
        if not description:
            raise QSWMError(
                'The file is empty. It needs a key at least, such as tasks = ["eca:rule=30"].'
            )
        return plan_experiment(description, folder=file.parent, **overrides)
    except OSError as error:
        raise QSWMError(f"Can't read {file}: {error.strerror or error}.") from None
    except (QSWMError, tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise QSWMError(f"{file.name}: {error}") from None


def read_packaged(preset: str, name: str) -> dict[str, Any]:
    """Read the TOML file of a preset that comes with the library."""
    file = files("qswm_hybrid.benchmark") / preset / name
    return tomllib.loads(file.read_text(encoding="utf-8"))


def plan_experiment(
    description: Mapping[str, Any],
    *,
    folder: Path = Path(),
    backends: Mapping[str, type] | None = None,
    **overrides: Any,
) -> Experiment:
    """The experiment that a dict describes, with the keys of the TOML file.

    Args:
        description: `tasks`, `models`, `settings`, `sweep`, and the options of `Protocol` that bear
            on scores.
        folder: where relative paths start.
        backends: classes for backend names beyond those of `qswm list`.
        **overrides: `models`, any option of `Protocol`, or shared settings, in place of the
            description's.
    """
    known = [
        *_Contents.model_fields,
        *(key for key in Protocol.model_fields if key not in PLACEMENT),
    ]
    for key in description:
        if key not in known:
            raise unknown("key", key, known)
    merged = dict(description)
    if overrides.keys() & {"learning_rate", "learning_rates", "search"}:
        merged = {
            key: value for key, value in merged.items() if key not in ("learning_rates", "search")
        }
    merged |= overrides
    protocol = Protocol(**{key: merged.pop(key) for key in Protocol.model_fields if key in merged})
    contents = _Contents(
        **{key: merged.pop(key) for key in _Contents.model_fields if key in merged}
    )
    entries = [_TaskEntry.read(entry) for entry in contents.tasks]

    task_keys = {key for entry in entries for key in keys_of_task(entry.data)} - {"seed"}
    of_tasks = {key: values for key, values in contents.sweep.items() if key in task_keys}
    sweep = {key: x for key, x in contents.sweep.items() if key not in {*task_keys, *merged}}
    points = [(entry, swept) for entry in entries for swept in _points(entry, of_tasks)]
    require_few(len(points) * protocol.seeds)
    settings = contents.settings | merged
    task = partial(
        _task,
        folder=folder,
        local=any_radius(contents.models, settings, sweep),
        tell=protocol.progress,
    )
    first = task(*points[0])
    models = model_specs(first, contents.models, settings, sweep, backends or {})
    require_few(len(points) * len(models) * protocol.seeds)
    return Experiment.of(
        [first, *(task(*point) for point in points[1:])], models, protocol, search=True
    )


def _open_keys(source: str) -> set[str]:
    return set(keys_of_task(source)) - set(re.findall(r"(\w+)\s*=", source))


def _points(entry: _TaskEntry, shared: dict[str, Any]) -> list[dict[str, Any]]:
    """The values of each task that an entry stands for, under its own and the `shared` sweep."""
    open_keys = _open_keys(entry.data)
    for key in entry.sweep:
        if key not in keys_of_task(entry.data):
            raise unknown(f"key to sweep in {entry.data},", key, keys_of_task(entry.data))
        if key not in open_keys:
            raise QSWMError(f"{entry.data} both sets and sweeps {key}. Do one or the other.")
    return grid({key: values for key, values in shared.items() if key in open_keys} | entry.sweep)


def _task(entry: _TaskEntry, swept: dict[str, Any], folder: Path, local: bool, tell: bool) -> Task:
    def locate(source: str) -> str | Path:
        if source.partition(":")[0] in TASKS:
            return with_values(
                source, {key: swept[key] for key in swept if key in _open_keys(source)}
            )
        path = folder / Path(source).expanduser()
        if not path.suffix and not path.exists():
            raise QSWMError(
                f"No file is named {source!r}. {unknown('task', source.partition(':')[0], TASKS)}"
            )
        return path

    origin = locate(entry.data)
    train = load_data(origin, **entry.columns)
    if tell and isinstance(origin, Path) and isinstance(train, Trajectories):
        print(train, file=sys.stderr)

    def held_out(role: str, given: object) -> Data:
        other = _Data.read(given)
        source = locate(other.data or entry.data)
        data = loaded(source, train, local=local, **other.columns)
        unnamed = (entry.actions and not other.actions) or (entry.known and not other.known)
        if source == origin and other.observations and unnamed:
            raise QSWMError(
                f"The {role} data of {entry.data} is in the training file, so name its actions "
                "and known inputs too."
            )
        return data

    for label in entry.shifted:
        if set(label) & set("@[]"):
            raise QSWMError(
                "A label in shifted goes into metric names, so it can't hold @, [ or ], as "
                f"{label!r} does."
            )
    shifted = {
        label: held_out(f"shifted ({label})", given) for label, given in entry.shifted.items()
    }
    validation = None if entry.validation is None else held_out("validation", entry.validation)
    test = None if entry.test is None else held_out("test", entry.test)
    name = with_values(entry.name, swept) if entry.name else train.name
    task = replace(task_of(name, train, test, validation, shifted), swept=swept)
    has_held_out = bool(entry.test or entry.validation or entry.shifted)
    return redrawing(task, str(origin), entry.redraw, has_held_out) if entry.redraw else task
