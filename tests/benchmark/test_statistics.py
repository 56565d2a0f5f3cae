import numpy as np
import pytest
from scipy import stats

from qswm_hybrid.benchmark.statistics import paired_difference

TRIALS = 2000


@pytest.mark.parametrize(("seeds", "comparisons"), [(2, 1), (5, 1), (10, 12)])
def test_intervals_are_scipys(seeds, comparisons):
    scores, baseline = np.random.default_rng(seeds).normal(size=(2, seeds))
    found = paired_difference(scores, baseline, comparisons)
    expected = stats.ttest_rel(scores, baseline).confidence_interval(1 - 0.05 / comparisons)
    assert (found.low, found.high) == pytest.approx(expected)


NOISE = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "skewed": lambda rng, shape: rng.lognormal(size=shape),
    "at a ceiling": lambda rng, shape: np.minimum(1, rng.normal(1, 0.01, shape)),
    "solved or stuck": lambda rng, shape: rng.choice([0.5, 1.0], shape),
}


@pytest.mark.parametrize("noise", NOISE)
@pytest.mark.parametrize(("seeds", "comparisons"), [(2, 1), (3, 1), (10, 1), (5, 8)])
def test_equal_models_are_told_apart_in_about_one_experiment_of_twenty_or_fewer(noise, seeds, comparisons):
    experiments = NOISE[noise](np.random.default_rng(0), (TRIALS, comparisons + 1, seeds))
    claims = [any(paired_difference(x, first, comparisons).shown for x in rest) for first, *rest in experiments]
    assert np.mean(claims) < 0.05 + 3 * np.sqrt(0.05 * 0.95 / TRIALS)


@pytest.mark.parametrize("comparisons", [1, 8])
def test_ten_seeds_find_one_and_a_half_standard_deviations(comparisons):
    rng = np.random.default_rng(0)
    baselines = rng.normal(0, 10, (TRIALS, 10))  # what a seed does to both models, which only pairing removes
    found = [paired_difference(x + rng.normal(1.5, 1, 10), x, comparisons) for x in baselines]
    assert np.mean([each.shown and each.mean > 0 for each in found]) >= 0.8
