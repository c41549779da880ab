"""Which of the rows above the data holds the column names, and what they are."""

import re

import numpy as np

from inverter.data.read.spellings import TIME_NAME, Kind, is_named, kind_of
from inverter.data.write import unescape_text

_UNIT = re.compile(
    r"[\[(].*[\])]|[°%$€£¥µ].{0,6}|\w{1,4}/\w{1,3}|-|units?|[kMG]?Wh?|[kcm]m|kg|hPa|mbar|pp[mb]|deg ?[CF]?|EUR|USD"
    r"|(?i:[ymdhs]{2,4}([-/.: ][ymdhs]{2,4})+)"
)


def best_header(rows: dict[int, list[str]], data_rows_above: dict[int, int], value_columns: list[int]) -> int:
    """The candidate line that names the most columns, and is no row of units or of group names."""

    def merit(line: int) -> tuple[int, ...]:
        row = rows[line]
        names = [row[column] for column in value_columns if column < len(row) and row[column]]
        covered = len(names) + (len(value_columns) > 1 and not row[0])  # the name above an index is often blank
        is_units = line - 1 in data_rows_above and _is_units(names)
        is_worded = all(kind_of(name) is Kind.WORD for name in names)
        names_time = any(is_named(cell, TIME_NAME) for cell in row[:100])
        return not is_units, covered, is_worded, names_time, len(set(names)), -data_rows_above[line]

    merits = {line: merit(line) for line in data_rows_above}
    highest = max(merits.values())
    best = [line for line in merits if merits[line] == highest]
    # Of two full rows together, the second explains the first. Otherwise the rows above are titles.
    return best[0] if len(value_columns) > 1 and best == [best[0], best[0] + 1] else best[-1]


def column_names(header: list[str], above: list[str] | None, below: list[str] | None) -> list[str]:
    """The header's names. Where they repeat, a neighbouring row of group names tells them apart."""
    names = [unescape_text(name) for name in header]
    filled = [name for name in names if name]
    if len(set(filled)) == len(filled):
        return names
    for groups in (above, below):
        if groups and len(groups) == len(names) and any(groups[1:]):
            spread = list(groups)
            for column in range(1, len(spread)):
                spread[column] = spread[column] or spread[column - 1]  # a merged cell has its text on the left
            pairs = zip(spread, names, strict=True) if groups is above else zip(names, spread, strict=True)
            return [" ".join(pair).strip() for pair in pairs]
    return names


def is_numeric_header(first: list[str], body: list[list[str]], value_columns: list[int]) -> bool:
    """Whether a first row of numbers holds ids: distinct whole numbers that are unlike the data under them."""
    columns = [column for column in value_columns if column < len(first)]
    has_label = bool(columns) and kind_of(first[columns[0]]) is not Kind.NUMBER
    ids = {column: first[column] for column in columns[has_label:]}
    if not ids or len(set(ids.values())) < len(ids) or not all(re.fullmatch("[0-9]{1,18}", id) for id in ids.values()):
        return False
    counts_columns = all(int(id) == column - has_label for column, id in ids.items())
    if (counts_columns and len(ids) > 2) or (has_label and kind_of(first[columns[0]]) is Kind.WORD):
        return True
    chance_of_whole_row, far_off = 1.0, 0
    for column, id in ids.items():
        cells = [row[column].replace(",", ".") for row in body if column < len(row)]
        cells = [cell for cell in cells if re.fullmatch(r"-?[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]{1,2})?", cell)]
        chance_of_whole_row *= (sum("." not in cell for cell in cells) + 1) / (len(cells) + 1)
        values = np.array(cells, dtype=float)
        far_off += len(values) >= 5 and abs(int(id) - np.median(values)) > 5 * max(np.ptp(values), 1)
    return chance_of_whole_row < (0.2 if counts_columns else 1e-5) or far_off >= 0.8 * len(ids)


def _is_units(cells: list[str]) -> bool:
    return 2 * sum(_UNIT.fullmatch(cell) is not None for cell in cells) >= max(len(cells), 1)
