"""The search among structures for the smallest that held-out rows support."""

import math
from functools import cache

import numpy as np
from scipy.special import chdtri

from qswm_hybrid.lindblad.choices import Choices, memoryless, open_extras, with_hidden
from qswm_hybrid.lindblad.design import blocks_of, work_of
from qswm_hybrid.lindblad.fitting import Fit
from qswm_hybrid.lindblad.generators import TooLargeError
from qswm_hybrid.lindblad.stages import Measured
from qswm_hybrid.lindblad.structure import MOST_LEVELS, Structure
from qswm_hybrid.support.errors import QSWMError

FOLDS = 5
EVIDENCE = 2  # the standard errors by which a larger structure must predict held-out rows better
# An extra claims no memory. It need only predict held-out rows better, and gain more on all rows
# than noise would with this chance.
BY_CHANCE = 1e-3
LEAST_AFTER_EXTRAS = 4  # starts
# the share of the misfit that a hidden level must take away for one more to be tried
PROMISING = 0.1
MOST_WORK = 1e8  # of a Jacobian, for a structure that nobody asked for


class Search:
    """Fits of ever larger structures, until one explains the rows.

    Attributes:
        fits: those that the choices allow, the smallest first.
        kept: the smallest that held-out rows support. Unless the choices ask for a hidden system,
            it has one only if it then leaves nothing but noise.
        skipped: the structures that were too large to try unasked.
    """

    def __init__(
        self,
        data: Measured,
        choices: Choices,
        least: Structure,
        spectators: tuple[int, ...],
        seed: int,
    ) -> None:
        self.data, self.choices, self.rng = data, choices, np.random.default_rng(seed)
        numbers = np.arange(len(data.values)) if data.experiment is None else data.experiment
        _, first, self._experiment = np.unique(numbers, return_index=True, return_inverse=True)
        shuffled, folds = self.rng.permutation(len(first)), np.empty(len(first), int)
        by_duration = shuffled[data.plan.duration[first[shuffled]].argsort(kind="stable")]
        folds[by_duration] = np.arange(len(first)) % FOLDS
        row_folds = folds[self._experiment]
        # The refits are repeated only once a fit has another best optimum.
        self._held_out = cache(lambda fit, best: fit.held_out(row_folds))
        self.skipped: list[Structure] = []

        options = open_extras(choices, least)
        largest = least.changed(extras=[*least.extras, *options])
        data.known.require_in(largest)
        fixed = data.known.extras(largest, choices.fixed)
        self._options = [extra for extra in options if extra not in fixed]
        stated = {*least.extras, *fixed, *data.known.extras(largest, choices.guess)}
        self._require(least := least.changed(extras=sorted(stated)))
        self._needed = least.hidden_levels > 1
        self.fits: list[Fit] = []
        plain = self._plain(memoryless(choices, least, spectators))
        self.kept = self.supported(self.fits)
        # Stepping is slow, so it isn't spent on a hidden system that there is no sign of.
        is_settled = data.plan.has_pulses and self.kept.leaves_noise and not self._needed
        if choices.hidden_levels != 1 and not is_settled:
            self._weigh_hidden(plain)
        self.fits.sort(key=lambda fit: fit.structure.parameter_count)

    def _plain(self, ladder: list[Structure]) -> list[Fit]:
        """The best fit of each structure without a hidden system, up to one that explains."""
        plain: list[Fit] = []
        for structure in ladder:
            if plain and self.data.plan.has_pulses:
                structure = structure.changed(extras=plain[-1].structure.extras)
            for fit in self._tried(structure, plain[-1] if plain else None, asked=not plain):
                plain.append(
                    fit if fit.explains and not structure.drives else self._with_extras(fit)
                )
            if plain[-1].explains:
                break
        return plain

    def _weigh_hidden(self, plain: list[Fit]) -> None:
        """Fit hidden systems, and keep one if it is asked for, or if no simpler cause will do."""
        terms = len(self.kept.structure.terms)
        self._hidden([fit for fit in plain if len(fit.structure.terms) <= terms])
        hidden = [fit for fit in self.fits if fit.structure.hidden_systems]
        if self._needed:
            self.fits, self.kept = hidden, self.supported(hidden)
            return
        hidden = [fit for fit in hidden if fit.leaves_noise]
        if (rival := self.supported(self._memoryless + hidden)) in hidden:
            for fit in self._memoryless:
                fit.borrow(rival, self.rng)
            self._with_extras(self.supported(self._memoryless))
        self.kept = self.supported(self._memoryless + hidden)

    @property
    def _memoryless(self) -> list[Fit]:
        return [fit for fit in self.fits if not fit.structure.hidden_systems]

    def _with_extras(self, start: Fit) -> Fit:
        """Add each extra that held-out rows support, and drop each that they no longer do."""
        fit, seen, options = start, {start.structure}, self._options
        waiting = list(options)
        while waiting:
            extra = waiting.pop(0)
            structure = fit.structure.changed(extras=sorted({*fit.structure.extras} ^ {extra}))
            if structure in seen or not self._has_rows_for(structure):
                continue
            seen.add(structure)
            other = Fit(structure, self.data, fit.blocks, early=False)
            other.follow(fit, fit.best, self.rng)
            is_added = extra in structure.extras
            is_better = self._beats(other, fit) if is_added else not self._beats(fit, other)
            if is_better and other.is_credible:
                fit = other
                waiting += [each for each in options if each not in waiting]
        if fit is not start:
            if fit.structure.drives and not self.data.plan.has_pulses:
                # A strong flaw makes optima of its own, and constant drives are quick to search.
                found, fit = fit.best, Fit(fit.structure, self.data, fit.blocks)
                fit.keep(found)
                fit.run(self.rng, least=LEAST_AFTER_EXTRAS)
            fit.succeed(start, self.rng)
            self.fits = [each for each in self.fits if each.structure != fit.structure] + [fit]
        return fit

    def _has_rows_for(self, structure: Structure) -> bool:
        return 2 * structure.parameter_count <= len(self.data.values) * self.data.share

    def _require(self, structure: Structure) -> None:
        """Refuse now what would be refused after the smaller fits."""
        if len(self.data.values) < structure.parameter_count:
            raise QSWMError(
                f"The smallest model has {structure.parameter_count} parameters, and the records "
                f"have only {len(self.data.values)} row(s). Measure more, or give fewer terms."
            )
        blocks_of(structure, self.data.plan)

    def _hidden(self, plain: list[Fit]) -> None:
        """Fit a hidden system on the terms of each of `plain`, until one explains the rows."""
        levels, environment = self.choices.hidden_levels, self.choices.environment
        fits: list[Fit] = []
        for smaller in plain:
            first = with_hidden(smaller.structure, levels or 2, environment or "static")
            own = self._tried(first, smaller, asked=self._needed and not fits)
            if own and levels is None and first.environment == "static":
                own += self._more_levels(own[0], smaller)
            if own and environment is None:
                own += self._tried(with_hidden(first, levels or 2, "classical"), own[0])
            if own and (first.extras or not any(fit.explains for fit in own)):
                own.append(self._with_extras(self.supported(own)))
            fits += own
            if any(fit.explains for fit in own):
                return
        if not fits or plain[-1].explains:
            return
        best = self.supported(fits)
        if environment is None:
            # An exchange makes beats of its own, which a classical fit may have put down to
            # something else.
            for smaller in dict.fromkeys([plain[0], plain[-1]]):
                quantum = with_hidden(smaller.structure, levels or 2, "quantum")
                if any(fit.explains for fit in self._tried(quantum, smaller)):
                    return
        is_promising = best.squares < (1 - PROMISING) * plain[-1].squares
        if levels is None and environment != "static" and is_promising:
            self._tried(with_hidden(best.structure, 3, environment or "classical"), best)

    def _more_levels(self, fit: Fit, smaller: Fit) -> list[Fit]:
        """Fits with more static levels than `fit`, while each takes away some of the misfit."""
        levels = fit.structure.hidden_levels
        if (
            levels == MOST_LEVELS
            or fit.leaves_noise
            or fit.squares > (1 - PROMISING) * smaller.squares
        ):
            return []
        more = self._tried(with_hidden(fit.structure, levels + 1, "static"), fit)
        return more and more + self._more_levels(more[0], fit)

    def _tried(self, structure: Structure, smaller: Fit | None, asked: bool = False) -> list[Fit]:
        """The structure's fit, or none if it is too large, or is slow and not `asked` for."""
        try:
            blocks = blocks_of(structure, self.data.plan)
        except TooLargeError:
            self.skipped.append(structure)
            return []
        quick = work_of(structure, blocks, self.data.plan) <= MOST_WORK
        if not asked and not (quick and self._has_rows_for(structure)):
            self.skipped.append(structure)
            return []
        fit = Fit(structure, self.data, blocks)
        fit.run(self.rng, smaller)
        self.fits.append(fit)
        return [fit]

    def held_out(self, fit: Fit) -> np.ndarray:
        """Each row's weighted squared residual while it was held out.

        The folds are the same for every fit.
        """
        return self._held_out(fit, fit.best)

    def supported(self, fits: list[Fit]) -> Fit:
        """The fit with the fewest parameters that no other beats on held-out rows."""
        by_size = sorted(fits, key=lambda fit: fit.structure.parameter_count)
        return next(
            fit
            for fit in by_size
            if not any(self._beats(other, fit) for other in fits if other is not fit)
        )

    def _beats(self, fit: Fit, other: Fit) -> bool:
        # Refits stop at a tolerance, which alone can part two structures that explain the rows
        # equally well.
        extra = fit.structure.parameter_count - other.structure.parameter_count
        alike = {"extras": ()}
        is_extra = extra > 0 and fit.structure.changed(**alike) == other.structure.changed(**alike)
        if other.best.deviance - fit.best.deviance <= (
            chdtri(extra, BY_CHANCE) if is_extra else extra
        ):
            return False
        gains = np.bincount(self._experiment, self.held_out(other) - self.held_out(fit))
        margin = 0 if is_extra else EVIDENCE * gains.std() / math.sqrt(len(gains))
        return bool(gains.mean() > margin + self.data.floor)
