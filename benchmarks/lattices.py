"""Local models, trained on a small lattice with default settings, in long rollouts on a large one.

Automata train on 33 cells at density 0.5, and run 1,000 steps on 257 cells from one row at each
density from 0.1 to 0.9. Life trains on 16 x 16, and runs 100 steps on 64 x 64 from one grid at each
of those densities.

    OMP_NUM_THREADS=1 python benchmarks/lattices.py [SEED]
"""

import argparse
import time

import torch
from running import BRIEF, parsed

from qswm_hybrid import QSWM, load_data

BACKENDS = ("complex", "density", "pennylane", "channel", "classical")
WORLDS = {
    f"eca:rule={rule},cells=33": f"eca:rule={rule},cells=257,steps=1001" for rule in (30, 90, 110)
}
WORLDS["life:size=16"] = "life:size=64,steps=101"
TINY_WORLDS = {
    "eca:rule=30,cells=5,episodes=10": "eca:rule=30,cells=9,steps=4",
    "life:size=4,episodes=10": "life:size=6,steps=4",
}


def show(
    world: str, model: str, forecast: torch.Tensor, future: torch.Tensor, costs: str = "- | -"
) -> None:
    wrong = (forecast != future).flatten(1).sum(1)
    exact = f"{int((wrong == 0).sum())} of {len(future)}"
    print(
        world,
        model,
        exact,
        f"{int(wrong.sum()):,} of {future.numel():,}",
        costs,
        sep=" | ",
        flush=True,
    )


def main(seed: int, tiny: bool) -> None:
    torch.set_num_threads(1)
    print("trained on | model | exact rollouts | wrong cells | parameters | fit, CPU s")
    for small, large in (TINY_WORLDS if tiny else WORLDS).items():
        train = load_data(f"{small},seed={seed}")
        tests = [
            load_data(f"{large},episodes=1,density={tenths / 10},seed={1000 + tenths}")
            for tenths in range(1, 10)
        ]
        truth = torch.cat([test.observations for test in tests])
        first, future = truth[:, :1], truth[:, 1:]
        for backend in BACKENDS:
            model, start = QSWM(backend, radius=1, seed=seed), time.process_time()
            model.fit(train, progress=False, **BRIEF if tiny else {})
            costs = f"{model.parameter_count:,} | {time.process_time() - start:.1f}"
            show(small, backend, model.rollout(first, future.shape[1]), future, costs)
        show(small, "no change", first, future)
        show(small, "constant", train.flat_observations.float().mean() > 0.5, future)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seed", nargs="?", type=int, default=0)
    main(**vars(parsed(parser)))
