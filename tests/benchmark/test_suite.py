import json

import numpy as np
import pandas as pd
import pytest

from qswm_hybrid import QSWM, QSWMError, suite
from qswm_hybrid.backends.classical.vectors import Linear
from qswm_hybrid.benchmark import standard
from qswm_hybrid.benchmark.results import tabulate
from qswm_hybrid.benchmark.standard import running
from qswm_hybrid.benchmark.standard.preset import plan, read_preset
from qswm_hybrid.benchmark.standard.standings import standings, written
from qswm_hybrid.benchmark.tasks.forecast import ForecastTask
from qswm_hybrid.cli import main


def tiny(*_):
    preset = read_preset()
    rule = {
        "task": "eca:rule=110,cells=4,steps=6,episodes=20",
        "settings": {"epochs": 1},
        "horizons": [1],
    }
    tanks = {"settings": {"epochs": 1}, "seeds": 2}
    preset["tasks"] = {
        "Rule 110": preset["tasks"]["Rule 110"] | rule | {"controls": False, "seeds": 2},
        "cascaded tanks": preset["tasks"]["cascaded tanks"] | tanks,
        "EMPS": preset["tasks"]["EMPS"],
    }
    small = {"about": "Small.", "models": ["bilinear"], "settings": {"epochs": 1}, "seeds": 1}
    preset["sweeps"] = {
        "Against the size of the memory": small
        | {"task": "permutations:episodes=10,test_moves=20", "sweep": {"dim": [2, 3]}},
        "Against the episodes": small
        | {"task": "eca:cells=4,steps=6", "sweep": {"episodes": [10, 20]}},
    }
    return preset


@pytest.mark.slow
def test_the_whole_preset_can_be_planned():
    planned = plan(read_preset(), None, [])
    assert len(planned.entries) == 12
    for entry in planned.entries:
        families = {row.name: row.family for row in entry.experiment.models}
        expected = ["native"] if entry.name == "transmon" else ["inspired", "hybrid", "native"]
        assert [families[model] for model in entry.columns.values()][:3] == expected
        assert {families[rival] for rival in entry.rivals} == {"classical"}


def cells_of(entry, metric, scores):
    """The map of one task, from each model's scores by seed, where None is a failed run."""
    (task,) = entry.experiment.tasks
    results = [
        task.result(model, seed, scores={metric: x}, error="It diverged." if x is None else None)
        for model, values in scores.items()
        for seed, x in enumerate(values)
    ]
    return standings([entry], tabulate(results)).set_index("family")


@pytest.fixture(scope="module")
def entry():
    preset = read_preset(tasks=["permutations"])
    preset["tasks"]["permutations"] |= {
        "task": "permutations:episodes=10",
        "families": {"inspired": "density", "hybrid": "pennylane:dim=2", "native": "channel"},
        "rivals": ["gru", "bilinear:dim=16"],
        "controls": True,
        "noisy": True,
    }
    return plan(preset, None, ["lstm"]).entries[0]


def test_the_map_holds_each_family_against_the_best_rival(entry):
    levels = {"gru": 0.1, "bilinear:dim=16": 0.6, "density": 0.9, "pennylane:dim=2": 0.6}
    levels |= {"channel": 0.3, "noisy hybrid": 0.595, "density / no step": 0.1}
    levels |= {"density / dephased": 0.9}
    rng = np.random.default_rng(0)
    scores = {model: rng.normal(level, 0.001, 8) for model, level in levels.items()}
    cells = cells_of(entry, "goal_accuracy", scores | {"lstm": rng.normal(0.6, 0.2, 8)})
    assert cells["standing"].tolist() == ["wins", "ties", "loses", "ties", "undecided"]
    assert set(cells["rival"]) == {"bilinear:dim=16"}
    assert cells["ingredients"].tolist() == ["the step", "", "", "", ""]
    native = cells.loc["native"]
    assert -0.305 < native.low < native.difference < native.high < -0.295
    assert "differs from the rival's by -0.3 (" in native.verdict


def test_the_noisy_hybrid_is_trained_under_noise_and_has_no_controls(entry):
    (noisy,) = (row for row in entry.experiment.models if "noisy" in row.name)
    assert [float(noisy.settings[key]) for key in ("dim", "noise", "shots")] == [2, 0.001, 1000]


