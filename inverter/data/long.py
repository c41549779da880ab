"""Long tables, in which a column says which series a row belongs to."""

import re

import numpy as np
import pandas as pd

from inverter.data.source import Source, as_text
from inverter.data.spellings import is_named

_ID_NAME = re.compile(r"(.* )?id|(unique|item|series|sensor|device|station|store)id")
_SERIES_NAME = re.compile(
    r"series|sensor|variable|metric|tag|channel|device|station|site|store|shop|item|product|sku|ticker|symbol|dept"
)


def find_id_columns(source: Source, times: pd.Series, numeric: dict[str, np.ndarray], text: list[str]) -> list[str]:
    """The columns that name each row's series; none if the table is wide."""
    frame = source.frame
    whole = [
        name
        for name, values in numeric.items()
        if (is_named(name, _ID_NAME) or is_named(name, _SERIES_NAME)) and len(numeric) > 1 and (values % 1 == 0).all()
    ]
    labels = {name: pd.factorize(as_text(frame[name]))[0] for name in [*text, *whole]}
    labels = {name: codes for name, codes in labels.items() if 2 * (codes.max() + 1) <= len(frame)}
    named = [name for name in labels if is_named(name, _ID_NAME) or (name in text and is_named(name, _SERIES_NAME))]
    keys = pd.DataFrame({0: pd.factorize(times)[0]})
    repeats = all_repeats = int(keys.duplicated().sum())
    ids: list[str] = []
    for name in sorted(labels, key=lambda name: name not in named):
        left = int(keys.assign(label=labels[name]).duplicated().sum())
        if repeats > 0.05 * len(frame) and left < 0.9 * repeats:
            keys[len(keys.columns)], repeats = labels[name], left
            ids.append(name)
    if ids and repeats <= 0.25 * all_repeats:
        return sorted(ids, key=list(frame.columns).index)
    # Without repeated times, only a name shows that the table is long: sensors on their own clocks, or one series.
    is_single = len(numeric.keys() - set(named)) == 1
    return [name for name in named if labels[name].max() > 0 or is_single or name.lower() == "unique_id"][:1]


def split_series(source: Source, ids: list[str]) -> tuple[np.ndarray, list[str]]:
    """Each row's series, and the series' names in order of appearance."""
    labels = as_text(source.frame[ids[0]])
    for name in ids[1:]:
        labels = labels + " " + as_text(source.frame[name])
    codes, names = pd.factorize(labels)
    return codes, list(names)
