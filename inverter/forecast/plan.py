"""Where a forecast starts, and what it needs of the rows around that point."""

import logging

import pandas as pd

from inverter.data.names import quoted
from inverter.data.windows import Windows
from inverter.errors import InverterError
from inverter.model.standardise import steps_since_observed

log = logging.getLogger("inverter")


def forecast_origin(windows: Windows) -> int:
    """The first row to forecast: past the end or, with known covariates, the row after the last target value."""
    origin = _origin_of_plan(windows) if len(windows.known) else windows.rows
    _check_lookback(windows, origin)
    return origin


def _origin_of_plan(windows: Windows) -> int:
    observed = ~windows.series.isnan()
    rows_with_targets = observed[windows.is_target].any(dim=0).nonzero()
    origin = int(rows_with_targets[-1]) + 1 if len(rows_with_targets) else 0
    if not origin:
        raise InverterError(f"The data holds no value of {quoted(windows.targets)} to forecast from.")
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
    history = windows.series[:, max(origin - windows.lookback, 0) : origin].T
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
