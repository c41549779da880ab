"""A path, a frame or an array to a Table. Nothing outside this package knows about file formats.

A table is read rightly, or refused with the cause and the field of `Reading`, in `options`, that settles it.
`read_table`, in `pipeline`, takes these steps:

1. Open the input as a `RawTable` of untyped cells: `inputs`, `delimited`, `workbook`, `raw`.
2. In a file, find the table among titles, units and totals: `layout`, `header`. Turn it if need be: `across`.
3. Find the time columns, and read each row's time: `time_columns`, `times`, `parts`, `dates`, `stamps`.
4. Read the other columns as numbers, and leave out those that are not data: `numbers`, `columns`.
5. In a long table, find each row's series: `long`.
6. Place the rows on an even grid of times, and fill it: `grid`, `fill`.

`spellings` holds what they all know about how people write numbers and names.
"""

from inverter.data.read.options import Reading
from inverter.data.read.pipeline import read_table

__all__ = ["Reading", "read_table"]
