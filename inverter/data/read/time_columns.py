"""Finding the columns that tell the time."""

import re

import numpy as np
import pandas as pd

from inverter.data.names import name_key
from inverter.data.read.dates import dates_from_numbers
from inverter.data.read.parts import columns_by_part, holds_years, part_named, slots_in_a_day, time_numbers
from inverter.data.read.raw import RawTable
from inverter.data.read.spellings import (
    COUNTER_NAME,
    DATE_NAME,
    SLOT_NAME,
    TIME_NAME,
    Kind,
    is_date,
    is_named,
    kind_of,
    sample_cells,
)
from inverter.errors import InverterError, flag

_PARTS_BESIDE_YEAR = (("month", "day"), ("doy",), ("week",), ("month",), ("quarter",), ())  # finest first
_LABEL = re.compile(r"(week|day|month|period|step|t|d) ?\d{1,3}|[\d.,]+ ?(ms|s|sec|min|h)", re.IGNORECASE)
_TIME_LIKE = re.compile(r".*(\d:\d\d|(?<!\d)(19|20)\d\d(?!\d)|\d\d?[-/]\d\d?$).*")
_CLOCK = re.compile(r"(\D{2,3} ?)?\d\d?([:.h]\d\d|( ?[ap]\.? ?m|[h時时시])).*", re.IGNORECASE)
_PERIOD_AND_YEAR = re.compile(r"\d{1,3}\.(19|20)\d\d")
_LEAST_STAMP = 1e7  # numbers above it, such as 20240131 or seconds since 1970, tell a whole date


def find_time_columns(raw: RawTable) -> list[str]:
    """The columns that the user names as the time, or else those that look like it."""
    frame, reading = raw.frame, raw.reading
    if reading.time and not reading.ignores_time:
        return raw.require([reading.time], "time")
    names: list[str] = [name for name in frame.columns if name not in raw.kept and name not in raw.ids]
    cells = {name: sample_cells(frame[name]) for name in names}
    days = _day_columns(raw, names, cells)
    unread = [name for name in names if _could_be_times(name, cells[name]) and _is_finer(frame, name, days)]
    if days:
        days += _clock_columns(frame, {name: cells[name] for name in names if name not in days}, days)
    if unread and not set(unread) & set(days) and not reading.ignores_time:
        if reading.time_format:
            return unread[:1]
        # Left out as text, such a column would hide gaps and rows that run backwards.
        raise InverterError(
            f"Column {unread[0]!r} seems to hold the time, but {cells[unread[0]][0]!r} is not a whole date in a known "
            f"form. Spell out the form, as in {flag('time_format', '%d.%m.%Y %H:%M')}; or leave the column "
            f"out with {flag('drop', unread[0])} or {flag('time', 'none')}."
        )
    return days


def holds_dates(name: str, column: pd.Series, cells: list[str]) -> bool:
    """Whether the column holds timestamps, periods, or mostly dates. Only under a name for time is 03.2024 one."""
    if column.dtype.kind == "M" or isinstance(column.dtype, pd.PeriodDtype):
        return True
    dates = [cell for cell in cells if kind_of(cell) is Kind.DATE]
    if dates and holds_years(name, column):  # a month may stand beside them
        return False
    if len(dates) < len(cells) and (is_named(name, TIME_NAME) or part_named(name)):
        dates = [cell for cell in cells if is_date(cell)]
    return 2 * len(dates) > len(cells)


def holds_clocks(name: str, cells: list[str]) -> bool:
    """18:00 and 18h00 under any name; 18.00.00 too, since no number is written so; 18.00 only under a name for time."""
    clocks = [cell for cell in cells if _CLOCK.fullmatch(cell)]
    if clocks and not is_named(name, TIME_NAME):
        clocks = [cell for cell in clocks if re.search(r"\d[:h]\d\d|\.\d\d\.|\d ?[AaPp][Mm]$|[時时시]", cell)]
    return 2 * len(clocks) > len(cells)


def holds_am_pm(cells: list[str]) -> bool:
    return bool(cells) and all(cell.lower() in ("am", "pm") for cell in cells)


def _day_columns(raw: RawTable, names: list[str], cells: dict[str, list[str]]) -> list[str]:
    """Of the columns that tell a date, those that tell the most rows apart. Failing any, one that counts time."""
    frame = raw.frame
    dated = [name for name in names if holds_dates(name, frame[name], cells[name])]
    counted = [name for name in names if name not in dated and _counts_time(raw, name)]
    merits = {name: _merit(name, frame[name], cells[name]) for name in dated}
    options = [[max(merits, key=merits.__getitem__)]] if dated else []
    options += [[name] for name in counted if dates_from_numbers(name, time_numbers(frame[name])) is not None]
    columns = columns_by_part(frame, [name for name in names if name not in dated])
    if "year" in columns and 1000 <= time_numbers(frame[columns["year"]]).median() < 3000:
        finer = next(parts for parts in _PARTS_BESIDE_YEAR if all(part in columns for part in parts))
        options.append([columns[part] for part in ("year", *finer)])
    if len(options) > 1:
        return min(options, key=lambda columns: frame.duplicated(columns).sum())
    return options[0] if options else counted[:1]


