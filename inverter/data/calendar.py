"""The wall clock, and the cycles of the calendar that a table could follow."""

from functools import cache
from typing import NamedTuple

import pandas as pd
import torch
from torch import Tensor

from inverter.data.steps import describe_step

HOUR, DAY, WEEK, YEAR = 3600, 86_400, 604_800, 31_556_952  # in seconds
UNITS = {"microsecond": 1e-6, "millisecond": 1e-3, "second": 1, "minute": 60, "hour": HOUR, "day": DAY, "week": WEEK}
UNITS |= {"business day": WEEK / 5, "half-month": YEAR / 24, "month": YEAR / 12, "year": YEAR}


class Calendar(NamedTuple):
    """One cycle, cut into equal slots."""

    name: str
    seconds: int
    slots: int

    def slot(self, clock: Tensor) -> Tensor:
        # To the nearest slot, since months begin a little before or after an even twelfth of the year.
        phase = clock % self.seconds
        return (phase * self.slots + self.seconds // 2) // self.seconds % self.slots


# Each cycle with the most slots that it gets, and the shortest step at which it is worth a try.
CYCLES = (
    (Calendar("day", DAY, 288), 0),
    (Calendar("week", WEEK, 168), 0),
    (Calendar("year", YEAR, 52), DAY),
)


def possible_calendars(clock: Tensor) -> list[Calendar]:
    """The cycles that these rows resolve, and go through at least twice."""
    step = max(int(clock.diff().median()), 1)
    duration = int(clock[-1] - clock[0])
    calendars = []
    for cycle, shortest_step in CYCLES:
        if shortest_step <= step <= cycle.seconds / 2 and duration >= 2 * cycle.seconds:
            calendars.append(cycle._replace(slots=min(round(cycle.seconds / step), cycle.slots)))
    return calendars


@cache
def step_seconds(step: str) -> float:
    """The mean time from one row to the next, for a pandas frequency."""
    count, unit = describe_step(step).split(" ", 1)
    return int(count) * UNITS[unit.removesuffix("s")]


def zone_of(times: pd.DatetimeIndex | None) -> str | None:
    """The zone's name or, if it has none, its last offset."""
    if times is None or times.tz is None:
        return None
    name = getattr(times.tz, "key", None) or getattr(times.tz, "zone", None)  # zoneinfo's, or pytz's
    return name or times[-1].isoformat()[-len("+00:00") :]


def wall_clock(times: pd.Index, zone: str | None) -> Tensor:
    """Seconds since 1970 on the clock of the training data's `zone`, since daily habits follow the wall clock."""
    times = pd.DatetimeIndex(times)
    if times.tz is not None and zone is not None:
        times = times.tz_convert(zone)
    return torch.tensor(times.tz_localize(None).as_unit("s").to_numpy().view("int64"))
