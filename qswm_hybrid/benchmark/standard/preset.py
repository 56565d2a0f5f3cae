"""From suite.toml, and a folder of recorded data, to experiments."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from qswm_hybrid.benchmark.analysis.sequential import FIRST_LOOK
from qswm_hybrid.benchmark.ingredients import INGREDIENTS, NO_STEP
from qswm_hybrid.benchmark.running.experiment import Experiment
from qswm_hybrid.benchmark.running.experiment_file import plan_experiment, read_packaged
from qswm_hybrid.benchmark.running.specs import CONTROL, Models, ModelSpec, with_values
from qswm_hybrid.data import Trajectories
from qswm_hybrid.support.errors import QSWMError, unknown
from qswm_hybrid.tasks.loading import load_data

NOISY = "noisy hybrid"
# The controls that an ingredient's credit rests on. The others would double the time.
_CONTROLS = (NO_STEP, *(label for labels in INGREDIENTS.values() for label in labels))
# A task's keys that an experiment file doesn't have.
_OWN_KEYS = ("about", "task", "families", "rivals", "files", "source", "noisy", "processor")


@dataclass(frozen=True)
class Sweep:
    """An experiment that the report draws against a setting of its models or of its task."""

    name: str
    about: str
    experiment: Experiment


@dataclass(frozen=True)
class Entry:
    """One task of the map.

    Attributes:
        experiment: all the runs that the task may need. Its number of seeds is a cell's budget.
        columns: the model that stands in each column of the map.
        rivals: the classical models that are trained.
        notes: on the user's models that can't take this task.
    """

    name: str
    about: str
    experiment: Experiment
    columns: dict[str, str]
    rivals: list[str]
    notes: list[str]

    def controlled(self, rows: pd.DataFrame) -> tuple[pd.DataFrame, list[tuple[str, str]]]:
        """The scores of the seeds that controls are given, and the pairs (model, control)."""
        pairs = [(row.control_of, row.name) for row in self.experiment.models if row.control_of]
        return rows[rows["seed"] < FIRST_LOOK], pairs


@dataclass(frozen=True)
class Plan:
    """The map's tasks, the sweeps, the noisy hybrid's settings, and notes on missing files."""

    entries: list[Entry]
    sweeps: list[Sweep]
    device: dict[str, Any]
    absent: list[str]

    @property
    def notes(self) -> list[str]:
        """The notes on all that is left out."""
        return [*self.absent, *(note for entry in self.entries for note in entry.notes)]


def read_preset(
    quick: bool = False, tasks: Sequence[str] | None = None, seeds: int | None = None
) -> dict[str, Any]:
    """The contents of suite.toml, cut down as these arguments of `suite` say."""
    preset = read_packaged("standard", "suite.toml")
    known, changes = preset["tasks"], preset["quick"]["tasks"] if quick else {}
    usual = [name for name in known if not quick or name in changes or "files" in known[name]]
    kept = usual if tasks is None else _chosen(tasks, known)
    shared = {"seeds": preset["quick"]["seeds"], "noisy": False} if quick else {}
    if seeds is not None:
        shared["seeds"] = seeds
    preset["tasks"] = {name: known[name] | changes.get(name, {}) | shared for name in kept}
    preset["required"] = tasks is not None
    if quick or tasks is not None:
        preset["sweeps"] = {}
    return preset


def _chosen(asked: Sequence[str], known: Collection[str]) -> list[str]:
    """The tasks that were asked for, in the preset's order, whatever their case or punctuation."""
    asked = [asked] if isinstance(asked, str) else asked
    if not isinstance(asked, Sequence) or not asked:
        raise QSWMError(f"tasks must list one or more of {', '.join(known)}.")
    for name in asked:
        if _plain(name) not in map(_plain, known):
            raise unknown("task of the suite,", name, known)
    return [name for name in known if _plain(name) in map(_plain, asked)]


def _plain(name: object) -> str:
    return "".join(filter(str.isalnum, str(name).lower()))


def _files_under(folder: Path) -> dict[str, Path]:
    """The files under `folder` by their lower-case names. Of several, the shallowest is taken."""
    if not folder.is_dir():
        raise QSWMError(f"There is no folder {folder}. Give the one that holds the recorded data.")
    paths = sorted(folder.rglob("*"), key=lambda path: (len(path.parts), path), reverse=True)
    return {path.name.lower(): path for path in paths if path.is_file()}


