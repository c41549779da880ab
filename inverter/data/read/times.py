"""Joining the time columns into one time for each row."""

import re

import numpy as np
import pandas as pd

from inverter.data.clock import stray_weekend_rows
from inverter.data.names import name_key, quoted
from inverter.data.read.dates import FIRST_YEAR, LAST_YEAR, Written, dates_from_numbers, parse_dates, parse_with_format
from inverter.data.read.parts import join_parts, part_named, slots_in_a_day, time_numbers
from inverter.data.read.raw import RawTable, as_text, blank_rows
from inverter.data.read.spellings import sample_cells
from inverter.data.read.time_columns import holds_am_pm, holds_clocks, holds_dates
from inverter.errors import InverterError, flag, log


def times_of_rows(raw: RawTable) -> Written | None:
    """Rows that have no place in time are left out. Without times, an empty row may be all that marks a gap."""
    if raw.time_columns or raw.ids:
        raw.frame = raw.frame[~blank] if (blank := blank_rows(raw.frame)).any() else raw.frame
    elif raw.is_file and (blank := blank_rows(raw.frame)).any():
        count = f"{blank.sum():,} in all, the first on {raw.where(blank.argmax())}"
        log.warning(f"There is no time column, so empty rows count as steps with missing values ({count}).")
    written = _read_times(raw) if raw.time_columns and not raw.reading.ignores_time else None
    if written is not None and written.are_dates:
        return written if raw.reading.step else _without_stray_weekends(raw, written)
    if raw.reading.step:
        raise InverterError(f"{flag('step')} needs dates. Name their column with {flag('time')}.")
    if written is None and raw.ids:  # the series' rows are taken as they come, and end together
        return Written(-raw.frame[raw.ids].apply(as_text).groupby(raw.ids).cumcount(ascending=False).astype(float))
    return written


def _without_stray_weekends(raw: RawTable, written: Written) -> Written:
    is_stray = stray_weekend_rows(pd.DatetimeIndex(written.times))
    if not is_stray.any():
        return written
    log.warning(
        f"The data keeps to business days, so rows on a weekend are left out: {is_stray.sum():,} in all, the first on "
        f"{raw.where(is_stray.argmax())}. To keep them, give {flag('step', '1D')}."
    )
    raw.frame = raw.frame[~is_stray]
    return Written(written.times[~is_stray], None if written.offsets is None else written.offsets[~is_stray])


def _read_times(raw: RawTable) -> Written:
    """The time of every row, or a refusal that names the first row without one."""
    columns, reading = raw.time_columns, raw.reading
    written = None
    if reading.time_format and raw.frame[columns[0]].dtype.kind != "M":
        written = parse_with_format(_joined(raw.frame, columns), reading.time_format)
    if written is None or written.times.isna().all():  # a model's format needn't be that of each later table
        written = _read_columns(raw)
    if not written.times.isna().any():
        return written
    position = int(written.times.isna().argmax())
    cell = _joined(raw.frame, columns).iloc[position].strip()[:60]
    fault = f"holds {cell!r}, which is not a valid time" if cell else "has values but no time"
    raise InverterError(
        f"In {quoted(columns)}, {raw.where(position)} {fault}. Correct or delete it, spell out the form with "
        f"{flag('time_format')}, name another column with {flag('time')}, or take rows as they "
        f"come with {flag('time', 'none')}."
    )


def _joined(frame: pd.DataFrame, columns: list[str]) -> pd.Series:
    """As a float, 2015.10 would lose the zero that tells it from January."""
    text = frame[columns].apply(lambda part: as_text(part.map(_decimals) if part.dtype in (float, object) else part))
    return text[columns[0]].str.cat(text[columns[1:]], sep=" ") if columns[1:] else text[columns[0]]


def _decimals(cell: object) -> object:
    return f"{cell:.2f}".removesuffix(".00") if isinstance(cell, float) and not np.isnan(cell) else cell


