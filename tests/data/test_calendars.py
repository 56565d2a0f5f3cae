"""Opening hours, days of the month and changes of clock: what a step is, and which come next."""

import numpy as np
import pandas as pd
import pytest

from qswm_hybrid import load_data
from qswm_hybrid.data.tables.templates import Columns
from qswm_hybrid.data.tables.time.calendars import Calendar


def table(times):
    return pd.DataFrame({"time": times, "y": np.random.default_rng(0).normal(size=len(times))})


def assert_goes_on(times, shown, **options):
    """The first rows are read as even steps, and their saved calendar gives the later times."""
    frame = table(times[:shown])
    data = load_data(frame, **options)
    assert data.lengths.tolist() == [shown]
    np.testing.assert_array_equal(data.flat_observations[:, 0], frame["y"])
    calendar = Columns.model_validate_json(data.columns.model_dump_json()).calendar
    assert list(calendar.following(times[shown - 1], len(times) - shown)) == list(times[shown:])


def opening(*sessions, step="1h", week="1111100", start="2024-02-05", days=40, holidays=None):
    dates = pd.bdate_range(start, periods=days, freq="C", weekmask=week, holidays=holidays)
    clocks = [each for session in sessions for each in pd.timedelta_range(*session, freq=step)]
    return pd.DatetimeIndex([date + clock for date in dates for clock in clocks])


OFFICE = opening(("9h", "16h"))
NEW_YORK = opening(("9.5h", "15.5h"), days=60).tz_localize("America/New_York")
HOURS = {
    "an office": OFFICE,
    "a shop that opens every day": opening(("8h", "19h"), week="1111111"),
    "a lunch break": opening(("9h", "11.5h"), ("13h", "15h"), step="30min"),
    "an afternoon on another grid": opening(("9.5h", "11.5h"), ("13h", "16h")),
    "five-minute bars": opening(("9.5h", "16h"), step="5min", days=12),
    "a night shift": opening(("22h", "29h")),
    "a short Saturday": OFFICE.union(opening(("9h", "12h"), week="0000010", days=8)),
    "a late Thursday": OFFICE.union(opening(("17h", "20h"), week="0001000", days=8)),
    "a week from Sunday": opening(("10h", "14h"), week="1111001"),
    "round the clock on weekdays": opening(("0h", "23h")),
    "holidays": opening(("9h", "16h"), holidays=["2024-02-16", "2024-02-19"]),
    "one late evening": OFFICE.union(pd.to_datetime(["2024-02-14 17:00", "2024-02-14 18:00"])),
    "a zone": NEW_YORK,
    "an exchange in UTC": NEW_YORK.tz_convert("UTC"),
    "an exchange in UTC that doesn't say so": NEW_YORK.tz_convert(None),
    "Unix seconds": pd.Index(OFFICE.as_unit("s").astype("int64"), dtype=float),
    "Unix milliseconds": pd.Index(NEW_YORK.as_unit("ms").astype("int64"), dtype=float),
    "one week": OFFICE[:53],
    "twelve days from Tuesday to Saturday": opening(("9h", "16h"), week="0111110", days=12),
    "numbered days": opening(("9h", "16h"), week="1111111") - pd.Timestamp("2024-02-05"),
}


