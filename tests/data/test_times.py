"""Finding a table's time and series by what its columns hold, and counting its steps."""

import numpy as np
import pandas as pd
import pytest

from qswm_hybrid import QSWMError, Trajectories, load_data

ROWS = 60
Y = np.random.default_rng(0).normal(size=ROWS).round(3)
HOURS = pd.date_range("2024-01-30 20:00", periods=ROWS, freq="h")
DAYS = pd.date_range("2023-12-01", periods=ROWS)
MONTHS = pd.date_range("1966-01", periods=ROWS, freq="MS")
QUARTERS = pd.period_range("2001Q1", periods=ROWS, freq="Q")
WEEKS = pd.date_range("2020-06-01", periods=ROWS, freq="7D")

DAY_FORMS = [
    "%Y%m%d",
    "%d/%m/%Y",
    "%m/%d/%y",
    "%d.%m.%Y",
    "%y/%m/%d",
    "%d-%b-%y",
    "%A, %B %d, %Y",
    "%d%b%Y",
]
HOUR_FORMS = [
    "%Y%m%d%H",
    "%m/%d/%Y %I:%M:%S %p",
    "%d.%m.%Y %H:%M",
    "%Y-%m-%dT%H:%M:%SZ",
    "%a %b %d %H:%M:%S %Y",
]
MONTH_FORMS = ["%Y-%m", "%b %Y", "%B %Y", "%b-%y", "%m/%Y", "%Y%m", "%YM%m", "%d/%m/%Y", "%m/%d/%Y"]
STAMP_FORMS = ["%d%b%Y:%H:%M:%S", "%Y-%m-%d_%H-%M-%S", "%d.%m.%Y %H:%M - %d.%m.%Y %H:59"]
SPRING = pd.date_range("2024-03-30", periods=ROWS, freq="h", tz="Europe/Berlin")
GERMAN = ["Jan", "Feb", "Mär", "Apr", "Mai", "Jun", "Jul", "Aug", "Sep", "Okt", "Nov", "Dez"]
FRENCH = [
    "janv.",
    "févr.",
    "mars",
    "avr.",
    "mai",
    "juin",
    "juil.",
    "août",
    "sept.",
    "oct.",
    "nov.",
    "déc.",
]
SPELLINGS = {
    **{f"days as {form}": ({"when": DAYS.strftime(form)}, "1 day") for form in DAY_FORMS},
    **{f"hours as {form}": ({"when": HOURS.strftime(form)}, "1 hour") for form in HOUR_FORMS},
    **{f"months as {form}": ({"when": MONTHS.strftime(form)}, "1 month") for form in MONTH_FORMS},
    **{
        f"quarters as {form}": ({"when": QUARTERS.strftime(form)}, "3 months")
        for form in ("%YQ%q", "Q%q %Y")
    },
    **{f"hours as {form}": ({"when": HOURS.strftime(form)}, "1 hour") for form in STAMP_FORMS},
    "days in Japanese": (
        {"日付": [f"{day.year}年{day.month}月{day.day}日" for day in DAYS]},
        "1 day",
    ),
    "months as 01.1966": ({"Monat": MONTHS.strftime("%m.%Y")}, "1 month"),
    "months in German": (
        {"when": [f"{GERMAN[day.month - 1]} {day.year}" for day in MONTHS]},
        "1 month",
    ),
    "a year and a French month": (
        {"année": MONTHS.year, "mois": [FRENCH[m - 1] for m in MONTHS.month]},
        "1 month",
    ),
    "weeks as 202023": ({"yearweek": WEEKS.strftime("%G%V").astype(int)}, "1 week"),
    "weeks as 2020-23": ({"week": WEEKS.strftime("%G-%V")}, "1 week"),
    "named zones": ({"when": SPRING.strftime("%Y-%m-%d %H:%M %Z")}, "1 hour"),
    "minutes past the hour": (
        {"when": [f"{(30 + row) % 60:02}:00.0" for row in range(ROWS)]},
        "1 minute",
    ),
    "MATLAB's days": ({"datenum": 739_000 + np.arange(ROWS) / 4}, "0.25"),
    "weeks": ({"when": WEEKS.strftime("%G-W%V")}, "1 week"),
    "ends of months": ({"when": MONTHS + pd.offsets.MonthEnd()}, "1 month"),
    "a date and a clock": (
        {"Datum": HOURS.strftime("%d/%m/%Y"), "Uhr": HOURS.strftime("%H:%M")},
        "1 hour",
    ),
    "a date and an hour": ({"day": HOURS.date, "hr": HOURS.hour + 1}, "1 hour"),
    "a date and 930": ({"date": HOURS.date, "time": HOURS.hour * 100 + 30}, "1 hour"),
    "a date and 18.00.00": (
        {"Date": HOURS.strftime("%d/%m/%Y"), "Time": HOURS.strftime("%H.%M.%S")},
        "1 hour",
    ),
    "a day's number and an hour": (
        {"day": np.arange(ROWS) // 24, "hour": np.arange(ROWS) % 24},
        "1 hour",
    ),
    "numbered labels": (
        {"Month": [f"{row // 12 + 1}-{row % 12 + 1:02}" for row in range(ROWS)]},
        "1",
    ),
    "every thirty days": ({"when": pd.date_range("2020", periods=ROWS, freq="30D")}, "30 days"),
    "parts": (
        {"Year": HOURS.year, "Month": HOURS.month, "Day": HOURS.day, "Hour": HOURS.hour},
        "1 hour",
    ),
    "a year and a month's name": ({"year": MONTHS.year, "month": MONTHS.strftime("%B")}, "1 month"),
    "a year and a quarter": (
        {"year": QUARTERS.year, "quarter": QUARTERS.strftime("Q%q")},
        "3 months",
    ),
    "a year and a week": (
        dict(WEEKS.isocalendar()[["year", "week"]].reset_index(drop=True)),
        "1 week",
    ),
    "a day of the year": ({"year": DAYS.year, "doy": DAYS.day_of_year}, "1 day"),
    "years under any name": ({"vuosi": np.arange(1950, 1950 + ROWS)}, "1"),
    "seconds": ({"Time (s)": np.arange(ROWS) / 4}, "0.25"),
    "seconds since 1970": ({"ts": 1_700_000_000 + 60 * np.arange(ROWS)}, "60"),
}


@pytest.fixture
def read(tmp_path):
    def read(frame, **options):
        frame.to_csv(tmp_path / "table.csv", index=False)
        return load_data(tmp_path / "table.csv", **options)

    return read


def values(data):
    return data.flat_observations[:, 0].numpy()


@pytest.mark.slow
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_the_time_is_found_in_a_table_with_the_newest_row_first(read, spelling):
    columns, step = SPELLINGS[spelling]
    frame = pd.DataFrame({**columns, "y": Y})[::-1]
    for data in (read(frame), load_data(frame, observations="y")):
        np.testing.assert_array_equal(data.flat_observations, Y[:, None])
        assert str(data.columns.calendar) == step


def test_years_for_an_index_are_the_time():
    np.testing.assert_array_equal(
        values(load_data(pd.Series(Y, range(1950, 1950 + ROWS))[::-1])), Y
    )


@pytest.mark.parametrize("name", ["T", "reaction time", "hour", "n"])
def test_a_quantity_with_a_name_like_a_time_stays_an_observation(name):
    frame = pd.DataFrame({name: np.random.default_rng(1).integers(24, size=ROWS), "y": Y})
    assert load_data(frame).columns.observations == (name, "y")


@pytest.mark.parametrize("week", ["Mon Tue Wed Thu Fri", "Mon Tue Wed Thu Sun"])
def test_working_days_with_holidays_are_even_steps(read, week):
    days = pd.bdate_range(
        "2024-03-04", periods=ROWS, freq="C", weekmask=week, holidays=["2024-04-01", "2024-04-02"]
    )
    data = read(pd.DataFrame({"date": days, "y": Y}))
    np.testing.assert_array_equal(values(data), Y)
    assert str(data.columns.calendar) == f"1 working day ({week})"


@pytest.mark.slow
@pytest.mark.parametrize("offsets", [False, True])
@pytest.mark.parametrize(
    ("zone", "start"),
    [
        ("Europe/Berlin", "2024-03-30"),
        ("Europe/London", "2024-10-26"),
        ("America/Chicago", "2023-11-04"),
    ],
)
def test_a_change_of_clock_is_an_even_step(read, zone, start, offsets):
    times = pd.date_range(start, periods=ROWS, freq="h", tz=zone)
    frame = pd.DataFrame({"time": times if offsets else times.tz_localize(None), "y": Y})
    for rows in (frame, frame[::-1]):
        np.testing.assert_array_equal(values(read(rows)), Y)


def test_a_short_gap_is_missing_values_and_a_long_one_ends_the_episode():
    def load(gap):
        return load_data(
            pd.DataFrame({"time": np.arange(ROWS) + gap * (np.arange(ROWS) >= 10), "y": Y})
        )

    np.testing.assert_array_equal(values(load(50)), np.r_[Y[:10], [np.nan] * 50, Y[10:]])
    assert load(51).lengths.tolist() == load(10**15).lengths.tolist() == [10, 50]
    assert [part.lengths.tolist() for part in load(51).split(0.8)] == [[10, 38], [12]]


def test_an_absent_month_is_missing(read):
    data = read(pd.DataFrame({"month": MONTHS, "y": Y}).drop(index=[1, 2]))
    np.testing.assert_array_equal(values(data), np.r_[Y[0], np.nan, np.nan, Y[3:]])


def test_gaps_that_would_swell_a_table_are_refused():
    times = np.tile([1, 40, 50], 1000).cumsum()
    with pytest.raises(QSWMError, match="limit is 10 steps a row"):
        load_data(pd.DataFrame({"time": times, "y": np.sin(times)}))


def test_clock_times_pass_several_midnights():
    np.testing.assert_array_equal(
        values(load_data(pd.DataFrame({"clock": HOURS.strftime("%I:%M %p"), "y": Y}))), Y
    )


def test_an_ambiguous_date_is_settled_by_an_option_or_by_the_training_data(read):
    frame = pd.DataFrame({"date": ["01/02/2024", "02/02/2024"], "y": [1.5, 2.5]})
    with pytest.raises(QSWMError, match="dayfirst=True or dayfirst=False"):
        read(frame)
    assert str(read(frame, dayfirst=False).columns.calendar) == "1 month"
    train = read(pd.DataFrame({"date": DAYS.strftime("%d/%m/%Y"), "y": Y}))
    assert str(read(frame, like=train).timeline.times[1].date()) == "2024-02-02"


def test_a_later_file_is_read_with_the_same_choices(read):
    frame = pd.DataFrame({"date": DAYS[::-1], "episode": np.arange(ROWS) // 30, "y": Y})
    train = read(frame, observations="y", time="", episode="")
    later = read(frame, like=train)
    np.testing.assert_array_equal(values(later), Y)
    assert len(later) == 1


def test_tables_with_other_times_can_be_joined():
    parts = [
        load_data(pd.DataFrame({"date": times, "y": Y}))
        for times in (DAYS, DAYS + pd.Timedelta(days=99))
    ]
    assert [len(part) for part in Trajectories.concatenate(parts).split(0.8)] == [1, 1]


@pytest.mark.parametrize(
    "columns",
    [
        {
            "ds": DAYS[:30].repeat(2),
            "shop": ["a", "b"] * 30,
            "weather": ["sun", "sun", "sun", "rain"] * 15,
        },
        {"ds": DAYS[:30].repeat(2), "sensor": [3, 7] * 30},
        {"step": np.arange(ROWS) // 2, "who": ["a", "b"] * 30},
        {"run": ["a", "b"] * 30},
    ],
)
def test_interleaved_series_are_episodes(read, columns):
    data = read(pd.DataFrame({**columns, "y": Y}), observations="y")
    np.testing.assert_array_equal(data.observations[..., 0], Y.reshape(30, 2).T)


def test_two_columns_may_tell_series_apart(read):
    data = read(
        pd.DataFrame(
            {
                "date": DAYS[:15].repeat(4),
                "store": [1, 1, 2, 2] * 15,
                "item": ["x", "y"] * 30,
                "y": Y,
            }
        )
    )
    np.testing.assert_array_equal(data.observations[..., 0], Y.reshape(15, 4).T)
    assert data.timeline.series.tolist() == ["1 x", "1 y", "2 x", "2 y"]


def test_a_count_that_starts_again_starts_an_episode(read):
    assert read(pd.DataFrame({"step": np.arange(ROWS) % 25, "y": Y})).lengths.tolist() == [
        25,
        25,
        10,
    ]


@pytest.mark.parametrize(
    ("column", "y", "remedy"),
    [
        (np.arange(ROWS)[::-1], Y, "time"),
        (np.random.default_rng(0).permutation(ROWS), Y, "time"),
        ([f"batch {row}" for row in range(ROWS, 0, -1)], Y, "time"),
        (np.repeat(["north", "south"], 30), Y, "episode"),
        (["north", "south"] * 30, Y + [50, -50] * 30, "episode"),
    ],
)
def test_a_column_that_could_order_or_split_the_rows_is_never_passed_over(column, y, remedy):
    frame = pd.DataFrame({"y": y, "other": column})
    with pytest.raises(QSWMError, match=f"{remedy}='other'.*{remedy}=''"):
        load_data(frame, observations="y")
    np.testing.assert_array_equal(values(load_data(frame, observations="y", **{remedy: ""})), y)


def test_parts_of_a_date_without_a_year_may_not_run_backwards():
    frame = pd.DataFrame({"month": DAYS.month, "day": DAYS.day, "y": Y})
    np.testing.assert_array_equal(load_data(frame).flat_observations, Y[:, None])
    with pytest.raises(QSWMError, match="'month' runs backwards"):
        load_data(frame[::-1], observations="y")


def test_an_hour_beside_daily_rows_is_a_value():
    frame = pd.DataFrame(
        {"date": DAYS, "h": np.random.default_rng(0).integers(24, size=ROWS), "y": Y}
    )
    assert load_data(frame).columns.observations == ("h", "y")


def test_batches_on_successive_days_are_series_of_their_own():
    days = [pd.date_range(f"2024-03-{day} 08:00", periods=30, freq="10min") for day in (11, 12, 13)]
    frame = pd.DataFrame({"Batch": np.repeat(["B1", "B2", "B3"], 30), "time": np.concatenate(days)})
    data = load_data(frame.assign(level=np.sin(np.arange(90))))
    assert data.lengths.tolist() == [30, 30, 30]


def test_the_size_of_a_batch_tells_no_series_apart():
    frame = pd.DataFrame(
        {"level": np.sin(np.arange(80)), "batch_size": np.repeat([1, 2, 1, 3], 20)}
    )
    assert load_data(frame, observations=["level"]).lengths.tolist() == [80]
