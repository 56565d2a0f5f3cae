"""Forecasts from the end of each recorded series as a table, and the future actions that they are made for."""

from collections.abc import Iterator
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd
import torch
from gymnasium.spaces import Box, Space
from torch import Tensor

from qswm_hybrid.data import Trajectories
from qswm_hybrid.data.packing import leaves
from qswm_hybrid.data.spaces import has_reals, packed_names, parts
from qswm_hybrid.data.timeline import spelled
from qswm_hybrid.model import QSWM
from qswm_hybrid.support.errors import QSWMError

_BOUNDS = {"low": 0.025, "high": 0.975}


class Outlook(NamedTuple):
    """What forecasts start from: an episode for each series, its label, the actions to come, and notes on those."""

    past: Trajectories
    labels: np.ndarray
    horizon: int
    actions: Tensor | None = None
    notes: tuple[str, ...] = ()


def outlook(data: Trajectories, horizon: int | None, plan: Tensor | None = None) -> Outlook:
    """The end of each series in `data`, and its future: a `plan`, the table's own, or the last action held."""
    last = np.arange(len(data)) if data.timeline is None else data.timeline.last_episodes
    labels = last if data.timeline is None else data.timeline.series[last]
    past = data[torch.from_numpy(last)]
    if plan is not None:
        return Outlook(past, labels, horizon or plan.shape[1], plan.expand(len(past), *plan.shape[1:]))
    if past.flat_actions is None:
        return Outlook(past, labels, horizon or 1)
    if past.columns is not None and past.columns.known and (ahead := _rows_ahead(past)).all():
        return _from_rows_ahead(past, labels, horizon or int(ahead.min()), ahead)
    held = None if data.last_actions is None else data.last_actions[last]
    which = "the action in its last row"
    if held is None or held.isnan().any():
        if past.lengths.min() < 2:
            raise QSWMError(
                f"Episode {labels[int(past.lengths.argmin())]} has one observation and no action to hold, so give "
                "--future-actions FILE."
            )
        held = past.flat_actions[(past.lengths - 1).cumsum(0) - 1]
        which = "the action that led to its last observation"
    note = f"Each episode goes on with {which}. Give other actions with --future-actions FILE."
    steps = horizon or 1
    return Outlook(past, labels, steps, held[:, None].expand(-1, steps, *held.shape[1:]), (note,))


def _rows_ahead(data: Trajectories) -> Tensor:
    """How many rows at the end of each episode have inputs and no observation."""
    counts = data.value_counts.split(data.lengths.tolist())
    return torch.stack([(each[1:].flip(0).cumsum(0) == 0).sum() for each in counts])


def _from_rows_ahead(data: Trajectories, labels: np.ndarray, horizon: int, ahead: Tensor) -> Outlook:
    if horizon > ahead.min():
        raise QSWMError(f"horizon={horizon} needs as many rows of known inputs, and there are {int(ahead.min())}.")
    episodes = torch.arange(len(data))
    past = data.pieces(episodes, torch.zeros_like(episodes), data.lengths - ahead)
    coming = data.pieces(episodes, past.lengths - 1, torch.full_like(ahead, horizon + 1))
    actions = cast(Tensor, coming.flat_actions).unflatten(0, (len(data), horizon))
    note = "The last rows have inputs and no observations, so they are the steps to forecast."
    return Outlook(past, labels, horizon, actions, (note,))


def _by_column(forecasts: list[Any], space: Space, order: Tensor, horizon: int) -> Iterator[tuple[np.ndarray, bool]]:
    """Forecasts of groups of episodes as columns of a row a step, and whether each is real-valued."""
    groups = zip(*(leaves(forecast, space, "forecast") for forecast in forecasts), strict=True)
    for part, values in zip(parts(space), groups, strict=True):
        real = isinstance(part.space, Box)
        rows = torch.cat(values).cpu()[order].reshape(len(order) * horizon, -1)
        yield from ((column, real) for column in (rows if real else rows.long()).numpy().T)


def _level(quantiles: Any, index: int) -> Any:
    if isinstance(quantiles, dict):
        return {key: _level(part, index) for key, part in quantiles.items()}
    return tuple(_level(part, index) for part in quantiles) if isinstance(quantiles, tuple) else quantiles[index]


def _free(name: str, taken: list[str]) -> str:
    """A name for one of the table's own columns that no observed column has."""
    return _free(f"{name}_", taken) if name in taken else name


def _times(past: Trajectories, horizon: int, taken: list[str]) -> list[pd.Series]:
    """The column of the times that are forecast, if the table had times."""
    timeline = past.timeline
    if timeline is None or timeline.times is None or timeline.calendar is None or past.columns is None:
        return []
    ends = timeline.times[past.lengths.cumsum(0).numpy() - 1]
    first, *others = (timeline.calendar.following(end, horizon) for end in ends)
    own = past.columns.time
    name = own if isinstance(own, str) and own not in taken else _free("time", taken)
    return [pd.Series(spelled(first.append(others)), name=name)]


def forecast_table(model: QSWM, view: Outlook) -> pd.DataFrame:
    """A row for each series and step ahead: its label, the step, the observations, their 95% intervals and the time."""
    data, horizon, size = view.past, view.horizon, model.history
    if data.lengths.min() < size:
        raise QSWMError(
            f"The model forecasts from {size} observations, and episode {view.labels[int(data.lengths.argmin())]} of "
            f"{data.name} has {int(data.lengths.min())}."
        )
    space = cast(Space, model.observation_space)
    sizes = data.lengths if model.recurrent else torch.full_like(data.lengths, size)
    groups = [(sizes == each).nonzero()[:, 0] for each in sizes.unique()]
    rollouts, quantiles = [], []
    for rows in groups:
        ends = model.conformed(data.pieces(rows, (data.lengths - sizes)[rows], sizes[rows]))
        belief = model.observe(ends.observations, ends.actions)
        future = None if view.actions is None else view.actions[rows]
        rollouts.append(model.rollout(belief, horizon, future))
        if has_reals(space):
            quantiles.append(model.quantiles(belief, list(_BOUNDS.values()), horizon, future))
    order = torch.cat(groups).argsort()
    values, real = zip(*_by_column(rollouts, space, order, horizon), strict=True)

    resized = model.columns and len(model.columns.observations) != len(values)  # a lattice of another size
    columns = data.columns if resized else model.columns
    names = packed_names(columns.observations if columns else (), space)
    names = names or [f"observation_{index}" for index in range(len(values))]
    categories = columns.categories if columns else {}
    episode = data.columns and data.columns.episode
    label = _free(episode if episode and isinstance(episode, str) else "episode", list(names))
    series = [
        pd.Series(view.labels.repeat(horizon), name=label),
        pd.Series(np.tile(np.arange(1, horizon + 1), len(data)), name=_free("step", [*names, label])),
    ]
    for name, column in zip(names, values, strict=True):
        series.append(pd.Series(np.array(categories[name])[column] if name in categories else column, name=name))
    bounds = {
        bound: list(_by_column([_level(each, index) for each in quantiles], space, order, horizon))
        for index, bound in enumerate(_BOUNDS if quantiles else ())
    }
    plainly = sum(real) == 1 and not set(names) & set(_BOUNDS)
    for position in np.flatnonzero(real):
        for bound, found in bounds.items():
            series.append(pd.Series(found[position][0], name=bound if plainly else f"{names[position]}_{bound}"))
    return pd.concat([*series, *_times(data, horizon, [each.name for each in series])], axis=1)
