"""Whole models give the same loss and gradient by the kernels as by the reference."""

import gc
import weakref
from contextlib import nullcontext

import pytest
import torch
from torch import nn

from qswm_hybrid import QSWM, Trajectories, kernels
from qswm_hybrid.backends.base import TaskShape
from qswm_hybrid.backends.hybrid.window import Circuit


def built(backend, **settings):
    torch.manual_seed(0)
    data = Trajectories(torch.randn(5, 20, 2), torch.randn(5, 19, 2))
    model = QSWM(backend, history=2, horizon=9, **settings).double().build_for(data).train()
    return model, next(iter(model.batches(data, batch_size=17)))


def checked_loss(model, batch):
    """The loss, once it and its gradient have been found equal to the reference's."""
    weights, results = [each for each in model.parameters() if each.requires_grad], []
    for context in (nullcontext(), kernels.reference()):
        with context:
            loss = model.loss(batch)
            results.append([loss, *torch.autograd.grad(loss, weights, materialize_grads=True)])
    torch.testing.assert_close(*results)
    return loss.item()


@pytest.mark.parametrize("recurrent", [False, True])
@pytest.mark.parametrize("backend", ["classical", "linear", "complex", "density", "channel"])
def test_a_model_follows_changes_to_its_weights(backend, recurrent):
    model, batch = built(backend, recurrent=recurrent, mode="reencode")
    before = checked_loss(model, batch)
    shake(model)
    assert checked_loss(model, batch) != before


def test_a_hook_takes_effect():
    model, batch = built("channel", recurrent=True)
    before = checked_loss(model, batch)
    layer = [each for each in model.modules() if isinstance(each, nn.Linear)][-1]
    layer.register_forward_hook(lambda _, given, result: 2 * result)
    assert checked_loss(model, batch) != before


@pytest.mark.parametrize("backend", ["classical", "channel"])
def test_weights_that_were_frozen_learn_once_they_are_thawed(backend):
    model, batch = built(backend)
    for learns in (False, True, False):
        model.backend.requires_grad_(learns)
        checked_loss(model, batch)


def test_a_trace_in_inference_mode_does_not_keep_a_model_from_learning():
    model, batch = built("complex")
    with torch.inference_mode():
        before = model.loss(batch).item()
    assert checked_loss(model, batch) == pytest.approx(before)


def test_a_trace_leaves_the_generator_alone_and_keeps_no_model_alive():
    model, batch = built("channel")
    state = torch.get_rng_state()
    checked_loss(model, batch)
    assert torch.equal(torch.get_rng_state(), state)
    backend = weakref.ref(model.backend)
    del model
    gc.collect()
    gc.collect()
    assert backend() is None


CIRCUITS = {
    "pure": {"ancillas": 0},
    "re-uploading": {"ancillas": 0, "preparation": "reuploading", "readout": ["XI", "ZZ"]},
    "kraus by phases": {"preparation": "reuploading", "readout": ["XI", "ZZ"]},
    "kraus by gates": {"blocks": 2},
    "dephased": {"ancillas": 0, "dephased": True},
    "noisy": {"noise": 0.01, "preparation": "reuploading", "readout": ["XI", "ZZ"]},
    "leaky": {"leak": True},
}


def shake(model):
    with torch.no_grad():
        for weight in model.parameters():
            weight.add_(0.1 * torch.randn_like(weight))


def circuit(settings, **task):
    torch.manual_seed(0)
    shape = TaskShape(**{"observation_size": 1, "action_size": 2, "multi_step": True} | task)
    return Circuit(shape, dim=4, **settings).double()


def checked_features(backend):
    """Those of one compiled step, once they and their gradient equal the reference's."""
    evidence = torch.linspace(-1, 2, 2 * backend.evidence_size).double().view(2, -1)
    action = torch.eye(2, len(backend.action_weights)).double()

    def features():
        start = backend.initial(2)

        def step(evidence, action):
            return backend.readout(backend.step(backend.observe(start, evidence), action))

        found = kernels.apply(step, evidence, action)
        if not found.requires_grad:
            return [found]
        weights = list(backend.parameters())
        return [found, *torch.autograd.grad(found.square().sum(), weights, materialize_grads=True)]

    found = features()
    with kernels.reference():
        torch.testing.assert_close(found, features())
    return found[0]


@pytest.mark.parametrize("learning", [False, True])
@pytest.mark.parametrize("task", [{}, {"discrete_actions": True}, {"action_size": 0}])
@pytest.mark.parametrize("name", CIRCUITS)
def test_a_circuit_s_step_follows_its_weights(name, task, learning):
    backend = circuit(CIRCUITS[name], **task)
    with torch.set_grad_enabled(learning):
        before = checked_features(backend)
        shake(backend)
        assert not torch.allclose(checked_features(backend), before)


@pytest.mark.parametrize("settings", [{"ancillas": 0}, {"ancillas": 1}, {"recurrent": True}])
def test_a_circuit_model_follows_changes_to_its_weights(settings):
    model, batch = built("pennylane", dim=4, **{"recurrent": False} | settings)
    losses = [checked_loss(model, batch)]
    shake(model)
    losses.append(checked_loss(model, batch))
    model.backend.weights = nn.Parameter(2 * model.backend.weights.detach())
    losses.append(checked_loss(model, batch))
    assert len(set(losses)) == 3
