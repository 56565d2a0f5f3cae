import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text

from qswm_hybrid import QSWMError, Trajectories
from qswm_hybrid.data import Windows
from qswm_hybrid.data.spaces import space_from_json, space_to_json


def counting(lengths):
    """Observation 100 e + t, then action -(100 e + t)."""
    observations = [100.0 * episode + np.arange(length) for episode, length in enumerate(lengths)]
    return Trajectories(
        observations, [-values for values in observations], [values[1:] for values in observations]
    )


@pytest.mark.parametrize(
    ("values", "space"),
    [
        (np.zeros((2, 3, 4), np.float32), Box(-np.inf, np.inf, (4,))),
        (np.zeros((2, 3, 4), bool), MultiBinary(4)),
        (np.ones((2, 3, 4, 5), np.uint8), MultiBinary((4, 5))),
        (np.full((2, 3), 6, np.uint16), Discrete(7)),
        (np.array([[[0, 2], [3, 1]]]), MultiDiscrete([4, 3])),
    ],
)
def test_the_space_follows_from_the_values_and_survives_json(values, space):
    assert Trajectories(values).observation_space == space == space_from_json(space_to_json(space))


def test_one_record_splits_by_time_and_shares_nothing():
    early, late = counting([10]).split(0.8)
    assert (early.observations.tolist(), late.observations.tolist()) == ([list(range(8))], [[8, 9]])
    assert (late.actions.tolist(), late.rewards.tolist()) == ([[-8]], [[9]])


def test_episodes_split_whole():
    train, test = counting([3, 5, 2, 4]).split(0.5)
    assert train.lengths.tolist() == [3, 5]
    assert [actions.tolist() for actions in test.actions] == [[-200], [-300, -301, -302]]


def test_windows_line_up_and_stay_within_their_episode():
    windows = Windows(counting([5, 2, 3]), history=2, horizon=2)
    batch = windows[:]
    assert batch.history.tolist() == [[0, 1], [1, 2], [2, 3], [200, 201]]
    assert batch.past_actions.tolist() == [[0], [-1], [-2], [-200]]
    assert batch.actions[batch.mask].tolist() == [-1, -2, -2, -3, -3, -201]
    assert batch.targets[batch.mask].tolist() == [2, 3, 3, 4, 4, 202]
    assert sum(int(chunk.mask.sum()) for chunk in windows.chunks(steps=5)) == 6


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"observations": np.zeros(5)}, r"shape \(episodes, time"),
        ({"observations": []}, "at least one episode"),
        ({"observations": [np.zeros((3, 2)), np.zeros((3, 4))]}, "Episode 1 has shape"),
        ({"observations": [[0.0, 1.0], [2.0, np.inf]]}, r"episode 1 must be finite.*time 1"),
        ({"observations": [["a", "b"]]}, "array of numbers"),
        ({"observations": [[-1, 3]]}, "Convert them to floats"),
        ({"observations": [[0, 3]], "observation_space": Discrete(3)}, "must lie in Discrete"),
        ({"observations": [[0, 1]], "observation_space": Dict()}, "at least one part"),
        (
            {"observations": [[0, 1]], "observation_space": Dict(note=Text(3))},
            "at 'note', must be a Box",
        ),
        (
            {"observations": [[0, 1]], "actions": [[np.nan]]},
            "actions of episode 0 must be finite, with no NaN",
        ),
        ({"observations": torch.zeros(2, 5), "actions": torch.zeros(2, 3)}, "needs 4 or 5 actions"),
        ({"observations": torch.zeros(2, 5), "actions": torch.zeros(3, 5)}, "3 of actions"),
    ],
)
def test_bad_arrays_are_refused(arguments, message):
    with pytest.raises(QSWMError, match=message):
        Trajectories(**arguments)


def ending(lengths, terminated):
    data = counting(lengths)
    return Trajectories(data.observations, data.actions, data.rewards, terminated=terminated)


def test_only_a_piece_that_reaches_a_terminal_observation_is_terminated():
    assert [part.terminated.tolist() for part in ending([10], [True]).split(0.8)] == [
        [False],
        [True],
    ]
    data = ending([3, 5, 4], [1, 0, 1])
    assert [part.terminated.tolist() for part in data.split(0.6)] == [[True, False], [True]]
    pieces = data.pieces(torch.tensor([2, 2, 1]), torch.tensor([0, 2, 3]), torch.tensor([2, 2, 2]))
    assert pieces.terminated.tolist() == [False, True, False]


@pytest.mark.parametrize(
    ("terminated", "message"), [([True], r"shape \(2,\), not \(1,\)"), ([0, 2], "not 2")]
)
def test_terminated_is_one_boolean_an_episode(terminated, message):
    with pytest.raises(QSWMError, match=message):
        ending([3, 3], terminated)


def test_concatenating_undoes_a_split():
    data = ending([3, 5, 2], [True, False, True])
    data.env = "key-door"
    train, test = data.split(0.5)
    whole = Trajectories.concatenate([train, test])
    for name in ("lengths", "flat_observations", "flat_actions", "flat_rewards", "terminated"):
        assert torch.equal(getattr(whole, name), getattr(data, name))
    assert whole.env == "key-door"
    test.env = "key-door:width=9"
    assert Trajectories.concatenate([train, test]).env is None


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ([], "one or more"),
        ([counting([3]), ending([3], [True])], "terminated, and 1 of 2"),
        (
            [counting([3]), Trajectories(np.zeros((1, 3, 2)))],
            "Part 1 must have the first's observation_space",
        ),
    ],
)
def test_unlike_parts_are_not_concatenated(parts, message):
    with pytest.raises(QSWMError, match=message):
        Trajectories.concatenate(parts)
