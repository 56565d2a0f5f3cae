"""States that hold the last observations as they are, for the rivals that forecast from lags."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from itertools import combinations_with_replacement

import torch
from torch import Tensor, nn
from torch.nn.functional import relu

from qswm_hybrid.backends.rows import TensorBackend
from qswm_hybrid.kernels import Table, linear, mix, products


class Guess(TensorBackend):
    """An encoded guess.

    It starts as `mean`, and an observation moves it a `share` of the way to itself.

    `memory` further numbers follow it in the state, for a subclass to keep what came before.
    """

    def __init__(self, mean: Tensor, share: float, memory: int = 0) -> None:
        super().__init__()
        self.mean = nn.Parameter(mean, requires_grad=False)
        self.share = share
        self.memory = memory
        self.feature_size = len(mean)

    def initial(self, batch: int) -> Tensor:
        return nn.functional.pad(self.mean, (0, self.memory)).expand(batch, -1)

    def observe(self, state: Tensor, evidence: Tensor) -> Tensor:
        size = self.feature_size
        guess = torch.lerp(state[:, :size], evidence[:, :size], self.share * evidence[:, size:])
        return torch.cat([guess, state[:, size:]], 1)

    def step(self, state: Tensor, action: Tensor) -> Tensor:
        return state

    def readout(self, state: Tensor) -> Tensor:
        return state[:, : self.feature_size]


class _Lagged(Guess):
    """A guess from a line of `lags` entries, each `width` wide and the latest first.

    A gap is filled by its own guess.

    The state ends in a flag for each entry, which is 1 once the episode has reached that far back.
    """

    def __init__(self, mean: Tensor, lags: int, width: int) -> None:
        super().__init__(mean, 1.0, lags * (width + 1))
        self.lags = lags
        self.width = width

    def step(self, state: Tensor, action: Tensor) -> Tensor:
        latest, line, known = state.split([self.feature_size, self.lags * self.width, self.lags], 1)
        line = torch.cat([self._entry(latest, action), line[:, : (self.lags - 1) * self.width]], 1)
        known = nn.functional.pad(known, (1, 0), value=1.0)[:, : self.lags]
        return torch.cat([self._next(latest, line, known), line, known], 1)

    @abstractmethod
    def _entry(self, latest: Tensor, action: Tensor) -> Tensor:
        """What the line keeps of an observation and the action that followed it."""

    @abstractmethod
    def _next(self, latest: Tensor, line: Tensor, known: Tensor) -> Tensor:
        """The guess at the next observation."""


class SeasonAgo(_Lagged):
    """The observation one `season` before the next, or the latest while the episode is shorter than
    that.
    """

    def __init__(self, mean: Tensor, season: int) -> None:
        super().__init__(mean, season, len(mean))

    def _entry(self, latest: Tensor, action: Tensor) -> Tensor:
        return latest

    def _next(self, latest: Tensor, line: Tensor, known: Tensor) -> Tensor:
        return torch.lerp(latest, line[:, -self.width :], known[:, -1:])


class FromFirst(Guess):
    """A guess at each of so many `steps` from an episode's first observation, and then the last.

    Args:
        forecast: from first observations (batch, size) to those guesses, (batch, steps * size).
    """

    def __init__(self, mean: Tensor, forecast: Callable[[Tensor], Tensor], steps: int) -> None:
        super().__init__(mean, 1.0, 1 + steps * len(mean))
        self.forecast = forecast

    def step(self, state: Tensor, action: Tensor) -> Tensor:
        size = self.feature_size
        latest, begun, coming = state.split([size, 1, self.memory - 1], 1)
        if not begun.all():
            coming = torch.lerp(self.forecast(latest), coming, begun)
        later = [coming[:, size:], coming[:, -size:]]
        return torch.cat([coming[:, :size], torch.ones_like(begun), *later], 1)


class Monomials:
    """All products of up to `degree` entries of a line. Those of a shorter line come first.

    Where there are products, each entry is first held between `low` and `high`, as a polynomial
    that is fed its own forecasts would run off to infinity.
    """

    def __init__(self, degree: int, low: Tensor, high: Tensor) -> None:
        self.degree = degree
        self.low = low
        self.high = high
        self.tables: list[Table] = []
        # A product is the places of its factors in a line that starts with a 1.
        shorter: list[tuple[int, ...]] = [(place,) for place in range(len(low) + 1)]
        for count in range(2, degree + 1):
            longer = sorted(combinations_with_replacement(range(len(low) + 1), count), key=max)
            places = {factors: place for place, factors in enumerate(shorter)}
            terms = [(at, places[each[:-1]], each[-1], 1.0) for at, each in enumerate(longer)]
            self.tables.append(Table(terms, len(terms)))
            shorter = longer

    def held(self, entries: Tensor) -> Tensor:
        """Clamp the first entries of a line, by operations that the kernels have."""
        low, high = self.low[: entries.shape[1]], self.high[: entries.shape[1]]
        return relu(entries - low) - relu(entries - high) + low

    def __call__(self, line: Tensor) -> Tensor:
        if not self.tables:
            return line
        result = factors = nn.functional.pad(self.held(line), (1, 0), value=1.0)
        for table in self.tables:
            result = products(result, factors, table)
        return result[:, 1:]


class Autoregression(_Lagged):
    """A linear function of the last observations and actions, or of their products: of several, the
    one with the most lags that are known.

    Args:
        mean: the guess before anything is seen.
        solutions: a matrix and a bias by the number of lags, from 1 upwards. They take the first
            of the `features`.
        features: those of the longest line.
        axes: (components, size), the directions of a large observation that are regressed; None for
            all of it.
        changes: whether the solutions give the change from the latest observation, rather than the
            next one.
    """

    def __init__(
        self,
        mean: Tensor,
        solutions: Mapping[int, tuple[Tensor, Tensor]],
        features: Monomials,
        axes: Tensor | None,
        changes: bool,
    ) -> None:
        lags = max(solutions)
        super().__init__(mean, lags, len(features.low) // lags)
        self.monomials = features
        self.axes = axes
        self.changes = changes
        matrices, biases = zip(*solutions.values(), strict=True)
        widest = matrices[-1].shape[1]
        padded = [nn.functional.pad(each, (0, widest - each.shape[1])) for each in matrices]
        self.matrix = torch.cat(padded)
        self.bias = torch.cat(biases)
        reached = torch.eye(self.lags, dtype=mean.dtype)[[order - 1 for order in solutions]]
        # this order is reached, the next not
        self.chooser = reached - nn.functional.pad(reached[1:], (0, 0, 0, 1))

    def _entry(self, latest: Tensor, action: Tensor) -> Tensor:
        return torch.cat([latest if self.axes is None else linear(latest, self.axes), action], 1)

    def _next(self, latest: Tensor, line: Tensor, known: Tensor) -> Tensor:
        forecasts = linear(self.monomials(line), self.matrix, self.bias)
        result = mix(forecasts, linear(known, self.chooser))
        result = result if self.axes is None else linear(result, self.axes.T)
        result = result + (latest if self.changes else self.mean)
        return result if self.monomials.degree == 1 else self.monomials.held(result)
