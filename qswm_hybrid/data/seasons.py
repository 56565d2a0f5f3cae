"""Finding the season of a series."""

from typing import NamedTuple

import numpy as np
from gymnasium.spaces import Box

from qswm_hybrid.data.spaces import parts
from qswm_hybrid.data.trajectories import Trajectories

LONGEST_SEASON = 400
_FAINTEST = 0.2  # calm and wild stretches alone give correlations up to about this
_ROWS = 100_000
_COLUMNS = 16


class Season(NamedTuple):
    """The steps after which a series' changes repeat, and how closely: their correlation at that
    lag.
    """

    steps: int
    strength: float


def find_season(data: Trajectories) -> Season | None:
    """The lag at which the real values' changes are most alike, if that is beyond chance and is met
    three times.

    Lags count only once the correlation has fallen to zero, as any smooth series is like itself a
    moment later.

    >>> import torch
    >>> find_season(Trajectories((torch.arange(100.0) % 7)[None])).steps
    7
    """
    longest = min(LONGEST_SEASON, int(data.lengths.max()) // 3)
    changes = _changes(data, longest)
    if longest < 2 or not changes.shape[1]:
        return None
    alike = np.mean([_autocorrelation(column, longest) for column in changes.T], 0)
    if not (fallen := np.flatnonzero(alike <= 0)).size:
        return None
    later = np.where(np.arange(len(alike)) > fallen[0], alike, 0)
    steps = int(later.argmax())
    # by chance, a multiple of the season may come out a little ahead
    divisors = (each for each in range(2, steps // 2 + 1) if steps % each == 0)
    steps = next((each for each in divisors if later[each] >= 0.9 * later[steps]), steps)
    chance = 4.5 / np.sqrt(np.count_nonzero(changes.any(1)))
    return (
        Season(steps, float(later[steps]))
        if later[steps] > np.clip(chance, _FAINTEST, 0.6)
        else None
    )


def _changes(data: Trajectories, gap: int) -> np.ndarray:
    """Each real column's centred changes, with 0 for those that are unknown, and `gap` zeros
    between episodes.
    """
    rows = data.flat_observations[:_ROWS]
    real = [
        part.of(rows.reshape(len(rows), -1))
        for part in parts(data.observation_space)
        if isinstance(part.space, Box)
    ]
    values = np.concatenate(
        [each.reshape(len(rows), -1)[:, :_COLUMNS].double().numpy() for each in real], 1
    )
    starts = data.offsets.numpy()
    starts = starts[starts < len(rows)]
    changes = np.diff(values, axis=0, prepend=np.nan)
    changes[starts] = np.nan
    changes = np.ma.masked_invalid(changes)
    changes = changes / np.abs(changes).max(0)  # so that no square overflows
    varying = (changes.std(0) > 1e-9 * np.abs(changes).mean(0)).filled(False)
    centred = (changes - changes.mean(0)).filled(0)[:, varying]
    return np.insert(centred, np.repeat(starts[1:1000], gap), 0, axis=0)


def _autocorrelation(changes: np.ndarray, longest: int) -> np.ndarray:
    size = len(changes) + longest  # The padding keeps the end from wrapping round to the start.
    power = np.abs(np.fft.rfft(changes, size)) ** 2
    products = np.fft.irfft(power, size)[: min(longest + 1, len(changes))]
    return products / products[0]