def test_errors_are_judged_as_ratios_against_a_regression_too(entry):
    spread = np.exp(np.random.default_rng(0).normal(0, 0.02, 8))
    factors = {"gru": 3, "bilinear:dim=16": 2, "density": 1e-3, "pennylane:dim=2": 1.05}
    factors |= {"channel": 1.3, "noisy hybrid": 1e4, "lstm": 0}
    scores = {model: 0.02 * factor * spread for model, factor in factors.items()}
    cells = cells_of(entry, "nrmse@free", scores | {"ridge": [0.02] * 8})
    assert set(cells["rival"]) == {"ridge"}
    assert cells["standing"].tolist() == ["wins", "ties", "loses", "loses", "wins"]
    assert cells["difference"].tolist() == pytest.approx([1e-3, 1.05, 1.3, 1e4, 5e-5], rel=0.02)
    assert (cells["low"] <= cells["high"]).all()


def test_beating_a_rival_that_is_worse_than_a_trivial_predictor_is_no_win(entry):
    rng = np.random.default_rng(0)
    errors = dict.fromkeys(entry.columns.values(), 0.25) | dict.fromkeys(entry.rivals, 0.5)
    errors["channel"] = 0.05
    scores = {model: rng.normal(error, 0.002, 8) for model, error in errors.items()}
    scores["channel"][0] = 0.5
    cells = cells_of(entry, "tick_error", scores | {"constant": [0.25] * 8})
    assert set(cells["rival"]) == {"constant"}
    assert cells["standing"].tolist() == ["ties", "ties", "wins", "ties", "ties"]
    assert cells["verdict"]["native"].endswith("It is ahead in 7 of the 8 seeds.")


def test_perfect_scores_tie_and_a_lost_run_leaves_only_a_loss(entry):
    scores = {model: [1.0] * 8 for model in (*entry.columns.values(), *entry.rivals)}
    scores["density"][3] = None
    scores["channel"] = [None, *np.linspace(0.4, 0.5, 7)]
    scores["lstm"] = [None] * 8
    cells = cells_of(entry, "goal_accuracy", scores)
    assert cells["standing"].tolist() == ["undecided", "ties", "loses", "ties", "undecided"]
    assert cells["verdict"]["inspired"].endswith("has no score in 1 of them.")


def test_only_undecided_cells_and_their_rivals_get_more_seeds(monkeypatch):
    def scored(run):
        level = {"complex": 0.5, "channel": 0.9 + 0.09 * (-1) ** run.seed}.get(run.model.name, 0.9)
        accuracy = level + np.random.default_rng([run.seed, len(run.model.name)]).normal(0, 1e-3)
        return [run.result(scores={"accuracy": accuracy, "bce": 1.0, "fit_seconds": 0.0})]

    preset = tiny()
    preset["tasks"]["Rule 110"] |= {"seeds": 16, "noisy": False}
    monkeypatch.setattr(running, "read_preset", lambda *_: preset | {"sweeps": {}})
    monkeypatch.setattr(ForecastTask, "train_and_score", lambda _, run: scored(run))
    monkeypatch.setattr(standard.standings, "REGRESSIONS", ())
    found = suite(workers=1, progress=False)
    assert found.map["standing"].tolist() == ["loses", "ties", "undecided"]
    runs = found.results.query("metric == 'fit_seconds'").groupby("model").size()
    assert dict(runs) == {"complex": 4, "pennylane": 8, "channel": 16, "classical": 16}


def test_scores_keep_three_digits_and_no_exponent():
    assert [written(score) for score in (0.9999, 0.63, 99.99, -135.2, 22345)] == [
        "1.00",
        "0.630",
        "100",
        "-135",
        "22,345",
    ]


def test_tasks_and_seeds_can_be_chosen():
    planned = plan(read_preset(True, ["ising-chain", "RULE30"], 2), None, [])
    assert [(each.name, each.experiment.protocol.seeds) for each in planned.entries] == [
        ("Rule 30", 2),
        ("Ising chain", 2),
    ]
    assert not planned.sweeps


def test_a_file_is_found_in_any_letter_case_and_only_its_lacking_partner_is_asked_for(tmp_path):
    (tmp_path / "EMPS_Train.csv").touch()
    with pytest.raises(QSWMError, match=r"EMPS needs emps_test\.csv in"):
        suite(tasks="emps", data=tmp_path)


