"""Column names: cleaning them, matching them and quoting them in messages."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence

from inverter.errors import InverterError

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f\ufeff]+")


def name_key(name: object) -> str:
    """The form in which names are matched: blind to case, spacing and Unicode normalisation.

    >>> name_key(" Wind_Speed ") == name_key("wind  speed")
    True
    """
    return " ".join(unicodedata.normalize("NFKC", str(name)).casefold().replace("_", " ").split())


def natural_key(name: str) -> tuple[list[tuple[str, int, str]], str]:
    """The form in which names are sorted, with the numbers in them by size.

    >>> sorted(["s10", "s9", "r"], key=natural_key)
    ['r', 's9', 's10']
    """
    pieces = re.findall(r"([^0-9]*)0*([0-9]*)", name)
    return [(text, len(digits), digits) for text, digits in pieces], name


def match_names(wanted: Sequence[str], available: Sequence[str]) -> list[int | None]:
    """Where each wanted name is among the available ones. Exact matches go first, so `t` never takes `T`'s place."""
    exact = {name: position for position, name in enumerate(available)}
    taken = set(wanted)
    alike = defaultdict(list)
    for name, position in exact.items():
        if name not in taken:
            alike[name_key(name)].append(position)
    found = []
    for name in wanted:
        others = alike[name_key(name)]
        found.append(exact[name] if name in exact else others.pop() if len(others) == 1 else None)
    return found


def require_names(wanted: Sequence[str], available: Sequence[str], flag: str) -> list[str]:
    """The table's own spelling of each name given to a flag."""
    found = []
    for name, position in zip(wanted, match_names(wanted, available), strict=True):
        if position is None:
            raise InverterError(f"{flag} names {name!r}, but the columns are {quoted(available, 20)}. Pick from those.")
        found.append(available[position])
    return found


def as_strings(given: object) -> tuple[str, ...]:
    """None, one name or number, or several."""
    if given is None:
        return ()
    return tuple(map(str, given)) if isinstance(given, Iterable) and not isinstance(given, str) else (str(given),)


def clean_name(name: object) -> str:
    parts = name if isinstance(name, tuple) else (name,)
    return _CONTROL_CHARACTERS.sub(" ", " ".join(map(str, parts))).strip()


def unique_names(names: Iterable[object]) -> list[str]:
    """Clean names in which a blank becomes the column's position and a second `a` becomes `a (2)`."""
    given = [clean_name(name) for name in names]
    cleaned = [name or str(position) for position, name in enumerate(given)]
    reserved = set(cleaned)
    copies: dict[str, int] = {}
    for position in sorted(range(len(given)), key=lambda position: not given[position]):  # given names choose first
        name = cleaned[position]
        if name not in copies:
            copies[name] = 1
            continue
        while cleaned[position] in reserved:
            copies[name] += 1
            cleaned[position] = f"{name} ({copies[name]})"
        reserved.add(cleaned[position])
    return cleaned


def quoted(names: Sequence[str], most: int = 5) -> str:
    shown = ", ".join(repr(name[:80]) for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"
