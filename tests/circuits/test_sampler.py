"""Models on Qiskit's samplers. All of them are local."""

import copy

import numpy as np
import pennylane as qml
import pytest
import torch
from gymnasium.spaces import Discrete
from qiskit.primitives import BackendSamplerV2, BaseSamplerV2, StatevectorSampler
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.transpiler import generate_preset_pass_manager
from qiskit_aer import AerSimulator
from qiskit_aer.primitives import SamplerV2

from qswm_hybrid import QSWM, QSWMError, load_data
from qswm_hybrid.circuits.program.gates import Instruction, Program
from qswm_hybrid.circuits.simulators.options import SimulatorOptions
from qswm_hybrid.circuits.simulators.sampler import Sampler

LINE = GenericBackendV2(4, coupling_map=[[0, 1], [1, 0], [1, 2], [2, 1], [2, 3], [3, 2]], seed=0)
DATA = load_data("eca:cells=3,episodes=3,steps=3")
HISTORY = DATA.observations[:, :1]
BELL_THEN_RESET = (Instruction("h", (0,)), Instruction("cx", (0, 1)), Instruction("reset", (0,)))


def on_sampler(sampler, shots, passes):
    return Sampler(SimulatorOptions(simulator=sampler, shots=shots, pass_manager=passes))


class Recording(BaseSamplerV2):
    """A user's own sampler, which can't be copied."""

    def __init__(self):
        self.inner, self.jobs = SamplerV2(seed=0), []

    def __deepcopy__(self, memo):
        raise TypeError("It holds a connection.")

    def run(self, pubs, *, shots=None):
        ((circuit, values),) = pubs
        self.jobs.append((circuit, len(values), shots))
        return self.inner.run(pubs, shots=shots)


def build(backend="pennylane", **settings):
    sizes = {"dim": 4, "depth": 1} if backend == "pennylane" else {"dim": 2, "kraus": 2}
    return QSWM(backend, **{"history": 1, "mode": "latent"} | sizes | settings).build_for(DATA)


@torch.no_grad()
def features(model, steps=2):
    return model.built.imagine(*model.request(HISTORY, steps, None, None)).features


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sampler", "settings"),
    [
        (StatevectorSampler(seed=0), {}),
        (SamplerV2(seed=0), {"ancillas": 0}),
        (SamplerV2(seed=0), {"dim": 2, "recurrent": True}),
        (StatevectorSampler(seed=0), {"backend": "channel"}),
    ],
)
def test_frequencies_follow_the_exact_model(sampler, settings):
    model = build(**settings)
    exact, found = features(model), features(model.on(sampler, shots=2000))
    assert exact.abs().max() > 0.4
    assert 0 < (found - exact).abs().max() < 4 * (3 / 2000) ** 0.5


@pytest.mark.parametrize("sampler", [StatevectorSampler(seed=0), SamplerV2(seed=0)])
def test_a_reset_gives_the_mixture_and_not_one_trajectory(sampler):
    found = on_sampler(sampler, 1000, None).run(
        Program(2, BELL_THEN_RESET, (0, 1)), torch.empty(2, 0)
    )
    torch.testing.assert_close(found, torch.tensor([[0.5, 0.5, 0, 0]] * 2), atol=0.06, rtol=0)


def test_wire_zero_is_the_highest_bit_past_one_byte():
    program = Program(
        10, (Instruction("rx", (0,), 0), Instruction("rx", (8,), 1)), tuple(range(10))
    )
    found = on_sampler(SamplerV2(), 4, None).run(program, torch.pi * torch.eye(2))
    assert found.argmax(1).tolist() == [512, 2]


def test_angles_keep_their_gates_when_a_pass_removes_some():
    program = Program(2, (Instruction("rz", (0,), 0), Instruction("rx", (1,), 1)), (0, 1))
    runner = on_sampler(
        SamplerV2(), 4, generate_preset_pass_manager(3, basis_gates=["rx", "rz", "cx"])
    )
    assert runner.run(program, torch.pi * torch.eye(2)).argmax(1).tolist() == [0, 1]
    assert runner._translate(program).circuit.num_parameters == 1


@pytest.mark.parametrize("sampler", [SamplerV2.from_backend(LINE), BackendSamplerV2(backend=LINE)])
def test_without_a_pass_manager_a_device_is_routed_as_on_aer(sampler):
    model = build(dim=16, ancillas=0)
    routed = model.on(sampler).backend.cost()
    assert (
        routed["two_qubit_gates"]
        == model.on("qiskit.aer", noise=LINE).backend.cost()["two_qubit_gates"]
    )
    assert routed["two_qubit_gates"] > model.backend.cost()["two_qubit_gates"]


def test_a_snapshots_noise_is_felt():
    noisy = GenericBackendV2(2, seed=0)
    for pair in noisy.target["cx"]:
        noisy.target["cx"][pair].error = 0.1
    model = build(ancillas=0)
    expected = features(model.on("qiskit.aer", noise=noisy), 1)
    found = features(model.on(SamplerV2.from_backend(noisy, seed=0), shots=4000), 1)
    assert (found - expected).abs().max() < 0.12 < (found - features(model, 1)).abs().max()


