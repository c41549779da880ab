"""Data on its way to a model: `read` makes a Table, a Schema lines it up as Windows, and those give each Batch."""

from inverter.data.read import Reading, read_table
from inverter.data.table import Table

__all__ = ["Reading", "Table", "read_table"]
