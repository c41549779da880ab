"""Reading a later table as the training table was read."""

import os
from dataclasses import replace

import pandas as pd

from inverter.data.read import Reading, read_table
from inverter.data.table import Table


def read_like(trained: Reading, data: object, given: Reading) -> Table:
    """The overrides that are `given` go before those of the training table."""
    if not trained.ignores_time and not _may_have_time_column(data):
        trained = replace(trained, time=None)
    return read_table(data, carry_over(trained, given))


def carry_over(trained: Reading, given: Reading) -> Reading:
    """What the columns mean carries over from training. How a file is spelt doesn't."""
    return replace(
        given,
        time=given.time or trained.time,
        date_order=given.date_order or trained.date_order,
        keep=tuple(dict.fromkeys([*trained.keep, *given.keep])),
        outliers=given.outliers or trained.outliers,
        missing=tuple(dict.fromkeys([*given.missing, *trained.missing])),
    )


def _may_have_time_column(data: object) -> bool:
    if isinstance(data, pd.DataFrame):
        return not isinstance(data.index, pd.DatetimeIndex | pd.PeriodIndex)
    return isinstance(data, str | os.PathLike)
