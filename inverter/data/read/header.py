"""Which of the rows above the data holds the column names, and what they are."""

import re
from typing import NamedTuple

import numpy as np

from inverter.data.read.pattern import RowPattern, Rows, has_word
from inverter.data.read.spellings import TIME_NAME, Kind, is_named, kind_of
from inverter.data.write import unescape_text

_UNIT = re.compile(
    r"[\[(].*[\])]|[°%$€£¥µ].{0,6}|\w{1,4}/\w{1,3}|-|units?|[kMG]?Wh?|[kcm]m|kg|hPa|mbar|pp[mb]|deg ?[CF]?|EUR|USD"
    r"|(?i:[ymdhs]{2,4}([-/.: ][ymdhs]{2,4})+)"
)
_FRACTION = re.compile(r"-?\d+[.,]\d+")
_ID = re.compile(r"[0-9]{1,18}")
_PLAIN_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]{1,2})?")


class _Merit(NamedTuple):
    """What speaks for a row as the header, weightiest first."""

    is_not_units: bool
    columns_named: int
    is_all_words: bool
    names_time: bool
    distinct_names: int  # group names repeat
    earliness: int  # minus the number of rows above that look like data


def find_header(rows: Rows, start: int, pattern: RowPattern) -> int | None:
    """The line that holds the names, if any does. The data seems to begin on line `start`."""
    if not pattern.value_columns:
        return min(rows)
    candidates = _candidates(rows, start, pattern)
    if candidates:
        return _best_candidate(rows, candidates, pattern)
    if pattern.date_column is not None or start not in rows:
        return None
    body = [row for line, row in rows.items() if line > start]
    return start if _is_numeric_header(rows[start], body, pattern) else None


def column_names(header: list[str], above: list[str], below: list[str]) -> list[str]:
    """The header's names. Where they repeat, a neighbouring row of group names tells them apart.

    >>> column_names(["date", "low", "high", "low", "high"], above=["", "North", "", "South", ""], below=[])
    ['date', 'North low', 'North high', 'South low', 'South high']
    """
    names = [unescape_text(name) for name in header]
    filled = [name for name in names if name]
    if len(set(filled)) == len(filled):
        return names
    if _could_be_groups(above, names):
        return _join_rows(_spread_right(above), names)
    if _could_be_groups(below, names):
        return _join_rows(names, _spread_right(below))
    return names


def _could_be_groups(row: list[str], names: list[str]) -> bool:
    return len(row) == len(names) and any(row[1:])  # a title fills only the first cell


def _spread_right(groups: list[str]) -> list[str]:
    """Each column's group. A merged cell has its text on the left."""
    spread = list(groups)
    for column in range(1, len(spread)):
        spread[column] = spread[column] or spread[column - 1]
    return spread


def _join_rows(upper: list[str], lower: list[str]) -> list[str]:
    return [f"{first} {second}".strip() for first, second in zip(upper, lower, strict=True)]


def _candidates(rows: Rows, start: int, pattern: RowPattern) -> dict[int, int]:
    """The lines that could be the header, each with the number of rows above it that look like data."""
    top_row = rows[min(rows)]
    if pattern.fits(top_row) and len(_filled_cells(top_row, pattern)) == len(pattern.value_columns):
        return {}  # the file opens with a full row of data, so words further down are strays
    candidates = {}
    data_rows_above = 0
    for line, row in rows.items():
        if line >= start:
            break
        if pattern.fits(row):
            data_rows_above += 1
        elif _is_wider_than_a_title(row, pattern) and _could_be_names(row, pattern):
            candidates[line] = data_rows_above
    return candidates


def _filled_cells(row: list[str], pattern: RowPattern) -> list[str]:
    return [cell for cell in pattern.cells(row) if cell]


def _is_wider_than_a_title(row: list[str], pattern: RowPattern) -> bool:
    filled = len(_filled_cells(row, pattern))
    if filled > 1 or len(pattern.value_columns) <= 1:
        return True
    return filled == 1 and len(row) > 1 and not row[0]  # one name beside an unnamed index, as in `,load`


