"""From the rows of a text file or a sheet to the table in them, without titles, units, totals and broken lines."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from inverter.data.names import quoted, unique_names
from inverter.data.read.header import RowPattern, column_names, find_header, has_word
from inverter.data.read.options import Reading
from inverter.data.read.raw import RawTable, as_text, blank_rows, require_size
from inverter.data.read.spellings import Kind, kind_of
from inverter.errors import InverterError, flag, log

Row = tuple[int, Sequence[Any]]  # a line's number and its cells

HEAD_ROWS = 200  # how many rows the layout is judged by
_MOST_FOOTER_ROWS = 30
_CHUNK = 500_000  # cells that are held as Python strings at a time
_TOTAL = re.compile(r"((grand |sub)?totals?|sum|summe|gesamt|average|mean|合計|合计|총계|합계)\b.{0,20}", re.IGNORECASE)


class Layout(NamedTuple):
    """Where the table starts in a file, and what its columns are called."""

    first_line: int  # of the data
    header_line: int | None
    names: list[str]  # empty without a header
    skipped: dict[int, list[str]]  # the rows of units or descriptions under the header
    pattern: RowPattern
    width: int


def read_rows(rows: Iterator[Row], reading: Reading, note: str, separator: str | None = None) -> RawTable:
    """`separator` is that of a text file. A sheet has none, and leaves out its empty rows and last cells."""
    head = head_of(rows, reading)
    layout = find_layout(head, reading)
    for line, row in layout.skipped.items():
        log.warning(f"Line {line}, under the header, holds no data and is skipped: {quoted(row)}.")
    raw = RawTable(pd.DataFrame(), [note], "line" if separator else "row", separator, is_file=True)
    body = chain((row for row in head if row[0] >= layout.first_line), rows)
    raw.frame = _text_body(body, layout, raw) if separator else _sheet_body(list(body), layout)
    raw.frame = _without_repeated_headers(raw.frame.iloc[: _end_of_data(raw, layout.pattern)], layout.names)

    names = layout.names + [""] * (layout.width - len(layout.names))
    used = [place for place in range(layout.width) if names[place] or (as_text(raw.frame[place]) != "").any()]
    if used and not layout.names:
        used = list(range(used[0], used[-1] + 1))  # names are positions, which a silent sensor must not shift
    unique = unique_names(names[place] for place in used)
    raw.frame = raw.frame[used].set_axis(unique, axis=1)
    raw.unnamed = frozenset(name for name, place in zip(unique, used, strict=True) if not names[place])
    raw.notes.append(f"header on {raw.row_word} {layout.header_line}" if layout.names else "no header")
    return raw


def head_of(rows: Iterator[Row], reading: Reading) -> list[Row]:
    """The first rows, from the header on if the user has named its line."""
    head: list[Row] = []
    filled = 0
    for line, row in rows:
        if line >= (reading.header or 0) and (head or any(cell != "" for cell in row)):
            head.append((line, row))
            filled += any(cell != "" for cell in row)
            require_size(len(head), len(row))
        if filled == HEAD_ROWS:
            break
    return head


def find_layout(head: list[Row], reading: Reading) -> Layout:
    # Without this, a row of the user's word for missing, such as `offline`, would pass for names.
    marks = {code: "NA" for code in reading.missing if kind_of(code) is Kind.WORD}
    rows = {line: [marks.get(str(cell).strip(), str(cell).strip()) for cell in row] for line, row in head}
    rows = {line: row for line, row in rows.items() if any(row)}
    if not rows or (reading.header and reading.header not in rows):
        advice = f"Line {reading.header} holds no names; check {flag('header')}."
        raise InverterError(f"The table is empty. {advice if reading.header else 'Export it again.'}")
    pattern = RowPattern.of(rows)
    start = pattern.start_of_data(rows)
    header = find_header(rows, start, pattern) if reading.header is None else reading.header
    if not header:
        # A row such as `NA,NA` is data, though it does not look it.
        titles = [line for line, row in rows.items() if pattern.is_annotation(row) and has_word(row)]
        first = min([start, *(line for line in rows if len(rows[line]) >= pattern.width and line not in titles)])
        width = max([pattern.width, *(len(row) for row in rows.values() if pattern.fits(row))])
        return Layout(first, None, [], {}, pattern, width)

    below, skipped = [line for line in rows if line > header], {}
    if not below:
        raise InverterError(f"The table has the names {quoted(rows[header])} but no rows of data. Export it again.")
    while below[0] < start and _explains_header(rows[below[0]], pattern):
        line = below.pop(0)
        skipped[line] = rows[line]
    names = column_names(rows[header], rows.get(header - 1, []), skipped.get(header + 1, []))
    names = names[: [*names, ""].index("", min(pattern.width, len(names)))]  # a stray cell further right names nothing
    return Layout(below[0], header, names, skipped, pattern, len(names))


def _explains_header(row: list[str], pattern: RowPattern) -> bool:
    """Whether a row under the header is one such as `,kW,°C`. In a single column it could be a stray word."""
    if len(pattern.value_columns) <= 1 or not pattern.is_annotation(row):
        return False
    # Without dates, `NA,NA` is a row of missing values. A dash stands for no unit.
    return pattern.date_column is not None or Kind.WORD in pattern.kinds(row) or "-" in row


def _sheet_body(rows: list[Row], layout: Layout) -> pd.DataFrame:
    width = layout.width
    if beside := [line for line, row in rows if len(row) > width]:
        log.warning(f"Cells beside the table, under no name, are left out, first on row {beside[0]}.")
    inside = {line: [*row[:width], *[""] * (width - len(row))] for line, row in rows if any(map(str, row[:width]))}
    lines = range(min(inside, default=1), max(inside, default=0) + 1)
    require_size(len(lines), width)
    return pd.DataFrame(list(inside.values()), list(inside), range(width), dtype=object).reindex(lines, fill_value="")


def _text_body(rows: Iterable[Row], layout: Layout, raw: RawTable) -> pd.DataFrame:
    """Every cell as text, by line number. Of a broken line, only a time that stands first is kept."""
    width, chunks = layout.width, []
    cells: list[str] = []
    lines: list[int] = []
    for line, row in rows:
        if len(row) != width or isinstance(row, tuple):
            if width > 1 and len(row) <= 1 and not "".join(row).strip():
                continue
            if len(row) > width and "".join(row[width:]).strip() and Kind.NUMBER in layout.pattern.kinds(list(row)):
                raise InverterError(
                    f"There are more cells on line {line} than the table has columns. Correct it, name every column, "
                    f"quote values that hold the separator, or give {flag('separator')} or {flag('header')}."
                )
            is_short = len(row) < min(layout.pattern.width, width) and any(re.match(r"\s*-?\d", cell) for cell in row)
            if is_short or (isinstance(row, tuple) and len(row) == width and _is_cut(row[-1], cells[::-width][:50])):
                raw.damaged.append(line)
                row = row[:1] if len(row) > 1 and layout.pattern.date_column == 0 else []
            row = [*row[:width], *[""] * (width - len(row))]
        if len(cells) > _CHUNK:
            require_size(len(lines), width)
            chunks.append(pa.array(cells[: -50 * width], pa.large_string()))
            del cells[: -50 * width]
        cells += row
        lines.append(line)
    require_size(len(lines), width)
    flat = pa.concat_arrays([*chunks, pa.array(cells, pa.large_string())])
    chunks.clear()
    columns = {place: flat.take(np.arange(place, len(flat), width)) for place in range(width)}
    frame = pd.DataFrame({place: pd.arrays.ArrowStringArray(column) for place, column in columns.items()}, lines)
    if raw.damaged:
        log.warning(
            f"Lines that lack cells or are cut off are left out, since their values may be shifted or incomplete: "
            f"{len(raw.damaged):,} in all, the first on line {raw.damaged[0]}."
        )
        if not frame[0][frame[0] != ""].is_unique:  # the first cell isn't all that places a row
            frame.loc[raw.damaged, 0] = ""
    return frame


def _is_cut(cell: str, above: list[str]) -> bool:
    """Whether the last cell of a line without an end is what is left of one: 10 under 1012.5, or Sou under South."""
    if kind_of(cell) is Kind.WORD:
        return cell not in above and any(other.startswith(cell) for other in above)
    found = re.fullmatch(r"\s*(-|-?[1-9]\d*)", cell)
    wholes = [int(number[1]) for other in above if (number := re.match(r"\s*-?(\d+)", other))]
    if not found or len(wholes) < 5:
        return False
    digits = found[1].lstrip("-")
    return len(digits) < len(str(min(wholes))) and 2 * int(digits or 0) < min(wholes)


def _end_of_data(raw: RawTable, pattern: RowPattern) -> int:
    """How many rows are left without the totals, notes and blank rows at the end."""
    filled = np.flatnonzero(~blank_rows(raw.frame))
    for footer_rows, position in enumerate(filled[::-1]):
        row = [str(cell).strip() for cell in raw.frame.iloc[position].tolist()]
        if footer_rows == _MOST_FOOTER_ROWS or not _is_footer(row, pattern):
            return int(position) + 1
        log.warning(f"The footer on {raw.where(position)} is left out: {quoted(list(filter(None, row)), 3)}.")
    return 0


def _is_footer(row: list[str], pattern: RowPattern) -> bool:
    kinds = pattern.kinds(row)
    if pattern.date_column is None or pattern.date_column >= len(row):
        # In a row that has its values, `mean` in a text column further right is an ordinary label.
        labels = [row[0], *pattern.cells(row)] if Kind.NUMBER in kinds[:1] else row
        is_note = len(row) > 1 and not any(row[1:]) and kind_of(row[0]) is Kind.WORD  # as `Source: the office` is
        return is_note or any(map(_TOTAL.fullmatch, labels))
    label = row[pattern.date_column]
    if pattern.fits(row) or label[:1].isdigit():
        return False
    # Beside numbers, a label with a digit, such as `Feb 9`, is a mistyped date, which must not vanish.
    is_word = kind_of(label) is Kind.WORD and not re.search(r"\d", label)
    return is_word or not label or Kind.NUMBER not in kinds or any(map(_TOTAL.fullmatch, row))


def _without_repeated_headers(body: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    """Files joined end to end repeat their header. A row of data may equal a header of numbers."""
    repeats = np.arange(len(body) if has_word(names[:20]) else 0)
    for column, name in enumerate(names[:20]):  # enough to know it by
        repeats = repeats[(as_text(body[column].iloc[repeats]) == name).to_numpy(bool)]
    return body.drop(body.index[repeats]) if len(repeats) else body
