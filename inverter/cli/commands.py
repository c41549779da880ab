"""The commands, each a thin shell around the Python interface."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from inverter.cli.backtest import backtest, compare
from inverter.cli.flags import (
    AS_FOUND,
    DEFAULT_HORIZON,
    DEFAULT_RECIPE,
    Accelerator,
    AnyAttention,
    Call,
    Data,
    Json,
    Layer,
    Lookback,
    Model,
    ModelFlags,
    Out,
    Plot,
    ReadingFlags,
    TrainingFlags,
    open_model,
    outline,
    require_shareable,
)
from inverter.cli.forecast import forecast
from inverter.cli.output import (
    STANDARD_STREAM,
    check_model_output,
    check_outputs,
    emit_scores,
    emit_table,
    may_be_standard_output,
    report_events,
    unused_name,
)
from inverter.errors import InverterError, log
from inverter.forecaster import Forecaster
from inverter.forecaster import fit as fit_forecaster
from inverter.relations import compare_with_labels, take_labels
from inverter.relations import events as find_events
from inverter.training.choices import Outline
from inverter.training.processes import is_main_process


def fit(
    data: Data,
    /,
    *,
    horizon: Annotated[int | None, Parameter(help=f"Time steps to forecast. By default, {DEFAULT_HORIZON}.")] = None,
    out: Annotated[
        Path | None, Parameter(help="The model file to write. By default, a new one named after the data.")
    ] = None,
    earlier: Annotated[
        Path | None, Parameter(name="--from", help="A model file to train on, keeping all that it has learned.")
    ] = None,
    attention: AnyAttention = None,
    call: Call = None,
    json: Json = False,
    lookback: Lookback = None,
    architecture: ModelFlags = None,
    training: TrainingFlags = DEFAULT_RECIPE,
    reading: ReadingFlags = AS_FOUND,
) -> None:
    """Train a model, save it, and score it on the test part beside the baselines."""
    stem = "" if data == STANDARD_STREAM else data.name.split(".")[0]
    out = out or unused_name(stem or "model", ".safetensors")
    check_model_output([data, earlier], out, ".safetensors")
    require_shareable(data, training)
    if earlier is not None and (architecture, lookback, horizon) != (None, None, None):
        raise InverterError("With --from, the lookback, the horizon and the sizes are that model's. Leave them out.")
    start: Outline | Forecaster
    if earlier is None:
        start = outline(attention, call, DEFAULT_HORIZON if horizon is None else horizon, lookback, architecture)
    else:
        start = open_model(earlier, attention, call)
    forecaster = fit_forecaster(start, data, training=training, reading=reading, save_to=out)
    if is_main_process():
        log.info(f"Wrote {out}.")
        emit_scores(forecaster.scores, json)


def evaluate(
    model: Model,
    data: Data,
    /,
    *,
    json: Json = False,
    split: Annotated[str | None, Parameter(help="Score this split's test part; 0,0,1 scores every row.")] = None,
    level: Annotated[float, Parameter(help="The interval, in percent, whose coverage is measured.")] = 90,
    attention: Layer = None,
    call: Call = None,
    accelerator: Accelerator = "auto",
    reading: ReadingFlags = AS_FOUND,
) -> None:
    """Score a model, beside the baselines, on the rows that it didn't learn from."""
    forecaster = open_model(model, attention, call).to(accelerator)
    emit_scores(forecaster.evaluate(data, split=split, level=level, reading=reading), json)


def relations(
    model: Model,
    data: Data,
    /,
    *,
    out: Out = None,
    plot: Plot = None,
    at: Annotated[str | None, Parameter(help="Use only the window that ends at this time or row.")] = None,
    block: Annotated[int | None, Parameter(help="Use only this block, counted from 0.")] = None,
    top: Annotated[int | None, Parameter(help="List this many partners for each variate.")] = None,
    attention: Layer = None,
    call: Call = None,
    accelerator: Accelerator = "auto",
    reading: ReadingFlags = AS_FOUND,
) -> None:
    """Show which variates each variate draws on."""
    check_outputs([model, data], out, plot=plot)
    forecaster = open_model(model, attention, call).to(accelerator)
    windows = forecaster.match(data, reading)
    frame = forecaster.relations(windows, at=at, block=block, top=top)
    log.info(f"Kind of map: {frame.attrs['kind']}.")
    if plot is not None:
        from inverter.plots.relations import plot_relations

        plot_relations(forecaster, windows, plot, at=at, block=block)
    emit_table(frame, out)


def detect(
    model: Model,
    data: Data,
    /,
    *,
    out: Out = None,
    plot: Plot = None,
    events: Annotated[Path | None, Parameter(help="A file for the list of events, in any format of --out.")] = None,
    false_alarm_rate: Annotated[float, Parameter(help="The share of normal rows to flag.")] = 0.01,
    labels: Annotated[str | None, Parameter(help="A column, or a file, with 1 for each anomalous row.")] = None,
    attention: Layer = None,
    call: Call = None,
    accelerator: Accelerator = "auto",
    reading: ReadingFlags = AS_FOUND,
) -> None:
    """Score each row, flag the unusual ones, and name the variates to blame."""
    check_outputs([model, data, None if labels is None else Path(labels)], out, events, plot=plot)
    forecaster = open_model(model, attention, call).to(accelerator)
    table, truth = forecaster.read(data, reading.keeping((labels,) if labels else ())), None
    if labels is not None:
        table, truth = take_labels(table, labels)
    windows = forecaster.match(table, reading)
    frame = forecaster.detect(windows, false_alarm_rate=false_alarm_rate)
    found = find_events(frame)
    report_events(frame, found)
    if truth is not None:
        figures = compare_with_labels(frame, windows, truth).to_string(float_format="{:.3f}".format, index_names=False)
        carries_table = out is None or may_be_standard_output(out) or may_be_standard_output(events)
        print(figures, file=sys.stderr if carries_table else sys.stdout)
    if plot is not None:
        from inverter.plots.anomalies import plot_anomalies

        plot_anomalies(table, frame, plot, truth)
    if events is not None:
        emit_table(found, events)
    # A row that wasn't judged gets an empty cell, since False would call it normal.
    emit_table(frame.assign(anomaly=frame["anomaly"].astype("boolean").mask(frame["score"].isna())), out)


def export(
    model: Model,
    /,
    *,
    out: Annotated[Path, Parameter(help="The ONNX file to write.")],
    attention: Layer = None,
    call: Call = None,
) -> None:
    """Write a model as ONNX."""
    check_model_output([model], out, ".onnx")
    open_model(model, attention, call).export(out)
    log.info(f"Wrote {out}.")


ALL: tuple[Callable[..., None], ...] = (backtest, compare, fit, evaluate, forecast, relations, detect, export)
