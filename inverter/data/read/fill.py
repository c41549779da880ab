"""Filling the grid. Where a sum or a mean, or a zero or a gap, would give another forecast, the user is asked."""

import numpy as np
import pandas as pd

from inverter.data.calendar import DAY, step_seconds
from inverter.data.clock import open_rows
from inverter.data.codes import code_rows
from inverter.data.outliers import report_bad_cells, wild_rows
from inverter.data.read.grid import Grid
from inverter.data.read.long import id_advice
from inverter.data.read.raw import Columns, RawTable, require_size
from inverter.errors import InverterError, flag, log

MOST_CONFLICTS = 0.05  # of the steps; more can't be slips, or the hour that daylight saving repeats
_FEWEST_HOLES, _COLUMNS_JUDGED = 8, 200


def fill_grid(
    columns: Columns, grid: Grid, series: np.ndarray, ticks: np.ndarray, raw: RawTable
) -> tuple[np.ndarray, np.ndarray]:
    """The values as (times, series, columns), and the input row that each time and series came from, or -1."""
    reading = raw.reading
    shape = (int(grid.rows.max()) + 1, int(series.max()) + 1, len(columns))
    require_size(shape[0], shape[1] * shape[2])
    slots = grid.rows * shape[1] + series
    values, sources = np.full((shape[0] * shape[1], shape[2]), np.nan), np.full(shape[0] * shape[1], -1, np.int32)
    sources[slots] = np.arange(len(slots))
    for place, column in enumerate(columns.values()):
        values[slots, place] = column
    is_shared = np.bincount(slots)[slots] > 1
    if is_shared.any():
        shared = pd.DataFrame({name: column[is_shared] for name, column in columns.items()}, np.flatnonzero(is_shared))
        if reading.outliers != "keep":
            _hide_bad_cells(shared, columns, series, raw)
        ties = np.flatnonzero(is_shared) * (1 if ticks[0] <= ticks[-1] else -1)  # the newest rows may come first
        shared = shared.iloc[np.lexsort((ties, ticks[is_shared]))]
        merged = _merge(shared, slots[shared.index], raw)
        values[merged.index] = merged
    values, sources = values.reshape(shape), sources.reshape(shape[:2])

    is_forecast = np.array([name not in raw.kept for name in columns])
    has_value = ~np.isnan(values[:, :, is_forecast]).all(axis=(1, 2))
    if reading.gaps == "zero":  # not in a plan, or in the empty rows at the end
        past = values[: len(has_value) - has_value[::-1].argmax()]
        past[np.isnan(past) & is_forecast] = 0
    elif (sources < 0).any() or raw.is_file:
        if reading.gaps is None and reading.aggregate in (None, "sum", "count") and grid.times is not None:
            _ask_about_gaps(values[:, :, is_forecast], sources, has_value, grid, raw)
        _report_gaps(grid, has_value, raw)
    if reading.aggregate in ("sum", "count") and grid.times is not None:
        for row in grid.partial:
            log.warning(f"The data covers only a part of the step at {grid.times[row]}, so its total is left out.")
            values[row, :, is_forecast] = np.nan
    return values, sources


def _hide_bad_cells(shared: pd.DataFrame, columns: Columns, series: np.ndarray, raw: RawTable) -> None:
    """Once merged, a code can't be told any more. A large order is real, though."""
    cells = []
    for name, column in columns.items():
        is_bad = np.zeros(len(column), bool)
        for rows in map(np.asarray, pd.Series(series).groupby(series).indices.values()):
            is_bad[rows[code_rows(column[rows])]] = True
            if raw.reading.aggregate != "sum" and name not in raw.kept:
                is_bad[rows[wild_rows(column[rows])]] = True
        shared[name] = shared[name].mask(is_bad[shared.index])
        cells += [(name, column[row], row) for row in shared.index[is_bad[shared.index]]]
    report_bad_cells(cells, lambda _, row: raw.where(row))


