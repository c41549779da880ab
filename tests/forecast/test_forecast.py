import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from inverter import InverterError, Reading
from tests.quick import quick_fit, waves


def test_the_forecast_is_dated_named_and_in_the_datas_units(forecaster):
    frame = forecaster.forecast(waves())
    assert list(frame.index) == list(pd.date_range("2025-01-26", periods=6, freq="h"))
    assert list(frame.columns) == ["load", "heat", "drift"]
    np.testing.assert_allclose(frame["load"], 500 + 100 * np.sin(2 * np.pi * np.arange(6) / 24), atol=25)


def test_an_array_gets_row_numbers():
    values = waves().to_numpy()
    assert list(quick_fit(values).forecast(values).index) == list(range(600, 606))


def test_columns_are_matched_by_name_in_any_order_and_case(forecaster, caplog):
    shuffled = waves()[["drift", "load", "heat"]].rename(columns={"load": "LOAD"})
    got = forecaster.forecast(shuffled, level=80)
    assert list(got.columns[:3]) == ["drift", "LOAD", "heat"]
    assert_frame_equal(got.rename(columns=str.lower), forecaster.forecast(waves(), level=80), check_like=True)
    assert "Unseen" not in caplog.text


def test_other_columns_forecast_without_retraining_and_are_named(forecaster, caplog):
    data = waves().drop(columns="heat").assign(spare=2 * waves()["load"])
    frame = forecaster.forecast(data, level=90)
    assert frame.notna().all(axis=None)
    np.testing.assert_allclose(frame["spare"], 2 * frame["load"], rtol=0.15)
    assert "identity: 'spare'" in caplog.text
    assert "absent from this data: 'heat'" in caplog.text


@pytest.mark.parametrize(("scale", "offset"), [(1, 1e9), (1e-6, 0)])
def test_other_units_give_the_same_forecast_with_or_without_refitting(forecaster, scale, offset):
    moved = waves() * scale + offset
    for model in (forecaster, quick_fit(moved)):
        assert_frame_equal((model.forecast(moved) - offset) / scale, forecaster.forecast(waves()), atol=1e-3, rtol=1e-4)


def test_ragged_sensors_need_no_preprocessing(caplog):
    data = waves().assign(flat=0.1, late=waves()["load"] + 7)
    data.iloc[::2, 1] = np.nan  # half the rate
    data.iloc[550:, 2] = np.nan  # ends early
    data.iloc[:450, 4] = np.nan  # starts after the training rows
    fitted = quick_fit(data)
    frame = fitted.forecast(data)
    assert np.isfinite(fitted.scores.mse)
    assert frame.isna().any().to_dict() == {"load": False, "heat": False, "drift": True, "flat": False, "late": False}
    assert (frame["flat"] == 0.1).all()
    np.testing.assert_allclose(frame["late"], frame["load"] + 7, atol=60)
    assert "Unsupported and left empty" in caplog.text


def test_only_targets_are_forecast_and_scored():
    fitted = quick_fit(waves(), target="Heat")
    assert list(fitted.forecast(waves()).columns) == list(fitted.scores.columns) == ["heat"]
    with pytest.raises(InverterError, match="forecasts 'heat'"):
        fitted.forecast(waves().drop(columns="heat"))
    with pytest.raises(InverterError, match=r"Training\(target=...\) names 'haet'.* 'heat'"):
        quick_fit(waves(), target="haet")


@pytest.fixture(scope="module")
def shop():
    data = waves(900)[["load"]]
    data["offer"] = (np.random.default_rng(1).random(900) < 0.15).astype(float)
    data["load"] += 200 * data["offer"]
    return data, quick_fit(data, known="offer")


def test_a_known_covariate_that_drives_the_target_cuts_its_error(shop):
    data, informed = shop
    assert informed.scores.mse < 0.2 * quick_fit(data, target="load").scores.mse


def test_the_forecast_follows_the_plan_at_the_end_of_the_data(shop):
    data, informed = shop
    plan = data.copy()
    plan.iloc[-6:] = [np.nan, 0]
    without = informed.forecast(plan)
    plan.iloc[-3, 1] = 1
    assert list(without.index) == list(data.index[-6:])
    np.testing.assert_allclose((informed.forecast(plan) - without)["load"], [0, 0, 0, 200, 0, 0], atol=20)


def test_a_missing_plan_is_an_error(shop):
    data, informed = shop
    with pytest.raises(InverterError, match=r"'offer' is known in advance.* 6 values .* has 0"):
        informed.forecast(data)
    with pytest.raises(InverterError, match="known covariate 'offer'"):
        informed.forecast(data[["load"]])


def test_data_of_another_step_is_refused(forecaster):
    with pytest.raises(InverterError, match="step"):
        forecaster.forecast(waves().iloc[::2])


@pytest.mark.parametrize("rows", [3, 10, 23])
def test_a_history_shorter_than_the_lookback_is_one_with_gaps_before_it(forecaster, rows, caplog):
    blanked = waves()
    blanked.iloc[:-rows] = np.nan
    assert_frame_equal(forecaster.forecast(waves()[-rows:], level=90), forecaster.forecast(blanked, level=90))
    assert f"looks back 24 rows, and the history has {rows}." in caplog.text


