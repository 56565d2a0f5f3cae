"""The likelihood of records, and the stages of ever longer times that a fit goes through.

Across a gap in the times, a fit can count a whole turn too many or too few, so a stage tries both.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg

from qswm_hybrid.estimation.parts import Part, entries_of
from qswm_hybrid.estimation.stages import Solution, Stage
from qswm_hybrid.lindblad.design import RecordDesign
from qswm_hybrid.lindblad.generators import Block, TooLargeError
from qswm_hybrid.lindblad.known import Known, named
from qswm_hybrid.lindblad.plan import Plan
from qswm_hybrid.lindblad.stepping import COARSE, FINE
from qswm_hybrid.lindblad.structure import Structure, Weights, support

GROWTH = 1.8  # of the longest time, from stage to stage
SLIPS = (1, -1, 2, -2, 3, -3, 5, -5, 8, -8, 13, -13)  # the whole turns that are tried across a gap
FASTEST_STATED = 30  # a drive that would turn further in a unit of time has a unit of its own
EXACT = 1e-7  # residuals below this are taken for rounding
_GAP_STEPS = 3  # a gap is longer than so many of the steps that follow it,
_GAP_SHARE = 0.4  # and than this share of the time at its end


class Measured(NamedTuple):
    """The rows of some records, with their values and perhaps their standard errors.

    `errors_at` gives the errors at other means, where they come from shots. Rows that count
    the outcomes of the same shots have the same number in `experiment`. As their values sum to one,
    only a `share` of them is free.
    """

    plan: Plan
    values: np.ndarray
    errors: np.ndarray | None
    errors_at: Callable[[np.ndarray], np.ndarray] | None = None
    experiment: np.ndarray | None = None
    share: float = 1
    known: Known = Known()

    @property
    def precisions(self) -> np.ndarray:
        return np.ones(len(self.values)) if self.errors is None else self.errors**-2.0

    @property
    def floor(self) -> float:
        """A weighted mean square that is too small to tell from zero."""
        return EXACT**2 if self.errors is None else 0.01


@dataclass(frozen=True)
class RecordStage(Stage):
    """The rows up to some duration, with their measured values.

    The deviance is that of Gaussian noise whose scale is fitted too, so that one tolerance suits a
    model that explains the rows and one that doesn't, with errors or without.

    Attributes:
        length: The rows' root-mean-square duration.
        floor: What is added to the variance of the noise.
        beyond: The mean duration of the rows after the last gap in the times, or 0 without a gap.
        held: The value of each entry that no step may move, and NaN for the others.
        share: That of `Measured`.
        typical: The duration that sets how much the rows tell of a frequency.
        limits: The size that each entry may have.
    """

    design: RecordDesign
    length: float
    values: np.ndarray
    precisions: np.ndarray
    floor: float
    beyond: float
    held: np.ndarray
    share: float
    typical: float
    limits: np.ndarray

    def predict(self, entries: np.ndarray) -> np.ndarray:
        if (abs(entries) <= self.limits).all():
            with suppress(TooLargeError):
                return self.design.predict(entries)
        return np.full(len(self.values), np.inf)  # a wild step, which the descent then refuses

    @property
    def count(self) -> float:
        """The number of free values."""
        return np.count_nonzero(self.precisions) * self.share

    def parts(self, weights: Weights) -> list[Part]:
        """The weights, with the held values in their places, in the form that a descent moves."""
        structure = self.design.structure
        entries = np.where(np.isnan(self.held), structure.entries(weights), self.held)
        return structure.parts(structure.weights(entries))

    def jacobian(self, entries: np.ndarray) -> np.ndarray:
        """The derivatives of the means, which are zero by the entries that are held."""
        return self.design.jacobian(entries) * np.isnan(self.held)

    def squares(self, predicted: np.ndarray) -> np.ndarray:
        """Each row's weighted squared residual."""
        return self.precisions * (predicted - self.values) ** 2

    def _variance(self, predicted: np.ndarray) -> float:
        return float(self.squares(predicted).sum() / self.count + self.floor)

    def deviance(self, predicted: np.ndarray) -> float:
        return self.count * math.log(self._variance(predicted))

    def linearised(self, solution: Solution) -> tuple[np.ndarray, np.ndarray]:
        roots = np.sqrt(self.precisions / self._variance(solution.predicted))
        jacobian = roots[:, None] * self.jacobian(solution.entries)
        local = linalg.block_diag(*(part.jacobian for part in solution.parts))
        gradient = roots * (solution.predicted - self.values) @ jacobian
        return gradient, local.T @ (jacobian.T @ jacobian) @ local

    def stiffness(self, solution: Solution) -> np.ndarray:
        powers = [
            {"frequencies": 2, "rates": 1}.get(group, 0) for group in self.design.structure.groups
        ]
        return (
            self.precisions.sum()
            / self._variance(solution.predicted)
            * self.typical ** np.array(powers)
        )

    def start_from(self, parts: list[Part]) -> list[Part]:
        """The revived parts, with the number of turns across a gap that suits these rows best."""
        weights = self.design.structure.weights(entries_of(parts))
        if self.beyond:
            # A fast decay hides a wrong count, and would leave nothing to tell the counts apart.
            weights["noise"] = weights["noise"].clip(max=1 / self.beyond)
            for counts in (SLIPS, *[SLIPS[:2]] * 2 * len(weights["terms"])):
                options = [weights, *self.slips(weights, counts)]
                best = min(options, key=lambda each: self.at(self.revived(each)).deviance)
                if best is weights:
                    break
                weights = best
        return self.revived(weights)

    def slips(self, weights: Weights, counts: Sequence[int]) -> Iterator[Weights]:
        """Yield weights that differ by whole turns across the gap, which no descent leads to."""
        for turn in _turns(self.design.structure.terms, weights["terms"]) if self.beyond else ():
            for count in counts:
                terms = weights["terms"] + count * turn / self.beyond
                if not aliased(terms):
                    yield weights | {"terms": terms}

    def revived(self, weights: Weights) -> list[Part]:
        """The parts, moved off the extremes that few rows may have driven them to.

        At zero a rate has no gradient.
        """
        # Short pulses say little of a decay, and a fast one would leave nothing of the later rows.
        fastest = min(1, 1 / self.length) if self.design.structure.drives else 1
        bounds = {
            **dict.fromkeys(("noise", "switching", "jumps"), (0.003 / self.length, fastest)),
            **dict.fromkeys(("delays", "filters"), (0.01, np.inf)),
            "populations": (0.05, np.inf),
            "failures": (0.003, 0.5),
        }
        weights = weights | {name: weights[name].clip(*ends) for name, ends in bounds.items()}
        weights["spreads"] = np.copysign(abs(weights["spreads"]).clip(0.005), weights["spreads"])
        wrong = weights["flips"][1].clip(0.001, 0.25)
        weights["flips"] = np.stack([1 - wrong, wrong])
        for name in ("phases", "tilts"):
            weights[name] = np.angle(np.exp(1j * weights[name])).clip(-0.5, 0.5)
        return self.parts(weights)


