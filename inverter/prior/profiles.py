"""Seasonal profiles: weighted means of the same phase in earlier seasons. Time is the first axis throughout."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

# How much of its weight a season hands on to the one before it. The first nearly repeats the last season.
DECAYS = (0.05, 0.6, 0.93)
RATIO_DECAYS = (0.4, 0.85)
LONG_DECAYS = (0.3, 0.85)
STEADY_DECAY = 0.85  # of the smoothed and the robust profiles
PROFILES = 11
RATIOS = slice(0, len(RATIO_DECAYS))  # these come first, and are shares of the level
MAIN, LONG = 5, 9  # the robust profiles of the two seasons
MOST_SEASONS = 32
TINY = 1e-20


class Profiles(NamedTuple):
    """Each profile's value at a past step comes from earlier seasons alone, so its errors there are honest."""

    past: Tensor  # (PROFILES, recent steps, series)
    future: Tensor  # (PROFILES, steps ahead, series)
    unrest: Tensor  # (steps ahead, series): the log of how far that phase strays from its profile, against the others


class Season(NamedTuple):
    """A window folded to (seasons, period, series), with the newest step last."""

    swing: Tensor  # the series less its trend
    trend: Tensor
    observed: Tensor
    stray: Tensor  # how far each swing lies from the mean swing of its phase
    trust: Tensor  # `observed`, but less for a value that strays far


def seasonal_profiles(
    series: Tensor, observed: Tensor, floor: Tensor, periods: list[int], recent: int, steps: Tensor
) -> Profiles:
    """Of a (time, series) window with zeros in its gaps, over its last `recent` steps and at `steps` ahead."""
    if not periods:
        past, future = (series.new_zeros(PROFILES, length, series.shape[1]) for length in (recent, len(steps)))
        return Profiles(past, future, future[0])

    period = periods[0]
    span = max(MOST_SEASONS * period, recent)
    season = decompose(series[-span:], observed[-span:], period)
    rows = -(-recent // period) + 1
    swing, trusted = season.swing * season.observed, season.swing * season.trust
    height = (season.trend - floor).clamp(min=0.01)

    ratios = _earlier(swing, height * season.observed, RATIO_DECAYS, rows)
    plain = _earlier(swing, season.observed, DECAYS, rows)
    robust = _earlier(trusted, season.trust, (STEADY_DECAY, DECAYS[1]), rows)
    smooth = _smoothed(robust[:1], knots=min(period // 2, 20))
    past, future = _unfold(torch.cat([ratios, plain, robust, smooth]), recent, steps)
    past = torch.cat([past[RATIOS] * height.flatten(0, 1)[-recent:], past[RATIOS.stop :]])

    if len(periods) == 1:
        long_past, long_future = (part[MAIN].expand(3, -1, -1) for part in (past, future))
    else:
        long_past, long_future = _long_profiles(series, observed, robust[0, -1], periods[1], recent, steps)
    return Profiles(torch.cat([past, long_past]), torch.cat([future, long_future]), _unrest(season, steps))


def _long_profiles(
    series: Tensor, observed: Tensor, short: Tensor, period: int, recent: int, steps: Tensor
) -> tuple[Tensor, Tensor]:
    """The short season's (period, series) profile, plus what the long season adds to it."""
    before = short[torch.arange(-len(series), 0, device=series.device) % len(short)]
    season = decompose((series - before) * observed, observed, period)
    robust = _earlier(season.swing * season.trust, season.trust, LONG_DECAYS, -(-recent // period) + 1)
    past, future = _unfold(torch.cat([robust, _smoothed(robust[1:], min(period // 2, 42))]), recent, steps)
    return past + before[-recent:], future + short[(steps - 1) % len(short)]


def decompose(series: Tensor, observed: Tensor, period: int) -> Season:
    """The classical decomposition, made to work with gaps and with as little as one season."""
    seasons = max(-(-len(series) // period), 2)
    padding = (0, 0, seasons * period - len(series), 0)
    series, observed = (F.pad(each, padding).unflatten(0, (seasons, period)) for each in (series, observed))
    counts = observed.sum(dim=1, keepdim=True)

    # Taken out first, since a slope within each season would pass for a part of the profile.
    pairs = observed[1:] * observed[:-1]
    recency = 0.7 ** _count(seasons - 1, series).flip(0)
    rises = recency @ (pairs * (series[1:] - series[:-1])).sum(dim=1)
    slope = rises / (recency @ pairs.sum(dim=1) + period / 8)  # for each season
    place = (_count(seasons * period, series) + 0.5) / period
    line = (place - seasons).view(seasons, period, 1) * slope
    series = (series - line) * observed

    # A season with gaps has its level measured against the profile, or the missing phases would tilt it.
    levels = series.sum(dim=1, keepdim=True) / counts.clamp(min=1)
    weights = observed * counts
    profile = (weights * (series - levels)).sum(dim=0) / weights.sum(dim=0).clamp(min=1)
    sums = (series - observed * profile).sum(dim=1)
    hats = (1 - (place[:, None] - 0.5 - _count(seasons, series)).abs()).clamp(min=0)
    level = ((hats @ sums) / (hats @ counts[:, 0]).clamp(min=TINY)).view_as(series)

    swing = series - level
    stray = (swing - profile).abs() * observed
    usual = stray.sum(dim=(0, 1)) / counts.sum(dim=(0, 1)).clamp(min=1) + 1e-4
    return Season(swing, level + line, observed, stray, observed * usual / (usual + stray))


def _earlier(values: Tensor, weights: Tensor, decays: tuple[float, ...], rows: int) -> Tensor:
    """(decays, rows, period, series): the mean over earlier seasons, for each last season and then the next one."""
    seasons = len(values)
    ages = _count(rows, values)[:, None] + (seasons - rows) - _count(seasons, values)
    kernel = torch.cat([(decay ** ages.clamp(min=0) + 1e-12) * (ages >= 0) for decay in decays])
    means = (kernel @ values.flatten(1)) / (kernel @ weights.flatten(1)).clamp(min=TINY)
    return means.unflatten(0, (len(decays), rows)).unflatten(-1, (values.shape[1], -1))


def _smoothed(profiles: Tensor, knots: int) -> Tensor:
    """(..., period, series), blurred around the circle of its phases."""
    knots, period = max(knots, 2), profiles.shape[-2]
    apart = _count(period, profiles)[:, None] * (knots / period) - _count(knots, profiles)
    hats = (1 - torch.minimum(apart.abs(), knots - apart.abs())).clamp(min=0)
    return hats @ ((hats / hats.sum(dim=0)).T @ profiles)


def _unfold(profiles: Tensor, recent: int, steps: Tensor) -> tuple[Tensor, Tensor]:
    period = profiles.shape[2]
    return profiles[:, :-1].flatten(1, 2)[:, -recent:], profiles[:, -1].index_select(1, (steps - 1) % period)


def _unrest(season: Season, steps: Tensor) -> Tensor:
    stray = _earlier(season.stray, season.observed, (DECAYS[-1],), rows=1)[0, 0]
    stray = _smoothed(stray, knots=min(len(stray), 24))
    share = (stray - 1e-5).clamp(min=0) / (stray.mean(dim=0) + 1e-6)  # one season strays by its rounding alone
    return (0.9 * share + 0.1).log().index_select(0, (steps - 1) % len(stray))


def _count(length: int, like: Tensor) -> Tensor:
    return torch.arange(length, device=like.device, dtype=like.dtype)
