"""Splitting rows by time into training, validation and test parts."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from inverter.errors import InverterError, log, option

SplitSpec = str | Sequence[float]

FEWEST_ROWS = 8
HELD_OUT_SHARE = 0.15  # of the rows, for each of the validation and test parts
SEVERAL_ORIGINS = 12
# The origins of a held-out part. More would only slow the scoring, and push the training rows into the past.
MOST_ORIGINS, ORIGINS_WHEN_WIDE, MOST_TOKENS = 2048, 64, 2**17


class Split(NamedTuple):
    """Row counts, from the top. The validation and test parts may be empty."""

    train: int
    validation: int
    test: int

    @property
    def learned(self) -> int:
        """The rows that shape a model. Validation rows do so too, through what is chosen on them."""
        return self.train + self.validation

    def rows(self, part: str) -> range:
        position = self._fields.index(part)
        return range(sum(self[:position]), sum(self[: position + 1]))

    def origins(self, part: str, lookback: int, horizon: int) -> range:
        """The first forecast row of every window whose horizon lies in `part`. Lookbacks may reach the part before."""
        rows = self.rows(part)
        return range(max(rows.start, lookback), rows.stop - horizon + 1)


class ChosenSplit(Split):
    """A split that nobody asked for, and so one that must serve data of any length."""

    def origins(self, part: str, lookback: int, horizon: int) -> range:
        """Several in a part of any size, since histories may be padded, and `Windows.part` cuts horizons at its end."""
        rows = self.rows(part)
        start = max(rows.start, min(lookback, len(rows) // 4), 1)
        return range(start, min(max(rows.stop - horizon + 1, start + SEVERAL_ORIGINS), rows.stop))


def choose_split(rows: int, variates: int, horizon: int) -> ChosenSplit:
    """The last rows test, as many before them validate, and at least half train.

    >>> choose_split(24, 1, horizon=12), choose_split(50_000, 7, horizon=24)
    (ChosenSplit(train=12, validation=6, test=6), ChosenSplit(train=45858, validation=2071, test=2071))
    """
    if rows < FEWEST_ROWS:
        raise InverterError(
            f"A fit needs {FEWEST_ROWS} rows with values to forecast, and the data has {rows}. Add rows."
        )
    most_origins = min(max(MOST_TOKENS // variates, ORIGINS_WHEN_WIDE), MOST_ORIGINS)
    origins = min(max(int(HELD_OUT_SHARE * rows) - horizon + 1, SEVERAL_ORIGINS), most_origins)
    held_out = min(origins + horizon - 1, rows // 4)
    return ChosenSplit(rows - 2 * held_out, held_out, held_out)


def parse_split(spec: SplitSpec) -> tuple[float, ...]:
    """Three fractions that sum to one, or three row counts."""
    try:
        parts = tuple(map(float, spec.split(",") if isinstance(spec, str) else spec))
    except (TypeError, ValueError):
        parts = ()
    in_range = len(parts) == 3 and all(0 <= part < math.inf for part in parts)
    are_counts = all(part.is_integer() for part in parts)
    if in_range and (_are_fractions(parts) or are_counts):
        return parts
    raise InverterError(
        f"{option('split')} must be three fractions that sum to 1, such as 0.7,0.1,0.2, or three row counts, "
        f"got {spec!r}."
    )


def split_rows(spec: SplitSpec, rows: int) -> Split:
    parts = parse_split(spec)
    if _are_fractions(parts):
        # Rounded as in the published protocol. The nudge keeps 0.7 * 90 from becoming 62.
        train, test = int(rows * parts[0] + 1e-9), int(rows * parts[2] + 1e-9)
        if parts[1] == 0:  # the row that rounding leaves over must not make a validation part
            train = rows - test
        return Split(train, rows - train - test, test)

    split = Split(*map(int, parts))
    if sum(split) > rows:
        raise InverterError(f"The split needs {sum(split)} rows, and the data has {rows}.")
    if sum(split) == 100 < rows:
        fractions = ",".join(f"{part / 100:g}" for part in parts)
        raise InverterError(f"That split counts rows, and would use 100 of {rows}. For shares, give {fractions}.")
    if sum(split) < rows:
        log.info(f"The split leaves the last {rows - sum(split):,} rows unused.")
    return split


def split_for_training(spec: SplitSpec, rows: int, lookback: int, horizon: int) -> Split:
    """A split with a window in each part that was asked for, or an error that says how many rows that takes."""
    parts, split = parse_split(spec), split_rows(spec, rows)
    needed = Split(lookback + horizon, horizon if parts[1] else 0, horizon if parts[2] else 0)
    if all(have >= need for have, need in zip(split, needed, strict=True)):
        return split

    task = f"A lookback of {lookback} and a horizon of {horizon} need"
    if _are_fractions(parts) and parts[0]:
        totals = [math.ceil(need / part - 1e-9) for need, part in zip(needed, parts, strict=True) if part]
        raise InverterError(
            f"{task} {max(totals)} rows with this split, and the data has {rows}. "
            "Shorten the lookback or the horizon, change the split, or add rows."
        )
    raise InverterError(
        f"{task} {needed.train} training rows, and {horizon} rows or none in each of the other parts. "
        f"The split gives {split.train}, {split.validation} and {split.test}."
    )


def _are_fractions(parts: tuple[float, ...]) -> bool:
    return math.isclose(sum(parts), 1, abs_tol=1e-6)
