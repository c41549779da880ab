import pytest
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from inverter import InverterError, invert
from inverter.adapt.blueprint import NAMES
from inverter.model.standardise import fill_gaps


def small(attention="full", **options):
    return invert(attention, **{"lookback": 12, "horizon": 5, "dim": 16, "heads": 2} | options)


def test_without_the_linear_path_it_is_the_papers_architecture():
    model = small(linear_path=False, ff_dim=24).double().eval()
    x = 3 * torch.randn(2, 12, 7, dtype=torch.float64) + 5
    mean, scale = x.mean(dim=1, keepdim=True), x.std(dim=1, keepdim=True, correction=0)
    tokens = model.tokens.values(((x - mean) / scale).mT)
    for block in model.blocks:
        layer = nn.TransformerEncoderLayer(16, 2, 24, activation="gelu", batch_first=True).double().eval()
        attention, feedforward = block.across_variates, block.feedforward
        layer.self_attn.in_proj_weight, layer.self_attn.in_proj_bias = attention.layer.to_qkv.parameters()
        layer.self_attn.out_proj, layer.norm1 = attention.layer.to_out, attention.norm
        layer.linear1, layer.linear2, layer.norm2 = feedforward.layer[0], feedforward.layer[-1], feedforward.norm
        tokens = layer(tokens)
    torch.testing.assert_close(model(x), model.head(model.norm(tokens)).mT * scale + mean)


@pytest.mark.parametrize("patch", [None, 1, 5, 12])
@pytest.mark.parametrize("attention", NAMES)
def test_any_variate_count_works_and_the_input_gets_gradients_but_no_changes(attention, patch):
    model = small(attention, patch=patch)
    for variates in (1, 40, 3):
        x = torch.randn(2, 12, variates, requires_grad=True)
        before = x.detach().clone()
        y = model(x)
        y.square().sum().backward()
        assert y.shape == (2, 5, variates)
        assert torch.equal(x, before)
        assert x.grad.isfinite().all()
        assert x.grad.ne(0).all()


def test_the_inputs_gradient_is_right():
    model = small().double().eval()
    assert torch.autograd.gradcheck(model, torch.randn(1, 12, 2, dtype=torch.float64, requires_grad=True))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("attention", NAMES)
def test_autocast_keeps_a_large_offset(attention, dtype):
    model, x = small(attention).eval(), torch.randn(2, 12, 9) + 1e4
    x[0, 3, 1] = torch.nan
    with torch.autocast("cpu", dtype):
        y = model(x)
    y.sum().backward()
    torch.testing.assert_close(y, model(x), atol=0.1, rtol=0)


def test_full_naive_and_xformers_share_weights():
    full, x = small().eval(), torch.randn(2, 12, 30)
    for name in ("naive", "xformers"):
        torch.manual_seed(1)
        other = small(name).eval()
        other.load_state_dict(full.state_dict())
        torch.testing.assert_close(other(x), full(x))


@pytest.mark.parametrize("patch", [None, 5])
@pytest.mark.parametrize("attention", NAMES)
def test_gaps_spoil_nothing_and_an_empty_variate_gets_no_forecast(attention, patch):
    model, x = small(attention, patch=patch), torch.randn(2, 12, 20)
    x[torch.rand_like(x) < 0.3] = torch.nan
    x[0, :, 4] = torch.nan
    y = model(x.requires_grad_())
    assert y.isnan().any(dim=1).nonzero().tolist() == [[0, 4]]
    y.nansum().backward()
    assert all(p.grad.isfinite().all() for p in [x, *model.parameters()])


def test_latent_takes_more_heads_unless_told_otherwise_or_they_do_not_fit():
    cases = [("full", {}), ("latent", {}), ("latent", {"heads": 2}), ("latent", {"dim": 12})]
    assert [invert(name, lookback=4, horizon=2, **sizes).architecture.heads for name, sizes in cases] == [4, 8, 2, 4]


def test_a_gap_is_filled_from_its_neighbours():
    ramp = torch.arange(9.0).view(1, 9, 1)
    holed = ramp.clone().index_fill(1, torch.tensor([4]), torch.nan)
    torch.testing.assert_close(fill_gaps(holed), ramp.mT)


@pytest.mark.parametrize("length", [100, 513, 1500])
def test_a_gap_gets_the_mean_weighted_by_the_inverse_cube_of_distance(length):
    x = torch.randn(1, length, 4, dtype=torch.float64).cumsum(dim=1)
    x[0, 2:, 0] = x[0, :-1, 1] = x[0, 5:-5, 2] = x[0, ::3, 3] = torch.nan
    steps = torch.arange(length, dtype=torch.float64)
    weights = (steps[:, None] - steps).abs().clamp(min=1) ** -3
    means = (weights @ x.nan_to_num()) / (weights @ x.isfinite().double())
    torch.testing.assert_close(fill_gaps(x).mT, torch.where(x.isnan(), means, x), atol=1e-7, rtol=0)


