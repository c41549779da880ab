"""backtest(): forecasts from past cut-offs, each by a model that has seen nothing later."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pandas as pd
import torch
from scipy.special import ndtri

from inverter.adapt import Attention
from inverter.backtesting.accuracy import MODEL, Backtest, Outcome, Points
from inverter.backtesting.cutoffs import Cutoff, as_it_stood, choose_origins, cutoff_at, origin_in
from inverter.backtesting.trials import require_one_device
from inverter.data import Reading, Table, read_table
from inverter.data.clock import shown_steps
from inverter.data.rereading import ready_for_model
from inverter.data.schema import Schema
from inverter.data.split import parse_split
from inverter.errors import InverterError, log, option, require_count
from inverter.forecast.intervals import band
from inverter.forecast.prediction import USUAL_LEVEL, Numbers, Uncertainty, in_units, predict
from inverter.forecast.scores import rival_forecasts
from inverter.forecaster import Data, Forecaster, fit
from inverter.model import InvertedModel
from inverter.training import Training
from inverter.training.choices import Outline, starting_point
from inverter.training.interrupts import keeping_what_is_done
from inverter.training.preparation import rows_with_targets
from inverter.training.progress import Steps, progress_bar

USUAL_QUANTILES = (0.1, 0.5, 0.9)


def backtest(
    model: Attention | InvertedModel | Outline,
    data: Data,
    *,
    horizon: int | None = None,
    windows: int | None = None,
    stride: int | None = None,
    refit: bool = False,
    level: Numbers = None,
    quantiles: Numbers = None,
    lookback: int | None = None,
    training: Training | None = None,
    reading: Reading | None = None,
) -> Backtest:
    """Forecast from several past cut-offs, each with a model that has seen nothing later, and score the forecasts.

    Only known covariates are taken from the rows ahead. Ctrl-C gives the cut-offs that are finished.

    >>> from inverter import Training, backtest
    >>> result = backtest("auto", data[["a1", "b1"]], horizon=6, windows=3, training=Training(epochs=0))
    >>> result.forecasts.columns.tolist()
    ['series', 'cutoff', 'time', 'forecast', 'q10', 'q50', 'q90', 'actual']
    >>> result.scores.index.tolist()
    ['model', 'last', 'seasonal', 'linear', 'prior']

    Args:
        model: "auto", an attention or a model from `invert`, as for `fit`.
        data: A path, a frame or a (time, variates) array.
        horizon: Time steps to forecast from each cut-off. A model has its own.
        windows: How many cut-offs. By default, as many as the last quarter of the rows holds, up to 8.
        stride: Steps between cut-offs. By default the horizon, or fewer if that leaves under half the rows to fit on.
        refit: Fit anew at each cut-off. By default the model is fitted once, on the rows up to the first.
        level: Add the bounds of these intervals, in percent. The coverage is that of the first, or else of 80%.
        quantiles: Add these quantiles. Without these or a level, they are 0.1, 0.5 and 0.9.
        lookback: As for `fit`.
        training: As for `fit`. A split divides the rows before the cut-off.
        reading: Overrides for how the data is read.
    """
    if isinstance(model, Forecaster):
        raise InverterError('A Forecaster has seen its data, so use its evaluate(). To backtest, give "auto".')
    start = starting_point(model, horizon, lookback)
    assert isinstance(start, Outline | InvertedModel)
    horizon = (start if isinstance(start, Outline) else start.architecture).horizon
    for name, count in {"windows": windows, "stride": stride}.items():
        if count is not None:
            require_count(option(name), count)
    shown = Uncertainty.of(level, USUAL_QUANTILES if level is None and quantiles is None else quantiles)
    training = require_one_device(training or Training())
    if training.split is not None and not parse_split(training.split)[1]:
        raise InverterError(f"A backtest's intervals need a validation part. Give another {option('Training.split')}.")
    reading = (reading or Reading()).keeping(training.known)

    table = read_table(data, reading)
    clocked = ready_for_model(table, reading, None)
    rows = int(rows_with_targets(clocked, Schema.empty(), training).max(initial=-1)) + 1
    cutoffs = [cutoff_at(clocked, origin, horizon) for origin in choose_origins(rows, horizon, windows, stride)]
    table = clocked.unclocked

    groups = [[cutoff] for cutoff in cutoffs] if refit else [cutoffs]
    steps, outcomes = Steps(), []
    with keeping_what_is_done():
        for number, group in enumerate(groups, 1):
            last_seen = table.index(group[0].start - 1, group[0].start)[0]
            heading = f"Fit {number} of {len(groups)}, on the rows up to {last_seen}"
            with steps.step(heading), _prefixing_errors(heading):
                forecaster = fit(start, as_it_stood(table, group[0]), training=training, reading=reading)
            with steps.quietly(logging.ERROR), progress_bar(training.progress and not refit) as bar:
                for cutoff in bar.track(group, description="Forecasting"):
                    outcomes.append(_outcome(forecaster, table, cutoff, shown))
    if not outcomes:
        log.warning("Interrupted before any cut-off was finished, so there is no result.")
        raise KeyboardInterrupt
    if len(outcomes) < len(cutoffs):
        log.warning(f"Interrupted. The results are those of the first {len(outcomes)} of {len(cutoffs)} cut-offs.")
    return Backtest.of(table, outcomes, shown, _level_of(shown), is_complete=len(outcomes) == len(cutoffs))


@contextmanager
def _prefixing_errors(heading: str) -> Iterator[None]:
    """A fit's messages count only the rows that it sees."""
    try:
        yield
    except InverterError as error:
        raise InverterError(f"{heading}: {error}") from error


