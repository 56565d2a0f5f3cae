"""A default fit of the circuit beside jax-sysid, on Silverbox and the cascaded tanks.

    pip install --target PEER jax-sysid
    OMP_NUM_THREADS=1 python benchmarks/identification_rival.py --data FOLDER --peer PEER
        [--members NAME...] [--seeds 0 1] [--effort 0.05]

jax-sysid pins an older SciPy than this package takes, so it gets a folder of its own, which is
searched last. It trains the residual network of its README twice: once with the README's settings,
and once by a search that has the CPU time of the circuit's fit. Each line is one fit, with the RMSE
of one free run over the test record, from its first 50 outputs.
"""

import argparse
import contextlib
import copy
import io
import os
import sys
import time
from itertools import cycle, product
from pathlib import Path

import numpy as np
import torch
from panel import errors
from panel_members import Member, recorded
from running import has_peer, parsed

from qswm_hybrid import QSWM, Trajectories

PENALTY = 1e-4  # the README's, for the weights and for the initial state
SIZES = ((3, 5), (4, 12))  # states and hidden units: the example's, and a size like the circuit's
PENALTIES = (PENALTY, 1e-8, 1e-3)
SEARCH_ROWS = 5000  # on a long record, more iterations gain more than more rows do


def network(linear: list, units: int, scale: float, rng: np.random.Generator):
    """Return the README's model, with these A, B and C, and output weights of this scale."""
    from jax.nn import sigmoid
    from jax_sysid.models import Model

    def step(x, u, params):
        a, b, _, from_state, from_input, out, inner, outer = params[:8]
        return a @ x + b @ u + out @ sigmoid(from_state @ x + from_input @ u + inner) + outer

    def readout(x, u, params):
        from_state, out, inner, outer = params[8:]
        return params[2] @ x + out @ sigmoid(from_state @ x + inner) + outer

    order = len(linear[0])
    model = Model(order, 1, 1, state_fcn=step, output_fcn=readout)
    of_step = [rng.normal(0, 0.1, (units, order)), rng.normal(0, 0.5, (units, 1))]
    of_step += [rng.normal(0, scale, (order, units)), np.zeros(units), np.zeros(order)]
    of_readout = [rng.normal(0, 0.5, (units, order)), rng.normal(0, scale, (1, units))]
    model.init([*linear, *of_step, *of_readout, np.zeros(units), np.zeros(1)])
    return model


def trained(model, outputs, inputs, penalty: float, **optimiser):
    model.loss(rho_x0=PENALTY, rho_th=penalty)
    model.optimization(iprint=-1, **optimiser)
    with contextlib.redirect_stdout(io.StringIO()):
        model.fit(outputs, inputs)
    return model


def documented(outputs, inputs, rng: np.random.Generator, epochs: int):
    order, units = SIZES[0]
    linear = [0.5 * np.eye(order), rng.normal(0, 0.1, (order, 1)), rng.normal(0, 0.1, (1, order))]
    model = network(linear, units, 0.5, rng)
    return trained(model, outputs, inputs, PENALTY, adam_epochs=epochs, lbfgs_epochs=epochs)


def searched(outputs, inputs, rng: np.random.Generator, epochs: int, seconds: float):
    """Return the network that forecasts the record's last fifth best, trained on all rows.

    Half the time goes to new networks around a fitted linear model. After that, the best one trains
    on for as long as it gains, and any time left goes to new ones again.
    """
    from jax_sysid.models import LinearModel

    start, held_out = time.process_time(), 4 * len(outputs) // 5
    rows = min(held_out, SEARCH_ROWS)
    part = (outputs[:rows], inputs[:rows])
    linear = {order: trained(LinearModel(order, 1, 1), *part, PENALTY) for order, _ in SIZES}
    settings = cycle(product(PENALTIES, SIZES))
    best, least, may_gain = None, np.inf, False
    while (spent := (time.process_time() - start) / seconds) < 0.9 or best is None:
        if spent > 0.5 and may_gain:
            model, penalty, may_gain = copy.deepcopy(best), best.rho_th, False
        else:
            penalty, (order, units) = next(settings)
            model = network(linear[order].params, units, 0.01, rng)
        trained(model, *part, penalty, lbfgs_epochs=epochs, memory=50)
        error = np.mean((model.predict(model.x0, inputs)[0] - outputs)[held_out:] ** 2)
        if error < least:
            best, least, may_gain = model, error, True
    epochs = epochs * rows // len(outputs)  # as much work as one round of the search
    return trained(best, outputs, inputs, best.rho_th, lbfgs_epochs=epochs, memory=50)


def columns(data: Trajectories) -> np.ndarray:
    """Return the outputs and the inputs, each as one column. The last input acts on no output."""
    outputs, inputs = (each[0].double().numpy() for each in (data.observations, data.actions))
    return np.stack([outputs, np.resize(inputs, outputs.shape)])


def rival(fit, member: Member, seed: int, *settings) -> tuple[float, float, str]:
    """Return the test RMSE of a fit of jax-sysid, its CPU seconds, and the model's settings."""
    train, test = columns(member.train), columns(member.test)
    mean, spread = train.mean(1, keepdims=True), train.std(1, keepdims=True)
    start = time.process_time()
    model = fit(*(train - mean) / spread, np.random.default_rng(seed), *settings)
    seconds = time.process_time() - start
    (outputs, inputs), lead = (test - mean) / spread, member.lead
    first = model.learn_x0(inputs[:lead], outputs[:lead], RTS_epochs=10, verbosity=False)
    misses = (model.predict(first, inputs)[0] - outputs)[lead:] * spread[0]
    return float(np.mean(misses**2)) ** 0.5, seconds, f"order={model.nx}, penalty={model.rho_th}"


def main(
    data: Path, peer: Path, members: list[str], seeds: list[int], effort: float, tiny: bool
) -> None:
    sys.path.append(str(peer))
    with_peer = has_peer("jax_sysid", f"pip install --target {peer} jax-sysid", tiny)
    if with_peer and hasattr(os, "sched_setaffinity"):  # before JAX counts the cores
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    torch.set_num_threads(1)
    epochs = round(1000 * effort)
    print("member | seed | model | rmse | s | settings")
    for name, seed in product(members, seeds):
        member, model = recorded(name, data), QSWM("pennylane", seed=seed)
        member = member.shortened() if tiny else member
        start = time.process_time()
        log = model.fit(member.train, effort=effort, progress=False)
        seconds = time.process_time() - start
        fits = {"pennylane": (errors(model, member)[0][0], seconds, next(iter(log.race)))}
        if with_peer:
            fits["jax-sysid, README"] = rival(documented, member, seed, epochs)
            fits["jax-sysid, search"] = rival(searched, member, seed, epochs, seconds)
        for label, (error, spent, chosen) in fits.items():
            print(name, seed, label, f"{error:.3g}", f"{spent:.0f}", chosen, sep=" | ", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--peer", type=Path, default=Path("peer"))
    both = ["silverbox", "tanks"]
    parser.add_argument("--members", nargs="+", choices=both, default=both)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1])
    parser.add_argument("--effort", type=float, default=1.0)
    main(**vars(parsed(parser, members=["tanks"], seeds=[0], effort=0.01)))
