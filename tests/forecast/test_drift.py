"""Effects of covariates that are resized in each window."""

import numpy as np
import pytest
import torch
from pandas.testing import assert_frame_equal

from inverter import Training, fit, load
from inverter.forecast.drift import measure_drift
from inverter.prior.outlook import Outlook
from tests.quick import wind_farms

ADDED, ALL = torch.tensor([torch.nan]), torch.tensor([True])


def forecast(history, effects, applies=ALL):
    """With the mean of what the effects leave in the prior's place."""
    drift = measure_drift(history[None, :, None], effects[None, None], ADDED, applies, lag=4)
    level = drift.remove(history[None, :, None]).nanmean().expand_as(drift.ahead)
    return drift.restore(Outlook(level, level, *torch.zeros(2, *level.shape))).median.flatten()


def causes():
    return torch.rand(2, 410, generator=torch.Generator().manual_seed(0), dtype=torch.float64) - 0.5


def test_each_effect_takes_the_size_that_the_window_shows_despite_gaps_and_a_spike():
    effects = causes()
    truth = 1e6 + 3 * effects[0] - effects[1]
    history = truth[:400].clone()
    history[100:150], history[390] = torch.nan, 1e6 + 50
    assert (forecast(history, effects) - truth[400:]).abs().max() < 0.25


def test_an_effect_that_the_window_does_not_show_is_kept():
    effects = causes()
    effects[1, :405], effects[1, 405:] = 0, 0.2
    truth = effects.sum(dim=0)
    assert (forecast(truth[:400], effects) - truth[400:]).abs().max() < 0.25
    assert (forecast(truth[:400], effects) - forecast(truth[:400], effects[:1]))[5:].min() > 0.15


def test_twin_covariates_and_a_flat_history_give_finite_forecasts():
    twins = causes()[:1].repeat(2, 1)
    assert (forecast(3 * twins[0, :400], twins) - 3 * twins[0, 400:]).abs().max() < 0.3
    assert (forecast(torch.full((400,), 7.0, dtype=torch.float64), twins) - 7).abs().max() < 1e-3


def test_other_variates_pass_through():
    effects = causes()
    assert (forecast(effects[0, :400], effects, ~ALL) == effects[0, :400].mean()).all()


@pytest.mark.slow
def test_only_the_target_whose_effect_has_grown_drifts_in_any_order_and_from_a_file(tmp_path):
    data = wind_farms(6000)
    fit("auto", data[:-6], horizon=6, training=Training(epochs=0, known=("wind", "load"))).save(tmp_path / "model")
    forecaster = load(tmp_path / "model")
    drifting = (forecaster.fitted.schema.ids["price"],)
    assert forecaster.fitted.network.starter.drifting == drifting

    plan = data.copy()
    plan.iloc[-6:, :2] = np.nan
    frame = forecaster.forecast(plan)
    assert (frame - data[["price", "draught"]][-6:]).abs().mean().max() < 0.7
    assert_frame_equal(forecaster.forecast(plan.iloc[:, ::-1])[frame.columns], frame)
    assert forecaster.forecast(plan.rename(columns={"draught": "new"})).notna().all(axis=None)
    assert fit(forecaster, data, training=Training(epochs=0)).fitted.network.starter.drifting == drifting
