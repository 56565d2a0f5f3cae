"""The master equation's fit beside SciPy and QuTiP, on simulated records, and on recorded ones.

    python benchmarks/lindblad.py speed          beside least_squares around mesolve, from one start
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
from scipy import optimize

from qswm_hybrid import load_data
from qswm_hybrid.data import Records
from qswm_hybrid.envs import ramsey
from qswm_hybrid.estimation.stages import Stop
from qswm_hybrid.lindblad import System
from qswm_hybrid.lindblad.design import blocks_of
from qswm_hybrid.lindblad.operators import placed
from qswm_hybrid.lindblad.plan import Plan, time_unit
from qswm_hybrid.lindblad.stages import Measured, ladder
from qswm_hybrid.lindblad.structure import Structure


def mesolve_fit(
    records: Records, terms: tuple[str, ...], start: np.ndarray
) -> tuple[float, np.ndarray]:
    """Chi-square and H of the same model, with one `mesolve` for each preparation and finite
    differences.

    The weights are H's, and then for each qubit damping, dephasing, the phase, and the three
    chances of a flip.
    """
    import qutip

    qubits = records.qubits
    paulis = {"I": qutip.qeye(2), "X": qutip.sigmax(), "Y": qutip.sigmay(), "Z": qutip.sigmaz()}
    words = [qutip.tensor([paulis[letter] for letter in term]) for term in terms]
    kinds = qutip.destroy(2), paulis["Z"] / np.sqrt(2)
    jumps = [
        qutip.expand_operator(jump, [2] * qubits, qubit)
        for jump in kinds
        for qubit in range(qubits)
    ]
    curves = records.to_frame().groupby(["prepare", "observable"]).indices
    times = np.unique(records.time)

    def state(letter: str, phase: float, flip: float) -> "qutip.Qobj":
        turned = np.cos(phase) * paulis["X"] + np.sin(phase) * paulis["Y"]
        return (1 + (1 - 2 * flip) * {"+": turned, "0": paulis["Z"], "1": -paulis["Z"]}[letter]) / 2

    def read(letter: str, zero: float, one: float) -> "qutip.Qobj":
        return paulis["I"] if letter == "I" else (1 - zero - one) * paulis[letter] + (one - zero)

    def residuals(weights: np.ndarray) -> np.ndarray:
        own = weights[len(terms) :].reshape(6, qubits)
        hamiltonian = sum(weight * word for weight, word in zip(weights, words, strict=False))
        collapses = [
            np.sqrt(rate) * jump for rate, jump in zip(own[:2].ravel(), jumps, strict=True)
        ]
        generator, means = qutip.liouvillian(hamiltonian, collapses), np.zeros(len(records))
        for prepare in np.unique(records.prepare):
            measured = [observable for first, observable in curves if first == prepare]
            effects = [qutip.tensor(list(map(read, word, own[4], own[5]))) for word in measured]
            first = qutip.tensor(list(map(state, prepare, own[2], own[3])))
            for word, curve in zip(
                measured, qutip.mesolve(generator, first, times, e_ops=effects).expect, strict=True
            ):
                means[curves[prepare, word]] = curve
        return (means - records.value) / records.error

    least = np.r_[[-np.inf] * len(terms), np.repeat([0, 0, -np.inf, 0, 0, 0], qubits)]
    result = optimize.least_squares(
        residuals, start, bounds=(least, np.inf), x_scale="jac", ftol=1e-5
    )
    return 2 * result.cost, result.x[: len(terms)]


def own_fit(
    records: Records, terms: tuple[str, ...], start: np.ndarray
) -> tuple[float, np.ndarray]:
    """The same, by one descent on all rows. Building the model is counted."""
    unit = time_unit(records)
    structure = Structure(qubits=records.qubits, terms=terms, noise=("damping", "dephasing"))
    data = Measured(Plan(records, {}, unit), records.value, records.error)
    own, weights = start[len(terms) :].reshape(6, -1), structure.weights(np.zeros(structure.size))
    weights |= {"terms": start[: len(terms)] * unit, "noise": own[:2] * unit, "phases": own[2:3]}
    weights["flips"] = np.stack([1 - own[3:], own[3:]])
    stage = ladder(structure, data, blocks_of(structure, data.plan))[-1]
    best = stage.descend(structure.parts(weights), Stop())
    return stage.squares(best.predicted).sum(), best.parts[0].entries / unit


def speed() -> None:
    for qubits in (1, 2, 3):  # the first also takes the imports, and isn't shown
        records = load_data(f"ramsey:qubits={qubits},shift=0")
        terms = placed(("Z", "ZZ")[:qubits], qubits)
        near = np.array([*ramsey.DETUNINGS[:qubits], *ramsey.COUPLINGS[: qubits - 1]]) + 0.005
        start, found = np.r_[near, np.repeat([0.02, 0.02, 0, 0.02, 0.02, 0.02], qubits)], []
        for fit in (own_fit, mesolve_fit):
            began = time.process_time()
            found.append((*fit(records, terms, start), time.process_time() - began))
        (ours, our_terms, our_seconds), (theirs, their_terms, their_seconds) = found
        if qubits > 1:
            print(
                f"{qubits} qubits, {len(records)} rows: chi-square {ours:.2f} in "
                f"{our_seconds:.3f} s; SciPy and QuTiP {theirs:.2f} in {their_seconds:.2f} s; "
                f"ratio {their_seconds / our_seconds:.0f}; H differs by "
                f"{abs(our_terms - their_terms).max():.0e}"
            )


def intervals(trials: int) -> None:
    truth = {"ZI": ramsey.DETUNINGS[0], "IZ": ramsey.DETUNINGS[1], "ZZ": ramsey.COUPLINGS[0]}
    truth |= {
        f"{name} of {qubit}": getattr(ramsey, name)[qubit]
        for qubit, name in product((0, 1), ("T1", "T2"))
    }
    for shift, terms in ((0, None), (0.03, ["Z", "ZZ"])):
        held, claims = pd.Series(0, list(truth)), 0
        for seed in range(trials):
            system = System.fit(
                load_data(f"ramsey:times=30,shift={shift},seed={seed}"), seed=seed, terms=terms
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


def idle(folder: Path, seeds: int) -> None:
    records = load_data(folder / "ibm_idle_3q.csv")
    for seed in range(seeds):
        began = time.process_time()
        system = System.fit(records, seed=seed)
        seconds = time.process_time() - began
        couplings = (
            system.terms().set_index("term")["estimate"][["ZZI", "IZZ"]].abs().round(4).tolist()
        )
        early = System.fit(records.select(records.time <= 70), seed=seed)
        print(
            f"seed {seed}: {seconds:.1f} s, chi-square "
            f"{system.evaluate(records)['chi_square']:.3f}, couplings {couplings}, "
            f"{system.hidden_levels} hidden level(s); RMSE after 70, fitted up to 70: "
            f"{early.evaluate(records.select(records.time > 70))['rmse']:.4f}"
        )


def cliffords(folder: Path) -> None:
    ideal = dict(pd.read_csv(folder / "rb_gates.csv").to_numpy())
    for bias in ("0.1", "0.5", "0.54", "0.6"):
        train, *tests = (
            load_data(folder / f"rb_{bias}_{part}.csv") for part in ("train", "test", "long")
        )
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
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("check", choices=["speed", "intervals", "idle", "cliffords"])
    parser.add_argument("folder", nargs="?", type=Path, default=Path())
    parser.add_argument("--trials", type=int, default=100)
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    checks = {
        "speed": speed,
        "intervals": lambda: intervals(options.trials),
        "idle": lambda: idle(options.folder, options.seeds),
        "cliffords": lambda: cliffords(options.folder),
    }
    checks[options.check]()


if __name__ == "__main__":
    main()
