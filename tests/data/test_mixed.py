"""Dict and Tuple spaces, from arrays and Gymnasium to forecasts, scores, files and reports."""

import json
import math

import gymnasium
import numpy as np
import pandas as pd
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, Tuple

from qswm_hybrid import QSWM, QSWMError, Trajectories, compare, load_data
from qswm_hybrid.data.packing import pack, unpack
from qswm_hybrid.data.spaces import space_from_json, space_to_json
from qswm_hybrid.envs.collect import collect
from qswm_hybrid.evaluation import Constant, LastValue, score
from qswm_hybrid.model.forecast_request import forecast_request
from qswm_hybrid.model.predictions import forecast_table

QUICK = {"epochs": 1, "progress": False}
RNG = np.random.default_rng(0)
SPEED = RNG.normal(size=(10, 12, 2)).astype(np.float32)
GEAR = RNG.integers(3, size=(10, 12))
PEDALS = {"gas": RNG.random((10, 11)), "shift": RNG.integers(2, size=(10, 11))}
CAR = {"speed": SPEED, "gear": GEAR}


def cut(values, steps):
    return {key: value[:, steps] for key, value in values.items()}


class Echo(gymnasium.Env):
    """Shows the action that it was given."""

    action_space = Dict(key=Discrete(3, start=-1), more=Tuple([Box(-1, 1, (2,)), MultiBinary(2)]))
    observation_space = Tuple([Discrete(6), action_space])

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return (0, {"key": 0, "more": (np.zeros(2, np.float32), np.zeros(2, np.int8))}), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.time += 1
        return (self.time, action), float(action["key"] == 1), False, self.time == 5, {}


@pytest.fixture(scope="module")
def car():
    model = QSWM("gru")
    model.fit(Trajectories(CAR, PEDALS), **QUICK)
    return model


def test_parts_come_back_as_they_went_in():
    data = Trajectories(CAR, PEDALS)
    assert data.observation_space == Dict(speed=Box(-np.inf, np.inf, (2,)), gear=Discrete(3))
    torch.testing.assert_close(
        data.observations, {key: torch.as_tensor(value) for key, value in CAR.items()}
    )
    torch.testing.assert_close(
        data.actions, {key: torch.as_tensor(value) for key, value in PEDALS.items()}
    )


def test_episodes_may_be_a_list_of_dicts_or_a_dict_of_lists():
    episodes = [{"gear": GEAR[row, : 3 + row], "speed": SPEED[row, : 3 + row]} for row in range(3)]
    data = Trajectories(episodes)
    assert data.lengths.tolist() == [3, 4, 5]
    assert (
        data.digest()
        == Trajectories({key: [each[key] for each in episodes] for key in CAR}).digest()
    )
    assert data.observations["gear"][1].tolist() == GEAR[1, :4].tolist()


def test_a_mask_may_be_one_for_all_parts_or_a_dict():
    seen = GEAR != 2
    data = Trajectories(CAR, observed={"gear": seen})
    assert data.observation_space["gear"] == Discrete(2)
    assert (data.observations["gear"].isnan().numpy() == ~seen).all()
    assert not data.observations["speed"].isnan().any()
    assert (
        Trajectories(CAR, observed=seen).observations["speed"].isnan().numpy() == ~seen[..., None]
    ).all()
    with pytest.raises(QSWMError, match="Column 'gear' of the observations has no values"):
        QSWM("gru").fit(Trajectories(CAR, observed={"gear": GEAR < 0}), **QUICK)


@pytest.mark.parametrize(
    ("observations", "options", "message"),
    [
        ({}, {}, "one or more strings"),
        ({"a": GEAR, "b": GEAR[:, :5]}, {}, r"5 of observations\['b'\]"),
        ([{"a": GEAR[0]}, {"b": GEAR[0]}], {}, "Episode 1 of observations has the keys"),
        (CAR, {"observed": {"gears": GEAR > 0}}, "gears"),
        (CAR, {"observation_space": Dict(gear=Discrete(3))}, r"the keys \['gear'\]"),
        (CAR, {"observation_space": Discrete(3)}, "not a dict"),
        ((GEAR,), {"observation_space": Tuple([Discrete(2)])}, r"must lie in Discrete\(2\)"),
    ],
)
def test_bad_parts_are_refused(observations, options, message):
    with pytest.raises(QSWMError, match=message):
        Trajectories(observations, **options)


def test_nested_spaces_survive_json_and_packing():
    space = Echo.observation_space
    assert space_from_json(json.loads(json.dumps(space_to_json(space)))) == space
    value = (4, {"more": ([0.5, -0.25], [1, 0]), "key": -1})
    packed = pack(value, space, "value", ())
    assert packed.tolist() == [4, -1, 0.5, -0.25, 1, 0]
    assert unpack(packed, space)[1]["more"][0].tolist() == [0.5, -0.25]


