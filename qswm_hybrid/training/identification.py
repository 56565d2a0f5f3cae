"""The search for a steered model: linear ones first, and then networks that start from the best."""

import math
from collections.abc import Sequence
from copy import deepcopy
from operator import itemgetter
from typing import Any, cast

import numpy as np

from qswm_hybrid.dynamics.rest import UnsteerableError
from qswm_hybrid.dynamics.steering import Steered
from qswm_hybrid.support.errors import QSWMError
from qswm_hybrid.training.fitters.curvature import (
    NO_PENALTY,
    STEPS,
    Folds,
    Stage,
    best_of,
    descend,
    near,
    weights_of,
)
from qswm_hybrid.training.loop import Monitor, TrainingLog, assign
from qswm_hybrid.training.objective import Objective, error_of
from qswm_hybrid.training.probing import Probe, unfamiliar
from qswm_hybrid.training.search import Trial, Trials
from qswm_hybrid.training.selection import Candidate, Selection
from qswm_hybrid.training.subspace import Lagged, linear_part, start_from

ORDERS = (2, 4, 6, 8)  # even, since a backend's modes come in pairs
HIDDEN = (12,)
_SMALL_ORDER = 4
_SCARCE = 10_000  # values; fewer leave much of a network undetermined
_FEWEST_PEERS = 4
_DRIVEN_PROBE = 1000  # steps ahead
_UNDRIVEN_PROBE = 2
# These are differences in the loss, which is the logarithm of a mean squared error.
_FOR_AN_ORDER = 0.02
_FOR_A_WEIGHT = 8.0  # over the rows of the data
_FAR_BEHIND = 2 * math.log(2)
_CLOSE_NETWORK = 1.0
_CLOSE_STAGE = 2.2
_EXACT = 2 * math.log(1e-4)


