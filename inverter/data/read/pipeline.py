"""The steps from any input to a Table, in order."""

import logging
from dataclasses import replace

import numpy as np
import pandas as pd

from inverter.data.labels import number_labels
from inverter.data.names import match_names, quoted, unique_names
from inverter.data.read.columns import report_codes, require_numbers, type_columns, without_infinities
from inverter.data.read.fill import fill_grid
from inverter.data.read.grid import place_numbers, place_times
from inverter.data.read.inputs import open_input
from inverter.data.read.long import find_id_columns, split_series
from inverter.data.read.options import Reading
from inverter.data.read.raw import RawTable, as_text, blank_rows
from inverter.data.read.time_columns import find_time_columns
from inverter.data.read.times import read_times
from inverter.data.steps import describe_step
from inverter.data.table import ColumnKey, Table
from inverter.errors import InverterError

log = logging.getLogger("inverter")


def read_table(data: object, reading: Reading | None = None) -> Table:
    """Read a file, a frame or an array as evenly spaced rows of numbers, oldest first.

    The layout, the time column and the way numbers are written are worked out from the data. The `inverter`
    logger gets one line that says how it was read, and a warning for what was left out, merged or moved.

    Args:
        data: The path of a delimited text, Parquet or xlsx file, which may be compressed; a DataFrame or a Series;
            or an array of rows by variates. It may be wide, with a column for each series, or long, with a column
            that names each row's series. A Table comes back as it is.
        reading: Overrides for whatever the reader gets wrong or cannot tell.

    Returns:
        The table, with a row of NaN for each step that the data lacks.

    Raises:
        InverterError: The data cannot be read, or could be read in two ways. The message names the remedy.

    Examples:
        >>> frame = pd.DataFrame({"day": ["2024-01-04", "2024-01-02", "2024-01-01"], "sales": [7, 5, 6]})
        >>> table = read_table(frame)
        >>> table.names, table.step, table.values.ravel().tolist()
        (('sales',), 'D', [6.0, 5.0, nan, 7.0])
        >>> read_table(frame, Reading(time="none")).values.ravel().tolist()
        [7.0, 5.0, 6.0]
    """
    if isinstance(data, Table):
        return data
    reading = reading or Reading()

    raw = open_input(data, reading)
    if raw.frame.empty:
        raise InverterError("The table has no rows of data. Give one with at least one numeric column.")
    kept = _kept_columns(raw, reading)

    time_columns = find_time_columns(raw, reading, kept)
    _settle_blank_rows(raw, has_time=bool(time_columns))
    times = None
    if time_columns and not reading.ignores_time:
        times = read_times(raw, time_columns, reading)

    numeric, text = type_columns(raw, time_columns, kept, reading)
    ids = [] if times is None else find_id_columns(raw, times, numeric, text, kept)
    variates = _choose_variates(raw, numeric, [name for name in text if name not in kept], ids)
    labels = {}
    for name in text:
        if name in kept:
            variates[name], labels[name] = number_labels(as_text(raw.frame[name]))

    if times is None:
        table = _table_in_input_order(variates)
    else:
        table = _table_on_grid(raw, variates, times, ids, time_columns)
    _report(table, raw, time_columns, reading)
    return replace(table, labels=labels)


def _kept_columns(raw: RawTable, reading: Reading) -> list[str]:
    """The table's own spelling of the columns that the user wants as variates whatever they look like."""
    names = list(raw.frame.columns)
    return [names[position] for position in match_names(reading.keep, names) if position is not None]


def _settle_blank_rows(raw: RawTable, has_time: bool) -> None:
    """Beside times an empty row says nothing. Without them it may be all that marks a gap."""
    if not has_time and not raw.is_file:
        return
    blank = blank_rows(raw.frame)
    if not blank.any():
        return
    if has_time:
        raw.frame = raw.frame[~blank]
    else:
        log.warning(
            f"There is no time column, so empty rows count as steps with missing values ({blank.sum():,} in all, "
            f"the first on {raw.where(blank.argmax())})."
        )


