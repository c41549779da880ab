import copy
import random
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from einops import rearrange
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from inverter import InverterError, invert
from inverter.adapt import make_blueprint
from inverter.adapt.guards import guarded_layers
from tests.adapt.layers import Plain
from tests.properties import DIM, HEADS, HORIZON, LOOKBACK, assert_same, check_all, history, small_model

sdpa = F.scaled_dot_product_attention
wrap = partial(invert, lookback=LOOKBACK, horizon=HORIZON)


def on_heads_last(q, k, v):
    return sdpa(q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2))


@pytest.mark.parametrize("heads", [1, HEADS])
@pytest.mark.parametrize(
    "kernel",
    [
        sdpa,
        on_heads_last,
        lambda q, k, v: on_heads_last(q, k, v).transpose(1, 2),
        lambda q, k, v: rearrange(sdpa(q, k, v), "batch head token size -> batch token (head size)"),
        lambda q, k, v: torch.bmm((torch.bmm(q, k.mT) / q.shape[-1] ** 0.5).softmax(-1), v),
        lambda q, k, v, mask, *, bias: (sdpa(q, k, v), None),
        lambda *inputs: sdpa(*inputs),
    ],
)
def test_softmax_attention_in_any_layout_is_the_built_in(kernel, heads):
    model, built_in, x = small_model(kernel, heads=heads), small_model("full", heads=heads), history(HEADS, HEADS)
    model.load_state_dict(dict(zip(model.state_dict(), built_in.state_dict().values(), strict=True)))
    assert_same(model(x), built_in(x), "the kernel ran along the wrong axis")
    assert_same(model.attention_maps(x), built_in.attention_maps(x), "the implied weights are wrong")


class TokensFirst(Plain):
    def forward(self, x):
        return {"output": super().forward(x.transpose(0, 1)).transpose(0, 1)}


class PassesOn(nn.MultiheadAttention):
    def forward(self, *args, **kwargs):
        return super().forward(*args, **kwargs)


