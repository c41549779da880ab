"""The regular numeric table that every input becomes."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from pandas import offsets
from pandas.tseries.frequencies import to_offset


@dataclass(frozen=True)
class Table:
    """Rows one step apart, oldest first. A gap in the input is a row of NaN."""

    values: np.ndarray  # (rows, variates), float64
    names: tuple[str, ...]
    times: pd.DatetimeIndex | None = None
    step: str | None = None  # a pandas frequency, set with `times`
    time_name: str = "step"
    source_rows: np.ndarray | None = None  # for each input row, in the input's order, its row here; None: the same
    spacing: float | None = None  # the step of a time column that holds numbers, not dates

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
