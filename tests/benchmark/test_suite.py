import json

import numpy as np
import pandas as pd
import pytest

from qswm_hybrid import QSWMError, suite
from qswm_hybrid.backends.classical import Linear
from qswm_hybrid.benchmark.results import tabulate
from qswm_hybrid.benchmark.standard import running
from qswm_hybrid.benchmark.standard.preset import plan, read_preset
from qswm_hybrid.benchmark.standard.standings import standings
from qswm_hybrid.cli import main


def tiny(quick=False):
    preset = read_preset()
    rule = {"task": "eca:rule=110,cells=4,steps=6,episodes=20", "settings": {"epochs": 1}, "horizons": [1]}
    tanks = {"settings": {"epochs": 1}, "seeds": 2}
    preset["tasks"] = {
        "Rule 110": preset["tasks"]["Rule 110"] | rule | {"controls": False, "seeds": 2},
        "cascaded tanks": preset["tasks"]["cascaded tanks"] | tanks,
        "EMPS": preset["tasks"]["EMPS"],
    }
    sizes = {"tasks": ["permutations:episodes=10,test_moves=20"], "models": ["bilinear"], "settings": {"epochs": 1}}
    preset["memory"] |= sizes | {"seeds": 1}
    return preset


def test_the_whole_preset_can_be_planned():
    planned = plan(read_preset(), None, [])
    assert len(planned.entries) == 9
    for entry in planned.entries:
        families = {row.name: row.family for row in entry.experiment.models}
        assert [families[model] for model in entry.columns.values()] == ["inspired", "hybrid", "native"]
        assert {families[rival] for rival in entry.rivals} == {"classical"}


def test_the_map_holds_each_family_against_the_best_rival():
    preset = read_preset()
    preset["tasks"] = {"permutations": preset["tasks"]["permutations"] | {"task": "permutations:episodes=10"}}
    (entry,) = plan(preset, None, ["lstm"]).entries
    inspired, hybrid, native, _ = entry.columns.values()
    levels = {entry.rivals[0]: 0.1, entry.rivals[1]: 0.6, inspired: 0.9, hybrid: 0.6, native: 0.3, "lstm": 0.6}
    levels |= {f"{inspired} / no step": 0.1, f"{inspired} / dephased": 0.9}
    rng, task = np.random.default_rng(0), entry.experiment.tasks[0]
    records = [
        task.record(model, seed, scores={"goal_accuracy": level + rng.normal() * (0.2 if model == "lstm" else 0.001)})
        for model, level in levels.items()
        for seed in range(8)
    ]
    records = [record for record in records if record["model"] != "lstm" or record["seed"] < 2]
    cells = standings([entry], tabulate(records))
    assert cells["standing"].tolist() == ["wins", "ties", "loses", "undecided"]
    assert set(cells["rival"]) == {"bilinear:dim=16"}
    assert cells["ingredients"].tolist() == ["the step", "", "", ""]


def test_the_command_adds_found_data_and_own_models_and_resumes(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(running, "read_preset", tiny)
    values = np.random.default_rng(0).normal(size=(80, 4))
    (tmp_path / "lab").mkdir()
    pd.DataFrame(values, columns=["uEst", "uVal", "yEst", "yVal"]).to_csv(
        tmp_path / "lab/cascaded_tanks.csv", index=False
    )
    command = ["suite", "--data", str(tmp_path), "--models", "gru", "--out", str(tmp_path / "out"), "--workers", "1"]
    with pytest.raises(SystemExit, match="0"):
        main(command)
    printed = capsys.readouterr()
    assert max(map(len, printed.out.splitlines())) <= 100
    assert "EMPS needs emps_train.csv and emps_test.csv, from" in printed.err
    report = (tmp_path / "out/report.html").read_text()
    titles = ["wins, ties or loses", "the size of the memory", "shots and noise leave", "<h2>cascaded tanks"]
    assert sorted(titles, key=report.index) == titles

    with pytest.raises(SystemExit, match="0"):
        main([*command, "--json"])
    printed = capsys.readouterr()
    assert ", 0 to train" in printed.err
    assert [cell["family"] for cell in json.loads(printed.out)["map"]] == ["inspired", "hybrid", "native", "gru"] * 2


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
