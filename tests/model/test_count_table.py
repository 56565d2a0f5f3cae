from collections import Counter

import numpy as np
import pytest
import torch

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
