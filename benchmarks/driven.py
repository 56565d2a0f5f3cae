"""Fits of driven devices, and the pulses designed on them, against the truth and beside peers.

    python benchmarks/driven.py everyday      false hidden systems and coverage, in 200 experiments
    python benchmarks/driven.py aquila DIR    aquila_*.csv, as docs/records.md describes them
    python benchmarks/driven.py gates         X gates on ten transmons
    python benchmarks/driven.py pairs         CNOT gates on ten pairs of qubits
    python benchmarks/driven.py tuning        SPSA on the device, with 20 times the shots
    python benchmarks/driven.py suggest       suggested rows beside three times as many random ones
    python benchmarks/driven.py qutip         the fit's time beside SciPy with QuTiP
    python benchmarks/driven.py dynamiqs      and beside SciPy with dynamiqs under jax.jit
    python benchmarks/driven.py grape         design's time beside qutip-qtrl

Times are CPU seconds, without compilation.
"""

import argparse
import os
import time
from collections.abc import Callable, Iterator
from functools import partial, reduce
from itertools import product
from pathlib import Path
from typing import Any

os.environ.update(
    dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
)

import numpy as np
import pandas as pd
from running import has_peer, parsed
from scipy import linalg, optimize

from qswm_hybrid import load_data
from qswm_hybrid.data import Records
from qswm_hybrid.envs.physics.shots import estimated
from qswm_hybrid.envs.transmon import Transmon, random_pulses
from qswm_hybrid.lindblad import Choices, System
from qswm_hybrid.lindblad.choices import smallest
from qswm_hybrid.lindblad.generators import conjugation, site_basis, transfer
from qswm_hybrid.lindblad.known import FLIPS, Known
from qswm_hybrid.lindblad.plan import time_unit
from qswm_hybrid.lindblad.stepping import Stepper
from qswm_hybrid.lindblad.system import SystemDescription
from qswm_hybrid.lindblad.waveforms import Programs
from qswm_hybrid.quantum.named import AXIS_STATES, CNOT
from qswm_hybrid.quantum.paulis import pauli_matrix

SHEET: dict[str, Any] = {"drives": Transmon.DRIVES, "levels": 3, "guess": Transmon.DATA_SHEET}
BOUNDS: Any = {"I": 0.6, "Q": 0.6}
PAIR = {"I0": "0.5 XI", "Q0": "0.5 YI", "I1": "0.5 IX", "Q1": "0.5 IY"}
IDEAL_ENDS = dict.fromkeys(FLIPS, 0.0)
NO_SEARCH: dict[str, Any] = {"hidden_levels": 1, "extras": "none"}  # for a tiny run


def timed(function: Callable[..., Any], *given: Any, **options: Any) -> tuple[Any, float]:
    began = time.process_time()
    return function(*given, **options), time.process_time() - began


def stated(rows: Records, values: dict[str, float], **choices: Any) -> System:
    """The system that has exactly these values."""
    structure = smallest(Choices(**choices), rows)
    unit = time_unit(rows, choices["drives"])
    facts: Any = dict.fromkeys(("candidates", "skipped", "unused"), ())
    system = System(
        SystemDescription(
            structure=structure,
            unit=unit,
            longest=1,
            ideal={},
            rivals=0,
            has_errors=False,
            explains=True,
            **facts,
        )
    )
    entries = np.nan_to_num(Known(unit, IDEAL_ENDS | {"gain": 1} | values).start(structure))
    return system._filled(entries, np.zeros(system.root.shape), [])


def true_system(device: Transmon) -> System:
    values = {"Z": -device.detuning / 2, "anharmonicity": device.anharmonicity}
    values |= {"gain of I": device.gains[0], "gain of Q": device.gains[1], "crosstalk": device.skew}
    values |= {"filter": device.filter, "T1": device.t1, "T2": device.t2}
    return stated(random_pulses(9), values, **SHEET, extras="filter+crosstalk")


