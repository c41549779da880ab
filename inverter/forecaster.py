"""The table level: fit(), load() and the Forecaster that they return."""

from dataclasses import dataclass, replace
from typing import Any

import pandas as pd
import torch

from inverter.adapt import Attention, Call
from inverter.data import Reading, Table, read_table
from inverter.data.rereading import carry_over, read_like, ready_for_model
from inverter.data.split import SplitSpec
from inverter.data.windows import Windows
from inverter.devices import choose_device
from inverter.errors import log
from inverter.files import PathLike, is_stream, require_writable
from inverter.forecast.long_format import as_long
from inverter.forecast.plan import forecast_origin
from inverter.forecast.prediction import Numbers, Uncertainty, forecast_frame, predict, require_horizon
from inverter.forecast.scores import DEFAULT_LEVEL, Scores
from inverter.model import InvertedModel
from inverter.plots.accessor import Plots
from inverter.relations.anomalies.alarms import find_alarms
from inverter.relations.maps.table import relation_table
from inverter.storage.model_file import read_model, write_model
from inverter.training import Fitted, Training, prepare
from inverter.training.choices import Outline, starting_point
from inverter.training.evaluation import held_out_scores
from inverter.training.processes import is_main_process
from inverter.training.run import run_stages

Data = PathLike | pd.DataFrame | Any  # or anything that converts to an array


def fit(
    model: "Attention | InvertedModel | Outline | Forecaster",
    data: Data,
    *,
    horizon: int | None = None,
    lookback: int | None = None,
    training: Training | None = None,
    reading: Reading | None = None,
    save_to: PathLike | None = None,
) -> "Forecaster":
    """Train on a table, score the result on its last rows and, unless a split is given, refit it on all rows.

    `model` and the random state are left as they were.

    >>> from inverter import Training, fit
    >>> from inverter.data.synthetic import two_groups
    >>> data, quick = two_groups(600), Training(epochs=1, max_batches=2)
    >>> forecaster = fit("auto", data[:500], horizon=6, training=quick)
    >>> fit(forecaster, data.assign(c=data["a1"] ** 2), training=quick)  # newer rows, and a new column
    Forecaster(attention=full, lookback=168, horizon=6, columns=11)

    Args:
        model: "auto", or any attention that `invert` takes, to have the rest chosen from the data. Or a model from
            `invert`. Or a Forecaster, to train on and keep all that it has learned, by column name.
        data: A path, a DataFrame or a (time, variates) array.
        horizon: Time steps to forecast. A model or a Forecaster has its own.
        lookback: The most rows of history that any part of the model sees. By default, chosen.
        training: The split, the targets, the known covariates and how to train.
        reading: Overrides for how the data is read.
        save_to: A file to save the model in as soon as it is trained, and again at the end.
    """
    start = starting_point(model.fitted if isinstance(model, Forecaster) else model, horizon, lookback)
    if save_to is not None and is_main_process():
        require_writable(save_to)
    training, reading = training or Training(), reading or Reading()
    reading = reading.keeping(training.known)
    if isinstance(model, Forecaster):
        table, reading = model.read(data, reading), carry_over(model.fitted.reading, reading)
    else:
        table = data.table if isinstance(data, Windows) else read_table(data, reading)
    fitted, windows = prepare(start, table, training, reading)

    def save(fitted: Fitted) -> None:
        if save_to is not None:
            Forecaster(fitted).save(save_to)

    return Forecaster(run_stages(fitted, windows, save, save_early=save_to is not None and not is_stream(save_to)))


def load(path: PathLike, attention: Attention | None = None, *, call: Call | None = None) -> "Forecaster":
    """Open a model file of this or any earlier release, on the CPU. A damaged one is refused.

    >>> forecaster.save("model.safetensors")
    >>> load("model.safetensors").scores == forecaster.scores
    True

    Args:
        path: A file from `Forecaster.save` or `inverter fit`.
        attention: The third-party layer that the model was trained with, since a file holds no code.
        call: The function that `invert` was given as `call`, if any.
    """
    return Forecaster(read_model(path, attention, call))


