"""What one column holds that bears on the time: dates, clocks, a part such as the year, or a count."""

import numpy as np
import pandas as pd

from inverter.data.names import name_key
from inverter.data.read.raw import TEXT_KINDS, as_text
from inverter.data.read.spellings import CLOCK, DATE, MISSING, MONTH, TIME_NAME, is_named

CLOCK_PART_SECONDS = {"hour": 3600, "minute": 60, "second": 1}
_PART_NAMES = {
    "year": "year yr yyyy jahr année año ano 年 년 연도",
    "quarter": "quarter qtr",
    "month": "month mon mo monat mois mes 月 월",
    "week": "week",
    "day": "day dy dd tag jour día dia 日 일",
    "doy": "doy dayofyear",
    "hour": "hour hr hh stunde 時 시",
    "minute": "minute min mn 分 분",
    "second": "second sec 秒 초",
}
_PARTS = {name: part for part, names in _PART_NAMES.items() for name in names.split()}


def part_named(name: str) -> str | None:
    """The part of a date or a clock that a column's name stands for.

    >>> part_named("Jahr"), part_named("Day of year"), part_named("load")
    ('year', 'doy', None)
    """
    return _PARTS.get(name_key(name).replace(" ", ""))


def sample_cells(column: pd.Series) -> list[str]:
    """Some filled cells from all over a column."""
    stride = max(len(column) // 10, 1)
    cells = [str(cell).strip() for cell in column.array[::stride].tolist()]
    return [cell for cell in cells if cell.lower() not in MISSING]


def holds_dates(column: pd.Series) -> bool:
    """Whether the column holds timestamps, periods, or text that is mostly dates."""
    if column.dtype.kind == "M" or isinstance(column.dtype, pd.PeriodDtype):
        return True
    if column.dtype.kind not in TEXT_KINDS:
        return False
    cells = sample_cells(column)
    dates = [cell for cell in cells if DATE.fullmatch(cell)]
    return 2 * len(dates) > len(cells)


def holds_clocks(name: str, column: pd.Series) -> bool:
    """18:00 under any name; 18.00.00 too, since no number is written so; 18.00 only under a name for time."""
    if column.dtype.kind not in TEXT_KINDS:
        return False
    cells = sample_cells(column)
    clocks = [cell for cell in cells if CLOCK.match(cell)]
    if not is_named(name, TIME_NAME):
        clocks = [cell for cell in clocks if ":" in cell or cell.count(".") == 2]
    return 2 * len(clocks) > len(cells)


def holds_am_pm(column: pd.Series) -> bool:
    """Whether the column holds AM and PM, and nothing else."""
    if column.dtype.kind not in TEXT_KINDS:
        return False
    cells = sample_cells(column)
    return bool(cells) and all(cell.lower() in ("am", "pm") for cell in cells)


def time_numbers(column: pd.Series) -> pd.Series:
    """The column as floats, in which `Q3` and `March` are 3. NaN where a cell is no number."""
    if column.dtype.kind in "iuf":
        return column.astype(float)
    text = as_text(column).str.lower().str.replace(",", ".").str.removeprefix("q")
    numbers = pd.to_numeric(text.astype(object), errors="coerce").astype(float)
    if numbers.isna().all():
        months = text.where(text.str.fullmatch(MONTH)).str[:3]
        numbers = pd.to_datetime(months, format="%b", errors="coerce").dt.month.astype(float)
    return numbers.where(np.isfinite(numbers))
