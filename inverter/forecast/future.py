"""The forecast past the end of a table, dated, named and in the data's units."""

import logging

import numpy as np
import pandas as pd
import torch

from inverter.data.names import quoted
from inverter.errors import InverterError
from inverter.forecast.columns import Matched
from inverter.forecast.fitted import Fitted
from inverter.model.network import evaluating
from inverter.model.standardise import steps_since_observed

log = logging.getLogger("inverter")


def band_names(name: str, level: float) -> tuple[str, str]:
    return f"{name}-lo-{level:g}", f"{name}-hi-{level:g}"


def forecast_future(fitted: Fitted, data: Matched, level: float | None) -> pd.DataFrame:
    origin = _origin(data)
    batch = data.windows.to(fitted.network.device).batch(torch.tensor([origin]))
    with evaluating(fitted.network):
        forecast = fitted.network(batch)[0].cpu().double().numpy()

    index = data.table.index(origin, origin + fitted.horizon)

    def in_units(standardised: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame(standardised * data.scale + data.mean, index, data.names)[data.targets]

    frame = in_units(forecast)
    empty = dict(zip(data.names, batch.history[0].isnan().all(dim=0).tolist(), strict=True))
    unsupported = [name for name in frame.columns if empty[name]]
    if len(unsupported) == len(frame.columns):
        raise InverterError(f"The last {fitted.lookback} rows hold no value of {quoted(unsupported)} to forecast from.")
    if unsupported:
        log.warning(
            f"Unsupported and left empty, having no value in the last {fitted.lookback} rows: {quoted(unsupported)}."
        )
    ages = dict(zip(data.names, steps_since_observed(batch.history).flatten().tolist(), strict=True))
    if stale := [name for name in frame.columns if ages[name]]:
        oldest = origin - 1 - max(ages[name] for name in stale)
        log.warning(
            f"The forecast starts at {index[0]}, but the last rows hold no value of {quoted(stale)}, in the worst "
            f"case since {data.table.index(oldest, oldest + 1)[0]}."
        )
    if level is None:
        return frame

    half = fitted.intervals.half_widths(batch, level)[0].cpu()
    bounds = in_units(forecast - half.numpy()), in_units(forecast + half.numpy())
    bands = {
        label: bound[name]
        for name in frame.columns
        for label, bound in zip(band_names(name, level), bounds, strict=True)
    }
    return pd.concat([frame, pd.DataFrame(bands)], axis=1)


def _origin(data: Matched) -> int:
    """The first row to forecast: past the end or, with known covariates, the row after the last target value."""
    windows, rows = data.windows, len(data.table.values)
    if not len(windows.known):
        return rows
    observed = ~windows.series.isnan()
    filled = observed[windows.is_target].any(dim=0).nonzero()
    origin = int(filled[-1]) + 1 if len(filled) else 0
    if origin < windows.lookback:
        raise InverterError(f"The model looks back {windows.lookback} rows, and the data has {origin} before its plan.")
    for column in windows.known.tolist():
        given = int(observed[column, origin : origin + windows.horizon].sum())
        if given < windows.horizon:
            times = data.table.index(origin, origin + windows.horizon)
            raise InverterError(
                f"{data.names[column]!r} is known in advance, so the forecast needs its {windows.horizon} values from "
                f"{times[0]} to {times[-1]}, and the data has {given}. Add those rows, with the other columns empty."
            )
    return origin
