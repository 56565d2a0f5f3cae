"""One codec for each kind of space: values to network inputs, and network outputs to distributions over values."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import torch
from gymnasium.spaces import Box, MultiBinary, Space
from torch import Tensor, nn
from torch.distributions import Bernoulli, Categorical, Distribution, Normal
from torch.nn import functional

from qswm_hybrid.data.images import is_image
from qswm_hybrid.data.sites import from_sites
from qswm_hybrid.data.spaces import Composite, categories, parts, shape_of
from qswm_hybrid.kernels.stages import Largest
from qswm_hybrid.networks.layers import require_weights
from qswm_hybrid.networks.mixtures import Mixture
from qswm_hybrid.networks.spread import Layers, Measured, Spread
from qswm_hybrid.support.errors import QSWMError

# The steps ahead of a forecast that rests on no value at all. It gets the widest variance.
NEVER_SEEN = 2**40


class Codec(nn.Module, ABC):
    """Translates values of shape (batch, time, *shape) to and from numbers of shape (batch, time, size).

    NaN is a missing value, in any space. `ahead`, of shape (batch, time), counts the steps that a forecast has gone
    without an observation, from 0; left out, it counts along the time axis.
    """

    shape: tuple[int, ...]
    size: int
    horizon = 1  # the steps of a training rollout

    @property
    def elements(self) -> int:
        """The values in one observation, each of which may be missing."""
        return math.prod(self.shape)

    @property
    def spread(self) -> Tensor | None:
        """The standard deviation of each element in training, where the codec standardises by it."""
        return None

    def real_parts(self) -> Iterator[tuple[slice, "Reals"]]:
        """The entries of an encoding that are standardised real values, with their codecs."""
        return iter(())

    def calibrate(self, values: Tensor) -> None:
        """Take any scaling from the training values, of shape (steps, *shape)."""

    def widen(self, values: Tensor) -> None:
        """Heed from now on each element that varies in these training values, though it never had before."""

    def heed_constants(self) -> None:
        """Pass on the real values that never varied in training as they come, in their own units."""

    def constants(self) -> dict[int, float]:
        """The value of each element that is left out for never having varied, by its flat index."""
        return {}

    def present(self, values: Tensor) -> Tensor:
        """Which elements aren't missing, (batch, time, elements)."""
        return ~self._rows(values).isnan()

    def entries(self, flags: Tensor) -> Tensor:
        """A flag for each element, repeated for each entry of that element's encoding."""
        return flags

    @abstractmethod
    def encode(self, values: Tensor, dtype: torch.dtype) -> Tensor:
        """Values as network inputs of order one, with zeros for those that are missing."""

    @abstractmethod
    def feedback(self, outputs: Tensor) -> Tensor:
        """The encoding of the most likely value under a head's outputs."""

    @abstractmethod
    def errors(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """The loss of each element, (batch, time, elements). It is finite where a target is missing."""

    def loss(self, outputs: Tensor, targets: Tensor, mask: Tensor, ahead: Tensor | None = None) -> Tensor:
        """The mean loss of the elements that are present in the unmasked steps."""
        counted = self.present(targets) & mask[..., None]
        errors = torch.where(counted, self.errors(outputs, targets), 0)
        pure = torch._C._are_functorch_transforms_active()  # torch.func lets a function change nothing
        if self.training and torch.is_grad_enabled() and not pure:
            self.track(errors.detach(), counted, _counting(outputs, ahead))
        return errors.sum() / counted.count_nonzero().clamp(min=1)

    def track(self, errors: Tensor, counted: Tensor, ahead: Tensor) -> None:
        """Learn from a training batch's errors how far off forecasts tend to be."""

    def expect_errors(self, squares: Tensor) -> None:
        """Take these mean squared errors, one for each entry of an encoding, as those of every forecast."""

    @abstractmethod
    def outputs_for(self, guess: Tensor, doubt: Tensor) -> Tensor:
        """The head's outputs that say `guess`, a mean of encodings whose bits are 0 and 1.

        A guess of symbols is hedged by the mean of `doubt`, which is how often each entry turns out otherwise.
        """

    @abstractmethod
    def distribution(self, outputs: Tensor, ahead: Tensor | None = None) -> Distribution:
        """What a head's outputs say of each element, in the data's own units, with categories counted from 0."""

    def forecast(self, outputs: Tensor, ahead: Tensor, situations: Tensor) -> Distribution:
        """`distribution`, with the same mean and the errors that are to be expected in these situations."""
        return self.distribution(outputs, ahead)

    def drawn(self, outputs: Tensor, noise: Tensor, ahead: Tensor, situations: Tensor) -> Tensor:
        """Outputs whose most likely value is a sample of the `forecast`, given some `noise`."""
        return outputs + noise

    def index(self, values: Tensor) -> Tensor:
        """Values as `distribution` counts them, with 0 for those that are missing."""
        return values.double().nan_to_num()

    @abstractmethod
    def point(self, distribution: Distribution) -> Tensor:
        """The most likely values."""

    def quantile(self, distribution: Distribution, level: Tensor) -> Tensor:
        """The values that are not exceeded with probability `level`. Symbols have no order, and give `point`."""
        return self.point(distribution)

    def noise(self, ahead: Tensor, size: int, generator: torch.Generator | None) -> Tensor:
        """What to add to a head's outputs, so that their most likely value is a sample. It is alike on every device."""
        uniform = torch.rand((*ahead.shape, size), generator=generator, dtype=torch.float64)
        return self.perturbation(uniform.to(ahead.device), ahead)

    @abstractmethod
    def perturbation(self, uniform: Tensor, ahead: Tensor) -> Tensor:
        """`noise` from uniform numbers."""

    def _rows(self, values: Tensor) -> Tensor:
        return values.reshape(*values.shape[:2], values.shape[2:].numel())

    def _elements(self, rows: Tensor) -> Tensor:
        return rows.reshape(*rows.shape[:2], *self.shape, *rows.shape[3:])


def _counting(outputs: Tensor, ahead: Tensor | None) -> Tensor:
    if ahead is None:
        return torch.arange(outputs.shape[1], device=outputs.device).expand(len(outputs), -1)
    return ahead


def _hedged(guess: Tensor, doubt: Tensor) -> Tensor:
    share = doubt.mean().clamp(max=0.49)  # below a half, so that the guess stays the likeliest
    return (guess + share * (1 - 2 * guess)).clamp(1e-6, 1 - 1e-6)


def over_lattice(distribution: Distribution, lattice: tuple[int, ...]) -> Distribution:
    """A codec's distribution of sites, (batch * sites, time, ...), as one of (batch, time, *lattice, ...)."""
    if not lattice:
        return distribution
    names = ("loc", "scale") if isinstance(distribution, Normal) else ("logits",)
    parameters: dict[str, Any] = {name: from_sites(getattr(distribution, name), lattice) for name in names}
    return type(distribution)(**parameters, validate_args=False)


class Bits(Codec):
    """Independent Bernoulli variables. They enter as -1 and 1, or as 0 and 1 if not `centred`.

    A bit that training has met at only one level always enters at that level.
    """

    met: Tensor

    def __init__(self, shape: tuple[int, ...], centred: bool = True) -> None:
        super().__init__()
        self.shape, self.size, self.centred = shape, math.prod(shape), centred
        require_weights(self.size)
        self.register_buffer("met", torch.zeros(2, self.size, dtype=torch.bool))  # whether 0 has occurred, and 1

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        """Weights that come without a record of levels heed every bit."""
        super()._load_from_state_dict({f"{prefix}met": torch.ones_like(self.met)} | state_dict, prefix, *rest)

    def widen(self, values: Tensor) -> None:
        if not self.met.all():
            rows = values.reshape(-1, self.size)
            self.met |= torch.stack([(rows == 0).any(0), (rows == 1).any(0)]).to(self.met.device)

    def constants(self) -> dict[int, float]:
        zeros, ones = self.met.tolist()
        return {index: float(ones[index]) for index in range(self.size) if zeros[index] != ones[index]}

    def _levels(self, bits: Tensor) -> Tensor:
        zeros, ones = self.met
        free = (zeros == ones).to(bits.dtype)
        fixed = (ones > zeros).to(bits.dtype)
        return bits * (2 * free) + (2 * fixed - 1) if self.centred else bits * free + fixed

    def encode(self, values: Tensor, dtype: torch.dtype) -> Tensor:
        encoded = self._levels(self._rows(values).to(dtype))
        return torch.where(self.present(values), encoded, 0) if values.is_floating_point() else encoded

    def feedback(self, outputs: Tensor) -> Tensor:
        return self._levels((outputs > 0).to(outputs.dtype))

    def errors(self, outputs: Tensor, targets: Tensor) -> Tensor:
        bits = self._rows(targets).to(outputs.dtype).nan_to_num()
        return functional.binary_cross_entropy_with_logits(outputs, bits, reduction="none")

    def outputs_for(self, guess: Tensor, doubt: Tensor) -> Tensor:
        return _hedged(guess, doubt).logit()

    def distribution(self, outputs: Tensor, ahead: Tensor | None = None) -> Bernoulli:
        return Bernoulli(logits=self._elements(outputs).double(), validate_args=False)

    def point(self, distribution: Distribution) -> Tensor:
        return distribution.mean > 0.5

    def perturbation(self, uniform: Tensor, ahead: Tensor) -> Tensor:
        return uniform.logit()


class Categories(Codec):
    """Independent categorical variables, each one-hot in a row as wide as the largest needs."""

    start: Tensor
    unused: Tensor

    def __init__(self, space: Space) -> None:
        super().__init__()
        start, count = categories(space)
        self.shape, self.width = shape_of(space), int(count.max())
        self.size = count.numel() * self.width
        self.guessing = max(float(count.double().log().sum()), 1e-300)  # the nll of a uniform guess
        require_weights(self.size)
        self.register_buffer("start", start, persistent=False)
        self.register_buffer("unused", torch.arange(self.width) >= count.reshape(-1, 1), persistent=False)

    def _logits(self, outputs: Tensor) -> Tensor:
        return outputs.unflatten(-1, self.unused.shape).masked_fill(self.unused, -torch.inf)

    def _one_hot(self, indices: Tensor, dtype: torch.dtype) -> Tensor:
        return functional.one_hot(indices, self.width).flatten(-2).to(dtype)

    def index(self, values: Tensor) -> Tensor:
        return torch.where(values.isnan(), 0, values.long() - self.start)

    def entries(self, flags: Tensor) -> Tensor:
        return flags.repeat_interleave(self.width, -1)

    def encode(self, values: Tensor, dtype: torch.dtype) -> Tensor:
        encoded = self._one_hot(self._rows(self.index(values)), dtype)
        return encoded * self.entries(self.present(values)) if values.is_floating_point() else encoded

    def feedback(self, outputs: Tensor) -> Tensor:
        if self.unused.any():
            outputs = outputs + torch.where(self.unused, -torch.inf, 0).flatten().to(outputs.dtype)
        return Largest(self.width)(outputs)

    def errors(self, outputs: Tensor, targets: Tensor) -> Tensor:
        chosen = self._rows(self.index(targets)).unsqueeze(-1)
        return -self._logits(outputs).log_softmax(-1).gather(-1, chosen).squeeze(-1)

    def outputs_for(self, guess: Tensor, doubt: Tensor) -> Tensor:
        return _hedged(guess, doubt).log()

    def distribution(self, outputs: Tensor, ahead: Tensor | None = None) -> Categorical:
        return Categorical(logits=self._elements(self._logits(outputs)).double(), validate_args=False)

    def point(self, distribution: Distribution) -> Tensor:
        return distribution.mode + self.start

    def perturbation(self, uniform: Tensor, ahead: Tensor) -> Tensor:
        return -(-uniform.log()).log()


def beyond_rounding(spread: Tensor, mean: Tensor) -> Tensor:
    """The spread, or 0 where rounding of the mean could explain it."""
    if not spread.isfinite().all():
        raise QSWMError("Some values are too large to square in double precision. Give them in a larger unit.")
    return torch.where(spread > 64 * torch.finfo(torch.float64).eps * mean.abs(), spread, 0)


class Reals(Codec, Measured):
    """Independent real values, standardised.

    The head gives the means and learns them by squared error, so a model can't lower its loss by giving up on hard
    steps. An element that never varied in training has a spread of 0: it enters as 0, and its forecast is the constant.

    Attributes:
        variance: (steps, size), of the errors at each distance ahead. It is a running mean while the model trains.
        growth: (1, size), the power of the distance by which that goes on growing; or (0, size) until it is measured.
        errors_by_state: what turns a Gaussian of that variance into a mixture that depends on the situation.
    """

    scaling: Tensor
    variance: Tensor
    growth: Tensor
    measured = ("variance", "growth")
    _heeds_constants = False

    def __init__(self, shape: tuple[int, ...], horizon: int = 1) -> None:
        super().__init__()
        self.shape, self.size = shape, math.prod(shape)
        require_weights(horizon, self.size)
        # The mean and the spread are kept as the bits of doubles, which model.float() leaves alone: a signal that
        # rides on a large offset would not survive single precision.
        unit = torch.stack([torch.zeros(self.size), torch.ones(self.size)]).double()
        self.register_buffer("scaling", unit.view(torch.int64) if self.size else unit.long())
        self.horizon = horizon
        self.register_buffer("variance", torch.ones(horizon, self.size))
        self.register_buffer("growth", torch.zeros(0, self.size))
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
        return torch.where(spread > 0, spread, 1) if self._heeds_constants else spread

    def heed_constants(self) -> None:
        self._heeds_constants = True

    def calibrate(self, values: Tensor) -> None:
        rows = values.reshape(-1, self.size).double()
        mean = rows.nanmean(0)
        spread = (rows - mean).square().nanmean(0).sqrt()
        self.moments.copy_(torch.stack([mean, beyond_rounding(spread, mean)]))

    def widen(self, values: Tensor) -> None:
        mean, spread = self.moments
        if not spread.all():
            distance = (values.reshape(-1, self.size).to(mean) - mean).square().nanmean(0).sqrt()
            distance = torch.where(distance.isnan(), 0, distance)  # these values have none of that element
            spread.copy_(torch.where(spread > 0, spread, beyond_rounding(distance, mean)))

    def constants(self) -> dict[int, float]:
        mean, spread = self.moments.tolist()
        return {index: mean[index] for index in range(self.size) if not spread[index]}

    def encode(self, values: Tensor, dtype: torch.dtype) -> Tensor:
        mean, unit = self.moments.unbind()
        standardised = (self._rows(values).double() - mean) / (self._unit if self._heeds_constants else unit)
        return standardised.nan_to_num(0, 0, 0).to(dtype)  # what is left out has been divided by 0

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
        sums = variance.new_zeros(2, *variance.shape).scatter_add_(1, places[:, None].expand_as(terms), terms)
        totals, counts = sums.unbind()
        variance.lerp_(torch.where(counts > 0, totals / counts, variance), 0.05)

    def expect_errors(self, squares: Tensor) -> None:
        self.variance[:] = squares

    def outputs_for(self, guess: Tensor, doubt: Tensor) -> Tensor:
        return guess

    def distribution(self, outputs: Tensor, ahead: Tensor | None = None) -> Normal:
        mean, spread = self.moments
        narrowest = 1e-6 * torch.where(mean == 0, 1, mean.abs())  # a density needs some width
        deviation = torch.where(spread > 0, self.deviation(_counting(outputs, ahead)) * spread, narrowest)
        return Normal(self._elements(outputs * self._unit + mean), self._elements(deviation), validate_args=False)

    def forecast(self, outputs: Tensor, ahead: Tensor, situations: Tensor) -> Distribution:
        usual = self.distribution(outputs, ahead)
        if (layers := self.errors_by_state.layers) is None:
            return usual
        shape = layers.mixture(situations)
        weights, offsets, scales = (
            self._elements(each.double()) for each in (shape.weights, shape.offsets, shape.scales)
        )
        return Mixture(usual.loc, weights, offsets * usual.scale[..., None], scales * usual.scale[..., None])

    def drawn(self, outputs: Tensor, noise: Tensor, ahead: Tensor, situations: Tensor) -> Tensor:
        if (layers := self.errors_by_state.layers) is None:
            return outputs + noise
        deviation = self.deviation(ahead)
        uniform = torch.special.ndtr((noise / deviation).double())
        return outputs + deviation * layers.mixture(situations).drawn(uniform).to(outputs.dtype)

    def point(self, distribution: Distribution) -> Tensor:
        return distribution.mean

    def quantile(self, distribution: Distribution, level: Tensor) -> Tensor:
        return distribution.icdf(level)

    def deviation(self, ahead: Tensor) -> Tensor:
        """The usual size of a standardised error at these distances, with a last axis for the elements."""
        variance = self.variance[ahead.clamp(max=len(self.variance) - 1)]
        if len(self.growth):
            variance = variance * ((ahead[..., None] + 1) / len(self.variance)).clamp(min=1) ** self.growth[0]
        variance = torch.where(ahead[..., None] >= NEVER_SEEN, self.variance.amax(0), variance)
        return variance.clamp(min=1e-12).sqrt()

    def perturbation(self, uniform: Tensor, ahead: Tensor) -> Tensor:
        return torch.special.ndtri(uniform) * self.deviation(ahead)


def codec_for(space: Space | None, *, horizon: int = 1, centred: bool = True, images: bool = True) -> Codec:
    """The codec of a space. No space at all, as for a world without actions, has a codec of size 0.

    Without `images`, a grid of real values is taken for so many unlike measurements.
    """
    if space is None:
        return Reals((0,))
    if isinstance(space, Composite):
        from qswm_hybrid.networks.joint import Joint  # it is built on this module

        return Joint(parts(space), [codec_for(part.space, horizon=horizon, centred=centred) for part in parts(space)])
    if images and is_image(space):
        from qswm_hybrid.networks.pixels import Pixels  # it is built on this module

        return Pixels(shape_of(space), horizon)
    if isinstance(space, Box):
        return Reals(shape_of(space), horizon)
    return Bits(shape_of(space), centred) if isinstance(space, MultiBinary) else Categories(space)
