"""The likelihood of counts, and the stages of ever longer circuits that a fit goes through."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from qswm_hybrid.estimation.covariance import covariance_roots
from qswm_hybrid.estimation.parts import gradient_and_curvature, split
from qswm_hybrid.estimation.stages import Solution, Stage
from qswm_hybrid.quantum.products import Word
from qswm_hybrid.tomography.design import CircuitDesign

# Keeps the deviance finite where rounding takes a probability to zero or below.
LEAST_PROBABILITY = 1e-12


@dataclass(frozen=True)
class CountStage(Stage):
    """The circuits up to some length, with their counts (circuits, outcomes).

    The parts are [*gates, preparation, measurement], and `length` is the circuits' mean length.
    """

    design: CircuitDesign
    length: float
    counts: np.ndarray

    def predict(self, entries: np.ndarray) -> np.ndarray:
        return self.design.predict(entries)

    def deviance(self, predicted: np.ndarray) -> float:
        return float(deviances(self.counts, predicted).sum())

    def linearised(
        self, solution: Solution, expected: float = 0.2
    ) -> tuple[np.ndarray, np.ndarray]:
        """The share `expected` of the information is Fisher's, and the rest is the observed.

        The observed converges faster, and Fisher's keeps a weight on outcomes that were never seen.
        """
        jacobian = self.design.jacobian(solution.entries)
        probabilities = solution.predicted.clip(LEAST_PROBABILITY)
        ratios = self.counts / probabilities
        gradient = np.tensordot(ratios[:, -1:] - ratios[:, :-1], jacobian, 2)
        shots = self.counts.sum(1, keepdims=True)
        weights = ((1 - expected) * ratios + expected * shots) / probabilities
        return gradient, information(jacobian, [part.jacobian for part in solution.parts], weights)

    def stiffness(self, solution: Solution) -> np.ndarray:
        """A gate weighs as often as it is used, and each of the two ends once."""
        uses = [1 + self.length / len(solution.parts)] * self.design.gates
        return self.counts.sum() * np.array([*uses, 1, 1])

    def uncertainty(self, fit: Solution) -> tuple[list[np.ndarray], int]:
        """The `covariance_roots` of a fit, and how many parameters the circuits determine."""
        spans = [part.span() for part in fit.parts]
        shots = self.counts.sum(1, keepdims=True)
        # An outcome that was never seen is not known to be rarer than about one in the shots.
        weights = shots / np.maximum(fit.predicted, 0.5 / (shots + 1))
        fisher = information(self.design.jacobian(fit.entries), spans, weights)
        values = np.linalg.eigvalsh(fisher)
        determined = (values > max(1e-3, 1e-14 * values[-1])).sum()
        return covariance_roots(fit.parts, spans, fisher), int(determined)

    def absorbed_deviance(self, fit: Solution) -> float:
        """How much of the deviance of shot noise a fit has taken up.

        A free parameter takes up one. One that positivity holds at a boundary takes up less, as the
        fit follows only a share s of the noise along it. The shares are the eigenvalues of
        (information + curvature)^-1 information.
        """
        gradient, observed = self.linearised(fit, expected=1e-6)
        _, curvature = gradient_and_curvature(fit.parts, gradient)
        ridge = (1e-3 + 1e-14 * observed.trace()) * np.eye(len(observed))
        shares = np.linalg.solve(observed + curvature + ridge, observed)
        # The mean is s where the truth is at a corner of the boundary, and 2s - s^2 where the
        # boundary is smooth around it. The counts don't tell which, so this is halfway.
        return float(1.5 * shares.trace() - 0.5 * (shares * shares.T).sum())


def ladder(
    words: Sequence[Word], lengths: np.ndarray, counts: np.ndarray, gates: int, size: int
) -> list[CountStage]:
    """Stages whose longest circuit doubles from each to the next, ending with all."""
    limits = [max(8, lengths.min())]
    while limits[-1] * 1.5 < lengths.max():
        limits.append(2 * limits[-1])
    ends = {len(words), *((lengths <= limit).sum() for limit in limits[:-1])}
    order = lengths.argsort(kind="stable")
    return [
        CountStage(
            CircuitDesign([words[row] for row in rows], gates, size),
            lengths[rows].mean(),
            counts[rows],
        )
        for rows in (order[:end] for end in sorted(ends))
    ]


def information(
    jacobian: np.ndarray, bases: Sequence[np.ndarray], weights: np.ndarray
) -> np.ndarray:
    """The sum of weights dp dp^T over circuits and outcomes, with each part in one of `bases`.

    `jacobian` lacks the last outcome, whose row is minus the sum of the rest. That makes a
    circuit's weight matrix diagonal plus rank one, and its square root is folded into the rows so
    that one symmetric product does the sum.
    """
    blocks = split(jacobian.reshape(-1, jacobian.shape[-1]), map(len, bases), axis=1)
    rows = np.hstack([block @ basis for block, basis in zip(blocks, bases, strict=True)])
    roots, last = np.sqrt(weights[:, :-1]), weights[:, -1:]
    shared = last / (1 + np.sqrt(1 + last * (roots**-2).sum(1, keepdims=True))) / roots
    mixing = roots[:, :, None] * np.eye(roots.shape[1]) + shared[:, :, None]
    rows = np.einsum("cij,cjp->cip", mixing, rows.reshape(*roots.shape, -1)).reshape(rows.shape)
    return rows.T @ rows


def deviances(counts: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """2 sum_k n_k log(n_k / (N p_k)) for each circuit, from arrays (circuits, outcomes)."""
    means = counts.sum(1, keepdims=True) * probabilities.clip(LEAST_PROBABILITY)
    return 2 * special.kl_div(counts, means).sum(1)


def expected_deviances(shots: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """The mean of `deviances` over counts drawn from `probabilities`.

    It tends to outcomes - 1, but differs where an outcome is rare, so there the binomial
    distribution is summed.
    """
    chances = probabilities.clip(LEAST_PROBABILITY, 1 - LEAST_PROBABILITY)
    totals = np.broadcast_to(shots.round().clip(1)[:, None], chances.shape)
    terms = 1 - chances + (1 - chances**2) / (6 * totals * chances)
    rare = totals * chances < 20
    total, chance, seen = totals[rare, None], chances[rare, None], np.arange(1, 64)
    ratios = (total - seen + 1).clip(0) / seen * chance / (1 - chance)
    with np.errstate(divide="ignore"):
        masses = np.exp(total * np.log1p(-chance) + np.log(ratios).cumsum(1))
    terms[rare] = 2 * (masses * seen * np.log(seen / (total * chance))).sum(1)
    return terms.sum(1)
