"""Typing whole columns as numbers, however they are written."""

import re
from itertools import product
from numbers import Real

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from inverter.data.names import name_key, quoted
from inverter.data.read.raw import TEXT_KINDS, Columns, RawTable, as_text
from inverter.data.read.spellings import MISSING
from inverter.errors import InverterError, flag

_NULL = pa.scalar(None, pa.large_string())
_TRUTH = {"true": 1.0, "yes": 1.0, "on": 1.0, "open": 1.0, "false": 0.0, "no": 0.0, "off": 0.0, "closed": 0.0}
_OTHER_MARK = {".": ",", ",": "."}
_EITHER_WAY = r"^-?[1-9]\d{0,2}[%s]\d{3}$"  # 1.234 and 1,234 are fractions or thousands
# For each decimal mark, a number in which the other mark may group the thousands.
_WRITTEN_WITH = {
    mark: rf"(?i)^-?((\d+|[1-9]\d{{0,2}}([{other}]\d{{2,3}})*[{other}]\d{{3}})([{mark}]\d*)?|[{mark}]\d+)(e[-+]?\d+)?$"
    "|^-?inf(inity)?$"
    for mark, other in _OTHER_MARK.items()
}
_TIDYING = (
    (r"^[$€£¥₩]\s*-$|^-\s*[$€£¥₩]$", "0"),  # as accountants write zero
    (r"^\+|\s*[$€£¥₩%]\s*", ""),
    ("^[\u2212\u2013]", "-"),
    (r"^\((.*)\)$|^(.*\d)(?:-| ?DR)$", r"-\1\2"),  # (1.5), 1.5- and a debit
    (r"(\d) ?CR$", r"\1"),
    (r"(\d)[ '\x{2019}](\d{3})", r"\1\2"),
    (r"(\d)[ '\x{2019}](\d{3})", r"\1\2"),  # again, as matches cannot overlap
)
_WITH_UNIT = r"^(?P<number>-?[.,]?\d[\d.,]*(?:[eE][-+]?\d+)?) ?(?P<unit>(?:[^-\d.,\s][^\d]{0,8}\d?)?)$"
_PREFIXES = {"": 1, "n": 1e-9, "\u03bc": 1e-6, "m": 1e-3, "c": 1e-2, "k": 1e3, "K": 1e3, "M": 1e6, "G": 1e9, "T": 1e12}
_PREFIXES |= {"Ki": 2**10, "Mi": 2**20, "Gi": 2**30, "Ti": 2**40}
_SECONDS = {"ms": 1e-3, "s": 1, "min": 60, "mins": 60, "h": 3600, "hour": 3600, "hours": 3600}
_FOOTNOTE = re.compile(r"[bdefpru]{1,3}|\*+")  # provisional, estimated and so on, as statistical offices mark values


def read_numbers(raw: RawTable) -> tuple[Columns, list[str]]:
    """The numeric columns, and the names of the others, apart from the times and the ids."""
    names = [name for name in raw.frame.columns if name not in raw.time_columns and name not in raw.ids]
    reader = _NumberReader(raw, names)
    raw.notes += ["decimal commas"] if reader.mark == "," else []
    numeric = {name: values for name in names if (values := reader.read(name)) is not None}
    return numeric, [name for name in names if name not in numeric]


