"""The codec of real values."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.distributions import Distribution, Normal
from torch.nn import functional

from qswm_hybrid.networks.codecs import NEVER_SEEN, Codec, counted_ahead
from qswm_hybrid.networks.layers import require_weights
from qswm_hybrid.networks.mixtures import Mixture
from qswm_hybrid.networks.spread import Layers, Measured, Spread
from qswm_hybrid.support.errors import QSWMError

_MARGIN = 0.1  # of the trained range, by which an input may pass it without doubt
_LOWEST_LEVEL = 0.02  # of the mean


def _beyond_rounding(spread: Tensor, mean: Tensor) -> Tensor:
    """The spread, or 0 where rounding of the mean could explain it."""
    if not spread.isfinite().all():
        raise QSWMError(
            "Some values are too large to square in double precision. Give them in a larger unit."
        )
    return torch.where(spread > 64 * torch.finfo(torch.float64).eps * mean.abs(), spread, 0)


class Reals(Codec, Measured):
    """Independent real values, standardised.

    The head gives the means and learns them by squared error, so a model can't lower its loss by
    giving up on hard steps. An element that never varied in training has a spread of 0: it enters
    as 0, and its forecast is the constant.

    Attributes:
        variance: (steps, size), of the errors at each distance ahead. It is a running mean while
            the model trains.
        growth: (1, size), the power of the distance by which that goes on growing; or (0, size)
            until it is measured.
        level_power: (1, size), the power of the level to which errors are proportional; or (0,
            size).
        trained_range: (2, size), the least and the greatest encoded value in training; or (0,
            size).
        unsettled: (lengths, steps, size), the further error of forecasts from the model's
            `short_histories`; or (0, 0, size) for a model that needs no warm-up.
        errors_by_state: what turns a Gaussian of that variance into a mixture that depends on the
            situation.
    """

    scaling: Tensor
    variance: Tensor
    growth: Tensor
    level_power: Tensor
    trained_range: Tensor
    unsettled: Tensor
    measured = ("variance", "growth", "level_power", "trained_range", "unsettled")
    heeds_constants = False

    def __init__(self, shape: tuple[int, ...], horizon: int = 1) -> None:
        super().__init__()
        self.shape, self.size = shape, math.prod(shape)
        require_weights(horizon, self.size)
        # The mean and the spread are kept as the bits of doubles, which model.float() leaves alone:
        # a signal that rides on a large offset would not survive single precision.
        unit = torch.stack([torch.zeros(self.size), torch.ones(self.size)]).double()
        self.register_buffer("scaling", unit.view(torch.int64) if self.size else unit.long())
        self.horizon = horizon
        self.register_buffer("variance", torch.ones(horizon, self.size))
        for name in self.measured[1:-1]:
            self.register_buffer(name, torch.zeros(0, self.size))
        self.register_buffer("unsettled", torch.zeros(0, 0, self.size))
        self.errors_by_state = Spread()

    def real_parts(self) -> Iterator[tuple[slice, "Reals"]]:
        yield slice(0, self.size), self

    def expect(self, variance: Tensor, growth: Tensor, layers: Layers | None = None) -> None:
        """Take errors as they were measured."""
        self.variance = variance
        self.growth = growth
        self.errors_by_state.become(layers)

    @property
    def moments(self) -> Tensor:
        """The mean and the standard deviation of the training values, of shape (2, size)."""
        return self.scaling.view(torch.float64) if self.size else self.scaling.double()

    @property
    def spread(self) -> Tensor | None:
        return self.moments[1].reshape(self.shape)

    @property
    def _unit(self) -> Tensor:
        """What an encoding of 1 stands for. Where it is 0, the element is left out."""
        spread = self.moments[1]
        return torch.threshold(spread, 0, 1) if self.heeds_constants else spread

    def calibrate(self, values: Tensor) -> None:
        rows = values.reshape(-1, self.size).double()
        mean = rows.nanmean(0)
        spread = (rows - mean).square().nanmean(0).sqrt()
        self.moments.copy_(torch.stack([mean, _beyond_rounding(spread, mean)]))

    def widen(self, values: Tensor) -> None:
        mean, spread = self.moments
        if not spread.all():
            found = _beyond_rounding(self._distance(values, mean), mean)
            spread.copy_(torch.where(spread > 0, spread, found))

    def cover(self, values: Tensor) -> None:
        """Extend `trained_range` to these values."""
        encoded = self.encode(values[None].to(self.variance.device), self.variance.dtype)[0]
        self.trained_range = torch.stack([*torch.cat([encoded, self.trained_range]).aminmax(dim=0)])

    def excess(self, encoded: Tensor) -> Tensor:
        """Return how far the furthest entry of each row lies outside the range, beyond a margin."""
        if not self.trained_range.numel():
            return encoded.new_zeros(encoded.shape[:-1])
        low, high = self.trained_range
        outside = torch.maximum(low - encoded, encoded - high) - _MARGIN * (high - low)
        return outside.amax(-1).clamp(min=0)

    def level(self, outputs: Tensor, power: Tensor | None = None) -> Tensor:
        """Return the factor by which the level of each forecast scales its error."""
        power = self.level_power if power is None else power
        if not power.numel():
            return torch.ones_like(outputs)
        mean, spread = self.moments.to(outputs)
        relative = (1 + outputs * spread / mean.where(mean != 0, 1)).abs()
        return relative.clamp(min=_LOWEST_LEVEL) ** power[0]

    def blurred(self, distribution: Distribution, doubt: Tensor) -> Distribution:
        extra = self._elements(doubt * self.moments[1])
        mixture = Mixture.of(distribution)
        scales = mixture.scales.hypot(extra[..., None])
        return Mixture(mixture.loc, mixture.weights, mixture.offsets, scales)

    def _distance(self, values: Tensor, mean: Tensor) -> Tensor:
        """The root mean square of each element's distance from its mean, or 0 if the values have
        none of it.
        """
        distance = (values.reshape(-1, self.size).to(mean) - mean).square().nanmean(0).sqrt()
        return torch.where(distance.isnan(), 0, distance)

    def constants(self) -> dict[int, float]:
        mean, spread = self.moments.tolist()
        return {index: mean[index] for index in range(self.size) if not spread[index]}

    def encode(self, values: Tensor, dtype: torch.dtype) -> Tensor:
        mean, spread = self.moments.unbind()
        # An element that never varied is left out by a division by infinity.
        divisor = torch.threshold(spread, 0, 1 if self.heeds_constants else math.inf)
        standardised = (self._rows(values).double() - mean) / divisor
        return standardised.nan_to_num(0, 0, 0).to(dtype)

    def feedback(self, outputs: Tensor) -> Tensor:
        return outputs * (self._unit > 0).to(outputs.dtype)

    def errors(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return functional.mse_loss(outputs, self.encode(targets, outputs.dtype), reduction="none")

    def track(self, errors: Tensor, counted: Tensor, ahead: Tensor) -> None:
        if self.errors_by_state.layers is not None:  # the states that it knew are changing
            self.errors_by_state.become(None)
        places = ahead.clamp(max=len(self.variance) - 1).flatten()
        variance = self.variance
        terms = torch.stack([errors, counted.to(errors.dtype)]).flatten(1, 2)
        sums = variance.new_zeros(2, *variance.shape).scatter_add_(
            1, places[:, None].expand_as(terms), terms
        )
        totals, counts = sums.unbind()
        variance.lerp_(torch.where(counts > 0, totals / counts, variance), 0.05)

    def outputs_for(self, guess: Tensor, doubt: Tensor) -> Tensor:
        return guess

    def distribution(self, outputs: Tensor, ahead: Tensor | None = None) -> Normal:
        mean, spread = self.moments
        narrowest = 1e-6 * torch.where(mean == 0, 1, mean.abs())  # a density needs some width
        deviation = self.deviation(counted_ahead(outputs, ahead)) * self.level(outputs)
        deviation = torch.where(spread > 0, deviation * spread, narrowest)
        return Normal(
            self._elements(outputs * self._unit + mean),
            self._elements(deviation),
            validate_args=False,
        )

    def forecast(self, outputs: Tensor, ahead: Tensor, situations: Tensor) -> Distribution:
        usual = self.distribution(outputs, ahead)
        if (layers := self.errors_by_state.layers) is None:
            return usual
        shape = layers.mixture(situations)
        weights, offsets, scales = (
            self._elements(each.double()) for each in (shape.weights, shape.offsets, shape.scales)
        )
        return Mixture(
            usual.loc, weights, offsets * usual.scale[..., None], scales * usual.scale[..., None]
        )

    def drawn(self, outputs: Tensor, noise: Tensor, ahead: Tensor, situations: Tensor) -> Tensor:
        if (layers := self.errors_by_state.layers) is None:
            return outputs + noise * self.level(outputs)
        deviation = self.deviation(ahead)
        uniform = torch.special.ndtr((noise / deviation).double())
        deviation = deviation * self.level(outputs)
        return outputs + deviation * layers.mixture(situations).drawn(uniform).to(outputs.dtype)

    def point(self, distribution: Distribution) -> Tensor:
        return distribution.mean

    def quantile(self, distribution: Distribution, level: Tensor) -> Tensor:
        return distribution.icdf(level)

    def deviation(self, ahead: Tensor) -> Tensor:
        """The usual size of a standardised error at these distances, with a last axis for the
        elements.
        """
        return self.deviation_of_each(ahead[..., None])

    def deviation_of_each(self, ahead: Tensor) -> Tensor:
        """Return the `deviation` where the last axis of `ahead` has each element's own distance."""
        elements = torch.arange(self.size, device=ahead.device)
        variance = self.variance[ahead.clamp(max=len(self.variance) - 1), elements]
        if len(self.growth):
            beyond = ((ahead + 1) / len(self.variance)).clamp(min=1)
            variance = variance * beyond ** self.growth[0]
        variance = torch.where(ahead >= NEVER_SEEN, self.variance.amax(0), variance)
        return variance.clamp(min=1e-12).sqrt()

    def perturbation(self, uniform: Tensor, ahead: Tensor) -> Tensor:
        return torch.special.ndtri(uniform) * self.deviation(ahead)
