import copy

import numpy as np
import pandas as pd
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from gymnasium.utils.env_checker import check_env

from qswm_hybrid import QSWM, QSWMError, Trajectories, load_data
from qswm_hybrid.data import Windows
from qswm_hybrid.envs.collect import collect
from qswm_hybrid.envs.world import World, WorldEnv
from qswm_hybrid.planning import ModelEnv, Planner, improve, play
from qswm_hybrid.planning.true_dynamics import TruePlanner

GOAL = 5


class Corridor(World):
    observation_space, action_space, steps = Discrete(GOAL + 1), Discrete(2), 12

    def start(self, count, rng):
        return rng.integers(GOAL, size=count)

    def move(self, states, actions, rng):
        states = (states + 2 * actions - 1).clip(0, GOAL)
        return states, 3.0 * (states == GOAL), states == GOAL

    def see(self, states, rng):
        return states

    def facts(self, states):
        return {"success": states == GOAL}


@pytest.fixture(scope="module")
def env():
    return WorldEnv(Corridor())


@pytest.fixture(scope="module")
def data(env):
    return collect(env, steps=1500)


@pytest.fixture(scope="module")
def model(data):
    model = QSWM("channel", history=2, horizon=3, dim=6, discount=0.8)
    model.fit(data, epochs=40, sweeps=30, progress=False)
    return model


@pytest.mark.slow
def test_heads_learn_reward_and_termination(model, data):
    reward, termination = model.outcomes(
        [[2, 3], [2, 3]], actions=[[1, 1], [0, 1]], past_actions=[[1], [1]]
    )
    assert reward.numpy() == pytest.approx(np.array([[0, 3], [0, 0]]), abs=0.15)
    assert termination.numpy() == pytest.approx(np.array([[0, 1], [0, 0]]), abs=0.1)
    metrics = model.evaluate(data)
    assert metrics["reward_rmse@3"] < 0.1
    assert metrics["termination_bce"] < 0.02


def test_the_value_is_the_discounted_reward_of_the_shortest_way(model):
    places = torch.arange(1, GOAL)
    features = model.encode_latent(
        torch.stack([places - 1, places], 1), torch.ones(GOAL - 1, 1).long()
    )
    assert model.core.signals.value(
        model.core.observations.feedback(model.core.head(features))
    ).detach() == pytest.approx(3 * 0.8 ** (GOAL - 1 - places), abs=0.25)


def test_the_value_head_extends_a_short_horizon(model, env):
    best = play(TruePlanner(env, 8), env, episodes=20)
    short, extended = (
        play(Planner(model, 1, value=value), env, episodes=20) for value in (False, True)
    )
    assert best.data.lengths.tolist() == [
        GOAL + 1 - int(episode[0]) for episode in best.data.observations
    ]
    assert extended.data.lengths.tolist() == best.data.lengths.tolist()
    assert extended.metrics == {"return": 3, "success_rate": 1}
    assert short.data.lengths.sum() > best.data.lengths.sum()


def test_a_decision_encodes_once(model):
    planner, rows = Planner(copy.deepcopy(model), 3, method="cem", iterations=4), []
    planner.core.encoder.register_forward_hook(lambda _, inputs, __: rows.append(len(inputs[0])))
    assert planner.act([0, 1, 2], past_actions=[1, 1]) == 1
    assert rows == [1]


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings", [{"mode": "reencode", "history": 1}, {"stepless": True, "history": 1}]
)
def test_a_model_that_observes_its_forecasts_plans(data, env, settings):
    model = QSWM("classical", discount=0.8, **settings)
    model.fit(data, epochs=40, sweeps=15, progress=False)
    best = play(TruePlanner(env, 8), env).data.lengths.tolist()
    assert play(Planner(model, 1), env).data.lengths.tolist() == best
    assert play(Planner(model, GOAL, value=False), env).data.lengths.tolist() == best


def test_a_lattice_plans_by_a_reward_function():
    generator = torch.Generator().manual_seed(0)
    flips = torch.randint(2, (40, 6), generator=generator)
    first = torch.randint(2, (40, 1, 5), generator=generator)
    cells = (first + torch.nn.functional.pad(flips.cumsum(1), (1, 0))[..., None]) % 2
    model = QSWM("classical", radius=0)
    model.fit(Trajectories(cells, flips), epochs=100, progress=False)
    planner = Planner(model, 2, reward=lambda observations, actions: observations.sum(1))
    assert planner.plan([[[0, 0, 1]], [[1, 1, 0]]]).tolist() == [[1, 0], [0, 0]]


def test_a_reward_function_replaces_the_heads(model):
    assert Planner(model, 3, reward=lambda observations, actions: -observations).act([3]) == 0
    with pytest.raises(QSWMError, match="one number a rollout"):
        Planner(model, reward=lambda observations, actions: 0.0).act([3])


