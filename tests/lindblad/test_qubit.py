"""`lindblad` as a world model of the task `qubit`, whose true equation is known."""

import numpy as np
import pandas as pd
import pytest
import torch

from qswm_hybrid import QSWM, QSWMError, load_data
from qswm_hybrid.envs.physics.measured import Qubit
from qswm_hybrid.planning import ModelEnv, Planner, play

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def data():
    return load_data("qubit:steps=600")


@pytest.fixture(scope="module")
def model(data):
    fitted = QSWM("lindblad", extras="none")
    fitted.fit(data, epochs=60, progress=False)
    return fitted


def test_it_finds_the_equation_and_forecasts_the_true_states(model):
    system = model.backend.system
    np.testing.assert_allclose(system.terms()["estimate"], [0, 0, 0.05], atol=0.005)
    np.testing.assert_allclose(system.drives()["estimate"], 0.5, atol=0.01)
    actions = np.random.default_rng(0).uniform(-1, 1, (1, 12, 2))
    states = [np.array([[0.6, 0, -0.8]])]
    for action in actions[0]:
        states.append(Qubit().evolve(states[-1], action[None]))
    forecast = model.rollout(states[0][None], actions=actions)
    np.testing.assert_allclose(forecast[0], np.vstack(states[1:]), atol=0.03)


def test_a_planner_and_an_env_run_on_it(model, data):
    planned = play(Planner(model, horizon=6, candidates=48, iterations=2), "qubit", episodes=3)
    assert planned.metrics["return"] > play(None, "qubit", episodes=3).metrics["return"] + 1.5
    env = ModelEnv(model, data)
    first, _ = env.reset(seed=0)
    after, *_ = env.step(np.array([1, 0], np.float32))
    np.testing.assert_allclose(after, Qubit().evolve(first[None], np.array([[1, 0]]))[0], atol=0.2)


def test_it_is_saved_with_its_equation(model, data, tmp_path):
    model.save(tmp_path / "model.qswm")
    loaded = QSWM.load(tmp_path / "model.qswm")
    given = {"history": data.observations[:2, :1], "actions": data.actions[:2]}
    assert torch.equal(loaded.rollout(**given), model.rollout(**given))
    assert loaded.backend.system.drives().equals(model.backend.system.drives())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"drives": {"a": "X"}}, "each of the 2 action"),
        ({"levels": 3}, "two levels"),
        ({"hidden": (8,)}, "no networks"),
    ],
)
def test_what_trajectories_cannot_take_is_refused(data, settings, message):
    with pytest.raises(QSWMError, match=message):
        QSWM("lindblad", **settings).fit(data)


def test_axes_in_another_order_are_refused():
    table = pd.DataFrame(np.random.default_rng(0).uniform(-0.5, 0.5, (200, 4)), columns=[*"ZXYa"])
    with pytest.raises(QSWMError, match="order X, Y, Z, and they are Z, X, Y"):
        QSWM("lindblad").fit(load_data(table, actions="a"), progress=False)
