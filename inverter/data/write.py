"""Result frames as files, in the format that the name's ending gives. Users' text stays text in each."""

import gzip
import io
import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from inverter.errors import InverterError
from inverter.files import PathLike, is_stream, write_atomically

EXCEL_ROWS, EXCEL_COLUMNS, EXCEL_FIRST_YEAR = 1_048_576, 16_384, 1900

# Leading apostrophes count too, so that escaping can be undone.
_FORMULA = re.compile(r"'*(\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r])")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
# What XML can't hold, and text that Excel would take for the escape of such a character.
_NOT_XML = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")


def write_table(frame: pd.DataFrame, path: PathLike) -> None:
    """Write the frame, index first, whole or not at all."""
    write_atomically(path, _FORMATS[table_format(path)](frame))


def table_format(path: PathLike) -> str:
    """Which of TABLE_SUFFIXES the file is to be written as.

    >>> table_format("Sales.2024.XLSX"), table_format("sales")
    ('.xlsx', '.csv')
    """
    for suffix in TABLE_SUFFIXES:
        if Path(path).name.lower().endswith(suffix):
            return suffix
    if Path(path).suffix and not is_stream(path):
        raise InverterError(f"Can't write a table to {path}: give it one of the endings {', '.join(TABLE_SUFFIXES)}.")
    return ".csv"


def write_csv(frame: pd.DataFrame, separator: str = ",") -> str:
    """The frame as CSV, index first. Text that would start a formula gets a leading apostrophe.

    >>> write_csv(pd.DataFrame({"=A1": [-1.5]}).rename_axis("step"))
    "step,'=A1\\n0,-1.5\\n"
    """
    safe = frame.copy(deep=False)
    for position, dtype in enumerate(frame.dtypes):
        if dtype.kind in "OU":
            safe.isetitem(position, frame.iloc[:, position].map(_escape_text).array)
    if frame.index.dtype.kind in "OU":
        safe = safe.rename(index=_escape_text)
    safe = safe.rename(columns=_escape_text).rename_axis(index=[_escape_text(name) for name in frame.index.names])
    return safe.to_csv(sep=separator, lineterminator="\n")


def unescape_text(text: str) -> str:
    """The text as it was before write_csv()."""
    return text[1:] if text.startswith("'") and _escape_text(text[1:]) == text else text


def _escape_text(cell: Any) -> Any:
    if not isinstance(cell, str):
        return cell
    text = cell.replace("\r", "\n")  # a bare carriage return is written unquoted, and would start a row
    return f"'{text}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else text


def _flat(frame: pd.DataFrame) -> pd.DataFrame:
    """With the index as ordinary columns, which need names of their own."""
    names = []
    for name in frame.index.names:
        name = str(name or "index")
        while name in frame.columns:
            name += "_"
        names.append(name)
    return frame.rename_axis(index=names).reset_index()


def _json_lines(frame: pd.DataFrame) -> list[str]:
    """One object a row. pandas' own to_json would round to 15 digits, and move the times to UTC."""
    flat = _flat(frame).replace([np.inf, -np.inf], np.nan)  # JSON has neither
    records = flat.astype(object).where(flat.notna(), None).to_dict("records")
    return [json.dumps(record, ensure_ascii=False, default=pd.Timestamp.isoformat) for record in records]


def _workbook(frame: pd.DataFrame) -> bytes:
    flat, content = _flat(frame), io.BytesIO()
    rows, columns = len(flat) + 1, len(flat.columns)
    if rows > EXCEL_ROWS or columns > EXCEL_COLUMNS:
        raise InverterError(
            f"A sheet holds at most {EXCEL_ROWS:,} rows and {EXCEL_COLUMNS:,} columns, and this table has {rows:,} "
            f"and {columns:,}. Write it as .parquet or .csv."
        )
    for name, column in flat.items():
        if column.dtype.kind == "M" and (column.dt.tz is not None or (column.dt.year < EXCEL_FIRST_YEAR).any()):
            flat[name] = column.map(pd.Timestamp.isoformat, na_action="ignore")  # Excel has no such times
        elif column.dtype.kind in "OU":
            flat[name] = column.map(_escape_for_xml)
    with pd.ExcelWriter(content, engine="openpyxl") as writer:
        flat.rename(columns=_escape_for_xml).to_excel(writer, sheet_name="Sheet1", index=False)
        for row in writer.sheets["Sheet1"].iter_rows():
            for cell in row:
                if isinstance(cell.value, str):  # or "=A1" would be a formula, and "#N/A" an error
                    cell.data_type = "s"
    return content.getvalue()


def _escape_for_xml(cell: Any) -> Any:
    """Excel's own escapes, which it undoes as it opens the file."""
    return _NOT_XML.sub(lambda found: f"_x{ord(found[0]):04X}_", cell) if isinstance(cell, str) else cell


_FORMATS: dict[str, Callable[[pd.DataFrame], bytes]] = {
    ".csv": lambda frame: write_csv(frame).encode(),
    ".tsv": lambda frame: write_csv(frame, "\t").encode(),
    ".parquet": lambda frame: _flat(frame).to_parquet(index=False),
    ".xlsx": _workbook,
    ".json": lambda frame: ("[" + ",\n ".join(_json_lines(frame)) + "]\n").encode(),
    ".jsonl": lambda frame: "".join(f"{line}\n" for line in _json_lines(frame)).encode(),
    ".csv.gz": lambda frame: gzip.compress(write_csv(frame).encode(), compresslevel=6, mtime=0),
    ".txt": lambda frame: write_csv(frame).encode(),
}
TABLE_SUFFIXES = tuple(_FORMATS)