class _NumberReader:
    """Reads the columns of one table, which share their missing codes and, unless one shows otherwise, their mark."""

    def __init__(self, raw: RawTable, names: list[str]) -> None:
        self.raw, reading = raw, raw.reading
        self.missing_words = pa.array(MISSING | {code.strip().lower() for code in reading.missing}, pa.large_string())
        codes = pd.to_numeric(pd.Series([code.replace(",", ".") for code in reading.missing]), errors="coerce")
        with np.errstate(over="ignore"):  # -999.9 is another number in a float32 column
            self.missing_numbers = np.concatenate([codes.to_numpy(float), codes.to_numpy(np.float32)])
        self.units = {name_key(name): unit for name, _, unit in (entry.rpartition("=") for entry in reading.unit)}
        texts = (self._text(raw.frame[name]) for name in names if _is_text(raw.frame[name]))
        self.mark: str | None = reading.decimal
        self.mark = self.mark or next((mark for text in texts if (mark := _mark_shown(_tidy(text)))), None)

    def read(self, name: str) -> np.ndarray | None:
        """The column as floats, or None if it is not numeric."""
        column = self.raw.frame[name]
        if column.dtype.kind == "c":
            raise InverterError(f"Column {name!r} holds complex numbers. Give its real and imaginary parts separately.")
        values = None
        if isinstance(column.dtype, pd.CategoricalDtype) and _are_labels(column.dtype.categories):
            return None
        if column.dtype.kind in "biuf":
            values = column.to_numpy(float, na_value=np.nan)
        elif _is_text(column):
            values = self._parse(name, column)
        if values is None or not len(self.missing_numbers):
            return values
        return np.where(np.isin(values, self.missing_numbers), np.nan, values)

    def _text(self, column: pd.Series) -> pa.Array:
        """Null where the cell is missing or is a number already."""
        if column.dtype == object:
            column = as_text(column.mask(column.map(_is_number)))
        cells = column.array if isinstance(column.dtype, pd.StringDtype) else column.astype("string[pyarrow]")
        text = pc.utf8_trim_whitespace(pa.array(cells).cast(pa.large_string()))
        return pc.if_else(pc.is_in(pc.ascii_lower(text), self.missing_words), _NULL, text)

    def _parse(self, name: str, column: pd.Series) -> np.ndarray | None:
        text = self._text(column)
        try:  # the quick way. Unless the mark is known to be a point, 1.234 is not plain.
            values = _floats(text if self.mark == "." else text.cast(pa.int64()))
        except pa.ArrowInvalid:
            numbers, factors = self._split_units(name, _tidy(text))
            values = self._parse_marked(name, numbers) * factors
        if column.dtype == object:  # a workbook or a frame may mix numbers with text
            ready = column.where(column.map(_is_number)).to_numpy(float, na_value=np.nan)
            values = np.where(np.isnan(ready), values, ready)
        is_word = np.isnan(values) & np.asarray(text.is_valid())
        if not is_word.any():
            return values

        words, numbers = pc.ascii_lower(text).to_pandas()[is_word], np.unique(values[~np.isnan(values)])
        if words.isin(list(_TRUTH)).all() and np.isin(numbers, (0, 1)).all():
            values[is_word] = words.map(_TRUTH)
            return values
        if len(numbers) <= words.nunique() and (name in self.raw.kept or len(words) > 1 or not len(numbers)):
            return None  # labels, perhaps with a 0 for none
        cell = as_text(column).iloc[is_word.argmax()][:60]
        kinds = quoted(as_text(column)[is_word].unique().tolist())
        more = f" ({len(words) - 1:,} more cells are not numbers either: {kinds})" if len(words) > 1 else ""
        raise InverterError(
            f"Column {name!r} is numeric, but {self.raw.where(is_word.argmax())} holds {cell!r}{more}. Correct it, "
            f"read it as missing with {flag('missing', cell)}, or give {flag('drop', name)}."
        )

    def _split_units(self, name: str, text: pa.Array) -> tuple[pa.Array, np.ndarray | float]:
        """The numbers in `900 ms` and `1.2 s`, and the factors that bring them to one unit."""
        if not _count(text, r"\d ?[^-\d.,]"):
            return text, 1.0
        numbers, units = pc.extract_regex(text, _WITH_UNIT).flatten()
        found = units.to_pandas().value_counts().index.tolist()  # the commonest first
        are_plain = len(found) > 1 and ("" in found or found[0] in _PREFIXES)  # 950, 1.2K and 3M
        target = self.units.get(name_key(name), "" if are_plain or not found else found[0])
        factors = {unit: _factor(unit, target) for unit in found}
        if None in factors.values() and name_key(name) in self.units:
            raise InverterError(f"Column {name!r} is wanted in {target!r}, and holds {found}. Convert it first.")
        if None in factors.values():
            return text, 1.0
        if any(found):
            self.raw.units[name] = target
        return numbers, units.to_pandas().map(factors).to_numpy(float)

    def _parse_marked(self, name: str, text: pa.Array) -> np.ndarray:
        """Numbers that may have decimal commas or grouped thousands. NaN where a cell is no number."""
        mark = self.raw.reading.decimal or _mark_shown(text) or self.mark
        if mark is None:
            self._refuse_if_ambiguous(name, text)
            mark = "."
        numbers = pc.if_else(pc.match_substring_regex(text, _WRITTEN_WITH[mark]), text, _NULL)
        return _floats(pc.replace_substring(pc.replace_substring(numbers, _OTHER_MARK[mark], ""), mark, "."))

    def _refuse_if_ambiguous(self, name: str, text: pa.Array) -> None:
        """Between commas 1,234 is a thousand. 1.234 is a fraction, unless the file or a bare 878 casts doubt."""
        separator, first_row = self.raw.separator, self.raw.frame.iloc[0, :5]
        has_dotted_dates = any(re.match(r"\d\d?\.\d\d?\.\d\d", str(cell)) for cell in first_row)
        could_group = separator == ";" or (has_dotted_dates and separator != ",") or _count(text, r"^[1-9]\d\d$")
        marks = ("" if separator == "," else ",") + ("." if could_group else "")
        position = pc.index(pc.match_substring_regex(text, _EITHER_WAY % marks), True).as_py() if marks else -1
        if position >= 0:
            raise InverterError(
                f"Column {name!r} holds {text[position].as_py()!r} on {self.raw.where(position)}, which could be a "
                f"fraction or thousands. Give the decimal mark: {flag('decimal', ',')} or {flag('decimal', '.')}"
            )


