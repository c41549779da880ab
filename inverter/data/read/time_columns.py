"""Finding the columns that tell the time, and joining them into one."""

import re

import numpy as np
import pandas as pd

from inverter.data.names import name_key, quoted, require_names
from inverter.data.read.dates import dates_from_numbers, parse_clocks, parse_dates
from inverter.data.read.options import Reading
from inverter.data.read.raw import RawTable, as_text
from inverter.data.read.spellings import CLOCK, DATE, DATE_NAME, MISSING, MONTH, TIME_NAME, Kind, is_named, kind_of
from inverter.errors import InverterError, option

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
_DAY_PARTS = (("month", "day"), ("doy",), ("month",), ("week",), ("quarter",), ())
_LABEL = re.compile(rf"(?!{MONTH})[^\W\d]+ ?\d+", re.IGNORECASE)  # such as Week 1
_COUNT_WITH_UNIT = re.compile(rf"[\d.,]+ ?(?!{MONTH})[^\W\d]+", re.IGNORECASE)
_CLOCK_SECONDS = {"hour": 3600, "minute": 60, "second": 1}


def find_time_columns(raw: RawTable, reading: Reading, kept: list[str]) -> list[str]:
    """The columns that --time names, or else those that look like the time."""
    frame = raw.frame
    names: list[str] = [name for name in frame.columns if name not in kept]
    if reading.time and not reading.ignores_time:
        wanted = [reading.time] if reading.time in names else [name.strip() for name in reading.time.split(",")]
        return require_names(wanted, list(frame.columns), option("Reading.time"))
    dated = [name for name in names if _holds_dates(frame[name])]
    if dated:
        merits = {name: _merit(name, frame[name]) for name in dated}
        day = [max(dated, key=merits.__getitem__)]
    else:
        counted = [name for name in names if _counts_time(raw, name)]
        stamped = [name for name in counted if _numbers(frame[name]).median() > 1e7]
        day = stamped[:1] or _day_parts(frame, names) or counted[:1]
    if not day and not reading.ignores_time:
        _refuse_unread_times(frame, names)
    return day + _clock_columns(frame, [name for name in names if name not in day], day) if day else []


def _refuse_unread_times(frame: pd.DataFrame, names: list[str]) -> None:
    """Left out as text, such a column would hide gaps and rows that run backwards."""
    for name in (name for name in names if is_named(name, TIME_NAME) and frame[name].dtype.kind in "OU"):
        cells = [cell for cell in _sample(frame[name]) if kind_of(cell) is Kind.WORD or ":" in cell]
        times = [cell for cell in cells if re.search(r"\d", cell) and not _LABEL.fullmatch(cell)]
        if 2 * len(times) > len(_sample(frame[name])) and not _COUNT_WITH_UNIT.fullmatch(times[0]):
            raise InverterError(
                f"Column {name!r} seems to hold the time, but {times[0][:60]!r} is not a whole date in a known form. "
                "Write dates as 2024-01-31, or take rows as they come with --time none."
            )


def read_times(raw: RawTable, columns: list[str], reading: Reading) -> pd.Series:
    """Timestamps, or plain numbers if the column counts steps or elapsed time."""
    frame = raw.frame
    parts = {_part(name): name for name in columns if _part(name) and not _holds_dates(frame[name])}
    if "year" in parts:
        used = [name for part, name in parts.items() if part not in _CLOCK_SECONDS]
        times = _from_parts({part: _numbers(frame[name]) for part, name in parts.items()})
    else:
        used = [next((name for name in columns if _holds_dates(frame[name])), columns[0])]
        clocks = [name for name in columns if name not in used and _holds_clocks(name, frame[name])]
        clocks = clocks[:1] + [name for name in columns if _holds_half_days(frame[name])][:1]
        times = _from_column(raw, used[0], clocks, reading)
        used += clocks if _holds_dates(frame[used[0]]) else []
    for name in (name for name in columns if name not in used):
        if times.dtype.kind != "M":
            raise InverterError(f"{quoted(columns)} do not make a date. Give --time a date column, or year,month,day.")
        times = times + _time_of_day(name, frame[name])
    if times.isna().any():
        position = int(times.isna().argmax())
        cell = " ".join(as_text(frame[name]).iloc[position] for name in columns).strip()[:60]
        fault = f"holds {cell!r}, which is not a valid time" if cell else "has values but no time"
        raise InverterError(
            f"In {quoted(columns)}, {raw.where(position)} {fault}. Correct or delete it, "
            "or give --time another column, or none."
        )
    return times


