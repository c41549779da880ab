"""The effects of dates: found in the daily means that the columns share or that one has alone, and sized for each."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from inverter.data.calendar import DAY, step_seconds
from inverter.data.dates import END_DAY, FIRST_DAY, FRIDAY, weekday_of
from inverter.data.windows import Windows
from inverter.forecast.effects import LOG_FACTORS
from inverter.training.effects.patterns import Found, days_of, find_patterns
from inverter.training.effects.smoothing import TINY, Smoother, amounts_above, log_offset, noise_level

SMOOTHER = Smoother(reach=14, period=7)
FEWEST_DAYS = 84
MOST_SEARCHED = 128  # columns
PASSES = 4
ODD = 2.5  # noise levels, beyond which a day says less and less about the days around it
SUNDAY = 6


class DateResponse(NamedTuple):
    """The effects of dates on some variates."""

    variates: Tensor
    found: list[Found]
    applies: Tensor  # (variates, patterns)
    weights: Tensor  # (variates, patterns)
    gaps: Tensor  # (variates, 7)
    is_proportional: Tensor


@dataclass(frozen=True, eq=False)
class Days:
    """Daily means, (variates, days), and which of their days are ordinary."""

    values: Tensor  # above the data's zero for a column that is never negative
    days: np.ndarray
    trust: Tensor  # 0 at a gap, and small on an odd day
    residuals: Tensor  # in noise levels, and of logarithms for a column that is never negative
    weekdays: Tensor  # (variates, 7): each one's usual departure, in the same units

    @classmethod
    def of(cls, windows: Windows, variates: Tensor, rows: int, passes: int = PASSES) -> "Days":
        assert windows.clock is not None
        values, days = _daily_means(windows.series[variates, :rows], windows.clock[:rows] // DAY)
        floor = windows.floor[variates, None]
        values = torch.where(floor.isfinite(), amounts_above(values, floor), values)
        even = torch.where(floor.isfinite(), (values + log_offset(values)).log(), values).nan_to_num()

        observed = ~values.isnan()
        is_open = values > values.nan_to_num(torch.inf).amin(dim=1, keepdim=True)
        trust = observed.double()
        for _ in range(passes):
            residuals = even - SMOOTHER(even, trust)
            # A pattern as plain as a month's last days takes up a tenth of them, so the level is read below that.
            noise = noise_level(residuals, is_open, share=0.75).nan_to_num(1.0).clamp(min=1e-3)
            trust = observed * (ODD * noise / residuals.abs()).clamp(max=1) ** 2
        weekdays = _weekday_means(SMOOTHER.season(even, trust), trust, days)
        return cls(values, days, trust, (residuals / noise).masked_fill(~observed, torch.nan), weekdays / noise)


def has_dates(windows: Windows, rows: int) -> bool:
    """Whether the first rows have a step of a day or less, and span enough days that the rules know."""
    if windows.clock is None or windows.table.step is None or step_seconds(windows.table.step) >= 2 * DAY:
        return False
    first, last = (windows.clock[[0, rows - 1]] // DAY).tolist()
    return first >= FIRST_DAY and first + FEWEST_DAYS <= last < END_DAY


def date_response(windows: Windows, variates: Tensor, rows: int, is_proportional: Tensor) -> DateResponse | None:
    """`is_proportional` is by variate. A few special days can't tell the two kinds of effect apart."""
    stride = math.ceil(len(variates) / MOST_SEARCHED)
    searched = Days.of(windows, variates[::stride], rows)
    rest_day = _rest_day(searched.weekdays)
    common, own = _search(searched, rest_day)
    found = list(dict.fromkeys([*common, *(each for patterns in own for each in patterns)]))
    if not found:
        return None
    applies = torch.tensor([each in common for each in found]).repeat(len(variates), 1)
    applies[::stride] |= torch.tensor([[each in patterns for each in found] for patterns in own])

    daily = searched if stride == 1 else Days.of(windows, variates, rows, passes=1)
    sizes = Sizes(daily, found, applies, rest_day)
    added_weights, added_gaps = sizes.estimate(is_proportional=False, among=~is_proportional)
    scaled_weights, scaled_gaps = sizes.estimate(is_proportional=True, among=is_proportional)
    weights = torch.where(is_proportional[:, None], scaled_weights, added_weights)
    gaps = torch.where(is_proportional[:, None], scaled_gaps, added_gaps)
    return DateResponse(variates, found, applies, weights, gaps, is_proportional)


def _search(daily: Days, rest_day: int) -> tuple[list[Found], list[list[Found]]]:
    """The patterns of the columns' mean, in which their own noise cancels, and then those of each column alone."""
    gaps = (daily.weekdays[:, rest_day, None] - daily.weekdays).nan_to_num()
    mean = daily.residuals.nanmean(dim=0)
    noise = noise_level(mean, ~mean.isnan(), share=0.75).nan_to_num(1.0).clamp(min=len(gaps) ** -0.5)
    common = find_patterns((mean / noise).numpy(), (gaps.mean(dim=0) / noise).numpy(), daily.days)
    if len(gaps) == 1:
        return common, [[]]
    residuals = daily.residuals.numpy().copy()
    for pattern, _ in common:
        residuals[:, days_of(pattern, daily.days)] = np.nan
    cost = 1 + math.log(len(gaps))
    return common, [find_patterns(*column, daily.days, cost) for column in zip(residuals, gaps.numpy(), strict=True)]


