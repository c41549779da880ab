"""A path, a frame or an array to a Table. Nothing outside this package knows about file formats."""

from inverter.data.read.assemble import read_table
from inverter.data.read.reading import Reading

__all__ = ["Reading", "read_table"]
