"""Logs and order lines, whose rows are not one step apart."""

import numpy as np
import pandas as pd
import pytest

from inverter import InverterError
from inverter.data import Reading, read_table

RANDOM = np.random.default_rng(0)
ORDERS = pd.DataFrame(
    {
        "at": pd.Timestamp("2024-01-01") + pd.to_timedelta(np.sort(RANDOM.integers(0, 91 * 86_400, 3000)), unit="s"),
        "room": RANDOM.choice(["hall", "shop"], 3000),
        "amount": RANDOM.integers(1, 9, 3000),
    }
)
DAYS = pd.date_range("2024-01-01", periods=200)


@pytest.mark.parametrize("aggregate", ["sum", "mean", "min", "max", "last", "count"])
@pytest.mark.parametrize(("step", "rule"), [("1D", "D"), ("week", "W-MON"), ("month", "MS")])
def test_a_log_is_resampled_in_any_order_of_rows(step, rule, aggregate):
    table = read_table(ORDERS[::-1].drop_duplicates("at"), Reading(step=step, aggregate=aggregate, id="room"))
    grouper = pd.Grouper(key="at", freq=rule, closed="left", label="left")
    expected = ORDERS[::-1].drop_duplicates("at")[::-1].groupby([grouper, "room"])["amount"].agg(aggregate).unstack()
    assert list(table.times) == list(expected.index)
    np.testing.assert_allclose(table.values, expected[list(table.names)])


def test_rows_are_not_merged_across_what_may_be_series():
    with pytest.raises(InverterError, match=r"no regular step.*Reading\(id='room'\).*Reading\(id='none'\)"):
        read_table(ORDERS)
    with pytest.raises(InverterError, match=r"Reading\(id='room'\)"):
        read_table(ORDERS, Reading(step="1D", aggregate="sum"))
    assert read_table(ORDERS, Reading(step="1D", aggregate="sum", id="none")).values.sum() == ORDERS["amount"].sum()


def test_a_step_alone_does_not_choose_between_sum_and_mean():
    with pytest.raises(InverterError, match=r"aggregate='sum'.*aggregate='mean'"):
        read_table(ORDERS, Reading(step="1D", id="room"))


def test_order_lines_by_day_find_their_item_and_not_their_quantity():
    lines = ORDERS.assign(at=ORDERS["at"].dt.normalize(), price=2.5).rename(columns={"room": "item"})[::6]
    with pytest.raises(InverterError, match="aggregate='sum'"):
        read_table(lines)
    table = read_table(lines, Reading(aggregate="sum", gaps="zero", keep="price"))
    assert sorted(table.names) == ["hall amount", "hall price", "shop amount", "shop price"]
    assert table.values[:, ::2].sum() == lines["amount"].sum()
    assert np.unique(table.values[:, 1::2], equal_nan=True) == pytest.approx([2.5, np.nan], nan_ok=True)


def test_events_without_numbers_can_be_counted():
    with pytest.raises(InverterError, match="aggregate='count'"):
        read_table(ORDERS[["at"]])
    assert read_table(ORDERS[["at"]], Reading(step="week", aggregate="count")).values.sum() == 3000


def test_orders_at_random_times_keep_their_first_and_last_day():
    for seed in range(10):
        seconds = np.sort(np.random.default_rng(seed).integers(0, 60 * 86_400, 400))
        orders = pd.DataFrame({"time": pd.to_datetime(seconds, unit="s"), "units": 2})
        assert read_table(orders, Reading(step="1D", aggregate="sum", gaps="zero")).values.sum() == 800


def test_a_step_that_the_data_covers_only_in_part_has_no_total(caplog):
    hours = pd.Series(1.0, pd.date_range("2024-01-01 20:00", "2024-01-09 05:00", freq="h"))
    table = read_table(hours, Reading(step="1D", aggregate="sum"))
    np.testing.assert_array_equal(table.values[:, 0], [np.nan, *[24] * 7, np.nan])
    assert table.empty_tail == 1 and "2024-01-09" in caplog.text


def test_days_are_summed_on_the_local_clock():
    hours = pd.Series(1.0, pd.date_range("2024-03-29", "2024-04-02 23:00", freq="h", tz="Europe/Paris"))
    assert read_table(hours, Reading(step="1D", aggregate="sum")).values[:, 0].tolist() == [24, 24, 23, 24, 24]


@pytest.mark.parametrize("form", ["absent rows", "empty cells", "money"])
def test_amounts_that_are_never_zero_and_often_absent_are_asked_about(read, form):
    sales = pd.Series(np.random.default_rng(0).poisson(1.2, 200) * (4.99 if form == "money" else 1), DAYS, name="y")
    sales.iloc[[0, -1]] = 2
    text = (sales.where(sales > 0) if form == "empty cells" else sales[sales > 0]).to_csv()
    with pytest.raises(InverterError, match=r"gaps='zero'.*gaps='missing'"):
        read(text)
    np.testing.assert_allclose(read(text, gaps="zero").values[:, 0], sales)
    np.testing.assert_allclose(read(text, gaps="missing").values[:, 0], sales.where(sales > 0))


@pytest.mark.parametrize(
    ("values", "is_absent"),
    [
        pytest.param(RANDOM.normal(20, 3, 200), RANDOM.random(200) < 0.3, id="a level far from zero"),
        pytest.param(RANDOM.poisson(2, 200), RANDOM.random(200) < 0.3, id="zeros have rows"),
        pytest.param(1 + RANDOM.poisson(2, 200), RANDOM.random(200) < 0.04, id="few gaps"),
        pytest.param(1 + RANDOM.poisson(2, 200), (DAYS.month == 3) | (DAYS.month == 5), id="two outages"),
        pytest.param(1 + RANDOM.poisson(2, 200), DAYS.day_of_week == 6, id="closed on Sundays"),
    ],
)
def test_other_gaps_are_missing_without_a_question(read, values, is_absent):
    table = read(pd.Series(values, DAYS, name="y")[~is_absent].to_csv())
    assert np.isfinite(table.values).sum() == (~is_absent).sum() < len(table.values)


@pytest.mark.parametrize("order", [1, -1])
def test_the_last_row_of_a_day_is_its_latest_also_when_the_newest_come_first(order):
    statement = pd.DataFrame({"day": pd.date_range("2024", periods=4).repeat(3), "balance": np.arange(12) + 0.5})
    assert read_table(statement[::order], Reading(aggregate="last")).values.ravel().tolist() == [2.5, 5.5, 8.5, 11.5]


def test_the_numbers_of_invoices_and_customers_are_not_added_up():
    days = pd.date_range("2024", periods=4).repeat(3)
    lines = pd.DataFrame({"InvoiceNo": np.arange(500, 524, 2), "day": days, "customer_id": [7, 9, 7] * 4, "units": 2})
    assert read_table(lines, Reading(aggregate="sum", id="none")).names == ("units",)
