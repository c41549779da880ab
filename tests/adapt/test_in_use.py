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


class Biased(Plain):
    """A learned bias for the tokens before and for those after, and a learned gate on all mixing."""

    def __init__(self, dim):
        super().__init__(dim)
        self.sides, self.gate = nn.Parameter(torch.zeros(3)), nn.Parameter(torch.zeros(1))

    def mask(self, count):
        position = torch.arange(count)
        return self.sides[(position - position[:, None]).sign()]

    def forward(self, x):
        return self.gate.sigmoid() * super().forward(x)


@pytest.mark.parametrize(("weight", "learned"), [("sides", [0, -30, 0]), ("sides", [0, 0, -30]), ("gate", [-200])])
def test_what_a_layer_has_learned_never_gets_it_refused(weight, learned, tmp_path):
    data = waves().assign(more=lambda frame: frame["load"] ** 2, most=lambda frame: frame["heat"] ** 2)
    forecaster = quick_fit(data, Biased)
    (layer,) = (part for part in forecaster.model.modules() if isinstance(part, Biased))
    getattr(layer, weight).data = torch.tensor(learned, dtype=torch.float32)
    forecaster.save(tmp_path / "model")
    wider = data.assign(extra=-data["load"])
    pd.testing.assert_frame_equal(load(tmp_path / "model", Biased).forecast(wider), forecaster.forecast(wider))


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


@pytest.mark.slow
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
