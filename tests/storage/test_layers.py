"""What a model file must hold of a third-party layer beside its weights."""

import random

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file
from torch import nn

from inverter import InverterError, load
from tests.adapt.layers import FourierModes, Plain, from_zoo
from tests.quick import quick_fit, waves

OWN = np.random.default_rng(0)
ARRAYS = {
    "list from numpy": lambda: list(np.random.permutation(100)[:4]),
    "list from random": lambda: random.sample(range(100), 4),
    "tensor": lambda: torch.rand(4),
    "array from a generator of its own": lambda: OWN.random(4),
}


def saved_and_loaded(path, attention, again, model=None, **loading):
    fitted = quick_fit(waves(200), attention, model={"depth": 2} | (model or {}), epochs=1, max_batches=2)
    fitted.save(path)
    torch.manual_seed(1)  # not the state that it was built in
    loaded = load(path, again, **loading)
    pd.testing.assert_frame_equal(loaded.forecast(waves()), fitted.forecast(waves()))
    return loaded


@pytest.mark.parametrize("name", ARRAYS)
def test_a_module_that_drew_an_array_loads_with_a_new_one(name, tmp_path):
    saved_and_loaded(tmp_path / "model", FourierModes(ARRAYS[name]), FourierModes(ARRAYS[name]))


def test_a_factory_draws_again_whatever_it_drew(tmp_path):
    def factory():
        scale = np.random.random() + random.random() + float(torch.rand(()))
        return Plain(before=lambda x: scale * x)

    saved_and_loaded(tmp_path / "model", factory, factory).save(tmp_path / "copy")
    load(tmp_path / "copy", factory)


def test_what_a_layer_remembers_of_the_data_is_not_saved(tmp_path):
    class Remembering(Plain):
        last = None

        def forward(self, x):
            self.last = x.detach()
            return super().forward(x)

    saved_and_loaded(tmp_path / "model", Remembering, Remembering)
    assert not any("last" in key for key in load_file(tmp_path / "model"))


def test_the_stated_structure_is_saved_and_the_call_must_be_given_again(tmp_path):
    def factory():
        return nn.MultiheadAttention(16, 2, batch_first=True)

    def call(layer, x):
        return x + layer(x, x, 2 * x)[0]

    path = tmp_path / "model"
    loaded = saved_and_loaded(path, factory, factory, {"call": call, "residual": False, "feedforward": True}, call=call)
    assert (loaded.model.architecture.residual, loaded.model.architecture.feedforward) == (False, True)
    for attention in (None, factory):
        with pytest.raises(InverterError, match=r"same function to load\(call="):
            load(path, attention)
    with pytest.raises(InverterError, match=r"computes something else.*same call"):
        load(path, factory, call=lambda layer, x: x + layer(x, x, x)[0])


def test_an_encoder_with_tied_words_loads_again(tmp_path):
    make = from_zoo("transformers T5EncoderModel")
    saved_and_loaded(tmp_path / "model", make(16, 2), make(16, 2))
    assert (tmp_path / "model").stat().st_size < 100_000  # one table of its words has 2 MB
