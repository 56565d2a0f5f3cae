"""Other weights that explain the rows as well as the best, over which the intervals must reach.

The Fisher matrix sees only the neighbourhood of the best weights. There a term may look determined
because other terms, which the rows can't tell from zero, make it matter.
"""

from dataclasses import replace

import numpy as np
from scipy.special import chdtri

from qswm_hybrid.estimation.intervals import Z95
from qswm_hybrid.estimation.stages import MARGIN, Solution, Stop
from qswm_hybrid.lindblad.estimates import is_vague
from qswm_hybrid.lindblad.fitting import Fit

_REJECTED = 0.01  # the chance of refusing to set terms to zero that truly are
# Only small flaws such as a preparation's phase tell exchanged terms apart, and noise can mimic
# those.
_EXCHANGE_MARGIN = 25


def rivals_of(fit: Fit, root: np.ndarray, exchanges: list[Solution]) -> np.ndarray:
    """The entries of each rival, for a fit whose best entries have the covariance root root^T."""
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
        if trial.deviance < fit.best.deviance + chdtri(len(dropped + more), _REJECTED):
            plainest, dropped = trial, dropped + more
    return plainest, dropped
