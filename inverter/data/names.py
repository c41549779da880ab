"""Column names."""

import unicodedata


def name_key(name: object) -> str:
    """The form in which names are matched: blind to case, spacing and Unicode normalisation."""
    return " ".join(unicodedata.normalize("NFKC", str(name)).casefold().split())