def aliased(terms: np.ndarray) -> bool:
    """Whether some term turns a qubit by more than half a turn between neighbouring times."""
    return bool((abs(terms) > np.pi / 2).any())


def ladder(
    structure: Structure, data: Measured, blocks: list[Block], early: bool = True
) -> list[RecordStage]:
    """Stages of ever longer times, ending with all. Without `early`, there is only that last."""
    ends = np.zeros(0) if structure.drives else _gap_ends(data.plan)
    # A few rows can be fitted exactly, so an early stage stops at a likely level of noise.
    early_floor = 1e-4 if data.errors is None else 1.0
    tolerance = FINE if data.errors is None else np.clip(3 * data.errors.min(), FINE, COARSE)
    extents, held, stages = _extents(data.plan), data.known.held(structure), []
    limits = _largest(structure, data)
    for limit in [*(_limits(np.unique(extents), ends) if early else ()), math.inf]:
        rows = np.flatnonzero(extents <= limit)
        # Rows with pulses are all unlike, so a few of them allow any weights.
        if (
            limit < math.inf
            and data.plan.has_pulses
            and len(rows) * data.share < structure.parameter_count
        ):
            continue
        plan = data.plan.select(rows)
        late = plan.duration[plan.duration >= max(ends[ends <= limit], default=math.inf)]
        length = max(np.sqrt(np.mean(plan.duration**2)), 1)
        stages.append(
            RecordStage(
                design=RecordDesign(structure, plan, blocks, tolerance),
                length=length,
                values=data.values[rows],
                precisions=data.precisions[rows],
                floor=data.floor if limit == math.inf else early_floor,
                beyond=late.mean() if len(late) else 0,
                held=held,
                limits=limits,
                share=data.share,
                typical=max(np.median(plan.duration), 1) if plan.has_pulses else length,
            )
        )
    return stages


