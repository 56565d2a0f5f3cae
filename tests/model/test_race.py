"""What a default fit chooses, on series whose best forecast is known."""

import numpy as np
import pytest
import torch

from qswm_hybrid import QSWM, QSWMError, Trajectories, load_data
from qswm_hybrid.data.seasons import find_season
from qswm_hybrid.dynamics.world_model import WorldModel
from qswm_hybrid.evaluation import score
from qswm_hybrid.training.fitters import readout

BRIEF = {"effort": 0.1, "progress": False}
NOISE = np.random.default_rng(0).normal(size=300)
TIME = np.arange(300.0)


def record(values):
    return Trajectories(np.asarray(values, float)[None, :, None])


def error_on_the_end(values, **settings):
    model = QSWM("density", **settings)
    log = model.fit(record(values[:240]), **BRIEF)
    return score(model, record(values), [1], lead=240)["rmse"], model, log


@pytest.mark.slow
def test_a_trend_is_followed_to_levels_that_training_never_met():
    error, model, log = error_on_the_end(TIME + NOISE)
    assert error < 1.6  # the last value has sqrt(3)
    assert model.architecture.changes
    assert list(log.race.values()) == sorted(log.race.values())
    assert "changes=True" in log.notes[0]


@pytest.mark.slow
def test_a_season_is_found_and_taken_out():
    pattern = np.resize([0, 9, 2, -7, 5, 20, -11], 300)
    error, _, log = error_on_the_end(pattern + np.cumsum(0.3 * NOISE) + TIME / 10)
    assert any("season=7" in candidate for candidate in log.race)
    assert error < 0.6


def test_noise_has_no_season():
    assert find_season(record(NOISE)) is None
    assert find_season(record(np.cumsum(NOISE))) is None


@pytest.mark.slow
def test_given_settings_are_kept():
    _, model, log = error_on_the_end(TIME + NOISE, changes=False, mode="latent", slow=False)
    assert (model.architecture.changes, model.architecture.mode, model.architecture.slow) == (
        False,
        "latent",
        False,
    )
    assert all(entrant.startswith("random start") for entrant in log.race)
    for plain in ({"epochs": 1}, {"from_start": True, "effort": 0.01}):
        assert QSWM("density").fit(record(NOISE), progress=False, **plain).race == {}


@pytest.mark.slow
@pytest.mark.parametrize("update", [27, 74])
def test_a_race_that_was_killed_ends_as_an_undisturbed_one(update, tmp_path, kill_at):
    data = load_data("oscillator:steps=150")
    settings = BRIEF | {"effort": 0.05}
    path = tmp_path / "state"
    whole = QSWM("gru")
    resumed = QSWM("gru")
    expected = whole.fit(data, **settings)
    calls = kill_at(update)
    with pytest.raises(SystemExit):
        QSWM("gru").fit(data, checkpoint=path, **settings)
    assert resumed.fit(data, checkpoint=path, **settings).race == expected.race
    assert len(calls) == 10 * 6 + 30 + 1
    assert all(map(torch.equal, resumed.state_dict().values(), whole.state_dict().values()))
    assert not path.exists()


@pytest.mark.parametrize("mode", ["latent", "reencode"])
@pytest.mark.parametrize("recurrent", [True, False])
@pytest.mark.parametrize(("changes", "season"), [(True, None), (False, 3), (True, 3)])
def test_a_silent_head_forecasts_the_baseline(changes, season, recurrent, mode, tmp_path):
    model = QSWM(
        "channel", changes=changes, season=season, recurrent=recurrent, mode=mode, history=6
    ).double()
    model.fit(record(NOISE[:60]), epochs=1, progress=False)
    history = torch.tensor(NOISE[None, :9, None])
    pieces = model.observe(history[:, 7:], belief=model.observe(history[:, :7]))
    assert torch.allclose(model.rollout(pieces, 5), model.rollout(history, 5), atol=1e-10)
    assert torch.allclose(
        model.rollout(history + 100, 5), model.rollout(history, 5) + 100, atol=1e-8
    )
    model.save(tmp_path / "model.qswm")
    assert torch.equal(
        QSWM.load(tmp_path / "model.qswm").rollout(history, 5), model.rollout(history, 5)
    )

    for weight in model.built.head.parameters():
        weight.data.zero_()
    values = list(NOISE[:9])
    for _ in range(5):
        values.append(
            values[-(season or 1)] + (values[-1] - values[-season - 1] if changes and season else 0)
        )
    assert model.rollout(history, 5).flatten().tolist() == pytest.approx(values[9:])


