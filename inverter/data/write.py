"""Result frames as CSV text that a spreadsheet does not run."""

import re
from typing import Any

import pandas as pd

# Leading apostrophes count too, so that escaping can be undone.
_FORMULA = re.compile(r"'*(\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r])")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


def write_csv(frame: pd.DataFrame) -> str:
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
    return safe.to_csv(lineterminator="\n")


def unescape_text(text: str) -> str:
    """The text as it was before write_csv()."""
    return text[1:] if text.startswith("'") and _escape_text(text[1:]) == text else text


def _escape_text(cell: Any) -> Any:
    if not isinstance(cell, str):
        return cell
    text = cell.replace("\r", "\n")  # a bare carriage return is written unquoted, and would start a row
    return f"'{text}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else text
