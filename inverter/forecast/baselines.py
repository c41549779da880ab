"""The simple forecasts that every score stands beside."""

from dataclasses import dataclass

from torch import Tensor

from inverter.data.windows import Batch
from inverter.forecast.linear import season_source
from inverter.model.standardise import fill_gaps, steps_since_observed

NAMES = ("last", "seasonal", "linear")


@dataclass(frozen=True)
class Baselines:
    weight: Tensor  # (horizon, lookback): ridge regression on the centred window, shared by all variates
    period: int

    def forecasts(self, batch: Batch) -> list[Tensor]:
        """One (batch, horizon, variates) forecast for each of NAMES."""
        horizon, lookback = self.weight.shape
        history = batch.history
        series = fill_gaps(history, batch.complete)
        newest = lookback - 1 - steps_since_observed(history)
        mean = series.mean(dim=-1, keepdim=True)
        return [
            history.gather(1, newest).expand(-1, horizon, -1),
            series[..., season_source(lookback, horizon, self.period)].mT,
            ((series - mean) @ self.weight.to(series).T + mean).mT,
        ]
