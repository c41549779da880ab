import logging
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from pandas.testing import assert_frame_equal
from torch import nn

from bench.neighbours import convolution, local_attention
from bench.neighbours import neighbours as neighbour_table
from inverter import Forecaster, InverterError, Training, fit, invert, load
from inverter.data import windows as windows_module
from inverter.relations.maps import attention
from inverter.training import sampler
from tests.adapt.layers import Plain, package
from tests.devices.stand_in import standing_in
from tests.quick import LEARNING, PUBLISHED, quick_fit
from tests.storage.released import Neighbours

SHAPE = {"lookback": 16, "horizon": 4}
BRIEF = {"epochs": 1, "max_batches": 2}


def neighbours(columns=12, rows=600):
    return neighbour_table(columns, rows)


class TokenMixer(nn.Linear):
    """An MLP-Mixer's step across tokens, which is built for one count."""

    def __init__(self, count):
        super().__init__(count, count)

    def forward(self, x):
        return super().forward(x.mT).mT


class InEights(Plain):
    """Ignores order, but takes only whole tiles."""

    def forward(self, x):
        return super().forward(x.unflatten(1, (-1, 8)).flatten(1, 2))


@pytest.fixture(scope="module")
def local():
    return quick_fit(neighbours(), convolution, model=SHAPE, **LEARNING)


@pytest.fixture(scope="module")
def mixer():
    return quick_fit(neighbours(rows=200), TokenMixer(12), model=SHAPE, **BRIEF)


@pytest.fixture
def drawn(monkeypatch):
    """The variates of each training step. By default, tables are sampled above 10 columns."""
    draws, batch = [], windows_module.Windows.batch

    def watched(self, origins, *variates):
        draws.extend(list(range(self.variates)) if each is None else each.tolist() for each in variates)
        return batch(self, origins, *variates)

    monkeypatch.setattr(windows_module.Windows, "batch", watched)
    monkeypatch.setattr(sampler, "MAX_VARIATES", 10)
    return draws


def test_a_convolution_learns_from_neighbours_and_loads_again(local, tmp_path):
    assert local.scores.mse < 0.45 < 1 < local.scores.baselines["linear"].mse
    local.save(tmp_path / "model")
    loaded = load(tmp_path / "model", convolution)
    for data in (neighbours(), neighbours().iloc[:, 2:]):
        assert_frame_equal(loaded.forecast(data, level=90), local.forecast(data, level=90))


@pytest.mark.slow
@pytest.mark.parametrize("layer", [convolution, local_attention])
def test_a_local_layer_learns_from_neighbours_with_default_settings(layer, tmp_path):
    package("local_attention")
    data = neighbour_table()
    forecaster = fit(invert(layer, **SHAPE), data, save_to=tmp_path / "model")
    assert forecaster.scores.mse < 0.45
    assert_frame_equal(load(tmp_path / "model", layer).forecast(data), forecaster.forecast(data))


def test_fit_settles_the_order_on_its_own_copy_and_respects_a_chosen_one():
    for order, settled in {"auto": "given", "content": "content"}.items():
        model = invert(convolution, **SHAPE, dim=16, order=order)
        forecaster = fit(model, neighbours(rows=200), training=Training(**BRIEF))
        again = fit(forecaster, neighbours(rows=200), training=Training(**BRIEF))
        assert [each.architecture.order for each in (model, forecaster.model, again.model)] == [order, settled, settled]


@pytest.mark.parametrize("changed", [False, True])
def test_permuting_the_columns_only_permutes_the_results(local, changed):
    data = neighbours(rows=60)
    if changed:
        data = data.drop(columns="c3").assign(new=data["c1"] ** 2, other=-data["c2"])
    turned = data.sample(frac=1, axis=1, random_state=0)
    assert_frame_equal(
        local.forecast(turned, level=90), local.forecast(data, level=90), check_like=True, rtol=0, atol=0
    )
    assert_frame_equal(local.relations(turned).loc[list(data), list(data)], local.relations(data))
    assert_frame_equal(local.relations(turned, top=2).loc[list(data)], local.relations(data, top=2))
    assert_frame_equal(local.detect(turned), local.detect(data))


def test_the_network_puts_the_variates_of_any_batch_in_their_places(local):
    """An exported graph gets them in the caller's order."""
    windows, order = local.match(neighbours()), torch.randperm(12)
    origins, network = torch.tensor([100]), local.fitted.network
    torch.testing.assert_close(network(windows.batch(origins, order)), network(windows.batch(origins))[..., order])