def _usable(path: Path, name: str, task: dict[str, Any]) -> str:
    """The path as text. A file with the name that a task wants, but other data, is refused."""
    try:
        data = load_data(path, **{key: x for key, x in task["task"].items() if key != "test"})
        if task.get("processor") and isinstance(data, Trajectories):
            raise QSWMError("It holds neither counts nor lab records.")
    except QSWMError as error:
        remedy = f"Move it out of the folder, or get it again from {task['source']}."
        raise QSWMError(f"{path} can't serve the task {name!r}. {error} {remedy}") from None
    return str(path)


def plan(preset: dict[str, Any], data: Path | None, models: Models, **placement: Any) -> Plan:
    """Plan the built-in tasks and those of the files under `data`, with `models` added to each."""
    found = {} if data is None else _files_under(data)
    entries, absent = [], []
    for name, task in preset["tasks"].items():
        files = task.get("files", [])
        lacking = " and ".join(file for file in files if file not in found)
        if not lacking:
            paths = [_usable(found[file], name, task) for file in files]
            entries.append(_entry(name, task, paths, preset, models, placement))
        elif preset["required"]:
            raise QSWMError(
                f"{name} needs {lacking} in the folder that --data names. See {task['source']}."
            )
        elif data is not None:
            absent.append(f"Left out {name}, for lack of {lacking}. See {task['source']}.")
    for model in map(_name, models):
        if not any(model in entry.columns for entry in entries):
            notes = (note for entry in entries for note in entry.notes)
            raise QSWMError(next(note for note in notes if note.startswith(model)))
    sweeps = [
        Sweep(name, own["about"], plan_experiment(_described(name, own, [], preset), **placement))
        for name, own in preset["sweeps"].items()
    ]
    return Plan(entries, sweeps, preset["device"], absent)


def _name(model: Any) -> str:
    return ModelSpec.parse(model, {}).name


def _described(
    name: str, task: dict[str, Any], paths: list[str], preset: dict[str, Any]
) -> dict[str, Any]:
    """A task or a sweep of the preset, as the contents of an experiment file."""
    source = {"data": task["task"]} if isinstance(task["task"], str) else task["task"]
    source = source | dict(zip(("data", "test"), paths, strict=False)) | {"name": name}
    shared = preset["shared"] | ({} if task.get("processor") else preset["forecasts"])
    own = {key: value for key, value in task.items() if key not in _OWN_KEYS}
    return shared | own | {"tasks": [source]}


def _is_needed(row: ModelSpec, rows: Sequence[ModelSpec]) -> bool:
    """Whether the map uses this row. Of the controls, it uses those that credit an ingredient."""
    if not row.control_of:
        return True
    label = row.name.rpartition(CONTROL)[2]
    if label == "frozen step":  # it shows that a model without `no step` has networks
        return all(each.name != f"{row.control_of}{CONTROL}{NO_STEP}" for each in rows)
    return row.control_of != NOISY and label in _CONTROLS


def _entry(
    name: str,
    task: dict[str, Any],
    paths: list[str],
    preset: dict[str, Any],
    own: Models,
    placement: dict[str, Any],
) -> Entry:
    description, families = _described(name, task, paths, preset), dict(task["families"])
    if task.get("noisy"):
        families[NOISY] = with_values(families["hybrid"], preset["device"] | {"name": NOISY})
    models, notes = [*families.values(), *task["rivals"]], []
    experiment = plan_experiment(description, models=models, **placement)
    for model in own:
        try:
            if _name(model) not in map(_name, models):
                experiment = plan_experiment(description, models=[*models, model], **placement)
                models.append(model)
            families[_name(model)] = model
        except QSWMError as error:
            notes.append(f"{_name(model)} can't take {name}. {error}")
    rows = experiment.lineups[name]
    lineup = tuple(row for row in rows if _is_needed(row, rows))
    columns = {family: _name(model) for family, model in families.items()}
    experiment = replace(experiment, lineups={name: lineup})
    return Entry(name, task["about"], experiment, columns, [*map(_name, task["rivals"])], notes)
