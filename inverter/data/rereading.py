"""Reading a later table as the training table was read, and making a table ready for a model."""

from dataclasses import fields, replace
from typing import Any

from inverter.data.clock import on_model_clock
from inverter.data.outliers import without_outliers
from inverter.data.read import Reading
from inverter.data.read.inputs import open_input
from inverter.data.read.pipeline import tabulate
from inverter.data.read.raw import RawTable
from inverter.data.schema import Schema
from inverter.data.table import Table

_OF_ONE_FILE = ("separator", "decimal", "encoding", "header", "sheet")
_ADDED_TO = ("keep", "missing", "drop", "unit")


def read_like(trained: Reading, schema: Schema, data: object, given: Reading) -> Table:
    """The overrides that are `given` go before those of the training table."""
    if isinstance(data, Table):
        return data
    raw = open_input(data, given)
    reading = carry_over(_as_far_as_it_applies(trained, raw, given), given)
    table = tabulate(raw, reading, {schema.key(name).measure for name in schema.names})
    return table if reading.outliers == "keep" else without_outliers(table, schema)


def carry_over(trained: Reading, given: Reading) -> Reading:
    """What the columns mean carries over from training. How a file is spelt doesn't."""
    carried: dict[str, Any] = {}
    for field in fields(Reading):
        old, new = getattr(trained, field.name), getattr(given, field.name)
        if field.name in _ADDED_TO:
            carried[field.name] = tuple(dict.fromkeys([*old, *new]))
        elif field.name not in _OF_ONE_FILE and new in (None, ()):
            carried[field.name] = old
    return replace(given, **carried)


def ready_for_model(table: Table, reading: Reading, schema: Schema | None) -> Table:
    """Without its outliers, unless they are to be kept, and on the clock of the model, which may be a new one."""
    table = table.as_read if reading.outliers == "keep" else without_outliers(table.unclocked, schema)
    return on_model_clock(table, schema, reading.keep)


def _as_far_as_it_applies(trained: Reading, raw: RawTable, given: Reading) -> Reading:
    """A later table may lack a column that was named, as when a frame has its time in the index."""
    time, ids = raw.split([trained.time or "none"]), raw.split(trained.id)
    kept = raw.find(given.keep)
    has_time = trained.ignores_time or len(raw.find(time)) == len(time)
    has_ids = ",".join(ids).lower() == "none" or len(raw.find(ids)) == len(ids)
    return replace(
        trained,
        time=trained.time if has_time else None,
        id=trained.id if has_ids else (),
        drop=tuple(name for name in raw.find(raw.split(trained.drop)) if name not in kept),
        time_across=trained.time_across if raw.is_file else None,
        step=None if raw.unnamed and not raw.is_file else trained.step,
    )
