"""The table-level interface: fit(), load() and the Forecaster that they return."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from inverter.adapt import Attention
from inverter.data import Reading, Table, read_table
from inverter.data.split import SplitSpec
from inverter.devices import choose_device
from inverter.errors import InverterError
from inverter.files import PathLike
from inverter.forecast.columns import Matched
from inverter.forecast.fitted import Fitted, fitting
from inverter.forecast.future import forecast_future
from inverter.forecast.model_file import read_model, write_model
from inverter.forecast.processes import is_main_process
from inverter.forecast.scores import Scores
from inverter.forecast.settings import Training
from inverter.model import InvertedModel
from inverter.relations.detect import detect
from inverter.relations.detector import Detector, calibrate
from inverter.relations.table import relation_table

Data = PathLike | pd.DataFrame | Any  # or anything that converts to an array


@dataclass(repr=False, eq=False)
class Forecaster:
    """A trained model that takes tables and matches their columns by name. `fit` and `load` make one."""

    fitted: Fitted
    detector: dict[str, Tensor] = field(default_factory=dict)
    scores: Scores | None = None
    """The errors on the test part of the training data. None after `load`."""

    @property
    def model(self) -> InvertedModel:
        """The trained network, without what was learned for each named column."""
        return self.fitted.network.model

    def forecast(self, data: Data, *, level: float | None = None, reading: Reading | None = None) -> pd.DataFrame:
        """Future times x named columns, in the data's units. `level=90` adds `NAME-lo-90` and `NAME-hi-90`."""
        return forecast_future(self.fitted, self.match(data, reading), level)

    def evaluate(
        self, data: Data, *, split: SplitSpec | None = None, level: float = 90, reading: Reading | None = None
    ) -> Scores:
        """Errors beside the baselines, on the rows that the model didn't learn from or on `split`'s test part."""
        return self.fitted.evaluate(self.match(data, reading), split, level)

    def relations(
        self,
        data: Data,
        *,
        at: object = None,
        block: int | None = None,
        top: int | None = None,
        reading: Reading | None = None,
    ) -> pd.DataFrame:
        """Named variates x variates: each row shares out whom that variate draws on. `attrs["kind"]` labels the map.

        Args:
            at: Use only the window that ends at this time, or row number. By default, the mean over windows.
            block: The block whose map to use, counted from 0. By default, the last.
            top: List each variate's heaviest partners instead, as is done anyway above 2,048 variates.
        """
        return relation_table(self.fitted.network, self.match(data, reading), at, block, top)

    def detect(self, data: Data, *, false_alarm_rate: float = 0.01, reading: Reading | None = None) -> pd.DataFrame:
        """For each input row a `score`, an `anomaly` flag, and in `blame` names between semicolons, likeliest first.

        `false_alarm_rate` is the share of normal rows to flag. The first `lookback` rows score 0.
        """
        detector = Detector.from_tensors(self.detector)
        return detect(self.fitted.network, detector, self.match(data, reading), false_alarm_rate)

    def save(self, path: PathLike) -> None:
        """Write one safetensors file, whole or not at all. Among several processes, only the first writes."""
        if is_main_process():
            write_model(path, self.fitted, self.detector)

    def export(self, path: PathLike) -> None:
        """Write the model as ONNX, in the data's units, with dynamic batch and variate axes."""
        from inverter.forecast.export import export_onnx

        export_onnx(self.fitted, path)

    def to(self, device: str | torch.device) -> "Forecaster":
        """Move the model to cpu, cuda, cuda:N or mps. 'auto' takes a GPU if one starts."""
        self.fitted.network.to(choose_device(device, self.model.head.weight.dtype))
        return self

    def match(self, data: Data, reading: Reading | None = None) -> Matched:
        """Read `data` and line it up with the model. The other methods take the result too, and read nothing again."""
        return data if isinstance(data, Matched) else self.fitted.match(self.read(data, reading))

    def read(self, data: Data, reading: Reading | None = None) -> Table:
        """Read `data` as the training data was read."""
        if isinstance(data, Matched):
            return data.table
        given, trained = reading or Reading(), self.fitted.reading
        has_time_column = (
            trained.ignores_time
            or isinstance(data, str | os.PathLike)
            or (isinstance(data, pd.DataFrame) and not isinstance(data.index, pd.DatetimeIndex | pd.PeriodIndex))
        )
        # What the columns mean carries over from training. How a file is spelt doesn't.
        reading = replace(
            given,
            time=given.time or (trained.time if has_time_column else None),
            date_order=given.date_order or trained.date_order,
            keep=given.keep or trained.keep,
            missing=(*given.missing, *trained.missing),
        )
        return read_table(data, reading)

    def __repr__(self) -> str:
        fitted = self.fitted
        return (
            f"Forecaster(attention={self.model.attention_name}, lookback={fitted.lookback}, "
            f"horizon={fitted.horizon}, columns={len(fitted.columns.names)})"
        )


def fit(
    model: InvertedModel, data: Data, *, training: Training | None = None, reading: Reading | None = None
) -> Forecaster:
    """Train a copy of `model`, which comes from `invert`, on a path, a DataFrame or a (time, variates) array."""
    if not isinstance(model, InvertedModel):
        raise InverterError(f"fit takes the model that invert() returns, got {type(model).__name__}.")
    return fit_and_keep(model, data, training or Training(), reading or Reading(), keep=lambda forecaster: None)


def fit_and_keep(
    model: InvertedModel, data: Data, training: Training, reading: Reading, keep: Callable[[Forecaster], None]
) -> Forecaster:
    """`keep` gets the model before it is scored, which can take longer than a scheduler waits after SIGTERM."""
    with fitting(model, read_table(data, reading), training, reading) as (fitted, matched):
        forecaster = Forecaster(fitted, calibrate(fitted.network, matched.windows, fitted.span.split))
        keep(forecaster)
        forecaster.scores = fitted.evaluate(matched)
    return forecaster


def load(path: PathLike, attention: Attention | None = None) -> Forecaster:
    """Open a model file. A third-party layer comes from `attention`, never from the file."""
    return Forecaster(*read_model(path, attention))
