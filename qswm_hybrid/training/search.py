"""How a first fit finds a good model by itself, among settings and random starts."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

from qswm_hybrid.data import Windows
from qswm_hybrid.dynamics.world_model import WorldModel
from qswm_hybrid.support.errors import QSWMError
from qswm_hybrid.training.fitters import Fitter, GradientDescent
from qswm_hybrid.training.judging import judged, rollout_error
from qswm_hybrid.training.loop import DivergedError, Monitor, TrainingLog, snapshot
from qswm_hybrid.training.polish import polish
from qswm_hybrid.training.selection import Candidate, Selection, is_wide

_CERTAIN = 0.01  # nats a symbol
_EXACT = 1e-4  # standard deviations of the data
_AGREEMENT = 0.02  # two starts whose scores differ by less than this share have found one optimum
_TRIAL_UPDATES = 400
_FINAL_UPDATES = 1500
_POLISH_ITERATIONS = 700
_FULL_SIZE = 800  # rows; fewer get fewer updates
_SCOUTS = 16  # short trainings, for each further start of a memory
_SCOUT_UPDATES = 200
_SCOUT_STEPS = 8
_SCOUT_HASTE = 4  # times the learning rate
_BEST, _SECOND = 0, 1
# Which choice of settings gets each further random start, by its rank at that time.
_RESTARTS_FOR_SYMBOLS = (_BEST, _BEST)
_RESTARTS_FOR_REALS = (_BEST, _SECOND, _BEST, _SECOND, _BEST, _BEST)


class Trial(NamedTuple):
    """A candidate's model, and the log of its training."""

    candidate: Candidate
    model: WorldModel
    log: TrainingLog


@dataclass
class Trials:
    """What a search works with.

    Attributes:
        build: makes a candidate's untrained model.
        cut: cuts the training and the validation data into a model's windows.
        fitter: the usual fitter of this kind of model, with the user's settings.
        best: the trial that the user is left with if the search stops now.
    """

    build: Callable[[Candidate], WorldModel]
    cut: Callable[[WorldModel], tuple[Windows, Windows | None]]
    fitter: Fitter
    train: Windows
    validation: Windows | None
    best: Trial | None = None

    def run(self, candidate: Candidate, model: WorldModel, fitter: Fitter) -> Trial:
        """Train a model. If it is the first and is interrupted, what it has learned is kept."""
        monitor = Monitor(model, fitter.settings.progress)
        try:
            return Trial(candidate, model, fitter.fit(model, self.train, self.validation, monitor))
        finally:
            if self.best is None and monitor.log.best_epoch >= 0:
                self.best = Trial(candidate, model, monitor.log)

    def suited_to(self, model: WorldModel) -> "Trials":
        """Return these trials with the windows of a model, which may be of another kind."""
        train, validation = self.cut(model)
        return replace(self, train=train, validation=validation)

    def judge(self, model: WorldModel) -> float:
        """Score a model's short and long forecasts of the validation data."""
        held_out = self.validation or self.train
        return judged(model, self.train.data, held_out.data, self.train.horizon)


Search = Callable[[Trials], Trial]
"""Trains candidates, and returns the winner."""


def train_once(trials: Trials) -> Trial:
    """Train the one model that the settings describe."""
    return trials.run(Candidate(), trials.build(Candidate()), trials.fitter)


@dataclass(frozen=True)
class Race:
    """A search that trains each choice of settings once, and then restarts the best.

    Attributes:
        choices: the settings to try.
        restarts: for each further random start, the rank of the choice that gets it.
        solved: a score that ends the race, as nothing is left to gain.
        varied: settings that every other start has besides.
        score: gives a trial's score. By default it is the best loss in its log.
    """

    choices: Sequence[dict[str, Any]]
    restarts: Sequence[int] = ()
    solved: float = -math.inf
    varied: dict[str, Any] = field(default_factory=dict)
    score: Callable[[Trial], float] = lambda trial: trial.log.best_loss

    def __call__(self, trials: Trials) -> Trial:
        resumption = trials.fitter.resumption
        weights, stored = (resumption and resumption.read_race()) or ({}, {"scores": []})
        earlier = [math.inf if score is None else score for score in stored["scores"]]

        def trial(candidate: Candidate) -> tuple[float, Trial]:
            model = trials.build(candidate)
            place = len(selection.scores)
            if place >= len(earlier):
                result = trials.run(candidate, model, trials.fitter)
                return self.score(result), result
            if earlier[place] == min(earlier) < math.inf:
                model.load_state_dict(weights)
            return earlier[place], Trial(candidate, model, TrainingLog(**stored["log"]))

        selection = Selection(trial)
        for candidate in self._candidates(selection):
            selection.score(candidate)
            if len(selection.scores) < len(earlier):
                continue
            leader = trials.best = selection.leader and selection.leader[1]
            if resumption is not None:
                scores = [_finite(score) for score in selection.scores.values()]
                progress = {
                    "scores": scores,
                    "log": asdict(leader.log if leader else TrainingLog()),
                }
                resumption.race = snapshot(leader.model) if leader else {}, progress
        winner = selection.among([])[1]
        winner.log.race = winner.log.race or _table(selection)
        return winner

    def _candidates(self, selection: Selection[Trial]) -> Iterator[Candidate]:
        """Yield each next candidate, until one is good enough or two starts agree."""
        choice_of: dict[Candidate, int] = {}
        for place in range(len(self.choices) + len(self.restarts)):
            best = [selection.scores[each] for each in selection.ranking[:2]]
            agree = len(best) == 2 and best[1] - best[0] <= _AGREEMENT * abs(best[0])
            if (best and best[0] <= self.solved) or (agree and len(self.choices) == 1):
                return
            choice = place
            if place >= len(self.choices):
                ranked = list(dict.fromkeys(choice_of[each] for each in selection.ranking)) or [0]
                choice = ranked[min(self.restarts[place - len(self.choices)], len(ranked) - 1)]
            start = list(choice_of.values()).count(choice)
            candidate = Candidate(self.choices[choice] | (self.varied if start % 2 else {}), start)
            choice_of[candidate] = choice
            yield candidate