def _choose_variates(
    raw: RawTable, numeric: dict[str, np.ndarray], text: list[str], ids: list[str]
) -> dict[str, np.ndarray]:
    """The numeric columns that name no series, with a warning for what is left out or suspect."""
    variates = {name: values for name, values in numeric.items() if name not in ids}
    require_numbers(raw, variates)
    left_out = [name for name in text if name not in ids]
    if left_out:
        log.warning(f"Columns that are not numeric are left out: {quoted(left_out, 20)}.")
    variates = without_infinities(raw, variates)
    report_codes(variates)
    return variates


def _table_in_input_order(variates: dict[str, np.ndarray]) -> Table:
    names = list(variates)
    return Table(np.column_stack(list(variates.values())), tuple(names), time_name=_free_name("step", names))


def _table_on_grid(
    raw: RawTable, variates: dict[str, np.ndarray], times: pd.Series, ids: list[str], time_columns: list[str]
) -> Table:
    columns, names = list(variates.values()), list(variates)
    keys = {}
    if ids:
        series, labels = split_series(raw, ids, times)
        sensor_rows = _rows_of_each_series(series)
        names = _long_names(labels, names)
        keys = dict(zip(names, (ColumnKey(label, measure) for label in labels for measure in variates), strict=True))
        raw.notes.append(f"long format by {quoted(ids)}")
    else:
        series = np.zeros(len(times), np.int64)
        sensor_rows = _rows_of_each_column(columns, times)

    if times.dtype.kind == "M":
        grid = place_times(pd.DatetimeIndex(times), sensor_rows, raw)
        time_name = _time_name(raw, time_columns)
    else:
        grid = place_numbers(times.to_numpy(float), raw)
        time_name = "step"
    values = fill_grid(columns, grid, series, raw)

    rows_are_unmoved = np.array_equal(grid.rows, np.arange(len(values)))
    return Table(
        values,
        tuple(names),
        times=grid.times,
        step=grid.step,
        time_name=_free_name(time_name, names),
        source_rows=None if ids or rows_are_unmoved else grid.rows,
        spacing=grid.spacing,
        keys=keys,
    )


def _rows_of_each_series(series: np.ndarray) -> list[np.ndarray]:
    ends = np.bincount(series).cumsum()
    return np.split(np.argsort(series, kind="stable"), ends[:-1])


def _rows_of_each_column(columns: list[np.ndarray], times: pd.Series) -> list[np.ndarray]:
    """The rows of each column if every row holds one value, as when sensors write rows of their own. Else none."""
    if not times.is_unique or len(columns) <= 1:
        return []
    values_in_row = sum(~np.isnan(column) for column in columns)
    if not np.all(values_in_row == 1):
        return []
    return [np.flatnonzero(~np.isnan(column)) for column in columns]


def _long_names(labels: list[str], value_names: list[str]) -> list[str]:
    """`north` if each series has one value, and `north sales`, `north price` if it has several."""
    if len(value_names) == 1:
        return unique_names(labels)
    return unique_names((label, name) for label in labels for name in value_names)


def _time_name(raw: RawTable, time_columns: list[str]) -> str:
    if len(time_columns) == 1 and time_columns[0] not in raw.unnamed:
        return time_columns[0]
    return "time"


def _free_name(name: str, taken: list[str]) -> str:
    """The name, or `name (2)` if a variate has it."""
    return unique_names([*taken, name])[-1]


def _report(table: Table, raw: RawTable, time_columns: list[str], reading: Reading) -> None:
    """Say in one line how the table was read."""
    if table.times is not None and table.step is not None:
        span = f"{table.times[0]} to {table.times[-1]}"
        time = f"time from {quoted(time_columns)}, {span} in steps of {describe_step(table.step)}"
    elif not time_columns:
        time = "no time column, rows taken as they come"
    elif reading.ignores_time:
        time = f"{quoted(time_columns)} left out, rows taken as they come"
    else:
        time = f"no dates, rows in the order of {quoted(time_columns)}"
    rows, variates = table.values.shape
    log.info(f"Read {rows:,} rows of {variates:,} variates: {', '.join(raw.notes)}; {time}.")
