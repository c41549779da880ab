"""The one error class, and the parts of messages that the whole package shares."""

import logging
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from numbers import Integral

log = logging.getLogger("inverter")

LARGEST_SIZE = 2**20  # of a width, a batch or a list; anything above it is a slip of the hand

_on_command_line = ContextVar("on_command_line", default=False)


class InverterError(ValueError):
    """Bad input. The message quotes what was given and names the remedy.

    >>> from inverter import invert
    >>> try:
    ...     invert(lookback=0, horizon=24)
    ... except InverterError as error:
    ...     print(error)
    lookback must be a whole number of at least 1, got 0.
    """


def option(name: str, value: object = ...) -> str:
    """A setting as this user would type it: an argument in Python, and a flag on the command line.

    >>> option("Reading.date_order", "dmy"), option("Reading.sheet"), option("level")
    ("Reading(date_order='dmy')", 'Reading(sheet=...)', 'level')
    >>> with naming_flags():
    ...     option("Reading.date_order", "dmy"), option("Reading.sheet"), option("Reading.missing", -200)
    ...     option("feedforward", True), option("feedforward", False)
    ('--date-order dmy', '--sheet', '--missing=-200')
    ('--feedforward', '--no-feedforward')
    """
    owner, _, argument = name.rpartition(".")
    if _on_command_line.get():
        return _as_flag(argument, value)
    if value is ...:
        return f"{owner}({argument}=...)" if owner else argument
    return f"{owner}({argument}={value!r})" if owner else f"{argument}={value!r}"


def flag(field: str, value: object = ...) -> str:
    """`option`, for a field of `Reading`."""
    return option(f"Reading.{field}", value)


def _as_flag(argument: str, value: object) -> str:
    name = "--" + argument.replace("_", "-")
    if value is ...:
        return name
    if isinstance(value, bool):
        return name if value else name.replace("--", "--no-", 1)
    text = shlex.quote(str(value))
    joint = "=" if str(value).startswith("-") else " "  # or the value would be taken for another flag
    return name + joint + text


@contextmanager
def naming_flags() -> Iterator[None]:
    """Inside, `option` speaks of flags."""
    token = _on_command_line.set(True)
    try:
        yield
    finally:
        _on_command_line.reset(token)


def cause(error: BaseException) -> str:
    """Somebody else's error in one line, to quote in a message."""
    lines = str(error).strip().splitlines()
    return f"{type(error).__name__}: {lines[0][:200]}" if lines else type(error).__name__


def require_count(name: str, value: object, minimum: int = 1, maximum: int | None = None) -> None:
    """Refuse anything but a whole number from `minimum` to `maximum`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise InverterError(f"{name} must be a whole number of at least {minimum}, got {value!r}.")
    if maximum is not None and int(value) > maximum:
        raise InverterError(f"{name} must be at most {maximum:,}, got {int(value):,}.")
