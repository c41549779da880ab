"""Finding the table in a sheet of cells: titles above it, its header, a row of units, totals and notes below."""

import logging
import re
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from inverter.data.names import quoted, unique_names
from inverter.data.read.header import column_names, find_header
from inverter.data.read.options import Reading
from inverter.data.read.pattern import RowPattern, Rows, find_pattern, has_word, start_of_data
from inverter.data.read.raw import RawTable, as_text, blank_rows
from inverter.data.read.spellings import Kind, kind_of
from inverter.errors import InverterError, option

log = logging.getLogger("inverter")

HEAD_ROWS = 200  # how many rows the layout is judged by
_MOST_FOOTER_ROWS = 30
_TOTAL = re.compile(r"((grand |sub)?totals?|sum|summe|gesamt|average|mean|合計|合计|총계|합계)\b.{0,20}", re.IGNORECASE)


@dataclass(frozen=True)
class Layout:
    """Where the table starts in a file, and what its columns are called."""

    first_line: int  # of the data
    header_line: int | None
    names: list[str]  # empty without a header
    pattern: RowPattern


def find_layout(head: Rows, reading: Reading) -> Layout:
    """The layout, from the first rows by line number."""
    rows = _filled_rows(head, reading.header)
    rows = _with_missing_words_marked(rows, reading.missing)
    pattern = find_pattern(rows)
    start = start_of_data(rows, pattern)
    above = {line: row for line, row in rows.items() if line < start}
    _refuse_dates_across(above, pattern)

    header = find_header(rows, start, pattern) if reading.header is None else reading.header
    if not header:
        return Layout(_first_line_without_header(rows, start, pattern), None, [], pattern)

    first_line = _first_line_under_header(rows, header, start, pattern)
    row_above = above.get(header - 1, [])
    row_below = above.get(header + 1, []) if header + 1 < first_line else []
    return Layout(first_line, header, column_names(rows[header], row_above, row_below), pattern)


def apply_layout(raw: RawTable, layout: Layout) -> RawTable:
    """The table with named columns, and without its footer, repeated headers and empty unnamed columns."""
    body = raw.frame.iloc[: _end_of_data(raw, layout.pattern)]
    if layout.header_line:
        body = _without_repeated_headers(body, layout.names)
    names = layout.names + [""] * (body.shape[1] - len(layout.names))
    used = _used_columns(body, layout.names, raw.row_word)
    if len(used) < body.shape[1]:
        body = body[used]
    unique = unique_names(names[column] for column in used)
    note = f"header on {raw.row_word} {layout.header_line}" if layout.names else "no header"
    return replace(
        raw,
        frame=body.set_axis(unique, axis=1),
        notes=[*raw.notes, note],
        unnamed=frozenset(name for name, column in zip(unique, used, strict=True) if not names[column]),
        is_file=True,
    )


def too_many_cells(where: str) -> InverterError:
    """The error for a row that is wider than the table."""
    return InverterError(
        f"There are more cells on {where} than the table has columns. Name every column, put quotes around "
        f"values that contain the separator, or give {option('Reading.separator')} or {option('Reading.header')}."
    )


def _filled_rows(head: Rows, header: int | None) -> Rows:
    """The rows that hold something, from the header on if the user has named its line."""
    rows = {line: row for line, row in head.items() if any(row) and line >= (header or 0)}
    if header and header not in rows:
        raise InverterError(f"The table is empty. Line {header} holds no names; check {option('Reading.header')}.")
    if not rows:
        raise InverterError("The table is empty. Export it again.")
    return rows


def _with_missing_words_marked(rows: Rows, missing: tuple[str, ...]) -> Rows:
    """The rows with NA for the user's words for missing, or a row of `offline` would pass for names."""
    words = {code for code in missing if kind_of(code) is Kind.WORD}
    if not words:
        return rows
    return {line: ["NA" if cell in words else cell for cell in row] for line, row in rows.items()}


def _refuse_dates_across(above: Rows, pattern: RowPattern) -> None:
    """Refuse a table on its side: no column of dates, but a row of them above the data."""
    if pattern.date_column is not None:
        return
    for line, row in above.items():
        kinds = pattern.kinds(row)
        dates = kinds.count(Kind.DATE)
        if dates >= 3 and 2 * dates > len(kinds):
            raise InverterError(f"Dates run across line {line}. Transpose the table, so that each row is a time.")


