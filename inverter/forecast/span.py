"""Which rows a model learned from, so that it is never scored on them by accident."""

import logging
from dataclasses import dataclass

import pandas as pd

from inverter.data import Table
from inverter.data.split import Split
from inverter.errors import InverterError
from inverter.forecast.calendar import wall_clock, zone_of

log = logging.getLogger("inverter")


@dataclass(frozen=True)
class Span:
    rows: int
    split: Split
    step: str | None
    spacing: float | None
    zone: str | None
    first: int | None  # the wall clock of the first training row
    last: int | None  # and of the last validation row

    @classmethod
    def of(cls, table: Table, split: Split) -> "Span":
        zone, first, last = zone_of(table.times), None, None
        if table.times is not None:
            first, last = wall_clock(table.times[[0, split.train + split.validation - 1]], zone).tolist()
        return cls(len(table.values), split, table.step, table.spacing, zone, first, last)

    def held_out(self, table: Table) -> Split:
        """A split of `table` whose test part the model hasn't learned from."""
        rows = len(table.values)
        if table.times is None or self.first is None or self.last is None:
            if rows == self.rows:
                return self.split
            test = rows * (self.rows - self.split.train - self.split.validation) // self.rows
            log.warning(
                f"Without times, the training rows can't be told from others, so only the last {test} are scored. "
                "If all rows are new, give the split 0,0,1."
            )
            return Split(rows - test, 0, test)

        clock = wall_clock(table.times, self.zone)
        if rows == self.rows and clock[0] == self.first:
            return self.split
        used = int((clock <= self.last).sum()) if clock[-1] >= self.first else 0
        if used == rows:
            raise InverterError(
                f"The model learned from times up to {pd.Timestamp(self.last, unit='s')}, and the data has none later. "
                "To score these rows all the same, give the split 0,0,1."
            )
        return Split(used, 0, rows - used)
