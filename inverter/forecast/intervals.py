"""Prediction intervals by split conformal calibration on the validation part."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Real

import numpy as np
import torch
from torch import Tensor

from inverter.data.schema import UNSEEN, Schema
from inverter.data.windows import Batch, Windows
from inverter.errors import InverterError, option
from inverter.forecast.column_model import ColumnModel
from inverter.model.network import evaluating
from inverter.model.standardise import standardise, steps_since_observed

# The coverages, in percent, at which errors are kept. Model files hold one number for each.
LEVELS = (0, 1, 10, 20, 30, 40, 50, 60, 70, 75, 80, 85, 90, 92.5, 95, 96.5, 98, 99, 99.5, 99.9)
CELLS = 4_000_000  # the most errors to calibrate on
ENOUGH_WINDOWS, ENOUGH_HORIZONS = 500, 10  # to calibrate on without help; windows within a horizon share errors
SPREAD_FLOOR = 0.5  # in training standard deviations; a quiet lookback doesn't promise a quiet future


def band(level: float) -> tuple[float, float]:
    """The quantiles at the two ends of the central interval that covers `level` percent."""
    if not isinstance(level, Real) or not LEVELS[1] <= level <= LEVELS[-1]:
        raise InverterError(
            f"{option('level')} is a percentage from {LEVELS[1]} to {LEVELS[-1]}, such as 90, got {level!r}."
        )
    return 0.5 - level / 200, 0.5 + level / 200


@dataclass(frozen=True, eq=False)
class Intervals:
    """Half an interval is the window's spread, times a factor for the step ahead, times a width for the column."""

    growth: Tensor  # (horizon,)
    widths: Tensor  # (ids, LEVELS); the row for unseen names pools all columns
    windows: int  # how many forecasts they were calibrated on

    def offsets(self, batch: Batch, quantiles: Sequence[float]) -> list[Tensor]:
        """How far each quantile lies from the mean, as (batch, horizon, variates) on the standardised scale."""
        growth = _growth_at(self.growth.to(batch.history), steps_since_observed(batch.history))
        size = _spread(batch) * growth
        return [size * self._signed_widths(quantile).to(size)[batch.ids] for quantile in quantiles]

    def _signed_widths(self, quantile: float) -> Tensor:
        level = 200 * abs(quantile - 0.5)
        place = float(np.interp(level, LEVELS, range(len(LEVELS))))
        below = min(int(place), len(LEVELS) - 2)
        widths = self.widths[:, below].lerp(self.widths[:, below + 1], place - below)
        return widths if quantile > 0.5 else -widths

    def extended(self, schema: Schema) -> "Intervals":
        """For a schema that has grown. Until they are calibrated, its new columns get the pooled widths."""
        added = len(schema.names) + 1 - len(self.widths)
        return replace(self, widths=torch.cat([self.widths, self.widths[UNSEEN].expand(added, -1)]))


def calibrate_intervals(network: ColumnModel, windows: Windows, origins: range, earlier: Intervals | None) -> Intervals:
    """From the errors at `origins`. A column without any keeps its `earlier` intervals, or gets the pooled ones."""
    errors, ages = _relative_errors(network, windows, origins)
    growth = errors.nanmean(dim=(0, 2))
    growth = torch.where(growth > 0, growth, errors.nanmean().clamp(min=1e-12))
    by_variate = (errors / _growth_at(growth, ages)).flatten(0, 1).T.numpy()
    observed = [variate[~np.isnan(variate)] for variate in by_variate]

    pooled = _percentiles(np.concatenate(observed))
    if earlier is None:
        widths = pooled.repeat(len(windows.schema.names) + 1, 1)
    else:
        factor = growth.mean() / earlier.growth.mean()  # moved from one to the other, so that their product stays
        earlier = replace(earlier, growth=earlier.growth * factor, widths=earlier.widths / factor)
        widths = earlier.widths.clone()
        widths[UNSEEN] = pooled
    for id, variate in zip(windows.ids.tolist(), observed, strict=True):
        if len(variate):
            widths[id] = _percentiles(variate)
    intervals = Intervals(growth, widths, len(origins))
    return intervals if earlier is None else _topped_up(intervals, earlier)


def _topped_up(new: Intervals, earlier: Intervals) -> Intervals:
    """A few windows give intervals that are far too narrow, so the earlier ones make up for those that are lacking."""
    wanted = min(earlier.windows, max(ENOUGH_WINDOWS, ENOUGH_HORIZONS * len(new.growth)))
    if new.windows >= wanted:
        return new
    share = new.windows / wanted
    return Intervals(earlier.growth.lerp(new.growth, share), earlier.widths.lerp(new.widths, share), wanted)


def _relative_errors(network: ColumnModel, windows: Windows, origins: range) -> tuple[Tensor, Tensor]:
    """Absolute errors over their window's spread, NaN where not scored, and the age of each window's last value."""
    errors, ages = [], []
    with evaluating(network):
        for batch in network.batches(windows, windows.sample(origins, CELLS // windows.horizon)):
            error = (network(batch) - batch.target).abs() / _spread(batch)
            errors.append(error.masked_fill(~batch.scored_cells(), torch.nan).float().cpu())
            ages.append(steps_since_observed(batch.history).cpu())
    return torch.cat(errors), torch.cat(ages)


def _percentiles(errors: np.ndarray) -> Tensor:
    return torch.tensor(np.percentile(errors, LEVELS), dtype=torch.float32)


def _spread(batch: Batch) -> Tensor:
    """(batch, 1, variates). For its share of gaps, a window is given the training spread, which is one."""
    scale = standardise(batch.history, complete=batch.complete).scale.mT
    gap_share = batch.history.isnan().to(scale.dtype).mean(dim=1, keepdim=True)
    return scale + gap_share + SPREAD_FLOOR


def _growth_at(growth: Tensor, ages: Tensor) -> Tensor:
    """A sensor that fell silent is forecast from further back. Past the horizon, errors grow as a random walk's."""
    horizon = len(growth)
    ahead = torch.arange(horizon, device=ages.device)[:, None] + ages
    random_walk = ((ahead + 1) / horizon).clamp(min=1).sqrt()
    return growth[ahead.clamp(max=horizon - 1)] * random_walk