@pytest.mark.parametrize(
    ("file", "task", "cause"),
    [("rigetti_1q.txt", "Rigetti qubit", "neither counts"), ("silverbox.csv", "Silverbox", "V2")],
)
def test_a_broken_file_is_named_with_its_remedy(file, task, cause, tmp_path):
    (tmp_path / file).write_text("a,b\n" + "".join(f"{row % 7},{row % 5}\n" for row in range(50)))
    with pytest.raises(
        QSWMError, match=f"{file} can't serve the task '{task}'.*{cause}.*get it again from"
    ):
        suite(tasks=[task], data=tmp_path, workers=1)


def test_ctrl_c_says_how_to_go_on(tmp_path, monkeypatch, capsys):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(QSWM, "fit", interrupt)
    with pytest.raises(SystemExit, match="130"):
        main(
            ["suite", "--tasks", "rule30", "--seeds", "2", "--workers", "1", "--out", str(tmp_path)]
        )
    printed = capsys.readouterr().err
    assert "8 to train" in printed
    assert "Interrupted. Start it again" in printed


@pytest.mark.slow
def test_the_command_adds_found_data_and_own_models_and_resumes(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(running, "read_preset", tiny)
    values = np.random.default_rng(0).normal(size=(80, 4))
    (tmp_path / "lab").mkdir()
    pd.DataFrame(values, columns=["uEst", "uVal", "yEst", "yVal"]).to_csv(
        tmp_path / "lab/cascaded_tanks.csv", index=False
    )
    command = [
        "suite",
        "--data",
        str(tmp_path),
        "--models",
        "gru",
        "--out",
        str(tmp_path / "out"),
        "--workers",
        "1",
    ]
    with pytest.raises(SystemExit, match="0"):
        main(command)
    printed = capsys.readouterr()
    assert max(map(len, printed.out.splitlines())) <= 100
    assert (
        "Left out EMPS, for lack of emps_train.csv and emps_test.csv. See"
        in printed.err.partition("to train")[0]
    )
    report = (tmp_path / "out/report.html").read_text()
    titles = [
        "wins, ties or loses",
        "the size of the memory",
        "Against the episodes",
        "<h2>Rule 110",
        "One seed of each model forecasts",
        "<h2>cascaded tanks",
        "EMPS",
    ]
    assert sorted(titles, key=report.index) == titles

    with pytest.raises(SystemExit, match="0"):
        main([*command, "--json"])
    printed = capsys.readouterr()
    assert ", 0 to train" in printed.err
    assert [cell["family"] for cell in json.loads(printed.out)["map"]] == [
        "inspired",
        "hybrid",
        "native",
        "noisy hybrid",
        "gru",
        "inspired",
        "hybrid",
        "native",
        "gru",
    ]


def test_a_class_of_your_own_gets_a_column(monkeypatch):
    monkeypatch.setattr(running, "read_preset", tiny)
    found = suite(models=[{"backend": Linear, "name": "mine"}], workers=1, progress=False)
    assert found.map["family"].tolist() == ["inspired", "hybrid", "native", "noisy hybrid", "mine"]


@pytest.mark.parametrize(
    ("given", "message"), [({"models": ["chanel"]}, "Did you mean"), ({"data": "no"}, "no folder")]
)
def test_a_mistake_costs_no_training(given, message, monkeypatch):
    monkeypatch.setattr(running, "read_preset", tiny)
    with pytest.raises(QSWMError, match=message):
        suite(**given)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"tasks": ["recal"]}, "Did you mean 'recall'"),
        ({"tasks": []}, "one or more"),
        ({"seeds": 0}, "seeds=0"),
    ],
)
def test_a_bad_choice_is_refused(given, message):
    with pytest.raises(QSWMError, match=message):
        suite(**given)


def test_of_rivals_with_equal_medians_the_one_that_is_never_stuck_counts(entry):
    scores = {model: [1.0] * 8 for model in (*entry.columns.values(), "count table")}
    cells = cells_of(entry, "goal_accuracy", scores | {"bilinear:dim=16": [0.02, *[1.0] * 7]})
    assert set(cells["rival"]) == {"count table"}


def test_a_model_that_has_networks_and_always_a_step_keeps_a_control_that_shows_them():
    preset = read_preset(tasks=["peres-mermin"])
    preset["tasks"]["peres-mermin"]["task"] = "peres-mermin:episodes=10"
    names = [row.name for row in plan(preset, None, ["qrnn"]).entries[0].experiment.models]
    assert [name for name in names if "frozen" in name] == ["qrnn / frozen step"]
