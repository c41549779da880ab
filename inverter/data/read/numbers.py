"""Typing whole columns as numbers, however they are written."""

import re
from collections.abc import Sequence
from contextlib import suppress
from numbers import Real

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from inverter.data.read.options import Reading
from inverter.data.read.raw import RawTable, as_text
from inverter.data.read.spellings import MISSING
from inverter.errors import InverterError

_NULL = pa.scalar(None, pa.large_string())
_TRUTH = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
_OTHER_MARK = {".": ",", ",": "."}
_EITHER_WAY = r"^-?[1-9]\d{0,2}[.,]\d{3}$"
_WRITTEN_WITH = {
    mark: rf"^-?((\d+|[1-9]\d{{0,2}}([{other}]\d{{2,3}})*[{other}]\d{{3}})([{mark}]\d*)?|[{mark}]\d+)(e[-+]?\d+)?$"
    "|^-?inf(inity)?$"
    for mark, other in _OTHER_MARK.items()
}
_TIDYING = (
    (r"^\+|\s*[$€£¥₩%]\s*", ""),
    ("^[\u2212\u2013]", "-"),
    (r"^\((.*)\)$", r"-\1"),
    (r"^(.*\d)-$", r"-\1"),
    (r"(\d)[ '\x{2019}](\d{3})", r"\1\2"),
    (r"(\d)[ '\x{2019}](\d{3})", r"\1\2"),  # again, as matches cannot overlap
)


class NumberReader:
    """Reads the columns of one raw, which share their missing codes and, unless one shows otherwise, their mark."""

    def __init__(self, raw: RawTable, names: Sequence[str], reading: Reading) -> None:
        self.raw = raw
        self.missing_words = pa.array(MISSING | {code.strip().lower() for code in reading.missing}, pa.large_string())
        codes = pd.to_numeric(pd.Series([code.replace(",", ".") for code in reading.missing]), errors="coerce")
        with np.errstate(over="ignore"):
            self.missing_numbers = np.concatenate([codes.to_numpy(float), codes.to_numpy(np.float32)])
        self.is_forced = reading.decimal is not None
        columns = (raw.frame[name] for name in names)
        marks = (_mark_shown(_tidy(self._text(column))) for column in columns if _is_text(column))
        self.mark: str | None = reading.decimal or next((mark for mark in marks if mark), None)

    def read(self, name: str) -> np.ndarray | None:
        """The column as floats, or None if it is not numeric."""
        column = self.raw.frame[name]
        if column.dtype.kind in "biuf":
            values = column.to_numpy(float, na_value=np.nan)
        elif column.dtype.kind == "c":
            raise InverterError(f"Column {name!r} holds complex numbers. Give its real and imaginary parts separately.")
        elif not _is_text(column) or (parsed := self._parse(name, column)) is None:
            return None
        else:
            values = parsed
        return np.where(np.isin(values, self.missing_numbers), np.nan, values) if len(self.missing_numbers) else values

    def _text(self, column: pd.Series) -> pa.Array:
        """Lower-case text; null where the cell is missing or is a number already."""
        if column.dtype == object:
            column = as_text(column.mask(column.map(_is_number)))
        text = pa.array(column.astype("string[pyarrow]")).cast(pa.large_string())
        text = pc.ascii_lower(pc.utf8_trim_whitespace(text))
        return pc.if_else(pc.is_in(text, self.missing_words), _NULL, text)

    def _parse(self, name: str, column: pd.Series) -> np.ndarray | None:
        text = self._text(column)
        ready = (
            column.where(column.map(_is_number)).to_numpy(float, na_value=np.nan) if column.dtype == object else None
        )
        values = None
        with suppress(pa.ArrowInvalid):  # the quick way, for plain numbers
            values = _floats(text if self.mark == "." else text.cast(pa.int64()))
        if values is None:
            values = self._parse_untidy(name, _without_unit(_tidy(text)))
        if ready is not None:
            values = np.where(np.isnan(ready), values, ready)
        strays = np.isnan(values) & np.asarray(text.is_valid())
        if not strays.any():
            return values
        words, numbers = text.filter(pa.array(strays)), values[~np.isnan(values)]
        distinct_words = pc.unique(words).to_pylist()
        if set(distinct_words) <= set(_TRUTH) and np.isin(numbers, (0, 1)).all():
            return np.where(strays, text.to_pandas().map(_TRUTH).to_numpy(float), values)
        if len(numbers) < len(words) and len(np.unique(numbers)) <= len(distinct_words):
            return None
        cell = as_text(column).iloc[strays.argmax()][:60]
        more = f" ({len(words) - 1:,} more cells are not numbers either)" if len(words) > 1 else ""
        raise InverterError(
            f"Column {name!r} is numeric, but {self.raw.where(strays.argmax())} holds {cell!r}{more}. "
            f"Correct it, or read it as missing with --missing={cell!r}."
        )

    def _parse_untidy(self, name: str, text: pa.Array) -> np.ndarray:
        mark = self.mark if self.is_forced else _mark_shown(text) or self.mark
        if mark is None:
            self._refuse_if_ambiguous(name, text)
            mark = "."
        numbers = pc.if_else(pc.match_substring_regex(text, _WRITTEN_WITH[mark]), text, _NULL)
        return _floats(pc.replace_substring(pc.replace_substring(numbers, _OTHER_MARK[mark], ""), mark, "."))

    def _refuse_if_ambiguous(self, name: str, text: pa.Array) -> None:
        """Between commas 1,234 is a thousand, and 1.234 is a fraction except between semicolons."""
        if self.raw.separator == ",":
            return
        doubtful = _EITHER_WAY if self.raw.separator == ";" else _EITHER_WAY.replace("[.,]", ",")
        position = pc.index(pc.match_substring_regex(text, doubtful), True).as_py()
        if position >= 0:
            raise InverterError(
                f"Column {name!r} holds {text[position].as_py()!r} on {self.raw.where(position)}, which could "
                "be a fraction or a number of thousands. Give the decimal mark: --decimal . or --decimal ,"
            )


