"""Cycles of the calendar: which ones a table could have, and where a time falls in one."""

from typing import NamedTuple

import pandas as pd
import torch
from torch import Tensor

DAY = 86_400
# name: (length in seconds, the most slots, the shortest step in seconds at which it is worth a try)
CYCLES = {"day": (DAY, 288, 0), "week": (7 * DAY, 168, 0), "year": (31_556_952, 52, DAY)}


class Calendar(NamedTuple):
    name: str
    seconds: int
    slots: int

    def slot(self, clock: Tensor) -> Tensor:
        # To the nearest slot, since months begin a little before or after an even twelfth of the year.
        return (clock % self.seconds * self.slots + self.seconds // 2) // self.seconds % self.slots


def zone_of(times: pd.DatetimeIndex | None) -> str | None:
    """The zone's name or, if it has none, its last offset."""
    if times is None or times.tz is None:
        return None
    return getattr(times.tz, "key", None) or getattr(times.tz, "zone", None) or times[-1].isoformat()[-6:]


def wall_clock(times: pd.Index, zone: str | None) -> Tensor:
    """Seconds since 1970 on the clock of the training data's `zone`, since daily habits follow the wall clock."""
    times = pd.DatetimeIndex(times)
    if times.tz is not None and zone is not None:
        times = times.tz_convert(zone)
    return torch.tensor(times.tz_localize(None).as_unit("s").to_numpy().view("int64"))


def possible_calendars(clock: Tensor) -> list[Calendar]:
    """The cycles that these rows resolve, and go through at least twice."""
    step = max(int(clock.diff().median()), 1)
    span = int(clock[-1] - clock[0])
    return [
        Calendar(name, seconds, min(round(seconds / step), most))
        for name, (seconds, most, shortest) in CYCLES.items()
        if shortest <= step <= seconds / 2 and span >= 2 * seconds
    ]
