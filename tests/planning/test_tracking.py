"""Predictive control, against a room whose equation is known."""

import numpy as np
import pandas as pd
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from scipy.optimize import minimize

from qswm_hybrid import QSWM, load_data
from qswm_hybrid.planning import Planner
from qswm_hybrid.planning.refinement import Shares, refined_squares, sum_of_squares
from qswm_hybrid.support.errors import QSWMError

pytestmark = pytest.mark.slow

NOISE = 0.05


def record(heater, outside):
    temperature = [20.0]
    for power, weather in zip(heater, outside[1:], strict=False):
        temperature.append(0.9 * temperature[-1] + 3 * power + 0.1 * weather)
    seen = temperature + np.random.default_rng(1).normal(0, NOISE, len(heater))
    table = pd.DataFrame({"temperature": seen, "heater": heater, "outside": outside})
    return load_data(table, actions="heater", known="outside")


@pytest.fixture(scope="module")
def data():
    return record(*np.random.default_rng(0).uniform([0, 0], [1, 15], (200, 2)).repeat(3, 0).T)


@pytest.fixture(scope="module")
def room(data):
    model = QSWM("classical", order=2, delay=0, hidden=())
    model.fit(data, effort=0.1, progress=False)
    return model


def at_rest(model, gain=1.0):
    """The belief after a long time at 20 degrees, with 5 outside."""
    return model.observe(np.full((1, 80, 1), 20.0), np.tile([0.5 / gain, 5.0], (1, 79, 1)))


def closed_loop(planner, reference, steps, gain=1.0, noise=0.0):
    model, rng = planner.model, np.random.default_rng(2)
    belief, temperature, seen = at_rest(model), 20.0, []
    for _ in range(steps):
        power = planner.act(belief, known=np.full(10, 5.0), reference=reference).item()
        temperature = 0.9 * temperature + 3 * gain * power + 0.5
        seen.append(temperature + rng.normal(0, noise))
        belief = model.observe([[[seen[-1]]]], [[[power, 5.0]]], belief=belief)
    return np.array(seen)


def test_the_plan_is_the_optimum_of_the_true_room(room):
    reference, weather = np.repeat([20.0, 23.0], 5), np.linspace(5, 9, 10)

    def cost(powers):
        temperature, total = 20.0, 4 * np.sum(np.diff(powers, prepend=0.5) ** 2)
        for power, outside, target in zip(powers, weather, reference, strict=True):
            temperature = 0.9 * temperature + 3 * power + 0.1 * outside
            total += 2 * (temperature - target) ** 2
        return total

    best = minimize(cost, np.full(10, 0.5), bounds=[(0, 1)] * 10).x
    planner = Planner(room, 10, move_penalty=4, weights=2, action_space=Box(0, 1, (1,)))
    plan = planner.plan(at_rest(room), known=weather, reference=reference)
    assert plan.flatten().numpy() == pytest.approx(best, abs=0.01)


@pytest.mark.parametrize("gain", [0.8, 1.2])
def test_a_changed_gain_leaves_no_offset(room, gain):
    seen = closed_loop(Planner(room, 10, move_penalty=0.1), 22, 90, gain)
    assert seen[-1] == pytest.approx(22, abs=0.005)


def test_even_an_untrained_model_rests_where_the_plant_does(data):
    for settings in ({"history": 3}, {"recurrent": True}, {"recurrent": True, "changes": True}):
        model = QSWM("channel", **settings).build_for(data)
        model.dataset(data)
        belief = model.observe(np.full((1, 600, 1), 20.0), np.tile([0.4, 5.0], (1, 599, 1)))
        planner = Planner(model, 4, move_penalty=0.01)
        plan = planner.plan(belief, known=np.full(4, 5.0), reference=20)
        assert plan.flatten().numpy() == pytest.approx(0.4, abs=0.005)


@pytest.mark.parametrize(("reference", "side"), [(30, 1), (10, -1)])
def test_a_limit_is_kept_by_a_margin_of_the_noise(room, reference, side):
    planner = Planner(room, 10, move_penalty=0.1, limits=(18, 22))
    excess = side * (closed_loop(planner, reference, 60, noise=NOISE) - 20) - 2
    assert excess.max() < 0
    assert -6 * NOISE < excess[20:].mean() < -2 * NOISE


def test_a_limit_alone_acts_before_the_weather_breaks_it(room):
    planner = Planner(room, 10, move_penalty=1, limits=(None, 20.5))
    weather, belief = np.repeat([5.0, 15.0], 5), at_rest(room)
    plan = planner.plan(belief, known=weather, reference=np.nan).flatten().numpy()
    forecast = room.rollout(belief, actions=np.stack([plan, weather], 1)[None])
    assert 20.2 < forecast.max() < 20.5
    assert plan[4] < 0.45


def test_the_disturbance_is_the_same_however_the_history_is_observed(room, data):
    seen, taken = data.observations[:, :60].clone() + 1, data.actions[:, :59]
    seen[0, 50] = torch.nan
    belief = room.observe(seen[:, :1])
    for time in range(1, 60):
        belief = room.observe(seen[:, [time]], taken[:, [time - 1]], belief=belief)
    whole = room.observe(seen, taken)
    assert whole.disturbance.abs() > 0.01
    assert belief.disturbance.item() == pytest.approx(whole.disturbance.item(), abs=1e-6)
    ahead = {"known": np.full(5, 5.0), "reference": 20}
    planner = Planner(room, 5, move_penalty=30)
    assert planner.act(seen[0], taken[0], **ahead) == pytest.approx(
        planner.act(belief, **ahead), abs=1e-4
    )


