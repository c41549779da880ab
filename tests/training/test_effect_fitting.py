"""Which effects are found, in which form, and that none is found where there is none."""

import numpy as np
import pandas as pd
import pytest
import torch
from dateutil.easter import easter

from inverter import Training, fit
from inverter.data import Reading, read_table
from inverter.data.dates import DatePattern
from inverter.data.schema import Schema
from inverter.data.seasons import find_seasons
from inverter.data.split import Split
from inverter.data.windows import Windows
from inverter.training.effects import fit_effects
from inverter.training.effects.patterns import days_of
from inverter.training.effects.regression import Regression
from inverter.training.effects.smoothing import Smoother
from tests.quick import commuters, quick_fit, waves

DAYS = pd.date_range("2019-01-01", "2022-12-31")
WEEK = np.array([1, 0.9, 0.95, 1, 1.2, 1.4, 0.7])[DAYS.day_of_week]
NOISE = np.random.default_rng(0).normal(size=len(DAYS))


def effects_of(frame, known=(), rows=None):
    """The effects, and the table without them."""
    table = read_table(frame, Reading(keep=known))
    rows = rows or len(table.values)
    schema = Schema.empty().with_columns(table, Split(rows, 0, 0)).with_roles((), known)
    windows = Windows.of(table, schema, lookback=24, horizon=6)
    effects = fit_effects(windows, rows, find_seasons(table, rows))
    rest = windows.in_units(effects.removed_from(windows).series[:, : windows.rows].T)
    return effects, pd.DataFrame(rest.numpy(), table.times, windows.names)


def daily(**columns):
    return pd.DataFrame(columns, DAYS)


@pytest.mark.parametrize("is_proportional", [False, True])
def test_an_effect_adds_or_scales_as_the_data_does(is_proportional):
    offer = np.random.default_rng(1).random(len(DAYS)) < 0.15
    base = np.linspace(100, 400, len(DAYS)) * WEEK + 3 * NOISE
    effects, rest = effects_of(
        daily(y=base * (1 + 0.5 * offer) if is_proportional else base + 90 * offer, x=offer), ["x"]
    )
    assert effects.scales == is_proportional
    np.testing.assert_allclose(rest["y"], base, rtol=0.02)


def test_a_number_may_act_through_a_bend():
    heat = np.random.default_rng(1).uniform(-5, 35, len(DAYS))
    _, rest = effects_of(daily(y=100 * WEEK + 4 * np.abs(heat - 15) + NOISE, heat=heat), ["heat"])
    assert (rest["y"] - 100 * WEEK).std() < 5  # of 23 with a straight line


def test_an_on_off_covariate_may_reshape_the_day_and_leave_its_total():
    _, rest = effects_of(commuters(), ["holiday"])
    np.testing.assert_allclose(rest["trips"], np.where(np.isin(rest.index.hour, [8, 17]), 155, 95), atol=8)


def test_series_with_little_data_share_an_effect_that_none_shows_alone():
    random, months = np.random.default_rng(0), pd.date_range("2020-01-01", periods=20, freq="MS")
    offer = random.random((60, 20)) < 0.2
    level = random.uniform(10, 1000, (60, 1))
    sales = level * (random.normal(1, 0.4, (60, 20)) + 0.3 * offer)
    columns = {"month": np.tile(months, 60), "item": np.repeat([f"i{number}" for number in range(60)], 20)}
    _, rest = effects_of(pd.DataFrame(columns | {"y": sales.ravel(), "x": offer.ravel()}), ["x"])
    removed = (sales - rest[[f"i{number} y" for number in range(60)]].to_numpy().T) / level
    alone = np.nanmean(np.where(offer, sales / level - 1, np.nan)[offer.any(axis=1)], axis=1)
    assert np.abs(removed[offer] - 0.3).mean() < 0.6 * np.abs(alone - 0.3).mean()


def test_an_effect_that_has_stopped_is_not_kept():
    offer = np.random.default_rng(1).random(len(DAYS)) < 0.15
    effects, _ = effects_of(daily(y=100 * WEEK + 30 * offer * (DAYS.year < 2021) + NOISE, x=offer), ["x"])
    assert not effects.features


@pytest.mark.parametrize("seed", range(3))
def test_covariates_that_only_drift_or_cycle_alongside_have_no_effect(seed):
    noise = np.random.default_rng(seed).normal(size=(4, len(DAYS)))
    data = daily(y=500 + 50 * WEEK + noise[0].cumsum(), walk=noise[1].cumsum(), week=WEEK + 0.01 * noise[2], x=noise[3])
    assert not effects_of(data, ["walk", "week", "x"])[0].features


def test_text_that_never_repeats_has_no_effect():
    assert not effects_of(daily(y=100 + NOISE, note=DAYS.strftime("note %j of %Y")), ["note"])[0].features


def test_a_covariate_that_does_not_help_is_left_out_and_is_not_needed_later(caplog):
    random = np.random.default_rng(1)
    data = waves().assign(offer=random.random(600), moon=random.random(600))
    data["load"] += 100 * data["offer"]
    forecaster = quick_fit(data, known="offer,moon", epochs=0)
    assert "Left out, for not lowering the error on held-out rows: 'moon'" in caplog.text
    data.iloc[-6:, :3] = np.nan
    pd.testing.assert_frame_equal(forecaster.forecast(data), forecaster.forecast(data.drop(columns="moon")))
    assert list(forecaster.forecast(data).columns) == ["load", "heat", "drift"]


