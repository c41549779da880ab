"""The regular numeric table that every input becomes."""

from dataclasses import dataclass

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class Table:
    """Rows one step apart, oldest first. A gap in the input is a row of NaN."""

    values: np.ndarray  # (rows, variates), float64
    names: tuple[str, ...]
    times: pd.DatetimeIndex | None = None
    step: str | None = None  # a pandas frequency, set with `times`
    time_name: str = "step"
    source_rows: np.ndarray | None = None  # for each input row, in the input's order, its row here; None: the same

    def index(self, start: int, stop: int) -> pd.Index:
        """The times of rows start to stop, which may lie past the end; row numbers if there are no times."""
        if self.times is None:
            return pd.RangeIndex(start, stop, name=self.time_name)
        beyond = pd.date_range(self.times[-1], periods=max(stop - len(self.times), 0) + 1, freq=self.step)[1:]
        return self.times[start:stop].append(beyond[max(start - len(self.times), 0) :]).rename(self.time_name)
