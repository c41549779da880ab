"""inverter as a forecaster of sktime."""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch

from inverter.adapt import Attention
from inverter.backtesting.cutoffs import origin_in
from inverter.data import Reading, Table, read_table
from inverter.forecast.prediction import Uncertainty, forecast_frame, predict
from inverter.forecaster import Forecaster, fit
from inverter.training import Training

try:
    from sktime.forecasting.base import BaseForecaster, ForecastingHorizon
except ModuleNotFoundError as error:
    raise ImportError('This needs sktime: pip install "inverter-torch[sktime]"') from error


class InverterForecaster(BaseForecaster):
    """Forecasts all the columns of `y` together. `X` holds known covariates, as numbers or labels.

    >>> from inverter import Training
    >>> from inverter.data.synthetic import two_groups
    >>> from inverter.integrations.sktime import InverterForecaster
    >>> y = two_groups(200)[["a1", "b1"]]
    >>> model = InverterForecaster(training=Training(epochs=0)).fit(y, fh=[1, 2, 3])
    >>> model.predict().shape, model.predict_quantiles(alpha=[0.1, 0.9]).shape
    ((3, 2), (3, 4))

    Args:
        attention: "auto", or whatever `invert` takes.
        lookback: The most rows of history that the model sees. By default, chosen.
        training: How to train. Its targets and known covariates are those of `y` and `X`.

    Attributes:
        forecaster_: The fitted `Forecaster`, in which the columns of `y` are y0, y1, ... and those of `X` x0, x1, ...
    """

    _tags: ClassVar[dict[str, Any]] = {
        "authors": "inverter",
        "maintainers": "inverter",
        "y_inner_mtype": "pd.DataFrame",
        "capability:multivariate": True,
        "capability:insample": False,
        "capability:pred_int": True,
        "capability:pred_int:insample": False,
        "capability:missing_values": True,
        "capability:update": True,
    }

    def __init__(self, attention: Attention = "auto", lookback: int | None = None, training: Training | None = None):
        self.attention, self.lookback, self.training = attention, lookback, training
        super().__init__()

    def _fit(self, y: pd.DataFrame, X: pd.DataFrame | None, fh: ForecastingHorizon) -> "InverterForecaster":
        self._history, self._covariates = y, X
        horizon = int(fh.to_relative(self.cutoff).to_numpy().max())
        self.forecaster_ = self._train(self.attention, horizon=horizon, lookback=self.lookback)
        return self

    def _update(
        self, y: pd.DataFrame, X: pd.DataFrame | None = None, update_params: bool = True
    ) -> "InverterForecaster":
        self._history, self._covariates = y.combine_first(self._history)[y.columns], self._with_covariates(X)
        if update_params:
            self.forecaster_ = self._train(self.forecaster_)
        return self

    def _predict(self, fh: ForecastingHorizon, X: pd.DataFrame | None) -> pd.DataFrame:
        return self._forecast(fh, X, []).set_axis(self._history.columns, axis=1)

    def _predict_quantiles(self, fh: ForecastingHorizon, X: pd.DataFrame | None, alpha: list[float]) -> pd.DataFrame:
        quantiles = self._forecast(fh, X, alpha).iloc[:, self._history.shape[1] :]
        return quantiles.set_axis(self._get_columns(method="predict_quantiles", alpha=alpha), axis=1)

    def _train(self, start: Attention | Forecaster, **sizes: Any) -> Forecaster:
        table = self._table(self._covariates, steps_ahead=0)
        training = replace(self.training or Training(), target=(), known=table.names[self._history.shape[1] :])
        return fit(start, table, training=training, **sizes)

    def _with_covariates(self, X: pd.DataFrame | None) -> pd.DataFrame | None:
        if X is None or self._covariates is None:
            return self._covariates
        return pd.concat([self._covariates.drop(X.index, errors="ignore"), X])

    def _table(self, X: pd.DataFrame | None, steps_ahead: int) -> Table:
        """sktime's labels may be anything, so the columns are named by their places, and no guess is made of them."""
        y = self._history.loc[: self.cutoff[0]]
        ahead = ForecastingHorizon(np.arange(1, steps_ahead + 1)).to_absolute_index(self.cutoff)
        times = y.index.append(ahead) if steps_ahead else y.index
        parts = {"y": y} if X is None else {"y": y, "x": X}
        frame = pd.DataFrame(
            {
                f"{key}{at}": part.iloc[:, at].reindex(times)
                for key, part in parts.items()
                for at in range(part.shape[1])
            }
        )
        frame = frame if isinstance(times, pd.DatetimeIndex | pd.PeriodIndex) else frame.reset_index(drop=True)
        reading = Reading(keep=tuple(frame.columns), id=("none",), gaps="missing", outliers="keep")
        return read_table(frame.rename_axis(None), reading)

    def _forecast(self, fh: ForecastingHorizon, X: pd.DataFrame | None, quantiles: list[float]) -> pd.DataFrame:
        """The means, and then each column's quantiles."""
        fitted, shown = self.forecaster_.fitted, Uncertainty.of(None, np.clip(quantiles, 0.0005, 0.9995).tolist())
        horizon = fitted.network.horizon
        table = self._table(self._with_covariates(X), horizon)
        windows = self.forecaster_.match(table)
        start = len(table.values) - horizon
        origin = origin_in(windows, start)
        batch = windows.to(fitted.network.device).batch(torch.tensor([origin]))
        prediction = predict(fitted.network, fitted.intervals, windows, batch, shown.quantiles)
        frame = forecast_frame(prediction, windows, origin, shown, horizon).reindex(table.index(start, start + horizon))
        return frame.iloc[fh.to_relative(self.cutoff).to_numpy() - 1].set_axis(fh.to_absolute_index(self.cutoff))

    @classmethod
    def get_test_params(cls, parameter_set: str = "default") -> list[dict[str, Any]]:
        """Settings for sktime's own checks, which fit many times."""
        trained = Training(epochs=1, max_batches=1, prior=False, progress=False)
        return [{"training": Training(epochs=0)}, {"attention": "flow", "lookback": 4, "training": trained}]
