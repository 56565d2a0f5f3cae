import numpy as np
import pytest
import torch
from scipy.signal import lfilter

from qswm_hybrid import QSWMError, Trajectories, load_data
from qswm_hybrid.evaluation import LastSeason, LastValue, score
from qswm_hybrid.model import Ridge
from qswm_hybrid.model.ridge import LiftedRidge, PreparedRidge
from qswm_hybrid.training.regression import Regression

NOISE = 0.1


def driven(steps=1000, seed=0):
    """y[t] = 1.2 y[t - 1] - 0.5 y[t - 2] + u[t - 1] + 0.7 u[t - 5] + noise, on an offset."""
    inputs, noise = np.random.default_rng(seed).normal(size=(2, steps))
    pushes = lfilter([0, 1, 0, 0, 0, 0.7], [1], inputs) + NOISE * noise
    return 100 + lfilter([1], [1, -1.2, 0.5], pushes), inputs


def record(values, inputs=None):
    return Trajectories(values[None], None if inputs is None else inputs[None])


def test_each_output_is_the_least_squares_solution_on_the_rows_that_have_it():
    rng = np.random.default_rng(0)
    x, y = rng.normal(3, 2, (50, 4)), rng.normal(size=(50, 2))
    y[::3, 1] = np.nan
    matrix, bias = Regression(*map(torch.tensor, (x, y, 0 * y))).solved(0.1)
    for output in range(2):
        rows = ~np.isnan(y[:, output])
        penalty = np.sqrt(0.1 * rows.sum() * x[rows].var(0).mean()) * np.eye(4, 5)
        design = np.r_[np.c_[x[rows], np.ones(rows.sum())], penalty]
        expected = np.linalg.lstsq(design, np.r_[y[rows, output], np.zeros(4)])[0]
        np.testing.assert_allclose([*matrix[output], bias[output]], expected)


@pytest.mark.slow
def test_it_finds_the_lags_of_a_linear_system_and_reaches_its_noise():
    """The record is long, since a short validation part widens the intervals of long forecasts on
    purpose.
    """
    ridge, test = Ridge(record(*driven(5000)), 8), record(*driven(seed=1))
    scores = score(ridge, test, [1, 20])
    settled = NOISE * np.linalg.norm(lfilter([1], [1, -1.2, 0.5], np.eye(100)[0]))
    assert ridge.lags >= 5
    assert scores["rmse"] == pytest.approx(NOISE, rel=0.1)
    assert scores["rmse@free"] == pytest.approx(settled, rel=0.2)
    assert 0.9 < scores["coverage"] < 0.99
    assert 0.9 < scores["coverage@20"] < 0.995


@pytest.mark.slow
def test_a_short_history_gets_the_regression_with_as_many_lags():
    values, inputs = driven()
    ridge = Ridge(record(values, inputs), validation=record(*driven(seed=1)))
    design = np.c_[values[1:-1], values[:-2], inputs[1:-1], inputs[:-2], np.ones(998)]
    expected = design @ np.linalg.lstsq(design, values[2:])[0]
    forecast = ridge.predict(np.c_[values[:-2], values[1:-1]], inputs[1:-1], inputs[:-2, None])
    np.testing.assert_allclose(forecast, expected, atol=0.02)


@pytest.mark.slow
def test_gaps_labels_and_parts():
    def data(seed):
        rng = np.random.default_rng(seed)
        values, inputs = driven(seed=seed)
        gear = np.arange(1000) % 3
        values = np.where(rng.random(1000) < 0.03, np.nan, values)
        return Trajectories({"level": values[None], "gear": gear[None]}, inputs[None])

    scores = score(Ridge(data(0), 8), data(1), [1])
    assert scores["accuracy[gear]"] == 1
    assert scores["rmse[level]"] < score(LastValue(data(0), 8), data(1), [1])["rmse[level]"] / 3


def test_a_large_observation_is_regressed_as_its_components():
    phases = np.random.default_rng(0).uniform(0, 7, (12, 1, 1))
    waves = np.sin(phases + np.arange(12)[:, None] / 2 + np.arange(144) / 9).reshape(12, 12, 12, 12)
    train, test = Trajectories(waves).split(0.8)
    assert score(Ridge(train), test, [1])["rmse@free"] < 0.01


