"""The one error class, and the helpers for its messages that the whole package shares."""

from numbers import Integral


class InverterError(ValueError):
    """Bad input. The message quotes what was given and names the remedy."""


def cause(error: BaseException) -> str:
    """Somebody else's error in one line, to quote in a message."""
    lines = str(error).strip().splitlines()
    return f"{type(error).__name__}: {lines[0][:200]}" if lines else type(error).__name__


def require_count(name: str, value: object, minimum: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise InverterError(f"{name} must be a whole number of at least {minimum}, got {value!r}.")
