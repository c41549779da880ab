"""What a user can say about a table where the reader can't tell, or chooses wrongly."""

from dataclasses import dataclass, replace
from typing import Literal, get_args, get_type_hints

import pandas as pd

from inverter.data.names import as_strings
from inverter.data.steps import parse_step
from inverter.errors import InverterError, flag, require_count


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
    """The name of the sheet to read from a workbook, or "all" to join those with the same columns."""
    keep: tuple[str, ...] = ()
    """Columns to use although they look like row numbers, ids or parts of a date, or hold text."""
    outliers: Literal["missing", "keep"] | None = None
    """What becomes of codes such as -9999 and of lone impossible readings. By default, they count as missing."""
    id: tuple[str, ...] = ()
    """The columns that name each row's series, or "none" if all rows are of one."""
    drop: tuple[str, ...] = ()
    """Columns to leave out."""
    time_format: str | None = None
    """The form of the times in strptime's codes, such as "%d.%m.%Y %Hh%M"."""
    timezone: str | None = None
    """The zone whose clock the data follows, such as Europe/Paris or UTC."""
    time_across: bool | None = None
    """Whether the column names are times, and each row is a series."""
    step: str | None = None
    """The step to resample to, such as 15min, 1h, 1D, week or month."""
    aggregate: Literal["sum", "mean", "min", "max", "last", "count"] | None = None
    """How to combine the rows that fall in one step."""
    gaps: Literal["missing", "zero"] | None = None
    """What a step without a row means."""
    unit: tuple[str, ...] = ()
    """The unit to convert a column such as "900 ms", "1.2 s" to, as in latency=ms. By default, its commonest."""

    def __post_init__(self) -> None:
        # JSON hands back lists, and Python callers write missing=-200.
        for field in ("missing", "keep", "id", "drop", "unit"):
            object.__setattr__(self, field, as_strings(getattr(self, field)))
        for field, choices in _CHOICES.items():
            if getattr(self, field) not in (None, *choices):
                wanted = " or ".join(map(repr, choices))
                raise InverterError(f"{flag(field)} must be {wanted}, got {getattr(self, field)!r}.")
        for field in ("time", "time_format", "timezone", "step"):
            if not isinstance(getattr(self, field), str | None):
                raise InverterError(f"{flag(field)} must be text, got {getattr(self, field)!r}.")
        if self.header is not None:
            require_count(flag("header"), self.header, minimum=0)
        if self.step is not None:
            parse_step(self.step)
        try:
            pd.Timestamp(0, tz=self.timezone)
        except (KeyError, ValueError, IndexError, OSError):
            raise InverterError(f"{flag('timezone')} must be one like Europe/Paris, got {self.timezone!r}.") from None

    def keeping(self, names: tuple[str, ...]) -> "Reading":
        """With these columns kept too, as known covariates must be. A comma separates names, or is part of one."""
        parts = [part for name in names for part in (name, *name.split(","))]
        return replace(self, keep=tuple(dict.fromkeys([*self.keep, *parts])))

    @property
    def ignores_time(self) -> bool:
        """Whether `time` is "none", so that rows are taken as they come."""
        return self.time is not None and self.time.strip().lower() == "none"


_CHOICES = {
    field: get_args(get_args(get_type_hints(Reading)[field])[0])
    for field in ("decimal", "date_order", "outliers", "aggregate", "gaps")
}