class Identification:
    """A search among transforms, dead times, orders and hidden layers.

    Args:
        trials: what the search works with.
        transforms: the settings of each baseline to try.
        order: what the user gave, or None to choose.
        delay: likewise.
        hidden: likewise.

    Attributes:
        linear: the loss and the model of each linear candidate.
        finalists: the model of each candidate that has been scored on held-out rows.
        paths: the stages that each of those went through.
    """

    def __init__(
        self,
        trials: Trials,
        transforms: Sequence[dict[str, Any]],
        order: int | None,
        delay: int | None,
        hidden: tuple[int, ...] | None,
    ) -> None:
        self.trials = trials
        self.hidden = hidden
        self.is_driven = trials.train.data.action_space is not None
        self.orders = ORDERS if order is None else (order,)
        self.choices = [
            (each, self._delays(each) if delay is None else [delay]) for each in transforms
        ]
        lead = self._plainest(transforms[-1]).lags
        lead += max(max(delays) for _, delays in self.choices)
        self.folds = Folds(trials.train, trials.validation, lead, trials.fitter)
        self.linear: dict[Candidate, tuple[float, Steered]] = {}
        self.finalists: dict[Candidate, Steered] = {}
        self.paths: dict[Candidate, list[Stage]] = {}
        self.selection = Selection(self._trial, tolerated=(UnsteerableError,))

    def _build(self, candidate: Candidate) -> Steered:
        return cast(Steered, self.trials.build(candidate).eval())

    def _plainest(self, transform: dict[str, Any]) -> Steered:
        return self._build(Candidate(transform).changed(order=self.orders[0], delay=0, hidden=()))

    def _delays(self, transform: dict[str, Any]) -> list[int]:
        return sorted({0, Lagged(self._plainest(transform), self.trials.train.data).dead_time()})

    def winner(self) -> Trial:
        """Choose the winner, and train it on all rows."""
        for transform, delays in self.choices:
            self.selection.score(self._best_linear(transform, delays))
        self._try_networks()
        scores = self.selection.scores
        probe, tolerance = self._probe()
        allowed = [
            each
            for each in self.selection.ranking
            if self.hidden in (None, each.settings["hidden"])
        ]
        if not allowed:
            raise QSWMError("No network with these hidden layers could be fitted. Leave them open.")
        trusted = [each for each in allowed if probe.distance(self.finalists[each]) <= tolerance]
        candidate = (trusted or allowed)[0]
        model, stage = self.finalists[candidate], best_of(self.paths[candidate])
        monitor = Monitor(model, self.trials.fitter.settings.progress)
        log = monitor.log
        self.trials.best = Trial(candidate, model, TrainingLog(best_epoch=0))
        checked = weights_of(model)
        self.folds.finish(model, stage, monitor, None, self._guides(model, trusted))
        if not trusted:
            log.notes.append("Every model that was tried runs away on other inputs, this one too.")
        elif probe.distance(model) > tolerance:
            assign(model, checked)
            self.folds.record_information(model, stage.prior)
            log.best_loss = error_of(scores[candidate])
            log.notes.append("The last training ran away on other inputs, and was undone.")
        if candidate != allowed[0]:
            log.notes.append(
                "A model that scored better ran away on other inputs, and was dropped."
            )
        ranked = dict.fromkeys([candidate, *self.selection.ranking])
        log.race = {str(each): error_of(scores[each]) for each in ranked}
        return Trial(candidate, model, log)

    def _probe(self) -> tuple[Probe, float]:
        """Return a probe of the credible finalists, and how far from it a sound model may be."""
        scores = self.selection.scores
        linear = min(scores.keys() & self.linear.keys(), key=scores.__getitem__)
        credible = [each for each in self.finalists if scores[each] < scores[linear] + _FAR_BEHIND]
        models = [self.finalists[each] for each in credible]
        horizon = _DRIVEN_PROBE if self.is_driven else _UNDRIVEN_PROBE
        probe = Probe(unfamiliar(self.folds.whole, horizon, models[0], self.folds.rng), models)
        distance = probe.distance(self.finalists[linear])
        return probe, 2 * max(distance, error_of(scores[linear]))

    def _guides(self, winner: Steered, trusted: Sequence[Candidate]) -> list[Objective]:
        """Return the loss that makes a network follow its peers where scarce data says nothing.

        The median of several networks errs less than one of them, above all on new inputs.
        """
        folds = self.folds
        is_scarce = self.trials.train.data.flat_observations.numel() < _SCARCE
        if not (self.is_driven and is_scarce and trusted and winner.encoder.network):
            return []
        close = self._close_networks(trusted) if folds.is_short else self._close_stages(trusted[0])
        peers = [
            (assign(deepcopy(self.finalists[each]), weights), stage.prior)
            for each, stage in close
            if each.settings["hidden"]
            for weights in stage.weights
        ]
        if len(peers) < _FEWEST_PEERS:
            return []
        horizon = folds.horizon if folds.is_short else _DRIVEN_PROBE
        sample = unfamiliar(folds.whole, horizon, winner, folds.rng)
        if folds.is_short:  # each peer has missed a third of the rows
            for model, prior in peers:
                folds.refine(model, folds.whole, prior, STEPS, folds.iterations())
        return [Probe(sample, [model for model, _ in peers]).guide(winner)]

    def _close_networks(self, trusted: Sequence[Candidate]) -> list[tuple[Candidate, Stage]]:
        """Return the best stage of each trusted finalist that came close to the first."""
        scores = self.selection.scores
        worst = scores[trusted[0]] + _CLOSE_NETWORK
        return [(each, best_of(self.paths[each])) for each in trusted if scores[each] < worst]

    def _close_stages(self, winner: Candidate) -> list[tuple[Candidate, Stage]]:
        """Return every stage that came close, since without folds the best ones are too few."""
        worst = best_of(self.paths[winner]).loss + _CLOSE_STAGE
        return [
            (each, stage)
            for each, path in self.paths.items()
            for stage in path
            if stage.loss < worst
        ]

    def _best_linear(self, transform: dict[str, Any], delays: Sequence[int]) -> Candidate:
        """Choose a linear model's order and dead time by its loss and its size, and keep it."""
        folds = self.folds
        short = folds.whole.draw(min(16, folds.horizon), STEPS // 2, folds.rng)
        long = folds.whole.draw(folds.horizon, STEPS // 2, folds.rng)
        regressions: dict[int, Lagged] = {}

        def trial(candidate: Candidate) -> tuple[float, Steered]:
            order, delay = candidate.settings["order"], candidate.settings["delay"]
            model = self._build(candidate)
            if delay not in regressions:
                regressions[delay] = Lagged(model, self.trials.train.data)
            start_from(model, regressions[delay].reduced(order), folds.rng)
            for sample in (short, long):
                descend([Objective(model, sample)], near(model, NO_PENALTY), folds.iterations(5))
            cost = self._optimism(model) + _FOR_AN_ORDER * order
            self.linear[candidate] = folds.overall(model) + cost, model
            return self.linear[candidate]

        selection = Selection(trial, tolerated=(UnsteerableError,))
        candidate, _ = selection.among(
            Candidate(transform | {"order": order, "delay": delay, "hidden": ()})
            for delay in delays
            for order in self.orders
        )
        return candidate

    def _optimism(self, linear: Steered) -> float:
        """Return how much better a linear model's loss looks on rows that it has seen."""
        free = linear.encoder.order * (2 + linear.actions.size / linear.observations.size)
        return _FOR_A_WEIGHT * free / min(self.folds.rows, 4000)

    def _try_networks(self) -> None:
        """Try networks of several orders, and restart the best as far as the effort goes."""
        selection = self.selection
        hidden = HIDDEN if self.hidden is None else self.hidden
        least = min(selection.scores.values())
        if not hidden or (self.hidden is None and least < _EXACT):
            return
        orders = sorted({each.settings["order"] for each in self.linear})
        budget = len(selection.scores) + math.ceil(4 * self.folds.effort)

        def attempt(linear: Candidate, order: int, start: int = 0) -> None:
            order = min(orders, key=lambda each: abs(each - order))
            if len(selection.scores) < budget:
                selection.score(
                    Candidate(linear.changed(order=order, hidden=hidden).settings, start)
                )

        def best_network() -> Candidate:
            return min(
                (each for each in selection.scores if each.settings["hidden"]), key=selection.score
            )

        for linear in selection.ranking[:2]:
            if selection.score(linear) < least + _FAR_BEHIND:
                attempt(linear, linear.settings["order"] + 2)
        attempt(best_network(), orders[-1])
        attempt(best_network(), _SMALL_ORDER)
        for start in range(1, budget):
            attempt(best_network(), best_network().settings["order"], start)

    def _linear_start(self, candidate: Candidate) -> Steered:
        """Return the best linear model that a candidate can start from.

        A network of less than the largest order keeps two numbers of its state to spare.
        """
        if not candidate.settings["hidden"]:
            return self.linear[candidate][1]
        order = candidate.settings["order"]
        orders = [each for each in self.orders if each < order]
        if not orders or order == max(each.settings["order"] for each in self.linear):
            orders.append(order)
        starts = [Candidate(candidate.settings).changed(order=each, hidden=()) for each in orders]
        return min(
            (self.linear[each] for each in starts if each in self.linear), key=itemgetter(0)
        )[1]

    def _trial(self, candidate: Candidate) -> tuple[float, None]:
        """Score a candidate on held-out rows, under the prior that suits it best."""
        model = self._build(candidate)
        linear = self._linear_start(candidate)
        start_from(model, linear_part(linear), self.folds.rng)
        path = self.paths[candidate] = self.folds.first_path(model)
        self.finalists[candidate] = model
        score = best_of(path).loss + (self.folds.margin if candidate.settings["hidden"] else 0)
        if self.folds.is_short:  # the start has seen the rows that its folds hold out
            score += self._optimism(linear) / 2
        if score < min(self.selection.scores.values(), default=np.inf):
            self.trials.best = Trial(candidate, model, TrainingLog(best_epoch=0))
        return score, None
