"""Parsing a column of dates, written as text or as numbers."""

import re
from datetime import timezone

import numpy as np
import pandas as pd

from inverter.data.read.raw import RawTable, as_text
from inverter.data.read.spellings import CLOCK, DATE, MISSING, MONTH
from inverter.errors import InverterError

_ZONE = r"(?i)^([\d:.,]+(?: ?[ap]m)?) ?(?:(z|utc|gmt)?(?: ?([-+])(\d\d?):?(\d\d)?)?|[a-z]{2,3}t)$"
_PLAIN_ISO = r"(?:\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?)?)?"
_CLEAR_FORMATS = ("%Y %m %d", "%d %b %Y", "%b %d %Y", "%Y %b %d", "%d %b %y", "%b %d %y", "%Y %m", "%m %Y", "%b %Y")
_RARER_FORMATS = ("%Y %b", "%b %y", "%G w %V %u")
_ORDERS = {"dmy": ("%d %m %Y", "%d %m %y"), "mdy": ("%m %d %Y", "%m %d %y"), "ymd": ("%y %m %d",)}
_COMPACT_FORMATS = {4: "%Y", 6: "%Y%m", 8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}


def parse_dates(text: pd.Series, order: str | None, raw: RawTable) -> pd.Series:
    """Timestamps, NaT where the text is not one."""
    text = text.mask(text.str.lower().isin(MISSING), "")
    if text.str.fullmatch(_PLAIN_ISO).all():
        stamps = pd.to_datetime(text, format="ISO8601", errors="coerce")
        if stamps.notna().sum() == (text != "").sum():
            return stamps
    codes, distinct = pd.factorize(text)  # a long table repeats each time
    parts = pd.Series(distinct, dtype=object).str.normalize("NFKC").str.lower().str.extract(f"^{DATE.pattern}$")
    _require_years(parts[0].dropna(), raw)
    zone = parts[1].fillna("").astype(object).str.extract(_ZONE)
    clocks = parse_clocks(zone[0].fillna(parts[1]).fillna("0:00"))
    readings = {name: days + clocks for name, days in _day_readings(parts[0].fillna(""), order).items()}
    wall = _pick_reading(readings, pd.Series(distinct), codes, raw)
    return _with_offsets(wall, zone).take(codes).set_axis(text.index)


def _require_years(days: pd.Series, raw: RawTable) -> None:
    """`Jan 02` is a month of 2002, unless it follows `Jan 01`."""
    days = days.drop_duplicates()
    months = days.str[:3]
    if days.str.fullmatch(rf"{MONTH}[-/. ]*\d\d").all() and (months == months.shift()).mean() >= 0.5:
        raise InverterError(
            f"Dates such as {days.iloc[0]!r}, from {raw.where(0)}, have no year. Add it, or give --time none."
        )


def parse_clocks(text: pd.Series) -> pd.Series:
    """Times of day as durations; 24:00 is the end of the day."""
    codes, distinct = pd.factorize(as_text(text))
    clocks = pd.Series(distinct, dtype=object).str.lower()
    clocks = clocks.str.replace(r"^(\d\d)(\d\d)(\d\d)$", r"\1:\2:\3", regex=True)
    clocks = clocks.str.replace(r"^(\d\d?)(\d\d)$", r"\1:\2", regex=True).str.replace(
        r"^(\d\d?)$", r"\1:00", regex=True
    )
    parts = clocks.str.extract(f"^{CLOCK.pattern}$")
    hours, minutes = parts[0].astype(float), parts[1].astype(float).fillna(0)
    seconds = parts[2].fillna("0").astype(str).str.replace(",", ".").astype(float)
    hours = hours.where(parts[3].isna(), hours % 12 + 12 * (parts[3] == "pm"))
    total = (hours * 3600 + minutes * 60 + seconds).where((hours <= 24) & (minutes < 60) & (seconds < 61))
    return pd.to_timedelta((total * 1e6).round(), unit="us").dt.as_unit("us").take(codes).set_axis(text.index)


def dates_from_numbers(numbers: pd.Series, is_named_date: bool) -> pd.Series | None:
    """Timestamps from 20240131, from time since 1970 or from a spreadsheet's day count; None if they are none."""
    typical = numbers.median()
    if not 1000 <= typical < 1e19:
        return None
    is_whole = bool((numbers.dropna() % 1 == 0).all())
    digits = str(int(typical))
    if is_whole and len(digits) in _COMPACT_FORMATS and 1700 <= int(digits[:4]) < 2200:
        text = numbers.map("{:.0f}".format)
        stamps = pd.to_datetime(
            text.where(text.str.len() == len(digits)), format=_COMPACT_FORMATS[len(digits)], errors="coerce"
        )
        # Seconds since 1970 have ten digits too, and began with 17 in 2023.
        is_epoch = len(digits) == 10 and int(digits[:4]) < 1900
        if not is_epoch and stamps.count() >= 0.9 * numbers.count() and (len(digits) > 6 or is_named_date):
            return stamps
    if 10_000 < typical < 80_000 and (is_named_date or (not is_whole and numbers.min() > 30_000)):
        return _since_1970(((numbers - 25_569) * 86_400).round() * 1e6)
    for per_second in (1, 1e3, 1e6, 1e9):
        if 1e8 <= typical / per_second < 5e9:
            return _since_1970(numbers * (1e6 / per_second))
    return None