def experiment(kind: str, rng: np.random.Generator) -> tuple[pd.DataFrame, dict[str, float]]:
    """Rows of 1,000 shots from a dense Liouvillian, and the true terms and times."""
    turns, sign = rng.uniform, lambda: rng.choice([-1, 1])
    curves, detunings, t1 = [("0", "Z")], [0.0], turns(3, 10)
    if kind == "T1":
        curves, terms, t1 = [("1", "Z")], {"Z": 0.0}, turns(0.2, 0.6)
    elif kind == "Ramsey":
        curves, terms, t1 = [("+", "X")], {"Z": sign() * turns(3, 20)}, turns(0.6, 2)
    elif kind in ("Rabi", "chevron"):
        terms = {"X": turns(1.3, 15) if kind == "Rabi" else turns(4, 10), "Z": turns(-0.5, 0.5)}
        detunings = detunings if kind == "Rabi" else [-16, -8, 0, 8, 16]
    elif kind == "conditional Ramsey":
        curves = [("+0", "XI"), ("+1", "XI")]
        terms = {"ZI": sign() * turns(6, 14), "ZZ": turns(1, 4)}
    else:
        curves = list(product(("00", "10"), ("IX", "IY", "IZ")))
        terms = {word: rng.normal(0, 0.7) for word in ("IY", "IZ", "ZY", "ZZ")}
        terms |= {"IX": turns(1, 4), "ZX": sign() * turns(3, 7)}
    qubits, t2 = len(curves[0][0]), t1 * turns(0.6, 1.6)
    unit, times, tables = np.eye(2**qubits), np.linspace(0, 1, 31), []
    jumps = [
        reduce(np.kron, [jump if site == qubit else np.eye(2) for site in range(qubits)])
        for jump in (np.eye(2, k=1) / t1**0.5, np.diag([1, -1]) * (0.5 / t2 - 0.25 / t1) ** 0.5)
        for qubit in range(qubits)
    ]
    flip, zero, one = turns(0, 0.02), turns(0.005, 0.03), turns(0.01, 0.06)
    for detuning, (prepare, word) in product(detunings, curves):
        hamiltonian = sum(value * pauli_matrix(term) for term, value in terms.items())
        effective = hamiltonian + detuning / 2 * pauli_matrix("Z" * qubits)
        effective = effective - 0.5j * sum(jump.T @ jump for jump in jumps)
        generator = -1j * (np.kron(effective, unit) - np.kron(unit, effective.conj()))
        generator += sum(np.kron(jump, jump) for jump in jumps)
        kets = AXIS_STATES[["01+-rl".index(state) for state in prepare]]
        rho = reduce(
            np.kron, [(1 - 2 * flip) * np.outer(ket, ket.conj()) + flip * np.eye(2) for ket in kets]
        )
        ends = linalg.expm(np.multiply.outer(times, generator)) @ rho.ravel()
        means = (1 - zero - one) * (ends @ pauli_matrix(word).T.ravel()).real + one - zero
        columns = {"prepare": prepare, "observable": word, "time": times, "detuning": detuning}
        tables.append(pd.DataFrame(columns | {"value": estimated(means, 1000, rng), "shots": 1000}))
    return pd.concat(tables, ignore_index=True), terms | {"T1": t1, "T2": t2, "gain of detuning": 1}


def everyday(trials: int, tiny: bool) -> Iterator[dict[str, Any]]:
    kinds = ("T1", "Ramsey", "Rabi", "chevron", "conditional Ramsey", "cross resonance")
    for trial in range(trials or 200):
        kind = kinds[trial % len(kinds)]
        table, truth = experiment(kind, np.random.default_rng(trial))
        drives = {"detuning": "0.5 Z"} if kind == "chevron" else {}
        system, seconds = timed(
            System.fit, Records(table), drives=drives, **NO_SEARCH if tiny else {}
        )
        tables = (
            system.terms().rename(columns={"term": "quantity"}),
            system.decays(),
            system.drives(),
        )
        held = [
            row.low <= (np.copysign(true, row.estimate) if row.open else true) <= row.high
            for table in tables
            for row in table.itertuples()
            if row.open != "value"
            for true in [truth.get(row.quantity, 0)]
        ]
        yield {
            "kind": kind,
            "hidden": int(system.hidden_levels > 1),
            "intervals": len(held),
            "held": sum(held),
            "seconds": seconds,
        }


