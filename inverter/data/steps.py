"""The step between rows."""

from pandas.tseries.frequencies import to_offset

from inverter.data.table import Table
from inverter.errors import InverterError


def require_step(table: Table, step: str | None) -> Table:
    """Refuse a table whose step is not the model's."""
    if step is None or table.step is None or to_offset(step) == to_offset(table.step):
        return table
    raise InverterError(f"The data has a step of {table.step}, but the model was fitted at {step}.")
