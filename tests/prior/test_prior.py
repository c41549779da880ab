"""The shipped prior by itself, on (time, series) windows."""

import numpy as np
import pytest
import torch

from inverter.prior.network import WEIGHTS, pretrained
from inverter.prior.outlook import quantiles

NO_FLOOR = torch.tensor([-torch.inf])


@pytest.fixture(scope="module")
def prior():
    return pretrained()


def outlook(prior, history, seasons=(), horizon=12, floor=NO_FLOOR):
    history = torch.as_tensor(history, dtype=torch.float64).reshape(len(history), -1)
    return prior(history, floor.expand(history.shape[1]), seasons, torch.arange(1, horizon + 1))


def seasonal(rows, series=1, noise=0.3, period=24):
    time = np.arange(rows)[:, None]
    return 10 + 3 * np.sin(2 * np.pi * time / period) + noise * np.random.default_rng(0).normal(size=(rows, series))


def test_the_weights_are_small_and_loading_them_draws_no_random_numbers():
    assert WEIGHTS.stat().st_size <= 5_000_000
    before = torch.get_rng_state()
    assert not any(weight.requires_grad for weight in pretrained().parameters())
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize("rows", [1, 2, 5, 23, 24, 25, 170, 2500])
@pytest.mark.parametrize("seasons", [(), (2,), (24, 168), (7, 365.25)])
def test_any_history_with_any_gaps_gives_a_finite_outlook_at_any_horizon(prior, rows, seasons):
    history = seasonal(rows, series=3)
    history[:-1, 1][np.random.default_rng(0).random(rows - 1) < 0.7] = np.nan
    history[max(rows - 2000, 1) :, 2] = np.nan
    parts = torch.stack(outlook(prior, history, seasons, horizon=1500))
    assert parts.isfinite().all() and (parts[2:] >= 0).all()
    assert (parts[1] - 10).abs().max() < 100


def test_a_constant_is_repeated_and_an_empty_history_gives_no_forecast(prior):
    found = outlook(prior, np.stack([np.full(50, 1e9 + 0.5), np.full(50, np.nan)], axis=1), (7,))
    assert (found.mean[:, 0] == 1e9 + 0.5).all() and (found.upper[:, 0] == 0).all()
    assert found.mean[:, 1].isnan().all()


def test_the_outlook_follows_a_change_of_units_and_each_series_stands_alone(prior):
    history = seasonal(200, series=4)
    plain, moved = (outlook(prior, each, (24,)) for each in (history, 1e9 + 1e-2 * history[:, ::-1]))
    torch.testing.assert_close((moved.mean.flip(1) - 1e9) * 100, plain.mean, rtol=0, atol=2e-3)
    torch.testing.assert_close(moved.upper.flip(1) * 100, plain.upper, rtol=2e-3, atol=0)
    torch.testing.assert_close(outlook(prior, history[:, 2], (24,)).mean, plain.mean[:, 2:3], rtol=0, atol=1e-4)


def test_a_noisy_season_is_forecast_nearly_as_well_as_can_be_with_honest_bands(prior):
    values = torch.tensor(seasonal(600 + 48, series=100))
    found, truth = outlook(prior, values[:600], (24, 168), horizon=48), values[600:]
    assert (found.mean - truth).square().mean() < 1.2 * 0.3**2  # repeating the last season gives twice the noise
    low, high = quantiles(found, torch.tensor([0.1, 0.9])).unbind(dim=-1)
    assert 0.75 < ((low < truth) & (truth < high)).double().mean() < 0.87


def test_a_trend_goes_on_and_a_random_walks_band_widens(prior):
    noise = np.random.default_rng(0).normal(size=(200, 50))
    assert outlook(prior, np.arange(200)[:, None] + noise).median[-1].mean() == pytest.approx(211, abs=3)
    widths = outlook(prior, noise.cumsum(axis=0), horizon=16).upper.mean(dim=1)
    assert widths[-1] / widths[0] == pytest.approx(4, rel=0.25)


def test_a_trend_is_not_carried_further_than_it_was_seen(prior):
    found = outlook(prior, np.arange(96) + np.random.default_rng(0).normal(size=96), horizon=720)
    assert found.mean[95] > 140 and found.mean[-1] == pytest.approx(found.mean[140], abs=1e-3)
    assert found.upper[-1] > 2 * found.upper[95]


def test_the_mean_of_sparse_demand_is_unbiased_while_its_median_is_zero(prior):
    random = np.random.default_rng(0)
    demand = (random.random((400, 100)) < 0.1) * random.integers(1, 10, (400, 100))
    found = outlook(prior, demand, (7,), floor=torch.zeros(1))
    assert found.mean.mean() == pytest.approx(0.5, rel=0.15)
    assert found.median.clamp(min=0).mean() < 0.05
