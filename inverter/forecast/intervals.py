"""Prediction intervals by split conformal calibration on the validation part."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from inverter.data.calendar import DAY, WEEK, Calendar, step_seconds
from inverter.data.schema import UNSEEN, Schema
from inverter.data.windows import Batch, Windows
from inverter.errors import InverterError, option
from inverter.forecast.blend import pooled_samples
from inverter.forecast.column_model import ColumnModel
from inverter.model.standardise import steps_since_observed
from inverter.prior.outlook import Outlook, logistic_level, logistic_shape

# The coverages, in percent, at which errors are kept. Model files hold one number for each.
LEVELS = (0, 1, 10, 20, 30, 40, 50, 60, 70, 75, 80, 85, 90, 92.5, 95, 96.5, 98, 99, 99.5, 99.9)
USUAL = LEVELS.index(70)
# The independent errors that weigh as much as the prior's own widths, and in a column as much as the table's.
TABLE_SAMPLES, COLUMN_SAMPLES = 30, 100
TIMES = {each.slots: each for each in (Calendar("day", DAY, 24), Calendar("week", WEEK, 7), Calendar("week", WEEK, 1))}
WILDEST = 10.0  # widths; a larger error is a jump, which no band foresees
ENOUGH_WINDOWS, ENOUGH_HORIZONS = 500, 10  # to calibrate on without help; windows within a horizon share errors


def band(level: float) -> tuple[float, float]:
    """The quantiles at the two ends of the central interval that covers `level` percent."""
    if not isinstance(level, Real) or not LEVELS[1] <= level <= LEVELS[-1]:
        raise InverterError(
            f"{option('level')} is a percentage from {LEVELS[1]} to {LEVELS[-1]}, such as 90, got {level!r}."
        )
    return 0.5 - level / 200, 0.5 + level / 200


@dataclass(frozen=True, eq=False)
class Intervals:
    """A bound lies the outlook's width from the median, times factors for the step ahead, the column and the hour."""

    growth: Tensor  # (horizon,)
    widths: Tensor  # (ids, LEVELS); the row for unseen names pools all columns
    by_time: Tensor  # (ids, slots of one of TIMES)
    windows: int  # how many forecasts they were calibrated on

    def quantiles(self, outlook: Outlook, batch: Batch, ages: Tensor, quantiles: Sequence[float]) -> list[Tensor]:
        """Each as (batch, horizon, variates), on the standardised scale."""
        growth = _growth_at(self.growth.to(outlook.median), ages)
        if batch.clock is not None:
            slots = TIMES[self.by_time.shape[1]].slot(batch.clock[:, -len(self.growth) :])
            growth = growth * self.by_time.to(growth)[batch.ids].T[slots]
        lower, upper = growth * outlook.lower, growth * outlook.upper
        return [
            outlook.median + (upper if quantile > 0.5 else lower) * self._signed_widths(quantile).to(growth)[batch.ids]
            for quantile in quantiles
        ]

    def _signed_widths(self, quantile: float) -> Tensor:
        level = 200 * abs(quantile - 0.5)
        place = float(np.interp(level, LEVELS, range(len(LEVELS))))
        below = min(int(place), len(LEVELS) - 2)
        widths = self.widths[:, below].lerp(self.widths[:, below + 1], place - below)
        return widths if quantile > 0.5 else -widths

    def extended(self, schema: Schema) -> "Intervals":
        """For a schema that has grown. Until they are calibrated, its new columns get the pooled widths."""
        added = len(schema.names) + 1 - len(self.widths)
        widths, by_time = (torch.cat([table, table[UNSEEN].expand(added, -1)]) for table in (self.widths, self.by_time))
        return replace(self, widths=widths, by_time=by_time)


