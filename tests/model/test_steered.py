"""The default fit of a series, on systems whose best forecast is known."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from gymnasium.spaces import Box, Dict
from scipy import signal

from qswm_hybrid import QSWM, QSWMError, Trajectories, load_data
from qswm_hybrid.data.wild import without_wild_values
from qswm_hybrid.diagnostics import diagnose
from qswm_hybrid.dynamics.steering import on_a_register
from qswm_hybrid.evaluation import score
from qswm_hybrid.exporting import to_qnode
from qswm_hybrid.model import Ridge
from qswm_hybrid.training.fitters.curvature import NO_PENALTY, descend, near
from qswm_hybrid.training.objective import Sampler
from qswm_hybrid.training.probing import Probe, unfamiliar

pytestmark = pytest.mark.slow
BRIEF = {"effort": 0.25, "progress": False}


def plant(steps, seed, gain=1.0, delay=0, limit=np.inf, size=1.0):
    """A damped oscillator behind a saturation, read with noise of 0.02."""
    rng = np.random.default_rng(seed)
    inputs = size * rng.uniform(-2, 2, steps)
    zeros = [0] * (delay + 1) + [0.4 * gain]
    outputs = signal.lfilter(zeros, [1, -1.5, 0.7], inputs.clip(-limit, limit))
    return Trajectories(
        (outputs + 0.02 * rng.normal(size=steps))[None, :, None], inputs[None, :-1, None]
    )


def free_run(model, data):
    return score(model, data, [1], lead=30)["rmse@free"]


@pytest.mark.parametrize("backend", ["classical", "complex", "density", "pennylane", "channel"])
def test_every_family_finds_a_delayed_linear_system_to_its_noise(backend, tmp_path):
    model = QSWM(backend)
    model.fit(plant(600, 0, delay=5), effort=0.1, progress=False)
    model.save(tmp_path / "model.qswm")
    loaded = QSWM.load(tmp_path / "model.qswm")
    test = plant(400, 1, delay=5)
    assert (loaded.architecture.steered, loaded.architecture.delay) == (True, 5)
    assert free_run(loaded, test) == free_run(model, test) < 0.025


def test_a_network_learns_what_the_linear_model_cannot():
    train, test = plant(1500, 0, limit=1), plant(400, 1, limit=1)
    model, linear = QSWM("classical"), QSWM("classical", hidden=())
    for each in (model, linear):
        each.fit(train, **BRIEF)
    assert free_run(model, test) < free_run(linear, test) / 3


def test_chaos_needs_no_setting():
    model = QSWM("classical")
    model.fit(load_data("henon"), effort=0.5, progress=False)
    assert model.evaluate(load_data("henon:seed=1,steps=300"), [4])["rmse@4"] ** 2 < 1e-3


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    model = QSWM("pennylane")
    model.fit(plant(800, 0), effort=0.1, progress=False)
    model.save(path := tmp_path_factory.mktemp("steered") / "model.qswm")
    return path


def test_a_second_fit_on_a_few_rows_keeps_what_the_model_knew(saved):
    test = plant(400, 1)
    first = free_run(QSWM.load(saved), test)
    for seed in range(2, 6):
        model = QSWM.load(saved)
        model.fit(plant(30, seed), **BRIEF)
        assert free_run(model, test) < 1.1 * first
        assert 0.88 < model.evaluate(test, [1])["coverage"] < 0.995


def test_a_second_fit_follows_a_plant_that_has_changed(saved):
    model = QSWM.load(saved)
    first = free_run(model, plant(400, 1))
    log = model.fit(plant(300, 2, gain=1.2), **BRIEF)
    assert free_run(model, plant(400, 1, gain=1.2)) < 2 * first
    assert "counts for less" in log.notes[0]


def test_intervals_hold_the_truth_far_outside_the_trained_range(saved):
    model, far = QSWM.load(saved), plant(60, 1, limit=2, size=3)
    asked = far.observations[:, :20], [0.025, 0.975], 30, far.actions[:, 19:49], far.actions[:, :19]
    low, high = model.quantiles(*asked)
    truth = far.observations[:, 20:50]
    assert ((low < truth) & (truth < high))[:, 5:].all()
    paths = torch.cat([model.sample(asked[0], *asked[2:], seed=seed) for seed in range(30)])
    assert paths[:, -1].std() > 0.5 * (high - low)[0, -1] / 4


def test_the_exported_circuit_gives_the_state_of_the_last_forecast(saved):
    model, data = QSWM.load(saved), plant(20, 1)
    history, past, coming = data.observations[:, :8], data.actions[:, :7], data.actions[:, 7:9]
    belief = model.observe(history, past)
    outcomes = torch.tensor(to_qnode(model, belief, coming, 2)())
    words = outcomes @ model.backend.measurement.to_expectations()
    state = model.built.imagine(belief, coming).end.state
    assert torch.allclose(words, model.backend.readout(state)[0].double(), atol=1e-5)


def test_a_steered_model_moves_to_exact_simulators_only(saved):
    model, data = QSWM.load(saved), plant(20, 1)
    asked = data.observations[:, :8], 1, data.actions[:, 7:8], data.actions[:, :7]
    moved = model.on("default.qubit").rollout(*asked)
    assert torch.allclose(moved, model.rollout(*asked), atol=0.01)
    for condition in ({"shots": 100_000}, {"noise": 0.001}):
        with pytest.raises(QSWMError, match="steered=False"):
            model.on(**condition)


def test_short_episodes_are_drawn_as_their_rows_deserve():
    lengths = torch.tensor([3000] + [300] * 10)
    data = plant(6000, 1).pieces(0 * lengths, lengths.cumsum(0) - lengths, lengths)
    sample = Sampler(data, warm_up=20).draw(256, 100_000, np.random.default_rng(0))
    assert (~sample.batch.mask[:, -1]).float().mean() == pytest.approx(0.5, abs=0.05)


def test_a_delay_that_fills_the_record_is_refused():
    with pytest.raises(QSWMError, match="too short for a delay of 95"):
        QSWM("classical", delay=95).fit(plant(100, 1), progress=False)


def probe_of(models):
    sampler = Sampler(plant(400, 1), warm_up=20)
    sample = unfamiliar(sampler, 200, models[0].built, np.random.default_rng(0))
    return Probe(sample, [each.built for each in models])


def test_a_probe_draws_a_model_back_to_what_the_others_forecast(saved):
    models = [QSWM.load(saved) for _ in range(3)]
    with torch.no_grad():
        models[0].built.encoder.direct.weight.mul_(0.9)
    probe, strayed = probe_of(models), models[0].built
    before = probe.distance(strayed)
    descend([probe.guide(strayed)], near(strayed, NO_PENALTY), 10)
    assert probe.distance(strayed) < before / 20


def test_a_probe_finds_the_model_that_strays(saved):
    models = [QSWM.load(saved) for _ in range(3)]
    with torch.no_grad():
        models[0].built.encoder.direct.weight.mul_(1.3)
    probe = probe_of(models)
    assert probe.distance(models[1].built) < 1e-6 < 1 < probe.distance(models[0].built)


@pytest.mark.parametrize("backend", ["pennylane", "density", "channel", "complex", "classical"])
def test_a_backend_holds_a_large_x_as_it_does_a_small_one(backend):
    data = plant(100, 1)
    model = QSWM(backend, order=4).build_for(data).built
    belief = model.start(data.observations[:, :1], data.actions[:, :0])
    belief = replace(belief, recent=torch.zeros_like(belief.recent))

    @torch.no_grad()
    def reached(runner, start, level):
        """Return x after 100 steps of x' = 0.9 x + 0.1 level, over that level."""
        model.encoder.direct.weight.copy_(0.9 * torch.eye(4, 6))
        model.encoder.direct.bias.fill_(0.1 * level)
        return runner.imagine(start, data.actions).features[0, -1] / level

    assert reached(*on_a_register(model, belief), 30).tolist() == pytest.approx([1] * 4, abs=1e-4)
    assert reached(model, belief, 1).tolist() == pytest.approx([1] * 4, abs=0.05)
    assert torch.allclose(reached(model, belief, 30), reached(model, belief, 1), atol=0.003)


