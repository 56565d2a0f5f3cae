import gzip
import io
import subprocess
import sys
from decimal import Decimal
from types import SimpleNamespace

import numpy as np
import openpyxl
import pandas as pd
import pytest
import scipy.io
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete

from qswm_hybrid import QSWMError, Trajectories, load_data
from qswm_hybrid.data.tables.files.grid import TEXT
from qswm_hybrid.data.tables.values import matches

CLEAN = """run,day,level,valve,gain
r2,2024-01-12,1234.5,shut,-1.5
r2,2024-01-13,2.25,open,0.5
r2,2024-01-14,3,,
r10,2024-02-01,4.5,open,2
r10,2024-02-02,5.125,,
"""
ROLES = {
    "observations": ["level"],
    "actions": ["valve"],
    "rewards": "gain",
    "episode": "run",
    "time": "day",
}
HEADER, *ROWS = CLEAN.splitlines()
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
SAVED = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "Windows line ends": CLEAN.replace("\n", "\r\n"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": EUROPEAN,
    "decimal commas under notes": "Tank 3, north, 2024\nBy A, B, C\n" + EUROPEAN,
    "NUL padding": CLEAN.replace("open", "open\0", 1),
    "thousands points": EUROPEAN.replace("1234", "1.234"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "typographic minus": CLEAN.replace("-1.5", "\N{MINUS SIGN}1.5"),
    "spaces": "\n".join(
        " ".join(cell or "NA" for cell in line.split(",")) for line in [HEADER, *ROWS]
    ),
    "a header as a comment": "# written by a logger\n# "
    + CLEAN.replace("r10", "# next run\nr10", 1),
    "a line for Excel": "sep=;\n" + EUROPEAN,
    "units": CLEAN.replace("gain\n", "gain\n,,cm,,-\n"),
    "a total and a source": CLEAN + "Total,,1249.375,,1\n\nSource: the north tank\n",
    "a name over two lines": CLEAN.replace("level", '"level\n"'),
    "title": "Tank 3; level, valve\nExported,today\n\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n\n,,,,\n"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "spaces and case": "\n".join([HEADER.upper(), *ROWS]).replace(",", " , "),
    "index": "\n".join(f"{index or ''},{line}" for index, line in enumerate([HEADER, *ROWS])),
    "shuffled": "\n".join([HEADER, *(ROWS[index] for index in (4, 1, 3, 2, 0))]),
    "day first": pd.read_csv(io.StringIO(CLEAN), parse_dates=["day"]).to_csv(
        date_format="%d/%m/%y"
    ),
    "month first": pd.read_csv(io.StringIO(CLEAN), parse_dates=["day"]).to_csv(
        date_format="%m/%d/%Y %I:%M %p"
    ),
    "month names": pd.read_csv(io.StringIO(CLEAN), parse_dates=["day"]).to_csv(
        date_format="%d %b %Y"
    ),
}


def listed(episodes):
    return [
        (episode[:, 0] if episode.shape[1:] == (1,) else episode).tolist() for episode in episodes
    ]


def assert_is_clean(data):
    assert listed(data.observations) == [[1234.5, 2.25, 3], [4.5, 5.125]]
    assert listed(data.actions) == [[1, 0], [0]]
    assert listed(data.rewards) == [[-1.5, 0.5], [2]]
    assert data.columns.categories == {"valve": ("open", "shut")}
    assert data.action_space == Discrete(2)


@pytest.mark.slow
@pytest.mark.parametrize("form", SAVED)
def test_a_csv_file_reads_the_same_however_it_was_saved(read, form):
    assert_is_clean(read(SAVED[form], **ROLES))


def test_frames_workbooks_and_parquet_read_the_same(tmp_path):
    frame = pd.read_csv(io.StringIO(CLEAN), parse_dates=["day"])
    frame.set_index("day").to_parquet(tmp_path / "table.parquet")
    with pd.ExcelWriter(tmp_path / "table.XLSX", engine="openpyxl") as book:
        pd.DataFrame({"notes": ["none"]}).to_excel(book, sheet_name="cover")
        frame.to_excel(book, sheet_name="data", startrow=2)
    sources = [
        frame,
        frame.convert_dtypes(),
        frame.set_index(["run", "day"]),
        frame.astype({"valve": "category"}),
    ]
    for source in [*sources, *tmp_path.iterdir()]:
        assert_is_clean(load_data(source, **ROLES))


def test_two_sheets_of_data_are_ambiguous(tmp_path):
    book = openpyxl.Workbook()
    for sheet in (book.active, book.create_sheet("later")):
        for row in (["y"], [1.5], [2.5]):
            sheet.append(row)
    book.save(tmp_path / "table.xlsx")
    with pytest.raises(QSWMError, match="sheets Sheet, later"):
        load_data(tmp_path / "table.xlsx")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("a.csv", "isn't UTF-8"),
        ("a.xlsx", "readable .xlsx"),
        ("a.parquet", "readable Parquet"),
        ("a.mat", "readable MATLAB"),
        ("a.csv.gz", "can't be unpacked"),
        ("a.xls", "Save it as .xlsx"),
    ],
)
def test_a_foreign_file_is_explained(tmp_path, name, message):
    (tmp_path / name).write_bytes(bytes(range(256)))
    with pytest.raises(QSWMError, match=message):
        load_data(tmp_path / name)


