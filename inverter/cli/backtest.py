"""The backtest and compare commands."""

import json as json_module
import sys
from contextlib import redirect_stdout
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import pandas as pd
from cyclopts import Parameter

from inverter.adapt import resolve_call
from inverter.backtesting import Backtest, Comparison
from inverter.backtesting import backtest as run_backtest
from inverter.backtesting import compare as run_compare
from inverter.cli import INTERRUPTED, flags
from inverter.cli.console import printable
from inverter.cli.flags import AS_FOUND, DEFAULT_RECIPE, Architecture, Data, Json, Lookback, Plot, PlotColumns
from inverter.cli.output import check_outputs, emit_table, may_be_standard_output
from inverter.data import read_table
from inverter.plots.choice import require_columns

Horizon = Annotated[int, Parameter(help="Time steps to forecast.")]


def backtest(
    data: Data,
    /,
    *,
    horizon: Horizon,
    windows: Annotated[
        int | None, Parameter(help="How many cut-offs. By default, up to 8 in the last quarter.")
    ] = None,
    stride: Annotated[int | None, Parameter(help="Steps between cut-offs. By default, the horizon.")] = None,
    refit: Annotated[bool, Parameter(help="Fit anew at each cut-off, and not only at the first.", negative=())] = False,
    level: flags.Levels = None,
    quantile: flags.Quantiles = None,
    out: Annotated[Path | None, Parameter(help="A file for the forecasts and the actual values.")] = None,
    plot: Plot = None,
    plot_columns: PlotColumns = (),
    json: Json = False,
    attention: flags.AnyAttention = None,
    call: flags.Call = None,
    lookback: Lookback = None,
    architecture: flags.ModelFlags = None,
    training: flags.TrainingFlags = DEFAULT_RECIPE,
    reading: flags.ReadingFlags = AS_FOUND,
) -> None:
    """Forecast from past cut-offs, each with a model that has seen nothing later, and score that."""
    check_outputs([data], out, plot=plot)
    start = flags.outline(attention, call, horizon, lookback, architecture)
    table = read_table(data, reading.keeping(training.known))
    require_columns(table, plot_columns)
    asked = {"windows": windows, "stride": stride, "refit": refit, "level": level, "quantiles": quantile}
    with redirect_stdout(sys.stderr):  # what a layer prints is no part of the result
        result = run_backtest(start, table, training=training, reading=reading, **asked)  # type: ignore[arg-type]
    _emit(result, result.forecasts, json, out, plot, columns=plot_columns)


def compare(
    data: Data,
    /,
    *attentions: Annotated[str, Parameter(help="Built-in names, or module:factory. Each is shown beside none.")],
    horizon: Horizon,
    seeds: Annotated[int, Parameter(help="How many runs of each, with the seeds from --seed on.")] = 3,
    out: Annotated[Path | None, Parameter(help="A file for the table.")] = None,
    plot: Plot = None,
    json: Json = False,
    call: flags.Call = None,
    lookback: Lookback = None,
    architecture: flags.ModelFlags = None,
    training: flags.TrainingFlags = DEFAULT_RECIPE,
    reading: flags.ReadingFlags = AS_FOUND,
) -> None:
    """Train several attentions on your table with one budget, and say which differences are beyond chance."""
    check_outputs([data], out, plot=plot)
    options = {"call": resolve_call(call), **asdict(architecture or Architecture())}
    with redirect_stdout(sys.stderr):
        result = run_compare(
            attentions,
            data,
            horizon=horizon,
            seeds=seeds,
            lookback=lookback,
            training=training,
            reading=reading,
            **options,
        )
    _emit(result, result.table, json, out, plot)


def _emit(
    result: Backtest | Comparison,
    table: pd.DataFrame,
    as_json: bool,
    out: Path | None,
    plot: Path | None,
    **picture: Any,
) -> None:
    text = json_module.dumps(result.to_dict()) if as_json else printable(str(result))
    print(text, file=sys.stderr if may_be_standard_output(out) else sys.stdout)
    if out is not None:
        emit_table(table, out, index=False)
    if plot is not None:
        result.plot(plot, **picture)
    if not result.is_complete:
        sys.exit(INTERRUPTED)
