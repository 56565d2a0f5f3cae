"""Maximum likelihood for a filter: many short starts at once, and then the best to convergence."""

import math
from collections.abc import Sequence
from functools import partial, reduce
from itertools import count

import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from qswm_hybrid.backends.native.instrument import Instrument
from qswm_hybrid.backends.sequence import Operators
from qswm_hybrid.data import Windows
from qswm_hybrid.dynamics.filtering import Filter, Likelihood, alphabet_of
from qswm_hybrid.dynamics.world_model import WorldModel
from qswm_hybrid.support.errors import QSWMError
from qswm_hybrid.training.descent import descend, slope_of
from qswm_hybrid.training.fitters.base import Fitter
from qswm_hybrid.training.loop import Monitor, TrainingLog
from qswm_hybrid.training.selection import Candidate, Selection, is_wide

_SCOUTING_SYMBOLS = 8000
_SCOUTING_ITERATIONS = 80
_PIECE = 16  # symbols
_BLURS = (0.1, 0.01)
_NARROW = 0.3  # of a wide start's spread
_EPOCH = 20  # iterations
_EPOCHS = 30
_PATIENCE = 3  # epochs
_BLOCKS = 256  # the most different blocks that long words are spelled in
_LONG = 100_000  # symbols, from which blocks pay and an instrument is tried without spare operators


class MaximumLikelihood(Fitter):
    """L-BFGS on the exact likelihood, from the model's weights and from `restarts` random ones.

    An epoch is 20 iterations on all the data. The starting weights stay where nothing does better.
    """

    @torch.no_grad()
    def fit(
        self, model: WorldModel, train: Windows, validation: Windows | None, monitor: Monitor
    ) -> TrainingLog:
        if not isinstance(model, Filter):
            raise QSWMError(
                "Only instrument, hmm and measured circuits have an exact likelihood to maximise."
            )
        own = [model.backend.start, model.backend.moves]
        words = model.words(train.data)
        whole = _likelihood(model, words)
        whole.require_room()
        held_out = validation and _likelihood(model, model.words(validation.data))
        epochs = self.settings.epochs or _EPOCHS
        iterations = count(1)

        def end_epoch(weights: Tensor) -> None:
            vector_to_parameters(weights.clone(), own)
            checked = float(_loss(model, held_out, weights)) if held_out else None
            monitor.end_epoch(float(_loss(model, whole, weights)), checked)
            monitor.advance(len(monitor.log.train_loss))

        def after_iteration(weights: Tensor) -> None:
            if next(iterations) % _EPOCH == 0:
                end_epoch(weights)
                if monitor.has_stalled(_PATIENCE):
                    raise StopIteration

        start = parameters_to_vector(own)
        monitor.start_loss = float(_loss(model, held_out or whole, start))
        with monitor.watching("Maximising the likelihood", epochs):
            scouting = min(_SCOUTING_ITERATIONS, epochs * _EPOCH)
            best = self._best_start(model, whole, _opening(words), start, scouting)
            end_epoch(best)
            slope = slope_of(partial(_loss, model, whole))
            best = descend(slope, best, epochs * _EPOCH, after_iteration)
            if (next(iterations) - 1) % _EPOCH:
                end_epoch(best)
            if monitor.log.best_epoch < 0:
                raise QSWMError(
                    "Training diverged: no weights gave the validation data a finite likelihood."
                )
        return monitor.log

    def _best_start(
        self,
        model: Filter,
        whole: Likelihood,
        opening: list[Tensor],
        start: Tensor,
        iterations: int,
    ) -> Tensor:
        """Train all starts side by side on part of the data, and return the best on all of it.

        They learn from short pieces first, under a blur that fades. Without it, an outcome that a
        start holds almost impossible is a wall between that start and a better optimum.
        """
        generator = torch.Generator().manual_seed(self.seed + 1)
        random = torch.randn(self.settings.restarts, len(start), generator=generator).to(start)
        still = parameters_to_vector([model.backend.start, model.backend.still().flatten()])
        drawn = (row if is_wide(at) else still + _NARROW * row for at, row in enumerate(random, 1))
        starts = torch.stack([start, *drawn])
        pieces = model.likelihood([piece for word in opening for piece in word.split(_PIECE)])
        for part, blur in [*((pieces, blur) for blur in _BLURS), (model.likelihood(opening), 0.0)]:
            losses = partial(_loss, model, part, blur=blur)
            slope = slope_of(lambda batch, losses=losses: losses(batch).sum())  # type: ignore[misc]
            starts = descend(slope, starts, iterations)
        # On part of the data a start may rule out a rare symbol, and no gradient leads back.
        starts = starts + 0.01 * random[:1] if len(random) else starts

        def trial(candidate: Candidate) -> tuple[float, Tensor]:
            return float(_loss(model, whole, starts[candidate.start])), starts[candidate.start]

        best = Selection(trial).among(Candidate(start=each) for each in range(len(starts)))[1]
        backend = model.backend
        if whole.symbols < _LONG or not isinstance(backend, Instrument) or not len(random):
            return best
        # Spare Kraus operators let a wrong optimum fit as well as the right one, and forecast rare
        # histories far worse. Much data tells them apart without those, by Akaike's criterion.
        slope = slope_of(partial(_loss, model, whole))
        finalists = [best, *(_purified(backend, each) for each in starts)]
        return min(
            (descend(slope, each, iterations) for each in finalists),
            key=lambda each: float(
                _loss(model, whole, each) * whole.symbols + each.count_nonzero()
            ),
        )