@pytest.mark.parametrize(
    "layout",
    [
        {},
        {"indent": 2},
        {"orient": "values"},
        {"orient": "records"},
        {"orient": "records", "lines": True},
    ],
)
def test_json_is_named_as_the_cause(tmp_path, layout):
    pd.DataFrame({"x": [1.5, 2.5, 4.0], "y": [0.5, 0.1, 0.7]}).to_json(
        tmp_path / "a.json", **layout
    )
    with pytest.raises(QSWMError, match=r"JSON can't be read.*read_json"):
        load_data(tmp_path / "a.json")


def test_names_in_brackets_are_not_taken_for_json(tmp_path):
    (tmp_path / "a.csv").write_text("[1],[mode]\n1.5,[on]\n2.5,[off]\n0.5,[on]\n")
    assert load_data(tmp_path / "a.csv").columns.observations == ("[1]", "[mode]")


def box(size):
    return Box(-np.inf, np.inf, (size,), np.float64)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "options", "space", "values"),
    [
        ("y\n3\n7\n", {}, box(1), [3, 7]),
        ("y\n1,5\n2,25\n", {}, box(1), [1.5, 2.25]),
        ("y;z\n1,234;0,5\n2,345;1\n", {}, box(2), [[1.234, 0.5], [2.345, 1]]),
        ("y\n1,234\n2,345\n", {"decimal": ","}, box(1), [1.234, 2.345]),
        ("Tank 3, north\nBy A, B\ny;z\n1,5;2\n2,5;7\n", {}, box(2), [[1.5, 2], [2.5, 7]]),
        ("y,tags\n1.5,a;b\n2,c;d\n", {"observations": "y"}, box(1), [1.5, 2]),
        ("y\n1 234\n2 345\n", {}, box(1), [1234, 2345]),
        ("pump level\n1 100\n3 101\n", {}, box(2), [[1, 100], [3, 101]]),
        ("Tank three on the north side\nu y\n1 2\n5 4\n", {"observations": ["y"]}, box(1), [2, 4]),
        ("# made by our own logger\n1.5 2\n5 4\n", {"observations": 1}, box(1), [2, 4]),
        ("    u    y\n0  1.5    2\n1  3.5    4\n", {}, box(2), [[1.5, 2], [3.5, 4]]),
        ("time y\n2024-01-01 13:00 5\n2024-01-01 12:00 7\n", {}, box(1), [7, 5]),
        ("u y\n1,5 2,5\n3,5 4\n", {}, box(2), [[1.5, 2.5], [3.5, 4]]),
        ("  1.5   2\n -3.5  40\n", {}, box(2), [[1.5, 2], [-3.5, 40]]),
        ("1.5,2\n3,1\n", {"observations": [1]}, box(1), [2, 1]),
        ("1,2\n3,4\n", {"decimal": "."}, box(2), [[1, 2], [3, 4]]),
        ("2024-01-02,5\n2024-01-01,7\n", {}, box(1), [7, 5]),
        ("0,1\n1.5,2.5\n3.5,4.5\n", {}, box(2), [[1.5, 2.5], [3.5, 4.5]]),
        ("Exported,today\nu,y\n1,2\n5,4\n", {"observations": "y"}, box(1), [2, 4]),
        ("n,y\n0,2\n1,7\n2,3\n", {}, box(1), [2, 7, 3]),
        ("y\n+1.\n.5e1\n", {}, box(1), [1, 5]),
        ("a,b\n0,TRUE\n1,false\n", {}, MultiBinary(2), [[0, 1], [1, 0]]),
        ("a,b\n2.5,true\n1,false\n", {}, box(2), [[2.5, 1], [1, 0]]),
        ("y\nup\nnone\nup\n", {}, Discrete(2), [1, 0, 1]),
        ("y\n10\n2\n2.0\n-1\n", {"categorical": ["y"]}, Discrete(3), [2, 1, 1, 0]),
        (
            "a,b\nx,0\ny,0\nz,1\n",
            {"observations": ["a", "b"]},
            MultiDiscrete([3, 2]),
            [[0, 0], [1, 0], [2, 1]],
        ),
        ("Time,y\n0:02,5\n0:01,7\n", {}, box(1), [7, 5]),
        ("time,y\n0,5\n1,7\n9,6\n", {"observations": "y", "time": ""}, box(1), [5, 7, 6]),
        ("date,y\n2024-01-01,5\n2024-02-01,7\n2024-03-01,6\n", {}, box(1), [5, 7, 6]),
        ("t,T\n1,5\n0,7\n", {"time": "t", "observations": "T"}, box(1), [7, 5]),
    ],
)
def test_values_and_spaces(read, text, options, space, values):
    data = read(text, **options)
    assert data.observation_space == space
    assert listed(data.observations) == [values]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("", {}, "is empty"),
        ("y,z\n", {}, "no rows"),
        ("level\n1\n2\n", {"observations": "levl"}, "Did you mean 'level'"),
        ("y,y\n1,2\n3,4\n", {"observations": "y"}, "2 columns are named 'y'"),
        ("y,z\n1,2\n3,4\n", {"observations": "y", "actions": "Y"}, "'y' is named twice"),
        ("action,y\n0,2\n1,7\n", {}, "Name the observations.*action, y"),
        ('y,z\n"1,234",1\n5,3\n', {}, "'1,234' in row 2, column 'y', is ambiguous"),
        ("y;z\n1,5;1\n2.5;3\n", {}, "row 2, column 'y', has a decimal comma"),
        ("y,z\n1,2\n1,234,5\n3,4\n", {}, "Row 3 has 3 values"),
        ('y,z\n1,a\n2,"b\n3,c\n', {"observations": "y"}, "isn't valid CSV"),
        ("y\n1\n\n2\n", {}, "Row 3 has no value in y"),
        ("y,z\n1,2\n,\n4,5\n", {}, "Row 3 has no value in y, z"),
        ("y\n1\ninf\n", {}, "'inf' in row 3, column 'y', isn't a finite"),
        ("1,2\n3,4\n", {}, "'1,2' is ambiguous.*decimal='.' for two columns"),
        ("y\nabout 1.5\n2.5\n3.5\n", {}, "'about 1.5' in row 2, column 'y'"),
        ("y,z\n1,2\n3,?\n", {}, "'[?]' in row 3, column 'z', isn't a number.*missing"),
        ("time,y\n0,1\n1,2\n2,5\n3.5,3\n", {}, "uneven: from 2 in row 4 to 3.5 in row 5"),
        ("time,y\n0,1\n,2\n2,5\n", {}, "row 3, column 'time', is a missing value"),
        ("y,u\n1,\n2,\n3,\n", {"actions": "u"}, "2 of 2 steps lack a value in one of u"),
        ("y,u\n1,5\n2,\n3,\n4,\n5,6\n6,\n7,\n", {"actions": "u"}, "logged only on change"),
        ("y\n1\n1e999\n", {}, "row 3, column 'y', isn't a finite"),
        ("y\n1 m\n2 m\n", {}, "'1 m' in row 2"),
        ("y\nup\nUp\nup\n", {}, "'Up' in row 3, column 'y', is nearly 'up'"),
        ("date,y\n01/02/2024,1\n02/02/2024,2\n", {}, "row 2, column 'date', is ambiguous"),
        ("date,y\n2024-01-01,1\nsoon,2\n", {}, "'soon' in row 3"),
        ("time,y\n0,1\n1,2\n1,3\n", {}, "twice: 1 in row 3 and 1 in row 4"),
        ("run,y\na,1\nA,2\na,3\nb,1\nb,2\nb,4\n", {}, "'A' in row 3.*is nearly 'a'"),
        ("episode,y\na,1\nb,3\n", {}, "No episode has more than one row"),
    ],
)
def test_a_doubtful_table_is_explained(read, text, options, message):
    with pytest.raises(QSWMError, match=message):
        read(text, **options)


