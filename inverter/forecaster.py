"""The table level: fit(), load() and the Forecaster that they return."""

import logging
import os
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd
import torch

from inverter.adapt import Attention, Call
from inverter.data import Reading, Table, read_table
from inverter.data.split import SplitSpec, split_rows
from inverter.data.windows import Windows
from inverter.devices import choose_device
from inverter.errors import InverterError
from inverter.files import PathLike, is_stream, require_writable
from inverter.forecast.intervals import band
from inverter.forecast.plan import forecast_origin
from inverter.forecast.prediction import forecast_frame, predict
from inverter.forecast.scores import DEFAULT_LEVEL, Scores
from inverter.model import InvertedModel
from inverter.relations.anomalies.alarms import find_alarms
from inverter.relations.maps.table import relation_table
from inverter.storage.model_file import read_model, write_model
from inverter.training import Fitted, Training, calibrate, initialise, prepare, score, train
from inverter.training.choices import Outline
from inverter.training.interrupts import holding_interrupts
from inverter.training.processes import is_main_process, launch
from inverter.training.stages import score_split

log = logging.getLogger("inverter")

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
    """Train on a table, and score the result on its last rows. `model` and the random state are left as they were.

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
        save_to: A file to save the model in as soon as it is trained, and again with its scores.
    """
    model = _starting_point(model, horizon, lookback)
    if save_to is not None and is_main_process():
        require_writable(save_to)
    training, reading = training or Training(), reading or Reading()
    reading = reading.keeping(training.known)
    if isinstance(model, Forecaster):
        table = model.read(data, reading)
        fitted, windows = prepare(model.fitted, table, training, _carry_over(model.fitted.reading, reading))
    else:
        table = data.table if isinstance(data, Windows) else read_table(data, reading)
        fitted, windows = prepare(model, table, training, reading)

    processes = launch(training, fitted.network.model.head.weight.dtype)
    fitted = initialise(fitted, windows)
    with holding_interrupts() as interrupt:  # Ctrl-C and SIGTERM end the training, and the rest still runs
        fitted = train(fitted, windows, processes, interrupt)
        fitted = calibrate(fitted, windows)
        if save_to is not None and not is_stream(save_to):
            Forecaster(fitted).save(save_to)  # scoring can take longer than a scheduler waits after SIGTERM
        forecaster = Forecaster(score(fitted, windows))
        if save_to is not None:
            forecaster.save(save_to)
        processes.meet()  # if one left early and died of a signal, its launcher would kill the one that saves
    return forecaster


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
        """The errors on the test part of the last fit. None if it had no such part, or its file holds no scores."""
        return self.fitted.scores

    @property
    def model(self) -> InvertedModel:
        """The trained network, without what was learned for each named column."""
        return self.fitted.network.model

    def forecast(self, data: Data, *, level: float | None = None, reading: Reading | None = None) -> pd.DataFrame:
        """The steps that follow the data, as future times by columns, in the data's units.

        >>> forecaster.forecast(data, level=90).filter(like="a1").columns.tolist()
        ['a1', 'a1-lo-90', 'a1-hi-90']

        Args:
            data: The history, of any length. With known covariates, `horizon` more rows that hold only those.
            level: Add the bounds of the interval that covers this percentage of values.
            reading: Overrides for how the data is read.
        """
        network, intervals = self.fitted.network, self.fitted.intervals
        quantiles = () if level is None else band(level)
        windows = self.match(data, reading)
        origin = forecast_origin(windows)
        batch = windows.to(network.device).batch(torch.tensor([origin]))
        prediction = predict(network, intervals, windows, batch, quantiles)
        return forecast_frame(prediction, windows, origin, level)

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
            data: The training table, or one with later rows.
            split: Score this split's test part instead. "0,0,1" scores every row.
            level: The interval, in percent, whose coverage is measured.
            reading: Overrides for how the data is read.
        """
        windows = self.match(data, reading)
        parts = self.fitted.span.held_out(windows) if split is None else split_rows(split, windows.rows)
        return score_split(self.fitted, windows, parts, level)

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
            data: The rows of interest, after some normal ones. The first `lookback` rows score 0.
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
        reading, trained = reading or Reading(), self.fitted.reading
        if not trained.ignores_time and not _may_have_time_column(data):
            trained = replace(trained, time=None)
        return read_table(data, _carry_over(trained, reading))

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
        table = self.read(data, reading)
        if network.calendar is not None and table.times is None:
            log.warning("The data has no times, so the learned cycles and identities go unused.")
        return Windows.of(table, schema, network.lookback, network.horizon)

    def __repr__(self) -> str:
        network = self.fitted.network
        return (
            f"Forecaster(attention={self.model.attention_name}, lookback={network.lookback}, "
            f"horizon={network.horizon}, columns={len(self.fitted.schema.names)})"
        )


def _starting_point(
    model: Attention | InvertedModel | Outline | Forecaster, horizon: int | None, lookback: int | None
) -> InvertedModel | Outline | Forecaster:
    if isinstance(model, Outline):
        return model
    if isinstance(model, InvertedModel | Forecaster):
        shape = (model.model if isinstance(model, Forecaster) else model).architecture
        if horizon not in (None, shape.horizon) or lookback not in (None, shape.lookback):
            raise InverterError(
                f"This model has its own lookback of {shape.lookback} and horizon of {shape.horizon}. Leave those "
                'out, or fit "auto" or an attention in its place.'
            )
        return model
    if not isinstance(model, str) and not callable(model):
        raise InverterError(
            f'fit takes "auto", an attention, a model from invert() or a Forecaster, got {type(model).__name__}.'
        )
    if horizon is None:
        raise InverterError('Say how many steps to forecast, as in fit("auto", data, horizon=12).')
    return Outline(model, horizon, lookback)


def _carry_over(trained: Reading, given: Reading) -> Reading:
    """What the columns mean carries over from training. How a file is spelt doesn't."""
    return replace(
        given,
        time=given.time or trained.time,
        date_order=given.date_order or trained.date_order,
        keep=tuple(dict.fromkeys([*trained.keep, *given.keep])),
        missing=tuple(dict.fromkeys([*given.missing, *trained.missing])),
    )


def _may_have_time_column(data: Data) -> bool:
    if isinstance(data, pd.DataFrame):
        return not isinstance(data.index, pd.DatetimeIndex | pd.PeriodIndex)
    return isinstance(data, str | os.PathLike)
