"""What every model promises, whatever its attention. Each check takes a model in eval mode and an input."""

import torch

from inverter import invert
from inverter.testing import Case, strategies

LOOKBACK, HORIZON, DIM, HEADS = 12, 5, 16, 4
ROUNDING = 2e-4


def small_model(attention, **options):
    """With the parts that start at zero filled in, so that they are checked too."""
    torch.manual_seed(0)
    model = invert(attention, **{"lookback": LOOKBACK, "horizon": HORIZON, "dim": DIM, "heads": HEADS} | options)
    with torch.no_grad():
        model.tokens.gaps.normal_(std=0.3)
        model.linear_path.normal_(std=0.1)
    return model.eval()


def history(batch, variates, seed=0, *, ties=False, gaps=False):
    random = torch.Generator().manual_seed(seed)
    x = torch.randn(batch, LOOKBACK, variates, generator=random).cumsum(dim=1)
    if gaps:
        x[:, 2:][torch.rand(x[:, 2:].shape, generator=random) < 0.2] = torch.nan
    if ties:  # copies of one variate, and two constants that standardise alike
        x[..., 2::3] = x[..., :1]
        x[..., 1:2], x[..., 4:5] = 7.0, -2.0
    return x


def histories(counts):
    def of(case):
        return history(case.batch + 1, case.count, case.seed, ties=case.ties != "none", gaps=case.seed % 2 == 1)

    return strategies.cases(counts).map(of)


def assert_same(got, expected, message):
    torch.testing.assert_close(got, expected, rtol=ROUNDING, atol=ROUNDING, msg=lambda detail: f"{message}: {detail}")


@torch.no_grad()
def check_permutation(model, x):
    for order in (Case(x.shape[-1]).permutation, torch.arange(x.shape[-1]).flip(0)):
        assert_same(model(x[..., order]), model(x)[..., order], "the forecast depends on the order of the variates")


@torch.no_grad()
def check_batch_independence(model, x):
    alone = torch.cat([model(window[None]) for window in x])
    assert_same(model(x), alone, "a window depends on its batch")


@torch.no_grad()
def check_influence(model, x):
    """Both ways between the two halves, which a causal layer fails."""
    x = history(len(x), x.shape[-1])  # a constant's forecast is that constant, whatever the others do
    first = torch.arange(x.shape[-1]) < x.shape[-1] // 2
    for changed in (first, ~first) if x.shape[-1] > 1 else ():
        moved = model(torch.where(changed, x.flip(1), x)) - model(x)
        assert moved[..., ~changed].abs().max() > ROUNDING / 10, "some variates don't draw on the others"


@torch.no_grad()
def check_repeatable(model, x):
    first = model(x)
    torch.rand(1)
    state = torch.get_rng_state()
    assert torch.equal(model(x), first), "eval is not repeatable"
    assert torch.equal(torch.get_rng_state(), state), "eval is not repeatable: it draws random numbers"


@torch.no_grad()
def check_shift_and_scale(model, x):
    # In float64, so that the new units cost the input no precision.
    x = x.double()
    scale, shift = 10 ** (6 * torch.rand_like(x[:1, :1]) - 3), torch.randn_like(x[:1, :1])
    assert_same(model((x + shift) * scale) / scale - shift, model(x), "the forecast depends on the units")


CHECKS = (check_permutation, check_batch_independence, check_influence, check_repeatable, check_shift_and_scale)


def check_all(model, x):
    for check in CHECKS:
        check(model, x)