def test_an_episode_column_is_never_passed_over(read):
    assert listed(read("episode,y\n1,5\n2,6\n1,7\n2,8\n", observations="y").observations) == [
        [5, 7],
        [6, 8],
    ]


def test_dates_for_an_index_are_the_time(read):
    frame = pd.DataFrame(
        {"y": [1.5, 2, 3]}, pd.to_datetime(["2024-01-01", "2024-01-02", "2024-01-04"])
    )[::-1]
    for data in (load_data(frame), load_data(frame.y), read(frame.to_csv())):
        np.testing.assert_array_equal(data.flat_observations[:, 0], [1.5, 2, np.nan, 3])


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz", "zip"])
def test_a_compressed_file_is_read(tmp_path, suffix):
    pd.read_csv(io.StringIO(CLEAN)).to_csv(tmp_path / f"table.csv.{suffix}", index=False)
    assert_is_clean(load_data(tmp_path / f"table.csv.{suffix}", **ROLES))


def test_a_file_that_expands_past_the_limit_is_refused(tmp_path):
    (tmp_path / "table.csv.gz").write_bytes(gzip.compress(b"1\n" * 2**19) * 2000)
    with pytest.raises(QSWMError, match="more than 64 MiB and 100 times its size"):
        load_data(tmp_path / "table.csv.gz")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16-le"])
