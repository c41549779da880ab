"""Tables that once gave a wrong forecast under the default settings."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from inverter import Reading, Training, fit, load
from inverter.relations import blamed_names

CASES = Path(__file__).parent / "cases"
# The defaults take too long for every run, so that has the same cases with little training.
RECIPES = [pytest.param(Training(epochs=1, max_batches=2), id="brief"), pytest.param(None, marks=pytest.mark.slow)]


def case(name):
    return pd.read_csv(CASES / f"{name}.csv", index_col=0, parse_dates=True)


@pytest.mark.parametrize("training", RECIPES)
def test_a_column_that_was_never_negative_gets_no_negative_forecast_or_bound(training):
    data = case("negative")
    forecaster = fit("auto", data, horizon=24, training=training)
    frame = forecaster.forecast(data, level=90, quantiles=0.01)
    assert frame.min(axis=None) == 0 and not np.signbit(frame).any(axis=None)
    assert 80 < forecaster.scores.coverage <= 100
    data.iloc[0] = -1
    assert forecaster.forecast(data, quantiles=0.001).min(axis=None) < 0


@pytest.mark.parametrize("training", RECIPES)
def test_one_wild_reading_is_named_moves_nothing_and_is_still_an_anomaly(training, caplog):
    data = case("outlier")
    forecaster = fit("auto", data, horizon=24, training=training)
    assert "'web1' is 300000 on row 960, 2021-02-10 00:00:00" in caplog.text
    frame = forecaster.forecast(data, level=90)
    assert frame.filter(like="web1").stack().between(400, 1600).all()
    assert_frame_equal(frame, forecaster.forecast(data.replace(300_000, np.nan), level=90))
    assert forecaster.forecast(data[:"2021-02-10 00:00"])["web1"].between(400, 1600).all()
    for given in (data, forecaster.match(data)):
        alarm = forecaster.detect(given).loc["2021-02-10 00:00"]
        assert alarm["anomaly"] and blamed_names(alarm["blame"])[0] == "web1"


def test_a_wild_reading_reaches_the_scale_only_if_it_is_kept_and_that_carries_over(tmp_path, caplog):
    data, linear = case("outlier")[::-1].set_axis(case("outlier").index), Training(epochs=0)
    assert fit("auto", data, horizon=4, training=linear).fitted.schema.scale[0] < 500
    caplog.clear()
    fit("auto", data, horizon=4, training=linear, reading=Reading(outliers="keep"), save_to=tmp_path / "model")
    kept = load(tmp_path / "model")
    assert kept.fitted.schema.scale[0] > 10_000
    assert kept.match(data).complete and "Far outside" not in caplog.text
    assert not kept.match(data, Reading(outliers="missing")).complete


def test_four_years_of_months_give_the_fifth():
    data, months = case("short_monthly"), np.arange(48, 60)
    right = (1000 + 8 * months) * (1 + 0.3 * np.sin(np.pi * months / 6))
    assert np.abs(fit("auto", data, horizon=12).forecast(data).iloc[:, 0] - right).mean() < 50


@pytest.mark.slow
def test_the_mean_of_intermittent_demand_is_unbiased():
    data = case("intermittent")
    frame = fit("auto", data, horizon=24).forecast(data)
    assert frame.mean(axis=None) == pytest.approx(0.5, rel=0.15)


@pytest.mark.parametrize("training", RECIPES)
def test_a_new_products_band_holds_its_values(training):
    path = CASES / "new_product.csv"
    forecaster = fit("auto", path, horizon=24, training=training)
    frame, table = forecaster.forecast(path, level=90), forecaster.read(path)
    # The series has a weekly season, so each of its ten values stands for the same weekday ahead.
    seen = pd.Series(table.values[-10:, table.names.index("08810")], table.times[-10:].day_of_week)
    bands = frame.set_axis(frame.index.day_of_week)[:7].loc[seen.index]
    assert seen.between(bands["08810-lo-90"], bands["08810-hi-90"]).mean() >= 0.8
    assert (frame["08810-hi-90"] - frame["08810-lo-90"]).mean() < 200


@pytest.mark.parametrize("training", RECIPES)
def test_a_variate_that_follows_another_is_learned(training):
    data = case("lagged_driver")
    forecaster = fit("auto", data, lookback=24, horizon=6, training=training)
    assert forecaster.scores.columns["e"].mse < 0.2 * data["e"].var()
    if training is None:  # the attention needs the whole training
        row = forecaster.relations(data).loc["e"]
        assert row["b"] > 2 * row.drop("b").max()
