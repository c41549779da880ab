import json
import os
import shutil
from dataclasses import fields, replace
from functools import reduce
from operator import getitem
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import nn

from inverter import InverterError, Reading, Training, __version__, fit, invert, load
from inverter.adapt.blueprint import NAMES
from inverter.model import Architecture
from inverter.storage import model_file
from inverter.storage.keys import ARCHITECTURE, READING, TRAINING
from inverter.storage.migrations import FORMAT_VERSION
from inverter.storage.model_file import checksum
from tests.quick import quick_fit, waves
from tests.storage.released import FIXTURES


@pytest.fixture
def saved(forecaster, tmp_path):
    forecaster.save(tmp_path / "model.safetensors")
    return tmp_path / "model.safetensors"


def rewrite(path, key, value):
    """Change one entry of the metadata, such as "architecture.depth", and keep the checksum right."""
    with safe_open(path, "pt") as file:
        metadata = json.loads(file.metadata()["inverter"])
    *parents, last = key.split(".")
    reduce(getitem, parents, metadata)[last] = value
    text, tensors = json.dumps(metadata), {name: tensor.clone() for name, tensor in load_file(path).items()}
    save_file(tensors, path, {"inverter": text, "sha256": checksum(text, tensors)})


def test_the_file_holds_the_release_the_settings_and_the_scores(tmp_path):
    settings = {"split": np.array([400, 100, 100]), "seed": np.int64(3), "target": "load", "learning_rate": 0.01}
    fitted = quick_fit(waves(), reading=Reading(missing=-200), **settings)
    fitted.save(tmp_path / "model")
    loaded = load(tmp_path / "model").fitted
    assert loaded.release == __version__
    assert loaded.training == replace(fitted.fitted.training, split=[400, 100, 100])
    assert (loaded.scores, loaded.history) == (fitted.scores, fitted.fitted.history)
    assert (loaded.span, loaded.reading) == (fitted.fitted.span, fitted.fitted.reading)


@pytest.mark.parametrize(
    ("kind", "saved_keys"), [(Architecture, ARCHITECTURE), (Reading, READING), (Training, TRAINING)]
)
def test_every_setting_has_a_key(kind, saved_keys):
    assert {field.name for field in fields(kind)} == set(saved_keys)


def test_a_zeroed_sector_or_a_flipped_bit_anywhere_is_refused(saved):
    whole = saved.read_bytes()
    zeroed = [whole[:at] + bytes(len(whole[at : at + 512])) + whole[at + 512 :] for at in range(0, len(whole), 512)]
    places = np.random.default_rng(0).integers(len(whole), size=200)
    flipped = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in places]
    for damaged in {*zeroed, *flipped} - {whole}:
        saved.write_bytes(damaged)
        with pytest.raises(InverterError, match=r"not an inverter model|Upgrade"):
            load(saved)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(
    "size", ["depth", "dim", "heads", "ff_dim", "lookback", "horizon", "patch", "slots", "seasonal_period"]
)
def test_a_size_that_the_tensors_do_not_bear_out_is_refused_before_anything_is_built(
    version, size, tmp_path, monkeypatch
):
    path = Path(shutil.copy(FIXTURES / "format-1-calendar.safetensors", tmp_path))
    if version == 2:
        load(path).save(path)
    if size == "slots":
        rewrite(path, *{1: ("calendar", ["day", 86400, 10**7]), 2: ("calendar.slots", 10**7)}[version])
    elif size == "seasonal_period":
        rewrite(path, {1: size, 2: f"baselines.{size}"}[version], 10**7)
    else:
        rewrite(path, f"architecture.{size}", 10**7)
    monkeypatch.setattr(model_file, "make_blueprint", lambda *_, **__: pytest.fail("a model was built"))
    with pytest.raises(InverterError, match="damaged"):
        load(path)


@pytest.mark.parametrize("patch", [None, 7])
@pytest.mark.parametrize("attention", NAMES)
def test_a_saved_model_gives_the_same_results(attention, patch, tmp_path):
    fitted = quick_fit(waves(200), attention, model={"patch": patch}, epochs=1)
    fitted.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    pd.testing.assert_frame_equal(loaded.forecast(waves(), level=90), fitted.forecast(waves(), level=90))
    assert loaded.evaluate(waves(200)) == fitted.scores


def test_a_file_saved_under_fast_arithmetic_opens_without_it(tmp_path):
    forecaster = quick_fit(waves(), model={"dim": 64}, epochs=1)
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.autocast("cpu", torch.bfloat16):
            forecaster.save(tmp_path / "model")
    finally:
        torch.set_float32_matmul_precision("highest")
    pd.testing.assert_frame_equal(load(tmp_path / "model").forecast(waves()), forecaster.forecast(waves()))


def test_an_attention_that_computes_the_same_may_stand_in(forecaster, saved):
    pd.testing.assert_frame_equal(load(saved, "naive").forecast(waves()), forecaster.forecast(waves()))
    for other in ("flow", "latent", "probsparse"):
        with pytest.raises(InverterError, match=r"computes something else.*leave attention out"):
            load(saved, other)


def test_a_third_party_layer_comes_from_the_caller_and_must_be_the_same(tmp_path):
    path, fitted = tmp_path / "model", quick_fit(waves(), nn.MultiheadAttention(16, 2), model={"heads": None})
    fitted.save(path)
    loaded = load(path, lambda: nn.MultiheadAttention(16, 2))
    pd.testing.assert_frame_equal(loaded.forecast(waves()), fitted.forecast(waves()))
    with pytest.raises(InverterError, match=r"MultiheadAttention.*layer as attention"):
        load(path)
    with pytest.raises(InverterError, match="computes something else"):
        load(path, nn.MultiheadAttention(16, 4))
    with pytest.raises(InverterError, match="doesn't fit"):
        load(path, nn.MultiheadAttention(32, 2))


def test_nothing_named_in_a_file_is_imported(saved, tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("raise SystemExit('imported')")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    for built_in in (True, False):
        rewrite(saved, "attention", {"name": "planted:layer", "built_in": built_in})
        with pytest.raises(InverterError):
            load(saved)


@pytest.mark.parametrize("kept", [0, 5, 300, -1])
def test_a_truncated_file_is_an_error(saved, kept):
    saved.write_bytes(saved.read_bytes()[:kept])
    with pytest.raises(InverterError, match="cut short"):
        load(saved)


def test_foreign_newer_and_absent_files_are_errors(saved, tmp_path):
    save_file({"weight": torch.ones(2)}, tmp_path / "foreign")
    torch.save({}, tmp_path / "pickle")
    rewrite(saved, "format_version", FORMAT_VERSION + 1)
    for name, message in [
        ("foreign", "not an inverter"),
        ("pickle", "not an inverter"),
        (saved, "Upgrade"),
        ("no", "no model"),
    ]:
        with pytest.raises(InverterError, match=message):
            load(tmp_path / name)


def test_a_failed_save_leaves_the_old_file_whole(forecaster, saved, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    saved.write_bytes(b"the old model")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(InverterError, match="No space left"):
        forecaster.save(saved)
    assert saved.read_bytes() == b"the old model"
    assert list(saved.parent.iterdir()) == [saved]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64])
def test_a_model_of_another_dtype_opens_again(dtype, tmp_path):
    fitted = fit(invert(lookback=24, horizon=6, dim=16).to(dtype), waves(), training=Training(epochs=1, max_batches=3))
    fitted.save(tmp_path / "model")
    pd.testing.assert_frame_equal(load(tmp_path / "model").forecast(waves()), fitted.forecast(waves()), rtol=1e-4)
