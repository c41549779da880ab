"""The forecast command: from a model file, or in one go from a table."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from inverter.adapt.blueprint import NAMES
from inverter.cli.flags import (
    AS_FOUND,
    DATA,
    DEFAULT_RECIPE,
    Call,
    Levels,
    Lookback,
    ModelFlags,
    Out,
    Plot,
    PlotColumns,
    Quantiles,
    ReadingFlags,
    TrainingFlags,
    open_model,
    outline,
    require_shareable,
)
from inverter.cli.output import check_outputs, emit_table
from inverter.data import read_table
from inverter.errors import InverterError, log
from inverter.forecast.long_format import as_long
from inverter.forecast.prediction import Uncertainty
from inverter.forecaster import fit
from inverter.plots.choice import require_columns
from inverter.training.processes import is_main_process

Attention = Annotated[
    str | None,
    Parameter(help=f"module:factory, for a model with a third-party layer. To fit, also auto, {', '.join(NAMES)}."),
]


def forecast(
    model: Annotated[Path, Parameter(help="A model file from `inverter fit`. Leave it out to fit one on the spot.")],
    data: Annotated[Path | None, DATA] = None,
    /,
    *,
    horizon: Annotated[int | None, Parameter(help="Time steps to forecast. By default, the model's.")] = None,
    level: Levels = None,
    quantile: Quantiles = None,
    long: Annotated[
        bool, Parameter(help="Give a row for each series and time, under the table's own ids.", negative=())
    ] = False,
    out: Out = None,
    plot: Plot = None,
    plot_columns: PlotColumns = (),
    plot_history: Annotated[int | None, Parameter(help="Earlier steps to draw. By default, two seasons.")] = None,
    attention: Attention = None,
    call: Call = None,
    lookback: Lookback = None,
    architecture: ModelFlags = None,
    training: TrainingFlags = DEFAULT_RECIPE,
    reading: ReadingFlags = AS_FOUND,
) -> None:
    """Forecast past the end of the data, with a model file or with a model that is fitted on the spot."""
    check_outputs([model, data], out, plot=plot)
    shown = Uncertainty.of(level, quantile)
    if data is None:  # the one path is the table's
        if horizon is None or model.suffix == ".safetensors":
            raise InverterError("Give a model file and a table, or a table and --horizon to fit a model on the spot.")
        require_shareable(model, training)
        start = outline(attention, call, horizon, lookback, architecture)
        table = read_table(model, reading.keeping(training.known))
        require_columns(table, plot_columns)
        forecaster = fit(start, table, training=training, reading=reading)
        if not is_main_process():
            return
        scores = forecaster.scores
        if scores and level and level[0] in scores.coverages:
            scores = scores.at_level(level[0])
        for line in str(scores or "").splitlines():  # standard output may be carrying the CSV
            log.info(line)
    else:
        if (lookback, architecture, replace(training, accelerator="auto")) != (None, None, DEFAULT_RECIPE):
            raise InverterError(
                f"{model} is fitted already, if it is the model and {data} the table. Leave out the flags for the "
                "model and its training. Several names for one flag go between commas."
            )
        forecaster = open_model(model, attention, call).to(training.accelerator)
        table = forecaster.read(data, reading)

    windows = forecaster.match(table, reading)
    frame = forecaster.forecast(windows, horizon=horizon, level=level, quantiles=quantile)
    emit_table(as_long(frame, windows.table, list(shown.columns)) if long else frame, out, index=not long)
    if plot is not None:
        from inverter.plots.forecast import plot_forecast

        plot_forecast(windows, frame, shown, forecaster.fitted.seasons, plot, plot_columns, plot_history)
