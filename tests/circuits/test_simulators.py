"""What every simulator must do.

The reference is the model's circuit written out by hand for PennyLane.
"""

import copy
import itertools
import pickle

import numpy as np
import pennylane as qml
import pytest
import torch
from gymnasium.spaces import Discrete, MultiBinary
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, depolarizing_error
from scipy.stats import chisquare

from qswm_hybrid import QSWM, QSWMError, Trajectories
from qswm_hybrid.backends.base import TaskShape
from qswm_hybrid.backends.hybrid.window import Circuit
from qswm_hybrid.circuits import SIMULATORS
from qswm_hybrid.circuits.program.noise import Noise
from qswm_hybrid.circuits.simulators import shifts
from qswm_hybrid.circuits.simulators.chip import Chip

TASK = TaskShape(observation_size=3, action_size=2)
NOISE = Noise(depolarising=0.004, amplitude_damping=0.01, phase_damping=0.006, readout=0.03)
NOISY = ["fused", "default.mixed", "qiskit.aer"]
MODELS = {
    "unitary": {"dim": 8},
    "ancilla": {"ancillas": 1, "preparation": "angle", "ansatz": "chain"},
    "reuploading": {"preparation": "reuploading", "ansatz": "full"},
    "dephased": {"dephased": True},
}
each_simulator = pytest.mark.parametrize("simulator", SIMULATORS)
each_model = pytest.mark.parametrize("kind", MODELS)


def build(task=TASK, **settings):
    torch.manual_seed(0)
    return Circuit(task, **{"dim": 4, "depth": 1} | settings).double()


def roll(backend, steps=2, rows=2):
    """The evidence, the actions and the state after them, alike for all backends of one shape."""
    random = {"generator": torch.Generator().manual_seed(1), "dtype": torch.float64}
    evidence = (
        torch.randn(rows, backend.evidence_size, **random).to(backend.weights).requires_grad_()
    )
    actions = torch.randn(steps, rows, len(backend.action_weights), **random).to(backend.weights)
    state = backend.observe(backend.initial(rows), evidence)
    for action in actions:
        state = backend.step(state, action)
    return evidence, actions, state


@torch.no_grad()
def outcomes(backend, **options):
    return (backend.readout(roll(backend, **options)[2]) + 1) / backend.dim


def gradient(backend, **options):
    evidence, _, state = roll(backend, **options)
    loss = (backend.readout(state) * torch.arange(backend.dim).sin()).sum()
    leaves = [evidence, *backend.parameters()]
    return torch.cat(
        [each.flatten() for each in torch.autograd.grad(loss, leaves, materialize_grads=True)]
    )


def assert_same(found, expected):
    torch.testing.assert_close(found, expected, atol=1e-8, rtol=0)


@torch.no_grad()
def by_hand(backend):
    """`outcomes`, with a fresh wire wherever the model resets or dephases."""
    settings, qubits = backend.settings, backend.ansatz.qubits
    register = list(range(settings["ancillas"], backend.ansatz.wires))

    @qml.qnode(qml.device("default.qubit"))
    def run(evidence, actions):
        x, y = evidence.chunk(2)
        fresh = itertools.count(100)

        def dephase():
            for wire in register if settings["dephased"] else []:
                qml.CNOT([wire, next(fresh)])

        def upload():
            qml.AngleEmbedding(x, register, rotation="Y")
            qml.AngleEmbedding(y, register, rotation="Z")

        if settings["preparation"] == "amplitude":
            qml.StatePrep(torch.complex(x, y), register, normalize=True)
        else:
            upload()
        for layer in backend.upload_weights if settings["preparation"] == "reuploading" else []:
            for wire in range(qubits):
                qml.Rot(*layer[wire], wire)
            qml.CNOT([0, 1])
            upload()
        dephase()
        for action in actions:
            backend.ansatz(backend.weights, action @ backend.action_weights)
            for ancilla in range(settings["ancillas"]):
                qml.SWAP([ancilla, next(fresh)])
            dephase()
        return qml.probs(register)

    evidence, actions, _ = roll(backend)
    return torch.stack([run(*row) for row in zip(evidence, actions.transpose(0, 1), strict=True)])


@pytest.mark.slow
@each_simulator
@each_model
def test_exact_probabilities_are_the_circuits(simulator, kind):
    backend = build(**MODELS[kind])
    assert_same(outcomes(backend.on(simulator)), by_hand(backend))


