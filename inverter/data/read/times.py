"""Joining the time columns into one time for each row."""

import numpy as np
import pandas as pd

from inverter.data.names import name_key, quoted
from inverter.data.read.dates import FIRST_YEAR, dates_from_numbers, is_likely_year, parse_clocks, parse_dates
from inverter.data.read.options import Reading
from inverter.data.read.raw import RawTable, as_text
from inverter.data.read.spellings import DATE_NAME, is_named
from inverter.data.read.time_cells import (
    CLOCK_PART_SECONDS,
    holds_am_pm,
    holds_clocks,
    holds_dates,
    part_named,
    time_numbers,
)
from inverter.errors import InverterError, option


def read_times(raw: RawTable, columns: list[str], reading: Reading) -> pd.Series:
    """Timestamps, or plain numbers if the column counts steps or elapsed time."""
    times, used = _read_days(raw, columns, reading)
    clock_columns = [name for name in columns if name not in used]
    if clock_columns and times.dtype.kind != "M":
        raise InverterError(
            f"{quoted(columns)} do not make a date. Name a date column with {option('Reading.time')}, "
            f"or its parts with {option('Reading.time', 'year,month,day')}."
        )
    for name in clock_columns:
        times = times + _time_of_day(name, raw.frame[name])
    _refuse_missing_times(raw, columns, times)
    return times


def _read_days(raw: RawTable, columns: list[str], reading: Reading) -> tuple[pd.Series, list[str]]:
    """The times as far as a date, or a year and its parts, tell them; and the columns that went into them."""
    frame = raw.frame
    dated = [name for name in columns if holds_dates(frame[name])]
    parts = _parts_among([name for name in columns if name not in dated])
    if "year" in parts:
        day_parts = {part: name for part, name in parts.items() if part not in CLOCK_PART_SECONDS}
        return _from_parts(frame, day_parts), list(day_parts.values())
    if not dated:
        return _from_numbers(columns[0], frame[columns[0]]), columns[:1]
    clocks = _written_clocks(frame, columns, dated[0])
    return _from_dates(raw, dated[0], clocks, reading.date_order), [dated[0], *clocks]


def _parts_among(names: list[str]) -> dict[str, str]:
    return {part: name for name in names if (part := part_named(name))}


def _written_clocks(frame: pd.DataFrame, columns: list[str], date_column: str) -> list[str]:
    """The column of clocks such as 6:30, then that of AM and PM, where the table has them."""
    clocks = [name for name in columns if name != date_column and holds_clocks(name, frame[name])]
    am_pm = [name for name in columns if holds_am_pm(frame[name])]
    return clocks[:1] + am_pm[:1]


def _from_parts(frame: pd.DataFrame, columns: dict[str, str]) -> pd.Series:
    parts = {part: time_numbers(frame[name]) for part, name in columns.items()}
    year = parts["year"]
    if "doy" in parts:
        return _parse_joined("%Y %j", year, parts["doy"])
    if "week" in parts:
        return _parse_joined("%G %V %u", year, parts["week"], 1)  # the Monday of an ISO week
    first_month = 3 * parts["quarter"] - 2 if "quarter" in parts else 1
    return _parse_joined("%Y %m %d", year, parts.get("month", first_month), parts.get("day", 1))


def _parse_joined(form: str, *parts: pd.Series | int) -> pd.Series:
    """Dates from one number for each field of the form. A missing number becomes -1, which no field accepts."""
    numbers = pd.DataFrame(dict(enumerate(parts))).fillna(-1).clip(-1, 1e5)
    words = numbers.astype(int).astype(str)
    text = words[0].str.cat(words.iloc[:, 1:], sep=" ")
    return pd.to_datetime(text, format=form, errors="coerce")


def _from_numbers(name: str, column: pd.Series) -> pd.Series:
    """Dates if the numbers spell them, and otherwise the numbers."""
    numbers = time_numbers(column)
    is_named_date = is_named(name, DATE_NAME) or name_key(name) in ("month", "period", "yyyymm")
    dates = dates_from_numbers(numbers, is_named_date)
    if dates is not None:
        return dates
    _refuse_year_and_period(name, numbers)
    return numbers


def _refuse_year_and_period(name: str, numbers: pd.Series) -> None:
    """2015.01 and 202001 jump at each new year, which a count of steps would take for a gap."""
    distinct = np.unique(numbers.dropna())
    if len(distinct) <= 2 or distinct[0] < FIRST_YEAR:
        return
    digits_after_year = len(str(int(distinct[0]))) - 4
    years = distinct // 10**digits_after_year
    gaps = np.diff(distinct)
    new_year_gaps = gaps[np.diff(years) > 0]
    if is_likely_year(years[0]) and len(new_year_gaps) and (new_year_gaps > 1.5 * np.median(gaps)).all():
        raise InverterError(
            f"Column {name!r} seems to join a year and a period, as in {distinct[0]:.10g}. Write them as 2015-01, "
            f"2015-W01 or 2015Q1, or take rows as they come with {option('Reading.time', 'none')}."
        )


def _from_dates(raw: RawTable, name: str, clocks: list[str], order: str | None) -> pd.Series:
    column = raw.frame[name]
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    if column.dtype.kind == "M" and not clocks:
        return pd.Series(pd.DatetimeIndex(column), column.index)
    text = as_text(column)
    if clocks:
        text = text.str.replace(r"[ T]0?0:00(:00)?$", "", regex=True)  # the midnight that a spreadsheet adds
    for clock in clocks:  # joined as text, since the clock helps to tell day from month
        text = text + " " + as_text(raw.frame[clock]).replace("", "?")  # an empty clock must not pass for midnight
    return parse_dates(text, order, raw)


def _time_of_day(name: str, column: pd.Series) -> pd.Series:
    """What a column of hours, minutes, seconds or whole clocks adds to the day."""
    part, numbers = part_named(name), time_numbers(column)
    if part in CLOCK_PART_SECONDS and numbers.median() <= 60:
        return pd.to_timedelta(numbers.where(numbers.between(0, 60)) * CLOCK_PART_SECONDS[part], unit="s")
    if numbers.max() > 24 and (numbers.dropna() % 1 == 0).all():  # 930 is 09:30, and 30 is 00:30
        padded = "{:04.0f}" if numbers.max() <= 2400 else "{:06.0f}"
        column = numbers.map(padded.format)
    return parse_clocks(column)


def _refuse_missing_times(raw: RawTable, columns: list[str], times: pd.Series) -> None:
    if not times.isna().any():
        return
    position = int(times.isna().argmax())
    cell = " ".join(as_text(raw.frame[name]).iloc[position] for name in columns).strip()[:60]
    fault = f"holds {cell!r}, which is not a valid time" if cell else "has values but no time"
    raise InverterError(
        f"In {quoted(columns)}, {raw.where(position)} {fault}. Correct or delete it, name another column with "
        f"{option('Reading.time')}, or take rows as they come with {option('Reading.time', 'none')}."
    )
