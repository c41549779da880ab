"""A table with time across its columns, turned into a long one."""

import re
from dataclasses import replace

import pandas as pd

from inverter.data.names import quoted, unique_names
from inverter.data.read.parts import columns_by_part, slots_in_a_day
from inverter.data.read.raw import RawTable, require_size
from inverter.data.read.spellings import Kind, kind_of, sample_cells
from inverter.data.read.stamps import vocabulary
from inverter.data.read.time_columns import find_time_columns
from inverter.errors import InverterError, flag

# The long table's time column, by how the names are written. Each pattern's group is what that column holds.
_NAMES = {
    "year": re.compile(r"(?:FY|Y|YR)? ?((?:18|19|20)\d\d)(?: ?\[.*\])?"),
    "quarter": re.compile(r"Q([1-4])"),
    "clock": re.compile(r"(\d\d?:\d\d.*)"),
    "period": re.compile(r"(?:(?:d|day|w|wk|week|m|month|p|period|h|he|hr|hour)[ _]?)?(\d{1,5})", re.IGNORECASE),
}


def with_time_down(raw: RawTable) -> RawTable:
    """The table itself, unless its names are times. Then each of its cells becomes a row."""
    is_said = raw.reading.time_across
    if is_said is False or (raw.reading.ignores_time and not is_said):
        return raw
    part, times = _times_in_names([name for name in raw.frame.columns if name not in raw.unnamed])
    if not times and is_said:
        raise InverterError(
            f"{flag('time_across', True)} needs dates, years or numbers as the column names, which are "
            f"{quoted(list(raw.frame.columns))}. If they are on another line, give {flag('header')}."
        )
    if not times:
        return raw
    labels = raw.frame.drop(columns=list(times))
    down = find_time_columns(replace(raw, frame=labels)) if labels.shape[1] else []
    down = [name for name in down if labels[name].nunique() > 1 or len(labels) == 1]
    down_parts = set(columns_by_part(labels, down))
    if not is_said and not _runs_across(raw, labels, down_parts if down else None, part, times):
        return raw

    if part == "period":
        part = "month" if down_parts == {"year"} else "period" if down else "time"
    if not labels.shape[1] and len(labels) > 1:
        labels = pd.DataFrame({"series": range(len(labels))}, labels.index)
    require_size(len(labels) * len(times), labels.shape[1] + 2)
    *_, time_name, value_name = unique_names([*labels.columns, part, "value"])
    cells = raw.frame[list(times)].rename(columns=times).melt(var_name=time_name, value_name=value_name)
    rows = labels.iloc[cells.index % len(labels)]
    frame = pd.concat([rows.reset_index(drop=True), cells], axis=1).set_axis(rows.index)
    return replace(raw, frame=frame, notes=[*raw.notes, "time across the columns"], value_column=value_name)


def _times_in_names(names: list[str]) -> tuple[str, dict[str, str]]:
    """The part of the time that half of the names or more stand for, if they do, and its value for each."""
    least = max(3, len(names) / 2)
    for part, pattern in _NAMES.items():
        if len(times := {name: found[1] for name in names if (found := pattern.fullmatch(name))}) >= least:
            return part, times
    if len(times := {name: name for name in names if kind_of(name) is Kind.DATE}) >= least:
        return "time", times
    words = [name for name in names if name.rstrip(".").isalpha()] if 6 <= len(names) <= 24 else []
    times = {name: name for name in words if isinstance(vocabulary().get(name.lower().rstrip(".")), int)}
    return ("month", times) if len(times) >= least else ("", {})


def _runs_across(raw: RawTable, labels: pd.DataFrame, down: set[str] | None, part: str, times: dict[str, str]) -> bool:
    """Whether the names are times and not, say, sensors. `down` has the parts of a time that the rows have, if any."""
    has_labels = any(kind_of(cell) is Kind.WORD for name in labels.columns[:2] for cell in sample_cells(labels[name]))
    if part == "time" or (part == "year" and (down is not None or has_labels)):
        return down is None or (part == "year" and down in ({"month"}, {"quarter"}))
    if down is not None and (part == "clock" or (part in ("month", "quarter") and down == {"year"})):
        return True
    if part == "period":
        numbers = pd.Series(list(times.values())).astype(int)
        fills_a_period = len(times) == 12 if down == {"year"} else slots_in_a_day(numbers) is not None
        is_doubtful = fills_a_period if down is not None else has_labels and labels.iloc[:, 0].is_unique
        if not (is_doubtful and raw.is_file and (numbers.diff().dropna() == 1).all()):
            return False
    elif down is not None:
        return False
    either = f"{flag('time_across', True)} or {flag('time_across', False)}"
    raise InverterError(f"The names {quoted(list(times), 3)} could be times or series. Say which with {either}.")
