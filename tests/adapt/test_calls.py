"""Layers that need more than their tokens: a mask, a keyword, or a call of the user's."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from inverter import InverterError
from inverter.adapt.guards import guarded_layers
from inverter.testing import check_attention
from tests.adapt.layers import Plain, from_zoo, package
from tests.properties import DIM, HEADS, assert_same, check_all, history, small_model

SIZES = {"hidden_size": DIM, "num_attention_heads": HEADS, "intermediate_size": DIM, "num_hidden_layers": 1}


def bare(model):
    return guarded_layers(model)[0].bare


class NeedsMask(nn.Module):
    """Attention whose (batch, heads, queries, keys) scores go through `apply_mask(scores, mask)`."""

    def __init__(self, apply_mask):
        super().__init__()
        self.qkv, self.apply_mask = nn.Linear(DIM, 3 * DIM), apply_mask

    def forward(self, x, mask):
        q, k, v = self.qkv(x).unflatten(-1, (3, 2, -1)).permute(2, 0, 3, 1, 4)
        return (self.apply_mask(q @ k.mT, mask).softmax(-1) @ v).transpose(1, 2).flatten(2)


# With a finite fill, a mask that hides everything still mixes the tokens.
MASKINGS = {
    "True hides": lambda scores, mask: scores.masked_fill(mask, -1e9),
    "True shows": lambda scores, mask: scores.masked_fill(~mask, -1e9),
    "True hides, by window": lambda scores, mask: scores.masked_fill(mask[:, None].expand_as(scores), -1e9),
    "padding": lambda scores, mask: scores.masked_fill(mask.view(len(scores), 1, 1, -1), -1e9),
    "ones show": lambda scores, mask: scores + (1 - mask[:, None, None]) * -1e4,
    "ones hide": lambda scores, mask: scores - 1e9 * mask.unsqueeze(1),
    "added": lambda scores, mask: scores + mask,
    "adjacency by source": lambda scores, mask: scores.masked_fill(mask.mT == 0, -torch.inf),
}


@pytest.mark.parametrize("name", MASKINGS)
def test_a_layer_that_needs_a_mask_gets_an_open_one(name):
    layer = NeedsMask(MASKINGS[name])
    model = small_model(layer, depth=1)
    layer.apply_mask = lambda scores, mask: scores
    for tokens in (torch.randn(5, 7, DIM), torch.randn(2, 2, DIM)):
        assert_same(bare(model)(tokens), layer(tokens, None), "the mask hides something")


def test_a_kernel_that_needs_a_mask_gets_an_open_one():
    def kernel(q, k, v, attn_mask):
        return (q @ k.mT / q.shape[-1] ** 0.5).masked_fill(attn_mask, -1e9).softmax(-1) @ v

    model, built_in, x = small_model(kernel), small_model("full"), history(3, 6)
    model.load_state_dict(dict(zip(model.state_dict(), built_in.state_dict().values(), strict=True)))
    assert_same(model(x), built_in(x), "the mask hides something")


def test_a_mask_whose_meaning_does_not_show_is_not_guessed_at():
    with pytest.raises(InverterError, match=r"(?s)no value was seen to open or close.*call="):
        small_model(NeedsMask(lambda scores, mask: scores * (1 + mask.float().clamp(0, 1))))


def test_longformers_two_masks_are_found_at_a_count_that_it_takes():
    longformer = package("transformers.models.longformer.modeling_longformer")
    layer = longformer.LongformerSelfAttention(longformer.LongformerConfig(**SIZES, attention_window=[8]), 0).eval()
    tokens, zeros = torch.randn(2, 24, DIM), torch.zeros(2, 24)
    assert_same(bare(small_model(layer, depth=1))(tokens), layer(tokens, zeros, zeros < 0)[0], "not an open mask")


def test_a_refusal_shows_the_failure_that_got_furthest():
    class Blocked(Plain):
        def forward(self, x):
            assert x.shape[1] % 32 == 0, "not a multiple"
            super().forward(x)
            raise NotImplementedError("the real cause")

    with pytest.raises(InverterError, match=r"Tried:\n.*with 32 tokens of width 16, NotImplementedError: the real"):
        small_model(Blocked())


class Latents(Plain):
    def forward(self, x, queries=None):
        queries = self.out.weight[: self.above].expand(len(x), -1, -1) if queries is None else queries
        return F.scaled_dot_product_attention(queries, *self.qkv(x).chunk(3, dim=-1)[1:])


def distil(y):
    return F.max_pool1d(F.pad(y.mT, (1, 1)), 3, stride=2, padding=1).mT  # as in Informer, it keeps two or three


@pytest.mark.parametrize(
    "layer", [Latents(above=13), Latents(above=8), Plain(after=distil), Plain(after=lambda y: y[:, ::2])]
)
def test_a_layer_that_returns_another_number_of_tokens_is_refused_at_once(layer):
    with pytest.raises(InverterError, match=r"returns \d+ tokens for \d+.*call="):
        small_model(layer)
    assert not check_attention(layer, counts=[8]).usable


def test_a_call_makes_such_a_layer_work():
    layer, tokens = Latents(above=8), torch.randn(2, 5, DIM)
    model = small_model(layer, call=lambda layer, x: layer(x, queries=x))
    assert_same(bare(model)(tokens), layer(tokens, tokens), "not the caller's call")
    check_all(model, history(2, 5))


OUTSIDE = Plain()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda layer, x: layer(x, x), "(?s)call that was given fails on Plain.*TypeError"),
        (lambda _, x: OUTSIDE(x), "neither trained nor saved"),
        (lambda layer, x: layer.out(x).cumsum(dim=1), "is causal"),
        ("forward", "must be a function"),
    ],
)
def test_a_call_is_checked_like_any_other(call, message):
    with pytest.raises(InverterError, match=message):
        small_model(Plain(), call=call)


@pytest.mark.parametrize("name", ["BertModel", "ModernBertModel", "T5EncoderModel"])
def test_a_whole_encoder_gives_its_own_output_without_its_words(name):
    encoder, tokens = from_zoo(f"transformers {name}")(DIM, HEADS).eval(), torch.randn(2, 5, DIM)
    model, words = small_model(encoder, depth=1), encoder.get_input_embeddings().weight
    assert_same(bare(model)(tokens), encoder(inputs_embeds=tokens).last_hidden_state, "not the caller's encoder")
    assert sum(tensor.numel() for tensor in model.state_dict().values()) < words.numel() / 10


def test_an_encoder_keeps_its_words_if_the_call_looks_them_up():
    def with_prompt(bert, x):
        return bert(inputs_embeds=x + bert.get_input_embeddings()(torch.tensor([7])))

    encoder, tokens = from_zoo("transformers BertModel")(DIM, HEADS).eval(), torch.randn(2, 5, DIM)
    model = small_model(encoder, depth=1, call=with_prompt)
    assert_same(bare(model)(tokens), with_prompt(encoder, tokens).last_hidden_state, "the prompt was lost")


def test_an_encoder_that_widens_its_embeddings_is_brought_back_and_its_limit_is_named():
    transformers = package("transformers")
    config = transformers.ElectraConfig(**SIZES, embedding_size=8, max_position_embeddings=20)
    model = small_model(transformers.ElectraModel(config), dim=None, depth=1)
    assert (model.architecture.dim, model.architecture.residual, model.architecture.feedforward) == (8, True, True)
    check_all(model, history(2, 20))
    with pytest.raises(InverterError, match=r"can't take 21 variates.*max_position_embeddings"):
        model(history(2, 21))
