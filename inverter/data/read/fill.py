"""Filling the grid: gaps stay missing, and values that share a cell are averaged."""

import logging

import numpy as np

from inverter.data.read.grid import Grid
from inverter.data.read.raw import RawTable, require_size
from inverter.errors import InverterError, option

log = logging.getLogger("inverter")


def fill_grid(columns: list[np.ndarray], grid: Grid, series: np.ndarray, raw: RawTable) -> np.ndarray:
    """Rows by variates: every column of the first series, then of the second. A wide table is one series."""
    length, series_count = int(grid.rows.max()) + 1, int(series.max()) + 1
    require_size(length, series_count * len(columns))
    slots = grid.rows * series_count + series  # one for each time and series
    values = np.full((length * series_count, len(columns)), np.nan)
    shared = np.flatnonzero(np.bincount(slots)[slots] > 1)  # the input rows whose slot another has too
    shared_slots, groups = np.unique(slots[shared], return_inverse=True)
    conflicts = np.zeros(len(shared_slots), bool)
    for position, column in enumerate(columns):
        values[slots, position] = column
        if len(shared):
            values[shared_slots, position], differ = _means(column[shared], groups)
            conflicts |= differ
    if len(shared):
        _report_repeats(shared, groups, conflicts, raw)
    _report_gaps(grid, raw)
    return values.reshape(length, -1)


def _means(values: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each group's mean over its observed values, and whether those differ."""
    low, high = np.full((2, groups.max() + 1), np.nan)
    np.fmin.at(low, groups, values)
    np.fmax.at(high, groups, values)
    counts = np.bincount(groups, ~np.isnan(values))
    # Summed from the least value, so that equal values give exactly that value.
    excess = np.bincount(groups, np.nan_to_num(values - low[groups]))
    return low + excess / np.maximum(counts, 1), high > low


def _report_repeats(shared: np.ndarray, groups: np.ndarray, conflicts: np.ndarray, raw: RawTable) -> None:
    """Warn of merged rows. If most of them disagree, they are not repeats, and the table is refused."""
    first, second = shared[groups == conflicts.argmax()][:2]
    example = f"{raw.where(first)} and {raw.where(second)}"
    slots = len(raw.frame) - len(shared) + len(conflicts)
    if conflicts.sum() > max(2, slots / 2) or conflicts.sum() == slots:
        raise InverterError(
            f"Most times occur more than once with different values, such as on {example}. If the rows belong to "
            "several series, name the column that tells them apart unique_id; if the time is split over columns, "
            f"list them all in {option('Reading.time')}; or take rows as they come with "
            f"{option('Reading.time', 'none')}."
        )
    rule = "values that differ are averaged" if conflicts.any() else "their values agree"
    log.warning(f"Rows that repeat a time are merged ({len(conflicts):,} in all, such as {example}); {rule}.")


def _report_gaps(grid: Grid, raw: RawTable) -> None:
    present = np.unique(grid.rows)
    holes = np.diff(present) - 1
    if holes.any():
        before = present[holes.argmax()]
        when = "" if grid.times is None else f" ({grid.times[before]})"
        log.warning(
            f"Gaps in time are filled with missing values: {holes.sum():,} of {present[-1] + 1:,} rows. "
            f"The longest, of {holes.max():,}, follows {raw.where((grid.rows == before).argmax())}{when}."
        )