def test_unseen_columns_come_last_with_their_numbers_in_order(local):
    data = neighbours()
    data.insert(0, "s10", 1.5)
    data.insert(5, "s9", 2.5)
    assert local.match(data).names == [*neighbours().columns, "s9", "s10"]
    nameless = local.forecast(neighbours().to_numpy()).to_numpy()
    assert np.corrcoef(nameless.ravel(), local.forecast(neighbours()).to_numpy().ravel())[0, 1] > 0.9


def test_a_long_table_has_its_series_in_the_order_of_their_first_rows():
    wide = neighbours(rows=200).set_axis(pd.date_range("2025-01-01", periods=200, name="time"))
    long = wide.reset_index().melt("time", var_name="sensor")
    forecaster = quick_fit(long, convolution, model=SHAPE, **BRIEF)
    assert forecaster.fitted.schema.names == tuple(wide.columns)
    assert_frame_equal(forecaster.forecast(long[::-1]), forecaster.forecast(long), check_like=True)


@pytest.mark.parametrize("layer", ["local", "mixer"])
@pytest.mark.parametrize("places", [[0], [4, 5, 11]])
def test_an_absent_column_counts_as_an_empty_one(layer, places, request):
    forecaster, data = request.getfixturevalue(layer), neighbours(rows=60)
    absent = data.columns[places]
    emptied = forecaster.forecast(data.assign(**dict.fromkeys(absent, np.nan)))
    assert_frame_equal(forecaster.forecast(data.drop(columns=absent)), emptied.drop(columns=absent))


def test_an_absent_column_does_not_give_its_neighbour_a_false_one(local):
    data = neighbours()
    errors = local.evaluate(data.drop(columns=data.columns[5])).columns
    assert errors[data.columns[6]].mse < 1.3 * data.iloc[-120:, 6].var()
    assert errors[data.columns[7]].mse < 0.45


def test_relations_leave_out_the_places_of_absent_columns(local, monkeypatch):
    monkeypatch.setattr(attention, "ROWS_AT_ONCE", 3)  # so that one piece holds only absent columns
    whole = neighbours(rows=40)
    absent = whole.columns[[1, 3, 4, 5]]
    expected = local.relations(whole.assign(**dict.fromkeys(absent, np.nan))).drop(index=absent, columns=absent)
    found = local.relations(whole.drop(columns=absent))
    assert_frame_equal(found, expected.div(expected.sum(axis=1), axis=0), atol=1e-5)


@pytest.mark.parametrize(("layer", "tokens"), [("full", 2), (Plain, 2), (Neighbours, 3)])
def test_places_are_held_only_for_a_layer_that_uses_order(layer, tokens):
    forecaster = quick_fit(neighbours(columns=3, rows=200), layer, epochs=0)
    assert forecaster.fitted.network.count_tokens(forecaster.match(neighbours(columns=3).iloc[:, 1:])) == tokens


def test_a_covariate_and_a_target_keep_their_places():
    data = neighbours()
    first, known, leader, target = data.columns[[0, 2, 6, 7]]
    data[target] += 0.3 * data[known]  # or the covariate would be left out
    forecaster = quick_fit(data, convolution, model=SHAPE, target=target, known=known, **LEARNING)
    assert forecaster.evaluate(data.drop(columns=first).iloc[:, ::-1]).mse < 0.45
    assert forecaster.evaluate(data.drop(columns=leader)).mse > 0.7


def test_a_layer_for_one_count_refuses_new_columns_by_name(mixer):
    data = neighbours(rows=200)
    renamed = data.rename(columns={"c3": "spare"})
    for ask in (mixer.forecast, mixer.evaluate, mixer.relations):
        with pytest.raises(InverterError, match=r"can't take 13 .* keep their places.* wasn't trained on 'spare'"):
            ask(renamed)
    with pytest.raises(InverterError, match="can't take 13"):
        fit(mixer, data.assign(spare=data["c3"] ** 2), training=Training(**BRIEF))
    assert_frame_equal(mixer.detect(data.assign(spare=1.5)), mixer.detect(data))
    assert mixer.forecast(data.add_prefix("other ")).notna().all(axis=None)


