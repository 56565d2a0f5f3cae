"""A recurrent circuit of a user's own parts, or of many qubits, against plain QNodes and Aer."""

import numpy as np
import pennylane as qml
import pytest
import torch
from gymnasium.spaces import Discrete

from qswm_hybrid import QSWM, QSWMError, Trajectories, load_data
from qswm_hybrid.backends.base import TaskShape
from qswm_hybrid.backends.hybrid.recurrent import RecurrentCircuit
from qswm_hybrid.benchmark.tasks.controls import controls_for
from qswm_hybrid.circuits.ansatz.recurrent import all_words, neighbour_words
from qswm_hybrid.circuits.engines import choice
from qswm_hybrid.circuits.engines.blocks import Blocks
from qswm_hybrid.circuits.engines.mixed import Mixed
from qswm_hybrid.diagnostics import expressibility
from qswm_hybrid.exporting import parameter_values, to_qnode
from qswm_hybrid.kernels.compiled import launch
from qswm_hybrid.support.migration import migrated

NOISE = "depolarising=0.01,amplitude_damping=0.02,readout=0.03"
SEEN = torch.tensor([[1.0, 1], [1, 0], [0, 1]])  # (time, row)


def layers(weights, angles):
    qml.AngleEmbedding(angles, wires=range(len(angles)))
    qml.StronglyEntanglingLayers(weights, wires=range(weights.shape[1]))


def bent(weights, angles):
    layers(weights, angles.tanh())


def damped(weights, angles):
    layers(weights, angles)
    qml.AmplitudeDamping(0.2, wires=1)


def upload(evidence):
    """It has each fixed gate, and an offset, none of which vanishes with the evidence."""
    qml.H(0), qml.RY(evidence[0] + 0.3, 0), qml.CNOT((1, 0)), qml.X(1)
    qml.RX(evidence[1], 1), qml.CZ((0, 1)), qml.CRZ(evidence[2], (0, 1))


def arctangents(evidence):
    upload(evidence.atan())


def build(actions=2, discrete=False, **options):
    torch.manual_seed(0)
    task = TaskShape(3, actions, discrete, multi_step=True, recurrent=True)
    backend = RecurrentCircuit(task, **options).double()
    with torch.no_grad():
        for weight in backend.parameters():
            weight.normal_()
    return backend


def own(step=layers, preparation=upload, **options):
    return build(step=step, preparation=preparation, preparation_size=3, depth=1, **options)


def episode(backend):
    generator = torch.Generator().manual_seed(1)
    values = torch.randn(3, 2, backend.evidence_size - 1, generator=generator)
    actions = torch.randn(3, 2, len(backend.action_weights), generator=generator)
    if backend._few_actions and actions.numel():
        actions = actions == actions.amax(-1, keepdim=True)
    return torch.cat([values, SEEN[..., None]], -1).double().requires_grad_(), actions.double()


def features(backend, evidence, actions):
    state = backend.initial(2)
    for seen, action in zip(evidence, actions, strict=True):
        state = backend.step(backend.observe(state, seen), action)
    return backend.readout(state)


def by_a_qnode(backend, evidence, actions):
    step, preparation = (backend.own_circuits[role].function for role in ("step", "preparation"))
    ancillas = backend.settings["ancillas"]
    memory = {0: ancillas, 1: ancillas + 1}

    @qml.qnode(qml.device("default.mixed", wires=ancillas + 2))
    def oracle(evidence, actions):
        for qubit, wire in memory.items():
            qml.RY(backend.start[qubit], wire), qml.RZ(backend.start[2 + qubit], wire)
        for seen, action in zip(evidence, actions, strict=True):
            if seen[-1]:
                qml.map_wires(preparation, memory)(seen[:-1])
            step(backend.weights, action @ backend.action_weights)
            for wire in range(ancillas):
                qml.ResetError(1.0, 0.0, wire)
        places = {wire: qubit for qubit, wire in memory.items()}
        return [qml.expval(qml.pauli.string_to_pauli_word(word, places)) for word in all_words(2)]

    return torch.stack([torch.stack(oracle(evidence[:, row], actions[:, row])) for row in (0, 1)])


