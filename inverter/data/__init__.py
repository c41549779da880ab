"""Data on its way to a model: `read` makes a Table, a Schema lines it up as Windows, and those give each Batch."""

from inverter.data.names import match_names, name_key
from inverter.data.read import Reading, read_table
from inverter.data.steps import require_step
from inverter.data.table import Table
from inverter.data.write import write_csv

__all__ = ["Reading", "Table", "match_names", "name_key", "read_table", "require_step", "write_csv"]