@pytest.mark.slow
@pytest.mark.parametrize("simulator", NOISY[:2])
@each_model
def test_noise_means_the_same_as_on_aer(simulator, kind):
    backend = build(**MODELS[kind])
    expected = outcomes(backend.on("qiskit.aer", noise=NOISE))
    assert_same(outcomes(backend.on(simulator, noise=NOISE)), expected)
    assert (expected - outcomes(backend)).abs().max() > 1e-3


@pytest.mark.parametrize("simulator", NOISY)
@pytest.mark.parametrize(("simplify", "gates"), [(False, 2), (True, 1)])
def test_the_preparation_is_noisy_too(simulator, simplify, gates):
    """RY(0) and RZ(0), or the one gate that they make, each flip |0> with probability 2 p / 3."""
    noise = "depolarising=0.15,readout=0.05"
    backend = build(dim=2, simulator=simulator, noise=noise, simplify=simplify)
    assert backend.readout(backend.initial(1))[0, 0].item() == pytest.approx(
        (1 - 2 * 0.1) ** gates * (1 - 2 * 0.05)
    )


@pytest.mark.slow
@each_simulator
@each_model
def test_the_default_gradient_is_backpropagations(simulator, kind):
    backend, size = build(**MODELS[kind]), {"rows": 1} if simulator == "qiskit.aer" else {}
    assert_same(gradient(backend.on(simulator), **size), gradient(backend, **size))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("simulator", "method", "noise"),
    [
        ("default.qubit", "adjoint", None),
        ("default.qubit", "parameter-shift", None),
        ("lightning.qubit", "parameter-shift", None),
        ("default.mixed", "backprop", NOISE),
        *[(simulator, "parameter-shift", NOISE) for simulator in NOISY],
    ],
)
def test_every_exact_method_gives_the_same_gradient_of_a_batch(simulator, method, noise):
    backend = build(dim=2, ancillas=1, noise=noise)
    assert_same(gradient(backend.on(simulator, gradient=method, noise=noise)), gradient(backend))


@each_simulator
def test_results_keep_the_precision_and_any_batch_size_and_rows_can_be_picked(simulator):
    backend, rows = build(TaskShape(3), ancillas=1).float(), torch.tensor([2, 0, 2])
    moved = backend.on(simulator)
    torch.testing.assert_close(outcomes(moved, rows=1), outcomes(backend, rows=1))
    with torch.no_grad():
        picked = [
            each.step(each.select(roll(each, 1, 3)[2], rows), torch.empty(3, 0))
            for each in (moved, backend)
        ]
        torch.testing.assert_close(moved.readout(picked[0]), backend.readout(picked[1]))
        torch.testing.assert_close(
            moved.density_matrix(picked[0]), backend.density_matrix(picked[1])
        )


@each_simulator
def test_zero_rows_and_zero_amplitudes_have_finite_gradients(simulator):
    backend, evidence = build(simulator=simulator), torch.zeros(2, 8, dtype=torch.float64)
    evidence[1, 2] = 1
    state = backend.observe(backend.initial(2), evidence.requires_grad_())
    assert_same(backend.readout(state), 4 * torch.eye(4).double()[[0, 2]] - 1)
    backend.readout(backend.step(state, torch.ones(2, 2).double())).square().sum().backward()
    assert all(
        leaf.grad.isfinite().all() and leaf.grad.any() for leaf in (evidence, *backend.parameters())
    )


@each_simulator
def test_copies_use_their_own_weights(simulator):
    backend = build(simulator=simulator)
    expected = outcomes(backend)
    twins = [copy.deepcopy(backend), pickle.loads(pickle.dumps(backend))]
    torch.nn.init.normal_(backend.weights)
    assert not torch.allclose(outcomes(backend), expected, atol=0.01)
    for twin in twins:
        assert_same(outcomes(twin), expected)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("simulator", "options"),
    [
        *[(simulator, {}) for simulator in SIMULATORS],
        *[(simulator, {"noise": NOISE}) for simulator in NOISY],
        ("default.qubit", {"gradient": "spsa"}),
        ("lightning.qubit", {"gradient": "spsa"}),
        ("default.mixed", {"gradient": "spsa", "noise": NOISE}),
    ],
)
def test_shots_follow_the_exact_distribution_and_the_seed(simulator, options):
    backend, shots = build(ancillas=1, noise=options.get("noise")), 4096
    sampled, twin, other = (
        backend.on(simulator, shots=shots, seed=seed, **options) for seed in (3, 3, 4)
    )
    first = outcomes(sampled)
    assert torch.equal(shots * first, (shots * first).round())
    assert (
        chisquare(shots * first.flatten(), shots * outcomes(backend).flatten(), ddof=1).pvalue
        > 1e-3
    )
    assert torch.equal(outcomes(twin), first)
    assert not torch.equal(outcomes(sampled), first)
    assert not torch.equal(outcomes(other), first)