def follows_wall_clock(wall: pd.DatetimeIndex, universal: pd.DatetimeIndex) -> bool:
    """Whether readings keep their local times of day across daylight saving, as daily ones do."""
    return 1.5 * (wall - wall.normalize()).nunique() <= (universal - universal.normalize()).nunique()


def _since_1970(microseconds: pd.Series) -> pd.Series:
    is_valid = microseconds.abs() < 2e17
    whole = microseconds.where(is_valid, 0).round().to_numpy(np.int64)
    return pd.Series(whole.astype("datetime64[us]"), microseconds.index).where(is_valid)


def _day_readings(text: pd.Series, order: str | None) -> dict[str, pd.Series]:
    """The days under each order of day, month and year that may apply."""
    codes, distinct = pd.factorize(text)
    if order is None and all(re.fullmatch(r"\d\d?\.\d\d?\.\d{4}|", day) for day in distinct):
        months = {int(day.split(".")[1]) for day in distinct if day}
        order = "dmy" if max(months, default=0) <= 12 else None  # dotted dates are day-first wherever they are used
    words = pd.Series([_plain_day(day) for day in distinct], dtype=object)
    clear = _first_parse(words, _CLEAR_FORMATS + _RARER_FORMATS)
    readings = {name: clear.fillna(_first_parse(words, _ORDERS[name])) for name in ([order] if order else _ORDERS)}
    return {name: days.take(codes).set_axis(text.index) for name, days in readings.items()}


def _plain_day(day: str) -> str:
    """Numbers and three-letter months, one space apart."""
    if quarter := re.search(r"q(\d)", day):
        return f"{re.sub(r'[^0-9]', '', day.replace(quarter[0], ''))} {3 * int(quarter[1]) - 2}"
    words = [word[:3] if word.isalpha() else word for word in re.findall(rf"\d+|{MONTH}|w", day)]
    if len(words) == 1:
        return f"{day[:4]} {day[4:6]} {day[6:]}"
    return " ".join([*words, "1"] if "w" in words else words)


def _first_parse(words: pd.Series, formats: tuple[str, ...]) -> pd.Series:
    days = pd.Series(pd.NaT, words.index, dtype="datetime64[us]")
    for form in formats:
        parsed = pd.to_datetime(words[days.isna()], format=form, errors="coerce").dt.as_unit("us")
        if "%y" in form:
            parsed = parsed.where(parsed.dt.year < 2050, parsed - pd.DateOffset(years=100))
        days = days.fillna(parsed)
    return days


def _pick_reading(readings: dict[str, pd.Series], text: pd.Series, codes: np.ndarray, raw: RawTable) -> pd.Series:
    """The order that reads the most dates and, among those, leaves far fewer holes than the others."""
    most = max(stamps.count() for stamps in readings.values())
    gaps = {name: _gaps(stamps) for name, stamps in readings.items() if stamps.count() == most}
    shortest = min(between.sum() for between in gaps.values())
    # Days read as two-digit years scatter a few weeks unevenly over decades.
    scattered = [name for name, g in gaps.items() if g.sum() > 100 * shortest and g.max() > 1.5 * g.min()]
    holes = {name: between.mean() / np.median(between) for name, between in gaps.items() if name not in scattered}
    ranked = sorted(holes, key=holes.__getitem__)
    best = readings[ranked[0]]
    for name in ranked[1:]:
        differs = ((readings[name] != best) & best.notna()).to_numpy()
        if differs.any() and holes[name] < 3 * holes[ranked[0]]:
            first = differs.argmax()
            raise InverterError(
                f"The date {text[first]!r} on {raw.where((codes == first).argmax())} could be "
                f"{best[first]:%d %B %Y} or {readings[name][first]:%d %B %Y}. "
                f"Say which with --date-order {ranked[0]} or --date-order {name}."
            )
    return best


def _gaps(stamps: pd.Series) -> np.ndarray:
    gaps = np.diff(np.unique(stamps.dropna().to_numpy("datetime64[us]"))).astype(float)
    return gaps if len(gaps) else np.ones(1)


def _with_offsets(wall: pd.Series, zone: pd.DataFrame) -> pd.Series:
    """Stamps that carry offsets, told in the latest of them."""
    minutes: pd.Series = (zone[3].astype(float) * 60 + zone[4].astype(float).fillna(0)) * np.where(
        zone[2] == "-", -1, 1
    )
    minutes = minutes.mask(minutes.isna() & zone[1].notna(), 0).where(minutes.abs().fillna(0) < 24 * 60)
    if minutes[wall.notna()].isna().all():
        return wall
    offsets = pd.to_timedelta(minutes.ffill().bfill(), unit="min").dt.as_unit("us")
    universal = wall - offsets
    if follows_wall_clock(pd.DatetimeIndex(wall), pd.DatetimeIndex(universal)):
        return wall
    return universal.dt.tz_localize("UTC").dt.tz_convert(timezone(offsets.iloc[int(universal.argmax())]))