def test_forecasts_are_dicts_with_each_part_in_its_own_dtype(car):
    request = cut(CAR, slice(4)), 3, cut(PEDALS, slice(3, 6)), cut(PEDALS, slice(3))
    assert car.recurrent
    for forecast in (
        car.rollout(*request),
        car.sample(*request),
        car.sample(*request, mode="latent"),
    ):
        kinds = {key: (value.shape, value.dtype) for key, value in forecast.items()}
        assert kinds == {"speed": ((10, 3, 2), torch.float32), "gear": ((10, 3), torch.int64)}
    likeliest, spread = car.rollout(*request), car.rollout(*request, probabilities=True)
    torch.testing.assert_close(spread["speed"][..., 0], likeliest["speed"])
    assert torch.equal(spread["gear"].argmax(-1), likeliest["gear"])
    belief = car.observe(cut(CAR, slice(2)), cut(PEDALS, slice(1)))
    belief = car.observe(cut(CAR, slice(2, 4)), cut(PEDALS, slice(1, 3)), belief=belief)
    torch.testing.assert_close(car.predict(belief, cut(PEDALS, 3)), cut(likeliest, 0))
    with pytest.raises(
        QSWMError, match=r"history must be a dict with the keys \['gear', 'speed'\]"
    ):
        car.observe({"speed": SPEED})
    with pytest.raises(QSWMError, match="The model was built for Dict"):
        car.evaluate(Trajectories(np.zeros((10, 12, 3)), PEDALS))


def test_a_saved_model_forecasts_a_table_from_an_archive(car, tmp_path):
    car.save(tmp_path / "car.qswm")
    arrays = {f"observations.{key}": value for key, value in CAR.items()}
    arrays |= {f"actions.{key}": value for key, value in PEDALS.items()}
    np.savez(tmp_path / "car.npz", **arrays)
    loaded = QSWM.load(tmp_path / "car.qswm")
    data = load_data(tmp_path / "car.npz", like=loaded)
    table = forecast_table(loaded, forecast_request(data, 1))
    expected = car.predict(CAR, cut(PEDALS, -1), PEDALS)
    assert table["gear"].tolist() == expected["gear"].tolist()
    np.testing.assert_allclose(table[["speed.0", "speed.1"]], expected["speed"], rtol=1e-6)
    assert list(table)[-4:] == ["speed.0_low", "speed.0_high", "speed.1_low", "speed.1_high"]
    with pytest.raises(QSWMError, match=r"Unknown column 'speed\.0'"):
        load_data(pd.DataFrame({"gear": [0, 1]}), like=loaded)


def test_each_part_is_scored_as_it_would_be_alone():
    flags = GEAR[..., None] > [0, 1]
    alone = {key: Trajectories(value) for key, value in (CAR | {"flags": flags}).items()}
    data = Trajectories(CAR | {"flags": flags})
    for kind in (Constant, LastValue):
        scores = score(kind(data, 1), data, [2])
        own = {key: score(kind(each, 1), each, [2]) for key, each in alone.items()}
        assert scores["rmse[speed]@2"] == pytest.approx(own["speed"]["rmse@2"])
        assert scores["nrmse@free"] == pytest.approx(own["speed"]["nrmse@free"])
        assert scores["accuracy"] == pytest.approx(
            (own["gear"]["accuracy"] + 2 * own["flags"]["accuracy"]) / 3
        )
        assert scores["nll"] == pytest.approx(sum(each["nll"] for each in own.values()))
    assert scores["accuracy[gear]"] == pytest.approx((GEAR[:, 1:] == GEAR[:, :-1]).mean())


def test_a_label_is_learned_from_a_number_and_a_number_from_a_label():
    rng = np.random.default_rng(1)
    noise, coin = rng.normal(size=(64, 9)), rng.integers(2, size=(64, 9))
    later = {"sign": np.roll(noise > 0, 1, 1), "level": np.roll(100.0 + 10 * coin, 1, 1)}
    train, test = Trajectories({"noise": noise, "coin": coin} | later).split()
    model = QSWM("classical", recurrent=False, history=1, horizon=1)
    model.fit(train, epochs=40, learning_rate=0.01, progress=False)
    scores = model.evaluate(test, [1])
    assert scores["accuracy[sign]"] > 0.9
    assert scores["rmse[level]"] < 1.5  # against 5 for its mean


def test_collecting_from_nested_spaces():
    data = collect(Echo(), episodes=2)
    time, shown = data.observations
    assert time[0].tolist() == [0, 1, 2, 3, 4, 5]
    assert torch.equal(shown["key"][:, 1:], data.actions["key"])
    assert torch.equal(shown["more"][0][:, 1:], data.actions["more"][0])

    def policy(observations, actions):
        return {"key": observations[0][-1] % 2, "more": ([0.5, 0.5], [1, len(actions["key"]) > 2])}

    actions = collect(Echo(), episodes=1, policy=policy).actions
    assert actions["key"].tolist() == [[0, 1, 0, 1, 0]]
    assert actions["more"][1][0, :, 1].tolist() == [0, 0, 0, 1, 1]


def test_blackjack_has_tuples():
    data = load_data("gym:Blackjack-v1:steps=200")
    model = QSWM("gru")
    model.fit(data, **QUICK)
    forecast = model.predict(([[14]], [[10]], [[0]]), [1])
    assert isinstance(forecast, tuple)
    assert [part.shape for part in forecast] == [(1,)] * 3
    assert score(LastValue(data, 1), data, [1])["accuracy[1]"] == 1  # the dealer's card stays


@pytest.mark.slow
def test_a_comparison_reports_each_part(tmp_path):
    data = Trajectories(CAR, PEDALS, observed={"gear": GEAR != 1})
    table = compare(data, ["gru"], seeds=1, epochs=1, out=tmp_path, progress=False)
    scores = table[(table["model"] == "gru") & (table["horizon"] == 1)].set_index("metric")["value"]
    assert all(
        math.isfinite(scores[name]) for name in ("rmse[speed]", "accuracy[gear]", "nll", "nrmse")
    )
    assert "Rollouts beside the truth" in (tmp_path / "report.html").read_text()