@pytest.mark.slow
@pytest.mark.parametrize(("method", "least"), [("parameter-shift", 0.98), ("spsa", 0.7)])
def test_a_gradient_from_shots_points_the_right_way(method, least):
    backend, size = build(), {"steps": 1, "rows": 4}
    sampled = backend.on("qiskit.aer", shots=1024, gradient=method)
    found = torch.stack([gradient(sampled, **size) for _ in range(2)]).mean(0)
    assert torch.cosine_similarity(found, gradient(backend, **size), 0) > least


def test_spsa_takes_new_directions_for_each_row_and_call_and_is_right_on_average():
    generator = np.random.default_rng(0)
    angles = torch.linspace(0, 3, 5).expand(500, -1)
    slopes = torch.ones(500, 1)
    first, second = (
        shifts.spsa(generator, lambda x: x.sin().sum(1, keepdim=True), angles, slopes)
        for _ in range(2)
    )
    assert len(torch.cat([first, second]).unique(dim=0)) > 900
    torch.testing.assert_close(first.mean(0), angles[0].cos(), atol=0.06, rtol=0)


def test_the_default_method_suits_the_simulator():
    found = [build(simulator=simulator).simulation.gradient for simulator in SIMULATORS]
    assert found == ["backprop", "backprop", "backprop", "adjoint", "parameter-shift"]
    sampled = [
        build(dim=dim, simulator="qiskit.aer", shots=10).simulation.gradient for dim in (2, 16)
    ]
    assert sampled == ["parameter-shift", "spsa"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "device",
    [
        lambda: qml.device("default.qubit"),
        lambda: qml.device("default.qubit", wires=["c", "a", "b", "spare"]),
        lambda: qml.device("default.mixed", wires=[2, 0, 1, 3]),
        lambda: qml.device("lightning.qubit", wires=3),
        lambda: qml.device("lightning.qubit", wires=[5, "b", 0, 1, 2, 7]),
        lambda: qml.device("reference.qubit", wires=4),
    ],
)
def test_a_device_object_runs_the_circuit(device):
    backend, device = build(ancillas=1), device()
    moved = backend.on(device)
    with qml.Tracker(device) as tracker:
        assert_same(outcomes(copy.deepcopy(moved)), outcomes(backend))
    assert tracker.totals or device.name == "reference.qubit"  # which has no tracking
    assert moved.unsaved == ["simulator"]
    if moved.simulation.gradient != "parameter-shift":
        assert_same(gradient(moved), gradient(backend))


def test_a_device_without_derivatives_takes_parameter_shift():
    pytest.importorskip("quimb")
    assert build(simulator="default.tensor").simulation.gradient == "parameter-shift"


def test_the_plugin_agrees_with_aer_called_directly():
    pytest.importorskip("pennylane_qiskit")
    backend, size = build(dim=8), {"steps": 1, "rows": 1}
    found = outcomes(
        backend.on(qml.device("qiskit.aer", wires=3, seed_simulator=0), shots=4096), **size
    )
    assert (
        chisquare(4096 * found[0], 4096 * outcomes(backend.on("qiskit.aer"), **size)[0]).pvalue
        > 1e-3
    )


def noise_on(gate, qubits=1):
    model = NoiseModel()
    model.add_all_qubit_quantum_error(depolarizing_error(0.01, qubits), gate)
    return model


LINE = GenericBackendV2(3, coupling_map=[[0, 1], [1, 2]], seed=0)


