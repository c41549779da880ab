import numpy as np
import pandas as pd
import pytest
from babel.dates import format_date

from inverter import InverterError
from inverter.data import Reading, read_table
from inverter.data.steps import require_step

HOURS = pd.date_range("2024-02-28 21:00", periods=60, freq="h")
DAYS = pd.date_range("2024-01-01", periods=40)
MONTHS = pd.date_range("2021-01-01", periods=30, freq="MS")


def values_for(times):
    return np.arange(len(times)) % 7 + 0.5


def frame_of(times):
    return pd.DataFrame({"y": values_for(times)}, times)


def csv_of(header, cells):
    return f"{header};y\n" + "".join(f"{cell};{y}\n" for cell, y in zip(cells, values_for(cells), strict=True))


@pytest.mark.parametrize(
    ("times", "header", "form"),
    [
        (HOURS, "when", "%Y-%m-%dT%H:%M:%S.000"),
        (HOURS, "when", "%d/%m/%Y %H:%M"),
        (HOURS, "when", "%m/%d/%y %I:%M %p"),
        (HOURS, "when", "%Y%m%dT%H%M%S"),
        (HOURS, "when", "%d%b%Y:%H:%M:%S"),
        (HOURS, "when", "%a, %d %b %Y %H:%M:%S CET"),
        (HOURS, "date", "%Y%m%d%H"),
        (HOURS, "Date;Time", "%d/%m/%Y;%H.%M.%S"),
        (HOURS, "clock;when", "%H:%M;%Y-%m-%d"),
        (HOURS, "date;hour", "%Y-%m-%d;%H"),
        (HOURS, "date;time", "%Y%m%d;%H%M"),
        (HOURS, "Year;Month;Day;Hour", "%Y;%m;%d;%H"),
        (HOURS, "YEAR;DOY;HR", "%Y;%j;%H"),
        (HOURS, "when", "%a %b %d %H:%M:%S %Y"),
        (HOURS, "when", "%Y년 %m월 %d일 %H시"),
        (HOURS, "when", "%Y-%m-%d-%H-%M-%S"),
        (HOURS, "when", "%d.%m.%Y %H:%M Uhr"),
        (HOURS, "when", "%Y-%m-%d %H:%M-%H:59"),
        (HOURS, "when", "%Y-%m-%d %H:%M - %H:59"),
        (HOURS, "when", "%Y-%m-%d - %H:%M"),
        (HOURS, "when", "%B %d, %Y at %I%p"),
        (HOURS, "date;interval", "%Y-%m-%d;%H:%M - %H:59"),
        (HOURS, "date;when", "%Y-%m-%d;%Hh%M"),
        (HOURS, "date;when", "%Y-%m-%d;%I %p"),
        (HOURS, "date;hour beginning", "%Y-%m-%d;%H"),
        (DAYS, "when", "%Y-%m-%d to 2030-12-31"),
        (DAYS, "when", "%A, %dth of %B %Y"),
        (DAYS[::7], "when", "KW %V/%G"),
        (DAYS[::7], "year;week", "%G;W%V"),
        (MONTHS, "Monat", "%m.%Y"),
        (MONTHS, "Year;Period", "%Y;M%m"),
        (MONTHS, "when", "%Y %b"),
        (MONTHS[::12], "when", "FY%Y"),
        (DAYS, "when", "%d.%m.%Y"),
        (DAYS, "when", "%y-%m-%d"),
        (DAYS, "when", "%B %d, %Y"),
        (DAYS, "when", "%d-%b-%y"),
        (DAYS, "日付", "%Y年%m月%d日"),
        (DAYS, "when", "%Y%m%d"),
        (DAYS[::7], "when", "%G-W%V"),
        (MONTHS, "when", "%Y-%m"),
        (MONTHS, "when", "%d/%m/%Y"),
        (MONTHS, "when", "%m/%d/%Y"),
        (MONTHS, "when", "%b-%y"),
        (MONTHS, "when", "%YM%m"),
        (MONTHS, "month", "%Y%m"),
        (MONTHS, "year;month", "%Y;%B"),
        (MONTHS[::12], "Year", "%Y"),
    ],
)
def test_times_are_read_however_they_are_written(read, times, header, form):
    table = read(csv_of(header, [time.strftime(form) for time in times]))
    assert table.names == ("y",)
    assert list(table.times) == list(times)


