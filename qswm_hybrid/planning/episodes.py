"""Running a planner in the real env, and training its model on what it played."""

import copy
from collections.abc import Iterator
from typing import Any, NamedTuple

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Space
from pydantic import NonNegativeInt, PositiveInt

from qswm_hybrid.data import Columns, Trajectories
from qswm_hybrid.data.spaces import parts
from qswm_hybrid.dynamics.belief import Belief
from qswm_hybrid.envs.gym.copies import UncopyableError, copy_env, remembers
from qswm_hybrid.envs.gym.episodes import Episode, derived_seed, random_actions, run, spaces_of
from qswm_hybrid.envs.gym.rules import time_limit
from qswm_hybrid.envs.world import make_env, state_of
from qswm_hybrid.model import QSWM
from qswm_hybrid.planning.inputs import require_no_known
from qswm_hybrid.planning.planner import Planner
from qswm_hybrid.planning.true_dynamics import TruePlanner
from qswm_hybrid.support.errors import QSWMError
from qswm_hybrid.support.settings import Probability, checked

EVALUATION_SEED = 1_000_000  # far from the seeds that data is collected with


class Episodes(NamedTuple):
    """What happened, and the `info` of each episode's last step."""

    data: Trajectories
    infos: list[dict[str, Any]]

    @property
    def returns(self) -> list[float]:
        """Each episode's sum of rewards."""
        assert self.data.rewards is not None
        return [float(rewards.sum()) for rewards in self.data.rewards]

    @property
    def metrics(self) -> dict[str, float]:
        """The mean `return`, and `success_rate` and `final_fidelity` if the env reports them."""
        metrics = {"return": float(np.mean(self.returns))}
        for key, name in [
            ("success", "success_rate"),
            ("is_success", "success_rate"),
            ("fidelity", "final_fidelity"),
        ]:
            if any(key in info for info in self.infos):
                metrics[name] = float(np.mean([info.get(key, 0) for info in self.infos]))
        return metrics


class _Agent:
    """A planner, and what it believes of the episodes that it plays side by side."""

    def __init__(self, planner: Planner | TruePlanner) -> None:
        self.planner = planner
        self.belief: Belief | None = None
        self.episodes: list[Episode] = []
        planner.search.plan = None

    def decide(self, running: list[Episode]) -> torch.Tensor | None:
        """An action for each episode that has just taken a step or begun, or None while too little
        has been seen.
        """
        kept = torch.tensor([not each.over for each in self.episodes], dtype=torch.bool)
        self.episodes = running
        self.planner.search.keep(kept)
        if isinstance(self.planner, TruePlanner):
            return self.planner.plan(np.stack([state_of(each.env) for each in running]))[:, 0]
        self.belief = self._observed(self.planner.model, kept)
        if self.belief.length < self.planner.least_history:
            return None
        return self.planner.packed_plan(self.belief)[:, 0]

    def _observed(self, model: QSWM, kept: torch.Tensor) -> Belief:
        seen = np.stack([each.observations[-1:] for each in self.episodes])
        if self.belief is None:
            return model.observe(seen)
        taken = np.stack([each.actions[-1:] for each in self.episodes])
        belief = model.built.select(self.belief, kept.nonzero()[:, 0].to(model.device))
        return model.observe(seen, taken, belief=belief)


def _side_by_side(
    planner: Planner | TruePlanner | None,
    envs: list[gymnasium.Env],
    seed: int,
    steps: int,
    explore: float,
) -> list[Episode]:
    """An episode in each env.

    The env, the random actions and the choice to explore have a stream each.
    """
    episodes = [Episode(env, seed + index) for index, env in enumerate(envs)]
    draws = {
        each: random_actions(each.env.action_space, derived_seed(seed + index, "actions"))
        for index, each in enumerate(episodes)
    }
    rng = np.random.default_rng(derived_seed(seed, "exploring"))
    agent = None if planner is None else _Agent(planner)

    def decide(running: list[Episode]) -> list[Any]:
        actions = None if agent is None else agent.decide(running)
        if actions is None:
            return [draws[each]() for each in running]
        planned = zip(running, actions.numpy(), strict=True)
        return [draws[each]() if rng.random() < explore else action for each, action in planned]

    run(episodes, decide, steps)
    return episodes