def test_heads_are_saved(model, tmp_path):
    model.save(tmp_path / "model.qswm")
    again = QSWM.load(tmp_path / "model.qswm")
    history = {"history": [[3, 4]], "past_actions": [[1]]}
    assert again.outcomes(**history, actions=[[1]]) == model.outcomes(**history, actions=[[1]])
    assert Planner(again, 1).act([0]) == 1


def test_a_model_is_an_env_with_the_rules_that_it_learned(model, data):
    env = ModelEnv(model, data)
    check_env(env, skip_render_check=True)
    dreamt = play(Planner(model), env, episodes=10)
    assert dreamt.data.terminated.all()
    assert [int(episode[-1]) for episode in dreamt.data.observations] == [GOAL] * 10
    assert dreamt.metrics["return"] == pytest.approx(3, abs=0.2)


@pytest.mark.filterwarnings("ignore:.*normalized")
@pytest.mark.parametrize(
    ("task", "backend"),
    [
        ("gym:Pendulum-v1:steps=400", "complex"),
        ("eca:cells=4,episodes=9", "linear"),
        ("tiger:episodes=4", "hmm"),
    ],
)
def test_any_model_passes_gymnasiums_checks(task, backend):
    data = load_data(task)
    check_env(ModelEnv(QSWM(backend).build_for(data), data), skip_render_check=True)


@pytest.mark.slow
def test_playing_and_training_in_turn_finds_the_goal(env):
    few = collect(env, steps=150, seed=1)
    planner = Planner(QSWM("classical", history=1, horizon=2, discount=0.8).build_for(few))
    rounds = list(
        improve(planner, env, few, rounds=2, explore=0.5, epochs=100, sweeps=10, progress=False)
    )
    assert len(rounds) == 2
    assert play(planner, env).metrics["success_rate"] == 1


def test_windows_that_open_an_episode_hide_what_came_before():
    data = Trajectories(
        [[1, 2, 3], [4, 5]], [[0, 1], [2]], [[0.1, 0.2], [0.3]], terminated=[True, False]
    )
    batch = Windows(data, 2, 2, openings=True)[:]
    assert (batch.history * batch.known).tolist() == [[0, 1], [1, 2], [0, 4]]
    assert batch.actions[batch.mask].tolist() == [0, 1, 1, 2]
    assert batch.rewards[batch.mask].tolist() == pytest.approx([0.1, 0.2, 0.2, 0.3])
    assert batch.terminal[batch.mask].tolist() == [False, True, True, False]


def test_what_cannot_plan_is_refused(data, model):
    for unfit, message in [
        (QSWM(), "not fitted"),
        (QSWM(observation_space=Discrete(2)), "without actions"),
        (QSWM(rewards=False).build_for(data), "no reward head"),
    ]:
        with pytest.raises(QSWMError, match=message):
            Planner(unfit)
    with pytest.raises(QSWMError, match="can't plan in"):
        Planner(model, action_space=Box(-1, 1, (1,)))
    with pytest.raises(QSWMError, match="must have shape"):
        play(Planner(model), "CartPole-v1")


def test_a_model_of_a_table_plays_only_if_its_codes_are_the_envs(env):
    def planner(moves):
        table = pd.DataFrame(
            {"place": [0, 1, 2, 3, 4, 5] * 2, "move": moves * 6, "gain": range(12)}
        )
        data = load_data(
            table,
            observations="place",
            actions="move",
            rewards="gain",
            categorical=["place", "move"],
        )
        model = QSWM("linear", history=1)
        model.fit(data, validation=None, epochs=1, sweeps=1, progress=False)
        return Planner(model, 1)

    assert len(play(planner([0, 1]), env, episodes=1).returns) == 1
    with pytest.raises(QSWMError, match="own codes"):
        play(planner(["west", "east"]), env)


def test_an_episode_lasts_to_the_envs_own_time_limit():
    assert play(None, "machine:time_limit=7", episodes=1, steps=3).data.lengths.tolist() == [8]


def test_a_model_as_an_env_must_be_reset_first():
    starts = Trajectories(torch.zeros(1, 6, 1))
    with pytest.raises(QSWMError, match="reset"):
        ModelEnv(QSWM("linear").build_for(starts), starts).step(0)


@pytest.mark.slow
def test_the_value_is_flat_where_the_best_return_is_certain():
    model = QSWM("classical")
    model.fit(load_data("gym:CartPole-v1:steps=5000"), effort=0.3, progress=False)
    safe = 0.3 * torch.randn(200, 4, generator=torch.Generator().manual_seed(0))
    falling = torch.tensor([[0.0, -2.0, 2.0, 2.5]])  # in standard deviations of the data
    forever = 1 / (1 - model.architecture.discount)
    assert model.core.signals.value(safe).detach() == pytest.approx(forever, abs=1e-4)
    assert model.core.signals.value(falling) < forever / 2