def test_the_intervals_of_a_short_record_allow_for_the_error_of_the_weights():
    model = QSWM("classical")
    log = model.fit(plant(80, 3, limit=1.0), effort=0.2, progress=False)
    stated = model.built.observations.variance
    assert np.all(stated[:16].numpy() >= np.array(log.cross_validated)[:16] * (1 - 1e-9))
    assert min(log.cross_validated[:16]) > [0]


def test_the_ridge_reads_a_frame_as_a_model_does():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"offer": rng.normal(size=100)})
    frame["sales"] = 2 * frame["offer"]
    ridge = Ridge(load_data(frame[:90], known=["offer"]))
    forecast = ridge.rollout(frame[:90], actions=frame[90:])
    assert forecast.flatten().numpy() == pytest.approx(frame["sales"][90:], abs=1e-3)


def test_single_precision_is_refused(saved):
    with pytest.raises(QSWMError, match="needs float64"):
        QSWM.load(saved).float().evaluate(plant(100, 1))


def test_intervals_grow_with_the_level_of_a_series():
    rng = np.random.default_rng(0)
    values = 50 * np.exp(np.arange(1500) / 400 + 0.02 * rng.normal(size=1500))
    model = QSWM("classical")
    model.fit(Trajectories(values[None, :1200]), effort=0.1, progress=False)
    assert 0.88 < score(model, Trajectories(values[None]), [1], lead=1200)["coverage"] < 0.995


