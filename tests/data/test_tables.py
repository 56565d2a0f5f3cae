import io
from types import SimpleNamespace

import numpy as np
import openpyxl
import pandas as pd
import pytest
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete

from qswm_hybrid import QSWMError, Trajectories, load_data

CLEAN = """run,day,level,valve,gain
r2,2024-01-12,1234.5,shut,-1.5
r2,2024-01-13,2.25,open,0.5
r2,2024-01-14,3,,
r10,2024-02-01,4.5,open,2
r10,2024-02-02,5.125,,
"""
ROLES = {"observations": ["level"], "actions": ["valve"], "rewards": "gain", "episode": "run", "time": "day"}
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
    "title": "Tank 3; level, valve\nExported,today\n\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n\n,,,,\n"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "spaces and case": "\n".join([HEADER.upper(), *ROWS]).replace(",", " , "),
    "index": "\n".join(f"{index or ''},{line}" for index, line in enumerate([HEADER, *ROWS])),
    "shuffled": "\n".join([HEADER, *(ROWS[index] for index in (4, 1, 3, 2, 0))]),
    "day first": pd.read_csv(io.StringIO(CLEAN), parse_dates=["day"]).to_csv(date_format="%d/%m/%y"),
    "month first": pd.read_csv(io.StringIO(CLEAN), parse_dates=["day"]).to_csv(date_format="%m/%d/%Y %I:%M %p"),
    "month names": pd.read_csv(io.StringIO(CLEAN), parse_dates=["day"]).to_csv(date_format="%d %b %Y"),
}


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        (tmp_path / "table.csv").write_bytes(text.encode())
        return load_data(tmp_path / "table.csv", **options)

    return read


def listed(episodes):
    return [(episode[:, 0] if episode.shape[1:] == (1,) else episode).tolist() for episode in episodes]


def assert_is_clean(data):
    assert listed(data.observations) == [[1234.5, 2.25, 3], [4.5, 5.125]]
    assert listed(data.actions) == [[1, 0], [0]]
    assert listed(data.rewards) == [[-1.5, 0.5], [2]]
    assert data.columns.categories == {"valve": ("open", "shut")}
    assert data.action_space == Discrete(2)


@pytest.mark.parametrize("form", SAVED)
def test_a_csv_file_reads_the_same_however_it_was_saved(read, form):
    assert_is_clean(read(SAVED[form], **ROLES))


def test_frames_workbooks_and_parquet_read_the_same(tmp_path):
    frame = pd.read_csv(io.StringIO(CLEAN), parse_dates=["day"])
    frame.set_index("day").to_parquet(tmp_path / "table.parquet")
    with pd.ExcelWriter(tmp_path / "table.XLSX", engine="openpyxl") as book:
        pd.DataFrame({"notes": ["none"]}).to_excel(book, sheet_name="cover")
        frame.to_excel(book, sheet_name="data", startrow=2)
    sources = [frame, frame.convert_dtypes(), frame.set_index(["run", "day"]), frame.astype({"valve": "category"})]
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
    ("name", "message"), [("a.csv", "isn't UTF-8"), ("a.xlsx", "readable .xlsx"), ("a.parquet", "readable Parquet")]
)
def test_a_foreign_file_is_explained(tmp_path, name, message):
    (tmp_path / name).write_bytes(bytes(range(256)))
    with pytest.raises(QSWMError, match=message):
        load_data(tmp_path / name)


def box(size):
    return Box(-np.inf, np.inf, (size,), np.float64)


