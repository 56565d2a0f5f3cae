"""The map's rule, on simulated cells that get seeds until they are decided."""

from collections import Counter

import numpy as np
import pytest
from scipy import stats

from qswm_hybrid.benchmark.analysis.sequential import TRIM, decide, looks
from qswm_hybrid.benchmark.analysis.statistics import interval

BUDGET, CELLS, TRIALS = 16, 40, 2000
MARGIN = np.log(1.5)
NOISE = {
    "normal": lambda rng, shape: rng.normal(0, 0.2, shape),
    "skewed": lambda rng, shape: -0.1 * rng.lognormal(size=shape),
    "solved or stuck": lambda rng, shape: rng.choice([0, -1], shape) + rng.normal(0, 1e-3, shape),
}


def rates(noise, lead, rivals=1, trials=TRIALS):
    """How often a cell ends in each standing. At each look it meets the best of equal rivals.

    Without `rivals` it meets one that scores 0 in every seed, as a regression does.
    """
    standings = Counter()
    for model, *others in NOISE[noise](np.random.default_rng(0), (trials, 1 + rivals, BUDGET)):
        for look in looks(BUDGET):
            rival = max((other[:look] for other in others), key=np.median, default=0)
            leads = (lead + model[:look] - rival)[:, None]
            standing, _ = decide(leads, MARGIN, look, BUDGET, CELLS)
            if standing != "undecided":
                break
        standings[standing] += 1 / trials
    return standings


@pytest.mark.slow
@pytest.mark.parametrize(("noise", "rivals"), [*((name, 1) for name in NOISE), ("normal", 3)])
def test_equal_models_are_rarely_told_apart_and_a_whole_map_rarely_has_a_false_win(noise, rivals):
    found = rates(noise, 0, rivals, 2 * TRIALS)
    assert found["wins"] + found["loses"] < 0.05
    assert CELLS * found["wins"] <= 0.05


@pytest.mark.slow
def test_a_model_that_is_stuck_in_half_its_runs_has_the_stated_chances_against_a_steady_rival():
    found = rates("solved or stuck", 0.5, rivals=0)
    assert found["wins"] == pytest.approx(0.04, abs=0.015)
    assert found["loses"] == pytest.approx(0.08, abs=0.015)


@pytest.mark.parametrize("noise", ["normal", "skewed"])
def test_a_difference_at_the_margin_is_rarely_a_tie(noise):
    assert rates(noise, -MARGIN, trials=500)["ties"] < 0.05


def test_seeds_that_spread_by_a_fifth_decide_nine_cells_of_ten():
    assert rates("normal", 0, trials=300)["ties"] > 0.9
    assert rates("normal", np.log(2), trials=300)["wins"] > 0.9
    assert rates("normal", -np.log(2), trials=300)["loses"] > 0.9


@pytest.mark.parametrize(
    ("leads", "budget", "standing"),
    [
        ([0.0] * 4, 16, "undecided"),
        ([0.0] * 4, 4, "ties"),
        ([0.0] * 7 + [-1.0], 16, "ties"),
        ([1.0] * 3, 3, "undecided"),
        ([1.0] * 8, 16, "wins"),
        ([1.0], 1, "undecided"),
    ],
)
def test_scores_without_spread(leads, budget, standing):
    assert decide(np.array(leads)[:, None], MARGIN, len(leads), budget, CELLS)[0] == standing


def test_the_trimmed_interval_is_that_of_scipys_yuen_test():
    values = np.random.default_rng(0).lognormal(size=16)
    found = interval(values[:, None], 0.05, TRIM)
    expected = stats.ttest_ind(values, np.zeros(16), equal_var=False, trim=TRIM)
    assert (found.low, found.high) == pytest.approx(expected.confidence_interval())
