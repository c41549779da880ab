"""What a user can say about a table when the reader's own choice is wrong."""

from dataclasses import dataclass, replace
from typing import Literal

from inverter.data.names import as_strings
from inverter.errors import InverterError, option, require_count


@dataclass(frozen=True)
class Reading:
    """Overrides for reading a table. Whatever is left at its default is worked out from the data.

    Examples:
        >>> import pandas as pd
        >>> from inverter.data import read_table
        >>> frame = pd.DataFrame({"day": ["01/02/2024", "01/03/2024", "01/04/2024"], "ozone": [31, -200, 28]})
        >>> table = read_table(frame, Reading(date_order="dmy", missing=("-200",)))
        >>> table.step, table.values.ravel().tolist()
        ('MS', [31.0, nan, 28.0])
    """

    time: str | None = None
    """The time column, several separated by commas, or "none" to take rows as they come."""
    missing: tuple[str, ...] = ()
    """More codes that mean a missing value, such as -200."""
    separator: str | None = None
    """The character between cells, or "tab" or "space"."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark."""
    encoding: str | None = None
    """The text encoding, such as cp1252 or shift_jis."""
    header: int | None = None
    """The line that holds the column names, counted from 1; 0 if there is none."""
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    """The order of day, month and year in dates such as 01/02/03."""
    sheet: str | None = None
    """The name of the sheet to read from a workbook."""
    keep: tuple[str, ...] = ()
    """Columns to use although they look like row numbers or parts of a date, or hold text."""
    outliers: Literal["missing", "keep"] | None = None
    """What a model makes of a lone reading far outside its column's range. By default, it counts as missing."""

    def __post_init__(self) -> None:
        # JSON hands back lists, and Python callers write missing=-200.
        for field in ("missing", "keep"):
            object.__setattr__(self, field, as_strings(getattr(self, field)))
        if self.decimal not in (None, ".", ","):
            raise InverterError(f"{option('Reading.decimal')} must be '.' or ',', got {self.decimal!r}.")
        if self.date_order not in (None, "dmy", "mdy", "ymd"):
            raise InverterError(f"{option('Reading.date_order')} must be dmy, mdy or ymd, got {self.date_order!r}.")
        if self.outliers not in (None, "missing", "keep"):
            raise InverterError(f"{option('Reading.outliers')} must be missing or keep, got {self.outliers!r}.")
        if self.header is not None:
            require_count(option("Reading.header"), self.header, minimum=0)
        if not isinstance(self.time, str | None):
            raise InverterError(
                f"{option('Reading.time')} must be a column name, or several separated by commas, got {self.time!r}."
            )

    def keeping(self, names: tuple[str, ...]) -> "Reading":
        """With these columns kept too, as known covariates must be. A comma separates names, or is part of one."""
        parts = [part for name in names for part in (name, *name.split(","))]
        return replace(self, keep=tuple(dict.fromkeys([*self.keep, *parts])))

    @property
    def ignores_time(self) -> bool:
        """Whether `time` is "none", so that rows are taken as they come."""
        return self.time is not None and self.time.strip().lower() == "none"
