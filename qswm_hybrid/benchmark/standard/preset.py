"""From suite.toml to experiments."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

from qswm_hybrid.benchmark.ingredients import INGREDIENTS, NO_STEP
from qswm_hybrid.benchmark.running.experiment import Experiment
from qswm_hybrid.benchmark.running.experiment_file import plan_experiment, read_packaged
from qswm_hybrid.benchmark.running.specs import CONTROL, Models, ModelSpec
from qswm_hybrid.benchmark.standard.recorded import find, require_usable
from qswm_hybrid.support.errors import QSWMError, unknown

# The controls that an ingredient's credit rests on. The others would double the time.
_CONTROLS = (NO_STEP, *(label for labels in INGREDIENTS.values() for label in labels))


@dataclass(frozen=True)
class Entry:
    """One task of the suite.

    Attributes:
        columns: the row of the results that stands in each column of the map: a family, or a model
            of the user's.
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
class Sweep:
    """An experiment that the report draws against a setting of its models or of its task."""

    name: str
    about: str
    experiment: Experiment


@dataclass(frozen=True)
class Plan:
    """The suite's tasks, its sweeps, and where to get each file that wasn't found."""

    entries: list[Entry]
    sweeps: list[Sweep]
    absent: list[str]

    @property
    def notes(self) -> list[str]:
        """On all that is left out."""
        return [*self.absent, *(note for entry in self.entries for note in entry.notes)]


def read_preset(
    quick: bool = False, tasks: Sequence[str] | None = None, seeds: int | None = None
) -> dict[str, Any]:
    """The contents of suite.toml, cut down as its `quick` table says, or to `tasks`.

    See `suite` for the arguments.
    """
    preset = read_packaged("standard", "suite.toml")
    known, changes = preset["tasks"], preset["quick"]["tasks"] if quick else {}
    if tasks is None:
        kept = [
            name for name, task in known.items() if not quick or name in changes or "files" in task
        ]
    else:
        kept = _chosen(tasks, known)
    seeds = preset["quick"]["seeds"] if quick and seeds is None else seeds
    shared = {} if seeds is None else {"seeds": seeds}
    preset["tasks"] = {name: known[name] | changes.get(name, {}) | shared for name in kept}
    preset["required"] = tasks is not None
    if quick or tasks is not None:
        preset["sweeps"] = {}
    return preset


def _chosen(asked: Sequence[str], known: Collection[str]) -> list[str]:
    """The tasks that were asked for, in the preset's order.

    Letter case, spaces and punctuation don't count.
    """
    asked = [asked] if isinstance(asked, str) else asked
    if not isinstance(asked, Sequence) or not asked:
        raise QSWMError(f"tasks must list one or more of {', '.join(known)}.")
    for name in asked:
        if _plain(name) not in map(_plain, known):
            raise unknown("task of the suite,", name, known)
    return [name for name in known if _plain(name) in map(_plain, asked)]


def _plain(name: object) -> str:
    return "".join(filter(str.isalnum, str(name).lower()))


def plan(preset: dict[str, Any], data: Path | None, models: Models, **placement: Any) -> Plan:
    """The experiments for the built-in tasks and for the files under `data`, with the user's
    `models` in each.
    """
    wanted = {name: task.get("files", []) for name, task in preset["tasks"].items()}
    found = {} if data is None else find(data, chain(*wanted.values()))
    entries, absent = [], []
    for name, task in preset["tasks"].items():
        if lacking := " and ".join(file for file in wanted[name] if file not in found):
            if preset["required"]:
                raise QSWMError(
                    f"{name} needs {lacking} in the folder that --data names. See {task['source']}."
                )
            if data is not None:
                absent.append(f"Left out {name}, for lack of {lacking}. See {task['source']}.")
            continue
        paths = [found[file] for file in wanted[name]]
        for path in paths:
            require_usable(path, name, task)
        entries.append(_entry(name, task, paths, preset, models, placement))
    for model in models:
        if not any(_name(model) in entry.columns for entry in entries):
            notes = (note for entry in entries for note in entry.notes)
            raise QSWMError(next(note for note in notes if note.startswith(_name(model))))
    sweeps = [
        _sweep(name, preset["forecasts"] | sweep, placement)
        for name, sweep in preset["sweeps"].items()
    ]
    return Plan(entries, sweeps, absent)


def _sweep(name: str, sweep: dict[str, Any], placement: dict[str, Any]) -> Sweep:
    about = sweep.pop("about")
    sweep["tasks"] = [{"name": name, "data": sweep.pop("task")}]
    return Sweep(name, about, plan_experiment(sweep, **placement))


def _name(model: Any) -> str:
    return ModelSpec.parse(model, {}).name


def _entry(
    name: str,
    task: dict[str, Any],
    found: list[Path],
    preset: dict[str, Any],
    own: Models,
    placement: dict[str, Any],
) -> Entry:
    source = {"data": task["task"]} if isinstance(task["task"], str) else task["task"]
    source = source | dict(zip(("data", "test"), map(str, found), strict=False)) | {"name": name}
    described = ("about", "task", "families", "rivals", "files", "source", "noisy", "processor")
    description = preset["shared"] | ({} if task.get("processor") else preset["forecasts"])
    description |= {key: value for key, value in task.items() if key not in described}
    description |= {"tasks": [source]} | (preset["conditions"] if task.get("noisy") else {})
    models = [*task["families"].values(), *task["rivals"]]
    columns = dict(task["families"])
    notes = []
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
    lineup = tuple(
        row for row in rows if not row.control_of or row.name.rpartition(CONTROL)[2] in _CONTROLS
    )
    return Entry(
        name,
        task["about"],
        replace(experiment, lineups={name: lineup}),
        columns,
        task["rivals"],
        notes,
    )
