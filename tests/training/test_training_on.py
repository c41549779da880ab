import copy

import numpy as np
import pandas as pd
import pytest
import torch
from pandas.testing import assert_frame_equal

from inverter import InverterError, Reading, Training, fit, load
from inverter.data.split import Split
from inverter.relations import blamed_names
from tests.quick import LEARNING, PUBLISHED, quick_fit, sawteeth, waves
from tests.storage.released import FIXTURES, LAYERS, plant

STILL = {"epochs": 1, "max_batches": 2, "learning_rate": 1e-12}


def train_on(forecaster, data, **settings):
    return fit(forecaster, data, training=Training(**{"split": PUBLISHED, "accelerator": "cpu"} | STILL | settings))


def offices(rows=1200):
    """Each column has weekends of its own, and two follow a planned offer."""
    data = waves(rows)
    offer = (np.random.default_rng(1).random(4000)[:rows] < 0.2).astype(float)
    weekend = data.index.day_of_week >= 5
    return data.assign(load=data["load"] - 300 * weekend + 90 * offer, heat=data["heat"] + 20 * weekend, offer=offer)


def with_plan(data):
    data = data.copy()
    data.loc[data.index[-6:], [name for name in data if "offer" not in name]] = np.nan
    return data


def effect_of_offer(forecaster, data):
    """On each column, over the steps of one forecast."""
    plans = with_plan(data), with_plan(data)
    for offer, plan in enumerate(plans):
        plan.loc[plan.index[-6:], "offer"] = offer
    return (forecaster.forecast(plans[1]) - forecaster.forecast(plans[0])).mean()


@pytest.fixture(scope="module")
def first():
    fitted = quick_fit(offices(), known="offer", max_batches=20, learning_rate=5e-3)
    network = fitted.fitted.network
    assert all(part.any() for part in (network.identities, network.cycles, network.cycle_path))
    assert network.effects.weights.any()
    return fitted


def test_steps_of_no_size_change_no_result(first):
    again = train_on(first, offices().iloc[:, ::-1].rename(columns=str.upper))
    plan = with_plan(offices())
    assert_frame_equal(again.forecast(plan, level=90), first.forecast(plan, level=90), rtol=1e-6)
    assert_frame_equal(again.detect(offices()), first.detect(offices()), rtol=1e-5)
    assert again.scores.mse == pytest.approx(first.scores.mse, rel=1e-6)


@pytest.mark.parametrize("case", LAYERS)
def test_a_file_of_format_1_trains_on_and_keeps_its_forecast(case):
    old, data = load(FIXTURES / f"format-1-{case}.safetensors", LAYERS[case]), plant()
    # Any epoch tries the table's order, which changes what a layer that uses order computes. test_order.py has that.
    again = train_on(old, data, epochs=0 if case in ("neighbours", "fourier") else 1)
    assert again.fitted.span == old.fitted.span
    data.loc[data.index[-6:], ["steam", "load"]] = np.nan
    assert_frame_equal(again.forecast(data, level=90), old.forecast(data, level=90), rtol=1e-4)


def test_the_first_forecaster_is_left_as_it_was(first):
    weights, before = copy.deepcopy(first.fitted.network.state_dict()), first.forecast(with_plan(offices()), level=90)
    train_on(first, offices(1500).assign(more=1.5), learning_rate=1e-2)
    torch.testing.assert_close(first.fitted.network.state_dict(), weights, atol=0, rtol=0)
    assert_frame_equal(first.forecast(with_plan(offices()), level=90), before)


def test_training_on_goes_on_learning():
    brief = quick_fit(sawteeth(), **LEARNING | {"epochs": 1, "max_batches": 10})
    assert train_on(brief, sawteeth(), **LEARNING).scores.mse < 0.7 * brief.scores.mse


def test_training_on_never_keeps_weights_that_are_worse(first, caplog):
    again = train_on(first, offices(), learning_rate=10.0, epochs=2)
    assert again.scores.mse == pytest.approx(first.scores.mse, rel=1e-6)
    assert "the weights stay as they were" in caplog.text


def test_a_new_column_gets_all_that_the_others_have(first, tmp_path, caplog):
    data = offices(1500)
    data.insert(0, "annex", 2e4 + 7 * data["load"] + np.random.default_rng(2).normal(size=1500))
    train_on(first, data, learning_rate=1e-3, max_batches=20).save(tmp_path / "model")
    again = load(tmp_path / "model")
    schema, network = again.fitted.schema, again.fitted.network
    assert schema.names == ("load", "heat", "drift", "offer", "annex")
    np.testing.assert_array_equal(schema.scale[:4], first.fitted.schema.scale)
    assert network.identities[5].any() and network.has_cycle[5]
    assert effect_of_offer(again, data)["annex"] == pytest.approx(7 * 90, rel=0.1)

    caplog.clear()
    errors = again.evaluate(data).columns
    assert errors["annex"].mae == pytest.approx(7 * errors["load"].mae, rel=0.2)
    data.iloc[1400:1420, 0] += 3000
    assert blamed_names(again.detect(data)["blame"].iloc[1405])[0] == "annex"
    assert "annex" not in caplog.text


def test_a_column_that_is_absent_keeps_all_that_was_learned(first):
    again, plan = train_on(first, offices().drop(columns="heat")), with_plan(offices())
    before, after = first.forecast(plan, level=90), again.forecast(plan, level=90)
    assert_frame_equal(after[["heat"]], before[["heat"]], rtol=1e-6)
    assert (after["heat-hi-90"] - after["heat"]).mean() == pytest.approx(
        (before["heat-hi-90"] - before["heat"]).mean(), rel=1e-3
    )
    assert_frame_equal(again.detect(offices()), first.detect(offices()), rtol=1e-5)


