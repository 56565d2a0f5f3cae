"""Jobs that a device accepts, and what happens when one fails. Every sampler is a local mock."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from qiskit.primitives import BaseSamplerV2
from qiskit.primitives.containers.sampler_pub import SamplerPub
from qiskit.quantum_info import Operator
from qiskit.transpiler import generate_preset_pass_manager
from qiskit_aer.primitives import SamplerV2
from qiskit_ibm_runtime.api.exceptions import RequestsApiError
from qiskit_ibm_runtime.exceptions import IBMInputValueError, RuntimeJobFailureError
from qiskit_ibm_runtime.fake_provider import FakeFractionalBackend
from qiskit_ibm_runtime.utils.utils import is_isa_circuit, is_valid_rzz_pub

from qswm_hybrid import QSWM, QSWMError, load_data
from qswm_hybrid.circuits.program.gates import Instruction, Program
from qswm_hybrid.circuits.simulators import jobs
from qswm_hybrid.circuits.simulators.options import SimulatorOptions
from qswm_hybrid.circuits.simulators.sampler import Sampler

DATA = load_data("eca:cells=3,episodes=5,steps=3")
HISTORY = DATA.observations[:, :1]
FLIP = Program(1, (Instruction("rx", (0,), 0),), (0,))


def on_sampler(sampler, shots, passes):
    return Sampler(SimulatorOptions(simulator=sampler, shots=shots, pass_manager=passes))


class Mock(BaseSamplerV2):
    """Perfect gates. `failures` has the error, if any, of each time that a result is asked for."""

    def __init__(self, failures=(), backend=None):
        self.failures, self.backend, self.sent = list(failures), backend, []

    def run(self, pubs, *, shots=None):
        self.sent += [SamplerPub.coerce(pub, shots) for pub in pubs]

        def result():
            if self.failures and (error := self.failures.pop(0)):
                raise error
            return SamplerV2(seed=0).run(pubs, shots=shots).result()

        return SimpleNamespace(result=result, status=lambda: "RUNNING", job_id=lambda: "d1")


@pytest.fixture(autouse=True)
def _no_pauses(monkeypatch):
    monkeypatch.setattr(jobs, "PAUSES", (0, 0, 0))


def build():
    return QSWM("pennylane", dim=2, depth=1, history=1, mode="latent").build_for(DATA)


def test_no_job_has_over_ten_million_executions():
    work = build().on(Mock(), shots=4_000_000).workload("predict", HISTORY)
    assert (work.jobs, work.circuits, work.shots) == (3, 5, 20_000_000)
    work = build().on(Mock(), shots=25_000_000).workload("predict", HISTORY[:1])
    assert (work.jobs, work.shots) == (3, 25_000_000)


@pytest.mark.parametrize(("shots", "sizes"), [(40, [80, 40]), (150, [100, 50] * 3)])
def test_split_jobs_give_each_row_its_own_outcomes(shots, sizes, monkeypatch):
    monkeypatch.setattr(jobs, "MOST_EXECUTIONS", 100)
    mock = Mock()
    found = on_sampler(mock, shots, None).run(FLIP, torch.tensor([[0], [np.pi], [np.pi]]))
    assert found.tolist() == [[1, 0], [0, 1], [0, 1]]
    assert [pub.size * pub.shots for pub in mock.sent] == sizes


@pytest.mark.parametrize(
    ("error", "submissions"),
    [
        (RuntimeJobFailureError("Internal error."), 2),
        (RequestsApiError("Bad gateway.", 502), 1),  # the job that was sent is asked again
        (ConnectionResetError(), 1),
    ],
)
def test_a_passing_failure_is_tried_again(error, submissions):
    mock = Mock([error])
    assert on_sampler(mock, 5, None).run(FLIP, torch.zeros(1, 1)).tolist() == [[1, 0]]
    assert len(mock.sent) == submissions


def test_a_lasting_failure_names_its_cause():
    mock = Mock([RuntimeJobFailureError("The fridge is warm.")] * 9)
    with pytest.raises(QSWMError, match=r"in 4 tries.*The fridge is warm") as caught:
        on_sampler(mock, 5, None).run(FLIP, torch.zeros(1, 1))
    assert "pass_manager" not in str(caught.value)


def test_a_repeated_call_sends_only_what_is_missing():
    mock = Mock([None, None, IBMInputValueError("No time is left on this plan.")])
    model = build().on(mock, shots=20)
    with pytest.raises(QSWMError, match="No time is left"):
        model.rollout(HISTORY, horizon=4)
    assert len(mock.sent) == 3
    model.rollout(HISTORY, horizon=4)
    assert len(mock.sent) == 5
    model.rollout(HISTORY, horizon=4)
    assert len(mock.sent) == 9


@pytest.mark.parametrize("errors", [[ConnectionResetError()] * 4, [KeyboardInterrupt()]])
def test_a_repeated_call_asks_the_job_that_was_still_waited_for(errors):
    mock = Mock(errors)
    sampler = on_sampler(mock, 5, None)
    with pytest.raises((QSWMError, KeyboardInterrupt), match=r"job d1 in 4 tries|^$"):
        sampler.run(FLIP, torch.zeros(1, 1))
    assert sampler.run(FLIP, torch.zeros(1, 1)).tolist() == [[1, 0]]
    assert len(mock.sent) == 1


def test_a_repeated_call_takes_no_shots_from_one_that_succeeded():
    mock = Mock([*[None] * 5, IBMInputValueError("No time is left on this plan.")])
    model = build().on(mock, shots=20)
    model.rollout(HISTORY, horizon=4)
    with pytest.raises(QSWMError, match="No time is left"):
        model.rollout(HISTORY, horizon=4)
    model.rollout(HISTORY, horizon=4)
    assert len(mock.sent) == 4 + 2 + 3


def test_angles_in_range_make_the_same_gates():
    slots, source = ParameterVector("x", 2), QuantumCircuit(2)
    source.rzz(2 * slots[1], 0, 1)
    source.ry(slots[0], 0)
    source.rzz(-4.0, 1, 0)
    rows = np.random.default_rng(0).uniform(-7, 7, (20, 2))
    bounded = jobs.InRange(source)
    for row, values in zip(rows, bounded.values(rows), strict=True):
        expected = Operator(source.assign_parameters(row))
        assert Operator(bounded.circuit.assign_parameters(values)).equiv(expected)


@pytest.mark.slow
@pytest.mark.parametrize("has_passes", [False, True])
def test_a_fractional_device_is_sent_what_it_accepts(has_passes):
    device = FakeFractionalBackend()
    passes = generate_preset_pass_manager(1, target=device.target) if has_passes else None
    gates = [("h", (0,)), ("h", (1,)), ("rzz", (0, 1), 0), ("h", (0,)), ("rx", (1,), 1)]
    program = Program(2, tuple(Instruction(*each) for each in gates), (0, 1), folds=3)
    angles = torch.tensor([[-2.5, 1], [2.0, 1], [7.0, -1], [-0.7, 2]])
    mock = Mock(backend=device)
    found = on_sampler(mock, 2000, passes).run(program, angles)
    (pub,) = mock.sent
    assert pub.circuit.count_ops()["rzz"] == 3
    assert is_valid_rzz_pub(pub) == is_isa_circuit(pub.circuit, device.target) == ""
    expected = on_sampler(Mock(), 2000, None).run(program, angles)
    torch.testing.assert_close(found, expected, atol=0.06, rtol=0)
