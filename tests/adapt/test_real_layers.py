import copy

import pytest
import torch
from hypothesis import example, given, settings
from safetensors.torch import load_model, save_model

from bench import thuml_style
from bench.layer_zoo import ZOO
from inverter import InverterError, invert
from inverter.adapt.guards import guarded_layers
from tests.adapt.layers import from_zoo, package
from tests.properties import DIM, HEADS, HORIZON, LOOKBACK, assert_same, check_all, histories, history, small_model

# Rotary positions want 32 features a head.
SIZES = {"x-transformers Encoder, rotary": {"dim": 64, "heads": 2}}


def zoo_model(name, **options):
    return small_model(from_zoo(name), **SIZES.get(name, {}), **options)


def test_the_zoo_has_fifteen_real_layers():
    assert sum(not name.startswith("THUML") for name in ZOO) >= 15


@pytest.mark.parametrize("name", ZOO)
def test_every_promise_holds(name):
    model = zoo_model(name)

    @settings(max_examples=3)
    @given(histories([2, HEADS, 70]))
    @example(history(2, 1))
    @example(history(HEADS, HEADS))
    @example(history(2, 70, ties=True, gaps=True))
    def holds(x):
        check_all(model, x)

    holds()


@pytest.mark.parametrize("name", [name for name in ZOO if name.endswith(("AutoformerAttention", "LSHSelfAttention"))])
def test_every_promise_holds_with_patches(name):
    check_all(zoo_model(name, patch=5, depth=1), history(2, 20, ties=True, gaps=True))


@pytest.mark.parametrize("name", ZOO)
def test_it_trains_copies_saves_and_gives_maps(name, tmp_path):
    model, x = copy.deepcopy(zoo_model(name, depth=1)).train(), history(2, 18, ties=True)
    (layer,) = guarded_layers(model)
    before = [weight.clone() for weight in layer.parameters()]
    model(x).square().mean().backward()
    torch.optim.SGD(model.parameters(), lr=0.01).step()
    assert not all(map(torch.equal, before, layer.parameters()))

    save_model(copy.deepcopy(model), tmp_path / "weights")
    fresh = invert(
        from_zoo(name), lookback=LOOKBACK, horizon=HORIZON, depth=1, **SIZES.get(name, {"dim": DIM, "heads": HEADS})
    )
    load_model(fresh, tmp_path / "weights")
    forecast = model.eval()(x)
    assert torch.equal(fresh.eval()(x), forecast)

    order, maps = torch.randperm(18), model.attention_maps(x)
    assert maps.min() >= 0
    assert_same(maps.sum(dim=-1), torch.ones(2, 1, 18), "rows don't sum to one")
    assert_same(model.attention_maps(x[..., order]), maps[:, :, order][..., order], "maps depend on the order")
    assert torch.equal(model(x), forecast)


@pytest.mark.parametrize(
    ("name", "added"),
    [
        ("torch MultiheadAttention", (True, True)),
        ("transformers BertSelfAttention", (True, True)),
        ("nystrom-attention NystromAttention", (True, True)),
        ("transformers BertAttention", (False, True)),
        ("transformers BertLayer", (False, False)),
        ("torch TransformerEncoderLayer", (False, False)),
        ("torch TransformerEncoder", (False, False)),
        ("x-transformers Encoder", (False, False)),
        ("transformers BertModel", (False, False)),
        ("transformers ModernBertModel", (False, False)),
        ("transformers T5EncoderModel", (False, False)),
        ("transformers CLIPEncoder", (False, False)),
        ("transformers FNetLayer", (False, False)),
    ],
)
def test_a_block_adds_only_the_residual_and_ffn_that_the_layer_lacks(name, added):
    model = zoo_model(name, depth=1)
    (block,), (layer,) = model.blocks, guarded_layers(model)
    assert (block.across_variates is not layer, block.feedforward is not None) == added


@pytest.mark.parametrize(
    ("module", "build"),
    [
        ("x_transformers", lambda m: m.Attention(DIM, causal=True)),
        ("performer_pytorch", lambda m: m.SelfAttention(DIM, heads=2, dim_head=8, causal=True)),
        ("reformer_pytorch", lambda m: m.LSHSelfAttention(DIM, heads=2, causal=True)),
        (
            "transformers.models.gpt2.modeling_gpt2",
            lambda m: m.GPT2Attention(m.GPT2Config(n_embd=DIM, n_head=2, attn_implementation="sdpa")),
        ),
        ("transformers", lambda m: m.GPT2Model(m.GPT2Config(n_embd=DIM, n_head=2, n_layer=1))),
        ("torch", lambda _: thuml_style.FullAttention()),
        ("torch", lambda _: thuml_style.AttentionLayer(thuml_style.FullAttention(), DIM, HEADS)),
    ],
)
def test_a_causal_layer_is_refused_with_the_remedy(module, build):
    with pytest.raises(InverterError, match=r"is causal.*causal=False"):
        small_model(build(package(module)))


def test_a_count_that_the_layer_cannot_take_is_named():
    linformer = small_model(package("linformer").LinformerSelfAttention(DIM, seq_len=7, k=4, heads=HEADS))
    check_all(linformer, history(2, 7))
    with pytest.raises(InverterError, match="LinformerSelfAttention can't take 8 variates"):
        linformer(history(2, 8))

    lsh = small_model(
        package("reformer_pytorch").LSHSelfAttention(DIM, HEADS, bucket_size=8, n_hashes=2, full_attn_thres=0)
    )
    check_all(lsh, history(2, 32, ties=True))
    with pytest.raises(InverterError, match="LSHSelfAttention can't take 33 variates"):
        lsh(history(2, 33))


def test_a_kernel_bound_to_a_head_size_sets_the_width():
    model = small_model(package("performer_pytorch").FastAttention(dim_heads=6), dim=None)
    assert model.architecture.dim == 6 * HEADS


def test_llama_is_refused_with_what_was_tried():
    llama = package("transformers.models.llama.modeling_llama")
    layer = llama.LlamaAttention(llama.LlamaConfig(hidden_size=DIM, num_attention_heads=2), layer_idx=0)
    with pytest.raises(InverterError, match=r"(?s)LlamaAttention. Tried:.*m\(x.*TypeError.*rotary.*layers.md.*call="):
        small_model(layer)


def test_weights_count_as_returned_only_if_they_are_a_full_map():
    bert = package("transformers.models.bert.modeling_bert")
    config = bert.BertConfig(hidden_size=DIM, num_attention_heads=HEADS, attn_implementation="eager")
    assert small_model(bert.BertSelfAttention(config)).map_kind == "returned"
    assert zoo_model("transformers InformerProbSparseAttention").map_kind == "influence"
    assert zoo_model("transformers AutoformerAttention").map_kind == "influence"
