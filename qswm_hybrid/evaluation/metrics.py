"""Forecast errors over the horizon."""

from collections import defaultdict
from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor
from torch.distributions import Distribution

from qswm_hybrid.data import Trajectories, Windows
from qswm_hybrid.errors import QSWMError
from qswm_hybrid.evaluation.forecaster import Forecaster
from qswm_hybrid.networks.codecs import Bits, Categories, Codec, Reals
from qswm_hybrid.pipeline import Mode

HORIZONS = (1, 2, 3, 5, 10, 20, 50)
MAX_WINDOWS = 50_000


def error_terms(codec: Codec, forecast: Distribution, targets: Tensor) -> dict[str, Tensor]:
    """Each metric's term for each window and step. For `rmse` it is the squared error."""
    rows = (*targets.shape[:2], -1)
    surprise = -forecast.log_prob(codec.index(targets)).reshape(rows)
    miss = (codec.point(forecast).double() - targets.double()).reshape(rows)
    if isinstance(codec, Reals):
        return {"rmse": miss.square().mean(-1), "nll": surprise.sum(-1)}
    terms = {"accuracy": (miss == 0).double().mean(-1), "nll": surprise.sum(-1)}
    if isinstance(codec, Bits):
        return terms | {"bce": surprise.mean(-1)}
    return terms | {"score": 1 - terms["nll"] / cast(Categories, codec).guessing}


def _totals(
    forecaster: Forecaster, windows: Windows, limit: int, mode: Mode | None
) -> tuple[dict[str, Tensor], Tensor]:
    """For each step ahead, each metric's terms summed over the windows, and the number of those."""
    horizon = int(windows.futures.max())
    totals: dict[str, Tensor] = defaultdict(lambda: torch.zeros(horizon, dtype=torch.float64))
    counts = torch.zeros(horizon, dtype=torch.float64)
    for batch, forecast in forecaster.forecasts(windows, limit, mode):
        steps = batch.mask.shape[1]
        counts[:steps] += batch.mask.sum(0).cpu()
        for name, terms in error_terms(forecaster.codec, forecast, batch.targets).items():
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
) -> dict[str, float]:
    """Metrics one step ahead, and as "name@k" at each of `horizons`.

    Rollouts start from every window of the data (at most `limit`, evenly spread), or with `first` only from the first
    of each episode. `accuracy` and `bce` are per element, `nll` per step, and `rmse` is in the data's own units.
    With `free`, `rmse@free` scores one run over each whole episode from its first window. For categories, `score` is
    1 - nll over the nll of guessing. No target is among the first `lead` observations of its episode.
    """
    data = forecaster.conformed(data)
    if horizons is not None and (not len(horizons) or any(step != int(step) or step < 1 for step in horizons)):
        raise QSWMError(f"horizons must be whole numbers of 1 or more, not {horizons!r}.")
    steps = sorted({int(step) for step in (HORIZONS if horizons is None else horizons)})
    reach = int(data.lengths.max()) - max(forecaster.history, lead)
    if horizons is not None and steps[-1] > reach > 0:
        raise QSWMError(
            f"The data reaches only {reach} steps past its first window, so horizon {steps[-1]} has no score."
        )
    steps = [step for step in steps if step <= max(reach, 1)]
    totals, counts = _totals(
        forecaster, Windows(data, forecaster.history, steps[-1], first=first, lead=lead), limit, mode
    )
    metrics = {}
    for name, total in totals.items():
        means = (total / counts).sqrt() if name == "rmse" else total / counts
        metrics[name] = float(means[0])
        metrics |= {f"{name}@{step}": float(means[step - 1]) for step in steps if step <= len(means)}
    if free and "rmse" in totals:
        totals, counts = _totals(
            forecaster, Windows(data, forecaster.history, reach, first=True, lead=lead), limit, mode
        )
        metrics["rmse@free"] = float((totals["rmse"].sum() / counts.sum()).sqrt())
    return metrics
