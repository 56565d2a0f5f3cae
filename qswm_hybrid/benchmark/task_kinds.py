"""From data to the kind of task that it makes."""

from typing import Any

from qswm_hybrid.benchmark.counts_task import CountsTask
from qswm_hybrid.benchmark.forecast_task import ForecastTask
from qswm_hybrid.benchmark.runs import Task
from qswm_hybrid.benchmark.specs import Source
from qswm_hybrid.benchmark.world_task import WorldTask
from qswm_hybrid.data import Counts, Trajectories
from qswm_hybrid.data.tables import Row, Template
from qswm_hybrid.errors import QSWMError
from qswm_hybrid.tasks import load_data


def kind_of(data: Trajectories | Counts) -> type[Task]:
    if isinstance(data, Counts):
        return CountsTask
    return WorldTask if data.env and data.flat_actions is not None and data.flat_rewards is not None else ForecastTask


def template_of(data: Trajectories | Counts | None, *, local: bool) -> Template | None:
    """How to read a file like `data`. For `local` models, which have a radius, a table may have other cells."""
    if not isinstance(data, Trajectories):
        return None
    return Row(data.columns, data.observation_space, data.action_space) if local else data


def loaded(
    source: Source, like: Trajectories | Counts | None = None, *, local: bool = False, **columns: Any
) -> Trajectories | Counts:
    """The data in `source`. With `like`, it is of the same kind, and its numbers mean the same."""
    template = template_of(like, local=local)
    data = source if isinstance(source, Trajectories | Counts) else load_data(source, like=template, **columns)
    if like is not None and kind_of(data).holds != kind_of(like).holds:
        raise QSWMError(f"{data.name} holds {kind_of(data).holds}, and {like.name} holds {kind_of(like).holds}.")
    return data
