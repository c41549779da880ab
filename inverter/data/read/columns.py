"""Which columns are data. Others number the rows, repeat the date, describe a series or hold text."""

import logging
import re
from collections.abc import Collection

import numpy as np
import pandas as pd

from inverter.data.names import quoted
from inverter.data.read.raw import RawTable
from inverter.data.read.spellings import is_named, part_named
from inverter.errors import option

log = logging.getLogger("inverter")

Columns = dict[str, np.ndarray]

_ROW_NUMBER_NAME = re.compile(r"no\.?|nr\.?|#|id|idx|index|row|row (id|no|number)|record|step|unnamed: \d+|番号|번호")
_CYCLES = {"quarter": 4, "month": 12, "weekday": 7, "hour": 24}  # these may be counted from another start
_SAMPLE = 500


def leave_out(columns: Columns, names: Collection[str], protected: Collection[str], reason: str) -> Columns:
    """The columns without these, and a warning with the reason. The last column stays, whatever it looks like."""
    gone = [name for name in names if name not in protected][: len(columns) - 1]
    if gone:
        log.warning(f"Left out, for {reason}: {quoted(gone, 20)}. To use one, give {option('Reading.keep', gone[0])}.")
    return {name: values for name, values in columns.items() if name not in gone}


def row_numbers(raw: RawTable, columns: Columns) -> list[str]:
    """Those that count rows under a name that says so or, first in a file, from 0 or 1."""
    found = []
    for name, values in columns.items():
        is_first = raw.is_file and name == raw.frame.columns[0]
        is_saved_index = (is_first and raw.unnamed == {name}) or name.lower().startswith("unnamed: ")
        is_named_so = is_saved_index or is_named(name, _ROW_NUMBER_NAME)
        counts = np.sort(values[~np.isnan(values)]) if is_first or is_named_so else values[:0]
        if len(counts) < 3 or not np.isfinite(counts).all() or (counts % 1).any():
            continue
        gaps = np.diff(counts)
        # The index of a filtered frame may skip any number, but repeats none.
        mostly_counts = (gaps == 1).mean() >= 0.8 or (is_saved_index and gaps.all())
        if mostly_counts if is_named_so else len(counts) >= 10 and counts[0] in (0, 1) and (gaps == 1).all():
            found.append(name)
    return found


def parts_of_date(raw: RawTable, columns: Columns, times: pd.Series) -> list[str]:
    """Those that only repeat the time: under a name such as `month` or, in a file, under any name."""
    rows = np.unique(np.linspace(0, len(times) - 1, _SAMPLE).astype(int))
    at = pd.DatetimeIndex(times.iloc[rows]).tz_localize(None)
    weekday = at.day_of_week
    parts = {
        **{part: getattr(at, part) for part in ("year", "quarter", "month", "day", "hour", "minute")},
        **{"week": at.isocalendar().week, "doy": at.day_of_year, "weekday": weekday, "weekend": weekday >= 5},
        **{"date": at.year * 10_000 + at.month * 100 + at.day, "epoch": at.as_unit("s").to_numpy().view("int64")},
    }
    calendar = np.array([np.asarray(part, float) for part in parts.values()])
    varies = np.array([len(np.unique(part)) >= 4 for part in calendar])
    found = []
    for name, values in columns.items():
        if not float(values[0]).is_integer():
            continue
        shifts, part = values[rows] - calendar, part_named(name)
        if part in parts:
            own = shifts[list(parts).index(part)] % _CYCLES.get(part, np.inf)
            # Programs number the weeks in different ways, and disagree around the new year.
            is_week = part == "week" and (np.abs(shifts[list(parts).index(part)]) <= 1).mean() > 0.9
            is_repeat = is_week or (np.ptp(own) == 0 and (part in _CYCLES or own[0] == 0) and values.max() < 3000)
        else:
            is_repeat = raw.is_file and bool((~shifts.any(axis=1) & varies).any()) and len(rows) > 31
        if is_repeat:
            found.append(name)
    return found


def without_infinities(raw: RawTable, columns: Columns) -> Columns:
    """The columns with their infinite values missing."""
    names = [name for name, values in columns.items() if np.isinf(values).any()]
    if names:
        first = raw.where(np.isinf(columns[names[0]]).argmax())
        log.warning(f"Infinite values in {quoted(names)} are read as missing; the first is on {first}.")
    return columns | {name: np.where(np.isinf(columns[name]), np.nan, columns[name]) for name in names}
