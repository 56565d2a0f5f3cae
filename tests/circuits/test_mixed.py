"""The fused simulator's engines for mixed states, against PennyLane's density matrices."""

import pennylane as qml
import pytest
import torch

from qswm_hybrid import kernels
from qswm_hybrid.backends.base import TaskShape
from qswm_hybrid.backends.hybrid.recurrent import RecurrentCircuit
from qswm_hybrid.backends.hybrid.window import Circuit
from qswm_hybrid.circuits.engines import choice
from qswm_hybrid.circuits.engines.blocks import Blocks
from qswm_hybrid.circuits.engines.carried import OnVectors
from qswm_hybrid.circuits.engines.kraus import Kraus
from qswm_hybrid.circuits.engines.mixed import Mixed
from qswm_hybrid.circuits.program.noise import Noise
from qswm_hybrid.kernels.trace.sandwich import Sandwich

NOISE = "depolarising=0.01,amplitude_damping=0.03,phase_damping=0.02,readout=0.04"
TASKS = {
    "real": TaskShape(1, 2, multi_step=True),
    "discrete": TaskShape(1, 3, discrete_actions=True, multi_step=True),
    "none": TaskShape(1, multi_step=True),
}
CIRCUITS = {
    "ancilla": (Kraus, {}),
    "one qubit": (Kraus | Mixed, {"dim": 2, "ancillas": 2}),
    "blocks": (Kraus, {"blocks": 2, "preparation": "reuploading"}),
    "dephased": (Kraus, {"dephased": True, "noise": "readout=0.1", "readout": "zz"}),
    "dephased unitary": (Kraus, {"dephased": True, "ancillas": 0}),
    "leak": (Mixed, {"leak": True, "entangle": False}),
    "noise": (Mixed, {"noise": NOISE}),
    "dephased noise": (Mixed, {"noise": NOISE, "dephased": True, "preparation": "angle"}),
}


def build(task, **settings):
    torch.manual_seed(0)
    return Circuit(task, **{"dim": 4, "depth": 1, "blocks": 1} | settings).double()


def rollout(backend, task, steps=3):
    """The features of each step, the last state, and the gradient of both."""
    torch.manual_seed(1)
    evidence = torch.randn(2, backend.evidence_size, dtype=torch.float64, requires_grad=True)
    actions = torch.randn(2, steps, task.action_size, dtype=torch.float64)
    actions = (
        torch.eye(task.action_size).double()[actions.argmax(-1)]
        if task.discrete_actions
        else actions
    )
    start = backend.observe(backend.initial(2), evidence)

    def turn(carry, given):
        state = backend.step(backend.unflatten_state(start, carry[0]), given[0])
        return [backend.flatten_state(state)], [backend.readout(state)]

    (last,), (features,) = kernels.scan(turn, [backend.flatten_state(start)], [actions])
    rho = torch.view_as_real(backend.density_matrix(backend.unflatten_state(start, last)))
    loss = sum(
        (each.flatten() * torch.arange(each.numel()).sin()).sum() for each in (features, rho)
    )
    return (
        features,
        rho,
        torch.autograd.grad(loss, [evidence, *backend.parameters()], materialize_grads=True),
    )


def assert_as_default_mixed(backend, task):
    peer = backend.on("default.mixed", noise=backend.simulation.noise)
    torch.testing.assert_close(rollout(backend, task), rollout(peer, task), atol=1e-6, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize("actions", TASKS)
@pytest.mark.parametrize("kind", CIRCUITS)
def test_a_rollout_compiles_whole_and_agrees_with_default_mixed(kind, actions, compiled_steps):
    engine, settings = CIRCUITS[kind]
    backend = build(TASKS[actions], **settings)
    assert isinstance(backend.initial(1).engine, engine)
    compiled_steps.clear()
    assert_as_default_mixed(backend, TASKS[actions])
    assert 3 in compiled_steps


@pytest.mark.slow
@pytest.mark.parametrize("actions", ["real", "discrete"])
@pytest.mark.parametrize("noise", [None, NOISE])
@pytest.mark.parametrize("options", [{}, {"dephased": True, "readout": ["XY", "ZI"]}])
def test_what_is_too_wide_to_compile_runs_in_torch(actions, noise, options, monkeypatch):
    monkeypatch.setattr(choice, "_MOST_PLANNED_QUBITS", 0)
    monkeypatch.setattr(choice, "_MOST_KRAUS_COST", 0)
    backend = build(TASKS[actions], noise=noise, **options)
    assert isinstance(backend.initial(1).engine, Blocks if noise else OnVectors)
    assert_as_default_mixed(backend, TASKS[actions])


def test_a_wide_noisy_circuit_is_not_listed_term_by_term():
    backend = Circuit(TASKS["real"], dim=32, ancillas=4, depth=1, noise=0.01)
    assert isinstance(backend.initial(1).engine, Blocks)


def test_a_noisy_step_that_is_not_affine_still_runs():
    def step(weights, angles):
        qml.RY(weights[0] * angles[0].tanh(), wires=1)
        qml.CNOT((1, 0))

    backend = build(TASKS["real"], dim=2, ancillas=1, step=step, weight_shape=(1,))
    assert_as_default_mixed(backend.on("fused", noise=NOISE), TASKS["real"])


def test_the_ancillas_of_a_recurrent_circuit_do_not_multiply_its_cost():
    costs = []
    for dim in (4, 8):
        backend = RecurrentCircuit(TaskShape(1, 1, recurrent=True), dim=dim)
        costs.append(choice.planned_cost(backend.layout, Noise()))
    # both wires of the new pair would make it 16 times, for as many gates
    assert costs[1] < 8 * costs[0]


@pytest.mark.parametrize(("dim", "count"), [(1, 1), (2, 1), (2, 2), (3, 4), (4, 3), (8, 2)])
def test_the_sandwich_kernels_agree_with_their_reference(dim, count):
    stage = Sandwich(dim, count)
    operands = [
        torch.randn(19, size * dim**2, dtype=torch.float64, requires_grad=True)
        for size in (1, 2 * count)
    ]
    results = [kernels.apply(stage, *operands), stage.reference(*operands)]
    torch.testing.assert_close(
        *((each, torch.autograd.grad(each.sin().sum(), operands)) for each in results)
    )
    with pytest.raises(ValueError, match="can't take"):
        kernels.apply(stage, operands[0], operands[1][:, 1:])