def _first_line_without_header(rows: Rows, start: int, pattern: RowPattern) -> int:
    """The first full-width row that is no title. A row such as `NA,NA` is data, though it does not look it."""
    width = len(rows.get(start, []))
    for line, row in rows.items():
        if line >= start:
            break
        is_title = pattern.is_annotation(row) and has_word(row)
        if len(row) >= width and not is_title:
            return line
    return start


def _first_line_under_header(rows: Rows, header: int, start: int, pattern: RowPattern) -> int:
    """The first line of data, past any rows of units or descriptions."""
    below = [line for line in rows if line > header]
    if not below:
        raise InverterError(f"The table has the names {quoted(rows[header])} but no rows of data. Export it again.")
    while below[0] < start and _explains_header(rows[below[0]], pattern):
        line = below.pop(0)
        log.warning(f"Line {line}, under the header, holds no data and is skipped: {quoted(rows[line])}.")
    return below[0]


def _explains_header(row: list[str], pattern: RowPattern) -> bool:
    """Whether a row under the header is one such as `,kW,°C`. In a single column it could be a stray word."""
    if len(pattern.value_columns) <= 1 or not pattern.is_annotation(row):
        return False
    # Without dates, `NA,NA` is a row of missing values. A dash stands for no unit.
    return pattern.date_column is not None or Kind.WORD in pattern.kinds(row) or "-" in row


def _end_of_data(raw: RawTable, pattern: RowPattern) -> int:
    """How many rows are left without the totals, notes and blank rows at the end."""
    filled = np.flatnonzero(~blank_rows(raw.frame))
    for footer_rows, position in enumerate(filled[::-1]):
        row = as_text(pd.Series(raw.frame.iloc[position].tolist(), dtype=object)).tolist()
        if footer_rows == _MOST_FOOTER_ROWS or not _is_footer(row, pattern):
            return int(position) + 1
        cells = [cell for cell in row if cell]
        log.warning(f"The footer on {raw.where(position)} is left out: {quoted(cells, 3)}.")
    return 0


def _is_footer(row: list[str], pattern: RowPattern) -> bool:
    if pattern.date_column is None:
        return _is_footer_without_dates(row, pattern)
    label = row[pattern.date_column]
    if pattern.fits(row) or label[:1].isdigit():
        return False
    if _names_a_total(row) or Kind.NUMBER not in pattern.kinds(row):
        return True
    # Beside numbers, a label with a digit, such as `Feb 9`, is a mistyped date, which must not vanish.
    return kind_of(label) is Kind.WORD and not re.search(r"\d", label)


def _is_footer_without_dates(row: list[str], pattern: RowPattern) -> bool:
    values = [row[column] for column in pattern.value_columns]
    first_value = values[0] if values else row[0]
    # In a row that has its values, `mean` in a text column further right is an ordinary label.
    labels = [row[0], *values] if first_value else row
    if _names_a_total(labels):
        return True
    kinds = pattern.kinds(row)
    fills_only_first_cell = len(row) > 1 and not any(row[1:])  # as `Source: the office` does
    return fills_only_first_cell and Kind.WORD in kinds and Kind.NUMBER not in kinds


def _names_a_total(cells: list[str]) -> bool:
    return any(_TOTAL.fullmatch(cell) for cell in cells)


def _without_repeated_headers(body: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    """Files joined end to end repeat their header."""
    names = names[:20]  # enough to know it by
    repeats = np.arange(len(body))
    for column, name in enumerate(names):
        matches = as_text(body[column].iloc[repeats]) == name
        repeats = repeats[matches.to_numpy(bool)]
    if len(repeats) and has_word(names):  # a row of data may equal a header of numbers
        return body.drop(body.index[repeats])
    return body


def _used_columns(body: pd.DataFrame, names: list[str], row_word: str) -> list[int]:
    """The columns that have a name or hold something. Cells past the end of the header are refused."""
    used = []
    for column in range(body.shape[1]):
        is_under_header = column < len(names)
        if is_under_header and names[column]:
            used.append(column)
            continue
        filled = (as_text(body[column]) != "").to_numpy(bool)
        if not filled.any():
            continue
        if names and not is_under_header:
            raise too_many_cells(f"{row_word} {body.index[int(filled.argmax())]}")
        used.append(column)
    if used and not names:
        return list(range(used[0], used[-1] + 1))  # names are positions, which a silent sensor must not shift
    return used
