"""Opening any input as a RawTable: a path, whose first bytes tell its format, or a frame or array in memory."""

import bz2
import gzip
import io
import logging
import lzma
import os
import tarfile
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from inverter.data.names import quoted, require_names, unique_names
from inverter.data.read.delimited import read_delimited
from inverter.data.read.layout import HEAD_ROWS, apply_layout, find_layout
from inverter.data.read.options import Reading
from inverter.data.read.raw import RawTable, as_text, require_size
from inverter.data.read.spellings import Kind, kind_of
from inverter.errors import InverterError, option

log = logging.getLogger("inverter")

MAX_BYTES = 1_000_000_000
MAX_WORKBOOK_BYTES = 200_000_000  # of XML, which parses some fifty times slower than CSV
_ZIP_SIGNATURE = b"PK\3\4"  # an xlsx workbook is a zip archive too
_ENCRYPTED = 1  # among the flag bits of a zip archive's member
_DAMAGE = (OSError, EOFError, lzma.LZMAError, zlib.error, zipfile.BadZipFile, tarfile.TarError, pa.ArrowException)


def open_input(data: object, reading: Reading) -> RawTable:
    """The cells of a path, a Series, a DataFrame or an array."""
    if isinstance(data, str | os.PathLike):
        return _read_file(Path(data), reading)
    if isinstance(data, pd.Series):
        return _read_frame(data.to_frame(), "a Series")
    if isinstance(data, pd.DataFrame):
        return _read_frame(data, "a DataFrame")
    if isinstance(data, Mapping):
        raise InverterError("Cannot read a mapping. Give pandas.DataFrame(data) instead.")
    return _read_array(data)


def _read_file(path: Path, reading: Reading) -> RawTable:
    content = _bytes_of(path)
    try:
        content = _unpack(content)
        if content.startswith(b"PAR1") and b"\0" in content[:1000]:  # a CSV's first name may start with PAR1
            return _read_parquet(content)
        if content.startswith(_ZIP_SIGNATURE):
            return _read_workbook(content, reading)
    except _DAMAGE as error:
        raise InverterError(f"{str(path)!r} is damaged or cut short ({error}). Copy or export it again.") from None
    if not content or content.isspace():
        raise InverterError(f"{str(path)!r} is empty. Export it again.")
    return read_delimited(content, reading)


def _bytes_of(path: Path) -> bytes:
    try:
        with path.expanduser().open("rb") as file:
            return _read_within_limit(file)
    except FileNotFoundError:
        raise InverterError(f"There is no file {str(path)!r}. Check the path.") from None
    except OSError as error:
        cause = "it is a folder" if path.is_dir() else error.strerror
        raise InverterError(f"Cannot read {str(path)!r}: {cause}. Give the path of a readable table file.") from None


def _read_within_limit(stream: IO[bytes] | io.BufferedIOBase) -> bytes:
    """All of a stream, read in pieces because a small archive can unpack to any size."""
    content = io.BytesIO()
    while piece := stream.read(1 << 24):
        content.write(piece)
        _require_bytes(content.tell(), MAX_BYTES)
    return content.getvalue()


def _require_bytes(size: int, limit: int) -> None:
    if size > limit:
        raise InverterError(
            f"The file holds more than {limit / 1e6:,.0f} MB once unpacked, which is the limit. "
            "Give fewer columns or a shorter period, or save it as Parquet."
        )


def _unpack(content: bytes) -> bytes:
    """What a compressed file holds. A workbook, and a file that is not compressed, come back as they are."""
    packed = io.BytesIO(content)
    if content.startswith(b"\x1f\x8b"):
        content = _read_within_limit(gzip.GzipFile(fileobj=packed))
    elif content.startswith(b"\xfd7zXZ"):
        content = _read_within_limit(lzma.open(packed))  # noqa: SIM115  (it wraps memory)
    elif content.startswith(b"BZh") and content[4:10] == b"1AY&SY":
        content = _read_within_limit(bz2.BZ2File(packed))
    elif content.startswith(b"\x28\xb5\x2f\xfd"):
        content = _read_within_limit(pa.input_stream(packed, compression="zstd"))
    elif content.startswith(_ZIP_SIGNATURE):
        archive = zipfile.ZipFile(packed)
        if "xl/workbook.xml" in archive.namelist():
            _require_bytes(sum(member.file_size for member in archive.infolist()), MAX_WORKBOOK_BYTES)
            return content
        content = _read_only_member(archive)
    if content[257:263] in (b"ustar\0", b"ustar "):
        raise InverterError("The file is a tar archive. Unpack it and give the table inside.")
    return content


