"""Clustered attention beside plain correlation, and a graph of the strongest edges."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch

from inverter.files import PathLike
from inverter.plots.canvas import canvas, label, picture_format
from inverter.relations.maps.overview import Overview

if TYPE_CHECKING:
    from inverter.forecaster import Data, Forecaster

MOST_TICKS = 30
MOST_NODES = 36
MOST_EDGES = 40
TITLES = {
    "exact": "Attention",
    "implied": "Implied attention",
    "returned": "Attention, as the layer returns it",
    "influence": "Measured influence (not attention)",
}


def plot_relations(
    forecaster: "Forecaster", data: "Data", path: PathLike | None = None, *, at: object = None, block: int | None = None
) -> Figure:
    """Draw the map that `forecaster.relations` gives, its strongest edges, and plain correlations beside it.

    >>> figure = plot_relations(forecaster, data, "relations.png")

    Args:
        forecaster: From `fit` or `load`.
        data: Whatever `forecaster.relations` takes.
        path: Also save the figure, as PNG, SVG, PDF or JPEG.
        at: Use only the window that ends at this time, or row number. By default, the mean over windows.
        block: The block whose map to use, counted from 0. By default, the last.
    """
    if path is not None:
        picture_format(path)
    windows = forecaster.match(data)
    view = Overview.of(forecaster.fitted.network, windows, at, block)
    shown, variates = len(view.names), windows.variates
    scope = [
        f"{variates:,} variates"
        if shown == variates
        else f"The {shown:,} most tightly linked of {variates:,} variates",
        f"mean of {view.windows} windows" if at is None else f"the window that ends at {at}",
        "last block" if block is None else f"block {block}",
    ]
    # A few heavy weights would leave the rest of a large map blank.
    highest = np.quantile(view.attention, 1 if shown <= MOST_TICKS else 0.995) or view.attention.max()
    lowest = min(view.attention.min(), 0.99 * highest)

    with canvas(path, (12, 10.5)) as figure:
        figure.suptitle(", ".join(scope))
        attention, graph, lookback, future = figure.subplots(2, 2).flat
        title = f"{TITLES[forecaster.model.map_kind]}: whom each row draws on"
        _heat_map(attention, view.attention, view.names, title, "Blues", (lowest, highest))
        _graph(graph, view.attention, view.names, even_share=1 / variates)
        _heat_map(lookback, view.lookback, view.names, "Pearson correlation of the lookback", "RdBu", (-1, 1))
        _heat_map(future, view.future, view.names, "Pearson correlation of the future", "RdBu", (-1, 1))
    return figure


def _heat_map(
    axes: Axes, matrix: np.ndarray, names: list[str], title: str, colours: str, limits: tuple[float, float]
) -> None:
    axes.set_title(title, loc="left")
    if np.isnan(matrix).all():
        _note(axes, "Nothing varies in these rows,\nor they lie past the end of the data.")
        return
    axes.set_facecolor("0.8")
    image = axes.imshow(matrix, cmap=colours, vmin=limits[0], vmax=limits[1])
    axes.figure.colorbar(image, shrink=0.7, extend="max" if np.nanmax(matrix) > 1.001 * limits[1] else "neither")
    ticks = range(0, len(names), -(-len(names) // MOST_TICKS))
    labels = [label(names[tick], 16) for tick in ticks]
    size = 9 if len(ticks) <= 16 else 7
    axes.set_xticks(ticks, labels, rotation=90, fontsize=size)
    axes.set_yticks(ticks, labels, fontsize=size)


def _graph(axes: Axes, weights: np.ndarray, names: list[str], even_share: float) -> None:
    edges = strongest_edges(weights, even_share)
    axes.set_title(f"The {len(edges)} strongest edges, from source to reader", loc="left")
    if not edges:
        _note(axes, "No variate gives another more than an even share.")
        return
    nodes = range(len(names)) if len(names) <= MOST_NODES else sorted({node for edge in edges for node in edge})
    angles = dict(zip(nodes, np.linspace(90, -270, len(nodes), endpoint=False), strict=True))
    places = {node: (np.cos(np.radians(angle)), np.sin(np.radians(angle))) for node, angle in angles.items()}
    for reader, source in reversed(edges):
        strength = (weights[reader, source] - even_share) / (weights[edges[0]] - even_share)
        arrow = FancyArrowPatch(
            places[source], places[reader], arrowstyle="-|>", connectionstyle="arc3,rad=0.12", shrinkA=6, shrinkB=6
        )
        arrow.set(color="C0", alpha=0.25 + 0.6 * strength, linewidth=0.4 + 1.4 * strength, mutation_scale=11)
        axes.add_patch(arrow)
    for node, (x, y) in places.items():
        axes.plot(x, y, "o", color="0.25", markersize=5)
        turn, side = (angles[node], "left") if x > -1e-9 else (angles[node] + 180, "right")
        text = axes.text(1.07 * x, 1.07 * y, label(names[node], 14), ha=side, va="center", fontsize=8)
        text.set(rotation=turn, rotation_mode="anchor")
    axes.set(xlim=(-1.45, 1.45), ylim=(-1.45, 1.45), aspect="equal")
    axes.set_axis_off()


def strongest_edges(weights: np.ndarray, even_share: float) -> list[tuple[int, int]]:
    """(reader, source) pairs above an even share, heaviest first, and as many as stay legible."""
    others = weights * (1 - np.eye(len(weights)))
    # Two for each reader at most, so that a few readers do not take the whole picture.
    sources = np.argsort(-others, axis=1)[:, :2]
    candidates = [(reader, int(source)) for reader, pair in enumerate(sources) for source in pair]
    edges: list[tuple[int, int]] = []
    nodes: set[int] = set()
    for edge in sorted(candidates, key=lambda edge: -others[edge]):
        if others[edge] <= even_share or len(edges) == MOST_EDGES or len(nodes | set(edge)) > MOST_NODES:
            break
        edges.append(edge)
        nodes |= set(edge)
    return edges


def _note(axes: Axes, text: str) -> None:
    axes.text(0.5, 0.5, text, ha="center", va="center", color="0.4", transform=axes.transAxes)
    axes.set_axis_off()
