"""Descents to the parts that explain a lab's data, from several starts and in stages."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from itertools import islice
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from qswm_hybrid.estimation.levenberg_marquardt import Quadratic, levenberg_marquardt
from qswm_hybrid.estimation.parts import Part, entries_of, gradient_and_curvature, split

MARGIN = 6  # the data doesn't rule out an optimum whose deviance is within this of the best


class Stop(NamedTuple):
    """A descent ends after `steps`, or once `patience` in a row gain less than `tolerance`.

    The tolerance is in units of deviance. The defaults go to the bottom of an optimum.
    """

    tolerance: float = 0.01
    patience: int = 2
    steps: int = 300


@dataclass(frozen=True, eq=False)
class Solution:
    """Some parts, with what they predict for a stage's experiments, and the deviance of that."""

    parts: list[Part]
    predicted: np.ndarray
    deviance: float

    @property
    def entries(self) -> np.ndarray:
        return entries_of(self.parts)


class Stage(ABC):
    """The experiments up to some length, with their results and the likelihood of those."""

    @abstractmethod
    def predict(self, entries: np.ndarray) -> np.ndarray:
        """What the model expects of each experiment, along the first axis."""

    @abstractmethod
    def deviance(self, predicted: np.ndarray) -> float:
        """Minus twice the log-likelihood, up to a constant."""

    @abstractmethod
    def linearised(self, solution: Solution) -> tuple[np.ndarray, np.ndarray]:
        """The gradient of half the deviance by entries, and the information by coordinates."""

    @abstractmethod
    def stiffness(self, solution: Solution) -> np.ndarray:
        """About the information on a coordinate of each part, so that one damping suits all."""

    def start_from(self, parts: list[Part]) -> list[Part]:
        """The start of this stage's descent, given the parts that the stage before it left."""
        return parts

    def at(self, parts: list[Part]) -> Solution:
        """Evaluate these parts. Their deviance is infinite if a prediction isn't finite."""
        predicted = self.predict(entries_of(parts))
        deviance = self.deviance(predicted) if np.isfinite(predicted).all() else np.inf
        return Solution(parts, predicted, deviance)

    def descend(self, parts: list[Part], stop: Stop) -> Solution:
        """The optimum that Levenberg-Marquardt steps lead to from `parts`.

        The Hessian is the information plus each part's own curvature. The curvature lets a step
        land on the boundary of positivity, where the information vanishes and most real fits end.
        """
        reached = self.at(parts)
        if reached.deviance == np.inf:
            return reached
        sizes = [part.jacobian.shape[1] for part in parts]
        diagonal = np.repeat(self.stiffness(reached), sizes)

        def local_model(point: Solution) -> Quadratic:
            by_entries, information = self.linearised(point)
            gradient, curvature = gradient_and_curvature(point.parts, by_entries)
            return Quadratic(point.deviance / 2, gradient, information + curvature, diagonal)

        def move(point: Solution, step: np.ndarray) -> Solution:
            pieces = zip(point.parts, split(step, sizes), strict=True)
            return self.at([part.moved(piece) for part, piece in pieces])

        steps = levenberg_marquardt(reached, local_model, move, lambda point: point.deviance / 2)
        small_gains = 0
        for accepted in islice(steps, stop.steps):
            reached = accepted.point
            gain = 2 * max(accepted.gain, accepted.expected_gain)
            small_gains = small_gains + 1 if gain < stop.tolerance else 0
            if small_gains == stop.patience:
                break
        return reached


AnyStage = TypeVar("AnyStage", bound=Stage)


@dataclass(eq=False)
class Restarts(Generic[AnyStage]):
    """The optima of one model on one set of data.

    Attributes:
        ladder: Stages of ever longer experiments, ending with all. Each fixes the frequencies well
            enough that the next doesn't miss a turn.
        early: When to leave each stage but the last.
        final: When to leave the last stage.
        optima: All that were kept, the best first.
    """

    ladder: list[AnyStage]
    early: Stop
    final: Stop
    optima: list[Solution] = field(default_factory=list)

    @property
    def whole(self) -> AnyStage:
        """The stage that has all the data."""
        return self.ladder[-1]

    @property
    def best(self) -> Solution:
        return self.optima[0]

    def is_implausible(self, optimum: Solution) -> bool:
        """Whether an optimum must be clearly better than the others to count."""
        return False

    def climb(self, parts: list[Part]) -> None:
        """Descend on each stage in turn, and keep the optimum of the last."""
        for stage in self.ladder[:-1]:
            parts = stage.descend(stage.start_from(parts), self.early).parts
        self.finish(parts)

    def finish(self, parts: list[Part]) -> None:
        """Descend on all the data at once, and keep the optimum."""
        self.keep(self.whole.descend(self.whole.start_from(parts), self.final))

    def keep(self, optimum: Solution) -> None:
        self.optima.append(optimum)
        self.optima.sort(key=lambda each: each.deviance + MARGIN * self.is_implausible(each))

    def rivals(self) -> list[Solution]:
        """The optima other than the best that the data doesn't rule out."""
        limit = self.best.deviance + MARGIN
        close = [other for other in self.optima[1:] if other.deviance < limit]
        return [other for other in close if not self.is_implausible(other)]
