"""A forecast in the data's units: its numbers, and the frame that shows it."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import accumulate
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from inverter.data.clock import shown_steps
from inverter.data.windows import Batch, Windows
from inverter.errors import InverterError, option, require_count
from inverter.forecast.column_model import ColumnModel
from inverter.forecast.intervals import Intervals, band, stale_steps
from inverter.model.architecture import MAX_STEPS
from inverter.model.network import evaluating
from inverter.prior.outlook import Outlook

Numbers = float | Iterable[float] | None

USUAL_LEVEL = 80.0  # of the band that a picture or a backtest shows unasked
LOWEST_QUANTILE = 0.0005  # the lower end of the widest band


@dataclass(frozen=True, eq=False)
class Prediction:
    """Each tensor is (windows, horizon, variates), in the data's units. Frames and scores both start from here."""

    mean: Tensor
    quantiles: dict[float, Tensor]  # by probability

    def interval(self, level: float) -> tuple[Tensor, Tensor]:
        low, high = band(level)
        return self.quantiles[low], self.quantiles[high]


@dataclass(frozen=True)
class Uncertainty:
    """The bands and the quantiles that a forecast is to show."""

    levels: tuple[float, ...] = ()  # in percent
    quantiles: tuple[float, ...] = ()

    @classmethod
    def of(cls, level: Numbers, quantiles: Numbers = None) -> "Uncertainty":
        """From a user's arguments, each of which is none, one or several numbers."""
        levels, quantiles = _as_tuple(level), _as_tuple(quantiles)
        for each in levels:
            band(each)
        for each in quantiles:
            if not isinstance(each, Real) or not LOWEST_QUANTILE <= float(each) <= 1 - LOWEST_QUANTILE:
                raise InverterError(
                    f"A quantile is a share from {LOWEST_QUANTILE} to {1 - LOWEST_QUANTILE}, such as 0.1, got {each!r}."
                )
        return cls(tuple(map(float, levels)), tuple(map(float, quantiles)))

    @property
    def columns(self) -> dict[str, float]:
        """The quantile that each ending of a column's name stands for."""
        bounds = {
            ending: quantile
            for level in self.levels
            for ending, quantile in zip(band_names("", level), band(level), strict=True)
        }
        return bounds | {quantile_name("", quantile): quantile for quantile in self.quantiles}


def _as_tuple(numbers: Numbers) -> tuple[Any, ...]:
    if numbers is None:
        return ()
    return tuple(numbers) if isinstance(numbers, Iterable) and not isinstance(numbers, str) else (numbers,)


def require_horizon(asked: int | None, fitted: int) -> int:
    """The steps to forecast. More than the model's own would have no calibrated errors, so they are refused."""
    if asked is None:
        return fitted
    require_count(option("horizon"), asked, maximum=MAX_STEPS)
    if asked > fitted:
        raise InverterError(
            f"This model forecasts up to {fitted} steps. For {asked}, fit again with {option('horizon', asked)}."
        )
    return int(asked)


def predict(
    network: ColumnModel,
    intervals: Intervals | None,
    windows: Windows,
    batch: Batch,
    quantiles: Iterable[float] = (),
    start: Outlook | None = None,
) -> Prediction:
    """The mean and `quantiles` for a batch of `windows` that is on the network's device."""
    with evaluating(network):
        network.count_tokens(windows)  # so that a refusal names the columns
        outlook = network.outlook(batch, start)
    rising = sorted(set(quantiles))
    if not rising:
        return Prediction(in_units(windows, outlook.mean), {})
    if intervals is None:
        raise InverterError(
            "This model has no intervals, because its errors were never calibrated on a validation part. "
            f"Fit it with one, as in {option('Training.split', '0.9,0.1,0')}."
        )
    bounds = intervals.quantiles(outlook, batch, stale_steps(network, batch), rising)
    uncrossed = accumulate((in_units(windows, bound) for bound in bounds), torch.maximum)
    return Prediction(in_units(windows, outlook.mean), dict(zip(rising, uncrossed, strict=True)))


def in_units(windows: Windows, standardised: Tensor) -> Tensor:
    """The floor is applied in the data's units, since rounding would leave a value just below zero."""
    values = windows.in_units(standardised)
    return values.masked_fill((values <= 0) & windows.floor.isfinite().to(values.device), 0)


def band_names(name: str, level: float) -> tuple[str, str]:
    return f"{name}-lo-{level:g}", f"{name}-hi-{level:g}"


def quantile_name(name: str, quantile: float) -> str:
    return f"{name}-q{100 * quantile:g}"


def forecast_frame(
    prediction: Prediction, windows: Windows, origin: int, shown: Uncertainty, steps: int
) -> pd.DataFrame:
    """The prediction of the one window at `origin`: times by targets, and then each target's bounds and quantiles."""
    times, places = shown_steps(windows.table, origin, windows.horizon)
    targets, columns = windows.targets, shown.columns

    def by_target(values: Tensor) -> pd.DataFrame:
        return pd.DataFrame(values[0].cpu().numpy()[places[:steps]], times[:steps], windows.names)[targets]

    mean = by_target(prediction.mean)
    if not columns:
        return mean
    quantiles = [by_target(prediction.quantiles[quantile]) for quantile in columns.values()]
    side_by_side = np.stack(quantiles, axis=-1).reshape(steps, -1)
    labels = [name + ending for name in targets for ending in columns]
    return pd.concat([mean, pd.DataFrame(side_by_side, mean.index, labels)], axis=1)