def with_gradients(run, backend):
    evidence, actions = episode(backend)
    values = run(backend, evidence, actions)
    inputs = [evidence, *backend.parameters()]
    of_evidence, *others = torch.autograd.grad(values.sin().sum(), inputs, materialize_grads=True)
    return values, of_evidence[..., :-1], *others


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "simulator"),
    [
        ({"ancillas": 1}, "fused"),
        ({"ancillas": 0, "discrete": True}, "fused"),
        ({"ancillas": 3, "actions": 0}, "fused"),
        ({"ancillas": 0}, "default.qubit"),
        ({"ancillas": 1}, "default.mixed"),
        ({"preparation": arctangents, "discrete": True}, "fused"),
        ({"step": bent}, "default.qubit"),
        ({"step": damped}, "default.mixed"),
    ],
)
def test_own_parts_agree_with_a_plain_qnode_in_value_and_gradient(options, simulator):
    backend = own(**options).on(simulator)
    found, expected = (with_gradients(run, backend) for run in (features, by_a_qnode))
    torch.testing.assert_close(found, expected, atol=2e-6, rtol=0)


@pytest.mark.parametrize(
    ("options", "noise"), [({}, None), ({"ancillas": 0}, NOISE), ({"ancillas": 3}, NOISE)]
)
@pytest.mark.slow
@torch.no_grad()
def test_own_parts_agree_with_aer(options, noise):
    backend = own(**options)
    twins = (backend.on(simulator, noise=noise) for simulator in ("qiskit.aer", "fused"))
    found, expected = (features(twin, *episode(backend)) for twin in twins)
    torch.testing.assert_close(found, expected, atol=1e-6, rtol=0)


def test_affine_parts_are_compiled_and_the_rest_run_as_blocks():
    assert isinstance(own().initial(1).engine, Mixed)
    assert isinstance(own(preparation=arctangents).initial(1).engine, Blocks)
    assert own(step=damped).cost() == {}


@pytest.mark.parametrize(
    ("options", "noise"),
    [
        ({"dim": 8, "ansatz": "ring", "discrete": True}, None),
        ({"dim": 8, "ancillas": 1, "preparation": "angle", "actions": 0}, NOISE),
        ({"dephased": True}, NOISE),
        ({"step": layers, "ancillas": 3, "depth": 1}, NOISE),
    ],
)
@pytest.mark.slow
def test_blocks_agree_with_the_compiled_engine(options, noise, monkeypatch):
    backend = build(**options).on("fused", noise=noise)
    expected = with_gradients(features, backend)
    monkeypatch.setattr(choice, "_MOST_COMPILED_MEMORY", 0)
    monkeypatch.setattr("qswm_hybrid.circuits.engines.blocks._NUMBERS_AT_ONCE", 1)
    monkeypatch.setattr("qswm_hybrid.circuits.engines.blocks._KEPT_EVERY", 2)
    assert isinstance(backend.initial(1).engine, Blocks)
    torch.testing.assert_close(with_gradients(features, backend), expected, atol=1e-9, rtol=0)


@pytest.mark.slow
def test_a_tape_that_is_formed_again_gives_the_same_first_and_second_derivatives(monkeypatch):
    data = load_data("oscillator")
    model = QSWM("pennylane", dim=2, horizon=5).build_for(data).double()
    batch, weights = next(iter(model.batches(data, batch_size=3))), [*model.parameters()]

    def derivatives():
        options = {"inputs": weights, "materialize_grads": True}
        first = torch.autograd.grad(model.loss(batch), **options)
        again = torch.autograd.grad(model.loss(batch), create_graph=True, **options)
        return first, torch.autograd.grad(sum(each.square().sum() for each in again), **options)

    expected, tapes, make = derivatives(), [], launch.registers

    def registers(*shape, dtype):
        tapes.append(shape[1] if len(shape) == 3 else 1)
        return make(*shape, dtype=dtype)

    monkeypatch.setattr(launch, "_LARGEST_TAPE", 1)
    monkeypatch.setattr(launch, "registers", registers)
    torch.testing.assert_close(derivatives(), expected)
    assert max(tapes) == 1  # step


