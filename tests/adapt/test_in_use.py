import pandas as pd
import pytest
import torch
from torch import nn

from bench import layers, thuml_style
from inverter import InverterError, load
from inverter.adapt.guards import GuardedLayer
from inverter.testing import assert_attention
from tests.adapt.layers import Masked, Plain, TokenBatchNorm, from_zoo, package, with_positions
from tests.manual import ROOT, blocks
from tests.properties import assert_same, check_all, history, small_model
from tests.quick import quick_fit, waves


@pytest.mark.parametrize("attention", [thuml_style.SampledAttention, lambda: Plain(before=with_positions)])
def test_a_guarded_layer_fits_saves_and_loads(attention, tmp_path):
    data = waves()
    forecaster = quick_fit(data, attention, precision="bf16")
    forecaster.save(tmp_path / "model")
    turned = load(tmp_path / "model", attention).forecast(data[data.columns[::-1]])
    pd.testing.assert_frame_equal(turned[data.columns], forecaster.forecast(data))


def test_fit_keeps_the_running_statistics_of_batch_norm():
    model = quick_fit(waves(), Plain(after=TokenBatchNorm(16))).model
    (norm,) = (part for part in model.modules() if isinstance(part, TokenBatchNorm))
    assert norm.running_mean.any()


def test_a_layer_with_complex_weights_trains():
    class Spectral(nn.Module):
        def __init__(self, dim):
            super().__init__()
            self.gain = nn.Parameter(torch.ones(dim, dtype=torch.cfloat))

        def forward(self, x):
            return (torch.fft.fft(x, dim=1) * self.gain).real

    (layer,) = (part for part in quick_fit(waves(), Spectral).model.modules() if isinstance(part, Spectral))
    assert layer.gain.imag.any()


def test_the_manuals_call_for_llama_needs_no_guard():
    package("transformers")
    (block,) = (code for code in blocks(ROOT / "docs" / "layers.md", "python") if "Llama" in code)
    names = {"torch": torch, "invert": layers.invert}
    exec(block, names)
    layer, call = names["LlamaAttention"](names["config"], layer_idx=0), names["without_rotation"]
    assert_attention(layer, call=call, counts=[3, 40], strict=True)
    check_all(small_model(layer, call=call, dim=None), history(2, 5))


@pytest.mark.parametrize("name", layers.BY_HAND)
def test_the_cost_benchmark_compares_with_the_same_function(name):
    model, x = small_model(from_zoo(name)), history(2, 6)
    twin = layers.unwrapped(model, layers.BY_HAND[name])
    assert not any(isinstance(part, GuardedLayer) for part in twin.modules())
    assert_same(twin(x), model(x), "calling by hand gives another forecast")


def test_a_compiled_model_examines_its_layer_at_each_new_count():
    model = small_model(lambda: Masked(torch.ge, above=20), depth=1)
    compiled = torch.compile(model, backend="eager")
    assert compiled(history(2, 6)).isfinite().all()
    with pytest.raises(InverterError, match="causal at 30"):
        compiled(history(2, 30))


def test_a_wrapped_layer_compiles_to_one_graph_once_the_count_is_known():
    model, x = small_model(nn.MultiheadAttention, depth=1), history(2, 6, ties=True)
    expected = model(x)
    assert_same(torch.compile(model, backend="eager", fullgraph=True)(x), expected, "compiling changed the forecast")
