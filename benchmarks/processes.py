"""One qubit against hidden Markov models, on three processes that a qubit generates.

Each seed draws new data, 20 sequences of 3,000 symbols to train on and 10 to test on, and a new
start. hmmlearn gets the first seed's data, and keeps the best of its restarts by training
likelihood.

    OMP_NUM_THREADS=1 python benchmarks/processes.py [SEEDS] [RESTARTS] [MODEL]

The model is `instrument:dim=2` or another, such as `pennylane:measured=true`. With 0 restarts
hmmlearn is left out.

The second table sets a qutrit against classical models on `renewal`. Each seed draws a million
steps, of which a tenth validates, and that tenth chooses among hidden Markov models of 4 to 32
states. A cell is the mean error in the chance of a tick over some ages.

    OMP_NUM_THREADS=1 python benchmarks/processes.py renewal [SEEDS] [EPISODES] [FIRST_SEED]
"""

import argparse
import math
import sys
import time

import pandas as pd
import torch
from hmmlearn.hmm import CategoricalHMM
from running import BRIEF, parsed

from qswm_hybrid import QSWM, Trajectories, load_data
from qswm_hybrid.benchmark.running.specs import ModelSpec
from qswm_hybrid.evaluation import Constant
from qswm_hybrid.evaluation.ages import tick_errors
from qswm_hybrid.model.count_table import CountTable

STATES = (2, 4, 8)
# The candidates of each row on `renewal`. Eight stretches of an episode cover about half of it.
CLOCKS = {
    "instrument:dim=3": ["instrument:dim=3"],
    "best hmm": [f"hmm:dim={states}" for states in (4, 8, 16, 32)],
    "bilinear": ["bilinear:dim=9,windows=8"],
    "gru": ["gru:windows=8"],
}


def score(log_likelihood: float, test: Trajectories) -> float:
    return 1 + log_likelihood / (len(test.flat_observations) * math.log(test.observation_space.n))


def peer(states: int, train: Trajectories, test: Trajectories, restarts: int) -> float:
    known, held_out = (
        (part.flat_observations[:, None].numpy(), part.lengths.tolist()) for part in (train, test)
    )
    fits = [
        CategoricalHMM(
            states, n_iter=200, tol=0.01, random_state=seed, implementation="scaling"
        ).fit(*known)
        for seed in range(restarts)
    ]
    return score(max(fits, key=lambda fit: fit.score(*known)).score(*held_out), test)


def main(
    seeds: int = 20, restarts: int = 5, qubit: str = "instrument:dim=2", *, tiny: bool
) -> None:
    torch.set_num_threads(1)
    print(
        "process | within 0.002 | worst gap | slowest fit, CPU s | true | qubit | hmmlearn with "
        f"{STATES} states"
    )
    for task in ("clock", "four-symbol", "six-symbol"):
        gaps, seconds = [], []
        for seed in reversed(range(seeds)):
            train, test = load_data(f"{task}:seed={seed}" + ",episodes=6,steps=50" * tiny).split(
                2 / 3
            )
            model = QSWM(**ModelSpec.parse(qubit, {}).settings, seed=seed)
            start = time.process_time()
            model.fit(train, progress=False, **BRIEF if tiny else {})
            seconds.append(time.process_time() - start)
            true, learned = (
                score(each.log_likelihood(test), test)
                for each in (QSWM.from_process(test.truth), model)
            )
            gaps.append(true - learned)
        peers = " / ".join(
            f"{peer(states, train, test, restarts):.4f}" for states in STATES if restarts
        )
        close = f"{sum(gap <= 0.002 for gap in gaps)} of {seeds}"
        print(
            task,
            close,
            f"{max(gaps):.4f} | {max(seconds):.1f} | {true:.4f} | {learned:.4f}",
            peers,
            sep=" | ",
            flush=True,
        )


def validated(
    candidates: list[str], train: Trajectories, seed: int, tiny: bool
) -> tuple[str, QSWM]:
    models, losses = {}, {}
    for name in candidates:
        spec = ModelSpec.parse(name, {})
        models[name] = QSWM(**spec.settings, seed=seed)
        training = spec.training | (BRIEF if tiny else {})
        losses[name] = models[name].fit(train, progress=False, **training).best_loss
    best = min(losses, key=losses.__getitem__)
    return best, models[best]


def renewal(seeds: int = 5, episodes: int = 1000, first_seed: int = 0, *, tiny: bool) -> None:
    torch.set_num_threads(1)
    rows = []
    for seed in range(first_seed, first_seed + seeds):
        train = load_data(f"renewal:episodes={episodes},steps={100 if tiny else 1000},seed={seed}")
        true_model = QSWM.from_process(train.truth)
        for name in (*CLOCKS, "count table", "constant"):
            start = time.process_time()
            if name in CLOCKS:
                chosen, model = validated(CLOCKS[name], train, seed, tiny)
            else:
                chosen, model = "", (Constant if name == "constant" else CountTable)(train, 1)
            row = {"model": name, "seed": seed, "chosen": chosen}
            rows.append(
                row | tick_errors(model, true_model) | {"CPU s": time.process_time() - start}
            )
            print(rows[-1], file=sys.stderr, flush=True)
    table = pd.DataFrame(rows)
    digits = {"float_format": "{:.3f}".format}
    print(table.to_string(index=False, **digits))
    close = (table["tick_error[10-19]"] <= 0.06).groupby(table["model"]).sum()
    medians = table.drop(columns=["seed", "chosen"]).groupby("model", sort=False).median()
    print(f"Medians of {seeds} seed(s)")
    print(medians.assign(**{"seeds within 0.06 at ages 10-19": close}).to_string(**digits))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="as in the two commands above")
    options = parsed(parser)
    words, tiny = options.words, options.tiny
    if words[:1] == ["renewal"]:
        renewal(*map(int, words[1:] or (1, 10) * tiny), tiny=tiny)
    else:
        main(*map(int, words[:2] or (1, 1) * tiny), *words[2:], tiny=tiny)
