"""Physical and classical models on a damped 4-spin Ising chain, 20 steps from unseen states.

All learn from the same 500 episodes and are scored on 200 others. The lifted ridge is given what
the physical models are: that an episode starts in the product state of its first observation, and
the order of the sites. The steady state is that of the master equation, by QuTiP.

    OMP_NUM_THREADS=1 python benchmarks/spins.py [SEEDS]
"""

import argparse
import time
from itertools import pairwise

import pandas as pd
import qutip
import torch
from running import BRIEF, parsed

from qswm_hybrid import QSWM, Trajectories, load_data
from qswm_hybrid.evaluation import score
from qswm_hybrid.evaluation.forecaster import Forecaster
from qswm_hybrid.model.ridge import PreparedRidge
from qswm_hybrid.quantum.distances import fidelity, measurement_divergence, trace_distance
from qswm_hybrid.quantum.spins import local_expectations

STEPS, DAMPING = 20, 0.05
METRICS = ("fidelity", "trace_distance", "expectation_error", "divergence")
FROM_START = {"history": 1, "horizon": STEPS}
MODELS = {  # the settings of QSWM, and those of fit
    "pennylane": ({"backend": "pennylane", "physical": True}, {}),
    "channel": ({"backend": "channel", "physical": True}, {}),
    "channel, kraus=1": ({"backend": "channel", "physical": True, "kraus": 1}, {}),
    "classical": ({"backend": "classical", **FROM_START}, {}),
    "gru": ({"backend": "gru", **FROM_START}, {}),
    "wide linear": (
        {"backend": "linear", "dim": 128, "hidden": (128, 128), **FROM_START},
        {"epochs": 600},
    ),
}


def steady_state(start: torch.Tensor) -> torch.Tensor:
    def each(operator: qutip.Qobj) -> list[qutip.Qobj]:
        return [qutip.expand_operator(operator, [2] * 4, site) for site in range(4)]

    hamiltonian = -sum(left * right for left, right in pairwise(each(qutip.sigmaz()))) - sum(
        each(qutip.sigmax())
    )
    jumps = each(DAMPING**0.5 * qutip.destroy(2))
    return torch.tensor(qutip.steadystate(hamiltonian, jumps).full()).expand_as(start)


def guesses(test: Trajectories) -> list[dict]:
    start, end = (next(test.true_states.run(torch.arange(len(test)), step)) for step in (0, STEPS))
    rows = []
    for name, rho in {"no change": start, "steady state": steady_state(start)}.items():
        means = local_expectations(rho), local_expectations(end)
        scores = (
            fidelity(rho, end),
            trace_distance(rho, end),
            torch.sub(*means).abs(),
            measurement_divergence(*means),
        )
        rows.append(
            {"model": name}
            | {metric: float(s.mean()) for metric, s in zip(METRICS, scores, strict=True)}
        )
    return rows


def scored(name: str, model: Forecaster, test: Trajectories, seconds: float) -> dict:
    scores = score(model, test, [STEPS], first=True)
    row = {"model": name} | {metric: scores.get(f"{metric}@{STEPS}") for metric in METRICS}
    return row | {"CPU s": seconds}


def trained(name: str, seed: int, train: Trajectories, test: Trajectories, tiny: bool) -> dict:
    settings, training = MODELS[name]
    model, start = QSWM(**settings, seed=seed), time.process_time()
    model.fit(train, from_start=True, progress=False, **BRIEF if tiny else training)
    row = scored(name, model, test, time.process_time() - start)
    return row | {"parameters": model.parameter_count}


def main(seeds: int, tiny: bool) -> None:
    torch.set_num_threads(1)
    train = load_data(f"ising:damping={DAMPING},episodes={10 if tiny else 500}")
    test = load_data(f"ising:damping={DAMPING},episodes={2 if tiny else 200},seed=1")
    rows = [trained(name, seed, train, test, tiny) for name in MODELS for seed in range(seeds)]
    start = time.process_time()
    ridge = PreparedRidge(train)
    rows += [scored("lifted ridge", ridge, test, time.process_time() - start), *guesses(test)]
    runs = pd.DataFrame(rows).groupby("model", sort=False)
    table = runs.mean().assign(worst_fidelity=runs["fidelity"].min())
    print(f"damping={DAMPING}, at step {STEPS}, mean of {seeds} seed(s)")
    print(table.to_string(float_format="{:.5g}".format, na_rep="-"), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", nargs="?", type=int, default=2)
    main(**vars(parsed(parser, seeds=1)))
