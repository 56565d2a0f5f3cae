"""How a default fit finds a memory of symbols, or does without one."""

import pytest
import torch

from qswm_hybrid import QSWM, load_data
from qswm_hybrid.training.selection import Candidate, Selection

MACHINE = "machine:steps=1500,time_limit=12"
BRIEF = {"effort": 0.05, "sweeps": 1, "progress": False}


def test_a_selection_ends_at_a_score_that_is_low_enough():
    selection = Selection(lambda each: ([3, 1, 0][each.start], None))
    assert selection.among((Candidate(start=each) for each in range(3)), enough=1)[0].start == 1
    assert len(selection.scores) == 2


@pytest.mark.slow
def test_one_qubit_follows_a_cube_that_its_narrow_start_cannot():
    train, test = load_data("permutations:group=cube,model=100,moves=8,test_moves=32").split(0.8)
    model = QSWM("pennylane", dim=2, seed=100)
    log = model.fit(train, effort=0.25, progress=False)
    assert log.race["random start 0"] > 1
    assert model.explain().set_index("setting").loc["wide_start"].to_list() == [
        True,
        "chosen on validation data",
    ]
    assert model.evaluate(test, [1])["goal_accuracy"] == 1


@pytest.mark.slow
def test_a_window_model_wins_where_a_window_tells_more_than_the_state_can_hold(tmp_path):
    train, test = load_data(MACHINE).split(0.8)
    model = QSWM("linear", dim=2)
    log = model.fit(train, **BRIEF | {"effort": 0.2})
    assert list(log.race) == ["recurrent=False, random start 0", "random start 0"]
    reasons = model.explain().set_index("setting")["reason"]
    assert reasons["recurrent"] == "chosen on validation data"
    assert reasons["history"].startswith("4, or 8")
    model.save(tmp_path / "model")
    assert QSWM.load(tmp_path / "model").evaluate(test, [1]) == model.evaluate(test, [1])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "settings"),
    [
        (MACHINE, {"recurrent": True}),
        (MACHINE, {"backend": "qrnn", "dim": 4}),
        ("recall:delay=8,episodes=100", {}),
    ],
)
def test_no_window_is_tried_where_it_is_ruled_out_or_would_forget(task, settings):
    model = QSWM(**{"backend": "linear", "dim": 2} | settings)
    log = model.fit(load_data(task), **BRIEF | {"effort": 0.01})
    assert all(entrant.startswith("random start") for entrant in log.race)


@pytest.mark.slow
@pytest.mark.parametrize(("task", "update"), [(MACHINE, 20), ("recall:delay=8,episodes=100", 70)])
def test_a_search_that_was_killed_ends_as_an_undisturbed_one(task, update, tmp_path, kill_at):
    data = load_data(task)
    settings = BRIEF | {"effort": 0.01}
    whole, resumed = QSWM("bilinear", dim=2), QSWM("bilinear", dim=2)
    expected = whole.fit(data, **settings)
    kill_at(update)
    with pytest.raises(SystemExit):
        QSWM("bilinear", dim=2).fit(data, checkpoint=tmp_path / "state", **settings)
    assert (tmp_path / "state").exists()
    assert resumed.fit(data, checkpoint=tmp_path / "state", **settings).race == expected.race
    assert len(expected.race) > 1
    assert all(map(torch.equal, resumed.state_dict().values(), whole.state_dict().values()))
