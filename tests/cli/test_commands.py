import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from qswm_hybrid import QSWM, __version__, load_data
from qswm_hybrid.cli.options import model_list
from qswm_hybrid.quantum.processes import Process

TASK = "eca:cells=6,steps=8,episodes=20"
QUICK = "--seeds 1 --epochs 1 --workers 1"


@pytest.fixture
def tank(qswm):
    frame = pd.DataFrame(
        np.random.default_rng(0).normal(size=(60, 4)), columns=["level", "pump", "level2", "pump2"]
    )
    frame.to_csv("tank.csv", index=False)
    qswm(
        "fit tank.csv --observations level --actions pump --backend linear --history 3 --epochs "
        "1 --out tank.qswm"
    )
    return frame


@pytest.mark.slow
@pytest.mark.parametrize(
    "line", ["--help", "--version", "compare --help", "compare --modles x", "fit"]
)
def test_help_and_usage_errors_import_nothing_heavy(line):
    program = "from qswm_hybrid.cli import main; main()"
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-c", program, *line.split()], capture_output=True
    )
    imported = {row.rpartition("|")[2].strip() for row in done.stderr.decode().splitlines()}
    assert done.returncode == (0 if line.endswith(("help", "version")) else 2)
    assert "typer" in imported
    assert not imported & {"torch", "pennylane", "qiskit", "pandas", "matplotlib"}


def test_version_and_list(qswm):
    assert qswm("--version").out == f"qswm {__version__}\n"
    assert json.loads(qswm("list --json").out)["backends"]["channel"]["family"] == "native"
    assert all(name in qswm("list").out for name in ("pennylane", "eca", "fused"))


def test_a_comma_starts_a_model_unless_a_setting_follows():
    assert model_list(["a,b:x=1,y=2,c:z=3,d", "e"]) == ["a", "b:x=1,y=2", "c:z=3", "d", "e"]


@pytest.mark.slow
def test_compare_prints_names_as_text_and_writes_its_files(qswm, tmp_path):
    printed = qswm(f"compare {TASK} --models linear:name=[/red]:smile:,complex {QUICK}")
    assert all(name in printed.out for name in ("complex", "last value", "constant"))
    assert "[/red]:smile:" in printed.out
    assert (
        (tmp_path / "results/results.csv")
        .read_text()
        .startswith("task,model,seed,metric,horizon,value\n")
    )
    assert (tmp_path / "results/report.html").exists()


@pytest.mark.slow
def test_compare_tests_on_other_columns_of_the_same_file(qswm, tank):
    line = f"compare tank.csv --observations level --actions pump --models linear:history=4 {QUICK}"
    line += " --test-observations level2"
    assert "--test-actions" in qswm(line, code=2).err
    table = pd.DataFrame(json.loads(qswm(f"{line} --test-actions pump2 --json").out)["results"])
    free = table[
        (table.model == "last value") & (table.metric == "rmse") & (table.horizon == "free")
    ].value.item()
    assert free == pytest.approx(np.sqrt(np.mean((tank.level2[4:] - tank.level2[3]) ** 2)))


def test_evaluate_uses_the_saved_columns_unless_others_are_given(qswm, tank):
    model = QSWM.load("tank.qswm")
    for flags, observed, acted in [
        ("", "level", "pump"),
        ("--observations level2 --actions pump2", "level2", "pump2"),
    ]:
        expected = model.evaluate(load_data("tank.csv", observations=[observed], actions=[acted]))
        assert json.loads(qswm(f"evaluate tank.qswm tank.csv --json {flags}").out) == expected
    assert "rmse@free" in qswm("evaluate tank.qswm tank.csv").out


def test_predict_holds_the_last_action_or_follows_a_plan(qswm, tank):
    def check(flags, future):
        level, pump = (
            torch.tensor(tank[name].to_numpy()).reshape(1, -1, 1) for name in ("level", "pump")
        )
        expected = QSWM.load("tank.qswm").rollout(
            level, None, torch.tensor(future).reshape(1, -1, 1), pump[:, :-1]
        )
        printed = qswm(f"predict tank.qswm tank.csv {flags}")
        assert pd.read_csv(io.StringIO(printed.out)).level.to_list() == pytest.approx(
            expected.flatten().tolist()
        )
        return printed.err

    assert "action in its last row" in check("--horizon 5", [tank.pump[59]] * 5)
    pd.DataFrame({"pump": [3.0, -2.0, 0.5]}).to_csv("plan.csv", index=False)
    check("--future-actions plan.csv", [3.0, -2.0, 0.5])
    assert (
        "horizon=4"
        in qswm("predict tank.qswm tank.csv --future-actions plan.csv --horizon 4", code=2).err
    )
    tank.loc[59, "pump"] = np.nan
    tank.to_csv("tank.csv", index=False)
    assert "led to its last observation" in check("--horizon 2", [tank.pump[58]] * 2)


