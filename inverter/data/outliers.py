"""Codes and lone wild readings, which count as missing. Real extremes stay."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from inverter.data.calendar import DAY, step_seconds
from inverter.data.codes import code_rows, looks_like_code
from inverter.data.scales import NO_SCALE
from inverter.data.schema import UNSEEN, Schema
from inverter.data.table import Table
from inverter.errors import flag, log

FAR = 10  # how many times the range of the other readings a wild one lies outside it
FAR_IF_SPARSE, SPARSE_SHARE = 100, 1 / 3  # a column that mostly rests at its lowest value shows little of its range
FEWEST_EVENTS = 5  # with fewer readings above that value, it shows none
BUSIEST_DAY = 10  # times the highest other reading; a day's total may be anything from zero to that
FEWEST_VALUES = 12
TAIL = 0.05  # of the readings, on each side, among which wild ones are looked for
MOST_WILD = 0.02  # of the readings; more are the column's own habit
ABSURD = 1000  # times the size of every other reading; such ones needn't be lone or rare
MOST_NAMED = 5


def without_outliers(table: Table, schema: Schema | None = None) -> Table:
    """The table with its codes and wild readings missing. Those that weren't yet are named in a warning.

    A few rows may not show a column's range, so the `schema` from training can widen it.
    """
    whole = table.with_outliers or table
    ids = schema.ids_of(table.names) if schema else [UNSEEN] * len(table.names)
    usual = {
        column: (schema.mean[id - 1] - schema.scale[id - 1], schema.mean[id - 1] + schema.scale[id - 1])
        for column, id in enumerate(ids)
        if schema and id != UNSEEN and schema.scale[id - 1] != NO_SCALE
    }
    is_measured = np.array([table.key(name).measure not in table.labels for name in table.names])
    values = _without_codes(whole.values, is_measured, usual)
    has_holidays = table.times is not None and step_seconds(table.step or "D") >= DAY
    for column in np.flatnonzero(_could_be_wild(values) & is_measured).tolist():
        low, high = usual.get(column, (0, 0))
        if len(rows := wild_rows(values[:, column], high - low, has_holidays)):
            values = values.copy() if values is whole.values else values
            values[rows, column] = np.nan
    if values is whole.values:
        return whole
    rows, columns = np.nonzero(np.isnan(values) & ~np.isnan(table.values))
    cells = zip((table.names[column] for column in columns), whole.values[rows, columns], rows.tolist(), strict=True)
    report_bad_cells(cells, table.where)
    return replace(whole, values=values, with_outliers=whole)


def _without_codes(values: np.ndarray, is_measured: np.ndarray, usual: dict[int, tuple[float, float]]) -> np.ndarray:
    """The array itself if it has none. A code that one column shows is looked for in the others, on less evidence."""
    ends = zip(np.fmin.reduce(values, axis=0).tolist(), np.fmax.reduce(values, axis=0).tolist(), strict=True)
    columns = [column for column, pair in enumerate(ends) if is_measured[column] and any(map(looks_like_code, pair))]
    found = {column: code_rows(values[:, column], usual.get(column)) for column in columns}
    known = {code for column, rows in found.items() for code in np.unique(values[rows, column]).tolist()}
    if not known:
        return values
    values = values.copy()
    shared = {code for code in known if code <= -99}
    for column in columns:
        values[code_rows(values[:, column], usual.get(column), shared), column] = np.nan
    return values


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
    is_huge = np.abs(values) > ABSURD * (max(-low, high) or np.inf)
    is_lone = is_huge | (is_far & ~beside[:-2] & ~beside[2:])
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
    is_absurd = np.abs(values) > ABSURD * max(-low, high)
    is_wild &= is_absurd | (~beside[:-2] & ~beside[2:])
    wild, gaps = rows[is_wild], np.diff(rows[is_wild])
    if len(wild) > 2 and gaps.min() > 1 and np.ptp(gaps) <= 0.15 * gaps.min():  # as a nightly job or the rent comes
        return nothing
    return wild if len(wild) <= max(MOST_WILD * len(values), 2) else rows[is_wild & is_absurd]


def _ranges_outside(values: np.ndarray, low: float, high: float, least_range: float = 0.0) -> np.ndarray:
    """A constant has no range, so its size stands in. Beside a constant zero, any value may be a rare event."""
    width = max(high - low, least_range) or abs(high) or np.inf
    return np.maximum(values - high, low - values) / width


def _could_be_wild(values: np.ndarray) -> np.ndarray:
    """By column, whether a step crosses much of the range, as that to a wild reading does, or gaps hide it."""
    jump = np.abs(np.diff(values, axis=0)).max(axis=0, initial=0)
    return ~(jump <= (np.fmax.reduce(values, axis=0) - np.fmin.reduce(values, axis=0)) / 3)


def report_bad_cells(cells: Iterable[tuple[str, float, int]], where: Callable[[str, int], str]) -> None:
    """Each is a column's name, a value and a row. Of those with the same value, the last is shown, and the count."""
    by_value: dict[float, list[tuple[int, str]]] = defaultdict(list)
    for name, value, row in cells:
        by_value[value].append((row, name))
    parts = []
    for value in sorted(by_value, key=lambda value: max(by_value[value]), reverse=True)[:MOST_NAMED]:
        row, name = max(by_value[value])
        others = len(by_value[value]) - 1
        parts.append(
            f"{name!r} is {value:.10g} on {where(name, row)}" + (f", as {others:,} more cells are" * bool(others))
        )
    if parts:
        more = f"; and {len(by_value) - MOST_NAMED:,} other values" if len(by_value) > MOST_NAMED else ""
        log.warning(
            f"Far outside their column's range, and so taken as missing: {'; '.join(parts)}{more}. "
            f"If such readings are real, give {flag('outliers', 'keep')}."
        )