def _table(selection: Selection[Trial]) -> dict[str, float | None]:
    """Return the score of each candidate for the log, with the best first."""
    ranked = sorted(selection.scores.items(), key=lambda pair: pair[1])
    return {str(each): _finite(score) for each, score in ranked}


def _finite(score: float) -> float | None:
    return score if score < math.inf else None


def race_memories(varies_width: bool, trials: Trials) -> Trial:
    """Train up to three starts of a state that remembers symbols, as it has poor local optima.

    The first is the model as it is built. Each other is the best of many scouts: starts that have
    been trained briefly, on the first few steps of each stretch.

    Args:
        varies_width: whether the scouts may set `wide_start`.
        trials: what the search works with.
    """
    settings = trials.fitter.settings
    hasty = settings.model_copy(update={"learning_rate": _SCOUT_HASTE * settings.learning_rate})
    updates = math.ceil(_SCOUT_UPDATES * settings.effort)
    fitter = GradientDescent(hasty, trials.fitter.seed, updates=updates)
    build = trials.build
    held_out = trials.validation or trials.train
    short = replace(trials, train=_opening(trials.train), validation=_opening(held_out))

    def scout(candidate: Candidate) -> tuple[float, WorldModel]:
        trial = short.run(candidate, build(candidate), fitter)
        return trial.log.best_loss, trial.model

    def scouted(candidate: Candidate) -> WorldModel:
        if not candidate.start:
            return build(candidate)
        starts = range(1 + (candidate.start - 1) * _SCOUTS, 1 + candidate.start * _SCOUTS)
        scouts = (
            Candidate({"wide_start": is_wide(each)} if varies_width else {}, each)
            for each in starts
        )
        return Selection(scout).among(scouts, enough=_CERTAIN)[1]

    trials.build = scouted
    return Race([{}], _RESTARTS_FOR_SYMBOLS, _CERTAIN)(trials)


def or_a_window(search: Search, trials: Trials) -> Trial:
    """Search for a memory, and unless that is certain, try a window model in its place.

    A small state can fail to learn what a network reads off the last few observations.
    """
    memory = trials.best = search(trials)
    if memory.log.best_loss <= _CERTAIN:
        return memory
    forgetful = Candidate({"recurrent": False})
    try:
        window = trials.build(forgetful)
    except QSWMError:  # the backend always remembers, or a user's part suits no window
        return memory
    held_out = (trials.validation or trials.train).data
    if held_out.lengths.max() <= window.encoder.history:
        return memory

    def trial(candidate: Candidate) -> tuple[float, Trial]:
        result = memory
        if candidate == forgetful:
            # The checkpoint stays that of the memory, so a fit that is resumed repeats this one.
            fitter = replace(trials.fitter, resumption=None)
            result = trials.suited_to(window).run(candidate, window, fitter)
        lead = max(window.encoder.history, memory.model.encoder.history)
        return rollout_error(result.model, held_out, lead, trials.train.horizon), result

    selection = Selection(trial)
    winner = selection.among([memory.candidate, forgetful])[1]
    winner.log.race = _table(selection)
    return winner


def _opening(windows: Windows) -> Windows:
    """Return what scouts see. Where values are missing, a few steps might hold no target."""
    return windows if windows.data.has_gaps else windows.cropped(_SCOUT_STEPS)


def race_reals(choices: Sequence[dict[str, Any]], varied: dict[str, Any], trials: Trials) -> Trial:
    """Race short trainings, train the winner on, and polish it."""
    settings = trials.fitter.settings
    if "weight_decay" not in settings.model_fields_set:  # it would shrink classical steps alone
        settings = settings.model_copy(update={"weight_decay": 0.0})
    rows = int(trials.train.data.lengths.sum())
    effort = min(1, max(0.3, rows / _FULL_SIZE))

    def scaled(updates: int) -> int:
        return math.ceil(updates * settings.effort * effort)

    seed = trials.fitter.seed
    fitter = trials.fitter = GradientDescent(
        settings, seed, trials.fitter.resumption, updates=scaled(_TRIAL_UPDATES)
    )
    winner = Race(
        choices, _RESTARTS_FOR_REALS, _EXACT, varied, lambda trial: trials.judge(trial.model)
    )(trials)
    if next(iter(winner.log.race.values())) <= _EXACT:  # type: ignore[operator]
        return winner
    judge = partial(trials.judge, winner.model)
    final = replace(
        fitter, seed=seed + 1, trained=True, updates=scaled(_FINAL_UPDATES), judge=judge
    )
    try:
        winner.log.extend(trials.run(winner.candidate, winner.model, final).log)
    except DivergedError:  # which leaves the weights that won
        winner.log.notes.append(
            "Further training of the winner diverged, so its weights from the race were kept."
        )
    polish(winner.model, trials.train, judge, scaled(_POLISH_ITERATIONS), seed)
    winner.log.best_loss = judge()
    return winner
