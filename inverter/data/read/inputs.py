"""Opening a path: unpacking it and telling its format from its first bytes."""

import bz2
import gzip
import io
import logging
import lzma
import tarfile
import zipfile
import zlib
from pathlib import Path
from typing import IO

import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from inverter.data.names import quoted, require_names
from inverter.data.read import limits
from inverter.data.read.delimited import read_delimited
from inverter.data.read.frames import read_frame
from inverter.data.read.layout import HEAD_ROWS, apply_layout, find_layout
from inverter.data.read.options import Reading
from inverter.data.read.raw import RawTable, as_text
from inverter.data.read.spellings import Kind, kind_of
from inverter.errors import InverterError, option

log = logging.getLogger("inverter")

_DAMAGE = (OSError, EOFError, lzma.LZMAError, zlib.error, zipfile.BadZipFile, tarfile.TarError, pa.ArrowException)


def read_file(path: Path, reading: Reading) -> RawTable:
    try:
        with path.expanduser().open("rb") as file:
            content = _read_within_limit(file)
    except FileNotFoundError:
        raise InverterError(f"There is no file {str(path)!r}. Check the path.") from None
    except OSError as error:
        cause = "it is a folder" if path.is_dir() else error.strerror
        raise InverterError(f"Cannot read {str(path)!r}: {cause}. Give the path of a readable table file.") from None
    try:
        content = _unpack(content)
        if content.startswith(b"PAR1") and b"\0" in content[:1000]:
            return _read_parquet(content)
        if content.startswith(b"PK\3\4"):
            return _read_workbook(content, reading)
    except _DAMAGE as error:
        raise InverterError(f"{str(path)!r} is damaged or cut short ({error}). Copy or export it again.") from None
    if not content or content.isspace():
        raise InverterError(f"{str(path)!r} is empty. Export it again.")
    return read_delimited(content, reading)


def _read_within_limit(stream: IO[bytes] | io.BufferedIOBase) -> bytes:
    content = io.BytesIO()
    while piece := stream.read(1 << 24):
        content.write(piece)
        limits.require_bytes(content.tell(), limits.MAX_BYTES)
    return content.getvalue()


def _unpack(content: bytes) -> bytes:
    packed = io.BytesIO(content)
    if content.startswith(b"\x1f\x8b"):
        content = _read_within_limit(gzip.GzipFile(fileobj=packed))
    elif content.startswith(b"\xfd7zXZ"):
        content = _read_within_limit(lzma.open(packed))  # noqa: SIM115  (it wraps memory)
    elif content.startswith(b"BZh") and content[4:10] == b"1AY&SY":
        content = _read_within_limit(bz2.BZ2File(packed))
    elif content.startswith(b"\x28\xb5\x2f\xfd"):
        content = _read_within_limit(pa.input_stream(packed, compression="zstd"))
    elif content.startswith(b"PK\3\4"):
        archive = zipfile.ZipFile(packed)
        if "xl/workbook.xml" in archive.namelist():
            limits.require_bytes(sum(member.file_size for member in archive.infolist()), limits.MAX_WORKBOOK_BYTES)
            return content
        members = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX")]
        if len(members) != 1 or archive.getinfo(members[0]).flag_bits & 1:
            raise InverterError(
                f"The archive holds {quoted(members)}, not one table without a password. "
                "Unpack it and give one CSV, Parquet or xlsx file."
            )
        content = _read_within_limit(archive.open(members[0]))
    if content[257:263] in (b"ustar\0", b"ustar "):
        raise InverterError("The file is a tar archive. Unpack it and give the table inside.")
    return content


def _read_parquet(content: bytes) -> RawTable:
    file = pyarrow.parquet.ParquetFile(pa.BufferReader(content))
    limits.require_size(file.metadata.num_rows, file.metadata.num_columns)
    return read_frame(file.read().to_pandas(), "Parquet")


def _read_workbook(content: bytes, reading: Reading) -> RawTable:
    try:
        book = pd.ExcelFile(io.BytesIO(content), engine="openpyxl")
        names = [str(name) for name in book.sheet_names]
        wanted = names if reading.sheet is None else require_names([reading.sheet], names, option("Reading.sheet"))
        sheets = pd.read_excel(book, wanted, header=None, dtype=object, na_filter=False)
    except InverterError:
        raise
    except (KeyError, ValueError, TypeError, SyntaxError) as error:
        raise InverterError(f"The workbook is damaged ({error}). Save it again as xlsx or CSV.") from None
    heads = {name: sheet.head(HEAD_ROWS).apply(as_text).to_numpy().tolist() for name, sheet in sheets.items()}
    tables = [name for name in wanted if sum(Kind.NUMBER in map(kind_of, row) for row in heads[name]) >= 3] or wanted
    name = max(tables, key=lambda name: len(sheets[name]))
    if len(tables) > 1:
        log.warning(f"Of the sheets {quoted(tables)}, the longest, {name!r}, is read. Pick another with --sheet.")
    layout = find_layout(dict(enumerate(heads[name], 1)), reading)
    body = sheets[name].set_axis(range(1, len(sheets[name]) + 1)).loc[layout.first_line :]
    return apply_layout(RawTable(body, [f"sheet {name!r}"]), layout)
