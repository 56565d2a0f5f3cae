"""What only an env can test: other actions after one history, hidden variables, and conserved
quantities.
"""

from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box
from gymnasium.vector.utils import batch_space

from qswm_hybrid.data import Trajectories
from qswm_hybrid.envs.gym.copies import copy_env
from qswm_hybrid.envs.gym.episodes import Episode, derived_seed, random_actions, run, spaces_of
from qswm_hybrid.envs.world import World
from qswm_hybrid.evaluation.forecaster import Forecaster
from qswm_hybrid.evaluation.probes import least_squares_probe
from qswm_hybrid.support.errors import QSWMError

_PROBED = 4000


def counterfactuals(
    env: gymnasium.Env,
    history: int,
    *,
    horizon: int = 10,
    histories: int = 100,
    branches: int = 5,
    seed: int = 0,
) -> Trajectories:
    """Episodes that share their first `history` observations, and then take other random actions in
    copies of the env.

    Score them with `model.evaluate(episodes, first=True)`.
    """
    env = copy_env(env)
    draw = random_actions(env.action_space, derived_seed(seed, "actions"))
    observations, actions = [], []

    def at_random(running: list[Episode]) -> list[Any]:
        return [draw() for _ in running]

    for index in range(histories):
        trunk = Episode(env, seed + index)
        run([trunk], at_random, history - 1)
        futures = [] if trunk.over else [trunk.branch() for _ in range(branches)]
        run(futures, at_random, horizon)
        observations += [each.observations for each in futures]
        actions += [each.actions for each in futures]
    if not observations:
        raise QSWMError(
            f"No random episode outlasted a history of {history} observations. Use a shorter "
            "history."
        )
    return Trajectories(observations, actions, **spaces_of(env), name="counterfactuals")


def _simulate(
    world: World, actions: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For actions (episodes, steps, ...): the observations, the last states, and which episodes are
    still running.
    """
    states, running = world.start(len(actions), rng), np.ones(len(actions), dtype=bool)
    seen = [world.see(states, rng)]
    for action in actions.swapaxes(0, 1):
        states, _, terminated = world.move(states, action, rng)
        running &= ~terminated
        seen.append(world.see(states, rng))
    return np.stack(seen, 1), states, running


def hidden_probes(model: Forecaster, world: World, seed: int = 0) -> dict[str, float]:
    """`probe_NAME`: how well a linear map reads each hidden variable from the state after a random
    history.
    """
    space = batch_space(
        batch_space(world.action_space, max(model.history - 1, min(world.steps // 2, 8))), _PROBED
    )
    actions = random_actions(space, derived_seed(seed, "actions"))()
    seen, states, running = _simulate(world, actions, np.random.default_rng(seed))
    if running.sum() < _PROBED / 10 or not (hidden := world.hidden(states[running])):
        return {}
    # of all sites, on a lattice
    features = model.encode_latent(seen[running], actions[running]).flatten(1).cpu()
    return {
        f"probe_{name}": least_squares_probe(features, torch.tensor(values))
        for name, values in hidden.items()
    }


def drifts(
    forecaster: Forecaster, world: World, horizons: list[int], seed: int = 0
) -> dict[str, float]:
    """`NAME_drift@k`: the mean absolute change of each conserved quantity over k imagined steps
    without control.
    """
    rng, space, size = np.random.default_rng(seed), world.action_space, forecaster.history
    if not isinstance(space, Box) or not world.conserved(world.see(world.start(1, rng), rng)):
        return {}
    idle = np.zeros((500, size - 1 + max(horizons), *space.shape), space.dtype)
    seen, _, _ = _simulate(world, idle[:, : size - 1], rng)
    imagined = (
        forecaster.rollout(seen, None, idle[:, size - 1 :], idle[:, : size - 1]).cpu().numpy()
    )
    return {
        f"{name}_drift@{step}": float(
            np.abs(world.conserved(imagined[:, step - 1])[name] - start).mean()
        )
        for name, start in world.conserved(seen[:, -1]).items()
        for step in horizons
    }
