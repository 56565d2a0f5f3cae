"""The loss of a steered model on some stretches, with its gradient and its curvature."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from qswm_hybrid.data import Batch, Trajectories, Windows
from qswm_hybrid.data.windows import Stretches
from qswm_hybrid.dynamics.belief import Belief, Origin
from qswm_hybrid.dynamics.loop import Loop
from qswm_hybrid.dynamics.steering import Steered, on_a_register
from qswm_hybrid.kernels.compiled.codes import LANES
from qswm_hybrid.kernels.jacobian import jacobian
from qswm_hybrid.training.loop import trainable

_BAND = 4  # the ratio of the longest distance ahead in a band to that in the band before
_BANDS = 12
_OBSERVED = 64  # steps at most, after the warm-up and before the free run
_PREDICTABLE = 0.5  # the mean squared error, in the data's variance, up to which a forecast counts
_NEXT_STEP = 0.75  # the share of the next step in the loss of a series without actions
_FEWEST_SEEN = 8


def error_of(loss: float) -> float:
    """Return the root mean square error that a loss stands for."""
    return math.exp(loss / 2)


def _band_of(unseen: np.ndarray) -> np.ndarray:
    """Return the band of a forecast that follows so many steps without an observation."""
    return np.ceil(np.log(unseen + 1) / np.log(_BAND) - 1e-9).astype(int)


class Sample(NamedTuple):
    """Some stretches from their first observation on, and which errors count, in which band."""

    batch: Batch
    shown: Tensor
    counted: Tensor
    bands: Tensor

    @property
    def settled(self) -> Tensor:
        """The errors that count, and whose forecast had a whole warm-up."""
        return self.counted & (self.bands < _BANDS)


@dataclass(frozen=True)
class Sampler:
    """Draws stretches that are observed up to a random step, and forecast from there.

    Attributes:
        warm_up: the observations before the first error that counts.
        rows: which rows of the data count as targets, or None for all. The others are observed.
    """

    data: Trajectories
    warm_up: int
    rows: np.ndarray | None = None

    def draw(self, horizon: int, steps: int, rng: np.random.Generator) -> Sample:
        """Return about so many `steps` in all, with forecasts of at least `horizon` steps."""
        is_driven = self.data.action_space is not None
        observed = min(_OBSERVED, max(16, horizon // 4)) if is_driven else _OBSERVED
        length = min(self.warm_up + observed + horizon, int(self.data.lengths.max()))
        windows = Stretches(self.data, 1, length - 1)
        wanted = np.ones(len(self.data.flat_observations), bool) if self.rows is None else self.rows
        before = np.concatenate([[0], wanted.cumsum()])
        starts, ends = windows.starts.numpy(), (windows.starts + windows.futures + 1).numpy()
        useful = np.flatnonzero(before[ends] > before[np.minimum(starts + self.warm_up, ends)])
        count = LANES * max(1, round(steps / length / LANES))
        # The first and the last rows lie in few stretches, so those are drawn more often.
        spread = (np.arange(count) + rng.random(count)) / count * (len(useful) + length // 2)
        ranks = self._ranks(starts[useful])
        places = np.searchsorted(ranks, spread - length // 4, side="right")
        chosen = useful[places.clip(0, len(useful) - 1)]
        batch = Windows.__getitem__(windows, torch.from_numpy(chosen))
        times = np.arange(1, batch.mask.shape[1] + 1)
        first = np.full(count, self.warm_up)
        room = max(0, length - self.warm_up) // 2
        if is_driven:
            cuts = first + rng.integers(min(observed, room) + 1, size=count) * (
                rng.random(count) > 0.25
            )
            # Some free runs start from as few observations as a user may give.
            hasty = np.arange(count) % 8 == rng.integers(8)
            first[hasty] = cuts[hasty] = min(self.warm_up, _FEWEST_SEEN)
        else:
            cuts = np.full(count, length - min(horizon, room))
            # The end of the warm-up counts too, in a band of its own.
            first[:] = min(self.warm_up, max(_FEWEST_SEEN, self.warm_up - 2 * _FEWEST_SEEN))
        ahead = np.maximum(times - cuts[:, None], 0)
        bands = _band_of(ahead)
        is_early = (first < self.warm_up)[:, None] if is_driven else times < self.warm_up
        bands += _BANDS * is_early
        rows = np.minimum(starts[chosen, None] + times, len(wanted) - 1)
        counted = torch.from_numpy((times >= first[:, None]) & wanted[rows]) & batch.mask
        shown = torch.from_numpy(times < cuts[:, None])[..., None]
        return Sample(batch, shown, counted, torch.from_numpy(bands))

    def _ranks(self, starts: np.ndarray) -> np.ndarray:
        """Count up the stretches with these starts, so that each episode weighs as its rows do.

        A short episode has only one stretch, and would hardly ever be drawn.
        """
        episodes = np.searchsorted(self.data.offsets.numpy(), starts, side="right") - 1
        weights = self.data.lengths.numpy()[episodes] / np.bincount(episodes)[episodes]
        return (weights / weights.mean()).cumsum()


class Objective:
    """The mean logarithm of the mean squared error of each element, in each band of distances.

    That is the likelihood of errors whose variance depends on the distance. So the next step counts
    as much as a free run, however small its errors are, and chaos can't drown out the rest.

    Args:
        model: whose present weights are scored.
        sample: the stretches.
        aim: encoded targets that take the place of the data's.
        floor: what is added to each mean square.
    """

    def __init__(
        self, model: Steered, sample: Sample, aim: Tensor | None = None, floor: Tensor | float = 0.0
    ) -> None:
        self.model = model
        batch = sample.batch.to(model.weight.device)
        codec = model.observations
        shown = sample.shown.to(model.weight.device)
        with torch.no_grad():
            self._belief, self._inputs, _ = model.stretch(batch, shown)
        targets = model.knowable(batch._replace(shown=shown))
        self._targets = codec.encode(targets, model.weight.dtype) if aim is None else aim
        varies = codec.feedback(torch.ones_like(self._targets[0, 0])) > 0
        self._counted = codec.present(targets) & varies & sample.counted.to(shown.device)[..., None]
        self._bands = sample.bands.to(shown.device)
        self._counts = self._by_band(self._counted.double())
        shares = self._counts.clone()
        if model.actions.size == 0 and shares[1:].any():  # the far future is mostly chance
            shares[1:] *= (1 / _NEXT_STEP - 1) * shares[0].sum().clamp(min=1) / shares[1:].sum()
        self._shares = shares / shares.sum().clamp(min=1e-9)
        self._floor = floor
        self._latest: dict[Origin, Tensor] = {}

    def _by_band(self, values: Tensor) -> Tensor:
        totals = values.new_zeros(2 * _BANDS, values.shape[-1])
        return totals.index_add_(0, self._bands.flatten(), values.flatten(0, 1))

    def _outputs(self, model: Steered, belief: Belief) -> Tensor:
        return Loop(model, belief, ("outputs",)).filter(*self._inputs).kept["outputs"]

    @torch.no_grad()
    def forecasts(self) -> Tensor:
        """Return the encoded forecast of each step, which is finite even if the model runs away.

        The backend runs again only once the weights have changed.
        """
        if (weights := Origin.of(self.model)) not in self._latest:
            outputs = self._outputs(self.model, self._belief)
            self._latest = {weights: outputs.nan_to_num(1e6).clamp(-1e6, 1e6)}
        return self._latest[weights]

    def errors(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """Return the errors that count, and their mean square in each band."""
        errors = (outputs.detach() - self._targets).where(self._counted, 0)
        squares = self._by_band(errors.double().square()) / self._counts.clamp(min=1)
        return errors, (squares + self._floor).nan_to_num(1e12).clamp(1e-11, 1e12)

    def root_mean_square(self) -> float:
        """Return the size of the errors that count, whatever their band."""
        errors = self.errors(self.forecasts())[0]
        return float((errors.square().sum() / self._counts.sum().clamp(min=1)).sqrt())

    def loss(self) -> float:
        """Return the loss at the model's present weights."""
        return float((self._shares * self.errors(self.forecasts())[1].log()).sum())

    def by_distance(self) -> Tensor:
        """Return the mean squared errors at 1, 2, 3... steps ahead, or NaN where there are none."""
        squares = self.errors(self.forecasts())[1].where(self._counts > 0, torch.nan)
        return squares[_band_of(np.arange(_OBSERVED))]

    def reach(self) -> int:
        """Return the steps ahead for which the model's forecasts are worth something."""
        squares = self.errors(self.forecasts())[1][:_BANDS].mean(1)
        bands = int((squares < _PREDICTABLE).cumprod(0).sum())
        return _BAND ** (bands - 1) if bands else 0

    def quadratic(self) -> tuple[float, np.ndarray, np.ndarray]:
        """Return the loss, its gradient, and Gauss and Newton's estimate of its curvature.

        The errors are the backend's. Their derivatives take it to hold x exactly, which is several
        times faster.
        """
        with torch.enable_grad():
            rows = jacobian(
                self._outputs(*on_a_register(self.model, self._belief)), trainable(self.model)
            )
        errors, squares = self.errors(self.forecasts())
        rows = rows.float()  # a curvature needs no more, and this halves the time of its product
        precisions = 2 * self._shares / (self._counts.clamp(min=1) * squares)
        scales = precisions.sqrt().to(rows)[self._bands] * self._counted
        rows = rows.mul_(scales[..., None]).flatten(0, 2)
        gradient = (errors.float() * scales).flatten() @ rows
        matrix = rows.cpu().numpy()
        with np.errstate(over="ignore", invalid="ignore"):  # a runaway model is stopped later
            return self.loss(), gradient.double().cpu().numpy(), (matrix.T @ matrix).astype(float)
