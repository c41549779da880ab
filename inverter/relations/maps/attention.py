"""Attention maps averaged over windows, a few rows at a time."""

from collections.abc import Iterator
from datetime import datetime
from numbers import Integral

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from inverter.data import Table
from inverter.data.windows import Windows
from inverter.errors import InverterError, option
from inverter.forecast.column_model import ColumnModel
from inverter.model.network import evaluating

ROWS_AT_ONCE = 256
MOST_WINDOWS = 512
FEWEST_WINDOWS = 4
TOKENS = 2**15
# Measuring influence takes one backward pass for each variate.
INFLUENCE_TOKENS = 2**18
MOST_INFLUENCE_VARIATES = 1024


def choose_origins(network: ColumnModel, windows: Windows, at: object) -> Tensor:
    """The window that ends at `at` or, without one, a fixed random sample of the windows that hold values."""
    variates, lookback = windows.variates, windows.model_lookback
    if windows.rows < lookback:
        raise InverterError(
            f"A map needs the {lookback} rows that the model looks back, and the data has {windows.rows}."
        )
    tokens = network.count_tokens(windows)
    count = max(TOKENS // tokens, FEWEST_WINDOWS)
    if network.model.map_kind == "influence":
        if variates > MOST_INFLUENCE_VARIATES:
            raise InverterError(
                f"{network.model.attention_name} returns no attention weights, and measuring its influence is limited "
                f"to {MOST_INFLUENCE_VARIATES} variates. The data has {variates}: pass fewer columns."
            )
        count = max(INFLUENCE_TOKENS // tokens**2, 1)

    has_values = ~np.isnan(windows.table.values).all(axis=1)
    filled = np.concatenate([[0], np.cumsum(has_values)])  # the count of such rows before each row
    origins = lookback + np.flatnonzero(filled[lookback:] > filled[:-lookback])
    if at is not None:
        origins = origins[origins == _row_at(windows.table, at, lookback) + 1]
    if not len(origins):
        raise InverterError(f"The {lookback} rows up to {at} hold no values. Choose another time.")
    # Evenly spaced windows could all fall on one phase of a cycle.
    sample = np.random.default_rng(0).permutation(origins)[: min(count, MOST_WINDOWS)]
    return torch.tensor(np.sort(sample))


def mean_map_rows(network: ColumnModel, windows: Windows, origins: Tensor, block: int | None) -> Iterator[Tensor]:
    """(rows, variates) pieces of the mean map, top to bottom, in the order of `windows.names`."""
    depth = network.model.architecture.depth
    # Earlier blocks can sort variates by what they look like, where the last one seeks what helps its forecast.
    block = -1 if block is None else block
    is_whole = isinstance(block, Integral) and not isinstance(block, bool)
    if not is_whole or not -depth <= block < depth:
        raise InverterError(f"{option('block')} must be from 0 to {depth - 1}, or -1 for the last, got {block!r}.")
    with evaluating(network):
        maps = [network.map_rows(batch, ROWS_AT_ONCE) for batch in network.batches(windows.shortened(), origins)]
    rows_left = windows.variates
    while rows_left:
        with evaluating(network):  # left before each yield, so that the caller keeps its gradient mode
            total = torch.as_tensor(sum(next(rows)[:, block].float().sum(dim=0) for rows in maps))
        rows_left -= len(total)
        yield total.cpu() / len(origins)


def _row_at(table: Table, at: object, lookback: int) -> int:
    """The last row that is not after `at`."""
    index = table.index(0, len(table.values))
    kind = "a row number" if table.times is None else "an ISO 8601 time"
    rule = f"{option('at')} must be {kind} from {index[lookback - 1]} to {index[-1]}"
    try:
        moment = int(str(at)) if table.times is None else _timestamp(at, table)
    except (ValueError, TypeError) as error:
        raise InverterError(f"{rule}, got {at!r}.") from error
    if not index[lookback - 1] <= moment <= index[-1]:
        raise InverterError(f"{rule}, since the model looks back {lookback} rows, got {at!r}.")
    return int((index <= moment).sum()) - 1


def _timestamp(at: object, table: Table) -> pd.Timestamp:
    moment = pd.Timestamp(datetime.fromisoformat(str(at)))  # ISO only, since 03/04 could be either way round
    zone = pd.DatetimeIndex(table.as_read.index(0, 1)).tz
    if moment.tz is None or zone is None:
        moment = moment.tz_localize(zone, ambiguous=True, nonexistent="shift_forward")
    if table.source is not None and table.source.zone is not None:  # the rows are on that zone's clock
        return moment.tz_convert(table.source.zone).tz_localize(None)
    return moment
