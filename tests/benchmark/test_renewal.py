import math

import numpy as np
import pytest
import torch

from qswm_hybrid import QSWM, compare, load_data
from qswm_hybrid.benchmark.verdict import verdicts
from qswm_hybrid.evaluation.ages import tick_chances
from qswm_hybrid.training.fitters import likelihood

RUNS = np.array([0.4**ticks * math.sin(ticks * math.pi / 8**0.5) ** 2 for ticks in range(200)])
RUNS[0] = 1 - RUNS.sum()
SURVIVING = RUNS[::-1].cumsum()[::-1]
CHANCES = SURVIVING[1:61] / SURVIVING[:60]


def test_the_qutrit_has_the_published_law_at_every_age():
    truth = load_data("renewal:episodes=1,steps=2").truth
    assert truth.initial.shape == (3, 3)
    np.testing.assert_allclose(tick_chances(QSWM.from_process(truth)), CHANCES, atol=1e-9)


def test_a_comparison_is_judged_on_late_ages_and_against_the_count_table():
    data = load_data("renewal:episodes=10,steps=50")
    options = {"epochs": 1, "restarts": 0, "horizons": [1], "workers": 1, "progress": False}
    table = compare(data, ["instrument"], seeds=1, **options)
    errors = table.set_index(["model", "metric"])["value"]
    misses = np.abs(CHANCES - float(data[:8].flat_observations.double().mean()))
    assert errors["true model", "tick_error"] == 0
    assert errors["constant", "tick_error"] == pytest.approx(misses[10:].mean())
    assert errors["constant", "tick_error[10-19]"] == pytest.approx(misses[10:20].mean())
    assert errors["constant", "tick_error[20-59]"] == pytest.approx(misses[20:].mean())
    found = verdicts(table)[["baseline", "metric"]]
    assert found.to_numpy().tolist() == [["count table", "tick_error"]]


def test_blocks_of_symbols_leave_the_likelihood_and_its_gradient_as_they_are():
    data = load_data("tiger:episodes=3,steps=23")
    model = QSWM("hmm", dim=5).build_for(data).built
    words = model.words(data)
    found = []
    for form in (model.likelihood(words), likelihood._Blocked(words, 5, 4)):
        each = form(model.backend.operators())
        found.append((each, *torch.autograd.grad(each.sum(), model.backend.moves)))
    torch.testing.assert_close(*found)


@pytest.mark.slow
@pytest.mark.parametrize(("task", "is_pure"), [("clock:", True), ("hmm:states=4,", False)])
def test_much_data_leaves_only_the_kraus_operators_that_it_needs(task, is_pure, monkeypatch):
    monkeypatch.setattr(likelihood, "_LONG", 1000)
    model = QSWM("instrument", dim=2)
    model.fit(load_data(f"{task}episodes=20,steps=1000"), restarts=2, epochs=2, progress=False)
    assert (model.backend.process().kraus[:, :, 1:] == 0).all() == is_pure
