import itertools
import json

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import linalg, stats

from qswm_hybrid.data.lab.counts import Counts
from qswm_hybrid.data.lab.counts_file import read_counts
from qswm_hybrid.quantum.states import from_coordinates, to_coordinates
from qswm_hybrid.support.errors import QSWMError
from qswm_hybrid.tomography import KINDS, GateSet
from qswm_hybrid.tomography.stages import expected_deviances

X, Y = np.array([[0, 1], [1, 0]]), np.array([[0, -1j], [1j, 0]])
FIDUCIALS = ["", "x", "y", "xx", "xxx", "yyy"]
ANGLES, RATE = {"x": np.pi / 2 + 0.02, "y": np.pi / 2 - 0.01, "p": np.pi - 0.03}, 0.004
UNITARIES = {
    gate: linalg.expm(-0.5j * angle * (Y if gate == "y" else X)) for gate, angle in ANGLES.items()
}


def chances(gates):
    rho = np.diag([0.98, 0.02])
    for gate in gates:
        rho = (
            np.exp(-RATE) * UNITARIES[gate] @ rho @ UNITARIES[gate].conj().T
            + (1 - np.exp(-RATE)) * np.eye(2) / 2
        )
    return rho.diagonal().real


def spelled(gates):
    return "".join(f"G{gate}" for gate in gates)


@pytest.fixture(scope="module")
def counts():
    plan = list(
        itertools.product(FIDUCIALS, ["x", "y", "p", "xy", "xxy", "py"], [1, 4, 16], FIDUCIALS)
    )
    rng = np.random.default_rng(0)
    return Counts(
        [f"{spelled(a)}({spelled(germ)})^{n}{spelled(b)}" for a, germ, n, b in plan],
        [rng.multinomial(2000, chances(a + germ * n + b)) for a, germ, n, b in plan],
    )


@pytest.fixture(scope="module")
def model(counts):
    return GateSet.fit(counts, ideal={"Gp": "X(pi)"})


def test_it_finds_the_angles_and_rates_of_a_known_device(model):
    table = model.gates()
    truth = [ANGLES[row.gate[1]] if row.quantity == "angle" else RATE for row in table.itertuples()]
    assert len(table) == 9
    assert (abs(table.estimate - truth) < 4 * table.error).all()
    assert table.error.max() < 5e-4
    assert model.parameter_count == 3 * 12 + 3 + 4 - 12


def test_it_reports_offsets_infidelities_and_transfer_matrices(model):
    offsets = {"Gp": -0.03, "Gx": 0.02, "Gy": -0.01}
    assert list(model.gates()["offset"].dropna()) == pytest.approx(list(offsets.values()), abs=1e-3)
    table = model.infidelities()
    truth = [1 - (1 + np.exp(-RATE) * (1 + 2 * np.cos(offset))) / 4 for offset in offsets.values()]
    assert (abs(table.infidelity - truth) < 4 * table.error).all()
    assert table.error.max() < 2e-4
    paulis, unitary = np.array([np.eye(2), X, Y, np.diag([1, -1])]), UNITARIES["y"]
    turn = np.einsum("aij,bji->ab", paulis, unitary @ paulis @ unitary.conj().T).real / 2
    expected = np.diag([1, *[np.exp(-RATE)] * 3]) @ turn
    np.testing.assert_allclose(model.transfer_matrices()["Gy"], expected, atol=2e-3)


def test_it_predicts_longer_circuits_and_leaves_only_shot_noise(model, counts):
    np.testing.assert_allclose(
        model.probabilities(["((Gx)^3Gy)^20Gp"])[0], chances("xxxy" * 20 + "p"), atol=0.01
    )
    assert abs(model.evaluate(counts)["excess_sigma"]) < 3
    fresh = model.evaluate(model.sample(counts.texts, 500, seed=1))
    assert abs(fresh["excess_sigma"]) < 3
    assert fresh["expected_deviance"] - model.evaluate(counts)[
        "expected_deviance"
    ] == pytest.approx(31, abs=3)


def test_the_fitted_maps_are_physical(model):
    identity = to_coordinates(torch.eye(2) + 0j).double()
    basis = from_coordinates(torch.eye(4, dtype=torch.float64))
    for channel in model.channels:
        choi = torch.einsum("ab,aij,bkl->ikjl", channel + 0j, basis, basis.conj()).reshape(4, 4)
        assert torch.linalg.eigvalsh(choi).min() > -1e-12
        torch.testing.assert_close(identity @ channel, identity)
    assert (
        torch.linalg.eigvalsh(from_coordinates(torch.cat([model.state[None], model.effects]))).min()
        > -1e-12
    )
    torch.testing.assert_close(model.effects.sum(0), identity)


