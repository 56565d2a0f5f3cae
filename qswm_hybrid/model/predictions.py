"""Forecasts from the end of each recorded episode as a table, and the future actions that they are made for."""

from pathlib import Path
from typing import NamedTuple, cast

import numpy as np
import pandas as pd
import torch
from gymnasium.spaces import Box, Space
from torch import Tensor

from qswm_hybrid.data import Columns, Trajectories
from qswm_hybrid.data.cells import read_cells
from qswm_hybrid.data.packing import leaves
from qswm_hybrid.data.spaces import element_names, parts
from qswm_hybrid.data.values import to_codes
from qswm_hybrid.model import QSWM
from qswm_hybrid.support.errors import QSWMError
from qswm_hybrid.tasks.loading import load_data


class _ActionsAlone(NamedTuple):
    """A template that reads actions as if they were observations, and so keeps each episode's last row."""

    columns: Columns | None
    observation_space: Space | None
    action_space: None = None


def _read_actions(source: str | Path, data: Trajectories, **options: str | None) -> Trajectories:
    known = data.columns
    columns = known and Columns(observations=known.actions, categories=known.categories)
    actions = load_data(source, like=_ActionsAlone(columns, data.action_space), **options)  # type: ignore[arg-type]
    if not isinstance(actions, Trajectories):
        raise QSWMError(f"{source} holds counts, not actions.")
    return actions


def planned_actions(path: Path, data: Trajectories, decimal: str | None) -> Tensor:
    """The one sequence of actions in a file, for each episode of `data`."""
    if data.action_space is None:
        raise QSWMError("The model was trained without actions, so it takes no --future-actions.")
    plan = _read_actions(path, data, decimal=decimal)
    if len(plan) > 1:
        raise QSWMError(f"--future-actions must hold one sequence of actions, and {path} has {len(plan)} episodes.")
    return plan.flat_observations.expand(len(data), *plan.flat_observations.shape)


def held_actions(source: str, data: Trajectories, horizon: int, decimal: str | None) -> tuple[Tensor | None, list[str]]:
    """Each episode's last recorded action, `horizon` times over, and notes on which action that is."""
    if data.flat_actions is None:
        return None, []
    notes, last, which = [], None, "the action in its last row"
    if data.columns is not None:
        order = {"episode": data.columns.episode or "", "time": data.columns.time or ""}
        try:
            rows = _read_actions(source, data, decimal=decimal, **order)
            last = rows.flat_observations[rows.lengths.cumsum(0) - 1]
        except QSWMError as error:  # all other rows have been read already, and a last row may leave its action out
            notes.append(f"The last row's action is not used. {error}")
    if last is None:
        if data.lengths.min() < 2:
            episode = _episode_labels(source, data)[int(data.lengths.argmin())]
            problem = f"Episode {episode} has one observation and no action to hold, so give --future-actions FILE."
            raise QSWMError(" ".join([*notes, problem]))
        last, which = data.flat_actions[(data.lengths - 1).cumsum(0) - 1], "the action that led to its last observation"
    notes.append(f"Each episode goes on with {which}. Give other actions with --future-actions FILE.")
    return last[:, None].expand(-1, horizon, *last.shape[1:]), notes


def _episode_labels(source: str, data: Trajectories) -> np.ndarray:
    if data.columns is None or data.columns.episode is None:
        return np.arange(len(data))
    table = read_cells(Path(source).expanduser(), [data.columns.episode, *data.columns.observations])
    return np.array(to_codes(table[data.columns.episode])[1])


def forecast_table(model: QSWM, source: str, data: Trajectories, horizon: int, actions: Tensor | None) -> pd.DataFrame:
    """Forecasts from the end of each episode: its label, the step ahead, and the model's observation columns."""
    size, labels = model.history, _episode_labels(source, data)
    if data.lengths.min() < size:
        raise QSWMError(
            f"The model forecasts from {size} observations, and episode {labels[int(data.lengths.argmin())]} of "
            f"{data.name} has {int(data.lengths.min())}."
        )
    space = cast(Space, model.observation_space)
    sizes = data.lengths if model.recurrent else torch.full_like(data.lengths, size)
    groups, rollouts = [(sizes == each).nonzero()[:, 0] for each in sizes.unique()], []
    for rows in groups:
        ends = data.pieces(rows, (data.lengths - sizes)[rows], sizes[rows])
        future = None if actions is None else actions[rows]
        forecast = model.rollout(ends.observations, horizon, future, ends.actions)
        rollouts.append(leaves(forecast, space, "forecast"))
    values: list[np.ndarray] = []
    for part, forecasts in zip(parts(space), zip(*rollouts, strict=True), strict=True):
        rollout = torch.cat(forecasts).cpu()[torch.cat(groups).argsort()].reshape(len(data) * horizon, -1)
        values.extend((rollout if isinstance(part.space, Box) else rollout.long()).numpy().T)

    resized = model.columns and len(model.columns.observations) != len(values)  # a lattice of another size
    columns = data.columns if resized else model.columns
    numbered = [f"observation_{index}" for index in range(len(values))]
    names = columns.observations if columns else element_names(space) or numbered
    categories = columns.categories if columns else {}
    series = [
        pd.Series(labels.repeat(horizon), name=(data.columns and data.columns.episode) or "episode"),
        pd.Series(np.tile(np.arange(1, horizon + 1), len(data)), name="step"),
    ]
    for name, column in zip(names, values, strict=True):
        series.append(pd.Series(np.array(categories[name])[column] if name in categories else column, name=name))
    return pd.concat(series, axis=1)
