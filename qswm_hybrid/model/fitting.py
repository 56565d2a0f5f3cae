"""The course of one `fit` on trajectories: build, split, search, train and calibrate."""

import copy
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from torch import Tensor

from qswm_hybrid.data import Trajectories, Windows
from qswm_hybrid.data.profile import Profile
from qswm_hybrid.data.tables.time.steps import require_step
from qswm_hybrid.data.validation import hold_out
from qswm_hybrid.data.wild import without_wild_values
from qswm_hybrid.dynamics.rest import UnsteerableError
from qswm_hybrid.dynamics.world_model import WorldModel
from qswm_hybrid.model.architecture import Architecture, Recipe
from qswm_hybrid.model.forecaster import FittedForecaster
from qswm_hybrid.model.kinds import for_search, kind_for
from qswm_hybrid.model.kinds.base import CHOSEN
from qswm_hybrid.model.notes import (
    beside_the_ridge,
    notes_on,
)
from qswm_hybrid.support.errors import QSWMError, unknown
from qswm_hybrid.support.memory import within_memory
from qswm_hybrid.support.migration import late_defaults
from qswm_hybrid.training.calibration import calibrate_errors, warmed_split
from qswm_hybrid.training.fitters import FITTERS, Fitter
from qswm_hybrid.training.loop import Training, TrainingLog
from qswm_hybrid.training.noisy import prune, rehearse
from qswm_hybrid.training.resumption import Resumption
from qswm_hybrid.training.search import Search, Trial, Trials, train_once
from qswm_hybrid.training.selection import Candidate
from qswm_hybrid.training.values import fit_values

_FEWEST_RECALIBRATED = 100  # rows; a further fit on fewer keeps the earlier intervals

Validation = float | Trajectories | None


