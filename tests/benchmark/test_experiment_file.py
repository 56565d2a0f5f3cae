import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from qswm_hybrid import QSWM, QSWMError, compare, load_data
from qswm_hybrid.backends import backend_class
from qswm_hybrid.benchmark.running.experiment import run_experiments
from qswm_hybrid.benchmark.running.experiment_file import plan_experiment, read_experiment

TASK = "eca:cells=6,steps=8,episodes=20"
HERE = {"workers": 1, "progress": False}


def planned(**description):
    return plan_experiment(
        {"tasks": [TASK], "models": ["linear"], "seeds": 1} | description, **HERE
    )


def test_sweeps_multiply_and_pair_models_with_the_same_values():
    models = ["linear", {"backend": "complex", "sweep": {"epochs": [1, 2]}}]
    task = {"data": TASK, "test": f"{TASK},seed=1"}
    experiment = planned(tasks=[task], models=models, sweep={"rule": [30, 90], "dim": [2, 4]})
    assert [task.name for task in experiment.tasks] == [f"{TASK},rule=30", f"{TASK},rule=90"]
    assert torch.equal(
        experiment.tasks[1].test.observations, load_data(f"{TASK},seed=1,rule=90").observations
    )
    assert len(experiment.runs) == 12
    last = experiment.models[-1]
    assert (last.base, last.swept, last.training) == (
        "complex",
        {"epochs": 2, "dim": 4},
        {"epochs": 2},
    )
    assert experiment.pairs == [
        (f"complex:epochs={e},dim={d}", rival.format(d))
        for rival in ("linear:dim={}", "count table")
        for e in (1, 2)
        for d in (2, 4)
    ]


def test_controls_are_rows_that_train_as_their_model_does_and_are_paired_with_it():
    experiment = planned(models=["linear", "complex:epochs=2"], controls=True)
    controls = experiment.models[2:]
    assert "complex:epochs=2 / frozen step" in [spec.name for spec in controls]
    assert all(spec.training == {"epochs": 2} for spec in controls)
    assert experiment.pairs == [
        ("complex:epochs=2", name)
        for name in ("linear", "count table", *(spec.name for spec in controls))
    ]


def test_further_backend_names_resolve_to_classes():
    experiment = plan_experiment(
        {"tasks": [TASK], "models": ["mine:dim=3"]}, backends={"mine": backend_class("gru")}
    )
    assert [(spec.name, spec.settings["backend"]) for spec in experiment.models] == [
        ("mine:dim=3", backend_class("gru"))
    ]


@pytest.mark.parametrize(
    ("description", "rates"),
    [
        ({}, (0.003, 0.01, 0.03)),
        ({"search": False}, (0.01,)),
        ({"settings": {"learning_rate": 0.5}}, (0.5,)),
        ({"learning_rates": [1, 2]}, (1, 2)),
    ],
)
def test_a_file_searches_unless_told_otherwise(description, rates):
    assert planned(**description).runs[0].learning_rates == rates


def test_the_search_keeps_the_lowest_validation_loss_and_every_score_is_that_models():
    names = {"data": TASK, "validation": f"{TASK},seed=1", "test": f"{TASK},seed=2"}
    sparse, rates = f"{TASK},seed=3,density=0.2", [1e-5, 0.02, 1e30, 1e-4]
    options = {
        "settings": {"epochs": 3},
        "learning_rates": rates,
        "horizons": [2],
        "first": True,
        "probe": True,
    }
    record = run_experiments([planned(tasks=[names | {"shifted": {"sparse": sparse}}], **options)])[
        0
    ][0]
    train, validation, test = map(load_data, names.values())
    with pytest.raises(QSWMError, match="diverged"):
        QSWM("linear").fit(
            train, validation=validation, epochs=3, learning_rate=1e30, progress=False
        )
    models = {rate: QSWM("linear") for rate in rates if rate < 1}
    logs = {
        rate: model.fit(train, validation=validation, epochs=3, learning_rate=rate, progress=False)
        for rate, model in models.items()
    }
    best, scores = min(logs, key=lambda rate: logs[rate].best_loss), record["scores"]
    assert scores["learning_rate"] == best == 0.02
    assert record["curves"] == {
        "train": logs[best].train_loss,
        "validation": logs[best].validation_loss,
    }
    assert scores.items() >= models[best].evaluate(test, [2], first=True).items()
    assert scores["bce[sparse]"] == pytest.approx(
        models[best].evaluate(load_data(sparse), first=True)["bce"]
    )
    assert scores["search_seconds"] > scores["fit_seconds"]
    assert record["family"] == "classical"
    assert "probe_accuracy" in scores


