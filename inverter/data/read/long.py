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


def find_id_columns(
    raw: RawTable, times: pd.Series, numeric: dict[str, np.ndarray], text: list[str], kept: list[str]
) -> list[str]:
    """The columns that name each row's series, but for those that are `kept`; none if the table is wide."""
    labels = _repeating_labels(raw.frame, [name for name in text + _numeric_ids(numeric) if name not in kept])
    named = [name for name in labels if _is_named_as_id(name, is_text=name in text)]
    found = _ids_that_explain_repeats(times, labels, named) or _id_without_repeats(times, labels, named, numeric)
    return [name for name in raw.frame.columns if name in found]


def _numeric_ids(numeric: dict[str, np.ndarray]) -> list[str]:
    """Columns of whole numbers under a name such as `store` or `item id`."""
    if len(numeric) <= 1:  # the only numbers are the values
        return []
    named = [name for name in numeric if is_named(name, _ID_NAME) or is_named(name, _SERIES_NAME)]
    return [name for name in named if (numeric[name] % 1 == 0).all()]


def _repeating_labels(frame: pd.DataFrame, names: list[str]) -> dict[str, np.ndarray]:
    """Each row's label as a number, for the columns with at least two rows to a label."""
    labels = {}
    for name in names:
        codes, distinct = pd.factorize(as_text(frame[name]))
        if 2 * len(distinct) <= len(frame):
            labels[name] = codes
    return labels


def _is_named_as_id(name: str, is_text: bool) -> bool:
    """Numbers under `sensor` may be what it measured, so such a name counts only above text."""
    return is_named(name, _ID_NAME) or (is_text and is_named(name, _SERIES_NAME))


def _ids_that_explain_repeats(times: pd.Series, labels: dict[str, np.ndarray], named: list[str]) -> list[str]:
    """The columns that together tell apart most rows that share a time. Those named as ids are tried first."""
    keys = pd.DataFrame({0: pd.factorize(times)[0]})
    all_repeats = int(keys.duplicated().sum())
    repeats = all_repeats
    others = [name for name in labels if name not in named]
    ids = []
    for name in named + others:
        if repeats <= 0.05 * len(times):  # so few are slips, or the hour that daylight saving repeats
            break
        repeats_left = int(keys.assign(label=labels[name]).duplicated().sum())
        # The first of several ids, such as the store in a grid of stores and items, leaves most repeats.
        splits_times = len(times) - repeats_left >= 1.5 * (len(times) - repeats)
        if repeats_left < 0.9 * repeats or splits_times:
            keys[name] = labels[name]
            repeats = repeats_left
            ids.append(name)
    if repeats > 0.25 * all_repeats:
        return []
    for name in list(ids):  # a label that only describes its row splits times too, until the true ids are there
        if name not in named and keys.drop(columns=name).duplicated().sum() <= repeats + 0.01 * len(times):
            keys = keys.drop(columns=name)
            ids.remove(name)
    return ids


def _id_without_repeats(
    times: pd.Series, labels: dict[str, np.ndarray], named: list[str], numeric: dict[str, np.ndarray]
) -> list[str]:
    """Without repeated times, a table is long only by an id's name: one series, or sensors taking turns."""
    for name in named:
        in_time_order = labels[name][times.argsort().to_numpy()]
        turns = np.count_nonzero(np.diff(in_time_order))
        value_columns = numeric.keys() - {name}
        is_one_series = turns == 0 and len(value_columns) == 1
        changes_often = turns > max(len(times) / 4, 2 * labels[name].max())
        takes_turns = changes_often and _each_is_regular(times, labels[name])
        if name_key(name) == "unique id" or is_one_series or takes_turns:
            return [name]
    return []


def _each_is_regular(times: pd.Series, labels: np.ndarray) -> bool:
    """A sensor reports at its own beat. A label that merely describes the row does not."""
    rows = pd.DataFrame({"time": times.array, "label": labels}).sort_values("time")
    gaps = rows.groupby("label")["time"].diff()
    usual_gaps = gaps.groupby(rows["label"]).transform("median")
    is_on_beat = (gaps / usual_gaps).dropna().between(0.8, 1.25)
    return bool(is_on_beat.mean() >= 0.7)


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
    for label in labels.value_counts().index:  # commonest first
        spellings[name_key(label).rstrip(".")].append(label)
    usual = {label: alike[0] for alike in spellings.values() for label in alike}
    others = [label for label in usual if usual[label] != label]
    if not others:
        return labels
    rows = pd.DataFrame({"time": times, "label": labels, "usual": labels.map(usual)}).drop_duplicates()
    clashing = set(rows["usual"][rows.duplicated(["time", "usual"])])
    respelled = [label for label in others if usual[label] not in clashing]
    if respelled:
        log.warning(f"The series {quoted(respelled)} are read as {quoted([usual[label] for label in respelled])}.")
    return labels.mask(labels.isin(respelled), labels.map(usual))
