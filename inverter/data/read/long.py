"""Long tables, in which a column says which series a row belongs to."""

import logging
import re
from collections import defaultdict

import numpy as np
import pandas as pd

from inverter.data.names import name_key, quoted
from inverter.data.read.raw import RawTable, as_text
from inverter.data.read.spellings import is_named
from inverter.errors import InverterError

log = logging.getLogger("inverter")

_ID_NAME = re.compile(r"(.* )?id|(unique|item|series|sensor|device|station|store)id")
_SERIES_NAME = re.compile(
    r"series|sensor|variable|metric|tag|channel|device|station|site|store|shop|item|product|sku|ticker|symbol|dept"
)


def find_id_columns(raw: RawTable, times: pd.Series, numeric: dict[str, np.ndarray], text: list[str]) -> list[str]:
    """The columns that name each row's series; none if the table is wide."""
    frame = raw.frame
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
    # Without repeated times, a table is long only by an id's name: one series, or sensors taking turns.
    for name in named:
        turns = np.count_nonzero(np.diff(labels[name][times.argsort().to_numpy()]))
        is_one_series = turns == 0 and len(numeric.keys() - {name}) == 1
        takes_turns = turns > max(len(frame) / 4, 2 * labels[name].max()) and _each_is_regular(times, labels[name])
        if name_key(name) == "unique id" or is_one_series or takes_turns:
            return [name]
    return []


def _each_is_regular(times: pd.Series, labels: np.ndarray) -> bool:
    """A sensor reports at its own beat. A label that merely describes the row does not."""
    rows = pd.DataFrame({"time": times.array, "label": labels}).sort_values("time")
    gaps = rows.groupby("label")["time"].diff()
    return bool((gaps / gaps.groupby(rows["label"]).transform("median")).dropna().between(0.8, 1.25).mean() >= 0.7)


def split_series(raw: RawTable, ids: list[str], times: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Each row's series, and the series' names in order of appearance."""
    labels = as_text(raw.frame[ids[0]])
    for name in ids[1:]:
        labels = labels + " " + as_text(raw.frame[name])
    if (labels == "").any():
        where = raw.where((labels == "").argmax())
        raise InverterError(f"In {quoted(ids)}, {where} does not name its series. Fill it in, or delete it.")
    codes, names = pd.factorize(_with_one_spelling(labels, times))
    return codes, list(names)


def _with_one_spelling(labels: pd.Series, times: pd.Series) -> pd.Series:
    """`North` and `north` are one series, unless both report at the same time."""
    spellings = defaultdict(list)
    for label in labels.value_counts().index:
        spellings[name_key(label).rstrip(".")].append(label)
    usual = {label: alike[0] for alike in spellings.values() for label in alike}
    others = [label for label in usual if usual[label] != label]
    if not others:
        return labels
    rows = pd.DataFrame({"time": times, "label": labels, "usual": labels.map(usual)}).drop_duplicates()
    clashing = set(rows["usual"][rows.duplicated(["time", "usual"])])
    if others := [label for label in others if usual[label] not in clashing]:
        log.warning(f"The series {quoted(others)} are read as {quoted([usual[label] for label in others])}.")
    return labels.mask(labels.isin(others), labels.map(usual))