def test_the_controls_miss_what_they_cannot_express(model, counts):
    fits = {kind: GateSet.fit(counts, kind, {"Gp": X}) for kind in KINDS if kind != "cptp"}
    assert all(fit.evaluate(counts)["excess_sigma"] > 20 for fit in fits.values())
    assert fits["unitary"].gates().query("quantity == 'decay rate'").estimate.abs().max() < 1e-12
    with pytest.raises(QSWMError, match="no rotation angles"):
        fits["classical"].gates()


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["unitary", "depolarised", "classical"])
def test_each_control_fits_a_device_of_its_own_kind(kind, counts):
    device = GateSet.fit(counts, kind, {"Gp": X})
    data = device.sample(counts.texts, 500)
    assert (
        GateSet.fit(data, kind, {"Gp": X}, seed=1).evaluate(data)["deviance"]
        < device.evaluate(data)["deviance"]
    )


def test_a_circuit_that_drifted_fits_worst(model, counts):
    drifted = counts.select(range(len(counts)))
    drifted.counts[100] += torch.tensor([400, 0])
    assert model.worst(drifted, 3).circuit[0] == counts.texts[100]


def test_a_description_and_the_tensors_restore_it(model, counts):
    restored = GateSet.from_description(json.loads(json.dumps(model.description())))
    restored.load_state_dict(model.state_dict())
    pd.testing.assert_frame_equal(restored.gates(), model.gates())
    assert restored.evaluate(counts) == model.evaluate(counts)


def test_gates_are_matched_by_label(model):
    assert model.evaluate(Counts(["GyGy"], [chances("yy") * 1000]))["deviance"] < 1
    with pytest.raises(QSWMError, match="Unknown gate 'Gz'"):
        model.evaluate(Counts(["Gz"], [[1, 1]]))
    with pytest.raises(QSWMError, match="1 qubit"):
        model.evaluate(Counts(["Gx:0"], [[1, 1, 1, 1]]))


def test_what_the_circuits_leave_open_has_a_wide_interval():
    assert GateSet.fit(Counts(["{}", "Gx"], [[990, 10], [500, 500]])).gates().error.min() > 0.1


def test_two_qubits_with_layers():
    turn = {"x": linalg.expm(-0.25j * np.pi * X), "y": linalg.expm(-0.25j * np.pi * Y)}
    gates = {
        "Gx:0": np.kron(turn["x"], np.eye(2)),
        "[Gy:0Gx:1]": np.kron(turn["y"], turn["x"]),
        "Gxx:0:1": linalg.expm(-0.5j * 1.6 * np.kron(X, X)),
    }
    rng = np.random.default_rng(0)
    words = [rng.choice(list(gates), rng.integers(1, 10)) for _ in range(150)]
    states = [
        np.linalg.multi_dot([*(gates[gate] for gate in word[::-1]), np.eye(4)[0]]) for word in words
    ]
    data = Counts(
        ["".join(word) for word in words],
        [rng.multinomial(10_000, abs(state) ** 2) for state in states],
    )
    fit = GateSet.fit(data, "unitary")
    assert fit.evaluate(data)["excess_sigma"] < 3
    angle = fit.gates().query("gate == 'Gxx:0:1' and quantity == 'angle'")
    assert angle.estimate.item() == pytest.approx(1.6, abs=0.005)


@pytest.mark.parametrize(
    ("shots", "chance"), [(1, 0.5), (50, 0.001), (50, 0.1), (50, 0.45), (1000, 0.3)]
)
def test_expected_deviance_is_the_binomial_mean(shots, chance):
    seen = np.arange(shots + 1)
    logs = stats.binom.logpmf(seen, shots, chance)
    exact = 2 * np.exp(logs) @ (stats.binom.logpmf(seen, shots, seen / shots) - logs)
    assert expected_deviances(np.array([shots]), np.array([[chance, 1 - chance]]))[
        0
    ] == pytest.approx(exact, abs=2e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "most"), [("sandia_2015_03_30.txt", 5043), ("sandia_2015_02_09.txt", 4219)]
)
def test_a_recorded_ion_is_fitted_as_well_as_by_pygsti(real_data, name, most):
    data = read_counts(real_data / "device" / name)
    assert GateSet.fit(data).evaluate(data)["deviance"] <= most