def stated_gains(structure: Structure, unit: float) -> np.ndarray:
    """The entries that stand for gains of 1."""
    return np.array(
        [own.factor for own in named(structure, unit).values() if own.weight == "gains"]
    )


def _largest(structure: Structure, data: Measured) -> np.ndarray:
    """Bounds that keep a descent from frequencies whose waveforms would take very many steps."""
    limits = np.full(structure.size, np.inf)
    if data.plan.has_pulses:
        gains, guess = stated_gains(structure, data.plan.unit), data.known.start(structure)
        limits[:] = 5 * np.nanmax(abs(np.r_[1, gains[gains < FASTEST_STATED], guess]))
        weights = structure.weights(limits)
        weights["anharmonicities"] *= 3
        weights["delays"][:] = weights["filters"][:] = weights["lead"][:] = np.inf
        weights["spreads"][:] = 1
    return limits


def _extents(plan: Plan) -> np.ndarray:
    """What the stages lengthen: the duration, or the drives' area where few durations differ."""
    if plan.programs is None or len(np.unique(plan.duration)) > 4:
        return plan.duration
    lengths = plan.programs.lengths[..., None]
    areas = (abs(plan.programs.values + plan.programs.slopes * lengths / 2) * lengths).sum((1, 2))
    return areas[plan.program]


def _limits(durations: np.ndarray, ends: np.ndarray) -> Iterator[float]:
    """Yield each early stage's longest duration. The growth starts anew where a gap `ends`."""
    origins = np.union1d(durations[:1], ends)
    for origin, following in zip(origins, [*origins[1:], math.inf], strict=True):
        limit = durations[durations >= origin][:3][-1]
        idle = origin if origin in ends else 0
        while 0 < idle + (limit - idle) * 1.3 < durations[-1] and limit < following:
            yield limit
            limit = max(origin + (limit - origin) * GROWTH, durations[durations > limit][0])


def _gap_ends(plan: Plan) -> np.ndarray:
    """The durations at which some curve begins late, or goes on after a gap, in order."""
    ends = []
    for _, durations in pd.Series(plan.duration).groupby([plan.prepared, *plan.letters.T]):
        times = np.union1d(durations, [0])
        steps = np.diff(times)
        for index in np.flatnonzero(steps[:-1] > _GAP_SHARE * times[1:-1]):
            if steps[index] > _GAP_STEPS * np.median(steps[index + 1 : index + 6]):
                ends.append(times[index + 1])
    return np.unique(ends)


def _turns(words: tuple[str, ...], terms: np.ndarray) -> np.ndarray:
    """Changes of the `terms` that add one turn a unit of time to some of the frequencies.

    >>> (_turns(("ZI", "ZZ"), np.ones(2)) / np.pi).tolist()
    [[1.0, 0.0], [0.0, 1.0], [0.5, 0.5], [0.5, -0.5]]
    """
    unit, changes = np.eye(len(words)), []
    supports = [support(word) for word in words]
    for qubits in dict.fromkeys(supports):  # the terms on the same qubits keep their axis
        own = np.array([each == qubits for each in supports]) * terms
        changes.append(own / max(np.linalg.norm(own), 1e-300))
    diagonal = [index for index, word in enumerate(words) if not set(word) - set("IZ")]
    # a qubit's frequency for one state of its neighbour
    for first, second in combinations(diagonal, 2):
        if set(supports[first]) & set(supports[second]):
            changes += [(unit[first] + unit[second]) / 2, (unit[first] - unit[second]) / 2]
    return np.pi * np.reshape(changes, (len(changes), len(words)))
