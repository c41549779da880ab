"""Prediction intervals by split conformal calibration on the validation part."""

from dataclasses import dataclass
from numbers import Real

import numpy as np
import torch
from torch import Tensor

from inverter.data.windows import Windows
from inverter.errors import InverterError
from inverter.forecast.loss import scored_cells
from inverter.forecast.named_model import NamedModel
from inverter.model.network import evaluating
from inverter.model.window import standardise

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
        sizes = []
        with evaluating(network):
            for batch in windows.to(network.device).batches(windows.sample(origins, CELLS // windows.horizon)):
                size = (network(batch) - batch.future).abs() / cls.spread(batch.history)
                sizes.append(size.masked_fill(~scored_cells(batch), torch.nan).float().cpu())
        size = torch.cat(sizes)
        growth = size.nanmean(dim=(0, 2))
        growth = torch.where(growth > 0, growth, size.nanmean().clamp(min=1e-12))
        by_column = (size / growth[:, None]).flatten(0, 1).T.numpy()
        observed = [column[~np.isnan(column)] for column in by_column]
        pooled = np.percentile(np.concatenate(observed), LEVELS)
        rows = [np.percentile(column, LEVELS) if len(column) else pooled for column in observed]
        return cls(growth, torch.tensor(np.stack([pooled, *rows]), dtype=torch.float32))

    @staticmethod
    def spread(history: Tensor) -> Tensor:
        """(batch, 1, variates)"""
        return standardise(history).scale.mT + SPREAD_FLOOR

    def widths(self, ids: Tensor, level: float) -> Tensor:
        """(horizon, variates): half the interval at `level` percent, for a spread of one."""
        if not isinstance(level, Real) or not LEVELS[1] <= level <= LEVELS[-1]:
            raise InverterError(f"level is a percentage from {LEVELS[1]} to {LEVELS[-1]}, such as 90, got {level!r}.")
        place = float(np.interp(level, LEVELS, range(len(LEVELS))))
        below = min(int(place), len(LEVELS) - 2)
        quantiles = self.quantiles[ids.cpu()]
        return self.growth[:, None] * quantiles[:, below].lerp(quantiles[:, below + 1], place - below)
