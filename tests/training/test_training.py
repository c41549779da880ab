import copy
import math

import numpy as np
import pandas as pd
import pytest
import torch

from inverter import InverterError, Training, fit, invert
from inverter.training import trainer
from inverter.training.fitted import Validation
from inverter.training.optimiser import Adam, WeightAverage, make_optimiser
from inverter.training.sampler import Sampler
from tests.quick import LEARNING, quick_fit, sawteeth, waves


@pytest.fixture(scope="module")
def learned():
    return quick_fit(sawteeth(), **LEARNING)


def test_the_same_seed_gives_the_same_model_and_another_seed_does_not(forecaster):
    assert quick_fit(waves()).scores == forecaster.scores
    assert quick_fit(waves(), seed=1).scores != forecaster.scores


@pytest.mark.parametrize("share", [None, 0.7])
def test_the_order_of_the_columns_does_not_matter_to_training(share):
    given, turned = (quick_fit(waves().iloc[:, order], variate_share=share) for order in ([0, 1, 2], [1, 2, 0]))
    assert turned.scores.mse == pytest.approx(given.scores.mse, rel=1e-6)
    identities = given.fitted.network.identities[[0, 2, 3, 1]]
    torch.testing.assert_close(turned.fitted.network.identities, identities, atol=1e-4, rtol=0)


def test_test_rows_do_not_reach_the_model(forecaster):
    changed = waves()
    changed.iloc[480:] *= 3
    pd.testing.assert_frame_equal(
        quick_fit(changed).forecast(waves(), level=90), forecaster.forecast(waves(), level=90)
    )


def test_fit_leaves_the_callers_model_data_and_random_state_alone():
    model, data = invert(lookback=24, horizon=6, dim=16), waves()
    weights, state = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    fit(model, data, training=Training(epochs=1, max_batches=2))
    torch.testing.assert_close(model.state_dict(), weights, atol=0, rtol=0)
    assert torch.equal(state, torch.get_rng_state())
    pd.testing.assert_frame_equal(data, waves())


def test_attention_learns_what_a_variate_alone_cannot_know():
    noise = np.random.default_rng(0).normal(size=3006)
    data = pd.DataFrame({"leader": noise[6:], "follower": noise[:-6]})
    budget = {"model": {"dim": 32}, "epochs": 4, "max_batches": 60, "batch_size": 16, "learning_rate": 3e-3}
    full, none = (quick_fit(data, name, **budget).scores.mse for name in ("full", "none"))
    assert full < 0.75 * none


@pytest.fixture
def scripted(monkeypatch):
    """Makes validation give these errors, or raise them, and collects the weights that each one saw."""

    def script(*outcomes):
        heads, remaining = [], list(outcomes)

        def validation(_, network):
            heads.append(network.model.head.weight.clone())
            if isinstance(outcome := remaining.pop(0), BaseException):
                raise outcome
            return Validation(outcome, 1)

        monkeypatch.setattr(trainer.Validator, "__call__", validation)
        return heads

    return script


def test_the_best_epoch_is_kept_and_nan_is_never_best(scripted):
    heads = scripted(math.nan, 2.0, 1.0, math.nan, 3.0)
    kept = quick_fit(waves(), epochs=5).model.head.weight
    assert [torch.equal(kept, head) for head in heads] == [False, False, True, False, False]


def test_three_epochs_without_a_new_best_end_the_run(scripted):
    scripted(3.0, 1.0, 2.0, 1.0, 2.0, 0.0)
    assert len(quick_fit(waves(), epochs=9).fitted.history) == 5


@pytest.mark.parametrize("split", ["0.7,0.1,0.2", "1,0,0"])
def test_a_run_that_is_never_finite_is_an_error(split):
    with pytest.raises(InverterError, match="diverged"):
        quick_fit(waves(), learning_rate=1e30, split=split)


def test_ctrl_c_keeps_the_best_model_so_far(scripted, caplog):
    heads = scripted(1.0, 2.0, KeyboardInterrupt())
    assert torch.equal(quick_fit(waves(), epochs=5).model.head.weight, heads[0])
    assert "Interrupted" in caplog.text


def test_ctrl_c_in_the_first_epoch_keeps_the_steps_taken(scripted):
    scripted(KeyboardInterrupt(), 1.0)
    assert quick_fit(waves()).model.head.weight.any()


@pytest.mark.parametrize(
    "options",
    [
        {"loss": "mse"},
        {"loss": "mae"},
        {"precision": "bf16"},
        {"identities": False},
        {"variate_share": 0.5},
        {"model": {"patch": 7}},
        {"model": {"normalize": False}},
        {"model": {"linear_path": False}},
        {"model": {"dropout": 0.1}},
        {"split": "0.8,0,0.2"},
    ],
    ids=str,
)
def test_each_setting_changes_training_and_still_learns_what_no_linear_model_can(learned, options):
    scores = quick_fit(sawteeth(), **LEARNING | options).scores
    assert scores.mse != learned.scores.mse
    assert scores.mse < 0.7 * scores.baselines["linear"].mse


def test_training_is_what_beats_the_linear_model(learned):
    untrained = quick_fit(sawteeth(), **LEARNING | {"epochs": 0}).scores
    assert untrained.mse == pytest.approx(untrained.baselines["linear"].mse, rel=1e-4)
    assert learned.scores.mse < 0.7 * untrained.mse


