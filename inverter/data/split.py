"""Splitting rows by time into training, validation and test parts."""

import logging
import math
from collections.abc import Sequence
from typing import NamedTuple

from inverter.errors import InverterError

logger = logging.getLogger("inverter")

SplitSpec = str | Sequence[float]


class Split(NamedTuple):
    """Row counts, from the top."""

    train: int
    validation: int
    test: int

    def origins(self, part: str, lookback: int, horizon: int) -> range:
        """The first forecast row of every window whose horizon lies in `part`. Lookbacks may reach the part before."""
        position = self._fields.index(part)
        start = sum(self[:position])
        return range(max(start, lookback), start + self[position] - horizon + 1)


def parse_split(spec: SplitSpec) -> tuple[float, ...]:
    try:
        parts = tuple(float(part) for part in (spec.split(",") if isinstance(spec, str) else spec))
    except (TypeError, ValueError):
        parts = ()
    in_range = len(parts) == 3 and all(0 <= part < math.inf for part in parts)
    if in_range and (_are_fractions(parts) or all(part.is_integer() for part in parts)):
        return parts
    raise InverterError(
        f"split must be three fractions that sum to 1, such as 0.7,0.1,0.2, or three row counts, got {spec!r}."
    )


def split_rows(spec: SplitSpec, rows: int) -> Split:
    parts = parse_split(spec)
    if not _are_fractions(parts):
        if sum(parts) > rows:
            raise InverterError(f"The split needs {int(sum(parts))} rows, and the data has {rows}.")
        if sum(parts) == 100 < rows:
            fractions = ",".join(f"{part / 100:g}" for part in parts)
            raise InverterError(f"That split counts rows, and would use 100 of {rows}. For shares, give {fractions}.")
        if sum(parts) < rows:
            logger.info(f"The split leaves the last {rows - int(sum(parts)):,} rows unused.")
        return Split(*map(int, parts))
    # Rounded as in the published protocol. The nudge keeps 0.7 * 90 from becoming 62.
    train, test = int(rows * parts[0] + 1e-9), int(rows * parts[2] + 1e-9)
    return Split(train, rows - train - test, test)


def split_for_training(spec: SplitSpec, rows: int, lookback: int, horizon: int) -> Split:
    """A split with at least one window in each part, or an error that says how many rows that takes."""
    split, needed = split_rows(spec, rows), Split(lookback + horizon, horizon, horizon)
    if all(have >= need for have, need in zip(split, needed, strict=True)):
        return split
    parts = parse_split(spec)
    task = f"A lookback of {lookback} and a horizon of {horizon} need"
    if _are_fractions(parts) and all(parts):
        total = max(math.ceil(need / part - 1e-9) for need, part in zip(needed, parts, strict=True))
        raise InverterError(
            f"{task} {total} rows with this split, and the data has {rows}. "
            "Shorten the lookback or the horizon, change the split, or add rows."
        )
    raise InverterError(
        f"{task} {needed.train} training, {horizon} validation and {horizon} test rows, "
        f"and the split gives {split.train}, {split.validation} and {split.test}."
    )


def _are_fractions(parts: tuple[float, ...]) -> bool:
    return math.isclose(sum(parts), 1, abs_tol=1e-6)
