"""CSV and its relatives as a RawTable."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice

import chardet

from inverter.data.names import quoted
from inverter.data.read.layout import HEAD_ROWS, Row, read_rows
from inverter.data.read.options import Reading
from inverter.data.read.raw import RawTable
from inverter.data.read.spellings import Kind, kind_of
from inverter.errors import InverterError, flag, log

_ENCODINGS = "ascii utf-8 utf-8-sig utf-16 utf-32 cp1252 cp1251 cp932 euc-jp cp949 gb18030"
_FIGURES = b"0123456789,.;:-\r\n"  # they would drown a table's few letters
# Commas and spaces also occur inside numbers and dates, so they come last.
_SEPARATORS = {"\t": "tab", ";": "semicolon", "|": "bar", ",": "comma", " ": "space"}
_ONE_NUMBER = re.compile(r"-?(\d+|\d{1,3}([. ]\d{3})+)(,\d+)?|-?\d{1,3}(,\d{3})+(\.\d+)?|-?\d+\.\d+|\D*")
_ONE_COLUMN = "\x1f"  # a separator that no text holds
_END = "\x1e"  # a line of our own after the file's, which an unclosed quote swallows
_NO_TABLE = re.compile(r'\s*(\{\s*("|$)|\[\s*([\[{]|$)|<[!?a-z]\w*[ >])|.*\0')  # JSON, markup or binary


def read_delimited(content: bytes, reading: Reading) -> RawTable:
    """The table in the bytes of a text file."""
    letters = b"" if reading.encoding else content.translate(None, _FIGURES)
    guess = chardet.detect(letters, max_bytes=len(content), include_encodings=_ENCODINGS.split())["encoding"]
    encoding = (reading.encoding or guess or "ascii").lower().replace("ascii", "utf-8")
    try:
        raw = _read_text(io.TextIOWrapper(io.BytesIO(content), encoding), reading)
    except (LookupError, UnicodeError) as error:
        raise InverterError(
            f"The file is not a text, Parquet or xlsx table, or not in {encoding} ({error}). "
            f"Save it as one of those, or name its encoding with {flag('encoding')}."
        ) from None
    except csv.Error as error:
        remedy = f"Look for an unclosed quote, or give {flag('separator')}"
        raise InverterError(f"Cannot split the file into cells ({error}). {remedy}.") from None
    if not reading.encoding and not encoding.startswith("utf"):
        names = sorted(raw.frame.columns, key=str.isascii)
        log.warning(
            f"The encoding is guessed to be {encoding}, which reads the names as {quoted(names)}. "
            f"If those are garbled, name the right one with {flag('encoding')}."
        )
    return raw


def _read_text(text: io.TextIOWrapper, reading: Reading) -> RawTable:
    filled = (line[:2000] for line in text if line.strip(" \t\n,;|"))
    head = list(islice(filled, reading.header or 0, (reading.header or 0) + HEAD_ROWS))
    text.seek(0)
    first_line = next((line for line in text if line.strip()), "")
    if _NO_TABLE.match(first_line):
        raise UnicodeError("it seems binary, or markup, or JSON without an object for each row")
    separator = _given_separator(reading.separator) if reading.separator else _separator_of(head or [first_line])
    style = "one column" if separator == _ONE_COLUMN else f"{_SEPARATORS.get(separator, separator)}-separated"
    note = f"{text.encoding.removesuffix('-sig')} text, {style}"
    text.seek(0)
    return read_rows(_split(text, separator), reading, note, separator)


def _split(text: Iterable[str], separator: str) -> Iterator[Row]:
    """Each record's cells, with the line on which it starts. A last one without a line end is yielded as a tuple."""
    last = ""

    def lines() -> Iterator[str]:
        nonlocal last
        for number, last in enumerate(text, 1):
            if "\0" in last:
                raise InverterError(f"Line {number} holds NUL bytes. Repair or delete that line.")
            line = last.removeprefix("\ufeff")
            # numpy.savetxt writes its header as a comment.
            yield line.replace("\t", " ").strip().removeprefix("# ") if separator == " " else line

    reader = csv.reader(chain(lines(), [_END]), delimiter=separator, skipinitialspace=True)
    start = 1
    for row in reader:
        if last.endswith("\n") and not (row and row[-1].endswith(_END)):
            yield start, row
        elif row != [_END] and reader.line_num > start + 1 and row[-1].endswith(_END):
            raise InverterError(f"There is an unclosed quote on line {start}. Close it, or delete it.")
        elif row != [_END]:
            yield start, tuple(cell.removesuffix(_END) for cell in row)
        start = reader.line_num + 1


def _given_separator(given: str) -> str:
    """The character that the user means by `;`, `semicolon` or `tab`."""
    by_name = {name: character for character, name in _SEPARATORS.items()} | {"\\t": "\t"}
    separator = by_name.get(given, given)
    if len(separator) != 1 or not separator.isascii() or separator in '"\r\n':
        raise InverterError(f"{flag('separator')} must be one ASCII character, tab or space, got {separator!r}.")
    return separator


def _separator_of(lines: list[str]) -> str:
    """The first separator that cuts a number or a date out of most lines."""
    name, *cells = (line.strip() for line in lines)
    is_one_name = kind_of(name) is Kind.WORD and not re.search("[,;\t|]", name)
    if is_one_name and any("," in cell for cell in cells) and all(map(_ONE_NUMBER.fullmatch, cells)):
        return _ONE_COLUMN  # above numbers such as 1,5
    # The later half is clear of titles. A tab after a comma only lines the cells up.
    lines = [line.replace(",\t", ",").replace("\0", "") for line in lines[len(lines) // 2 :]]
    for separator in _SEPARATORS:
        rows = [row for line in lines for _, row in _split([line], separator) if len(row) > 1]
        with_values = [row for row in rows if any(kind_of(cell) in (Kind.NUMBER, Kind.DATE) for cell in row)]
        if 2 * len(with_values) >= len(lines):
            return separator
    return next((separator for separator in "\t;|," if separator in lines[0]), _ONE_COLUMN)  # a table of words
