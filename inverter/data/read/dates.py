"""Parsing a column of dates, written as text or as numbers."""

import re
from datetime import timezone

import numpy as np
import pandas as pd

from inverter.data.read.raw import RawTable, as_text
from inverter.data.read.spellings import CLOCK, DATE, MISSING, MONTH
from inverter.errors import InverterError, option

FIRST_YEAR, LAST_YEAR = 1700, 2199  # a number that starts otherwise is not taken for a date

# A clock, then UTC by name, an offset (sign, hours, minutes), or a name such as CET, which is passed over.
_ZONE = r"(?i)^([\d:.,]+(?: ?[ap]m)?) ?(?:(z|utc|gmt)?(?: ?([-+])(\d\d?):?(\d\d)?)?|[a-z]{2,3}t)$"
_PLAIN_ISO = r"(?:\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?)?)?"
_CLEAR_FORMATS = ("%Y %m %d", "%d %b %Y", "%b %d %Y", "%Y %b %d", "%d %b %y", "%b %d %y", "%Y %m", "%m %Y", "%b %Y")
_RARER_FORMATS = ("%Y %b", "%b %y", "%G w %V %u")
_ORDERS = {"dmy": ("%d %m %Y", "%d %m %y"), "mdy": ("%m %d %Y", "%m %d %y"), "ymd": ("%y %m %d",)}
_COMPACT_FORMATS = {4: "%Y", 6: "%Y%m", 8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_SPREADSHEET_1970 = 25_569  # a spreadsheet's day count on 1 January 1970


def parse_dates(text: pd.Series, order: str | None, raw: RawTable) -> pd.Series:
    """Timestamps, NaT where the text is not one. `order` is that of day, month and year, if the user gave it."""
    text = text.mask(text.str.lower().isin(MISSING), "")
    if text.str.fullmatch(_PLAIN_ISO).all():  # the quick way
        stamps = pd.to_datetime(text, format="ISO8601", errors="coerce")
        if stamps.notna().sum() == (text != "").sum():
            return stamps
    codes, distinct = pd.factorize(text)  # a long table repeats each time
    parts = pd.Series(distinct, dtype=object).str.normalize("NFKC").str.lower().str.extract(f"^{DATE.pattern}$")
    day_text, clock_text = parts[0], parts[1]
    _require_years(day_text.dropna(), raw)
    zone = clock_text.fillna("").astype(object).str.extract(_ZONE)
    clocks = parse_clocks(zone[0].fillna(clock_text).fillna("0:00"))
    by_order = {name: days + clocks for name, days in _days_by_order(day_text.fillna(""), order).items()}
    wall = _pick_order(by_order, pd.Series(distinct), codes, raw)
    return _with_offsets(wall, _offset_minutes(zone)).take(codes).set_axis(text.index)


def parse_clocks(text: pd.Series) -> pd.Series:
    """Times of day as durations; 24:00 is the end of the day."""
    codes, distinct = pd.factorize(as_text(text))
    clocks = pd.Series(distinct, dtype=object).str.lower()
    clocks = clocks.str.replace(r"^(\d\d)(\d\d)(\d\d)$", r"\1:\2:\3", regex=True)  # 093000
    clocks = clocks.str.replace(r"^(\d\d?)(\d\d)$", r"\1:\2", regex=True)  # 930
    clocks = clocks.str.replace(r"^(\d\d?)$", r"\1:00", regex=True)  # 9
    parts = clocks.str.extract(f"^{CLOCK.pattern}$")
    hours = parts[0].astype(float)
    minutes = parts[1].astype(float).fillna(0)
    seconds = parts[2].fillna("0").astype(str).str.replace(",", ".").astype(float)
    am_pm = parts[3]
    hours = hours.where(am_pm.isna(), hours % 12 + np.where(am_pm == "pm", 12, 0))
    is_valid = (hours <= 24) & (minutes < 60) & (seconds < 61)  # a leap second is 60
    total = (hours * 3600 + minutes * 60 + seconds).where(is_valid)
    durations = pd.to_timedelta((total * 1e6).round(), unit="us").dt.as_unit("us")
    return durations.take(codes).set_axis(text.index)


def dates_from_numbers(numbers: pd.Series, is_named_date: bool) -> pd.Series | None:
    """Timestamps from 20240131, from time since 1970 or from a spreadsheet's day count; None if they are none."""
    typical = numbers.median()
    if not 1000 <= typical < 1e19:
        return None
    is_whole = bool((numbers.dropna() % 1 == 0).all())
    stamps = _from_compact_dates(numbers, str(int(typical)), is_named_date) if is_whole else None
    if stamps is not None:
        return stamps
    # A spreadsheet's days from 1927 to 2119. Without a name that says so, only with times of day and from 1982.
    has_times_of_day = not is_whole and numbers.min() > 30_000
    if 10_000 < typical < 80_000 and (is_named_date or has_times_of_day):
        seconds = ((numbers - _SPREADSHEET_1970) * 86_400).round()
        return _since_1970(seconds * 1e6)
    for per_second in (1, 1e3, 1e6, 1e9):
        if 1e8 <= typical / per_second < 5e9:  # from 1973 to 2128
            return _since_1970(numbers * (1e6 / per_second))
    return None


def is_likely_year(number: float) -> bool:
    """Whether the first four digits of a number could be a year."""
    return FIRST_YEAR <= number <= LAST_YEAR


def follows_wall_clock(wall: pd.DatetimeIndex, universal: pd.DatetimeIndex) -> bool:
    """Whether rows keep their local times of day across daylight saving, as daily ones do."""
    local_times_of_day = (wall - wall.normalize()).nunique()
    universal_times_of_day = (universal - universal.normalize()).nunique()
    return 1.5 * local_times_of_day <= universal_times_of_day


def _from_compact_dates(numbers: pd.Series, typical: str, is_named_date: bool) -> pd.Series | None:
    """Timestamps from whole numbers such as 20240131, of which `typical` is one."""
    digits, year = len(typical), int(typical[:4])
    if digits not in _COMPACT_FORMATS or not is_likely_year(year):
        return None
    if digits == 10 and year < 1900:  # seconds since 1970 have ten digits too, and began with 17 in 2023
        return None
    if digits <= 6 and not is_named_date:  # 2024 and 202401 could be counts
        return None
    text = numbers.map("{:.0f}".format)
    stamps = pd.to_datetime(text.where(text.str.len() == digits), format=_COMPACT_FORMATS[digits], errors="coerce")
    return stamps if stamps.count() >= 0.9 * numbers.count() else None


def _since_1970(microseconds: pd.Series) -> pd.Series:
    is_valid = microseconds.abs() < 2e17  # some 6,000 years
    whole = microseconds.where(is_valid, 0).round().to_numpy(np.int64)
    return pd.Series(whole.astype("datetime64[us]"), microseconds.index).where(is_valid)


def _require_years(days: pd.Series, raw: RawTable) -> None:
    """`Jan 02` is a month of 2002, unless it follows `Jan 01`."""
    days = days.drop_duplicates()
    months = days.str[:3]
    if days.str.fullmatch(rf"{MONTH}[-/. ]*\d\d").all() and (months == months.shift()).mean() >= 0.5:
        raise InverterError(
            f"Dates such as {days.iloc[0]!r}, from {raw.where(0)}, have no year. "
            f"Add it, or give {option('Reading.time', 'none')}."
        )


def _days_by_order(text: pd.Series, order: str | None) -> dict[str, pd.Series]:
    """The days under each order of day, month and year that may apply."""
    codes, distinct = pd.factorize(text)
    if order is None and _are_dotted_day_first(list(distinct)):
        order = "dmy"
    words = pd.Series([_plain_day(day) for day in distinct], dtype=object)
    clear = _first_parse(words, _CLEAR_FORMATS + _RARER_FORMATS)
    orders = [order] if order else list(_ORDERS)
    by_order = {}
    for name in orders:
        days = clear.fillna(_first_parse(words, _ORDERS[name]))
        by_order[name] = days.take(codes).set_axis(text.index)
    return by_order


def _are_dotted_day_first(days: list[str]) -> bool:
    """Dates such as 01.02.2024 are day-first wherever they are used, unless that makes a month above 12."""
    filled = [day for day in days if day]
    if not all(re.fullmatch(r"\d\d?\.\d\d?\.\d{4}", day) for day in filled):
        return False
    return all(int(day.split(".")[1]) <= 12 for day in filled)


def _plain_day(day: str) -> str:
    """Numbers and three-letter months, one space apart.

    >>> [_plain_day(day) for day in ("3rd march, 2024", "q3 2024", "20240131", "2024-w05")]
    ['3 mar 2024', '2024 7', '2024 01 31', '2024 w 05 1']
    """
    if quarter := re.search(r"q(\d)", day):
        year = re.sub(r"[^0-9]", "", day.replace(quarter[0], ""))
        first_month = 3 * int(quarter[1]) - 2
        return f"{year} {first_month}"
    words = [word[:3] if word.isalpha() else word for word in re.findall(rf"\d+|{MONTH}|w", day)]
    if len(words) == 1:
        return f"{day[:4]} {day[4:6]} {day[6:]}"
    if "w" in words:
        words.append("1")  # the week's Monday
    return " ".join(words)


def _first_parse(words: pd.Series, formats: tuple[str, ...]) -> pd.Series:
    """Each day under the first format that reads it."""
    days = pd.Series(pd.NaT, words.index, dtype="datetime64[us]")
    for form in formats:
        parsed = pd.to_datetime(words[days.isna()], format=form, errors="coerce").dt.as_unit("us")
        if "%y" in form:  # two-digit years run from 1950 to 2049
            parsed = parsed.where(parsed.dt.year < 2050, parsed - pd.DateOffset(years=100))
        days = days.fillna(parsed)
    return days


def _pick_order(by_order: dict[str, pd.Series], text: pd.Series, codes: np.ndarray, raw: RawTable) -> pd.Series:
    """The stamps under the order that leaves far fewer holes than the others. `codes` gives each row's text."""
    holes = _holes_by_order(by_order)
    best, *rivals = sorted(holes, key=lambda order: holes[order])
    stamps = by_order[best]
    for rival in rivals:
        differs = ((by_order[rival] != stamps) & stamps.notna()).to_numpy()
        if differs.any() and holes[rival] < 3 * holes[best]:
            first = differs.argmax()
            raise InverterError(
                f"The date {text[first]!r} on {raw.where((codes == first).argmax())} could be "
                f"{stamps[first]:%d %B %Y} or {by_order[rival][first]:%d %B %Y}. "
                f"Say which with {option('Reading.date_order', best)} or {option('Reading.date_order', rival)}."
            )
    return stamps


def _holes_by_order(by_order: dict[str, pd.Series]) -> dict[str, float]:
    """For the orders that read the most dates, the mean gap over the median gap, which is 1 without holes."""
    most = max(stamps.count() for stamps in by_order.values())
    gaps_by_order = {order: _gaps(stamps) for order, stamps in by_order.items() if stamps.count() == most}
    shortest_span = min(gaps.sum() for gaps in gaps_by_order.values())
    holes = {}
    for order, gaps in gaps_by_order.items():
        # Days read as two-digit years scatter a few weeks unevenly over decades.
        is_scattered = gaps.sum() > 100 * shortest_span and gaps.max() > 1.5 * gaps.min()
        if not is_scattered:
            holes[order] = gaps.mean() / np.median(gaps)
    return holes


def _gaps(stamps: pd.Series) -> np.ndarray:
    gaps = np.diff(np.unique(stamps.dropna().to_numpy("datetime64[us]"))).astype(float)
    return gaps if len(gaps) else np.ones(1)


def _offset_minutes(zone: pd.DataFrame) -> pd.Series:
    """Each stamp's offset from UTC, from the groups of `_ZONE`. NaN where it has none."""
    names_utc = zone[1].notna()
    sign = np.where(zone[2] == "-", -1, 1)
    minutes: pd.Series = (zone[3].astype(float) * 60 + zone[4].astype(float).fillna(0)) * sign
    minutes = minutes.mask(minutes.isna() & names_utc, 0)
    return minutes.where(minutes.abs() < 24 * 60)


def _with_offsets(wall: pd.Series, minutes: pd.Series) -> pd.Series:
    """Stamps that carry offsets, told in the latest of them."""
    if minutes[wall.notna()].isna().all():
        return wall
    offsets = pd.to_timedelta(minutes.ffill().bfill(), unit="min").dt.as_unit("us")
    universal = wall - offsets
    if follows_wall_clock(pd.DatetimeIndex(wall), pd.DatetimeIndex(universal)):
        return wall
    latest_offset = offsets.iloc[int(universal.argmax())]
    return universal.dt.tz_localize("UTC").dt.tz_convert(timezone(latest_offset))
