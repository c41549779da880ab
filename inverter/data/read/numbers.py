"""Typing whole columns as numbers, however they are written."""

import re
from collections.abc import Sequence
from numbers import Real

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from inverter.data.read.options import Reading
from inverter.data.read.raw import TEXT_KINDS, RawTable, as_text
from inverter.data.read.spellings import MISSING
from inverter.errors import InverterError, option

_NULL = pa.scalar(None, pa.large_string())
_TRUTH = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
_OTHER_MARK = {".": ",", ",": "."}
_EITHER_WAY = r"^-?[1-9]\d{0,2}[.,]\d{3}$"  # 1.234 and 1,234 are fractions or thousands
_EITHER_WAY_WITH_COMMA = r"^-?[1-9]\d{0,2},\d{3}$"
_BOTH_MARKS = r"\..*,|,.*\."
# For each decimal mark, a number in which the other mark may group the thousands.
_WRITTEN_WITH = {
    mark: rf"^-?((\d+|[1-9]\d{{0,2}}([{other}]\d{{2,3}})*[{other}]\d{{3}})([{mark}]\d*)?|[{mark}]\d+)(e[-+]?\d+)?$"
    "|^-?inf(inity)?$"
    for mark, other in _OTHER_MARK.items()
}
_TIDYING = (
    (r"^\+|\s*[$€£¥₩%]\s*", ""),
    ("^[\u2212\u2013]", "-"),
    (r"^\((.*)\)$", r"-\1"),  # (1.5), as accountants write -1.5
    (r"^(.*\d)-$", r"-\1"),
    (r"(\d)[ '\x{2019}](\d{3})", r"\1\2"),
    (r"(\d)[ '\x{2019}](\d{3})", r"\1\2"),  # again, as matches cannot overlap
)


class NumberReader:
    """Reads the columns of one table, which share their missing codes and, unless one shows otherwise, their mark."""

    def __init__(self, raw: RawTable, names: Sequence[str], reading: Reading) -> None:
        self.raw = raw
        self.missing_words = pa.array(MISSING | {code.strip().lower() for code in reading.missing}, pa.large_string())
        self.missing_numbers = _codes_as_numbers(reading.missing)
        self.is_mark_given = reading.decimal is not None
        self.mark = reading.decimal or self._first_mark_shown(names)

    def read(self, name: str, is_kept: bool = False) -> np.ndarray | None:
        """The column as floats, or None if it is not numeric. One that is kept may be text with a 0 for no label."""
        column = self.raw.frame[name]
        if column.dtype.kind == "c":
            raise InverterError(f"Column {name!r} holds complex numbers. Give its real and imaginary parts separately.")
        values = None
        if column.dtype.kind in "biuf":
            values = column.to_numpy(float, na_value=np.nan)
        elif _is_text(column):
            values = self._parse(name, column, is_kept)
        if values is None or not len(self.missing_numbers):
            return values
        return np.where(np.isin(values, self.missing_numbers), np.nan, values)

    def _first_mark_shown(self, names: Sequence[str]) -> str | None:
        for name in names:
            column = self.raw.frame[name]
            mark = _mark_shown(_tidy(self._text(column))) if _is_text(column) else None
            if mark:
                return mark
        return None

    def _text(self, column: pd.Series) -> pa.Array:
        """Lower-case text; null where the cell is missing or is a number already."""
        if column.dtype == object:
            column = as_text(column.mask(column.map(_is_number)))
        text = pa.array(column.astype("string[pyarrow]")).cast(pa.large_string())
        text = pc.ascii_lower(pc.utf8_trim_whitespace(text))
        return pc.if_else(pc.is_in(text, self.missing_words), _NULL, text)

    def _parse(self, name: str, column: pd.Series, is_kept: bool) -> np.ndarray | None:
        text = self._text(column)
        values = self._parse_plain(text)
        if values is None:
            values = self._parse_untidy(name, _without_unit(_tidy(text)))
        if column.dtype == object:  # a workbook or a frame may mix numbers with text
            ready = column.where(column.map(_is_number)).to_numpy(float, na_value=np.nan)
            values = np.where(np.isnan(ready), values, ready)
        is_word = np.isnan(values) & np.asarray(text.is_valid())
        if is_word.any():
            return self._settle_words(name, text, values, is_word, is_kept)
        return values

    def _settle_words(
        self, name: str, text: pa.Array, values: np.ndarray, is_word: np.ndarray, is_kept: bool
    ) -> np.ndarray | None:
        """Yes and no become 1 and 0, and a column of mostly words is text. A word among numbers is refused."""
        words, numbers = text.filter(pa.array(is_word)), values[~np.isnan(values)]
        distinct_words = pc.unique(words).to_pylist()
        if all(word in _TRUTH for word in distinct_words) and np.isin(numbers, (0, 1)).all():
            return np.where(is_word, text.to_pandas().map(_TRUTH).to_numpy(float), values)
        if (is_kept or len(numbers) < len(words)) and len(np.unique(numbers)) <= len(distinct_words):
            return None
        first = is_word.argmax()
        cell = as_text(self.raw.frame[name]).iloc[first][:60]
        more = f" ({len(words) - 1:,} more cells are not numbers either)" if len(words) > 1 else ""
        raise InverterError(
            f"Column {name!r} is numeric, but {self.raw.where(first)} holds {cell!r}{more}. "
            f"Correct it, or read it as missing with {option('Reading.missing', cell)}."
        )

    def _parse_plain(self, text: pa.Array) -> np.ndarray | None:
        """The quick way, for plain numbers. Unless the mark is known to be a point, 1.234 is not plain."""
        try:
            return _floats(text if self.mark == "." else text.cast(pa.int64()))
        except pa.ArrowInvalid:
            return None

    def _parse_untidy(self, name: str, text: pa.Array) -> np.ndarray:
        """Numbers that may have decimal commas or grouped thousands. NaN where a cell is no number."""
        mark = self.mark
        if not self.is_mark_given:
            mark = _mark_shown(text) or self.mark
        if mark is None:
            self._refuse_if_ambiguous(name, text)
            mark = "."
        numbers = pc.if_else(pc.match_substring_regex(text, _WRITTEN_WITH[mark]), text, _NULL)
        ungrouped = pc.replace_substring(numbers, _OTHER_MARK[mark], "")
        return _floats(pc.replace_substring(ungrouped, mark, "."))

    def _refuse_if_ambiguous(self, name: str, text: pa.Array) -> None:
        """Between commas 1,234 is a thousand, and 1.234 is a fraction except between semicolons."""
        if self.raw.separator == ",":
            return
        doubtful = _EITHER_WAY if self.raw.separator == ";" else _EITHER_WAY_WITH_COMMA
        position = pc.index(pc.match_substring_regex(text, doubtful), True).as_py()
        if position >= 0:
            raise InverterError(
                f"Column {name!r} holds {text[position].as_py()!r} on {self.raw.where(position)}, which could "
                "be a fraction or a number of thousands. Give the decimal mark: "
                f"{option('Reading.decimal', '.')} or {option('Reading.decimal', ',')}"
            )


