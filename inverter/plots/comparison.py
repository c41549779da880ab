"""Each attention's error against its time."""

from itertools import cycle

import pandas as pd
from matplotlib.figure import Figure

from inverter.files import PathLike
from inverter.plots.canvas import canvas, label

TIMES = {"train_seconds": "seconds to train", "forecast_ms": "milliseconds for one forecast"}
REMARKS = {"better": ": better than none", "worse": ": worse than none", "within chance": ": within chance of none"}
MARKERS = "os^Dv<>PX"
NEAR = 1.5  # times the worst attention's error; a baseline that is further off would flatten the differences


def plot_comparison(table: pd.DataFrame, baselines: pd.Series, path: PathLike | None) -> Figure:
    """`table` is a Comparison's, without the failures, and `baselines` has their MSEs."""
    best_baseline, its_error = str(baselines.idxmin()), baselines.min()
    is_near = its_error < NEAR * table["mse"].max()
    with canvas(path, (10, 4.4)) as figure:
        panels = figure.subplots(1, 2, sharey=True)
        for axes, (column, unit) in zip(panels, TIMES.items(), strict=True):
            for row, marker in zip(table.to_dict("records"), cycle(MARKERS)):
                # A leading underscore would hide the name from the legend.
                name = " " + label(row["attention"], 30) + REMARKS.get(row["vs_none"], "")
                colour = "0.2" if row["attention"] == "none" else None
                spread = 0 if pd.isna(row["mse_sd"]) else row["mse_sd"]
                axes.errorbar(row[column], row["mse"], spread, fmt=marker, color=colour, capsize=3, label=name)
            if is_near:
                axes.axhline(its_error, color="0.6", linestyle="--", linewidth=1, label=f"{best_baseline} baseline")
            axes.set(xlabel=unit, xlim=(0, 1.1 * table[column].max()))
        panels[0].set_ylabel("test MSE, with its standard deviation over the seeds")
        far = "" if is_near else f". The best baseline, {best_baseline}, has {its_error:.3g}"
        figure.suptitle(f"Lower and further left is better{far}")
        figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    return figure
