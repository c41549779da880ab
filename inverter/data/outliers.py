"""Lone wild readings, such as a sensor's error code, which count as missing. Real extremes stay."""

import logging
from dataclasses import replace

import numpy as np

from inverter.data.calendar import DAY, step_seconds
from inverter.data.schema import NO_SCALE, Schema
from inverter.data.table import Table
from inverter.errors import option

log = logging.getLogger("inverter")

FAR = 10  # how many times the range of the other readings a wild one lies outside it
FAR_IF_SPARSE, SPARSE_SHARE = 100, 1 / 3  # a column that mostly rests at its lowest value shows little of its range
FEWEST_EVENTS = 5  # with fewer readings above that value, it shows none
BUSIEST_DAY = 10  # times the highest other reading; a day's total may be anything from zero to that
FEWEST_VALUES = 12
TAIL = 0.05  # of the readings, on each side, among which wild ones are looked for
MOST_WILD = 0.02  # of the readings; more are the column's own habit
MOST_NAMED = 5


def without_outliers(table: Table, schema: Schema | None = None) -> Table:
    """The table with its wild readings missing, and a warning that names them. With none, the table itself.

    A few rows may not show a column's range, so the `schema` from training can widen it.
    """
    scales = np.zeros(len(table.names))
    if schema is not None:
        scales = np.append(0, np.where(schema.scale == NO_SCALE, 0, schema.scale))[schema.ids_of(table.names)]
    has_holidays = table.times is not None and step_seconds(table.step or "D") >= DAY
    cells = [
        (row, column)
        for column in _suspects(table.values)
        if table.key(table.names[column]).measure not in table.labels
        for row in wild_rows(table.values[:, column], 2 * scales[column], has_holidays).tolist()
    ]
    if not cells:
        return table
    _report(table, sorted(cells, reverse=True))
    values = table.values.copy()
    values[tuple(np.transpose(cells))] = np.nan
    return replace(table, values=values, with_outliers=table.with_outliers or table)


def wild_rows(column: np.ndarray, least_range: float = 0.0, has_holidays: bool = False) -> np.ndarray:
    """The rows whose readings lie far outside the range of all the others, while those beside them don't.

    >>> wild_rows(np.array([5, 7, 6, 5, 8, 6, -999, 7, 5, 6, 8, 7, 30.0]))
    array([6])
    """
    rows = np.flatnonzero(np.isfinite(column))
    values, nothing = column[rows], rows[:0]
    if len(values) < FEWEST_VALUES:
        return nothing
    tail = max(int(TAIL * len(values)), 2)
    low, high = np.partition(values, [tail, -1 - tail])[[tail, -1 - tail]]
    is_far = _ranges_outside(values, low, high) > FAR
    beside = np.pad(is_far, 1)
    is_lone = is_far & ~beside[:-2] & ~beside[2:]
    if not is_lone.any():
        return nothing

    # A real spike has lesser ones to keep it company, and those widen the range that it is measured by.
    others = values[~is_lone]
    low, high = others.min(), others.max()
    is_sparse = low < high and (others == low).mean() >= SPARSE_SHARE
    is_wild = is_lone & (_ranges_outside(values, low, high, least_range) > (FAR_IF_SPARSE if is_sparse else FAR))
    if is_sparse and (others > low).sum() < FEWEST_EVENTS:
        is_wild &= values < low
    if has_holidays and low >= 0:
        is_wild &= (values < 0) | (values > BUSIEST_DAY * high)
    wild = rows[is_wild]
    is_scheduled = len(wild) > 2 and np.ptp(np.diff(wild)) <= 0.1 * np.diff(wild).min()  # as a nightly job's is
    return nothing if is_scheduled or len(wild) > max(MOST_WILD * len(values), 2) else wild


def _ranges_outside(values: np.ndarray, low: float, high: float, least_range: float = 0.0) -> np.ndarray:
    """A constant has no range, so its size stands in. Beside a constant zero, any value may be a rare event."""
    width = max(high - low, least_range) or abs(high) or np.inf
    return np.maximum(values - high, low - values) / width


def _suspects(values: np.ndarray) -> list[int]:
    """The columns in which a single step crosses much of the range, as that to a wild reading does, or gaps hide it."""
    jump = np.abs(np.diff(values, axis=0)).max(axis=0, initial=0)
    width = np.fmax.reduce(values, axis=0) - np.fmin.reduce(values, axis=0)
    return np.flatnonzero(~(jump <= width / 3)).tolist()


def _report(table: Table, cells: list[tuple[int, int]]) -> None:
    def name(row: int, column: int) -> str:
        when = f"row {row + 1}" if table.times is None else table.times[row]
        return f"{table.names[column]!r} is {table.values[row, column]:.10g} at {when}"

    more = f"; and {len(cells) - MOST_NAMED:,} earlier ones" if len(cells) > MOST_NAMED else ""
    log.warning(
        "Far outside its column's range, so the forecast takes it as missing: "
        f"{'; '.join(name(*cell) for cell in cells[:MOST_NAMED])}{more}. "
        f"If such readings are real, give {option('Reading.outliers', 'keep')}."
    )
