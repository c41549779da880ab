"""Any input to a Table."""

import logging

import numpy as np
import pandas as pd

from inverter.data.names import match_names, quoted, unique_names
from inverter.data.read.columns import drop_infinities, is_row_number, report_codes
from inverter.data.read.fill import fill_grid
from inverter.data.read.grid import place_numbers, place_times
from inverter.data.read.inputs import open_input
from inverter.data.read.long import find_id_columns, split_series
from inverter.data.read.numbers import NumberReader
from inverter.data.read.options import Reading
from inverter.data.read.raw import RawTable, blank_rows
from inverter.data.read.time_columns import find_time_columns
from inverter.data.read.times import read_times
from inverter.data.steps import describe_step
from inverter.data.table import Table
from inverter.errors import InverterError

log = logging.getLogger("inverter")


def read_table(data: object, reading: Reading | None = None) -> Table:
    """Read a path, a DataFrame, a Series or an array as evenly spaced rows of numbers, oldest first.

    >>> table = read_table(pd.DataFrame({"day": ["2024-01-04", "2024-01-02", "2024-01-01"], "sales": [7, 5, 6]}))
    >>> table.names, table.step, table.values.ravel().tolist()
    (('sales',), 'D', [6.0, 5.0, nan, 7.0])
    """
    if isinstance(data, Table):
        return data
    reading = reading or Reading()
    raw = open_input(data, reading)
    if raw.frame.empty:
        raise InverterError("The table has no rows of data. Give one with at least one numeric column.")
    names = list(raw.frame.columns)
    kept = [names[position] for position in match_names(reading.keep, names) if position is not None]
    time_columns = find_time_columns(raw, reading, kept)
    _settle_blank_rows(raw, has_time=bool(time_columns))
    times = read_times(raw, time_columns, reading) if time_columns and not reading.ignores_time else None
    numeric, text = _type_columns(raw, [name for name in names if name not in time_columns], kept, reading)
    ids = [] if times is None else [name for name in find_id_columns(raw, times, numeric, text) if name not in kept]
    numeric = {name: values for name, values in numeric.items() if name not in ids}
    _check_values(raw, numeric, [name for name in text if name not in ids])
    table = _assemble(raw, numeric, times, ids, time_columns)
    _report(table, raw, time_columns, reading)
    return table


def _settle_blank_rows(raw: RawTable, has_time: bool) -> None:
    """Beside times an empty row says nothing. Without them it may be all that marks a gap."""
    if not (has_time or raw.is_file) or not (blank := blank_rows(raw.frame)).any():
        return
    if has_time:
        raw.frame = raw.frame[~blank]
    else:
        log.warning(
            f"There is no time column, so empty rows count as steps with missing values ({blank.sum():,} in all, "
            f"the first on {raw.where(blank.argmax())})."
        )


def _type_columns(
    raw: RawTable, names: list[str], kept: list[str], reading: Reading
) -> tuple[dict[str, np.ndarray], list[str]]:
    """The numeric columns, without row numbers, and the names of the text columns."""
    reader = NumberReader(raw, names, reading)
    if reader.mark == ",":
        raw.notes.append("decimal commas")
    numeric = {name: values for name in names if (values := reader.read(name)) is not None}
    text = [name for name in names if name not in numeric]
    for name in list(numeric):
        if name not in kept and len(numeric) > 1 and is_row_number(raw, name, numeric[name]):
            log.warning(f"Column {name!r} numbers the rows and is left out. Forecast it with --keep={name!r}.")
            del numeric[name]
    return numeric, text


def _check_values(raw: RawTable, numeric: dict[str, np.ndarray], text: list[str]) -> None:
    if all(np.isnan(values).all() for values in numeric.values()):
        raise InverterError(
            f"No column holds numbers to forecast; the table was read as {', '.join(raw.notes)}, with the columns "
            f"{quoted(list(raw.frame.columns))}. Check the data, or give --separator, --decimal or --header."
        )
    if text:
        log.warning(f"Columns that are not numeric are left out: {quoted(text, 20)}.")
    drop_infinities(raw, numeric)
    report_codes(numeric)


def _assemble(
    raw: RawTable, numeric: dict[str, np.ndarray], times: pd.Series | None, ids: list[str], time_columns: list[str]
) -> Table:
    columns, names = list(numeric.values()), list(numeric)
    if times is None:
        return Table(np.column_stack(columns), tuple(names), time_name=_free_name("step", names))
    series, clocks = np.zeros(len(times), np.int64), []
    if ids:
        series, labels = split_series(raw, ids, times)
        clocks = np.split(np.argsort(series, kind="stable"), np.bincount(series).cumsum()[:-1])
        names = unique_names(labels if len(names) == 1 else [(label, name) for label in labels for name in names])
        raw.notes.append(f"long format by {quoted(ids)}")
    elif times.is_unique and len(columns) > 1 and np.all(sum(~np.isnan(column) for column in columns) == 1):
        clocks = [np.flatnonzero(~np.isnan(column)) for column in columns]  # each sensor writes rows of its own
    if times.dtype.kind == "M":
        grid = place_times(pd.DatetimeIndex(times), clocks, raw)
        time_name = time_columns[0] if len(time_columns) == 1 and time_columns[0] not in raw.unnamed else "time"
    else:
        grid, time_name = place_numbers(times.to_numpy(float), raw), "step"
    values = fill_grid(columns, grid, series, raw)
    is_same = len(values) == len(times) and (grid.rows == np.arange(len(values))).all()
    source_rows = None if ids or is_same else grid.rows
    return Table(values, tuple(names), grid.times, grid.step, _free_name(time_name, names), source_rows, grid.spacing)


def _free_name(name: str, taken: list[str]) -> str:
    return unique_names([*taken, name])[-1]


def _report(table: Table, raw: RawTable, time_columns: list[str], reading: Reading) -> None:
    if table.times is not None and table.step is not None:
        time = f"time from {quoted(time_columns)}, {table.times[0]} to {table.times[-1]}"
        time += f" in steps of {describe_step(table.step)}"
    elif time_columns and not reading.ignores_time:
        time = f"no dates, rows in the order of {quoted(time_columns)}"
    else:
        time = f"{quoted(time_columns)} left out" if time_columns else "no time column"
        time += ", rows taken as they come"
    rows, variates = table.values.shape
    log.info(f"Read {rows:,} rows of {variates:,} variates: {', '.join(raw.notes)}; {time}.")
