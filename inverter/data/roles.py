"""Which known covariates belong to which series, so that each series uses its own price and not all of them."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from inverter.data.names import name_key
from inverter.data.table import ColumnKey


class Role(NamedTuple):
    """One covariate: a column for the whole table, or one measure with a column in each series."""

    name: str
    is_table_wide: bool


def assign_series(
    keys: Mapping[str, ColumnKey], covariates: Sequence[str], targets: Sequence[str], earlier: Sequence[str]
) -> dict[str, ColumnKey]:
    """`keys`, with these new `covariates` given to a series or to the whole table. The `earlier` ones stay as they are.

    A long table says whose each column is. A wide one can show it only by its names.
    """
    # Where one column holds all the values, a covariate is a series among the others, and only its name tells more.
    forecast = {keys[name].measure for name in targets if name in keys}
    loose = [name for name in covariates if name not in keys or keys[name].measure in forecast]
    assigned = dict(keys)
    for name in loose:
        assigned.pop(name, None)
    if loose:
        owned = {name: keys[name] for name in earlier if name in keys}
        assigned |= _keys_by_first_words(loose, targets, owned)
    return assigned


def _keys_by_first_words(
    covariates: Sequence[str], targets: Sequence[str], owned: Mapping[str, ColumnKey]
) -> dict[str, ColumnKey]:
    """`north price` goes with `north sales`, if there is a `south price` too and every target finds its own."""
    starts = {start for name in targets for start, _ in _cuts(name)}
    found = {name: key for name in covariates if (key := _longest_cut(name, starts)) and key.measure}
    columns = Counter(key.measure for key in [*found.values(), *owned.values()])
    found = {name: key for name, key in found.items() if columns[key.measure] > 1}
    series = {name_key(key.series): key.series for key in [*found.values(), *owned.values()]}
    has_covariate = set(series)
    for name in targets:
        if (key := _longest_cut(name, has_covariate)) is None:
            return {}
        found[name] = key
    return {name: ColumnKey(series[key.series], key.measure) for name, key in found.items()}


def _longest_cut(name: str, starts: set[str]) -> ColumnKey | None:
    return next((key for key in _cuts(name) if key.series in starts), None)


def _cuts(name: str) -> Iterator[ColumnKey]:
    words = name_key(name).split()
    for length in range(len(words), 0, -1):
        yield ColumnKey(" ".join(words[:length]), " ".join(words[length:]))
