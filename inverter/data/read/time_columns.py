"""Finding the columns that tell the time."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from inverter.data.names import name_key, require_names
from inverter.data.read.dates import dates_from_numbers, parse_clocks
from inverter.data.read.options import Reading
from inverter.data.read.raw import TEXT_KINDS, RawTable
from inverter.data.read.spellings import CLOCK, DATE_NAME, MONTH, TIME_NAME, Kind, is_named, kind_of
from inverter.data.read.time_cells import (
    CLOCK_PART_SECONDS,
    holds_am_pm,
    holds_clocks,
    holds_dates,
    part_named,
    sample_cells,
    time_numbers,
)
from inverter.errors import InverterError, option

_PARTS_BESIDE_YEAR = (("month", "day"), ("doy",), ("month",), ("week",), ("quarter",), ())  # finest first
_LABEL = re.compile(rf"(?!{MONTH})[^\W\d]+ ?\d+", re.IGNORECASE)  # such as Week 1
_COUNT_WITH_UNIT = re.compile(rf"[\d.,]+ ?(?!{MONTH})[^\W\d]+", re.IGNORECASE)  # such as 15 ms
_LEAST_STAMP = 1e7  # numbers above it, such as 20240131 or seconds since 1970, tell a whole date


class _Merit(NamedTuple):
    """What speaks for one column of dates over another, weightiest first."""

    is_not_clock: bool
    varies: bool
    has_time_name: bool
    has_plain_time_name: bool  # `month` rather than `load time`
    distinct_values: int


def find_time_columns(raw: RawTable, reading: Reading, kept: list[str]) -> list[str]:
    """The columns that the user names as the time, or else those that look like it and are not `kept`."""
    frame = raw.frame
    names: list[str] = [name for name in frame.columns if name not in kept]
    if reading.time and not reading.ignores_time:
        return require_names(_split_names(reading.time, names), list(frame.columns), option("Reading.time"))
    day_columns = _day_columns(raw, names)
    if day_columns:
        others = [name for name in names if name not in day_columns]
        return day_columns + _clock_columns(frame, others, day_columns)
    if not reading.ignores_time:
        _refuse_unread_times(frame, names)
    return []


def _split_names(given: str, names: list[str]) -> list[str]:
    if given in names:  # a column's own name may hold a comma
        return [given]
    return [name.strip() for name in given.split(",")]


def _day_columns(raw: RawTable, names: list[str]) -> list[str]:
    """In order of preference: dates, numbers that tell a date, a year with its finer parts, or a count."""
    frame = raw.frame
    dated = [name for name in names if holds_dates(frame[name])]
    if dated:
        merits = {name: _merit(name, frame[name]) for name in dated}
        return [max(dated, key=lambda name: merits[name])]
    counted = [name for name in names if _counts_time(raw, name)]
    for name in counted:
        if time_numbers(frame[name]).median() > _LEAST_STAMP:
            return [name]
    return _year_and_finer_parts(frame, names) or counted[:1]


def _merit(name: str, column: pd.Series) -> _Merit:
    key = name_key(name)
    distinct = column.nunique()
    # 18.00.00 passes for a date.
    is_clock = all(CLOCK.fullmatch(cell) for cell in sample_cells(column)) and not is_named(name, DATE_NAME)
    has_time_name = is_named(name, TIME_NAME) and not key.endswith(" at")  # `updated at` is about the record
    return _Merit(
        is_not_clock=not is_clock,
        varies=distinct > 1,
        has_time_name=has_time_name,
        has_plain_time_name=has_time_name and " " not in key,
        distinct_values=distinct,
    )


def _columns_by_part(names: list[str]) -> dict[str | None, str]:
    """The first column that is named for each part of a date or a clock."""
    return {part_named(name): name for name in reversed(names)}


def _year_and_finer_parts(frame: pd.DataFrame, names: list[str]) -> list[str]:
    columns = _columns_by_part(names)
    if "year" not in columns or not 1000 <= time_numbers(frame[columns["year"]]).median() < 3000:
        return []
    finer = next(parts for parts in _PARTS_BESIDE_YEAR if all(part in columns for part in parts))
    return [columns[part] for part in ("year", *finer)]


def _counts_time(raw: RawTable, name: str) -> bool:
    """Whether a numeric column is the time rather than, say, a measured duration."""
    has_time_name = is_named(name, TIME_NAME)
    if not has_time_name and name != raw.frame.columns[0]:
        return False
    numbers = time_numbers(raw.frame[name]).dropna()
    gaps = np.diff(np.unique(numbers))
    fewest_gaps = 1 if has_time_name else 4
    if len(gaps) < fewest_gaps or 2 * len(numbers) < len(raw.frame):
        return False
    is_date = dates_from_numbers(numbers, is_named(name, DATE_NAME)) is not None
    is_stamp = is_date and bool(numbers.median() > _LEAST_STAMP)
    if has_time_name:
        return is_stamp or _runs_like_time(name_key(name), numbers, gaps, is_date)
    return is_stamp and _has_exact_beat(gaps)


def _has_exact_beat(gaps: np.ndarray) -> bool:
    """Without a name, only this tells seconds since 1970 from a signal on a large offset."""
    return bool((gaps % 1 == 0).all() and (gaps == np.median(gaps)).mean() >= 0.7)


def _runs_like_time(key: str, numbers: pd.Series, gaps: np.ndarray, is_date: bool) -> bool:
    """Whether numbers under a name for time are in order or evenly spaced, as a `response time` is not."""
    is_sorted = numbers.is_monotonic_increasing or numbers.is_monotonic_decreasing
    is_even = bool(np.isclose(gaps, np.median(gaps), rtol=0.05).mean() >= 0.7)
    if key in ("day", "week", "month", "period") and not is_date:
        return is_sorted and is_even and numbers.is_unique  # if it cycles, it is a calendar feature
    repeat_equally = numbers.value_counts().nunique() == 1  # as a long table's times do
    is_time_like = is_date or key == "ds" or repeat_equally
    return is_sorted or (is_even and is_time_like)


def _clock_columns(frame: pd.DataFrame, names: list[str], day_columns: list[str]) -> list[str]:
    """The columns that add a time of day. They are wanted only where the days repeat."""
    if not frame.duplicated(day_columns).any() or _has_own_clock(frame[day_columns[0]]):
        return []
    clocks = [name for name in names if holds_clocks(name, frame[name])]
    if clocks:
        best = max(clocks, key=lambda name: is_named(name, TIME_NAME))
        am_pm = [name for name in names if holds_am_pm(frame[name])]
        return [best, *am_pm[:1]]
    columns = _columns_by_part(names)
    if "hour" in columns:
        return _hour_and_finer_parts(frame, columns, day_columns)
    return _clock_without_colon(frame, names)


def _has_own_clock(dates: pd.Series) -> bool:
    """A spreadsheet adds 00:00:00 to every date, so midnight does not count."""
    return any(":" in cell and "00:00:00" not in cell for cell in sample_cells(dates))


def _hour_and_finer_parts(frame: pd.DataFrame, columns: dict[str | None, str], day_columns: list[str]) -> list[str]:
    """As many parts as it takes to tell the rows apart: beside hourly rows, `min` is a minimum."""
    found: list[str] = []
    for part in CLOCK_PART_SECONDS:
        if part not in columns or not frame.duplicated(day_columns + found).any():
            break
        found.append(columns[part])
    return found


def _clock_without_colon(frame: pd.DataFrame, names: list[str]) -> list[str]:
    """The column, if any, that writes 09:30 as 930."""
    for name in names:
        if name_key(name) in ("time", "hhmm") and parse_clocks(frame[name]).notna().all():
            return [name]
    return []


def _refuse_unread_times(frame: pd.DataFrame, names: list[str]) -> None:
    """Left out as text, such a column would hide gaps and rows that run backwards."""
    for name in names:
        if not is_named(name, TIME_NAME) or frame[name].dtype.kind not in TEXT_KINDS:
            continue
        cells = sample_cells(frame[name])
        times = [cell for cell in cells if _could_be_a_time(cell)]
        if 2 * len(times) > len(cells) and not _COUNT_WITH_UNIT.fullmatch(times[0]):
            raise InverterError(
                f"Column {name!r} seems to hold the time, but {times[0][:60]!r} is not a whole date in a known form. "
                f"Write dates as 2024-01-31, or take rows as they come with {option('Reading.time', 'none')}."
            )


def _could_be_a_time(cell: str) -> bool:
    """Whether the cell is text with a digit in it, such as `3. März 2024` or `01-31 18:00`."""
    is_text = kind_of(cell) is Kind.WORD or ":" in cell
    has_digit = re.search(r"\d", cell) is not None
    return is_text and has_digit and not _LABEL.fullmatch(cell)
