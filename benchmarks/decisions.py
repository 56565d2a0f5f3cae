"""The time of one decision with 512 candidates at horizon 15, beside a classical model with as many
parameters.

Run with `python benchmarks/decisions.py`. Models have Pendulum's spaces. Times are CPU time on one
thread, the least of 15 decisions taken in turn with the classical model's.
"""

import argparse
import time

import torch
from running import parsed

from qswm_hybrid import QSWM, load_data
from qswm_hybrid.benchmark.running.specs import ModelSpec
from qswm_hybrid.benchmark.tasks.controls import controls_for
from qswm_hybrid.planning import Planner


def milliseconds(planner: Planner, history: torch.Tensor, past_actions: torch.Tensor) -> float:
    start = time.process_time()
    planner.act(history, past_actions)
    return 1000 * (time.process_time() - start)


def main(tiny: bool) -> None:
    torch.set_num_threads(1)
    steps, candidates, repeats = (400, 8, 1) if tiny else (6000, 512, 15)
    data = load_data(f"gym:Pendulum-v1:steps={steps}")
    window = data.observations[0, :4], data.actions[0, :3]
    print("backend | parameters | ms | classical parameters | ms | ratio")
    for name in ("complex", "density", "pennylane:ancillas=0", "pennylane", "channel"):
        settings = ModelSpec.parse(name, {}).settings
        twin = controls_for(settings, data)["matched classical"]
        models = [QSWM(**settings).build_for(data), QSWM(**twin).build_for(data)]
        planners = [Planner(model, 15, candidates=candidates, iterations=1) for model in models]
        own, peer = map(
            min,
            zip(
                *([milliseconds(each, *window) for each in planners] for _ in range(repeats)),
                strict=True,
            ),
        )
        sizes = [model.parameter_count for model in models]
        print(f"{name} | {sizes[0]:,} | {own:.1f} | {sizes[1]:,} | {peer:.1f} | {own / peer:.1f}")


if __name__ == "__main__":
    main(parsed(argparse.ArgumentParser(description=__doc__)).tiny)