def aquila(folder: Path, tiny: bool) -> Iterator[dict[str, Any]]:
    train, test = (
        load_data(folder / f"aquila_{part}.csv", pulses=folder / "aquila_pulses.csv")
        for part in ("train", "test")
    )
    if tiny:
        train, test = (rows.select(rows.duration.argsort()[:20]) for rows in (train, test))
    drives = {"omega": "0.5 X", "detuning": "0.5 Z"}
    system, seconds = timed(System.fit, train, drives=drives, **NO_SEARCH if tiny else {})
    yield system.evaluate(test) | {"seconds": seconds, "extras": " ".join(system.structure.extras)}


def gates(trials: int, tiny: bool) -> Iterator[dict[str, Any]]:
    for number in range(trials or 10):
        device = Transmon.random(number)
        rows = load_data(f"transmon:device={number},seed={number}" + ",pulses=20,longest=8" * tiny)
        system, seconds = timed(System.fit, rows, **SHEET, **NO_SEARCH if tiny else {})
        pulse, best = (
            each.design("X(pi)", 12, BOUNDS, knots=3 if tiny else None)
            for each in (system, true_system(device))
        )
        found, least = device.infidelity(pulse.table), device.infidelity(best.table)
        facts = {"infidelity": found, "on_truth": least, "ratio": found / least, "seconds": seconds}
        yield facts | {
            "low": pulse.low,
            "high": pulse.high,
            "held": int(pulse.low <= found <= pulse.high),
        }


def playing(system: System) -> Callable[[pd.DataFrame], np.ndarray]:
    """A function from a table of knots to the map that it makes on a stated system."""
    estimates, structure = system._estimates, system.structure
    block, entries = structure.whole_block, estimates.entries
    scales = [estimates.unit, *(drive.scale for drive in structure.drives)]

    def play(table: Any) -> np.ndarray:
        waveform = np.asarray(table) / scales
        programs = Programs.of([waveform], 0 * waveform[:1, 1:], np.zeros(1))
        stepper = Stepper(structure, block, programs, 1e-2, entries)
        states = np.eye(stepper.size)[None]
        return stepper.run(stepper.weights(entries), np.zeros(1, int), states).ends[0].T

    return play


def pairs(trials: int, tiny: bool) -> Iterator[dict[str, Any]]:
    """Two qubits with a fixed ZZ, and 200 pulses of 500 shots whose outcomes are counted."""
    ideal = transfer(conjugation(CNOT), [2, 2]).toarray()
    count, longest, duration, corners = (20, 6, 2, 3) if tiny else (200, 44, 24, None)
    for number in range(trials or 10):
        rng = np.random.default_rng(number)
        halves = [
            random_pulses(count, 2 * number + qubit, longest).pulses.knots.values()
            for qubit in range(2)
        ]
        knots = [
            pd.DataFrame(
                np.column_stack([first[:size], second[:size, 1:]]), columns=["time", *PAIR]
            ).assign(pulse=name)
            for name, (first, second) in enumerate(zip(*halves, strict=True))
            for size in [min(len(first), len(second))]
        ]
        pulses = pd.concat(knots, ignore_index=True)
        rows = pd.DataFrame(
            product(["00"], range(count), ["00", "01", "10", "11"]),
            columns=["prepare", "pulse", "outcome"],
        )
        values = {
            "ZI": rng.normal(0, 0.01),
            "IZ": rng.normal(0, 0.01),
            "ZZ": rng.normal(0.05, 0.005),
        }
        values |= {f"gain of {name}": rng.normal(1, 0.05) for name in PAIR}
        values |= {"T1": 20_000, "T2": 20_000, "0 read as 1": 0.01, "1 read as 0": 0.03}
        truth = stated(Records(rows, pulses=pulses), values, drives=PAIR)
        chances = truth.expectations(Records(rows, pulses=pulses)).numpy().reshape(-1, 4)
        counts = rng.multinomial(500, chances / chances.sum(1, keepdims=True)).ravel()
        records = Records(rows.assign(count=counts), pulses=pulses)
        system, seconds = timed(
            System.fit,
            records,
            drives=PAIR,
            guess={"ZZ": 0.05},
            **NO_SEARCH if tiny else {"extras": "none"},
        )
        designs = [
            each.design("CNOT", duration, dict.fromkeys(PAIR, 0.6), knots=corners)
            for each in (system, truth)
        ]
        found, least = (
            0.8 * (1 - np.vdot(ideal, playing(truth)(each.table)) / 16) for each in designs
        )
        held = int(designs[0].low <= found <= designs[0].high)
        yield {
            "infidelity": found,
            "on_truth": least,
            "ratio": found / least,
            "held": held,
            "seconds": seconds,
        }