@pytest.mark.parametrize("text", ["", "# to do\n"])
def test_an_empty_file_is_refused(tmp_path, text):
    (tmp_path / "x.toml").write_text(text)
    with pytest.raises(QSWMError, match=r"x\.toml: The file is empty"):
        read_experiment(tmp_path / "x.toml")


def test_files_are_found_beside_the_experiment_and_never_overwritten(tmp_path):
    frame = pd.DataFrame(
        np.random.default_rng(0).normal(size=(60, 4)), columns=["y", "u", "y2", "u2"]
    )
    frame.to_csv(tmp_path / "results.csv", index=False)
    text = (
        'models = ["linear"]\n'
        '[[tasks]]\ndata = "results.csv"\nobservations = ["y"]\nactions = ["u"]\n'
    )
    file = tmp_path / "x.toml"
    file.write_text(
        text + 'test = { observations = ["y2"], actions = ["u2"] }', "utf-8-sig", newline="\r\n"
    )
    (task,) = read_experiment(file).tasks
    assert task.test.flat_observations.flatten().tolist() == pytest.approx(frame.y2.to_list())
    with pytest.raises(QSWMError, match="won't be replaced"):
        compare(file, out=tmp_path)
    file.write_text(text + 'test = { observations = ["y2"] }')
    with pytest.raises(QSWMError, match="name its actions"):
        read_experiment(file)


@pytest.mark.slow
def test_the_manuals_example_plans(tmp_path):
    manual = (Path(__file__).parents[2] / "docs/experiments.md").read_text(encoding="utf-8")
    (tmp_path / "x.toml").write_text(re.search(r"```toml\n(.*?)```", manual, re.DOTALL)[1])
    experiment = read_experiment(tmp_path / "x.toml", seeds=2, controls=False)
    assert len(experiment.runs) == 3 * 4 * 2


@pytest.mark.parametrize(
    ("description", "message"),
    [
        ({"seed": 1}, "Did you mean 'seeds'"),
        ({"scheduler": "x"}, "Unknown key"),
        ({"settings": {"epoch": 1}}, "Did you mean 'epochs'"),
        ({"sweep": {"dims": [1]}}, "Did you mean 'dim'"),
        ({"sweep": {"dim": 4}}, "must be a list"),
        ({"sweep": {"dim": [4, 4]}}, "Two rows"),
        (
            {"sweep": dict.fromkeys(["dim", "epochs", "history"], tuple(range(1, 1000)))},
            "10,000 runs",
        ),
        ({"models": [{"backend": "linear", "swep": {}}]}, "Did you mean 'sweep'"),
        (
            {"models": [{"backend": "linear", "dim": 2, "sweep": {"dim": [4]}}]},
            "both sets and sweeps",
        ),
        ({"tasks": [{"data": TASK, "tests": TASK}]}, "Did you mean 'test'"),
        ({"tasks": [{"data": TASK, "test": {"action": "u"}}]}, "Did you mean 'actions'"),
        ({"tasks": [{"data": TASK, "sweep": {"rules": [30]}}]}, "Did you mean 'rule'"),
        ({"tasks": [{"data": TASK, "test": TASK}]}, "is its training data"),
        ({"tasks": [{"data": TASK, "validation": "eca:cells=7,episodes=2"}]}, "shape"),
        (
            {"tasks": [{"data": TASK, "test": f"{TASK},seed=1", "validation": f"{TASK},seed=1"}]},
            "is its test data",
        ),
        ({"tasks": ["ecaa:rule=30"]}, "Did you mean 'eca'"),
        ({"tasks": [TASK, TASK]}, "Two tasks"),
        ({"tasks": [3]}, "Data must be"),
    ],
)
def test_mistakes_are_named(description, message):
    with pytest.raises(QSWMError, match=message):
        planned(**description)
