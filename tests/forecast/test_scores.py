from dataclasses import replace

import numpy as np
import pytest

from inverter import InverterError
from inverter.data import windows
from tests.quick import quick_fit, waves


def test_scores_are_those_of_the_forecasts_one_by_one():
    data = waves(200)
    data.iloc[[170, 171, 190], 0] = np.nan
    fitted = quick_fit(data)
    origins, scale = range(160, 195), data[:140].std(ddof=0).to_numpy()
    truth = np.stack([data[origin : origin + 6] for origin in origins])
    frames = [fitted.forecast(data[:origin], level=90) for origin in origins]
    error = np.stack([frame[data.columns] for frame in frames]) - truth
    low, high = (np.stack([frame.filter(like=side) for frame in frames]) for side in ("-lo-", "-hi-"))
    last = np.stack([data.ffill()[origin - 1 : origin] for origin in origins]) - truth
    scores = fitted.scores
    assert scores.windows == 35
    assert scores.mse == pytest.approx(np.nanmean((error / scale) ** 2), rel=1e-5)
    assert scores.mae == pytest.approx(np.nanmean(abs(error / scale)), rel=1e-5)
    assert scores.columns["load"].mae == pytest.approx(np.nanmean(abs(error[..., 0])), rel=1e-5)
    assert scores.baselines["last"].mse == pytest.approx(np.nanmean((last / scale) ** 2))
    assert scores.coverage == pytest.approx(100 * ((low <= truth) & (truth <= high))[~np.isnan(truth)].mean())


def test_the_seasonal_and_linear_baselines_continue_a_pure_cycle():
    cycle = np.tile([0.0, 5, 1, 3, 9, 2, 2], 60)
    scores = quick_fit(np.stack([cycle, -cycle], axis=1)).scores
    assert scores.seasonal_period % 7 == 0
    assert scores.baselines["seasonal"].mse < 1e-20
    assert scores.baselines["linear"].mse < 1e-6
    assert "A baseline beats the model on MSE: seasonal" in str(scores)


def test_the_batch_size_does_not_change_the_scores(forecaster, monkeypatch):
    monkeypatch.setattr(windows, "TOKENS_PER_BATCH", 7 * 3)
    assert forecaster.evaluate(waves()).mse == pytest.approx(forecaster.scores.mse, rel=1e-6)


def test_the_verdict_is_plain(forecaster):
    assert replace(forecaster.scores, mse=0.0).verdict == "The model beats every baseline on MSE."
    assert replace(forecaster.scores, mse=99.0).beaten_by == ["last", "seasonal", "linear"]


def test_evaluate_scores_only_rows_that_the_model_did_not_learn_from(forecaster):
    assert forecaster.evaluate(waves()) == forecaster.scores
    assert forecaster.evaluate(waves(700)).windows == 700 - 480 - 5
    assert forecaster.evaluate(waves(700)[550:]).windows == 150 - 24 - 5
    with pytest.raises(InverterError, match="has none later"):
        forecaster.evaluate(waves()[:400])
    assert forecaster.evaluate(waves()[:400], split="0,0,1").windows == 400 - 24 - 5


def test_without_times_only_the_last_rows_of_other_data_are_scored(caplog):
    assert quick_fit(waves().to_numpy()).evaluate(waves(1000).to_numpy()).windows == 200 - 5
    assert "only the last 200" in caplog.text


def test_the_seasonal_baseline_reaches_past_the_lookback_and_over_gaps():
    data = waves(900)[["load"]]
    data["load"] = np.resize(np.random.default_rng(0).normal(size=168), 900)
    data.iloc[600:610] = np.nan
    scores = quick_fit(data, epochs=0).scores
    assert (scores.seasonal_period, scores.baselines["seasonal"].mse) == (168, 0)
    data["load"] = np.resize(data["load"][:24], 900) + np.arange(900) / 100
    assert quick_fit(data, epochs=0).scores.seasonal_period == 24
