"""Where a backtest cuts a table, and what a model may see of it at each cut."""

from dataclasses import replace
from datetime import timezone
from typing import NamedTuple

import numpy as np

from inverter.data import Table
from inverter.data.labels import with_used_labels
from inverter.data.schema import Schema
from inverter.data.split import FEWEST_ROWS
from inverter.data.windows import Windows
from inverter.errors import InverterError, option

MOST_CHOSEN = 8  # windows


class Cutoff(NamedTuple):
    """Rows of the table as it was read."""

    start: int  # the first that is hidden
    stop: int  # the first past the horizon


def choose_origins(rows: int, horizon: int, windows: int | None, stride: int | None) -> range:
    """The first forecast row of each window. The last window ends with the rows.

    By default the windows fill the last quarter. They overlap only where less than half would be left to learn from.

    >>> choose_origins(60, 6, windows=None, stride=None), choose_origins(60, 12, windows=8, stride=None)
    (range(48, 55, 6), range(34, 49, 2))
    """
    count = windows or min(max((rows // 4 - horizon) // (stride or horizon) + 1, 1), MOST_CHOSEN)
    stride = stride or min(max((rows // 2 - horizon) // max(count - 1, 1), 1), horizon)
    first = rows - horizon - (count - 1) * stride
    if first < FEWEST_ROWS:
        most = (rows - horizon - FEWEST_ROWS) // stride + 1
        remedy = f"Give at most {option('windows', most)}" if most > 0 else f"Give a shorter {option('horizon')}"
        raise InverterError(
            f"{count:,} windows of {horizon} steps, {stride} apart, need {rows - first + FEWEST_ROWS:,} rows, since "
            f"the first fit takes {FEWEST_ROWS}. The data has {rows:,}. {remedy}, or more rows."
        )
    return range(first, rows - horizon + 1, stride)


def cutoff_at(clocked: Table, origin: int, horizon: int) -> Cutoff:
    """`origin` is a row on the model's clock, which may skip closed hours."""
    if clocked.source is None:
        return Cutoff(origin, origin + horizon)
    last_seen, last_forecast = clocked.source.rows[[origin - 1, origin + horizon - 1]].tolist()
    return Cutoff(last_seen + 1, last_forecast + 1)


def origin_in(windows: Windows, start: int) -> int:
    """The other way: the row of `windows` that follows the first `start` rows of the table that they are of."""
    source = windows.table.source
    return start if source is None else int((source.rows < start).sum())


def as_it_stood(table: Table, cutoff: Cutoff, schema: Schema | None = None) -> Table:
    """The table without its later rows, or any trace of them. A model's `schema` adds the plan of its covariates."""
    table = table.as_read  # whether a cell is bad is judged anew, by the earlier ones alone
    known = {schema.ids[name] for name in schema.known} if schema else set()
    is_known = np.isin(schema.ids_of(table.names) if schema else [0] * len(table.names), list(known))
    rows = cutoff.stop if known else cutoff.start
    has_begun = ~np.isnan(table.values[: cutoff.start]).all(axis=0)
    values = table.values[:rows, has_begun]
    values[cutoff.start :, ~is_known[has_begun]] = np.nan

    times, offsets = table.times, table.offsets
    if times is not None and offsets is not None:
        times, offsets = times.tz_convert(timezone(offsets[rows - 1])), offsets[:rows]
    earlier = replace(
        table,
        values=values,
        names=tuple(name for name, is_there in zip(table.names, has_begun, strict=True) if is_there),
        times=None if times is None else times[:rows],
        offsets=offsets,
        source_rows=None,
        empty_tail=0,
        lines=table.lines and table.lines._replace(positions=table.lines.positions[:rows]),
    )
    return with_used_labels(earlier)
