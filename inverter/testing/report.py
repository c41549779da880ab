"""What `check_attention` returns, and how it reads as text."""

import textwrap
from dataclasses import dataclass
from typing import NamedTuple

from inverter.display import as_html

CHECK_WIDTH = 20
STATUS_WIDTH = 9
DETAIL_WIDTH = 88


class Finding(NamedTuple):
    """The result of one check.

    >>> from inverter.testing import check_attention
    >>> check_attention("full", dim=16, counts=[8])["repeatability"]
    Finding(check='repeatability', status='ok', detail='Two calls in eval agree.')

    Attributes:
        check: Its name, such as "causality".
        status: "ok"; "guarded" if the layer fails the check and invert() makes up for it; "limited" if the layer is
            usable, but with the limit or flaw that `detail` names; or "failed" if it is not usable.
        detail: What was seen, and what invert() does about it.
    """

    check: str
    status: str
    detail: str


@dataclass(frozen=True)
class Report:
    """The findings on one layer. Print it to read them all, or index it by a check's name for one.

    >>> import torch
    >>> from inverter.testing import check_attention
    >>> report = check_attention(torch.nn.MultiheadAttention(16, 2), counts=[8])
    >>> report.name, report.usable
    ('MultiheadAttention', True)
    >>> report["causality"]
    Finding(check='causality', status='ok', detail='Information flows both ways between tokens.')

    Attributes:
        name: The layer's class or function name.
        findings: One for each check that ran, in this order: "convention", "token counts", "repeatability",
            "equivariance", "batch independence", "causality", "coverage", "gradient flow", "backward pass",
            "stability", "block" and "maps". A failure leaves out the checks that depend on it.
        usable: Whether no check failed.
    """

    name: str
    findings: tuple[Finding, ...]

    @property
    def usable(self) -> bool:
        """Whether invert() takes the layer and can train it."""
        return all(finding.status != "failed" for finding in self.findings)

    def passes(self, strict: bool = False) -> bool:
        """Whether the layer is usable or, if `strict`, whether every finding is "ok"."""
        return all(finding.status == "ok" for finding in self.findings) if strict else self.usable

    def __getitem__(self, check: str) -> Finding:
        """The finding of the check with this name. A KeyError if it didn't run."""
        by_check = {finding.check: finding for finding in self.findings}
        return by_check[check]

    def __str__(self) -> str:
        verdict = "usable" if self.usable else "NOT usable"
        lines = [f"{self.name}: {verdict} with invert()", ""]
        for finding in self.findings:
            lines += _as_lines(finding)
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        return as_html([str(self).partition("\n")[0], (Finding._fields, self.findings)])


def listed(counts: list[int]) -> str:
    return ", ".join(map(str, counts))


def _as_lines(finding: Finding) -> list[str]:
    """A row of three columns, with the detail wrapped within its own."""
    detail = []
    for paragraph in finding.detail.splitlines():
        detail += textwrap.wrap(paragraph, DETAIL_WIDTH)
    heading = f"  {finding.check:<{CHECK_WIDTH}}{finding.status:<{STATUS_WIDTH}}"
    indent = " " * (2 + CHECK_WIDTH + STATUS_WIDTH)
    return [heading + detail[0]] + [indent + line for line in detail[1:]]