@pytest.mark.parametrize(
    "language", ["de", "fr", "es", "it", "pt", "nl", "sv", "pl", "cs", "ru", "tr", "ja", "hu", "fi"]
)
def test_dates_are_read_as_each_language_writes_them(read, language):
    days = pd.date_range("2023-01-02", periods=40, freq="10D")
    for form in ("medium", "long", "full"):
        cells = [format_date(day, form, language) for day in days[::-1]]
        assert list(read(csv_of("when", cells)).times) == list(days), cells[0]


@pytest.mark.parametrize("given", [None, "%b-%y"])
@pytest.mark.parametrize("first", ["1949", "1965", "1995", "1935"])
def test_years_of_two_digits_stay_together_and_in_the_past(read, first, given):
    months = pd.date_range(first, periods=144, freq="MS")
    assert list(read(csv_of("when", months.strftime("%b-%y")), time_format=given).times) == list(months)


def test_times_in_an_unknown_form_are_refused_under_any_name_until_it_is_spelt_out(read):
    text = csv_of("Periode", HOURS.strftime("J%j/%Y #%H"))
    with pytest.raises(InverterError, match=r"'Periode' seems to hold the time.*time_format"):
        read(text)
    assert list(read(text, time_format="J%j/%Y #%H").times) == list(HOURS)


def test_the_numbered_half_hours_of_a_longer_day_need_the_zone(read):
    times = pd.date_range("2024-10-26", "2024-10-28 23:30", freq="30min", tz="Europe/London")
    periods = pd.Series(times.date).groupby(times.date).cumcount() + 1
    text = csv_of("date;period", [f"{time:%F};{period}" for time, period in zip(times, periods, strict=True)])
    with pytest.raises(InverterError, match=r"up to 50.*timezone"):
        read(text)
    assert list(read(text, timezone="Europe/London").times) == list(times)


def test_a_zone_tells_the_repeated_hours_apart_and_converts_exact_times(read):
    times = pd.date_range("2024-10-26", periods=60, freq="h", tz="Europe/Paris")
    for cells in (times.strftime("%F %T"), times.tz_convert("UTC"), [int(time.timestamp()) for time in times]):
        table = read(csv_of("time", cells), timezone="Europe/Paris")
        assert (list(table.times), table.values[:, 0].tolist()) == (list(times), list(values_for(times)))
    with pytest.raises(InverterError, match="skipped 2024-03-31 02:00:00"):
        read(csv_of("time", pd.date_range("2024-03-31", periods=9, freq="h")), timezone="Europe/Paris")


@pytest.mark.parametrize("weeks", [(4, 4, 5), (5, 4, 4), (4,), (13,)], ids=str)
def test_fiscal_periods_keep_their_dates_across_a_53rd_week_and_a_gap(weeks):
    lengths = np.resize(weeks, 44)
    lengths[20] += 1
    times = pd.Timestamp("2015-01-31") + pd.to_timedelta(7 * lengths.cumsum(), unit="D")
    table = read_table(frame_of(times[:38].delete(5)))
    assert np.flatnonzero(np.isnan(table.values)).tolist() == [5]
    assert list(table.index(0, 44).delete(5)) == list(times.delete(5))


@pytest.mark.parametrize(("name", "scale"), [("timestamp", 1), ("t", 1), ("ts", 10**3), ("time", 10**9)])
def test_epoch_numbers_are_times(read, name, scale):
    assert list(read(csv_of(name, [int(time.timestamp()) * scale for time in HOURS])).times) == list(HOURS)


def test_serial_days_quarters_and_hour_24_are_times(read):
    assert list(read(csv_of("date", 45292 + np.arange(40))).times) == list(DAYS)
    assert list(read(csv_of("when", ["2021Q1", "2021-Q2", "Q3 2021"])).times) == list(MONTHS[:9:3])
    assert list(read(csv_of("when", ["2024-02-28 23:00", "2024-02-28 24:00"])).times) == list(HOURS[2:4])


