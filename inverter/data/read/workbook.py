"""An xlsx workbook as a RawTable."""

import io
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import openpyxl
import pandas as pd

from inverter.data.names import quoted, require_names, unique_names
from inverter.data.read.layout import Row, find_layout, head_of, read_rows
from inverter.data.read.options import Reading
from inverter.data.read.raw import RawTable, require_size
from inverter.errors import InverterError, flag, log


def read_workbook(content: bytes, reading: Reading) -> RawTable:
    """The sheet that is named, or else the longest that holds a table."""
    try:
        book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
        titles = [sheet.title for sheet in book.worksheets]
        joins = reading.sheet == "all" and "all" not in titles
        if reading.sheet is not None and not joins:
            titles = require_names([reading.sheet], titles, flag("sheet"))
        sheets = {title: list(_rows_of(book[title])) for title in titles}
    except InverterError:  # it is a ValueError, but no sign of damage
        raise
    except (KeyError, ValueError, TypeError, SyntaxError) as error:
        raise InverterError(f"The workbook is damaged ({error}). Save it again as xlsx or CSV.") from None

    tables = _names_by_sheet(sheets, reading) or {title: [] for title in titles}
    longest = max(tables, key=lambda title: len(sheets[title]))
    alike = [title for title, names in tables.items() if title == longest or (names and names == tables[longest])]
    if len(alike) > 1 and not joins:
        raise InverterError(
            f"The sheets {quoted(alike)} have the same columns. "
            f"Join them with {flag('sheet', 'all')}, or pick one, as in {flag('sheet', longest)}."
        )
    if len(tables) > len(alike):
        log.warning(f"Of the sheets {quoted([*tables])}, {quoted(alike)} is read. Pick another with {flag('sheet')}.")
    raw, *others = (read_rows(iter(sheets[title]), reading, f"sheet {quoted(alike)}") for title in alike)
    if others:  # a sheet's name tells its rows apart where they share their times
        column = unique_names([*raw.frame.columns, "sheet"])[-1]
        frame = pd.concat([part.frame for part in (raw, *others)], keys=alike)
        frame[column] = pd.Categorical(frame.index.get_level_values(0))
        raw.frame = frame.set_axis([f"{row} of {title!r}" for title, row in frame.index])
        require_size(*raw.frame.shape)
    return raw


def _rows_of(sheet: Any) -> Iterator[Row]:
    """The rows that hold something, without the empty cells at their ends."""
    sheet.reset_dimensions()  # one stray cell would widen every row
    cells = 0
    for number, row in enumerate(sheet.iter_rows(values_only=True), 1):
        cells += len(row)
        require_size(cells // max(len(row), 1), len(row))
        if filled := [place for place, cell in enumerate(row) if cell is not None and str(cell).strip()]:
            yield number, ["" if cell is None else cell for cell in row[: filled[-1] + 1]]


def _names_by_sheet(sheets: dict[str, list[Row]], reading: Reading) -> dict[str, list[str]]:
    """The column names of each sheet that holds a table, as a cover or a page of notes doesn't."""
    found = {}
    for title, rows in sheets.items():
        head = head_of(iter(rows), reading)
        with suppress(InverterError):
            layout = find_layout(head, reading)
            if sum(layout.pattern.fits(list(map(str, row))) for _, row in head) >= 3:
                found[title] = layout.names
    return found
