"""Where a forecast starts, and what it needs of the rows around that point."""

import numpy as np
import pandas as pd

from inverter.data.names import quoted
from inverter.data.windows import Windows
from inverter.errors import InverterError, log
from inverter.model.standardise import steps_since_observed


def forecast_origin(windows: Windows) -> int:
    """The first row to forecast: the one after the last value or, with known covariates, the last target value."""
    has_plan = windows.schema.known or windows.schema.dropped
    origin = _origin_of_plan(windows) if has_plan else windows.rows - windows.table.empty_tail
    _check_lookback(windows, origin)
    check_plan(windows, origin)
    return origin


def _origin_of_plan(windows: Windows) -> int:
    observed = ~windows.series.isnan()
    rows_with_targets = observed[windows.is_target].any(dim=0).nonzero()
    origin = int(rows_with_targets[-1]) + 1 if len(rows_with_targets) else 0
    if not origin:
        raise InverterError(f"The data holds no value of {quoted(windows.targets)} to forecast from.")
    return origin


def check_plan(windows: Windows, origin: int) -> None:
    """Name the future values that are missing, and refuse a forecast for which a covariate has none at all."""
    if not windows.schema.known:
        return
    schema, steps = windows.schema, slice(origin, origin + windows.horizon)
    history = windows.series[:, max(origin - windows.lookback, 0) : origin]
    is_forecast = windows.is_target & ~history.isnan().all(dim=1)
    sources = schema.sources[windows.ids[is_forecast].numpy()]
    times = windows.table.index(steps.start, steps.stop)
    for role, column in zip(schema.roles, sources.T, strict=True):
        variates = windows.known[np.unique(column[column >= 0])]
        is_missing = windows.series[variates, steps].isnan()
        if not is_missing.any():
            continue
        if is_missing.all():
            raise InverterError(
                f"{role.name!r} is known in advance, so the forecast needs its {windows.horizon} values "
                f"from {times[0]} to {times[-1]}, and the data has 0. Add those rows, with the other columns empty."
            )
        names = [windows.names[variate] for variate in variates[is_missing.any(dim=1)].tolist()]
        lacking = [str(time) for time in times[is_missing.any(dim=0).numpy()]]
        log.warning(
            f"The plan has no value of {quoted(names)} at {quoted(lacking)}. "
            "A number is filled in from the nearest ones, and a category is taken to be the usual one."
        )


def _check_lookback(windows: Windows, origin: int) -> None:
    """Name the targets that have no value to forecast from, and those whose last value is old."""
    history = windows.series[:, max(origin - windows.lookback, 0) : origin].T
    targets = windows.targets
    is_empty = pd.Series(history.isnan().all(dim=0).numpy(), windows.names)[targets]
    ages = pd.Series(steps_since_observed(history[None]).flatten().numpy(), windows.names)[targets]

    empty = quoted(list(is_empty.index[is_empty]))
    if is_empty.all():
        raise InverterError(f"The last {windows.lookback} rows hold no value of {empty} to forecast from.")
    if is_empty.any():
        log.warning(f"Unsupported and left empty, having no value in the last {windows.lookback} rows: {empty}.")
    if origin < windows.model_lookback:
        log.warning(
            f"The model looks back {windows.model_lookback} rows, and the history has {origin}. "
            "Add the earlier rows, if there are any, for a better forecast."
        )
    if ages.any():
        times = windows.table.index(origin - 1 - int(ages.max()), origin + 1)
        log.warning(
            f"The forecast starts at {times[-1]}, but the last rows hold no value of "
            f"{quoted(list(ages.index[ages > 0]))}, in the worst case since {times[0]}."
        )
