import copy
import pickle

import numpy as np
import pytest
import torch
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, ReadoutError, depolarizing_error, pauli_error
from scipy.stats import chisquare

from qswm_hybrid.circuits.program.gates import Instruction, Program
from qswm_hybrid.circuits.program.noise import Noise
from qswm_hybrid.circuits.simulators import chip
from qswm_hybrid.circuits.simulators.opening import open_simulator
from qswm_hybrid.circuits.simulators.options import SimulatorOptions
from qswm_hybrid.support.errors import QSWMError

NOISE = Noise(depolarising=0.02, amplitude_damping=0.05, phase_damping=0.03, readout=0.04)


def on_aer(shots=None, noise=None, seed=0):
    options = SimulatorOptions(simulator="qiskit.aer", shots=shots, noise=noise, seed=seed)
    return open_simulator(options, 0)


def program(wires, *instructions, measured=None):
    return Program(
        wires, tuple(Instruction(*each) for each in instructions), tuple(measured or range(wires))
    )


TURN = program(1, ("ry", (0,), 0))
EVERY_GATE = program(
    3,
    *[
        ("ry", (0,), 0),
        ("h", (1,)),
        ("cx", (0, 2)),
        ("rzz", (1, 2), 1),
        ("rx", (1,), 2),
        ("reset", (0,)),
    ],
    *[("x", (0,)), ("ry", (2,), 3), ("cz", (1, 2)), ("rz", (2,), 0), ("h", (2,)), ("cx", (2, 0))],
    measured=(2, 0, 1),
)
EARLY = program(
    2, ("ry", (0,), 0), ("measure", (0,)), ("ry", (0,), 1), ("cx", (0, 1)), measured=(1,)
)
ANGLES = torch.tensor([[0.9, 1.3, -0.6, 0.4], [2.0, 0.5, 1.1, -1.7]], dtype=torch.float64)


def reference(angles, noise):
    """`EVERY_GATE` on PennyLane's own gates and channels."""
    import pennylane as qml

    names = {
        "rx": "RX",
        "ry": "RY",
        "rz": "RZ",
        "rzz": "IsingZZ",
        "h": "H",
        "x": "X",
        "cx": "CNOT",
        "cz": "CZ",
    }

    @qml.qnode(qml.device("default.mixed", wires=3))
    def run():
        for name, wires, slot in EVERY_GATE.instructions:
            if name == "reset":
                qml.ResetError(1.0, 0.0, wires)
                continue
            getattr(qml, names[name])(*([] if slot is None else [float(angles[slot])]), wires=wires)
            for wire in wires:
                qml.DepolarizingChannel(noise.depolarising, wire)
                qml.AmplitudeDamping(noise.amplitude_damping, wire)
                qml.PhaseDamping(noise.phase_damping, wire)
        for wire in range(3):
            qml.BitFlip(noise.readout, wire)
        return qml.probs(EVERY_GATE.measured)

    return run()


def assert_drawn_from(frequencies, probabilities, shots):
    for seen, expected in zip(frequencies.numpy(), probabilities.numpy(), strict=True):
        possible = expected > 1e-12
        assert chisquare(shots * seen[possible], shots * expected[possible]).pvalue > 1e-3


def test_wire_zero_is_the_most_significant_bit():
    for shots in (None, 8):
        assert on_aer(shots).run(program(3, ("x", (0,))), torch.empty(2, 0)).argmax(1).tolist() == [
            4,
            4,
        ]


@pytest.mark.parametrize("noise", [Noise(), NOISE])
def test_exact_with_resets_and_noise_is_the_mixture_and_not_a_trajectory(noise):
    expected = np.stack([reference(row, noise) for row in ANGLES])
    np.testing.assert_allclose(on_aer(noise=noise).run(EVERY_GATE, ANGLES), expected, atol=1e-6)


def test_readout_error_is_the_same_in_torch():
    clean, misread = (on_aer(noise={"readout": p}).run(EVERY_GATE, ANGLES) for p in (0, 0.1))
    torch.testing.assert_close(Noise(readout=0.1).confuse(clean), misread)


def test_depolarising_is_the_probability_of_a_pauli_error():
    theirs = NoiseModel(["ry"])
    theirs.add_all_qubit_quantum_error(depolarizing_error(4 * 0.09 / 3, 1), "ry")
    for noise in (0.09, theirs):
        assert on_aer(noise=noise).run(TURN, torch.zeros(1, 1))[0, 1] == pytest.approx(0.06)