def test_each_batch_gets_fresh_variates_and_always_the_target_and_the_known():
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 20)), columns=list("abcdefghijklmnopqrst"))
    data["c"] += data["k"]
    settings = {"variate_share": 0.25, "target": "c", "known": "k"}
    windows = quick_fit(data, **settings).match(data)
    sampler = Sampler(windows, range(24, 200), Training(batch_size=8, **settings), processes=1)
    subsets = [frozenset(draw.variates.tolist()) for draw in sampler.epoch()]
    assert all(len(subset) == 5 and {2, 10} <= subset for subset in subsets)
    assert len(set(subsets)) > 15


def test_windows_are_cut_from_one_array_of_the_datas_size(forecaster):
    windows = forecaster.match(waves())
    assert windows.series.untyped_storage().nbytes() == 3 * (600 + 6) * 8
    batch = windows.batch(torch.tensor([24, 100]))
    assert torch.equal(batch.history[1], windows.series[:, 76:100].T)
    assert torch.equal(batch.target[1], windows.series[:, 100:106].T)


def test_a_calendar_is_used_only_where_it_helps_on_validation():
    data = waves(1200)
    noise = pd.DataFrame(np.random.default_rng(0).normal(size=data.shape), data.index)
    weekend = noise + 3 * (data.index.day_of_week >= 5)[:, None]
    assert quick_fit(noise).fitted.network.calendar is None
    with_calendar = quick_fit(weekend)
    assert with_calendar.fitted.network.calendar.name == "week"
    assert with_calendar.scores.mse < 0.95 * quick_fit(weekend, calendar=False).scores.mse


def test_too_few_rows_names_the_rows_needed_and_found():
    with pytest.raises(InverterError, match=r"need 60 rows.*has 40"):
        quick_fit(waves(40))


def test_an_empty_validation_part_is_named():
    data = waves()
    data.iloc[420:480] = np.nan
    with pytest.raises(InverterError, match="validation part, from 2025-01-18 12:00"):
        quick_fit(data)


@pytest.mark.parametrize(
    "options",
    [{"epochs": -1}, {"seed": -1}, {"batch_size": 1.5}, {"learning_rate": 0}, {"variate_share": 20}, {"loss": "huber"}],
    ids=str,
)
def test_a_wrong_setting_is_quoted(options):
    ((name, value),) = options.items()
    with pytest.raises(InverterError, match=f"{name}.*{value}"):
        Training(**options)


def test_test_rows_do_not_set_the_scale_of_a_column_that_starts_moving_late():
    data = waves()
    data.iloc[:420, 1] = 20
    changed = data.copy()
    changed.iloc[480:, 1] *= 100
    assert quick_fit(changed).fitted.history == quick_fit(data).fitted.history


def test_fit_takes_a_column_number_and_runs_under_no_grad():
    with torch.no_grad():
        assert list(quick_fit(waves().to_numpy(), target=0, known=None).scores.columns) == ["0"]


def test_a_target_that_stands_for_many_columns_is_still_sampled():
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 20)), columns=[f"shop{n} y" for n in range(20)])
    settings = {"variate_share": 0.25, "target": "y"}
    windows = quick_fit(data, **settings).match(data)
    assert len(next(Sampler(windows, range(24, 200), Training(**settings), processes=1).epoch()).variates) == 5


def test_bf16_trains_as_well_as_fp32_on_data_that_is_cleaner_than_bf16():
    hours, noise = np.arange(1500)[:, None], np.random.default_rng(0).normal(size=(1500, 3))
    data = np.sin(2 * np.pi * hours / [17.3, 29.1, 41.7]) + 1e-4 * noise
    fp32, bf16 = (quick_fit(data, precision=name, max_batches=20, epochs=8).scores.mse for name in ("fp32", "bf16"))
    assert bf16 < 1.2 * fp32


def test_the_rate_warms_up_then_decays_and_identities_learn_faster(forecaster):
    optimiser, scheduler = make_optimiser(copy.deepcopy(forecaster.fitted.network), 1.0, steps=200)
    rates = []
    for _ in range(200):
        rates.append(scheduler.get_last_lr())
        optimiser.step()
        scheduler.step()
    shared, identities = np.array(rates).T
    np.testing.assert_allclose(shared[[0, 5, 100, 199]], [1 / 6, 1, 0.5, 0], atol=2e-3)
    np.testing.assert_allclose(identities, 15 * shared)


def test_the_average_leaves_out_the_first_weights_and_then_forgets(forecaster):
    network = copy.deepcopy(forecaster.fitted.network)
    average, found = WeightAverage(network, steps=40), []
    for step, weight in enumerate([2.0, 4.0, 7.0], start=1):
        torch.nn.init.constant_(network.identities, weight)
        average.update(step)
        found.append(average.network().identities.mean().item())
    assert found == [2, 3, 5]


def test_a_step_does_not_ask_after_a_gpu(monkeypatch):
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: torch.device("cuda"))
    monkeypatch.setattr(torch.accelerator, "current_stream", lambda *_: pytest.fail("this starts the GPU"))
    weight = torch.nn.Parameter(torch.ones(2))
    weight.grad = torch.ones(2)
    Adam([weight], learning_rate=0.5).step()
    assert weight.tolist() == pytest.approx([0.5, 0.5])
