"""A table's cells before they are typed, and the limit on how many there may be."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from inverter.errors import InverterError

MAX_COLUMNS = 100_000
MAX_CELLS = 100_000_000
TEXT_KINDS = "OU"  # the dtype kinds of columns that may hold text


@dataclass
class RawTable:
    """Uniquely named columns of untyped cells, with what messages need to point at them."""

    frame: pd.DataFrame  # its index holds each row's number in the input
    notes: list[str] = field(default_factory=list)  # how it was read, for the one line that says so
    row_word: str = "row"  # "line" in a text file
    separator: str | None = None
    unnamed: frozenset[str] = frozenset()  # columns whose name is only their position
    is_file: bool = False  # laid out by hand, so that more is worth a guess than in a frame
    damaged: list[int] = field(default_factory=list)  # the lines whose values were left out
    time_columns: list[str] = field(default_factory=list)
    value_column: str | None = None  # the only one with values, where time ran across the columns
    units: dict[str, str] = field(default_factory=dict)  # by column, where the cells name one
    doubtful_ids: list[str] = field(default_factory=list)  # columns that may or may not name series

    def where(self, position: int | np.integer) -> str:
        """The row at this position as the user would look for it, such as `line 7`."""
        return f"{self.row_word} {self.frame.index[int(position)]}"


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


def split_names(entries: Iterable[str], raw: RawTable) -> list[str]:
    """A comma separates names, unless it is part of one."""
    return [name.strip() for entry in entries for name in ([entry] if entry in raw.frame else entry.split(","))]


def require_size(rows: int, columns: int) -> None:
    """Refuse a table that would exhaust memory."""
    if columns > MAX_COLUMNS or rows * columns > MAX_CELLS:
        raise InverterError(
            f"The table has {rows:,} rows by {columns:,} columns; the limit is {MAX_COLUMNS:,} columns "
            f"and {MAX_CELLS:,} cells. Give fewer columns or a shorter period."
        )
