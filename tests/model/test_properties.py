import pytest
import torch
from hypothesis import example, given, settings
from torch import nn

from inverter.adapt import Blueprint
from inverter.adapt.blueprint import NAMES
from inverter.model import InvertedModel
from inverter.testing import assert_equivariant
from inverter_variants.probsparse import sample_size
from tests import properties
from tests.adapt.layers import Plain, with_positions
from tests.properties import CHECKS, DIM, HEADS, check_influence, histories, history, small_model

ALL_KEYS, SAMPLED_KEYS = 15, 16


def test_the_counts_lie_on_both_sides_of_where_sampling_starts():
    assert sample_size(ALL_KEYS) >= ALL_KEYS
    assert sample_size(SAMPLED_KEYS) < SAMPLED_KEYS


@pytest.mark.parametrize("patch", [None, 5])
@pytest.mark.parametrize("attention", [*NAMES, nn.MultiheadAttention])
def test_every_built_in_keeps_every_promise(attention, patch):
    model = small_model(attention, patch=patch)

    @settings(max_examples=6)
    @given(histories([1, 2, 3, 7, ALL_KEYS, SAMPLED_KEYS, 21, 57]))
    @example(history(2, 1, gaps=True))
    @example(history(HEADS, HEADS))
    @example(history(2, ALL_KEYS, ties=True))
    @example(history(2, SAMPLED_KEYS, ties=True, gaps=True))
    @example(history(2, 57, ties=True))
    def holds(x):
        for check in CHECKS:
            if (attention, check) != ("none", check_influence):
                check(model, x)

    holds()


@pytest.mark.slow
@pytest.mark.parametrize("attention", [*NAMES, lambda: Plain(before=with_positions)])
def test_the_forecast_is_equivariant_at_every_edge(attention):
    assert_equivariant(small_model(attention, depth=1))


def test_without_attention_a_variate_is_forecast_alone():
    model, x = small_model("none"), history(2, 5, gaps=True)
    properties.assert_same(model(x)[..., 2:3], model(x[..., 2:3]), "another variate had a say")


class Broken(nn.Module):
    def __init__(self, mix):
        super().__init__()
        self.mix = mix

    def forward(self, tokens):
        return self.mix(tokens)


def unguarded(mix):
    """A model that trusts `mix` as it does a built-in."""
    return InvertedModel(Blueprint("broken", DIM, HEADS, lambda: Broken(mix)), small_model("full").architecture).eval()


def pooled(x):
    return x.mean(dim=1, keepdim=True)


@pytest.mark.parametrize(
    ("check", "mix", "message"),
    [
        (properties.check_permutation, lambda x: x.roll(1, dims=1), "order of the variates"),
        (properties.check_batch_independence, lambda x: pooled(x).mean(dim=0), "depends on its batch"),
        (properties.check_influence, torch.tanh, "don't draw"),
        (properties.check_influence, lambda x: x.cumsum(dim=1), "don't draw"),
        (properties.check_repeatable, lambda x: pooled(x) + torch.randn(DIM), "not repeatable"),
    ],
)
def test_each_check_fails_on_a_layer_with_its_fault(check, mix, message):
    check(unguarded(pooled), history(3, 6))
    with pytest.raises(AssertionError, match=message):
        check(unguarded(mix), history(3, 6))


def test_the_permutation_check_sees_a_fault_that_only_ties_show():
    def favour_the_largest(x):
        return pooled(x) + nn.functional.one_hot(x[..., 0].argmax(dim=1), x.shape[1])[..., None] * torch.arange(DIM)

    model = unguarded(favour_the_largest)
    properties.check_permutation(model, history(8, 6))
    with pytest.raises(AssertionError, match="order of the variates"):
        properties.check_permutation(model, history(8, 6, ties=True))


def test_the_units_check_fails_without_normalisation():
    with pytest.raises(AssertionError, match="depends on the units"):
        properties.check_shift_and_scale(small_model("full", normalize=False), history(2, 3))