class HeldOut(NamedTuple):
    """Forecasts of rows that the model hasn't learned from, as (windows, horizon, variates)."""

    outlook: Outlook
    target: Tensor  # NaN where it isn't scored
    ages: Tensor  # from `stale_steps`
    clock: Tensor | None  # (windows, horizon)
    samples: Tensor  # (variates,): how many independent errors each has
    from_prior: bool  # then the widths are those of real quantiles, and stay so as far as errors are lacking


def calibrate_intervals(held_out: HeldOut, part: Windows, earlier: Intervals | None) -> Intervals:
    """A column without errors keeps its `earlier` intervals, or gets the pooled ones."""
    errors, samples = _relative_errors(held_out, part.floor.float()), pooled_samples(held_out.samples)
    usual = _capped(errors) if held_out.from_prior else errors
    growth, overall = usual.nanmean(dim=(0, 2)), usual.nanmean().clamp(min=1e-12)
    growth = torch.where(growth > 0, growth, overall)
    if held_out.from_prior:
        counts = errors.isfinite().sum(dim=(0, 2))  # a short part reaches the far steps seldom, or never
        at_step = samples / 3 * counts / counts.max()
        growth = _drawn_towards(torch.ones_like(growth), growth / overall, at_step, TABLE_SAMPLES)
    errors, by_time = _without_times(errors / _growth_at(growth, held_out.ages), held_out, part, earlier)
    observed = [variate[~np.isnan(variate)] for variate in errors.flatten(0, 1).T.numpy()]

    pooled = _percentiles(np.concatenate(observed))
    if held_out.from_prior:
        pooled = _widths_towards(logistic_shape(0.5 + torch.tensor(LEVELS) / 200), pooled, samples, TABLE_SAMPLES)
    if earlier is None:
        widths = pooled.repeat(len(part.schema.names) + 1, 1)
    else:
        factor = growth.mean() / earlier.growth.mean()  # moved from one to the other, so that their product stays
        earlier = replace(earlier, growth=earlier.growth * factor, widths=earlier.widths / factor)
        widths = earlier.widths.clone()
        widths[UNSEEN] = pooled
    for id, variate, count in zip(part.ids.tolist(), observed, held_out.samples, strict=True):
        if len(variate):
            own = _percentiles(variate)
            widths[id] = _widths_towards(pooled, own, count, COLUMN_SAMPLES) if held_out.from_prior else own
    intervals = Intervals(growth, widths, by_time, len(part.origins))
    return intervals if earlier is None else _topped_up(intervals, earlier)


def stale_steps(network: ColumnModel, batch: Batch) -> Tensor:
    """(batch, 1, variates): the age of each window's last value, unless the prior has allowed for it already."""
    if network.correction is None:
        return steps_since_observed(batch.history)
    return torch.zeros_like(batch.history[:, :1], dtype=torch.int64)


def _topped_up(new: Intervals, earlier: Intervals) -> Intervals:
    """A few windows give intervals that are far too narrow, so the earlier ones make up for those that are lacking."""
    wanted = min(earlier.windows, max(ENOUGH_WINDOWS, ENOUGH_HORIZONS * len(new.growth)))
    if new.windows >= wanted:
        return new
    share = new.windows / wanted
    growth, widths = earlier.growth.lerp(new.growth, share), earlier.widths.lerp(new.widths, share)
    return Intervals(growth, widths, earlier.by_time.lerp(new.by_time, share), wanted)


def _relative_errors(held_out: HeldOut, floor: Tensor) -> Tensor:
    """How many widths each value lies from the median. NaN where it isn't scored, or where there is no width."""
    outlook, target = held_out.outlook, held_out.target
    widths = torch.where(target < outlook.median, outlook.lower, outlook.upper)
    errors = (target - outlook.median) / widths
    if held_out.from_prior:
        # A value at the floor stands for any below it. Taken as it is, sparse demand would get bands of no width.
        share = torch.rand(errors.shape, generator=torch.Generator().manual_seed(0))
        below = logistic_shape((share * logistic_level(errors)).clamp(1e-30, 1 - 1e-6))
        errors = torch.where(target <= floor, below, errors).clamp(-WILDEST, WILDEST)
    errors = errors.abs().masked_fill(widths <= 0, torch.nan)
    return errors if errors.isfinite().any() else torch.ones_like(errors)


