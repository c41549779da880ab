"""One model's errors and CPU time on one task, as fev-bench defines the errors."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

from bench.field.models import DECILES, Forecast, seasonal
from bench.field.tasks import Task
from inverter import InverterError


def run(model: Callable[[Task], Forecast], task: Task) -> dict[str, Any]:
    """The scores and the times, or the reason why the model refused the table."""
    forecasts, seconds = [], []
    try:
        begun = time.process_time()
        forecast = model(task)
        fit_seconds = time.process_time() - begun
        for cutoff in task.cutoffs:
            given = task.given(cutoff)
            begun = time.process_time()
            forecasts.append(forecast(given))
            seconds.append(time.process_time() - begun)
    except InverterError as error:
        return {"refused": str(error)}
    shape = {"horizon": task.horizon, "windows": len(task.cutoffs), "targets": len(task.targets)}
    times = {"fit_seconds": fit_seconds, "forecast_seconds": float(np.mean(seconds))}
    return shape | score(task, np.stack(forecasts)) | times


def score(task: Task, forecasts: np.ndarray) -> dict[str, float]:
    """`forecasts` is (windows, horizon, targets, 10), the mean and then the deciles.

    Errors are divided by the series' mean absolute seasonal difference before the window. A series that has none,
    being constant or new, counts in that window's WAPE alone. Missing actual values count nowhere.
    """
    series = task.frame[list(task.targets)]
    actual = np.stack([series.iloc[cutoff : cutoff + task.horizon].to_numpy(float) for cutoff in task.cutoffs])
    changes = series.diff(task.season).abs()
    scale = np.stack([changes.iloc[:cutoff].mean().to_numpy() for cutoff in task.cutoffs])
    scale = np.broadcast_to(scale[:, None], actual.shape)
    observed = ~np.isnan(actual)

    # All models are scored on the same cells, so leaving a hard series out gains nothing.
    empty = observed & ~np.isfinite(forecasts).all(axis=-1)
    if empty.any():
        naive = np.stack([seasonal(task)(task.given(cutoff)) for cutoff in task.cutoffs])
        forecasts = np.where(empty[..., None], naive, forecasts)

    errors = (actual[..., None] - forecasts)[observed]
    wape = np.abs(errors).sum(axis=0) / np.abs(actual[observed]).sum()
    scale = scale[observed]
    scaled = errors[scale > 0, 1:] / scale[scale > 0, None]
    pinball = np.maximum(scaled * DECILES, scaled * (np.array(DECILES) - 1))
    return {
        "mase": float(np.abs(scaled[:, 4]).mean()),
        "sql": float(2 * pinball.mean()),
        "coverage": float(((scaled[:, 0] >= 0) & (scaled[:, -1] <= 0)).mean()),
        "wape": float(wape[5]),
        "wape_of_mean": float(wape[0]),
        "empty_share": float(empty.sum() / observed.sum()),
    }
