"""Each column's recent history, its forecast with the bands and quantiles, and the known covariates under it."""

from collections.abc import Sequence
from itertools import cycle

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from inverter.data import Table
from inverter.data.windows import Windows
from inverter.errors import option, require_count
from inverter.files import PathLike
from inverter.forecast.prediction import Uncertainty, band_names, quantile_name
from inverter.plots.canvas import canvas, label, time_axis
from inverter.plots.choice import choose_columns
from inverter.plots.panels import draw_history, finish, grid_of, rows_for_season, with_breaks

USUAL_PANELS, WITH_COVARIATES = 12, 6
MOST_COVARIATES, BESIDE_OTHERS = 8, 3  # under a lone column, and under each of several
MOST_LABELS = 6
PANEL, STRIP = 1.8, 0.55  # heights, in inches
DASHES = ("--", ":", "-.")


def plot_forecast(
    windows: Windows,
    forecast: pd.DataFrame,
    around: Uncertainty,
    seasons: Sequence[float],
    path: PathLike | None,
    columns: Sequence[str] | str | None = None,
    history: int | None = None,
) -> Figure:
    """`forecast` is a wide frame from those `windows`, and `history` is a number of steps."""
    table = _as_written(windows)
    usual = WITH_COVARIATES if len(windows.known) else USUAL_PANELS
    names, title = choose_columns(table, windows.targets, columns, usual)
    past, ahead = _rows_shown(windows, table, forecast, seasons, history)
    forecast = with_breaks(forecast, table)
    most = MOST_COVARIATES if len(names) == 1 else BESIDE_OTHERS
    covariates = {name: _covariates_of(windows, name)[:most] for name in names}
    heights = [PANEL * (1.6 if len(names) == 1 else 1)] + [STRIP] * max(map(len, covariates.values()))
    down, across = grid_of(len(names))

    with canvas(path, (11, 0.8 + sum(heights) * down)) as figure:
        grid = figure.add_gridspec(down * len(heights), across, height_ratios=heights * down)
        for place, name in enumerate(names):
            row, column = place // across * len(heights), place % across
            lowest = axes = figure.add_subplot(grid[row, column])
            draw_history(axes, table, name, past, "history")
            axes.plot(forecast.index, forecast[name], ".-", color="C0", markersize=2, label="forecast")
            _draw_uncertainty(axes, forecast, name, around)
            for below, covariate in enumerate(covariates[name], start=1):
                lowest.tick_params(labelbottom=False)
                lowest.xaxis.offsetText.set_visible(False)
                lowest = figure.add_subplot(grid[row + below, column], sharex=axes)
                _draw_covariate(lowest, table, covariate, slice(past.start, ahead.stop), ahead)
            time_axis(lowest)
        finish(figure, axes, title)
    return figure


def _as_written(windows: Windows) -> Table:
    """On the data's own clock, as the forecast is, and under the model's names."""
    source = windows.table.source
    return windows.table if source is None else windows.schema.conform(source.table)


def _rows_shown(
    windows: Windows, table: Table, forecast: pd.DataFrame, seasons: Sequence[float], history: int | None
) -> tuple[slice, slice]:
    if history is not None:
        require_count(option("history"), history)
    times = table.index(0, len(table.values))
    origin, stop = int(times.searchsorted(forecast.index[0])), int(times.searchsorted(forecast.index[-1], "right"))
    source = windows.table.source
    earlier = np.arange(origin) if source is None else source.rows[source.rows < origin]  # closed hours don't count
    return slice(int(earlier[-(history or rows_for_season(seasons, len(forecast))) :][0]), origin), slice(origin, stop)


def _covariates_of(windows: Windows, name: str) -> list[str]:
    sources = windows.schema.sources[int(windows.ids[windows.names.index(name)])]
    return [windows.names[variate] for variate in windows.known[sources[sources >= 0]].tolist()]


def _draw_covariate(axes: Axes, table: Table, name: str, rows: slice, ahead: slice) -> None:
    values, measure = table.values[:, table.names.index(name)], table.key(name).measure
    for part, colour in ((rows, "0.5"), (ahead, "C2")):
        axes.step(table.index(part.start, part.stop), values[part], where="mid", color=colour, linewidth=1)
    axes.set_ylabel(label(measure, 16), rotation=0, ha="right", va="center", fontsize=8)
    axes.tick_params(axis="y", labelsize=7)
    if 0 < len(labels := table.labels.get(measure, ())) <= MOST_LABELS:
        axes.set_yticks(range(len(labels)), [label(each, 10) or "-" for each in labels])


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
