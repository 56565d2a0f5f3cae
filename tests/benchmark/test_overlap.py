import numpy as np
import pandas as pd
import pytest

from qswm_hybrid import QSWM, QSWMError, Trajectories, compare, load_data
from qswm_hybrid.benchmark.experiment import Experiment
from qswm_hybrid.benchmark.specs import Protocol
from qswm_hybrid.cli import main
from qswm_hybrid.data import Counts

TASK = "eca:cells=8,steps=8,episodes=200"
RANDOM = np.random.default_rng(0)
RECORD, SYMBOLS = RANDOM.normal(size=(1, 400, 2)), RANDOM.integers(4, size=(1, 600))
EPISODES = RANDOM.normal(size=(30, 10, 1))
QUICK = {"seeds": 1, "epochs": 1, "workers": 1, "progress": False}


def plan(train, test, model="linear"):
    return Experiment.plan(train, test, [model], {}, Protocol(seeds=1))


@pytest.mark.parametrize(
    ("train", "test"),
    [
        (TASK, TASK),
        (TASK, "eca:cells=8,steps=8,episodes=2"),
        (TASK, "eca:cells=8,steps=6,episodes=50"),
        (TASK, "eca:cells=8,steps=12,episodes=400"),
        (TASK, load_data(TASK)[160:]),
        ("eca:episodes=100", load_data("eca:episodes=100")[RANDOM.permutation(100)[:20].tolist()]),
        ("particles:episodes=40", "particles:episodes=10"),
        ("gym:CartPole-v1:episodes=20", "gym:CartPole-v1:episodes=5"),
        ("ising:sites=3,episodes=40,steps=6", "ising:sites=3,episodes=10,steps=6"),
        (Trajectories(RECORD[:, :300]), Trajectories(RECORD[:, 250:].astype("float32"))),
        (Trajectories(SYMBOLS[:, :400]), Trajectories(SYMBOLS[:, 300:])),
        (Trajectories(EPISODES[:20]), Trajectories(EPISODES[:18:-1].copy())),
    ],
)
def test_test_data_that_overlaps_the_training_data_is_refused(train, test):
    with pytest.raises(QSWMError, match=r"test data .* overlaps"):
        plan(train, test)


@pytest.mark.parametrize(
    "task", [TASK, "eca:cells=4,episodes=20", "eca:cells=10,steps=70,episodes=30", "ising:sites=2,episodes=30,steps=6"]
)
def test_other_seeds_of_a_small_world_are_taken(task):
    train = load_data(task)
    for seed in range(1, 11):
        assert plan(train, f"{task},seed={seed}").tasks[0].train is train


@pytest.mark.parametrize("record", [RECORD, SYMBOLS, np.arange(500)[None] % 7, np.arange(500.0)[None] % 90])
def test_the_later_part_of_a_record_is_taken_even_if_it_is_periodic(record):
    train, test = Trajectories(record).split(0.8)
    assert plan(train, test).tasks[0].test is test


def test_counts_that_were_copied_are_refused_and_a_second_run_is_taken():
    texts = [f"(Gx)^{power}" for power in range(1, 41)]
    first, second = (np.stack([ones, 100 - ones], 1) for ones in np.random.default_rng(0).binomial(100, 0.5, (2, 40)))
    plan(Counts(texts, first), Counts(texts, second), "channel")
    with pytest.raises(QSWMError, match="overlaps"):
        plan(Counts(texts, first), Counts(texts[:20], first[:20]), "channel")


def test_every_interface_refuses(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(QSWM, "fit", lambda *_, **__: pytest.fail("trained"))
    frame = pd.DataFrame(RECORD[0], columns=["a", "b"])
    frame.to_csv("train.csv", index=False)
    frame[100:].to_csv("copy.csv", index=False)
    with pytest.raises(SystemExit):
        main(["compare", "train.csv", "--test", "copy.csv", "--models", "linear", "--workers", "1"])
    assert "overlaps" in capsys.readouterr().err
    with pytest.raises(QSWMError, match="overlaps"):
        compare("train.csv", ["linear"], test="copy.csv", **QUICK)
    for key in ('test = "copy.csv"', 'validation = "copy.csv"', 'shifted = { late = "copy.csv" }'):
        (tmp_path / "x.toml").write_text(f'models = ["linear"]\n[[tasks]]\ndata = "train.csv"\n{key}')
        with pytest.raises(QSWMError, match="overlaps"):
            compare("x.toml", **QUICK)


def test_episodes_that_coincide_by_chance_are_counted(tmp_path):
    train, test = load_data(TASK).split(0.8)
    count = sum(bool((episode == train.observations).all((1, 2)).any()) for episode in test.observations)
    table = compare(TASK, ["linear"], out=tmp_path, **QUICK)
    for page in (table._repr_html_(), (tmp_path / "report.html").read_text()):
        assert f"{count} of the 40 test episodes coincide" in page


@pytest.mark.parametrize(
    ("train", "test"),
    [(np.s_[:], np.s_[:, 1:]), (np.s_[:], np.s_[::-1, 4:]), (np.s_[:, 4:], np.s_[:]), (np.s_[:, :8], np.s_[:, 4:])],
)
def test_time_slices_of_episodes_of_bits_are_refused(train, test):
    bits = np.asarray(load_data("eca:cells=32,episodes=30,steps=12").observations)
    with pytest.raises(QSWMError, match="overlaps"):
        plan(Trajectories(bits[train].copy()), Trajectories(bits[test].copy()))


def test_a_constant_column_neither_hides_a_copy_nor_makes_one():
    def table(rows, constant):
        return Trajectories(np.insert(RECORD[:, rows], 2, constant, axis=2))

    plan(table(np.s_[:200], 1), table(np.s_[200:], 2))
    with pytest.raises(QSWMError, match="overlaps"):
        plan(table(np.s_[:200], 1), table(np.s_[:200], 2))
