"""What every codec does: values to network inputs, and network outputs to distributions over
values.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributions import Distribution, Normal

from qswm_hybrid.data.sites import from_sites

# The steps ahead of a forecast that rests on no value at all. It gets the widest variance.
NEVER_SEEN = 2**40


class Codec(nn.Module, ABC):
    """Translates values of shape (batch, time, *shape) to and from numbers of shape (batch, time,
    size).

    NaN is a missing value, in any space. `ahead`, of shape (batch, time), counts the steps that a
    forecast has gone without an observation, from 0; left out, it counts along the time axis.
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
        """The standard deviation of each element in training, if the codec scales by it."""
        return None

    def real_parts(self) -> Iterator[tuple[slice, Any]]:
        """The entries of an encoding that are standardised real values, with their `Reals`."""
        return iter(())

    def real_entries(self) -> Tensor:
        """For each entry of an encoding, whether it is a real value rather than an indicator of a
        symbol.
        """
        real = torch.zeros(self.size, dtype=torch.bool)
        for entries, _ in self.real_parts():
            real[entries] = True
        return real

    def calibrate(self, values: Tensor) -> None:
        """Take any scaling from the training values, of shape (steps, *shape)."""

    def widen(self, values: Tensor) -> None:
        """Heed from now on each element that varies in these training values, though it never had
        before.
        """

    def cover(self, values: Tensor) -> None:
        """Record the range of these training values, where they are real."""

    def heed_constants(self) -> None:
        """Pass on the real values that never varied in training, in their own units."""
        for _, codec in self.real_parts():
            codec.heeds_constants = True

    def constants(self) -> dict[int, float]:
        """The value of each element that never varied and so is left out, by its flat index."""
        return {}

    def unmet(self) -> dict[int, list[int]]:
        """The labels that training never met, by the flat index of each element that has some."""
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
        """The loss of each element, (batch, time, elements).

        It is finite where a target is missing.
        """

    def loss(
        self, outputs: Tensor, targets: Tensor, mask: Tensor, ahead: Tensor | None = None
    ) -> Tensor:
        """The mean loss of the elements that are present in the unmasked steps."""
        counted = self.present(targets) & mask[..., None]
        errors = torch.where(counted, self.errors(outputs, targets), 0)
        # torch.func lets a function change nothing
        pure = torch._C._are_functorch_transforms_active()
        if self.training and torch.is_grad_enabled() and not pure:
            self.track(errors.detach(), counted, counted_ahead(outputs, ahead))
        return errors.sum() / counted.count_nonzero().clamp(min=1)

    def track(self, errors: Tensor, counted: Tensor, ahead: Tensor) -> None:
        """Learn from a training batch's errors how far off forecasts tend to be."""

    def expect_errors(self, squares: Tensor) -> None:
        """Give every forecast these mean squared errors, one for each entry of an encoding."""
        for entries, codec in self.real_parts():
            codec.variance[:] = squares[..., entries]

    @abstractmethod
    def outputs_for(self, guess: Tensor, doubt: Tensor) -> Tensor:
        """The head's outputs that say `guess`, a mean of encodings whose bits are 0 and 1.

        A guess of symbols is hedged by the mean of `doubt`, which is how often each entry turns out
        otherwise.
        """

    @abstractmethod
    def distribution(self, outputs: Tensor, ahead: Tensor | None = None) -> Distribution:
        """What a head's outputs say of each element, in the data's own units, with categories
        counted from 0.
        """

    def forecast(self, outputs: Tensor, ahead: Tensor, situations: Tensor) -> Distribution:
        """`distribution`, with the same mean and the errors that are to be expected in these
        situations.
        """
        return self.distribution(outputs, ahead)

    def drawn(self, outputs: Tensor, noise: Tensor, ahead: Tensor, situations: Tensor) -> Tensor:
        """Outputs whose most likely value is a sample of the `forecast`, given some `noise`."""
        return outputs + noise

    def blurred(self, distribution: Distribution, doubt: Tensor) -> Distribution:
        """Add to each real value an error of `doubt`, (batch, time, 1 or size), in its spreads."""
        return distribution

    def index(self, values: Tensor) -> Tensor:
        """Values as `distribution` counts them, with 0 for those that are missing."""
        return values.double().nan_to_num()

    @abstractmethod
    def point(self, distribution: Distribution) -> Tensor:
        """The most likely values."""

    def quantile(self, distribution: Distribution, level: Tensor) -> Tensor:
        """The values that are not exceeded with probability `level`.

        Symbols have no order, and give `point`.
        """
        return self.point(distribution)

    def noise(self, ahead: Tensor, size: int, generator: torch.Generator | None) -> Tensor:
        """What to add to a head's outputs, so that their most likely value is a sample.

        It is alike on every device.
        """
        uniform = torch.rand((*ahead.shape, size), generator=generator, dtype=torch.float64)
        return self.perturbation(uniform.to(ahead.device), ahead)

    @abstractmethod
    def perturbation(self, uniform: Tensor, ahead: Tensor) -> Tensor:
        """`noise` from uniform numbers."""

    def _rows(self, values: Tensor) -> Tensor:
        return values[..., None] if values.ndim == 2 else values.flatten(2)

    def _elements(self, rows: Tensor) -> Tensor:
        return rows.reshape(*rows.shape[:2], *self.shape, *rows.shape[3:])


def counted_ahead(outputs: Tensor, ahead: Tensor | None) -> Tensor:
    """`ahead`, or where it is left out, the places along the time axis."""
    if ahead is None:
        return torch.arange(outputs.shape[1], device=outputs.device).expand(len(outputs), -1)
    return ahead


def over_lattice(distribution: Distribution, lattice: tuple[int, ...]) -> Distribution:
    """A codec's distribution of sites, (batch * sites, time, ...), as one of (batch, time,
    *lattice, ...).
    """
    if not lattice:
        return distribution
    names = ("loc", "scale") if isinstance(distribution, Normal) else ("logits",)
    parameters: dict[str, Any] = {
        name: from_sites(getattr(distribution, name), lattice) for name in names
    }
    return type(distribution)(**parameters, validate_args=False)
