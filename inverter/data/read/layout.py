"""Finding the table in a sheet of cells: titles above it, its header, a row of units, totals and notes below."""

import logging
import re
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from inverter.data.names import quoted, unique_names
from inverter.data.read.header import best_header, column_names, is_numeric_header
from inverter.data.read.options import Reading
from inverter.data.read.raw import RawTable, as_text, blank_rows
from inverter.data.read.spellings import TIME_NAME, Kind, is_named, kind_of
from inverter.errors import InverterError

log = logging.getLogger("inverter")

HEAD_ROWS = 200
_MOST_FOOTER_ROWS = 30
_TOTAL = re.compile(r"((grand |sub)?totals?|sum|summe|gesamt|average|mean|合計|合计|총계|합계)\b.{0,20}", re.IGNORECASE)


@dataclass(frozen=True)
class Pattern:
    """Which columns of the data rows hold numbers or dates."""

    value_columns: list[int]
    date_column: int | None

    def kinds(self, row: list[str]) -> list[Kind]:
        return [kind_of(row[column]) for column in self.value_columns if column < len(row)]

    def fits(self, row: list[str]) -> bool:
        if self.date_column is not None:
            return self.date_column < len(row) and kind_of(row[self.date_column]) is Kind.DATE
        kinds = self.kinds(row)
        return kinds.count(Kind.NUMBER) > kinds.count(Kind.WORD)

    def is_annotation(self, row: list[str]) -> bool:
        """Whether the row is made of words where the data has values."""
        kinds = self.kinds(row)
        is_wordy = kinds.count(Kind.WORD) > kinds.count(Kind.NUMBER)
        return not self.fits(row) and (is_wordy or set(kinds) <= {Kind.BLANK})

    def could_name(self, row: list[str]) -> bool:
        """Whether the row could be a header. Ids may be whole numbers, but a fraction is a measurement."""
        cells = [row[column] for column in self.value_columns if column < len(row)]
        if any(re.fullmatch(r"-?\d+[.,]\d+", cell) for cell in cells) and not is_named(cells[0], TIME_NAME):
            return False
        return Kind.WORD in map(kind_of, row) or (self.date_column is not None and not self.is_annotation(row))


@dataclass(frozen=True)
class Layout:
    first_line: int
    header_line: int | None
    names: list[str]
    pattern: Pattern


