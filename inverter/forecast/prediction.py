"""A forecast in the data's units: where it starts, its numbers, and the frame that shows it."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from torch import Tensor

from inverter.data.names import quoted
from inverter.data.windows import Batch, Windows
from inverter.errors import InverterError, option
from inverter.forecast.column_model import ColumnModel
from inverter.forecast.intervals import Intervals, band
from inverter.model.network import evaluating
from inverter.model.standardise import steps_since_observed

log = logging.getLogger("inverter")


@dataclass(frozen=True, eq=False)
class Prediction:
    """Each tensor is (windows, horizon, variates), in the data's units. Frames and scores both start from here."""

    mean: Tensor
    quantiles: dict[float, Tensor]  # by probability

    def interval(self, level: float) -> tuple[Tensor, Tensor]:
        low, high = band(level)
        return self.quantiles[low], self.quantiles[high]


def predict(
    network: ColumnModel, intervals: Intervals | None, windows: Windows, batch: Batch, quantiles: Sequence[float] = ()
) -> Prediction:
    """The mean and `quantiles` for a batch of `windows` that is on the network's device."""
    with evaluating(network):
        network.count_tokens(windows)  # so that a refusal names the columns
        mean = network(batch)
    if not quantiles:
        return Prediction(windows.in_units(mean), {})
    if intervals is None:
        raise InverterError(
            "This model has no intervals, because its errors were never calibrated on a validation part. "
            f"Fit it with one, as in {option('Training.split', '0.9,0.1,0')}."
        )
    bounds = [windows.in_units(mean + offset) for offset in intervals.offsets(batch, quantiles)]
    return Prediction(windows.in_units(mean), dict(zip(quantiles, bounds, strict=True)))


def forecast_origin(windows: Windows) -> int:
    """The first row to forecast: past the end or, with known covariates, the row after the last target value."""
    origin = _origin_of_plan(windows) if len(windows.known) else windows.rows
    _check_lookback(windows, origin)
    return origin


def _origin_of_plan(windows: Windows) -> int:
    observed = ~windows.series.isnan()
    rows_with_targets = observed[windows.is_target].any(dim=0).nonzero()
    origin = int(rows_with_targets[-1]) + 1 if len(rows_with_targets) else 0
    if origin < windows.lookback:
        raise InverterError(f"The model looks back {windows.lookback} rows, and the data has {origin} before its plan.")
    for variate in windows.known.tolist():
        given = int(observed[variate, origin : origin + windows.horizon].sum())
        if given < windows.horizon:
            times = windows.table.index(origin, origin + windows.horizon)
            raise InverterError(
                f"{windows.names[variate]!r} is known in advance, so the forecast needs its {windows.horizon} values "
                f"from {times[0]} to {times[-1]}, and the data has {given}. "
                "Add those rows, with the other columns empty."
            )
    return origin


def _check_lookback(windows: Windows, origin: int) -> None:
    """Name the targets that have no value to forecast from, and those whose last value is old."""
    history = windows.series[:, origin - windows.lookback : origin].T
    targets = windows.targets
    is_empty = pd.Series(history.isnan().all(dim=0).numpy(), windows.names)[targets]
    ages = pd.Series(steps_since_observed(history[None]).flatten().numpy(), windows.names)[targets]

    empty = quoted(list(is_empty.index[is_empty]))
    if is_empty.all():
        raise InverterError(f"The last {windows.lookback} rows hold no value of {empty} to forecast from.")
    if is_empty.any():
        log.warning(f"Unsupported and left empty, having no value in the last {windows.lookback} rows: {empty}.")
    if ages.any():
        times = windows.table.index(origin - 1 - int(ages.max()), origin + 1)
        log.warning(
            f"The forecast starts at {times[-1]}, but the last rows hold no value of "
            f"{quoted(list(ages.index[ages > 0]))}, in the worst case since {times[0]}."
        )


def band_names(name: str, level: float) -> tuple[str, str]:
    return f"{name}-lo-{level:g}", f"{name}-hi-{level:g}"


def forecast_frame(prediction: Prediction, windows: Windows, origin: int, level: float | None) -> pd.DataFrame:
    """The prediction of the one window at `origin`: times by targets, and then each target's two bounds."""
    times = windows.table.index(origin, origin + windows.horizon)
    targets = windows.targets

    def by_target(values: Tensor) -> pd.DataFrame:
        return pd.DataFrame(values[0].cpu().numpy(), times, windows.names)[targets]

    mean = by_target(prediction.mean)
    if level is None:
        return mean
    low, high = map(by_target, prediction.interval(level))
    side_by_side = np.stack([low, high], axis=-1).reshape(len(times), -1)
    labels = [label for name in targets for label in band_names(name, level)]
    return pd.concat([mean, pd.DataFrame(side_by_side, times, labels)], axis=1)
