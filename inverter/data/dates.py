"""Rules that pick days out of the calendar, such as 25 December, a month's last day or the Friday before Easter."""

from functools import cache
from typing import NamedTuple

import numpy as np

FIRST_DAY, END_DAY = -25_567, 84_006  # 1900 and 2200, in days since 1970. No rule holds outside them.
NO_KEY = -1000
THURSDAY, FRIDAY = 3, 4
# Carnival, the weeks around Easter, Ascension, Pentecost and Corpus Christi.
AROUND_EASTER = (-48, -47, -46, *range(-7, 8), 39, 40, 49, 50, 60)
YEARLY = ("date", "easter", "thanksgiving", "nth weekday", "last weekday")

_MONTHS = "January February March April May June July August September October November December"
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_ORDINALS = ("first", "second", "third", "fourth", "last")


class DatePattern(NamedTuple):
    """The days to which `rule` gives this key.

    >>> str(DatePattern("date", 1225)), str(DatePattern("easter", -2)), str(DatePattern("last weekday", 540))
    ('25 December', 'Easter -2', 'the last Monday of May')
    """

    rule: str
    key: int

    def __str__(self) -> str:
        rule, key = self
        month = _MONTHS.split()[key // 100 - 1]
        if rule == "date":
            return f"{key % 100} {month}"
        if rule in ("easter", "thanksgiving"):
            return f"{rule.title()} {key:+}" if key else rule.title()
        if rule == "day of month":
            return f"day {key} of each month"
        if rule == "days to month end":
            return f"each month's last day -{key}" if key else "each month's last day"
        if rule == "working day":
            return f"each month's {'first' if key else 'last'} working day"
        which = f"the {_ORDINALS[key // 10 % 10]} {_WEEKDAYS[key % 10]}"
        return f"{which} of {month if rule in YEARLY else 'each month'}"


def weekday_of(days: np.ndarray) -> np.ndarray:
    """Monday is 0."""
    return (days + THURSDAY) % 7


@cache
def date_keys() -> dict[str, np.ndarray]:
    """Each rule's key for every day from FIRST_DAY to END_DAY, or NO_KEY."""
    days = np.arange(FIRST_DAY, END_DAY)
    months = days.astype("datetime64[D]").astype("datetime64[M]")
    year, month = months.astype(int) // 12 + 1970, months.astype(int) % 12 + 1
    day = days - _first_day(months) + 1
    days_left = _first_day(months + 1) - days - 1
    weekday = weekday_of(days)

    years = np.arange(year[0], year[-1] + 1)
    from_easter = days - _easter(years)[year - year[0]]
    from_thanksgiving = days - _fourth_thursday_of_november(years)[year - year[0]]
    nth = np.where(day <= 28, (day - 1) // 7 * 10 + weekday, NO_KEY)
    last = np.where(days_left < 7, 40 + weekday, NO_KEY)
    is_first_working = (weekday <= FRIDAY) & (day <= np.where(weekday == 0, 3, 1))
    is_last_working = (weekday <= FRIDAY) & (days_left <= np.where(weekday == FRIDAY, 2, 0))
    keys = {
        "date": 100 * month + day,
        "easter": np.where(np.isin(from_easter, AROUND_EASTER), from_easter, NO_KEY),
        "thanksgiving": np.where((from_thanksgiving >= -1) & (from_thanksgiving <= 4), from_thanksgiving, NO_KEY),
        "nth weekday": np.where(nth == NO_KEY, NO_KEY, 100 * month + nth),
        "last weekday": np.where(last == NO_KEY, NO_KEY, 100 * month + last),
        "days to month end": np.where(days_left < 5, days_left, NO_KEY),
        "working day": np.select([is_first_working, is_last_working], [1, 0], NO_KEY),
        "day of month": day,
        "weekday of any month": np.where(day <= 21, nth, last),
    }
    return {rule: key.astype(np.int16) for rule, key in keys.items()}


def kinds_of_day(patterns: tuple[DatePattern, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Each day's kind, and (kinds, patterns): which patterns hold on a day of each kind.

    The days run from the one before FIRST_DAY to END_DAY, so that the two ends can stand for all days beyond them.
    """
    kinds = np.zeros(END_DAY - FIRST_DAY + 2, np.int32)
    holds = np.zeros((1, len(patterns)), bool)
    for number, (rule, key) in enumerate(patterns):
        days = 1 + np.flatnonzero(date_keys()[rule] == key)
        earlier, split_off = np.unique(kinds[days], return_inverse=True)
        kinds[days] = len(holds) + split_off
        holds = np.concatenate([holds, holds[earlier] | (np.arange(len(patterns)) == number)])
    return kinds, holds


def _first_day(months: np.ndarray) -> np.ndarray:
    return months.astype("datetime64[D]").astype(int)


def _first_day_of(month: int, years: np.ndarray) -> np.ndarray:
    return _first_day((12 * (years - 1970) + month - 1).astype("datetime64[M]"))


def _fourth_thursday_of_november(years: np.ndarray) -> np.ndarray:
    earliest = _first_day_of(11, years) + 21
    return earliest + (THURSDAY - weekday_of(earliest)) % 7


def _easter(years: np.ndarray) -> np.ndarray:
    """Western Easter: the Sunday after the Gregorian calendar's first full moon of spring."""
    golden, century = years % 19, years // 100
    moon = (19 * golden + 15 + century - century // 4 - (8 * century + 13) // 25) % 30
    moon -= (moon == 29) | ((moon == 28) & (golden > 10))
    full_moon = _first_day_of(3, years) + 20 + moon
    return full_moon + 7 - (weekday_of(full_moon) + 1) % 7
