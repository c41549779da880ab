"""A forecast in the data's units: its numbers, and the frame that shows it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from torch import Tensor

from inverter.data.windows import Batch, Windows
from inverter.errors import InverterError, option
from inverter.forecast.column_model import ColumnModel
from inverter.forecast.intervals import Intervals, band
from inverter.model.network import evaluating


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
