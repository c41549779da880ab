"""Cutting training windows, of every length and step, from generated series."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from bench.pretrain.generator import Generator, log_uniform
from inverter.prior.summary import CONTEXT

STEPS_AHEAD = 24  # scored in each window
WINDOWS_PER_SERIES = 20


class Step(NamedTuple):
    """A kind of table: how often it is drawn, its seasons, and its usual longest history and horizon."""

    share: float
    seasons: tuple[float, ...]
    history: int
    horizon: int


STEPS = (
    Step(1.0, (), 60, 8),  # years
    Step(1.5, (), 1024, 96),
    Step(1.5, (4,), 160, 12),
    Step(4.0, (12,), 200, 18),
    Step(1.0, (12,), 800, 24),
    Step(1.2, (52.18,), 520, 26),
    Step(3.5, (7, 365.25), 1500, 42),
    Step(0.7, (5, 261), 1500, 30),
    Step(4.0, (24, 168), CONTEXT, 96),
    Step(0.8, (48, 336), CONTEXT, 96),
    Step(1.2, (96, 672), CONTEXT, 144),
    Step(0.6, (144, 1008), CONTEXT, 144),
    Step(0.8, (288, 2016), CONTEXT, 144),
    Step(1.5, (math.nan,), 1024, 64),  # a period of any length
)


class Group(NamedTuple):
    """Windows that share a length, their seasons and the steps that are scored."""

    history: Tensor  # (time, windows)
    floor: Tensor
    seasons: tuple[float, ...]
    steps: Tensor
    target: Tensor  # (steps, windows)


def groups(random: np.random.Generator, count: int, size: int) -> Iterator[Group]:
    """`count` groups of `size` windows. Each series serves several groups, since making it costs more than a step."""
    shares = np.array([step.share for step in STEPS])
    banks = []
    for kind in random.choice(len(STEPS), count // WINDOWS_PER_SERIES, p=shares / shares.sum()):
        step = STEPS[kind]
        seasons = tuple(log_uniform(random, 3, 300) if math.isnan(season) else season for season in step.seasons)
        generator = Generator(random, step.history + 8 * step.horizon, seasons)
        bank = np.stack([generator.series() for _ in range(size)], axis=1)
        banks += WINDOWS_PER_SERIES * [(step._replace(seasons=seasons), torch.tensor(bank, dtype=torch.float32))]
    for place in random.permutation(len(banks)):
        yield _cut(random, *banks[place])


def _cut(random: np.random.Generator, step: Step, bank: Tensor) -> Group:
    length = round(log_uniform(random, 3 if random.random() < 0.25 else step.history / 8, 1.3 * step.history))
    length = min(96 if step.horizon >= 96 and random.random() < 0.1 else length, step.history)
    horizon = round(step.horizon * (8 if random.random() < 0.1 else log_uniform(random, 0.3, 2)))
    origin = int(random.integers(length, len(bank) - horizon + 1))
    # The nearer steps more often, and each of the further ones sometimes.
    spaced = (np.arange(STEPS_AHEAD) + random.random(STEPS_AHEAD)) / STEPS_AHEAD
    steps = torch.tensor(1 + horizon * spaced**1.5).long()

    history = bank[origin - length : origin]
    floor = torch.where(bank.amin(dim=0) >= 0, 0, -torch.inf)
    seasons = step.seasons[: 1 if random.random() < 0.05 else 2]
    return Group(_with_gaps(random, history), floor, seasons, steps, bank[origin + steps - 1])


def _with_gaps(random: np.random.Generator, history: Tensor) -> Tensor:
    """A late start, scattered gaps, an outage or a silent end, each in some of the windows."""
    length, size = history.shape
    age = np.arange(length - 1, -1, -1)[:, None]
    missing = np.zeros((length, size), dtype=bool)
    late, scattered, outage = (slice(size * first // 32, size * last // 32) for first, last in ((0, 5), (4, 7), (6, 9)))
    missing[:, late] = age >= length ** random.uniform(0.1, 1, missing[0, late].shape)
    missing[:, scattered] |= (
        random.random(missing[:, scattered].shape) < random.random(missing[0, scattered].shape) ** 2 * 0.7
    )
    end = length ** random.uniform(0, 1, missing[0, outage].shape) * (random.random(missing[0, outage].shape) < 0.7)
    missing[:, outage] |= (end - 1 <= age) & (age < end + length ** random.uniform(0, 0.8, end.shape) - 1)
    missing[-1] &= ~missing.all(axis=0)
    return history.masked_fill(torch.from_numpy(missing), torch.nan)