def test_measurements_are_not_taken_for_times():
    noise = np.random.default_rng(0).normal(size=(50, 2))
    frame = pd.DataFrame({"level": 1e9 + noise[:, 0], "response time": 5 + noise[:, 1], "month": np.arange(50) % 12})
    assert read_table(frame).names == ("level", "response time", "month")


def test_elapsed_time_orders_the_rows_and_shows_gaps(read):
    table = read("time,y\n0.4,5\n0.3,4\n0.1,2\n0,1\n")
    np.testing.assert_array_equal(table.values[:, 0], [1, 2, np.nan, 4, 5])
    assert table.times is None


def test_an_ambiguous_date_order_is_refused_until_given(read):
    text = csv_of("date", MONTHS[:12].strftime("%d/%m/%Y"))
    with pytest.raises(InverterError, match=r"'01/02/2021' on line 3.*Reading\(date_order='dmy'\)"):
        read(text)
    assert (read(text, date_order="dmy").step, read(text, date_order="mdy").step) == ("MS", "D")


STEPS = ["100ms", "10min", "2h", "D", "2D", "30D", "B", "W-FRI", "2W-MON", "4W-SUN"]
STEPS += ["SMS", "MS", "ME", "BME", "BMS", "2MS", "QS-FEB", "QE-DEC", "YS", "YE-JUN"]


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("zone", [None, "Europe/Berlin"])
def test_the_step_is_found_across_a_gap_and_continued(step, zone):
    times = pd.date_range("2022-02-20", periods=45, freq=step, tz=zone)
    table = read_table(frame_of(times[:30]).drop(times[[7, 8]]))
    assert list(table.index(0, 45)) == list(times)
    assert list(table.index(35, 37)) == list(times[35:37])
    assert np.flatnonzero(np.isnan(table.values)).tolist() == [7, 8]


@pytest.mark.parametrize("day", [15, 30])
def test_a_day_of_the_month_is_kept(day):
    times = pd.DatetimeIndex([month.replace(day=min(day, month.days_in_month)) for month in MONTHS])
    assert list(read_table(frame_of(times[:14])).index(0, 30)) == list(times)


def test_a_period_index_gives_the_starts_of_its_periods():
    assert list(read_table(frame_of(MONTHS.to_period("M"))).times) == list(MONTHS)


def test_jittered_times_are_moved_to_the_step(caplog):
    jitter = pd.to_timedelta(np.random.default_rng(0).integers(-200, 200, 59), unit="s")
    table = read_table(frame_of(HOURS.delete(9) + jitter))
    assert list(table.times) == list(HOURS)
    assert np.flatnonzero(np.isnan(table.values)).tolist() == [9]
    assert "nearest step" in caplog.text


def test_a_faster_stretch_is_refused_until_it_is_resampled():
    times = HOURS.append(pd.date_range(HOURS[-1], periods=21, freq="15min")[1:])
    with pytest.raises(InverterError, match=r"step changes .* Reading\(step='1h'\)"):
        read_table(frame_of(times))
    table = read_table(frame_of(times), Reading(step="1h", aggregate="sum"))
    assert (table.step, np.nansum(table.values)) == ("h", values_for(times).sum())


def test_sensors_at_different_rates_share_a_grid():
    fast, slow = (frame_of(pd.date_range("2024", periods=20, freq=step)) for step in ("10min", "15min"))
    table = read_table(pd.concat([fast, slow], axis=1, sort=True))
    assert (table.step, np.isfinite(table.values).sum(0).tolist()) == ("5min", [20, 20])


def test_event_times_are_refused():
    seconds = np.random.default_rng(0).exponential(600, 200).cumsum()
    with pytest.raises(InverterError, match="no regular step"):
        read_table(frame_of(HOURS[0] + pd.to_timedelta(seconds, unit="s")))


