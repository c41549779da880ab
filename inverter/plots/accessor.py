"""`forecaster.plot`, by which a Forecaster's pictures are reached. Importing it doesn't import matplotlib."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from numpy.typing import ArrayLike

from inverter.data import Reading
from inverter.files import PathLike
from inverter.forecast.prediction import USUAL_LEVEL, Numbers, Uncertainty
from inverter.relations import take_labels

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from inverter.forecaster import Data, Forecaster


class Plots:
    """Each method returns a matplotlib figure, which a notebook shows. Calling this itself draws the forecast."""

    def __init__(self, forecaster: "Forecaster") -> None:
        self._forecaster = forecaster

    def forecast(
        self,
        data: "Data",
        path: PathLike | None = None,
        *,
        columns: Sequence[str] | str | None = None,
        history: int | None = None,
        horizon: int | None = None,
        level: Numbers = None,
        quantiles: Numbers = None,
        reading: Reading | None = None,
    ) -> "Figure":
        """Draw the forecast after its history, with any known covariates under it.

        >>> [axes.get_title("left") for axes in forecaster.plot(data, columns=["b2", "a1"]).axes]
        ['b2', 'a1']

        Args:
            data: Whatever `Forecaster.forecast` takes.
            path: Also save the picture, as PNG, SVG, PDF or JPEG.
            columns: The columns, series or ids to show. By default the first few or, in a long table, the largest.
            history: How many earlier steps to show. By default, two seasons.
            horizon: How many steps to forecast.
            level: The intervals to shade, in percent. Without these or quantiles, 80.
            quantiles: The quantiles to draw.
            reading: Overrides for how the data is read.
        """
        from inverter.plots.forecast import plot_forecast

        fitted, windows = self._forecaster.fitted, self._forecaster.match(data, reading)
        if level is None and quantiles is None and fitted.intervals is not None:
            level = USUAL_LEVEL
        shown = Uncertainty.of(level, quantiles)
        frame = self._forecaster.forecast(windows, horizon=horizon, level=shown.levels, quantiles=shown.quantiles)
        return plot_forecast(windows, frame, shown, fitted.seasons, path, columns, history)

    __call__ = forecast

    def relations(
        self,
        data: "Data",
        path: PathLike | None = None,
        *,
        at: object = None,
        block: int | None = None,
        reading: Reading | None = None,
    ) -> "Figure":
        """Draw which variates draw on which, beside their correlations.

        >>> figure = forecaster.plot.relations(data)

        Args:
            data: Whatever `Forecaster.relations` takes.
            path: Also save the picture.
            at: Use only the window that ends at this time, or row number.
            block: The block whose map to use, counted from 0.
            reading: Overrides for how the data is read.
        """
        from inverter.plots.relations import plot_relations

        return plot_relations(self._forecaster, self._forecaster.match(data, reading), path, at=at, block=block)

    def anomalies(
        self,
        data: "Data",
        path: PathLike | None = None,
        *,
        false_alarm_rate: float = 0.01,
        labels: PathLike | ArrayLike | None = None,
        reading: Reading | None = None,
    ) -> "Figure":
        """Draw the anomaly score over time, above the variates that are blamed most.

        >>> figure = forecaster.plot.anomalies(data)

        Args:
            data: Whatever `Forecaster.detect` takes.
            path: Also save the picture.
            false_alarm_rate: The share of normal rows to flag.
            labels: A column, a file or an array with 1 for each true anomaly, to shade those.
            reading: Overrides for how the data is read.
        """
        from inverter.plots.anomalies import plot_anomalies

        kept = (reading or Reading()).keeping((labels,) if isinstance(labels, str) else ())
        table, truth = self._forecaster.read(data, kept), None
        if labels is not None:
            table, truth = take_labels(table, labels)
        detections = self._forecaster.detect(table, false_alarm_rate=false_alarm_rate, reading=reading)
        return plot_anomalies(table, detections, path, truth)
