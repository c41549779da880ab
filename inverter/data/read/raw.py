"""A table's cells before they are typed, and the limit on how many there may be."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from inverter.data.names import match_names, require_names
from inverter.data.read.options import Reading
from inverter.errors import InverterError, flag

MAX_COLUMNS = 100_000
MAX_CELLS = 100_000_000
TEXT_KINDS = "OU"  # the dtype kinds of columns that may hold text

Columns = dict[str, np.ndarray]  # those that hold numbers, by name


@dataclass
class RawTable:
    """Uniquely named columns of untyped cells, and what the reader's steps have found out about them."""

    frame: pd.DataFrame  # its index holds each row's number in the input
    notes: list[str] = field(default_factory=list)  # how it was read, for the one line that says so
    row_word: str = "row"  # "line" in a text file
    separator: str | None = None
    unnamed: frozenset[str] = frozenset()  # columns whose name is only their position
    is_file: bool = False  # laid out by hand, so that more is worth a guess than in a frame
    damaged: list[int] = field(default_factory=list)  # the lines whose values were left out
    reading: Reading = field(default_factory=Reading)
    kept: list[str] = field(default_factory=list)  # the columns in `reading.keep`
    protected: set[str] = field(default_factory=set)  # those and a model's own, which no guess leaves out
    time_columns: list[str] = field(default_factory=list)
    ids: list[str] = field(default_factory=list)
    labels: dict[str, tuple[str, ...]] = field(default_factory=dict)  # as in Table
    value_column: str | None = None  # the only one with values, where time ran across the columns
    units: dict[str, str] = field(default_factory=dict)  # by column, where the cells name one
    doubtful_ids: list[str] = field(default_factory=list)  # columns that may or may not name series

    def where(self, position: int | np.integer) -> str:
        """The row at this position as the user would look for it, such as `line 7`."""
        return f"{self.row_word} {self.frame.index[int(position)]}"

    def split(self, entries: Iterable[str]) -> list[str]:
        """A comma separates names, unless it is part of one."""
        return [name.strip() for entry in entries for name in ([entry] if entry in self.frame else entry.split(","))]

    def find(self, wanted: Sequence[str]) -> list[str]:
        """The table's own spelling of those names that it has."""
        names = list(self.frame.columns)
        return [names[position] for position in match_names(wanted, names) if position is not None]

    def require(self, entries: Iterable[str], field: str) -> list[str]:
        """The same for the names in a field of `Reading`, which must all be there."""
        return require_names(self.split(entries), list(self.frame.columns), flag(field))


def as_text(column: pd.Series) -> pd.Series:
    """Stripped text, empty where the cell is."""
    if column.dtype == object:
        column = column.map(str, na_action="ignore")
    return column.astype("string[pyarrow]").fillna("").str.strip()


def blank_rows(frame: pd.DataFrame) -> np.ndarray:
    """Which rows hold nothing at all."""
    candidates = np.arange(len(frame))
    for name in frame:  # each column is read only in the rows that are blank so far
        column = frame[name].iloc[candidates]
        is_blank = as_text(column) == "" if column.dtype.kind in TEXT_KINDS else column.isna()
        candidates = candidates[is_blank.to_numpy(bool)]
        if not len(candidates):
            break
    return np.isin(np.arange(len(frame)), candidates)


def require_size(rows: int, columns: int) -> None:
    """Refuse a table that would exhaust memory."""
    if columns > MAX_COLUMNS or rows * columns > MAX_CELLS:
        raise InverterError(
            f"The table has {rows:,} rows by {columns:,} columns; the limit is {MAX_COLUMNS:,} columns "
            f"and {MAX_CELLS:,} cells. Give fewer columns or a shorter period."
        )
