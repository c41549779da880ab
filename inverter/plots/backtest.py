"""Each cut-off's forecast, laid over what happened."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from inverter.data import Table
from inverter.files import PathLike
from inverter.plots.canvas import canvas, time_axis
from inverter.plots.choice import choose_columns
from inverter.plots.panels import draw_history, finish, grid_of, rows_for_season, with_breaks

USUAL_PANELS = 8
MOST_MARKED = 30  # cut-offs


class Curves(NamedTuple):
    """Each frame is times by targets."""

    cutoff: Any
    mean: pd.DataFrame
    low: pd.DataFrame
    high: pd.DataFrame


def plot_backtest(
    table: Table,
    curves: Sequence[Curves],
    level: float,
    seasons: Sequence[float],
    columns: Sequence[str] | str | None,
    path: PathLike | None,
) -> Figure:
    names, title = choose_columns(table, list(curves[-1].mean.columns), columns, USUAL_PANELS)
    times = table.index(0, len(table.values))
    first, last = (int(times.searchsorted(time)) for time in (curves[0].cutoff, curves[-1].mean.index[-1]))
    # The forecasts keep half of the width, unless they are very few.
    before = min(rows_for_season(seasons, len(curves[0].mean)), max(last - first, 24))
    rows = slice(max(first - before, 0), min(last + 1, len(times)))
    down, across = grid_of(len(names))

    with canvas(path, (11, 0.8 + (3.2 if len(names) == 1 else 1.9) * down)) as figure:
        for place, name in enumerate(names, start=1):
            axes = figure.add_subplot(down, across, place)
            draw_history(axes, table, name, rows, "actual")
            _draw_forecasts(axes, table, [each for each in curves if name in each.mean], name, level)
            time_axis(axes)
        finish(figure, axes, title)
    return figure


def _draw_forecasts(axes: Axes, table: Table, curves: Sequence[Curves], name: str, level: float) -> None:
    for number, (cutoff, *frames) in enumerate(curves):
        mean, low, high = (with_breaks(frame[[name]], table)[name] for frame in frames)
        hidden = "_" * (number > 0)  # from the legend
        axes.plot(mean, ".-", color="C0", linewidth=1.2, markersize=3, label=f"{hidden}forecast")
        shade = {"color": "C0", "alpha": 0.2, "label": f"{hidden}{level:g}% interval"}
        if len(mean) > 1:
            axes.fill_between(mean.index, low, high, linewidth=0, **shade)  # type: ignore[arg-type]
        else:
            axes.vlines(mean.index, low, high, linewidth=5, **shade)  # type: ignore[arg-type]
        if len(curves) <= MOST_MARKED:
            axes.axvline(cutoff, color="0.6", linestyle=":", linewidth=0.8, label=f"{hidden}cut-off")
