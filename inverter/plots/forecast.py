"""Each column's recent history, its forecast, and the bands and quantiles around it."""

from itertools import cycle

import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes

from inverter.data import Table
from inverter.data.calendar import DAY, step_seconds
from inverter.files import PathLike
from inverter.forecast.prediction import Uncertainty, band_names, quantile_name
from inverter.plots.canvas import canvas, label, time_axis

MAX_PANELS = 12
DASHES = ("--", ":", "-.")


def plot_forecast(table: Table, forecast: pd.DataFrame, lookback: int, around: Uncertainty, path: PathLike) -> None:
    names = [name for name in table.names if name in forecast.columns]
    shown = names[:MAX_PANELS]
    times = table.index(0, len(table.values))
    origin = int(times.searchsorted(forecast.index[0]))
    recent = slice(max(origin - max(lookback, 2 * len(forecast)), 0), origin)
    if table.times is not None and table.step is not None and step_seconds(table.step) < DAY:
        forecast = forecast.asfreq(table.step)  # so that the lines break over closed hours
    across = 1 if len(shown) < 4 else 2
    down = -(-len(shown) // across)

    with canvas(path, (11, 0.8 + 1.8 * down)) as figure:
        for place, name in enumerate(shown, start=1):
            axes = figure.add_subplot(down, across, place)
            history = table.values[recent, table.names.index(name)]
            # Markers keep a value between two gaps visible.
            axes.plot(times[recent], history, ".-", color="0.35", linewidth=1, markersize=2, label="history")
            axes.plot(forecast.index, forecast[name], ".-", color="C0", markersize=2, label="forecast")
            _draw_uncertainty(axes, forecast, name, around)
            axes.set_title(label(name, 60), loc="left")
            time_axis(axes)
        figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=6, frameon=False)
        if len(shown) < len(names):
            figure.suptitle(f"The first {len(shown)} of {len(names)} columns")


def _draw_uncertainty(axes: Axes, forecast: pd.DataFrame, name: str, around: Uncertainty) -> None:
    """The narrower a band, the darker. Each is opaque, so that it has the colour that the legend shows."""
    levels = sorted(set(around.levels), reverse=True)
    for rank, level in enumerate(levels):
        low, high = (forecast[bound] for bound in band_names(name, level))
        shade = colormaps["Blues"](0.2 + 0.35 * rank / len(levels))
        axes.fill_between(forecast.index, low, high, color=shade, linewidth=0, label=f"{level:g}% interval")
    for quantile, dashes in zip(around.quantiles, cycle(DASHES)):
        values = forecast[quantile_name(name, quantile)]
        axes.plot(forecast.index, values, dashes, color="C1", linewidth=1, label=f"{quantile:g} quantile")
