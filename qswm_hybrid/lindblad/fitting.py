"""The search for one structure's best weights, from random starts and from those of other fits."""

import math
from dataclasses import replace
from itertools import combinations, product

import numpy as np

from qswm_hybrid.estimation.stages import MARGIN, Restarts, Solution, Stop
from qswm_hybrid.lindblad.design import work_of
from qswm_hybrid.lindblad.generators import Block
from qswm_hybrid.lindblad.images import upright
from qswm_hybrid.lindblad.stages import (
    EXACT,
    FASTEST_STATED,
    SLIPS,
    Measured,
    RecordStage,
    aliased,
    ladder,
    stated_gains,
)
from qswm_hybrid.lindblad.structure import Structure, Weights, support

MOST_STARTS, LEAST_STARTS = 12, 2
ENOUGH = 5  # starts that agree on an optimum, even if it doesn't explain the rows
ENOUGH_STEPPED = 3  # the same where waveforms are stepped, which is slow
START_BUDGET = 1.5e8  # the starts times the work of a Jacobian
ALARM = 3  # in sigma
UNDERSTATED = 2  # the chi-square a point up to which residuals without a pattern count as noise
MOST_CONTRAST = 0.5  # by which a readout may be off, in its scale or its offset


class Fit(Restarts[RecordStage]):
    """The optima of one structure on some records. `blocks` are those of `blocks_of`.

    A fit that only goes on from another needs no `early` stages.
    """

    def __init__(
        self, structure: Structure, data: Measured, blocks: list[Block], early: bool = True
    ) -> None:
        super().__init__(
            ladder(structure, data, blocks, early),
            early=Stop(tolerance=3, patience=1, steps=15),
            final=Stop(tolerance=0.3, patience=2, steps=40),
        )
        self.structure, self.data, self.blocks = structure, data, blocks
        self._guess = data.known.start(structure)

    def is_implausible(self, optimum: Solution) -> bool:
        """Whether it has a faster alias of a frequency, or a drive with the other sign than stated.

        Evenly spaced times can't tell the first, and rows of Z alone can't tell the second.
        """
        weights, guess = map(self.structure.weights, (optimum.entries, self._guess))
        is_alias = aliased(weights["terms"] - np.nan_to_num(guess["terms"]))
        is_reversed = (weights["gains"] * np.nan_to_num(guess["gains"], nan=1) < 0).any()
        return bool(is_reversed or (is_alias and not self.data.plan.has_pulses))

    @property
    def weights(self) -> Weights:
        """A fresh copy of the best weights."""
        return self.structure.weights(self.best.entries)

    @property
    def squares(self) -> float:
        """The weighted sum of squared residuals: chi-square, where there are errors."""
        return float(self.whole.squares(self.best.predicted).sum())

    @property
    def freedom(self) -> float:
        fixed = int(np.isfinite(self.whole.held).sum())
        return max(self.whole.count - max(self.structure.parameter_count - fixed, 0), 1)

    @property
    def explains(self) -> bool:
        """Whether the errors account for the residuals, or rounding does if there are none."""
        if self.data.errors is None:
            return self.squares < 100 * EXACT**2 * self.freedom
        squares, values = self.squares, self.data.values
        if self.data.errors_at is not None:
            # Where an outcome is rare, errors at either the measured or the fitted means inflate
            # chi-square, and those halfway don't.
            errors = self.data.errors_at((values + self.best.predicted) / 2)
            squares = float((((values - self.best.predicted) / errors) ** 2).sum())
        return squares - self.freedom < ALARM * math.sqrt(2 * self.freedom)

    @property
    def leaves_noise(self) -> bool:
        """Whether it explains the rows, or would if the errors were known or a little larger.

        Noise is independent from each time of a curve to the next, and a misfit is not.
        """
        if self.explains:
            return True
        if self.data.errors is not None and self.squares > UNDERSTATED * self.freedom:
            return False
        residuals = (self.data.values - self.best.predicted) * np.sqrt(self.data.precisions)
        earlier, later = self.data.plan.neighbours()
        products = residuals[earlier] @ residuals[later]
        return bool(products <= ALARM * math.sqrt(len(earlier)) * np.mean(residuals**2))

    @property
    def is_credible(self) -> bool:
        """Whether its readout is near enough to a true one, rather than a stand-in for a term."""
        return bool((abs(self.weights["contrasts"]) < MOST_CONTRAST).all())

    def run(self, rng: np.random.Generator, smaller: "Fit | None" = None, least: int = 1) -> None:
        """Climb from random starts until enough agree on the best weights, or the budget is spent.

        Every other start takes over what it can from the fit of a `smaller` structure. No fewer
        than `least` are made.
        """
        # Between gates, the search for the qubits' own terms is the hard one, and a hidden system
        # inherits its result.
        budget = START_BUDGET / (2 if self.data.plan.gates and self.structure.hidden_systems else 1)
        work = work_of(self.structure, self.blocks, self.data.plan)
        starts = int(np.clip(budget / max(work, 1), LEAST_STARTS, MOST_STARTS))
        is_stepped = self.data.plan.has_pulses
        if is_stepped:  # the first structure's search is the one that later ones build on
            starts = MOST_STARTS if smaller is None else LEAST_STARTS
        for start in range(starts):
            # The first start is the data sheet: the stated drives, the guesses, and little else.
            is_stated = not start and (self.structure.drives or not np.isnan(self._guess).all())
            scale = 0.3 / self.whole.typical if is_stated else None
            weights = self._random(rng, scale, any_gains=start % 4 > 1)
            if smaller is not None and start % 2 == 0:
                weights = self._inherit(weights, smaller, smaller.best)
            self.climb(self.whole.parts(weights))
            agreeing = sum(each.deviance < self.best.deviance + MARGIN for each in self.optima)
            enough = 2 if self.explains else ENOUGH_STEPPED if is_stepped else ENOUGH
            if agreeing >= enough and start + 1 >= least:
                break
        # A slow turn doesn't show in the first rows, which may lead a climb to drop it for good.
        for _ in range(0 if self.explains or self.data.plan.gates else starts // 4):
            self.finish(self.whole.parts(self._random(rng, scale=1 / self.whole.length)))
        if smaller is not None and self.best.deviance > smaller.best.deviance:
            self.follow(smaller, smaller.best, rng)
        self._refine()

    def follow(self, other: "Fit", optimum: Solution, rng: np.random.Generator) -> None:
        """Descend on all rows from an optimum of another structure."""
        weights = self._random(rng, scale=0.1 / self.whole.length)
        self.finish(self.whole.parts(self._inherit(weights, other, optimum)))

    def succeed(self, other: "Fit", rng: np.random.Generator) -> None:
        """Take the place of a fit that this one followed, with its likes of that one's rivals."""
        for rival in other.rivals()[:MOST_STARTS]:
            if other.differs(rival):
                self.follow(other, rival, rng)
        self._refine()

    def differs(self, optimum: Solution) -> bool:
        """Whether an optimum has other terms than the best, as far as the rows' times can show."""
        terms = self.structure.weights(optimum.entries)["terms"]
        return bool((abs(terms - self.weights["terms"]) * self.whole.length > 0.1).any())

    def borrow(self, larger: "Fit", rng: np.random.Generator) -> None:
        """Start also from a larger structure's best terms, lest it win by a luckier search."""
        stage, old = self.whole, larger.structure
        weights = self._inherit(self._random(rng, scale=0.1 / stage.length), larger, larger.best)
        shifted = np.array(
            [[word == each for word in self.structure.terms] for each in old.shifted]
        )
        for offset in [0, *old.offsets(larger.best.entries) @ shifted]:
            start = stage.revived(weights | {"terms": weights["terms"] + offset})
            trial = stage.descend(start, Stop(tolerance=3, patience=1, steps=5))
            if trial.deviance < self.best.deviance - MARGIN:
                self.finish(trial.parts)
                self._refine()

    def _refine(self) -> None:
        """Try the optima that lie beside the best, and take the best of all to the bottom."""
        for weights in self.whole.slips(self.weights, SLIPS[:4]):
            self._try(weights)
        self._mirror()
        if self.structure.drives and self.is_implausible(self.best):
            self._turn_upright()
        self.keep(self.whole.descend(self.optima.pop(0).parts, Stop()))

    def _turn_upright(self) -> None:
        """Put in each optimum's place its mirror image with the stated signs of the drives."""
        found, self.optima = self.optima, []
        for optimum in found:
            entries = optimum.entries
            if optimum.deviance < found[0].deviance + MARGIN:
                entries = upright(self.whole, entries, self._guess)
            self.keep(replace(optimum, parts=self.whole.parts(self.structure.weights(entries))))

    def _random(
        self, rng: np.random.Generator, scale: float | None, any_gains: bool = False
    ) -> Weights:
        """Weights with frequencies in the range that the times can show, and a little noise.

        What the user guessed is taken, and so are the stated drives but for `any_gains`.
        """
        structure, length = self.structure, self.whole.length
        fastest = 1 if self.data.plan.gates else 0.5
        scale = scale or math.exp(rng.uniform(math.log(min(1 / length, 0.1)), math.log(fastest)))
        weights = structure.weights(rng.normal(scale=scale, size=structure.size))
        weights["terms"] /= [len(support(word)) for word in structure.terms]
        weights["shifts"] = rng.normal(
            scale=min(scale, 2 / length), size=structure.shapes["shifts"]
        )
        weights["exchanges"] /= 3
        usual = {
            **dict.fromkeys(("noise", "switching", "jumps"), 0.2 / length),
            **dict.fromkeys(("phases", "tilts", "contrasts", "lead", "failures", "crosstalk"), 0),
            **dict.fromkeys(("delays", "filters"), 0.3),
            "populations": 1,
            "flips": [[[0.99]], [[0.01]]],
            # At zero these have no gradient where the rows can't tell their sign.
            **dict.fromkeys(("broadenings", "stark"), 0.4 / length),
            "spreads": 0.02,
        }
        for name, value in usual.items():
            weights[name][:] = value
        stated = stated_gains(structure, self.data.plan.unit)
        is_stated = (stated < FASTEST_STATED) & (stated * length > 0.1)
        if not any_gains:
            weights["gains"] = np.where(is_stated, stated, abs(weights["gains"]))
        elif structure.drives:  # the first drive's sign is mostly a convention
            sizes = np.exp(rng.uniform(math.log(min(0.5 / length, 0.1)), 0)) * stated / stated.max()
            weights["gains"] = np.where(is_stated & (rng.random() < 0.5), stated, sizes)
            weights["gains"][1:] *= rng.choice([1, -1], len(stated) - 1)
        if structure.levels == 3:  # a transmon's is negative, and a few times its fastest drive
            drive = abs(weights["gains"]).max() if structure.drives else scale
            weights["anharmonicities"][:] = -drive * math.exp(rng.uniform(0, 2.5))
        entries = structure.entries(weights)
        return structure.weights(np.where(np.isnan(self._guess), entries, self._guess))

    def _inherit(self, weights: Weights, other: "Fit", optimum: Solution) -> Weights:
        """`weights`, with all that an optimum of another structure has in common with them."""
        known = other.structure.weights(optimum.entries)
        for name in ("terms", "noise"):
            places = {label: place for place, label in enumerate(getattr(self.structure, name))}
            for label, value in zip(getattr(other.structure, name), known.pop(name), strict=True):
                if label in places:
                    weights[name][places[label]] = value
        shapes = self.structure.shapes
        return weights | {name: each for name, each in known.items() if each.shape == shapes[name]}

    def exchanges(self) -> list[Solution]:
        """The best optimum, and those where two terms that share a qubit have changed places.

        Curves that show only the sizes of a + b and a - b can't tell which of the two is a.
        """
        words, found = self.structure.terms, [self.best]
        for (first, second), sign in product(combinations(range(len(words)), 2), (1, -1)):
            weights, places = self.structure.weights(found[0].entries), [first, second]
            pair = weights["terms"][places]
            is_shared = set(support(words[first])) & set(support(words[second]))
            if is_shared and np.ptp(abs(pair)) * self.whole.length > 0.05:
                weights["terms"][places] = sign * pair[::-1]
                found += [
                    optimum
                    for optimum in self._try(weights)
                    if np.ptp(abs(optimum.entries[places]) - abs(pair)) > np.ptp(abs(pair))
                ]
        return found

    def _mirror(self) -> None:
        """Try the other sign for each term, and for all at once."""
        count = len(self.structure.terms)
        for signs in [*(1 - 2 * np.eye(count)), *[-np.ones(count)] * (count > 1)]:
            weights = self.weights
            if abs(weights["terms"][signs < 0]).max() * self.whole.length < 0.1:
                continue
            weights["terms"] *= signs
            if (signs < 0).all():  # time runs backwards, so all that turns must turn the other way
                for turning in (weights["shifts"], weights["detunings"], weights["phases"][0]):
                    turning *= -1
            self._try(weights)

    def _try(self, weights: Weights) -> list[Solution]:
        """Descend from `weights` and keep the optimum, unless the rows plainly rule them out."""
        parts = self.whole.parts(weights)
        if self.whole.at(parts).deviance >= self.best.deviance + 300:
            return []
        optimum = self.whole.descend(parts, Stop(tolerance=0.3, patience=1, steps=10))
        self.keep(optimum)
        return [optimum]

    def held_out(self, folds: np.ndarray) -> np.ndarray:
        """Each row's weighted squared residual when the fit is repeated without its fold."""
        stage, squares = self.whole, np.zeros(len(folds))
        for fold in np.unique(folds):
            rest = replace(stage, precisions=stage.precisions * (folds != fold))
            refit = rest.descend(self.best.parts, Stop(tolerance=0.5, patience=1, steps=10))
            squares[folds == fold] = stage.squares(refit.predicted)[folds == fold]
        return squares

    def reweight(self, errors: np.ndarray | None) -> None:
        """Repeat the best fit, and score the others, with these errors."""
        self.data = self.data._replace(errors=errors)
        self.ladder[-1] = replace(self.whole, precisions=self.data.precisions)
        others = [self.whole.at(other.parts) for other in self.optima[1:]]
        self.optima = [self.whole.descend(self.best.parts, Stop()), *others]
