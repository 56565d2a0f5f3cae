"""A step that a table lacks is a missing value, or is asked about.

Its neighbours are never joined without a word.
"""

import numpy as np
import pandas as pd
import pytest

from qswm_hybrid import QSWMError, load_data

WHOLE = pd.DataFrame(np.random.default_rng(0).normal(size=(12, 2)).round(3), columns=["y", "z"])
GAPPED = WHOLE.drop(index=[2, 7, 8]).reindex(WHOLE.index)


def test_an_index_that_skips_is_asked_about_and_both_remedies_work(read):
    dropped = GAPPED.dropna()
    for load in (load_data, lambda frame, **options: read(frame.to_csv(), **options)):
        with pytest.raises(QSWMError, match=r"skips from 1 to 3.*rename_axis\('time'\).*time=''"):
            load(dropped)
        np.testing.assert_array_equal(load(dropped.rename_axis("time")).flat_observations, GAPPED)
        np.testing.assert_array_equal(load(dropped, time="").flat_observations, dropped)


def test_an_index_may_skip_evenly_or_between_series():
    assert load_data(WHOLE[::3]).lengths.tolist() == [4]
    runs = WHOLE.assign(episode=np.arange(12) // 4)
    assert load_data(runs[runs["episode"] != 1]).lengths.tolist() == [4, 4]


def test_an_empty_row_of_a_workbook_is_read_as_that_of_its_csv_file(tmp_path):
    GAPPED.to_excel(tmp_path / "table.xlsx", index=False, engine="openpyxl")
    GAPPED.to_csv(tmp_path / "table.csv", index=False)
    for path in tmp_path.iterdir():
        with pytest.raises(QSWMError, match="Row 4 has no value in y, z"):
            load_data(path)
        np.testing.assert_array_equal(load_data(path, missing="").flat_observations, GAPPED)


def test_a_blank_line_between_two_steps_is_noted(read):
    assert read("y,z\n1.5,2\n\n2.5,7\n0.5,1\n").notes == (
        "Blank lines and comments, as in row 3, are not taken for steps.",
    )
    assert not read("y,z\n\n1.5,2\n2.5,7\n0.5,1\n\n").notes


@pytest.mark.parametrize(
    "labels", [[f"week {n}" for n in range(1, 13)], [f"{n}/{n - 1899}" for n in range(1950, 1962)]]
)
def test_an_absent_numbered_label_is_a_missing_step(labels):
    np.testing.assert_array_equal(
        load_data(GAPPED.assign(period=labels).dropna()).flat_observations, GAPPED
    )


def test_a_no_break_space_leaves_numbered_labels_the_time(read):
    data = read(
        "week,y\nweek\N{NO-BREAK SPACE}1,1.5\nweek 2,2.5\nweek 3,0.5\nweek 4,4.5\nweek "
        "5,3\nweek 7,8.5\n"
    )
    np.testing.assert_array_equal(
        data.flat_observations, np.c_[[1.5, 2.5, 0.5, 4.5, 3, np.nan, 8.5]]
    )


TURNS = pd.DataFrame({"who": ["a", "b"] * 20, "y": np.sin(np.arange(40.0)) + [50, -50] * 20})
ARRANGEMENTS = {
    "as they are": lambda frame: frame,
    "sorted by series": lambda frame: frame.sort_values("who", kind="stable"),
    "one series": lambda frame: frame[frame["who"] == "a"],
    "an index for each series": lambda frame: frame.set_axis(frame.index // 2),
    "newest first": lambda frame: frame[::-1],
}


@pytest.mark.parametrize("absent", [[10], [10, 11]])
@pytest.mark.parametrize("name", ARRANGEMENTS)
def test_interleaved_series_are_not_joined_across_a_dropped_row(name, absent):
    whole, dropped = ARRANGEMENTS[name](TURNS), ARRANGEMENTS[name](TURNS.drop(index=absent))
    assert set(load_data(whole, episode="who").lengths.tolist()) == {20}
    with pytest.raises(QSWMError, match="index skips"):
        load_data(dropped, episode="who")
    first = load_data(dropped.rename_axis("time"), episode="who").flat_observations[:20, 0]
    np.testing.assert_array_equal(first, TURNS["y"].mask(TURNS.index == 10)[::2])


def test_a_missed_turn_shows_a_dropped_row_without_an_index():
    dropped = TURNS.drop(index=10).reset_index(drop=True)
    with pytest.raises(QSWMError, match="episode='who'"):
        load_data(dropped, observations="y")
    with pytest.raises(QSWMError, match=r"misses its turn between rows 9 and 12.*time=''"):
        load_data(dropped, episode="who")
    assert load_data(dropped, episode="who", time="").lengths.tolist() == [19, 20]


def test_series_may_be_mixed_in_any_order_or_end_early():
    mixed = TURNS.assign(who=list("aababbbaab" * 4))
    assert load_data(mixed, episode="who").lengths.tolist() == [20, 20]
    early = TURNS.assign(who=list("ab" * 17 + "a" * 6))
    assert load_data(early, episode="who").lengths.tolist() == [23, 17]


@pytest.mark.parametrize("labels", [["a", "b", "a."], [1, 2, 11]])
def test_a_mistyped_label_does_not_join_the_rows_around_it(labels):
    first, second, mistyped = labels
    runs = WHOLE.assign(episode=[first] * 3 + [mistyped] + [first] * 2 + [second] * 6)
    with pytest.raises(QSWMError, match=r"Row 4 is the only one of its series.*time=''"):
        load_data(runs, episode="episode")
    assert sorted(load_data(runs, episode="episode", time="").lengths.tolist()) == [1, 5, 6]


def test_a_series_of_one_row_may_stand_between_two_others():
    runs = WHOLE.assign(episode=list("aaaaabcccccc"))
    assert load_data(runs).lengths.tolist() == [5, 1, 6]
