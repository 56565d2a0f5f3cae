"""From data to the kind of task that it makes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from qswm_hybrid.benchmark.running.runs import Task
from qswm_hybrid.benchmark.running.specs import Source
from qswm_hybrid.benchmark.tasks.counts import CountsTask
from qswm_hybrid.benchmark.tasks.forecast import ForecastTask
from qswm_hybrid.benchmark.tasks.overlap import overlaps
from qswm_hybrid.benchmark.tasks.records import RecordsTask
from qswm_hybrid.benchmark.tasks.world import WorldTask
from qswm_hybrid.data import Counts, Data, Records, Trajectories
from qswm_hybrid.data.tables.templates import Row, Template
from qswm_hybrid.data.tables.time.steps import require_step
from qswm_hybrid.support.errors import QSWMError
from qswm_hybrid.tasks.builtin import keys_of_task
from qswm_hybrid.tasks.loading import load_data


def kind_of(data: Data) -> type[Task]:
    if isinstance(data, Counts):
        return CountsTask
    if isinstance(data, Records):
        return RecordsTask
    return (
        WorldTask
        if data.env and data.flat_actions is not None and data.flat_rewards is not None
        else ForecastTask
    )


def task_of(
    name: str,
    train: Data,
    test: Data | None,
    validation: Data | None,
    shifted: dict[str, Data],
) -> Task:
    """The task for this data, once nothing that is scored is a copy of anything that has a say in
    training.
    """
    task = kind_of(train).of(name, train, test, validation, shifted)
    scored = {"test": test} | {f"shifted ({label})": data for label, data in shifted.items()}
    for role, data in (scored | {"validation": validation}).items():
        if data is not None and overlaps(train, data):
            raise QSWMError(
                f"The {role} data of {name} is its training data, or overlaps it, so its scores "
                "would be too good. Give other columns, another file or another seed, such as "
                "seed=1."
            )
    for role, data in scored.items():
        if validation is not None and data is not None and overlaps(validation, data):
            raise QSWMError(
                f"The validation data of {name} is its {role} data, or overlaps it, and that must "
                "have no say in training. Give other columns, another file or another seed."
            )
    return task


def redrawing(task: Task, source: str, keys: Sequence[str], has_held_out: bool) -> Task:
    """Return the task with its own data for each seed, to which those `keys` are set."""
    if type(task) is not ForecastTask or has_held_out or not keys_of_task(source):
        raise QSWMError(
            "redraw applies to a built-in task of trajectories, without an env and without test, "
            f"validation or shifted data, and {source} is not one."
        )
    redrawn = replace(task, redrawn=(source, tuple(keys)))
    redrawn.for_seed(0)  # which refuses a key that the task lacks or has set
    return redrawn


def template_of(data: Data | None, *, local: bool) -> Template | None:
    """How to read a file like `data`.

    For `local` models, which have a radius, a table may have other cells.
    """
    if not isinstance(data, Trajectories):
        return None
    return Row(data.columns, data.observation_space, data.action_space) if local else data


def loaded(
    source: Source, like: Data | None = None, *, local: bool = False, **columns: Any
) -> Data:
    """The data in `source`. With `like`, it is of the same kind, and its numbers mean the same."""
    template = template_of(like, local=local)
    data = source if isinstance(source, Data) else load_data(source, like=template, **columns)
    if like is not None and kind_of(data).holds != kind_of(like).holds:
        raise QSWMError(
            f"{data.name} holds {kind_of(data).holds}, and {like.name} holds {kind_of(like).holds}."
        )
    if isinstance(like, Trajectories) and isinstance(data, Trajectories):
        require_step(like.columns, data)
    return data