def test_predict_prints_the_labels_of_episodes_and_categories(qswm):
    runs = {"z": ["=on", "off"] * 10, "a": ["off", "=on"] * 9, "m": ["=on", "off"] * 8}
    rows = [
        (name, state, ["up", "down"][step % 3 > 0])
        for name in runs
        for step, state in enumerate(runs[name])
    ]
    pd.DataFrame(rows, columns=["run", "=1+1", "push"]).to_csv("log.csv", index=False)
    qswm(
        "fit log.csv --observations =1+1 --actions push --episode run --backend linear --epochs "
        "40 --out log.qswm"
    )
    table = pd.read_csv(io.StringIO(qswm("predict log.qswm log.csv").out))
    assert list(table) == ["run", "step", "'=1+1"]
    assert dict(zip(table.run, table["'=1+1"], strict=True)) == {
        "z": "'=on",
        "a": "off",
        "m": "'=on",
    }


def test_predict_filters_the_whole_of_each_episode(qswm):
    # 2 is silent about a state that never changes, so only an episode's first symbol tells 0 from
    # 1.
    emissions = [[0.6, 0, 0.4], [0, 0.6, 0.4]]
    QSWM.from_process(Process.from_hmm([0.7, 0.3], np.eye(2), emissions)).save("exact.qswm")
    runs = {"a": [1, 2, 2, 2, 2], "b": [0, 2], "c": [1], "d": [0, 2, 2, 2, 2], "e": [1, 2]}
    rows = [(name, symbol) for name in runs for symbol in runs[name]]
    pd.DataFrame(rows, columns=["episode", "symbol"]).to_csv("log.csv", index=False)
    table = json.loads(qswm("predict exact.qswm log.csv --horizon 2 --json").out)
    assert table["rows"] == [[name, step, runs[name][0]] for name in runs for step in (1, 2)]


def test_predict_takes_no_action_from_another_episode(qswm, tank):
    qswm(
        "fit tank.csv --observations level --actions pump --backend linear --history 1 --epochs "
        "1 --out one.qswm"
    )
    Path("now.csv").write_text("level,pump\n0.5,2\n")
    expected = QSWM.load("one.qswm").predict([[[0.5]]], [[2.0]]).item()
    assert json.loads(qswm("predict one.qswm now.csv --json").out)["rows"][0][:3] == [
        0,
        1,
        pytest.approx(expected),
    ]
    Path("now.csv").write_text("episode,level,pump\na,0.1,3\na,0.2,\nb,0.5,\n")
    assert "Episode b has one observation" in qswm("predict one.qswm now.csv", code=2).err


def test_predict_on_a_task_prints_bits(qswm):
    assert json.loads(qswm(f"fit {TASK} --epochs 1 --out m.qswm --json").out)["epochs"] == 1
    table = json.loads(qswm(f"predict m.qswm {TASK} --horizon 2 --json").out)
    expected = QSWM.load("m.qswm").rollout(load_data(TASK).observations, 2)
    assert [row[2:] for row in table["rows"]] == expected.flatten(0, 1).long().tolist()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("compare absent.csv", "absent.csv"),
        (f"compare {TASK} --models complx", "Did you mean 'complex'"),
        (f"compare {TASK} --models linear --out tank.csv/results", "tank.csv"),
        (f"fit {TASK} --backend \x1b[2J --out m.qswm", r"\x1b[2J"),
        ("fit tank.csv --observations levl --out m.qswm", "levl"),
        ("fit tank.csv --observations level --out tank.csv", "overwrite"),
        ("evaluate tank.csv tank.csv", "tank.csv"),
        ("predict absent.qswm tank.csv", "absent.qswm"),
    ],
)
def test_a_mistake_is_one_message_and_exit_code_2(qswm, tank, line, message):
    printed = qswm(line, code=2)
    assert not printed.out
    assert printed.err.count("\n") == 1
    assert message in printed.err


@pytest.mark.slow
def test_compare_runs_an_experiment_file_and_prints_a_verdict_for_each_task(qswm, tmp_path):
    (tmp_path / "x.toml").write_text(
        f'tasks = ["{TASK}"]\nmodels = ["linear", "complex"]\nsweep.rule = [30, 110]'
    )
    line = "compare x.toml --seeds 2 --epochs 1 --workers 1 --learning-rates 0.02,0.04"
    assert qswm(line).out.count("Verdict") == 2
    again = qswm(f"{line} --json")
    assert "8 stored, 0 to train" in again.err
    found = json.loads(again.out)
    assert [(row["model"], row["baseline"]) for row in found["verdicts"]] == [
        ("complex", "linear"),
        ("complex", "count table"),
    ] * 2
    assert {row["value"] for row in found["results"] if row["metric"] == "learning_rate"} <= {
        0.02,
        0.04,
    }
    assert "drop --observations" in qswm(f"{line} --observations a", code=2).err
