"""Forecast errors over the horizon."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import cast

import torch
from gymnasium.spaces import Box
from torch import Tensor
from torch.distributions import Distribution

from qswm_hybrid.data import Trajectories, Windows
from qswm_hybrid.dynamics.world_model import Mode
from qswm_hybrid.evaluation.forecaster import Forecaster
from qswm_hybrid.evaluation.states import quantum_scores
from qswm_hybrid.networks.codecs import Bits, Categories, Codec, Reals
from qswm_hybrid.support.errors import QSWMError

HORIZONS = (1, 2, 3, 5, 10, 20, 50)
MAX_WINDOWS = 50_000
MAX_UNNAMED_COLUMNS = 16
_MAX_VALUES = 2**22

_Z95 = 1.959964  # standard deviations either way that hold 95% of a Gaussian


def error_terms(codec: Codec, forecast: Distribution, targets: Tensor) -> dict[str, Tensor]:
    """Each metric's term for each window and step. For `rmse` it is the squared error."""
    rows = (*targets.shape[:2], -1)
    surprise = -forecast.log_prob(codec.index(targets)).reshape(rows)
    miss = (codec.point(forecast).double() - targets.double()).reshape(rows)
    if isinstance(codec, Reals):
        covered = miss.abs() <= _Z95 * forecast.stddev.reshape(rows)
        return {"rmse": miss.square().mean(-1), "nll": surprise.sum(-1), "coverage": covered.double().mean(-1)}
    terms = {"accuracy": (miss == 0).double().mean(-1), "nll": surprise.sum(-1)}
    confidence = forecast.log_prob(codec.index(codec.point(forecast))).exp().reshape(rows)
    terms["overconfidence"] = confidence.mean(-1) - terms["accuracy"]
    if isinstance(codec, Bits):
        return terms | {"bce": surprise.mean(-1)}
    sites = miss.shape[-1] // math.prod(codec.shape)
    return terms | {"score": 1 - terms["nll"] / (sites * cast(Categories, codec).guessing)}


def training_spread(forecaster: Forecaster) -> Tensor | None:
    """The standard deviation of each real value in training, where the forecaster knows it. It is 0 for a constant."""
    codec = forecaster.codec
    if not isinstance(codec, Reals) or forecaster.physical:
        return None
    return codec.moments[1].reshape(codec.shape)


def column_names(data: Trajectories) -> list[str]:
    """What `rmse[COLUMN]` calls each real value of an observation: its column or, of a few, its position."""
    if not isinstance(data.observation_space, Box):
        return []
    size = data.flat_observations[0].numel()
    if data.columns is not None and len(data.columns.observations) == size:
        return list(data.columns.observations)
    return [str(position) for position in range(size)] if size <= MAX_UNNAMED_COLUMNS else []


def _column_terms(
    forecast: Distribution, targets: Tensor, names: list[str], spread: Tensor | None
) -> dict[str, Tensor]:
    """The squared errors behind `nrmse` and each `rmse[COLUMN]`. A column that never varied has no part in `nrmse`."""
    rows = (*targets.shape[:2], -1)
    squares = (forecast.mean.double() - targets.double()).square().reshape(rows)
    terms = {}
    if spread is not None and spread.any():
        spread = spread.to(squares.device).expand(targets.shape[2:]).flatten()
        varied = spread > 0
        terms["nrmse"] = (squares[..., varied] / spread[varied].square()).mean(-1)
    return terms | {f"rmse[{name}]": squares[..., position] for position, name in enumerate(names)}


def _is_root(name: str) -> bool:
    """Whether a metric is the root of its terms' mean."""
    return name.partition("[")[0].endswith("rmse")


def _totals(
    forecaster: Forecaster, windows: Windows, limit: int, mode: Mode | None, spread: Tensor | None
) -> tuple[dict[str, Tensor], Tensor]:
    """For each step ahead, each metric's terms summed over the windows, and the number of those."""
    horizon = int(windows.futures.max())
    totals: dict[str, Tensor] = defaultdict(lambda: torch.zeros(horizon, dtype=torch.float64))
    counts = torch.zeros(horizon, dtype=torch.float64)
    for batch, forecast in forecaster.forecasts(windows, limit, mode):
        steps = batch.mask.shape[1]
        counts[:steps] += batch.mask.sum(0).cpu()
        found = error_terms(forecaster.codec, forecast, batch.targets) | forecaster.terms(batch, mode)
        if isinstance(forecaster.codec, Reals):
            found = _column_terms(forecast, batch.targets, column_names(windows.data), spread) | found
        for name, terms in found.items():
            totals[name][:steps] += torch.where(batch.mask, terms, 0).sum(0).cpu()
    return totals, counts


@torch.no_grad()
def score(
    forecaster: Forecaster,
    data: Trajectories,
    horizons: Sequence[int] | None = None,
    *,
    mode: Mode | None = None,
    first: bool = False,
    lead: int = 0,
    limit: int = MAX_WINDOWS,
    free: bool = True,
    spread: Tensor | None = None,
) -> dict[str, float]:
    """Metrics one step ahead, and as "name@k" at each of `horizons`.

    Rollouts start from every window of the data (evenly spread, at most `limit` and as many as start from 4 million
    values), or with `first` only from the first of each episode.
    `accuracy` and `bce` are per element, `nll` per step, and `rmse` is in the data's own units.
    `rmse[COLUMN]` is one column's. `nrmse` is the root mean square of each column's error over its `spread`, by default
    the forecaster's `training_spread`, so it is the same in any units. With `free`, "name@free" gives these three for
    one run over each whole episode from its first window. For categories, `score` is 1 - nll over the nll of guessing.
    No target is among the first `lead` observations of its episode.

    A physical model is always scored from the start of each episode. A quantum world adds `quantum_scores`.
    """
    data = forecaster.conformed(data)
    limit = min(limit, max(1, _MAX_VALUES // data.flat_observations[0].numel()))
    history, first = (max(lead, 1), True) if forecaster.physical else (forecaster.history, first)
    if horizons is not None and (not len(horizons) or any(step != int(step) or step < 1 for step in horizons)):
        raise QSWMError(f"horizons must be whole numbers of 1 or more, not {horizons!r}.")
    steps = sorted({int(step) for step in (HORIZONS if horizons is None else horizons)})
    reach = int(data.lengths.max()) - max(forecaster.history, lead)
    if horizons is not None and steps[-1] > reach > 0:
        raise QSWMError(
            f"The data reaches only {reach} steps past its first window, so horizon {steps[-1]} has no score."
        )
    steps = [step for step in steps if step <= max(reach, 1)]
    windows = Windows(data, history, steps[-1], first=first, lead=lead)
    spread = training_spread(forecaster) if spread is None else spread
    totals, counts = _totals(forecaster, windows, limit, mode, spread)
    metrics = {}
    for name, total in totals.items():
        means = (total / counts).sqrt() if _is_root(name) else total / counts
        metrics[name] = float(means[0])
        metrics |= {f"{name}@{step}": float(means[step - 1]) for step in steps if step <= len(means)}
    if free and "rmse" in totals:
        whole = Windows(data, history, reach, first=True, lead=lead)
        totals, counts = _totals(forecaster, whole, limit, mode, spread)
        for name, total in totals.items():
            if name.partition("[")[0] in ("nrmse", "rmse"):
                metrics[f"{name}@free"] = float((total.sum() / counts.sum()).sqrt())
    return metrics | quantum_scores(forecaster, windows, steps, limit, mode)
