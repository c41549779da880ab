"""Long tables, in which the ids are whatever columns make (time, ids) unique."""

import logging
import re
from collections import defaultdict

import numpy as np
import pandas as pd

from inverter.data.names import name_key, quoted, unique_names
from inverter.data.read.columns import Columns
from inverter.data.read.raw import RawTable, as_text
from inverter.data.read.spellings import SLOT_NAME, is_named, part_named
from inverter.data.read.time_columns import slots_in_a_day
from inverter.data.steps import find_step
from inverter.errors import InverterError, option

log = logging.getLogger("inverter")

_ID_NAME = re.compile(
    r"(.* )?(id|nbr)|(series|sensor|variable|metric|tag|channel|device|station|site|store|shop|item|product|sku|ticker"
    r"|symbol|dept|entity|meter|unique) ?(id|no|nr|number|code|key|name)?"
)
_SLIPS = 0.02  # of the times; so few repeat by mistake, or in the hour that daylight saving repeats


def find_ids(raw: RawTable, ticks: np.ndarray, numeric: Columns, text: list[str], value_count: int) -> list[str]:
    """The columns that name each row's series; none if the table is wide. `ticks` are the times as numbers.

    Columns that might name series, but don't settle it, are noted in `raw`.
    """
    times = pd.factorize(ticks)[0]
    most_rows = np.bincount(times).max()
    labels = {name: pd.factorize(as_text(raw.frame[name]))[0] for name in text}
    for name, values in numeric.items() if value_count > 1 else ():  # otherwise the only numbers are the values
        has_id_name = is_named_id(name) and (values % 1 == 0).all()
        if has_id_name or (most_rows > 1 and len(pd.unique(values[:5000])) <= 2 * most_rows):
            labels[name] = pd.factorize(raw.frame[name], use_na_sentinel=False)[0]
    labels = {name: labels[name] for name in raw.frame if name in labels and 2 * labels[name].max() + 2 <= len(times)}
    if always := [name for name in labels if name_key(name) == "unique id"]:
        labels = {name: labels[name] for name in (always if _is_unique(times, labels[always[0]]) else labels)}
    sure = {name: codes for name, codes in labels.items() if name in text or is_named_id(name)}
    named = [name for name in sure if is_named_id(name)]

    if most_rows > 1 and _is_unique(times, *labels.values()):
        ids = _fewest(times, labels, named, text)
        # Numbers under any name could be measured, and differ by chance. Then few series would be there at a time.
        series = _key(*(labels[name] for name in ids), times * 0)
        most_series = len(times) / 2 if set(ids) <= set(sure) else 2 * most_rows
        if ids and len(pd.unique(series)) <= most_series and len(set(ids) & set(numeric)) < value_count:
            return _unless_times(raw, ids, numeric)
        if ids:
            raw.doubtful_ids = ids
            return []
    elif most_rows > 1:  # rows may be there twice, as in overlapping exports
        is_first = ~raw.frame.apply(as_text).duplicated().to_numpy()
        once = {name: codes[is_first] for name, codes in sure.items()}
        if not _is_unique(times[is_first], *once.values()):
            return _ids_of_events(raw, sure, named)
        if ids := _fewest(times[is_first], once, named, text):
            return ids
    return always or _ids_without_repeats(raw, ticks, {name: sure[name] for name in sure if name in text}, value_count)


def _key(*columns: np.ndarray) -> np.ndarray:
    """One number for each combination. Two of them collide about once in 10**19."""
    return pd.util.hash_pandas_object(pd.DataFrame(dict(enumerate(columns))), index=False).to_numpy()


def _repeats(times: np.ndarray, *labels: np.ndarray) -> np.ndarray:
    return pd.Index(_key(times, *labels)).duplicated()


def _is_unique(times: np.ndarray, *labels: np.ndarray) -> bool:
    slips, count = len(pd.unique(times[_repeats(times, *labels)])), times.max() + 1
    return slips <= min(max(_SLIPS * count, 2), count / 3)


def _fewest(times: np.ndarray, labels: dict[str, np.ndarray], named: list[str], text: list[str]) -> list[str]:
    """Leave out each column that the others can do without, the least like an id first."""

    def likeness(name: str) -> tuple[bool, bool, float, int]:
        counts = np.bincount(labels[name])
        evenness = round(float(counts.mean() / counts.max()), 1)  # measured values crowd around their middle
        return name in named, name in text, evenness, -list(labels).index(name)

    ids, count = dict(labels), times.max() + 1
    repeats = _repeats(times, *ids.values())
    for name in sorted(labels, key=likeness):
        without = _repeats(times, *(codes for other, codes in ids.items() if other != name))
        settled = len(pd.unique(times[without & ~repeats]))
        if settled <= min(max(0 if name in named else _SLIPS * count, 2), count / 3):
            del ids[name]
            repeats = without
    return list(ids)


