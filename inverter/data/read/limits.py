"""The sizes past which a table is refused rather than left to exhaust memory."""

from inverter.errors import InverterError

MAX_BYTES = 1_000_000_000
MAX_WORKBOOK_BYTES = 200_000_000  # of XML, which parses some fifty times slower than CSV
MAX_COLUMNS = 100_000
MAX_CELLS = 100_000_000


def require_size(rows: int, columns: int) -> None:
    if columns > MAX_COLUMNS or rows * columns > MAX_CELLS:
        raise InverterError(
            f"The table has {rows:,} rows by {columns:,} columns; the limit is {MAX_COLUMNS:,} columns "
            f"and {MAX_CELLS:,} cells. Give fewer columns or a shorter period."
        )


def require_bytes(size: int, limit: int) -> None:
    if size > limit:
        raise InverterError(
            f"The file holds more than {limit / 1e6:,.0f} MB once unpacked, which is the limit. "
            "Give fewer columns or a shorter period, or save it as Parquet."
        )