@pytest.mark.parametrize("name", HOURS)
def test_closed_hours_are_no_steps(name):
    assert_goes_on(HOURS[name], len(HOURS[name]) * 3 // 4)


@pytest.mark.parametrize("start", ["2024-03-10", "2024-10-06"])
@pytest.mark.parametrize("shown", [100, 250])
def test_a_night_shift_passes_a_change_of_clock(start, shown):
    times = pd.date_range(f"{start} 22:00", periods=24 * 40, freq="h", tz="Europe/Berlin")
    assert_goes_on(times[(times.hour >= 22) | (times.hour < 6)], shown)


def test_opening_hours_with_offsets_in_a_file_pass_a_change_of_clock(read):
    data = read(table(NEW_YORK).to_csv(index=False))
    assert data.lengths.tolist() == [len(NEW_YORK)]
    assert str(data.columns.calendar).startswith("1 hour (Mon Tue Wed Thu Fri 09:30 to 15:30")


def test_opening_hours_allow_jitter():
    jitter = pd.to_timedelta(np.random.default_rng(1).integers(-60, 60, len(OFFICE)), unit="s")
    assert load_data(table(OFFICE + jitter)).lengths.tolist() == [len(OFFICE)]


def test_an_absent_row_in_opening_hours_is_missing():
    frame = table(OFFICE)
    absent = frame.drop(index=[3, 15, 16, 100])
    np.testing.assert_array_equal(
        load_data(absent).flat_observations[:, 0], absent["y"].reindex(frame.index)
    )


def test_a_few_later_rows_keep_the_hours_of_the_training_data():
    assert_goes_on(OFFICE[38:60], 4, like=load_data(table(OFFICE)))


@pytest.mark.parametrize("days", [3, 5, 10, 25])
@pytest.mark.parametrize("share", [0.05, 0.3, 0.5])
def test_rows_that_are_absent_by_chance_make_no_opening_hours(days, share):
    times = pd.date_range("2024-02-05", periods=24 * days, freq="h")
    for seed in range(5):
        kept = times[np.random.default_rng(seed).random(len(times)) > share]
        assert str(load_data(table(kept)).columns.calendar) == "1 hour"


@pytest.mark.parametrize("seed", range(5))
def test_rows_that_are_absent_by_chance_shorten_no_day(seed):
    kept = OFFICE[:160][np.random.default_rng(seed).random(160) > 0.3]
    assert (
        str(load_data(table(kept)).columns.calendar)
        == "1 hour (Mon Tue Wed Thu Fri 09:00 to 16:00)"
    )


def on_day(day, months=1):
    return pd.DatetimeIndex(
        [pd.Timestamp(2021, 1, day) + pd.DateOffset(months=months * n) for n in range(40)]
    )


MONTHLY = {
    **{f"day {day}": on_day(day) for day in (1, 15, 28, 29, 30, 31)},
    "days 1 and 15": on_day(1).union(on_day(15)),
    "day 15 and the last": on_day(15).union(on_day(31)),
    "paydays": on_day(15).union(on_day(31)).map(pd.offsets.BDay().rollback),
    "a fortnight": pd.date_range("2021-01-01", periods=40, freq="14D"),
    "quarters on day 30": on_day(30, 3),
    "day 15 or the next working day": on_day(15).map(pd.offsets.BDay().rollforward),
    "day 1 or the working day before": on_day(1).map(pd.offsets.BDay().rollback),
    **{
        freq: pd.date_range("2021-01-01", periods=40, freq=freq)
        for freq in ("BME", "BMS", "QE", "BQE", "BQS", "BYE", "WOM-3FRI")
    },
}


@pytest.mark.parametrize("name", MONTHLY)
def test_months_keep_their_day(name):
    for shown in (25, 26, 28):  # A monthly series then ends in January, February and April.
        assert_goes_on(MONTHLY[name], shown)


@pytest.mark.parametrize("freq", ["QE", "QS", "BQE"])
def test_two_quarters_of_91_days_are_quarters(freq):
    assert_goes_on(pd.date_range("2023-12-15", periods=8, freq=freq), 3)


def test_a_holiday_leaves_business_month_ends_as_they_are():
    ends = pd.date_range("2023-01-01", periods=24, freq="BME")
    assert_goes_on(ends.where(ends != "2024-03-29", pd.Timestamp("2024-03-28")), 15)


def test_a_later_table_keeps_the_trained_day_unless_it_shows_another():
    train = load_data(table(on_day(28)))
    assert_goes_on(on_day(28)[25:], 1, like=train)
    assert_goes_on(on_day(31), 4, like=train)


@pytest.mark.parametrize("freq", ["D", "W-SUN", "MS", pd.offsets.CDay(weekmask="1111001")], ids=str)
def test_a_time_that_occurs_twice_is_the_first(freq):
    local = pd.date_range(end="2020-11-01", periods=30, freq=freq) + pd.Timedelta(minutes=90)
    assert_goes_on(local.tz_localize("America/New_York", ambiguous=np.ones(30, bool)), 27)


@pytest.mark.parametrize(
    ("zone", "start", "week"),
    [
        ("Europe/Berlin", "2024-02-20 02:30", "1111111"),
        ("Europe/Berlin", "2024-02-12 02:30", "1111001"),
        ("America/Sao_Paulo", "2018-09-25", "1111111"),
    ],
)
def test_a_time_that_the_clock_skips_moves_on(zone, start, week):
    local = pd.bdate_range(start, periods=50, freq="C", weekmask=week, normalize=False)
    times = local.tz_localize(zone, nonexistent=pd.Timedelta(hours=1))
    assert (times.tz_localize(None) != local).any()
    for shown in (30, 45):
        assert_goes_on(times, shown)


@pytest.mark.parametrize("start", ["2024-03-30", "2024-10-26"])
def test_a_day_of_23_or_25_hours_is_a_day(start):
    assert_goes_on(pd.date_range(f"{start} 12:00", periods=6, freq="D", tz="Europe/Berlin"), 2)


def test_a_calendar_that_was_saved_without_hours_or_a_day_means_the_same():
    monthly = Calendar(unit="month", size=1, week="1111100")
    assert monthly.following(pd.Timestamp("2023-02-28"), 1)[0] == pd.Timestamp("2023-03-31")
    assert monthly.following(pd.Timestamp("2023-01-30"), 2)[1] == pd.Timestamp("2023-03-30")
    hourly = Calendar(unit="second", size=3600, week="1111100")
    assert hourly.steps(pd.Series(OFFICE), np.array([7]), np.array([8])).tolist() == [17]
