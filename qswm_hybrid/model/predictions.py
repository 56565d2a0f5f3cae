"""Forecasts from the end of each recorded series as a table."""

from collections.abc import Iterator
from typing import Any, cast

import numpy as np
import pandas as pd
import torch
from gymnasium.spaces import Box, Space
from torch import Tensor

from qswm_hybrid.data import Trajectories
from qswm_hybrid.data.packing import leaves, nested
from qswm_hybrid.data.spaces import has_reals, packed_names, parts
from qswm_hybrid.data.tables.time.steps import require_step
from qswm_hybrid.data.tables.time.timeline import spelled
from qswm_hybrid.model import QSWM
from qswm_hybrid.model.forecast_request import ForecastRequest
from qswm_hybrid.support.errors import QSWMError
from qswm_hybrid.support.memory import require_memory

_BOUNDS = {"low": 0.025, "high": 0.975}
_CELL_BYTES = 128  # a number or a time, as a Python object and as text


def _by_column(
    forecasts: list[Any], space: Space, order: Tensor
) -> Iterator[tuple[np.ndarray, bool]]:
    """Join the forecasts of groups of episodes, and yield each column and whether it is real."""
    groups = zip(*(leaves(forecast, space, "forecast") for forecast in forecasts), strict=True)
    for part, values in zip(parts(space), groups, strict=True):
        real = isinstance(part.space, Box)
        steps = torch.cat(values).cpu()[order].flatten(0, 1)
        rows = (steps if real else steps.long()).reshape(len(steps), -1)
        yield from ((column, real) for column in rows.numpy().T)


def _level(quantiles: Any, space: Space, index: int) -> Any:
    return nested((part[index] for part in leaves(quantiles, space, "forecast")), space)


def _free(name: str, taken: list[str]) -> str:
    """A name for one of the table's own columns that no observed column has."""
    return _free(f"{name}_", taken) if name in taken else name


def _times(past: Trajectories, horizon: int, taken: list[str]) -> list[pd.Series]:
    """The column of the times that are forecast, if the table had times."""
    timeline = past.timeline
    if (
        timeline is None
        or timeline.times is None
        or timeline.calendar is None
        or past.columns is None
    ):
        return []
    ends = timeline.times[past.lengths.cumsum(0).numpy() - 1]
    first, *others = (timeline.calendar.following(end, horizon) for end in ends)
    own = past.columns.time
    name = own if isinstance(own, str) and own not in taken else _free("time", taken)
    return [pd.Series(spelled(first.append(others)), name=name)]


def history_lengths(model: QSWM, data: Trajectories) -> Tensor:
    """Count the observations of each episode that a forecast from its end takes in."""
    return data.lengths if model.recurrent else torch.full_like(data.lengths, model.history)


def forecast_table(model: QSWM, request: ForecastRequest) -> pd.DataFrame:
    """Return a row for each series and step ahead.

    It has the series' label, the step, the observations, their 95% intervals and the time.
    """
    data, horizon, size = request.past, request.horizon, model.history
    if data.lengths.min() < size:
        raise QSWMError(
            f"The model forecasts from {size} observations, and series "
            f"{request.labels[int(data.lengths.argmin())]} of {data.name} has "
            f"{int(data.lengths.min())} since its start or its last break. Give more rows, or fill "
            "in the rows and inputs that are missing."
        )
    require_step(model.columns, data)
    # the label, the step, the time and the intervals
    cells = 3 + 3 * data.flat_observations[0].numel()
    require_memory(_CELL_BYTES * cells * len(data) * horizon, "This forecast", "Lower the horizon.")
    space = cast(Space, model.observation_space)
    sizes = history_lengths(model, data)
    groups = [(sizes == each).nonzero()[:, 0] for each in sizes.unique()]
    rollouts, quantiles = [], []
    for rows in groups:
        ends = model.conformed(data.pieces(rows, (data.lengths - sizes)[rows], sizes[rows]))
        belief = model.observe(ends.observations, ends.actions)
        future = None if request.actions is None else request.actions[rows]
        rollouts.append(model.rollout(belief, horizon, future))
        if has_reals(space):
            quantiles.append(model.quantiles(belief, list(_BOUNDS.values()), horizon, future))
    order = torch.cat(groups).argsort()
    values, real = zip(*_by_column(rollouts, space, order), strict=True)

    # a lattice of another size
    resized = model.columns and len(model.columns.observations) != len(values)
    columns = data.columns if resized else model.columns
    names = packed_names(columns.observations if columns else (), space)
    names = names or [f"observation_{index}" for index in range(len(values))]
    categories = columns.categories if columns else {}
    episode = data.columns and data.columns.episode
    label = _free(episode if episode and isinstance(episode, str) else "episode", list(names))
    steps = np.tile(np.arange(1, horizon + 1), len(data))
    series = [
        pd.Series(request.labels.repeat(horizon), name=label),
        pd.Series(steps, name=_free("step", [*names, label])),
    ]
    for name, column in zip(names, values, strict=True):
        shown = np.array(categories[name])[column] if name in categories else column
        series.append(pd.Series(shown, name=name))
    bounds = {
        bound: list(_by_column([_level(each, space, index) for each in quantiles], space, order))
        for index, bound in enumerate(_BOUNDS if quantiles else ())
    }
    plainly = sum(real) == 1 and not set(names) & set(_BOUNDS)
    for position in np.flatnonzero(real):
        for bound, found in bounds.items():
            name = bound if plainly else f"{names[position]}_{bound}"
            series.append(pd.Series(found[position][0], name=name))
    return pd.concat([*series, *_times(data, horizon, [each.name for each in series])], axis=1)