def _merit(name: str, column: pd.Series, cells: list[str]) -> tuple[int, ...]:
    """What speaks for one column of dates over another, weightiest first."""
    key, distinct = name_key(name), column.nunique()
    is_clock = bool(cells) and all(re.fullmatch(r"\d\d?\.\d\d\.\d\d", cell) for cell in cells)  # 18.00.00
    has_time_name = is_named(name, TIME_NAME) and not key.endswith(" at")  # `updated at` is about the record
    is_plain = has_time_name and " " not in key  # `month` rather than `load time`
    return not is_clock or is_named(name, DATE_NAME), distinct > 1, has_time_name, is_plain, distinct


def _counts_time(raw: RawTable, name: str) -> bool:
    """Whether a numeric column is the time rather than, say, a `response time` or the month of the year."""
    has_time_name, is_counter = is_named(name, TIME_NAME), is_named(name, COUNTER_NAME)
    if not (has_time_name or is_counter or name == raw.frame.columns[0]):
        return False
    numbers = time_numbers(raw.frame[name]).dropna()
    gaps = np.diff(np.unique(numbers))
    if len(gaps) < (1 if has_time_name else 4) or 2 * len(numbers) < len(raw.frame):
        return False
    is_dated = dates_from_numbers(name, numbers) is not None
    is_stamp = is_dated and bool(numbers.median() > _LEAST_STAMP)
    is_sorted = numbers.is_monotonic_increasing or numbers.is_monotonic_decreasing
    is_even = bool(np.isclose(gaps, np.median(gaps), rtol=1e-9 if is_stamp else 0.05).mean() >= 0.7)
    # Each series of a long table counts up from the start, or they all take turns.
    is_long = not numbers.is_unique and is_even and (is_sorted or (numbers.diff() > 0).mean() > 0.75)
    if not has_time_name:  # only its exact beat tells seconds since 1970 from a signal on a large offset
        has_beat = is_stamp and is_even and bool((gaps % 1 == 0).all())
        return has_beat or (is_counter and is_long and raw.frame.shape[1] > 2)
    if name_key(name) in ("day", "week", "month", "period") and not is_dated:
        return is_even and (is_sorted or (is_long and len(gaps) + 1 not in (7, 12, 31, 52, 53)))
    repeat_equally = numbers.value_counts().nunique() == 1
    return is_stamp or is_sorted or is_long or (is_even and (is_dated or repeat_equally or name_key(name) == "ds"))


def _clock_columns(frame: pd.DataFrame, cells: dict[str, list[str]], days: list[str]) -> list[str]:
    """The columns that add a time of day. They are wanted only where the days repeat and have none."""
    # A spreadsheet adds 00:00:00 to every date.
    first = frame[days[0]].iloc[:: max(len(frame) // 50, 1)]
    has_clock = any(":" in str(cell) and "00:00:00" not in str(cell) for cell in first)
    if has_clock or not frame.duplicated(days).any():
        return []
    if clocks := [name for name in cells if holds_clocks(name, cells[name])]:
        best = max(clocks, key=lambda name: is_named(name, TIME_NAME))
        return [best, *[name for name in cells if holds_am_pm(cells[name])][:1]]
    columns = columns_by_part(frame, list(cells))
    slots = [name for name in cells if is_named(name, SLOT_NAME) and _numbers_a_day(name, time_numbers(frame[name]))]
    found = [columns["hour"]] if "hour" in columns else slots[:1]
    for part in ("minute", "second"):  # as many as it takes: beside hourly rows, `min` is a minimum
        if found and part in columns and frame.duplicated(days + found).any():
            found.append(columns[part])
    return found


def _numbers_a_day(name: str, numbers: pd.Series) -> bool:
    """Whether these are hours, clocks such as 930, or the 48 half-hours or the like of a day."""
    if not ((numbers % 1 == 0) & (numbers >= 0)).all():
        return False
    if name_key(name) in ("time", "hhmm") and (numbers % 100 < 60).all():
        return bool(numbers.max() < 240_000)
    return slots_in_a_day(numbers) is not None or (numbers.max() <= 24 and "hour" in name_key(name).split())


def _could_be_times(name: str, cells: list[str]) -> bool:
    """Whether it is text such as `01-31 18:00` or `P3 2024` or, under a name for time, any with a digit."""
    words = [cell for cell in cells if ":" in cell or kind_of(cell) is Kind.WORD]
    if cells and all(map(_PERIOD_AND_YEAR.fullmatch, cells)) and len({cell[:-5] for cell in cells}) > 2:
        return True
    if not words or len(set(cells)) == 1:
        return False
    has_time_name = is_named(name, TIME_NAME) or part_named(name) is not None
    times = [cell for cell in words if _TIME_LIKE.fullmatch(cell) or (has_time_name and re.search(r"\d", cell))]
    times = [cell for cell in times if not _LABEL.fullmatch(cell) and kind_of(cell) is not Kind.DATE]
    return 2 * len(times) > len(cells)


def _is_finer(frame: pd.DataFrame, name: str, days: list[str]) -> bool:
    """Whether a column under a name for time splits rows that share the days, and so must not pass for their id."""
    has_time_name = is_named(name, TIME_NAME) or is_named(name, SLOT_NAME)
    return not days or (has_time_name and frame.duplicated([*days, name]).sum() < frame.duplicated(days).sum() / 2)
