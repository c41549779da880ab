"""The checks of an attention layer as a command."""

import sys
from typing import Annotated

from cyclopts import Parameter

from inverter.adapt import resolve_attention, resolve_call
from inverter.cli.commands import Call
from inverter.cli.console import printable
from inverter.testing import check_attention
from inverter.testing.attention import COUNTS


def check(
    layer: Annotated[str, Parameter(help="A built-in's name, or module:factory.")],
    /,
    *,
    strict: Annotated[
        bool, Parameter(help="Exit with 1 unless every check is ok. Otherwise, only if one failed.", negative=())
    ] = False,
    dim: Annotated[int | None, Parameter(help="The token width. By default the layer's own, or else 128.")] = None,
    heads: Annotated[int | None, Parameter(help="Heads of a kernel, or of a factory that takes them.")] = None,
    counts: Annotated[
        tuple[int, ...], Parameter(help="The token counts to check at, as in --counts 7 321.", consume_multiple=True)
    ] = COUNTS,
    call: Call = None,
) -> None:
    """Report how an attention layer behaves, and what invert() does about it."""
    function = resolve_call(call)
    report = check_attention(resolve_attention(layer), dim=dim, heads=heads, call=function, counts=counts)
    print(printable(str(report)))
    if not report.passes(strict):
        sys.exit(1)
