"""Classical methods, each made for one task of the suite that has a quantum world.

The suite's own rivals are general. These ask how far a classical method gets when it is written
for the task, as a physical model is. Each has a file, `challenger_*.py`, whose docstring says what
the method is told about the world.

    OMP_NUM_THREADS=1 python benchmarks/challengers.py [TASK ...]

The data, the splits and the metrics are the suite's, and lower is better. A fit is handed the
training part alone. The methods were designed with these tasks and their test scores in view, so
the figures may flatter them. On `transmon` a score is over all test rows, which the suite shares
out among its seeds. The CPU time is that of the fit, with its restarts and any compiling.
"""

import argparse
import time
import tomllib
from collections.abc import Callable
from importlib.resources import files
from typing import Any, NamedTuple

import numpy as np
import torch
from challenger_generator import LiftedGenerator
from challenger_hmm import merged_hmm
from challenger_pulses import PulseModel, bloch_equations, corrected_bloch_equations, coupled_modes
from challenger_recurrence import Recurrence, run_length_recurrence
from running import parsed

from qswm_hybrid import QSWM, Trajectories, load_data
from qswm_hybrid.benchmark.tasks.records import FITTED_SHARE
from qswm_hybrid.data import Records
from qswm_hybrid.evaluation import Constant, score
from qswm_hybrid.evaluation.ages import BANDS, TICK_ERROR, tick_chances
from qswm_hybrid.evaluation.metrics import training_spread
from qswm_hybrid.lindblad.system import scores

SUITE = tomllib.loads((files("qswm_hybrid.benchmark.standard") / "suite.toml").read_text("utf-8"))


class Score(NamedTuple):
    """A fitted model's size in words, and the suite's headline metric with its value."""

    size: str
    metric: str
    value: float


def score_symbols(model: QSWM, train: Trajectories, test: Trajectories) -> Score:
    return Score(f"{model.backend.dim} states", "nll", score(model, test, [1])["nll"])


def score_ticks(model: Recurrence, train: Trajectories, test: Trajectories) -> Score:
    true = tick_chances(QSWM.from_process(test.truth)).numpy()
    errors = np.abs(model.tick_chances(len(true)) - true)
    return Score(f"order {model.order}", TICK_ERROR, errors[BANDS[TICK_ERROR]].mean())


def score_spins(model: LiftedGenerator, train: Trajectories, test: Trajectories) -> Score:
    found = score(model, test, [1], first=True, spread=training_spread(Constant(train, 1)))
    size = f"{np.count_nonzero(model.rates)} of {len(model.rates)} rates"
    return Score(size, "nrmse@free", found["nrmse@free"])


def score_pulses(model: PulseModel, train: Records, test: Records) -> Score:
    size = f"{len(model.parameters)} parameters"
    return Score(size, "rmse", scores(test, model.expectations(test))["rmse"])


class Challenge(NamedTuple):
    """The fits that meet a task, how they are scored, and the data of a tiny run."""

    fits: dict[str, Callable[..., Any]]
    scored: Callable[..., Score]
    tiny_data: str


CHALLENGES = {
    "peres-mermin": Challenge(
        {"merged hmm": merged_hmm}, score_symbols, "peres-mermin:episodes=5,steps=50"
    ),
    "renewal": Challenge(
        {"run-length recurrence": run_length_recurrence}, score_ticks, "renewal:episodes=10"
    ),
    "Ising chain": Challenge(
        {"lifted generator": LiftedGenerator},
        score_spins,
        "ising:sites=2,shots=200,episodes=30,steps=4",
    ),
    "transmon": Challenge(
        {
            "Bloch equations": bloch_equations,
            "corrected Bloch equations": corrected_bloch_equations,
            "coupled modes": coupled_modes,
        },
        score_pulses,
        "transmon:pulses=30,longest=8",
    ),
}


def main(tasks: list[str], tiny: bool) -> None:
    torch.set_num_threads(1)
    print("task | challenger | size | metric | score | CPU s")
    for task in tasks or CHALLENGES:
        challenge = CHALLENGES[task]
        data = load_data(challenge.tiny_data if tiny else SUITE["tasks"][task]["task"])
        train, test = data.split(FITTED_SHARE if isinstance(data, Records) else 0.8)
        for name, fit in challenge.fits.items():
            start = time.process_time()
            model = fit(train)
            seconds = time.process_time() - start
            size, metric, value = challenge.scored(model, train, test)
            print(task, name, size, metric, f"{value:.4f}", f"{seconds:.1f}", sep=" | ", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", help=f"any of {', '.join(CHALLENGES)}; by default all")
    options = parsed(parser)
    if unknown := set(options.tasks) - CHALLENGES.keys():
        parser.error(f"{min(unknown)!r} has no challenger. Choose from {list(CHALLENGES)}.")
    main(options.tasks, options.tiny)
