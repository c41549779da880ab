"""The steps from any input to a Table, in order."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from inverter.data.names import quoted, unique_names
from inverter.data.outliers import without_outliers
from inverter.data.read.across import with_time_down
from inverter.data.read.columns import choose_variates, leave_out, parts_of_date, row_numbers
from inverter.data.read.dates import Written
from inverter.data.read.fill import fill_grid
from inverter.data.read.grid import place_numbers, place_times
from inverter.data.read.inputs import open_input
from inverter.data.read.long import find_series, refuse_undated_series
from inverter.data.read.numbers import read_numbers
from inverter.data.read.options import Reading
from inverter.data.read.raw import Columns, RawTable
from inverter.data.read.time_columns import find_time_columns
from inverter.data.read.times import times_of_rows
from inverter.data.steps import describe_step
from inverter.data.table import ColumnKey, Lines, Table
from inverter.errors import InverterError, log


def read_table(data: object, reading: Reading | None = None) -> Table:
    """Read a file, a frame or an array as evenly spaced rows of numbers, oldest first.

    A table is read rightly, or refused with the cause and the override that settles it. The `inverter` logger gets
    one line that says how it was read, and a warning for what was left out, merged or moved.

    Args:
        data: The path of a delimited text, JSON Lines, Parquet or xlsx file, which may be compressed, or "-" for
            standard input; a pandas, polars or pyarrow frame; or an array of rows by variates. It may be wide, with a
            column for each series, or long, with columns that name each row's series. A Table comes back as it is.
        reading: Overrides for whatever the reader cannot tell.

    Returns:
        The table, with NaN for each step that the data lacks, and for codes such as -9999.

    Raises:
        InverterError: The data cannot be read, or could be read in two ways. The message names the remedy.

    Examples:
        >>> import pandas as pd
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
    table = tabulate(open_input(data, reading), reading)
    return table if reading.outliers == "keep" else without_outliers(table)


def tabulate(raw: RawTable, reading: Reading, measures: Collection[str] = ()) -> Table:
    """The cells as a Table, with its outliers. `measures` are a model's columns, which stay whatever they look like."""
    raw.reading = reading
    raw.frame = raw.frame.drop(columns=raw.require(reading.drop, "drop"))
    if raw.frame.empty:
        raise InverterError("The table has no rows of data. Give one with at least one numeric column.")
    raw = with_time_down(raw)
    raw.kept, raw.protected = raw.find(reading.keep), set(raw.find([*reading.keep, *measures]))
    raw.ids = [] if ",".join(reading.id).lower() == "none" else raw.require(reading.id, "id")
    raw.time_columns = find_time_columns(raw)
    written = times_of_rows(raw)
    numeric, text = read_numbers(raw)
    numeric = leave_out(raw, numeric, row_numbers(raw, numeric), "numbering the rows")
    table = _as_they_come(raw, numeric, text) if written is None else _on_grid(raw, written, numeric, text)
    _report(table, raw)
    time_name = unique_names([*table.names, table.time_name])[-1]  # `time (2)` if a variate has the name
    settled = {"id": tuple(raw.ids), "unit": tuple(f"{name}={unit}" for name, unit in raw.units.items())}
    return replace(table, time_name=time_name, labels=raw.labels, settled=settled)


def _as_they_come(raw: RawTable, numeric: Columns, text: list[str]) -> Table:
    refuse_undated_series(raw, text)
    rows = np.arange(len(raw.frame))
    variates = choose_variates(raw, numeric, text, series=np.zeros_like(rows))
    lines = Lines(raw.row_word, raw.frame.index, rows[:, None], [""])
    return Table(np.column_stack(list(variates.values())), tuple(variates), lines=lines)


def _on_grid(raw: RawTable, written: Written, numeric: Columns, text: list[str]) -> Table:
    if written.are_dates:
        numeric = leave_out(raw, numeric, parts_of_date(raw, numeric, written.times), "repeating the date")
    ticks = written.ticks()
    series, ids = find_series(raw, ticks, numeric, text)
    labels = ids.index.tolist()
    variates = choose_variates(raw, numeric, text, series)
    sensors, names, keys = series, list(variates), {}
    if labels:  # a variate is `north` if each series has one value, and `north sales` with several
        pairs = [ColumnKey(label, name) for label in labels for name in names]
        names = labels if len(names) == 1 else unique_names(pairs)
        keys = dict(zip(names, pairs, strict=True))
    elif len(names) > 1 and np.all(sum(~np.isnan(column) for column in variates.values()) == 1):
        sensors = np.argmax([~np.isnan(column) for column in variates.values()], axis=0)  # each writes its own rows

    grid = place_times(written, sensors, raw) if written.are_dates else place_numbers(ticks, raw)
    values, sources = fill_grid(variates, grid, series, ticks, raw)
    is_filled = ~np.isnan(values).all(axis=(1, 2))
    is_filled[grid.rows[raw.frame.index.isin(raw.damaged)]] = True
    is_regrouped = bool(labels or raw.reading.step or raw.reading.aggregate)
    is_one_named = len(raw.time_columns) == 1 and raw.time_columns[0] not in raw.unnamed
    return Table(
        values.reshape(len(values), -1),
        tuple(names),
        times=grid.times,
        step=grid.step,
        time_name="step" if grid.times is None else raw.time_columns[0] if is_one_named else "time",
        source_rows=None if is_regrouped or np.array_equal(grid.rows, np.arange(len(values))) else grid.rows,
        spacing=grid.spacing,
        keys=keys,
        ids=ids if labels else None,
        counter=(raw.time_columns[0], float(ticks.min())) if grid.times is None and is_one_named else None,
        offsets=grid.offsets,
        empty_tail=int(is_filled[::-1].argmax()),
        lines=Lines(raw.row_word, raw.frame.index, sources, labels or [""]),
    )


def _report(table: Table, raw: RawTable) -> None:
    """Say in one line how the table was read."""
    time = "no time column, rows taken as they come"
    if table.times is not None and table.step is not None:
        span = f"{table.times[0]} to {table.times[-1]}"
        time = f"time from {quoted(raw.time_columns)}, {span} in steps of {describe_step(table.step)}"
    elif raw.time_columns and raw.reading.ignores_time:
        time = f"{quoted(raw.time_columns)} left out, rows taken as they come"
    elif raw.time_columns:
        time = f"no dates, rows in the order of {quoted(raw.time_columns)}"
    notes = raw.notes + [f"{name!r} in {unit}" for name, unit in list(raw.units.items())[:5] if unit]
    log.info(f"Read {len(table.values):,} rows of {len(table.names):,} variates: {', '.join(notes)}; {time}.")
