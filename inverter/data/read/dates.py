"""A column of dates, written as text or as numbers."""

import math
import re
from datetime import date
from typing import NamedTuple

import numpy as np
import pandas as pd

from inverter.data.read.raw import RawTable
from inverter.data.read.spellings import DATE_NAME, MISSING, is_named
from inverter.data.read.stamps import Fields, Stamp, read_stamp
from inverter.data.steps import ticks_of
from inverter.errors import InverterError, flag

FIRST_YEAR, LAST_YEAR = 1700, 2199  # a number that starts otherwise is not taken for a date
_PLAIN_ISO = r"(?:\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?)?)?"
_ORDERS = ("dmy", "mdy", "ymd")
_COMPACT_FORMATS = {4: "%Y", 6: "%Y%m", 8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_SPREADSHEET_1970 = 25_569  # a spreadsheet's day count on 1 January 1970
_NO_STAMP = Stamp({}, math.nan, math.nan)


class Written(NamedTuple):
    """Times as the input writes them. NaT where a cell is none."""

    times: pd.Series  # timestamps, or plain numbers that count steps or elapsed time
    offsets: pd.Series | None = None  # from UTC, where text gives them

    @property
    def are_dates(self) -> bool:
        return self.times.dtype.kind == "M"

    def ticks(self) -> np.ndarray:
        """As numbers that put the rows in order."""
        times = self.times if self.offsets is None else self.times - self.offsets
        return ticks_of(times) if self.are_dates else times.to_numpy(float)


def parse_dates(text: pd.Series, are_weeks: bool, raw: RawTable) -> Written:
    """With `are_weeks`, 2024-05 is the fifth week."""
    text = text.mask(text.str.lower().isin(MISSING), "")
    if text.str.fullmatch(_PLAIN_ISO).all():  # the quick way
        times = pd.to_datetime(text, format="ISO8601", errors="coerce")
        if times.notna().all():
            return Written(times)
    codes, cells = pd.factorize(text)  # a long table repeats each time
    written = cells.tolist()
    stamps = [read_stamp(cell) or _NO_STAMP for cell in written]
    clocks = _since_1970(pd.Series([stamp.seconds for stamp in stamps]) * 1e6) - pd.Timestamp(0).as_unit("us")
    period = _meaning_of_periods(stamps, are_weeks)
    orders: list[str] = [raw.reading.date_order] if raw.reading.date_order else _possible_orders(stamps, written)
    by_order = {name: _days(stamps, name, period) + clocks for name in orders}
    _require_years(written)
    times = _pick_order(by_order, written, codes, raw).take(codes).set_axis(text.index)

    minutes = pd.Series([stamp.offset for stamp in stamps])
    are_ends = minutes.nunique() > 4 and minutes.max() <= 0  # as in 10:00-11:00
    if minutes.isna().all() or are_ends:
        return Written(times)
    offsets = pd.to_timedelta(minutes.where(minutes.abs() < 1440).take(codes).ffill().bfill(), unit="min")
    return Written(times, offsets.dt.as_unit("us").set_axis(text.index))


def parse_with_format(text: pd.Series, form: str) -> Written:
    """A week stands for its Monday."""
    if not re.search("%[YyG]", form):
        raise InverterError(f"{flag('time_format', form)} has no year, such as %Y. Add it to the dates too.")
    if text.str.fullmatch(r"\d{4}\.0\d").any():  # saved as a number, 2015.10 has lost its zero
        text = text.mask(text.str.fullmatch(r"\d{4}\.\d"), text + "0")
    if re.search("%[VUW]", form) and not re.search("%[uwaA]", form):
        text, form = text + " 1", f"{form} %u"
    try:
        times = pd.to_datetime(text, format=form, errors="coerce", utc="%z" in form.lower())
    except (ValueError, re.error) as error:
        raise InverterError(f"{flag('time_format')} is no strptime format: {error}.") from None
    if "%y" in form and times.notna().any():
        shifts = _full_years(times.dt.year.dropna().astype(int) % 100) - times.dt.year
        for years in set(shifts.dropna()) - {0}:
            times = times.mask(shifts == years, times + pd.DateOffset(years=int(years)))
    return Written(times)


def dates_from_numbers(name: str, numbers: pd.Series, zone: str | None = None) -> pd.Series | None:
    """Timestamps from 20240131, from time since 1970 or from a spreadsheet's day count; None if they are none."""
    typical, is_named_date = numbers.median(), is_named(name, DATE_NAME)
    if not 1000 <= typical < 1e19:
        return None
    is_whole = bool((numbers.dropna() % 1 == 0).all())
    digits, year = len(str(int(typical))), int(str(int(typical))[:4])
    # Seconds since 1970 have ten digits too, and began with 17 in 2023. 2024 and 202401 could be counts.
    could_be_compact = (1900 if digits == 10 else FIRST_YEAR) <= year <= LAST_YEAR and (digits > 6 or is_named_date)
    if is_whole and could_be_compact and digits in _COMPACT_FORMATS:
        text = numbers.map("{:.0f}".format)
        stamps = pd.to_datetime(text.where(text.str.len() == digits), format=_COMPACT_FORMATS[digits], errors="coerce")
        if stamps.count() >= 0.9 * numbers.count():
            return stamps
    # A spreadsheet's days from 1927 to 2119. Without a name that says so, only with times of day and from 1982.
    if 10_000 < typical < 80_000 and (is_named_date or (not is_whole and numbers.min() > 30_000)):
        return _since_1970(((numbers - _SPREADSHEET_1970) * 86_400).round() * 1e6)
    for per_second in (1, 1e3, 1e6, 1e9):
        if 1e8 <= typical / per_second < 5e9:  # from 1973 to 2128
            stamps = _since_1970(numbers * (1e6 / per_second))
            return stamps if zone is None else stamps.dt.tz_localize("UTC").dt.tz_convert(zone)
    return None


def _since_1970(microseconds: pd.Series) -> pd.Series:
    is_valid = microseconds.abs() < 2e17  # some 6,000 years
    whole = microseconds.where(is_valid, 0).round().to_numpy(np.int64)
    return pd.Series(whole.astype("datetime64[us]"), microseconds.index).where(is_valid)


def _meaning_of_periods(stamps: list[Stamp], are_weeks: bool) -> str:
    """Whether cells such as 2011-12 are months, weeks or fiscal years."""
    periods = [stamp.days for stamp in stamps if "weeks" in stamp.days or "years" in stamp.days]
    if len(periods) > 1 and all("years" in days for days in periods):
        return "years"
    past_december = sum(days["weeks"][2] > 12 for days in periods if "weeks" in days)
    return "weeks" if are_weeks or past_december > max(len(periods) / 5, 1) else "months"


def _possible_orders(stamps: list[Stamp], written: list[str]) -> list[str]:
    """Dates such as 01.02.2024 are day-first wherever they are used, unless that makes a month above 12."""
    doubtful = [(stamp.days, cell) for stamp, cell in zip(stamps, written, strict=True) if "" not in stamp.days]
    if all("dmy" in days and re.search(r"\d\. ?\d\d?\. ?\d{4}", cell) for days, cell in doubtful if days):
        return ["dmy"]
    return [order for order in _ORDERS if any(order in days for days, _ in doubtful)] or ["dmy"]


def _days(stamps: list[Stamp], order: str, period: str) -> pd.Series:
    fields = [stamp.days.get("") or stamp.days.get(order) or stamp.days.get(period) for stamp in stamps]
    distinct = list(set(filter(None, fields)))
    years = _full_years(pd.Series([year for year, _, _ in distinct], dtype=int)).tolist()
    days = {old: _days_since_1970((year, *old[1:])) for old, year in zip(distinct, years, strict=True)}
    return _since_1970(pd.Series([days[day] if day else math.nan for day in fields]) * 86_400e6)


def _days_since_1970(fields: Fields) -> float:
    year, month, day = fields
    try:
        return ((date(year, month, day) if month else date.fromisocalendar(year, day, 1)) - date(1970, 1, 1)).days
    except (ValueError, OverflowError):
        return math.nan


def _full_years(years: pd.Series) -> pd.Series:
    """Years of two digits lie as close together as they can, and begin at most five years from now.

    strptime's fixed pivot would put 1949 to 1968 a century after 1969.

    >>> _full_years(pd.Series([49, 68, 69, 99, 0, 2024])).tolist()
    [1949, 1968, 1969, 1999, 2000, 2024]
    """
    short = np.unique(years[years < 100])
    if not len(short):
        return years
    first = short[np.diff(short, prepend=short[-1] - 100).argmax()]
    latest_start = date.today().year + 5
    return years.mask(years < 100, latest_start - (latest_start - first) % 100 + (years - first) % 100)


def _require_years(written: list[str]) -> None:
    """`Jan 02` is a month of 2002, unless it follows `Jan 01`."""
    months = [found[1] for cell in written[:100] if (found := re.fullmatch(r"(\D+)\d\d(?: \d\d?:[\d:]+\D*)?", cell))]
    repeats = sum(month == before for month, before in zip(months[1:], months, strict=False))
    if repeats and 2 * repeats >= len(months) and not months[0].lower().startswith(("fy", "q")):
        raise InverterError(f"Dates such as {written[0]!r} have no year. Add it, or give {flag('time', 'none')}.")


def _pick_order(by_order: dict[str, pd.Series], written: list[str], codes: np.ndarray, raw: RawTable) -> pd.Series:
    """The times under the order that reads the most cells, and leaves far fewer holes than any other that does."""
    most = max(times.count() for times in by_order.values())
    gaps = {order: _gaps(times) for order, times in by_order.items() if times.count() == most}
    shortest = min(each.sum() for each in gaps.values())
    # Days read as two-digit years scatter a few weeks unevenly over decades.
    likely = [name for name, each in gaps.items() if each.sum() <= 100 * shortest or each.max() <= 1.5 * each.min()]
    holes = {order: gaps[order].mean() / np.median(gaps[order]) for order in likely}
    best, *rivals = sorted(holes, key=lambda order: holes[order])
    times = by_order[best]
    for rival in rivals:
        differs = ((by_order[rival] != times) & times.notna() & by_order[rival].notna()).to_numpy()
        if differs.any() and holes[rival] < 3 * holes[best]:
            first = differs.argmax()
            raise InverterError(
                f"The date {written[first]!r} on {raw.where((codes == first).argmax())} could be "
                f"{times[first]:%d %B %Y} or {by_order[rival][first]:%d %B %Y}. "
                f"Say which with {flag('date_order', best)} or {flag('date_order', rival)}."
            )
    return times


def _gaps(times: pd.Series) -> np.ndarray:
    gaps = np.diff(np.unique(times.dropna().to_numpy("datetime64[us]"))).astype(float)
    return gaps if len(gaps) else np.ones(1)