def _could_be_names(row: list[str], pattern: RowPattern) -> bool:
    """Names may be whole numbers, but a fraction is a measurement, except in a row such as `time,0.5,1.5`."""
    cells = pattern.cells(row)
    has_fraction = any(_FRACTION.fullmatch(cell) for cell in cells)
    if has_fraction and not is_named(cells[0], TIME_NAME):
        return False
    if has_word(row):
        return True
    return pattern.date_column is not None and not pattern.is_annotation(row)  # `,101,102` above dated rows


def _best_candidate(rows: Rows, candidates: dict[int, int], pattern: RowPattern) -> int:
    """The candidate line that names the most columns, and is no row of units or of group names."""
    merits = {
        line: _merit(rows[line], pattern, data_rows_above, follows_candidate=line - 1 in candidates)
        for line, data_rows_above in candidates.items()
    }
    highest = max(merits.values())
    best = [line for line, merit in merits.items() if merit == highest]
    # Of two full rows together, the second explains the first. Otherwise the rows above are titles.
    is_pair = len(best) == 2 and best[1] == best[0] + 1
    return best[0] if is_pair and len(pattern.value_columns) > 1 else best[-1]


def _merit(row: list[str], pattern: RowPattern, data_rows_above: int, follows_candidate: bool) -> _Merit:
    names = _filled_cells(row, pattern)
    columns_named = len(names)
    if len(pattern.value_columns) > 1 and not row[0]:
        columns_named += 1  # the name above an index is often blank
    return _Merit(
        is_not_units=not (follows_candidate and _is_units(names)),
        columns_named=columns_named,
        is_all_words=all(kind_of(name) is Kind.WORD for name in names),
        names_time=any(is_named(cell, TIME_NAME) for cell in row[:100]),
        distinct_names=len(set(names)),
        earliness=-data_rows_above,
    )


def _is_units(cells: list[str]) -> bool:
    units = [cell for cell in cells if _UNIT.fullmatch(cell)]
    return bool(units) and 2 * len(units) >= len(cells)


def _is_numeric_header(first: list[str], body: list[list[str]], pattern: RowPattern) -> bool:
    """Whether a first row of numbers holds ids: distinct whole numbers that are unlike the data under them."""
    columns = [column for column in pattern.value_columns if column < len(first)]
    if not columns:
        return False
    corner = kind_of(first[columns[0]])
    index_width = 0 if corner is Kind.NUMBER else 1  # `,0,1,2` and `step,101,102` start above an index
    ids = _as_ids(first, columns[index_width:])
    if not ids:
        return False
    are_positions = all(number == column - index_width for column, number in ids.items())  # pandas writes 0,1,2
    if corner is Kind.WORD or (are_positions and len(ids) > 2):
        return True
    return _is_unlike_the_data(ids, body, are_positions)


def _as_ids(row: list[str], columns: list[int]) -> dict[int, int]:
    """The number in each column; none unless all the cells are distinct whole numbers."""
    cells = [row[column] for column in columns]
    are_distinct = len(set(cells)) == len(cells)
    if not are_distinct or not all(_ID.fullmatch(cell) for cell in cells):
        return {}
    return {column: int(row[column]) for column in columns}


def _is_unlike_the_data(ids: dict[int, int], body: list[list[str]], are_positions: bool) -> bool:
    """Whether the ids stand above fractions, as 0 above 0.5, or far from their columns, as 7738 above 64."""
    chance_of_whole_row = 1.0
    far_off = 0
    for column, number in ids.items():
        cells = _plain_numbers(body, column)
        whole_cells = sum("." not in cell for cell in cells)
        chance_of_whole_row *= (whole_cells + 1) / (len(cells) + 1)
        values = np.array(cells, dtype=float)
        if len(values) >= 5 and abs(number - np.median(values)) > 5 * max(np.ptp(values), 1):
            far_off += 1
    too_unlikely = 0.2 if are_positions else 1e-5  # `0,1` is half a proof by itself
    return chance_of_whole_row < too_unlikely or far_off >= 0.8 * len(ids)


def _plain_numbers(rows: list[list[str]], column: int) -> list[str]:
    cells = [row[column].replace(",", ".") for row in rows if column < len(row)]
    return [cell for cell in cells if _PLAIN_NUMBER.fullmatch(cell)]
