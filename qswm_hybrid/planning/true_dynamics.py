"""The same search on a world's exact rules and true state: what a perfect model would give a
planner.
"""

from typing import Any

import gymnasium
import numpy as np
import torch
from torch import Tensor

from qswm_hybrid.envs.gym.episodes import derived_seed
from qswm_hybrid.envs.world import world_of
from qswm_hybrid.planning.search import Search, SearchSettings
from qswm_hybrid.support.errors import QSWMError


class TruePlanner:
    """A reference to score planners against.

    It sees hidden variables and rewards without noise, and has no value head.

    So that it sees as far as it can, its discount is slight. Where the rules are random, each
    candidate is scored on one draw. `settings` are those of `SearchSettings`.
    """

    def __init__(
        self, env: gymnasium.Env, horizon: int = 15, *, discount: float = 0.99, **settings: Any
    ) -> None:
        world = world_of(env)
        if world is None:
            raise QSWMError(
                f"The exact rules of {env.unwrapped} aren't known, so there is no true-dynamics "
                "planner."
            )
        self.world, self.discount = world, discount
        self.search = Search(env.action_space, SearchSettings(horizon=horizon, **settings))
        self.rng = np.random.default_rng(derived_seed(self.search.settings.seed, "imagining"))

    def plan(self, states: np.ndarray) -> Tensor:
        """The best plan found from each state, of shape (episodes, horizon, ...)."""
        return self.search.decide(
            lambda rows, plans: self._returns(states[rows.numpy()], plans), len(states)
        )

    def _returns(self, states: np.ndarray, plans: Tensor) -> Tensor:
        states = states.repeat(plans.shape[1], 0)
        total, weight = np.zeros(len(states)), np.ones(len(states))
        for actions in plans.flatten(0, 1).transpose(0, 1).numpy():
            states, rewards, terminated = self.world.expected(states, actions, self.rng)
            total += weight * rewards
            weight *= self.discount * ~terminated
        return torch.from_numpy(total).reshape(plans.shape[:2])
