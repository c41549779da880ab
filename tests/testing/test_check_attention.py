import numpy as np
import pytest
import torch
from torch import nn

from bench.layer_zoo import ZOO
from inverter import InverterError, invert
from inverter.adapt import NAMES
from inverter.testing import assert_attention, check_attention
from tests.adapt.layers import Masked, Plain, from_zoo, with_positions
from tests.testing.faulty import CORRECT, FAULTY, QUICK_FAULTS, Layer, causal, detached_keys, uses_order, with_gradient

COUNTS = (3, 40)
CHECKS = [
    *("convention", "token counts", "repeatability", "equivariance", "batch independence"),
    *("causality", "coverage", "gradient flow", "backward pass", "stability", "block", "maps"),
]
OWN_GENERATOR = np.random.default_rng(0)


def not_ok(report):
    return {finding.check: finding.status for finding in report.findings if finding.status != "ok"}


def test_the_report_on_a_sound_layer_reads_as_plain_text():
    text = str(assert_attention(nn.MultiheadAttention(16, 2), strict=True))
    title, _, *rows = text.splitlines()
    assert title == "MultiheadAttention: usable with invert()"
    assert [row[:31] for row in rows] == [f"  {check:<20}ok       " for check in CHECKS]
    assert rows[0].endswith("m(x, x, x, need_weights=False) on [tokens batch width], width 16")
    assert rows[1].endswith("Runs on 1, 3, 13, 17, 32, 129, 384, 1025 tokens.")


@pytest.mark.parametrize("name", NAMES)
def test_a_built_in_needs_no_guard(name):
    report = check_attention(name, dim=16, heads=2, counts=COUNTS)
    assert [finding.check for finding in report.findings] == (["convention"] if name == "none" else CHECKS)
    assert not_ok(report) == {}


@pytest.mark.parametrize(
    ("layer", "expected"),
    [
        (Plain(before=with_positions, above=20), {"equivariance": "guarded"}),
        (Plain(after=lambda y: y + y.mean(dim=0), above=20), {"batch independence": "guarded"}),
        (Plain(after=lambda y: y * torch.rand(())), {"repeatability": "guarded"}),
        (Plain(after=lambda y: y[:, :20]), {"token counts": "limited"}),
        (Plain(after=nn.Linear(16, 16), above=1000), {"gradient flow": "limited"}),
    ],
)
def test_a_habit_is_reported_under_its_own_check_only(layer, expected):
    report = assert_attention(layer, counts=COUNTS)
    assert not_ok(report) == expected
    ((check, status),) = expected.items()
    with pytest.raises(AssertionError, match=f"{check} +{status}"):
        assert_attention(layer, counts=COUNTS, strict=True)


@pytest.mark.parametrize(
    ("layer", "check", "words"),
    [
        (Masked(lambda query, key: key <= query, above=20), "causality", "causal at 40"),
        (nn.Linear(16, 16), "causality", "mixes no tokens"),
        (Plain(after=lambda y: y * OWN_GENERATOR.uniform(1, 2)), "repeatability", "generator of its own"),
        (Plain(before=torch.Tensor.detach), "gradient flow", "No gradient reaches its input"),
        (Plain(after=lambda y: y + (0 * y).sqrt()), "gradient flow", "not finite"),
        (nn.Linear(16, 3), "convention", "Tried"),
    ],
)
def test_an_unusable_layer_gets_a_report_and_fails_the_assert(layer, check, words):
    report = check_attention(layer, counts=COUNTS)
    assert not report.usable
    assert report[check].status == "failed"
    assert words in report[check].detail
    with pytest.raises(AssertionError, match="NOT usable"):
        assert_attention(layer, counts=COUNTS)


def test_checking_leaves_the_random_state_alone():
    layer = Plain(after=lambda y: y * torch.rand(()))
    state = torch.get_rng_state()
    check_attention(layer, counts=COUNTS)
    assert torch.equal(torch.get_rng_state(), state)


def test_a_wrong_name_is_an_error():
    with pytest.raises(InverterError, match="got 'fulll'"):
        check_attention("fulll")


