"""history -> exact filter -> distribution: a model that has no networks and sees the whole of a history."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Protocol, runtime_checkable

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_sequence

from qswm_hybrid.backends.sequence import Branches, Operators, SequenceBackend
from qswm_hybrid.data import Batch, Trajectories, Windows
from qswm_hybrid.dynamics.belief import Belief
from qswm_hybrid.dynamics.encoders import Encoder
from qswm_hybrid.dynamics.world_model import WorldModel
from qswm_hybrid.networks.codecs import Codec
from qswm_hybrid.quantum.products import Products
from qswm_hybrid.support.memory import require_memory

# Multiplying matrices takes n^3 operations and stepping a state n^2, but one after another.
_LARGEST_MULTIPLIED = 36


def _require_room(matrices: int, size: int) -> None:
    """Refuse to hold so many matrices of doubles, with the states that they step."""
    purpose = f"Filtering with a state of {size} numbers"
    require_memory(8 * matrices * size * (size + 4), purpose, "Lower dim or restarts, or use less data.")


def _steps(matrices: Tensor, trace: Tensor, states: Tensor, words: Sequence[Tensor]) -> Iterator[tuple[Tensor, ...]]:
    """Step (..., words, n) states through their words. Yields the words still running, their states, and p(symbol)."""
    held = sum(map(len, words)) if matrices.requires_grad else len(words)  # a gradient needs every step's matrix
    _require_room(held * matrices.shape[:-3].numel(), len(trace))
    packed = pack_sequence(list(words), enforce_sorted=False)
    assert packed.sorted_indices is not None
    states = states[..., packed.sorted_indices, :]
    for symbols in packed.data.split(packed.batch_sizes.tolist()):
        states = states[..., : len(symbols), :]
        moved = (matrices[..., symbols, :, :] @ states[..., None])[..., 0]
        chance = (moved @ trace).clamp(min=0)
        possible = chance[..., None] > 0
        states = torch.where(possible, moved / torch.where(possible, chance[..., None], 1), states)
        yield packed.sorted_indices[: len(symbols)], states, chance


def _alphabet(operators: Operators) -> Tensor:
    """A matrix for each symbol. After each instrument's outcomes comes a missing one, which is their sum."""
    matrices = operators.matrices
    return torch.cat([matrices, matrices.sum(-3, keepdim=True)], -3).flatten(-4, -3)


class Likelihood:
    """The log-probability of each of some words, as a function of the operators. A symbol counts (action, outcome)."""

    def __init__(self, words: Sequence[Tensor], size: int) -> None:
        self.words, self.symbols = words, sum(map(len, words))
        self.size = size
        self.products = Products.of_sequences(words) if size <= _LARGEST_MULTIPLIED else None

    def require_room(self) -> None:
        """Refuse now, if there would be no memory for a gradient."""
        if self.products is None:
            _require_room(self.symbols, self.size)

    def __call__(self, operators: Operators) -> Tensor:
        matrices, start = _alphabet(operators), operators.start.unsqueeze(-2)
        if self.products is not None:
            scaled, log_scale = self.products(matrices)
            return ((scaled @ start[..., None])[..., 0] @ operators.trace).clamp(min=0).log() + log_scale
        states = start.expand(*start.shape[:-2], len(self.words), -1)
        total = states.new_zeros(states.shape[:-1])
        for running, _, chance in _steps(matrices, operators.trace, states, self.words):
            total = total.index_add(-1, running.to(total.device), chance.log())
        return total


def filtered(operators: Operators, words: Sequence[Tensor]) -> Tensor:
    """The normalised state after each symbol of each word, end to end.

    Long words are cut into pieces. Their products give the state at each cut, from which all pieces step together.
    """
    matrices, trace = _alphabet(operators), operators.trace

    def scan(matrices: Tensor, states: Tensor, words: Sequence[Tensor]) -> Tensor:
        lengths = torch.tensor([len(word) for word in words])
        result, offsets = states.new_empty(int(lengths.sum()), len(trace)), lengths.cumsum(0) - lengths
        for time, (running, after, _) in enumerate(_steps(matrices, trace, states, words)):
            result[offsets[running] + time] = after
        return result

    starts, longest = operators.start.expand(len(words), -1), max(map(len, words))
    if longest < 100 or len(trace) > _LARGEST_MULTIPLIED:
        return scan(matrices, starts, words)
    cut = [word.split(math.isqrt(longest)) for word in words]
    pieces, counts = [piece for own in cut for piece in own], torch.tensor([len(own) for own in cut])
    at_cuts = scan(Products.of_sequences(pieces)(matrices)[0], starts, torch.arange(len(pieces)).split(counts.tolist()))
    before = at_cuts.roll(1, 0)
    before[counts.cumsum(0) - counts] = operators.start
    return scan(matrices, before, pieces)


