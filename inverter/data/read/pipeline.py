"""The steps from any input to a Table, in order."""

import logging
from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pandas as pd

from inverter.data.clock import stray_weekend_rows
from inverter.data.labels import number_labels
from inverter.data.names import match_names, quoted, require_names, unique_names
from inverter.data.outliers import without_outliers
from inverter.data.read.across import with_time_down
from inverter.data.read.columns import Columns, leave_out, parts_of_date, row_numbers, without_infinities
from inverter.data.read.dates import Written
from inverter.data.read.fill import fill_grid
from inverter.data.read.grid import place_numbers, place_times
from inverter.data.read.inputs import open_input
from inverter.data.read.long import descriptions, find_ids, id_advice, is_named_id, split_series
from inverter.data.read.numbers import NumberReader
from inverter.data.read.options import Reading
from inverter.data.read.raw import RawTable, as_text, blank_rows, split_names
from inverter.data.read.time_columns import find_time_columns
from inverter.data.read.times import read_times
from inverter.data.steps import describe_step, ticks_of
from inverter.data.table import ColumnKey, Lines, Table
from inverter.errors import InverterError, option

log = logging.getLogger("inverter")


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
    raw.frame = raw.frame.drop(columns=_named(raw, reading.drop, "drop"))
    if raw.frame.empty:
        raise InverterError("The table has no rows of data. Give one with at least one numeric column.")
    raw = with_time_down(raw, reading)
    kept = _present(raw, reading.keep)
    protected = {*kept, *_present(raw, measures)}
    joins_all = [name.lower() for name in reading.id] == ["none"]
    ids = [] if joins_all else _named(raw, reading.id, "id")

    raw.time_columns = find_time_columns(raw, reading, [*kept, *ids])
    written = _times_of_rows(raw, reading, ids)
    numeric, text = _type_columns(raw, reading, kept, ids)
    numeric = leave_out(numeric, row_numbers(raw, numeric), protected, "numbering the rows")
    series, labels, ticks = np.zeros(len(raw.frame), np.int64), [""], np.arange(len(raw.frame))
    if written is None:
        _refuse_undated_series(raw, reading, [name for name in text if name not in kept])
    else:
        ticks = written.times.to_numpy()
        if written.times.dtype.kind == "M":
            ticks = ticks_of(written.times if written.offsets is None else written.times - written.offsets)
            numeric = leave_out(numeric, parts_of_date(raw, numeric, written.times), protected, "repeating the date")
        if not reading.id:
            could_be_ids = {name: numeric[name] for name in numeric if name not in {*protected, raw.value_column}}
            value_count = len(numeric) + (reading.aggregate == "count")
            ids = find_ids(raw, ticks, could_be_ids, [name for name in text if name not in kept], value_count)
        if raw.doubtful_ids and reading.aggregate:
            raise InverterError(f"Rows would be merged across series.{id_advice(raw)}")
        if ids:
            series, labels = split_series(raw, ids, ticks)
            raw.notes.append(f"long format by {quoted(ids)}")

    variates = _choose_variates(raw, reading, numeric, [name for name in text if name not in kept], ids, kept)
    if written is not None:
        variates = leave_out(variates, descriptions(variates, series), protected, "only describing the series")
    words = {}
    for name in text:
        if name in kept:
            variates[name], words[name] = number_labels(as_text(raw.frame[name]))
    if written is None:
        lines = Lines(raw.row_word, raw.frame.index, ticks[:, None], [""])
        table = Table(np.column_stack(list(variates.values())), tuple(variates), lines=lines)
    else:
        rules = {name: "last" if name in words else "mean" for name in variates if name in kept}
        rows = pd.DataFrame({"series": series, "tick": ticks})
        table = _table_on_grid(raw, reading, written, rows, variates, rules, labels if ids else [])
    _report(table, raw, reading)
    settled = {"id": tuple(ids), "unit": tuple(f"{name}={unit}" for name, unit in raw.units.items())}
    time_name = unique_names([*table.names, table.time_name])[-1]  # `time (2)` if a variate has the name
    return replace(
        table, time_name=time_name, labels=words, settled={key: settled[key] for key in settled if settled[key]}
    )


def _named(raw: RawTable, entries: tuple[str, ...], setting: str) -> list[str]:
    return require_names(split_names(entries, raw), list(raw.frame.columns), option(f"Reading.{setting}"))


def _present(raw: RawTable, wanted: Collection[str]) -> list[str]:
    """The table's own spelling of those names that it has."""
    names = list(raw.frame.columns)
    return [names[position] for position in match_names(list(wanted), names) if position is not None]


def _times_of_rows(raw: RawTable, reading: Reading, ids: list[str]) -> Written | None:
    """Rows that have no place in time are left out. Without times, an empty row may be all that marks a gap."""
    is_timed = bool(raw.time_columns) and not reading.ignores_time
    blank = blank_rows(raw.frame) if raw.time_columns or ids or raw.is_file else np.zeros(1, bool)
    if blank.any() and (raw.time_columns or ids):
        raw.frame = raw.frame[~blank]
    elif blank.any():
        log.warning(
            f"There is no time column, so empty rows count as steps with missing values ({blank.sum():,} in all, "
            f"the first on {raw.where(blank.argmax())})."
        )
    written = read_times(raw, raw.time_columns, reading) if is_timed else None
    if written is not None and written.times.dtype.kind == "M":
        is_stray = stray_weekend_rows(pd.DatetimeIndex(written.times)) & (reading.step is None)
        if is_stray.any():
            log.warning(
                f"The data keeps to business days, so rows on a weekend are left out: {is_stray.sum():,} in all, the "
                f"first on {raw.where(is_stray.argmax())}. To keep them, give {option('Reading.step', '1D')}."
            )
            raw.frame = raw.frame[~is_stray]
            return Written(written.times[~is_stray], None if written.offsets is None else written.offsets[~is_stray])
    elif reading.step:
        raise InverterError(f"{option('Reading.step')} needs dates. Name their column with {option('Reading.time')}.")
    elif written is None and ids:  # the series' rows are taken as they come, and end together
        return Written(-raw.frame[ids].apply(as_text).groupby(ids).cumcount(ascending=False).astype(float))
    return written


