"""CSV and its relatives as a RawTable."""

import csv
import io
import logging
import re
from collections.abc import Iterable
from itertools import islice

import charset_normalizer
import numpy as np
import pandas as pd

from inverter.data.read.layout import HEAD_ROWS, apply_layout, find_layout, too_many_cells
from inverter.data.read.options import Reading
from inverter.data.read.raw import RawTable, require_size
from inverter.data.read.spellings import Kind, kind_of
from inverter.errors import InverterError, option

log = logging.getLogger("inverter")

# A table's few letters are at its top, and cannot tell every code page apart.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "euc_kr", "cp932", "euc_jp"]
# Commas and spaces also occur inside numbers and dates, so they come last.
_SEPARATORS = {"\t": "tab", ";": "semicolon", "|": "bar", ",": "comma", " ": "space"}
_ONE_NUMBER = re.compile(r"-?(\d+|\d{1,3}([. ]\d{3})+)(,\d+)?|-?\d{1,3}(,\d{3})+(\.\d+)?|-?\d+\.\d+|\D*")
_ONE_COLUMN = "\x1f"  # a separator that no text holds
_JSON_OR_MARKUP = re.compile(r'\s*(\{\s*("|$)|\[\s*([\[{]|$)|<[!?a-z]\w*[ >])')
_MOST_HEAD_LINES = 100_000  # counting the empty ones


def read_delimited(content: bytes, reading: Reading) -> RawTable:
    """The table in the bytes of a text file."""
    encoding = reading.encoding or _encoding_of(content)
    try:
        text = io.TextIOWrapper(io.BytesIO(content), encoding)
    except LookupError as error:
        raise _wrong_encoding(encoding, error) from None
    try:
        return _read_text(text, reading)
    except UnicodeError as error:
        raise _wrong_encoding(encoding, error) from None
    except (csv.Error, pd.errors.ParserError) as error:
        raise InverterError(
            f"Cannot split the file into cells ({str(error).strip()}). "
            f"Look for an unclosed quote, or give {option('Reading.separator')}."
        ) from None


def _wrong_encoding(encoding: str, error: Exception) -> InverterError:
    return InverterError(
        f"Cannot read the file as {encoding} ({error}). Name its encoding with {option('Reading.encoding')}."
    )


def _not_a_table() -> InverterError:
    return InverterError(
        "The file is not a text, Parquet or xlsx table. "
        f"Save it as one of those, or name its encoding with {option('Reading.encoding')}."
    )


def _encoding_of(content: bytes) -> str:
    matches = charset_normalizer.from_bytes(content, steps=1, chunk_size=256, threshold=1.0, cp_isolation=_ENCODINGS)
    if not matches:
        raise _not_a_table()
    if any("utf_8" in match.could_be_from_charset for match in matches):
        return "utf_8_sig"
    # Its own ranking is made for prose. A header is short enough for ties, which go to the commoner code page.
    return min(matches, key=lambda one: (one.chaos, -one.multi_byte_usage, _ENCODINGS.index(one.encoding))).encoding


def _read_text(text: io.TextIOWrapper, reading: Reading) -> RawTable:
    head = _head_of(text, HEAD_ROWS + (reading.header or 0))
    if head:
        _refuse_other_formats(head[0])
    separator = _given_separator(reading.separator) if reading.separator else _separator_of(head)
    rows = _split(head, separator)
    layout = find_layout(rows, reading)
    top_line = layout.header_line or layout.first_line
    width = max(len(row) for line, row in rows.items() if line >= top_line)
    body = _read_body(text, layout.first_line, separator, width)
    notes = _describe_format(text.encoding, separator)
    return apply_layout(RawTable(body, notes, row_word="line", separator=separator), layout)


def _head_of(text: Iterable[str], filled_lines: int) -> list[str]:
    """The first lines, of which `filled_lines` hold something."""
    head = []
    for line in text:
        head.append(line)
        if _is_filled(line):
            filled_lines -= 1
        if filled_lines == 0 or len(head) == _MOST_HEAD_LINES:
            break
    return head


def _is_filled(line: str) -> bool:
    """Whether the line holds more than separators."""
    return bool(line.strip(" \t\n,;|"))


def _refuse_other_formats(first_line: str) -> None:
    if "\0" in first_line:
        raise _not_a_table()
    if _JSON_OR_MARKUP.match(first_line):
        raise InverterError("The file holds JSON or markup, not a table. Save it as CSV, Parquet or xlsx.")


def _describe_format(encoding: str, separator: str) -> list[str]:
    encoding = encoding.removesuffix("_sig").replace("_", "-")
    style = "one column" if separator == _ONE_COLUMN else f"{_SEPARATORS.get(separator, separator)}-separated"
    return [f"{encoding} text", style]


