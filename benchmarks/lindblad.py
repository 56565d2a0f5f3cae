"""The master equation's fit on simulated records, and on recorded ones.

    python benchmarks/lindblad.py intervals      coverage and false hidden systems, in 100 trials
    python benchmarks/lindblad.py idle DIR       ibm_idle_3q.csv
    python benchmarks/lindblad.py cliffords DIR  rb_*.csv

docs/records.md says where the files are from.

Times are CPU seconds on one thread.
"""

import argparse
import os
import time
from itertools import product
from pathlib import Path

os.environ.update(
    dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
)

import numpy as np
import pandas as pd
from running import parsed

from qswm_hybrid import load_data
from qswm_hybrid.envs import ramsey
from qswm_hybrid.lindblad import System

NO_SEARCH = {"hidden_levels": 1}  # for a tiny run


def intervals(trials: int, tiny: bool) -> None:
    truth = {"ZI": ramsey.DETUNINGS[0], "IZ": ramsey.DETUNINGS[1], "ZZ": ramsey.COUPLINGS[0]}
    truth |= {
        f"{name} of {qubit}": getattr(ramsey, name)[qubit]
        for qubit, name in product((0, 1), ("T1", "T2"))
    }
    times = 10 if tiny else 30
    for shift, terms in ((0, None), (0.03, ["Z", "ZZ"])):
        held, claims = pd.Series(0, list(truth)), 0
        for seed in range(trials):
            system = System.fit(
                load_data(f"ramsey:times={times},shift={shift},seed={seed}"),
                seed=seed,
                terms=terms,
                **NO_SEARCH if tiny else {},
            )
            decays = system.decays()
            decays.index = decays["quantity"] + " of " + decays["qubit"].astype(str)
            table = pd.concat([system.terms().set_index("term"), decays]).loc[held.index]
            held += pd.Series(truth).between(table["low"], table["high"])
            claims += system.hidden_levels > 1
        print(
            f"shift {shift}: a hidden system in {claims} of {trials}; intervals that held the "
            f"truth: {held.to_dict()}"
        )


def idle(folder: Path, seeds: int, tiny: bool) -> None:
    records = load_data(folder / "ibm_idle_3q.csv")
    choices = NO_SEARCH | {"terms": ["Z", "ZZ"]} if tiny else {}
    if tiny:
        records = records.select(np.isin(records.time, np.unique(records.time)[::10]))
    for seed in range(seeds):
        began = time.process_time()
        system = System.fit(records, seed=seed, **choices)
        seconds = time.process_time() - began
        couplings = (
            system.terms().set_index("term")["estimate"][["ZZI", "IZZ"]].abs().round(4).tolist()
        )
        early = System.fit(records.select(records.time <= 70), seed=seed, **choices)
        print(
            f"seed {seed}: {seconds:.1f} s, chi-square "
            f"{system.evaluate(records)['chi_square']:.3f}, couplings {couplings}, "
            f"{system.hidden_levels} hidden level(s); RMSE after 70, fitted up to 70: "
            f"{early.evaluate(records.select(records.time > 70))['rmse']:.4f}"
        )


def cliffords(folder: Path, tiny: bool) -> None:
    ideal = dict(pd.read_csv(folder / "rb_gates.csv").to_numpy())
    for bias in ("0.1", "0.5", "0.54", "0.6")[: 1 if tiny else None]:
        train, *tests = (
            load_data(folder / f"rb_{bias}_{part}.csv") for part in ("train", "test", "long")
        )
        if tiny:
            train, *tests = (rows.select(range(40)) for rows in (train, *tests))
        for levels in (None, 1):
            began = time.process_time()
            system = System.fit(train, ideal=ideal, hidden_levels=levels)
            seconds = time.process_time() - began
            # of p, as the authors' are
            errors = [f"{system.evaluate(test)['rmse'] ** 2 / 4:.5f}" for test in tests]
            print(
                f"bias {bias}, hidden_levels={levels}: {seconds:.1f} s, kept "
                f"{system.hidden_levels};",
                *errors,
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=["intervals", "idle", "cliffords"])
    parser.add_argument("folder", nargs="?", type=Path, default=Path())
    parser.add_argument("--trials", type=int, default=100)
    parser.add_argument("--seeds", type=int, default=5)
    options = parsed(parser, trials=1, seeds=1)
    checks = {
        "intervals": lambda: intervals(options.trials, options.tiny),
        "idle": lambda: idle(options.folder, options.seeds, options.tiny),
        "cliffords": lambda: cliffords(options.folder, options.tiny),
    }
    checks[options.check]()


if __name__ == "__main__":
    main()