class Transposing(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = nn.MultiheadAttention(DIM, HEADS)

    def forward(self, x, mask):
        return self.inner(*[x.transpose(0, 1)] * 3, attn_mask=mask)[0].transpose(0, 1)


@pytest.mark.parametrize(
    ("build", "by_hand"),
    [
        (lambda: nn.MultiheadAttention(DIM, HEADS), lambda m, x: m(*[x.transpose(0, 1)] * 3)[0].transpose(0, 1)),
        (lambda: PassesOn(DIM, HEADS, batch_first=True), lambda m, x: m(x, x, x)[0]),
        (TokensFirst, Plain.forward),
        (Transposing, lambda m, x: m(x, None)),
        (lambda: nn.Conv1d(DIM, DIM, 3, padding=1), lambda m, x: m(x.mT).mT),
    ],
)
def test_a_module_keeps_its_weights_and_runs_along_the_right_axis(build, by_hand):
    layer, tokens = build(), torch.randn(HEADS, HEADS, DIM)
    for guarded in guarded_layers(wrap(layer).eval()):
        assert_same(guarded(tokens), by_hand(layer, tokens), "not the caller's layer")


def test_the_callers_module_and_random_state_are_left_alone():
    def factory():
        return Plain(after=lambda y: y * (1 + np.random.random() + random.random()))

    layer = Plain(after=nn.BatchNorm1d(13))
    before = copy.deepcopy(layer.state_dict()), torch.get_rng_state()
    random.seed(1), np.random.seed(1)
    wrap(factory)
    model = wrap(layer)
    torch.testing.assert_close((layer.state_dict(), torch.get_rng_state()), before, rtol=0, atol=0)
    assert (random.random(), np.random.random()) == (random.Random(1).random(), np.random.RandomState(1).random())
    model(history(2, 13)).sum().backward()
    assert layer.training
    assert all(weight.grad is None for weight in layer.parameters())


def test_blocks_share_no_weights():
    def numpy_initialised():
        layer = Plain()
        layer.out.weight.data = torch.tensor(np.random.normal(size=(DIM, DIM)), dtype=torch.float32)
        return layer

    one = Plain()
    for attention, start_equal in [(one, True), (lambda: one, True), (Plain, False), (numpy_initialised, False)]:
        first, second = (layer.bare.layer.out.weight for layer in guarded_layers(wrap(attention)))
        assert len({first.data_ptr(), second.data_ptr(), one.out.weight.data_ptr()}) == 3
        assert torch.equal(first, second) == start_equal


@pytest.mark.parametrize(
    ("factory", "given", "expected"),
    [
        (nn.MultiheadAttention, {"dim": 24, "heads": 3}, (24, 3)),
        (partial(nn.MultiheadAttention, num_heads=2), {"dim": 24}, (24, 2)),
        (lambda d_model=20, nhead=5: nn.MultiheadAttention(d_model, nhead), {}, (20, 5)),
        (lambda *, dim=20, heads=5: nn.MultiheadAttention(dim, heads), {"heads": 2}, (20, 2)),
        (lambda size: nn.MultiheadAttention(size, 2), {"dim": 6}, (6, 2)),
        (lambda: nn.MultiheadAttention(10, 2), {}, (10, 2)),
        (lambda dim=-1: nn.MultiheadAttention(10 * -dim, 2), {}, (10, 2)),
        (lambda heads, head_dim: nn.MultiheadAttention(heads * head_dim, heads), {"dim": 12, "heads": 3}, (12, 3)),
    ],
)
def test_a_factory_gets_the_sizes_that_it_asks_for(factory, given, expected):
    model = wrap(factory, **given)
    again = make_blueprint(factory, model.architecture.dim, model.architecture.heads).build()  # as a model file does
    for layer in (guarded_layers(each)[0].bare.layer for each in (model, again)):
        assert (layer.embed_dim, layer.num_heads) == expected


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_the_model_takes_the_layers_dtype(dtype):
    model = wrap(nn.MultiheadAttention(DIM, HEADS, dtype=dtype))
    assert {weight.dtype for weight in model.parameters()} == {dtype}
    assert model(history(2, 5)).isfinite().all()


def test_lazy_parameters_get_their_shapes_in_the_copy():
    layer = Plain(before=nn.LazyLinear(DIM))
    check_all(small_model(layer), history(2, 5))
    assert not any(map(nn.parameter.is_lazy, small_model(layer).parameters()))
    assert nn.parameter.is_lazy(layer.before.weight)


def test_a_layer_built_for_one_count_is_found():
    class Mixing(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm, self.across = nn.LayerNorm(DIM), nn.Linear(21, 21)

        def forward(self, x):
            return self.across(self.norm(x).mT).mT

    check_all(small_model(Mixing(), dim=None), history(2, 21))


def test_a_layer_that_keeps_an_activation_can_still_be_copied():
    class Remembering(Plain):
        def forward(self, x):
            self.last = super().forward(x)
            return self.last

    layer, x = Remembering(), history(2, 5)
    layer(torch.randn(1, 3, DIM))
    model = small_model(layer)
    assert torch.equal(model(x), copy.deepcopy(model)(x))


@pytest.mark.parametrize("batch_first", [False, True])
def test_multihead_attention_builds_no_square_matrix(batch_first):
    class Recording(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            operations.append(str(operation))
            return operation(*args, **kwargs or {})

    operations = []
    model, x = small_model(nn.MultiheadAttention(DIM, HEADS, batch_first=batch_first)), history(1, 9)
    model(x)
    with torch.no_grad(), Recording():
        model(x)
    assert any("flash_attention" in operation for operation in operations)
    assert not any("softmax" in operation or "native_multi_head" in operation for operation in operations)


HIDDEN = nn.Linear(DIM // HEADS, DIM // HEADS)


@pytest.mark.parametrize(
    ("attention", "options", "message"),
    [
        (Plain(), {"dim": 32}, "Plain has width 16, got dim=32"),
        (sdpa, {"dim": 30}, "multiple of heads"),
        (nn.Sequential(nn.Linear(DIM, 32), nn.GELU(), nn.Linear(32, DIM)), {"dim": None}, "mixes no tokens"),
        (nn.Identity(), {}, "mixes no tokens"),
        (nn.Linear(DIM, 3), {}, r"(?s)Tried:.*returned the shape"),
        (lambda dim, length: Plain(dim), {}, r"factory call <lambda>\(dim=16\) failed.*length"),
        (lambda: 3, {}, "returned int"),
        (lambda q, k, v: HIDDEN(sdpa(q, k, v)), {}, "neither trained nor saved"),
        (nn.MultiheadAttention(DIM, HEADS, device="meta"), {}, "meta device"),
        (3, {}, "a module, a factory or a kernel, got 3"),
    ],
)
def test_what_cannot_be_used_is_refused_with_the_cause(attention, options, message):
    with pytest.raises(InverterError, match=message):
        small_model(attention, **options)


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_layer_that_runs_only_on_cuda_puts_the_model_there(device):
    layer = Plain(before=lambda x: x + 0 * torch.rand(x.shape, device="cuda")).to(device)
    model, x = small_model(layer), history(2, 5).cuda()
    assert {weight.device.type for weight in model.parameters()} == {"cuda"}
    state = torch.cuda.get_rng_state()
    assert torch.equal(model(x), model(x))
    assert torch.equal(torch.cuda.get_rng_state(), state)
