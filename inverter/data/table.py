"""The regular numeric table that every input becomes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd
from pandas import offsets
from pandas.tseries.frequencies import to_offset


class ColumnKey(NamedTuple):
    """Whose column this is, and what it holds: `north` and `price`. In a wide table, no series and the name."""

    series: str
    measure: str


@dataclass(frozen=True)
class Table:
    """Rows one step apart, oldest first, as `read_table` gives them. A gap in the input is a row of NaN.

    >>> table = Table(np.array([[5.0], [7.0]]), ("sales",), pd.date_range("2024-01-01", periods=2), step="D")
    >>> str(table.index(2, 3)[0])
    '2024-01-03 00:00:00'

    Attributes:
        values: (rows, variates), in float64.
        names: The name of each variate.
        times: The time of each row. None if the data has no dates.
        step: The step between those times, as a pandas frequency.
        time_name: What results call their index.
        source_rows: For each row of the input, in its own order, its row here. None if they are the same.
        spacing: The step of a time column that holds numbers and not dates.
        keys: By name, the series and the measure of each variate of a long table.
        labels: By measure, the labels of each text column that was kept. Its values are places among them.
        with_outliers: The table as it was read, if wild readings have been taken out of this one.
    """

    values: np.ndarray
    names: tuple[str, ...]
    times: pd.DatetimeIndex | None = None
    step: str | None = None
    time_name: str = "step"
    source_rows: np.ndarray | None = None
    spacing: float | None = None
    keys: Mapping[str, ColumnKey] = field(default_factory=dict)
    labels: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    with_outliers: "Table | None" = field(default=None, repr=False)

    def key(self, name: str) -> ColumnKey:
        """The series and the measure of the variate with this name."""
        return self.keys.get(name) or ColumnKey("", name)

    def index(self, start: int, stop: int) -> pd.Index:
        """The times of rows start to stop, which may lie past the end; row numbers if there are no times."""
        if self.times is None:
            return pd.RangeIndex(start, stop, name=self.time_name)
        beyond = self._times_after(self.times, max(stop - len(self.times), 0))
        return self.times[start:stop].append(beyond[max(start - len(self.times), 0) :]).rename(self.time_name)

    def _times_after(self, times: pd.DatetimeIndex, count: int) -> pd.DatetimeIndex:
        step = to_offset(self.step or "D")
        if isinstance(step, offsets.Tick) and not isinstance(step, offsets.Day):
            return pd.date_range(times[-1], periods=count + 1, freq=step, unit=times.unit)[1:]
        # Days and longer steps follow the wall clock through daylight saving.
        last = times[-1].tz_localize(None)
        if isinstance(step, offsets.MonthBegin | offsets.QuarterBegin | offsets.YearBegin):
            # No pandas frequency means "the 15th of each month".
            starts = pd.date_range(last.replace(day=1), periods=count + 1, freq=step, unit=times.unit)[1:]
            wall = starts + pd.to_timedelta(np.minimum(times.day.max(), starts.days_in_month) - 1, unit="D")
        else:
            wall = pd.date_range(last + step, periods=count, freq=step, unit=times.unit)
        return wall.tz_localize(times.tz, ambiguous=np.ones(count, bool), nonexistent="shift_forward")
