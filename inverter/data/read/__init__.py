"""A path, a frame or an array to a Table. Nothing outside this package knows about file formats."""

from inverter.data.read.options import Reading
from inverter.data.read.pipeline import read_table

__all__ = ["Reading", "read_table"]
