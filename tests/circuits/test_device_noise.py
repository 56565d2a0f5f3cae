"""A device's noise on `fused`, against Aer. The snapshots are local files."""

import numpy as np
import pytest
import torch
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, ReadoutError, amplitude_damping_error, depolarizing_error
from qiskit_ibm_runtime import fake_provider

from qswm_hybrid import QSWM, QSWMError, load_data
from qswm_hybrid.backends.base import TaskShape
from qswm_hybrid.backends.hybrid.recurrent import RecurrentCircuit
from qswm_hybrid.backends.hybrid.window import Circuit
from qswm_hybrid.circuits.engines import choice
from qswm_hybrid.circuits.simulators.chip import Chip
from qswm_hybrid.exporting import forecast_cost

TORINO, MANILA = fake_provider.FakeTorino(), fake_provider.FakeManilaV2()
ACTION = torch.tensor([[0.7], [-0.4]], dtype=torch.float64)


def memory(**settings):
    torch.manual_seed(0)
    backend = RecurrentCircuit(TaskShape(1, 1, recurrent=True), **{"dim": 4} | settings).double()
    with torch.no_grad():
        backend.weights.normal_(std=3)
    return backend


def window(**settings):
    torch.manual_seed(0)
    return Circuit(TaskShape(3, 1), **{"dim": 4, "depth": 1, "ancillas": 1} | settings).double()


def evidence(backend):
    """For a memory, the second row is a missing observation."""
    values = torch.arange(2 * backend.evidence_size).double().cos().view(2, -1)
    values[:, -1] = torch.tensor([1, 0])
    return values


def features(backend):
    state = backend.observe(backend.initial(2), evidence(backend))
    return backend.readout(backend.step(backend.step(state, ACTION), -ACTION))


def own_model():
    model = NoiseModel(["u3", "cx"])
    model.add_all_qubit_quantum_error(amplitude_damping_error(0.01), ["u3", "reset"])
    lopsided = depolarizing_error(0.05, 1).tensor(amplitude_damping_error(0.03))
    model.add_all_qubit_quantum_error(lopsided, "cx")
    model.add_readout_error(ReadoutError([[0.9, 0.1], [0.3, 0.7]]), [1])
    return model