def find_layout(head: dict[int, list[str]], reading: Reading) -> Layout:
    """The layout, from the first rows by line number."""
    rows = {line: row for line, row in head.items() if any(row) and line >= (reading.header or 0)}
    if not rows or (reading.header and reading.header not in rows):
        remedy = f"Line {reading.header} holds no names; check --header." if reading.header else "Export it again."
        raise InverterError(f"The table is empty. {remedy}")
    if words := {code for code in reading.missing if kind_of(code) is Kind.WORD}:
        rows = {line: ["NA" if cell in words else cell for cell in row] for line, row in rows.items()}
    pattern = _pattern_of(list(rows.values())[len(rows) // 2 :])
    start = _start_of_data(rows, pattern)
    above = {line: row for line, row in rows.items() if line < start}
    for line, row in above.items():
        if pattern.date_column is None and 2 * pattern.kinds(row).count(Kind.DATE) > max(len(pattern.kinds(row)), 4):
            raise InverterError(f"Dates run across line {line}. Transpose the table, so that each row is a time.")
    header = _header_line(rows, start, pattern) if reading.header is None else reading.header or None
    if header is None:
        width = len(rows.get(start, []))
        titles = {line for line, row in above.items() if pattern.is_annotation(row) and Kind.WORD in map(kind_of, row)}
        data = (line for line, row in above.items() if len(row) >= width and line not in titles)
        return Layout(min(data, default=start), None, [], pattern)
    below = [line for line in rows if line > header]
    if not below:
        raise InverterError(f"The table has the names {quoted(rows[header])} but no rows of data. Export it again.")
    first = below[0]
    while first < start and len(pattern.value_columns) > 1 and pattern.is_annotation(rows[first]):
        if pattern.date_column is None and Kind.WORD not in pattern.kinds(rows[first]) and "-" not in rows[first]:
            break  # a row of missing values
        log.warning(f"Line {first}, under the header, holds no data and is skipped: {quoted(rows[first])}.")
        first = below[below.index(first) + 1]
    neighbours = [above.get(line) if line < first else None for line in (header - 1, header + 1)]
    return Layout(first, header, column_names(rows[header], *neighbours), pattern)


def apply_layout(raw: RawTable, layout: Layout) -> RawTable:
    """The raw with named columns, and without its footer, repeated headers and empty unnamed columns."""
    body = raw.frame.iloc[: _end_of_data(raw, layout.pattern)]
    names = layout.names + [""] * (body.shape[1] - len(layout.names))
    if layout.header_line:
        body = _without_repeated_headers(body, layout.names)
    used = []
    for column, name in enumerate(names[: body.shape[1]]):
        filled = None if name else (as_text(body[column]) != "").to_numpy(bool)
        if filled is None or filled.any():
            used.append(column)
        if filled is not None and filled.any() and column >= len(layout.names) > 0:
            raise too_many_cells(f"{raw.row_word} {body.index[int(filled.argmax())]}")
    if not layout.header_line and used:
        used = list(range(used[0], used[-1] + 1))  # names are positions, which a silent sensor must not shift
    unique = unique_names(names[column] for column in used)
    return replace(
        raw,
        frame=(body if len(used) == body.shape[1] else body[used]).set_axis(unique, axis=1),
        notes=[*raw.notes, f"header on {raw.row_word} {layout.header_line}" if layout.names else "no header"],
        unnamed=frozenset(name for name, column in zip(unique, used, strict=True) if not names[column]),
        is_file=True,
    )


def too_many_cells(where: str) -> InverterError:
    return InverterError(
        f"There are more cells on {where} than the table has columns. Name every column, put quotes around "
        "values that contain the separator, or give --separator or --header."
    )


def _pattern_of(rows: list[list[str]]) -> Pattern:
    columns = list(range(max(map(len, rows))))
    value_columns, date_columns = [], {}
    for column in columns if len(columns) <= 120 else columns[:100] + columns[-20:]:
        kinds = [kind_of(row[column]) for row in rows if column < len(row)]
        numbers, dates = kinds.count(Kind.NUMBER), kinds.count(Kind.DATE)
        if numbers + dates >= max(kinds.count(Kind.WORD), 1):
            value_columns.append(column)
        if 2 * dates >= len(rows):
            date_columns[column] = dates
    return Pattern(value_columns, max(date_columns, key=date_columns.__getitem__, default=None))


def _start_of_data(rows: dict[int, list[str]], pattern: Pattern) -> int:
    """The line that opens the first run of three data rows; shorter runs may be an export's details."""
    lines = list(rows)
    fits = "".join("+" if pattern.fits(row) else "-" for row in rows.values())
    position = next((fits.find(run) for run in ("+++", "++", "+") if run in fits), None)
    if position is None:
        return lines[0] + 1
    return lines[position]


def _header_line(rows: dict[int, list[str]], start: int, pattern: Pattern) -> int | None:
    if not pattern.value_columns:
        return min(rows)
    candidates = {}
    data_rows_above = 0
    for line, row in rows.items():
        covered = sum(bool(row[column]) for column in pattern.value_columns if column < len(row))
        if line >= start or (pattern.fits(row) and line == min(rows) and covered == len(pattern.value_columns)):
            break
        is_wide = covered > 1 or len(pattern.value_columns) <= 1 or (covered and len(row) > 1 and not row[0])
        if pattern.fits(row):
            data_rows_above += 1
        elif is_wide and pattern.could_name(row):
            candidates[line] = data_rows_above
    if candidates:
        return best_header(rows, candidates, pattern.value_columns)
    body = [row for line, row in rows.items() if line > start]
    is_header = pattern.date_column is None and is_numeric_header(rows[start], body, pattern.value_columns)
    return start if is_header else None


def _end_of_data(raw: RawTable, pattern: Pattern) -> int:
    filled = np.flatnonzero(~blank_rows(raw.frame))
    for position in filled[: -_MOST_FOOTER_ROWS - 1 : -1]:
        row = as_text(pd.Series(raw.frame.iloc[position].tolist(), dtype=object)).tolist()
        if not _is_footer(row, pattern):
            return int(position) + 1
        log.warning(f"The footer on {raw.where(position)} is left out: {quoted([c for c in row if c], 3)}.")
    return int(filled[-_MOST_FOOTER_ROWS - 1]) + 1 if len(filled) > _MOST_FOOTER_ROWS else 0


def _is_footer(row: list[str], pattern: Pattern) -> bool:
    if pattern.date_column is not None and (pattern.fits(row) or row[pattern.date_column][:1].isdigit()):
        return False
    labels = [row[column] for column in pattern.value_columns]
    is_undated = pattern.date_column is not None or not row[pattern.value_columns[0] if labels else 0]
    if any(_TOTAL.fullmatch(cell) for cell in (row if is_undated else [row[0], *labels])):
        return True
    kinds = pattern.kinds(row)
    if pattern.date_column is not None:
        label = row[pattern.date_column]
        return Kind.NUMBER not in kinds or (kind_of(label) is Kind.WORD and not re.search(r"\d", label))
    return Kind.WORD in kinds and Kind.NUMBER not in kinds and not any(row[1:]) and len(row) > 1


def _without_repeated_headers(body: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    """Files joined end to end repeat their header."""
    repeats = np.arange(len(body))
    for column, name in enumerate(names[:20]):
        repeats = repeats[(as_text(body[column].iloc[repeats]) == name).to_numpy(bool)]
    is_worded = any(kind_of(name) is Kind.WORD for name in names[:20])
    return body.drop(body.index[repeats]) if len(repeats) and is_worded else body
