"""The one error class, and the argument check that every layer of the package shares."""

from numbers import Integral


class InverterError(ValueError):
    """Bad input. The message quotes what was given and names the remedy."""


def require_count(name: str, value: object, minimum: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise InverterError(f"{name} must be a whole number of at least {minimum}, got {value!r}.")
