"""What a row of data looks like in this file, which tells it from titles, names and notes."""

from dataclasses import dataclass

from inverter.data.read.spellings import Kind, kind_of

Rows = dict[int, list[str]]  # the cells of each row, by line number

# A wider table is judged by this many columns at either end.
_LEFT_COLUMNS, _RIGHT_COLUMNS = 100, 20


@dataclass(frozen=True)
class RowPattern:
    """Which columns of the data rows hold numbers or dates."""

    value_columns: list[int]  # those with dates too
    date_column: int | None

    def cells(self, row: list[str]) -> list[str]:
        """What the row holds where the data has values."""
        return [row[column] for column in self.value_columns if column < len(row)]

    def kinds(self, row: list[str]) -> list[Kind]:
        """The kind of each of those cells."""
        return [kind_of(cell) for cell in self.cells(row)]

    def fits(self, row: list[str]) -> bool:
        """Whether the row looks like data: it has its date or, in a table without dates, more numbers than words."""
        if self.date_column is not None:
            return self.date_column < len(row) and kind_of(row[self.date_column]) is Kind.DATE
        kinds = self.kinds(row)
        return kinds.count(Kind.NUMBER) > kinds.count(Kind.WORD)

    def is_annotation(self, row: list[str]) -> bool:
        """Whether the row has words, or nothing, where the data has values."""
        if self.fits(row):
            return False
        kinds = self.kinds(row)
        is_wordy = kinds.count(Kind.WORD) > kinds.count(Kind.NUMBER)
        return is_wordy or all(kind is Kind.BLANK for kind in kinds)


def find_pattern(rows: Rows) -> RowPattern:
    """The pattern of the later half of the rows, which is clear of titles."""
    sample = list(rows.values())[len(rows) // 2 :]
    columns = list(range(max(map(len, sample))))
    if len(columns) > _LEFT_COLUMNS + _RIGHT_COLUMNS:
        columns = columns[:_LEFT_COLUMNS] + columns[-_RIGHT_COLUMNS:]
    value_columns, date_counts = [], {}
    for column in columns:
        kinds = [kind_of(row[column]) for row in sample if column < len(row)]
        numbers, dates, words = kinds.count(Kind.NUMBER), kinds.count(Kind.DATE), kinds.count(Kind.WORD)
        if numbers + dates >= max(words, 1):
            value_columns.append(column)
        if 2 * dates >= len(sample):
            date_counts[column] = dates
    date_column = max(date_counts, key=lambda column: date_counts[column], default=None)
    return RowPattern(value_columns, date_column)


def start_of_data(rows: Rows, pattern: RowPattern) -> int:
    """The line that opens the first run of three data rows; shorter runs may be an export's details."""
    lines = list(rows)
    fits = [pattern.fits(row) for row in rows.values()]
    for run in (3, 2, 1):
        for position in range(len(lines) - run + 1):
            if all(fits[position : position + run]):
                return lines[position]
    return lines[1] if len(lines) > 1 else lines[0] + 1  # no row fits, so the first is taken for the names


def has_word(row: list[str]) -> bool:
    """Whether any cell is neither a number, a date nor missing."""
    return any(kind_of(cell) is Kind.WORD for cell in row)