def test_the_filter_of_a_growing_random_walk_holds_over_a_long_history():
    values = 100 * np.exp(np.random.default_rng(3).normal(0.006, 0.01, 700).cumsum())
    model = QSWM("classical", hidden=())
    model.fit(Trajectories(values[None, :450]), progress=False)
    found = score(model, Trajectories(values[None]), [1], lead=450)["rmse"]
    assert found < 1.5 * np.sqrt(np.mean(np.diff(values[449:]) ** 2))


def test_one_wild_value_changes_neither_forecasts_nor_widths():
    clean, wild, test = plant(600, 0), plant(600, 0), plant(300, 1)
    wild.flat_observations[333] = 900
    models = [QSWM("classical"), QSWM("classical")]
    logs = [
        each.fit(data, effort=0.1, progress=False)
        for each, data in zip(models, (clean, wild), strict=True)
    ]
    assert "900 at step 334" in logs[1].notes[0]
    for metric in ("rmse", "crps"):
        first, second = (each.evaluate(test, [1])[metric] for each in models)
        assert second == pytest.approx(first, rel=0.15)


def test_rare_events_are_no_wild_values():
    rng = np.random.default_rng(0)
    rain = (rng.random(2000) < 0.005) * rng.exponential(5, 2000)
    weekly = (np.arange(1700) % 168 == 9) + 0.001 * rng.normal(size=1700)
    for values in (weekly, np.sin(np.arange(1000) / 20), np.exp(-np.arange(300) / 30)):
        assert not without_wild_values(Trajectories(values[None]))[1]
    pulse = np.eye(1, 499, 200)[0]
    response = np.append(0, pulse) + 0.001 * rng.normal(size=500)
    for data in (Trajectories(rain[None]), Trajectories(response[None], pulse[None, :, None])):
        assert without_wild_values(data) == (data, [])


def test_fit_says_when_the_ridge_is_better():
    log = QSWM("gru").fit(plant(400, 0), effort=0.01, progress=False)
    assert any("ridge regression on lags is better" in note for note in log.notes)


def test_a_given_order_is_kept_and_a_wide_network_is_not_steered():
    small, wide = QSWM("classical", order=2), QSWM("classical", hidden=(256, 256))
    for model in (small, wide):
        model.fit(plant(100, 0), effort=0.01, progress=False)
    assert (small.architecture.order, wide.architecture.steered) == (2, None)


@pytest.mark.parametrize("delay", [5, 12, 20])
def test_a_dead_time_leaves_the_intervals_as_wide_as_the_noise(delay):
    model, test = QSWM("classical"), plant(300, 1, delay=delay)
    asked = test.observations[:, :60], 8, test.actions[:, 59:67], test.actions[:, :59]
    log = model.fit(plant(600, 0, delay=delay), effort=0.1, progress=False)
    assert not any("ridge" in note for note in log.notes)
    for _ in ("as fitted", "as calibrated again"):
        deviations = model.rollout(*asked, probabilities=True)[..., 1]
        assert deviations.numpy() == pytest.approx(0.022, rel=0.3)
        model.calibrate(test)