@pytest.mark.slow
@torch.no_grad()
def test_eight_qubits_give_the_means_of_neighbours_that_a_state_vector_has():
    backend = build(dim=256, ancillas=0, preparation="angle")
    evidence, actions = episode(backend)

    @qml.qnode(qml.device("default.qubit", wires=8))
    def oracle():
        backend.upload([], backend.start)
        for seen, action in zip(evidence[:, 1], actions[:, 1], strict=True):
            backend.upload([], seen[-1] * seen[:-1])
            backend.ansatz([], backend._step_angles(action[None])[0])
        return [qml.expval(qml.pauli.string_to_pauli_word(each, places)) for each in words]

    words, places = neighbour_words(8), {wire: wire for wire in range(8)}
    assert backend.feature_size == len(set(words)) == 87
    np.testing.assert_allclose(features(backend, evidence, actions)[1], oracle(), atol=1e-9)


@torch.no_grad()
def test_named_readouts_are_those_of_a_window_circuit():
    backend = build(readout="probabilities")
    state = backend.initial(1)
    chances = backend.density_matrix(state)[0].diagonal().real
    torch.testing.assert_close(backend.readout(state)[0], 4 * chances - 1)
    signs = torch.tensor([[1.0, 1, -1, -1], [1, -1, 1, -1], [1, -1, -1, 1]]).double()
    backend = build(readout="zz")
    torch.testing.assert_close(backend.readout(backend.initial(1))[0], signs @ chances)


def amplitudes(evidence):
    qml.AmplitudeEmbedding(evidence, wires=range(2), normalize=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"preparation": amplitudes, "preparation_size": 4}, "must be gates"),
        ({"preparation": "amplitude"}, "makes a fresh state"),
        ({"preparation_size": 3}, "none was given"),
        ({"weight_shape": (2,)}, "no step was given"),
        ({"ancillas": 3}, "at most one ancilla for each"),
        ({"step": layers, "ansatz": "full"}, "can't apply to your own"),
        ({"step": damped, "simulator": "fused"}, "can't be written as gates"),
        ({"step": lambda weights, angles: layers(weights, 0 * angles)}, "ignores its angles"),
        ({"step": lambda weights, angles: qml.RY(weights.sum().tanh(), 0)}, "ignores its angles"),
        ({"readout": "x"}, "Invalid readout"),
    ],
)
def test_parts_that_cant_be_are_refused(options, message):
    with pytest.raises(QSWMError, match=message):
        build(**options)


PARTS = {"step": layers, "preparation": upload}
SETTINGS = {"backend": "pennylane", "preparation_size": 3, "depth": 1} | PARTS


@pytest.mark.slow
def test_a_model_of_own_parts_trains_is_saved_exported_and_has_controls(tmp_path):
    data = load_data("permutations:episodes=40")
    assert not QSWM(**SETTINGS).build_for(data).recurrent
    model = QSWM(**SETTINGS, recurrent=True)
    log = model.fit(data, epochs=3, progress=False)
    assert log.train_loss[-1] < log.train_loss[0]
    history, (past, future) = data.observations[0][None, :2], data.actions[0][:2].view(2, 1, 1)
    request = {"actions": future, "past_actions": past, "probabilities": True}

    model.save(tmp_path / "own.qswm")
    again = QSWM.load(tmp_path / "own.qswm", **PARTS)
    assert torch.equal(again.rollout(history, **request), model.rollout(history, **request))
    with pytest.raises(QSWMError, match="doesn't act as the saved one"):
        QSWM.load(tmp_path / "own.qswm", step=layers, preparation=arctangents)

    belief = model.observe(history, past_actions=past)
    state = model.built.imagine(belief, future).end.state
    expected = state.engine.probabilities(state.register)[0].detach()
    for node in (
        to_qnode(model, belief, future),
        to_qnode(model, history, future, past_actions=past),
    ):
        np.testing.assert_allclose(node(), expected, atol=1e-5)

    assert expressibility(model, samples=50) > 0
    controls = controls_for(SETTINGS | {"recurrent": True}, data)
    assert set(controls) == {"matched classical", "dephased", "frozen step", "no step"}
    for settings in controls.values():
        assert QSWM(**settings).build_for(data).loss(data[:4]).isfinite()