def _unless_times(raw: RawTable, ids: list[str], numeric: Columns) -> list[str]:
    """The 24 hours of a day would pass for 24 series, and so would any part of the time that wasn't understood."""
    for name in ids:
        counts_a_day = name in numeric and not is_named_id(name) and slots_in_a_day(pd.Series(numeric[name]))
        if counts_a_day or part_named(name) or (name in numeric and is_named(name, SLOT_NAME)):
            raise InverterError(
                f"{name!r} tells rows with the same date apart, and could be a part of the time or name series. "
                f"List it after the date in {option('Reading.time', ','.join([*raw.time_columns, name]))}, "
                f"or give {option('Reading.id', ','.join(ids))}."
            )
    return ids


def _ids_of_events(raw: RawTable, labels: dict[str, np.ndarray], named: list[str]) -> list[str]:
    """Among order lines or logged events nothing is unique, so only a lone column with an id's name is clear."""
    varying = [name for name, codes in labels.items() if codes.any()]
    if len(varying) == 1 and varying[0] in named:
        return varying
    raw.doubtful_ids = sorted(varying, key=lambda name: name not in named)
    return []


def _ids_without_repeats(
    raw: RawTable, ticks: np.ndarray, labels: dict[str, np.ndarray], value_count: int
) -> list[str]:
    """Sensors may take turns, each at its own beat. A label that merely describes its row has none."""
    named = [name for name in labels if is_named_id(name)]
    gaps = np.diff(np.unique(ticks))
    is_regular = len(gaps) < 2 or gaps.dtype.kind == "f" or find_step(gaps) is not None
    is_even = len(gaps) < 2 or (np.abs(gaps / np.median(gaps) - 1) < 0.25).mean() >= 0.7
    for name, codes in labels.items():
        if not codes.any() or (is_even and name not in named):
            continue
        rows = pd.DataFrame({"tick": ticks, "label": codes}).sort_values("tick")
        own_gaps = rows.groupby("label")["tick"].diff()
        on_beat = (own_gaps / own_gaps.groupby(rows["label"]).transform("median")).dropna().between(0.8, 1.25)
        turns = np.count_nonzero(np.diff(rows["label"]))
        if turns > max(len(ticks) / 4, 2 * codes.max()) and on_beat.mean() >= 0.7:
            return [name]
    if not is_regular and (ids := _ids_of_events(raw, labels, named)):
        return ids
    return [name for name in named if not labels[name].any() and value_count == 1][:1]  # one series of several


def split_series(raw: RawTable, ids: list[str], ticks: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Each row's series, and the series' names in order of appearance."""
    columns = [_with_one_spelling(as_text(raw.frame[name]), ticks) for name in ids]
    is_blank = np.logical_and.reduce([(column == "").to_numpy(bool) for column in columns])
    if is_blank.any():
        raise InverterError(
            f"In {quoted(ids)}, {raw.where(is_blank.argmax())} names no series. Fill it in, or delete it."
        )
    series = pd.factorize(_key(*(pd.factorize(column)[0] for column in columns)))[0]
    first_rows = np.unique(series, return_index=True)[1]
    return series, unique_names(zip(*(column.iloc[first_rows] for column in columns), strict=True))


def _with_one_spelling(labels: pd.Series, ticks: np.ndarray) -> pd.Series:
    """`North` and `north` are one series, unless both report at the same time."""
    spellings = defaultdict(list)
    for label in labels.value_counts().index:  # commonest first
        spellings[name_key(label).rstrip(".")].append(label)
    usual = {label: alike[0] for alike in spellings.values() for label in alike}
    others = [label for label in usual if usual[label] != label]
    if not others:
        return labels
    rows = pd.DataFrame({"time": ticks, "label": labels.array, "usual": labels.map(usual).array}).drop_duplicates()
    clashing = set(rows["usual"][rows.duplicated(["time", "usual"])])
    respelled = [label for label in others if usual[label] not in clashing]
    if respelled:
        log.warning(f"The series {quoted(respelled)} are read as {quoted([usual[label] for label in respelled])}.")
    return labels.mask(labels.isin(respelled), labels.map(usual))


def descriptions(columns: Columns, series: np.ndarray) -> list[str]:
    """The columns that only number the series once more, or that are empty in a table of several."""
    first_rows, found = np.unique(series, return_index=True)[1], []
    for name, values in columns.items():
        if len(first_rows) > 1 or is_named_id(name):
            own = values[first_rows]
            is_number = not (own % 1).any() and (is_named_id(name) or len(np.unique(own)) == len(own))
            if (is_number and np.array_equal(values, own[series])) or np.isnan(values).all():
                found.append(name)
    return found


def is_named_id(name: str) -> bool:
    return is_named(name, _ID_NAME)


def id_advice(raw: RawTable) -> str:
    """A sentence for a refusal, if some columns may name series."""
    if not raw.doubtful_ids:
        return ""
    return (
        f" {quoted(raw.doubtful_ids)} may name series: say which, as in {option('Reading.id', raw.doubtful_ids[0])}, "
        f"or join them all with {option('Reading.id', 'none')}."
    )