def _read_columns(raw: RawTable) -> Written:
    frame, columns, zone = raw.frame, raw.time_columns, raw.reading.timezone
    cells = {name: sample_cells(frame[name]) for name in columns}
    days, used = _read_days(frame, cells, zone)
    others = [name for name in columns if name not in used]
    if days.dtype.kind == "f":
        if others:
            remedy = f"Name a date column with {flag('time')}, or its parts with {flag('time', 'year,month,day')}"
            raise InverterError(f"{quoted(columns)} do not make a date. {remedy}.")
        return Written(days)

    clocks = [name for name in others if holds_clocks(name, cells[name]) or holds_am_pm(cells[name])]
    written = Written(days)
    if clocks or days.dtype.kind != "M":
        text = as_text(days)
        if clocks:
            text = text.str.replace(r"[ T]0?0:00(:00)?$", "", regex=True)  # the midnight that a spreadsheet adds
        for name in clocks:  # joined as text, since the clock helps to tell day from month
            text = text + " " + as_text(frame[name]).replace("", "?")  # an empty clock must not pass for midnight
        written = parse_dates(text, part_named(used[0]) == "week", raw)
    times = written.times
    for place, name in enumerate(name for name in others if name not in clocks):
        part = part_named(name) or ("hour", "minute", "second")[min(place, 2)]
        times = _with_numbered_clock(times, name, part, time_numbers(frame[name]), zone)
    return written._replace(times=times)


def _read_days(frame: pd.DataFrame, cells: dict[str, list[str]], zone: str | None) -> tuple[pd.Series, list[str]]:
    """Timestamps, dates that are still text, or numbers that count time; and the columns that went into them."""
    dated = [name for name in cells if holds_dates(name, frame[name], cells[name])]
    if joined := join_parts(frame, [name for name in cells if name not in dated]):
        return joined
    name = (dated or list(cells))[0]
    column = frame[name]
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    if dated:
        return pd.Series(pd.DatetimeIndex(column), column.index) if column.dtype.kind == "M" else column, [name]
    numbers = time_numbers(column)
    dates = dates_from_numbers(name, numbers, zone)
    if dates is None:
        _refuse_year_and_period(name, numbers)
    return numbers if dates is None else dates, [name]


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
            f"{'week' if are_weeks else 'month'}, give {flag('time_format', form)}. "
            f"Otherwise write it as 2015Q1, or take rows as they come with {flag('time', 'none')}."
        )


def _with_numbered_clock(days: pd.Series, name: str, part: str, numbers: pd.Series, zone: str | None) -> pd.Series:
    """Adds hours, minutes, seconds, a clock such as 930, or the start of a numbered part of the day."""
    slots = slots_in_a_day(numbers)
    if part in ("minute", "second"):
        seconds = numbers.where(numbers.between(0, 60)) * (60 if part == "minute" else 1)
    elif numbers.max() <= 24 and not (slots and re.search("period|interval|slot", name_key(name))):
        seconds = numbers.where(numbers >= 0) * 3600
    elif slots:
        if numbers.nunique() > slots and zone is None:
            raise InverterError(
                f"{name!r} counts up to {numbers.max():g} on some days, as when the clocks go back. "
                f"Say where with {flag('timezone', 'Europe/London')} or the like."
            )
        # The parts count the time since midnight, which the clock doesn't on the days when it is changed.
        days = days if zone is None else days.dt.tz_localize(zone, ambiguous="NaT", nonexistent="shift_forward")
        seconds = (numbers - numbers.min()) * (86_400 / slots)
    else:
        digits = numbers * (100 if numbers.max() <= 2400 else 1)  # 930 is 09:30, and 30 is 00:30
        hours, minutes = digits // 10_000, digits // 100 % 100
        seconds = (3600 * hours + 60 * minutes + digits % 100).where(hours.between(0, 24) & (minutes < 60))
    return days + pd.to_timedelta(seconds, unit="s")