def _require_own_codes(columns: Columns | None) -> None:
    """A model of a table knows a category by its place among the labels, and an env by a number of
    its own.
    """
    for name, labels in columns.categories.items() if columns else ():
        if labels != tuple(map(str, range(len(labels)))):
            raise QSWMError(
                f"To play in an env, the categories of {name!r} must be the env's own codes 0, 1, "
                f"2, ..., not {', '.join(labels[:20])}. Train on a table that has all of those, "
                "or on arrays with the env's spaces."
            )


def _require_same_parts(model: QSWM, spaces: dict[str, Space]) -> None:
    """Once packed, the values of two spaces with other keys could not be told apart."""
    for name, space in spaces.items():
        own = getattr(model, name)
        if [part.name for part in parts(own)] != [part.name for part in parts(space)]:
            raise QSWMError(
                f"The model's {name} is {own}, so it can't play in an env that has {space}."
            )


@checked
def play(
    planner: Planner | TruePlanner | None,
    env: str | gymnasium.Env,
    *,
    episodes: PositiveInt = 10,
    seed: NonNegativeInt = EVALUATION_SEED,
    steps: PositiveInt = 1000,
    explore: Probability = 0.0,
) -> Episodes:
    """Run episodes side by side in copies of an env, with one batch of decisions for each step.

    An env that can't be copied plays them itself, one after another. One that keeps state across
    resets, such as a generator of its own or a counter, plays them one after another in a single
    copy.

    Args:
        planner: a `Planner`, which sees observations and actions alone; a `TruePlanner`; or None
            for random actions.
        env: an env, or a name such as "Pendulum-v1".
        episodes: how many.
        seed: episode i starts from `reset(seed=seed + i)`.
        steps: where an episode is cut off, if the env has no time limit of its own.
        explore: the probability of a random action in place of the planned one. Actions are also
            random while the history is too short for a model that has not learned from openings.
    """
    env = make_env(env) if isinstance(env, str) else env
    spaces = spaces_of(env)
    if isinstance(planner, Planner):
        require_no_known(planner.model)
        _require_own_codes(planner.model.columns)
        _require_same_parts(planner.model, spaces)
    limit = time_limit(env) or steps
    try:
        if episodes > 1 and remembers(
            env, lambda probe: _side_by_side(None, [probe], seed, limit, 0.0)
        ):
            groups = [[copy_env(env)]] * episodes
        else:
            groups = [[copy_env(env) for _ in range(episodes)]]
    except UncopyableError:
        groups = [[env]] * episodes
    every: list[Episode] = []
    for group in groups:
        every += _side_by_side(planner, group, seed + len(every), limit, explore)
    arrays = (
        [np.array(getattr(each, part)) for each in every]
        for part in ("observations", "actions", "rewards")
    )
    data = Trajectories(
        *arrays,
        terminated=[each.terminated for each in every],
        **spaces,
        name="the planner's episodes",
    )
    return Episodes(data, [each.info for each in every])


def improve(
    planner: Planner,
    env: str | gymnasium.Env,
    data: Trajectories,
    *,
    rounds: int = 3,
    episodes: int = 10,
    explore: float = 0.1,
    seed: int = 0,
    **training: Any,
) -> Iterator[Episodes]:
    """Alternate playing and training the planner's model, in place, on `data` and all that was
    played since.

    Each round's episodes are yielded once the model has learned from them. A tenth of each part
    validates, in every round. `training` holds the settings of `fit`.
    """
    if rounds < 1 or episodes < 2:
        raise QSWMError(
            f"It takes a round or more of two episodes or more, not {rounds} of {episodes}."
        )
    model = planner.model
    splits = [_bare(model.conformed(data)).split(0.9)]
    for index in range(rounds):
        first = 2 * EVALUATION_SEED + (seed * rounds + index) * episodes
        played = play(planner, env, episodes=episodes, seed=first, explore=explore)
        splits.append(model.conformed(played.data).split(0.9))
        train, validation = (Trajectories.concatenate(each) for each in zip(*splits, strict=True))
        model.fit(train, validation=validation, **training)
        yield played


def _bare(data: Trajectories) -> Trajectories:
    """Data that joins with played episodes: no column names, and no episode terminal unless it says
    so.
    """
    if data.flat_rewards is None:
        raise QSWMError(f"To train on alongside played episodes, {data.name} needs rewards.")
    bare = copy.copy(data)
    bare.columns = None
    bare.terminated = (
        torch.zeros(len(data), dtype=torch.bool) if data.terminated is None else data.terminated
    )
    return bare