def _read_only_member(archive: zipfile.ZipFile) -> bytes:
    """The one file in an archive. Folders, and the metadata that macOS adds, do not count."""
    members = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX")]
    if len(members) != 1 or archive.getinfo(members[0]).flag_bits & _ENCRYPTED:
        raise InverterError(
            f"The archive holds {quoted(members)}, not one table without a password. "
            "Unpack it and give one CSV, Parquet or xlsx file."
        )
    return _read_within_limit(archive.open(members[0]))


def _read_parquet(content: bytes) -> RawTable:
    file = pyarrow.parquet.ParquetFile(pa.BufferReader(content))
    require_size(file.metadata.num_rows, file.metadata.num_columns)
    return _read_frame(file.read().to_pandas(), "Parquet")


def _read_workbook(content: bytes, reading: Reading) -> RawTable:
    sheets = _load_sheets(content, reading.sheet)
    name = _pick_sheet(sheets)
    sheet = sheets[name]
    layout = find_layout(dict(enumerate(_head_of(sheet), 1)), reading)
    body = sheet.set_axis(range(1, len(sheet) + 1)).loc[layout.first_line :]
    return apply_layout(RawTable(body, [f"sheet {name!r}"]), layout)


def _load_sheets(content: bytes, wanted: str | None) -> dict[str, pd.DataFrame]:
    """The wanted sheet, or else all of them, by name."""
    try:
        book = pd.ExcelFile(io.BytesIO(content), engine="openpyxl")
        names = [str(name) for name in book.sheet_names]
        if wanted is not None:
            names = require_names([wanted], names, option("Reading.sheet"))
        return pd.read_excel(book, names, header=None, dtype=object, na_filter=False)
    except InverterError:  # it is a ValueError, but no sign of damage
        raise
    except (KeyError, ValueError, TypeError, SyntaxError) as error:
        raise InverterError(f"The workbook is damaged ({error}). Save it again as xlsx or CSV.") from None


def _pick_sheet(sheets: dict[str, pd.DataFrame]) -> str:
    """The longest sheet, passing over covers and notes."""
    tables = [name for name, sheet in sheets.items() if _holds_table(sheet)] or list(sheets)
    longest = max(tables, key=lambda name: len(sheets[name]))
    if len(tables) > 1:
        log.warning(
            f"Of the sheets {quoted(tables)}, the longest, {longest!r}, is read. "
            f"Pick another with {option('Reading.sheet')}."
        )
    return longest


def _holds_table(sheet: pd.DataFrame) -> bool:
    rows_with_numbers = sum(Kind.NUMBER in map(kind_of, row) for row in _head_of(sheet))
    return rows_with_numbers >= 3


def _head_of(sheet: pd.DataFrame) -> list[list[str]]:
    return sheet.head(HEAD_ROWS).apply(as_text).to_numpy().tolist()


def _read_array(data: Any) -> RawTable:
    wanted = "Give a path, a DataFrame, or an array of rows by variates"
    try:
        array = data if isinstance(data, np.ma.MaskedArray) else np.asarray(data)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InverterError(f"Cannot read this {type(data).__name__} ({error}). {wanted}.") from None
    if array.ndim not in (1, 2):
        raise InverterError(f"{wanted}; got a {type(data).__name__} of shape {array.shape}.")
    return _read_frame(pd.DataFrame(array), "an array")


def _read_frame(frame: pd.DataFrame, note: str) -> RawTable:
    """The frame's columns, after those levels of its index that say more than a row number."""
    require_size(*frame.shape)
    all_levels = [frame.index.get_level_values(number) for number in range(frame.index.nlevels)]
    levels = [level for level in all_levels if _is_informative(level, frame)]
    parts: list[pd.Series | pd.DataFrame] = [*map(_level_as_column, levels), frame.reset_index(drop=True)]
    names = unique_names([*map(_level_name, levels), *frame.columns])
    cells = pd.concat(parts, axis=1).set_axis(names, axis=1)
    unnamed: list[str] = names[len(levels) :] if isinstance(frame.columns, pd.RangeIndex) else []
    return RawTable(cells, [note], unnamed=frozenset(unnamed))


def _is_informative(level: pd.Index, frame: pd.DataFrame) -> bool:
    if not len(level):
        return False
    if level.name is not None:
        return level.name not in frame.columns  # set_index(drop=False) leaves a copy
    return frame.index.nlevels > 1 or _holds_times(level)


def _holds_times(level: pd.Index) -> bool:
    return level.dtype.kind in "mM" or isinstance(level, pd.PeriodIndex) or kind_of(str(level[0])) is Kind.DATE


def _level_name(level: pd.Index) -> object:
    if level.name:
        return level.name
    return "time" if _holds_times(level) else "id"


def _level_as_column(level: pd.Index) -> pd.Series:
    if isinstance(level, pd.TimedeltaIndex):
        return pd.Series(level.total_seconds())
    return pd.Series(level)
