import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete

from qswm_hybrid import QSWMError, load_data
from qswm_hybrid.benchmark.running.specs import with_values
from qswm_hybrid.envs.collect import collect
from qswm_hybrid.envs.symbolic.games import Registers
from qswm_hybrid.envs.world import make_env
from qswm_hybrid.tasks.builtin import keys_of_task

NAMES = [
    "key-door",
    "machine",
    "tic-tac-toe",
    "registers",
    "particles",
    "qubit",
    "bell",
    "gym:FrozenLake-v1",
]


class Counter(gymnasium.Env):
    """Adds up its actions in one array that it reuses, and ends at 5."""

    observation_space, action_space = Box(0, 9, (1,)), Discrete(3)

    def reset(self, *, seed=None, options=None):
        self.total = np.zeros(1, np.float32)
        return self.total, {}

    def step(self, action):
        self.total += action
        return self.total, 10 * action, self.total[0] >= 5, False, {}


def test_a_policy_sees_its_episode_so_far():
    calls = []

    def policy(observations, actions):
        calls.append((observations[:, 0].tolist(), actions.tolist()))
        return torch.tensor(2)

    data = collect(Counter(), steps=5, policy=policy)
    assert calls == [([0], []), ([0, 2], [2]), ([0, 2, 4], [2, 2]), ([0], []), ([0, 2], [2])]
    assert [episode[:, 0].tolist() for episode in data.observations] == [[0, 2, 4, 6], [0, 2, 4]]
    assert (data.flat_rewards.tolist(), data.terminated.tolist(), data.env) == (
        [20] * 5,
        [True, False],
        None,
    )


@pytest.mark.parametrize("name", NAMES)
def test_a_task_has_its_steps_its_env_and_its_seed(name):
    data, same, other = (load_data(f"{name}:steps=333,seed={seed}") for seed in (1, 1, 2))
    assert (len(data.flat_actions), len(data.flat_rewards), data.env) == (333, 333, name)
    assert data.observation_space == make_env(data.env).observation_space
    assert torch.equal(data.flat_observations, same.flat_observations)
    assert not torch.equal(data.flat_actions, other.flat_actions)


def test_batched_episodes_keep_to_the_rules():
    data, world = load_data("registers:steps=2000,time_limit=6"), Registers()
    for seen, actions, rewards, terminated in zip(
        data.observations, data.actions, data.rewards, data.terminated, strict=True
    ):
        after, paid, ended = world.move(seen[:-1].numpy(), actions.numpy(), None)
        np.testing.assert_equal((after, paid), (seen[1:].numpy(), rewards.numpy()))
        assert ended.tolist() == [False] * (len(ended) - 1) + [terminated]
    assert (data.lengths[:-1][~data.terminated[:-1]] == 7).all()
    assert data.terminated.any()


def test_termination_is_kept_apart_from_truncation():
    data = load_data("gym:CartPole-v1:time_limit=20,episodes=40")
    fallen = torch.stack([episode[-1, 2].abs() > np.radians(12) for episode in data.observations])
    assert torch.equal(data.terminated, fallen)
    assert 0 < fallen.sum() < len(data) == 40
    assert (data.lengths[~fallen] == 21).all()


def test_settings_go_to_the_env_and_a_policy_acts():
    data = load_data(
        "gym:Pendulum-v1:steps=50,seed=1,g=0", policy=lambda observations, actions: 0.0
    )
    assert data.env == "gym:Pendulum-v1:g=0"
    assert data.observations[0, :, 2].unique().numel() == 1  # nothing changes the speed


def test_episodes_alone_are_all_collected():
    assert len(load_data("gym:qswm/Machine-v0:episodes=700")) == 700


def test_an_experiment_can_sweep_the_settings_of_an_env():
    assert {"g", "steps"} <= set(keys_of_task("gym:Pendulum-v1"))
    assert with_values("gym:Pendulum-v1", {"g": 9}) == "gym:Pendulum-v1:g=9"


@pytest.mark.parametrize(
    ("source", "policy", "message"),
    [
        ("gym:Pendulm-v1", None, "Did you mean 'Pendulum-v1'"),
        ("gym", None, "Unknown env"),
        ("key-door:step=5", None, "Did you mean 'steps'"),
        ("key-door:episodes=0", None, "episodes=0"),
        ("key-door:steps=1000000000000", None, "GiB"),
        ("key-door", lambda observations, actions: 4, r"must lie in Discrete\(4\)"),
        ("key-door", "greedy", "policy='greedy'"),
        ("eca", lambda observations, actions: 0, "policy applies only"),
    ],
)
def test_a_wrong_request_is_explained(source, policy, message):
    with pytest.raises(QSWMError, match=message):
        load_data(source, policy=policy)
