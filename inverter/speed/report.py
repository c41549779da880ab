"""A sweep's table, JSON file and plots."""

import json
from pathlib import Path
from typing import Any

from inverter.display import markdown
from inverter.files import write_atomically
from inverter.speed.curves import Comparison

Record = dict[str, Any]


def write_json(path: Path, content: Record) -> None:
    write_atomically(path, (json.dumps(content, indent=1) + "\n").encode())


def title(record: Record) -> str:
    machine = record["hardware"]
    where = machine["gpu"] or f"{machine['cpu']}, {machine['threads']} thread{'s' * (machine['threads'] > 1)}"
    return "{}; width {dim}, {heads} heads, lookback {lookback}".format(where, **record["model"])


def tables(comparison: Comparison) -> str:
    curves = comparison.records()
    cells = [
        [
            f"{cell['variates']} x {cell['batch']}",
            curve["label"],
            "{median:.2f} ({low:.2f} to {high:.2f})".format(**{k: 1000 * t for k, t in cell["seconds"].items()}),
            f"{cell['variates_per_second']:,.0f}",
            f"{cell['peak_bytes'] / 2**20:,.1f}",
            f"{cell['matmul_share']:.0%}" if cell["matmul_share"] else None,
        ]
        for cell, curve in sorted(
            ((cell, curve) for curve in curves for cell in curve["cells"]), key=lambda pair: pair[0]["variates"]
        )
    ]
    fits = [
        [*(curve[key] for key in ("label", "time_exponent", "memory_exponent", "overtakes_full_at")), _note(curve)]
        for curve in curves
    ]
    parts = [f"## {comparison.setting}"]
    if noise := comparison.noise():
        parts.append(f"The machine was too noisy to rank the back ends: {'; '.join(noise)}. Run again when it is idle.")
    if cells:
        header = ["variates x batch", "back end", "ms (quartiles)", "variates/s", "peak MiB", "of matmul"]
        parts.append(markdown(header, cells))
    parts.append(markdown(["back end", "time exponent", "memory exponent", "faster than full from", "note"], fits))
    return "\n\n".join(parts)


def _note(curve: Record) -> str | None:
    notes = []
    if refused := curve["refused"]:
        notes.append(f"Refused {', '.join(map(str, refused))} variates: {next(iter(refused.values()))}")
    if curve["ended"]:
        how = f"Ended after {curve['cells'][-1]['variates']}" if curve["cells"] else "Skipped"
        notes.append(f"{how}: {curve['ended'].rstrip('.')}.")
    return " ".join(notes) or None


def plot(comparisons: list[Comparison], heading: str, path: Path) -> None:
    """One column a setting: throughput above, memory below."""
    from inverter.plots.canvas import canvas, label

    with canvas(path, (max(1 + 3.4 * len(comparisons), 6), 6.2)) as figure:
        grid, lines = figure.subplots(2, len(comparisons), squeeze=False, sharex=True), {}
        for comparison, (speed, memory) in zip(comparisons, grid.T, strict=True):
            for place, curve in enumerate(comparison.curves):
                if cells := curve.cells:
                    counts = [cell["variates"] for cell in cells]
                    style = {"marker": ".os^"[place // 10 % 4], "color": f"C{place % 10}"}
                    (lines[curve.label],) = speed.loglog(
                        counts, [cell["variates_per_second"] for cell in cells], **style
                    )
                    memory.loglog(counts, [cell["peak_bytes"] / cell["batch"] / 2**20 for cell in cells], **style)
            speed.set_title(
                f"{comparison.setting}\ntoo noisy to rank" if comparison.noise() else str(comparison.setting)
            )
            memory.set_xlabel("variates")
            for axes in (speed, memory):
                _plain_numbers(axes)
                axes.grid(alpha=0.3)
        grid[0, 0].set_ylabel("variates per second")
        grid[1, 0].set_ylabel("peak MiB per window")
        names = [label(name, 40) for name in lines]
        figure.legend(lines.values(), names, loc="outside lower center", ncols=2 + len(comparisons), frameon=False)
        figure.suptitle(heading)


def _plain_numbers(axes: Any) -> None:
    """The default labels are mathtext, which the canvas turns off. A range within a decade needs more ticks."""
    from matplotlib.ticker import LogLocator

    low, high = axes.get_ylim()
    axes.yaxis.set_major_locator(LogLocator(subs=(1,) if high > 100 * low else (1, 2, 5)))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter("{x:,.10g}")
        axis.set_minor_formatter("")