@pytest.mark.parametrize("delay", [0, 12])
def test_intervals_hold_from_a_history_that_is_too_short_for_the_filter(delay, tmp_path):
    model, test = QSWM("classical"), plant(2000, 1, delay=delay)
    model.fit(plant(600, 0, delay=delay), effort=0.1, progress=False)
    model.save(tmp_path / "model.qswm")
    model = QSWM.load(tmp_path / "model.qswm")
    seen, taken = (each[0, 80:1980].view(50, 38, 1) for each in (test.observations, test.actions))
    for length in (model.history, model.history + 1, 11):
        future, past = taken[:, length - 1 : length + 7], taken[:, : length - 1]
        low, high = model.quantiles(seen[:, :length], [0.025, 0.975], 8, future, past)
        truth = seen[:, length : length + 8]
        assert ((low < truth) & (truth < high)).float().mean() > 0.88
    asked = seen[:, :8], 30, taken[:, 7:37], taken[:, :7]
    misses = model.sample(*asked, seed=0) - seen[:, 8:]
    assert misses[:, -1].std() < 0.1  # The plant has forgotten its start by then.
    scores = model.evaluate(Trajectories(seen, taken[:, :-1]), [1])
    assert scores["coverage"] > 0.9
    assert scores["nll"] < 0.5 * np.log(2 * np.pi * np.e * test.observations.var().item())


def test_each_part_of_a_dict_has_wider_intervals_after_blank_rows(tmp_path):
    data, box = plant(400, 0), Box(-np.inf, np.inf, (1,))
    parts = {"a": data.observations, "b": 10 * data.observations.roll(1, 1)}
    model = QSWM("classical")
    model.fit(Trajectories(parts, data.actions, observation_space=Dict(a=box, b=box)), effort=0.05)
    model.save(tmp_path / "model.qswm")
    model = QSWM.load(tmp_path / "model.qswm")
    widths = []
    for blank in (0, 58):
        history = {name: each[:, 100:160].clone() for name, each in parts.items()}
        for each in history.values():
            each[:, :blank] = torch.nan
        actions = data.actions[:, 159:160], data.actions[:, 100:159]
        found = model.quantiles(history, [0.025, 0.975], 1, *actions)
        widths.append(torch.cat([found[name].diff(dim=0).flatten() for name in parts]))
    assert (widths[1] > 2 * widths[0]).all()


@pytest.mark.parametrize("backend", ["classical", "complex", "channel"])
def test_a_diagnosis_has_no_latent_rollout(backend):
    model, data = QSWM(backend), plant(200, 0)
    model.fit(data, effort=0.01, progress=False)
    table = diagnose(model, data, horizon=3, places=8).set_index("quantity")
    assert "latent_memory" not in table.index
    assert table.loc["memory", "value"].iloc[0] == 1


@pytest.mark.parametrize(("steered", "kind"), [(None, "window"), (True, "steered")])
def test_a_given_history_asks_for_a_window_unless_steering_is_asked_for(steered, kind):
    model = QSWM("classical", history=1, steered=steered)
    model.fit(plant(100, 0), effort=0.01, progress=False)
    assert (model.forecaster.kind.name, model.history) == (kind, 1)


def test_inputs_that_only_the_validation_rows_reach_leave_the_intervals_narrow():
    rng = np.random.default_rng(0)
    inputs = np.linspace(3, -3, 600) + 0.3 * rng.normal(size=600)
    inputs[-50:] -= 2
    outputs = signal.lfilter([0, 0.5], [1, -0.5], inputs) + 0.05 * rng.normal(size=600)
    data = Trajectories(outputs[None, :, None], inputs[None, :-1, None])
    model = QSWM("classical")
    model.fit(data, effort=0.1, progress=False)
    history, actions = data.observations[:, -40:-10], data.actions[:, -39:]
    low, high = model.quantiles(history, [0.025, 0.975], 1, actions[:, 29:30], actions[:, :29])
    assert high - low < 0.6  # three times the width that the noise alone needs
