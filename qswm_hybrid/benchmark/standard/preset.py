"""From suite.toml to experiments."""

import tomllib
from dataclasses import dataclass, replace
from importlib.resources import files
from pathlib import Path
from typing import Any

from qswm_hybrid.benchmark.experiment import Experiment
from qswm_hybrid.benchmark.experiment_file import plan_experiment
from qswm_hybrid.benchmark.ingredients import INGREDIENTS, NO_STEP
from qswm_hybrid.benchmark.specs import CONTROL, Models, ModelSpec
from qswm_hybrid.support.errors import QSWMError

# The controls that an ingredient's credit rests on. The others would double the time.
_CONTROLS = (NO_STEP, *(label for labels in INGREDIENTS.values() for label in labels))


@dataclass(frozen=True)
class Entry:
    """One task of the suite.

    Attributes:
        columns: the row of the results that stands in each column of the map: a family, or a model of the user's.
        rivals: the rows of the classical models.
        notes: on the user's models that can't take this task.
    """

    name: str
    about: str
    experiment: Experiment
    columns: dict[str, str]
    rivals: list[str]
    notes: list[str]


@dataclass(frozen=True)
class Plan:
    """The suite's tasks, the experiment on the size of the memory, and where to get each file that wasn't found."""

    entries: list[Entry]
    memory: Experiment | None
    absent: list[str]


def read_preset(quick: bool = False) -> dict[str, Any]:
    """The contents of suite.toml, cut down as its `quick` table says if asked."""
    preset = tomllib.loads(files(__package__).joinpath("suite.toml").read_text(encoding="utf-8"))
    if quick:
        changes, fewer = preset["quick"]["tasks"], {"seeds": preset["quick"]["seeds"]}
        kept = {name: task for name, task in preset["tasks"].items() if name in changes or "files" in task}
        preset["tasks"] = {name: task | changes.get(name, {}) | fewer for name, task in kept.items()}
        del preset["memory"]
    return preset


def plan(preset: dict[str, Any], data: Path | None, models: Models, **placement: Any) -> Plan:
    """The experiments for the built-in tasks and for the files under `data`, with the user's `models` in each."""
    if data is not None and not data.is_dir():
        raise QSWMError(f"There is no folder {data}. Give the one that holds the recorded data.")
    entries, absent = [], []
    for name, task in preset["tasks"].items():
        wanted = task.get("files", [])
        found = [path for file in wanted for path in sorted(data.rglob(file))[:1]] if data else []
        if len(found) == len(wanted):
            entries.append(_entry(name, task, found, preset, models, placement))
        elif data is not None:
            absent.append(f"{name} needs {' and '.join(wanted)}, from {task['source']}.")
    for model in models:
        if not any(_name(model) in entry.columns for entry in entries):
            raise QSWMError(next(note for entry in entries for note in entry.notes if note.startswith(_name(model))))
    memory = plan_experiment(preset["forecasts"] | preset["memory"], **placement) if "memory" in preset else None
    return Plan(entries, memory, absent)


def _name(model: Any) -> str:
    return ModelSpec.parse(model, {}).name


def _entry(
    name: str, task: dict[str, Any], found: list[Path], preset: dict[str, Any], own: Models, placement: dict[str, Any]
) -> Entry:
    source = {"data": task["task"]} if isinstance(task["task"], str) else task["task"]
    source = source | dict(zip(("data", "test"), map(str, found), strict=False)) | {"name": name}
    described = ("about", "task", "families", "rivals", "files", "source", "noisy", "processor")
    description = preset["shared"] | ({} if task.get("processor") else preset["forecasts"])
    description |= {key: value for key, value in task.items() if key not in described}
    description |= {"tasks": [source]} | (preset["conditions"] if task.get("noisy") else {})
    models, columns, notes = [*task["families"].values(), *task["rivals"]], dict(task["families"]), []
    experiment = plan_experiment(description, models=models, **placement)
    for model in own:
        try:
            if _name(model) not in map(_name, models):
                experiment = plan_experiment(description, models=[*models, model], **placement)
                models.append(model)
            columns[_name(model)] = _name(model)
        except QSWMError as error:
            notes.append(f"{_name(model)} can't take {name}. {error}")
    rows = experiment.lineups[name]
    lineup = tuple(row for row in rows if not row.control_of or row.name.rpartition(CONTROL)[2] in _CONTROLS)
    return Entry(name, task["about"], replace(experiment, lineups={name: lineup}), columns, task["rivals"], notes)