def _is_text(column: pd.Series) -> bool:
    return column.dtype.kind in TEXT_KINDS and not isinstance(column.dtype, pd.PeriodDtype)


def _are_labels(categories: pd.Index) -> bool:
    return all(isinstance(each, str) and each.lower() not in _TRUTH for each in categories)


def _is_number(cell: object) -> bool:
    return isinstance(cell, Real)


def _floats(text: pa.Array) -> np.ndarray:
    return np.asarray(text.cast(pa.float64(), safe=False))


def _count(text: pa.Array, pattern: str) -> int:
    return pc.sum(pc.match_substring_regex(text, pattern), min_count=0).as_py()


def _tidy(text: pa.Array) -> pa.Array:
    """Without currency signs and spaces between thousands, and with a plain leading minus."""
    if _count(text, r"^\PL*\pN") and _count(text, r"[^-\d.,]|.-"):
        text = pc.utf8_normalize(text, "NFKC")
        for pattern, replacement in _TIDYING:
            text = pc.replace_substring_regex(text, pattern, replacement)
    return text


def _factor(unit: str, target: str) -> float | None:
    """What turns a number of one unit into the other. None if they measure different things, or it can't be told."""
    if unit == target or (not target and _FOOTNOTE.fullmatch(unit)):
        return 1.0
    if unit in _SECONDS and target in _SECONDS:
        return _SECONDS[unit] / _SECONDS[target]
    for one, other in product(reversed(_PREFIXES), repeat=2):
        base = unit.removeprefix(one)
        is_clear = not base[-1].isdigit() if base else {one, other} <= {"", "k", "K", "M"}  # not km2, nor a bare m
        if unit.startswith(one) and target == other + base and is_clear:
            return _PREFIXES[one] / _PREFIXES[other]
    return None


def _mark_shown(text: pa.Array) -> str | None:
    """The decimal mark under which more cells are numbers, if there is one."""
    if not _count(text, "[.,]"):
        return None
    points, commas = _count(text, _WRITTEN_WITH["."]), _count(text, _WRITTEN_WITH[","])
    if points == commas:  # unless some cell, such as 0.5, has a point that cannot group thousands
        return "." if _count(text, r"^-?\d*\.\d+$") > _count(text, _EITHER_WAY % ".") else None
    mark, margin = "." if points > commas else ",", abs(points - commas)
    # A stray cell or two must not turn a column of 1.234 into thousands, or one of 1,234 into fractions.
    doubtful = _count(text, _EITHER_WAY % (".," if mark == "," else ","))
    is_outweighed = doubtful >= (3 if margin == 1 else 20 * margin)
    return None if is_outweighed and not _count(text, r"\..*,|,.*\.") else mark  # 1,234.5 leaves no doubt