@pytest.mark.parametrize(
    ("method", "arguments"),
    [("predict", [HISTORY]), ("rollout", [HISTORY, 2]), ("evaluate", [DATA, [1]])],
)
def test_the_workload_is_what_is_then_sent(method, arguments):
    sampler = Recording()
    passes = generate_preset_pass_manager(1, LINE, seed_transpiler=0)
    model = build(dim=8, ancillas=0).on(sampler, shots=10, pass_manager=passes)
    counted = copy.deepcopy(model).workload(method, *arguments)
    assert counted == model.workload(method, *arguments)
    assert not sampler.jobs
    getattr(model, method)(*arguments)
    circuits, rows, shots = zip(*sampler.jobs, strict=True)
    assert (counted.jobs, counted.circuits, counted.shots, set(shots)) == (
        len(rows),
        sum(rows),
        10 * sum(rows),
        {10},
    )
    assert counted.two_qubit_gates == max(circuit.count_ops()["cx"] for circuit in circuits)
    if method == "predict":
        assert rows == (len(HISTORY),)
        assert model.backend.cost()["two_qubit_gates"] == counted.two_qubit_gates


def test_an_update_is_counted_with_its_gradient_which_is_right():
    sampler, exact = Recording(), build(dim=2, ancillas=0, horizon=1, consistency=0.0)
    batch = next(exact.batches(DATA, 2))
    model = exact.on(sampler, shots=2000, gradient="parameter-shift")
    counted = model.workload("loss", batch)
    assert model.backend.weights.grad is None
    for each in (model, exact):
        each.loss(batch).backward()
    assert (counted.jobs, counted.circuits) == (2, sum(rows for _, rows, _ in sampler.jobs))
    assert (
        torch.cosine_similarity(
            model.backend.weights.grad.flatten(), exact.backend.weights.grad.flatten(), 0
        )
        > 0.9
    )


def test_shots_are_the_samplers_own_by_default():
    assert build().on(StatevectorSampler(default_shots=7)).workload("predict", HISTORY).shots == 21


@pytest.mark.slow
@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.on(LINE), "not a SamplerV2"),
        (lambda model: model.on(SamplerV2(), noise=0.01), "noise of its own"),
        (lambda model: model.on(SamplerV2(), pass_manager=LINE), "must be a Qiskit pass manager"),
        (
            lambda model: model.on("fused", pass_manager=generate_preset_pass_manager(0)),
            "is for a Qiskit SamplerV2",
        ),
        (lambda model: model.on(SamplerV2.from_backend(GenericBackendV2(2))), "needs 3 qubits"),
        (
            lambda model: model.on(
                Recording(), pass_manager=generate_preset_pass_manager(0, GenericBackendV2(2))
            ),
            "3 q",
        ),
        (
            lambda model: model.on(StatevectorSampler()).workload("rollout", HISTORY, 30),
            "fresh qubit",
        ),
        (lambda model: model.on(SamplerV2()).density_matrix(HISTORY), "not a density matrix"),
        (lambda model: model.on(SamplerV2()).workload("fit", DATA), "one update"),
        (lambda model: model.on(SamplerV2()).workload("rolout"), "Did you mean 'rollout'"),
        (lambda model: model.workload("predict", HISTORY), "sends no jobs"),
        (
            lambda _: QSWM("instrument", observation_space=Discrete(2)).on(SamplerV2()),
            "post-select",
        ),
    ],
)
def test_what_cannot_run_is_refused(call, message):
    with pytest.raises(QSWMError, match=message):
        call(build())


COINS = Program(3, tuple(Instruction("rx", (wire,), wire) for wire in range(3)), (0, 1, 2))
SEEDED = {
    "statevector": lambda: StatevectorSampler(seed=5),
    "aer": lambda: SamplerV2(seed=5),
    "aer's backend": lambda: SamplerV2.from_backend(AerSimulator(seed_simulator=5)),
    "options": lambda: BackendSamplerV2(backend=LINE, options={"seed_simulator": 5}),
    "backend": lambda: BackendSamplerV2(backend=AerSimulator(seed_simulator=5)),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", SEEDED)
def test_a_seed_fixes_the_sequence_of_shots_and_no_row_or_job_repeats(name):
    def two_jobs(runner):
        return torch.cat([runner.run(COINS, torch.full((3, 3), 1.5)) for _ in range(2)])

    sampler = SEEDED[name]()
    runner = on_sampler(sampler, 200, None)
    twin, found = copy.deepcopy(runner), two_jobs(runner)
    assert len(found.unique(dim=0)) == 6
    assert torch.equal(two_jobs(twin), found)
    assert torch.equal(two_jobs(on_sampler(sampler, 200, None)), found)


def test_rows_on_aer_share_no_trajectories():
    rows = []

    class Watched(SamplerV2):
        def run(self, pubs, *, shots=None):
            job = super().run(pubs, shots=shots)
            rows.extend(job.result()[0].data.c.array[..., 0])
            return job

    gates = Instruction("rx", (0,), 0), Instruction("cx", (0, 1)), Instruction("reset", (0,))
    gates += (Instruction("cx", (1, 0)),)
    runner = on_sampler(Watched(), 3000, None)
    runner.run(Program(2, gates, (0,)), torch.full((2, 1), 1.5))
    first, second = rows
    assert not any(np.array_equal(first[at : at + 100], second[:100]) for at in range(2900))


@pytest.mark.slow
def test_a_seeded_plugin_device_has_fresh_shots_in_each_call():
    model = build(ancillas=0).on(qml.device("qiskit.aer", wires=2, seed_simulator=5), shots=500)
    assert not torch.equal(features(model, 1), features(model, 1))
