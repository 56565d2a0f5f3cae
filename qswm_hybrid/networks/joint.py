"""The codec of a `Dict` or a `Tuple` space, which hands each part of a packed vector to that part's
own codec.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import cast

import torch
from torch import Tensor, nn
from torch.distributions import Distribution

from qswm_hybrid.data.spaces import Part
from qswm_hybrid.networks.codecs import Codec
from qswm_hybrid.networks.reals import Reals


def _side_by_side(values: Iterable[Tensor]) -> Tensor:
    """The values of each part, (batch, time, ...), as packed vectors."""
    return torch.cat(
        [each.reshape(*each.shape[:2], each.shape[2:].numel()).double() for each in values], -1
    )


class Product(Distribution):
    """Independent `factors`, one for each part, as one distribution over the elements of packed
    vectors.
    """

    def __init__(self, parts: Sequence[Part], factors: Sequence[Distribution]) -> None:
        self.parts = parts
        self.factors = factors
        super().__init__(
            torch.Size([*factors[0].batch_shape[:2], parts[-1].columns.stop]), validate_args=False
        )

    @property
    def mean(self) -> Tensor:
        """NaN for a category, which has no mean."""
        return _side_by_side(factor.mean for factor in self.factors)

    def log_prob(self, value: Tensor) -> Tensor:
        pairs = zip(self.parts, self.factors, strict=True)
        return _side_by_side(factor.log_prob(part.of(value)) for part, factor in pairs)


class Joint(Codec):
    """The encodings of the parts side by side. Given the state, the parts are independent."""

    def __init__(self, parts: Sequence[Part], codecs: Sequence[Codec]) -> None:
        super().__init__()
        self.parts = parts
        self.codecs = cast(Sequence[Codec], nn.ModuleList(codecs))
        self.shape = (sum(codec.elements for codec in codecs),)
        self.size = sum(codec.size for codec in codecs)
        self.horizon = max(codec.horizon for codec in codecs)

    def real_parts(self) -> Iterator[tuple[slice, Reals]]:
        first = 0
        for codec in self.codecs:
            if isinstance(codec, Reals):
                yield slice(first, first + codec.size), codec
            first += codec.size

    def _values(self, packed: Tensor) -> Iterator[tuple[Codec, Tensor]]:
        return zip(self.codecs, (part.of(packed) for part in self.parts), strict=True)

    def _encodings(self, encoded: Tensor) -> Iterator[tuple[Codec, Tensor]]:
        return zip(
            self.codecs, encoded.split([codec.size for codec in self.codecs], -1), strict=True
        )

    @property
    def spread(self) -> Tensor:
        """It is 0 for a symbol."""
        spreads = [
            torch.zeros(codec.shape) if codec.spread is None else codec.spread
            for codec in self.codecs
        ]
        return torch.cat([spread.flatten().double().cpu() for spread in spreads])

    def calibrate(self, values: Tensor) -> None:
        for codec, own in self._values(values):
            codec.calibrate(own)

    def widen(self, values: Tensor) -> None:
        for codec, own in self._values(values):
            codec.widen(own)

    def cover(self, values: Tensor) -> None:
        for codec, own in self._values(values):
            codec.cover(own)

    def constants(self) -> dict[int, float]:
        return {
            part.columns.start + index: value
            for part, codec in zip(self.parts, self.codecs, strict=True)
            for index, value in codec.constants().items()
        }

    def unmet(self) -> dict[int, list[int]]:
        return {
            part.columns.start + index: labels
            for part, codec in zip(self.parts, self.codecs, strict=True)
            for index, labels in codec.unmet().items()
        }

    def entries(self, flags: Tensor) -> Tensor:
        pairs = zip(self.parts, self.codecs, strict=True)
        return torch.cat([codec.entries(flags[..., part.columns]) for part, codec in pairs], -1)

    def encode(self, values: Tensor, dtype: torch.dtype) -> Tensor:
        return torch.cat([codec.encode(own, dtype) for codec, own in self._values(values)], -1)

    def feedback(self, outputs: Tensor) -> Tensor:
        return torch.cat([codec.feedback(own) for codec, own in self._encodings(outputs)], -1)

    def errors(self, outputs: Tensor, targets: Tensor) -> Tensor:
        pairs = zip(self.parts, self._encodings(outputs), strict=True)
        return torch.cat([codec.errors(own, part.of(targets)) for part, (codec, own) in pairs], -1)

    def track(self, errors: Tensor, counted: Tensor, ahead: Tensor) -> None:
        for part, codec in zip(self.parts, self.codecs, strict=True):
            codec.track(errors[..., part.columns], counted[..., part.columns], ahead)

    def outputs_for(self, guess: Tensor, doubt: Tensor) -> Tensor:
        pairs = zip(self._encodings(guess), self._encodings(doubt), strict=True)
        return torch.cat(
            [codec.outputs_for(own, own_doubt) for (codec, own), (_, own_doubt) in pairs], -1
        )

    def distribution(self, outputs: Tensor, ahead: Tensor | None = None) -> Product:
        return Product(
            self.parts, [codec.distribution(own, ahead) for codec, own in self._encodings(outputs)]
        )

    def forecast(self, outputs: Tensor, ahead: Tensor, situations: Tensor) -> Product:
        return Product(
            self.parts,
            [codec.forecast(own, ahead, situations) for codec, own in self._encodings(outputs)],
        )

    def drawn(self, outputs: Tensor, noise: Tensor, ahead: Tensor, situations: Tensor) -> Tensor:
        pairs = zip(self._encodings(outputs), self._encodings(noise), strict=True)
        return torch.cat(
            [codec.drawn(own, moved, ahead, situations) for (codec, own), (_, moved) in pairs], -1
        )

    def blurred(self, distribution: Distribution, doubt: Tensor) -> Product:
        doubts = self._encodings(doubt.expand(-1, -1, self.size))
        pairs = zip(doubts, cast(Product, distribution).factors, strict=True)
        return Product(self.parts, [codec.blurred(factor, own) for (codec, own), factor in pairs])

    def index(self, values: Tensor) -> Tensor:
        return _side_by_side(codec.index(own) for codec, own in self._values(values))

    def point(self, distribution: Distribution) -> Tensor:
        pairs = zip(self.codecs, cast(Product, distribution).factors, strict=True)
        return _side_by_side(codec.point(factor) for codec, factor in pairs)

    def quantile(self, distribution: Distribution, level: Tensor) -> Tensor:
        pairs = zip(self.codecs, cast(Product, distribution).factors, strict=True)
        return _side_by_side(codec.quantile(factor, level) for codec, factor in pairs)

    def perturbation(self, uniform: Tensor, ahead: Tensor) -> Tensor:
        return torch.cat(
            [codec.perturbation(own, ahead) for codec, own in self._encodings(uniform)], -1
        )
