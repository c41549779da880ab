"""One written time, such as `Do, 29. Februar 2024 1:00 p. m.`, taken apart. Babel knows the words."""

import math
import re
import unicodedata
from functools import cache, lru_cache
from typing import NamedTuple

from babel import Locale

# Croatian is absent, since its names for the months are the Polish and Czech ones for other months.
_LANGUAGES = "en de fr es it pt nl sv da nb fi pl cs sk hu ro tr ru uk el id ja ko zh"
_FILLER = re.compile(
    r"t|h|m|min|s|st|nd|rd|th|er|de|del|of|at|à|um|uhr|\u0433|r|[a-z]{2,3}t|utc|[年년月월日일時时시分분秒초]"
)
_PERIODS = dict.fromkeys(("q", "qtr", "quarter", "quartal", "trim", "trimestre"), "quarter")
_PERIODS |= {"w": "week", "kw": "week", "wk": "week", "week": "week", "fy": "year"}
_BESIDE_YEAR = {"t": "quarter", "s": "half", "h": "half"}  # in a longer stamp these belong to the clock
_TIDYING = (
    (re.compile(r"[(\[].*[)\]]"), " "),  # (Central European Time), [YR1990]
    (re.compile(r"(?<![a-z])([ap])\. ?m\b\.?"), r"\1m"),
    (re.compile(r"^(\d{4})(\d\d)(\d\d)[t _](\d\d):?(\d\d):?(\d\d)?"), r"\1-\2-\3 \4:\5:0\6"),
    (re.compile(r"^(.*\d{4}.*?)(?: (?:[-\u2013~]|to|bis) |/(?=\d{4}-))\D*(?:.*\d{4}.*)$"), r"\1"),  # a span's start
    (re.compile(r"(\d:\d\d(?: ?[ap]m)?) ?(?:- |[\u2013~] ?)\d\d?:\d\d.*"), r"\1"),
)
_CLOCK = re.compile(
    r"(?<!\d)(\d\d?):(\d\d)(?::(\d+(?:[.,]\d+)?))?( ?[ap]m\b)? ?(z\b|utc|gmt)? ?(?:([-+])(\d\d?):?(\d\d)?(?![\d/.-]))?"
)
_UNTIDY = re.compile(r"[(\[\u2013~]|\. ?m|^\d{8}|- | to | bis |/\d{4}-")

Fields = tuple[int, int, int]  # year, month and day; a year under 100 was written with two digits


class Stamp(NamedTuple):
    """What a cell could mean. A week is given as its year, zero and its number."""

    days: dict[str, Fields]  # by the way to read it: "" if there is only one
    seconds: float  # since midnight
    offset: float  # minutes ahead of UTC, or NaN


def read_stamp(cell: str) -> Stamp | None:
    """None if the cell is no date.

    >>> read_stamp("Do, 29. Februar 2024 1:00 p. m. GMT+1")
    Stamp(days={'': (2024, 2, 29)}, seconds=46800.0, offset=60)
    >>> read_stamp("01/02/2024").days
    {'dmy': (2024, 2, 1), 'mdy': (2024, 1, 2)}
    """
    text = unicodedata.normalize("NFKC", cell).lower()
    if _UNTIDY.search(text):
        for pattern, replacement in _TIDYING:
            text = pattern.sub(replacement, text)
    clock, offset = None, math.nan
    if found := _CLOCK.search(text):
        hours, minutes, seconds, half, utc, sign, *ahead = found.groups("")
        clock = (int(hours), int(minutes), float(seconds.replace(",", ".") or 0))
        if utc or sign:
            offset = (60 * int(ahead[0] or 0) + int(ahead[1] or 0)) * (-1 if sign == "-" else 1)
        text = f"{text[: found.start()]} {half} {text[found.end() :]}"
    days, numbers, half = _read_day(text)
    if not days or (clock and numbers) or len(numbers) > 3:
        return None
    return _with_clock(days, clock or (*numbers, 0, 0, 0)[:3], half, offset)


def _with_clock(days: dict[str, Fields], clock: tuple[float, ...], half: str, offset: float) -> Stamp | None:
    hours, minutes, seconds = clock
    if hours > 24 or minutes >= 60 or seconds >= 61:  # 24:00 ends the day, and a leap second is 60
        return None
    if half and hours <= 12:
        hours = hours % 12 + (12 if half == "pm" else 0)
    return Stamp(days, 3600.0 * hours + 60 * minutes + seconds, offset)


