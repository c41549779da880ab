"""What the detector watches in each row: the values, the model's one-step errors and its attention."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from inverter.data.windows import Batch, Windows
from inverter.forecast.column_model import ColumnModel
from inverter.model.network import evaluating
from inverter.model.standardise import standardise
from inverter.seeding import seeded

MAP_STRIDE = 4
MAP_ROWS = 256
LARGEST = 1e6  # standard deviations; more would only overflow
FIRST_MOVE = 0.5  # a constant column has no scale, so any move counts as this much


class Signals(NamedTuple):
    """Each is (rows, the model's columns), and NaN where there is nothing to go on."""

    values: np.ndarray
    errors: np.ndarray
    attention: np.ndarray  # how much each variate receives in the last block; 1 is an even share

    def hiding(self, rows: np.ndarray) -> "Signals":
        hidden = Signals(*(signal.copy() for signal in self))
        for signal in hidden:
            signal[rows] = np.nan
        return hidden


def read_signals(network: ColumnModel, windows: Windows, constant: np.ndarray, rows: range, forecast: range) -> Signals:
    """The signals in `rows`. The network, which is the costly part, runs only on `forecast`."""
    signals = Signals(*np.full((3, len(rows), len(constant)), np.nan))
    watched = windows.ids.numpy() <= len(constant)  # a column may have been added since the detector was calibrated
    columns = windows.ids.numpy()[watched] - 1
    values = windows.series[:, rows.start : rows.stop].T.clamp(-LARGEST, LARGEST)
    signals.values[:, columns] = values.numpy()[:, watched]
    signals.values[:, constant] = FIRST_MOVE * np.sign(signals.values[:, constant])

    forecast = range(max(forecast.start, windows.lookback), forecast.stop)
    if not forecast:
        return signals
    place = slice(forecast.start - rows.start, forecast.stop - rows.start)
    windows = windows.to(network.device)
    with evaluating(network), seeded(network.device):
        errors = torch.cat([_errors(network, _causal(batch)).cpu() for batch in network.batches(windows, forecast)])
        signals.errors[place, columns] = errors.numpy()[:, watched]
        # Influence is too slow to measure at every step, and shares of attention compare only among the same columns.
        if network.model.map_kind != "influence" and windows.variates == len(columns) == len(constant):
            batches = network.batches(windows, forecast[::MAP_STRIDE])
            received = [_received(network, _causal(batch)).cpu() for batch in batches]
            signals.attention[place] = torch.cat(received).numpy().repeat(MAP_STRIDE, axis=0)[: len(forecast)]
    signals.errors[:, constant] = np.nan
    return signals


def _causal(batch: Batch) -> Batch:
    """Hide the known covariates after the row being scored."""
    if batch.covariates is None:
        return batch
    covariates = batch.covariates.clone()
    covariates[:, batch.history.shape[1] + 1 :] = torch.nan
    return batch._replace(covariates=covariates)


def _errors(network: ColumnModel, batch: Batch) -> Tensor:
    # An outlier in the lookback widens the forecast's scale, and would otherwise be charged again in every row.
    scale = standardise(batch.history, complete=batch.complete).scale[..., 0].clamp(min=1)
    error = (batch.target[:, 0] - network(batch)[:, 0]) / scale
    gaps = batch.history.isnan()
    after_gap = gaps[:, -1] | (gaps.float().mean(dim=1) > 0.5)
    return error.clamp(-LARGEST, LARGEST).masked_fill(after_gap, torch.nan)


def _received(network: ColumnModel, batch: Batch) -> Tensor:
    weights = next(network.map_rows(batch, MAP_ROWS))[:, -1].float()
    has_gaps = batch.history.isnan().flatten(1).any(dim=1, keepdim=True)
    return (weights.mean(dim=1) * weights.shape[-1]).masked_fill(has_gaps, torch.nan)