def test_an_early_measurement_collapses_the_state_and_is_the_high_bit():
    first, second = np.sin(ANGLES[0, :2].numpy() / 2) ** 2
    expected = [
        (1 - first) * (1 - second),
        (1 - first) * second,
        first * second,
        first * (1 - second),
    ]
    np.testing.assert_allclose(on_aer().run(EARLY, ANGLES)[0], expected, atol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("circuit", [TURN, EVERY_GATE, EARLY])
@pytest.mark.parametrize("noise", [None, NOISE])
def test_shots_are_counts_from_the_exact_distribution(circuit, noise):
    frequencies = on_aer(2048, noise).run(circuit, ANGLES)
    assert torch.equal(2048 * frequencies, (2048 * frequencies).round())
    assert_drawn_from(frequencies, on_aer(noise=noise).run(circuit, ANGLES), 2048)


def test_a_seed_repeats_and_calls_rows_and_neighbouring_seeds_differ():
    coins = program(
        6,
        *[("h", (wire,)) for wire in range(6)],
        ("measure", (0,)),
        ("x", (0,)),
        measured=range(1, 6),
    )
    same = torch.empty(2, 0)
    aer = on_aer(512, seed=1)
    twins = [on_aer(512, seed=1), copy.deepcopy(aer), pickle.loads(pickle.dumps(aer))]
    first = aer.run(coins, same)
    assert all(torch.equal(twin.run(coins, same), first) for twin in twins)
    rows = torch.cat([first, aer.run(coins, same), on_aer(512, seed=2).run(coins, same)])
    # shots shifted by one seed would differ in one outcome
    assert torch.pdist(512 * rows, p=1).min() > 50


def test_a_batch_is_one_job_and_a_program_is_transpiled_once(monkeypatch):
    calls = []
    for owner, name in ((chip, "transpile"), (AerSimulator, "run")):
        real = getattr(owner, name)
        monkeypatch.setattr(
            owner, name, lambda *a, real=real, name=name, **k: calls.append(name) or real(*a, **k)
        )
    model = NoiseModel()
    model.add_all_qubit_quantum_error(depolarizing_error(0.1, 1), "sx")
    aer = on_aer(noise=model)
    for _ in range(2):
        aer.run(TURN, torch.rand(50, 1))
    assert calls == ["transpile", "run", "run"]


def test_gates_that_cancel_keep_their_noise_in_the_models_basis():
    model = NoiseModel(["rz", "sx", "cx"])
    model.add_all_qubit_quantum_error(pauli_error([("IX", 0.1), ("II", 0.9)]), "cx")
    found = on_aer(noise=model).run(
        program(2, ("cz", (0, 1)), ("cz", (0, 1)), measured=(0,)), torch.empty(1, 0)
    )
    assert found[0, 1] == pytest.approx(2 * 0.1 * 0.9)


def test_a_qubits_own_readout_error_replaces_the_common_one():
    model = NoiseModel()
    model.add_all_qubit_readout_error(ReadoutError([[0.9, 0.1], [0.3, 0.7]]))
    model.add_readout_error(ReadoutError([[0.8, 0.2], [0.4, 0.6]]), [0], warnings=False)
    found = on_aer(noise=model).run(program(2, ("x", (0,))), torch.empty(1, 0))
    np.testing.assert_allclose(found[0], np.kron([0.4, 0.6], [0.9, 0.1]), atol=1e-6)


def test_a_device_snapshot_is_routed():
    line = [[0, 1], [1, 0], [1, 2], [2, 1], [2, 3], [3, 2]]
    device = GenericBackendV2(4, coupling_map=line, seed=0)
    exact = on_aer(noise=device).run(EVERY_GATE, ANGLES)
    assert 1e-3 < (exact - on_aer().run(EVERY_GATE, ANGLES)).abs().max() < 0.05
    assert_drawn_from(copy.deepcopy(on_aer(4096, device)).run(EVERY_GATE, ANGLES), exact, 4096)
    with pytest.raises(QSWMError, match="needs 5 qubits"):
        on_aer(noise=device).check(program(5, ("x", (0,))))


def test_noise_that_touches_no_gate_is_refused():
    elsewhere, other_gate = NoiseModel(), NoiseModel()
    elsewhere.add_quantum_error(depolarizing_error(0.1, 1), "sx", [5])
    other_gate.add_all_qubit_quantum_error(depolarizing_error(0.1, 2), "cx")
    other_gate.add_all_qubit_readout_error(ReadoutError([[0.9, 0.1], [0.1, 0.9]]))
    for model in (NoiseModel(), elsewhere, other_gate):
        with pytest.raises(QSWMError, match="touches no gate"):
            on_aer(noise=model).check(TURN)


def test_too_many_qubits_are_refused():
    with pytest.raises(QSWMError, match="state vector of 50 qubits"):
        on_aer().check(program(50))
    with pytest.raises(QSWMError, match=r"density matrix of 22 qubits.*or shots"):
        on_aer(noise=0.1).check(program(22, ("x", (0,))))


@pytest.mark.parametrize(
    "noise", ["depolarising=0.01", " depolarising = 1e-2 ", {"depolarising": 0.01}, 0.01, "0.01"]
)
def test_noise_is_parsed(noise):
    assert Noise.parse(noise) == Noise(depolarising=0.01)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shots": 0}, "shots"),
        ({"noise": "depolarizing=0.1"}, "Did you mean 'depolarising'"),
        ({"noise": "readout=2"}, "readout"),
        ({"noise": "readout=0.1,readout=0.2"}, "sets readout twice"),
        ({"noise": [0.1]}, "noise must be"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(QSWMError, match=message):
        on_aer(**options)
