"""Planning in every world with the circuit, beside a classical model and two references.

Run with `OMP_NUM_THREADS=1 python benchmarks/planning.py [WORLD...]`. Each model trains once for
each seed, on 20,000 random steps. Each planner then plays the same episodes with its default
search. A row has the mean score over the seeds, the worst seed's, and the mean gain over random
actions as a share of the first backend's.
"""

import argparse
import time
from statistics import mean

import gymnasium
import torch
from running import BRIEF, parsed, with_keys

from qswm_hybrid import QSWM, Trajectories, load_data
from qswm_hybrid.circuits.ansatz.recurrent import all_words
from qswm_hybrid.envs.world import make_env
from qswm_hybrid.planning import Planner, play
from qswm_hybrid.planning.true_dynamics import TruePlanner

# The circuit for each world. A world that never forgets needs no ancilla, which is much quicker.
UNITARY, FORGETFUL = {"ancillas": 0}, {"dim": 8}
WORLDS = {
    "gym:CartPole-v1": UNITARY,
    "gym:Pendulum-v1": UNITARY,
    "key-door": FORGETFUL,
    # An action has few angles, so the register is small, and is read along all axes instead.
    "bell": UNITARY | {"dim": 4, "blocks": 12, "readout": all_words(2)},
    "tic-tac-toe": FORGETFUL,
    "registers": FORGETFUL,
    "machine:model=6": FORGETFUL,
    "qubit": {"dim": 4, "blocks": 4},
    "particles": UNITARY,
}
# For every backend. All else is default.
SHARED = {"qubit": {"history": 1}}


def score(planner: Planner | TruePlanner | None, env: gymnasium.Env, episodes: int) -> float:
    """Return the world's own measure of success if it has one, and otherwise the mean return."""
    metrics = play(planner, env, episodes=episodes).metrics
    return metrics.get("final_fidelity", metrics.get("success_rate", metrics["return"]))


def trained(world: str, data: Trajectories, backend: str, seed: int, training: dict) -> Planner:
    settings = SHARED.get(world, {}) | (WORLDS[world] if backend == "pennylane" else {})
    model = QSWM(backend, seed=seed, **settings)
    model.fit(data, progress=False, **training)
    return Planner(model)


def main(
    worlds: list[str], backends: list[str], seeds: int, episodes: int, effort: float, tiny: bool
) -> None:
    training = BRIEF if tiny else {"effort": effort}
    torch.set_num_threads(1)
    print("world | planner | mean | worst | share of the gain | each seed | CPU seconds a seed")
    for world in worlds:
        env = make_env(world)
        data = load_data(with_keys(world, "steps=200") if tiny else world)
        random = score(None, env, episodes)
        print(f"{world} | random actions | {random:.3f}")
        print(f"{world} | true dynamics | {score(TruePlanner(env), env, episodes):.3f}")
        gains = []
        for backend in backends:
            start = time.process_time()
            planners = (trained(world, data, backend, seed, training) for seed in range(seeds))
            scores = [score(planner, env, episodes) for planner in planners]
            seconds = (time.process_time() - start) / seeds
            gains.append(mean(scores) - random)
            share = f"{gains[-1] / gains[0]:.3f}" if gains[0] else "none"
            each = " ".join(f"{value:.3f}" for value in scores)
            print(
                f"{world} | {backend} | {mean(scores):.3f} | {min(scores):.3f} | {share} | {each} "
                f"| {seconds:.0f}",
                flush=True,
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("worlds", nargs="*", default=list(WORLDS))
    parser.add_argument("--backends", nargs="+", default=["classical", "pennylane"])
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--episodes", type=int, default=50)
    parser.add_argument("--effort", type=float, default=1.0)
    main(**vars(parsed(parser, worlds=["key-door", "bell"], seeds=1, episodes=1)))