@pytest.mark.parametrize(
    ("text", "options", "space", "values"),
    [
        ("y\n3\n7\n", {}, box(1), [3, 7]),
        ("y\n1,5\n2,25\n", {}, box(1), [1.5, 2.25]),
        ("y;z\n1,234;0,5\n2,345;1\n", {}, box(2), [[1.234, 0.5], [2.345, 1]]),
        ("y\n1,234\n2,345\n", {"decimal": ","}, box(1), [1.234, 2.345]),
        ("Tank 3, north\nBy A, B\ny;z\n1,5;2\n2,5;7\n", {}, box(2), [[1.5, 2], [2.5, 7]]),
        ("y,tags\n1.5,a;b\n2,c;d\n", {"observations": "y"}, box(1), [1.5, 2]),
        ("y\n+1.\n.5e1\n", {}, box(1), [1, 5]),
        ("a,b\n0,TRUE\n1,false\n", {}, MultiBinary(2), [[0, 1], [1, 0]]),
        ("a,b\n2.5,true\n1,false\n", {}, box(2), [[2.5, 1], [1, 0]]),
        ("y\nup\nnone\nup\n", {}, Discrete(2), [1, 0, 1]),
        ("y\n10\n2\n2.0\n-1\n", {"categorical": ["y"]}, Discrete(3), [2, 1, 1, 0]),
        ("a,b\nx,0\ny,0\nz,1\n", {"observations": ["a", "b"]}, MultiDiscrete([3, 2]), [[0, 0], [1, 0], [2, 1]]),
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
        ("1,2\n3,4\n", {}, "No header"),
        ("level\n1\n2\n", {"observations": "levl"}, "Did you mean 'level'"),
        ("y,y\n1,2\n3,4\n", {"observations": "y"}, "2 columns are named 'y'"),
        ("y,z\n1,2\n3,4\n", {"observations": "y", "actions": "Y"}, "'y' is named twice"),
        ("n,y\n0,2\n1,7\n2,3\n", {}, "'n' counts the rows.*n, y"),
        ("action,y\n0,2\n1,7\n", {}, "Name the observations.*action, y"),
        ('y,z\n"1,234",1\n5,3\n', {}, "'1,234' in row 2, column 'y', is ambiguous"),
        ("y;z\n1,5;1\n2.5;3\n", {}, "row 2, column 'y', has a decimal comma"),
        ("y,z\n1,2\n1,234,5\n3,4\n", {}, "Row 3 has 3 values"),
        ('y,z\n1,a\n2,"b\n3,c\n', {"observations": "y"}, "isn't valid CSV"),
        ("y,z\n1,2\n,3\n4,5\n", {"observations": "y"}, "row 3, column 'y', is a missing value"),
        ("y\nup\n#N/A\nup\n", {}, "row 3, column 'y', is a missing value"),
        ("y\n1\n\n2\n", {}, "Row 3 has no value in y"),
        ("y,z\n1,2\n,\n4,5\n", {}, "Row 3 has no value in y, z"),
        ("y\n1\ninf\n", {}, "'inf' in row 3, column 'y', isn't a number"),
        ("y\n1\n1e999\n", {}, "row 3, column 'y', isn't a finite"),
        ("y\n1 m\n2 m\n", {}, "'1 m' in row 2"),
        ("y\nup\nUp\nup\n", {}, "'Up' in row 3, column 'y', is nearly 'up'"),
        ("n,y\na,1\nb,2\nTotal,3\n", {"observations": "y"}, "Row 4 is a summary"),
        ("y,z\nup,2\ndown,3\n", {"observations": ["y", "z"]}, r"mix categories \(y\) with numbers \(z\)"),
        ("date,y\n01/02/2024,1\n02/02/2024,2\n", {}, "row 2, column 'date', is ambiguous"),
        ("date,y\n2024-01-01,1\nsoon,2\n", {}, "'soon' in row 3"),
        ("time,y\n0,1\n1,2\n1,3\n", {}, "twice: 1 in row 3 and 1 in row 4"),
        ("time,y\n0,1\n1,2\n3,3\n", {"observations": "y"}, "gap: from 1 in row 3 to 3 in row 4"),
        ("episode,y\na,1\nb,3\n", {}, "No episode has more than one row"),
    ],
)
def test_a_doubtful_table_is_explained(read, text, options, message):
    with pytest.raises(QSWMError, match=message):
        read(text, **options)


def test_an_episode_column_is_never_passed_over(read):
    assert listed(read("episode,y\n1,5\n2,6\n1,7\n2,8\n", observations="y").observations) == [[5, 7], [6, 8]]


def test_a_frame_with_dates_for_an_index_is_checked_for_gaps(read):
    frame = pd.DataFrame({"y": [1.5, 2, 3]}, pd.to_datetime(["2024-01-01", "2024-01-02", "2024-01-05"]))
    for load in (lambda: load_data(frame), lambda: read(frame.to_csv())):
        with pytest.raises(QSWMError, match="has a gap"):
            load()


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
        ("valve,level,z\nshut,0,1\n,1,1\n", {"observations": ["level", "z"]}, r"has 1 column\(s\) of observations"),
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
    with pytest.raises(QSWMError, match="uEst, uVal, yEst, yVal, Ts"):
        load_data(path)


@pytest.mark.parametrize("frequency", ["D", "M", "Q"])
def test_periods_order_the_rows(frequency):
    frame = pd.DataFrame({"level": [0.5, 1.5, 4.5, 2.5]}, pd.period_range("2024", periods=4, freq=frequency))[::-1]
    for table in (frame, frame.rename_axis("date").reset_index()):
        assert load_data(table).flat_observations.flatten().tolist() == [0.5, 1.5, 4.5, 2.5]


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize("hours", [5, 24, 25])
def test_clock_times_go_on_past_midnight(hours, direction):
    levels = [hour + 0.5 for hour in range(hours)]
    frame = pd.DataFrame({"time": [f"{(22 + hour) % 24:02}:00" for hour in range(hours)], "level": levels})
    assert load_data(frame[::direction]).flat_observations.flatten().tolist() == levels


def test_parquet_text_that_would_expand_past_the_memory_is_refused(tmp_path, monkeypatch):
    pd.DataFrame({"level": np.arange(1000) / 2, "remark": "x" * 10_000}).to_parquet(tmp_path / "long.parquet")
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=2**22))
    with pytest.raises(QSWMError, match="GiB"):
        load_data(tmp_path / "long.parquet", observations=["level"])
