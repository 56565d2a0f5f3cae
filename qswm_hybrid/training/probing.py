"""Running models on inputs that they haven't met, to see what they agree on there.

Held-out data is much like the training data, so it rarely shows a model that will run away.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from qswm_hybrid.dynamics.steering import Steered
from qswm_hybrid.training.objective import Objective, Sample, Sampler

_STEPS = 16_000  # of all runs together
_BEYOND = 1.2  # times the distance of a training value from the mean
_JOLT = 0.3  # standard deviations of an action
_JOLT_STEPS = 16


class Probe:
    """The median forecast of some models on a `sample`, and how far they stray from it."""

    def __init__(self, sample: Sample, models: Sequence[Steered]) -> None:
        self._sample = sample
        forecasts = [Objective(model, sample).forecasts() for model in models]
        self._consensus = torch.stack(forecasts).quantile(0.5, 0)
        objective = Objective(models[0], sample, self._consensus)
        squares = torch.stack([objective.errors(each)[1] for each in forecasts])
        self._disagreement = squares.quantile(0.5, 0)

    def guide(self, model: Steered) -> Objective:
        """Return the loss that draws a model to the median, as far as the others agree on that."""
        return Objective(model, self._sample, self._consensus, self._disagreement)

    def distance(self, model: Steered) -> float:
        """Return how far a model is from the median forecast, in the data's standard deviations."""
        return self.guide(model).root_mean_square()


def unfamiliar(sampler: Sampler, horizon: int, model: Steered, rng: np.random.Generator) -> Sample:
    """Return stretches with inputs within and past the trained range, whose free runs count.

    A driven model starts from real histories, and gets the real actions of other times. Half of the
    runs have those a fifth larger, and half have random steps added. Any other model gets
    histories that are a fifth larger.
    """
    sample = sampler.draw(horizon, _STEPS, rng)
    batch, data = sample.batch, sampler.data
    is_free = functional.pad(~sample.shown[:, :-1, 0], (1, 0))
    if data.flat_actions is None:
        history, targets = (
            _enlarged(each, data.flat_observations) for each in (batch.history, batch.targets)
        )
        batch = batch._replace(history=history, targets=targets)
    else:
        others = batch.actions.roll(len(is_free) // 2 + 1, 0)
        if any(model.actions.real_parts()) and model.actions.real_entries().all():
            others = _jolted(_enlarged(others, data.flat_actions), data.flat_actions, rng)
        actions = batch.actions.to(others.dtype).clone()
        actions[is_free] = others[is_free]
        batch = batch._replace(actions=actions)
    return sample._replace(batch=batch, counted=sample.settled & ~sample.shown[..., 0])


def _enlarged(values: Tensor, training: Tensor) -> Tensor:
    """Move every other row of `values` away from the mean."""
    mean = training.double().nanmean(0)
    values = values.double().clone()
    values[::2] = mean + _BEYOND * (values[::2] - mean)
    return values


def _jolted(actions: Tensor, training: Tensor, rng: np.random.Generator) -> Tensor:
    """Add random steps to the second half of the rows, since a controller chose the real ones."""
    jolts = torch.from_numpy(rng.normal(size=actions.shape))
    jolts = jolts[:, torch.arange(actions.shape[1]) // _JOLT_STEPS]
    jolts[: len(jolts) // 2] = 0
    return actions + _JOLT * training.double().std(0) * jolts
