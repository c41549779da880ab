"""What the pictures of forecasts share: how much history to show, and in what grid."""

from collections.abc import Sequence

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from inverter.data import Table
from inverter.data.calendar import DAY, step_seconds
from inverter.plots.canvas import label

LONGEST_SEASON = 20  # horizons; beside a longer one, the forecast would be too small to see


def rows_for_season(seasons: Sequence[float], horizon: int) -> int:
    """Two of the longest season that leaves the forecast legible, and a few horizons in any case."""
    legible = [season for season in seasons if season <= LONGEST_SEASON * horizon] or seasons[:1]
    return round(max(2 * max(legible, default=0), 4 * horizon, 36))


def grid_of(count: int) -> tuple[int, int]:
    """Rows and columns."""
    across = 1 if count < 4 else 2
    return -(-count // across), across


def with_breaks(forecast: pd.DataFrame, table: Table) -> pd.DataFrame:
    """With empty rows for closed hours, so that no line is drawn through them."""
    is_hourly = table.times is not None and table.step is not None and step_seconds(table.step) < DAY
    return forecast.asfreq(table.step or "h") if is_hourly else forecast


def draw_history(axes: Axes, table: Table, name: str, rows: slice, legend: str) -> None:
    values = table.values[rows, table.names.index(name)]
    # Markers keep a value between two gaps visible.
    axes.plot(table.index(rows.start, rows.stop), values, ".-", color="0.35", linewidth=1, markersize=2, label=legend)
    axes.set_title(label(name, 60), loc="left")


def finish(figure: Figure, axes: Axes, title: str) -> None:
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=6, frameon=False)
    if title:
        figure.suptitle(title)
