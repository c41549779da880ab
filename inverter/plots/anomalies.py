"""The anomaly score over time, above the variates that are blamed most."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FormatStrFormatter, LogLocator, NullFormatter

from inverter.data import Table
from inverter.files import PathLike
from inverter.plots.canvas import canvas, label, time_axis
from inverter.relations import blamed_names, events
from inverter.relations.anomalies.events import in_time_order

MOST_PANELS = 4
MOST_NAMED = 6


def plot_anomalies(
    table: Table, detections: pd.DataFrame, path: PathLike | None = None, labels: np.ndarray | None = None
) -> Figure:
    """Draw the anomaly score over time and, below it, the variates that are blamed most.

    >>> figure = plot_anomalies(forecaster.read(data), forecaster.detect(data), "anomalies.png")

    Args:
        table: The data, from `Forecaster.read`.
        detections: The result of `Forecaster.detect` on that data, or a stretch of it.
        path: Also save the figure, as PNG, SVG, PDF or JPEG.
        labels: For each row of `detections`, 1 for a true anomaly, to shade those.
    """
    steps = in_time_order(detections.assign(label=False if labels is None else np.asarray(labels) == 1))
    found = events(detections).sort_values("peak", ascending=False)
    suspects = found["blame"].map(lambda cell: blamed_names(cell)[0])
    names = list(dict.fromkeys(suspects))[:MOST_PANELS]
    table = table.unclocked  # without its codes, which would flatten the rest
    series = pd.DataFrame(table.values, table.index(0, len(table.values)), table.names, copy=False)

    with canvas(path, (12, 3.4 + 1.3 * len(names))) as figure:
        heights = [2.2] + [1] * len(names)
        top, *panels = figure.subplots(len(heights), sharex=True, squeeze=False, height_ratios=heights).flat
        _score(top, steps, detections.attrs)
        title = f"{steps['anomaly'].sum():,} of {len(steps):,} steps flagged, in {len(found):,} events"
        unjudged = steps["score"].isna().sum()
        top.set_title(f"{title}; {unjudged:,} not judged" if unjudged else title, loc="left")
        _name_peaks(top, steps, found, suspects)
        for axes, name in zip(panels, names, strict=True):
            axes.plot(series[name].loc[steps.index[0] : steps.index[-1]], color="0.35", linewidth=0.6)
            axes.set_title(f"{label(name, 60)}, shaded where it is blamed first", loc="left", fontsize=9)
            for start, end in found.loc[suspects == name, ["start", "end"]].to_numpy():
                axes.axvspan(start, end, color="C3", alpha=0.25, linewidth=0.8)
        time_axis(top)
        figure.legend(*top.get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    return figure


def _score(axes: Axes, steps: pd.DataFrame, settings: dict) -> None:
    scores = steps["score"].where(steps["score"] > 0)
    threshold = settings["threshold"]
    axes.set(
        yscale="log",
        ylim=(np.fmin(0.8 * scores.quantile(0.05), threshold / 2), 1.8 * np.fmax(scores.max(), threshold)),
    )
    axes.plot(steps.index[[0, -1]], [threshold] * 2, alpha=0)  # so that the axis spans rows without a score too
    axes.plot(scores, color="0.35", linewidth=0.6, label="score")
    axes.plot(scores[steps["anomaly"]], ".", color="C3", markersize=3, label="flagged")
    legend = f"threshold for {100 * settings['false_alarm_rate']:g}% false alarms"
    axes.axhline(threshold, color="C3", linestyle="--", linewidth=0.8, label=legend)
    if steps["label"].any():
        band = axes.fill_between(steps.index, 0, 1, where=steps["label"].tolist(), label="labelled anomaly")
        band.set(transform=axes.get_xaxis_transform(), color="C1", alpha=0.25, linewidth=0.8)
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.yaxis.set_major_formatter(FormatStrFormatter("%g"))
    axes.yaxis.set_minor_formatter(NullFormatter())


def _name_peaks(axes: Axes, steps: pd.DataFrame, found: pd.DataFrame, suspects: pd.Series) -> None:
    taken: list[int] = []
    for (start, end, peak), name in zip(found[["start", "end", "peak"]].to_numpy(), suspects, strict=True):
        place = int(steps.index.searchsorted(start) + steps["score"].loc[start:end].argmax())
        moment = steps.index[place]
        if all(abs(place - other) > len(steps) / 12 for other in taken):
            axes.annotate(label(name, 14), (moment, peak), (0, 4), textcoords="offset points", ha="center", color="C3")
            taken.append(place)
        if len(taken) == MOST_NAMED:
            break
