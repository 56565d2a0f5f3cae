"""Fits to records whose truth is known in closed form, and to recorded ones."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.spatial.transform import Rotation

from qswm_hybrid import QSWM, QSWMError, Records, load_data
from qswm_hybrid.envs import ramsey
from qswm_hybrid.lindblad import System
from qswm_hybrid.lindblad.design import blocks_of
from qswm_hybrid.lindblad.fitting import Fit
from qswm_hybrid.lindblad.plan import Plan, time_unit
from qswm_hybrid.lindblad.stages import Measured
from qswm_hybrid.lindblad.structure import Structure
from qswm_hybrid.pictures import plot_records

TIME = np.linspace(0, 30, 61)


def noisy(curves, time=TIME, error=0.01):
    parts = [
        pd.DataFrame({"prepare": prepare, "time": time, "observable": observable, "value": means})
        for (prepare, observable), means in curves.items()
    ]
    table = pd.concat(parts, ignore_index=True).assign(error=error)
    return Records(table.assign(value=np.random.default_rng(0).normal(table["value"], error)))


def assert_near(table, truth):
    assert (abs(table["estimate"] - truth) < 4 * table["error"]).all(), table


@pytest.fixture(scope="module")
def records():
    return load_data("ramsey")


@pytest.fixture(scope="module")
def model(records):
    fitted = QSWM("lindblad")
    log = fitted.fit(records.split(0.7)[0], progress=False)
    assert log.notes == fitted.system.findings()
    return fitted


@pytest.mark.slow
def test_it_finds_the_device_and_its_hidden_system(model):
    system = model.system
    assert list(system.terms()["term"]) == ["ZI", "IZ", "ZZ"]
    assert_near(system.terms(), [*ramsey.DETUNINGS[:2], ramsey.COUPLINGS[0]])
    assert system.terms()["error"].max() < 1e-3
    assert_near(system.decays(), [ramsey.T1[0], ramsey.T2[0], ramsey.T1[1], ramsey.T2[1]])
    assert_near(system.hidden().query("quantity.str.startswith('shift')"), [-0.03, 0.03] * 2)
    assert_near(system.ends().query("quantity == '1 read as 0'"), ramsey.MISREAD[1])
    (finding,) = system.findings()
    assert finding.startswith("The records need a hidden system")
    assert list(system.candidates().query("kept")["hidden"]) == ["2 static levels"]


def test_it_forecasts_to_shot_noise_with_intervals_that_hold_the_truth(model, records):
    assert model.evaluate(records.split(0.7)[1])["chi_square"] < 1.3
    table = model.system.forecast(load_data("ramsey:shots=0,duration=120"))
    assert table["value"].between(table["low"], table["high"]).mean() > 0.85
    margins = (table["high"] - table["low"]) / 2
    fitted = table["time"] < model.system.longest
    assert margins[fitted].max() < 1000**-0.5  # one value's noise
    assert margins[fitted].mean() < margins[~fitted].mean()


@pytest.mark.slow
def test_exact_means_are_fitted_exactly_and_without_a_hidden_system():
    exact = load_data("ramsey:shift=0,shots=0,times=20")
    system = System.fit(exact)
    assert system.hidden_levels == 1
    np.testing.assert_allclose(system.expectations(exact), exact.value, atol=1e-8, rtol=0)


def test_noise_is_not_taken_for_a_hidden_system():
    system = System.fit(load_data("ramsey:qubits=1,shift=0"))
    assert system.hidden_levels == 1
    assert "show no hidden system" in system.findings()[0]


def test_rows_of_one_time_show_no_hidden_system():
    scattered = (
        noisy({("+", "X"): np.cos(TIME[:30]) * np.exp(-TIME[:30] / 9)}, time=3)
        .to_frame()
        .drop(columns="error")
    )
    assert {System.fit(Records(scattered), seed=seed).hidden_levels for seed in range(3)} == {1}


@pytest.mark.parametrize("unit", [1e-6, 1e3])
def test_the_unit_of_time_changes_only_the_units(unit):
    table = load_data("ramsey:qubits=1,shift=0").to_frame()
    systems = [
        System.fit(Records(each), hidden_levels=1)
        for each in (table, table.assign(time=table["time"] * unit))
    ]
    plain, scaled = (system.terms()[["estimate", "error"]] for system in systems)
    np.testing.assert_allclose(scaled * unit, plain, rtol=1e-3)


@pytest.mark.parametrize(
    "time", [np.linspace(20.2, 30.2, 41), np.r_[0, 31:46:0.5], np.r_[0:3:0.5, 40:43:0.5]]
)
def test_no_turn_is_lost_in_a_gap_between_the_times(time):
    turning = np.exp((4.6j - 1 / 40) * time)
    system = System.fit(
        noisy({("+", "X"): turning.real, ("+", "Y"): turning.imag}, time), hidden_levels=1
    )
    assert_near(system.terms(), 2.3)
    assert system.terms()["error"].item() < 0.002


def test_an_interval_reaches_over_the_turns_that_a_gap_leaves_open():
    time = np.linspace(200, 201.5, 8)
    system = System.fit(
        noisy({("+", "X"): np.cos(time), ("+", "Y"): np.sin(time)}, time, 0.05), hidden_levels=1
    )
    assert system.terms()["error"].item() > np.pi / 200 / 2


def test_a_fit_without_a_hidden_system_takes_over_a_better_frequency():
    records = noisy({("+", "X"): np.cos(2 * TIME), ("+", "Y"): np.sin(2 * TIME)})
    rng = np.random.default_rng(0)
    data = Measured(Plan(records, {}, time_unit(records)), records.value, records.error)
    structures = [Structure(qubits=1, terms=("Z",), noise=(), hidden_levels=n) for n in (1, 2)]
    plain, hidden = (Fit(each, data, blocks_of(each, data.plan)) for each in structures)
    plain.run(rng)
    hidden.run(rng, plain)
    weights = plain.weights
    plain.optima.clear()
    plain.finish(plain.structure.parts(weights | {"terms": 2 * weights["terms"]}))
    assert not plain.explains
    plain.borrow(hidden, rng)
    assert plain.explains


def test_a_rabi_frequency_is_given_though_its_axis_is_open():
    system = System.fit(
        noisy({("0", "Z"): np.cos(1.6 * TIME)}), terms=["X", "Y"], noise="none", hidden_levels=1
    )
    assert set(system.terms()["open"]) == {"value"}
    (finding,) = (
        each for each in system.findings() if each.startswith("The root sum of squares of X, Y")
    )
    assert float(finding.split()[9]) == pytest.approx(0.8, abs=1e-3)


@pytest.mark.slow
def test_a_drive_is_found_though_nobody_asked_for_it():
    bloch = Rotation.from_rotvec(2 * np.outer(TIME, [0.4, 0, 0.25])).apply([0, 0, 1])
    system = System.fit(
        noisy({("0", axis): means for axis, means in zip("XYZ", bloch.T, strict=True)})
    )
    assert system.hidden_levels == 1
    assert_near(system.terms().set_index("term").loc[list("XYZ")], [0.4, 0, 0.25])


def test_a_switching_fluctuator_is_found():
    rate, shift = 0.15, 0.3  # of a random telegraph signal that is drawn anew at this rate
    beat = np.sqrt(4 * shift**2 - rate**2 / 4)
    decay = np.exp(-rate * TIME / 2) * (
        np.cos(beat * TIME) + rate / (2 * beat) * np.sin(beat * TIME)
    )
    records = noisy({("+", "X"): decay * np.cos(TIME), ("+", "Y"): decay * np.sin(TIME)})
    system = System.fit(records, terms=["Z"], noise="none")
    assert system.structure.environment == "classical"
    assert_near(system.hidden(), [-shift, shift, rate, 0.5, 0.5])


@pytest.mark.slow
def test_a_resonant_defect_is_found():
    swapped = np.cos(0.3 * TIME)
    system = System.fit(
        noisy({("1", "Z"): 1 - 2 * swapped**2, ("+", "X"): swapped, ("+", "Y"): 0, ("0", "Z"): 1})
    )
    assert system.structure.environment == "quantum"
    assert abs(system.hidden().query("quantity == 'exchange'")["estimate"].item()) == pytest.approx(
        0.3, abs=0.002
    )


def test_it_says_what_the_records_leave_open():
    fringes = System.fit(
        noisy({("+", "X"): np.cos(0.8 * TIME) * np.exp(-TIME / 20)}), hidden_levels=1
    )
    assert list(fringes.terms()["open"]) == ["sign"]
    assert abs(fringes.terms()["estimate"].item()) == pytest.approx(0.4, abs=0.002)
    assert list(fringes.decays()["open"]) == ["value", ""]
    relaxation = System.fit(noisy({("1", "Z"): 1 - 2 * np.exp(-TIME / 10)}), hidden_levels=1)
    assert relaxation.findings() == ["The records leave open: Z, T2 of qubit 0."]


def test_gates_are_followed_by_a_unit_of_time(tmp_path):
    rng, rows = np.random.default_rng(0), []
    turns = {
        "Ga": Rotation.from_euler("yx", [90, 90], degrees=True),
        "Gb": Rotation.from_euler("x", 90, degrees=True),
    }
    for length in rng.integers(0, 20, 120):
        gates, vector = rng.choice(list(turns), length), [0, 0, 1]
        for gate in gates:
            vector = 0.99 * (Rotation.from_rotvec([0.04, 0, -0.2]) * turns[gate]).apply(vector)
        rows.append(
            {
                "prepare": 0,
                "gates": "".join(gates),
                "observable": "Z",
                "value": rng.normal(vector[2], 0.01),
            }
        )
    records, model = load_data(pd.DataFrame(rows)), QSWM("lindblad", hidden_levels=1)
    model.fit(
        records, ideal={"Ga": "Y(pi/2) X(pi/2)", "Gb": np.array([[1, -1j], [-1j, 1]]) / np.sqrt(2)}
    )
    assert_near(model.system.terms(), [0.02, 0, -0.1])
    model.save(tmp_path / "model.qswm")
    assert QSWM.load(tmp_path / "model.qswm").evaluate(records) == model.evaluate(records)
    assert len(plot_records(model, records).axes) == 1


def test_saving_keeps_predictions_and_tables(model, records, tmp_path):
    model.save(tmp_path / "model.qswm")
    loaded = QSWM.load(tmp_path / "model.qswm")
    assert torch.equal(loaded.system.expectations(records), model.system.expectations(records))
    pd.testing.assert_frame_equal(loaded.system.terms(), model.system.terms())
    assert loaded.system.findings() == model.system.findings()


def test_the_picture_parts_fit_from_forecast_where_the_fitted_times_end(model, records):
    measured, fit, forecast = plot_records(model, records, until=100).axes[0].lines
    np.testing.assert_array_equal(measured.get_ydata(), records.value[:60])
    assert fit.get_xdata()[-1] == forecast.get_xdata()[0] == records.split(0.7)[0].time.max()
    assert forecast.get_xdata()[-1] == 100


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"terms": ["ZQ"]}, "must be a Pauli word"),
        ({"terms": ["ZZZ"]}, "of 3 qubits, and the records are of 2"),
        ({"hidden_levels": 0}, "hidden_levels"),
        ({"hidden_levels": 1, "environment": "quantum"}, "no hidden system"),
        ({"hidden_levels": 4, "environment": "quantum", "terms": ["X", "ZZ"]}, "more than 1,024"),
        ({"dim": 4}, "Unknown setting 'dim'"),
        ({"history": 4}, "no history"),
        ({"backend": "channel"}, "need QSWM"),
    ],
)
def test_settings_that_cannot_apply_are_refused(records, settings, message):
    with pytest.raises(QSWMError, match=message):
        QSWM(**{"backend": "lindblad"} | settings).fit(records)


def test_other_data_is_refused(model, records):
    trajectories = load_data("eca:episodes=2")
    mistakes = {
        "must be records": lambda: QSWM("lindblad").fit(trajectories),
        "system.expectations": lambda: model.evaluate(trajectories),
        "not fitted yet": lambda: QSWM("lindblad").evaluate(records),
        "must be of 2 qubit": lambda: model.evaluate(load_data("ramsey:qubits=1")),
        "only 5 row": lambda: QSWM("lindblad").fit(records.select(range(5))),
        "no column 'value'": lambda: model.evaluate(
            Records(records.to_frame().drop(columns="value"))
        ),
        "Row 2: 'Gq' is not a standard gate": lambda: model.system.expectations(
            pd.DataFrame({"prepare": "00", "gates": ["Gx:0", "Gq:1"], "observable": "ZZ"})
        ),
    }
    for message, mistake in mistakes.items():
        with pytest.raises(QSWMError, match=message):
            mistake()


@pytest.mark.slow
def test_three_real_qubits_need_their_charge_parity(real_data):
    records = load_data(real_data / "records" / "ibm_idle_3q.csv")
    system = System.fit(records.select(records.time <= 70), terms=["Z", "ZZ"])
    assert system.hidden_levels == 2
    assert list(system.terms()["estimate"][3:].abs()) == pytest.approx([0.1239, 0.0962], rel=0.03)
    assert system.evaluate(records.select(records.time > 70))["rmse"] < 0.04


@pytest.mark.slow
def test_real_clifford_sequences_are_predicted_better_than_by_their_authors(real_data):
    train, long = (
        load_data(real_data / "records" / f"rb_0.54_{part}.csv") for part in ("train", "long")
    )
    ideal = dict(pd.read_csv(real_data / "records" / "rb_gates.csv").to_numpy())
    assert (
        System.fit(train, ideal=ideal, hidden_levels=1).evaluate(long)["rmse"] ** 2 / 4
        < 0.55 * 0.0193
    )
