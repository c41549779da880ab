"""Any input to a Table."""

import os

import numpy as np
import pandas as pd

from inverter.data.reading import Reading
from inverter.data.table import Table


def read_table(data: object, reading: Reading | None = None) -> Table:
    """Read a path, frame, series or array."""
    if isinstance(data, Table):
        return data
    if isinstance(data, str | os.PathLike):
        frame = pd.read_csv(data)
    else:
        frame = pd.DataFrame(data if isinstance(data, pd.DataFrame | pd.Series) else np.asarray(data))
    if isinstance(frame.index, pd.DatetimeIndex):
        frame = frame.rename_axis(frame.index.name or "time").reset_index()
    numbers = frame.select_dtypes("number")
    values, names = numbers.to_numpy(float, copy=True), tuple(map(str, numbers.columns))
    if frame.columns[0] in numbers.columns or (reading and reading.time == "none"):
        return Table(values, names)
    times = pd.DatetimeIndex(frame.iloc[:, 0])
    return Table(values, names, times, pd.infer_freq(times), str(frame.columns[0]))
