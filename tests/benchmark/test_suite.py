import json

import numpy as np
import pandas as pd
import pytest

from qswm_hybrid import QSWM, QSWMError, suite
from qswm_hybrid.backends.classical.vectors import Linear
from qswm_hybrid.benchmark.results import tabulate
from qswm_hybrid.benchmark.standard import running
from qswm_hybrid.benchmark.standard.preset import plan, read_preset
from qswm_hybrid.benchmark.standard.standings import standings, written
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
    assert len(planned.entries) == 9
    for entry in planned.entries:
        families = {row.name: row.family for row in entry.experiment.models}
        assert [families[model] for model in entry.columns.values()] == [
            "inspired",
            "hybrid",
            "native",
        ]
        assert {families[rival] for rival in entry.rivals} == {"classical"}


def permutations(own):
    preset = read_preset(tasks=["permutations"])
    preset["tasks"]["permutations"]["task"] = "permutations:episodes=10"
    return plan(preset, None, own).entries[0]


def test_the_map_holds_each_family_against_the_best_rival():
    entry = permutations(["lstm"])
    inspired, hybrid, native, _ = entry.columns.values()
    levels = {
        entry.rivals[0]: 0.1,
        entry.rivals[1]: 0.6,
        inspired: 0.9,
        hybrid: 0.6,
        native: 0.3,
        "lstm": 0.6,
    }
    levels |= {f"{inspired} / no step": 0.1, f"{inspired} / dephased": 0.9}
    rng, task = np.random.default_rng(0), entry.experiment.tasks[0]
    records = [
        task.result(
            model,
            seed,
            scores={"goal_accuracy": level + rng.normal() * (0.2 if model == "lstm" else 0.001)},
        )
        for model, level in levels.items()
        for seed in range(8)
    ]
    records = [record for record in records if record["model"] != "lstm" or record["seed"] < 2]
    cells = standings([entry], tabulate(records))
    assert cells["standing"].tolist() == ["wins", "ties", "loses", "undecided"]
    assert set(cells["rival"]) == {"bilinear:dim=16"}
    assert cells["ingredients"].tolist() == ["the step", "", "", ""]


@pytest.mark.parametrize(("lost", "first"), [(False, "ties"), (True, "loses")])
def test_a_shown_difference_within_the_margin_is_a_tie_unless_a_run_was_lost(lost, first):
    entry = permutations([])
    levels = dict(
        zip([entry.rivals[0], *entry.columns.values()], [0.9, 0.899, 0.902, 0.88], strict=True)
    )
    rng, task = np.random.default_rng(0), entry.experiment.tasks[0]
    records = [
        task.result(model, seed, scores={"goal_accuracy": level + rng.normal() * 1e-5})
        for model, level in levels.items()
        for seed in range(8)
    ]
    if lost:
        del records[8]
    cells = standings([entry], tabulate(records))
    assert cells["standing"].tolist() == [first, "ties", "loses"]
    assert cells["verdict"][1] == "equal within 0.01, though better"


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
    assert [(each.name, each.experiment.seeds) for each in planned.entries] == [
        ("Rule 30", (0, 1)),
        ("Ising chain", (0, 1)),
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
        "shots and noise leave",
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
        "gru",
    ] * 2


def test_a_class_of_your_own_gets_a_column(monkeypatch):
    monkeypatch.setattr(running, "read_preset", tiny)
    found = suite(models=[{"backend": Linear, "name": "mine"}], workers=1, progress=False)
    assert found.map["family"].tolist() == ["inspired", "hybrid", "native", "mine"]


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