@dataclass
class Fit:
    """One call of `fit`. It never changes the `QSWM`, which takes `result` afterwards.

    Attributes:
        recipe, given: the backend and the settings that the user asked for.
        like: a tensor with the device and the precision of new weights.
        model: the model to go on from, or None for a new one. Its weights are trained in place.
        result: what has been learned, which is also set when the fit is interrupted.
    """

    recipe: Recipe
    given: Architecture
    like: Tensor
    model: FittedForecaster | None
    settings: Training
    resumption: Resumption | None
    result: FittedForecaster | None = None

    def run(self, data: Trajectories, validation: Validation) -> TrainingLog:
        """Fit the data, and return the log."""
        _check(data, validation)
        search: Search = train_once
        rebuild = None
        notes: list[str] = []
        if self._bridges_gaps(data):
            data, notes = without_wild_values(data)
            if isinstance(validation, Trajectories):
                validation, more = without_wild_values(validation)
                notes += [f"In the validation data: {note}" for note in more]
        if self.resumption is not None:
            self._take_stored_options(self.resumption, data)
        if self.model is None:
            self.model, search, rebuild = self._plan(data, validation)
        model = self.model = copy.copy(self.model)
        kept, held_out = _split(data, validation, model.core.lead, borrow=rebuild is not None)
        built = {model.core: model}

        def cut(core: WorldModel) -> tuple[Windows, Windows | None]:
            windows = partial(self._windows, built[core])
            return windows(kept), None if held_out is None else windows(held_out)

        def build(candidate: Candidate) -> WorldModel:
            new = model if rebuild is None else rebuild(candidate)
            new.standardise(train.data)
            built[new.core] = new
            rehearse(new.core, is_on=not self.settings.is_plain)
            return new.core

        def held_out_for(core: WorldModel) -> Trajectories | None:
            """The search may have found a dead time, and so a longer warm-up."""
            if not validation or isinstance(validation, Trajectories):
                return None if checked is None else checked.data
            return model.conformed(warmed_split(core, data, validation, rebuild is not None)[1])

        def finish(trial: Trial, steps: int) -> None:
            """Give the weights their intervals, unless both are those of an earlier fit."""
            _, core, log = trial
            rehearse(core, is_on=False)
            is_few = fitter.trained and train.data.lengths.sum() < _FEWEST_RECALIBRATED
            is_current = core.intervals_hold and core.measured_under.numel()
            if not is_current or (log.best_epoch >= 0 and not is_few):
                measured = held_out_for(core)
                built[core].trust_actions(measured)
                calibrate_errors(
                    core, train.data, measured, steps, fitter.seed, log.cross_validated
                )
            self.result = built[core]

        train, checked = cut(model.core)
        fitter = self._fitter(model, train, checked)
        model.standardise(train.data)
        trials = Trials(build, cut, fitter, train, checked)
        try:
            with within_memory("Lower batch_size, horizon or dim."):
                winner = trials.best = search(trials)
                prune(trials, winner)
                finish(winner, winner.log.steps)
        except QSWMError:
            raise
        except BaseException:  # what was learned before Ctrl-C, or an error in a callback, is kept
            if (best := trials.best) is not None:
                finish(best, steps=0)
            raise
        finally:
            rehearse(model.core, is_on=False)
        fit_values(winner.model, cut(winner.model)[0], self.settings.sweeps, fitter.seed)
        if self.resumption is not None:
            self.resumption.discard()
        winner.log.notes += [*notes, *notes_on(built[winner.model], winner.log)]
        if rebuild is not None and Profile.of(kept).is_series:
            winner.log.notes += beside_the_ridge(
                winner.model, train.data, held_out_for(winner.model)
            )
        return winner.log

    def _take_stored_options(self, stored: Resumption, data: Trajectories) -> None:
        """Give the backend the defaults that it had when the stored training began."""
        model, own = self.model, self.recipe.options
        if model is not None:
            own = own | getattr(model.core.backend, "settings", {})
        if stored.options.keys() <= own.keys():
            return
        recipe = replace(self.recipe, options=stored.options | own)
        settings = self.given.completed(**stored.settled) if model is None else model.architecture
        with suppress(QSWMError):  # the file is another model's, and is refused when it is read
            core = FittedForecaster.build(recipe, settings, Profile.of(data), self.like).core
            self.recipe = recipe
            self.model = None if model is None else replace(model, recipe=recipe, core=core)

    def _bridges_gaps(self, data: Trajectories) -> bool:
        """Return whether this is a series, and its model will take missing values as they come."""
        profile = Profile.of(data)
        if not profile.is_series:
            return False
        if self.model is not None:
            return self.model.kind.bridges_gaps
        return kind_for(self.recipe, self.given, profile).bridges_gaps

    def _plan(
        self, data: Trajectories, validation: Validation
    ) -> tuple[FittedForecaster, Search, Callable[[Candidate], FittedForecaster] | None]:
        """Return a new model, its search, and what builds the candidates if there are several."""
        profile = Profile.of(_sizing(data, validation))
        stored = self.resumption
        given = self.given.completed(**stored.settled if stored else {})
        is_plain = self.settings.is_plain or not validation or bool(stored and stored.plain)
        usual = FittedForecaster.build(self.recipe, given, profile, self.like)
        if stored and (
            late := late_defaults(stored.stored, dict(usual.architecture), profile.has_reals)
        ):
            given = given.completed(**late)
            usual = FittedForecaster.build(self.recipe, given, profile, self.like)
        is_open = self.like.is_cpu and self.settings.allows_steering and not is_plain
        if is_open and (searched := for_search(self.recipe, given, profile)) != given:
            with suppress(UnsteerableError):  # a state that is too small is trained instead
                usual = FittedForecaster.build(self.recipe, searched, profile, self.like)
                usual.reasons["steered"] = usual.kind.rules[0].reason
                given = searched
        reasons = usual.reasons
        is_plain = is_plain or usual.kind.fitter_for(self.settings) != usual.kind.fitter
        if not usual.searches or (is_plain and not (validation and usual.kind.always_searches)):
            return usual, train_once, None
        reopened = given.model_copy(update={"recurrent": self.given.recurrent})
        if kind_for(self.recipe, reopened, profile) is usual.kind:  # a checkpoint settles it early
            given = reopened
        shared, search = usual.kind.plan(given, usual.architecture, profile)

        def rebuild(candidate: Candidate) -> FittedForecaster:
            settings = shared.completed(**candidate.settings)
            model = FittedForecaster.build(
                self.recipe, settings, profile, self.like, candidate.start
            )
            own = reasons if model.kind is usual.kind else model.reasons
            return replace(model, reasons=own | dict.fromkeys(candidate.settings, CHOSEN))

        return rebuild(Candidate()), search, rebuild

    def _windows(self, model: FittedForecaster, data: Trajectories) -> Windows:
        windows = model.windows(data)
        if self.settings.from_start:
            windows = windows.from_start()
        else:
            windows = windows.sample(self.settings.windows, model.architecture.seed)
        windows.with_targets()  # refuses data on which every loss would be 0
        return windows

    def _fitter(self, model: FittedForecaster, train: Windows, checked: Windows | None) -> Fitter:
        settings = self.settings
        name = settings.fitter or model.kind.fitter_for(settings)
        if name not in FITTERS:
            raise unknown("fitter", name, FITTERS)
        if (settings.optimizer or settings.callbacks) and not FITTERS[name].makes_updates:
            raise QSWMError(
                f"The {name} fitter has no epochs of updates, so it takes no "
                "optimizer or callbacks."
            )
        if self.resumption is not None:
            if settings.optimizer:
                raise QSWMError(
                    "A checkpoint can't hold the state of your own optimizer. Save the model "
                    "from a callback."
                )
            self.resumption.course = {
                "backend": self.recipe.name or type(model.core.backend).__name__,
                "architecture": dict(model.architecture),
                "settings": getattr(model.core.backend, "settings", None),
                "precision": model.core.weight.dtype,
                "data": train.data.digest(),
                "validation": None if checked is None else checked.data.digest(),
                "training": settings.model_dump(exclude={"progress", "optimizer", "callbacks"}),
            }
        return FITTERS[name](settings, model.architecture.seed, self.resumption, model.calibrated)


def _check(data: Trajectories, validation: Validation) -> None:
    if not isinstance(data, Trajectories):
        raise QSWMError(
            f"data must be Trajectories, as load_data returns, not {type(data).__name__}."
        )
    if isinstance(validation, Trajectories):
        require_step(data.columns, validation)
    elif validation and not (isinstance(validation, float) and 0 < validation < 1):
        raise QSWMError(
            f"validation must be a share below 1, Trajectories or None, not {validation!r}."
        )


def _split(
    data: Trajectories, validation: Validation, lead: int, borrow: bool = False
) -> tuple[Trajectories, Trajectories | None]:
    if isinstance(validation, Trajectories):
        return data, validation
    return hold_out(data, validation, lead, borrow) if validation else (data, None)


def _sizing(data: Trajectories, validation: Validation) -> Trajectories:
    """Return the data that defaults follow from: what trains, unless only the rest has gaps."""
    try:
        kept, _ = _split(data, validation, lead=1)  # the history is one of those defaults
    except QSWMError:  # the split for the built model says how much data that needs
        return data
    return data if data.has_gaps and not kept.has_gaps else kept
