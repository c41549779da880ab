import pytest
import torch
import torch.nn.functional as F
from torch import nn

from inverter import InverterError, invert
from inverter.adapt.blueprint import NAMES
from inverter.model.network import evaluating
from inverter.model.standardise import fill_gaps, standardise
from tests.properties import DIM, HORIZON, LOOKBACK, assert_same, history, small_model


class Neighbours(nn.Conv1d):
    """Each token draws on the one to either side, so the order matters."""

    def __init__(self, dim):
        super().__init__(dim, dim, 3, padding=1)

    def forward(self, x):
        return super().forward(x.mT).mT


def built(attention, **options):
    return small_model(attention, **options | ({} if isinstance(attention, str) else {"heads": None}))


def beside(x, series=3):
    batch, _, variates = x.shape
    return {"identities": torch.randn(variates, DIM), "extra": torch.rand(batch, LOOKBACK, series) - 0.5}


@pytest.mark.parametrize("attention", ["full", Neighbours])
def test_the_head_makes_the_forecast_from_the_tokens(attention):
    model, x = built(attention, normalize=False), history(2, 7, gaps=True)
    given = beside(x)
    linear = F.linear(fill_gaps(x), model.linear_path)
    assert_same(model(x, **given), (model.head(model.encode(x, **given)) + linear).mT, "other tokens")


def test_with_patches_a_token_is_the_mean_of_those_that_the_head_reads():
    model, x, read = built("full", patch=5), history(2, 7), []
    model.head.register_forward_pre_hook(lambda _, inputs: read.extend(inputs))
    model(x)
    assert_same(model.encode(x), read[0].view(2, 7, 3, DIM).mean(dim=2), "other tokens")


@pytest.mark.parametrize("patch", [None, 5])
@pytest.mark.parametrize("attention", [*NAMES, Neighbours])
def test_permuting_the_variates_permutes_the_tokens_the_forecast_and_the_maps(attention, patch):
    model, x, order = built(attention, patch=patch), history(2, 20, ties=True, gaps=True), torch.randperm(20)
    extra = beside(x)["extra"]
    columns = torch.cat([order, torch.arange(20, 23)])
    for identities in (None, torch.randn(20, DIM), torch.randn(2, 20, DIM)):
        given = {"identities": identities, "extra": extra}
        turned = given | {"identities": None if identities is None else identities[..., order, :]}
        tokens, maps = model.encode(x, **given), model.attention_maps(x, **given)
        assert tokens.shape == (2, 20, DIM)
        assert_same(maps.sum(dim=-1), torch.ones(2, 2, 20), "rows")
        assert_same(model.encode(x[..., order], **turned), tokens[:, order], "tokens")
        assert_same(model(x[..., order], **turned), model(x, **given)[..., order], "forecast")
        assert_same(model.attention_maps(x[..., order], **turned), maps[:, :, order][..., columns], "maps")


@pytest.mark.parametrize("patch", [None, 5])
@pytest.mark.parametrize("attention", ["full", nn.MultiheadAttention(DIM, 2)])
def test_an_extra_series_is_a_variate_that_is_neither_standardised_nor_forecast(attention, patch):
    model, plain = built(attention, patch=patch), built(attention, patch=patch, normalize=False)
    x, extra = standardise(history(2, 5)).series.mT, 3 * history(2, 2, seed=1, gaps=True) + 1
    both = torch.cat([x, extra], dim=-1)
    assert_same(model(x, extra=extra), plain(both)[..., :5], "forecast")
    assert_same(model.attention_maps(x, extra=extra), plain.attention_maps(both)[:, :, :5], "maps")
    assert not torch.allclose(model(x, extra=extra), model(x), atol=1e-3)
    assert_same(model(x, extra=extra[..., :0]), model(x), "no series")


@pytest.mark.parametrize("attention", ["full", Neighbours])
def test_maps_in_chunks_have_no_rows_for_extra_series(attention):
    model, x = built(attention), history(2, 5)
    extra = beside(x)["extra"]
    window = model.standardise(x)._replace(extra=standardise(extra, normalize=False))
    with evaluating(model):
        chunks = list(model.map_rows(window, chunk=3))
    assert_same(torch.cat(chunks, dim=2), model.attention_maps(x, extra=extra), "chunks differ")


def test_extra_series_keep_their_places_after_the_variates_under_the_order_guard():
    model, x = built(Neighbours, depth=1), history(4, 6)
    maps = model.attention_maps(x, **beside(x))
    assert (maps[..., 6] > 0).sum(dim=-1).eq(1).all()  # only the last variate is beside the first series
    assert not maps[..., 7:].any()


