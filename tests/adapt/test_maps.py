import pytest
import torch
import torch.nn.functional as F
from torch import nn

from inverter.adapt.guards import guarded_layers
from inverter.adapt.maps import MapSource
from inverter.model.network import evaluating
from tests.adapt.layers import Masked, Plain, with_positions, zero_output
from tests.properties import DIM, HEADS, ROUNDING, assert_same, history, small_model

KINDS = [
    (nn.MultiheadAttention, "returned"),
    (F.scaled_dot_product_attention, "implied"),
    (lambda q, k, v: F.scaled_dot_product_attention(q, k, v).tanh(), "influence"),
    (lambda: Plain(before=with_positions), "influence"),
]


class Returning(Plain):
    def forward(self, x, return_attention=False):
        q, k, v = self.qkv(x).chunk(3, dim=-1)
        weights = (q @ k.mT).softmax(dim=-1)
        return (self.out(weights @ v), weights[:, :200]) if return_attention else self.out(weights @ v)


@pytest.mark.parametrize("patch", [None, 5])
@pytest.mark.parametrize(("attention", "kind"), [*KINDS, (Returning, "returned")])
def test_maps_follow_the_columns_and_come_the_same_in_chunks(attention, kind, patch):
    model, x, order = small_model(attention, patch=patch), history(2, 7, ties=True), torch.randperm(7)
    maps = model.attention_maps(x)
    assert model.map_kind == kind
    assert (maps - 1 / 7).abs().max() > 20 * ROUNDING  # an even map would pass all that follows
    assert_same(model.attention_maps(x[..., order]), maps[:, :, order][..., order], "maps depend on the order")
    assert_same(model.attention_maps(x[1:]), maps[1:], "maps depend on the batch")
    with evaluating(model):
        assert_same(torch.cat(list(model.map_rows(model.standardise(x), chunk=3)), dim=2), maps, "chunks differ")
    assert all(weight.grad is None for weight in model.parameters())


def test_returned_maps_are_the_layers_own_in_the_callers_order():
    layer, x = nn.MultiheadAttention(DIM, HEADS, batch_first=True), history(2, 7, ties=True)
    model = small_model(layer)
    tokens = model.tokens(model.standardise(x))[:, 0]
    assert_same(model.attention_maps(x)[:, 0], layer(tokens, tokens, tokens)[1], "not the layer's weights")


def test_a_map_that_stops_being_full_gives_way_to_influence_and_says_so():
    (layer,) = guarded_layers(small_model(Returning, depth=1))
    tokens, rows = torch.randn(1, 201, DIM), slice(199, None)
    with pytest.warns(UserWarning, match="No full map is returned at 201 variates"):
        weights = layer.weights(tokens, rows)
    assert weights.shape == (1, 2, 201)
    layer.map_source = MapSource("influence")
    assert torch.equal(weights, layer.weights(tokens, rows))


@pytest.mark.parametrize("after", [None, torch.Tensor.detach], ids=["by gradient", "by nudging"])
def test_influence_is_found_exactly_where_the_layer_looks(after):
    def allows(query, key):
        return (key == query) | (key == (query + 2) % 7) | (key == 0)

    layer = Masked(allows)
    layer.after = after
    (guarded,) = guarded_layers(small_model(layer, depth=1))
    with torch.no_grad():
        weights = guarded.weights(torch.randn(2, 7, DIM), slice(1, 5))
    assert torch.equal(weights > 0, layer.mask(7)[1:5].expand(2, -1, -1))


def test_a_layer_whose_output_is_still_zero_maps_each_variate_to_itself():
    assert torch.equal(small_model(zero_output(Plain())).attention_maps(history(1, 4))[0, 0], torch.eye(4))