def _level_of(shown: Uncertainty) -> float:
    return shown.levels[0] if shown.levels else USUAL_LEVEL


def _outcome(forecaster: Forecaster, table: Table, cutoff: Cutoff, shown: Uncertainty) -> Outcome:
    fitted = forecaster.fitted
    network, baselines = fitted.network, fitted.require_baselines()
    windows = forecaster.match(as_it_stood(table, cutoff, fitted.schema))
    origin = origin_in(windows, cutoff.start)
    times, places = shown_steps(windows.table, origin, windows.horizon)
    variates = pd.Index(windows.names).get_indexer(pd.Index(windows.targets))

    def by_target(values: torch.Tensor) -> np.ndarray:
        return values[0].cpu().numpy()[places][:, variates]

    quantiles = {*shown.columns.values(), *band(_level_of(shown))}
    on_device = windows.to(network.device)
    batch = on_device.batch(torch.tensor([origin]))
    rivals, prior = rival_forecasts(network, baselines, on_device, batch)
    prediction = predict(network, fitted.intervals, windows, batch, quantiles, prior)
    forecasts = {MODEL: Points(by_target(prediction.mean), {q: by_target(prediction.quantiles[q]) for q in quantiles})}
    forecasts |= {name: Points(by_target(in_units(windows, values)), {}) for name, values in rivals.items()}

    history = windows.series[variates, :origin].numpy().T * windows.scale[variates]
    floor = np.where(windows.floor[variates].isfinite(), 0, -np.inf)
    for name, lag in {"last": 1, "seasonal": baselines.period}.items():  # the normal bands of a random walk
        widths = np.sqrt(_mean_change(history, lag, power=2) * (1 + np.arange(len(times))[:, None] // lag))
        mean = forecasts[name].mean
        forecasts[name] = Points(mean, {q: np.maximum(mean + ndtri(q) * widths, floor) for q in quantiles})

    all_times = table.index(0, len(table.values))
    # Fiscal periods may end a week later than foreseen, so where no row is skipped, rows go by their place.
    if windows.table.source is None:
        times = table.index(cutoff.start, cutoff.start + len(times))
    elif isinstance(times, pd.DatetimeIndex) and isinstance(all_times, pd.DatetimeIndex) and times.tz is not None:
        times = times.tz_convert(all_times.tz)
    actual = pd.DataFrame(table.values, all_times, table.names, copy=False).reindex(times)[windows.targets].to_numpy()
    season = baselines.period if fitted.seasons else 1
    scale = _mean_change(history, season, power=1)
    return Outcome(all_times[cutoff.start - 1], times, windows.targets, actual, scale, forecasts, fitted.seasons)


def _mean_change(history: np.ndarray, lag: int, power: int) -> np.ndarray:
    """By variate, over `lag` steps, or over one for a series that is no longer than that."""
    over_lag, over_step = ((pd.DataFrame(history).diff(steps).abs() ** power).mean() for steps in (lag, 1))
    return over_lag.fillna(over_step).to_numpy()
