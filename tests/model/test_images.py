"""Images: their space, their default networks, and the bouncing ball."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, MultiDiscrete

from qswm_hybrid import QSWM, compare, load_data
from qswm_hybrid.benchmark.report import task_sections
from qswm_hybrid.data import Trajectories
from qswm_hybrid.networks.choice import codec_for
from qswm_hybrid.networks.shaped import Form, ShapedDecoder, ShapedEncoder, Sight
from qswm_hybrid.pictures import plot_forecast


def random_bytes(*shape, high=256):
    return np.random.default_rng(0).integers(high, size=shape, dtype=np.uint8)


def test_the_ball_keeps_its_speed_and_is_reflected_by_the_walls():
    frames = load_data("ball:episodes=20,steps=60").observations.double()
    assert frames.sum((2, 3)) / 255 == pytest.approx(
        torch.full((20, 60), np.pi * (16 + 1 / 3)), rel=0.04
    )
    pixels = torch.arange(32).double() + 0.5
    centres = (
        torch.stack([frames.sum(axis) @ pixels for axis in (2, 3)], -1)
        / frames.sum((2, 3))[..., None]
    )
    assert centres.min() == pytest.approx(4, abs=0.15)
    assert centres.max() == pytest.approx(28, abs=0.15)
    moves = centres.diff(dim=1).abs()
    free = ((centres[:, 1:] - 16).abs() < 10).all(-1)
    assert moves[free].norm(dim=-1) == pytest.approx(1.5, abs=0.05)
    for own, clear in zip(moves, free, strict=True):
        assert own[clear].std(0).max() < 0.03


def test_bytes_are_images_unless_they_are_few_labels():
    assert Trajectories(random_bytes(2, 3, 32, 32)).observation_space == Box(
        0, 255, (32, 32), np.uint8
    )
    assert isinstance(
        Trajectories(random_bytes(2, 3, 32, 32, high=4)).observation_space, MultiDiscrete
    )


@pytest.mark.parametrize("shape", [(32, 32), (3, 32, 32), (84, 70, 3)])
@pytest.mark.parametrize("backend", ["complex", "pennylane", "channel"])
def test_an_image_model_is_small_and_its_batches_are_bytes(backend, shape):
    data = Trajectories(random_bytes(2, 7, *shape))
    model = QSWM(backend).build_for(data)
    batch = next(model.batches(data))
    assert batch.history.dtype == data.flat_observations.dtype == torch.uint8
    assert model.parameter_count < 400_000
    assert model.rollout(batch.history, 2).shape == (len(batch.history), 2, *shape)


def test_colours_come_to_a_network_as_channels_and_go_back():
    images = torch.arange(2 * 2 * 5 * 6 * 3.0).reshape(2, 2, 5, 6, 3)
    form, seen = Form((5, 6, 3), colours_last=True), []
    encoder = ShapedEncoder(
        lambda shape, size: torch.nn.Flatten(), Sight(2, form, 0, 0), 180, "relu"
    )
    encoder.network.register_forward_pre_hook(lambda _, given: seen.extend(given))
    first = encoder(images.flatten(1))[:, :90]
    torch.testing.assert_close(seen[0], images.permute(0, 1, 4, 2, 3).flatten(1, 2))
    decoder = ShapedDecoder(lambda size, shape: torch.nn.Unflatten(1, shape), 90, form)
    torch.testing.assert_close(decoder(first), images[:, 0].flatten(1))


def test_each_channel_has_one_scale_for_bytes_and_for_floats():
    images = torch.from_numpy(random_bytes(1, 5, 8, 8, 3) // np.array([1, 4, 255], np.uint8))
    images[..., 2] = 7
    codec = codec_for(Box(0, 255, (8, 8, 3), np.uint8))
    codec.calibrate(images[0])
    values = images.double()
    expected = (
        (values - values.mean((0, 1, 2, 3))) / values.std((0, 1, 2, 3), correction=0)
    ).nan_to_num()
    for given in (images, values):
        torch.testing.assert_close(codec.encode(given, torch.float64), expected.flatten(2))


def test_a_picture_shows_imagined_frames_below_the_true_ones():
    data = Trajectories(random_bytes(1, 8, 3, 8, 10))
    model = QSWM("complex", history=2).build_for(data)
    next(model.batches(data))
    drawn = [axes.images[0].get_array() for axes in plot_forecast(model, data, horizon=2).axes]
    frames = torch.cat(
        [data.observations[0, 2:4], model.rollout(data.observations[:, :2], 2)[0]]
    ).movedim(1, -1)
    np.testing.assert_allclose(drawn, (frames / 255).clip(0, 1), atol=0.02)


@pytest.mark.slow
def test_the_report_shows_each_models_frames(tmp_path, monkeypatch):
    films, draw = [], task_sections.image_film
    monkeypatch.setattr(
        task_sections, "image_film", lambda *given: films.append(given) or draw(*given)
    )
    data = load_data("ball:size=8,episodes=10,steps=8")
    compare(data, ["complex:dim=4"], seeds=1, epochs=1, workers=1, progress=False, out=tmp_path)
    ((truth, rollouts, steps),) = films
    np.testing.assert_array_equal(truth, data.observations[8, [3 + step for step in steps]])
    assert rollouts["complex"].size == truth.size


@pytest.mark.slow
def test_a_short_fit_beats_the_mean_frame_and_is_saved(tmp_path):
    train, test = load_data("ball:size=16,episodes=150,steps=10").split(0.9)
    model = QSWM("complex", dim=16, horizon=2)
    model.fit(train, epochs=8, batch_size=32, progress=False)
    model.save(tmp_path / "ball.qswm")
    error = QSWM.load(tmp_path / "ball.qswm").evaluate(test, [1])["rmse"]
    assert (
        error
        < 0.7
        * (test.observations - train.observations.double().mean((0, 1))).square().mean().sqrt()
    )