def test_alarms_that_must_drop_a_column_to_take_a_new_one_say_so(first, caplog):
    again = train_on(first, offices().rename(columns={"heat": "warmth"}))
    assert "no longer cover 'heat'" in caplog.text
    assert again.detect(offices().rename(columns={"heat": "warmth"}))["blame"].str.contains("warmth").any()


def test_without_a_validation_part_the_intervals_and_alarms_stay(first):
    data = offices(1500).assign(annex=waves(1500, seed=3)["heat"])
    again = train_on(first, data, split="1,0,0")
    assert again.scores is None
    assert_frame_equal(again.forecast(with_plan(offices()), level=90), first.forecast(with_plan(offices()), level=90))
    assert_frame_equal(again.detect(offices()), first.detect(offices()), rtol=1e-5)
    assert again.forecast(with_plan(data), level=90).notna().all(axis=None)
    assert not again.detect(data)["blame"].str.contains("annex").any()


def test_a_new_series_of_a_long_table_gets_its_target_and_its_covariate():
    def long(*stores):
        return pd.concat([offices()[["load", "offer"]].assign(store=store) for store in stores])

    earlier = quick_fit(long("north", "south"), target="load", known="offer")
    again = train_on(earlier, long("north", "south", "east"))
    assert again.fitted.schema.known == ("north offer", "south offer", "east offer")
    assert list(again.scores.columns) == ["north load", "south load", "east load"]
    assert again.scores.mse == pytest.approx(earlier.scores.mse, rel=0.1)


def test_a_covariate_and_a_column_that_start_to_move_get_an_effect_and_a_scale():
    quiet = waves(600).assign(offer=0.0, late=np.nan)
    data = offices(2000).assign(late=1e6 * waves(2000, seed=4)["heat"])[600:]
    again = train_on(quick_fit(quiet, known="offer"), data)
    schema = again.fitted.schema
    assert schema.scale[schema.names.index("late")] == pytest.approx(data["late"].std(), rel=0.05)
    assert effect_of_offer(again, data)["load"] == pytest.approx(90, rel=0.1)


@pytest.mark.parametrize("dated", [True, False])
def test_rows_that_were_learned_from_neither_validate_nor_test(dated, caplog):
    data = waves(800) if dated else waves(800).to_numpy()
    again = train_on(quick_fit(data[:600], split="1,0,0"), data)
    assert again.fitted.span.split == Split(740, 20, 40)
    assert again.scores == again.evaluate(data)
    assert again.scores.windows == 40 - 5
    assert "The first 600 rows are no later than" in caplog.text
    assert ("taken to be that of the last fit" in caplog.text) == (not dated)


@pytest.mark.parametrize("seed", range(3))
def test_a_few_new_rows_do_not_spoil_the_intervals(seed, tmp_path):
    data = waves(2000, seed)
    quick_fit(data[:1000], split="0.8,0.2,0", epochs=0).save(tmp_path / "model")
    earlier = load(tmp_path / "model")
    again = train_on(earlier, data[:1070], epochs=0)
    assert again.fitted.span.split.validation == 7
    before, after = (each.evaluate(data, split="1070,0,930").coverage for each in (earlier, again))
    assert after == pytest.approx(before, abs=1)


def test_many_new_rows_replace_the_intervals(forecaster):
    noisier = waves(4000)[600:] + np.random.default_rng(1).normal(scale=[50, 5, 0], size=(3400, 3))
    assert forecaster.evaluate(noisier).coverage < 70
    assert train_on(forecaster, noisier, epochs=0).scores.coverage == pytest.approx(90, abs=3)


def test_a_few_new_rows_do_not_replace_the_alarms(forecaster, caplog):
    again = train_on(forecaster, waves(720)[600:], epochs=0)
    assert_frame_equal(again.detect(waves()), forecaster.detect(waves()))
    assert "The alarms stay" in caplog.text


def test_an_older_table_does_not_make_the_model_forget_which_rows_it_knows(forecaster):
    again = train_on(forecaster, waves()[:300])
    assert (again.fitted.span.split, again.scores) == (Split(300, 0, 0), None)
    assert again.evaluate(waves()).windows == forecaster.scores.windows


def test_other_columns_over_the_same_times_are_new_rows():
    again = train_on(quick_fit(waves(), split="1,0,0"), waves(seed=1).add_prefix("other "))
    assert again.fitted.span.split == Split(420, 60, 120)


def test_how_to_read_the_data_carries_over():
    data = waves()
    data.iloc[[50, -3], 1] = -200
    again = train_on(train_on(quick_fit(data, reading=Reading(missing="-200")), data), data)
    assert again.fitted.reading.missing == ("-200",)
    assert again.forecast(data)["heat"].min() > 5


@pytest.mark.parametrize(
    ("data", "message"),
    [(offices()[::2], "step"), (offices().reset_index(drop=True), "no times"), (waves(), "known covariate 'offer'")],
    ids=["other step", "no times", "no covariate"],
)
def test_data_that_the_model_cannot_train_on_is_refused(first, data, message):
    with pytest.raises(InverterError, match=message):
        train_on(first, data)


def test_a_trained_bare_model_keeps_its_weights_and_is_told_what_it_lacks(forecaster, caplog):
    again = train_on(forecaster.model, waves())
    torch.testing.assert_close(again.model.state_dict(), forecaster.model.state_dict())
    torch.testing.assert_close(again.fitted.network.cycle_path, forecaster.fitted.network.cycle_path, atol=0.02, rtol=0)
    assert again.scores.mse < 1.1 * forecaster.scores.mse
    assert "pass that instead" in caplog.text
