"""How people write missing values, numbers and the names of special columns."""

import re
from enum import Enum

import pandas as pd

from inverter.data.names import name_key
from inverter.data.read.raw import TEXT_KINDS
from inverter.data.read.stamps import read_stamp

_SPREADSHEET_ERRORS = {"#n/a", "#na", "#div/0!", "#value!", "#num!", "#ref!", "#name?", "#null!", "#nv"}
_PLACEHOLDERS = {"", "?", ".", "..", "...", ":", "-", "--", "---", "\u2013", "\u2014", "\\n"}
_MISSING_WORDS = {"na", "n/a", "n.a.", "n/d", "n/e", "nan", "-nan", "nat", "<na>", "null", "none", "nil", "missing"}
MISSING = frozenset(_SPREADSHEET_ERRORS | _PLACEHOLDERS | _MISSING_WORDS | {"unavailable", "unknown"})

_PLAIN_NUMBER = re.compile(r"-?\d*[.,]?\d+")
_NUMBER = re.compile(r"[-+\u2212($€£¥₩\s]*([.,]?\d[\d.,:'\s]*(e[-+]?\d+)?|inf|infinity)[-)%$€£\s]*", re.IGNORECASE)
_NUMBER_WITH_UNIT = re.compile(r"-?\d+(\.\d+ ?| )[^\d\s.,-]{1,5}")

_DATE_WORDS = "date|datum|fecha|dato|дата|日付|年月日|日期|날짜|일자"
_TIME_WORDS = "time|timestamp|datetime|epoch|unix|unixtime|zeit|uhrzeit|heure|hora|время|日時|時刻|时间|시간|일시"
DATE_NAME = re.compile(rf"(.* )?({_DATE_WORDS})( .*)?|day|ds|month|(time )?period|yyyymm(dd)?")
TIME_NAME = re.compile(rf"(.* )?({_DATE_WORDS}|{_TIME_WORDS})( .*)?|ds|ts|period|day|week|month|yyyymm(dd)?|.+ at")
COUNTER_NAME = re.compile(r"(time ?)?(step|idx|index)|t|sample|tick|frame|cycle")
# Of a column that numbers the parts of a day, such as `Hour Ending` and `Settlement Period`.
SLOT_NAME = re.compile(r"(.* )?(hour|hr|he|stunde|heure|hora|period|interval|slot)( .*)?|time|hhmm|[時시]")
ID_NAME = re.compile(
    r"(.* )?(id|nbr)|(series|sensor|variable|metric|tag|channel|device|station|site|store|shop|item|product|sku|ticker"
    r"|symbol|dept|entity|meter|unique) ?(id|no|nr|number|code|key|name)?"
)


class Kind(Enum):
    """What a cell looks like."""

    BLANK = "blank"  # empty, or a spelling of missing
    NUMBER = "number"
    DATE = "date"
    WORD = "word"


def kind_of(cell: str) -> Kind:
    """What one cell looks like. It is enough to find the table by; whole columns are parsed more strictly.

    >>> [kind_of(cell).value for cell in ("n/a", "$1,200.50", "31 Jan 2024", "Total")]
    ['blank', 'number', 'date', 'word']
    """
    cell = cell.strip()
    if cell.lower() in MISSING:
        return Kind.BLANK
    if _PLAIN_NUMBER.fullmatch(cell):
        return Kind.NUMBER
    if len(cell) > 100:
        return Kind.WORD
    if is_date(cell):
        return Kind.DATE
    return Kind.NUMBER if _NUMBER.fullmatch(cell) or _NUMBER_WITH_UNIT.fullmatch(cell) else Kind.WORD


def is_date(cell: str) -> bool:
    """Whether the text is a date in some reading, as `1 234 56`, a phone number and a bare `2024` are not."""
    stamp = read_stamp(cell) if re.search(r"[^\d ]", cell) else None
    days = stamp.days.values() if stamp else ()
    return any((year < 100 or 1600 < year < 2200) and month <= 12 and day <= 53 for year, month, day in days)


def is_named(name: str, pattern: re.Pattern[str]) -> bool:
    """Whether the whole name matches, blind to case and spacing."""
    return pattern.fullmatch(name_key(name)) is not None


def sample_cells(column: pd.Series) -> list[str]:
    """Some filled cells from all over a column of text. A column of another type has none."""
    if column.dtype.kind not in TEXT_KINDS:
        return []
    sample = column.tolist() if len(column) < 100 else column.array
    cells = [str(cell).strip() for cell in sample[:: max(len(column) // 10, 1)]]
    return [cell for cell in cells if cell.lower() not in MISSING and len(cell) <= 100]
