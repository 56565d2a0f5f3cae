"""Conway's Life on a torus."""

from typing import Annotated, Any

import gymnasium
import numpy as np
from gymnasium.spaces import Discrete, MultiBinary
from pydantic import Field, NonNegativeInt, PositiveInt

from qswm_hybrid.data.trajectories import Trajectories
from qswm_hybrid.envs.eca import Probability
from qswm_hybrid.memory import require_memory
from qswm_hybrid.settings import checked


def evolve(grids: np.ndarray) -> np.ndarray:
    """One step of grids of 0 and 1, (..., rows, columns): born with 3 live neighbours of 8, surviving with 2 or 3."""
    block = grids.astype(np.uint8)
    for axis in (-2, -1):
        block = block + np.roll(block, 1, axis) + np.roll(block, -1, axis)
    return (block == 3) | ((block == 4) & (grids == 1))  # the 3 x 3 block counts the cell itself


@checked
def life(
    *,
    size: PositiveInt = 16,
    steps: Annotated[int, Field(ge=2)] = 10,
    episodes: PositiveInt = 1000,
    density: Probability = 0.5,
    seed: NonNegativeInt = 0,
) -> Trajectories:
    """Episodes (episodes, steps, size, size). Each cell of the first grid is alive with probability `density`."""
    # Per cell: the history, the copies that Trajectories makes to check it, and one float64 draw.
    require_memory(episodes * size**2 * (5 * steps + 8), "This game", "Ask for fewer episodes or steps, or less size.")
    history = np.empty((episodes, steps, size, size), dtype=bool)
    history[:, 0] = np.random.default_rng(seed).random((episodes, size, size)) < density
    for step in range(1, steps):
        history[:, step] = evolve(history[:, step - 1])
    return Trajectories(history, observation_space=MultiBinary((size, size)), name="life")


class LifeEnv(gymnasium.Env[np.ndarray, np.int64]):
    """One grid as a Gymnasium env. Its only action lets time pass; there is no reward and no end."""

    @checked
    def __init__(self, *, size: PositiveInt = 16, density: Probability = 0.5) -> None:
        self.size, self.density = size, density
        self.observation_space = MultiBinary((size, size))
        self.action_space = Discrete(1)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._grid = self.np_random.random((self.size, self.size)) < self.density
        return self._grid.astype(np.int8), {}

    def step(self, action: np.int64) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self._grid = evolve(self._grid)
        return self._grid.astype(np.int8), 0.0, False, False, {}
