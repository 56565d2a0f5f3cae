"""Comparisons of recurrent models, of tasks with a goal, and on data with gaps."""

import math

import numpy as np
import pytest
import torch

from qswm_hybrid import QSWM, QSWMError, Trajectories, compare, load_data
from qswm_hybrid.benchmark.analysis.summary import summarise
from qswm_hybrid.benchmark.report import figures
from qswm_hybrid.benchmark.results import notes_on, read_results
from qswm_hybrid.benchmark.running.experiment import Experiment
from qswm_hybrid.benchmark.running.specs import Protocol
from qswm_hybrid.benchmark.tasks.conditions import OPENING_STEPS
from qswm_hybrid.benchmark.tasks.overlap import overlaps
from qswm_hybrid.benchmark.verdict import verdicts
from qswm_hybrid.dynamics.loop import Loop

QUICK = {"epochs": 1, "workers": 1, "progress": False}


@pytest.mark.slow
def test_a_task_with_a_goal_is_judged_on_it(tmp_path):
    task = "recall:delay=6,episodes=200"
    models = ["complex:recurrent=false,epochs=5", "complex"]
    table = compare(task, models, 2, out=tmp_path, **QUICK | {"epochs": 60, "learning_rate": 0.03})
    goal = table[table["metric"] == "goal_accuracy"].groupby("model")["value"].mean()
    assert goal["complex"] == 1
    assert goal[models[0]] < 0.5
    assert list(summarise(table))[:2] == ["model", "goal_accuracy"]
    for found in (verdicts(table), verdicts(read_results(tmp_path / "results.csv"))):
        assert found["metric"].tolist() == ["goal_accuracy"] * 3
        assert found["baseline"].tolist() == [models[0], "count table", "count table"]
        assert found["difference"].iloc[0] > 0.5
    assert any("best possible score is 1" in note for note in notes_on(table, task))
    assert "best possible score is 1" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("task", ["recall:delay=8,episodes=100", "permutations:episodes=50"])
def test_a_task_with_a_goal_has_recurrent_models_of_every_family(task):
    models = Experiment.plan(task, f"{task},seed=1", None, {}, Protocol()).models
    assert {model.family for model in models} == {"classical", "inspired", "hybrid", "native"}
    assert all(model.settings["recurrent"] for model in models)


@pytest.mark.slow
def test_other_simulators_run_a_recurrent_circuit_through_only_the_opening_of_a_long_record(
    monkeypatch,
):
    moved, steps = [], []
    on, scan = QSWM.on, Loop._scan

    def counted(self, step, inputs, **options):
        steps.extend([inputs[0].shape[1]] * len(moved[:1]))
        return scan(self, step, inputs, **options)

    def watched(self, *simulator, **options):
        if "gradient" not in options:  # which only records the gates of a forecast, to count them
            moved.extend([None] * self.calibrated)
        return on(self, *simulator, **options)

    monkeypatch.setattr(QSWM, "on", watched)
    monkeypatch.setattr(Loop, "_scan", counted)
    model = "pennylane:dim=2,horizon=4,windows=8"
    data = load_data("oscillator:steps=3000")
    table = compare(data, [model], 1, recurrent=True, shots=[64], **QUICK)
    assert table.attrs["failures"] == []
    assert len(moved) == 2
    assert OPENING_STEPS < sum(steps) < 10 * OPENING_STEPS
    errors = table.query("metric == 'rmse' and horizon == 1").set_index("model")["value"]
    opening = errors[f"{model} under test=opening"]
    assert errors[f"{model} on default.qubit"] == pytest.approx(opening, rel=1e-4)
    assert errors[f"{model} under shots=64"] == pytest.approx(opening, rel=0.2)
    assert errors[model] != pytest.approx(opening, rel=1e-4)


@pytest.mark.slow
def test_data_with_gaps_is_compared_and_pictured(tmp_path):
    table = compare(
        "oscillator:steps=300,missing=0.3", ["gru", "gru:history=2"], 1, out=tmp_path, **QUICK
    )
    assert table.attrs["failures"] == []
    assert (
        table.query("metric == 'nrmse' and horizon == 'free'")["value"].map(math.isfinite).tolist()
        == [True] * 6  # the two models, two trivial predictors and two regressions
    )
    assert "Rollouts beside the truth" in (tmp_path / "report.html").read_text()


def test_a_window_model_that_cant_take_the_test_datas_gaps_is_refused_before_training():
    with pytest.raises(QSWMError, match="missing values"):
        Experiment.plan(
            "oscillator:steps=99",
            "oscillator:steps=99,missing=0.3,seed=1",
            ["gru:history=2"],
            {},
            Protocol(),
        )


def test_a_missing_truth_is_no_wrong_cell_and_sets_no_scale():
    truth = np.array([[0.0, 1.0], [math.nan, 1.0], [1.0, math.nan]])
    picture = figures.space_time(truth, {"ones": np.ones((3, 2))})
    assert picture.axes[1].images[0].get_array().tolist() == [[3, 1], [1, 1], [1, 1]]
    lines = figures.traces(truth, {"wild": np.full((3, 2), 1e6)}, {"wild": "red"}, ["a"], None)
    assert lines.axes[0].get_ylim()[1] == 1.5


def test_gaps_neither_hide_a_copy_nor_make_one():
    first, second = torch.randn(2, 1, 200, 2, generator=torch.Generator().manual_seed(0))
    for values, constant in [(first, 1), (second, 2)]:
        values[..., 1] = constant
        values[:, ::3] = math.nan
        values[:, 100:131] = math.nan  # with the one before, a stretch of nothing
    assert not overlaps(Trajectories(first), Trajectories(second))
    second[:, :90, 0] = first[:, :90, 0]
    assert overlaps(Trajectories(first), Trajectories(second))