def test_a_window_model_takes_its_disturbance_from_a_whole_table(data):
    model = QSWM("classical", history=3).build_for(data)
    model.dataset(data)
    seen, taken = data.observations.clone(), data.actions
    assert model.observe(data).disturbance == model.observe(seen, taken).disturbance
    # It never met a gap, so only the forecasts after one count.
    seen[0, -10] = torch.nan
    since = model.observe(seen[:, -9:], taken[:, -8:])
    assert model.observe(seen, taken).disturbance.item() == pytest.approx(since.disturbance.item())


def test_labelled_values_go_to_their_own_columns():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(50, 4)), columns=list("xyuv"))
    data = load_data(table, actions=["u", "v"])
    model = QSWM("classical", order=2).build_for(data)
    model.dataset(data)

    def plan(form):
        planner = Planner(model, 3, weights=form(y=9, x=1), move_penalty=form(v=2, u=0.1))
        return planner.plan(data, reference=form(y=0.5, x=-0.5))

    expected = plan(lambda **values: [values[name] for name in sorted(values, key="xyuv".index)])
    assert torch.equal(plan(dict), expected)
    assert torch.equal(plan(lambda **values: pd.Series(values)), expected)
    tracking = Planner(model, 3, limits=([None, -1], {"x": 2})).tracking
    assert (tracking.low.tolist(), tracking.high.tolist()) == ([-np.inf, -1], [2, np.inf])


def test_a_horizon_must_outlast_the_dead_time(data):
    model = QSWM("classical", order=2, delay=18).build_for(data)
    model.dataset(data)
    planner, known = Planner(model, move_penalty=0.1), np.ones(40)
    low, high = (planner.act(data, known=known, reference=each) for each in (-100, 100))
    assert abs(high - low) > 0.5
    for settings, reference in (({}, 20), ({"reward": sum}, None)):
        with pytest.raises(QSWMError, match="dead time of 18"):
            Planner(model, 18, **settings).act(data, known=known, reference=reference)


def test_a_restarted_controller_goes_on_as_it_would_have(room, tmp_path):
    belief, ahead = at_rest(room, gain=0.8), {"known": np.full(10, 5.0), "reference": 20}
    room.save(tmp_path / "room.qswm")
    belief.save(tmp_path / "belief")
    model = QSWM.load(tmp_path / "room.qswm")
    action = Planner(model, 10, move_penalty=1).act(model.load_belief(tmp_path / "belief"), **ahead)
    assert action.item() == pytest.approx(0.5 / 0.8, abs=0.002)


def test_each_episode_follows_its_own_reference(room):
    belief, known = at_rest(room), np.full(5, 5.0)
    references = np.array([19.0, 21.0])[:, None, None].repeat(5, 1)
    plans = Planner(room, 5).plan(belief[[0, 0]], known=known, reference=references)
    assert plans[:, 0, 0].tolist() == pytest.approx([0.5 - 1 / 3, 0.5 + 1 / 3], abs=0.01)


def test_a_switch_follows_a_reference_too():
    rng = np.random.default_rng(0)
    data = record(rng.random(400) < 0.5, rng.uniform(0, 15, 400))
    model = QSWM("classical", order=2, delay=0, hidden=())
    model.fit(data, effort=0.1, progress=False)
    planner, belief = Planner(model, 4, move_penalty=0.1), model.observe(data)
    for reference, switch in ((5, 0), (40, 1)):
        action = planner.act(belief, known=np.full(4, 5.0), reference=reference)
        assert action.item() == switch


@pytest.mark.parametrize("seed", range(4))
def test_the_quadratic_program_agrees_with_scipy(seed):
    rng = np.random.default_rng(seed)
    matrix, offsets, one_sided = rng.normal(size=(20, 6)), rng.normal(size=20), np.arange(20) > 9
    matrix[one_sided] *= 10

    def terms(plans):
        return np.asarray(plans).reshape(-1, 6) @ matrix.T + offsets

    def cost(plan):
        return sum_of_squares(terms(plan), one_sided).item()

    start = Shares(torch.zeros(6, 1).double(), np.array([-0.1]), np.array([0.3]))
    found = refined_squares(terms, one_sided, start)
    best = minimize(cost, np.zeros(6), bounds=[(-0.1, 0.3)] * 6, tol=1e-12)
    assert found.flatten().numpy() == pytest.approx(best.x, abs=1e-4)


def test_what_cannot_be_followed_is_refused(room):
    for settings, message in [
        ({"limits": (22, 18)}, "below its high"),
        ({"limits": (np.nan, 18)}, "below its high"),
        ({"limits": 22}, "a pair"),
        ({"move_penalty": -1}, "not negative"),
        ({"weights": [1, 2]}, "one for each of 1"),
        ({"limits": (18, 22), "reward": sum}, "can't go with a reward"),
    ]:
        with pytest.raises(QSWMError, match=message):
            Planner(room, 5, **settings)
    for settings, reference, message in [
        ({}, None, "no reward head"),
        ({"move_penalty": 1}, None, "give it one"),
        ({"reward": sum}, 20, "no reward function"),
        ({}, [20, 21], "must have shape"),
        ({}, np.inf, "must be finite"),
        ({}, pd.DataFrame({"heater": [1.0] * 5}), "must have the columns"),
    ]:
        with pytest.raises(QSWMError, match=message):
            Planner(room, 5, **settings).act(at_rest(room), known=np.ones(5), reference=reference)
    with pytest.raises(QSWMError, match="real values alone"):
        Planner(QSWM(observation_space=Discrete(2), action_space=Discrete(2)), move_penalty=1)