def test_filling_gaps_takes_work_in_proportion_to_the_lookback():
    def work(length):
        with FlopCounterMode(display=False) as counter:
            fill_gaps(torch.full((1, length, 4), torch.nan))
        return counter.get_total_flops()

    assert work(8192) < 1.5 * 8 * work(1024)


def test_autocast_leaves_the_head_and_the_linear_path_exact():
    model, x = small().eval(), torch.randn(2, 12, 3)
    torch.nn.init.normal_(model.linear_path)
    model.blocks = torch.nn.ModuleList()
    with torch.autocast("cpu", torch.bfloat16):
        got = model(x)
    assert torch.equal(got, model(x))


@pytest.mark.parametrize("value", [0.0, 0.1, -7e8])
def test_a_constant_variate_forecasts_its_constant(value):
    x = torch.randn(2, 12, 3)
    x[..., 1] = value
    y = small()(x.requires_grad_())
    y.sum().backward()
    assert y[..., 1].eq(value).all()
    assert x.grad.isfinite().all()


def test_float64_input_survives_an_offset_of_a_billion():
    model, x = small().eval(), torch.randn(2, 12, 3, dtype=torch.float64)
    torch.testing.assert_close(model(x + 1e9) - 1e9, model(x), atol=1e-5, rtol=0)


def test_without_normalize_the_level_reaches_the_network():
    model, x = small(normalize=False).eval(), torch.randn(2, 12, 3)
    assert not torch.allclose(model(x + 5) - 5, model(x), atol=0.1)


def test_patches_never_attend_over_all_tokens_at_once(monkeypatch):
    lengths, attend = set(), torch.nn.functional.scaled_dot_product_attention
    monkeypatch.setattr(
        torch.nn.functional, "scaled_dot_product_attention", lambda q, k, v: lengths.add(k.shape[-2]) or attend(q, k, v)
    )
    small(patch=5)(torch.randn(2, 12, 7))
    assert lengths == {3, 7}


@pytest.mark.parametrize("patch", [None, 5])
@pytest.mark.parametrize("attention", NAMES)
def test_maps_follow_the_column_order_and_change_nothing(attention, patch):
    model, x, order = small(attention, patch=patch).train(), torch.randn(2, 12, 30), torch.randperm(30)
    state = torch.get_rng_state()
    maps = model.attention_maps(x)
    assert model.training
    assert torch.equal(state, torch.get_rng_state())
    torch.testing.assert_close(maps.sum(dim=-1), torch.ones(2, 2, 30))
    torch.testing.assert_close(model.attention_maps(x[..., order]), maps[..., order, :][..., order])


@pytest.mark.parametrize("attention", ["naive", "full", "probsparse", "flow", "latent"])
def test_one_compiled_graph_serves_every_variate_count(attention):
    graphs = []
    model = small(attention, depth=1).eval()
    torch.compiler.reset()
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend=lambda graph, _: graphs.append(1) or graph)
    for variates in (7, 18, 60, 200):
        x = torch.randn(3, 12, variates)
        x[0, 2, 1] = torch.nan
        torch.testing.assert_close(compiled(x), model(x))
    assert len(graphs) == 1


@pytest.mark.parametrize("dropout", [0, 0.1])
def test_dropout_acts_only_in_training(dropout):
    model, x = invert(lookback=8, horizon=2, dim=16, dropout=dropout), torch.randn(2, 8, 3)
    assert torch.equal(model(x), model(x)) == (dropout == 0)
    model.eval()
    assert torch.equal(model(x), model(x))


@pytest.mark.parametrize(
    ("x", "quoted"),
    [
        (torch.zeros(2, 7, 12), r"\(2, 7, 12\)"),
        (torch.zeros(12, 3), r"\(12, 3\)"),
        (torch.zeros(2, 12, 0), r"\(2, 12, 0\)"),
        (torch.zeros(2, 12, 3, dtype=torch.int64), "int64"),
        ([[1.0]], "list"),
    ],
)
def test_a_wrong_input_is_quoted(x, quoted):
    with pytest.raises(InverterError, match=quoted):
        small()(x)


@pytest.mark.parametrize(
    ("options", "quoted"),
    [
        ({"attention": "flash"}, "flash"),
        ({"lookback": 0}, "lookback.*0"),
        ({"horizon": 2.5}, "2.5"),
        ({"horizon": 10**6}, "at most 8192"),
        ({"depth": True}, "True"),
        ({"heads": 3}, "heads=3"),
        ({"dropout": 1}, "dropout"),
        ({"patch": 13}, "patch=13"),
    ],
)
def test_a_wrong_argument_is_quoted(options, quoted):
    with pytest.raises(InverterError, match=quoted):
        small(**options)
