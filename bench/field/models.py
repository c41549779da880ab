"""The forecasters. Each is prepared once for a task, and then forecasts any of its windows from what `given` allows."""

import warnings
from collections.abc import Callable
from functools import cache
from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd
import torch

from bench.field.tasks import Task
from inverter import Training, fit

DECILES = [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9]
NAIVE_HISTORY = 1000  # rows; with these, seasonal naive's bands give fev-bench's published loss
ETS_HISTORY = 500  # rows, or four seasons if that is more: a fit's time grows with its rows, and old ones barely count
ETS_LONGEST_SEASON = 200  # each phase is a parameter, so a longer season is left out

# From what a model is given to (horizon, targets, 10): the mean, and then the deciles.
Forecast = Callable[[pd.DataFrame], np.ndarray]


def inverter(task: Task, **settings: Any) -> Forecast:
    """Fitted once, on the rows before the first window."""
    layout = _to_long if task.long else pd.DataFrame
    targets, known = (_value_columns(names) if task.long else names for names in (task.targets, task.known))
    every_column = len(task.targets) == task.frame.shape[1]
    training = Training(target=() if every_column else targets, known=known, progress=False, **settings)
    forecaster = fit("auto", layout(task.frame.iloc[: task.cutoffs[0]]), horizon=task.horizon, training=training)

    # The series of a long table with one value column are named by their ids alone.
    names = [name.rpartition(" ")[0] for name in task.targets] if task.long and every_column else task.targets
    endings = ["", *(f"-q{round(100 * decile)}" for decile in DECILES)]
    columns = [name + ending for name in names for ending in endings]

    def forecast(given: pd.DataFrame) -> np.ndarray:
        frame = forecaster.forecast(layout(given), quantiles=DECILES)
        return frame[columns].to_numpy().reshape(task.horizon, len(names), len(endings))

    return forecast


def prior(task: Task) -> Forecast:
    """The prior with calibrated bands, and as much of the linear model as validation bears out."""
    forecast = inverter(task.without_known(), epochs=0, calendar=False)
    return lambda given: forecast(_past(task, given).drop(columns=list(task.known)))


def seasonal(task: Task) -> Forecast:
    """The last season again, with the normal bands of a seasonal random walk."""
    normal = np.array([0, *map(NormalDist().inv_cdf, DECILES)])
    seasons_ahead, phases = np.divmod(np.arange(task.horizon), task.season)

    def forecast(given: pd.DataFrame) -> np.ndarray:
        past = _past(task, given).tail(NAIVE_HISTORY)[list(task.targets)]
        # A gap takes the same phase of an earlier season, or failing that the value before it.
        filled = past.groupby(np.arange(len(past)) % task.season).ffill().ffill().fillna(0)
        mean = filled.to_numpy()[-task.season :][phases]
        deviation = np.sqrt((past.diff(task.season) ** 2).mean().fillna(0).to_numpy())
        spread = np.sqrt(seasons_ahead + 1)[:, None] * deviation
        return mean[..., None] + spread[..., None] * normal

    return forecast


def ets(task: Task) -> Forecast:
    """statsforecast's AutoETS, fitted afresh to each series at each window. It takes no covariates and no gaps."""
    from statsforecast.models import AutoETS

    season = task.season if task.season <= ETS_LONGEST_SEASON else 1
    keys = ["mean", "lo-80", "lo-60", "lo-40", "lo-20", "mean", "hi-20", "hi-40", "hi-60", "hi-80"]

    def one_series(series: pd.Series) -> np.ndarray:
        values = series.ffill().dropna().to_numpy(float)[-max(ETS_HISTORY, 4 * season) :]
        try:
            with warnings.catch_warnings(action="ignore"):
                result = AutoETS(season_length=season).forecast(values, h=task.horizon, level=[20, 40, 60, 80])
        except Exception:  # it raises a plain Exception when no model fits
            return np.full((task.horizon, len(keys)), np.nan)
        return np.stack([result[key] for key in keys], axis=-1)

    def forecast(given: pd.DataFrame) -> np.ndarray:
        past = _past(task, given)
        return np.stack([one_series(past[name]) for name in task.targets], axis=1)

    return forecast


def chronos(task: Task) -> Forecast:
    """Chronos-2 with its whole context. An item's columns are forecast jointly, and items learn from each other."""
    pipeline = chronos_pipeline()

    def as_input(item: tuple[str, ...], past: pd.DataFrame, future: pd.DataFrame) -> dict[str, Any]:
        covariates = [name for name in item if name not in task.targets]
        return {
            "target": past[[name for name in item if name in task.targets]].to_numpy(np.float32).T,
            # Items must share their covariates' names, so these go by position.
            "past_covariates": {str(i): past[name].to_numpy() for i, name in enumerate(covariates)},
            "future_covariates": {
                str(i): future[name].to_numpy() for i, name in enumerate(covariates) if name in task.known
            },
        }

    def forecast(given: pd.DataFrame) -> np.ndarray:
        past = _past(task, given)
        inputs = [as_input(item, past, given[len(past) :]) for item in task.items or [tuple(given.columns)]]
        deciles, _ = pipeline.predict_quantiles(inputs, task.horizon, DECILES, cross_learning=True, batch_size=100)
        # It gives no mean, and puts the median in its place.
        return torch.cat(deciles).transpose(0, 1).numpy()[..., [4, *range(9)]]

    return forecast


@cache
def chronos_pipeline() -> Any:
    from chronos import Chronos2Pipeline

    # Whichever is faster here: a CPU without bfloat16 emulates it, which would inflate Chronos-2's time.
    native = any(present for name, present in torch.cpu.get_capabilities().items() if "bf16" in name)
    dtype = torch.bfloat16 if native else torch.float32
    return Chronos2Pipeline.from_pretrained("amazon/chronos-2", dtype=dtype, device_map="cpu")


def _past(task: Task, given: pd.DataFrame) -> pd.DataFrame:
    return given.iloc[: -task.horizon] if task.known else given


def _value_columns(names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name.rpartition(" ")[2] for name in names))


def _to_long(frame: pd.DataFrame) -> pd.DataFrame:
    """Back to the user's layout, one row for each series and time, in which a series' covariates are its own."""
    ids = list(dict.fromkeys(name.rpartition(" ")[0] for name in frame.columns))
    values = frame.to_numpy().reshape(len(frame) * len(ids), -1)
    rows = pd.MultiIndex.from_product([frame.index, ids], names=["date", "series"])
    return pd.DataFrame(values, rows, _value_columns(tuple(frame.columns))).reset_index()


MODELS: dict[str, Callable[[Task], Forecast]] = {
    "inverter": inverter,
    "prior": prior,
    "chronos": chronos,
    "ets": ets,
    "seasonal": seasonal,
}
PACKAGES = {"chronos": "chronos", "ets": "statsforecast"}