def _codes_as_numbers(codes: tuple[str, ...]) -> np.ndarray:
    """The missing codes by value, in both precisions: -999.9 is another number in a float32 column."""
    numbers = pd.to_numeric(pd.Series([code.replace(",", ".") for code in codes]), errors="coerce")
    with np.errstate(over="ignore"):
        return np.concatenate([numbers.to_numpy(float), numbers.to_numpy(np.float32)])


def _is_text(column: pd.Series) -> bool:
    return column.dtype.kind in TEXT_KINDS and not isinstance(column.dtype, pd.PeriodDtype)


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
    if not len(cells):
        return text
    found = re.fullmatch(r"[-\d.,]+( ?[^-\d.,][^\d]{0,8}\d?)", cells[0].as_py())
    if found is None:
        return text
    unit = found[1]
    is_exponent = re.fullmatch(r"e[-+]?\d", unit) is not None
    if is_exponent or not pc.all(pc.ends_with(cells, unit)).as_py():
        return text
    return pc.utf8_slice_codeunits(text, 0, -len(unit))


def _mark_shown(text: pa.Array) -> str | None:
    """The decimal mark under which more cells are numbers, if there is one."""
    if not _count_matches(text, "[.,]"):
        return None
    points = _count_matches(text, _WRITTEN_WITH["."])
    commas = _count_matches(text, _WRITTEN_WITH[","])
    if points == commas:
        return "." if _has_clear_point(text) else None
    mark = "." if points > commas else ","
    # A stray cell or two must not turn a column of 1.234 into thousands, or one of 1,234 into fractions.
    doubtful = _count_matches(text, _EITHER_WAY if mark == "," else _EITHER_WAY_WITH_COMMA)
    margin = abs(points - commas)
    is_outweighed = doubtful >= (3 if margin == 1 else 20 * margin)
    if is_outweighed and not _count_matches(text, _BOTH_MARKS):  # 1,234.5 leaves no doubt
        return None
    return mark


def _has_clear_point(text: pa.Array) -> bool:
    """Whether some cell, such as 0.5, has a point that cannot group thousands."""
    has_point = pc.match_substring_regex(text, r"^-?\d*\.\d+$")
    is_doubtful = pc.match_substring_regex(text, _EITHER_WAY)
    return bool(pc.any(pc.and_not(has_point, is_doubtful)).as_py())


def _count_matches(text: pa.Array, pattern: str) -> int:
    return pc.sum(pc.match_substring_regex(text, pattern), min_count=0).as_py()
