"""Forecasts of a quantum world, set against its true states."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from qswm_hybrid.data import Windows
from qswm_hybrid.data.true_states import TrueStates
from qswm_hybrid.dynamics.world_model import Mode
from qswm_hybrid.evaluation.forecaster import Forecaster
from qswm_hybrid.quantum.distances import fidelity, measurement_divergence, trace_distance

MAX_STATE_SITES = 8  # the distances take the eigenvalues of whole density matrices
_ENTRIES_AT_ONCE = 2**21

_Terms = Iterator[tuple[str, int, Tensor]]
"""A metric, the steps ahead, and its value for each of some windows that reach so far."""


def _measurement_terms(
    forecaster: Forecaster, truth: TrueStates, windows: Windows, rows: Tensor, steps: Sequence[int], mode: Mode | None
) -> _Terms:
    means = forecaster.forecast(*windows[rows].to(forecaster.device)[:3], mode).mean.cpu()
    for step in (step for step in steps if step <= means.shape[1]):
        reached = windows.futures[rows] >= step
        predicted = means[reached, step - 1]
        exact = truth.expectations[windows.starts[rows][reached] + windows.history - 1 + step]
        yield "expectation_error", step, (predicted - exact).abs().mean((1, 2))
        yield "divergence", step, measurement_divergence(predicted, exact).mean((1, 2))


def _state_terms(
    forecaster: Forecaster, truth: TrueStates, windows: Windows, rows: Tensor, steps: Sequence[int]
) -> _Terms:
    predicted = forecaster.physical_states(windows[rows].to(forecaster.device), steps)
    true = truth.run(windows.episodes[rows], start=windows.history)
    for step, sigma in zip(range(1, max(predicted, default=0) + 1), true, strict=False):
        if step in predicted:
            reached = windows.futures[rows] >= step
            rho = predicted[step].cpu().to(sigma.dtype)[reached]
            yield "fidelity", step, fidelity(rho, sigma[reached])
            yield "trace_distance", step, trace_distance(rho, sigma[reached])


def quantum_scores(
    forecaster: Forecaster, windows: Windows, steps: Sequence[int], limit: int, mode: Mode | None
) -> dict[str, float]:
    """The metrics of data that has `true_states`, one step ahead and as "name@k" at each of `steps`.

    `expectation_error` is the mean absolute error of the X, Y and Z of each site, against their exact values even where
    the data has shot noise. `divergence` is the mean Jensen-Shannon divergence of those measurements' outcomes.
    `fidelity` and `trace_distance` are given only for a physical model, of at most 8 sites. Any other model's latent
    state is fixed only up to a change of basis, so its distance from the true state would mean nothing.
    """
    if (truth := windows.data.true_states) is None:
        return {}
    sites, scored = truth.prepared.shape[1], sorted({1, *steps})
    found: dict[str, dict[int, list[Tensor]]] = defaultdict(lambda: defaultdict(list))
    for rows in windows.groups(limit=limit):
        parts = [_measurement_terms(forecaster, truth, windows, rows, scored, mode)]
        if forecaster.physical and sites <= MAX_STATE_SITES:
            few = rows.split(_ENTRIES_AT_ONCE // 4**sites)
            parts += [_state_terms(forecaster, truth, windows, some, scored) for some in few]
        for name, step, values in (term for part in parts for term in part):
            found[name][step].append(values)
    metrics: dict[str, float] = {}
    for name, by_step in found.items():
        means = {step: float(torch.cat(values).mean()) for step, values in by_step.items()}
        metrics |= {name: means[1]} | {f"{name}@{step}": mean for step, mean in means.items() if step in steps}
    return metrics
