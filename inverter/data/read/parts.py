"""Dates that are spread over several columns, such as a year, a month and a day."""

import re

import numpy as np
import pandas as pd

from inverter.data.names import name_key
from inverter.data.read.raw import as_text
from inverter.data.read.spellings import COUNTER_NAME, TIME_NAME, is_named
from inverter.data.read.stamps import vocabulary
from inverter.errors import InverterError, flag

_PART_NAMES = {
    "year": "year yr yyyy yy #yy jahr année año ano 年 년 연도 fiscalyear fy",
    "quarter": "quarter qtr quartal",
    "month": "month mon mo mnth monat mois mes mês 月 월",
    "week": "week wk kw weekofyear isoweek woche kalenderwoche semaine semana",
    "day": "day dy da dd dayofmonth tag jour día dia 日 일",
    "doy": "doy dayofyear",
    "weekday": "weekday dayofweek dow wday wochentag",
    "weekend": "weekend isweekend",
    "hour": "hour hr hh hourofday stunde 時 시",
    "minute": "minute min mn 分 분",
    "second": "second sec 秒 초",
}
_PARTS = {name: part for part, names in _PART_NAMES.items() for name in names.split()}
PARTS_OF_YEAR = {4: "quarter", 12: "month", 13: "period", 52: "week", 53: "week"}  # by how far they count


def part_named(name: str) -> str | None:
    """The part of a date or a clock that a column's name stands for.

    >>> part_named("Jahr"), part_named("Day of year"), part_named("load")
    ('year', 'doy', None)
    """
    return _PARTS.get(name_key(name).replace(" ", ""))


def time_numbers(column: pd.Series) -> pd.Series:
    """As floats, in which `Q3` and `March` are 3, and `2016/17` is 2016. NaN where a cell is no number."""
    if column.dtype.kind in "iuf":
        return column.astype(float)
    codes, cells = pd.factorize(as_text(column).str.lower())
    digits = cells.str.replace(r"^(q|m|k?w|he?|p|fy) ?(\d)", r"\2", regex=True).str.replace(",", ".")
    digits = digits.str[:4] if len(cells) and all(map(_is_fiscal_year, cells)) else digits
    numbers = pd.to_numeric(pd.Series(digits, dtype=object), errors="coerce").astype(float)
    if numbers.isna().all():
        months = pd.Series([vocabulary().get(cell.rstrip(".")) for cell in cells], dtype=object)
        numbers = pd.to_numeric(months, errors="coerce").astype(float)
    return numbers.where(np.isfinite(numbers)).take(codes).set_axis(column.index)


def _is_fiscal_year(cell: str) -> bool:
    found = re.fullmatch(r"(\d{4})[-/](?:\d\d)?(\d\d)", cell)
    return found is not None and (int(found[1]) + 1) % 100 == int(found[2])


def holds_years(name: str, column: pd.Series) -> bool:
    """Fiscal years, or plain ones that count on and perhaps start again, unless the name is one for steps."""
    found = re.fullmatch(r"(FY ?)?(?:19|20)\d\d([-/]\d{2,4})?", str(column.iloc[0]))
    if not found or not (years := time_numbers(column)).between(1900, 2099).all():
        return False
    if any(found.groups()):
        return years.nunique() > 1
    moves, span = set(years.diff().dropna()) - {0}, years.max() - years.min()
    counts_on = span > 1 and (moves <= {1, -span} or moves <= {-1, span})
    return counts_on and not is_named(name, TIME_NAME) and not is_named(name, COUNTER_NAME)


def columns_by_part(frame: pd.DataFrame, names: list[str]) -> dict[str, str]:
    """The first column that is named for each part of a date or a clock. A `period` is told by how far it counts."""
    columns = {part: name for name in reversed(names) if (part := part_named(name))}
    for name in names:
        if "year" not in columns and name in names[:3] and holds_years(name, frame[name]):
            columns["year"] = name
        if name_key(name) == "period" and (last := time_numbers(frame[name]).max()) in (4, 12):
            columns.setdefault(PARTS_OF_YEAR[int(last)], name)
    if "week" in columns and time_numbers(frame[columns["week"]]).max() not in range(6, 54):
        del columns["week"]  # kW, or the week of the month
    return columns


def slots_in_a_day(numbers: pd.Series) -> int | None:
    """Into how many equal parts these numbers cut a day, which daylight saving may make an hour longer."""
    counts = numbers.value_counts()
    usual = int((counts > counts.max() / 2).sum())
    is_full = numbers.min() in (0, 1) and numbers.max() - numbers.min() + 1 == len(counts)
    return next((slots for slots in (24, 48, 96, 144, 288) if is_full and slots in (len(counts), usual)), None)


def join_parts(frame: pd.DataFrame, columns: list[str]) -> tuple[pd.Series, list[str]] | None:
    """The dates, and the columns that went into them. One under an unknown name is the next finer part."""
    names = columns_by_part(frame, columns)
    if columns[1:] and time_numbers(frame[columns[0]]).between(1900, 2099).all():
        names.setdefault("year", columns[0])
    if "year" not in names:
        return None
    for name in columns:
        if name not in names.values() and (last := time_numbers(frame[name]).max()) > 0:
            if "month" in names:
                names.setdefault("day", name)
            elif not {*PARTS_OF_YEAR.values(), "doy"} & set(names):
                names[PARTS_OF_YEAR.get(last, "month" if last < 12 else "doy")] = name
    names = {part: name for part, name in names.items() if part not in ("hour", "minute", "second")}
    parts = {part: time_numbers(frame[name]) for part, name in names.items()}
    if "period" in parts:  # thirteen in a year have no dates of their own
        return 13 * parts["year"] + parts["period"], list(names.values())
    if "month" in parts:
        parts["year"] = _calendar_years(frame[names["year"]], parts["month"])
    return _as_dates(parts), list(names.values())


def _calendar_years(column: pd.Series, months: pd.Series) -> pd.Series:
    """If each year's rows run from April to March, its last months belong to the next."""
    years = time_numbers(column)
    order = months[years == years.mode().max()].unique()
    steps = set(np.diff(order) % 12)
    if steps not in ({1}, {11}) or np.abs(np.diff(order)).max() == 1:
        return years
    if not _is_fiscal_year(str(column.iloc[0])):
        raise InverterError(
            f"{column.name!r} seems to be a fiscal year, which may be named for its start or its end. "
            f"Write it as in 2016/17, or take rows as they come with {flag('time', 'none')}."
        )
    return years + (months < order[0 if steps == {1} else -1])


def _as_dates(parts: dict[str, pd.Series]) -> pd.Series:
    fields: list[pd.Series | int]
    if "doy" in parts:
        form, fields = "%Y %j", [parts["doy"]]
    elif "week" in parts and "day" not in parts:
        form, fields = "%G %V %u", [parts["week"], 1]  # the Monday of an ISO week
    else:
        first_month = 3 * parts["quarter"] - 2 if "quarter" in parts else 1
        form, fields = "%Y %m %d", [parts.get("month", first_month), parts.get("day", 1)]
    # A missing number becomes one that no field accepts.
    words = pd.DataFrame(dict(enumerate([parts["year"], *fields]))).fillna(1e5).clip(0, 1e5).astype(int).astype(str)
    return pd.to_datetime(words[0].str.cat(words.iloc[:, 1:], sep=" "), format=form, errors="coerce")
