"""Which numeric columns are not data, and which values in the others are not measurements."""

import logging
import re

import numpy as np

from inverter.data.names import quoted
from inverter.data.read.raw import RawTable
from inverter.data.read.spellings import is_named

log = logging.getLogger("inverter")

_ROW_NUMBER_NAME = re.compile(r"no\.?|nr\.?|#|id|idx|index|row|row (id|no|number)|record|step|unnamed: \d+|番号|번호")
_CODE = re.compile(r"-?99+(\.9+)?|-\d+|32767|65535|-?[\d.]+e\+[23]\d")


def is_row_number(raw: RawTable, name: str, values: np.ndarray) -> bool:
    """Whether the column counts rows: under a name that says so, or as a first column that counts from 0 or 1."""
    is_first = name == raw.frame.columns[0]
    is_blank = name in raw.unnamed
    named = is_named(name, _ROW_NUMBER_NAME) or (is_first and is_blank and len(raw.unnamed) == 1)
    if not (named or is_first) or (is_blank and not raw.is_file):
        return False
    values = values[~np.isnan(values)]
    gaps = np.diff(np.sort(values))
    if len(values) < 3 or not np.isfinite(values).all() or (values % 1 != 0).any():
        return False
    if named:
        is_index = is_blank or name.lower().startswith("unnamed")
        return bool((gaps == 1).mean() >= 0.8 or (is_index and gaps.all()))
    return bool(len(values) >= 10 and values.min() in (0, 1) and (gaps == 1).all())


def drop_infinities(raw: RawTable, columns: dict[str, np.ndarray]) -> None:
    names = [name for name, values in columns.items() if np.isinf(values).any()]
    if names:
        first = raw.where(np.isinf(columns[names[0]]).argmax())
        log.warning(f"Infinite values in {quoted(names)} are read as missing; the first is on {first}.")
    for name in names:
        columns[name] = np.where(np.isinf(columns[name]), np.nan, columns[name])


def report_codes(columns: dict[str, np.ndarray]) -> None:
    """Name values such as -9999 that repeat far outside their column."""
    codes = {code for values in columns.values() for code in _suspect_codes(values)}
    for code in sorted(codes)[:5]:
        counts = {name: count for name, values in columns.items() if (count := int((values == code).sum()))}
        log.warning(
            f"The value {code:.10g} fills {sum(counts.values()):,} cells of {quoted(list(counts))}, far from the other "
            f"values. If it means missing, drop it with --missing={code:.10g}"
        )


def _suspect_codes(values: np.ndarray) -> list[float]:
    values = values[~np.isnan(values)]
    codes = []
    for code in {values.min(), values.max()} if len(values) else ():
        if not _CODE.fullmatch(f"{code:.7g}"):
            continue
        rest = values[values != code]
        if len(values) - len(rest) < 2 or len(np.unique(rest)) < 3:
            continue
        distance = np.abs(rest - code).min()
        # A skewed column such as a concentration is wide, but never negative.
        if distance > 3 * rest.std() or (code <= -99 and rest.min() >= 0):
            codes.append(float(code))
    return codes
