"""Frames, series and arrays as a RawTable."""

from typing import Any

import numpy as np
import pandas as pd

from inverter.data.names import unique_names
from inverter.data.read.limits import require_size
from inverter.data.read.raw import RawTable
from inverter.data.read.spellings import Kind, kind_of
from inverter.errors import InverterError


def read_frame(frame: pd.DataFrame, note: str) -> RawTable:
    """The frame's columns, after those levels of its index that say more than a row number."""
    require_size(*frame.shape)
    levels = [frame.index.get_level_values(level) for level in range(frame.index.nlevels)]
    levels = [level for level in levels if len(level) and _is_informative(level, frame)]
    names = [level.name or ("time" if _holds_times(level) else "id") for level in levels]
    levels = [level.total_seconds() if isinstance(level, pd.TimedeltaIndex) else level for level in levels]
    parts: list[pd.Series | pd.DataFrame] = [*(pd.Series(level) for level in levels), frame.reset_index(drop=True)]
    cells = pd.concat(parts, axis=1).set_axis(unique_names([*names, *frame.columns]), axis=1)
    unnamed: list[str] = list(cells.columns[len(levels) :]) if isinstance(frame.columns, pd.RangeIndex) else []
    return RawTable(cells, [note], unnamed=frozenset(unnamed))


def read_array(data: Any) -> RawTable:
    wanted = "Give a path, a DataFrame, or an array of rows by variates"
    try:
        array = data if isinstance(data, np.ma.MaskedArray) else np.asarray(data)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InverterError(f"Cannot read this {type(data).__name__} ({error}). {wanted}.") from None
    if array.ndim not in (1, 2):
        raise InverterError(f"{wanted}; got a {type(data).__name__} of shape {array.shape}.")
    return read_frame(pd.DataFrame(array), "an array")


def _holds_times(level: pd.Index) -> bool:
    return level.dtype.kind in "mM" or isinstance(level, pd.PeriodIndex) or kind_of(str(level[0])) is Kind.DATE


def _is_informative(level: pd.Index, frame: pd.DataFrame) -> bool:
    if level.name is not None:
        return level.name not in frame.columns  # set_index(drop=False) leaves a copy
    return frame.index.nlevels > 1 or _holds_times(level)
