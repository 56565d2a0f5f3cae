"""Missing values, from the mask to the scores."""

import itertools
import math

import numpy as np
import pandas as pd
import pytest
import torch
from gymnasium.spaces import Discrete, MultiBinary, MultiDiscrete

from qswm_hybrid import QSWM, QSWMError, Trajectories, load_data
from qswm_hybrid.data import Columns, Windows
from qswm_hybrid.data.wild import without_wild_values
from qswm_hybrid.evaluation import Constant, LastValue, score
from qswm_hybrid.networks.reals import Reals
from qswm_hybrid.networks.symbols import Bits, Categories

NAN = math.nan
QUICK = {"epochs": 1, "progress": False}


def same(values, expected):
    torch.testing.assert_close(
        torch.as_tensor(values).double(), torch.as_tensor(expected).double(), equal_nan=True
    )


def walks(missing=0.0, shape=(12, 16, 2)):
    rng = np.random.default_rng(0)
    return np.where(rng.random(shape) < missing, NAN, rng.normal(size=shape).cumsum(1))


def test_what_stands_under_a_mask_has_no_say():
    mask = [[True, False, True], [False, True]]
    data, other = (Trajectories([[0, junk, 2], [junk, 1]], observed=mask) for junk in (-1, 10**9))
    assert data.observation_space == Discrete(3)
    same(data.flat_observations, [0, NAN, 2, NAN, 1])
    assert data.digest() == other.digest()
    same(Trajectories([[1.0, math.inf]], observed=[[1, 0]]).flat_observations, [1, NAN])


def test_a_mask_hides_steps_or_elements():
    bits = np.array([[[0, 1], [7, 1]]])
    by_element = Trajectories(bits, observed=bits < 7)
    assert by_element.observation_space == MultiBinary(2)
    same(by_element.observations, [[[0, 1], [NAN, 1]]])
    same(Trajectories(bits, observed=[[True, False]]).observations, [[[0, 1], [NAN, NAN]]])
    assert Trajectories(bits, observed=bits < 9).digest() == Trajectories(bits).digest()


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        (np.ones((3, 4)), "2 episodes of observations, but 3 of observed"),
        (np.ones((2, 3)), "4 steps of observations, but 3 of observed"),
        (np.ones((2, 4, 5)), "observed must have shape"),
        (np.full((2, 4), 0.5), "must hold booleans, not 0.5"),
        ({"a": np.ones((2, 4))}, "not a dict"),
    ],
)
def test_a_bad_mask_is_refused(mask, message):
    with pytest.raises(QSWMError, match=message):
        Trajectories(np.zeros((2, 4, 3)), observed=mask)


def test_an_archive_holds_gaps_as_a_mask_or_as_nan(tmp_path):
    symbols = np.array([[1, -1, 2], [0, 1, -1]])
    np.savez(tmp_path / "mask.npz", observations=symbols, observed=symbols >= 0, lengths=[3, 2])
    np.savez(tmp_path / "nan.npz", observations=[[1.5, NAN]])
    data = load_data(tmp_path / "mask.npz")
    assert data.observation_space == Discrete(3)
    same(data.flat_observations, [1, NAN, 2, 0, 1])
    same(load_data(tmp_path / "nan.npz").flat_observations, [1.5, NAN])


def test_a_column_with_no_values_where_it_trains_is_named():
    values = walks()
    values[:-1, :, 1] = NAN  # the last episode validates
    model = QSWM("gru")
    with pytest.raises(QSWMError, match="Column 'level' of the observations has no values"):
        model.fit(Trajectories(values, columns=Columns(observations=("flow", "level"))), **QUICK)
    assert model.core is None
    with pytest.raises(QSWMError, match="Column 1 of the observations has no values"):
        Constant(Trajectories(values[:-1]), 1)


def test_scores_leave_missing_targets_out_and_last_value_looks_past_a_gap():
    data = Trajectories(np.array([[[1, 10], [NAN, 12], [4, NAN], [6, 17.0]]]))
    scores = score(LastValue(data, 1), data, [1])
    assert scores["rmse[0]"] == pytest.approx(math.sqrt((9 + 4) / 2))
    assert scores["rmse[1]"] == pytest.approx(math.sqrt((4 + 25) / 2))
    assert scores["nrmse"] == pytest.approx(
        math.sqrt((13 / np.var([1, 4, 6]) + 29 / np.var([10, 12, 17])) / 4)
    )
    assert scores["rmse@free"] == pytest.approx(math.sqrt((9 + 25 + 4 + 49) / 4))


def test_scores_of_symbols_leave_missing_targets_out():
    data = Trajectories([[0, 9, 0, 1, 9, 0]], observed=[[1, 0, 1, 1, 0, 1]])
    scores = score(Constant(data, 1), data, [1])
    assert scores["accuracy"] == pytest.approx(2 / 3)
    assert scores["nll"] == pytest.approx(-(2 * math.log(3 / 4) + math.log(1 / 4)) / 3)


