import logging

import numpy as np
import pandas as pd
import pytest
import torch

from inverter import InverterError, Training, fit, invert, load
from inverter.data import read_table
from inverter.data.split import choose_split
from inverter.training import prepare
from inverter.training.choices import Outline
from tests.quick import waves

BRIEF = Training(epochs=1, max_batches=2, accelerator="cpu")


def monthly(rows):
    months = np.arange(rows)
    sales = (1000 + 8 * months) * (1 + 0.3 * np.sin(np.pi * months / 6))
    return pd.DataFrame({"sales": sales}, pd.date_range("2020-01-01", periods=rows, freq="MS"))


@pytest.mark.parametrize("horizon", [1, 12, 500])
def test_every_length_has_several_origins_in_each_part(horizon):
    for rows in [*range(8, 200), 1000, 10**6]:
        split = choose_split(rows, 3, horizon)
        assert sum(split) == rows <= 2 * split.train
        for part in split._fields:
            origins = split.origins(part, 96, horizon)
            assert len(origins) >= 2 and 0 < origins[0] in split.rows(part) and origins[-1] in split.rows(part)
        assert len(origins) <= 2048


@pytest.mark.parametrize(("rows", "horizon"), [(8, 12), (9, 1), (24, 12), (60, 100)])
def test_short_data_is_fitted_scored_and_forecast_without_training(rows, horizon, caplog, tmp_path):
    with caplog.at_level(logging.INFO, "inverter"):
        fit("auto", monthly(rows), horizon=horizon, save_to=tmp_path / "model")
    forecaster = load(tmp_path / "model")
    assert "no training, for lack of rows" in caplog.text
    assert np.isfinite(forecaster.scores.mse) and forecaster.scores.windows >= 2
    assert forecaster.evaluate(monthly(rows)) == forecaster.scores
    frame = forecaster.forecast(monthly(rows), level=80)
    assert frame.shape == (horizon, 3)
    assert (frame["sales"] / monthly(rows + horizon)["sales"][rows:]).between(0.6, 1.6).all()


def test_a_model_of_your_own_may_look_back_further_than_the_data():
    assert fit(invert(lookback=96, horizon=24, dim=16), waves(30), training=BRIEF).scores.windows == 7


@pytest.mark.parametrize("empty", [slice(0, 300), slice(270, 345), slice(330, 395)], ids=str)
def test_no_part_falls_into_an_outage(empty):
    data = waves(400)
    data.iloc[empty] = np.nan
    forecaster = fit("auto", data, horizon=6, training=Training(epochs=0))
    assert forecaster.scores.mse < forecaster.scores.baselines["last"].mse
    assert forecaster.forecast(data, level=80).notna().all(axis=None)


def test_no_target_lies_in_a_later_part():
    fitted, windows = prepare(Outline("auto", horizon=12), read_table(monthly(24)), Training())
    for name, cells in {"train": range(9, 0, -1), "validation": range(6, 0, -1), "test": range(6, 0, -1)}.items():
        part = windows.part(fitted.span.split, name)
        assert (~part.batch(torch.tensor(part.origins)).target.isnan()).sum(dim=(1, 2)).tolist() == list(cells)


def test_the_choices_follow_the_step_the_length_and_the_width_and_take_one_line(caplog):
    with caplog.at_level(logging.INFO, "inverter"):
        hourly, _ = prepare(Outline("auto", horizon=24), read_table(waves(3000)), Training())
    (line,) = [message for message in caplog.messages if message.startswith("Chose")]
    assert "full attention; a lookback of 168 (2,048 for the prior); seasons of 24 and 168 steps; up to" in line
    assert (hourly.network.lookback, hourly.context, hourly.seasons) == (168, 2048, (24, 168))
    wide, _ = prepare(Outline("auto", 3), read_table(np.random.default_rng(0).normal(size=(40, 2100))), Training())
    assert (wide.network.model.attention_name, wide.network.lookback, wide.context) == ("latent", 6, 40)


@pytest.mark.parametrize(("lookback", "training"), [(30, Training()), (None, Training(prior=False))])
def test_no_part_sees_more_than_a_given_lookback(lookback, training):
    fitted, _ = prepare(Outline("auto", 6, lookback), read_table(waves()), training)
    assert fitted.context == fitted.network.lookback == (lookback or 168)


def test_the_seed_sets_the_first_weights_of_any_layer_and_the_file_keeps_the_choices(tmp_path):
    def layer():
        return torch.nn.MultiheadAttention(16, 2)

    first = fit(layer, waves(200), horizon=6, training=BRIEF, save_to=tmp_path / "model")
    torch.manual_seed(1)
    assert fit(layer, waves(200), horizon=6, training=BRIEF).scores == first.scores
    loaded = load(tmp_path / "model", layer).fitted
    assert (loaded.seasons, loaded.context, loaded.span) == ((24, 168), 200, first.fitted.span)


@pytest.mark.parametrize(
    ("model", "rows", "sizes", "message"),
    [
        ("auto", 50, {}, "how many steps"),
        ("auto", 50, {"horizon": 0}, "horizon must be"),
        ("auto", 7, {"horizon": 2}, "needs 8 rows"),
        ("flash", 50, {"horizon": 2}, "flash"),
        (waves(9), 50, {"horizon": 2}, "got DataFrame"),
        (invert(lookback=4, horizon=2, dim=8), 50, {"horizon": 3}, "its own lookback of 4 and horizon of 2"),
    ],
)
def test_what_cannot_be_chosen_is_refused(model, rows, sizes, message):
    with pytest.raises(InverterError, match=message):
        fit(model, waves(rows), **sizes)


def test_a_covariates_rhythm_does_not_take_the_place_of_the_week():
    tide = np.sin(2 * np.pi * np.arange(1200) / 100)
    table = read_table(waves(1200)[["load"]].assign(tide=tide, depth=tide**3))
    assert prepare(Outline("auto", 6), table, Training(prior=False))[0].seasons[1] == pytest.approx(100, abs=3)
    assert prepare(Outline("auto", 6), table, Training(prior=False, known=("tide", "depth")))[0].seasons == (24, 168)