@pytest.mark.parametrize("mode", ["latent", "reencode"])
def test_with_a_baseline_a_gap_is_still_a_longer_forecast(mode):
    model = (
        QSWM("gru", changes=True, season=3, recurrent=True, mode=mode)
        .double()
        .build_for(record(NOISE[:60]))
    )
    history = torch.tensor(NOISE[None, :12, None])
    history[:, 8:] = torch.nan
    assert torch.allclose(
        model.rollout(history, 3), model.rollout(history[:, :8], 7)[:, 4:], atol=1e-10
    )


@pytest.mark.parametrize(
    ("settings", "data", "message"),
    [
        ({"changes": True}, "clock:episodes=3,steps=20", "no real values"),
        ({"season": 12, "history": 4}, "oscillator:steps=100", "history must be at least 13"),
    ],
)
def test_a_baseline_that_cannot_apply_is_refused(settings, data, message):
    with pytest.raises(QSWMError, match=message):
        QSWM("gru", **settings).build_for(load_data(data))


@pytest.mark.slow
@pytest.mark.parametrize("season", [4, 11])
def test_a_window_model_tries_its_season_and_trains_on_its_whole_history(season, monkeypatch):
    shortfalls, loss = set(), WorldModel.loss

    def watched(core, batch):
        shortfalls.add(core.encoder.history - batch.history.shape[1])
        return loss(core, batch)

    monkeypatch.setattr(WorldModel, "loss", watched)
    model = QSWM("classical", recurrent=False)
    model.fit(
        record(np.resize(9 * NOISE[:season], 300) + TIME + NOISE / 10), effort=0.01, progress=False
    )
    assert model.architecture.season == season
    assert shortfalls == {0}


def test_a_given_season_is_raced_with_changes_and_without():
    log = QSWM("gru", season=12).fit(record(TIME + NOISE), effort=0.01, progress=False)
    assert {entrant.split(",")[0] for entrant in log.race} == {"changes=False", "changes=True"}


def test_a_reservoir_tries_changes_however_few_its_rounds():
    model = QSWM("esn")
    model.fit(record(TIME), epochs=1, progress=False)
    assert model.rollout(record(TIME), 3).flatten().tolist() == pytest.approx(
        [300, 301, 302], abs=0.01
    )


def interrupt(monkeypatch, owner, name, call):
    calls, original = iter(range(1, 10**6)), getattr(owner, name)

    def interrupted(*arguments):
        if next(calls) == call:
            raise KeyboardInterrupt
        return original(*arguments)

    monkeypatch.setattr(owner, name, interrupted)


def test_an_interrupted_race_leaves_a_model_with_measured_intervals(monkeypatch):
    walk, model = record(np.cumsum(NOISE)), QSWM("gru", changes=True)
    interrupt(monkeypatch, WorldModel, "loss", 40)
    with pytest.raises(KeyboardInterrupt):
        model.fit(walk, **BRIEF)
    low, high = model.quantiles(walk, [0.16, 0.84], 1)
    assert 0.8 < (high - low).item() / 2 < 1.6  # a step's deviation is 1


def test_an_interrupted_reservoir_stays_as_it_was(monkeypatch):
    data, new, fitted = record(NOISE), QSWM("esn"), QSWM("esn")
    fitted.fit(data, epochs=1, progress=False)
    expected = fitted.rollout(data, 3)
    for model in (new, fitted):
        interrupt(monkeypatch, readout, "judged", 3)
        with pytest.raises(KeyboardInterrupt):
            model.fit(record(TIME), progress=False)
    assert new.core is None
    assert fitted.rollout(data, 3).equal(expected)


@pytest.mark.parametrize("missing", [3, 12])
def test_a_series_that_opens_with_a_gap_takes_its_level_from_its_first_value(missing):
    values = 10 * TIME + np.resize([0, 3, 1, 2], 300) + NOISE
    values[:missing] = np.nan
    model = QSWM("gru", changes=True, season=4)
    model.fit(record(values), epochs=3, progress=False)
    low, high = model.quantiles(record(values), [0.16, 0.84], 1)
    assert (high - low).item() / 2 < 4  # the baseline's own error is 2
    near, far = (model.rollout(record(values[:20] + level), 8) - level for level in (0, 1000))
    torch.testing.assert_close(near, far, atol=0.02, rtol=0)
