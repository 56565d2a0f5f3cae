"""Elementary cellular automata on a ring, in Wolfram's numbering."""

from typing import Annotated, Any

import gymnasium
import numpy as np
from gymnasium.spaces import Discrete, MultiBinary
from pydantic import Field, NonNegativeInt, PositiveInt

from qswm_hybrid.data.trajectories import Trajectories
from qswm_hybrid.memory import require_memory
from qswm_hybrid.settings import checked

Rule = Annotated[int, Field(ge=0, le=255)]
Probability = Annotated[float, Field(ge=0, le=1)]


def evolve(rows: np.ndarray, rule: int) -> np.ndarray:
    """One step of rings of 0 and 1, (..., cells): x'[i] is bit 4 x[i-1] + 2 x[i] + x[i+1] of `rule`."""
    rows = rows.astype(np.uint8, copy=False)
    neighbourhoods = 4 * np.roll(rows, 1, axis=-1) + 2 * rows + np.roll(rows, -1, axis=-1)
    return (np.uint8(rule) >> neighbourhoods) & 1


@checked
def eca(
    *,
    rule: Rule = 30,
    cells: PositiveInt = 32,
    steps: Annotated[int, Field(ge=2)] = 20,
    episodes: PositiveInt = 5000,
    density: Probability = 0.5,
    seed: NonNegativeInt = 0,
) -> Trajectories:
    """Episodes (episodes, steps, cells) of one rule. Each cell of the first row is 1 with probability `density`."""
    # Per cell: the history, the copies that Trajectories makes to check it, and one float64 draw.
    require_memory(episodes * cells * (5 * steps + 8), "This automaton", "Ask for fewer episodes, steps or cells.")
    history = np.empty((episodes, steps, cells), dtype=bool)
    history[:, 0] = np.random.default_rng(seed).random((episodes, cells)) < density
    for step in range(1, steps):
        history[:, step] = evolve(history[:, step - 1], rule)
    return Trajectories(history, observation_space=MultiBinary(cells), name="eca")


class ECAEnv(gymnasium.Env[np.ndarray, np.int64]):
    """One ring as a Gymnasium env. Its only action lets time pass; there is no reward and no end."""

    @checked
    def __init__(self, *, rule: Rule = 30, cells: PositiveInt = 32, density: Probability = 0.5) -> None:
        self.rule, self.cells, self.density = rule, cells, density
        self.observation_space = MultiBinary(cells)
        self.action_space = Discrete(1)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._row = self.np_random.random(self.cells) < self.density
        return self._row.astype(np.int8), {}

    def step(self, action: np.int64) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self._row = evolve(self._row, self.rule)
        return self._row.astype(np.int8), 0.0, False, False, {}