@pytest.mark.parametrize(
    ("noise", "model"), [(noise_on("cx", 2),) * 2, (LINE, NoiseModel.from_backend(LINE))]
)
def test_aer_takes_qiskits_noise(noise, model):
    """Aer by itself gives the routed circuit the same noise, and without it the exact outcomes."""
    backend = build(dim=8)
    noisy = backend.on("qiskit.aer", noise=noise)
    found, exact = outcomes(noisy, rows=1)[0], outcomes(backend, rows=1)[0]
    assert (found - exact).abs().max() > 1e-3

    with torch.no_grad():
        evidence, actions, _ = roll(backend, rows=1)
        program, angles = backend.program(evidence, list(actions))
    chip = Chip(noise, backend._bound.one_step())
    circuit = chip.circuit(program).assign_parameters(angles[0].tolist())
    circuit.remove_final_measurements()
    circuit.save_probabilities(chip.qubits[::-1])
    perfect, faulty = (
        AerSimulator(method="density_matrix", noise_model=each)
        .run(circuit)
        .result()
        .data()["probabilities"]
        for each in (None, model)
    )
    for bit, qubit in enumerate(chip.qubits[::-1] if noise is LINE else ()):
        flipped = faulty[np.arange(8) ^ 1 << bit]
        faulty = faulty + LINE.target["measure"][qubit,].error * (flipped - faulty)
    np.testing.assert_allclose(exact, perfect, atol=1e-8)
    np.testing.assert_allclose(found, faulty, atol=1e-8)
    assert noisy.unsaved == ["noise"]
    assert noisy.on("fused").unsaved == []
    with pytest.raises(QSWMError, match="not a density matrix"):
        noisy.density_matrix(noisy.initial(1))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"dim": 2**17}, "at most 16 qubits"),
        ({"dim": 2**16, "noise": 0.01}, "density matrix of 16 qubits"),
        ({"dim": 2**16, "simulator": "default.mixed"}, "density matrix of 16 qubits"),
        ({"dim": 8, "simulator": qml.device("default.qubit", wires=2)}, "needs 3 qubits"),
        ({"dim": 2, "noise": noise_on("cx", 2)}, "touches no gate"),
        (
            {"simulator": "qiskit.aer", "gradient": "backprop"},
            "no gradient='backprop'. It has parameter-shift, spsa",
        ),
        ({"simulator": "lightning.qubit", "gradient": "backprop"}, "It has adjoint"),
        ({"gradient": "adjoint"}, "fused has no gradient='adjoint'"),
        ({"gradient": "newton"}, "gradient='newton'"),
        ({"simulator": "default.qubit", "noise": 0.01}, "default.qubit has no noise"),
        ({"simulator": "default.mixed", "noise": noise_on("sx")}, "'fused' and 'qiskit.aer'"),
        ({"simulator": "fuse"}, "Did you mean 'fused'"),
        ({"simulator": 3}, "a name, or a device"),
        ({"shots": 0}, "shots=0"),
        ({"noise": "readout=2"}, "readout"),
    ],
)
def test_what_cannot_run_is_refused_before_any_work(settings, message):
    with pytest.raises(QSWMError, match=message):
        build(**settings)


def test_a_rollout_that_needs_too_many_fresh_wires_is_refused():
    backend = build(ancillas=1, simulator=qml.device("default.qubit", wires=4), gradient="spsa")
    with pytest.raises(QSWMError, match="needs 5 wires"):
        outcomes(backend, steps=3)


@pytest.mark.slow
def test_a_saved_model_gives_the_same_forecast_everywhere_and_remembers_its_simulator(tmp_path):
    model = QSWM(
        "pennylane", observation_space=MultiBinary(2), action_space=Discrete(2), history=1, dim=4
    ).double()
    request = {"history": [[[1, 0]]], "actions": [[0, 1, 1]], "probabilities": True}
    model.save(tmp_path / "exact.qswm")
    for simulator in SIMULATORS:
        assert_same(
            QSWM.load(tmp_path / "exact.qswm").on(simulator).rollout(**request),
            model.rollout(**request),
        )
    sampled = model.on("qiskit.aer", shots=64, noise=NOISE, seed=5)
    sampled.save(tmp_path / "sampled.qswm")
    assert torch.equal(
        QSWM.load(tmp_path / "sampled.qswm").rollout(**request), sampled.rollout(**request)
    )
    with pytest.raises(QSWMError, match="simulator"):
        model.on(qml.device("default.qubit")).save(tmp_path / "device.qswm")


def test_a_model_that_was_made_with_a_device_can_move_on():
    model = QSWM(
        "pennylane",
        observation_space=MultiBinary(2),
        simulator=qml.device("lightning.qubit", wires=2),
    )
    history = torch.ones(1, 4, 2)
    expected = model.predict(history, probabilities=True)
    torch.testing.assert_close(model.on("fused").predict(history, probabilities=True), expected)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"noise": NOISE}, {"simulator": "qiskit.aer", "shots": 1024}])
def test_a_model_learns_from_scratch_under_noise_and_from_shots(options):
    first = torch.arange(24) % 2 == 0
    train, test = Trajectories(torch.stack([first, ~first], 1)[..., None]).split(0.5)
    model = QSWM("pennylane", dim=2, depth=1, history=1, **options).build_for(train)
    before = model.backend.weights.detach().clone()
    model.fit(train, validation=None, epochs=6, batch_size=2, learning_rate=0.03, progress=False)
    assert model.evaluate(test, [1])["bce"] < 0.05
    assert (model.backend.weights - before).abs().max() > 0.05
