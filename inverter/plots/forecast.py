"""Each column's recent history, its forecast and its interval."""

import pandas as pd

from inverter.data import Table
from inverter.files import PathLike
from inverter.forecast.prediction import band_names
from inverter.plots.canvas import canvas, label, time_axis

MAX_PANELS = 12


def plot_forecast(table: Table, forecast: pd.DataFrame, lookback: int, level: float | None, path: PathLike) -> None:
    names = [name for name in table.names if name in forecast.columns]
    shown = names[:MAX_PANELS]
    times = table.index(0, len(table.values))
    origin = int(times.searchsorted(forecast.index[0]))
    recent = slice(max(origin - max(lookback, 2 * len(forecast)), 0), origin)
    across = 1 if len(shown) < 4 else 2
    down = -(-len(shown) // across)

    with canvas(path, (11, 0.8 + 1.8 * down)) as figure:
        for place, name in enumerate(shown, start=1):
            axes = figure.add_subplot(down, across, place)
            history = table.values[recent, table.names.index(name)]
            # Markers keep a value between two gaps visible.
            axes.plot(times[recent], history, ".-", color="0.35", linewidth=1, markersize=2, label="history")
            axes.plot(forecast.index, forecast[name], ".-", color="C0", markersize=2, label="forecast")
            if level is not None:
                low, high = (forecast[band] for band in band_names(name, level))
                axes.fill_between(forecast.index, low, high, alpha=0.2, linewidth=0, label=f"{level:g}% interval")
            axes.set_title(label(name, 60), loc="left")
            time_axis(axes)
        figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
        if len(shown) < len(names):
            figure.suptitle(f"The first {len(shown)} of {len(names)} columns")
