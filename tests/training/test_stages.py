import copy

import numpy as np
import pytest
import torch
from pandas.testing import assert_frame_equal

from inverter import Forecaster, InverterError, Training, fit, invert, load
from inverter.data import read_table
from inverter.data.split import Split
from inverter.training import calibrate, initialise, prepare, score, train
from tests.quick import QUICK, quick_fit, waves


def prepared():
    torch.manual_seed(0)
    model = invert(lookback=24, horizon=6, dim=16, heads=2, depth=1)
    return prepare(model, read_table(waves()), Training(**QUICK))


def test_the_stages_in_turn_are_fit_and_none_changes_the_record_that_it_gets(forecaster):
    fitted, windows = prepared()
    for stage in (initialise, train, calibrate, score):
        before, weights = fitted, copy.deepcopy(fitted.network.state_dict())
        fitted = stage(fitted, windows)
        torch.testing.assert_close(before.network.state_dict(), weights, atol=0, rtol=0)
    assert fitted.scores == forecaster.scores
    assert_frame_equal(Forecaster(fitted).forecast(waves(), level=90), forecaster.forecast(waves(), level=90))


def test_a_stage_can_be_left_out_or_run_again():
    fitted, windows = prepared()
    linear = score(initialise(fitted, windows), windows)
    assert (linear.scores.coverage, linear.detector, linear.history) == (None, None, ())
    trained = train(linear, windows)
    assert trained.scores is None  # they were those of other weights
    assert score(trained, windows).scores.mse != linear.scores.mse


def test_a_record_that_was_only_prepared_goes_to_no_later_stage_and_is_not_saved(tmp_path):
    fitted, windows = prepared()
    for stage in (train, calibrate, score):
        with pytest.raises(InverterError, match="initialise"):
            stage(fitted, windows)
    with pytest.raises(InverterError, match="initialise"):
        Forecaster(fitted).save(tmp_path / "model")


@pytest.mark.parametrize("stage", [initialise, train, calibrate, score])
def test_a_stage_refuses_what_was_not_prepared_together(stage, forecaster):
    _, turned = prepare(forecaster.model, waves().iloc[:, ::-1], Training())
    for other in (turned, forecaster.match(waves()[200:]), waves()):
        with pytest.raises(InverterError, match="windows that prepare gave"):
            stage(forecaster.fitted, other)
    with pytest.raises(InverterError, match="got Forecaster"):
        stage(forecaster, forecaster.match(waves()))
    with pytest.raises(InverterError, match="got Forecaster"):
        prepare(forecaster, waves(), Training())


def test_the_linear_model_neither_beats_nor_loses_to_itself():
    scores = quick_fit(waves(), epochs=0, calendar=False).scores
    assert (scores.beaten_by, scores.verdict) == ([], "The model does no better than a baseline on MSE.")


@pytest.mark.parametrize(
    ("spec", "split"),
    [("1,0,0", (601, 0, 0)), ("0.9,0.1,0", (540, 61, 0)), ("0.8,0,0.2", (481, 0, 120)), ("500,0,0", (500, 0, 0))],
)
def test_the_validation_and_test_parts_may_be_empty(spec, split, tmp_path):
    data = waves(601)
    quick_fit(data, split=spec).save(tmp_path / "model")
    forecaster, split = load(tmp_path / "model"), Split(*split)
    assert forecaster.fitted.span.split == split
    assert forecaster.model.head.weight.any()
    np.testing.assert_allclose(forecaster.forecast(data)["load"], waves(607)["load"][-6:], atol=40)
    assert (forecaster.scores is None) == (not split.test)
    assert forecaster.evaluate(waves(700)).windows == 700 - split.learned - 5
    for calibrated in (lambda: forecaster.forecast(data, level=90), lambda: forecaster.detect(data)[32:]):
        if split.validation:
            assert calibrated().notna().all(axis=None)
        else:
            with pytest.raises(InverterError, match="validation part"):
                calibrated()


@pytest.mark.parametrize("data", [waves(), waves().to_numpy()], ids=["dated", "undated"])
def test_a_model_that_learned_from_every_row_is_not_scored_on_them(data):
    with pytest.raises(InverterError, match="split='0,0,1'"):
        quick_fit(data, split="1,0,0", epochs=0).evaluate(data)


def test_without_a_validation_part_the_last_rows_are_learned_and_noise_gets_no_calendar():
    changed = waves()
    changed.iloc[-20:] *= 2
    usual, other = (quick_fit(data, split="1,0,0", epochs=0, calendar=False) for data in (waves(), changed))
    assert (usual.model.linear_path - other.model.linear_path).abs().max() > 0.01
    noise = waves().apply(lambda column: np.random.default_rng(len(column.name)).normal(size=600))
    assert quick_fit(noise, split="1,0,0", epochs=0).fitted.network.calendar is None


def test_one_window_is_enough_to_fit_on():
    assert quick_fit(waves(30), split="1,0,0").forecast(waves(30)).notna().all(axis=None)


@pytest.mark.parametrize("model", [{}, {"linear_path": False}], ids=str)
def test_no_epochs_give_a_forecaster_that_does_everything_and_holds_no_noise(model, tmp_path):
    forecaster = quick_fit(waves(), model=model, epochs=0)
    assert not forecaster.model.head.weight.any()
    assert forecaster.scores.mse < forecaster.scores.baselines["last"].mse
    assert 80 < forecaster.scores.coverage < 100
    assert forecaster.detect(waves())["anomaly"].mean() < 0.05
    forecaster.save(tmp_path / "model")
    assert load(tmp_path / "model").evaluate(waves()) == forecaster.scores


@pytest.mark.parametrize("linear_path", [True, False])
def test_no_epochs_keep_the_forecast_of_a_model_from_your_own_loop(linear_path):
    model, window = invert(lookback=24, horizon=6, dim=16, linear_path=linear_path), torch.tensor(waves().values[-24:])
    model(torch.randn(4, 24, 3)).square().mean().backward()
    torch.optim.SGD(model.parameters(), lr=0.1).step()
    forecast = fit(model, waves(), training=Training(epochs=0)).forecast(waves())
    np.testing.assert_allclose(forecast, model.eval()(window[None])[0].detach(), rtol=1e-5, atol=1e-5)


def test_a_path_that_cannot_be_written_is_refused_before_any_work(tmp_path):
    with pytest.raises(InverterError, match="folder"):
        fit(invert(lookback=24, horizon=6), "no such data.csv", save_to=tmp_path / "absent" / "model")