@pytest.mark.parametrize("attention", ["full", Neighbours])
def test_identities_tell_copies_apart_and_may_differ_between_windows(attention):
    model, x, identities = built(attention), history(2, 1).expand(-1, -1, 3), torch.randn(2, 3, DIM)
    forecast = model(x, identities=identities)
    assert (forecast[..., 0] - forecast[..., 1]).abs().max() > 0.01
    for window in range(2):
        assert_same(model(x, identities=identities[window])[window], forecast[window], "another window's")


@pytest.mark.parametrize("patch", [None, 5])
@pytest.mark.parametrize("attention", ["full", Neighbours])
def test_gradients_reach_every_input_through_gaps(attention, patch):
    model, x = built(attention, patch=patch).train(), history(2, 4, gaps=True)
    given = beside(x)
    x[0, :, 1] = given["extra"][1, :, 2] = given["extra"][0, 3, 0] = torch.nan
    inputs = [each.requires_grad_() for each in (x, *given.values())]
    tokens = model.encode(x, **given)
    assert tokens.isfinite().all()
    for gradient in torch.autograd.grad((tokens * torch.randn_like(tokens)).sum(), [*inputs, model.tokens.gaps]):
        assert gradient.isfinite().all()
        assert gradient.abs().max() > 1e-3


@pytest.mark.parametrize("attention", ["full", Neighbours])
def test_any_float_dtype_and_autocast_work(attention):
    model, x = built(attention), history(2, 5, gaps=True)
    given = beside(x)
    wide = {name: each.double() for name, each in given.items()}
    tokens, forecast = model.encode(x, **given), model(x, **given)
    assert_same(model.encode(x.double() + 1e9, **wide), tokens, "float64 input")
    assert_same(model(x.double(), **wide), forecast.double(), "float64 input")
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(model.encode(x, **given), tokens, atol=0.1, rtol=0)
    assert_same(model.double().encode(x, **given), tokens.double(), "float64 weights")


@pytest.mark.parametrize(("attention", "method"), [("full", "forward"), (Neighbours, "encode")])
def test_they_compile_to_one_graph(attention, method):
    call, x = getattr(built(attention, depth=1), method), history(2, 5, gaps=True)
    given = beside(x)
    expected = call(x, **given)
    torch.compiler.reset()
    assert_same(torch.compile(call, fullgraph=True, backend="eager")(x, **given), expected, "compiled")


def test_with_the_given_order_a_local_layer_learns_beside_learned_identities():
    model = invert(Neighbours, lookback=4, horizon=4, dim=DIM, depth=1, normalize=False, order="given")
    identities = nn.Parameter(torch.zeros(8, DIM))
    optimiser = torch.optim.Adam([identities, *model.parameters()], 0.01)
    for _ in range(100):
        x = torch.randn(16, 4, 8)
        loss = F.mse_loss(model(x, identities=identities)[..., 1:], x[..., :-1])  # each follows its left neighbour
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    assert loss < 0.1
    assert identities.any()


@pytest.mark.parametrize("method", ["forward", "encode", "attention_maps"])
@pytest.mark.parametrize(
    ("given", "quoted"),
    [
        ({"identities": torch.zeros(4, DIM)}, r"identities of shape \(3, 16\) or \(2, 3, 16\).*\(4, 16\)"),
        ({"identities": torch.zeros(3, 1)}, r"Got \(3, 1\)"),
        ({"identities": torch.zeros(DIM)}, r"Got \(16,\)"),
        ({"identities": torch.zeros(5, 3, DIM)}, r"Got \(5, 3, 16\)"),
        ({"identities": torch.arange(3)}, "nn.Embedding, got torch.int64"),
        ({"identities": nn.Embedding(3, DIM)}, "got Embedding"),
        ({"extra": torch.zeros(2, LOOKBACK + HORIZON, 4)}, r"extra of shape \(2, 12, series\).*\(2, 17, 4\)"),
        ({"extra": torch.zeros(1, LOOKBACK, 4)}, r"Got \(1, 12, 4\)"),
        ({"extra": torch.zeros(2, LOOKBACK)}, r"Got \(2, 12\)"),
        ({"extra": torch.zeros(2, LOOKBACK, 4).numpy()}, "extra.*got ndarray"),
    ],
)
def test_a_wrong_one_is_quoted(method, given, quoted):
    with pytest.raises(InverterError, match=quoted):
        getattr(built("full"), method)(history(2, 3), **given)
