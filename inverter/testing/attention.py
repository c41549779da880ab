"""The two ways to run every check on a layer: for a report, or as a test."""

from collections.abc import Sequence

from inverter.adapt import Attention
from inverter.adapt.convention import Call
from inverter.adapt.factory import name_of
from inverter.errors import InverterError
from inverter.testing.cases import checked_counts
from inverter.testing.checks import examine_alone, examine_in_a_block
from inverter.testing.report import Finding, Report
from inverter.testing.subject import identify_bare, require_attention

# On both sides of where ProbSparse, LSH and Nystrom start to approximate, and one past the usual tiles and buffers.
COUNTS = (1, 3, 17, 32, 129, 384, 1025)


def check_attention(
    attention: Attention,
    *,
    dim: int | None = None,
    heads: int | None = None,
    call: Call | None = None,
    counts: Sequence[int] = COUNTS,
) -> Report:
    """Report how a layer behaves, and what invert() does about it.

    The checks run on a copy with noise on its weights, so an output that starts at zero hides nothing. Your layer and
    the random state are left as they were. A layer that can't be used gets a report too, and no error.

    >>> import torch
    >>> from inverter.testing import check_attention
    >>> check_attention(torch.nn.MultiheadAttention(16, 2), counts=[3, 32]).usable
    True
    >>> check_attention(torch.nn.GRU(16, 16), counts=[8])["causality"].status
    'failed'

    Args:
        attention: Whatever invert() takes: a built-in's name, a module, a factory that returns a module, or a kernel
            function `f(q, k, v)`.
        dim: The token width. By default a module's own width or a factory's own default, and otherwise 128.
        heads: Heads of a built-in or a kernel, or of a factory that takes them. By default the factory's own
            default, and otherwise 4.
        call: A function `call(layer, x)` that runs a module on (batch, tokens, width), as for invert().
        counts: The token counts to check at. A layer may change its ways with the count, so include
            your number of variates. The count at which the layer was recognised is checked as well.

    Returns:
        The `Report`, with one finding for each check.

    Raises:
        InverterError: If `attention` is neither a built-in's name nor callable, or a size or a count is below 1.
    """
    counts = checked_counts(counts)
    require_attention(attention, dim, heads, call)
    if attention == "none":
        return Report("none", (Finding("convention", "ok", "No attention: each variate is forecast alone."),))
    try:
        name, make, found = identify_bare(attention, dim, heads, call)
    except InverterError as error:
        return Report(name_of(attention), (Finding("convention", "failed", str(error)),))
    alone = Report(name, tuple(examine_alone(name, found, counts)))
    if not alone.usable:
        return alone
    return Report(name, (*alone.findings, *examine_in_a_block(name, make, found)))


def assert_attention(
    attention: Attention,
    *,
    dim: int | None = None,
    heads: int | None = None,
    call: Call | None = None,
    counts: Sequence[int] = COUNTS,
    strict: bool = False,
) -> Report:
    """`check_attention` for a test suite: fail with the report unless invert() can use the layer.

    A convolution depends on the order of the tokens. A guard makes up for that, so it fails only if `strict`.

    >>> import torch
    >>> from inverter.testing import assert_attention
    >>> layer = torch.nn.Conv1d(16, 16, kernel_size=3, padding=1)
    >>> assert_attention(layer, counts=[8])["equivariance"].status
    'guarded'
    >>> assert_attention(layer, counts=[8], strict=True)  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    AssertionError: Conv1d: usable with invert()...order matters...

    Args:
        attention: A built-in's name, a module, a factory or a kernel function, as for `check_attention`.
        dim: The token width. By default a module's own width or a factory's own default, and otherwise 128.
        heads: Heads of a built-in or a kernel, or of a factory that takes them. By default the factory's own
            default, and otherwise 4.
        call: A function `call(layer, x)` that runs a module on (batch, tokens, width), as for invert().
        counts: The token counts to check at.
        strict: Also fail if the layer needs a guard or has a limit or a flaw, so that every finding must be "ok".

    Returns:
        The `Report`, if the layer passes.

    Raises:
        AssertionError: If it doesn't. The message is the whole report.
    """
    __tracebackhide__ = True  # pytest then points at the caller's line
    report = check_attention(attention, dim=dim, heads=heads, call=call, counts=counts)
    if not report.passes(strict):
        raise AssertionError(str(report))
    return report