def test_an_encoding_goes_to_the_decoder_and_is_kept(tmp_path, encoding):
    path = tmp_path / "table.csv"
    path.write_text("Höhe\n1.5\n2.5\n", encoding=encoding)
    with pytest.raises(QSWMError, match="Give its encoding"):
        load_data(path)
    with pytest.raises(QSWMError, match="Unknown encoding"):
        load_data(path, encoding="latin-one")
    assert load_data(path, like=load_data(path, encoding=encoding)).columns.observations == (
        "Höhe",
    )


def test_matlab_vectors_and_matrices_are_columns(tmp_path):
    path, values = tmp_path / "run.mat", np.random.default_rng(0).normal(size=(3, 9))
    scipy.io.savemat(path, {"u": values[0], "y": values[1:].T, "Ts": 0.1, "note": "text"})
    data = load_data(path, actions="u")
    assert data.columns.observations == ("y.0", "y.1")
    np.testing.assert_array_equal(data.flat_observations, values[1:].T)
    scipy.io.savemat(path, {"y": values[0], "later": values[1, :4]})
    assert load_data(path, observations="later").lengths.tolist() == [4]
    with pytest.raises(QSWMError, match="y has 9, later has 4"):
        load_data(path)


@pytest.mark.parametrize(
    "cells", [[1.125, 2.375], [1.125, "2,375"], [Decimal("1.125"), Decimal("2.375")]]
)
def test_a_typed_number_is_never_read_by_the_decimal_mark(tmp_path, cells):
    frame = pd.DataFrame({"y": pd.Series(cells, dtype=object), "note": "1,5"})
    book = openpyxl.Workbook()
    for row in [frame.columns, *frame.to_numpy()]:
        book.active.append(list(row))
    book.save(tmp_path / "table.xlsx")
    for source in (frame, tmp_path / "table.xlsx"):
        assert listed(load_data(source, observations="y").observations) == [[1.125, 2.375]]


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("y,z\n1,2\n,3\n4,5\n", {}),
        ("y,z\n1,2\n#N/A,3\n4,5\n", {}),
        ('y\n1\n""\n4\n', {}),
        ("y\n1\n\n4\n", {"missing": ""}),
        ("y,z\n1,2\n,\n4,5\n", {"missing": ""}),
        ("y\n1\n?\n4\n", {"missing": "?"}),
        ("y\n1\n-2e2\n4\n", {"missing": -200}),
        ("y;z\n1;0,5\n-999,0;1\n4;2\n", {"missing": ["-", -999]}),
    ],
)
def test_a_missing_value_keeps_its_step(read, text, options):
    np.testing.assert_array_equal(
        read(text, observations="y", **options).flat_observations[:, 0], [1, np.nan, 4]
    )


