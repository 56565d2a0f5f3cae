"""The rival on symbols: a smoothed n-gram, as a world model that is scored as any other is."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import product
from typing import NamedTuple

import torch
from scipy import sparse
from torch import Tensor
from torch.nn.functional import binary_cross_entropy, pad

from qswm_hybrid.data import Trajectories
from qswm_hybrid.data.sites import count_axes, to_sites
from qswm_hybrid.data.spaces import has_reals
from qswm_hybrid.dynamics.lattice import neighbours
from qswm_hybrid.evaluation.lagged import Guess
from qswm_hybrid.evaluation.trivial import Guessing, Latest, UnsuitedError, validation_parts
from qswm_hybrid.support.errors import QSWMError

RADII = (0, 1, 2)
SMOOTHINGS = (0.001, 0.03, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0, 1000.0)
_LONGEST, _LONGEST_LOCAL = 16, 2  # steps of a context
_MOST_SYMBOLS = 2**20  # that are counted
_MOST_VALUES = 2**26  # of those symbols' indicators
_CHUNK = 2**18  # indicators that are held at once, and that validate
_GAIN = 1e-4  # nats an entry, which a larger context must gain


def _hashed(rows: Tensor, salt: int) -> Tensor:
    """Return a running hash along the last axis of some whole numbers, which a double can hold."""
    generator = torch.Generator().manual_seed(salt)
    weights = torch.randint(2**62, rows.shape[-1:], generator=generator)
    return ((rows.long() + 1) * (2 * weights + 1)).cumsum(-1) % 2**52


def _code(rows: Tensor, salt: int) -> Tensor:
    """Return one number for each row, (..., 1)."""
    return _hashed(pad(rows, (1, 0)), salt)[..., -1:].double()


class _Around(Latest):
    """Passes on a code of what each site sees: all sites within `radius`, on a periodic lattice."""

    radius = 0

    def evidence(self, recent: Tensor, lattice: torch.Size, coming: Tensor | None) -> Tensor:
        codes = _code(recent, salt=0).view(-1, lattice.numel())
        if lattice:
            codes = _code(codes[:, neighbours(tuple(lattice), self.radius, True)], salt=1)
        return codes.view(-1, 1)

    def require(self, mode: str) -> None:
        if mode == "latent":
            raise QSWMError("A count table looks up symbols, so its mode must be 'reencode'.")


class _Examples(NamedTuple):
    """A row for each site and step: its contexts from the shortest up, and what came next.

    `values` has the indicators of that observation, and `present` a flag for each of its symbols.
    """

    contexts: Tensor
    values: sparse.csr_array
    present: Tensor


class _Counts(Guess):
    """What followed each context. The state has a guess, the latest code and a line of past steps.

    From the mean, each longer context moves the guess a share n / (n + `smoothing`) of the way to
    the mean of the n observations that followed it. `entries` gives each indicator its symbol's n.
    """

    smoothing = 1.0

    def __init__(
        self,
        mean: Tensor,
        examples: _Examples,
        discrete: Tensor,
        entries: Callable[[Tensor], Tensor],
    ) -> None:
        self.order = examples.contexts.shape[1]
        super().__init__(mean, 1.0, 1 + self.order)
        self.discrete = discrete
        self.entries = entries
        levels = []
        rows = torch.arange(len(examples.contexts))
        for contexts in examples.contexts.T:
            keys, places, repeats = contexts[rows].unique(return_inverse=True, return_counts=True)
            members = sparse.csr_array(
                (torch.ones(len(rows)), (places, rows)), (len(keys), len(contexts))
            )
            counts = torch.from_numpy(members @ examples.present.numpy())
            levels.append((keys, members @ examples.values, counts))
            rows = rows[repeats[places] > 1]  # a longer context would only count the others again
        all_keys, totals, all_counts = zip(*levels, strict=True)
        self.keys, self.places = torch.cat(all_keys).sort()
        self.totals = sparse.vstack(totals)
        self.counts = torch.cat(all_counts)

    def guesses(self, contexts: Tensor, smoothing: float | Tensor) -> Iterator[Tensor]:
        """Yield the guess for each row after each longer one of its contexts."""
        ranks = torch.searchsorted(self.keys, contexts.T.contiguous()).clamp(max=len(self.keys) - 1)
        places, is_known = self.places[ranks], self.keys[ranks] == contexts.T
        counts = self.entries(self.counts[places] * is_known[..., None]).double()
        totals = torch.from_numpy(self.totals[places.flatten().numpy()].toarray()).view_as(counts)
        guess: Tensor = self.mean
        for total, count in zip(totals, counts, strict=True):
            guess = torch.lerp(guess, total / count.clamp(min=1), count / (count + smoothing))
            yield guess

    def observe(self, state: Tensor, evidence: Tensor) -> Tensor:
        size = self.feature_size
        return torch.cat([state[:, :size], evidence, state[:, size + 1 :]], 1)

    def step(self, state: Tensor, action: Tensor) -> Tensor:
        _, code, line = state.split([self.feature_size, 1, self.memory - 1], 1)
        line = torch.cat([code + _code(action[:, self.discrete], salt=2), line[:, :-1]], 1)
        *_, guess = self.guesses(_hashed(line[:, : self.order], salt=3), self.smoothing)
        return torch.cat([guess, code, line], 1)


class CountTable(Guessing):
    """An interpolated n-gram of the next observation, from the last observations and actions.

    It is fitted as it is made. Validation data chooses the order, up to 16, and the smoothing. For
    a row or a grid of cells it also chooses whether they share one table, of what lies within a
    radius of up to 2. Real-valued actions are ignored. Past one step, and in a gap, the table takes
    in its likeliest symbol. It counts the first million symbols at most, and fewer of an alphabet
    of over 64.

    Args:
        train: the trajectories to count, of bits or categories.
        history: the fewest observations that a forecast starts from.
        lattice_axes: the axes along which all sites must share a table, for any size of lattice.
        validation: the share of `train` to hold out, or other trajectories.
        gaps: whether it will meet missing values, though `train` has none.

    Attributes:
        order, smoothing, radius: what was chosen. `radius` is None for whole observations.

    >>> from qswm_hybrid import load_data
    >>> rival = CountTable(load_data("eca:rule=30,cells=12,episodes=20"))
    >>> rival.order, rival.radius
    (1, 1)
    """

    share = 0.0

    @torch.no_grad()
    def __init__(
        self,
        train: Trajectories,
        history: int = 1,
        lattice_axes: int = 0,
        *,
        validation: float | Trajectories = 0.1,
        gaps: bool = False,
    ) -> None:
        if has_reals(train.observation_space) or train.lengths.max() < 2:
            raise UnsuitedError(f"A count table needs episodes of symbols alone, not {train!r}.")
        kept, held_out = validation_parts(train, validation, history, lattice_axes)
        views = [] if lattice_axes else [(0, 0)]
        with suppress(QSWMError):  # the observations are no lattice
            views += product([count_axes(train.observation_space, lattice_axes or None)], RADII)
        least = torch.inf
        for axes, radius in views:
            self._look(kept, history, axes, radius)
            mean = self.built.backend.initial(1)[0]
            discrete = ~self.built.actions.real_entries()
            counts = _Counts(
                mean, self._examples(kept, _MOST_VALUES), discrete, self._codec.entries
            )
            loss = self._tune(counts, self.conformed(held_out or kept))
            if loss < least - _GAIN or least == torch.inf:
                least = loss
                best = axes, radius, counts
        axes, radius, counts = best
        self._look(kept, history, axes, radius)
        self.built.backend = counts
        self.built.encoder.remembers = counts.order > 1 or gaps or train.has_gaps
        self.order = counts.order
        self.smoothing = counts.smoothing
        self.radius = radius if axes else None

    def _look(self, train: Trajectories, history: int, axes: int, radius: int) -> None:
        """Start anew, with whole observations or with each site's neighbours."""
        super().__init__(train, history, axes)
        self.built.mode = "reencode"
        self.built.encoder = _Around(self._codec, history, axes, remembers=True)
        self.built.encoder.radius = radius

    def _examples(self, data: Trajectories, most: int) -> _Examples:
        """Return all that can be forecast in some data, or in `most` values of its beginnings."""
        lattice = data.flat_observations.shape[1 : 1 + self._axes]
        size, symbols = lattice.numel() * self._codec.size, lattice.numel() * self._codec.elements
        steps = max(2, min(most // size, _MOST_SYMBOLS // symbols))
        if data.lengths.sum() > steps:
            data = data.beginnings(max(1, len(data) * steps // int(data.lengths.sum())), steps)
        coded, values = [], []
        for chunk in data.flat_observations.split(max(1, _CHUNK // size)):
            encoded, flags = (
                each.movedim(0, 1).flatten(0, 1) for each in self._encode(chunk[None])
            )
            coded.append(self.built.encoder.evidence(torch.cat([encoded, flags], 1), lattice, None))
            values.append(sparse.csr_array(encoded.numpy()))
        codes = torch.cat(coded).view(-1, lattice.numel())
        codes = codes + _code(self._actions(data)[:, ~self.built.actions.real_entries()], salt=2)
        times = torch.arange(len(codes)) - data.offsets.repeat_interleave(data.lengths)
        rows = times.nonzero()[:, 0]
        back = torch.arange(1, 1 + (_LONGEST_LOCAL if lattice else _LONGEST))
        lines = codes[(rows[:, None] - back).clamp(min=0)] * (times[rows, None] >= back)[..., None]
        present = self._codec.present(to_sites(data.flat_observations[None, rows], self._axes))
        return _Examples(
            _hashed(lines.mT, salt=3).flatten(0, 1),
            sparse.vstack(values)[times.bool().repeat_interleave(lattice.numel()).numpy()],
            present.movedim(0, 1).flatten(0, 1),
        )

    def _tune(self, counts: _Counts, validation: Trajectories) -> float:
        """Take the order and the smoothing that forecast this data best, and return their loss."""
        contexts, indicators, flags = self._examples(validation, _CHUNK)
        values, present = torch.from_numpy(indicators.toarray()), counts.entries(flags[None])[0]
        smoothings = torch.tensor(SMOOTHINGS, dtype=torch.float64)[:, None, None]
        least = torch.inf
        for order, guess in enumerate(counts.guesses(contexts, smoothings), 1):
            hedged = guess.clamp(1e-6, 1 - 1e-6)
            surprises = binary_cross_entropy(hedged, values.expand_as(guess), reduction="none")
            loss, place = surprises[:, present].mean(1).min(0)
            if loss < least - _GAIN:
                least = float(loss)
                counts.order = order
                counts.smoothing = SMOOTHINGS[place]
            if least < _GAIN:
                break
        return least
