"""Finding the few values of a series that are far from all their neighbours."""

import copy
from collections import defaultdict

import numpy as np
import pandas as pd
import torch

from qswm_hybrid.data.spaces import is_real
from qswm_hybrid.data.trajectories import Trajectories

_NEIGHBOURS = 5  # values, with the one in question in their middle
_MOST_WILD = 3  # values of a column; what happens more often belongs to the series
_WILD = 8  # times the largest usual jump
_FEWEST_ROWS = 100


def without_wild_values(data: Trajectories) -> tuple[Trajectories, list[str]]:
    """Return the data with each wild value missing, and a note that says where they were.

    A jump is a value's distance from the median of its neighbours. One that is many times larger
    than all but a few others is wild, unless an action just before it was as unusual.

    >>> values = torch.sin(torch.arange(300.0))
    >>> values[70] = 90
    >>> without_wild_values(Trajectories(values[None]))[1]
    ['A value far from all its neighbours was left out as missing: 90 at step 71.']
    """
    values = data.flat_observations
    if not is_real(data.observation_space) or len(values) < _FEWEST_ROWS:
        return data, []
    episodes = np.repeat(np.arange(len(data)), data.lengths.numpy())
    far_out = _far_out_among_present if data.has_gaps else _far_out
    wild = far_out(values, episodes)
    if wild.any() and data.flat_actions is not None:
        kicked = _far_out(data.actions_by_row(), episodes, least=0).any(1)
        wild &= ~np.convolve(kicked, np.ones(_NEIGHBOURS))[: len(wild), None].astype(bool)
    if not wild.any():
        return data, []
    mask = torch.from_numpy(wild).view_as(values)
    cleaned = copy.copy(data)
    cleaned.flat_observations = values.double().masked_fill(mask, torch.nan)
    listed = ", ".join(_described(data, *place) for place in np.argwhere(wild)[:10])
    return cleaned, [f"A value far from all its neighbours was left out as missing: {listed}."]


def _described(data: Trajectories, step: int, element: int) -> str:
    """Name a value by its column and its time, or else by its step among all, counted from 1."""
    values = data.flat_observations[step].flatten()
    names = data.columns.observations if data.columns else ()
    column = f" in {names[element]!r}" if len(names) == len(values) else ""
    times = data.timeline.times if data.timeline else None
    when = f"step {step + 1}" if times is None else f"time {times[step]}"
    return f"{values[element]:g}{column} at {when}"


def _far_out_among_present(values: torch.Tensor, episodes: np.ndarray) -> np.ndarray:
    """Return `_far_out` where a value's neighbours are the nearest ones that aren't missing."""
    values = values.reshape(len(values), -1)
    present = ~values.isnan().cpu().numpy()
    alike = defaultdict(list)
    for column, rows in enumerate(present.T):
        alike[rows.tobytes()].append(column)
    wild = np.zeros_like(present)
    for columns in alike.values():
        if len(rows := present[:, columns[0]].nonzero()[0]) >= _FEWEST_ROWS:
            wild[rows[:, None], columns] = _far_out(values[:, columns][rows], episodes[rows])
    return wild


def _far_out(values: torch.Tensor, episodes: np.ndarray, least: float = 1e-300) -> np.ndarray:
    """Return which values jump wildly. A column whose usual jump is under `least` has none."""
    table = pd.DataFrame(values.double().reshape(len(values), -1).cpu().numpy())
    medians = table.groupby(episodes).rolling(_NEIGHBOURS, min_periods=3, center=True).median()
    jumps = (table - medians.to_numpy()).abs()
    # At the end of an episode a jump is as large as a change, and each wild value makes two
    # changes.
    changes = table.groupby(episodes).diff().abs()
    usual = np.maximum(_largest(jumps, _MOST_WILD + 1), _largest(changes, 2 * _MOST_WILD + 1))
    return ((jumps > _WILD * usual) & (usual >= least)).to_numpy(copy=True)


def _largest(table: pd.DataFrame, rank: int) -> np.ndarray:
    """Return the value of each column that has that `rank`, counted from the largest."""
    return np.partition(table.fillna(0).to_numpy(), -rank, axis=0)[-rank]
