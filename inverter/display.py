"""Sentences and tables, as plain text for a terminal or as HTML for a notebook. Users' text stays text in both."""

import html
import math
from collections.abc import Sequence
from typing import Any

Grid = tuple[Sequence[str], Sequence[Sequence[Any]]]  # a header, and rows
Block = str | Grid


def markdown(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> str:
    """A table that also reads well as plain text. Floats have three decimals, and None is a dash."""
    lines = [[_text(value).replace("|", r"\|") for value in row] for row in [header, *rows]]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    widths[-1] = len(header[-1]) if widths[-1] > 30 else widths[-1]  # long notes are not padded to
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines)


def as_text(blocks: Sequence[Block]) -> str:
    return "\n\n".join(block if isinstance(block, str) else markdown(*block) for block in blocks)


def as_html(blocks: Sequence[Block]) -> str:
    """
    >>> "<b>" in as_html(["<b>", (["<b>"], [["<b>"]])])
    False
    """
    parts = [f"<p>{html.escape(block)}</p>" if isinstance(block, str) else _html_table(*block) for block in blocks]
    # Jupyter would typeset whatever stands between two dollar signs.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _html_table(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> str:
    def line(tag: str, row: Sequence[Any]) -> str:
        cells = (f'<{tag} style="text-align: left">{html.escape(_text(value))}</{tag}>' for value in row)
        return f"<tr>{''.join(cells)}</tr>"

    return (
        f"<table><thead>{line('th', header)}</thead><tbody>{''.join(line('td', row) for row in rows)}</tbody></table>"
    )


def _text(value: Any) -> str:
    if isinstance(value, float):
        return "-" if math.isnan(value) else f"{value:.3f}"
    return "-" if value is None else " ".join(str(value).split())