@pytest.mark.parametrize("mark", [-200, -999, 9999, -99.9, 1e30])
def test_a_likely_mark_is_not_trained_on(mark):
    values = pd.Series(np.random.default_rng(0).uniform(20, 60, 50).round(1), name="ozone")
    values[[7, 30]] = mark
    with pytest.raises(QSWMError, match=r"row 8, column 'ozone', looks like a mark.*missing="):
        load_data(values)
    assert load_data(values, missing=mark).flat_observations.isnan().nonzero()[:, 0].tolist() == [
        7,
        30,
    ]
    assert not load_data(values, missing="").has_gaps
    assert load_data(values, like=load_data(values, missing=mark)).has_gaps


def test_a_value_among_its_like_is_no_mark():
    for values in (np.arange(-200.0, 200, 7), np.r_[np.arange(40.0), 99]):
        assert not load_data(pd.Series(values)).has_gaps


def test_labels_beside_numbers_are_a_dict(read):
    data = read("y,wind\n1.5,SE\n2.5,\n,NW\n")
    assert data.observation_space["wind"] == Discrete(2)
    np.testing.assert_array_equal(data.observations["y"][0], [1.5, 2.5, np.nan])
    np.testing.assert_array_equal(data.observations["wind"][0], [1, np.nan, 0])
    later = read("from,level\nSE,7\n", observations=["level", "from"], like=data)
    assert (later.observations["y"].item(), later.observations["wind"].item()) == (7, 1)
    assert "y: number" in repr(later)


def test_a_known_input_leads_to_its_own_row(read):
    data = read("offer,push,sales\n,5,1.5\n20,6,2.5\n30,,3.5\n", actions="push", known="offer")
    assert listed(data.actions) == [[[5, 20], [6, 30]]]
    with pytest.raises(QSWMError, match="another role"):
        data.columns.require_match(
            read("offer,push,sales\n2,5,1\n3,6,2\n", actions=["push", "offer"]).columns
        )


def test_an_episode_ends_where_an_action_is_missing(read):
    data = read("time,y,u\n0,1,5\n1,2,\n2,3,7\n3,4,8\n5,5,9\n6,6,\n", actions="u")
    assert listed(data.observations) == [[1, 2], [3, 4], [5, 6]]
    assert listed(data.actions) == [[5], [7], [9]]
    assert "missing at 2 place(s)" in repr(data)
    assert "The first break is after row 3." in repr(data)


def test_repr_says_what_was_read(read):
    assert repr(read(CLEAN.replace("2.25", ""), **ROLES)).splitlines() == [
        "Trajectories('table.csv', episodes=2, steps=5)",
        "  time         day: 2024-01-12 to 2024-02-02, in steps of 1 day",
        "  episode      run: 2 series",
        "  observation  level: number, 1 missing (20.0%)",
        "  action       valve: 2 labels (open, shut)",
        "  reward       gain: number",
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "steps", "time", "observed"),
    [
        ("systems/cascaded_tanks.csv", 1024, None, 4),
        ("systems/cstr.dat", 7500, "0", 3),
        ("systems/emps_train.csv", 4968, "time_exp", 5),
        ("systems/silverbox.csv", 131_072, None, 2),
        ("series/airline.csv", 144, "Month", 1),
        ("series/beijing_pm25.csv", 43_824, ("year", "month", "day", "hour"), 8),
        ("series/vix.csv", 9235, "DATE", 4),
    ],
)
def test_recorded_files_load_as_they_are(real_data, name, steps, time, observed):
    data = load_data(real_data / name)
    assert (data.lengths.tolist(), data.columns.time, len(data.columns.observations)) == (
        [steps],
        time,
        observed,
    )


def test_like_keeps_names_codes_and_spaces(read):
    train = read(CLEAN, **ROLES)
    test = read("valve,level\nshut,0\nshut,1\n,1\n", like=train)
    assert (test.observation_space, test.action_space) == (box(1), Discrete(2))
    assert listed(test.actions) == [[1, 1]]
    assert listed(read("day,valve,level\n2024-03-01,,7\n", like=train).observations) == [[7]]
    renamed = read("tap,height\nshut,0\n,1\n", like=train, observations="height", actions="tap")
    assert listed(renamed.actions) == [[1]]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("valve,level\najar,0\n,1\n", {}, "'ajar' in row 2.*open, shut"),
        (
            "valve,level,z\nshut,0,1\n,1,1\n",
            {"observations": ["level", "z"]},
            r"has 1 column\(s\) of observations",
        ),
        ("valve,level,gain,trial\nshut,0,1,a\n,1,1,a\n", {}, "Unknown column 'run'"),
    ],
)
def test_like_refuses_what_training_did_not_have(read, text, options, message):
    train = read(CLEAN, **ROLES)
    with pytest.raises(QSWMError, match=message):
        read(text, like=train, **options)


