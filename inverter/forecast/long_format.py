"""Results with a row for each series and time, under the user's own id and time columns."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from inverter.data import Table


def long_frame(table: Table, names: Sequence[str], columns: Mapping[str, pd.Index | np.ndarray]) -> pd.DataFrame:
    """The ids of the variates `names`, one a row, and then `columns`. Of those, "time" gets the table's own name."""
    ours = {key: own_times(table, values) if key in ("cutoff", "time") else values for key, values in columns.items()}
    ids = id_columns(table, names)
    time_name = table.time_name if table.counter is None else table.counter[0]
    labels = [*ids.columns, *(time_name if key == "time" else key for key in columns)]
    frame = pd.concat([ids, pd.DataFrame(ours)], axis=1)
    is_users = [True] * ids.shape[1] + [key == "time" for key in columns]
    for place in np.flatnonzero(is_users):  # an id such as `forecast` gives way
        while labels.count(labels[place]) > 1:
            labels[place] += "_"
    return frame.set_axis(labels, axis=1)


def id_columns(table: Table, names: Sequence[str]) -> pd.DataFrame:
    """A wide table's column names become `series`. If each series has several variates, `measure` says which."""
    if table.ids is None:
        return pd.DataFrame({"series": names})
    places, distinct = pd.factorize(np.asarray(names, dtype=object))
    keys = [table.key(name) for name in distinct]
    ids = table.ids.loc[[key.series for key in keys]]
    if len({key.measure for key in keys}) > 1:
        ids.insert(ids.shape[1], "measure", [key.measure for key in keys], allow_duplicates=True)
    return ids.iloc[places].reset_index(drop=True)


def own_times(table: Table, times: pd.Index | np.ndarray) -> pd.Index | np.ndarray:
    """Row numbers become the numbers of the table's own time column, if it has one without dates."""
    if table.counter is None:
        return times
    numbers = (table.counter[1] + np.asarray(times) * (table.spacing or 1)).round(9)
    return numbers if (numbers % 1).any() else numbers.astype(np.int64)


def as_long(wide: pd.DataFrame, table: Table, endings: Sequence[str]) -> pd.DataFrame:
    """A frame from `forecast_frame`, whose bounds and quantiles have these `endings`."""
    steps, count = len(wide), wide.shape[1] // (1 + len(endings))
    values = wide.to_numpy().T
    around = values[count:].reshape(count, len(endings), steps)
    columns = {"time": wide.index[np.tile(np.arange(steps), count)], "forecast": values[:count].ravel()}
    columns |= {ending.removeprefix("-"): around[:, place].ravel() for place, ending in enumerate(endings)}
    return long_frame(table, wide.columns[:count].repeat(steps).tolist(), columns)  # type: ignore[arg-type]
