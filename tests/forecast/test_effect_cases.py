"""Tables with covariates or special dates that once gave a wrong forecast, or none."""

from dataclasses import replace

import numpy as np
import pytest

from inverter import Training, fit
from tests.forecast.test_cases import CASES, case

BRIEF = Training(epochs=1, max_batches=2, prior=False)
RECIPES = [pytest.param(BRIEF, id="brief"), pytest.param(Training(), id="default", marks=pytest.mark.slow)]
WEEK = np.array([1, 0.9, 0.95, 1, 1.2, 1.4, 0.7])  # from Monday, in all the daily tables


def forecast_of(name, training, **settings):
    data = case(name)
    return data, fit("auto", data, horizon=24, training=replace(training, **settings)).forecast(data)


@pytest.mark.parametrize("training", RECIPES)
def test_christmas_comes_as_in_earlier_years(training):
    sales = forecast_of("christmas", training)[1]["sales"]
    np.testing.assert_allclose(sales["2023-12-22":"2023-12-25"], [1800, 2100, 1050, 0], rtol=0.1, atol=25)
    ordinary = sales.drop(sales["2023-12-22":"2023-12-25"].index)
    np.testing.assert_allclose(ordinary, 500 * WEEK[ordinary.index.day_of_week], rtol=0.1)


@pytest.mark.parametrize("training", RECIPES)
@pytest.mark.parametrize(
    ("name", "labels"), [("category_text", ["regular", "flyer", "closure", "coupon"]), ("category_codes", range(4))]
)
def test_each_category_adds_its_own_amount(name, labels, training):
    data, forecast = forecast_of(name, training, known="event")
    added = data["event"][-24:].map(dict(zip(labels, [0, 60, -40, 20], strict=True)))
    assert (forecast["sales"] - 100 * WEEK[forecast.index.day_of_week] - added).abs().mean(skipna=False) < 8


@pytest.mark.parametrize("training", RECIPES)
def test_an_offer_raises_a_growing_base_by_a_share(training):
    data, forecast = forecast_of("promo_percent", training, known="promo")
    factors = WEEK[data.index.day_of_week] * (1 + 0.8 * data["promo"])
    days = np.arange(len(data))
    growth = np.polyfit(days[:-24], np.log(data["sales"] / factors)[:-24], deg=1)
    np.testing.assert_allclose(forecast["sales"], (np.exp(np.polyval(growth, days)) * factors)[-24:], rtol=0.1)


@pytest.mark.parametrize("training", RECIPES)
def test_a_row_that_the_plan_lacks_is_named_and_stops_nothing(training, caplog):
    path, training = CASES / "plan_row_missing.csv", replace(training, target="c0", known="flag")
    forecast = fit("auto", path, lookback=24, horizon=6, training=training).forecast(path)["c0"]
    assert "no value of 'flag' at '2024-02-03 11:00:00'" in caplog.text
    assert forecast.notna().all() and str(forecast.index[0]) == "2024-02-03 08:00:00"
    assert (forecast > 15).tolist() == [False, True, False, False, True, False]
