"""Driven means against QuTiP's solver, and their Jacobian against differences."""

from collections import defaultdict

import numpy as np
import pandas as pd
import pytest
import qutip
from scipy.integrate import solve_ivp

from qswm_hybrid import Records
from qswm_hybrid.envs.transmon import Transmon, random_pulses
from qswm_hybrid.lindblad import Choices
from qswm_hybrid.lindblad.choices import smallest
from qswm_hybrid.lindblad.design import RecordDesign, blocks_of
from qswm_hybrid.lindblad.fitting import Fit
from qswm_hybrid.lindblad.known import Known
from qswm_hybrid.lindblad.plan import Plan
from qswm_hybrid.lindblad.stages import Measured
from qswm_hybrid.lindblad.stepping import FINE

# The second pulse begins late and has a jump, and the last row waits long enough to be squared.
PULSES = pd.DataFrame(
    [
        *[("a", 0, 0, 0), ("a", 2, 0.6, -0.2), ("a", 3, 0.1, 0.5), ("a", 7, 0, 0)],
        *[("b", 0.5, 0.4, 0), ("b", 2, 0.4, 0.3), ("b", 2, -0.5, 0.3), ("b", 4, -0.5, 0.1)],
    ],
    columns=["pulse", "time", "I", "Q"],
)
ROWS = pd.DataFrame(
    [
        ("0", "a", 0, "Z", 0),
        ("+", "b", 1.5, "Y", 0.2),
        ("1", "", 2, "X", 0.3),
        ("r", "a", 150, "Z", 0.1),
    ],
    columns=["prepare", "pulse", "time", "observable", "I"],
)
TRUTH = {
    **{"Z": 0.05, "gain of I": 1.1, "gain of Q": 0.9, "T1": 300, "T2": 200},
    **{"opposite state prepared": 0.01, "0 read as 1": 0.02, "1 read as 0": 0.04},
}
FLAWS = {
    **{"anharmonicity": -1.3, "delay of I": 0.3, "delay of Q": 0.7},
    **{"filter of I": 0.8, "filter of Q": 0.05, "crosstalk of I onto Q": 0.1},
    **{"crosstalk of Q onto I": -0.07, "shift of Z by I": 0.2, "shift of Z by Q": -0.1},
}
CASES = {
    "plain": (2, "none", TRUTH),
    "flawed": (3, "delay+filter+crosstalk+shift", TRUTH | FLAWS),
    "delayed jumps": (2, "delay+timing", TRUTH | {"delay of I": 0.3, "delay of Q": 0.3}),
    "spread": (2, "spread+broadening", TRUTH | {"spread": 0.03, "broadening": 0.002}),
}


def case(name, tolerance=FINE):
    levels, extras, values = CASES[name]
    records = Records(ROWS, pulses=PULSES)
    choices = Choices(
        drives={"I": "0.5 X", "Q": qutip.Qobj(0.5j * (a := qutip.create(levels)) - 0.5j * a.dag())},
        levels=levels,
        extras=extras,
    )
    structure = smallest(choices, records)
    plan = Plan(records, {}, 0.7, structure.drives)
    entries = np.nan_to_num(Known(0.7, values).start(structure))
    return RecordDesign(structure, plan, blocks_of(structure, plan), tolerance), entries


def drive(row, name, values):
    """The drive as it reaches the qubit, with the filter solved as an equation of its own."""
    knots = PULSES[PULSES["pulse"] == row.pulse]
    length, delay = knots["time"].max() if len(knots) else 0, values.get(f"delay of {name}", 0)
    times, levels = knots["time"].to_numpy(), knots[name].to_numpy()

    def sent(time):
        if time - delay >= length:
            return row.I * (name == "I")
        return np.interp(time - delay, times, levels, left=0) if len(times) else 0

    if not (lag := values.get(f"filter of {name}")):
        return sent
    solved = solve_ivp(
        lambda time, y: (sent(time) - y) / lag,
        (0, 30),
        [0],
        "LSODA",
        None,
        True,
        rtol=1e-10,
        atol=1e-11,
    )
    return lambda time: solved.sol(time)[0] if time < 30 else sent(time)