@lru_cache(maxsize=4096)  # the rows of one day follow each other
def _read_day(text: str) -> tuple[dict[str, Fields], tuple[int, ...], str]:
    """The days that the text could mean, the numbers after them, which are a clock as in 18h30, and am or pm."""
    numbers = re.findall(r"[0-9]+", text)
    if not numbers or not re.fullmatch(r"[\w\s./,:'\u2019\u2013-]+", text):
        return {}, (), ""
    month, period, half = 0, "", ""
    for word in re.findall(r"(?<=\d)[年년月월日일]|[^\W\d_]+", text):
        periods = _PERIODS | _BESIDE_YEAR if len(numbers) == 2 and not month else _PERIODS
        meaning = periods.get(word) or vocabulary().get(word, "")
        if isinstance(meaning, int):
            month = meaning  # the last one, since `mar` is also Tuesday
        elif meaning in ("am", "pm"):
            half = meaning
        elif meaning in periods.values():
            period = meaning
        elif not meaning and not _FILLER.fullmatch(word):
            return {}, (), ""
    if period:
        return _period(period, numbers), (), ""
    if month and not re.search(r"\d[-/.]\d\d?[-/.]\d{4}", text):
        days, rest = _named_month(month, numbers[:2], text), numbers[2:]
    else:
        days, rest = _numbered_month(numbers[:3], text), numbers[3:]
    if len(rest) == 1 and len(rest[0]) > 2:  # 930 and 093000
        rest = re.findall("..", rest[0].zfill(len(rest[0]) + len(rest[0]) % 2))
    return days, tuple(map(int, rest)), half


def _period(period: str, numbers: list[str]) -> dict[str, Fields]:
    """2024Q1, Q1 24, 2024-W05 or FY2024."""
    year, *others = sorted(numbers, key=len, reverse=True)
    if len(year) not in (2, 4) or len(others) > 1:
        return {}
    if period == "year":
        return {"": (int(year), 1, 1)} if all(int(other) % 100 == (int(year) + 1) % 100 for other in others) else {}
    if not others or len(others[0]) == len(year):
        return {}
    month = (6 if period == "half" else 3) * (int(others[0]) - 1) + 1
    return {"": (int(year), 0, int(others[0])) if period == "week" else (int(year), month, 1)}


def _named_month(month: int, numbers: list[str], text: str) -> dict[str, Fields]:
    """The year is the number of four digits, or else the last one. In `31-Jan` there is none."""
    *day, year = numbers[::-1] if len(numbers[0]) == 4 else numbers
    if len(year) not in (2, 4) or (not day and len(year) == 2 and text.lstrip().startswith(year)):
        return {}
    return {"": (int(year), month, int(day[0]) if day else 1)}


def _numbered_month(numbers: list[str], text: str) -> dict[str, Fields]:
    lengths, values = [len(number) for number in numbers], [int(number) for number in numbers]
    if lengths == [4]:
        return {"": (values[0], 1, 1)}
    if len(numbers) == 2 and 4 in lengths and not re.search(r"\d{4}[.,]\d|\d,\d", text):  # 2024.01 is a number
        year, part = values if lengths[0] == 4 else values[::-1]
        days = {"months": (year, part, 1), "weeks": (year, 0, part)} if min(lengths) <= 2 else {}
        return days | ({"years": (year, 1, 1)} if part in (year + 1, (year + 1) % 100) else {})
    if len(numbers) < 3 or lengths[1] > 2 or re.search(r"\d,\d", text):
        return {}
    first, second, third = values
    if lengths[0] == 4:
        return {"": (first, second, third)} if second else {}
    days = {"dmy": (third, second, first), "mdy": (third, first, second)} if lengths[2] in (2, 4) else {}
    if lengths[0] == 2 and lengths[2] <= 2:
        days["ymd"] = (first, second, third)
    return {order: day for order, day in days.items() if 1 <= day[1] <= 12 and 1 <= day[2] <= 31}


@cache
def vocabulary() -> dict[str, int | str]:
    """Each word's month, or "weekday", "am" or "pm". A name may be cut short, as in `Sept` and `Mi`."""
    words: dict[str, int | str] = {}
    months = {"mrz": 3}  # as Excel shortens März
    for locale in map(Locale, reversed(_LANGUAGES.split())):  # so that English has the last word
        for context in ("format", "stand-alone"):
            for width in ("wide", "abbreviated"):
                for name in locale.days[context][width].values():
                    words |= dict.fromkeys(_shortened(name, 2), "weekday")
                for number, name in locale.months[context][width].items():
                    months |= dict.fromkeys(_shortened(name.split()[-1], 3) if name[0].isalpha() else (), number)
        words |= {locale.day_periods["format"]["abbreviated"][half].lower(): half for half in ("am", "pm")}
    return words | months | {"am": "am", "pm": "pm"}


def _shortened(name: str, fewest: int) -> list[str]:
    """Each word of the name from its first letters on, with and without its accents."""
    name = unicodedata.normalize("NFKC", name).lower()
    plain = "".join(letter for letter in unicodedata.normalize("NFD", name) if not unicodedata.combining(letter))
    words = re.findall(r"[^\W\d]+", f"{name} {plain}")
    return [word[:length] for word in words for length in range(min(fewest, len(word)), len(word) + 1)]
