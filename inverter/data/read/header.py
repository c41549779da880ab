"""What a row of data looks like in a file, and which of the rows above the data holds the names."""

import re
from typing import NamedTuple

import numpy as np

from inverter.data.read.spellings import TIME_NAME, Kind, is_named, kind_of
from inverter.data.write import unescape_text

Rows = dict[int, list[str]]  # the cells of each row, by line number

_UNIT = re.compile(
    r"[\[(].*[\])]|[°%$€£¥µ].{0,6}|\w{1,4}/\w{1,3}|-|units?|[kMG]?Wh?|[kcm]m|kg|hPa|mbar|pp[mb]|deg ?[CF]?|EUR|USD"
    r"|(?i:[ymdhs]{2,4}([-/.: ][ymdhs]{2,4})+)"
)
_FRACTION = re.compile(r"-?\d+[.,]\d+")
_PLAIN_NUMBER = re.compile(r"-?[0-9]+([.,][0-9]+)?([eE][-+]?[0-9]{1,2})?")
_LEFT_COLUMNS, _RIGHT_COLUMNS = 100, 20  # a wider table is judged by these


class RowPattern(NamedTuple):
    """Which columns of the data rows hold numbers or dates, and how many cells most of those rows have."""

    value_columns: list[int]  # those with dates too
    date_column: int | None
    width: int

    @classmethod
    def of(cls, rows: Rows) -> "RowPattern":
        """From the later half of the rows, which is clear of titles."""
        sample = list(rows.values())[len(rows) // 2 :]
        columns = list(range(max(map(len, sample))))
        value_columns, dates = [], {}
        for column in sorted({*columns[:_LEFT_COLUMNS], *columns[-_RIGHT_COLUMNS:]}):
            kinds = [kind_of(row[column]) for row in sample if column < len(row)]
            if kinds.count(Kind.NUMBER) + kinds.count(Kind.DATE) >= max(kinds.count(Kind.WORD), 1):
                value_columns.append(column)
            if 2 * kinds.count(Kind.DATE) >= len(sample):
                dates[column] = kinds.count(Kind.DATE)
        width = int(np.quantile([len(row) for row in sample], 0.5, method="higher"))
        return cls(value_columns, max(dates, key=dates.__getitem__, default=None), width)

    def cells(self, row: list[str]) -> list[str]:
        """What the row holds where the data has values."""
        return [row[column] for column in self.value_columns if column < len(row) and row[column]]

    def kinds(self, row: list[str]) -> list[Kind]:
        return [kind_of(cell) for cell in self.cells(row)]

    def fits(self, row: list[str]) -> bool:
        """Whether the row looks like data: it has its date or, in a table without dates, more numbers than words."""
        if self.date_column is not None:
            return self.date_column < len(row) and kind_of(row[self.date_column]) is Kind.DATE
        kinds = self.kinds(row)
        return kinds.count(Kind.NUMBER) > kinds.count(Kind.WORD) + kinds.count(Kind.DATE)

    def is_annotation(self, row: list[str]) -> bool:
        """Whether the row has words, or nothing, where the data has values."""
        kinds = self.kinds(row)
        is_wordy = kinds.count(Kind.WORD) > kinds.count(Kind.NUMBER)
        return not self.fits(row) and (is_wordy or set(kinds) <= {Kind.BLANK})

    def start_of_data(self, rows: Rows) -> int:
        """The line that opens the first run of three data rows; shorter runs may be an export's details."""
        lines, fits = list(rows), "".join("y" if self.fits(row) else "n" for row in rows.values())
        for run in ("yyy", "yy", "y"):
            if run in fits:
                return lines[fits.index(run)]
        return lines[1] if len(lines) > 1 else lines[0] + 1  # no row fits, so the first is taken for the names


def has_word(row: list[str]) -> bool:
    """Whether any cell is neither a number, a date nor missing."""
    return any(kind_of(cell) is Kind.WORD for cell in row)


def find_header(rows: Rows, start: int, pattern: RowPattern) -> int | None:
    """The line that holds the names, if any does. The data seems to begin on line `start`."""
    top_row = rows[min(rows)]
    if not pattern.value_columns:
        return min(rows)
    is_undated = pattern.date_column is None and start in rows
    if is_undated and _are_years(pattern.cells(rows[start])):
        return start
    opens_with_data = pattern.fits(top_row) and len(pattern.cells(top_row)) == len(pattern.value_columns)
    candidates = [line for line, row in rows.items() if line < start and _could_be_names(row, pattern)]
    if candidates and not opens_with_data:
        merits = {line: _merit(rows, line, line - 1 in candidates, pattern) for line in candidates}
        best = [line for line in candidates if merits[line] == max(merits.values())]
        # Of two full rows together, the second explains the first. Otherwise the rows above are titles.
        return best[0] if best[1:] == [best[0] + 1] and len(pattern.value_columns) > 1 else best[-1]
    body = [row for line, row in rows.items() if line > start]
    return start if is_undated and _are_ids(rows[start], body, pattern) else None


def column_names(header: list[str], above: list[str], below: list[str]) -> list[str]:
    """The header's names. Where they repeat, a neighbouring row of group names tells them apart.

    >>> column_names(["date", "low", "high", "low", "high"], above=["", "North", "", "South", ""], below=[])
    ['date', 'North low', 'North high', 'South low', 'South high']
    """
    names = [unescape_text(name) for name in header]
    filled = [name for name in names if name]
    for row in (above, below) if len(set(filled)) < len(filled) else ():
        if len(row) <= len(names) and any(row[1:]):  # a title fills only the first cell
            groups = row + [""] * (len(names) - len(row))
            for column in range(1, len(groups)):  # a merged cell has its text on the left
                groups[column] = groups[column] or groups[column - 1]
            upper, lower = (groups, names) if row is above else (names, groups)
            return [" ".join(pair).strip() if name else "" for name, *pair in zip(names, upper, lower, strict=True)]
    return names


def _could_be_names(row: list[str], pattern: RowPattern) -> bool:
    """Names may be whole numbers, but a fraction is a measurement, except in a row such as `time,0.5,1.5`."""
    cells = pattern.cells(row)
    beside_index = len(cells) == 1 and len(row) > 1 and not row[0]  # as in `,load`
    is_title = len(cells) <= 1 < len(pattern.value_columns) and not beside_index
    has_fraction = any(map(_FRACTION.fullmatch, cells)) and not is_named(cells[0], TIME_NAME)
    if pattern.fits(row) or is_title or has_fraction:
        return False
    is_dated = pattern.date_column is not None
    return has_word(row) or (not pattern.is_annotation(row) if is_dated else Kind.DATE in pattern.kinds(row))


def _merit(rows: Rows, line: int, follows_candidate: bool, pattern: RowPattern) -> tuple[int, ...]:
    """What speaks for a row as the header, weightiest first."""
    row, names = rows[line], pattern.cells(rows[line])
    is_units = follows_candidate and bool(names) and 2 * sum(map(bool, map(_UNIT.fullmatch, names))) >= len(names)
    columns_named = len(names) + (len(pattern.value_columns) > 1 and not row[0])  # an index often has no name
    is_as_wide = not any(row[pattern.width :])
    is_all_words = all(kind_of(name) is Kind.WORD for name in names)
    names_time = any(is_named(cell, TIME_NAME) for cell in row[:_LEFT_COLUMNS])
    data_above = sum(pattern.fits(rows[above]) for above in rows if above < line)
    return not is_units, columns_named, is_as_wide, is_all_words, names_time, len(set(names)), -data_above


def _are_years(cells: list[str]) -> bool:
    years = [int(cell) for cell in cells if re.fullmatch(r"(18|19|20)\d\d", cell)]
    return len(years) >= max(3, len(cells) - 2) and abs(np.median(np.diff(years))) in (1, 5, 10)


def _are_ids(first: list[str], body: list[list[str]], pattern: RowPattern) -> bool:
    """Whether a first row of numbers holds distinct whole ones that are unlike the data under them."""
    columns = [column for column in pattern.value_columns if column < len(first)]
    corner = kind_of(first[columns[0]]) if columns else Kind.NUMBER
    index_width = 0 if corner is Kind.NUMBER else 1  # `,0,1,2` and `step,101,102` start above an index
    cells = {column: first[column] for column in columns[index_width:]}
    if not cells or len({cell for cell in cells.values() if re.fullmatch("[0-9]{1,18}", cell)}) < len(cells):
        return False
    are_positions = all(int(cell) == column - index_width for column, cell in cells.items())  # pandas writes 0,1,2
    if corner is Kind.WORD or (are_positions and len(cells) > 2):
        return True
    chance, far_off = 1.0, 0  # that a row of the data is all whole, as 0 above 0.5; and as 7738 above 64
    for column, cell in cells.items():
        below = [row[column] for row in body if column < len(row) and _PLAIN_NUMBER.fullmatch(row[column])]
        chance *= (sum(not _FRACTION.match(number) for number in below) + 1) / (len(below) + 1)
        values = np.array([number.replace(",", ".") for number in below], dtype=float)
        far_off += len(values) >= 5 and abs(int(cell) - np.median(values)) > 5 * max(np.ptp(values), 1)
    return chance < (0.2 if are_positions else 1e-5) or far_off >= 0.8 * len(cells)  # `0,1` is half a proof
