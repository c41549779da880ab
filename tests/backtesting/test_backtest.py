import json
import signal

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from inverter import InverterError, Reading, Training, backtest, fit
from inverter.backtesting import rolling
from tests.quick import shops, waves

UNTRAINED = Training(epochs=0)
BRIEF = Training(epochs=1, max_batches=2, target="sales", known=("price", "event"))
END = "2021-04-30"


@pytest.fixture(scope="module")
def result():
    return backtest("auto", waves(300), horizon=6, windows=4, training=UNTRAINED)


@pytest.mark.parametrize("refit", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_changing_later_rows_changes_no_earlier_forecast(refit):
    data = shops(end=END)
    data.loc[100, "sales"] *= 40  # wild, unless later rows widen the range
    before = backtest("auto", data, horizon=5, windows=3, refit=refit, training=BRIEF).forecasts
    cutoff = sorted(set(before["cutoff"]))[1]

    changed, is_later = data.copy(), data["day"] > cutoff
    changed.loc[is_later, "sales"] = np.random.default_rng(0).uniform(-5000, 50_000, is_later.sum())
    is_past_the_plan = data["day"] > cutoff + pd.Timedelta(days=5)
    changed.loc[is_past_the_plan, ["price", "event"]] = [1.0, "Strike"]
    newcomer = changed[is_later & (changed["shop"] == "north")].assign(shop="new")
    after = backtest(
        "auto", pd.concat([changed, newcomer]), horizon=5, windows=3, refit=refit, training=BRIEF
    ).forecasts

    def made_by(frame, is_wanted):
        return frame[is_wanted & (frame["shop"] != "new")].drop(columns="actual").reset_index(drop=True)

    earlier = [made_by(frame, frame["cutoff"] <= cutoff) for frame in (before, after)]
    assert len(earlier[0]) == 3 * 2 * 5
    assert_frame_equal(*earlier, check_exact=True)
    later = [made_by(frame, frame["cutoff"] > cutoff)["forecast"] for frame in (before, after)]
    assert not np.allclose(*later)
    assert after.loc[after["shop"] == "new", "forecast"].count() == 5


@pytest.mark.parametrize("refit", [False, True])
def test_each_forecast_is_the_one_that_a_user_would_have_made(refit):
    data = waves(120)
    rows = backtest("auto", data, horizon=6, windows=2, refit=refit, training=UNTRAINED).forecasts
    forecaster = fit("auto", data[: 114 if refit else 108], horizon=6, training=UNTRAINED)
    own = forecaster.forecast(data[:114], quantiles=[0.1, 0.5, 0.9], long=True)
    assert sorted(set(rows["cutoff"])) == list(data.index[[107, 113]])
    assert_frame_equal(rows[rows["cutoff"] == data.index[113]][own.columns].reset_index(drop=True), own)


def test_the_scores_follow_from_the_table(result):
    data, rows = waves(300), result.forecasts
    assert rows["actual"].tolist() == [data.loc[time, name] for name, time in rows[["series", "time"]].to_numpy()]
    error, size = rows["forecast"] - rows["actual"], rows["actual"].abs().sum()
    scale = [data.loc[:cutoff, name].diff(24).abs().mean() for name, cutoff in rows[["series", "cutoff"]].to_numpy()]
    mase = (error.abs() / scale).groupby(rows["series"], sort=False).mean()
    misses = {q: rows["actual"] - rows[f"q{100 * q:g}"] for q in (0.1, 0.5, 0.9)}
    assert result.scores.loc["model"].to_dict() == pytest.approx(
        {
            "mase": mase.median(),
            "wape": error.abs().sum() / size,
            "bias": error.sum() / size,
            "quantile_loss": np.mean([2 * (miss * (q - (miss < 0))).sum() / size for q, miss in misses.items()]),
            "coverage": 100 * rows["actual"].between(rows["q10"], rows["q90"]).mean(),
        }
    )
    assert result.by_series.query("model == 'model'")["mase"].tolist() == pytest.approx(mase.tolist())
    first = rows["time"] - rows["cutoff"] == pd.Timedelta(hours=1)
    wape = error[first].abs().sum() / rows["actual"][first].abs().sum()
    assert result.by_step.set_index(["step", "model"]).loc[(1, "model"), "wape"] == pytest.approx(wape)


def test_the_baselines_are_scored_on_the_same_cells(result):
    data = waves(300)
    seasonal = data.diff(24)[-24:].abs().sum().sum() / data[-24:].abs().sum().sum()
    assert result.scores.loc["seasonal", "wape"] == pytest.approx(seasonal)
    assert 60 < result.scores.loc["seasonal", "coverage"] < 95
    assert result.scores.loc["model", "wape"] < seasonal < result.scores.loc["last", "wape"]


def test_one_tiny_series_decides_neither_a_backtest_nor_a_fit():
    noise = np.random.default_rng(0).normal(size=(80, 8))
    data = pd.DataFrame(1000 + 50 * noise, pd.date_range("2015", periods=80, freq="MS"))
    tiny = np.where(np.arange(80) < 73, 0.01 + 1e-4 * noise[:, 0], 0.5)
    usual, beside = (backtest("auto", each, horizon=4, training=UNTRAINED) for each in (data, data.assign(tiny=tiny)))
    assert beside.by_series.query("series == 'tiny' and model == 'model'")["mase"].item() > 100
    assert beside.scores.iloc[0, :2].tolist() == pytest.approx(usual.scores.iloc[0, :2].tolist(), rel=0.1)
    assert fit("auto", data.assign(tiny=tiny), horizon=4, training=UNTRAINED).scores.mse < 5


def test_closed_hours_and_a_change_of_offset_keep_forecasts_beside_their_actual_values(tmp_path):
    times = pd.date_range("2024-03-04", "2024-04-02 23:00", freq="h", tz="Europe/Berlin")
    times = times[(times.hour >= 8) & (times.hour < 16)]
    pd.Series(10.0 * times.hour, times, name="visits").to_csv(tmp_path / "visits.csv")
    # Offsets alone don't foretell the change, so without the zone only the other days are on time.
    for reading, days in ((Reading(timezone="Europe/Berlin"), [29, 30, 31, 1, 2]), (None, [29, 30, 1, 2])):
        result = backtest("auto", tmp_path / "visits.csv", horizon=8, windows=5, training=UNTRAINED, reading=reading)
        rows, wanted = result.forecasts, times[-40:][times[-40:].day.isin(days)]
        rows = rows[rows["time"].dt.day.isin(days)]
        assert (list(rows["time"]), rows["actual"].tolist()) == (list(wanted), list(10.0 * wanted.hour))
        assert rows["forecast"].to_numpy() == pytest.approx(rows["actual"], abs=3)


def test_a_plan_at_the_end_and_a_code_are_not_scored():
    data = shops(end=END)
    data.loc[data["day"] > "2021-04-25", "sales"] = np.nan
    data.loc[(data["day"] == "2021-04-24") & (data["shop"] == "north"), "sales"] = -9999
    training = Training(epochs=0, target="sales", known="price")
    result = backtest("auto", data, horizon=3, windows=2, level=95, training=training)
    assert result.forecasts.columns.tolist() == ["shop", "cutoff", "day", "forecast", "lo-95", "hi-95", "actual"]
    assert (result.forecasts["day"].max(), result.forecasts["actual"].isna().sum()) == (pd.Timestamp("2021-04-25"), 1)
    assert result.level == 95 and result.scores.loc["model", "wape"] < 0.2


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_keeps_the_finished_cutoffs(run, monkeypatch, number):
    fits = []

    def interrupted(*arguments, **keywords):
        if len(fits) == 2:
            signal.raise_signal(number)
        fits.append(fit(*arguments, **keywords))
        return fits[-1]

    monkeypatch.setattr(rolling, "fit", interrupted)
    status, out, err = run("backtest data.csv --horizon 2 --windows 4 --refit --epochs 0 --no-prior --out b.csv --json")
    assert (status, json.loads(out)["is_complete"], pd.read_csv("b.csv")["cutoff"].nunique()) == (130, False, 2)
    assert "Fit 3 of 4" in err and "first 2 of 4 cut-offs" in err
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_the_command_prints_writes_and_draws(run, tmp_path):
    status, out, _ = run("backtest data.csv --horizon 3 --windows 2 --epochs 0 --out b.csv --plot b.png --json")
    figures, rows = json.loads(out), pd.read_csv("b.csv")
    assert (status, len(rows), list(rows.columns[:3])) == (0, 18, ["series", "cutoff", "time"])
    wape = (rows["forecast"] - rows["actual"]).abs().sum() / rows["actual"].abs().sum()
    assert figures["scores"]["model"]["wape"] == pytest.approx(wape)
    assert figures["scores"]["linear"]["coverage"] is None
    assert (tmp_path / "b.png").read_bytes().startswith(b"\x89PNG")
    status, _, err = run("backtest data.csv --horizon 3 --plot b.png --plot-columns laod")
    assert status == 2 and "'laod'" in err and "Fit 1" not in err


def test_the_picture_lays_each_forecast_over_what_happened(result):
    (axes,) = result.plot(columns="heat").axes
    actual, *forecasts = (line for line in axes.lines if line.get_marker() == ".")
    assert actual.get_ydata()[-24:].tolist() == waves(300)["heat"][-24:].tolist()
    drawn = np.concatenate([line.get_ydata() for line in forecasts])
    assert drawn.tolist() == result.forecasts.query("series == 'heat'")["forecast"].tolist()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"windows": 50, "stride": 6}, "at most windows=15"),
        ({"horizon": 95}, "shorter horizon"),
        ({"windows": 0}, "windows must be"),
        ({"training": Training(devices=2)}, "one device"),
    ],
)
def test_a_backtest_that_cannot_be_made_is_refused(arguments, message):
    with pytest.raises(InverterError, match=message):
        backtest("auto", waves(100), **{"horizon": 6} | arguments)


def test_a_model_that_has_seen_the_data_is_refused(forecaster):
    with pytest.raises(InverterError, match="has seen its data"):
        backtest(forecaster, waves())