def test_like_arrays_reads_numbers_as_their_codes(read):
    train = Trajectories(np.array([[0, 1, 2, 3]]))
    assert listed(read("y\n3\n1\n", like=train).observations) == [[3, 1]]
    with pytest.raises(QSWMError, match=r"'4' in row 3.*from 0 to 3"):
        read("y\n3\n4\n", like=train)


def test_cascaded_tanks_load_as_published(real_data):
    path = real_data / "systems" / "cascaded_tanks.csv"
    expected = np.genfromtxt(path, delimiter=",", skip_header=1)
    train = load_data(path, observations=["yEst"], actions=["uEst"])
    test = load_data(path, observations=["yVal"], actions=["uVal"], like=train)
    assert train.observation_space == train.action_space == box(1)
    np.testing.assert_array_equal(train.observations[0], expected[:, [2]])
    np.testing.assert_array_equal(test.actions[0], expected[:-1, [1]])


@pytest.mark.parametrize("frequency", ["D", "M", "Q"])
def test_periods_order_the_rows(frequency):
    frame = pd.DataFrame(
        {"level": [0.5, 1.5, 4.5, 2.5]}, pd.period_range("2024", periods=4, freq=frequency)
    )[::-1]
    for table in (frame, frame.rename_axis("date").reset_index()):
        assert load_data(table).flat_observations.flatten().tolist() == [0.5, 1.5, 4.5, 2.5]


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize("hours", [5, 24, 25])
def test_clock_times_go_on_past_midnight(hours, direction):
    levels = [hour + 0.5 for hour in range(hours)]
    frame = pd.DataFrame(
        {"time": [f"{(22 + hour) % 24:02}:00" for hour in range(hours)], "level": levels}
    )
    assert load_data(frame[::direction]).flat_observations.flatten().tolist() == levels


def test_parquet_text_that_would_expand_past_the_memory_is_refused(tmp_path, monkeypatch):
    pd.DataFrame({"level": np.arange(1000) / 2, "remark": "x" * 10_000}).to_parquet(
        tmp_path / "long.parquet"
    )
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=2**22))
    with pytest.raises(QSWMError, match="GiB"):
        load_data(tmp_path / "long.parquet", observations=["level"])


def test_every_alternative_of_a_pattern_must_match_the_whole_cell():
    cells = pd.Series(["12", "12-31", "ab", "cab"], dtype=TEXT)
    assert matches(cells, r"\d+|ab").tolist() == [True, False, True, False]


def test_dates_are_not_numbers_and_an_absent_day_is_a_step(read):
    data = read("day,y\n2024-03-01,1\n2024-03-02,2\n2024-03-03,3\n2024-03-05,5\n2024-03-06,6\n")
    np.testing.assert_array_equal(data.flat_observations[:, 0], [1, 2, 3, np.nan, 5, 6])


def test_a_table_of_several_chunks_keeps_every_value_and_names_a_late_fault(tmp_path):
    rows = 130_000
    dates = pd.date_range("2020-01-01", periods=rows, freq="min")
    level = np.random.default_rng(0).normal(size=rows)
    mode = np.where(np.arange(rows) < rows - 5, "idle", "heat")
    table = pd.DataFrame({"time": dates, "level": level, "mode": mode, "site": "A"})
    path = tmp_path / "long.csv"
    table.drop(120_000).to_csv(path, index=False)
    data = load_data(path, observations=["level", "mode"])
    level[120_000] = np.nan
    np.testing.assert_array_equal(data.observations["level"][0], level)
    assert data.observations["mode"][0, -6:].tolist() == [1, 0, 0, 0, 0, 0]
    assert (data.timeline.times.dropna() == dates.delete(120_000)).all()
    with path.open("a") as file:
        file.write(f"{dates[-1] + dates.freq},0.5,Idle,A\n")
    with pytest.raises(QSWMError, match="'Idle' in row 130001, column 'mode', is nearly 'idle'"):
        load_data(path, observations=["level", "mode"])


@pytest.mark.slow
def test_importing_the_data_package_leaves_slow_libraries_for_later():
    slow = {"scipy.signal", "scipy.io", "openpyxl"}
    modules = "qswm_hybrid.data, qswm_hybrid.data.profile, qswm_hybrid.data.tables.files.cells"
    code = f"import sys, {modules}; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not slow.intersection(imported)