def test_an_unused_weight_of_a_kernel_is_named_although_our_projections_have_one_of_that_name():
    class Kernel(nn.Module):
        def __init__(self):
            super().__init__()
            self.bias = nn.Parameter(torch.zeros(1))

        def forward(self, q, k, v):
            return nn.functional.scaled_dot_product_attention(q, k, v)

    finding = check_attention(Kernel(), dim=16, counts=[3])["gradient flow"]
    assert (finding.status, finding.detail) == ("limited", "No gradient reaches bias, which stay untrained.")


@pytest.mark.parametrize("default", [0, -1])
def test_a_default_that_is_no_head_count_gives_way_to_ours(default):
    report = check_attention(lambda dim, heads=default: nn.MultiheadAttention(dim, heads), dim=16, counts=[3])
    assert not_ok(report) == {}


@pytest.mark.parametrize(
    ("layer", "count", "check", "words"),
    [
        (FAULTY["position bias in training"][0], 3, "equivariance", "at 3 tokens, in training"),
        (FAULTY["top-k keys"][0], 17, "equivariance", "with equal keys"),
        (FAULTY["top-k keys in a layer"][0], 17, "backward pass", "break ties by position"),
        (FAULTY["odd key of 16"][0], 17, "coverage", "the last one at 17 tokens"),
        (FAULTY["NaN at one token"][0], 1, "token counts", "Fails on 1 (ValueError: its output is not finite)"),
        (Layer(in_training=FAULTY["NaN at one token"][0]), 1, "stability", "at 1 token, in training"),
        (FAULTY["maximum not subtracted"][0], 3, "stability", "maximum subtracted"),
        (FAULTY["backward of one token"][0], 3, "backward pass", "The gradient of v"),
        (FAULTY["backward of a weight"][0], 3, "backward pass", "A weight's gradient"),
        (Layer(detached_keys), 3, "backward pass", "off from finite differences"),
        (Layer(with_gradient(lambda at, count: 1.02 + 0 * at.double())), 3, "backward pass", "off from finite"),
        (Layer(with_gradient(lambda at, count: (count > 1) + 0 * at)), 1, "backward pass", "differences at 1 token"),
    ],
)
def test_a_fault_that_invert_lets_pass_is_usable_but_fails_a_strict_check(layer, count, check, words):
    report = check_attention(layer, dim=16, heads=2, counts=[count])
    assert (report.usable, report.passes(strict=True)) == (True, False)
    assert report[check].status != "ok"
    assert words in report[check].detail


@pytest.mark.parametrize(
    ("layer", "words"),
    [(Layer(in_training=causal), "causal in training"), (Plain(after=lambda y: y[:, :13]), "tokens")],
)
def test_what_invert_refuses_is_not_usable(layer, words):
    with pytest.raises(InverterError, match=words):
        invert(layer, lookback=4, horizon=2)
    with pytest.raises(AssertionError, match=f"(?s)NOT usable.*failed.*{words}"):
        assert_attention(layer, counts=[3])


@pytest.mark.slow
@pytest.mark.parametrize("name", [*QUICK_FAULTS, "keys past 512", "keys past 1024", "maximum starts at zero"])
def test_the_default_counts_show_each_kind_of_fault(name):
    with pytest.raises(AssertionError):
        assert_attention(FAULTY[name][0], strict=True)


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in CORRECT if name != "spectral norm"])  # which keeps state
def test_rounding_and_dropout_are_ok(name):
    assert_attention(CORRECT[name], dim=16, heads=2, strict=True)


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in ZOO if not uses_order(name)])
def test_a_real_layer_that_needs_no_guard_is_ok_throughout(name):
    assert_attention(from_zoo(name), dim=64, heads=2, strict=True)


def test_weights_that_stochastic_depth_skips_are_not_called_unused():
    class Skipping(nn.Sequential):
        def forward(self, x):
            for layer in self:
                x = x if self.training and torch.rand(()) < 0.5 else x + layer(x)
            return x

    assert not_ok(check_attention(Skipping(*(Layer() for _ in range(4))), counts=[3])) == {}
