"""The step between rows: finding it, naming it and comparing it with a model's."""

import math
import re
from dataclasses import replace

import numpy as np
import pandas as pd
from pandas import offsets
from pandas.tseries.frequencies import to_offset

from inverter.data.table import Table
from inverter.errors import InverterError, flag

SECOND = 1_000_000  # steps are counted in microseconds
HOUR = 3600 * SECOND
DAY = 24 * HOUR
_UNITS = {"week": 7 * DAY, "day": DAY, "hour": HOUR, "minute": 60 * SECOND, "second": SECOND}
_UNITS |= {"millisecond": 1000, "microsecond": 1}
_MONTHS_IN = {"M": 1, "Q": 3, "Y": 12}
_ROUND_STEPS = np.array(
    [count * scale for scale in (100, 1000, 10_000, 100_000) for count in (1, 2, 2.5, 4, 5)]
    + [count * _UNITS[unit] for unit in ("second", "minute") for count in (1, 2, 3, 4, 5, 6, 10, 12, 15, 20, 30)]
    + [count * _UNITS["hour"] for count in (1, 2, 3, 4, 6, 8, 12, 24, 48, 168, 336)]
)
_STEP_WORDS = {
    "ms": "ms milliseconds",
    "s": "s sec secs seconds",
    "min": "m min mins minutes",
    "h": "h hr hrs hours hourly",
    "D": "d days daily",
    "B": "b",
    "W-MON": "w weeks weekly",
    "MS": "mo months monthly",
    "QS-JAN": "q qs qe quarters quarterly",
    "YS-JAN": "y ys ye years yearly",
}


def parse_step(text: str) -> str:
    """The pandas frequency for a step as people write it. A week starts on Monday.

    >>> parse_step("15 min"), parse_step("1d"), parse_step("week"), parse_step("MS")
    ('15min', 'D', 'W-MON', 'MS')
    """
    found = re.fullmatch(r"\s*([1-9]\d{0,3})? ?([a-zA-Z]+)\s*", text)
    count, word = found.groups("1") if found else ("", "?")
    word = "mo" if word in ("M", "MS", "ME") else word.lower()  # as pandas writes a month
    for unit, words in _STEP_WORDS.items():
        if word in words.split() or (len(word) > 2 and f"{word}s" in words.split()):
            return unit if count == "1" else count + unit
    raise InverterError(f"{flag('step')} must be one such as 15min, 1h, 1D, week or month, got {text!r}.")


def ticks_of(times: pd.Index | pd.Series) -> np.ndarray:
    """Microseconds since 1970."""
    return pd.DatetimeIndex(times).to_numpy("datetime64[us]").astype(np.int64)


def find_step(gaps: np.ndarray) -> int | None:
    """The step of which the gaps between readings are multiples, exactly or but for jitter. None if there is none."""
    sizes, counts = np.unique(gaps, return_counts=True)
    common = sizes[counts >= max(0.1 * len(gaps), min(2, counts.max()))]
    if len(common):
        shared = np.gcd.reduce(common)  # sensors read every 10 and every 15 minutes meet on a grid of 5
        step = int(shared if 2 * shared >= common[0] else common[counts[np.isin(sizes, common)].argmax()])
        if (gaps % step == 0).mean() >= 0.8:
            return step
    typical = np.quantile(gaps, 0.5, method="lower")
    single = gaps[np.abs(gaps / typical - 1) < 0.5]
    typical = single.mean()
    measured = round(typical) if np.ptp(single) < 0.05 * typical else float(f"{typical:.2g}")  # 30 Hz is no round step
    nearest = _ROUND_STEPS[np.abs(_ROUND_STEPS / typical - 1).argmin()]
    step = int(nearest if abs(nearest / typical - 1) < 0.05 else measured)
    multiples = gaps / step
    return step if (np.abs(multiples - np.maximum(multiples.round(), 1)) < 0.35).mean() >= 0.75 else None


def describe_step(step: str) -> str:
    """The step in words, which are the same for equal steps.

    >>> describe_step("60min"), describe_step("QS-JAN"), describe_step("W-FRI")
    ('1 hour', '3 months', '1 week')
    """
    offset = to_offset(step)
    period = offset.rule_code.removeprefix("B")[:1]
    if isinstance(offset, offsets.BusinessDay):
        count, unit = offset.n, "business day"
    elif isinstance(offset, offsets.SemiMonthBegin | offsets.SemiMonthEnd):
        count, unit = offset.n, "half-month"
    elif period in _MONTHS_IN:
        months = offset.n * _MONTHS_IN[period]
        count, unit = (months, "month") if months % 12 else (months // 12, "year")
    else:
        length = offset.n * 7 * DAY if isinstance(offset, offsets.Week) else offset.nanos // 1000
        count, unit = next((length // size, unit) for unit, size in _UNITS.items() if length % size == 0)
    return f"{count} {unit}{'' if count == 1 else 's'}"


def require_step(table: Table, step: str | None, spacing: float | None = None) -> Table:
    """The table, unless its step differs from the one that a model was fitted at."""
    if spacing is not None and table.spacing is not None and not math.isclose(spacing, table.spacing, rel_tol=0.1):
        found, wanted = f"{table.spacing:.6g}", f"{spacing:.6g}"
    elif step is None or table.step is None or table.times is None:
        return table
    else:
        found, wanted = describe_step(table.step), describe_step(step)
        if found == wanted:
            return table
        if (found, wanted) == ("1 day", "1 business day") and (table.times.day_of_week < 5).all():
            return replace(table, step=step)
    raise InverterError(
        f"The data has a step of {found}, but the model was fitted at a step of {wanted}. "
        f"Resample the data to {wanted}, or fit a model on it."
    )
