"""The simple forecasts that every score stands beside."""

from dataclasses import dataclass

import torch
from torch import Tensor

from inverter.data.windows import Batch
from inverter.model.standardise import fill_gaps, steps_since_observed


@dataclass(frozen=True, eq=False)
class Baselines:
    """The last value, the last season, and ridge regression."""

    ridge: Tensor  # (horizon, lookback), on the centred window and shared by all variates
    period: int  # of the season, in steps

    def forecasts(self, batch: Batch) -> dict[str, Tensor]:
        """Each baseline's (batch, horizon, variates), on the standardised scale."""
        horizon, lookback = self.ridge.shape
        last_observed = lookback - 1 - steps_since_observed(batch.history)
        series = fill_gaps(batch.history, batch.complete)
        mean = series.mean(dim=-1, keepdim=True)
        return {
            "last": batch.history.gather(1, last_observed).expand(-1, horizon, -1),
            "seasonal": series[..., last_season(lookback, horizon, self.period)].mT,
            "linear": ((series - mean) @ self.ridge.to(series).T + mean).mT,
        }


def last_season(lookback: int, horizon: int, period: int) -> Tensor:
    """For each forecast step, the lookback step at the same point of the last season."""
    return lookback - period + torch.arange(horizon) % period
