import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete

from qswm_hybrid import QSWM, QSWMError, Trajectories, load_data
from qswm_hybrid.backends import BACKENDS
from qswm_hybrid.backends.base import TaskShape
from qswm_hybrid.backends.classical.vectors import Linear

QUICK = {"epochs": 1, "progress": False}


def dial(episodes, seed):
    """Action 1 turns a three-position dial, and action 0 leaves it."""
    rng = np.random.default_rng(seed)
    actions = rng.integers(2, size=(episodes, 3))
    return Trajectories(np.c_[rng.integers(3, size=episodes), actions].cumsum(1) % 3, actions)


def leaky(episodes=30, steps=12, offset=0.0):
    actions = np.random.default_rng(0).normal(size=(episodes, steps, 1))
    levels = np.zeros((episodes, steps, 1))
    for time in range(1, steps):
        levels[:, time] = 0.8 * levels[:, time - 1] + actions[:, time - 1]
    return Trajectories(levels + offset, actions)


@pytest.mark.slow
@pytest.mark.parametrize("backend", BACKENDS)
def test_every_backend_learns_what_actions_do(backend):
    # No unit of an esn learns, and a qlstm of two qubits has one angle for all that it is given.
    model = QSWM(backend, dim=16 if backend in ("esn", "qlstm") else 4, history=1)
    model.fit(dial(60, 0), epochs=150, learning_rate=0.03, progress=False)
    assert model.evaluate(dial(50, 1), [1, 2])["accuracy"] == 1
    assert model.predict([[1], [1]], [0, 1]).tolist() == [1, 2]


def test_reencoding_is_predicting_and_appending():
    data, model = leaky(), QSWM("channel", history=3)
    model.fit(data, **QUICK)
    history, actions = data.observations[:, :3], data.actions
    rollout = model.rollout(
        history, actions=actions[:, 2:6], past_actions=actions[:, :2], mode="reencode"
    )
    for time in range(2, 6):
        history = torch.cat(
            [history, model.predict(history, actions[:, time], actions[:, :time])[:, None]], 1
        )
    assert torch.allclose(rollout, history[:, 3:], atol=1e-5)
    latent = model.rollout(history[:, :3], 4, actions[:, 2:], actions[:, :2])
    assert torch.allclose(latent[:, 0], rollout[:, 0])
    assert not torch.allclose(latent, rollout)


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["latent", "reencode"])
@pytest.mark.parametrize(
    "action_space", [None, Discrete(3, start=2), Box(-1, 1, (2,)), MultiDiscrete([2, 3])], ids=str
)
@pytest.mark.parametrize(
    "space",
    [
        MultiBinary((2, 3)),
        Discrete(4, start=-1),
        MultiDiscrete([2, 5]),
        Box(0, 1, ()),
        Box(0, 1, (2, 2)),
    ],
    ids=str,
)
def test_any_spaces_train_on_unequal_episodes_and_predict_their_own_elements(
    space, action_space, mode
):
    def draw(space):
        space.seed(0)
        return [np.array([space.sample() for _ in range(length)]) for length in (9, 1, 5, 7, 6)]

    data = Trajectories(
        draw(space),
        action_space and draw(action_space),
        observation_space=space,
        action_space=action_space,
    )
    model = QSWM("density", history=2, mode=mode, horizon=3)
    model.fit(data, **QUICK)
    past, future = (None, None) if action_space is None else data[0].actions.split([3, 5], 1)
    rollout = model.rollout(data[0].observations[:, :4], 5, future, past)
    assert rollout.shape == (1, 5, *space.shape)
    assert Trajectories(rollout, observation_space=space).lengths.tolist() == [5]
    probabilities = model.rollout(data[0].observations[:, :4], 5, future, past, probabilities=True)
    if isinstance(space, Discrete | MultiDiscrete):
        assert torch.allclose(probabilities.sum(-1), torch.ones(rollout.shape))
    assert np.isfinite(list(model.evaluate(data).values())).all()
    assert model.density_matrix(data[0].observations[:, :4], past).shape == (
        1,
        *[model.backend.dim] * 2,
    )


def test_a_signal_on_a_large_offset_is_learned_in_its_own_units():
    data, model = leaky(offset=1e9), QSWM("linear", history=1, horizon=1)
    model.fit(data, epochs=60, progress=False)
    assert model.float().evaluate(data)["rmse"] < 0.1


