"""The prior at the table level, and how much of the network's correction is used."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from pandas.testing import assert_frame_equal

from inverter import InverterError, Training, fit, load
from inverter.forecast.leaders import Link
from inverter.forecast.scores import Errors
from inverter.prior import network
from tests.adapt.layers import Plain
from tests.quick import LEARNING, PUBLISHED, quick_fit, sawteeth, waves


@pytest.fixture(scope="module")
def corrected():
    return quick_fit(waves(), prior=True)


def shares(forecaster):
    return forecaster.fitted.network.correction.shares[1:]


def followers(rows=600, lag=3):
    noise = np.random.default_rng(0).normal(size=(3, rows + lag))
    leader = noise[0].cumsum()
    columns = {"late": 50 - 2 * leader[:-lag] + 0.1 * noise[1, lag:], "other": noise[2, lag:], "early": leader[lag:]}
    return pd.DataFrame(columns)


def test_the_prior_is_a_baseline_stays_frozen_and_can_be_switched_off(corrected, forecaster):
    assert list(corrected.scores.baselines) == [*forecaster.scores.baselines, "prior"]
    torch.testing.assert_close(corrected.fitted.network.starter.prior.state_dict(), network.pretrained().state_dict())
    assert forecaster.fitted.network.starter is None


@pytest.mark.parametrize(
    ("lookback", "split", "used"), [(24, None, True), (None, PUBLISHED, True), (24, PUBLISHED, False)]
)
def test_only_the_papers_protocol_goes_without_the_prior_and_says_so(lookback, split, used, caplog):
    with caplog.at_level("INFO", "inverter"):
        scores = fit("auto", waves(150), horizon=3, lookback=lookback, training=Training(epochs=0, split=split)).scores
    assert ("prior" in scores.baselines, "no prior" in caplog.text) == (used, not used)


def test_the_verdict_calls_a_near_tie_with_the_prior_level(corrected):
    def scores(ratio):
        return replace(corrected.scores, mse=ratio, baselines={"last": Errors(9, 9), "prior": Errors(1, 1)})

    assert [scores(ratio).beaten_by for ratio in (0.9, 1.005, 1.02)] == [[], [], ["prior"]]
    assert ["is level with" in scores(ratio).verdict for ratio in (0.9, 0.995, 1.005)] == [False, True, True]


def test_two_years_of_months_fall_back_on_the_prior():
    months = np.arange(36)
    values = 100 + months + 20 * np.sin(np.pi * months / 6) + np.random.default_rng(0).normal(size=36)
    data = pd.DataFrame({"sales": values}, pd.date_range("2020-01", periods=36, freq="MS"))
    forecaster = fit("auto", data[:24], horizon=12)
    assert shares(forecaster).sum() <= 0.25
    seasonal_error = np.abs(values[24:] - values[12:24]).mean()
    assert (forecaster.forecast(data[:24]) - data[24:]).abs().mean(axis=None) < seasonal_error / 2


def test_the_network_learns_what_the_prior_misses_and_is_then_used():
    forecaster = quick_fit(sawteeth(), prior=True, **LEARNING)
    assert forecaster.scores.mse < 0.6 * forecaster.scores.baselines["prior"].mse
    assert shares(forecaster).sum(dim=1).min() >= 0.75
    assert 85 < forecaster.scores.coverage < 95


def test_an_exact_linear_forecast_is_not_blurred_and_gets_a_narrow_band():
    data = np.sin(np.arange(900)[:, None] / [2.3, 3.1]) + 1e-3 * np.random.default_rng(0).normal(size=(900, 2))
    forecaster = quick_fit(data, prior=True, epochs=0)
    assert forecaster.scores.mse < 1e-4
    frame = forecaster.forecast(data, level=90)
    assert (frame.iloc[:, 3] - frame.iloc[:, 2]).max() < 0.05


@pytest.mark.parametrize("layer", ["full", lambda dim: Plain(dim)], ids=["built in", "third-party"])
def test_columns_may_be_permuted_or_unseen(layer):
    data = waves()
    forecaster = quick_fit(data, layer, prior=True)
    expected = forecaster.forecast(data, level=80)
    assert_frame_equal(forecaster.forecast(data.iloc[:, ::-1], level=80)[expected.columns], expected)
    unseen = forecaster.forecast(data.assign(new=3 * waves(seed=1)["load"]), level=80)
    assert (unseen["new"] - 3 * waves(606)["load"][600:]).abs().mean() < 120
    assert (unseen["new-lo-80"] < unseen["new"]).all() and (unseen["new"] < unseen["new-hi-80"]).all()


def test_a_model_file_holds_its_own_prior(corrected, tmp_path, monkeypatch):
    corrected.save(tmp_path / "model")
    monkeypatch.setattr(network, "WEIGHTS", tmp_path / "none")
    loaded = load(tmp_path / "model")
    assert_frame_equal(loaded.forecast(waves(), level=90), corrected.forecast(waves(), level=90), check_exact=True)
    assert fit(loaded, waves(700), training=Training(epochs=1, max_batches=1)).scores.mse < 0.5


def test_training_on_keeps_the_correction_and_never_adds_or_drops_the_prior(corrected, forecaster):
    more = waves().assign(new=waves(seed=1)["heat"])
    grown = fit(corrected, more, training=Training(epochs=0, split="1,0,0"))
    assert torch.equal(shares(grown)[:3], shares(corrected))
    before, after = (each.fitted.network.correction.free_head.weight for each in (corrected, grown))
    assert before.any() and torch.equal(before, after)
    assert not fit(forecaster, waves(), training=Training(epochs=0)).fitted.training.prior
    with pytest.raises(InverterError, match="relies on it"):
        fit(corrected, more, training=Training(prior=False))


def test_a_column_that_is_silent_for_the_lookback_is_still_forecast_by_the_prior():
    data = waves(800)
    forecaster = fit("auto", data, horizon=6, training=Training(epochs=0))
    data.iloc[-forecaster.model.architecture.lookback :, 0] = np.nan
    assert (forecaster.forecast(data)["load"] - waves(806)["load"][800:]).abs().max() < 50


def test_bands_follow_the_hour():
    hours = pd.date_range("2025-01-01", periods=2400, freq="h")
    rate = np.where((hours.hour >= 7) & (hours.hour < 19), 300, 10)
    data = pd.DataFrame({"riders": rate * np.random.default_rng(0).lognormal(0, 0.25, len(hours))}, hours)
    forecaster = fit("auto", data[:1200], horizon=24, training=Training(epochs=0))
    frames = pd.concat(forecaster.forecast(data[:end], level=90) for end in range(1200, 2400, 48))
    covered = data["riders"].reindex(frames.index).between(frames["riders-lo-90"], frames["riders-hi-90"])
    assert covered.groupby(frames["riders"] > 100).mean().between(0.82, 0.97).all()


def test_a_follower_takes_its_leaders_values_in_any_order_and_from_a_file(tmp_path):
    data = followers()
    quick_fit(data[:-6], prior=True, epochs=0).save(tmp_path / "model")
    forecaster = load(tmp_path / "model")
    assert forecaster.fitted.network.starter.leaders.links == (Link(1, 3, 3, pytest.approx(-1, abs=0.05)),)
    frame = forecaster.forecast(data.iloc[:-6, ::-1], level=90)
    assert (frame["late"] - data["late"][-6:].to_numpy())[:3].abs().max() < 0.6
    widths = frame["late-hi-90"] - frame["late-lo-90"]
    assert widths.iloc[3] > 3 * widths.iloc[2]  # from here on, the leader is itself a forecast
    for without in (data[:-6].drop(columns="early"), data[:-6].assign(early=np.nan)):
        assert (forecaster.forecast(without)["late"] - data["late"].iloc[-7]).abs().max() < 10


def test_shared_seasons_trends_and_rare_spikes_make_no_leaders():
    random, time = np.random.default_rng(0), np.arange(500)[:, None]
    seasonal = np.sin(2 * np.pi * (time + np.arange(20)) / 24) + time / 100 + 0.05 * random.normal(size=(500, 20))
    data = np.hstack([seasonal, random.normal(size=(500, 20)).cumsum(axis=0), random.random((500, 100)) < 0.006])
    assert quick_fit(data, prior=True, epochs=0, split="1,0,0").fitted.network.starter.leaders.links == ()


def daily(values):
    return pd.DataFrame({"y": values}, pd.date_range("2000-01-03", periods=len(values)))


@pytest.mark.parametrize("noise", [0, 0.001, 0.1])
@pytest.mark.parametrize("seed", [0, 3])
def test_a_jump_in_the_last_rows_is_followed(noise, seed):
    data = daily(np.where(np.arange(120) >= 117, 20, 10) + noise * np.random.default_rng(seed).normal(size=120))
    assert fit("auto", data, horizon=3).forecast(data)["y"].between(16, 22).all()


def test_a_jump_among_the_held_out_rows_does_not_blow_up_the_band_of_one_step():
    data = daily(np.where(np.arange(120) >= 100, 20.0, 10.0))
    assert fit("auto", data, horizon=3).forecast(data, level=95).stack().between(15, 25).all()


def test_a_wild_value_that_is_kept_or_a_new_level_does_not_throw_the_network_off():
    days = np.arange(127)
    clean = daily(50 + 5 * np.sin(2 * np.pi * days / 7) + np.random.default_rng(0).normal(size=127))
    data, truth = clean[:120], clean["y"][120:]
    forecaster = fit("auto", data, horizon=7)
    forecaster.fitted.network.correction.shares[:] = 0.5  # as if validation had preferred the network
    for row, value in [(-25, 500), (-10, 0)]:
        spoiled = data.copy()
        spoiled.iloc[row] = value
        assert (forecaster.forecast(spoiled)["y"] - truth).abs().mean() < 3
    assert (forecaster.forecast(data.add(100 * (days[:120] >= 106), axis=0))["y"] - truth - 100).abs().mean() < 10


def test_a_large_offset_changes_nothing_for_the_prior():
    near, far = (
        fit("auto", waves(150)[["heat"]] + offset, horizon=3, training=Training(epochs=0)) for offset in (1e4, 1e10)
    )
    assert far.scores.baselines["prior"].mse == pytest.approx(near.scores.baselines["prior"].mse, rel=0.02)
