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
from inverter.data.read.limits import require_size
from inverter.data.read.options import Reading
from inverter.data.read.raw import RawTable
from inverter.data.read.spellings import Kind, kind_of
from inverter.errors import InverterError

log = logging.getLogger("inverter")

# A table's few letters are at its top, and cannot tell every code page apart.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "euc_kr", "cp932", "euc_jp"]
# Commas and spaces also occur inside numbers and dates, so they come last.
_SEPARATORS = {"\t": "tab", ";": "semicolon", "|": "bar", ",": "comma", " ": "space"}
_ONE_NUMBER = re.compile(r"-?(\d+|\d{1,3}([. ]\d{3})+)(,\d+)?|-?\d{1,3}(,\d{3})+(\.\d+)?|-?\d+\.\d+|\D*")
_ONE_COLUMN = "\x1f"
_NOT_A_TABLE = "The file is not a text, Parquet or xlsx table. Save it as one of those, or give its --encoding."


def read_delimited(content: bytes, reading: Reading) -> RawTable:
    encoding = reading.encoding or _encoding_of(content)
    try:
        return _read_text(io.TextIOWrapper(io.BytesIO(content), encoding), reading)
    except (UnicodeError, LookupError) as error:
        raise InverterError(f"Cannot read the file as {encoding} ({error}). Give another --encoding.") from None
    except (csv.Error, pd.errors.ParserError) as error:
        raise InverterError(
            f"Cannot split the file into cells ({str(error).strip()}). Look for an unclosed quote, or give --separator."
        ) from None


def _encoding_of(content: bytes) -> str:
    matches = charset_normalizer.from_bytes(content, steps=1, chunk_size=256, threshold=1.0, cp_isolation=_ENCODINGS)
    if not matches:
        raise InverterError(_NOT_A_TABLE)
    if any("utf_8" in match.could_be_from_charset for match in matches):
        return "utf_8_sig"
    # Its own ranking is made for prose. A header is short enough for ties, which go to the commoner code page.
    return min(matches, key=lambda one: (one.chaos, -one.multi_byte_usage, _ENCODINGS.index(one.encoding))).encoding


def _read_text(text: io.TextIOWrapper, reading: Reading) -> RawTable:
    head = _head_of(text, HEAD_ROWS + (reading.header or 0))
    if any("\0" in line for line in head[:1]):
        raise InverterError(_NOT_A_TABLE)
    if head and re.match(r'\s*(\{\s*("|$)|\[\s*([\[{]|$)|<[!?a-z]\w*[ >])', head[0]):
        raise InverterError("The file holds JSON or markup, not a table. Save it as CSV, Parquet or xlsx.")
    named = {name: character for character, name in _SEPARATORS.items()} | {"\\t": "\t"}
    separator = named.get(reading.separator, reading.separator) if reading.separator else _separator_of(head)
    if len(separator) != 1 or not separator.isascii() or separator in '"\r\n':
        raise InverterError(f"--separator must be one ASCII character, tab or space, got {separator!r}.")
    rows = _split(head, separator)
    layout = find_layout(rows, reading)
    width = max(len(row) for line, row in rows.items() if line >= (layout.header_line or layout.first_line))
    body = _read_body(text, layout.first_line, separator, width)
    style = "one column" if separator == _ONE_COLUMN else f"{_SEPARATORS.get(separator, separator)}-separated"
    notes = [f"{text.encoding.removesuffix('_sig').replace('_', '-')} text", style]
    return apply_layout(RawTable(body, notes, row_word="line", separator=separator), layout)


def _head_of(text: Iterable[str], filled_lines: int) -> list[str]:
    head = []
    for line in text:
        head.append(line)
        filled_lines -= bool(line.strip(" \t\n,;|"))
        if not filled_lines or len(head) == 100_000:
            break
    return head


def _read_body(text: io.TextIOWrapper, first_line: int, separator: str, width: int) -> pd.DataFrame:
    """Every cell as text, indexed by line number."""
    text.seek(0)
    lines, short, line_count, open_quote = [], [], 0, False
    padding = " \t\n".replace(separator.strip(" "), "")
    for line_count, line in enumerate(islice(text, first_line - 1, None), 1):
        if "\0" in line:  # pandas would cut the cell short without a word
            raise InverterError(f"Line {first_line + line_count - 1} holds NUL bytes. Repair or delete that line.")
        # In a single column, a blank line is an empty cell.
        if not open_quote and (width == 1 or line.strip(padding)):
            lines.append(first_line + line_count - 1)
            cells = len(line.split()) if separator == " " else line.count(separator) + 1
            if cells < width and line[0].isdigit():
                short.append(lines[-1])
        open_quote ^= line.count('"') % 2 == 1
    require_size(line_count, width)
    if 0 < 2 * len(short) < len(lines):
        log.warning(
            f"Rows with fewer cells than the others are taken to lack their last values ({len(short):,} in all, the "
            f"first on line {short[0]}). Check that none is shifted or cut off."
        )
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
    # An inch mark in an unquoted cell upsets the count of quotes.
    return body.set_axis(lines if len(lines) == len(body) else np.arange(len(body)) + first_line)


def _split(lines: Iterable[str], separator: str) -> dict[int, list[str]]:
    """The cells of each record, by the line on which it starts."""
    if separator == " ":
        lines = (line.replace("\t", " ").strip().removeprefix("# ") for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows, line = {}, 1
    for row in reader:
        rows[line] = [cell.strip() for cell in row]
        line = reader.line_num + 1
    return rows


def _separator_of(head: list[str]) -> str:
    """The first separator that cuts a number or a date out of most lines."""
    lines = [line[:2000] for line in head if line.strip(" \t\n,;|")]
    if lines[1:] and not any(separator in lines[0] for separator in ",;\t|"):
        cells = [line.strip() for line in lines]
        has_commas = any("," in cell for cell in cells)
        if has_commas and kind_of(cells[0]) is Kind.WORD and all(map(_ONE_NUMBER.fullmatch, cells[1:])):
            return _ONE_COLUMN  # one name above numbers such as 1,5
    lines = [line.replace(",\t", ",") for line in lines[len(lines) // 2 :]]
    for separator in _SEPARATORS:
        rows = [row for line in lines for row in _split([line], separator).values() if len(row) > 1]
        cut = sum(not {Kind.NUMBER, Kind.DATE}.isdisjoint(map(kind_of, row)) for row in rows)
        if 2 * cut >= len(lines) > 0:
            return separator
    return next((separator for separator in "\t;|," if lines and separator in lines[0]), _ONE_COLUMN)
