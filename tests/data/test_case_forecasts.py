"""Files that once gave a wrong forecast, because of how they were read."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from inverter import Reading, Training, fit, load

CASES = Path(__file__).parent / "cases"
UNTRAINED = Training(epochs=0)
# The defaults take too long for every run, so that has the same cases without training.
RECIPES = [pytest.param(UNTRAINED, id="untrained"), pytest.param(None, id="default", marks=pytest.mark.slow)]


def forecast(file, training, horizon=24, level=None, reading=None):
    forecaster = fit("auto", CASES / file, horizon=horizon, training=training, reading=reading)
    return forecaster.forecast(CASES / file, level=level)


def assert_is_the_clean_forecast(frame):
    assert frame.index[0] == pd.Timestamp("2024-02-11 16:00")
    assert 15.5 < frame["temp"].min() < 16.5 and 23.5 < frame["temp"].max() < 24.5
    assert frame["humidity"].between(50, 70).all() and frame["pressure"].between(1009, 1015).all()
    assert (frame["temp-hi-90"] - frame["temp-lo-90"]).between(0.5, 2.5).all()


@pytest.fixture(scope="module", params=RECIPES)
def clean(request):
    return fit("auto", CASES / "clean.csv", horizon=24, training=request.param)


@pytest.mark.parametrize("name", ["clean", "one_code_in_window", "cut_last_line", "short_row", "dated_empty_tail"])
def test_a_flaw_in_the_last_rows_leaves_the_forecast_as_it_is(clean, name):
    assert_is_the_clean_forecast(clean.forecast(CASES / f"{name}.csv", level=90))


@pytest.mark.parametrize("training", RECIPES)
@pytest.mark.parametrize("name", ["one_fill_value_in_training", "repeated_code"])
def test_a_code_in_training_reaches_neither_the_forecast_nor_its_band(name, training):
    assert_is_the_clean_forecast(forecast(f"{name}.csv", training, level=90))


def test_a_sensor_that_gives_only_its_code_is_not_forecast_as_that(clean):
    frame = pd.read_csv(CASES / "clean.csv")[-200:].assign(temp=-200.0)
    assert clean.forecast(frame)["temp"].isna().all()


@pytest.mark.parametrize("training", RECIPES)
def test_the_working_day_follows_the_local_clock(training):
    load = forecast("daylight_saving.csv", training)["load"]
    assert load.index[0].isoformat() == "2024-03-31T20:00:00+02:00"
    assert load["2024-04-01 07:00":"2024-04-01 08:00"].tolist() == pytest.approx([100, 300], abs=10)


@pytest.mark.parametrize("training", RECIPES)
def test_only_the_opening_hours_are_forecast(training):
    visits = forecast("opening_hours.csv", training, horizon=16)["visits"]
    hours = pd.date_range("2024-04-08", periods=48, freq="h")
    assert list(visits.index) == list(hours[(hours.hour >= 9) & (hours.hour <= 16)])
    usual = pd.read_csv(CASES / "opening_hours.csv", index_col=0, parse_dates=True)["visits"]
    assert visits.to_numpy() == pytest.approx(usual.groupby(usual.index.hour).mean()[visits.index.hour], abs=6)


@pytest.mark.parametrize("training", RECIPES)
def test_one_saturday_adds_no_weekends(training):
    assert list(forecast("one_saturday.csv", training, 10).index) == list(pd.bdate_range("2023-06-14", periods=10))


def test_fiscal_periods_go_on():
    assert list(forecast("fiscal_445.csv", UNTRAINED, 3).index.strftime("%F")) == [
        "2020-09-05",
        "2020-10-03",
        "2020-10-31",
    ]


@pytest.mark.parametrize("training", RECIPES)
@pytest.mark.parametrize(
    ("name", "options", "mean"), [("zeros_omitted", {"gaps": "zero"}, 1.0), ("sales_lines", {"aggregate": "sum"}, 25.3)]
)
def test_what_settled_a_table_carries_over_to_its_forecast(name, options, mean, training):
    frame = forecast(f"{name}.csv", training, 28, reading=Reading(**options))
    assert frame.mean(axis=None) == pytest.approx(mean, rel=0.15)


def test_ids_units_and_closed_hours_are_saved_with_the_model(tmp_path):
    times = pd.date_range("2024-01-01", periods=24 * 28, freq="h")
    times = times[times.hour >= 8]
    delays = [f"{900 + 20 * hour} ms" if hour < 20 else f"{0.9 + 0.02 * hour:.2f} s" for hour in times.hour]
    frame = pd.concat(pd.DataFrame({"at": times, "host": host, "delay": delays, "x": 1.5}) for host in ("a", "b"))
    fit("auto", frame, horizon=4, training=UNTRAINED, reading=Reading(drop="x")).save(tmp_path / "model")
    later = frame[frame["host"] == "b"][-3:].drop(columns="x")
    table = load(tmp_path / "model").read(later)
    assert table.names == ("b",) and table.values[:, 0] == pytest.approx([1320, 1340, 1360])
    assert load(tmp_path / "model").forecast(later).index[0] == pd.Timestamp("2024-01-29 08:00")


@pytest.fixture(scope="module")
def peaks():
    """A peak at 08:00 in Berlin through a year, and a model that has seen only the winter."""
    times = pd.date_range("2024-01-01", "2024-11-05", freq="h", tz="Europe/Berlin")
    frame = pd.DataFrame({"load": np.where(times.hour == 8, 300.0, 100) + np.sin(np.arange(len(times)) ** 2.0)}, times)
    return frame, fit("auto", frame[:900], horizon=48, training=UNTRAINED)


@pytest.mark.parametrize(
    "end", ["03-30 06:00", "03-31 01:00", "04-02 12:00", "10-26 07:00", "10-27 01:00", "10-28 12:00"]
)
def test_a_forecast_keeps_to_the_local_clock_whether_it_changes_before_or_during_it(peaks, end):
    frame, forecaster = peaks
    history = frame[: f"2024-{end}"]
    truth = frame[len(history) :][:48]
    for given in (history, history.tz_convert("UTC")):
        future = forecaster.forecast(given)
        assert list(future.index) == list(truth.index)
        assert np.abs(future.to_numpy() - truth.to_numpy()).max() < 25


def test_a_model_fitted_at_one_offset_follows_a_file_with_the_next(peaks, tmp_path):
    frame, _ = peaks
    frame[:900].to_csv(tmp_path / "winter.csv")
    forecaster = fit("auto", tmp_path / "winter.csv", horizon=24, training=UNTRAINED)
    for start in ("2024-03-01", "2024-04-01"):
        frame[start:"2024-04-20"].to_csv(tmp_path / "spring.csv")
        assert forecaster.forecast(tmp_path / "spring.csv")["load"].idxmax().isoformat() == "2024-04-21T08:00:00+02:00"


def test_alarms_keep_the_times_of_the_input_across_a_change_of_the_clocks(peaks):
    frame, forecaster = peaks
    recent = frame["2024-10-15":"2024-10-29"].copy()
    recent.loc["2024-10-28 15:00"] = 250
    alarms = forecaster.detect(recent)
    assert list(alarms.index) == list(recent.index)
    assert abs(alarms["score"].idxmax() - pd.Timestamp("2024-10-28 15:00+01:00")) <= pd.Timedelta("3h")


@pytest.mark.parametrize("closed", [(6,), (4, 5)], ids=str)
def test_days_that_never_hold_data_are_skipped_also_from_a_short_history(closed, caplog):
    days = pd.date_range("2024-01-01", periods=160)
    is_open = ~days.day_of_week.isin(closed)
    frame = pd.DataFrame({"y": 100.5 + 10 * days.day_of_week + np.sin(np.arange(160) ** 2.0)}, days)
    stray = days[~is_open][3]
    forecaster = fit("auto", frame[is_open | (days == stray)][:"2024-05-19"], horizon=12, training=UNTRAINED)
    assert f"{stray}" in caplog.text
    for history in (frame[is_open][:"2024-05-19"], frame[is_open]["2024-04-29":"2024-05-19"]):
        future = forecaster.forecast(history)
        assert_frame_equal(
            future, frame[is_open]["2024-05-20":][:12], atol=5, check_names=False, check_index_type=False
        )


@pytest.mark.slow
def test_the_air_quality_table_gives_a_sane_forecast_with_no_flag(real_data):
    path = real_data / "messy/AirQualityUCI.csv"
    frame = fit("auto", path, horizon=24, training=UNTRAINED).forecast(path).dropna(axis=1)
    recent = pd.read_csv(path, sep=";", decimal=",", na_values=[-200])[frame.columns].dropna(how="all")[-500:]
    assert len(frame.columns) == 12
    assert ((frame.mean() > recent.quantile(0.05)) & (frame.mean() < recent.quantile(0.95))).all()


def test_weekends_are_closed_also_where_the_hours_shift_with_the_season():
    hours = pd.date_range("2024-02-19", periods=5 * 168 - 48, freq="h", tz="America/New_York")
    hours = hours[(hours.day_of_week < 5) & (hours.hour >= 10) & (hours.hour < 16)].tz_convert("UTC")
    volume = pd.Series(100 + np.random.default_rng(0).normal(size=len(hours)), hours)
    future = fit("auto", volume, horizon=12, training=UNTRAINED).forecast(volume)
    assert future.index.day_of_week.max() < 5 and "Monday" in future.index.day_name()
