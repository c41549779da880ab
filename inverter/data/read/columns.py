"""Which columns are data. Others number the rows, repeat the date, describe a series or hold text."""

import re

import numpy as np
import pandas as pd

from inverter.data.labels import number_labels
from inverter.data.names import quoted
from inverter.data.read.parts import part_named
from inverter.data.read.raw import Columns, RawTable, as_text
from inverter.data.read.spellings import ID_NAME, is_named
from inverter.errors import InverterError, flag, log

_ROW_NUMBER_NAME = re.compile(r"no\.?|nr\.?|#|id|idx|index|row|row (id|no|number)|record|step|unnamed: \d+|番号|번호")
_NUMBER_NAME = re.compile(r"([a-z](ID|Id|No|Nr)|[ _](?i:id|no|nr))\.?$")  # InvoiceNo, customer_id
_CYCLES = {
    "year": 10_000,
    "quarter": 4,
    "month": 12,
    "weekday": 7,
    "hour": 24,
}  # these may be counted from another start
_SAMPLE = 500


def choose_variates(raw: RawTable, numeric: Columns, text: list[str], series: np.ndarray) -> Columns:
    """The numeric columns that say something of a series, and then the text that is kept, with its labels numbered."""
    variates = {name: numeric[name] for name in numeric if name not in raw.ids and raw.value_column in (None, name)}
    if raw.reading.aggregate == "count":
        variates = {"count": np.ones(len(raw.frame))} | {name: variates[name] for name in variates if name in raw.kept}
    if all(np.isnan(values).all() for values in variates.values()):
        raise InverterError(
            f"No column holds numbers to forecast; the table was read as {', '.join(raw.notes)}, with the columns "
            f"{quoted(list(raw.frame.columns))}. Check the data, or give {flag('separator')}, {flag('decimal')} or "
            f"{flag('header')}. If each row is an event, give {flag('aggregate', 'count')}."
        )
    if left_out := [name for name in text if name not in raw.ids and name not in raw.kept]:
        log.warning(f"Columns that are not numeric are left out: {quoted(left_out, 20)}.")
    if infinite := [name for name, values in variates.items() if np.isinf(values).any()]:
        first = raw.where(np.isinf(variates[infinite[0]]).argmax())
        log.warning(f"Infinite values in {quoted(infinite)} are read as missing; the first is on {first}.")
        variates |= {name: np.where(np.isinf(variates[name]), np.nan, variates[name]) for name in infinite}
    if raw.reading.aggregate:
        numbers = [name for name in variates if _NUMBER_NAME.search(name) and not (variates[name] % 1 > 0).any()]
        variates = leave_out(raw, variates, numbers, "being ids, which don't add up")
    variates = leave_out(raw, variates, _descriptions(variates, series), "only describing the series")
    for name in text:
        if name in raw.kept:
            variates[name], raw.labels[name] = number_labels(as_text(raw.frame[name]))
    return variates


def leave_out(raw: RawTable, columns: Columns, names: list[str], reason: str) -> Columns:
    """The columns without these, and a warning with the reason. The last column stays, whatever it looks like."""
    gone = [name for name in names if name not in raw.protected][: len(columns) - 1]
    if gone:
        log.warning(f"Left out, for {reason}: {quoted(gone, 20)}. To use one, give {flag('keep', gone[0])}.")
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
        **{"yyyymm": at.year * 100 + at.month, "yyyymmdd": at.year * 10_000 + at.month * 100 + at.day},
        "epoch": at.as_unit("s").to_numpy().view("int64"),
    }
    calendar = np.array([np.asarray(part, float) for part in parts.values()])
    varies = np.array([len(np.unique(part)) >= 4 for part in calendar])
    found = []
    for name, values in columns.items():
        if not float(values[0]).is_integer():
            continue
        shifts, part = values[rows] - calendar, part_named(name)
        if part in parts:
            own = shifts[list(parts).index(part)]
            # Programs number the weeks in different ways, and disagree around the new year.
            is_week = part == "week" and (np.abs(own) <= 1).mean() > 0.9
            is_same = np.ptp(own % _CYCLES[part]) == 0 if part in _CYCLES else not own.any()
            is_repeat = is_week or (is_same and values.max() < 3000)
        else:
            is_repeat = raw.is_file and bool((~shifts.any(axis=1) & varies).any()) and len(rows) > 31
        if is_repeat:
            found.append(name)
    return found


def _descriptions(columns: Columns, series: np.ndarray) -> list[str]:
    """Those that only number the series once more, or that are empty in a table of several."""
    first_rows, found = np.unique(series, return_index=True)[1], []
    for name, values in columns.items():
        if len(first_rows) > 1 or is_named(name, ID_NAME):
            own = values[first_rows]
            is_number = not (own % 1).any() and (is_named(name, ID_NAME) or len(np.unique(own)) == len(own))
            if (is_number and np.array_equal(values, own[series])) or np.isnan(values).all():
                found.append(name)
    return found
