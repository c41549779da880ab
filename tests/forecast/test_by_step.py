"""The head that moves each step of the prior's forecast."""

import numpy as np
import pandas as pd
import pytest
import torch

from inverter import Training, fit
from inverter.data.calendar import DAY, WEEK
from inverter.data.windows import Batch
from inverter.forecast.by_step import PATH, ByStep
from inverter.prior.outlook import Outlook
from tests.quick import quick_fit, waves

HORIZON = 5


def features(history, seasons=(4.0, 12.0), step=DAY, roles=0, widths=1.0):
    rows = len(history)
    batch = Batch(history[None], torch.arange(2), step * torch.arange(rows + HORIZON)[None], None, history)
    level = history.nanmean(dim=0).expand(1, HORIZON, 2)
    covariates = torch.arange(rows + HORIZON).sin()[:, None].expand(1, 2, -1, roles)
    prior = Outlook(level, level, *torch.full((2, 1, HORIZON, 2), widths))
    return ByStep(seasons, roles).features(prior, batch, covariates)


def head_of(forecaster):
    return forecaster.fitted.network.correction.by_step


def history(rows=30):
    return torch.randn(rows, 2, generator=torch.Generator().manual_seed(0), dtype=torch.float64)


def test_it_is_told_neither_the_level_nor_the_scale():
    torch.testing.assert_close(features(3 * history() + 50, widths=3.0), features(history()), atol=1e-4, rtol=0)


@pytest.mark.parametrize("rows", [1, 3, 4, 30])
@pytest.mark.parametrize("widths", [0.0, 1.0])
def test_short_and_empty_histories_give_finite_features(rows, widths):
    values = history(rows)
    values[:, 1] = torch.nan
    assert features(values, roles=2, widths=widths).isfinite().all()


def test_the_weekday_is_hidden_where_it_would_only_name_the_date():
    assert features(history())[..., PATH:].any()
    assert not features(history(), step=WEEK + DAY)[..., PATH:].any()


def test_it_learns_what_two_covariates_do_only_together():
    random = np.random.default_rng(0)
    heat, sun = random.normal(size=(2, 3000))
    sales = heat + sun + 2 * heat * sun + 0.1 * random.normal(size=3000)
    data = pd.DataFrame({"sales": sales, "heat": heat, "sun": sun})
    scores = quick_fit(data, prior=True, known=("heat", "sun"), epochs=1, max_batches=50, batch_size=16).scores
    assert scores.columns["sales"].mse < 0.25 * np.var(2 * heat * sun)


def test_a_short_table_leaves_it_untrained():
    assert not head_of(quick_fit(waves(150), prior=True)).is_trained


@pytest.mark.parametrize(("split", "is_kept"), [("0.7,0.1,0.2", True), ("1,0,0", False)])
def test_training_on_leaves_it_alone_where_validation_may_keep_the_old_weights(split, is_kept):
    first = quick_fit(waves(), prior=True)
    second = fit(first, waves(900), training=Training(epochs=1, max_batches=5, split=split))
    assert head_of(first).is_trained
    assert torch.equal(head_of(first).of_path.weight, head_of(second).of_path.weight) == is_kept