def _part(name: str) -> str | None:
    return _PARTS.get(name_key(name).replace(" ", ""))


def _sample(column: pd.Series) -> list[str]:
    """Some filled cells from all over a column."""
    cells = (str(cell).strip() for cell in column.array[:: max(len(column) // 10, 1)].tolist())
    return [cell for cell in cells if cell.lower() not in MISSING]


def _holds_dates(column: pd.Series) -> bool:
    if column.dtype.kind not in "OU" or isinstance(column.dtype, pd.PeriodDtype):
        return column.dtype.kind in "MO"
    cells = _sample(column)
    return 2 * sum(DATE.fullmatch(cell) is not None for cell in cells) > len(cells)


def _holds_clocks(name: str, column: pd.Series) -> bool:
    """18:00 under any name; 18.00.00 too, since no number is written so; 18.00 only under a name for time."""
    if column.dtype.kind not in "OU":
        return False
    named = is_named(name, TIME_NAME)
    cells = _sample(column)
    clocks = [cell for cell in cells if CLOCK.match(cell) and (":" in cell or cell.count(".") == 2 or named)]
    return 2 * len(clocks) > len(cells)


def _holds_half_days(column: pd.Series) -> bool:
    return column.dtype.kind in "OU" and {"am", "pm"} >= {cell.lower() for cell in _sample(column)} > set()


def _merit(name: str, column: pd.Series) -> tuple[int, ...]:
    distinct = column.nunique()
    is_clock = all(map(CLOCK.fullmatch, _sample(column))) and not is_named(
        name, DATE_NAME
    )  # 18.00.00 passes for a date
    named = is_named(name, TIME_NAME) and not name_key(name).endswith(" at")
    return not is_clock, distinct > 1, named, named and " " not in name_key(name), distinct


def _numbers(column: pd.Series) -> pd.Series:
    if column.dtype.kind in "iuf":
        return column.astype(float)
    text = as_text(column).str.lower().str.replace(",", ".").str.removeprefix("q")
    numbers = pd.to_numeric(text.astype(object), errors="coerce").astype(float)
    if numbers.isna().all():
        months = text.where(text.str.fullmatch(MONTH)).str[:3]
        numbers = pd.to_datetime(months, format="%b", errors="coerce").dt.month.astype(float)
    return numbers.where(np.isfinite(numbers))


def _day_parts(frame: pd.DataFrame, names: list[str]) -> list[str]:
    parts = {_part(name): name for name in reversed(names)}
    if "year" not in parts or not 1000 <= _numbers(frame[parts["year"]]).median() < 3000:
        return []
    finer = next(group for group in _DAY_PARTS if all(part in parts for part in group))
    return [parts[part] for part in ("year", *finer)]


def _counts_time(raw: RawTable, name: str) -> bool:
    """Whether a numeric column is the time rather than, say, a measured duration."""
    named = is_named(name, TIME_NAME)
    if not named and name != raw.frame.columns[0]:
        return False
    numbers = _numbers(raw.frame[name]).dropna()
    gaps = np.diff(np.unique(numbers))
    if len(gaps) < (1 if named else 4) or 2 * len(numbers) < len(raw.frame):
        return False
    is_even = np.isclose(gaps, np.median(gaps), rtol=0.05).mean() >= 0.7
    is_date = dates_from_numbers(numbers, is_named(name, DATE_NAME)) is not None
    if not named:  # only an exact beat tells an epoch from a signal on a large offset
        is_exact = (gaps % 1 == 0).all() and (gaps == np.median(gaps)).mean() >= 0.7
        return bool(is_date and is_exact and numbers.median() > 1e7)
    is_sorted = numbers.is_monotonic_increasing or numbers.is_monotonic_decreasing
    if name_key(name) in ("day", "week", "month", "period") and not is_date:
        return bool(is_sorted and is_even and numbers.is_unique)  # if it cycles, it is a calendar feature
    is_time_like = is_date or name_key(name) == "ds" or numbers.value_counts().nunique() == 1
    return bool(is_sorted or (is_even and is_time_like) or (is_date and numbers.median() > 1e7))


def _clock_columns(frame: pd.DataFrame, names: list[str], day: list[str]) -> list[str]:
    """The columns that add a time of day. They are wanted only where the days repeat."""
    if not frame.duplicated(day).any() or any(
        ":" in cell and "00:00:00" not in cell for cell in _sample(frame[day[0]])
    ):
        return []
    clocks = [name for name in names if _holds_clocks(name, frame[name])]
    if clocks:
        halves = [name for name in names if _holds_half_days(frame[name])]
        return [max(clocks, key=lambda name: is_named(name, TIME_NAME)), *halves[:1]]
    parts = {_part(name): name for name in reversed(names)}
    if "hour" not in parts:
        named = [name for name in names if name_key(name) in ("time", "hhmm")]
        return [name for name in named if parse_clocks(frame[name]).notna().all()][:1]
    found: list[str] = []
    for part in _CLOCK_SECONDS:
        if part not in parts or not frame.duplicated(day + found).any():
            break
        found.append(parts[part])
    return found


def _time_of_day(name: str, column: pd.Series) -> pd.Series:
    part, numbers = _part(name), _numbers(column)
    if part in _CLOCK_SECONDS and numbers.median() <= 60:
        return pd.to_timedelta(numbers.where(numbers.between(0, 60)) * _CLOCK_SECONDS[part], unit="s")
    if numbers.max() > 24 and (numbers.dropna() % 1 == 0).all():  # 930 is 09:30, and 30 is 00:30
        column = numbers.map(("{:04.0f}" if numbers.max() <= 2400 else "{:06.0f}").format)
    return parse_clocks(column)


def _from_parts(parts: dict[str | None, pd.Series]) -> pd.Series:
    def joined(form: str, *columns: pd.Series | int) -> pd.Series:
        table = pd.DataFrame(dict(enumerate(columns))).fillna(-1).clip(-1, 1e5).astype(int).astype(str)
        return pd.to_datetime(table[0].str.cat(table.iloc[:, 1:], sep=" "), format=form, errors="coerce")

    year = parts["year"]
    if "doy" in parts:
        return joined("%Y %j", year, parts["doy"])
    if "week" in parts:
        return joined("%G %V %u", year, parts["week"], 1)
    month = 3 * parts["quarter"] - 2 if "quarter" in parts else 1
    return joined("%Y %m %d", year, parts.get("month", month), parts.get("day", 1))


def _from_column(raw: RawTable, name: str, clocks: list[str], reading: Reading) -> pd.Series:
    column = raw.frame[name]
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    if column.dtype.kind == "M" and not clocks:
        return pd.Series(pd.DatetimeIndex(column), column.index)
    if not _holds_dates(column):
        numbers = _numbers(column)
        dates = dates_from_numbers(
            numbers, is_named(name, DATE_NAME) or name_key(name) in ("month", "period", "yyyymm")
        )
        return _unless_year_and_period(name, numbers) if dates is None else dates
    text = as_text(column)
    if clocks:
        text = text.str.replace(r"[ T]0?0:00(:00)?$", "", regex=True)
    for clock in clocks:  # joined as text, since the clock helps to tell day from month
        text = text + " " + as_text(raw.frame[clock]).replace("", "?")
    return parse_dates(text, reading.date_order, raw)


def _unless_year_and_period(name: str, numbers: pd.Series) -> pd.Series:
    """2015.01 and 202001 jump at each new year, which a count of steps would take for a gap."""
    distinct = np.unique(numbers.dropna())
    if len(distinct) > 2 and distinct[0] >= 1700:
        years = distinct // 10 ** (len(str(int(distinct[0]))) - 4)
        gaps, is_new_year = np.diff(distinct), np.diff(years) > 0
        if 1700 <= years[0] < 2200 and is_new_year.any() and (gaps[is_new_year] > 1.5 * np.median(gaps)).all():
            raise InverterError(
                f"Column {name!r} seems to join a year and a period, as in {distinct[0]:.10g}. "
                "Write them as 2015-01, 2015-W01 or 2015Q1, or take rows as they come with --time none."
            )
    return numbers
