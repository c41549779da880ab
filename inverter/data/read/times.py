"""Joining the time columns into one time for each row."""

import re

import numpy as np
import pandas as pd

from inverter.data.names import name_key, quoted
from inverter.data.read.dates import FIRST_YEAR, LAST_YEAR, Written, dates_from_numbers, parse_dates, parse_with_format
from inverter.data.read.options import Reading
from inverter.data.read.raw import RawTable, as_text
from inverter.data.read.spellings import DATE_NAME, is_named, part_named, sample_cells, time_numbers
from inverter.data.read.time_columns import columns_by_part, holds_am_pm, holds_clocks, holds_dates, slots_in_a_day
from inverter.errors import InverterError, option

_SECONDS_IN = {"hour": 3600, "minute": 60, "second": 1}


def read_times(raw: RawTable, columns: list[str], reading: Reading) -> Written:
    """The time of every row, or a refusal that names the first row without one."""
    written = None
    if reading.time_format and raw.frame[columns[0]].dtype.kind != "M":
        written = parse_with_format(_joined(raw.frame, columns), reading.time_format)
    if written is None or written.times.isna().all():  # a model's format needn't be that of each later table
        written = _read_columns(raw, columns, reading)
    if not written.times.isna().any():
        return written
    position = int(written.times.isna().argmax())
    cell = _joined(raw.frame, columns).iloc[position].strip()[:60]
    fault = f"holds {cell!r}, which is not a valid time" if cell else "has values but no time"
    raise InverterError(
        f"In {quoted(columns)}, {raw.where(position)} {fault}. Correct or delete it, spell out the form with "
        f"{option('Reading.time_format')}, name another column with {option('Reading.time')}, or take rows as they "
        f"come with {option('Reading.time', 'none')}."
    )


def _joined(frame: pd.DataFrame, columns: list[str]) -> pd.Series:
    """As a float, 2015.10 would lose the zero that tells it from January."""
    parts = [frame[name] for name in columns]
    text = [as_text(part.map(_decimals) if part.dtype in (float, object) else part) for part in parts]
    return text[0].str.cat(text[1:], sep=" ") if text[1:] else text[0]


def _decimals(cell: object) -> object:
    return f"{cell:.2f}".removesuffix(".00") if isinstance(cell, float) and not np.isnan(cell) else cell


def _read_columns(raw: RawTable, columns: list[str], reading: Reading) -> Written:
    frame = raw.frame
    cells = {name: sample_cells(frame[name]) for name in columns}
    days, used = _read_days(frame, cells, reading.timezone)
    others = [name for name in columns if name not in used]
    if days.dtype.kind == "f":
        if others:
            raise InverterError(
                f"{quoted(columns)} do not make a date. Name a date column with {option('Reading.time')}, "
                f"or its parts with {option('Reading.time', 'year,month,day')}."
            )
        return Written(days)

    clocks = [name for name in others if holds_clocks(name, cells[name]) or holds_am_pm(cells[name])]
    written = Written(days)
    if clocks or days.dtype.kind != "M":
        text = as_text(days)
        if clocks:
            text = text.str.replace(r"[ T]0?0:00(:00)?$", "", regex=True)  # the midnight that a spreadsheet adds
        for name in clocks:  # joined as text, since the clock helps to tell day from month
            text = text + " " + as_text(frame[name]).replace("", "?")  # an empty clock must not pass for midnight
        written = parse_dates(text, reading.date_order, part_named(used[0]) == "week", raw)
    times = written.times
    for name in others:
        if name not in clocks:
            times = _with_numbered_clock(times, name, time_numbers(frame[name]), reading.timezone)
    return written._replace(times=times)


