"""Verdicts on one record, whose errors are made to be independent or to wander."""

import numpy as np
import pytest

from qswm_hybrid import Trajectories
from qswm_hybrid.benchmark.results import tabulate
from qswm_hybrid.benchmark.running.specs import Protocol
from qswm_hybrid.benchmark.tasks.forecast import ForecastTask
from qswm_hybrid.benchmark.verdict import verdicts
from qswm_hybrid.evaluation import Constant

TRAIN = Trajectories(np.tile([-1.0, 1.0], 50)[None, :, None])
TRIALS = 60


def free_run_scores(errors):
    """The scores of a forecaster that makes these errors: it says 0 of a record that is them."""
    task = ForecastTask("t", TRAIN, Trajectories(np.r_[0, errors][None, :, None]))
    scores = task.scores(Constant(TRAIN, 1), Protocol(horizons=[1]))
    return {name: value for name, value in scores.items() if name.endswith("@free")}


def verdict(first, second):
    records = [
        {"task": "t", "model": model, "seed": seed, "scores": scores, "notes": [], "error": None}
        for model, scores in {"a": free_run_scores(first), "b": free_run_scores(second)}.items()
        for seed in range(3)
    ]
    return verdicts(tabulate(records)).iloc[0]


def shocks():
    return np.random.default_rng(0).normal(size=(TRIALS, 2, 128))


@pytest.mark.slow
def test_equal_models_whose_errors_wander_get_no_verdict():
    found = [verdict(*pair) for pair in shocks().cumsum(-1)]
    assert np.mean([row.verdict in ("better", "worse") for row in found]) <= 0.05
    undecided = [row for row in found if "aren't independent" in row.verdict]
    assert len(undecided) > 0.8 * TRIALS
    assert np.isnan([(row.low, row.high) for row in undecided]).all()


@pytest.mark.slow
def test_independent_errors_still_get_their_verdict():
    assert {verdict(first, 2 * second).verdict for first, second in shocks()[:10]} == {"worse"}


@pytest.mark.parametrize("wandering", [0, 1])
def test_a_lead_that_no_luck_explains_is_shown_although_errors_wander(wandering):
    noise = shocks()[0]
    errors = noise.copy()
    errors[wandering] = 50 + noise[wandering].cumsum()
    assert verdict(*errors).verdict == ("worse" if wandering else "better")