def _merge(shared: pd.DataFrame, slots: np.ndarray, raw: RawTable) -> pd.DataFrame:
    """One row for each slot. Without an aggregate, rows must agree, but for a few."""
    aggregate = raw.reading.aggregate
    groups = shared.groupby(slots)
    low, high = groups.min(), groups.max()
    if aggregate is None:
        differs = (high > low).any(axis=1)
        if shared.nunique().max() == 1 and len(shared) > _FEWEST_HOLES:  # each row is one event
            differs[:] = True
        first, second = np.sort(shared.index[slots == differs.idxmax()])[:2]
        example = f"{raw.where(first)} and {raw.where(second)}"
        steps = len(raw.frame) - len(shared) + len(low)
        if differs.sum() > max(2, MOST_CONFLICTS * steps) or differs.sum() == steps:
            advice = f" If they are of several series, name the column that says which with {flag('id')}."
            raise InverterError(
                f"Many steps hold several rows, such as {example}. Add them up with {flag('aggregate', 'sum')}, or "
                f"average them with {flag('aggregate', 'mean')}.{id_advice(raw) or advice}"
            )
        outcome = "values that differ are averaged" if differs.any() else "their values agree"
        log.warning(f"Rows that repeat a time are merged ({len(low):,} in all, such as {example}); {outcome}.")
    rule = "sum" if aggregate == "count" else aggregate or "mean"
    merged = groups.agg(rule).where(low.notna())
    if rule == "mean":
        merged = merged.mask(low == high, low)  # exactly
    for name in shared.columns.intersection(raw.kept):  # prices don't add up, nor do labels
        merged[name] = groups[name].agg("last" if name in raw.labels else "mean")
    return merged


def _ask_about_gaps(values: np.ndarray, sources: np.ndarray, has_value: np.ndarray, grid: Grid, raw: RawTable) -> None:
    """Refuse amounts that are never zero, and are absent here and there, as when only sales get a row."""
    stride = -(-values.shape[1] * values.shape[2] // _COLUMNS_JUDGED)
    judged = values.reshape(len(values), -1)[:, ::stride]
    observed = judged[~np.isnan(judged)]
    if len(observed) in (0, judged.size) or (observed == 0).any() or (observed < 0).mean() > 0.05:
        return
    assert grid.times is not None and grid.step is not None
    are_counts = not (observed % 1).any() or any(not (each % 1 > 0).any() for each in values.T[:_COLUMNS_JUDGED])
    # A pivot table leaves its cells empty. Elsewhere an empty cell says that the value is unknown.
    has_row = sources.repeat(values.shape[2], axis=1)[:, ::stride] >= 0
    is_there = (~np.isnan(judged) if raw.is_file and are_counts else has_row)[open_rows(grid.times, has_value)]
    holes, is_near_zero = [], []
    for column, there in zip(judged.T, is_there.T, strict=True):
        gaps = np.diff(np.flatnonzero(there))
        if len(np.unique(np.diff(np.flatnonzero(~np.isnan(column))))) > 1:  # otherwise it is only read more seldom
            holes += (gaps[gaps > 1] - 1).tolist()
            is_near_zero.append(np.nanmean(column) < 3 * np.nanstd(column) or np.nanmin(column) == 1)
    if len(holes) < _FEWEST_HOLES:
        return
    absent = np.minimum(holes, np.quantile(holes, 0.9)).sum()  # a long outage says nothing
    share = absent / (absent + is_there.sum())
    is_daily = step_seconds(grid.step) >= DAY
    if np.mean(is_near_zero) >= 0.5:
        least = 0.1 if are_counts else 0.15
    else:
        least = 0.25 if are_counts and is_daily else 0.5 if is_daily else 1
    if share >= least:
        raise InverterError(
            f"About {share:.0%} of the steps have no value, and no value is zero. If nothing happened then, give "
            f"{flag('gaps', 'zero')}. If their values are unknown, give {flag('gaps', 'missing')}."
        )


def _report_gaps(grid: Grid, has_value: np.ndarray, raw: RawTable) -> None:
    present = np.unique(grid.rows)
    is_open = np.ones_like(has_value) if grid.times is None else open_rows(grid.times, has_value)
    holes = np.maximum(np.diff(is_open.cumsum()[present]) - 1, 0)
    if holes.any():
        before = present[holes.argmax()]
        when = "" if grid.times is None else f" ({grid.times[before]})"
        log.warning(
            f"Gaps in time are filled with missing values: {holes.sum():,} of {is_open.sum():,} rows. "
            f"The longest, of {holes.max():,}, follows {raw.where((grid.rows == before).argmax())}{when}."
        )
