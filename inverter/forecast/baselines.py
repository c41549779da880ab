"""The simple forecasts that every score stands beside."""

from dataclasses import dataclass

import torch
from torch import Tensor

from inverter.data.split import Split
from inverter.data.windows import Batch, Windows
from inverter.model.standardise import fill_gaps, steps_since_observed

SEASONS_BACK = 3  # how far to look for a value where the last season has a gap
CELLS = 2**20  # the most to compare seasons on


@dataclass(frozen=True, eq=False)
class Baselines:
    """The last value, the last season, and ridge regression."""

    ridge: Tensor  # (horizon, lookback), on the centred window and shared by all variates
    period: int  # of the season, in steps; it may be longer than any window

    def forecasts(self, windows: Windows, batch: Batch) -> dict[str, Tensor]:
        """Each baseline's (batch, horizon, variates), on the standardised scale, for a batch of all of `windows`."""
        assert batch.origins is not None
        horizon, lookback = self.ridge.shape
        last_observed = batch.history.shape[1] - 1 - steps_since_observed(batch.history)
        last = batch.history.gather(1, last_observed).expand(-1, horizon, -1)
        series = fill_gaps(batch.history[:, -lookback:], batch.complete)
        if self.period <= lookback:
            seasonal = series[..., last_season(lookback, horizon, self.period)].mT
        else:
            seasonal = repeat_season(windows, batch.origins, self.period)
        mean = series.mean(dim=-1, keepdim=True)
        return {
            "last": last,
            "seasonal": torch.where(seasonal.isnan(), last, seasonal),
            "linear": ((series - mean) @ self.ridge.to(series).T + mean).mT,
        }


def last_season(lookback: int, horizon: int, period: int) -> Tensor:
    """For each forecast step, the lookback step at the same point of the last season."""
    return lookback - period + torch.arange(horizon) % period


def repeat_season(windows: Windows, origins: Tensor, period: int) -> Tensor:
    """(origins, horizon, variates), read from the table itself. NaN where no recent season has a value."""
    rows = origins[:, None] + last_season(0, windows.horizon, period).to(origins.device)
    forecast = _values_at(windows, rows)
    for back in range(1, 1 if windows.complete else SEASONS_BACK):
        forecast = torch.where(forecast.isnan(), _values_at(windows, rows - back * period), forecast)
    return forecast


def best_season(windows: Windows, split: Split, seasons: tuple[float, ...]) -> int | None:
    """The one whose repeat is the best forecast of the training rows. None if no season fits before the test part."""
    periods = [round(season) for season in seasons if round(season) <= split.learned]
    if len(periods) < 2 or periods[1] > 2 * split.train // 3:  # too few rows would be left to compare on
        return periods[0] if periods else None
    origins = windows.sample(range(periods[1], split.train), CELLS // windows.horizon)
    rows = origins[:, None] + torch.arange(windows.horizon)
    truth = _values_at(windows, rows).masked_fill((rows >= split.train)[..., None] | ~windows.is_target, torch.nan)
    shorter, longer = ((repeat_season(windows, origins, period) - truth).square() for period in periods)
    return periods[1] if (longer - shorter).nansum() < 0 else periods[0]


def _values_at(windows: Windows, rows: Tensor) -> Tensor:
    """(..., variates), and NaN before the first row."""
    return windows.series.T[rows.clamp(min=0)].masked_fill((rows < 0)[..., None], torch.nan)
