"""Generated data whose structure is known."""

import numpy as np
import pandas as pd
from scipy.signal import lfilter

from inverter.errors import InverterError

PERIODS = {"a": 24, "b": 37}
NOISE = (0.1, 0.1, 0.1, 2.0, 2.0)


def two_groups(rows: int = 20_000, seed: int = 0) -> pd.DataFrame:
    """Hourly variates a1..a5 and b1..b5. A group shares one factor, which the last two members see through noise.

    >>> two_groups(48).shape
    (48, 10)

    Args:
        rows: Hours, from the start of 2024.
        seed: Another seed gives another draw with the same structure.
    """
    random = np.random.default_rng(seed)
    columns = {}
    for group, period in PERIODS.items():
        drift = _standardised(lfilter([1], [1, -0.98], random.normal(size=rows)))
        factor = _standardised(drift + np.sin(2 * np.pi * np.arange(rows) / period))
        for member, noise in enumerate(NOISE, start=1):
            columns[f"{group}{member}"] = factor + random.normal(scale=noise, size=rows)
    return pd.DataFrame(columns, index=pd.date_range("2024-01-01", periods=rows, freq="h", name="time"))


def plant_break(frame: pd.DataFrame, column: str, start: int, rows: int = 300, shift: int = 1500) -> pd.DataFrame:
    """A copy in which one column repeats its own past for a while: normal values, out of step with the others.

    >>> plant_break(pd.DataFrame({"a": range(6)}), "a", start=3, rows=2, shift=3)["a"].tolist()
    [0, 1, 2, 0, 1, 5]

    Args:
        frame: The data, which is not changed.
        column: The column to break.
        start: The first broken row, counted from 0.
        rows: How many rows are broken.
        shift: How many rows earlier their values come from, wrapping round at the top.
    """
    if shift % len(frame) == 0:
        raise InverterError(f"A shift of {shift} rows wraps round to the same rows. Choose another shift.")
    values = frame[column].to_numpy(copy=True)
    values[start : start + rows] = np.roll(values, shift)[start : start + rows]
    return frame.assign(**{column: values})


def _standardised(series: np.ndarray) -> np.ndarray:
    return (series - series.mean()) / series.std()
