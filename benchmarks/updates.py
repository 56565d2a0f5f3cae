"""A whole training update on 64 rollouts of 64 steps.

    python benchmarks/updates.py [--record cascaded_tanks.csv]

Without a record, a made-up one of the same size stands in. Times are CPU time on one thread, from
the cutting of one batch in `fit` to that of the next, and the least counts.
"""

import argparse
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from typing import Any

import torch
from running import parsed

from qswm_hybrid import QSWM, load_data
from qswm_hybrid.data import Trajectories, Windows

ROWS, STEPS, HISTORY = 64, 64, 8
ROUNDS = 3
MODELS: dict[str, dict[str, Any]] = {
    "`classical`": {"backend": "classical", "dim": 4},
    "`complex`": {"backend": "complex", "dim": 4},
    "`density`": {"backend": "density", "dim": 3},
    "`channel`": {"backend": "channel", "dim": 3},
    "`pennylane`, 2 qubits": {"backend": "pennylane", "dim": 4},
    "`pennylane`, 4 qubits": {"backend": "pennylane", "dim": 16},
    "`mps`": {"backend": "mps"},
}


def record(path: str | None) -> Trajectories:
    """1,024 steps of one level under one input."""
    if path:
        return load_data(path, observations=["yEst"], actions=["uEst"])
    inflow = torch.randn(1024, 1, generator=torch.Generator().manual_seed(0))
    return Trajectories(inflow.cumsum(0).tanh()[None], inflow[None, 1:])


class EnoughError(Exception):
    """Ends a fit."""


def timed_updates(data: Trajectories, settings: dict[str, Any], tiny: bool) -> tuple[float, int]:
    """The least seconds that the first few updates of a new fit take, and the model's size."""
    rows, steps, seconds = (4, 4, 0) if tiny else (ROWS, STEPS, 0.2)
    sizes = {"history": HISTORY, "horizon": steps}
    model = QSWM(**settings, **sizes, recurrent=False, consistency=0.1).build_for(data)
    stamps, shuffled = [time.process_time()], Windows.shuffled

    def stamped(*given: Any) -> Iterator[Any]:
        for batch in shuffled(*given):
            if len(batch.mask) < rows or (len(stamps) > 2 and stamps[-1] - stamps[1] > seconds):
                break
            yield batch
            stamps.append(time.process_time())
        raise EnoughError

    Windows.shuffled = stamped  # type: ignore[method-assign, assignment]
    with suppress(EnoughError):
        model.fit(data, batch_size=rows, progress=False)
    Windows.shuffled = shuffled  # type: ignore[method-assign]
    _, *later = (after - before for before, after in pairwise(stamps))
    return min(later), sum(weight.numel() for weight in model.parameters())


def main(path: str | None, tiny: bool) -> None:
    torch.set_num_threads(1)
    data = record(path)
    print("| model | weights | update (ms) |\n| --- | --- | --- |")
    for name, settings in MODELS.items():
        least, weights = min(
            timed_updates(data, settings, tiny) for _ in range(1 if tiny else ROUNDS)
        )
        print(f"| {name} | {weights:,} | {1000 * least:.2f} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--record", dest="path", help="the path of cascaded_tanks.csv")
    main(**vars(parsed(parser)))