def _is_text(column: pd.Series) -> bool:
    return column.dtype.kind in "OU" and not isinstance(column.dtype, pd.PeriodDtype)


def _is_number(cell: object) -> bool:
    return isinstance(cell, Real)


def _floats(text: pa.Array) -> np.ndarray:
    return np.asarray(text.cast(pa.float64(), safe=False))


def _tidy(text: pa.Array) -> pa.Array:
    """Without currency signs and spaces between thousands, and with a plain leading minus."""
    if not pc.any(pc.match_substring_regex(text, r"[^-\d.,]|.-")).as_py():
        return text
    text = pc.utf8_normalize(text, "NFKC")
    for pattern, replacement in _TIDYING:
        text = pc.replace_substring_regex(text, pattern, replacement)
    return text


def _without_unit(text: pa.Array) -> pa.Array:
    """Without a unit that every cell ends in, as in `12 kW`."""
    cells = text.drop_null()
    unit = re.fullmatch(r"[-\d.,]+( ?[^-\d.,][^\d]{0,8}\d?)", cells[0].as_py()) if len(cells) else None
    if unit is None or re.fullmatch(r"e[-+]?\d", unit[1]) or not pc.all(pc.ends_with(cells, unit[1])).as_py():
        return text
    return pc.utf8_slice_codeunits(text, 0, -len(unit[1]))


def _mark_shown(text: pa.Array) -> str | None:
    """The decimal mark under which more cells are numbers, if there is one."""
    if not pc.any(pc.match_substring_regex(text, "[.,]")).as_py():
        return None
    points, commas = (pc.sum(pc.match_substring_regex(text, _WRITTEN_WITH[mark])).as_py() for mark in ".,")
    if points == commas:
        clear = pc.and_not(pc.match_substring_regex(text, r"^-?\d*\.\d+$"), pc.match_substring_regex(text, _EITHER_WAY))
        return "." if pc.any(clear).as_py() else None
    mark = "." if points > commas else ","
    # A stray cell or two must not turn a column of 1.234 into thousands, or one of 1,234 into fractions.
    doubtful, sure = (
        pc.sum(pc.match_substring_regex(text, pattern)).as_py()
        for pattern in (_EITHER_WAY if mark == "," else _EITHER_WAY.replace("[.,]", ","), r"\..*,|,.*\.")
    )
    margin = abs(points - commas)
    return None if not sure and doubtful >= (3 if margin == 1 else 20 * margin) else mark
