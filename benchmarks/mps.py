"""The mps backend: trained on 8 spins and run on 48 beside quimb's TEBD, its growth with sites, its
error by bond.

Run with `python benchmarks/mps.py`. Times are CPU seconds on one thread.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import quimb
import quimb.tensor as qtn
import torch
from running import BRIEF, parsed
from torch import Tensor
from torch.profiler import ProfilerActivity, profile

from qswm_hybrid import QSWM, load_data

DT = 0.1


def directions(episodes: int, sites: int) -> Tensor:
    """Histories of one observation, (episodes, 1, sites, 3): random product states."""
    normal = np.random.default_rng(1).normal(size=(episodes, 1, sites, 3))
    return torch.nn.functional.normalize(torch.from_numpy(normal), dim=-1)


def tebd(bloch: Tensor, steps: int) -> Tensor:
    """quimb's X, Y and Z, (steps, sites, 3), under H = -sum Z Z - sum X, at fourth order and with
    no cap on bonds.
    """
    x, y, z = paulis = [np.asarray(quimb.pauli(axis), dtype=complex) for axis in "XYZ"]
    spins = [np.linalg.eigh(a * x + b * y + c * z).eigenvectors[:, 1] for a, b, c in bloch.tolist()]
    hamiltonian = qtn.LocalHam1D(len(spins), H2=-np.kron(z, z), H1=-x)
    solver = qtn.TEBD(
        qtn.MPS_product_state(spins), hamiltonian, split_opts={"cutoff": 1e-12}, progbar=False
    )
    values = []
    for state in solver.at_times(DT * np.arange(1, steps + 1), dt=DT, order=4):
        centre: dict[str, object] = {}
        reduced = [
            state.partial_trace_to_dense_canonical(site, info=centre) for site in range(len(spins))
        ]
        values.append(np.einsum("nij,aji->na", reduced, paulis).real)
    return torch.from_numpy(np.stack(values))


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    def once() -> float:
        start = time.process_time()
        work()
        return time.process_time() - start

    return min(once() for _ in range(repeats))


def peak_bytes(work: Callable[[], object]) -> int:
    """The most memory that torch's allocator holds at once for `work`."""
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as record:
        work()
    changes = (
        event for event in record.profiler.kineto_results.events() if event.name() == "[memory]"
    )
    return int(
        np.cumsum(
            [event.nbytes() for event in sorted(changes, key=lambda event: event.start_ns())]
        ).max()
    )


def errors(forecast: Tensor, truth: Tensor) -> str:
    miss = (forecast - truth).abs()
    return f"{miss.max():.4f} | {miss.mean():.5f}"


def transfer(start: Tensor, truth: Tensor, chain: str, tiny: bool) -> QSWM:
    """Print the errors on the long chain, and give the model that was trained on exact values."""
    print("| forecast | largest error | mean error | training (s) |")
    models = []
    for task in (chain, f"{chain},shots=1000"):
        model, data = QSWM("mps", physical=True), load_data(task)
        cost = seconds(partial(model.fit, data, progress=False, **BRIEF if tiny else {}))
        forecast = model.rollout(start, truth.shape[1])
        print(f"| mps on {task} | {errors(forecast, truth)} | {cost:.0f} |")
        models.append(model)
    print(f"| no change | {errors(start, truth)} | |")
    print(f"| steady state, all 0 | {errors(0 * start, truth)} | |")
    return models[0]


def by_bond(trained: QSWM, start: Tensor, truth: Tensor) -> None:
    print(
        "\n| bond | largest error | mean error | largest gap to bond 32 | discarded weight | "
        "time (s) |"
    )
    widest, steps = None, truth.shape[1]
    for bond in (32, 16, 8, 4, 2, 1):
        model = QSWM(
            "mps", physical=True, bond=bond, observation_space=trained.observation_space
        ).double()
        model.load_state_dict(trained.state_dict())
        begin = time.process_time()
        forecast = model.rollout(start, steps)
        cost = time.process_time() - begin
        weight = model.discarded_weight(start, steps)[:, -1].mean()
        widest = forecast if widest is None else widest
        gap = (forecast - widest).abs().max()
        print(f"| {bond} | {errors(forecast, truth)} | {gap:.1e} | {weight:.1e} | {cost:.2f} |")


def by_sites(model: QSWM, lengths: tuple[int, ...], steps: int) -> None:
    print("\n| sites | time (ms) | per site | memory (MiB) | per site (KiB) |")
    for sites in lengths:
        work = partial(model.rollout, directions(16, sites), steps)
        cost, size = 1000 * seconds(work, 3), peak_bytes(work) / 2**10
        print(
            f"| {sites} | {cost:.0f} | {cost / sites:.1f} | {size / 2**10:.1f} | "
            f"{size / sites:.1f} |"
        )


def main(tiny: bool) -> None:
    torch.set_num_threads(1)
    short, long, steps, starts = (3, 4, 2, 1) if tiny else (8, 48, 10, 4)
    chain = f"ising:sites={short}"
    exact = load_data(f"{chain},episodes=1,steps={steps + 1},seed=1").observations[0]
    gap = (tebd(exact[0], steps) - exact[1:]).abs().max()
    print(f"On {short} spins, quimb is within {gap:.4f} of the exact values.\n")
    start = directions(starts, long)
    truth = torch.stack([tebd(bloch, steps) for bloch in start[:, 0]])
    model = transfer(start, truth, chain + ",episodes=10,steps=3" * tiny, tiny)
    by_bond(model, start, truth)
    by_sites(model, (4,) if tiny else (16, 32, 64, 128, 256), steps)


if __name__ == "__main__":
    main(parsed(argparse.ArgumentParser(description=__doc__)).tiny)