def _without_times(
    errors: Tensor, held_out: HeldOut, part: Windows, earlier: Intervals | None
) -> tuple[Tensor, Tensor]:
    """The errors without what the hour or the weekday does to their size, and those factors by id."""
    step = step_seconds(part.table.step) if held_out.from_prior and part.table.step else WEEK
    count = 24 if step < DAY else 7 if step < WEEK else 1
    by_time = torch.ones(len(part.schema.names) + 1, count) if earlier is None else earlier.by_time.clone()
    if held_out.clock is None or by_time.shape[1] == 1:
        return errors, by_time
    slots = TIMES[by_time.shape[1]].slot(held_out.clock)
    usual = _capped(errors)
    relative = (usual / usual.nanmean(dim=(0, 1))).flatten(0, 1)
    in_slot = F.one_hot(slots.flatten(), by_time.shape[1]).float().T
    sums, cells = in_slot @ relative.nan_to_num(), in_slot @ relative.isfinite().float()  # (slots, variates)
    # Overlapping windows forecast the same rows, and one day's rows in a slot are much alike.
    days = (len(part.origins) + part.horizon - 1) * step / TIMES[by_time.shape[1]].seconds
    samples = (days * cells / cells.amax().clamp(min=1)).minimum(cells)

    together = samples.sum(dim=1) / part.variates**0.5
    pooled = _drawn_towards(
        torch.ones(1), (sums.sum(dim=1) + 1e-3) / (cells.sum(dim=1) + 1e-3), together, TABLE_SAMPLES
    )
    own = _drawn_towards(pooled[:, None], (sums + 1e-3) / (cells + 1e-3), samples, COLUMN_SAMPLES)
    is_judged = held_out.samples > 0
    by_time[[UNSEEN] if earlier else slice(None)] = pooled
    by_time[part.ids[is_judged]] = own.T[is_judged]
    return errors / own[slots], by_time


def _widths_towards(expected: Tensor, measured: Tensor, samples: Tensor, needed: float) -> Tensor:
    """By level. Few errors lie beyond a wide interval, so those say less about it."""
    beyond = ((100 - torch.tensor(LEVELS)) / 20).clamp(max=1)
    scale = _drawn_towards(expected[USUAL], measured[USUAL], samples, needed) / expected[USUAL].clamp(min=1e-12)
    widths = _drawn_towards(scale * expected, measured, samples * beyond, 2 * needed)
    return widths.cummax(dim=0).values


def _drawn_towards(expected: Tensor, measured: Tensor, samples: Tensor, needed: float) -> Tensor:
    """Halfway between them with `needed` samples, but never further from the measurement than chance explains."""
    distance = (expected.clamp(min=1e-12) / measured.clamp(min=1e-12)).log()
    chance = 2 / samples.sqrt()
    return measured * (distance * needed / (samples + needed)).clamp(-chance, chance).exp()


def _capped(errors: Tensor) -> Tensor:
    """For means. One jump after a calm spell is hundreds of widths, and would outweigh all the rest."""
    return errors.clamp(max=2 * float(np.nanpercentile(errors.numpy(), 90)))


def _percentiles(errors: np.ndarray) -> Tensor:
    return torch.tensor(np.percentile(errors, LEVELS), dtype=torch.float32)


def _growth_at(growth: Tensor, ages: Tensor) -> Tensor:
    """A sensor that fell silent is forecast from further back. Past the horizon, errors grow as a random walk's."""
    horizon = len(growth)
    ahead = torch.arange(horizon, device=ages.device)[:, None] + ages
    random_walk = ((ahead + 1) / horizon).clamp(min=1).sqrt()
    return growth[ahead.clamp(max=horizon - 1)] * random_walk