def _purified(backend: Instrument, weights: Tensor) -> Tensor:
    """Keep the strongest Kraus operator of each outcome. No gradient revives the others."""
    start, moves = weights.split([backend.start.numel(), backend.moves.numel()])
    operators = torch.view_as_complex(moves.view_as(backend.moves).clone()).flatten(-2)
    _, strengths, shapes = torch.linalg.svd(operators, full_matrices=False)
    pure = torch.zeros_like(operators)
    pure[..., 0, :] = strengths[..., :1] * shapes[..., 0, :]
    return torch.cat([start, torch.view_as_real(pure).flatten()])


class _Blocked(Likelihood):
    """The same likelihood from fewer steps: a block of symbols is one, by their matrices' product.

    A word's last block is filled with -1, which stands for the identity.
    """

    def __init__(self, words: Sequence[Tensor], size: int, width: int) -> None:
        rows = [pad(word, (0, -len(word) % width), value=-1).view(-1, width) for word in words]
        self.blocks, spelled = torch.cat(rows).unique(dim=0, return_inverse=True)
        super().__init__(spelled.split([len(each) for each in rows]), size)
        self.symbols = sum(map(len, words))

    def __call__(self, operators: Operators) -> Tensor:
        letters = alphabet_of(operators)
        identity = torch.eye(self.size).to(letters).expand_as(letters[..., :1, :, :])
        factors = torch.cat([letters, identity], -3)[..., self.blocks, :, :].unbind(-3)
        products = reduce(lambda earlier, later: later @ earlier, factors)
        return super().__call__(operators._replace(matrices=products.unsqueeze(-4)))


def _likelihood(model: Filter, words: Sequence[Tensor]) -> Likelihood:
    """Return the likelihood of some words, in blocks where they are long and have few letters."""
    plain = model.likelihood(words)
    letters = len(torch.cat([word[1:] for word in words]).unique())
    width = int(math.log2(_BLOCKS) / math.log2(max(letters, 2)))
    pays = plain.products is None and plain.symbols >= _LONG and width > 1
    return _Blocked(words, plain.size, width) if pays else plain


def _loss(model: Filter, likelihood: Likelihood, weights: Tensor, blur: float = 0.0) -> Tensor:
    """Return the negative log-likelihood of a symbol, for each vector of weights."""
    own = [model.backend.start, model.backend.moves]
    parts = weights.split([weight.numel() for weight in own], -1)
    shaped = (part.unflatten(-1, weight.shape) for part, weight in zip(parts, own, strict=True))
    operators = model.backend.form(*shaped)
    return -likelihood(_blurred(operators, blur)).sum(-1) / likelihood.symbols


def _blurred(operators: Operators, blur: float) -> Operators:
    """With the chance `blur`, a step gives any outcome and leaves a state that tells nothing."""
    matrices, _, trace = operators
    forgetting = torch.outer(trace, trace) / (trace.sum() * matrices.shape[-3])
    return operators._replace(matrices=matrices.lerp(forgetting, blur)) if blur else operators


def _opening(words: Sequence[Tensor]) -> list[Tensor]:
    """Return the starts of words from all over the data, enough to tell optima apart."""
    length = min(400, math.ceil(sum(map(len, words)) / len(words)))
    chosen = words[:: max(1, len(words) * length // _SCOUTING_SYMBOLS)]
    return [word[: max(length, _SCOUTING_SYMBOLS // len(chosen))] for word in chosen]
