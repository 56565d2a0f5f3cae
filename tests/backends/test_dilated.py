import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete, MultiBinary
from scipy.stats import chisquare

from qswm_hybrid import QSWM, Trajectories
from qswm_hybrid.backends.base import runs_on
from qswm_hybrid.support.errors import QSWMError

NOISE = "depolarising=0.003,amplitude_damping=0.005,readout=0.02"
PUSH = Box(-1, 1, (2,))


def channel(actions=None, **settings):
    """Untrained, with steps far from the identity."""
    model = QSWM(
        "channel",
        observation_space=MultiBinary(3),
        action_space=actions,
        history=1,
        seed=0,
        **settings,
    )
    with torch.no_grad():
        model.backend.operators *= 4
    return model.double()


def instrument(outcomes=3, actions=None, **settings):
    return QSWM(
        "instrument", observation_space=Discrete(outcomes), action_space=actions, seed=0, **settings
    )


@torch.no_grad()
def outcomes(model, steps=2):
    """The POVM's probabilities after some steps, for three states that each have actions of their
    own.
    """
    backend, space = model.backend, model.action_space
    random = torch.Generator().manual_seed(0)
    state = backend.observe(
        backend.initial(3), torch.randn(3, backend.evidence_size, generator=random).double()
    )
    for step in range(steps):
        if isinstance(space, Discrete):
            action = torch.eye(space.n)[(torch.arange(3) + step) % space.n]
        else:
            action = torch.randn(3, 2 if space else 0, generator=random)
        state = backend.step(state, action.double())
    return (
        backend.readout(backend.select(state, torch.tensor([2, 0, 1]))) + 1
    ) / backend.feature_size


def assert_drawn_from(frequencies, probabilities, shots):
    for seen, expected in zip(
        shots * frequencies.numpy(), shots * probabilities.numpy(), strict=True
    ):
        np.testing.assert_allclose(seen, seen.round(), atol=1e-6)
        assert chisquare(seen, expected).pvalue > 1e-3


@pytest.mark.parametrize(
    ("actions", "settings"),
    [
        (None, {"dim": 1}),
        (None, {"dim": 2, "kraus": 1, "outcomes": 2}),
        (Discrete(2), {"dim": 3, "kraus": 3, "outcomes": 5}),
        (Discrete(3), {"dim": 4, "kraus": 2, "real": True}),
        (PUSH, {"dim": 3, "kraus": 2}),
        (PUSH, {"dim": 2, "dephased": True}),
        (None, {"dim": 8, "kraus": 2, "outcomes": 8}),
    ],
)
def test_a_channel_as_gates_gives_the_tensor_models_probabilities(actions, settings):
    model = channel(actions, **settings)
    torch.testing.assert_close(outcomes(model.on("qiskit.aer")), outcomes(model), atol=1e-9, rtol=0)


def test_a_channel_rolls_out_on_aer_and_comes_back():
    model = channel(Discrete(2), dim=2)
    request = {
        "history": np.eye(3, dtype=bool)[:, None],
        "actions": [[0, 1, 1]] * 3,
        "probabilities": True,
    }
    exact, noisy = model.rollout(**request), model.on("qiskit.aer", noise=NOISE)
    torch.testing.assert_close(model.on("qiskit.aer").rollout(**request), exact, atol=1e-9, rtol=0)
    assert (noisy.rollout(**request) - exact).abs().max() > 1e-4
    assert torch.equal(noisy.on("fused").rollout(**request), exact)


@pytest.mark.parametrize("noise", [None, NOISE])
def test_a_channels_shots_follow_its_distribution_and_its_seed(noise):
    model = channel(Discrete(2), dim=2, kraus=2, outcomes=3)
    sampled, twin = (model.on("qiskit.aer", shots=4096, noise=noise, seed=1) for _ in range(2))
    first = outcomes(sampled)
    assert_drawn_from(
        first, outcomes(model.on("qiskit.aer", noise=noise) if noise else model), 4096
    )
    assert torch.equal(outcomes(twin), first)
    assert not torch.equal(outcomes(sampled), first)


@pytest.mark.parametrize(("count", "dim", "kraus"), [(2, 1, 1), (2, 2, 1), (3, 3, 2), (5, 2, 3)])
def test_an_instrument_as_gates_gives_the_tensor_models_probabilities(count, dim, kraus):
    model, random = instrument(count, Discrete(2), dim=dim, kraus=kraus), np.random.default_rng(0)
    seen, acted = random.integers(count, size=(4, 30)), random.integers(2, size=(4, 29))
    data = Trajectories(seen, acted, observation_space=Discrete(count))
    gates = model.on("qiskit.aer")
    assert gates.log_likelihood(data) == pytest.approx(model.log_likelihood(data), abs=1e-8)
    request = {"actions": acted[:, :3], "past_actions": acted, "probabilities": True}
    torch.testing.assert_close(
        gates.rollout(seen, **request), model.rollout(seen, **request), atol=1e-9, rtol=0
    )


def test_a_noisy_instrument_gives_the_probabilities_of_its_whole_noisy_circuit():
    model = instrument(2, dim=3, kraus=1).on("qiskit.aer", noise=NOISE)
    backend = model.backend
    whole = backend.runner.run(*backend.gates(backend.process().initial, [0] * 3))[0]
    words = [
        Trajectories([word], observation_space=Discrete(2))
        for word in map(np.array, np.ndindex(2, 2, 2))
    ]
    np.testing.assert_allclose(
        np.exp([model.log_likelihood(word) for word in words]), whole, atol=1e-6
    )
    assert abs(model.on("fused").log_likelihood(words[0]) - model.log_likelihood(words[0])) > 1e-3


def test_an_instruments_shots_follow_its_distribution_and_its_seed():
    model, history = instrument(dim=2), np.array([[0, 2, 1], [1, 1, 0]])
    sampled, twin = (model.on("qiskit.aer", shots=4096, seed=1) for _ in range(2))
    first, second, again, exact = (
        each.rollout(history, 1, probabilities=True)[:, 0]
        for each in (sampled, sampled, twin, model)
    )
    assert_drawn_from(first, exact, 4096)
    assert torch.equal(again, first)
    assert not torch.equal(second, first)


@pytest.mark.parametrize("make", [channel, instrument])
def test_what_a_native_model_cannot_do_is_refused(make):
    model = make(dim=2)
    assert [runs_on(model.backend, name) for name in ("fused", "qiskit.aer", "default.qubit")] == [
        True,
        True,
        False,
    ]
    with pytest.raises(QSWMError, match=r"must be 'fused' or 'qiskit\.aer'"):
        model.on("default.qubit")
    with pytest.raises(QSWMError, match=r"takes shots on 'qiskit\.aer' only"):
        model.on("fused", shots=10)
    with pytest.raises(QSWMError, match="Did you mean 'shots'"):
        model.on("qiskit.aer", shot=10)
    seen = np.random.default_rng(0).integers(2, size=(10, 12, 3))
    data = Trajectories(seen if make is channel else seen.sum(-1) % 3)
    with pytest.raises(QSWMError, match="no gradients"):
        model.on("qiskit.aer").fit(data, epochs=1, progress=False)


def test_a_system_too_large_for_gates_is_refused():
    with pytest.raises(QSWMError, match="dim must be at most 64"):
        channel(dim=65, kraus=1).on("qiskit.aer")
    wide = channel(dim=32, kraus=128)
    assert wide.backend.cost() == {}
    with pytest.raises(QSWMError, match="at most 16, but there are 7 and 5"):
        wide.on("qiskit.aer")
