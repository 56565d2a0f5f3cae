from collections import Counter

import numpy as np
import pytest
import torch
from gymnasium.spaces import MultiDiscrete

from qswm_hybrid import QSWMError, Trajectories, load_data
from qswm_hybrid.evaluation import score
from qswm_hybrid.model.count_table import CountTable


def test_a_forecast_is_the_interpolated_n_gram():
    """Each bit is that of two steps before, with a flip in one of five."""
    flips = np.random.default_rng(0).random((2, 1000, 2)) < 0.2
    train, validation = (Trajectories(bits.reshape(1, -1)) for bits in flips.cumsum(1) % 2)
    rival = CountTable(train, validation=validation)
    assert rival.order in (2, 3)
    text = "".join(map(str, train.flat_observations.tolist()))
    chance = text.count("1") / len(text)
    for context in ("0", "10", "010")[: rival.order]:
        after = Counter(text[at] for at in range(1, len(text)) if text[:at].endswith(context))
        chance = (after["1"] + rival.smoothing * chance) / (after.total() + rival.smoothing)
    forecast = rival.predict([[0, 0, 1, 0]], probabilities=True)
    assert float(forecast[0, 1]) == pytest.approx(chance)


def test_cells_share_the_table_of_an_automaton_on_a_ring_of_any_size():
    train = load_data("eca:rule=30,cells=16,episodes=20")
    assert score(CountTable(train), load_data("eca:rule=30,cells=16,seed=1"))["accuracy@10"] == 1
    wider = load_data("eca:rule=30,cells=40,episodes=5,seed=1")
    assert score(CountTable(train, 1, 1), wider)["accuracy@10"] == 1


def test_actions_are_part_of_a_context():
    train, test = load_data("permutations:group=cube,episodes=100,test_moves=40").split(0.8)
    assert score(CountTable(train), test, [1])["goal_accuracy"] == 1


def test_a_gap_is_bridged_by_the_likeliest_symbol():
    rival = CountTable(Trajectories(np.arange(60)[None] % 3), gaps=True)
    assert rival.rollout(torch.tensor([[0, 1, torch.nan]]), 3).tolist() == [[0, 1, 2]]


def test_real_values_are_refused():
    with pytest.raises(QSWMError, match="symbols alone"):
        CountTable(load_data("henon:steps=50"))


def test_a_large_alphabet_is_counted_on_all_its_data():
    """Each of 200 symbols has 20 successors, which 10,000 steps would be too few to show."""
    rng = np.random.default_rng(0)
    walk = rng.permutation(200)[rng.integers(0, 20, 50_000).cumsum() % 200]
    train, test = Trajectories(walk[None]).split(0.98)
    assert score(CountTable(train), test, [1], free=False)["nll"] < np.log(20) + 0.15


def test_a_missing_symbol_is_not_counted_and_leaves_the_others_of_its_step():
    times = np.arange(600)
    symbols = np.stack([times % 3, times % 2], 1).astype(float)
    symbols[np.random.default_rng(0).random(600) < 0.3, 1] = np.nan
    rival = CountTable(Trajectories(symbols[None], observation_space=MultiDiscrete([3, 2])))
    forecast = rival.predict([[[0, 0], [1, 1], [2, 0]]], probabilities=True)
    assert forecast[0, 0, 0] > 0.99
    assert forecast[0, 1, 1] > 0.99