def spsa(
    number: int, length: int, gain: float, nudge: float, steps: int, shots: int = 2_000_000
) -> float:
    """The true infidelity that SPSA reaches from a design on the data sheet.

    It raises the survival of a random state through `length` gates with exact turns about Z between
    them, which magnifies the errors as randomised benchmarking does.
    """
    device, rng = Transmon.random(number), np.random.default_rng(number)
    sheet = stated(random_pulses(9), Transmon.DATA_SHEET, **SHEET, noise="none")
    table, play = sheet.design("X(pi)", 12, BOUNDS).table, playing(true_system(device))
    frames = [np.diag(1j ** (turn * np.arange(3))) for turn in range(4)]
    flip, *turns = (
        transfer(conjugation(each), [3]).toarray() for each in (np.eye(3)[[1, 0, 2]], *frames)
    )
    kets = np.pad(AXIS_STATES, ((0, 0), (0, 1)))
    starts = np.einsum("si,bij,sj->bs", kets.conj(), site_basis(3), kets).real

    def measured(knots: np.ndarray, sequence: np.ndarray) -> float:
        gate, real, ideal = play(knots), starts, starts
        for turn in sequence:
            real, ideal = turns[turn] @ (gate @ real), turns[turn] @ (flip @ ideal)
        chance = device.misread[1] + (1 - sum(device.misread)) * np.vdot(real, ideal) / 18
        return rng.binomial(count := shots // (2 * steps), np.clip(chance, 0, 1)) / count / length

    knots, visited = table.to_numpy().copy(), []
    for step in range(steps):
        move = np.pad(rng.choice([-1, 1], (len(knots) - 2, 2)), ((1, 1), (1, 0)))
        sequence = rng.integers(4, size=length)
        slope = (
            measured(knots + nudge * move, sequence) - measured(knots - nudge * move, sequence)
        ) / (2 * nudge)
        knots[:, 1:] = (knots + gain / (1 + step / 50) ** 0.6 * slope * move)[:, 1:].clip(-0.6, 0.6)
        visited.append(knots.copy())
    return device.infidelity(pd.DataFrame(np.mean(visited[steps // 2 :], 0), columns=table.columns))


def tuning(trials: int, tiny: bool) -> Iterator[dict[str, Any]]:
    """SPSA's settings are the best of a grid on a device that isn't scored."""
    grid = list(product((1, 10, 40), (0.05, 0.2), (0.01, 0.03)))[: 1 if tiny else None]
    steps = 4 if tiny else 200
    best = min(grid, key=lambda settings: spsa(100, *settings, steps))
    for number in range(trials or 10):
        yield {"infidelity": spsa(number, *best, steps), "settings": str(best)}


def suggest(trials: int, tiny: bool) -> Iterator[dict[str, Any]]:
    """A pilot of 40 pulses and 60 of 1,000 candidates, beside 300 random pulses."""
    pilot, added, candidates, many, longest = (
        (20, 2, 10, 30, 8) if tiny else (40, 60, 1000, 300, 44)
    )
    for number in range(trials or 10):
        device, pool = Transmon.random(number), random_pulses(pilot + candidates, number, longest)
        fit = partial(System.fit, **SHEET, **NO_SEARCH if tiny else {"extras": "filter+crosstalk"})
        measured = device.measure(pool, seed=number)
        others = pool.select(range(pilot, len(pool)))
        chosen = pilot + fit(measured.select(range(pilot))).suggest(others, added).index
        errors = [
            np.concatenate([system.terms()["error"], system.drives()["error"]])
            for system in (
                fit(measured.select(rows)) for rows in ([*range(pilot), *chosen], range(many))
            )
        ]
        ratios = errors[0] / errors[1]
        yield {"error_ratio": np.exp(np.log(ratios).mean()), "worst_parameter": ratios.max()}


def beside(
    make: Callable[[Records], tuple[Any, Any]], trials: int, tiny: bool
) -> Iterator[dict[str, Any]]:
    """Fits of Z, the anharmonicity and two gains to 40 pulses, all from the data sheet."""
    rows = random_pulses(10, longest=8) if tiny else random_pulses(40, longest=20)
    truth = {"Z": 0.01, "anharmonicity": -1.35, "gain of I": 1.04, "gain of Q": 0.97}
    means = stated(rows, truth, **SHEET, noise="none").expectations(rows).numpy()
    predict, jacobian = make(rows)
    for number in range(trials or 3):
        values = np.random.default_rng(number).normal(means, 0.02)
        records = Records(rows.to_frame().assign(value=values, error=0.02), pulses=rows.pulses)
        system, ours = timed(
            System.fit, records, **SHEET, terms="Z", noise="none", extras="none", fixed=IDEAL_ENDS
        )
        found, theirs = timed(
            optimize.least_squares,
            lambda weights, values=values: predict(weights) - values,
            [0, -1.3, 1, 1],
            jacobian,
            ftol=1e-4,
        )
        gap = abs(found.x - [*system.terms()["estimate"], *system.drives()["estimate"]]).max()
        yield {"ours": ours, "theirs": theirs, "ratio": theirs / ours, "gap": gap}


def with_qutip(rows: Records) -> tuple[Any, Any]:
    import qutip

    a, waveforms = qutip.destroy(3), [rows.knots(name, "IQ").T.copy() for name in rows.pulse]
    drives = [
        [qutip.coefficient(own, tlist=times, order=1) for own in both] for times, *both in waveforms
    ]

    def predict(weights: np.ndarray) -> np.ndarray:
        steady = weights[0] * (1 - 2 * qutip.num(3)) + weights[1] * qutip.fock_dm(3, 2)
        x, y = weights[2] / 2 * (a + a.dag()), weights[3] * 0.5j * (a.dag() - a)
        ends = [
            qutip.mesolve(
                [steady, [x, first], [y, second]], qutip.fock_dm(3, 0), [0, end]
            ).final_state
            for (first, second), end in zip(drives, rows.duration, strict=True)
        ]
        return np.array([2 * end[0, 0].real - 1 for end in ends])

    def jacobian(weights: np.ndarray) -> np.ndarray:
        return optimize.approx_fprime(weights, predict, 1e-4)  # larger than the solver's own noise

    return predict, jacobian


def with_dynamiqs(rows: Records) -> tuple[Any, Any]:
    import dynamiqs as dq
    import jax
    import jax.numpy as jnp

    dq.set_precision("double")
    a, times = dq.destroy(3, layout=dq.dense), np.arange(0, rows.duration.max() + 1, 2)
    knots = np.array(
        [
            np.pad(own := rows.knots(name, "IQ")[:, 1:], ((0, len(times) - len(own)), (0, 0)))
            for name in rows.pulse
        ]
    )

    def one(weights: Any, own: Any) -> Any:
        """Z no longer changes once a pulse has ended, so all can end together."""
        steady = dq.asqarray(
            jnp.diag(weights[0] * jnp.array([1, -1, -3]) + weights[1] * jnp.array([0, 0, 1])) + 0j
        )
        x = dq.modulated(lambda t: jnp.interp(t, times, own[:, 0]), weights[2] / 2 * (a + a.dag()))
        y = dq.modulated(
            lambda t: jnp.interp(t, times, own[:, 1]), weights[3] * 0.5j * (a.dag() - a)
        )
        solved = dq.mesolve(
            steady + x + y,
            [],
            dq.fock_dm(3, 0),
            jnp.array([0, times[-1]]),
            gradient=dq.gradient.Forward(),
            progress_meter=False,
        )
        return 2 * solved.final_state.to_jax()[0, 0].real - 1

    def means(weights: Any) -> Any:
        return jax.vmap(one, (None, 0))(weights, knots)

    predict, jacobian = jax.jit(means), jax.jit(jax.jacfwd(means))
    for compiled in (predict, jacobian):
        compiled(np.array([0, -1.3, 1, 1])).block_until_ready()
    return (lambda weights: np.asarray(predict(weights))), (
        lambda weights: np.asarray(jacobian(weights))
    )


def grape(trials: int, tiny: bool) -> Iterator[dict[str, Any]]:
    """A CNOT without noise, on 24 slots or between 25 knots. GRAPE stops at our infidelity."""
    import qutip

    with_peer = has_peer("qutip_qtrl", "pip install qutip-qtrl", tiny)
    knots = pd.DataFrame({"time": [0, 24]} | dict.fromkeys(PAIR, 0.6))
    rows = Records(pd.DataFrame({"prepare": ["00"], "observable": "ZZ"}), pulses=knots)
    system = stated(rows, {"ZZ": 0.05}, drives=PAIR, noise="none")
    drift, _, drives = system.to_qutip()
    system.design("CNOT", 24, knots=3)
    for seed in range(trials or 5):
        pulse, ours = timed(system.design, "CNOT", 24, knots=3 if tiny else None, seed=seed)
        if not with_peer:
            yield {"ours": ours, "infidelity": pulse.infidelity}
            continue
        from qutip_qtrl import pulseoptim

        np.random.seed(seed)
        found, theirs = timed(
            pulseoptim.optimize_pulse_unitary,
            *(drift, list(drives.values()), qutip.qeye([2, 2]), qutip.gates.cnot(), 24, 24),
            amp_lbound=-0.6,
            amp_ubound=0.6,
            pulse_scaling=0.3,
            fid_err_targ=pulse.infidelity / 1.6,  # its error is 1 - |tr(U^H V)| / 4
        )
        yield {
            "ours": ours,
            "theirs": theirs,
            "ratio": theirs / ours,
            "infidelity": pulse.infidelity,
            "reached": 1.6 * found.fid_err,
        }


def main() -> None:
    checks = {each.__name__: each for each in (everyday, gates, pairs, tuning, suggest, grape)}
    checks |= {"qutip": partial(beside, with_qutip), "dynamiqs": partial(beside, with_dynamiqs)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=[*checks, "aquila"])
    parser.add_argument("folder", nargs="?", type=Path, default=Path())
    parser.add_argument("--trials", type=int, default=0)
    options, rows = parsed(parser, trials=1), []
    true_system(Transmon()).expectations(random_pulses(1))  # loads the kernel
    for row in (
        aquila(options.folder, options.tiny)
        if options.check == "aquila"
        else checks[options.check](options.trials, options.tiny)
    ):
        rows.append(row)
        print(
            *(
                f"{name}={value:.3g}" if isinstance(value, float) else f"{name}={value}"
                for name, value in row.items()
            ),
            flush=True,
        )
    print(pd.DataFrame(rows).select_dtypes("number").agg(["min", "median", "max", "sum"]))


if __name__ == "__main__":
    main()
