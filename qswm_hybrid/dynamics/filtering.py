"""history -> exact filter -> distribution: a model that has no networks and sees the whole of a history."""

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from torch.distributions import Distribution
from torch.nn.utils.rnn import pack_sequence

from qswm_hybrid.backends.sequence import Branches, Operators, SequenceBackend
from qswm_hybrid.data import Batch, Trajectories, Windows
from qswm_hybrid.dynamics.world_model import Core, Mode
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
        matrices, start = operators.matrices.flatten(-4, -3), operators.start.unsqueeze(-2)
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
    matrices, trace = operators.matrices.flatten(0, 1), operators.trace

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


class Filter(Core):
    """A sequence backend on its own: it conditions on every outcome so far, and its readout is the forecast."""

    backend: SequenceBackend
    whole_history = plans = True

    def __init__(self, backend: SequenceBackend, observations: Codec, actions: Codec) -> None:
        super().__init__(backend, observations, actions, history=1, mode="latent")

    def _symbols(self, outcomes: Tensor, actions: Tensor | None) -> Tensor:
        """(action, outcome) as one number. Without `actions`, they are first observations, or there are none."""
        instrument = self.actions.size if actions is None or not self.actions.size else self.actions.index(actions)
        return instrument * self.observations.size + self.observations.index(outcomes)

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

    def _branches(self, states: Tensor, outcomes: Tensor, operators: Operators) -> Branches:
        picked = self.observations.encode(outcomes[:, None], states.dtype)[:, 0]
        return Branches(picked[..., None] * states[:, None], operators)

    def state(self, history: Tensor, past_actions: Tensor) -> Branches:
        operators = self.backend.operators()
        states = filtered(operators, self._words(history, past_actions).unbind())
        return self._branches(states.unflatten(0, history.shape[:2])[:, -1], history[:, -1], operators)

    def features(self, state: Branches) -> Tensor:
        return state.states.sum(1)

    def decode(self, features: Tensor) -> Tensor:
        return features.log()

    def _imagine(self, state: Branches, actions: Tensor, mode: Mode | None) -> Distribution:
        logits = []
        for action in self.actions.encode(actions, self.weight.dtype).unbind(1):
            state = self.backend.step(state, action)
            logits.append(self.backend.readout(state).log())
            if mode == "reencode":
                state = self.backend.observe(state, self.observations.feedback(logits[-1]))
        return self.observations.distribution(torch.stack(logits, 1))

    def forecast(
        self, history: Tensor, past_actions: Tensor, actions: Tensor, mode: Mode | None = None
    ) -> Distribution:
        return self._imagine(self.state(history, past_actions), actions, mode)

    def forecasts(self, windows: Windows, limit: int, mode: Mode | None) -> Iterator[tuple[Batch, Distribution]]:
        operators = self.backend.operators()
        states = filtered(operators, self.words(windows.data))
        for rows in windows.groups(limit=limit):
            batch = windows[rows].to(states.device)
            state = self._branches(states[windows.starts[rows]], batch.history[:, -1], operators)
            yield batch, self._imagine(state, batch.actions, mode)

    def sample(
        self, history: Tensor, past_actions: Tensor, actions: Tensor, mode: Mode | None, generator: torch.Generator
    ) -> Tensor:
        state, drawn, dtype = self.state(history, past_actions), [], self.weight.dtype
        for action in self.actions.encode(actions, dtype).unbind(1):
            state = self.backend.step(state, action)
            drawn.append(self.observations.sample(self.backend.readout(state).log()[:, None], generator))
            state = self.backend.observe(state, self.observations.encode(drawn[-1], dtype)[:, 0])
        return torch.cat(drawn, 1)

    def windows(self, data: Trajectories, horizon: int) -> Windows:
        return Windows(data, 1, int(data.lengths.max()), first=True)

    def loss(self, batch: Batch) -> Tensor:
        """The negative log-likelihood per symbol of each history and its future."""
        history, past_actions, actions, targets, mask = batch.to(self.weight.device)[:5]
        rows = self._words(torch.cat([history, targets], 1), torch.cat([past_actions, actions], 1))
        words = [row[: history.shape[1] + int(future)] for row, future in zip(rows, mask.sum(1), strict=True)]
        return -self.likelihood(words)(self.backend.operators()).sum() / sum(map(len, words))
