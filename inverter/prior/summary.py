"""What the prior's network is told about a window: a vector of one size, whatever the window's length."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from inverter.prior.profiles import LONG, MAIN, PROFILES, Profiles

CONTEXT = 2048  # the most steps that the prior looks back
MEMORIES = (0.1, 1.5, 4, 10, 25, 64, 200)  # of the exponential means that a level is made from, in steps
LONG_MEMORIES = (400, 10_000)
ERROR_MEMORIES = (8, 48, 400)
LAGS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 96)
SINGLE, BINS, LONG_BINS = 24, 48, 24  # the newest steps stand alone, and older ones share ever wider bins
MOST_RECENT = 576
PREVIEW = (0, 1, 2, 3, 4, 6, 8, 11, 14, 18, 24, 32, 48, 72)  # the steps ahead at which the network sees the profiles
FEATURES = 6 * BINS + 2 * LONG_BINS + len(ERROR_MEMORIES) * (4 * PROFILES + 2 + 2 * len(LAGS) + 3) + 2 + 16 + 1
FEATURES += 3 * len(PREVIEW)


class Summary(NamedTuple):
    """Series are the last axis. The first row of `levels` is the series' own, and the others are its profiles'."""

    features: Tensor  # (FEATURES, series)
    levels: Tensor  # (1 + PROFILES, MEMORIES, series)
    long_levels: Tensor  # (LONG_MEMORIES, series)
    ages: Tensor  # (MEMORIES, series): the mean age of the values in each level
    skews: Tensor  # (2, series): how far a robust level lies from the mean one
    noise: Tensor  # (series,): the size of one step's error


class Summariser(nn.Module):
    """Holds the fixed weights of the means over time, with the newest step last."""

    memory: Tensor
    long_memory: Tensor
    error_memory: Tensor
    bins: Tensor
    long_bins: Tensor
    age: Tensor
    preview: Tensor

    def __init__(self) -> None:
        super().__init__()
        age = torch.arange(CONTEXT - 1, -1, -1, dtype=torch.float64)
        edges = torch.cat([torch.arange(SINGLE), _geometric(SINGLE, MOST_RECENT, BINS - SINGLE + 1)])
        constants = {
            "memory": _decaying(age, MEMORIES),
            "long_memory": _decaying(age, LONG_MEMORIES),
            "error_memory": _decaying(age, ERROR_MEMORIES),
            "bins": _binned(age, edges),
            "long_bins": _binned(age, _geometric(32, CONTEXT + 32, LONG_BINS + 1) - 32),
            "age": age[:, None],
        }
        for name, constant in constants.items():
            self.register_buffer(name, constant.float(), persistent=False)
        self.register_buffer("preview", torch.tensor(PREVIEW), persistent=False)

    def forward(
        self, series: Tensor, observed: Tensor, floor: Tensor, periods: list[int], profiles: Profiles
    ) -> Summary:
        """Of a scaled (time, series) window with zeros in its gaps. The profiles' first steps are the PREVIEW's."""
        recent = profiles.past.shape[1]
        near, seen = series[-recent:], observed[-recent:]
        parts = torch.cat([near[None], profiles.past]) * seen
        levels = _mean(self.memory, parts, seen)
        adjusted, adjusted_levels = near - parts[1:], levels[0] - levels[1:]
        adjusted = torch.cat([near[None], adjusted])
        adjusted_levels = torch.cat([levels[:1], adjusted_levels])

        errors, noise = self._errors(adjusted, seen, max(periods[0] // 4, 2) if periods else 4)
        shown = [0, 1 + MAIN, 1 + LONG]
        shapes, skews = self._shapes(adjusted[shown], adjusted_levels[shown], seen, noise)
        at_floor = (near <= floor + 1e-3) * seen
        features = [
            errors,
            shapes,
            self._variogram(adjusted[shown[:2]], seen, noise),
            _mean(self.bins, at_floor, seen),
            _mean(self.bins, seen, torch.ones_like(seen)),
            _mean(self.long_bins, series, observed).asinh(),
            _mean(self.long_bins, observed, torch.ones_like(observed)),
            _preview(profiles, noise),
            _sizes(observed.sum(dim=0), periods, noise, floor),
        ]
        ages = _mean(self.memory, self.age[-recent:] * seen, seen)
        return Summary(torch.cat(features), levels, _mean(self.long_memory, series, observed), ages, skews, noise)

    def _errors(self, adjusted: Tensor, seen: Tensor, lag: int) -> tuple[Tensor, Tensor]:
        """How well each profile did, one step and `lag` steps ahead, and how much of it would have been best."""
        sizes, gains = [], []
        for steps in (1, lag):
            pairs = _lagged(seen, steps) * seen
            changes = (adjusted - _lagged(adjusted, steps)) * pairs
            sizes.append(_mean(self.error_memory, changes.abs(), pairs))
            swings = changes[0] - changes[1:]
            agreement = _mean(self.error_memory, swings * changes[0], pairs)
            gains.append((agreement / (_mean(self.error_memory, swings * swings, pairs) + 1e-4)).clamp(-1, 2))
        noise = sizes[0][:, 1].amin(dim=0) + 0.2 * sizes[0][:, 2].amin(dim=0) + 0.01
        logs = [2 * (size / noise + 0.05).log() for size in sizes]
        features = [logs[0], logs[1][1:] - logs[1][:1], logs[1][:1] / 2, *gains]
        return torch.cat(features).flatten(0, 1), noise

    def _shapes(self, adjusted: Tensor, levels: Tensor, seen: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """The recent path with and without its seasons, the size of its steps, and the shape of its spread."""
        paths = _mean(self.bins, (adjusted - levels[:, 1:2]) * seen, seen)
        pairs = _lagged(seen, 1) * seen
        changes = (adjusted[1] - _lagged(adjusted[1], 1)) * pairs / noise
        unrest = _mean(self.bins, changes.abs(), pairs).log1p()

        centred = (adjusted[1] - levels[1, 5]) * seen
        trust = seen / (centred.abs() + 0.2 * noise)
        medians = _mean(self.memory[4::2], centred * trust, trust)
        trust = seen / ((centred - medians[-1]).abs() + 0.2 * noise)
        skews = _mean(self.memory[4::2], centred * trust, trust) + levels[1, 5] - levels[1, 4::2]

        tails = _mean(self.error_memory, changes * changes, pairs).log1p()
        turns = _mean(self.error_memory, (changes * _lagged(changes, 1)).tanh(), pairs)
        unmoved = _mean(self.error_memory, (adjusted[0] == _lagged(adjusted[0], 1)) * pairs, pairs)
        moments = [unrest, tails, 3 * turns, unmoved, (3 * skews / noise).asinh()]
        return torch.cat([(paths / noise).asinh().flatten(0, 1), *moments]), skews

    def _variogram(self, adjusted: Tensor, seen: Tensor, noise: Tensor) -> Tensor:
        """The mean change over each lag, which tells noise from a random walk, a trend and a cycle."""
        sizes = []
        for lag in LAGS:
            pairs = _lagged(seen, lag) * seen
            sizes.append(_mean(self.error_memory, (adjusted - _lagged(adjusted, lag)).abs() * pairs, pairs))
        return 2 * (torch.cat(sizes).flatten(0, 1) / noise).log1p() - 1.5


def _preview(profiles: Profiles, noise: Tensor) -> Tensor:
    """Where in the season the window ends, and whether a weekend lies ahead."""
    main, long = profiles.future[MAIN, : len(PREVIEW)], profiles.future[LONG, : len(PREVIEW)]
    return torch.cat([main.asinh(), ((long - main) / noise).asinh(), 2 * profiles.unrest[: len(PREVIEW)]])


def _sizes(count: Tensor, periods: list[int], noise: Tensor, floor: Tensor) -> Tensor:
    """Sixteen logs and their bends, and whether zero is near."""
    first, second = (count.new_full(count.shape, period) for period in [*periods, 0, 0][:2])
    seasons = [(count / period.clamp(min=1)).log1p() * (period > 0) for period in (first, second)]
    height = (-floor).clamp(min=0)
    logs = [
        count.log1p(),
        first.log1p(),
        second.log1p(),
        *seasons,
        noise.log(),
        height.log1p(),
        (height / noise).log1p(),
    ]
    stacked = torch.stack(logs)
    return torch.cat([stacked / 2, (2 * stacked).sin(), (-height).exp()[None]])


def _mean(kernel: Tensor, values: Tensor, weights: Tensor) -> Tensor:
    """(..., kernels, series): weighted means over time of `values`, which have been multiplied by their weights."""
    steps = weights.shape[0]
    kernel = kernel[:, -steps:]
    return (kernel @ values) / (kernel @ weights).clamp(min=1e-35)


def _lagged(values: Tensor, lag: int) -> Tensor:
    return F.pad(values, (0, 0, lag, 0))[..., : values.shape[-2], :]


def _decaying(age: Tensor, memories: tuple[float, ...]) -> Tensor:
    # The slow tail finds the last value behind a long gap, where the exponential is zero.
    return (-age / torch.tensor(memories)[:, None]).exp() + 1e-3 * (age + 1) ** -8


def _binned(age: Tensor, edges: Tensor) -> Tensor:
    return (edges[:-1, None] <= age) & (age < edges[1:, None])


def _geometric(first: int, last: int, count: int) -> Tensor:
    return torch.logspace(math.log2(first), math.log2(last), count, base=2).round()
