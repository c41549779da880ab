import numpy as np
import pandas as pd
import pytest
from torch import nn

from tests.adapt.layers import package

NeuralForecast = package("neuralforecast").NeuralForecast
losses = package("neuralforecast.losses.pytorch")
from inverter.integrations.neuralforecast import Inverter  # noqa: E402

QUIET = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "accelerator": "cpu"}


def table(rows=200):
    """Three series of quite different sizes, with noise of 2% and a weekly wave. An offer adds half of the level."""
    days, random, frames = pd.date_range("2024-01-01", periods=rows), np.random.default_rng(0), []
    for number, level in enumerate((10, 1000, 100)):
        offer = (random.random(rows) < 0.3).astype(float)
        wave = 1 + 0.3 * np.sin(2 * np.pi * np.arange(rows) / 7 + number) + random.normal(0, 0.02, rows)
        columns = {"unique_id": f"s{number}", "ds": days, "y": level * wave, "offer": offer, "level": level}
        frames.append(pd.DataFrame(columns))
    return pd.concat(frames, ignore_index=True)


def library(max_steps=150, **arguments):
    settings = {"options": {"dim": 32, "depth": 1}, "learning_rate": 1e-2, "max_steps": max_steps} | QUIET
    return NeuralForecast([Inverter(h=4, input_size=14, n_series=3, **settings | arguments)], freq="D")


@pytest.mark.parametrize("attention", ["latent", nn.MultiheadAttention])
def test_cross_validation_gives_each_series_its_own_quantiles(attention):
    forecaster = library(attention=attention, loss=losses.MQLoss(level=[80]))
    rows = forecaster.cross_validation(table().drop(columns=["offer", "level"]), n_windows=10, step_size=4)
    assert (rows["Inverter-median"] / rows["y"] - 1).abs().mean() < 0.04
    assert 0.6 < rows["y"].between(rows["Inverter-lo-80"], rows["Inverter-hi-80"]).mean() < 0.97


def test_fit_and_predict_use_covariates_and_take_a_series_that_starts_late():
    data = table()
    data["y"] += 0.5 * data["level"] * data["offer"]
    data = data.assign(yesterday=data["offer"].shift(fill_value=0)).drop(index=range(60))
    statics = data.groupby("unique_id")["level"].first().map(np.log).rename("size").reset_index()
    past, future = data[data["ds"] < "2024-07-15"], data[data["ds"] >= "2024-07-15"]
    forecaster = library(300, futr_exog_list=["offer"], hist_exog_list=["yesterday"], stat_exog_list=["size"])
    forecaster.fit(past, static_df=statics)
    rows = forecaster.predict(futr_df=future).merge(future)
    assert len(rows) == 12 and (rows["Inverter"] / rows["y"] - 1).abs().mean() < 0.08


def test_a_distribution_loss_learns():
    forecaster = library(loss=losses.DistributionLoss("Normal", level=[80]))
    rows = forecaster.cross_validation(table().drop(columns=["offer", "level"]), n_windows=5, step_size=4)
    assert (rows["Inverter-median"] / rows["y"] - 1).abs().mean() < 0.04


def test_the_library_saves_and_loads_it(tmp_path):
    forecaster = library(2, attention="flow")
    forecaster.fit(table(40))
    forecaster.save(str(tmp_path / "saved"))
    pd.testing.assert_frame_equal(NeuralForecast.load(str(tmp_path / "saved")).predict(), forecaster.predict())
