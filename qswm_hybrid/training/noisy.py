"""What a fit does for a circuit that runs with shots or noise."""

import math
from functools import partial

import torch

from qswm_hybrid.backends.hybrid.base import CircuitBackend
from qswm_hybrid.dynamics.world_model import WorldModel
from qswm_hybrid.training.fitters import GradientDescent
from qswm_hybrid.training.loop import DivergedError, snapshot
from qswm_hybrid.training.search import Trial, Trials

_MENDING_UPDATES = 150
_SAME_ERROR = 0.02  # a share of the score
_SAME_LOSS = 0.01  # nats a symbol
_WINDOWS = 2048


def rehearse(model: WorldModel, is_on: bool) -> None:
    """Let a recurrent circuit imitate its shots, so that its rollouts compile, or end that."""
    if isinstance(model.backend, CircuitBackend) and model.backend.recurrent:
        model.backend.simulation.rehearsing = is_on


def prune(trials: Trials, winner: Trial) -> None:
    """Drop each leak and coupling without which the winner validates as well under its noise.

    A tie goes to the shorter circuit, as noise adds up over rollouts that are longer than those of
    the validation data. The gates that are missed least are tried first, and the other weights get
    a short training to make up for each.
    """
    model, backend, settings = winner.model, winner.model.backend, trials.fitter.settings
    if settings.is_plain:  # it may stop before the gates are of use, and the next fit needs them
        return
    if not (isinstance(backend, CircuitBackend) and (candidates := backend.droppable())):
        return
    trials = trials.suited_to(model)
    is_real = any(model.observations.real_parts())
    score = partial(trials.judge if is_real else partial(_loss, trials), model)

    def drop(candidate: tuple[str, frozenset[int]]) -> None:
        part, places = candidate
        backend.drop({**backend.dropped, part: places | backend.dropped.get(part, frozenset())})

    def score_without(candidate: tuple[str, frozenset[int]]) -> float:
        before = backend.dropped
        drop(candidate)
        try:
            return score()
        finally:
            backend.drop(before)

    updates = math.ceil(_MENDING_UPDATES * settings.effort)
    mender = GradientDescent(
        settings, trials.fitter.seed + 2, trained=True, updates=updates, judge=score
    )
    best, dropped = score(), 0
    for candidate in sorted(candidates, key=score_without):
        limit = best * (1 + _SAME_ERROR) if is_real else best + _SAME_LOSS
        before, is_kept = snapshot(model), True
        try:
            drop(candidate)
            if score() > limit:
                winner.log.steps += trials.run(winner.candidate, model, mender).log.steps
            is_kept = not (found := score()) <= limit
        except DivergedError:
            pass
        finally:
            if is_kept:
                model.load_state_dict(before)
        if not is_kept:
            best, dropped = min(best, found), dropped + 1
    if dropped:
        winner.log.best_epoch = max(0, winner.log.best_epoch)  # its intervals are measured anew
        winner.log.notes.append(
            f"The circuit dropped {dropped} of its {len(candidates)} leaks and couplings, which "
            "gave no more than their noise cost."
        )


@torch.no_grad()
def _loss(trials: Trials, model: WorldModel) -> float:
    windows = trials.validation or trials.train
    batch = next(windows.shuffled(_WINDOWS, torch.Generator().manual_seed(trials.fitter.seed)))
    return float(model.eval().loss(batch))