@pytest.mark.parametrize(("start", "step"), [("2024-03-30", "h"), ("2024-10-26", "h"), ("2024-03-10", "D")])
def test_offsets_carry_times_through_daylight_saving(read, start, step):
    times = pd.date_range(start, periods=48, freq=step, tz="Europe/Berlin")
    table = read(frame_of(times).to_csv())
    np.testing.assert_array_equal(table.values[:, 0], values_for(times))
    assert table.times[-1].strftime("%F %T") == times[-1].strftime("%F %T")


def test_naive_times_average_the_repeated_hour(read, caplog):
    table = read("t,y\n2024-10-27 01:00,1\n2024-10-27 02:00,2\n2024-10-27 02:00,4\n2024-10-27 03:00,5\n")
    assert table.values[:, 0].tolist() == [1, 3, 5]
    assert table.source_rows.tolist() == [0, 1, 1, 2]
    assert "line 3 and line 4" in caplog.text


def test_shuffled_rows_are_sorted_and_traceable():
    frame = frame_of(HOURS).sample(frac=1, random_state=0)
    table = read_table(frame)
    assert list(table.times) == list(HOURS)
    np.testing.assert_array_equal(table.values[table.source_rows], frame)


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        ("2042-01-06", "line 7 lies"),
        ("2023-01-06", "line 7 lies"),
        ("0224-01-06", "line 7"),
        ("2024-13-06", "line 7 holds '2024-13-06'"),
        ("soon", "line 7 holds 'soon'"),
        ("", "line 7 has values but no time"),
    ],
)
def test_a_mistyped_time_is_refused_with_its_line(read, cell, cause):
    with pytest.raises(InverterError, match=cause):
        read(frame_of(DAYS).to_csv().replace("2024-01-06", cell))


def test_time_none_takes_rows_as_they_come(read):
    table = read("date,y\n2024-01-05,1\n2024-01-01,2\n2024-01-01,4\n", time="none")
    assert (table.names, table.times, table.values[:, 0].tolist()) == (("y",), None, [1, 2, 4])


def test_the_time_flag_picks_columns(read):
    text = "start,end,y\n2024-01-01,2024-02-01,1\n2024-01-02,2024-02-02,2\n"
    assert read(text, time="END").times[0] == pd.Timestamp("2024-02-01")
    with pytest.raises(InverterError, match="'start', 'end', 'y'"):
        read(text, time="stop")


@pytest.mark.parametrize(
    ("data", "model"), [("h", "60min"), ("D", "24h"), ("W-MON", "7D"), ("MS", "ME"), ("QS", "3MS")]
)
def test_equal_steps_pass_under_any_spelling(data, model):
    table = read_table(frame_of(pd.date_range("2024", periods=9, freq=data)))
    assert require_step(table, model) is table


def test_another_step_is_refused_but_one_working_week_is_not():
    with pytest.raises(InverterError, match=r"1 hour, but .* 1 day"):
        require_step(read_table(frame_of(HOURS)), "D")
    with pytest.raises(InverterError, match="business day"):
        require_step(read_table(frame_of(DAYS)), "B")
    assert require_step(read_table(frame_of(DAYS[:5])), "B").index(5, 6)[0] == DAYS[7]
    assert require_step(read_table(frame_of(DAYS), Reading(time="none")), "h").step is None


def test_a_rate_that_is_no_round_step_leaves_no_gaps():
    times = HOURS[0] + pd.to_timedelta(np.arange(900) / 30, unit="s")
    np.testing.assert_array_equal(read_table(frame_of(times)).values[:, 0], values_for(times))


def test_an_index_of_durations_shows_gaps():
    np.testing.assert_array_equal(
        read_table(pd.Series([4, 2, 1], pd.to_timedelta([3, 1, 0], unit="s"))).values[:, 0], [1, 2, np.nan, 4]
    )


def test_a_mistyped_last_date_is_no_footer(read):
    with pytest.raises(InverterError, match="line 41 holds 'Feb 9'"):
        read(frame_of(DAYS).to_csv().replace("2024-02-09", "Feb 9"))