def _read_days(frame: pd.DataFrame, cells: dict[str, list[str]], zone: str | None) -> tuple[pd.Series, list[str]]:
    """Timestamps, dates that are still text, or numbers that count time; and the columns that went into them."""
    dated = [name for name in cells if holds_dates(name, frame[name], cells[name])]
    parts = columns_by_part(frame, [name for name in cells if name not in dated])
    if "year" in parts:
        parts = {part: name for part, name in parts.items() if part not in _SECONDS_IN}
        return _from_parts({part: time_numbers(frame[name]) for part, name in parts.items()}), list(parts.values())
    name = (dated or list(cells))[0]
    column = frame[name]
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    if dated:
        return pd.Series(pd.DatetimeIndex(column), column.index) if column.dtype.kind == "M" else column, [name]
    numbers = time_numbers(column)
    dates = dates_from_numbers(numbers, is_named(name, DATE_NAME), zone)
    if dates is None:
        _refuse_year_and_period(name, numbers)
    return numbers if dates is None else dates, [name]


def _from_parts(parts: dict[str, pd.Series]) -> pd.Series:
    fields: list[pd.Series | int]
    if "doy" in parts:
        form, fields = "%Y %j", [parts["doy"]]
    elif "week" in parts and "day" not in parts:
        form, fields = "%G %V %u", [parts["week"], 1]  # the Monday of an ISO week
    else:
        first_month = 3 * parts["quarter"] - 2 if "quarter" in parts else 1
        form, fields = "%Y %m %d", [parts.get("month", first_month), parts.get("day", 1)]
    # A missing number becomes -1, which no field accepts.
    words = pd.DataFrame(dict(enumerate([parts["year"], *fields]))).fillna(-1).clip(-1, 1e5).astype(int).astype(str)
    return pd.to_datetime(words[0].str.cat(words.iloc[:, 1:], sep=" "), format=form, errors="coerce")


def _refuse_year_and_period(name: str, numbers: pd.Series) -> None:
    """2015.01 and 202001 jump at each new year, which a count of steps would take for a gap."""
    distinct = np.unique(numbers.dropna())
    if len(distinct) <= 2 or distinct[0] < FIRST_YEAR:
        return
    years = distinct // 10 ** (len(str(int(distinct[0]))) - 4)
    gaps = np.diff(distinct)
    new_year_gaps = gaps[np.diff(years) > 0]
    if years[0] <= LAST_YEAR and len(new_year_gaps) and (new_year_gaps > 1.5 * np.median(gaps)).all():
        point = "." if distinct[0] < 10_000 else ""
        are_weeks = (np.round(distinct * (100 if point else 1)) % 100).max() > 13
        form = f"%G{point}%V" if are_weeks else f"%Y{point}%m"
        raise InverterError(
            f"Column {name!r} seems to join a year and a period, as in {distinct[0]:.10g}. If that is a "
            f"{'week' if are_weeks else 'month'}, give {option('Reading.time_format', form)}. "
            f"Otherwise write it as 2015Q1, or take rows as they come with {option('Reading.time', 'none')}."
        )


def _with_numbered_clock(days: pd.Series, name: str, numbers: pd.Series, zone: str | None) -> pd.Series:
    """Adds hours, minutes, seconds, a clock such as 930, or the start of a numbered part of the day."""
    part, slots = part_named(name), slots_in_a_day(numbers)
    if part in ("minute", "second"):
        seconds = numbers.where(numbers.between(0, 60)) * _SECONDS_IN[part]
    elif numbers.max() <= 24 and not (slots and re.search("period|interval|slot", name_key(name))):
        seconds = numbers.where(numbers >= 0) * 3600
    elif slots:
        if numbers.nunique() > slots and zone is None:
            raise InverterError(
                f"{name!r} counts up to {numbers.max():g} on some days, as when the clocks go back. "
                f"Say where with {option('Reading.timezone', 'Europe/London')} or the like."
            )
        # The parts count the time since midnight, which the clock doesn't on the days when it is changed.
        days = days if zone is None else days.dt.tz_localize(zone, ambiguous="NaT", nonexistent="shift_forward")
        seconds = (numbers - numbers.min()) * (86_400 / slots)
    else:
        digits = numbers * (100 if numbers.max() <= 2400 else 1)  # 930 is 09:30, and 30 is 00:30
        hours, minutes = digits // 10_000, digits // 100 % 100
        seconds = (3600 * hours + 60 * minutes + digits % 100).where(hours.between(0, 24) & (minutes < 60))
    return days + pd.to_timedelta(seconds, unit="s")