def by_mesolve(row, levels, values, gain=1, shift=0):
    a = qutip.destroy(levels)
    x, y, z = a + a.dag(), 1j * (a.dag() - a), 1 - 2 * a.dag() * a
    first = drive(row, "I", values)
    second = drive(row, "Q", values)
    get = defaultdict(float, values).__getitem__
    hamiltonian = [
        (values["Z"] + shift) * z + get("anharmonicity") / 2 * a.dag() ** 2 * a**2,
        [gain * (values["gain of I"] * x + get("crosstalk of I onto Q") * y) / 2, first],
        [gain * (values["gain of Q"] * y + get("crosstalk of Q onto I") * x) / 2, second],
        [
            z,
            lambda t: (
                get("shift of Z by I") * first(t) ** 2 + get("shift of Z by Q") * second(t) ** 2
            ),
        ],
    ]
    jumps = [a / np.sqrt(300), z * np.sqrt((1 / 200 - 1 / 600) / 2)]
    paulis = {"X": qutip.sigmax(), "Y": qutip.sigmay(), "Z": qutip.sigmaz()}
    bloch = {"0": paulis["Z"], "1": -paulis["Z"], "+": paulis["X"], "r": paulis["Y"]}[row.prepare]
    rho = qutip.Qobj(np.pad(((1 + 0.98 * bloch) / 2).full(), (0, levels - 2)))
    end = {"a": 7, "b": 4, "": 0}[row.pulse] + row.time
    options = {"atol": 1e-11, "rtol": 1e-10, "nsteps": 10**6}
    rho = qutip.mesolve(hamiltonian, rho, [0, end], jumps, options=options).states[-1].full()
    mean = np.trace(paulis[row.observable].full() @ rho[:2, :2]) - rho[2:, 2:].sum()
    return 0.94 * mean.real + 0.02


@pytest.mark.slow
@pytest.mark.parametrize("name", ["plain", "flawed", "delayed jumps"])
def test_driven_means_are_those_of_mesolve(name):
    design, entries = case(name)
    levels, _, values = CASES[name]
    expected = [by_mesolve(row, levels, values) for row in ROWS.itertuples()]
    np.testing.assert_allclose(design.predict(entries), expected, atol=1e-6, rtol=0)


@pytest.mark.slow
def test_a_spread_is_a_mean_over_normal_gains_and_frequencies():
    design, entries = case("spread")
    (row,) = ROWS[1:2].itertuples()
    # two points of each variable have a normal distribution's first three moments
    means = [
        by_mesolve(row, 2, TRUTH, gain, shift) for gain in (0.97, 1.03) for shift in (-0.002, 0.002)
    ]
    assert abs(np.mean(means) - by_mesolve(row, 2, TRUTH)) > 1e-4
    assert design.predict(entries)[1] == pytest.approx(np.mean(means), abs=2e-6)


@pytest.mark.parametrize("name", CASES)
def test_the_driven_jacobian_is_that_of_the_means(name):
    design, entries = case(name, tolerance=1e-9)
    design.structure.weights(entries)["lead"][:] = 0.2
    steps = 1e-6 * np.eye(len(entries))
    differences = [
        (design.predict(entries + step) - design.predict(entries - step)) / 2e-6 for step in steps
    ]
    np.testing.assert_allclose(
        design.jacobian(entries), np.transpose(differences), atol=2e-4, rtol=1e-4
    )


@pytest.mark.parametrize(
    ("levels", "reversed_names"),
    [
        (2, ["Z", "gain of I", "crosstalk", "shift"]),
        (2, ["Z", "gain of Q", "shift"]),
        (3, ["gain of I", "gain of Q", "crosstalk"]),
    ],
)
def test_a_fit_to_rows_of_z_ends_at_the_mirror_image_with_positive_gains(levels, reversed_names):
    rows = random_pulses(30, longest=8)
    choices = Choices(drives=Transmon.DRIVES, levels=levels, extras="crosstalk+shift")
    structure = smallest(choices, rows)
    plan = Plan(rows, {}, 1, structure.drives)
    blocks = blocks_of(structure, plan)
    values = TRUTH | {"anharmonicity": -1.3, "crosstalk": 0.1, "shift": 0.2}
    truth, image = (
        np.nan_to_num(Known(1, each).start(structure))
        for each in (values, values | {name: -values[name] for name in reversed_names})
    )
    means = RecordDesign(structure, plan, blocks).predict(truth)
    fit = Fit(structure, Measured(plan, means, np.full(30, 0.01)), blocks)
    fit.finish(fit.whole.parts(structure.weights(image)))
    fit.succeed(fit, np.random.default_rng(0))
    for name in ("terms", "gains", "crosstalk", "stark", "anharmonicities"):
        np.testing.assert_allclose(fit.weights[name], structure.weights(truth)[name], atol=0.02)