def test_intervals_nest_and_cover_about_their_level():
    data = waves(4000)[["load", "heat"]]
    fitted = quick_fit(data)
    narrow, wide = (fitted.forecast(data, level=level) for level in (50, 97.5))
    assert (wide["load-lo-97.5"] < narrow["load-lo-50"]).all()
    assert (narrow["load-lo-50"] < narrow["load"]).all()
    assert (narrow["load"] < narrow["load-hi-50"]).all()
    for level in (50, 90):
        assert fitted.evaluate(data, level=level).coverage == pytest.approx(level, abs=4)
    with pytest.raises(InverterError, match=r"percentage.*0\.9"):
        fitted.forecast(data, level=0.9)


@pytest.mark.parametrize("zone", ["Europe/Berlin", "+01:00"])
def test_the_same_instants_in_another_zone_give_the_same_forecast(zone):
    data = waves().tz_localize(zone)
    fitted = quick_fit(data)
    assert fitted.fitted.network.calendar is not None
    assert_frame_equal(
        fitted.forecast(data.tz_convert("Asia/Tokyo")).tz_convert(zone), fitted.forecast(data), check_freq=False
    )


def test_a_sensor_that_fell_silent_is_named_and_its_interval_widens(caplog):
    walks = pd.DataFrame(np.random.default_rng(0).normal(size=(3000, 2)).cumsum(axis=0), waves(3000).index)
    fitted, covered = quick_fit(walks), []
    for end in range(2400, 2990, 12):
        stale = walks[end - 30 : end].copy()
        stale.iloc[-20:, 0] = np.nan
        frame = fitted.forecast(stale, level=90)
        covered.append(walks[0][end : end + 6].between(*frame[["0-lo-90", "0-hi-90"]].to_numpy().T).mean())
    assert np.mean(covered) > 0.8
    assert "hold no value of '0'" in caplog.text


def test_with_a_plan_the_forecast_starts_after_the_last_target_value_and_constants_stay(shop):
    data = shop[0].assign(other=waves(900)["heat"], flat=7.0)
    fitted = quick_fit(data, known="offer", target="load,flat")
    data.iloc[-6:, [0, 3]] = np.nan
    frame = fitted.forecast(data)
    assert frame.index[0] == data.index[-6]
    assert (frame["flat"] == 7).all()


def test_in_a_long_table_a_value_column_stands_for_all_its_series(shop):
    long = pd.concat([shop[0].assign(store=name) for name in ("north", "south")])
    schema = quick_fit(long, target="load", known="offer").fitted.schema
    assert (schema.targets, schema.known) == (("north load", "south load"), ("north offer", "south offer"))


def test_data_matched_by_one_forecaster_is_matched_again_by_another(forecaster):
    other = quick_fit(3 * waves()[["heat", "load"]])
    assert_frame_equal(forecaster.forecast(other.match(waves())), forecaster.forecast(waves()))


def test_a_time_column_named_in_training_is_not_asked_of_a_frame_indexed_by_time():
    fitted = quick_fit(waves().reset_index(names="stamp"), reading=Reading(time="stamp"))
    assert fitted.forecast(waves()).index[0] == pd.Timestamp("2025-01-26")


def test_several_levels_and_quantiles_come_in_one_call_and_never_cross(forecaster):
    frame = forecaster.forecast(waves(), level=[95, 80], quantiles=np.array([0.5, 0.1, 0.025, 0.3]))
    endings = ["-lo-95", "-hi-95", "-lo-80", "-hi-80", "-q50", "-q10", "-q2.5", "-q30"]
    assert list(frame.columns[:11]) == ["load", "heat", "drift", *(f"load{ending}" for ending in endings)]
    rising = frame[["heat-lo-95", "heat-lo-80", "heat-q30", "heat-q50", "heat-hi-80", "heat-hi-95"]]
    assert (np.diff(rising, axis=1) > 0).all()
    np.testing.assert_allclose(frame["load-q10"], frame["load-lo-80"])
    assert_frame_equal(frame[forecaster.forecast(waves(), level=80).columns], forecaster.forecast(waves(), level=80))


def test_a_shorter_horizon_is_the_start_of_the_whole_and_needs_only_its_own_plan(forecaster, shop):
    assert_frame_equal(forecaster.forecast(waves(), horizon=2, level=80), forecaster.forecast(waves(), level=80)[:2])
    data, informed = shop
    plan = data.copy()
    plan.iloc[-2:] = [[np.nan, 1], [np.nan, 0]]
    frame = informed.forecast(plan, horizon=2)
    assert list(frame.index) == list(data.index[-2:])
    np.testing.assert_allclose(frame["load"], np.add(waves(900)["load"][-2:], [200, 0]), atol=40)


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"horizon": 7}, "up to 6 steps. For 7, fit again with horizon=7"),
        ({"horizon": 0}, "horizon must be"),
        ({"quantiles": [0.5, 90]}, "such as 0.1, got 90"),
        ({"level": "90"}, "percentage"),
    ],
)
def test_what_cannot_be_forecast_is_refused(forecaster, asked, message):
    with pytest.raises(InverterError, match=message):
        forecaster.forecast(waves(), **asked)
