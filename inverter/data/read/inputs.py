"""Opening any input as a RawTable: a path, whose first bytes tell its format, or a frame or array in memory."""

import io
import json
import lzma
import os
import re
import sys
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from inverter.data.names import quoted, unique_names
from inverter.data.read.delimited import read_delimited
from inverter.data.read.options import Reading
from inverter.data.read.raw import RawTable, require_size
from inverter.data.read.spellings import Kind, kind_of
from inverter.data.read.workbook import read_workbook
from inverter.errors import InverterError, log

MAX_BYTES = 1_000_000_000
MAX_WORKBOOK_BYTES = 200_000_000  # of XML, which parses some fifty times slower than CSV
_ZIP_SIGNATURE = b"PK\3\4"  # an xlsx workbook is a zip archive too
_CODECS = {rb"\x1f\x8b": "gzip", rb"BZh.1AY&SY": "bz2", rb"\xfd7zXZ": "xz", rb"\x28\xb5\x2f\xfd": "zstd"}
_ENCRYPTED = 1  # among the flag bits of a zip archive's member
_JSON = re.compile(rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*"')
_DAMAGE = (OSError, EOFError, lzma.LZMAError, zlib.error, zipfile.BadZipFile, pa.ArrowException)


def open_input(data: Any, reading: Reading) -> RawTable:
    """The cells of a path, a frame or an array."""
    if isinstance(data, str | os.PathLike):
        return _read_file(Path(data), reading)
    if hasattr(data, "to_pandas"):  # polars and pyarrow
        data = data.to_pandas()
    if isinstance(data, pd.Series | pd.DataFrame):
        return _read_frame(pd.DataFrame(data), f"a {type(data).__name__}")
    if isinstance(data, Mapping):
        raise InverterError("Cannot read a mapping. Give pandas.DataFrame(data) instead.")
    wanted = "Give a path, a DataFrame, or an array of rows by variates"
    try:
        array = data if isinstance(data, np.ma.MaskedArray) else np.asarray(data)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InverterError(f"Cannot read this {type(data).__name__} ({error}). {wanted}.") from None
    if array.ndim not in (1, 2):
        raise InverterError(f"{wanted}; got a {type(data).__name__} of shape {array.shape}.")
    return _read_frame(pd.DataFrame(array), "an array")


def _read_file(path: Path, reading: Reading) -> RawTable:
    content = _bytes_of(path)
    try:
        content = _unpack(content)
        if content.startswith(b"PAR1") and b"\0" in content[:1000]:  # a CSV's first name may start with PAR1
            file = pyarrow.parquet.ParquetFile(pa.BufferReader(content))
            require_size(file.metadata.num_rows, file.metadata.num_columns)
            return _read_frame(file.read().to_pandas(), "Parquet")
        if content.startswith(_ZIP_SIGNATURE):
            return read_workbook(content, reading)
    except _DAMAGE as error:
        raise InverterError(f"{str(path)!r} is damaged or cut short ({error}). Copy or export it again.") from None
    if not content or content.isspace():
        raise InverterError(f"{str(path)!r} is empty. Export it again.")
    return _read_json(content) if _JSON.match(content) else read_delimited(content, reading)


def _bytes_of(path: Path) -> bytes:
    try:
        if str(path) == "-":
            return _read_within_limit(sys.stdin.buffer)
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
        remedy = "Give fewer columns or a shorter period, or save it as Parquet"
        raise InverterError(f"The file holds more than {limit / 1e6:,.0f} MB once unpacked, the limit. {remedy}.")


def _unpack(content: bytes) -> bytes:
    """What a compressed file holds. A workbook, and a file that is not compressed, come back as they are."""
    packed = io.BytesIO(content)
    if codec := next((codec for signature, codec in _CODECS.items() if re.match(signature, content)), None):
        with lzma.open(packed) if codec == "xz" else pa.input_stream(packed, codec) as stream:
            content = _read_within_limit(stream)
    elif content.startswith(_ZIP_SIGNATURE):
        archive = zipfile.ZipFile(packed)
        if "xl/workbook.xml" in archive.namelist():
            _require_bytes(sum(member.file_size for member in archive.infolist()), MAX_WORKBOOK_BYTES)
            return content
        # Folders, and the metadata that macOS adds, do not count.
        members = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX")]
        if len(members) != 1 or archive.getinfo(members[0]).flag_bits & _ENCRYPTED:
            raise InverterError(f"The archive holds {quoted(members)}, not one table without a password. Unpack it.")
        content = _read_within_limit(archive.open(members[0]))
    if content[257:263] in (b"ustar\0", b"ustar "):
        raise InverterError("The file is a tar archive. Unpack it and give the table inside.")
    return content


def _read_json(content: bytes) -> RawTable:
    """An object on each line, or one list of them. Nested keys are joined with dots."""
    is_list = content.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"[")
    records: dict[int, Any] = {}
    number = 1
    try:
        if is_list:
            records = dict(enumerate(json.loads(content), 1))
        for number, line in enumerate(() if is_list else content.splitlines(), 1):
            if records and content.endswith(line) and not line.rstrip().endswith(b"}") and line.strip():
                log.warning(f"The last line, line {number}, is cut off and left out.")
            elif line.strip():
                records[number] = json.loads(line)
        require_size(len(records), len({key for record in records.values() for key, _ in record.items()}))
    except (json.JSONDecodeError, UnicodeError, AttributeError, RecursionError) as error:
        remedy = "Give an object on each line, or a list of them"
        raise InverterError(f"Cannot read the JSON from line {number} on ({error}). {remedy}.") from None
    raw = _read_frame(pd.json_normalize(list(records.values())), "JSON")
    raw.frame.index, raw.row_word = pd.Index(list(records)), "record" if is_list else "line"
    return raw


def _read_frame(frame: pd.DataFrame, note: str) -> RawTable:
    """The frame's columns, after those levels of its index that say more than a row number."""
    require_size(*frame.shape)
    levels = []
    for level in map(frame.index.get_level_values, range(frame.index.nlevels if len(frame) else 0)):
        is_time = level.dtype.kind in "mM" or isinstance(level, pd.PeriodIndex) or kind_of(str(level[0])) is Kind.DATE
        is_label = frame.index.nlevels > 1 or level.dtype.kind in "OU"
        is_copy = level.name is not None and level.name in frame.columns  # as set_index(drop=False) leaves
        if (level.name is not None or is_time or is_label) and not is_copy:
            values = level.total_seconds() if isinstance(level, pd.TimedeltaIndex) else level
            levels.append(pd.Series(values, name=level.name or ("time" if is_time else "id")))
    names = unique_names([*(level.name for level in levels), *frame.columns])
    parts: list[pd.Series | pd.DataFrame] = [*levels, frame.reset_index(drop=True)]
    unnamed: list[str] = names[len(levels) :] if isinstance(frame.columns, pd.RangeIndex) else []
    return RawTable(pd.concat(parts, axis=1).set_axis(names, axis=1), [note], unnamed=frozenset(unnamed))
