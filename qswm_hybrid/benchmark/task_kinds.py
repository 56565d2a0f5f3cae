"""From data to the kind of task that it makes."""

from typing import Any

from qswm_hybrid.benchmark.counts_task import CountsTask
from qswm_hybrid.benchmark.forecast_task import ForecastTask
from qswm_hybrid.benchmark.runs import Task
from qswm_hybrid.benchmark.specs import Source
from qswm_hybrid.data import Counts, Trajectories
from qswm_hybrid.errors import QSWMError
from qswm_hybrid.tasks import load_data


def kind_of(data: Trajectories | Counts) -> type[Task]:
    return CountsTask if isinstance(data, Counts) else ForecastTask


def loaded(source: Source, like: Trajectories | Counts | None = None, **columns: Any) -> Trajectories | Counts:
    """The data in `source`. With `like`, it is of the same kind, and its numbers mean the same."""
    template = like if isinstance(like, Trajectories) else None
    data = source if isinstance(source, Trajectories | Counts) else load_data(source, like=template, **columns)
    if like is not None and kind_of(data) is not kind_of(like):
        raise QSWMError(f"{data.name} holds {kind_of(data).holds}, and {like.name} holds {kind_of(like).holds}.")
    return data
