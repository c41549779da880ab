"""Exponents, crossovers, tables and plots from the scaling benchmark's curves."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from bench.store import markdown
from inverter.plots.canvas import canvas

Curve = dict[str, Any]
Cell = dict[str, Any]

FIT_FROM = 1024  # below it, the work per token hides the growth of attention


def exponent(cells: list[Cell], value: Callable[[Cell], float]) -> float | None:
    """The slope of one window's cost against the variate count, on log-log axes."""
    cells = [cell for cell in cells if cell["variates"] >= FIT_FROM]
    if len(cells) < 2:
        return None
    counts, costs = np.log([[cell["variates"], value(cell) / cell["batch"]] for cell in cells]).T
    return float(np.polyfit(counts, costs, 1)[0])


def overtakes(cells: list[Cell], full: list[Cell]) -> int | None:
    """The smallest variate count from which `cells` is faster than `full` wherever both were measured."""
    found = None
    for ours, theirs in reversed(list(zip(cells, full, strict=False))):
        if ours["variates_per_second"] <= theirs["variates_per_second"]:
            break
        found = ours["variates"]
    return found


def summarise(curves: list[Curve]) -> None:
    """Add exponents and the crossover to the curves of one setting."""
    full: list[Cell] = next((curve["cells"] for curve in curves if curve["attention"] == "full"), [])
    for curve in curves:
        curve["time_exponent"] = exponent(curve["cells"], lambda cell: cell["seconds"]["median"])
        curve["memory_exponent"] = exponent(curve["cells"], lambda cell: cell["peak_bytes"])
        curve["overtakes_full_at"] = overtakes(curve["cells"], full)


def tables(curves: list[Curve]) -> str:
    cells = [
        [
            curve["attention"],
            f"{cell['variates']} x {cell['batch']}",
            "{:.2f} ({:.2f} to {:.2f})".format(*(1000 * value for value in cell["seconds"].values())),
            f"{cell['variates_per_second']:,.0f}",
            f"{cell['peak_bytes'] / 2**20:,.1f}",
            cell["matmul_share"] and f"{cell['matmul_share']:.0%}",
        ]
        for curve in curves
        for cell in curve["cells"]
    ]
    fits = [
        [
            *(curve[key] for key in ("attention", "time_exponent", "memory_exponent", "overtakes_full_at")),
            curve["ended"] and f"{'ended' if curve['cells'] else 'skipped'}: {curve['ended']}",
        ]
        for curve in curves
    ]
    return "\n\n".join(
        [
            markdown(["back end", "variates x batch", "ms (quartiles)", "variates/s", "peak MiB", "of matmul"], cells),
            markdown(["back end", "time exponent", "memory exponent", "faster than full from", "note"], fits),
        ]
    )


def plot(groups: dict[str, list[Curve]], title: str, path: Path) -> None:
    """One column a setting: throughput above, memory below."""
    with canvas(path, (1 + 3.4 * len(groups), 6.2)) as figure:
        grid = figure.subplots(2, len(groups), squeeze=False, sharex=True)
        for (setting, curves), (speed, memory) in zip(groups.items(), grid.T, strict=True):
            for colour, curve in enumerate(curves):
                if cells := curve["cells"]:
                    counts, style = [cell["variates"] for cell in cells], {"marker": ".", "color": f"C{colour}"}
                    speed.loglog(
                        counts, [cell["variates_per_second"] for cell in cells], label=curve["attention"], **style
                    )
                    memory.loglog(counts, [cell["peak_bytes"] / cell["batch"] / 2**20 for cell in cells], **style)
            speed.set_title(setting)
            memory.set_xlabel("variates")
            for axes in (speed, memory):
                for axis in (axes.xaxis, axes.yaxis):  # the default labels are mathtext, which the canvas turns off
                    axis.set_major_formatter("{x:,.10g}")
                    axis.set_minor_formatter("")
                axes.grid(alpha=0.3)
        grid[0, 0].set_ylabel("variates per second")
        grid[1, 0].set_ylabel("peak MiB per window")
        figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=6, frameon=False)
        figure.suptitle(title)
