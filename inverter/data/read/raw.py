"""A table's cells before they are typed, with what messages need to point at them."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd


@dataclass
class RawTable:
    """Uniquely named columns of raw cells. The frame's index holds each row's number in the input."""

    frame: pd.DataFrame
    notes: list[str] = field(default_factory=list)  # how it was read, for the one line that says so
    row_word: str = "row"
    separator: str | None = None
    unnamed: frozenset[str] = frozenset()  # columns whose name is only their position
    is_file: bool = False  # laid out by hand, so it may hold blank rows

    def where(self, position: int | np.integer) -> str:
        return f"{self.row_word} {self.frame.index[int(position)]}"


def as_text(column: pd.Series) -> pd.Series:
    """Stripped text, empty where the cell is."""
    if column.dtype == object:
        column = column.map(str, na_action="ignore")
    return column.astype("string[pyarrow]").fillna("").str.strip()


def blank_rows(frame: pd.DataFrame) -> np.ndarray:
    """Which rows hold nothing at all."""
    candidates = np.arange(len(frame))
    for name in frame:
        candidates = candidates[(as_text(frame[name].iloc[candidates]) == "").to_numpy(bool)]
        if not len(candidates):
            break
    return np.isin(np.arange(len(frame)), candidates)