def _given_separator(given: str) -> str:
    """The character that the user means by `;`, `semicolon` or `tab`."""
    by_name = {name: character for character, name in _SEPARATORS.items()} | {"\\t": "\t"}
    separator = by_name.get(given, given)
    if len(separator) != 1 or not separator.isascii() or separator in '"\r\n':
        raise InverterError(
            f"{option('Reading.separator')} must be one ASCII character, tab or space, got {separator!r}."
        )
    return separator


def _separator_of(head: list[str]) -> str:
    """The first separator that cuts a number or a date out of most lines."""
    lines = [line[:2000] for line in head if _is_filled(line)]
    if not lines or _is_one_column_with_commas(lines):
        return _ONE_COLUMN
    # The later half is clear of titles. A tab after a comma only lines the cells up.
    lines = [line.replace(",\t", ",") for line in lines[len(lines) // 2 :]]
    for separator in _SEPARATORS:
        if 2 * _count_lines_with_values(lines, separator) >= len(lines):
            return separator
    for separator in "\t;|,":  # a table of words
        if separator in lines[0]:
            return separator
    return _ONE_COLUMN


def _is_one_column_with_commas(lines: list[str]) -> bool:
    """Whether one name stands above numbers such as 1,5, whose commas separate nothing."""
    if any(separator in lines[0] for separator in ",;\t|"):
        return False
    name, *cells = (line.strip() for line in lines)
    has_commas = any("," in cell for cell in cells)
    return has_commas and kind_of(name) is Kind.WORD and all(_ONE_NUMBER.fullmatch(cell) for cell in cells)


def _count_lines_with_values(lines: list[str], separator: str) -> int:
    """How many lines the separator splits into cells of which one is a number or a date."""
    count = 0
    for line in lines:
        for row in _split([line], separator).values():
            if len(row) > 1 and any(kind_of(cell) in (Kind.NUMBER, Kind.DATE) for cell in row):
                count += 1
    return count


def _split(lines: Iterable[str], separator: str) -> dict[int, list[str]]:
    """The cells of each record, by the line on which it starts."""
    if separator == " ":  # numpy.savetxt writes its header as a comment
        lines = (line.replace("\t", " ").strip().removeprefix("# ") for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows, line = {}, 1
    for row in reader:
        rows[line] = [cell.strip() for cell in row]
        line = reader.line_num + 1
    return rows


def _read_body(text: io.TextIOWrapper, first_line: int, separator: str, width: int) -> pd.DataFrame:
    """Every cell as text, indexed by line number."""
    row_lines = _scan_lines(text, first_line, separator, width)
    text.seek(0)
    for _ in range(first_line - 1):
        text.readline()
    try:
        body = pd.read_csv(
            text,
            sep=r"\s+" if separator == " " else separator,
            header=None,
            names=range(width),
            dtype="string[pyarrow]",
            na_filter=False,
            skipinitialspace=True,
            skip_blank_lines=width > 1,
            low_memory=False,  # read in chunks, a row's surplus cells can vanish unreported
        )
    except pd.errors.ParserError as error:
        if surplus := re.search(r"fields in line (\d+)", str(error)):
            raise too_many_cells(f"line {first_line + int(surplus[1]) - 1}") from None
        raise
    if len(row_lines) == len(body):
        return body.set_axis(row_lines)
    return body.set_axis(np.arange(len(body)) + first_line)  # an inch mark in an unquoted cell upset the scan


def _scan_lines(text: io.TextIOWrapper, first_line: int, separator: str, width: int) -> list[int]:
    """The line on which each row starts. pandas does not tell, and reports neither NUL bytes nor short rows."""
    text.seek(0)
    row_lines, short_lines = [], []
    padding = " \n" if separator == "\t" else " \t\n"
    is_in_quotes = False
    number = first_line - 1
    for number, line in enumerate(islice(text, first_line - 1, None), first_line):
        if "\0" in line:  # pandas would cut the cell short without a word
            raise InverterError(f"Line {number} holds NUL bytes. Repair or delete that line.")
        # In a single column, a blank line is an empty cell.
        if not is_in_quotes and (width == 1 or line.strip(padding)):
            row_lines.append(number)
            cells = len(line.split()) if separator == " " else line.count(separator) + 1
            if cells < width and line[0].isdigit():  # a short line that starts with a word is a note
                short_lines.append(number)
        if line.count('"') % 2 == 1:
            is_in_quotes = not is_in_quotes
    require_size(number - first_line + 1, width)
    _report_short_rows(short_lines, len(row_lines))
    return row_lines


def _report_short_rows(short_lines: list[int], row_count: int) -> None:
    """Where most rows are short, that is how the file is written, and nothing is said."""
    if short_lines and 2 * len(short_lines) < row_count:
        log.warning(
            f"Rows with fewer cells than the others are taken to lack their last values ({len(short_lines):,} in all, "
            f"the first on line {short_lines[0]}). Check that none is shifted or cut off."
        )
