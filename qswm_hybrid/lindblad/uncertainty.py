"""A fit's covariance, and the rival weights that explain the rows as well as the best.

The Fisher matrix sees only the neighbourhood of the best weights. There a term may look determined
because other terms, which the rows can't tell from zero, make it matter. So the intervals must
also reach over the rivals.
"""

from dataclasses import replace

import numpy as np
from scipy import linalg, special

from qswm_hybrid.estimation.covariance import covariance_roots
from qswm_hybrid.estimation.intervals import Z95
from qswm_hybrid.estimation.stages import MARGIN, Solution, Stop
from qswm_hybrid.lindblad.estimates import is_vague
from qswm_hybrid.lindblad.fitting import Fit
from qswm_hybrid.lindblad.stages import EXACT

_REJECTED = 0.01  # the chance of refusing to set terms to zero that truly are
# Only small flaws such as a preparation's phase tell exchanged terms apart, and noise can mimic
# those.
_EXCHANGE_MARGIN = 25


def uncertainty(fit: Fit) -> tuple[np.ndarray, np.ndarray]:
    """An R with covariance R R^T of the best entries, and the entries of each rival.

    Residuals beyond the stated errors widen the covariance.
    """
    exchanges = fit.exchanges()  # one of which may become the best
    variance = max(fit.squares / fit.freedom, EXACT**2 if fit.data.errors is None else 1)
    spans = [part.span() for part in fit.best.parts]
    rows = fit.whole.jacobian(fit.best.entries) @ linalg.block_diag(*spans)
    fisher = rows.T @ (rows * fit.data.precisions[:, None]) / variance
    root = np.vstack(covariance_roots(fit.best.parts, spans, fisher))
    root *= np.isnan(fit.whole.held)[:, None]
    return root, _rivals(fit, root, exchanges)


def _rivals(fit: Fit, root: np.ndarray, exchanges: list[Solution]) -> np.ndarray:
    stage, terms = fit.whole, fit.weights["terms"]
    found = [rival.entries for rival in fit.rivals()]
    limit = fit.best.deviance + _EXCHANGE_MARGIN
    found += [each.entries for each in exchanges if each.deviance < limit and fit.differs(each)]
    errors = np.linalg.norm(root[: len(terms)], axis=1)  # the terms are the first entries
    longest = max(fit.data.plan.duration.max(), 1)
    free = [place for place in range(len(terms)) if np.isnan(stage.held[place])]
    vague = [place for place in free if is_vague(terms[place], errors[place], longest)]
    if not vague:
        return np.array(found)
    small = [place for place in free if abs(terms[place]) < Z95 * errors[place]]
    plainest, dropped = _without(fit, list(dict.fromkeys(vague + small)))
    if dropped:
        found.append(plainest.entries)
    for place in (each for each in free if each not in dropped + vague):
        moved = plainest.entries
        moved[place] = 0 if abs(moved[place]) * longest > 2 else moved[place] + 4 / longest
        if stage.deviance(stage.design.predict(moved)) < plainest.deviance + MARGIN:
            found.append(moved)
    return np.array(found)


def _without(fit: Fit, doubtful: list[int]) -> tuple[Solution, list[int]]:
    """The optimum with as many of these terms at zero as the rows allow, and those terms."""
    plainest, dropped = fit.best, list[int]()
    for more in [doubtful, *([place] for place in doubtful if len(doubtful) > 1)]:
        if more[0] in dropped:
            continue
        held = fit.whole.held.copy()
        held[dropped + more] = 0
        stage = replace(fit.whole, held=held)
        start = stage.revived(fit.structure.weights(plainest.entries))
        trial = stage.descend(start, Stop(tolerance=0.3, patience=2, steps=15))
        if trial.deviance < fit.best.deviance + special.chdtri(len(dropped + more), _REJECTED):
            plainest, dropped = trial, dropped + more
    return plainest, dropped
