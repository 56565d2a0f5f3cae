"""A verdict is about the horizons that were asked for, or else those that can be forecast."""

import numpy as np
import pytest

from qswm_hybrid import Trajectories, compare
from qswm_hybrid.benchmark.analysis.summary import summarise
from qswm_hybrid.benchmark.analysis.trivial import trivial_mark
from qswm_hybrid.benchmark.ingredients import findings
from qswm_hybrid.benchmark.results import read_results
from qswm_hybrid.benchmark.verdict import verdicts

QUICK = {"workers": 1, "progress": False, "seeds": 2}
SMALL = {"history": 1, "horizon": 1, "recurrent": False, "mode": "reencode", "hidden": (16,)}
SMALL |= {"epochs": 25, "learning_rate": 0.03}
# The second row stands in for a control, which gives the first a paragraph of findings.
MODELS = [{"backend": "complex", "name": "q"}, {"backend": "linear", "name": "q / no step"}]


def logistic_map(episodes, steps):
    """The readings are noisy, as the lifted ridge forecasts exact ones for ten steps."""
    rng = np.random.default_rng(0)
    values = [rng.uniform(0.1, 0.9, episodes)]
    for _ in range(steps - 1):
        values.append(3.99 * values[-1] * (1 - values[-1]))
    readings = np.stack(values, 1) + 0.01 * rng.normal(size=(episodes, steps))
    return Trajectories(readings[..., None])


@pytest.mark.slow
@pytest.mark.parametrize("horizons", [[1], [1, 2], None])
def test_on_chaos_a_good_model_is_not_judged_on_its_free_run(horizons, tmp_path):
    out = tmp_path if horizons == [1] else None
    table = compare(logistic_map(1, 1500), MODELS, horizons=horizons, out=out, **SMALL, **QUICK)
    errors = table.query("metric == 'nrmse' and horizon == 1").groupby("model")["value"].mean()
    assert errors["q"] < errors["constant"] / 3
    pairs = [("q", "q / no step")]
    expected = ["nrmse", "nrmse@2"] if horizons == [1, 2] else ["nrmse"]
    for each in [table, read_results(out / "results.csv")] if out else [table]:
        assert list(verdicts(each, pairs)["metric"]) == expected
        assert "trivial predictor" not in findings(each, pairs)[0]
        assert trivial_mark(each) is None


@pytest.mark.slow
def test_many_chaotic_episodes_are_judged_one_step_ahead():
    table = compare(logistic_map(40, 100), ["complex"], **SMALL, **QUICK)
    assert set(verdicts(table)["metric"]) == {"nrmse"}


def test_bits_are_judged_at_the_horizon_asked_for():
    models = ["linear", "complex"]
    table = compare("eca:cells=6,steps=8,episodes=20", models, horizons=[3], epochs=1, **QUICK)
    (row,) = verdicts(table, [("complex", "linear")]).itertuples()
    means = table.query("metric == 'accuracy' and horizon == 3").groupby("model")["value"].mean()
    assert row.metric == "accuracy@3"
    assert row.difference == pytest.approx(means["complex"] - means["linear"])


def test_the_summary_shows_every_score_that_has_a_verdict():
    table = compare("oscillator:steps=1500", ["linear"], epochs=1, **QUICK)
    judged = set(verdicts(table, [("linear", "constant")])["metric"])
    assert "nrmse@10" in judged
    assert judged <= set(summarise(table))
