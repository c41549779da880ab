"""The regular numeric table that every input becomes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas import offsets
from pandas.tseries.frequencies import to_offset

_MONTH_ENDS = offsets.MonthEnd | offsets.QuarterEnd | offsets.YearEnd
_MONTH_STARTS = offsets.MonthBegin | offsets.QuarterBegin | offsets.YearBegin


class ColumnKey(NamedTuple):
    """Whose column this is, and what it holds: `north` and `price`. In a wide table, no series and the name."""

    series: str
    measure: str


class Lines(NamedTuple):
    """Where a table's cells stood in the input."""

    word: str  # "line" or "row"
    numbers: pd.Index  # of the input's rows
    positions: np.ndarray  # (rows, series): among those, or -1
    series: list[str]


class OwnTime(NamedTuple):
    """The earliest time, as a cell of the input and as it was read. A file's whole dates count as timestamps."""

    name: str
    cell: Any
    time: Any


class Source(NamedTuple):
    """The table that another was made from, when it was put on a model's clock."""

    table: "Table"
    rows: np.ndarray  # for each row of the new table, its row in this one
    zone: str | None  # whose clock the new table's times are on, if they have lost their zone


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
        source_rows: For each row of the input, in its own order, its row here or -1. None if results go by row.
        spacing: The step of a time column that holds numbers and not dates.
        keys: By name, the series and the measure of each variate of a long table.
        ids: The id columns of a long table, with a row for each series.
        own_time: How the input's time column is written, if it has just one.
        labels: By measure, the labels of each text column that was kept. Its values are places among them.
        with_outliers: The table as it was read, if codes or wild readings have been taken out of this one.
        offsets: Each row's own offset from UTC, if the input writes several.
        empty_tail: How many rows at the end have a time and nothing else.
        lines: Where each cell stood in the input.
        settled: Fields of `Reading` that were worked out from this table, and that later tables should share.
        closed: The minutes of the week, from Monday 00:00, that have no rows here.
        source: The table as it was before it was put on a model's clock.
    """

    values: np.ndarray
    names: tuple[str, ...]
    times: pd.DatetimeIndex | None = None
    step: str | None = None
    time_name: str = "step"
    source_rows: np.ndarray | None = None
    spacing: float | None = None
    keys: Mapping[str, ColumnKey] = field(default_factory=dict)
    ids: pd.DataFrame | None = field(default=None, repr=False)
    own_time: OwnTime | None = field(default=None, repr=False)
    labels: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    with_outliers: "Table | None" = field(default=None, repr=False)
    offsets: pd.TimedeltaIndex | None = field(default=None, repr=False)
    empty_tail: int = 0
    lines: Lines | None = field(default=None, repr=False)
    settled: Mapping[str, tuple[str, ...]] = field(default_factory=dict, repr=False)
    closed: tuple[int, ...] = field(default=(), repr=False)
    source: Source | None = field(default=None, repr=False)

    @property
    def unclocked(self) -> "Table":
        """The table as it was before any model's clock, with its bad cells still missing."""
        return self if self.source is None else self.source.table

    @property
    def as_read(self) -> "Table":
        """The table with every row and every cell of the input."""
        return self.unclocked.with_outliers or self.unclocked

    def key(self, name: str) -> ColumnKey:
        """The series and the measure of the variate with this name."""
        return self.keys.get(name) or ColumnKey("", name)

    def where(self, name: str, row: int) -> str:
        """A cell as the user would look for it, such as `line 7, 2024-01-06 00:00:00`."""
        places = [] if self.times is None else [str(self.times[row])]
        if self.lines is not None and self.lines.positions.shape[0] == len(self.values):
            word, numbers, positions, series = self.lines
            own = self.key(name).series
            if own in series and (position := positions[row, series.index(own)]) >= 0:
                places.insert(0, f"{word} {numbers[position]}")
        return ", ".join(places) or f"row {row}"

    def index(self, start: int, stop: int) -> pd.Index:
        """The times of rows start to stop, which may lie past the end; row numbers if there are no times."""
        if self.times is None:
            return pd.RangeIndex(start, stop, name=self.time_name)
        wanted = max(stop - len(self.times), 0)
        beyond, count = self._times_after(self.times, wanted), wanted
        while self.closed and len(beyond := beyond[~np.isin(minute_of_week(beyond), self.closed)]) < wanted:
            count *= 4
            beyond = self._times_after(self.times, count)
        return self.times[start:stop].append(beyond[max(start - len(self.times), 0) : wanted]).rename(self.time_name)

    def _times_after(self, times: pd.DatetimeIndex, count: int) -> pd.DatetimeIndex:
        step = to_offset(self.step or "D")
        if isinstance(step, offsets.Tick) and not isinstance(step, offsets.Day):
            return pd.date_range(times[-1], periods=count + 1, freq=step, unit=times.unit)[1:]
        # Days and longer steps follow the wall clock through daylight saving.
        last = times[-1].tz_localize(None)
        if isinstance(step, _MONTH_ENDS) and len(times) > 3 and times.day_of_week.nunique() == 1:
            wall = _fiscal_ends(times.tz_localize(None), count, 3 if isinstance(step, offsets.MonthEnd) else 1)
        elif isinstance(step, _MONTH_STARTS):
            # No pandas frequency means "the 15th of each month".
            starts = pd.date_range(last.replace(day=1), periods=count + 1, freq=step, unit=times.unit)[1:]
            wall = starts + pd.to_timedelta(np.minimum(times.day.max(), starts.days_in_month) - 1, unit="D")
        else:
            wall = pd.date_range(last + step, periods=count, freq=step, unit=times.unit)
        return wall.tz_localize(times.tz, ambiguous=np.ones(count, bool), nonexistent="shift_forward")


def minute_of_week(times: pd.DatetimeIndex) -> np.ndarray:
    """On the wall clock, from Monday 00:00."""
    minutes = times.tz_localize(None).to_numpy("datetime64[m]").astype(np.int64)
    return (minutes + 3 * 1440) % (7 * 1440)  # 1970 began on a Thursday


def _fiscal_ends(times: pd.DatetimeIndex, count: int, cycle: int) -> pd.DatetimeIndex:
    """Periods of whole weeks repeat their lengths, as in 4, 4, 5. Of the last two cycles, one has no 53rd week."""
    gaps = np.diff(times.to_numpy())
    usual = np.minimum(gaps[-cycle:], gaps[-2 * cycle : -cycle]) if len(gaps) >= 2 * cycle else gaps[-cycle:]
    return pd.DatetimeIndex(times.to_numpy()[-1] + np.resize(usual, count).cumsum())
