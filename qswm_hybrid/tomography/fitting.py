"""Maximum likelihood by damped Newton steps, on short circuits first."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from qswm_hybrid.quantum.products import Word
from qswm_hybrid.tomography.design import Design, Operators
from qswm_hybrid.tomography.deviance import LEAST_PROBABILITY, deviances
from qswm_hybrid.tomography.parts import Part

MOST_STEPS = 300


@dataclass(frozen=True)
class Stage:
    """The circuits up to some length, with their counts (circuits, outcomes) and their mean length."""

    design: Design
    counts: np.ndarray
    length: float

    def deviance(self, probabilities: np.ndarray) -> float:
        return float(deviances(self.counts, probabilities).sum())


def stages(words: Sequence[Word], lengths: np.ndarray, counts: np.ndarray, gates: int, size: int) -> list[Stage]:
    """Ever longer circuits, ending with all. Each stage fixes the angles well enough not to miss a turn in the next."""
    order = lengths.argsort(kind="stable")
    design, lengths, counts = Design([words[row] for row in order], gates, size), lengths[order], counts[order]
    ends, limit = {len(words)}, max(8, lengths[0])
    while limit * 1.5 < lengths[-1]:
        ends.add(int(lengths.searchsorted(limit, "right")))
        limit *= 2
    return [Stage(design.first(end), counts[:end], lengths[:end].mean()) for end in sorted(ends)]


def assemble(parts: Sequence[Part]) -> Operators:
    """The matrices of [*gates, preparation, measurement]."""
    *gates, state, effects = (part.entries for part in parts)
    n = len(state)
    return Operators(np.reshape(gates, (-1, n, n)), state, effects.reshape(-1, n))


def fit(starts: Sequence[list[Part]], ladder: Sequence[Stage]) -> list[tuple[list[Part], float]]:
    """The fits that climb the stages from each start, with their deviances, the best first."""
    results = []
    for parts in starts:
        for stage in ladder[:-1]:
            parts, _ = _descend(parts, stage, tolerance=20, patience=1)
        results.append(_descend(parts, ladder[-1], tolerance=0.01, patience=2))
    return sorted(results, key=lambda result: result[1])


def absorbed_deviance(parts: Sequence[Part], stage: Stage) -> float:
    """How much of the deviance of shot noise the fit `parts` has taken up.

    A free parameter takes up one. One that positivity holds at a boundary takes up less, as the fit follows only a
    share s of the noise along it. The shares are the eigenvalues of (information + curvature)^-1 information.
    """
    probabilities = stage.design.probabilities(assemble(parts))
    _, observed, curvature = _quadratic_model(parts, stage, probabilities, expected=1e-6)
    ridge = (1e-3 + 1e-14 * observed.trace()) * np.eye(len(observed))
    shares = np.linalg.solve(observed + curvature + ridge, observed)
    # The mean is s where the truth is at a corner of the boundary, and 2s - s^2 where the boundary is smooth around it.
    # The counts don't tell which, so this is halfway.
    return float(1.5 * shares.trace() - 0.5 * (shares * shares.T).sum())


def information(jacobian: np.ndarray, bases: Sequence[np.ndarray], weights: np.ndarray) -> np.ndarray:
    """sum weights dp dp^T over circuits and outcomes, in the coordinates that `bases` give to each part's entries.

    `jacobian` lacks the last outcome, whose row is minus the sum of the rest. That makes a circuit's weight matrix
    diagonal plus rank one, and its square root is folded into the rows so that one symmetric product does the sum.
    """
    blocks = np.split(jacobian.reshape(-1, jacobian.shape[-1]), np.cumsum([len(basis) for basis in bases[:-1]]), 1)
    rows = np.hstack([block @ basis for block, basis in zip(blocks, bases, strict=True)])
    roots = np.sqrt(weights[:, :-1])
    shared = weights[:, -1:] / (1 + np.sqrt(1 + weights[:, -1:] * (roots**-2).sum(1, keepdims=True))) / roots
    mixing = roots[:, :, None] * np.eye(roots.shape[1]) + shared[:, :, None]
    rows = np.einsum("cij,cjp->cip", mixing, rows.reshape(*roots.shape, -1)).reshape(rows.shape)
    return rows.T @ rows


def _descend(parts: list[Part], stage: Stage, tolerance: float, patience: int) -> tuple[list[Part], float]:
    """Levenberg-Marquardt steps until `patience` in a row each take less than `tolerance` off the deviance.

    The Hessian is the Fisher matrix plus each part's own curvature. The curvature is what lets a step land on the
    boundary of complete positivity, where the Fisher matrix vanishes and where most real fits end.
    """
    shots = stage.counts.sum(1, keepdims=True)
    probabilities = stage.design.probabilities(assemble(parts))
    deviance, damping, small = stage.deviance(probabilities), 1e-3, 0
    sizes = [part.jacobian.shape[1] for part in parts]
    # A gate weighs as often as it is used, so that one damping suits the gates and the two ends.
    uses = shots.sum() * np.repeat([1 + stage.length / len(parts)] * (len(parts) - 2) + [1, 1], sizes)
    for _ in range(MOST_STEPS):
        # Mostly the observed information, which converges faster. The expected keeps a weight on outcomes never seen.
        gradient, hessian, curvature = _quadratic_model(parts, stage, probabilities, expected=0.2)
        hessian += curvature
        while True:
            if damping > 1e6:
                return parts, deviance
            try:
                factor = linalg.cho_factor(hessian + np.diag(damping * uses), check_finite=False)
            except linalg.LinAlgError:
                damping *= 10
                continue
            step = -linalg.cho_solve(factor, gradient, check_finite=False)
            trial = [part.moved(x) for part, x in zip(parts, np.split(step, np.cumsum(sizes[:-1])), strict=True)]
            probabilities = stage.design.probabilities(assemble(trial))
            gain = deviance - stage.deviance(probabilities)
            promised = -2 * gradient @ step - step @ hessian @ step
            if gain > 0:
                break
            damping *= 10
        damping = max(1e-12, damping * (0.2 if gain > 0.6 * promised else 1 if gain > 0.2 * promised else 3))
        parts, deviance = trial, deviance - gain
        small = small + 1 if max(gain, promised) < tolerance else 0
        if small == patience:
            break
    return parts, deviance


def _quadratic_model(
    parts: Sequence[Part], stage: Stage, probabilities: np.ndarray, expected: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The gradient of half the deviance in the parts' local coordinates, and the two terms of its Hessian.

    They are the information, of which the share `expected` is Fisher's and the rest the observed, and the curvature.
    """
    jacobian = stage.design.jacobian(assemble(parts))
    probabilities = probabilities.clip(LEAST_PROBABILITY)
    ratios = stage.counts / probabilities
    slopes = np.tensordot(ratios[:, -1:] - ratios[:, :-1], jacobian, 2)
    by_part = list(zip(parts, np.split(slopes, np.cumsum([len(part.entries) for part in parts[:-1]])), strict=True))
    shots = stage.counts.sum(1, keepdims=True)
    weights = ((1 - expected) * ratios + expected * shots) / probabilities
    return (
        np.concatenate([slope @ part.jacobian for part, slope in by_part]),
        information(jacobian, [part.jacobian for part in parts], weights),
        linalg.block_diag(*(part.curvature(slope) for part, slope in by_part)),
    )
