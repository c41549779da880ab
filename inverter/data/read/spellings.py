"""How people write missing values, numbers, dates and the names of special columns."""

import re
from enum import Enum

from inverter.data.names import name_key

_SPREADSHEET_ERRORS = {"#n/a", "#na", "#div/0!", "#value!", "#num!", "#ref!", "#name?", "#null!", "#nv"}
_PLACEHOLDERS = {"", "?", ".", "..", "...", "-", "--", "---", "\u2013", "\u2014", "\\n"}
_MISSING_WORDS = {"na", "n/a", "n.a.", "n/d", "nan", "-nan", "nat", "<na>", "null", "none", "nil", "missing"}
MISSING = frozenset(_SPREADSHEET_ERRORS | _PLACEHOLDERS | _MISSING_WORDS)
MONTH = (
    "(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?"
    "|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)"
)
WEEKDAY = r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +"
# Its groups are the hours, the minutes, the seconds, and am or pm.
CLOCK = re.compile(r"(\d{1,2})(?:[:.](\d\d)(?:[:.](\d\d(?:[.,]\d+)?))?|(?= ?[ap]m)) ?([ap]m)?", re.IGNORECASE)

_DAY_FORMS = (
    r"\d{4}[-/.] ?\d\d?[-/.] ?\d\d?\.?",  # 2024-01-31
    r"\d\d?[-/.] ?\d\d?[-/.] ?(?:\d{4}|\d\d)",  # 31/01/2024, 1/31/24
    r"\d{4}[-/]\d\d?|\d\d?/\d{4}|\d\d-\d{4}",  # 2024-01, 1/2024
    r"\d{8}(?=[t ]\d\d:?\d\d)",  # 20240131T0930
    r"\d{4} ?[年년] ?\d\d? ?[月월](?: ?\d\d? ?[日일])?",  # 2024年1月31日
    r"\d{4}[- ]?[qmw]\d\d?|q[1-4][-/ ]?\d{4}",  # 2024Q1, 2024M01, 2024-W05, Q1 2024
    # 31 Jan 2024, January 31st, 2024, Jan-24
    rf"(?:\d\d?(?:st|nd|rd|th)?[-/. ]*)?{MONTH}[-/. ]*(?:\d\d?(?:st|nd|rd|th)?[-/, ]+)?(?:\d{{4}}|\d\d)",
    rf"\d{{4}}[-/ ]{MONTH}(?:[-/ ]\d\d?)?",  # 2024-Jan-31
)
# Its groups are the day, in one of those forms, and the clock with its zone.
DATE = re.compile(rf"(?:{WEEKDAY})?({'|'.join(_DAY_FORMS)})(?: ?\(\w{{1,9}}\))?(?:[t_:, ]+(\d.*))?", re.IGNORECASE)
_NUMBER = re.compile(r"[-+\u2212($€£¥₩\s]*([.,]?\d[\d.,:'\s]*(e[-+]?\d+)?|inf|infinity)[-)%$€£\s]*", re.IGNORECASE)

_DATE_WORDS = "date|datum|fecha|dato|日付|年月日|日期|날짜|일자"
_TIME_WORDS = "time|timestamp|datetime|epoch|unix|unixtime|zeit|uhrzeit|heure|hora|日時|時刻|时间|시간|일시"
DATE_NAME = re.compile(rf"(.* )?({_DATE_WORDS})( .*)?|day|ds")
TIME_NAME = re.compile(rf"(.* )?({_DATE_WORDS}|{_TIME_WORDS})( .*)?|ds|ts|period|day|week|month|yyyymm(dd)?|.+ at")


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
    if len(cell) > 64:
        return Kind.WORD
    if DATE.fullmatch(cell):
        return Kind.DATE
    return Kind.NUMBER if _NUMBER.fullmatch(cell) else Kind.WORD


def is_named(name: str, pattern: re.Pattern[str]) -> bool:
    """Whether the whole name matches, blind to case and spacing."""
    return pattern.fullmatch(name_key(name)) is not None