def test_no_row_after_the_given_ones_is_looked_at():
    offer = np.random.default_rng(1).random(len(DAYS)) < 0.15
    data = daily(y=100 * WEEK + 30 * offer + 50 * DAYS.is_month_end + NOISE, x=offer * 1.0)
    first, second = (
        effects_of(each, ["x"], rows=1000)[0] for each in (data, pd.concat([data[:1000], data[1000:] * 9]))
    )
    assert first.features and first.patterns
    torch.testing.assert_close(first.tables(), second.tables())


SPECIAL_DAYS = {
    "4 July": (DAYS.month == 7) & (DAYS.day == 4),
    "each month's last day": DAYS.is_month_end,
    "day 15 of each month": DAYS.day == 15,
    "the last Monday of May": (DAYS.month == 5) & (DAYS.day > 24) & (DAYS.day_of_week == 0),
    "the second Tuesday of each month": (DAYS.day_of_week == 1) & ((DAYS.day - 1) // 7 == 1),
    "Easter -2": DAYS.isin([pd.Timestamp(easter(year)) - pd.Timedelta(days=2) for year in range(2019, 2023)]),
}


@pytest.mark.parametrize("name", SPECIAL_DAYS)
def test_a_pattern_of_dates_is_found_and_sized(name):
    base = 100 * WEEK + 2 * NOISE
    effects, rest = effects_of(daily(y=base * (1 + 0.6 * SPECIAL_DAYS[name])))
    assert list(map(str, effects.patterns)) == [name]
    np.testing.assert_allclose(rest["y"], base, rtol=0.04)


def test_a_holiday_is_a_day_off_and_so_does_nothing_on_a_sunday():
    base = np.where(DAYS.day_of_week == 6, 40, 100) + NOISE
    is_holiday = (DAYS.month == 5) & (DAYS.day == 1)  # in 2022, a Sunday
    _, rest = effects_of(daily(y=np.where(is_holiday, 40 + NOISE, base)), rows=3 * 365)
    np.testing.assert_allclose(rest["y"][is_holiday], base[is_holiday], rtol=0.1)


ORDINARY = {
    "smooth growth": 100 * WEEK * np.exp(np.arange(len(DAYS)) / 500) * (1 + 0.02 * NOISE),
    "sparse counts": np.random.default_rng(0).poisson(0.4 * WEEK),
    "random walk": NOISE.cumsum(),
    "heavy tails": 100 * WEEK + 5 * np.random.default_rng(0).standard_t(2, len(DAYS)),
    "one spike": 100 * WEEK + NOISE + 500 * (DAYS == "2020-03-11"),
}


@pytest.mark.parametrize("name", ORDINARY)
def test_no_pattern_is_found_where_there_is_none(name):
    assert effects_of(daily(y=ORDINARY[name]))[0].patterns == ()


def test_easter_is_right_in_every_year():
    days = np.arange("1900", "2200", dtype="datetime64[D]")
    found = days[days_of(DatePattern("easter", 0), days.astype(int))]
    assert found.tolist() == [easter(year) for year in range(1900, 2200)]


@pytest.mark.slow
def test_madrids_holidays_lower_the_error(real_data):
    path = next(real_data.glob("madrid_transport.*"))
    informed, blind = (fit("auto", path, horizon=14, training=Training(epochs=0, calendar=on)) for on in (True, False))
    assert {"Easter -2", "1 May", "25 December"} <= set(map(str, informed.fitted.network.effects.patterns))
    assert informed.scores.mae < blind.scores.mae


@pytest.mark.slow
def test_each_series_own_prices_do_no_harm_on_stallion(real_data):
    prices = ["price_actual", "price_regular", "discount"]
    data = pd.read_parquet(real_data / "stallion.parquet").query("date < '2017-07'")
    data, keys = data[["date", "agency", "sku", "volume", *prices]], ["date", "agency", "sku", "volume"]
    informed = fit("auto", data, horizon=6, training=Training(epochs=0, known=prices))
    blind = fit("auto", data[keys], horizon=6, training=Training(epochs=0))
    errors = [sum(column.mae for column in each.scores.columns.values()) for each in (informed, blind)]
    assert len(informed.scores.columns) == 350 and errors[0] <= errors[1]


def test_going_on_sale_is_no_huge_factor_for_a_series_that_never_was():
    """A first sale without a price would otherwise be multiplied by it."""
    is_on_sale = torch.rand(10, 1, 60) > 0.15
    is_on_sale[0] = False
    units = (is_on_sale * (1 + 0.05 * torch.randn(10, 1, 60))).double()
    regression = Regression(units, Smoother(reach=12, period=1), zero=torch.zeros(10, 1, 1).double())
    found = regression.fit((~is_on_sale).double(), torch.zeros(1).double())
    assert found.weights[0].item() < -2.5
    assert found.bias.abs().max() < 0.01  # which is the logarithm of the factor while on sale
