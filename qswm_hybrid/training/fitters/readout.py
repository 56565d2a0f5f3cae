"""Fitting a reservoir: its readout in closed form, and its scales on validation data."""

import math
from functools import lru_cache
from typing import cast

import torch
from torch import nn

from qswm_hybrid.backends.base import IsReservoir
from qswm_hybrid.data import Windows
from qswm_hybrid.dynamics.replay import beliefs
from qswm_hybrid.dynamics.world_model import WorldModel
from qswm_hybrid.support.errors import QSWMError
from qswm_hybrid.training.fitters.base import Fitter
from qswm_hybrid.training.judging import in_pieces, judged, knowable
from qswm_hybrid.training.loop import DivergedError, Monitor, TrainingLog
from qswm_hybrid.training.regression import PENALTIES, USUAL_PENALTY, Regression, calibration_steps
from qswm_hybrid.training.selection import ROUNDS, Candidate, Selection

_PIECE = 2048  # steps; a long series is filtered as pieces side by side
_WASHOUT = 64  # steps at most, in which a state forgets how it started
_MOST_VALUES = 2**23  # of the table of features
_KEPT_REGRESSIONS = 32
_SHARPNESS = (2.0, 4.0, 8.0, 16.0, 32.0)  # from a regression on indicators to logits


class RidgeReadout(Fitter):
    """A ridge regression for the head, with the reservoir's open scales chosen by `judged`.

    An epoch tries every value of each choice once, and by default there are at most three. Without
    validation data nothing is chosen: the scales stay, and the penalty is 1e-4.
    """

    @torch.no_grad()
    def fit(
        self, model: WorldModel, train: Windows, validation: Windows | None, monitor: Monitor
    ) -> TrainingLog:
        reservoir = model.eval().backend
        if not isinstance(reservoir, IsReservoir):
            raise QSWMError("Only reservoir and esn have a linear readout to solve for.")
        usual = dict(cast(dict[str, float], model.backend.scales))
        pieces = in_pieces(train.data, _PIECE)
        washout = min(_WASHOUT, int(pieces.lengths.median()) // 16)
        windows = Windows(pieces, model.encoder.history, 1, lead=washout).with_targets()
        regression = lru_cache(_KEPT_REGRESSIONS)(lambda *_: _driven(model, windows))

        def take(candidate: Candidate) -> None:
            chosen = candidate.settings
            reservoir.rescale(chosen)
            solved = regression(*(chosen[name] for name in usual))
            _read_out(model, solved, chosen["penalty"], chosen["sharpness"])

        def trial(candidate: Candidate) -> tuple[float, None]:
            take(candidate)
            return judged(model, train.data, (validation or train).data, train.horizon), None

        start = Candidate(usual | {"penalty": USUAL_PENALTY, "sharpness": _SHARPNESS[2]})
        options = {"penalty": PENALTIES, **reservoir.scales_to_try()}
        if not model.observations.real_entries().all():
            options["sharpness"] = _SHARPNESS
        selection = Selection(trial)
        with monitor.watching("Choosing the reservoir's scales"):
            rounds = 0 if validation is None else self.settings.epochs or ROUNDS
            path = selection.descend(start, options, rounds)
            chosen = path[-1]
            if (score := selection.score(chosen)) == math.inf:
                raise DivergedError(
                    "No readout of this reservoir gives finite forecasts. Give other scales, or "
                    "leave them open."
                )
            take(chosen)
            monitor.end_epoch(judged(model, train.data, train.data, train.horizon), score=score)
        monitor.log.validation_loss = [selection.score(each) for each in path[1:]]
        monitor.log.steps = calibration_steps(train.data)
        monitor.log.race = {_described(model, chosen): score}
        return monitor.log


def _described(model: WorldModel, chosen: Candidate) -> str:
    found = {name: value for name, value in chosen.settings.items() if name != "sharpness"}
    found["changes"] = model.baseline is not None and model.baseline.changes
    if model.baseline is not None and model.baseline.season:
        found["season"] = model.baseline.season
    return ", ".join(f"{name}={value!r}" for name, value in found.items())


def _regression(model: WorldModel, windows: Windows) -> Regression:
    """Regress what the head should have said on the features of each step."""
    codec = model.observations
    real = codec.real_entries().to(model.weight.device)
    unit = 1 if model.baseline is None else model.baseline.scale
    limit = _MOST_VALUES // (model.backend.feature_size + codec.size)
    found = []
    for _, batch, belief in beliefs(model, windows, limit):
        rollout = model.imagine(belief, batch.actions)
        coming = knowable(model, batch, belief).targets
        said = model.head(rollout.features)
        encoded = codec.encode(coming, torch.float64)
        indicators = (encoded > 0.5).double() - 0.5
        targets = torch.where(real, said + (encoded - rollout.outputs) / unit, indicators)
        targets = targets.where(codec.entries(codec.present(coming)), torch.nan)
        found.append([each[:, 0] for each in (rollout.features, targets, said.where(real, 0))])
    features, targets, stand_in = map(torch.cat, zip(*found, strict=True))
    return Regression(features.nan_to_num(0, 0, 0), targets, stand_in.nan_to_num(0, 0, 0))


def _read_out(model: WorldModel, regression: Regression, penalty: float, sharpness: float) -> None:
    layer = cast(nn.Linear, model.head)
    matrix, bias = regression.solved(penalty)
    gain = torch.where(model.observations.real_entries(), 1, sharpness)
    layer.weight.copy_(gain[:, None] * matrix)
    layer.bias.copy_(gain * bias)


def _driven(model: WorldModel, windows: Windows) -> Regression:
    """Return the regression for the present scales. A first readout fills any gaps for a second."""
    for weight in model.head.parameters():
        weight.zero_()
    regression = _regression(model, windows)
    if not windows.data.has_gaps:
        return regression
    _read_out(model, regression, USUAL_PENALTY, _SHARPNESS[2])
    return _regression(model, windows)