class Sizes:
    """How far the special days lie from what the ordinary days around them suggest."""

    def __init__(self, daily: Days, found: list[Found], applies: Tensor, rest_day: int) -> None:
        self.values, self.applies, self.rest_day = daily.values, applies, rest_day
        self.weekday = torch.from_numpy(weekday_of(daily.days))
        self.holds = torch.from_numpy(np.stack([days_of(each.pattern, daily.days) for each in found]))
        is_day_off = torch.tensor([each.is_day_off for each in found])
        self.is_off = (applies & is_day_off).double() @ self.holds.double() > 0
        # A little weight is left on the special days, for when there are no others nearby.
        trust = daily.trust * torch.where(applies.double() @ self.holds.double() > 0, 1e-3, 1.0)
        self.usual = SMOOTHER(daily.values.nan_to_num(), trust)
        self.weekdays = _weekday_means(daily.values.nan_to_num(), trust, daily.days)
        squares = (trust * (daily.values - self.usual) ** 2).nansum(dim=1, keepdim=True)
        self.noise = (squares / trust.sum(dim=1, keepdim=True)).sqrt().nan_to_num(1.0).clamp(min=1e-4)

    def estimate(self, is_proportional: bool, among: Tensor) -> tuple[Tensor, Tensor]:
        """The weights and the weekdays' gaps, pooled `among` some variates. Each pattern takes what the last leaves."""
        rest, weekdays = self.weekdays[:, self.rest_day, None], self.weekdays
        if is_proportional:
            gaps = (rest.clamp(min=TINY) / weekdays.clamp(min=TINY)).log().nan_to_num().clamp(*LOG_FACTORS)
            expected = self.usual.clamp(min=0) * (self.is_off * gaps[:, self.weekday]).exp()
        else:
            gaps = (rest - weekdays).nan_to_num()
            expected = self.usual + self.is_off * gaps[:, self.weekday]

        weights = torch.zeros(self.applies.shape, dtype=torch.float64)
        for number, holds in enumerate(self.holds):
            applies = (self.applies[:, number] & among)[:, None]
            excess = (self.values - expected)[:, holds] / self.noise
            # What a weight of one adds to each day, in noise levels.
            lever = expected[:, holds] / self.noise if is_proportional else torch.ones_like(excess)
            lever, excess = lever * (applies & ~excess.isnan()), (excess * applies).nan_to_num()
            products, squares = (lever * excess).sum(dim=1, keepdim=True), lever.square().sum(dim=1, keepdim=True)
            change = _pooled(products, squares) * applies
            if is_proportional:
                weights[:, number] = (1 + change[:, 0]).clamp(min=TINY).log()
                expected[:, holds] *= (1 + change).clamp(min=TINY)
            else:
                weights[:, number] = (change * self.noise)[:, 0]
                expected[:, holds] += change * self.noise
        return weights, gaps


def _pooled(products: Tensor, squares: Tensor) -> Tensor:
    """Each variate's own estimate, products / squares, drawn towards the others' by as much as they agree."""
    has_evidence = squares > 1
    if not has_evidence.any():
        return torch.zeros_like(products)
    own, variances = (products / squares)[has_evidence], 1 / squares[has_evidence]
    spread = (own.var(correction=0) - variances.mean()).clamp(min=TINY)
    shared = (own / (variances + spread)).sum() / (1 / (variances + spread)).sum()
    return shared + spread * (products - squares * shared) / (1 + spread * squares)


def _daily_means(series: Tensor, day_of_row: Tensor) -> tuple[Tensor, np.ndarray]:
    """A day that lacks many of its rows is a gap, since it would show the time of day and not the date."""
    days = np.arange(int(day_of_row.min()), int(day_of_row.max()) + 1)
    blank = series.new_zeros(len(series), len(days))
    sums = blank.index_add(1, day_of_row - days[0], series.nan_to_num())
    counts = blank.index_add(1, day_of_row - days[0], (~series.isnan()).double())
    usual = counts.masked_fill(counts == 0, torch.nan).nanmedian(dim=1, keepdim=True).values
    return (sums / counts).masked_fill(counts < 0.8 * usual, torch.nan), days


def _weekday_means(values: Tensor, weights: Tensor, days: np.ndarray) -> Tensor:
    """(variates, 7), with NaN for a weekday that has no values."""
    is_weekday = torch.from_numpy(weekday_of(days)[:, None] == np.arange(7)).double()
    return (values * weights) @ is_weekday / (weights @ is_weekday)


def _rest_day(weekdays: Tensor) -> int:
    """Sunday, unless Friday or Saturday is plainly the week's lowest."""
    profile = weekdays.nanmean(dim=0).nan_to_num()
    lowest = int(profile.argmin())
    return lowest if lowest >= FRIDAY and profile[lowest] < profile[SUNDAY] - 2 else SUNDAY
