"""Intervals hold where the forecast rests on values that were missing."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete
from scipy import signal

from qswm_hybrid import QSWM, Trajectories
from qswm_hybrid.evaluation import score

pytestmark = pytest.mark.slow
LEVELS = [0.025, 0.975]
NOISE = np.random.default_rng(0).normal(size=(6000, 2))
# Two sensors of unrelated quantities, each of which forgets in about 30 steps.
SENSORS = torch.from_numpy(signal.lfilter([1], [1, -0.97], NOISE, axis=0))


def stretches(series, steps):
    """Histories of 60 rows from after the training data, and the rows that follow each."""
    return series[600:].unfold(0, 60 + steps, 17).mT.clone().split([60, steps], 1)


def coverage(model, histories, truths):
    low, high = model.quantiles(histories, LEVELS, truths.shape[1])
    return ((low < truths) & (truths < high)).float().mean(0)


@pytest.fixture(scope="module", params=[{}, {"history": 2, "gaps": True, "recurrent": False}])
def of_sensors(request):
    model = QSWM("classical", **request.param)
    model.fit(Trajectories(SENSORS[None, :600]), effort=0.05)
    return model


@pytest.mark.parametrize("missing", [3, 20, 60])
def test_only_the_sensor_that_was_down_gets_wider_intervals(of_sensors, missing):
    histories, truths = stretches(SENSORS, 4)
    whole = of_sensors.quantiles(histories, LEVELS, 1).diff(dim=0).mean((0, 1, 2))
    histories[:, -missing:, 1] = torch.nan
    assert coverage(of_sensors, histories, truths)[:, 1].min() > 0.88
    working, down = of_sensors.quantiles(histories, LEVELS, 1).diff(dim=0).mean((0, 1, 2)) / whole
    assert working == pytest.approx(1, abs=0.2)
    assert down > 1.5


def test_a_saved_belief_and_a_score_know_of_the_gap_too(of_sensors, tmp_path):
    histories, truths = stretches(SENSORS, 1)
    histories[:, -20:, 1] = torch.nan
    belief = of_sensors.observe(histories[:, 30:], belief=of_sensors.observe(histories[:, :30]))
    belief.save(tmp_path / "belief")
    found = of_sensors.quantiles(of_sensors.load_belief(tmp_path / "belief"), LEVELS, 1)
    torch.testing.assert_close(found, of_sensors.quantiles(histories, LEVELS, 1))
    episodes = Trajectories(torch.cat([histories, truths], 1))
    scored = score(of_sensors, episodes, [1], lead=60)["coverage"]
    assert scored == pytest.approx(coverage(of_sensors, histories, truths).mean().item())


def test_samples_spread_after_a_gap_beside_a_label():
    space = Dict(label=Discrete(3), level=Box(-np.inf, np.inf, (1,)))
    parts = {"label": (torch.arange(600) % 3)[None], "level": SENSORS[None, :600, :1]}
    model = QSWM("classical", recurrent=True)
    model.fit(Trajectories(parts, observation_space=space), effort=0.05)
    history = {name: each[:, :60].repeat_interleave(200, 0) for name, each in parts.items()}
    whole = model.sample(history, 1, seed=0)["level"].std()
    history["level"][:, -20:] = torch.nan
    assert model.sample(history, 1, seed=0)["level"].std() > 1.5 * whole


def test_samples_after_a_gap_spread_as_the_quantiles_say(of_sensors):
    histories = SENSORS[None, 600:660].repeat(4000, 1, 1)
    histories[:, -1, 1] = torch.nan
    drawn = of_sensors.sample(histories, 1, seed=0).quantile(torch.tensor(LEVELS).double(), 0)
    stated = of_sensors.quantiles(histories[:1], LEVELS, 1)[:, 0]
    torch.testing.assert_close(drawn.diff(dim=0), stated.diff(dim=0), rtol=0.07, atol=0)


def test_intervals_after_a_gap_follow_the_level():
    series = (0.25 * SENSORS).exp()
    model = QSWM("classical")
    model.fit(Trajectories(series[None, :600]), effort=0.05)
    histories, _ = stretches(series, 1)
    whole = model.quantiles(histories[:, :50], LEVELS, 11)[:, :, -1, 1].diff(dim=0)
    histories[:, 50:, 1] = torch.nan
    found = model.quantiles(histories, LEVELS, 1)[:, :, 0, 1].diff(dim=0)
    assert whole.max() > 5 * whole.min()
    assert (found / whole).log().abs().median() < 0.2


def test_intervals_hold_where_a_season_looks_back_into_a_gap():
    rng = np.random.default_rng(0)
    drifting = 5 * rng.normal(size=12) + 0.3 * rng.normal(size=(400, 12)).cumsum(0)
    series = torch.from_numpy(drifting.reshape(-1, 1))
    model = QSWM("classical", season=12)
    model.fit(Trajectories(series[None, :600]), effort=0.05)
    histories, truths = stretches(series, 12)
    histories[:, 28:54] = torch.nan
    assert coverage(model, histories, truths).min() > 0.88


def test_intervals_hold_for_a_sensor_that_has_just_come_back():
    time = torch.arange(len(SENSORS), dtype=torch.float64)
    waves = torch.stack([(0.3 * time).sin(), (0.47 * time).sin()], 1)
    series = waves + 0.05 * torch.from_numpy(NOISE)
    model = QSWM("classical", order=4, changes=False)
    model.fit(Trajectories(series[None, :600]), effort=0.05)
    histories, truths = stretches(series, 4)
    histories[:, :-2, 1] = torch.nan
    assert coverage(model, histories, truths)[:, 1].min() > 0.88
