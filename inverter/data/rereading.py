"""Reading a later table as the training table was read, and making a table ready for a model."""

from dataclasses import replace

from inverter.data.clock import on_model_clock
from inverter.data.names import match_names
from inverter.data.outliers import without_outliers
from inverter.data.read import Reading
from inverter.data.read.inputs import open_input
from inverter.data.read.pipeline import tabulate
from inverter.data.read.raw import RawTable, split_names
from inverter.data.schema import Schema
from inverter.data.table import Table

_SINGLE = (
    "time",
    "date_order",
    "outliers",
    "id",
    "time_format",
    "timezone",
    "time_across",
    "step",
    "aggregate",
    "gaps",
)
_ADDED_TO = ("keep", "missing", "drop", "unit")


def read_like(trained: Reading, schema: Schema, data: object, given: Reading) -> Table:
    """The overrides that are `given` go before those of the training table."""
    if isinstance(data, Table):
        return data
    raw = open_input(data, given)
    reading = carry_over(_as_far_as_it_applies(trained, raw), given)
    table = tabulate(raw, reading, {schema.key(name).measure for name in schema.names})
    return table if reading.outliers == "keep" else without_outliers(table, schema)


def carry_over(trained: Reading, given: Reading) -> Reading:
    """What the columns mean carries over from training. How a file is spelt doesn't."""
    single = {field: getattr(trained, field) for field in _SINGLE if getattr(given, field) in (None, ())}
    lists = {field: tuple(dict.fromkeys([*getattr(trained, field), *getattr(given, field)])) for field in _ADDED_TO}
    return replace(given, **single, **lists)


def ready_for_model(table: Table, reading: Reading, schema: Schema | None) -> Table:
    """Without its outliers, unless they are to be kept, and on the clock of the model, which may be a new one."""
    table = table if table.source is None else table.source.table
    table = table.as_read if reading.outliers == "keep" else without_outliers(table, schema)
    return on_model_clock(table, schema, reading.keep)


def _as_far_as_it_applies(trained: Reading, raw: RawTable) -> Reading:
    """A later table may lack a column that was named, as when a frame has its time in the index."""

    def present(entries: tuple[str, ...]) -> tuple[str, ...]:
        names = split_names(entries, raw)
        places = match_names(names, list(raw.frame.columns))
        return tuple(name for name, place in zip(names, places, strict=True) if place is not None or name == "none")

    time = (trained.time,) if trained.time else ()
    has_time = trained.ignores_time or len(present(time)) == len(split_names(time, raw))
    has_ids = len(present(trained.id)) == len(split_names(trained.id, raw))
    return replace(
        trained,
        time=trained.time if has_time else None,
        id=trained.id if has_ids else (),
        drop=present(trained.drop),
        time_across=trained.time_across if raw.is_file else None,
        step=None if raw.unnamed and not raw.is_file else trained.step,
    )
