"""The three forecasts that a model makes, and how much of each it uses."""

import itertools
from typing import NamedTuple

import torch
from torch import Tensor

from inverter.data.schema import UNSEEN
from inverter.prior.outlook import Outlook

PARTS = 8  # shares come in eighths
# How far the table's shares are expected to lie from those that it had, and a column's from the table's.
TABLE_SPREAD, COLUMN_SPREAD = 0.15, 0.15
TRAINED_SHARES = (0.0, 0.75)  # what a network that was trained on a long table is expected to earn
LEVEL_SHARES = (0.5, 0.5)  # the same, if the prior is held to the network's lookback
HALF_TRAINED = 30  # the horizons in a training part that earn half of that
FEWEST_LEFT_OUT, SHARE_LEFT_OUT = 4, 0.0005  # of the largest held-out distances
REACH = 2.0  # how many times the next one is still trusted
FEWEST_SAMPLES = 12  # a table with fewer is so short that the prior had too little history in its held-out windows
EXACT = 1e-3  # of the prior's doubt; a smaller error is no better
FIRST_REACH = 2.0  # widths, before any has been measured
LONGEST_SHARED_ERROR = 24  # steps


class Candidates(NamedTuple):
    """Each tensor is (batch, horizon, variates), on the standardised scale."""

    prior: Outlook
    own: Tensor  # the inverted model's
    corrected: Outlook

    def distances(self) -> Tensor:
        """(batch, 1, variates, 2): how far `own` and `corrected` lie from the prior, in its widths."""
        width = (self.prior.lower + self.prior.upper).mean(dim=1, keepdim=True) / 2
        pairs = (self.own, self.prior.mean), (self.corrected.median, self.prior.median)
        apart = [(forecast - prior).abs().mean(dim=1, keepdim=True) for forecast, prior in pairs]
        return torch.stack(apart, dim=-1) / (width[..., None] + 1e-12)

    def faded(self, begun: Tensor, reach: Tensor) -> "Candidates":
        """With the network's forecasts moved back towards the prior's, where held-out rows don't vouch for them.

        A wild value or a jump can throw the network far off, since it has seen none. The prior has seen millions.

        Args:
            begun: (batch, 1, variates): the share of the lookback from a variate's first value on.
            reach: (2,): the `distances` up to which they are trusted.
        """
        # The network has seen only whole lookbacks, and errs much more without even their first rows.
        trust = begun[..., None] ** 8 * (reach / (self.distances() + 1e-12)).clamp(max=1) ** 4
        in_own, in_corrected = trust.unbind(dim=-1)

        def towards(prior: Tensor, forecast: Tensor, trust: Tensor) -> Tensor:
            return prior + torch.where(trust > 0, trust * (forecast - prior), 0)

        corrected = (towards(*pair, in_corrected) for pair in zip(self.prior, self.corrected, strict=True))
        return Candidates(self.prior, towards(self.prior.mean, self.own, in_own), Outlook(*corrected))

    def blend(self, shares: Tensor) -> Outlook:
        """`shares` is (variates, 2) or (2,): that of `own`, and that of `corrected`. The prior has the rest."""
        prior, corrected = self.prior, self.corrected
        of_own, of_corrected = shares.to(self.own.dtype).unbind(dim=-1)
        of_prior = 1 - of_own - of_corrected
        return Outlook(
            mean=of_prior * prior.mean + of_own * self.own + of_corrected * corrected.mean,
            median=of_prior * prior.median + of_own * self.own + of_corrected * corrected.median,
            lower=of_prior * prior.lower + (1 - of_prior) * corrected.lower,
            upper=of_prior * prior.upper + (1 - of_prior) * corrected.upper,
        )


def expected_shares(training_rows: int, horizon: int, prior_sees_more: bool) -> Tensor:
    """Of a newly trained network, before any held-out row has spoken."""
    horizons = training_rows / min(horizon, LONGEST_SHARED_ERROR)
    return torch.tensor(TRAINED_SHARES if prior_sees_more else LEVEL_SHARES) * horizons / (horizons + HALF_TRAINED)


def measure_reach(candidates: Candidates, is_scored: Tensor) -> Tensor:
    """Well beyond the largest distances on held-out rows, which are often just where the network knows better.

    A few are left out, since those rows may hold a jump too. `is_scored` is (batch, 1, variates).
    """
    distances = candidates.distances()[is_scored].nan_to_num()
    left_out = min(max(FEWEST_LEFT_OUT, round(SHARE_LEFT_OUT * len(distances))), len(distances) // 2)
    return REACH * distances.topk(left_out + 1, dim=0).values[-1]


def choose_shares(
    candidates: Candidates, target: Tensor, floor: Tensor, samples: Tensor, ids: Tensor, earlier: Tensor
) -> Tensor:
    """The likeliest shares by id, given held-out errors and the `earlier` shares. Little evidence changes little.

    `target` is NaN where it isn't scored, and `samples` says how many independent errors each variate has.
    """
    if pooled_samples(samples) < FEWEST_SAMPLES:
        return earlier
    pairs = [pair for pair in itertools.product(range(PARTS + 1), repeat=2) if sum(pair) <= PARTS]
    grid = torch.tensor(pairs) / PARTS
    judged = samples > 0
    errors = _errors(candidates, target, floor, grid)[..., judged]

    evidence = pooled_samples(samples) * _log_size(errors.mean(dim=-1))
    for_table = grid[(evidence + _surprise(grid, earlier[UNSEEN], TABLE_SPREAD)).argmin()]
    # A column keeps what set it apart from the table before.
    expected = for_table + earlier - earlier[UNSEEN]
    evidence = torch.zeros(len(earlier), len(grid))
    evidence[ids[judged]] = (samples[judged] * _log_size(errors)).T
    return grid[(evidence + _surprise(grid, expected[:, None], COLUMN_SPREAD)).argmin(dim=1)]


def pooled_samples(samples: Tensor) -> Tensor:
    """The columns of a table err together, so a hundred of them count as ten."""
    return samples.sum() / (samples > 0).sum().clamp(min=1).sqrt()


def _errors(candidates: Candidates, target: Tensor, floor: Tensor, grid: Tensor) -> Tensor:
    """(2, shares, variates): the median's absolute error and the mean's squared one."""
    # In units of the prior's own doubt, so that neither a tiny series nor a stormy week decides alone.
    doubt = (candidates.prior.lower + candidates.prior.upper).mean(dim=1, keepdim=True).nan_to_num()
    unit = doubt + 0.1 * doubt[doubt > 0].median().nan_to_num() + 1e-4
    errors = []
    for shares in grid:
        outlook = candidates.blend(shares)
        of_median, of_mean = ((each.maximum(floor) - target) / unit for each in (outlook.median, outlook.mean))
        errors.append(torch.stack([of_median.abs().nanmean(dim=(0, 1)), of_mean.square().nanmean(dim=(0, 1))]))
    return torch.stack(errors, dim=1)


def _log_size(errors: Tensor) -> Tensor:
    """Minus the log-likelihood of one sample, half as a Laplace error and half as a normal one."""
    absolute, squared = errors.nan_to_num(nan=torch.inf)
    return ((absolute + EXACT).log() + (squared + EXACT**2).log() / 2) / 2


def _surprise(grid: Tensor, expected: Tensor, spread: float) -> Tensor:
    return (grid - expected).square().sum(dim=-1) / (2 * spread**2)
