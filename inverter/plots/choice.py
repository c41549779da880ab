"""Which columns a picture shows."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from inverter.data import Table
from inverter.data.names import as_strings, match_names, name_key, quoted
from inverter.errors import InverterError

MOST_PANELS = 24


def choose_columns(
    table: Table, targets: Sequence[str], wanted: Sequence[str] | str | None, usual: int
) -> tuple[list[str], str]:
    """The targets to show, and a title if they are a sample. Each of `wanted` is a column, a series or an id."""
    entries = as_strings(wanted)
    names = list(dict.fromkeys(name for entry in entries for name in _named(table, targets, entry))) or list(targets)
    most = MOST_PANELS if entries else usual
    if len(names) <= most:
        return names, ""
    if len({table.key(name).measure for name in names}) > 1:
        return names[:most], f"The first {most} of {len(names):,} columns"
    sizes = pd.DataFrame(np.abs(table.values), columns=table.names)[names].sum()
    return sizes.nlargest(most).index.tolist(), f"The {most} largest of {len(names):,} series"


def _named(table: Table, targets: Sequence[str], entry: str) -> list[str]:
    if (place := match_names([entry], targets)[0]) is not None:
        return [targets[place]]
    ids = {} if table.ids is None else table.ids.astype(str).T.to_dict("list")
    words = {name: [*table.key(name), *ids.get(table.key(name).series, ())] for name in targets}
    if found := [name for name in targets if name_key(entry) in map(name_key, words[name])]:
        return found
    if "," in entry:
        return [name for part in entry.split(",") for name in _named(table, targets, part)]
    raise InverterError(f"There is no forecast of {entry!r} to draw. Pick from {quoted(targets, 10)}.")


def require_columns(table: Table, wanted: Sequence[str]) -> None:
    """Refuse a mistyped name before a long fit."""
    for entry in wanted:
        _named(table, table.names, entry)