def test_training_on_keeps_the_first_order_and_the_places_of_absent_columns(local):
    data = neighbours(rows=900)
    again = fit(local, data.iloc[:, :1:-1], training=Training(epochs=1, max_batches=20, split="1,0,0"))
    before, after = local.fitted.network.identities, again.fitted.network.identities
    assert torch.equal(after[1:3], before[1:3]) and not torch.equal(after[3], before[3])
    assert again.evaluate(data, split="0,0,1").mse < 0.45


@pytest.mark.parametrize("kind", ["cuda", "mps"])
def test_places_are_held_on_a_gpu_too(local, kind):
    data = neighbours(rows=200).iloc[:, 1:]
    with standing_in(kind):
        again = fit(local, data, training=Training(**BRIEF, learning_rate=1e-12))
        assert again.fitted.network.device.type == kind
        forecast, relations = again.forecast(data), again.relations(data, at=50)
    assert_frame_equal(forecast, local.forecast(data), atol=1e-3)
    assert_frame_equal(relations, local.relations(data, at=50), atol=1e-3)


def test_a_file_of_format_1_moves_to_the_tables_order_once_that_does_better(tmp_path):
    data = neighbours()
    stuck = quick_fit(data, convolution, model=SHAPE | {"order": "content"})
    old = Forecaster(replace(stuck.fitted, training=None))  # as such a file loads, without the settings of its fit
    fit(old, data, training=Training(**BRIEF, learning_rate=10.0, split=PUBLISHED)).save(tmp_path / "model")
    kept = load(tmp_path / "model", convolution)
    assert_frame_equal(kept.forecast(data), old.forecast(data))
    for earlier in (old, kept):
        assert fit(earlier, data, training=Training(**LEARNING)).scores.mse < 0.45 < 1 < stuck.scores.mse


@pytest.mark.parametrize(
    ("layer", "columns", "share", "count", "warning"),
    [
        ("full", 16, None, 10, None),
        (Plain, 16, None, 10, None),
        (convolution, 16, None, 16, None),
        (convolution, 16, 0.5, 8, "other places and neighbours"),
        (lambda: TokenMixer(12), 12, None, 12, None),
        (lambda: TokenMixer(12), 12, 0.5, 12, "can't take a sample of 6"),
        (InEights, 16, None, 16, None),
        (InEights, 16, 0.5, 8, None),
    ],
)
def test_variates_are_sampled_in_order_and_only_where_the_layer_allows(
    layer, columns, share, count, warning, drawn, caplog
):
    quick_fit(neighbours(columns, rows=100), layer, model=SHAPE, variate_share=share, split="1,0,0", **BRIEF)
    assert {len(variates) for variates in drawn} == {count}
    assert all(variates == sorted(variates) for variates in drawn)
    warnings = [record.message for record in caplog.records if record.levelno == logging.WARNING]
    assert [warning in message for message in warnings] == ([True] if warning else [])


def test_a_table_that_is_too_wide_for_the_layer_is_refused_before_training(drawn):
    linformer = package("linformer").LinformerSelfAttention(16, seq_len=14, k=4, heads=2)
    with pytest.raises(InverterError, match="can't take 16 variates"):
        quick_fit(neighbours(columns=16, rows=200), linformer, model=SHAPE, **BRIEF)
    assert not drawn


def test_a_layer_that_runs_out_of_memory_on_the_whole_table_gives_a_message():
    def exhausted(x):
        raise torch.OutOfMemoryError("out of memory")

    with pytest.raises(InverterError, match=r"Training failed after 0 steps .*out of memory"):
        quick_fit(neighbours(columns=300, rows=100), lambda: Plain(before=exhausted, above=299), model=SHAPE, **BRIEF)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["mixer", "linformer", "lsh"])
def test_layers_with_rules_about_the_count_fit_a_wide_table(name, tmp_path):
    layer, columns = {
        "mixer": (lambda: TokenMixer(520), 520),
        "linformer": (lambda: package("linformer").LinformerSelfAttention(16, seq_len=600, k=8, heads=2), 520),
        "lsh": (lambda: package("reformer_pytorch").LSHSelfAttention(16, heads=2, bucket_size=12, n_hashes=1), 528),
    }[name]
    data = neighbours(columns, rows=100)
    quick_fit(data, layer, model=SHAPE, **BRIEF).save(tmp_path / "model")
    assert load(tmp_path / "model", layer).forecast(data.iloc[:, 3:]).notna().all(axis=None)
