"""Reward prediction on two of POPGym's memory tasks, by window and recurrent models.

Run with `OMP_NUM_THREADS=1 python benchmarks/popgym_rewards.py [ENV...]`, after `pip install
popgym`. Each reward says whether the action names an earlier card's suit: the first card's, or that
of the card four places back. Each model trains on random play, and predicts the next reward at
every step of other episodes. A cell has `reward_rmse`, its ratio to the error of predicting the
mean reward, and the CPU seconds of the fit.
"""

import argparse
import time
from itertools import product

import torch
from popgym.envs.repeat_first import RepeatFirstEasy
from popgym.envs.repeat_previous import RepeatPreviousEasy
from running import parsed

from qswm_hybrid import QSWM, Trajectories
from qswm_hybrid.envs.collect import collect
from qswm_hybrid.planning.episodes import EVALUATION_SEED

ENVS = {"RepeatFirstEasy": RepeatFirstEasy, "RepeatPreviousEasy": RepeatPreviousEasy}
BACKENDS = ["complex", "channel", "pennylane", "gru"]
KINDS = {"window": False, "recurrent": True}
TEST_STEPS = 5000


def error_of_the_mean(train: Trajectories, test: Trajectories) -> float:
    return float((test.flat_rewards - train.flat_rewards.mean()).square().mean().sqrt())


def main(
    envs: list[str],
    backends: list[str],
    kinds: list[str],
    seeds: int,
    steps: int,
    epochs: int | None,
    tiny: bool,
) -> None:
    torch.set_num_threads(1)
    print("env | backend | kind | seed | reward_rmse | ratio to the mean's | fit, s")
    for env in envs:
        train = collect(ENVS[env](), steps=steps)
        test = collect(ENVS[env](), steps=steps if tiny else TEST_STEPS, seed=EVALUATION_SEED)
        trivial = error_of_the_mean(train, test)
        print(f"{env} | mean reward | | | {trivial:.5f} | 1.000 |", flush=True)
        for backend, kind, seed in product(backends, kinds, range(seeds)):
            model = QSWM(backend, recurrent=KINDS[kind], seed=seed)
            start = time.process_time()
            model.fit(train, epochs=epochs, sweeps=0, progress=False)
            seconds = time.process_time() - start
            error = model.evaluate(test)["reward_rmse"]
            print(
                f"{env} | {backend} | {kind} | {seed} | {error:.5f} | {error / trivial:.3f} | "
                f"{seconds:.0f}",
                flush=True,
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("envs", nargs="*", default=list(ENVS), help=" or ".join(ENVS))
    parser.add_argument("--backends", nargs="+", default=BACKENDS)
    parser.add_argument("--kinds", nargs="+", choices=list(KINDS), default=list(KINDS))
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--steps", type=int, default=20_000, help="of random play to train on")
    parser.add_argument("--epochs", type=int)
    main(**vars(parsed(parser, steps=300, epochs=1)))