def test_validation_data_reaches_neither_the_weights_nor_the_scaling():
    record, weights = leaky(1, 100), []
    for shift in (0, 1000):
        tail = shift * (torch.arange(100) >= 90)[None, :, None]
        model = QSWM("classical")
        model.fit(Trajectories(record.observations + tail, record.actions + tail[:, 1:]), **QUICK)
        weights.append(model.state_dict())
    assert all(
        torch.equal(weights[0][name], weights[1][name])
        for name in weights[0]
        if not name.endswith(("variance", "trained_range"))  # which only the intervals use
    )


def test_the_best_validation_weights_are_kept():
    noise = np.random.default_rng(0).normal(size=(2, 8, 10, 2))
    model, held_out = QSWM("classical"), Trajectories(noise[1])
    log = model.fit(Trajectories(noise[0]), validation=held_out, epochs=60, progress=False)
    assert log.validation_loss[-1] > 1.05 * log.best_loss
    assert model.eval().loss(held_out).item() == pytest.approx(min(log.validation_loss))


def test_the_seed_alone_fixes_the_result():
    results, before = [], torch.get_rng_state()
    for seed in (1, 1, 2):
        results.append(QSWM("channel", seed=seed).fit(leaky(), **QUICK).best_loss)
    assert results[0] == results[1] != results[2]
    assert torch.equal(torch.get_rng_state(), before)


def test_it_trains_in_a_users_own_loop_with_a_backend_of_their_own():
    data, backend = leaky(offset=500.0), Linear(TaskShape(1, 1), dim=3)
    model = QSWM(
        backend, observation_space=data.observation_space, action_space=data.action_space, horizon=2
    )
    optimiser = torch.optim.Adam(model.parameters(), 0.02)
    for batch in (batch for _ in range(40) for batch in model.batches(data, 64)):
        optimiser.zero_grad()
        model.loss(batch).backward()
        optimiser.step()
    assert model.backend is backend
    assert model.evaluate(data)["rmse"] < 0.3


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: QSWM("chanel"), "Did you mean 'channel'.*classical"),
        (lambda: QSWM("channel", histroy=3), "Did you mean 'history'"),
        (lambda: QSWM(history=0), "history=0"),
        (lambda: QSWM().predict(torch.zeros(1, 4, 2)), "not fitted"),
        (lambda: QSWM().evaluate(leaky()), "not fitted"),
        (lambda: QSWM().fit(np.zeros((3, 9, 2))), "must be Trajectories"),
        (lambda: QSWM().fit(leaky(), epoch=3), "Did you mean 'epochs'"),
        (lambda: QSWM(history=30).fit(leaky()), "at least 32 observations"),
        (lambda: QSWM("pennylane", dim=2**40).fit(leaky()), "at most"),
        (lambda: QSWM("density", dim=10**5).fit(leaky()), "GiB of memory"),
        (lambda: QSWM("channel", dim=10**5).fit(leaky()), "GiB of memory"),
        (
            lambda: QSWM("density", dim=64, horizon=5000).fit(leaky(4, 6000), batch_size=10**4),
            "GiB of memory",
        ),
    ],
)
def test_mistakes_get_a_clear_error(mistake, message):
    with pytest.raises(QSWMError, match=message):
        mistake()


def test_a_diverging_fit_says_so_and_leaves_no_model():
    model = QSWM("linear")
    with pytest.raises(QSWMError, match="diverged"):
        model.fit(leaky(), learning_rate=1e4, progress=False)
    with pytest.raises(QSWMError, match="not fitted"):
        model.evaluate(leaky())


def test_a_history_that_does_not_fit_is_refused():
    data, model = leaky(), QSWM("gru")
    model.fit(data, **QUICK)
    seen, actions = data.observations[:, :4], data.actions
    for arguments, message in [
        ((seen[:, :3], 1, actions, actions[:, :2]), "at least 4 observations"),
        ((seen.expand(-1, -1, 2), 1, actions, actions[:, :3]), r"shape \(episodes, time, 1\)"),
        ((seen * np.nan, 1, actions, actions[:, :3]), "NaN"),
        ((seen, 1, actions), "needs past_actions"),
        ((seen, 1, actions, actions[:, :4]), "the 3 actions between"),
        ((seen, 1, None, actions[:, :3]), "needs actions"),
        ((seen, 50, actions, actions[:, :3]), "needs as many actions"),
        ((seen, 0, actions, actions[:, :3]), "whole number"),
        ((seen, 10**12, actions, actions[:, :3]), "GiB of memory"),
    ]:
        with pytest.raises(QSWMError, match=message):
            model.rollout(*arguments)
    with pytest.raises(QSWMError, match="takes actions"):
        model.evaluate(load_data("eca:episodes=2"))
    with pytest.raises(QSWMError, match="no density matrix"):
        model.density_matrix(seen, actions[:, :3])
