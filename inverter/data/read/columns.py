"""Which columns are data, and which values in them are not measurements."""

import logging
import re

import numpy as np

from inverter.data.names import quoted
from inverter.data.read.numbers import NumberReader
from inverter.data.read.options import Reading
from inverter.data.read.raw import RawTable
from inverter.data.read.spellings import is_named
from inverter.errors import InverterError, option

log = logging.getLogger("inverter")

_ROW_NUMBER_NAME = re.compile(r"no\.?|nr\.?|#|id|idx|index|row|row (id|no|number)|record|step|unnamed: \d+|番号|번호")
# What loggers write for no value: nines, a negative whole number, the largest 16-bit numbers, or 1e+20 and more.
_CODE = re.compile(r"-?99+(\.9+)?|-\d+|32767|65535|-?[\d.]+e\+[23]\d")


def type_columns(
    raw: RawTable, time_columns: list[str], kept: list[str], reading: Reading
) -> tuple[dict[str, np.ndarray], list[str]]:
    """The numeric columns, without the time and row numbers, and the names of the text columns."""
    names = [name for name in raw.frame.columns if name not in time_columns]
    reader = NumberReader(raw, names, reading)
    if reader.mark == ",":
        raw.notes.append("decimal commas")
    numeric, text = {}, []
    for name in names:
        values = reader.read(name, is_kept=name in kept)
        if values is None:
            text.append(name)
        else:
            numeric[name] = values
    for name in list(numeric):
        if name not in kept and len(numeric) > 1 and _is_row_number(raw, name, numeric[name]):
            log.warning(
                f"Column {name!r} numbers the rows and is left out. Forecast it with {option('Reading.keep', name)}."
            )
            del numeric[name]
    return numeric, text


def _is_row_number(raw: RawTable, name: str, values: np.ndarray) -> bool:
    """Whether the column counts rows: under a name that says so, or as a first column that counts from 0 or 1."""
    is_first = name == raw.frame.columns[0]
    is_unnamed = name in raw.unnamed
    if is_unnamed and not raw.is_file:  # an array has no index among its columns
        return False
    is_only_unnamed = raw.unnamed == {name}
    if is_named(name, _ROW_NUMBER_NAME) or (is_first and is_only_unnamed):
        is_saved_index = is_unnamed or name.lower().startswith("unnamed")
        return _mostly_counts(values, is_saved_index)
    return is_first and _counts_from_start(values)


def _mostly_counts(values: np.ndarray, is_saved_index: bool) -> bool:
    """Whether the values go up by one. The index of a filtered frame may skip any number, but repeats none."""
    counts = _sorted_whole_numbers(values)
    if len(counts) < 3:
        return False
    gaps = np.diff(counts)
    return bool((gaps == 1).mean() >= 0.8 or (is_saved_index and (gaps > 0).all()))


def _counts_from_start(values: np.ndarray) -> bool:
    counts = _sorted_whole_numbers(values)
    return bool(len(counts) >= 10 and counts[0] in (0, 1) and (np.diff(counts) == 1).all())


def _sorted_whole_numbers(values: np.ndarray) -> np.ndarray:
    """The observed values in order; none unless they are all whole."""
    observed = values[~np.isnan(values)]
    are_whole = np.isfinite(observed).all() and (observed % 1 == 0).all()
    return np.sort(observed) if are_whole else np.empty(0)


def require_numbers(raw: RawTable, columns: dict[str, np.ndarray]) -> None:
    """Refuse a table without one value, which most often means that it was split wrongly."""
    if all(np.isnan(values).all() for values in columns.values()):
        raise InverterError(
            f"No column holds numbers to forecast; the table was read as {', '.join(raw.notes)}, with the columns "
            f"{quoted(list(raw.frame.columns))}. Check the data, or give {option('Reading.separator')}, "
            f"{option('Reading.decimal')} or {option('Reading.header')}."
        )


def without_infinities(raw: RawTable, columns: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The columns with their infinite values missing."""
    names = [name for name, values in columns.items() if np.isinf(values).any()]
    if names:
        first = raw.where(np.isinf(columns[names[0]]).argmax())
        log.warning(f"Infinite values in {quoted(names)} are read as missing; the first is on {first}.")
    return columns | {name: np.where(np.isinf(columns[name]), np.nan, columns[name]) for name in names}


def report_codes(columns: dict[str, np.ndarray]) -> None:
    """Name values such as -9999 that repeat far outside their column."""
    codes = {code for values in columns.values() for code in _suspect_codes(values)}
    for code in sorted(codes)[:5]:
        counts = {name: int((values == code).sum()) for name, values in columns.items()}
        names = [name for name, count in counts.items() if count]
        written = f"{code:.10g}"
        log.warning(
            f"The value {written} fills {sum(counts.values()):,} cells of {quoted(names)}, far from the other "
            f"values. If it means missing, drop it with {option('Reading.missing', written)}"
        )


def _suspect_codes(values: np.ndarray) -> list[float]:
    observed = values[~np.isnan(values)]
    if not len(observed):
        return []
    extremes = {observed.min(), observed.max()}
    return [float(extreme) for extreme in extremes if _is_code(extreme, observed)]


def _is_code(extreme: float, values: np.ndarray) -> bool:
    """Whether a column's least or greatest value looks like a code, repeats, and lies far from the rest."""
    if not _CODE.fullmatch(f"{extreme:.7g}"):
        return False
    rest = values[values != extreme]
    occurrences = len(values) - len(rest)
    if occurrences < 2 or len(np.unique(rest)) < 3:
        return False
    is_far = np.abs(rest - extreme).min() > 3 * rest.std()
    # A skewed column such as a concentration is wide, but never negative.
    is_only_negative = extreme <= -99 and rest.min() >= 0
    return bool(is_far or is_only_negative)
