"""Results under the user's own ids, and their pictures."""

import io

import numpy as np
import pandas as pd
import pytest
import torch

from inverter import InverterError, Training, fit
from inverter.testing import check_attention
from tests.quick import quick_fit, shops, waves


def stores():
    days = pd.date_range("2024-01-01", periods=60)
    rows = pd.MultiIndex.from_product([[7, 12], ["a b", "=c"], days], names=["store", "item", "day"]).to_frame(False)
    return rows.assign(item=rows["item"].astype("category"), units=rows["store"] * (10.5 + rows.index % 7))


def untrained(data, **training):
    return fit("auto", data, horizon=3, lookback=7, training=Training(epochs=0, prior=False, **training))


def test_a_long_forecast_has_the_users_ids_and_the_wide_ones_numbers():
    data = stores()
    forecaster = untrained(data)
    wide, long = (forecaster.forecast(data, level=90, quantiles=0.1, long=each) for each in (False, True))
    assert long.columns.tolist() == ["store", "item", "day", "forecast", "lo-90", "hi-90", "q10"]
    assert long.dtypes[["store", "item"]].equals(data.dtypes[["store", "item"]])
    for store, item, day, *numbers in long.to_numpy():
        assert numbers == wide.loc[day, [f"{store} {item}{end}" for end in ("", "-lo-90", "-hi-90", "-q10")]].tolist()
    assert len(forecaster.forecast(data[data["day"] < "2024-02-20"], long=True).merge(data)) == 12


def test_ids_from_a_file_join_with_what_pandas_reads_of_it(run):
    data = stores().assign(zip=lambda rows: rows["item"].map({"a b": "007", "=c": "=8"})).drop(columns="item")
    data.to_csv("long.csv", index=False)
    out = run("forecast long.csv --horizon 2 --epochs 0 --no-prior --long")[1]
    assert [line.rsplit(",", 1)[0] for line in out.splitlines()[:4:3]] == ["store,zip,day", "7,'=8,2024-03-01"]
    assert set(untrained("long.csv").forecast("long.csv", long=True)["zip"]) == {"007", "=8"}
    assert (
        pd.read_csv(io.StringIO(out))["store"].dtype
        == untrained("long.csv").forecast("long.csv", long=True)["store"].dtype
    )


def test_several_measures_a_wide_table_numbered_times_and_clashing_names():
    data = stores().assign(returns=lambda rows: rows["units"] / 9)
    assert untrained(data).forecast(data, long=True)["measure"][:6].tolist() == ["units"] * 3 + ["returns"] * 3
    assert "measure" not in untrained(data, target="units").forecast(data, long=True)
    assert untrained(waves(50)).forecast(waves(50), long=True).columns.tolist() == ["series", "time", "forecast"]
    numbered = pd.DataFrame(
        {"forecast": ["a"] * 30 + ["b"] * 30, "ds": [*range(100, 250, 5)] * 2, "y": np.arange(60.5, 120)}
    )
    long = untrained(numbered).forecast(numbered, long=True)
    assert (long.columns.tolist(), long["ds"].tolist()) == (["forecast_", "ds", "forecast"], [250, 255, 260] * 2)


def test_a_new_series_is_forecast_if_its_measure_is_the_target():
    data = shops(end="2021-03-31")
    forecaster = fit("auto", data[data["shop"] != "east"], horizon=3, training=Training(epochs=0, target="sales"))
    means = forecaster.forecast(data, long=True).groupby("shop")["forecast"].mean()
    assert means["east"] == pytest.approx(9 * means["north"], rel=0.25)


@pytest.fixture(scope="module")
def planned():
    data = shops(end="2021-06-30")
    forecaster = quick_fit(data, target="sales", known=("price", "event"), epochs=0)
    return forecaster, data.assign(sales=data["sales"].where(data["day"] <= "2021-06-24"))


def test_a_picture_shows_the_chosen_series_with_its_own_covariates(planned):
    forecaster, data = planned
    sales, *below = forecaster.plot(data, columns="SOUTH", history=10).axes
    south = data[data["shop"] == "south"]
    assert sales.get_title("left") == "south sales"
    assert sales.lines[0].get_ydata().tolist() == south["sales"][-16:-6].tolist()
    assert sales.lines[1].get_ydata().tolist() == forecaster.forecast(data)["south sales"].tolist()
    strips = {axes.get_ylabel(): axes for axes in below}
    assert strips["price"].lines[1].get_ydata().tolist() == south["price"][-6:].tolist()
    assert "Fair" in [text.get_text() for text in strips["event"].get_yticklabels()]
    with pytest.raises(InverterError, match="no forecast of 'west'"):
        forecaster.plot(data, columns=["west"])


def test_a_picture_shows_two_seasons_and_displays_in_a_notebook(forecaster):
    figure = forecaster.plot(waves().assign(**{"$\\frac$": 1.0}))
    assert len(figure.axes[0].lines[0].get_xdata()) == 48
    assert figure._repr_png_().startswith(b"\x89PNG")


def test_scores_and_reports_display_as_tables_with_names_as_text():
    shown = quick_fit(waves().rename(columns={"load": "<script>"}), epochs=0).scores._repr_html_()
    assert "<table>" in shown and "&lt;script&gt;" in shown and "<script>" not in shown
    assert ">causality</td>" in check_attention(torch.nn.MultiheadAttention(8, 2), counts=[4])._repr_html_()
