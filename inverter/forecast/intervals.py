"""Prediction intervals by split conformal calibration on the validation part."""

from dataclasses import dataclass
from numbers import Real

import numpy as np
import torch
from torch import Tensor

from inverter.data.windows import Batch, Windows
from inverter.errors import InverterError
from inverter.forecast.loss import scored_cells
from inverter.forecast.named_model import NamedModel
from inverter.model.network import evaluating
from inverter.model.standardise import standardise, steps_since_observed

LEVELS = (0, 1, 10, 20, 30, 40, 50, 60, 70, 75, 80, 85, 90, 92.5, 95, 96.5, 98, 99, 99.5, 99.9)
CELLS = 4_000_000
SPREAD_FLOOR = 0.5  # in training standard deviations; a quiet lookback doesn't promise a quiet future


@dataclass(frozen=True)
class Intervals:
    """Half an interval is the window's spread, times a factor for the step, times a quantile for the column."""

    growth: Tensor  # (horizon,)
    quantiles: Tensor  # (columns + 1, LEVELS); row 0 pools all columns, for unseen names

    @classmethod
    def calibrate(cls, network: NamedModel, windows: Windows, origins: range) -> "Intervals":
        sizes, ages = [], []
        with evaluating(network):
            for batch in windows.to(network.device).batches(windows.sample(origins, CELLS // windows.horizon)):
                size = (network(batch) - batch.future).abs() / _spread(batch)
                sizes.append(size.masked_fill(~scored_cells(batch), torch.nan).float().cpu())
                ages.append(steps_since_observed(batch.history).cpu())
        size = torch.cat(sizes)
        growth = size.nanmean(dim=(0, 2))
        growth = torch.where(growth > 0, growth, size.nanmean().clamp(min=1e-12))
        by_column = (size / _growth_at(growth, torch.cat(ages))).flatten(0, 1).T.numpy()
        observed = [column[~np.isnan(column)] for column in by_column]
        pooled = np.percentile(np.concatenate(observed), LEVELS)
        rows = [np.percentile(column, LEVELS) if len(column) else pooled for column in observed]
        return cls(growth, torch.tensor(np.stack([pooled, *rows]), dtype=torch.float32))

    def half_widths(self, batch: Batch, level: float) -> Tensor:
        """(batch, horizon, variates): half the interval at `level` percent."""
        if not isinstance(level, Real) or not LEVELS[1] <= level <= LEVELS[-1]:
            raise InverterError(f"level is a percentage from {LEVELS[1]} to {LEVELS[-1]}, such as 90, got {level!r}.")
        place = float(np.interp(level, LEVELS, range(len(LEVELS))))
        below = min(int(place), len(LEVELS) - 2)
        quantiles = self.quantiles[:, below].lerp(self.quantiles[:, below + 1], place - below).to(batch.history)
        growth = _growth_at(self.growth.to(batch.history), steps_since_observed(batch.history))
        return _spread(batch) * growth * quantiles[batch.ids]


def _spread(batch: Batch) -> Tensor:
    """(batch, 1, variates). For its share of gaps, a window is given the training spread, which is one."""
    scale = standardise(batch.history, complete=batch.complete).scale.mT
    return scale + batch.history.isnan().to(scale.dtype).mean(dim=1, keepdim=True) + SPREAD_FLOOR


def _growth_at(growth: Tensor, ages: Tensor) -> Tensor:
    """A sensor that fell silent is forecast from further back. Past the horizon, errors grow as a random walk's."""
    ahead = torch.arange(len(growth), device=ages.device)[:, None] + ages
    return growth[ahead.clamp(max=len(growth) - 1)] * ((ahead + 1) / len(growth)).clamp(min=1).sqrt()
