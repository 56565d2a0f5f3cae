"""Training one run's model at each of its learning rates, and keeping the best."""

import copy
from contextlib import suppress

import torch

from qswm_hybrid.benchmark.running.runs import Run
from qswm_hybrid.data import Trajectories
from qswm_hybrid.model import QSWM
from qswm_hybrid.support.clock import working_seconds
from qswm_hybrid.support.errors import QSWMError
from qswm_hybrid.support.hardware import torch_device
from qswm_hybrid.training.loop import TrainingLog
from qswm_hybrid.training.selection import Candidate, Selection

_warm: set[str] = set()


Fit = tuple[QSWM, TrainingLog, dict[str, float]]
"""A model, its log, and its `fit_seconds`, `learning_rate` and `search_seconds`."""


def warm_up(run: Run, train: Trajectories, length: int) -> None:
    """Train a throwaway model on one window: a process's first fit spends seconds on imports, which
    no model owes.
    """
    kind = repr([run.model.settings.get(name) for name in ("backend", "simulator", "recurrent")])
    if kind in _warm:
        return
    _warm.add(kind)
    window = train.beginnings(1, length)
    with suppress(QSWMError):  # the real fit will say what is wrong in terms of the real data
        QSWM(**copy.deepcopy(run.model.settings)).fit(
            window, validation=None, epochs=1, sweeps=1, progress=False
        )


def best_fit(run: Run, train: Trajectories, validation: Trajectories | float | None) -> Fit:
    """The fit with the lowest validation loss.

    A rate that diverges loses, and the run fails only if all do.
    """

    def trial(candidate: Candidate) -> tuple[float, Fit]:
        torch.default_generator.manual_seed(run.seed)  # for a backend with, say, dropout
        # A backend instance is trained in place.
        model = QSWM(**copy.deepcopy(run.model.settings), seed=run.seed)
        model.to(torch_device(run.protocol.device))
        rate = dict(candidate.settings)
        training = run.model.training | (rate if run.protocol.learning_rates else {})
        began = working_seconds()
        log = model.fit(train, validation=validation, progress=False, **training)
        return log.best_loss, (model, log, {"fit_seconds": working_seconds() - began})

    start = working_seconds()
    selection = Selection(trial, tolerated=(QSWMError, torch.linalg.LinAlgError))
    for rate in run.learning_rates:
        selection.score(Candidate({"learning_rate": rate}))
        if selection.leader and not selection.leader[1][0].forecaster.takes_learning_rate:
            return selection.leader[1]
    winner, (model, log, costs) = selection.among([])
    if len(run.learning_rates) > 1:
        costs["search_seconds"] = working_seconds() - start
    return model, log, costs | dict(winner.settings)
