import itertools

import numpy as np
import pytest
from scipy.sparse.csgraph import connected_components

from qswm_hybrid.envs.collect import collect
from qswm_hybrid.envs.symbolic.games import (
    DOOR,
    FLOOR,
    GOAL,
    KEY,
    WALL,
    KeyDoor,
    Machine,
    Registers,
    TicTacToe,
)

UP, RIGHT, DOWN, LEFT = range(4)


def shortest(world):
    """The fewest actions that end the episode from each start, by breadth-first search."""
    rng, lengths = np.random.default_rng(0), []
    for start in np.unique(world.start(2000, rng), axis=0):
        states = start[None]
        for length in range(1, world.steps + 1):  # noqa: B007
            states, _, ended = world.move(states.repeat(4, 0), np.tile(range(4), len(states)), rng)
            if ended.any():
                break
            states = np.unique(states, axis=0)
        lengths.append(length if ended.any() else np.inf)
    return lengths


def test_the_door_opens_only_with_the_key():
    world, rng = KeyDoor(), np.random.default_rng(0)
    states = world.start(200, rng)
    hidden = world.hidden(states)
    states = states[(hidden["row"] == 1) & (hidden["column"] == 2) & (hidden["key"] == 0)][:1]
    seen, outcomes = [], []
    for action in [RIGHT, LEFT, LEFT, UP, DOWN, RIGHT, RIGHT, RIGHT, RIGHT, DOWN]:
        states, rewards, ended = world.move(states, np.array([action]), rng)
        seen.append(world.see(states, rng)[0].tolist())
        outcomes.append((rewards[0], ended[0], world.facts(states)["success"][0]))
    assert seen[0] == [FLOOR, DOOR, FLOOR, FLOOR, 0]
    assert seen[2:5] == [
        [KEY, FLOOR, FLOOR, WALL, 0],
        [WALL, FLOOR, FLOOR, WALL, 1],
        [FLOOR, FLOOR, FLOOR, WALL, 1],
    ]
    assert seen[8] == [FLOOR, WALL, GOAL, DOOR, 1]
    assert outcomes == [(0, False, False)] * 9 + [(1, True, True)]


def test_key_door_is_short_for_a_planner_and_within_reach_of_chance():
    lengths = shortest(KeyDoor())
    assert (len(lengths), min(lengths), max(lengths)) == (16, 7, 10)
    assert 0.1 < collect("key-door").terminated.float().mean() < 0.3


def test_key_door_is_solved_from_observations_alone():
    def policy(observations, actions):
        up, _, down, left, carrying = observations[-1]
        if not carrying:
            return LEFT if left != WALL else DOWN if down == KEY or up == WALL else UP
        if down == GOAL or (up == WALL and left == WALL):
            return DOWN
        return UP if down == WALL and up != WALL else RIGHT

    data = collect("key-door", episodes=100, policy=policy)
    assert data.terminated.all()
    assert data.lengths.max() - 1 <= 10


@pytest.mark.parametrize(
    "settings", [{}, {"model": 1}, {"states": 12, "inputs": 3}, {"outputs": 3, "model": 2}]
)
def test_four_observations_identify_the_state_of_a_connected_machine(settings):
    world, rng = Machine(**settings), np.random.default_rng(0)
    size, inputs = world.transitions.shape
    graph = np.eye(size)[world.transitions].sum(1)
    assert connected_components(graph, connection="strong")[0] == 1
    runs = np.array(list(itertools.product(range(size), *[range(inputs)] * 3)))
    states = runs[:, :1]
    seen = [world.see(states, rng)]
    for actions in runs[:, 1:].T:
        before = states[:, 0]
        states, rewards, ended = world.move(states, actions, rng)
        seen.append(world.see(states, rng))
        assert not ended.any()
        np.testing.assert_array_equal(rewards, (states[:, 0] == 0) & (before != 0))
    histories = np.column_stack([*seen, runs[:, 1:]])
    assert len(np.unique(histories, axis=0)) == len(
        np.unique(np.hstack([histories, states]), axis=0)
    )
    assert world.observation_space.n < size


def test_random_tic_tac_toe_has_the_known_odds():
    world, rng = TicTacToe(), np.random.default_rng(0)
    states, total = world.start(100_000, rng), 0
    for _ in range(5):
        free = world.see(states, rng) == 0
        states, rewards, ended = world.move(states, (free * rng.random(free.shape)).argmax(1), rng)
        total = total + rewards
    assert ended.all()
    np.testing.assert_array_equal(world.facts(states)["success"], total == 1)
    odds = [(total == value).mean() for value in (1, -1, 0)]
    np.testing.assert_allclose(odds, [737 / 1260, 121 / 420, 8 / 63], atol=0.005)


def test_marking_a_taken_cell_loses():
    world, rng = TicTacToe(), np.random.default_rng(0)
    states = world.move(world.start(50, rng), np.full(50, 4), rng)[0]
    boards = world.see(states, rng)
    assert (np.sort(boards) == [0] * 7 + [1, 2]).all()
    for cells in (np.full(50, 4), boards.argmax(1)):
        after, rewards, ended = world.move(states, cells, rng)
        assert (set(rewards), set(ended)) == ({-1}, {True})
        np.testing.assert_array_equal(world.see(after, rng), boards)


def test_each_instruction_of_the_register_machine():
    world, rng = Registers(registers=3, modulus=7), np.random.default_rng(0)
    after, _, _ = world.move(np.array([[6, 4, 2]] * 4), np.arange(4), rng)
    assert world.see(after, rng).tolist() == [[0, 4, 2], [3, 4, 2], [4, 2, 6], [0, 4, 2]]
    after, rewards, ended = world.move(np.array([[2, 3, 3]] * 4), np.arange(4), rng)
    assert after[:, 0].tolist() == [3, 5, 3, 0]
    assert rewards.tolist() == ended.tolist() == [True, False, False, False]


def test_the_target_can_be_reached_from_every_start_but_is_not_one():
    lengths = shortest(Registers())
    assert len(lengths) == 24
    assert max(lengths) <= 6
