"""What every registered backend must do."""

import copy
from dataclasses import replace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from qswm_hybrid.backends import BACKENDS, backend_class
from qswm_hybrid.backends.base import TaskShape
from qswm_hybrid.backends.sequence import SequenceBackend

TASKS = {
    "no actions": TaskShape(3),
    "discrete": TaskShape(3, 3, discrete_actions=True, multi_step=True),
    "continuous": TaskShape(3, 2, multi_step=True),
}
PHYSICAL = [name for name, entry in BACKENDS.items() if entry.family in ("hybrid", "native")]


def build(name, task, **options):
    torch.manual_seed(0)
    if issubclass(backend_class(name), SequenceBackend) and task.action_size:
        task = replace(task, discrete_actions=True)
    return backend_class(name)(task, **{"dim": 4} | options)


def actions(backend, task, *shape):
    if task.discrete_actions or (isinstance(backend, SequenceBackend) and task.action_size):
        return torch.eye(task.action_size)[torch.randint(task.action_size, shape)]
    return torch.randn(*shape, task.action_size)


def evidence_for(backend, rows):
    if isinstance(backend, SequenceBackend):
        return torch.eye(backend.evidence_size)[torch.randint(backend.evidence_size, (rows,))]
    return torch.randn(rows, backend.evidence_size)


def run(backend, evidence, future):
    state = backend.observe(backend.initial(len(evidence)), evidence)
    for action in future:
        state = backend.step(state, action)
    return state


@pytest.fixture(params=TASKS)
def task(request):
    return TASKS[request.param]


@pytest.fixture(params=BACKENDS)
def name(request):
    return request.param


@pytest.fixture
def case(name, task):
    backend = build(name, task)
    return backend, evidence_for(backend, 5), actions(backend, task, 3, 5)


def test_features_are_real_and_of_the_declared_size(case):
    backend, evidence, future = case
    for state in (backend.initial(5), backend.step(backend.initial(5), future[0]), run(*case)):
        features = backend.readout(state)
        assert (features.shape, features.dtype) == ((5, backend.feature_size), evidence.dtype)
        assert features.isfinite().all()


def test_states_are_values_and_the_module_remembers_nothing(case):
    backend, evidence, future = case
    state = run(*case)
    before, stepped = backend.readout(state).clone(), backend.readout(backend.step(state, future[0]))
    run(backend, evidence.flip(0)[:2], future[:, :2])
    assert torch.equal(backend.readout(state), before)
    assert torch.equal(backend.readout(backend.step(state, future[0])), stepped)


def test_rows_are_independent_and_can_be_selected(case):
    backend, evidence, future = case
    rows = torch.tensor([4, 0, 0, 2, 2, 2, 1])
    picked = backend.step(backend.select(run(backend, evidence, future[:2]), rows), future[2, rows])
    assert torch.allclose(backend.readout(picked), backend.readout(run(*case))[rows], atol=1e-5)


def test_every_weight_is_real_and_gets_a_gradient(case):
    backend = case[0]
    (backend.readout(run(*case)) * torch.randn(backend.feature_size)).sum().backward()
    for weight in (weight for weight in backend.parameters() if weight.numel()):
        assert not weight.is_complex()
        assert weight.grad.isfinite().all()
        assert weight.grad.any()


def test_a_copy_in_double_precision_agrees_and_owns_its_weights(case):
    backend, evidence, future = case
    expected, twin = backend.readout(run(*case)).double(), copy.deepcopy(backend).double()
    with torch.no_grad():
        for weight in backend.parameters():
            weight.add_(1)
    assert torch.allclose(twin.readout(run(twin, evidence.double(), future.double())), expected, atol=1e-4)


def test_its_settings_rebuild_it(name, task, case):
    backend, evidence, future = case
    rebuilt = build(name, task, **backend.settings)
    rebuilt.load_state_dict(backend.state_dict())
    assert torch.equal(rebuilt.readout(run(rebuilt, evidence, future)), backend.readout(run(*case)))


@pytest.mark.parametrize("kind", ["discrete", "continuous"])
def test_other_actions_give_other_futures(name, kind):
    backend = build(name, TASKS[kind])
    future = actions(backend, TASKS[kind], 1, 5)
    evidence = evidence_for(backend, 5)
    one, other = (backend.readout(run(backend, evidence, plan)) for plan in (future, future.roll(1, -1)))
    assert ((one - other).abs().amax(-1) > 1e-4).all()


@pytest.mark.parametrize("name", PHYSICAL)
@settings(max_examples=4)
@given(seed=st.integers(0, 1000), scale=st.sampled_from([1e3, 1, 0, 1e-3]), kind=st.sampled_from(list(TASKS)))
@torch.no_grad()
def test_states_stay_physical_for_1000_steps_with_any_weights(name, seed, scale, kind):
    backend = build(name, TASKS[kind])
    torch.manual_seed(seed)
    for weight in backend.parameters():
        weight.copy_(scale * torch.randn_like(weight))
    rho = backend.density_matrix(run(backend, evidence_for(backend, 3), actions(backend, TASKS[kind], 1000, 3)))
    assert torch.allclose(rho, rho.mH, atol=1e-5)
    assert torch.allclose(rho.diagonal(dim1=1, dim2=2).sum(-1).real, torch.ones(3), atol=1e-5)
    assert torch.linalg.eigvalsh(rho).min() > -1e-4
