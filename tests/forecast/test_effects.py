"""A fitted model's effects of covariates and dates, on a long table and on what later tables do to it."""

import numpy as np
import pandas as pd
import pytest
import torch
from pandas.testing import assert_frame_equal

from inverter import InverterError, Training, fit, load
from tests.quick import quick_fit, shops

NAMES = ("north", "south", "east")
SALES = [f"{name} sales" for name in NAMES]
LAST_DAY = "2023-06-24"


@pytest.fixture(scope="module")
def chain():
    return quick_fit(shops(), known="price,event", epochs=0)


def plan(names=NAMES, end="2023-06-30"):
    data = shops(names, end)
    is_future = data["day"] > data["day"].max() - pd.Timedelta(days=6)
    return data.assign(sales=data["sales"].mask(is_future), event=data["event"].mask(is_future, ""))


def with_cell(data, shop, column, value, day="2023-06-27"):
    return data.assign(**{column: data[column].mask((data["shop"] == shop) & (data["day"] == day), value)})


def test_a_series_answers_to_its_own_price_and_to_no_other(chain):
    cheap, dear = (chain.forecast(with_cell(plan(), "south", "price", price)) for price in (18, 22))
    expected = pd.DataFrame(1.0, cheap.index, cheap.columns)
    expected.loc["2023-06-27", "south sales"] = (22 / 18) ** 2
    assert_frame_equal(cheap / dear, expected, rtol=0.03)


def test_in_a_wide_table_the_names_say_whose_price_it_is():
    def wide(data):
        table = data.pivot(index="day", columns="shop", values=["sales", "price"])
        return table.set_axis([f"{shop} {measure}" for measure, shop in table.columns], axis=1)

    forecaster = quick_fit(wide(shops()), known="price", epochs=0)
    cheap, dear = (forecaster.forecast(wide(with_cell(plan(), "south", "price", price))) for price in (18, 22))
    assert (cheap / dear).loc["2023-06-27", SALES].tolist() == pytest.approx([1, (22 / 18) ** 2, 1], rel=0.05)
    assert set(forecaster.forecast(wide(plan((*NAMES, "west")))).columns) == {*SALES, "west sales"}


def test_a_label_scales_a_series_whatever_its_spelling_and_a_new_one_does_nothing(chain, caplog):
    usual = chain.forecast(plan())
    fair = chain.forecast(with_cell(plan(), "east", "event", " FAIR"))
    assert (fair / usual).loc["2023-06-27", "east sales"] == pytest.approx(1.5, rel=0.03)
    assert_frame_equal(chain.forecast(with_cell(plan(), "east", "event", "Strike")), usual)
    assert "unseen in training have no effect: 'Strike'" in caplog.text


def test_a_date_on_which_all_are_closed_is_forecast_and_does_not_lower_the_days_after(chain):
    assert (chain.forecast(plan(end="2023-12-27")).loc["2023-12-25"] < 1).all()
    after = shops(end="2023-12-31")
    forecast = chain.forecast(after.assign(sales=after["sales"].mask(after["day"] > "2023-12-25")))
    truth = after.pivot(index="day", columns="shop", values="sales").add_suffix(" sales")
    np.testing.assert_allclose(forecast, truth[forecast.columns][-6:], rtol=0.15)


def test_the_order_of_rows_and_columns_changes_nothing_and_neither_does_a_file(chain, tmp_path):
    chain.save(tmp_path / "model")
    shuffled = plan().sample(frac=1, random_state=0).iloc[:, ::-1]
    assert_frame_equal(load(tmp_path / "model").forecast(shuffled)[SALES], chain.forecast(plan())[SALES])


def test_a_missing_price_is_filled_and_named(chain, caplog):
    forecast = chain.forecast(with_cell(plan(), "south", "price", np.nan))
    assert "no value of 'south price' at '2023-06-27 00:00:00'" in caplog.text
    usual = chain.forecast(plan())
    assert_frame_equal(forecast.drop(index="2023-06-27"), usual.drop(index="2023-06-27"), rtol=1e-5)
    np.testing.assert_allclose(forecast, usual, rtol=0.4)


@pytest.mark.parametrize("since", [LAST_DAY, "2023-06-15", "2022-01-01", "2000-01-01"])
def test_a_delisted_series_leaves_the_others_as_they_were(chain, since):
    data, others = plan(), ["south sales", "east sales"]
    forecast = chain.forecast(data[(data["shop"] != "north") | (data["day"] <= since)])
    assert_frame_equal(forecast[others], chain.forecast(data)[others], rtol=1e-5)


def test_a_plan_without_any_price_is_refused(chain):
    data = plan()
    with pytest.raises(InverterError, match="'price' is known in advance"):
        chain.forecast(data.assign(price=data["price"].mask(data["day"] > LAST_DAY)))


def test_a_new_series_is_forecast_but_its_covariates_are_not(chain):
    forecast = chain.forecast(plan((*NAMES, "west")))
    assert set(forecast.columns) == {*SALES, "west sales"}
    assert forecast.notna().all(axis=None)
    assert_frame_equal(forecast[SALES], chain.forecast(plan())[SALES], rtol=1e-5)


def test_training_on_gives_a_series_with_a_few_days_the_effects_of_the_others(chain):
    def with_west(data):
        return data[(data["shop"] != "west") | (data["day"] > "2023-06-10")]

    names = (*NAMES, "west")
    again = fit(chain, with_west(shops(names)), training=Training(epochs=0, prior=False))
    usual, fair = with_west(plan(names)), with_west(with_cell(plan(names), "west", "event", "Fair"))
    ratio = again.forecast(fair) / again.forecast(usual)
    assert ratio.loc["2023-06-27", "west sales"] == pytest.approx(1.5, rel=0.05)


def test_each_variate_gets_its_own_covariates_step_by_step(chain):
    windows = chain.match(shops())
    batch = windows.batch(torch.tensor([100, 200]))
    own = chain.fitted.network.effects.own_covariates(batch)
    assert own.shape == (2, windows.variates, 30, 2)
    role = [role.name for role in windows.schema.roles].index("price")
    for name in NAMES:
        prices = windows.series[windows.names.index(f"{name} price"), 176:206]
        torch.testing.assert_close(own[1, windows.names.index(f"{name} sales"), :, role], prices)


def test_one_series_of_a_long_table_is_forecast_as_it_is_among_the_others():
    data = shops(end="2021-06-30")
    forecaster = quick_fit(data, known="price", epochs=0)
    data.loc[data["day"] > "2021-06-24", "sales"] = np.nan
    alone = forecaster.forecast(data[data["shop"] == "north"])
    np.testing.assert_allclose(alone["north sales"], forecaster.forecast(data)["north sales"])
