"""Recurrent models, their controls and window models on the tasks that need a memory, with default
settings.

Each seed is a new start on the same data. A row gives the score of each seed, and the median CPU
time of a fit with the longest. The task `groups` stands for ten sets of moves, drawn at random from
the rotations of three solids.

    OMP_NUM_THREADS=1 python benchmarks/memory.py [TASK [MODEL...]] [--seeds 5] [--effort 1]
"""

import argparse
import statistics
import time
from itertools import product

import torch
from running import BRIEF, parsed, with_keys

from qswm_hybrid import QSWM, load_data
from qswm_hybrid.benchmark.running.specs import ModelSpec

_QUANTUM = ("density:dim=4", "pennylane:dim=2", "channel:dim=4")
_DEPHASED = tuple(f"{model},dephased=true,recurrent=true" for model in _QUANTUM)
_MEASURED = "pennylane:measured=true,dim=4"
_SOLIDS = ("icosahedron", "cube", "tetrahedron")
GROUPS = [f"permutations:group={_SOLIDS[draw % 3]},model={draw}" for draw in range(10)]
# For each task, its score and its models.
TASKS = {
    "recall:delay=64": (
        "goal_accuracy",
        (*_QUANTUM, "gru", "lstm", "channel:dim=4,history=4,horizon=1"),
    ),
    "permutations": (
        "goal_accuracy",
        (*_QUANTUM, *_DEPHASED, "gru:dim=64", "lstm:dim=64", "bilinear:dim=16"),
    ),
    "groups": ("goal_accuracy", ("pennylane:dim=2,recurrent=true",)),
    "peres-mermin": (
        "nll",
        (
            "instrument:dim=4",
            _MEASURED,
            f"{_MEASURED},dephased=true",
            *_QUANTUM[::2],
            "pennylane:dim=4",
            "gru",
            "channel:dim=4,history=4",
        ),
    ),
}
TINY_KEYS = {
    "recall": "episodes=10",
    "permutations": "episodes=10,moves=4,test_moves=8",
    "peres-mermin": "episodes=5,steps=20",
}


def row(task: str, metric: str, model: str, seeds: int, effort: float, tiny: bool) -> str:
    source = with_keys(task, TINY_KEYS[task.partition(":")[0]]) if tiny else task
    train, test = load_data(source).split(0.8)
    scores, seconds = [], []
    for seed in range(seeds):
        fitted = QSWM(**ModelSpec.parse(model, {}).settings, seed=seed)
        start = time.process_time()
        fitted.fit(train, progress=False, **BRIEF if tiny else {"effort": effort})
        seconds.append(time.process_time() - start)
        scores.append(fitted.evaluate(test, [1])[metric])
    listed = ", ".join(f"{score:.3f}" for score in scores)
    return (
        f"| `{task}` | `{model}` | {listed} | {fitted.parameter_count:,} | "
        f"{statistics.median(seconds):.0f}, {max(seconds):.0f} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", nargs="?", choices=TASKS)
    parser.add_argument("models", nargs="*")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--effort", type=float, default=1)
    given = parsed(parser, seeds=1)
    torch.set_num_threads(1)
    print("| task | model | score by seed | parameters | fit, s |")
    for task in [given.task] if given.task else TASKS:
        metric, models = TASKS[task]
        for data, model in product(GROUPS if task == "groups" else [task], given.models or models):
            print(row(data, metric, model, given.seeds, given.effort, given.tiny), flush=True)


if __name__ == "__main__":
    main()