def _type_columns(raw: RawTable, reading: Reading, kept: list[str], ids: list[str]) -> tuple[Columns, list[str]]:
    """The numeric columns, and the names of the others."""
    names = [name for name in raw.frame.columns if name not in raw.time_columns and name not in ids]
    reader = NumberReader(raw, names, reading)
    if reader.mark == ",":
        raw.notes.append("decimal commas")
    columns = {name: reader.read(name, is_kept=name in kept) for name in names}
    numeric = {name: values for name, values in columns.items() if values is not None}
    return numeric, [name for name in names if name not in numeric]


def _refuse_undated_series(raw: RawTable, reading: Reading, text: list[str]) -> None:
    for name in filter(is_named_id, () if reading.id or reading.ignores_time else text):
        if 1 < raw.frame[name].nunique() <= len(raw.frame) / 2:
            raise InverterError(
                f"{name!r} seems to name series, and no column to tell the time. Name that with {option('Reading.time')},"
                f" take each series' rows as they come with {option('Reading.id', name)}, or give "
                f"{option('Reading.drop', name)}."
            )


def _choose_variates(
    raw: RawTable, reading: Reading, numeric: Columns, text: list[str], ids: list[str], kept: list[str]
) -> Columns:
    """The numeric columns that name no series, with a warning for the text that is left out."""
    variates = {name: numeric[name] for name in numeric if name not in ids and raw.value_column in (None, name)}
    if reading.aggregate == "count":
        variates = {"count": np.ones(len(raw.frame))} | {name: variates[name] for name in kept if name in variates}
    if all(np.isnan(values).all() for values in variates.values()):
        raise InverterError(
            f"No column holds numbers to forecast; the table was read as {', '.join(raw.notes)}, with the columns "
            f"{quoted(list(raw.frame.columns))}. Check the data, or give {option('Reading.separator')}, "
            f"{option('Reading.decimal')} or {option('Reading.header')}. If each row is an event, give "
            f"{option('Reading.aggregate', 'count')}."
        )
    if left_out := [name for name in text if name not in ids]:
        log.warning(f"Columns that are not numeric are left out: {quoted(left_out, 20)}.")
    return without_infinities(raw, variates)


def _table_on_grid(
    raw: RawTable,
    reading: Reading,
    written: Written,
    rows: pd.DataFrame,
    variates: Columns,
    rules: dict[str, str],
    labels: list[str],
) -> Table:
    """`labels` name the series of a long table: `north` if each has one value, and `north sales` with several."""
    sensors, names, keys = rows["series"].to_numpy(), list(variates), {}
    if labels:
        pairs = [ColumnKey(label, name) for label in labels for name in names]
        names = labels if len(names) == 1 else unique_names(pairs)
        keys = dict(zip(names, pairs, strict=True))
    elif len(names) > 1 and np.all(sum(~np.isnan(column) for column in variates.values()) == 1):
        # Each sensor writes rows of its own.
        sensors = np.argmax([~np.isnan(column) for column in variates.values()], axis=0)

    if written.times.dtype.kind == "M":
        grid = place_times(written, sensors, reading, raw)
        is_one_named = len(raw.time_columns) == 1 and raw.time_columns[0] not in raw.unnamed
        time_name = raw.time_columns[0] if is_one_named else "time"
    else:
        grid, time_name = place_numbers(written.times.to_numpy(float), raw), "step"
    values, sources = fill_grid(variates, rules, grid, rows, reading, raw)

    is_filled = ~np.isnan(values).all(axis=(1, 2))
    is_filled[grid.rows[raw.frame.index.isin(raw.damaged)]] = True
    is_row_by_row = labels or reading.step or reading.aggregate or np.array_equal(grid.rows, np.arange(len(values)))
    return Table(
        values.reshape(len(values), -1),
        tuple(names),
        times=grid.times,
        step=grid.step,
        time_name=time_name,
        source_rows=None if is_row_by_row else grid.rows,
        spacing=grid.spacing,
        keys=keys,
        offsets=grid.offsets,
        empty_tail=int(is_filled[::-1].argmax()),
        lines=Lines(raw.row_word, raw.frame.index, sources, labels or [""]),
    )


def _report(table: Table, raw: RawTable, reading: Reading) -> None:
    """Say in one line how the table was read."""
    if table.times is not None and table.step is not None:
        span = f"{table.times[0]} to {table.times[-1]}"
        time = f"time from {quoted(raw.time_columns)}, {span} in steps of {describe_step(table.step)}"
    elif not raw.time_columns:
        time = "no time column, rows taken as they come"
    elif reading.ignores_time:
        time = f"{quoted(raw.time_columns)} left out, rows taken as they come"
    else:
        time = f"no dates, rows in the order of {quoted(raw.time_columns)}"
    notes = raw.notes + [f"{name!r} in {unit}" for name, unit in list(raw.units.items())[:5] if unit]
    rows, variates = table.values.shape
    log.info(f"Read {rows:,} rows of {variates:,} variates: {', '.join(notes)}; {time}.")
