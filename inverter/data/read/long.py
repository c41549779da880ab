"""Long tables, in which the ids are whatever columns make (time, ids) unique."""

from collections import defaultdict

import numpy as np
import pandas as pd

from inverter.data.names import name_key, quoted, unique_names
from inverter.data.read.parts import PARTS_OF_YEAR, part_named, slots_in_a_day, time_numbers
from inverter.data.read.raw import Columns, RawTable, as_text
from inverter.data.read.spellings import ID_NAME, SLOT_NAME, is_named
from inverter.data.steps import find_step
from inverter.errors import InverterError, flag, log

_SLIPS = 0.02  # of the times; so few repeat by mistake, or in the hour that daylight saving repeats


def find_series(raw: RawTable, ticks: np.ndarray, numeric: Columns, text: list[str]) -> tuple[np.ndarray, pd.DataFrame]:
    """Each row's series, and the series' ids by name; none if the table is wide. `ticks` are the times."""
    if not raw.reading.id:
        free = {name: numeric[name] for name in numeric if name not in raw.protected and name != raw.value_column}
        value_count = len(numeric) + (raw.reading.aggregate == "count")
        raw.ids = _find_ids(raw, ticks, free, [name for name in text if name not in raw.kept], value_count)
    if raw.doubtful_ids and raw.reading.aggregate:
        raise InverterError(f"Rows would be merged across series.{id_advice(raw)}")
    if not raw.ids:
        return np.zeros(len(ticks), np.int64), pd.DataFrame()
    ids = raw.frame[raw.ids].apply(as_text)
    columns = [_with_one_spelling(ids[name], ids.drop(columns=name), ticks) for name in raw.ids]
    is_blank = np.logical_and.reduce([(column == "").to_numpy(bool) for column in columns])
    if is_blank.any():
        where = raw.where(is_blank.argmax())
        raise InverterError(f"In {quoted(raw.ids)}, {where} names no series. Fill it in, or delete it.")
    series = pd.factorize(_key(*(pd.factorize(column)[0] for column in columns)))[0]
    first_rows = np.unique(series, return_index=True)[1]
    raw.notes.append(f"{len(first_rows):,} series in long format by {quoted(raw.ids)}")
    spelt = {name: column.iloc[first_rows] for name, column in zip(raw.ids, columns, strict=True)}
    own = {name: _typed(raw.frame[name].iloc[first_rows], spelt[name], raw.is_file).array for name in raw.ids}
    return series, pd.DataFrame(own, unique_names(zip(*spelt.values(), strict=True)))


def _typed(cells: pd.Series, spelt: pd.Series, is_file: bool) -> pd.Series:
    """Ids as a frame has them, or as pandas reads them from a file, except that 007 stays text."""
    if is_file:
        return spelt.astype(np.int64) if spelt.str.fullmatch(r"0|-?[1-9]\d{0,17}").all() else spelt.astype(str)
    return cells if as_text(cells).equals(spelt) else spelt


def refuse_undated_series(raw: RawTable, text: list[str]) -> None:
    for name in () if raw.reading.id or raw.reading.ignores_time else text:
        if is_named(name, ID_NAME) and name not in raw.kept and 1 < raw.frame[name].nunique() <= len(raw.frame) / 2:
            raise InverterError(
                f"{name!r} seems to name series, and no column to tell the time. Name that with {flag('time')}, "
                f"take each series' rows as they come with {flag('id', name)}, or give {flag('drop', name)}."
            )


def _find_ids(raw: RawTable, ticks: np.ndarray, numeric: Columns, text: list[str], value_count: int) -> list[str]:
    """Columns that might name series, but don't settle it, are noted in `raw` as doubtful."""
    times = pd.factorize(ticks)[0]
    most_rows = np.bincount(times).max()
    labels = {name: pd.factorize(as_text(raw.frame[name]))[0] for name in text}
    for name, values in numeric.items() if value_count > 1 else ():  # otherwise the only numbers are the values
        has_id_name = is_named(name, ID_NAME) and (values % 1 == 0).all()
        if has_id_name or (most_rows > 1 and len(pd.unique(values[:5000])) <= 2 * most_rows):
            labels[name] = pd.factorize(raw.frame[name], use_na_sentinel=False)[0]
    labels = {name: labels[name] for name in raw.frame if name in labels and 2 * labels[name].max() + 2 <= len(times)}
    if always := [name for name in labels if name_key(name) == "unique id"]:
        labels = {name: labels[name] for name in (always if _is_unique(times, labels[always[0]]) else labels)}
    sure = {name: codes for name, codes in labels.items() if name in text or is_named(name, ID_NAME)}
    named = [name for name in sure if is_named(name, ID_NAME)]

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
    columns, first = list(raw.frame.columns), raw.frame[raw.time_columns[0]]
    follows_year = first.dtype.kind != "M" and time_numbers(first).between(1900, 2099).all()
    for name in ids:
        numbers = time_numbers(raw.frame[name] if name in numeric or follows_year else first[:0])
        counts_time = slots_in_a_day(numbers) or (follows_year and numbers.max() in (*PARTS_OF_YEAR, 28, 29, 30, 31))
        has_time_name = part_named(name) or (name in numeric and is_named(name, SLOT_NAME))
        if has_time_name or (counts_time and not is_named(name, ID_NAME)):
            places = [columns.index(each) for each in (*raw.time_columns, name)]
            time = columns[min(places) : max(places) + 1] if follows_year else [*raw.time_columns, name]
            raise InverterError(
                f"{name!r} tells rows with the same date apart, and could be a part of the time or name series. "
                f"List it after the date in {flag('time', ','.join(time))}, or give {flag('id', ','.join(ids))}."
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
    named = [name for name in labels if is_named(name, ID_NAME)]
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


def _with_one_spelling(labels: pd.Series, other_ids: pd.DataFrame, ticks: np.ndarray) -> pd.Series:
    """`North` and `north` are one series, unless both report at the same time, under the same other ids."""
    spellings = defaultdict(list)
    for label in labels.value_counts().index:  # commonest first
        spellings[name_key(label).rstrip(".")].append(label)
    usual = {label: alike[0] for alike in spellings.values() for label in alike}
    others = [label for label in usual if usual[label] != label]
    if not others:
        return labels
    places = _key(ticks, *other_ids.to_numpy().T)
    rows = pd.DataFrame({"place": places, "label": labels.array, "usual": labels.map(usual).array}).drop_duplicates()
    clashing = set(rows["usual"][rows.duplicated(["place", "usual"])])
    respelled = [label for label in others if usual[label] not in clashing]
    if respelled:
        log.warning(f"The series {quoted(respelled)} are read as {quoted([usual[label] for label in respelled])}.")
    return labels.mask(labels.isin(respelled), labels.map(usual))


def id_advice(raw: RawTable) -> str:
    """A sentence for a refusal, if some columns may name series."""
    if not raw.doubtful_ids:
        return ""
    ways = f"as in {flag('id', raw.doubtful_ids[0])}, or join them all with {flag('id', 'none')}"
    return f" {quoted(raw.doubtful_ids)} may name series: say which, {ways}."
