"""The commands, each a thin shell around the Python interface."""

import inspect
import logging
import sys
from collections.abc import Callable
from dataclasses import asdict, make_dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from inverter.adapt import resolve_attention, resolve_call
from inverter.adapt.blueprint import NAMES
from inverter.cli.output import check_outputs, emit_scores, emit_table, report_events, unused_name
from inverter.data import Reading
from inverter.errors import InverterError
from inverter.forecaster import Forecaster, load
from inverter.forecaster import fit as fit_forecaster
from inverter.model import invert
from inverter.relations import compare_with_labels, take_labels
from inverter.relations import events as find_events
from inverter.training import Training
from inverter.training.choices import AUTO, Outline
from inverter.training.processes import is_main_process

log = logging.getLogger("inverter")


def _flags_of_invert() -> type:
    """invert()'s keyword arguments with their help, as a class that cyclopts makes flags of."""
    keywords = [each for each in inspect.signature(invert).parameters.values() if each.kind is each.KEYWORD_ONLY]
    elsewhere = ("call", "lookback", "horizon")  # the commands declare these themselves
    fields = [(each.name, each.annotation, each.default) for each in keywords if each.name not in elsewhere]
    flags = make_dataclass("Architecture", fields, frozen=True, kw_only=True)
    flags.__doc__ = invert.__doc__
    flags.__module__ = __name__  # or cyclopts takes it for a type of the standard library, and for one value
    return flags


if TYPE_CHECKING:
    Architecture = Any
else:
    Architecture = _flags_of_invert()

Model = Annotated[Path, Parameter(help="A model file from `inverter fit`.")]
Data = Annotated[Path, Parameter(help="A CSV, TSV, Parquet or xlsx file.")]
Csv = Annotated[Path | None, Parameter(help="The CSV file to write. By default, standard output.")]
Plot = Annotated[Path | None, Parameter(help="A picture to draw: PNG, SVG or PDF.")]
Json = Annotated[bool, Parameter(help="Print the scores as one JSON object.", negative=())]
Layer = Annotated[str | None, Parameter(help="module:factory, for a model trained with a third-party layer.")]
Call = Annotated[str | None, Parameter(help="module:function, a call(layer, x) for a layer that needs one.")]
Accelerator = Annotated[
    str, Parameter(help="Where to run: cpu, cuda, cuda:N or mps. 'auto' takes a GPU if one starts.")
]
ReadingFlags = Annotated[Reading, Parameter(name="*", group="Reading the table")]

Lookback = Annotated[
    int | None, Parameter(help="The most rows of history that the model sees. By default, chosen.", group="Model")
]
ModelFlags = Annotated[Architecture | None, Parameter(name="*", group="Model")]

AS_FOUND, DEFAULT_RECIPE = Reading(), Training()
DEFAULT_HORIZON = 24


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
    attention: Annotated[
        str | None, Parameter(help=f"auto, the default, {', '.join(NAMES)} or module:factory.")
    ] = None,
    call: Call = None,
    json: Json = False,
    lookback: Lookback = None,
    architecture: ModelFlags = None,
    training: Annotated[Training, Parameter(name="*", group="Training")] = DEFAULT_RECIPE,
    reading: ReadingFlags = AS_FOUND,
) -> None:
    """Train a model, save it, and score it on the test part beside the baselines."""
    out = out or unused_name(data.name.split(".")[0] or "model", ".safetensors")
    check_outputs([data, earlier], out)
    if earlier is not None and (architecture, lookback, horizon) != (None, None, None):
        raise InverterError("With --from, the lookback, the horizon and the sizes are that model's. Leave them out.")
    start: Outline | Forecaster
    if earlier is None:
        start = _outline(attention, call, DEFAULT_HORIZON if horizon is None else horizon, lookback, architecture)
    else:
        start = _open(earlier, attention, call)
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
    forecaster = _open(model, attention, call).to(accelerator)
    emit_scores(forecaster.evaluate(data, split=split, level=level, reading=reading), json)


def forecast(
    model: Model,
    data: Data,
    /,
    *,
    out: Csv = None,
    level: Annotated[float | None, Parameter(help="Add an interval with this coverage, in percent.")] = None,
    plot: Plot = None,
    attention: Layer = None,
    call: Call = None,
    accelerator: Accelerator = "auto",
    reading: ReadingFlags = AS_FOUND,
) -> None:
    """Forecast past the end of the data."""
    check_outputs([model, data], out, plot=plot)
    forecaster = _open(model, attention, call).to(accelerator)
    windows = forecaster.match(data, reading)
    frame = forecaster.forecast(windows, level=level)
    if plot is not None:
        from inverter.plots.forecast import plot_forecast

        plot_forecast(windows.table, frame, windows.lookback, level, plot)
    emit_table(frame, out)


def relations(
    model: Model,
    data: Data,
    /,
    *,
    out: Csv = None,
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
    forecaster = _open(model, attention, call).to(accelerator)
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
    out: Csv = None,
    plot: Plot = None,
    events: Annotated[Path | None, Parameter(help="A CSV file for the list of events.")] = None,
    false_alarm_rate: Annotated[float, Parameter(help="The share of normal rows to flag.")] = 0.01,
    labels: Annotated[str | None, Parameter(help="A column, or a file, with 1 for each anomalous row.")] = None,
    attention: Layer = None,
    call: Call = None,
    accelerator: Accelerator = "auto",
    reading: ReadingFlags = AS_FOUND,
) -> None:
    """Score each row, flag the unusual ones, and name the variates to blame."""
    check_outputs([model, data, None if labels is None else Path(labels)], out, events, plot=plot)
    forecaster = _open(model, attention, call).to(accelerator)
    table, truth = forecaster.read(data, reading), None
    if labels is not None:
        table, truth = take_labels(table, labels)
    windows = forecaster.match(table)
    frame = forecaster.detect(windows, false_alarm_rate=false_alarm_rate)
    found = find_events(frame)
    report_events(frame, found)
    if truth is not None:
        figures = compare_with_labels(frame, windows, truth).to_string(float_format="{:.3f}".format, index_names=False)
        print(figures, file=sys.stderr if out is None else sys.stdout)  # standard output may be carrying the CSV
    if plot is not None:
        from inverter.plots.anomalies import plot_anomalies

        plot_anomalies(windows.table, frame, plot, truth)
    if events is not None:
        emit_table(found, events)
    emit_table(frame, out)


def export(
    model: Model,
    /,
    *,
    out: Annotated[Path, Parameter(help="The ONNX file to write.")],
    attention: Layer = None,
    call: Call = None,
) -> None:
    """Write a model as ONNX."""
    check_outputs([model], out)
    _open(model, attention, call).export(out)
    log.info(f"Wrote {out}.")


def _outline(
    attention: str | None, call: str | None, horizon: int, lookback: int | None, architecture: Architecture | None
) -> Outline:
    layer = AUTO if attention is None or attention == AUTO else resolve_attention(attention)
    return Outline(layer, horizon, lookback, {"call": resolve_call(call), **asdict(architecture or Architecture())})


def _open(model: Path, attention: str | None, call: str | None) -> Forecaster:
    layer = None if attention is None or attention == AUTO else resolve_attention(attention)
    return load(model, layer, call=resolve_call(call))


ALL: tuple[Callable[..., None], ...] = (fit, evaluate, forecast, relations, detect, export)