@dataclass(repr=False, eq=False)
class Forecaster:
    """A trained model that takes tables, and matches their columns by name. `fit` and `load` make one.

    The other examples in the package go on from this one:

    >>> from inverter import Training, fit, invert
    >>> from inverter.data.synthetic import two_groups
    >>> data = two_groups(600)
    >>> forecaster = fit(invert(lookback=24, horizon=6), data, training=Training(epochs=0))

    Attributes:
        fitted: The record of all that was learned.
    """

    fitted: Fitted

    @property
    def scores(self) -> Scores | None:
        """The errors on the test part of the last fit, before any refit. None without that part, or in an old file."""
        return self.fitted.scores

    @property
    def model(self) -> InvertedModel:
        """The trained network, without what was learned for each named column."""
        return self.fitted.network.model

    @property
    def plot(self) -> Plots:
        """The pictures: `plot(data)` for the forecast, `plot.relations(data)` and `plot.anomalies(data)`."""
        return Plots(self)

    def forecast(
        self,
        data: Data,
        *,
        horizon: int | None = None,
        level: Numbers = None,
        quantiles: Numbers = None,
        long: bool = False,
        reading: Reading | None = None,
    ) -> pd.DataFrame:
        """The steps that follow the data, as future times by columns, in the data's units. Each is the mean.

        >>> forecaster.forecast(data, level=90, quantiles=[0.1, 0.5]).filter(like="a1").columns.tolist()
        ['a1', 'a1-lo-90', 'a1-hi-90', 'a1-q10', 'a1-q50']

        Args:
            data: The history, of two rows or more. With known covariates, `horizon` more rows that hold only those.
            horizon: How many steps, up to those that the model was fitted for, which is the default.
            level: Add the bounds of the interval that covers this percentage of values, or of several.
            quantiles: Add these quantiles, such as 0.5 for the median.
            long: Give a row for each series and time, under the data's own id and time columns.
            reading: Overrides for how the data is read.
        """
        network, shown = self.fitted.network, Uncertainty.of(level, quantiles)
        horizon = require_horizon(horizon, network.horizon)
        windows = self.match(data, reading)
        origin = forecast_origin(replace(windows, horizon=horizon))
        batch = windows.to(network.device).batch(torch.tensor([origin]))
        prediction = predict(network, self.fitted.intervals, windows, batch, shown.columns.values())
        frame = forecast_frame(prediction, windows, origin, shown, horizon)
        return as_long(frame, windows.table, list(shown.columns)) if long else frame

    def evaluate(
        self,
        data: Data,
        *,
        split: SplitSpec | None = None,
        level: float = DEFAULT_LEVEL,
        reading: Reading | None = None,
    ) -> Scores:
        """The errors beside the baselines', on the rows that the model hasn't learned from.

        >>> forecaster.evaluate(data) == forecaster.scores
        True

        Args:
            data: The training table, which gives the fit's own scores, or one with later rows.
            split: Score this split's test part instead. "0,0,1" scores every row.
            level: The interval, in percent, whose coverage is measured.
            reading: Overrides for how the data is read.
        """
        return held_out_scores(self.fitted, self.match(data, reading), split, level)

    def relations(
        self,
        data: Data,
        *,
        at: object = None,
        block: int | None = None,
        top: int | None = None,
        reading: Reading | None = None,
    ) -> pd.DataFrame:
        """Variates by variates: each row shares out whom that variate draws on. `attrs["kind"]` labels the map.

        >>> round(float(forecaster.relations(data).loc["a4"].sum()), 4)
        1.0

        Args:
            data: At least `lookback` rows.
            at: Use only the window that ends at this time, or row number. By default, the mean over windows.
            block: The block whose map to use, counted from 0. By default, the last.
            top: List each variate's heaviest partners instead, as is done anyway above 2,048 variates.
            reading: Overrides for how the data is read.
        """
        return relation_table(self.fitted.network, self.match(data, reading), at, block, top)

    def detect(self, data: Data, *, false_alarm_rate: float = 0.01, reading: Reading | None = None) -> pd.DataFrame:
        """For each input row a `score`, an `anomaly` flag, and in `blame` names between semicolons, likeliest first.

        >>> forecaster.detect(data).columns.tolist()
        ['score', 'anomaly', 'blame']

        Args:
            data: The rows of interest, after some normal ones. The first 32 at most are not judged, and score NaN.
            false_alarm_rate: The share of normal rows to flag.
            reading: Overrides for how the data is read.
        """
        return find_alarms(self.fitted.network, self.fitted.detector, self.match(data, reading), false_alarm_rate)

    def save(self, path: PathLike) -> None:
        """Write the model file, whole or not at all. Among several processes, only the first writes.

        >>> forecaster.save("model.safetensors")

        Args:
            path: The file, which `load` opens.
        """
        if is_main_process():
            write_model(path, self.fitted)

    def export(self, path: PathLike) -> None:
        """Write the model as ONNX, in the data's units, with dynamic batch and variate axes. Needs the onnx extra.

        For a layer that uses order or can't take a dynamic variate count, the count is fixed, with a notice.

        >>> forecaster.export("model.onnx")  # doctest: +SKIP

        Args:
            path: The file, which is written only once onnxruntime has given the same forecasts.
        """
        from inverter.storage.onnx_export import export_onnx

        export_onnx(self.fitted, path)

    def to(self, device: str | torch.device) -> "Forecaster":
        """Move the model, and return this Forecaster.

        >>> forecaster.to("cpu").fitted.network.device
        device(type='cpu')

        Args:
            device: "cpu", "cuda", "cuda:N" or "mps". "auto" takes a GPU if one starts.
        """
        self.fitted.network.to(choose_device(device, self.model.head.weight.dtype))
        return self

    def read(self, data: Data, reading: Reading | None = None) -> Table:
        """Read `data` as the training data was read.

        >>> forecaster.read(data).step
        'h'

        Args:
            data: A path, a DataFrame or a (time, variates) array.
            reading: Overrides, which go before those of the training data.
        """
        if isinstance(data, Windows):
            return data.table
        return read_like(self.fitted.reading, self.fitted.schema, data, reading or Reading())

    def match(self, data: Data, reading: Reading | None = None) -> Windows:
        """Read `data` and line it up with the model. The other methods take the result too, and read nothing again.

        >>> forecaster.match(data)
        Windows(rows=600, variates=10, lookback=24, horizon=6)

        Args:
            data: A path, a DataFrame, a (time, variates) array or a Table.
            reading: Overrides for how the data is read.
        """
        network, schema = self.fitted.network, self.fitted.schema
        if isinstance(data, Windows) and data.schema is schema:
            return data
        table = ready_for_model(self.read(data, reading), carry_over(self.fitted.reading, reading or Reading()), schema)
        if network.calendar is not None and table.times is None:
            log.warning("The data has no times, so the learned cycles and identities go unused.")
        return Windows.of(table, schema, network.lookback, network.horizon, self.fitted.context)

    def __repr__(self) -> str:
        network = self.fitted.network
        return (
            f"Forecaster(attention={self.model.attention_name}, lookback={network.lookback}, "
            f"horizon={network.horizon}, columns={len(self.fitted.schema.names)})"
        )