def test_sites_that_share_a_regression_serve_a_larger_lattice():
    def decaying(cells):
        return Trajectories(
            np.random.default_rng(cells).normal(size=(10, 1, cells)) * 0.8 ** np.arange(6)[:, None]
        )

    assert score(Ridge(decaying(4), lattice_axes=1), decaying(7), [1])["rmse@free"] < 0.01


def test_last_season_repeats_the_season_and_bridges_a_gap_with_the_one_before():
    values = np.random.default_rng(0).normal(size=120) + 9 * (np.arange(120) % 6 == 0)
    rival = LastSeason(record(values), 1)
    assert rival.season == 6
    expected = np.sqrt(np.mean((values[6:] - values[:-6]) ** 2))
    assert score(rival, record(values), [1], lead=6)["rmse"] == pytest.approx(expected)
    history = values[None, :14].copy()
    history[0, 9] = np.nan
    np.testing.assert_allclose(
        rival.rollout(history, 12)[0], np.tile(values[[8, 3, 10, 11, 12, 13]], 2)
    )
    np.testing.assert_allclose(rival.predict(history[:, :4]), values[3])


def test_what_has_no_answer_is_refused():
    noise = record(np.random.default_rng(0).normal(size=200))
    with pytest.raises(QSWMError, match="No season"):
        LastSeason(noise, 1)
    with pytest.raises(QSWMError, match="below the 200"):
        LastSeason(noise, 1, season=200)
    with pytest.raises(QSWMError, match="real-valued"):
        Ridge(record(np.arange(20) % 3))
    with pytest.raises(QSWMError, match="validation must"):
        Ridge(noise, validation=1.5)


def test_products_of_lags_and_actions_give_a_polynomial_system_exactly():
    inputs = np.random.default_rng(0).uniform(-1, 1, 300)
    values = np.zeros(300)
    for time in range(2, 300):
        before = values[time - 1]
        values[time] = 0.5 * before * inputs[time - 2] - 0.3 * before**3 + 0.8 * inputs[time - 1]
    train, test = record(values, inputs).split(0.8)
    rival = LiftedRidge(train, 2)
    assert rival.degree == 3
    assert score(rival, test, [1])["rmse@free"] < 1e-4
    # Far from the training data, a cubic that is fed its own forecasts would overflow.
    far = rival.rollout(np.full((1, 2), 50.0), actions=np.ones((1, 99)), past_actions=[[1.0]])
    assert far.abs().max() < 2 * np.abs(values).max()


@pytest.mark.parametrize("shape", [(40, 31), (20, 100)])
def test_too_many_values_have_no_lifted_ridge(shape):
    with pytest.raises(QSWMError, match="too many values"):
        LiftedRidge(record(np.random.default_rng(0).normal(size=shape)))


def test_products_of_a_preparation_give_a_spin_chain_exactly_and_average_its_shots():
    chain = "ising:sites=2,damping=0.05,steps=8,episodes=60"
    test = load_data(f"{chain},seed=1")
    assert score(PreparedRidge(load_data(chain)), test, [1])["rmse@free"] < 1e-6
    noisy = PreparedRidge(load_data(f"{chain},shots=400"))
    assert score(noisy, test, [1])["rmse@free"] < 0.6 / 400**0.5


def test_gaps_in_a_spin_chain_do_not_shrink_its_forecasts():
    train, test = load_data("ising:sites=2,damping=0.05,steps=6,episodes=300").split(0.8)
    values = train.observations.clone()
    later = values[:, 1:]
    later[torch.from_numpy(np.random.default_rng(0).random(later.shape) < 0.4)] = torch.nan
    rival = PreparedRidge(Trajectories(values, observation_space=train.observation_space))
    forecast = rival.rollout(test.observations[:, :1], horizon=5)
    slope = np.polyfit(test.observations[:, 1:6].flatten(), forecast.flatten(), 1)[0]
    assert slope == pytest.approx(1, abs=0.15)  # Means in the gaps would leave 0.6.


def test_late_steps_that_few_episodes_reach_keep_forecasts_within_the_bloch_ball():
    train, test = load_data("ising:sites=3,damping=0.05,steps=8,episodes=250").split(0.8)
    episodes = [each if k < 5 else each[:4] for k, each in enumerate(train.observations)]
    uneven = Trajectories(episodes, observation_space=train.observation_space)
    checked = Trajectories(test.observations[:, :4], observation_space=train.observation_space)
    forecast = PreparedRidge(uneven, validation=checked).rollout(
        test.observations[:, :1], horizon=7
    )
    assert forecast[:, 3:].abs().max() < 1.2