def arccosines(evidence):
    upload(evidence.acos())


@pytest.mark.parametrize("simulator", ["fused", "default.qubit"])
def test_an_angle_of_nan_is_refused_unless_nothing_was_seen(simulator):
    backend = own(preparation=arccosines).on(simulator)
    state, evidence = backend.initial(1), torch.tensor([[2.0, 0, 0, 1]]).double()
    with pytest.raises(QSWMError, match="an angle that isn't finite"):
        backend.observe(state, evidence)
    evidence[:, -1] = 0
    torch.testing.assert_close(*map(backend.readout, [backend.observe(state, evidence), state]))


@pytest.mark.parametrize("settings", [SETTINGS, {"backend": "qrnn", "dim": 4}])
@pytest.mark.slow
def test_a_free_circuit_serves_a_history_with_a_gap(settings):
    model = QSWM(**settings, recurrent=True, observation_space=Discrete(3))
    whole, gappy = [[0, 1, 2]], [[0, np.nan, 2]]
    found = to_qnode(model, whole, free=True)(parameter_values(model, gappy)[0])
    np.testing.assert_allclose(found, to_qnode(model, gappy)(), atol=1e-5)


def test_actions_in_the_place_of_the_horizon_are_refused():
    model = QSWM("gru", observation_space=Discrete(2), action_space=Discrete(2), recurrent=True)
    with pytest.raises(QSWMError, match="Give actions by name"):
        model.rollout([[0]], np.array([[0, 1]]))


def test_a_wide_circuit_of_format_2_still_reads_every_word():
    stored = {"backend": "pennylane", "settings": {"recurrent": True, "dim": 16}}
    readout = migrated(2, {}, stored)[1]["settings"]["readout"]
    backend = build(dim=16, readout=readout)
    assert torch.equal(backend._reading_matrix(), backend.measurement.to_expectations().T)


@pytest.mark.parametrize("options", [{"step": layers}, {"dim": 16}])
@pytest.mark.slow
def test_a_default_fit_of_a_series_trains_a_circuit_that_is_own_or_wide(options):
    series = Trajectories(torch.arange(60.0).sin()[None, :, None])
    model = QSWM("pennylane", recurrent=True, **options)
    model.fit(series, effort=0.01, progress=False)
    assert model.backend.weights.requires_grad


@pytest.mark.parametrize("gain", [0, 1])
def test_a_window_model_says_if_its_step_ignores_the_actions(gain):
    model = QSWM("pennylane", dim=4, history=1, step=lambda w, angles: layers(w, gain * angles))
    log = model.fit(load_data("oscillator:steps=80"), epochs=1, progress=False)
    assert any("ignores its angles" in note for note in log.notes) == (gain == 0)


def test_a_step_that_fails_with_and_without_an_ancilla_gives_both_reasons():
    def step(weights, angles):
        qml.AngleEmbedding(angles, wires=range(2))
        qml.BasicEntanglerLayers(weights[0, 0], wires=range(2))

    with pytest.raises(QSWMError, match=r"length 2 or less.*Without it.*Weights tensor"):
        QSWM("pennylane", dim=4, history=1, step=step).build_for(load_data("oscillator:steps=80"))
