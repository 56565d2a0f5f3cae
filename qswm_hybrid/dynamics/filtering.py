"""history -> exact filter -> distribution: a model that has no networks and sees the whole of a
history.
"""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

from qswm_hybrid.backends.sequence import Branches, Operators, SequenceBackend
from qswm_hybrid.data import Batch, Trajectories, Windows
from qswm_hybrid.dynamics.belief import Belief
from qswm_hybrid.dynamics.world_model import WorldModel
from qswm_hybrid.kernels.compiled.codes import LANES
from qswm_hybrid.quantum.products import SequenceProducts
from qswm_hybrid.support.memory import require_memory

# Multiplying matrices takes n^3 operations for each distinct sub-word, and stepping a state n^2 for
# each symbol.
_LARGEST_MULTIPLIED = 4


def _require_room(symbols: int, size: int) -> None:
    """Refuse to hold the state after each of so many symbols, in doubles."""
    purpose = f"Filtering with a state of {size} numbers"
    require_memory(
        8 * symbols * (size + LANES), purpose, "Lower dim or restarts, or use less data."
    )


def _steps(
    matrices: Tensor, trace: Tensor, start: Tensor, words: Sequence[Tensor]
) -> tuple[Tensor, Tensor]:
    from qswm_hybrid.kernels.compiled.words import step_words  # numba takes a while to import

    _require_room(sum(map(len, words)), len(trace))
    return step_words(matrices, trace, start, words)


def alphabet_of(operators: Operators) -> Tensor:
    """A matrix for each symbol.

    After each instrument's outcomes comes a missing one, which is their sum.
    """
    matrices = operators.matrices
    return torch.cat([matrices, matrices.sum(-3, keepdim=True)], -3).flatten(-4, -3)


class Likelihood:
    """The log-probability of each of some words, as a function of the operators.

    A symbol counts (action, outcome).
    """

    def __init__(self, words: Sequence[Tensor], size: int) -> None:
        self.words, self.symbols = words, sum(map(len, words))
        self.size = size
        self.products = SequenceProducts(words) if size <= _LARGEST_MULTIPLIED else None

    def require_room(self) -> None:
        """Refuse now, if there would be no memory for a gradient."""
        if self.products is None:
            _require_room(self.symbols, self.size)

    def __call__(self, operators: Operators) -> Tensor:
        matrices, start = alphabet_of(operators), operators.start.unsqueeze(-2)
        if self.products is not None:
            scaled, log_scale = self.products(matrices)
            return ((scaled @ start[..., None])[..., 0] @ operators.trace).clamp(
                min=0
            ).log() + log_scale
        _require_room(self.symbols * start.shape[:-2].numel(), self.size)
        models = zip(
            matrices.reshape(-1, *matrices.shape[-3:]), start.reshape(-1, self.size), strict=True
        )
        chances = torch.stack(
            [_steps(own, operators.trace, first, self.words)[1] for own, first in models]
        )
        owners = torch.repeat_interleave(
            torch.tensor([len(word) for word in self.words], device=chances.device)
        )
        totals = chances.new_zeros(len(chances), len(self.words)).index_add(
            1, owners, chances.log()
        )
        return totals.reshape(*start.shape[:-2], -1)


class Logarithm(nn.Module):
    """The decoder of a backend whose readout is the outcome probabilities."""

    def forward(self, probabilities: Tensor) -> Tensor:
        return probabilities.log()


class Filter(WorldModel):
    """A model without networks.

    Its matrices alone give the same beliefs sooner, and an exact likelihood.
    """

    backend: SequenceBackend

    def _symbols(self, outcomes: Tensor, actions: Tensor | None) -> Tensor:
        """(action, outcome) as one number.

        Without `actions`, they are first observations, or there are none.
        """
        instrument = (
            self.actions.size
            if actions is None or not self.actions.size
            else self.actions.index(actions)
        )
        missing = self.observations.size
        return instrument * (missing + 1) + self.observations.index(outcomes).masked_fill(
            outcomes.isnan(), missing
        )

    def _words(self, history: Tensor, past_actions: Tensor) -> Tensor:
        return torch.cat(
            [self._symbols(history[:, :1], None), self._symbols(history[:, 1:], past_actions)], 1
        ).cpu()

    def words(self, data: Trajectories) -> tuple[Tensor, ...]:
        """Each episode as symbols."""
        outcomes = data.flat_observations.to(self.weight.device)
        later = torch.ones(int(data.lengths.sum())).bool()
        later[data.offsets] = False
        symbols = self._symbols(outcomes, None)
        if data.flat_actions is not None:
            symbols[later] = self._symbols(outcomes[later], data.flat_actions.to(outcomes.device))
        return symbols.cpu().split(data.lengths.tolist())

    def likelihood(self, words: Sequence[Tensor]) -> Likelihood:
        return Likelihood(words, len(self.backend.operators().trace))

    def log_likelihood(self, data: Trajectories) -> float:
        """The log-probability of all the observations given the actions, in nats."""
        self.backend.require_forecasts()
        return float(self.likelihood(self.words(data))(self.backend.operators()).sum())

    def start(self, history: Tensor, past_actions: Tensor, known: Tensor | None = None) -> Belief:
        first = super().start(history[:, :1], past_actions[:, :0])
        belief = self.holding(first, self.carried(history, past_actions)[:, -1], first.unseen)
        return replace(belief, length=history.shape[1])

    def carried(self, history: Tensor, past_actions: Tensor) -> Tensor:
        operators = self.backend.operators()
        words = self._words(history, past_actions).unbind()
        states, _ = _steps(alphabet_of(operators), operators.trace, operators.start, words)
        return nn.functional.pad(
            states.unflatten(0, history.shape[:2]), (0, self.observations.size)
        )

    def draw_path(self, belief: Belief, actions: Tensor, generator: torch.Generator) -> Tensor:
        if not self.backend.draws_by_shots:
            return super().draw_path(belief, actions, generator)
        seed = int(torch.randint(2**62, (), generator=generator))
        outcomes = self.backend.shot(self.state(belief), self._taken(actions, len(belief)), seed)
        certain = nn.functional.one_hot(outcomes, self.observations.size).to(self.weight)
        return self.observations.point(self.observations.distribution(self.head(certain)))

    def features(self, state: Branches) -> Tensor:
        return state.states.sum(1)

    def windows(self, data: Trajectories, horizon: int) -> Windows:
        return Windows(data, 1, int(data.lengths.max()), first=True)

    def loss(self, batch: Batch) -> Tensor:
        """The negative log-likelihood per symbol of each history and its future."""
        history, past_actions, actions, targets, mask = batch.to(self.weight.device)[:5]
        rows = self._words(torch.cat([history, targets], 1), torch.cat([past_actions, actions], 1))
        words = [
            row[: history.shape[1] + int(future)]
            for row, future in zip(rows, mask.sum(1), strict=True)
        ]
        return -self.likelihood(words)(self.backend.operators()).sum() / sum(map(len, words))
