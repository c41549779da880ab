"""Linear forecasts in closed form, from sums that take the same memory for any amount of data."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from inverter.data.calendar import Calendar
from inverter.data.split import ChosenSplit, Split
from inverter.data.windows import Batch, Windows
from inverter.forecast.baselines import last_season
from inverter.model.standardise import fill_gaps, standardise

PENALTIES = (1e-5, 1e-4, 1e-3, 1e-2, 1e-1)
HEAVY_PENALTIES = (1.0, 10.0)  # for the few windows that a chosen split may leave
SAMPLES = 100_000  # variate windows
TUNING_SHARE = 1 / 8  # of the training rows, to choose on where there is no validation part


@dataclass(frozen=True, eq=False)
class Moments:
    """Mean products of inputs x, (samples, lookback), and targets y, (samples, horizon)."""

    xx: Tensor
    yx: Tensor
    yy: float

    @classmethod
    def of(cls, pairs: Iterable[tuple[Tensor, Tensor]]) -> "Moments":
        xx = yx = yy = torch.zeros((), dtype=torch.float64)
        samples = 0
        for x, y in pairs:
            xx = xx + x.T @ x
            yx = yx + y.T @ x
            yy = yy + y.square().sum()
            samples += len(x)
        samples = max(samples, 1)
        return cls(xx / samples, yx / samples, float(yy) / samples)

    def error(self, weight: Tensor) -> float:
        """The mean squared error of the forecast `x @ weight.T`."""
        return (self.yy + float((weight * (weight @ self.xx - 2 * self.yx)).sum())) / len(weight)

    def solve(self, penalty: float) -> Tensor:
        """The ridge weights. `penalty` is relative to the inputs' variance."""
        strength = penalty * float(self.xx.diagonal().mean()) or 1.0
        return torch.linalg.solve(self.xx + strength * torch.eye(len(self.xx)), self.yx.T).T.contiguous()

    def best_period(self) -> int:
        """The season, from 2 steps to the lookback, whose last repeat is the best forecast."""
        horizon, lookback = self.yx.shape
        steps = torch.arange(horizon)

        def error(period: int) -> float:
            source = last_season(lookback, horizon, period)
            return float((self.xx[source, source] - 2 * self.yx[steps, source]).sum())

        return min(range(min(2, lookback), lookback + 1), key=error)


@dataclass(frozen=True, eq=False)
class Ridge:
    """A linear forecast of what is left of each centred window, once its cycle over `calendar` is taken out."""

    weight: Tensor  # (horizon, lookback)
    calendar: Calendar | None
    cycles: Tensor  # (variates, slots)
    error: float  # on rows that it was not fitted on; infinite if there are none
    training: Moments
    validation: Moments | None


def fit_ridge(windows: Windows, split: Split, calendar: Calendar | None = None) -> Ridge:
    """On the training part, with the penalty that is best on the validation part or else on the last training rows."""
    windows = windows.shortened()
    tuning = split if split.validation else _tuning_split(split, windows)
    cycles = mean_cycles(windows, tuning, calendar)
    training = Moments.of(_pairs(windows, tuning, "train", calendar, cycles))
    if not tuning.validation:
        return Ridge(training.solve(max(PENALTIES)), calendar, cycles, math.inf, training, validation=None)

    validation = Moments.of(_pairs(windows, tuning, "validation", calendar, cycles))
    penalties = PENALTIES + HEAVY_PENALTIES if isinstance(split, ChosenSplit) else PENALTIES
    weights = {penalty: training.solve(penalty) for penalty in penalties}
    errors = {penalty: validation.error(weight) for penalty, weight in weights.items()}
    penalty = min(penalties, key=errors.__getitem__)
    weight = weights[penalty]
    if tuning != split:  # the rows that were set aside are training rows too
        cycles = mean_cycles(windows, split, calendar)
        training = Moments.of(_pairs(windows, split, "train", calendar, cycles))
        weight = training.solve(penalty)
    return Ridge(weight, calendar, cycles, errors[penalty], training, validation)


def mean_cycles(windows: Windows, split: Split, calendar: Calendar | None) -> Tensor:
    """(variates, slots): the mean standardised value at each point of the cycle, over the training part."""
    if calendar is None:
        return torch.zeros(windows.variates, 0)
    windows = windows.shortened()
    total = torch.zeros(calendar.slots, windows.variates, dtype=torch.float64)
    count = torch.zeros(calendar.slots, dtype=torch.int64)
    for batch in _batches(windows, split, "train"):
        assert batch.clock is not None
        slots = calendar.slot(batch.clock[:, : windows.lookback]).flatten()
        total.index_add_(0, slots, standardise(batch.history).series.mT.flatten(0, 1))
        count += slots.bincount(minlength=calendar.slots)
    return total.T / count.clamp(min=1)


def _tuning_split(split: Split, windows: Windows) -> Split:
    """The last training rows as a validation part, if that leaves a window to fit on."""
    set_aside = max(int(TUNING_SHARE * split.train), windows.horizon)
    if isinstance(split, ChosenSplit):  # its parts may be of any size
        set_aside = min(set_aside, split.train // 4)
        return ChosenSplit(split.train - set_aside, set_aside, split.test)
    if split.train - set_aside < windows.lookback + windows.horizon:
        return split
    return Split(split.train - set_aside, set_aside, split.test)


def _batches(windows: Windows, split: Split, part: str) -> Iterator[Batch]:
    windows = windows.part(split, part)
    return windows.batches(windows.sample(windows.origins, SAMPLES))


def _pairs(
    windows: Windows, split: Split, part: str, calendar: Calendar | None, cycles: Tensor
) -> Iterator[tuple[Tensor, Tensor]]:
    """Histories and targets, each centred on the history's mean and without its cycle."""
    for batch in _batches(windows, split, part):
        window = standardise(batch.history)
        history = window.series * window.scale
        target = fill_gaps(batch.target) - window.mean
        if calendar is not None and batch.clock is not None:
            cycle = cycles.T[calendar.slot(batch.clock)].mT * window.scale
            history = history - cycle[..., : windows.lookback]
            target = target - cycle[..., windows.lookback :]
        usable = batch.scored_cells().any(dim=1)
        yield history[usable], target[usable]
