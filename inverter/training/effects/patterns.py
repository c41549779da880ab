"""Finding the dates on which one daily series departs from its level and its weekday, beyond what chance gives.

A score is the log of how much likelier the residuals are with a pattern than without, under noise with heavy tails.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from inverter.data.dates import FIRST_DAY, NO_KEY, DatePattern, date_keys, weekday_of

# The score that each rule's patterns need. The more of them there are, the more chances noise has.
COSTS = {
    "easter": 7.0,
    "thanksgiving": 7.5,
    "date": 9.0,
    "last weekday": 10.0,
    "nth weekday": 10.5,
    "days to month end": 7.5,
    "working day": 8.0,
    "day of month": 8.5,
    "weekday of any month": 9.0,
}
NEIGHBOUR_DISCOUNT = 3.5  # for a day beside one that was found, since feasts last
DAY_OFF_DISCOUNT = 4.5  # for looking like the rest day, in data that has several such days
LIKE_REST_DAY = 2.0  # for a date that a day off mostly explains, so that it does little when it falls on one
FEWEST_DAYS_OFF = 3
WOBBLE = 0.25  # how much an effect varies from year to year, as a share of its size
MOST_PATTERNS = 80
MONDAY = 0


class Found(NamedTuple):
    """On a day off, a weekday first becomes like the week's rest day, and only what is left is the date's own."""

    pattern: DatePattern
    is_day_off: bool


class Candidate(NamedTuple):
    margin: float  # the score less the cost
    found: Found
    effect: np.ndarray  # by day


def days_of(pattern: DatePattern, days: np.ndarray) -> np.ndarray:
    """Which of these days, counted from 1970, the pattern holds on."""
    return date_keys()[pattern.rule][days - FIRST_DAY] == pattern.key


def find_patterns(residuals: np.ndarray, gaps: np.ndarray, days: np.ndarray, extra_cost: float = 0.0) -> list[Found]:
    """The patterns, plainest first. `gaps` is each weekday's way to the rest day. Both are in noise levels."""
    observed = ~np.isnan(residuals)
    days, residuals = days[observed], residuals[observed]
    if not len(days):
        return []
    gaps = gaps[weekday_of(days)]
    search = Search(days, *_habits(residuals, gaps, days), extra_cost)
    found: list[Found] = []
    is_taken = np.zeros(len(days), bool)
    while len(found) < MOST_PATTERNS:
        best = max(search.candidates(residuals, gaps, is_taken), key=lambda candidate: candidate.margin)
        if best.margin <= 0:
            break
        found.append(best.found)
        holds = days_of(best.found.pattern, days)
        residuals = residuals - holds * best.effect
        gaps = np.where(holds & best.found.is_day_off, 0, gaps)
        is_taken |= holds
    return found


def _habits(residuals: np.ndarray, gaps: np.ndarray, days: np.ndarray) -> tuple[bool, bool]:
    """Whether the data has days off and, as in Britain and the United States, whether many are Mondays."""
    looks_off = _scores(residuals, gaps) > DAY_OFF_DISCOUNT
    looks_off &= np.abs(residuals - gaps) < np.abs(gaps)
    weekdays = weekday_of(days[looks_off & (date_keys()["easter"][days - FIRST_DAY] == NO_KEY)])
    return bool(looks_off.sum() >= FEWEST_DAYS_OFF), bool((weekdays == MONDAY).sum() > 0.35 * len(weekdays))


class Search(NamedTuple):
    days: np.ndarray
    has_days_off: bool
    likes_mondays: bool
    extra_cost: float

    def candidates(self, residuals: np.ndarray, gaps: np.ndarray, is_taken: np.ndarray) -> Iterator[Candidate]:
        """Each rule's best pattern, as an effect of its own, as a day off, and as both."""
        is_beside = np.isin(self.days - 1, self.days[is_taken]) | np.isin(self.days + 1, self.days[is_taken])
        ways = [(False, True), (True, True)]
        if self.has_days_off:
            ways.append((True, False))
        for rule, cost in COSTS.items():
            keys, group, counts = np.unique(
                date_keys()[rule][self.days - FIRST_DAY], return_inverse=True, return_counts=True
            )
            is_new = (keys != NO_KEY) & (np.bincount(group, is_taken) < counts)
            costs = np.where(is_new, cost + self.extra_cost, np.inf)
            costs -= NEIGHBOUR_DISCOUNT * (np.bincount(group, is_beside) == counts)
            for is_day_off, has_own in ways:
                effect = held_out = gaps * is_day_off
                rest = residuals - effect
                if has_own:
                    total, count = np.bincount(group, rest)[group], counts[group]
                    effect, held_out = effect + total / count, effect + (total - rest) / np.maximum(count - 1, 1)
                margins = np.bincount(group, _scores(residuals, effect)) - costs
                if has_own:
                    is_mostly_off = np.bincount(group, rest**2) < 0.5 * np.bincount(group, residuals**2)
                    margins += np.where(is_mostly_off, LIKE_REST_DAY, 0)
                else:
                    margins += DAY_OFF_DISCOUNT - self._doubt(rule, keys, group)
                # Each year must be foretold by the others. What was seen once can pass only as a day off.
                gains = np.bincount(group, residuals**2 - (residuals - held_out) ** 2 - 0.2 * held_out**2)
                margins[(gains <= 0) | (has_own & (counts < 2))] = -np.inf
                best = int(margins.argmax())
                yield Candidate(float(margins[best]), Found(DatePattern(rule, int(keys[best])), is_day_off), effect)

    def _doubt(self, rule: str, keys: np.ndarray, group: np.ndarray) -> np.ndarray:
        """A Monday off that was seen once could be a date or the n-th Monday. The data's other days off say which."""
        if not self.likes_mondays or rule not in ("last weekday", "nth weekday"):
            return np.zeros(len(keys))
        return np.where(np.bincount(group, weekday_of(self.days)) == MONDAY, -2.0, 0.0)


def _scores(residuals: np.ndarray, effect: np.ndarray) -> np.ndarray:
    spread = np.hypot(1, WOBBLE * effect)
    return _surprise(residuals) - _surprise((residuals - effect) / spread) - np.log(spread)


def _surprise(residuals: np.ndarray) -> np.ndarray:
    """Under Student's t with three degrees of freedom."""
    return 2 * np.log1p(residuals**2 / 3)
