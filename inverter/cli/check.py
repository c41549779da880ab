"""The checks of an attention layer as a command."""

import sys
from typing import Annotated

from cyclopts import Parameter

from inverter.adapt import resolve_attention
from inverter.cli.output import printable
from inverter.testing import check_attention


def check(layer: Annotated[str, Parameter(help="module:factory")], /) -> None:
    """Report how an attention layer behaves, and what invert() does about it."""
    report = check_attention(resolve_attention(layer))
    print(printable(str(report)))
    if not report.usable:
        sys.exit(1)