@pytest.mark.slow
@pytest.mark.parametrize(
    ("build", "noise", "options"),
    [
        (memory, TORINO, {}),
        (window, MANILA, {}),  # whose ring needs swaps
        (lambda: memory(dim=2), MANILA, {"mitigation": ["readout", "zne"]}),
        (lambda: window(ancillas=0), fake_provider.FakeFractionalBackend(), {}),
        (lambda: memory(dim=2), own_model(), {}),
    ],
    ids=["Torino", "swaps", "mitigated", "fractional", "own model"],
)
@torch.no_grad()
def test_fused_agrees_with_aers_density_matrix(build, noise, options):
    backend = build()
    expected = features(backend.on("qiskit.aer", noise=noise, **options))
    assert (expected - features(backend)).abs().max() > 0.005
    for gradient in (None, "parameter-shift"):
        found = features(backend.on("fused", noise=noise, gradient=gradient, **options))
        torch.testing.assert_close(found, expected, atol=1e-6, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize("compiled", [True, False])
@torch.no_grad()
def test_the_noise_is_what_aer_itself_gives_the_scheduled_circuit(compiled, monkeypatch):
    if not compiled:
        monkeypatch.setattr(choice, "_MOST_COMPILED_MEMORY", 0)
    backend = memory(dim=2)
    program, angles = backend.program(evidence(backend)[:1], [ACTION[:1]] * 2)
    chip = Chip(MANILA, backend._bound.one_step())
    circuit = chip.circuit(program).assign_parameters(angles[0].numpy())
    assert circuit.count_ops()["delay"] > 3
    circuit.remove_final_measurements()
    circuit.save_probabilities(chip.qubits[::-1])
    simulator = AerSimulator.from_backend(MANILA, method="density_matrix")
    expected = simulator.run(circuit).result().data()["probabilities"]
    wrong = [MANILA.target["measure"][qubit,].error for qubit in chip.qubits]
    expected = np.kron(*([[1 - each, each], [each, 1 - each]] for each in wrong)) @ expected

    noisy = backend.on("fused", noise=MANILA)
    state = noisy.step(noisy.observe(noisy.initial(2), evidence(backend)), ACTION)
    state = noisy.step(state, ACTION)
    np.testing.assert_allclose(state.engine.probabilities(state.register)[0], expected, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("device", [TORINO, MANILA], ids=["Torino", "Manila"])
def test_the_gradient_agrees_with_finite_differences(device):
    backend = memory(dim=2, noise=device)
    (slopes,) = torch.autograd.grad(features(backend).square().sum(), backend.weights)
    with torch.no_grad():
        for index, slope in enumerate(slopes):
            sides = []
            for shift in (1e-5, -2e-5):
                backend.weights[index] += shift
                sides.append(features(backend).square().sum())
            backend.weights[index] += 1e-5
            assert abs(slope - (sides[0] - sides[1]) / 2e-5) < 1e-7
    assert slopes.abs().max() > 0.01


def test_a_snapshots_good_qubits_are_chosen():
    qubits = Chip(TORINO, memory()._bound.one_step()).qubits
    misreads = [TORINO.target["measure"][qubit,].error for qubit in range(TORINO.num_qubits)]
    assert max(misreads[qubit] for qubit in qubits) < np.median(misreads) * 1.5 < misreads[0]


@pytest.mark.slow
def test_a_quantum_error_on_measuring_is_refused():
    model = own_model()
    model.add_all_qubit_quantum_error(amplitude_damping_error(0.1), "measure")
    with pytest.raises(QSWMError, match="error on 'measure'"):
        memory(dim=2, noise=model)


@pytest.mark.slow
@pytest.mark.parametrize("gate", ["cz", "ecr", "rzz"])
@torch.no_grad()
def test_the_two_qubit_gate_that_has_an_error_is_the_one_that_runs(gate):
    found = []
    for model in (NoiseModel(), NoiseModel(["rz", "sx", gate])):
        model.add_all_qubit_quantum_error(depolarizing_error(1e-6, 1), "sx")
        model.add_all_qubit_quantum_error(depolarizing_error(0.1, 2), gate)
        found.append(features(window(ancillas=0, noise=model)))
    torch.testing.assert_close(*found)
    assert (found[0] - features(window(ancillas=0))).abs().max() > 0.05


def misread_together():
    model = own_model()
    model.add_readout_error(ReadoutError(np.eye(4)[::-1]), [0, 1])
    return model


@pytest.mark.slow
@pytest.mark.parametrize(
    ("noise", "message"),
    [
        (misread_together(), "readout error on several"),
        (GenericBackendV2(3, noise_info=False), "touches no gate"),
        (MANILA.target, "not a Target"),
        (GenericBackendV2(4, coupling_map=[[0, 1], [2, 3]]), "no 3 connected qubits"),
    ],
)
def test_noise_that_cannot_apply_is_refused(noise, message):
    with pytest.raises(QSWMError, match=message):
        window(noise=noise)


@pytest.mark.slow
def test_a_forecasts_cost_is_that_of_the_circuit_that_runs(monkeypatch):
    sent, run = [], AerSimulator.run
    monkeypatch.setattr(
        AerSimulator,
        "run",
        lambda self, each, **options: sent.extend(each) or run(self, each, **options),
    )
    data = load_data("henon:steps=40")
    model = QSWM("pennylane", dim=2, mode="latent").build_for(data).on("qiskit.aer", noise=MANILA)
    model.rollout(data.observations[:, :3], horizon=2)
    counted = forecast_cost(model, history=3, steps=2)["two_qubit_gates"]
    assert counted == sent[-1].count_ops()["cx"] > 2 * model.backend.cost()["two_qubit_gates"]