@runtime_checkable
class HasLikelihood(Protocol):
    """A world model whose likelihood is exact, and is what it is fitted by."""

    def log_likelihood(self, data: Trajectories) -> float:
        """The log-probability of all the observations given the actions, in nats."""


class Outcomes(Encoder):
    """Each outcome is its own evidence, one-hot. A missing one is all zeros, and tells nothing."""

    remembers = True
    takes_gaps = True

    def __init__(self, observations: Codec) -> None:
        super().__init__()
        self.seen_width = observations.size


class Logarithm(nn.Module):
    """The decoder of a backend whose readout is the outcome probabilities."""

    def forward(self, probabilities: Tensor) -> Tensor:
        return probabilities.log()


class Filter(WorldModel):
    """A model without networks. Products of its matrices give the same beliefs sooner, and an exact likelihood."""

    backend: SequenceBackend

    def _symbols(self, outcomes: Tensor, actions: Tensor | None) -> Tensor:
        """(action, outcome) as one number. Without `actions`, they are first observations, or there are none."""
        instrument = self.actions.size if actions is None or not self.actions.size else self.actions.index(actions)
        missing = self.observations.size
        return instrument * (missing + 1) + self.observations.index(outcomes).masked_fill(outcomes.isnan(), missing)

    def _words(self, history: Tensor, past_actions: Tensor) -> Tensor:
        return torch.cat([self._symbols(history[:, :1], None), self._symbols(history[:, 1:], past_actions)], 1).cpu()

    def words(self, data: Trajectories) -> tuple[Tensor, ...]:
        """Each episode as symbols."""
        outcomes, later = data.flat_observations.to(self.weight.device), torch.ones(int(data.lengths.sum())).bool()
        later[data.offsets] = False
        symbols = self._symbols(outcomes, None)
        if data.flat_actions is not None:
            symbols[later] = self._symbols(outcomes[later], data.flat_actions.to(outcomes.device))
        return symbols.cpu().split(data.lengths.tolist())

    def likelihood(self, words: Sequence[Tensor]) -> Likelihood:
        return Likelihood(words, len(self.backend.operators().trace))

    def log_likelihood(self, data: Trajectories) -> float:
        return float(self.likelihood(self.words(data))(self.backend.operators()).sum())

    def start(self, history: Tensor, past_actions: Tensor, known: Tensor | None = None) -> Belief:
        first = super().start(history[:, :1], past_actions[:, :0])
        belief = self.holding(first, self.carried(history, past_actions)[:, -1], first.unseen)
        return replace(belief, length=history.shape[1])

    def carried(self, history: Tensor, past_actions: Tensor) -> Tensor:
        states = filtered(self.backend.operators(), self._words(history, past_actions).unbind())
        return nn.functional.pad(states.unflatten(0, history.shape[:2]), (0, self.observations.size))

    def features(self, state: Branches) -> Tensor:
        return state.states.sum(1)

    def windows(self, data: Trajectories, horizon: int) -> Windows:
        return Windows(data, 1, int(data.lengths.max()), first=True)

    def loss(self, batch: Batch) -> Tensor:
        """The negative log-likelihood per symbol of each history and its future."""
        history, past_actions, actions, targets, mask = batch.to(self.weight.device)[:5]
        rows = self._words(torch.cat([history, targets], 1), torch.cat([past_actions, actions], 1))
        words = [row[: history.shape[1] + int(future)] for row, future in zip(rows, mask.sum(1), strict=True)]
        return -self.likelihood(words)(self.backend.operators()).sum() / sum(map(len, words))
