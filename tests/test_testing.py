import numpy as np
import pytest
import torch
from torch import nn

from inverter import InverterError
from inverter.adapt import NAMES
from inverter.testing import assert_attention, check_attention
from tests.adapt.layers import Masked, Plain, with_positions

COUNTS = (3, 40)
CHECKS = [
    *("convention", "token counts", "repeatability", "equivariance", "batch independence"),
    *("causality", "gradient flow", "block", "maps"),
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
    assert rows[1].endswith("Runs on 3, 13, 32, 128, 384 tokens.")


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
