"""The level, trend and season of a series: what a forecast follows by itself, and no effect may be credited with."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

SEASONS = 4  # on each side
CELLS_IN_CACHE = 100_000  # larger pieces take several times as long for each cell
TINY = 1e-9


class Smoother(NamedTuple):
    """A linear filter over (..., time), so that filtering a target and its covariates alike keeps their relation."""

    reach: int  # the rows on each side that set the level
    period: int  # 1 for no season

    def __call__(self, values: Tensor, weights: Tensor) -> Tensor:
        """Finite values, with the variates first. `weights` broadcast over any middle axis, and are 0 at a gap."""
        season = self.season(values, weights)
        return season + _local_line(values - season, weights, self.reach)

    def forecast(self, values: Tensor, weights: Tensor) -> Tensor:
        """A rough forecast of each row: its season, and the level of some rows that end half a reach before it."""
        season = self.season(values, weights)
        weighted, half = (values - season) * weights, self.reach // 2
        overall = weighted.sum(dim=-1, keepdim=True) / (weights.sum(dim=-1, keepdim=True) + TINY)
        sums, totals = (_sums(F.pad(each, (2 * half + 1, 0)), half) for each in (weighted, weights))
        level = (sums + 1e-3 * overall) / (totals + 1e-3)
        return season + level[..., : values.shape[-1]]

    def season(self, values: Tensor, weights: Tensor) -> Tensor:
        if self.period == 1:
            return torch.zeros_like(values)
        # The line spans whole seasons and one row more, through which it takes a known share of the season.
        reach = self.period * math.ceil(self.reach / self.period)
        rest = (values - _local_line(values, weights, reach)) * (1 + 0.5 / reach)
        return _sums_over_seasons(rest * weights, self.period) / (_sums_over_seasons(weights, self.period) + TINY)


def noise_level(residuals: Tensor, usable: Tensor, share: float = 0.9) -> Tensor:
    """(..., 1): the standard deviation of normal noise that has this quantile of sizes. NaN if nothing is usable."""
    sizes = residuals.abs().masked_fill(~usable, torch.nan).sort(dim=-1).values
    place = (share * (usable.sum(dim=-1, keepdim=True) - 1)).long().clamp(min=0)
    return sizes.gather(-1, place) / float(torch.special.ndtri(torch.tensor((1 + share) / 2)))


def log_offset(amounts: Tensor) -> Tensor:
    """(..., 1), to add before taking logarithms. The more zeros there are, the less a zero should stand out."""
    zeros = (amounts == 0).sum(dim=-1, keepdim=True) / (amounts > 0).sum(dim=-1, keepdim=True).clamp(min=1)
    return (amounts.nanmean(dim=-1, keepdim=True) * (0.03 + zeros)).nan_to_num().clamp(min=TINY)


def amounts_above(series: Tensor, zero: Tensor) -> Tensor:
    """Standardised values as distances from the data's own zero, with rounding errors put back on it."""
    amounts = series - zero
    return amounts.masked_fill(amounts < TINY, 0)


def _local_line(values: Tensor, weights: Tensor, reach: int) -> Tensor:
    """A line and not a mean, since a mean lags behind a trend at both ends of the data."""
    if values.numel() > CELLS_IN_CACHE and len(values) > 1:
        halves = zip(values.chunk(2), weights.chunk(2), strict=True)
        return torch.cat([_local_line(*half, reach) for half in halves])
    time = torch.arange(values.shape[-1], dtype=values.dtype) - values.shape[-1] // 2
    total = _sums(weights, reach) + TINY
    centre = _sums(weights * time, reach) / total
    spread = (_sums(weights * time**2, reach) / total - centre**2).clamp(min=0)
    # Few points give a wild slope, so they get less of it.
    lever = (time - centre) / (spread + (0.05 * reach) ** 2)
    weighted = values * weights
    mean = _sums(weighted, reach) / total
    return mean + lever * (_sums(weighted * time, reach) / total - mean * centre)


def _sums(values: Tensor, reach: int) -> Tensor:
    running = F.pad(values, (reach + 1, reach)).cumsum(dim=-1)
    return running[..., 2 * reach + 1 :] - running[..., : -2 * reach - 1]


def _sums_over_seasons(values: Tensor, period: int) -> Tensor:
    rows = values.shape[-1]
    by_phase = F.pad(values, (0, -rows % period)).unflatten(-1, (-1, period)).mT
    return _sums(by_phase, SEASONS).mT.flatten(-2)[..., :rows]