def test_last_value_repeats_a_column_that_was_constant_in_training():
    train = Trajectories(np.array([[[1.0, 5], [2, 5], [4, 5]]]))
    same(LastValue(train, 1).rollout([[[3.0, 8]]], 2), [[[3, 8], [3, 8]]])
    same(Constant(train, 1).predict([[[3.0, 8]]]), [[7 / 3, 5]])
    with pytest.raises(QSWMError, match="gaps=True"):
        LastValue(train, 1).predict([[[3.0, 8], [NAN, 9]]])
    same(LastValue(train, 1, gaps=True).predict([[[3.0, 8], [NAN, 9]]]), [[3, 9]])


@pytest.mark.parametrize("codec", [Reals((2,)), Bits((2,)), Categories(MultiDiscrete([3, 3]))])
def test_a_missing_target_has_no_gradient(codec):
    outputs = torch.full((1, 2, codec.size), 0.3, requires_grad=True)
    targets = torch.tensor([[[1, NAN], [NAN, 0]]])
    codec.loss(outputs, targets, torch.ones(1, 2, dtype=torch.bool)).backward()
    assert torch.equal(outputs.grad != 0, codec.entries(~targets.isnan()))


def test_a_window_model_takes_gaps_only_if_it_was_built_for_them():
    history = walks()[:2, :4]
    history[:, -1, 0] = NAN
    with pytest.raises(QSWMError, match="never met in training"):
        QSWM("classical").build_for(Trajectories(walks())).predict(history)
    model = QSWM("classical", recurrent=False).build_for(Trajectories(walks(0.2)))
    assert model.predict(history).isfinite().all()
    # 0 is the mean here
    assert not torch.allclose(model.predict(history), model.predict(np.nan_to_num(history)))


@pytest.mark.parametrize("recurrent", [False, True])
def test_a_history_that_ends_in_a_gap_gives_a_wider_forecast(recurrent):
    model = QSWM("gru", recurrent=recurrent, horizon=6)
    model.fit(
        Trajectories(walks(0.1, (64, 16, 1))), epochs=25, batch_size=64, windows=4, progress=False
    )
    history = walks()[:1, :8, :1]
    complete = model.predict(history, probabilities=True)[0, 0, 1]
    history[:, -3:] = NAN
    assert model.predict(history, probabilities=True)[0, 0, 1] > 1.1 * complete


def test_a_lattice_trains_with_a_site_that_is_never_seen():
    cells = load_data("eca:rule=90,cells=8,episodes=10,steps=6").observations
    observed = torch.rand(cells.shape, generator=torch.Generator().manual_seed(0)) > 0.2
    observed[..., 3] = False
    data = Trajectories(cells, observed=observed)
    model = QSWM("classical", radius=1)
    model.fit(data, **QUICK)
    right = (
        torch.stack(
            [model.predict(data.observations[:, [t]]) for t in range(cells.shape[1] - 1)], 1
        )
        == cells[:, 1:]
    )
    assert model.evaluate(data, [1])["accuracy"] == pytest.approx(
        right[observed[:, 1:]].double().mean().item()
    )


@pytest.mark.parametrize("backend", ["instrument", "hmm"])
def test_a_filter_sums_over_what_a_gap_could_have_been(backend):
    space = Discrete(3)
    model = QSWM(backend, observation_space=space, dim=2)

    def probability(*symbols):
        return math.exp(
            model.log_likelihood(Trajectories([list(symbols)], observation_space=space))
        )

    total = sum(probability(a, 2, b, 1, 0) for a, b in itertools.product(range(3), repeat=2))
    assert probability(NAN, 2, NAN, 1, 0) == pytest.approx(total, rel=1e-9)
    forecast = model.predict([[NAN, 2, NAN, 1]], probabilities=True)[0, 0]
    assert forecast.item() == pytest.approx(total / probability(NAN, 2, NAN, 1), rel=1e-6)


def test_a_gap_in_the_observations_leaves_its_reward_in_the_window():
    data = Trajectories([[0.0, NAN, 2]], [[0, 1]], [[5.0, 7]])
    batch = Windows(data, 1, 2, openings=True)[:1]
    same(batch.rewards, [[5, 7]])
    assert batch.mask.all()
    model = QSWM("classical", recurrent=False).build_for(data)
    model.loss(data).backward()
    gradients = [weight.grad for weight in model.parameters() if weight.grad is not None]
    assert all(gradient.isfinite().all() for gradient in gradients)
    assert any(
        weight.grad is not None and weight.grad.any() for weight in model.built.signals.parameters()
    )


def test_a_wild_value_of_a_seldom_logged_column_is_named_by_its_time():
    table = pd.DataFrame({"time": 2 * np.arange(800), "temp": np.sin(np.arange(800) / 9)})
    table["lab"] = np.cos(np.arange(800) / 30)
    table.loc[table.index % 4 > 0, "lab"] = np.nan
    table.loc[400, "lab"] = 70
    table["dead"] = np.nan
    data = load_data(table.drop([10, 11])[::-1])
    assert "Not used: dead." in data.notes
    cleaned, (note,) = without_wild_values(data)
    assert "70 in 'lab' at time 800." in note
    assert cleaned.flat_observations.nan_to_num().max() <= 1
