"""The flags that several commands share, and the models that they stand for."""

import inspect
from dataclasses import asdict, make_dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from inverter.adapt import NAMES, resolve_attention, resolve_call
from inverter.cli.output import STANDARD_STREAM
from inverter.data import Reading
from inverter.data.write import TABLE_SUFFIXES
from inverter.errors import InverterError
from inverter.forecaster import Forecaster, load
from inverter.model import invert
from inverter.training import Training
from inverter.training.choices import AUTO, Outline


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
DATA = Parameter(help="A CSV, TSV, Parquet, xlsx or JSON Lines file, or - for standard input.")
Data = Annotated[Path, DATA]
Out = Annotated[
    Path | None,
    Parameter(help=f"The file to write: {', '.join(TABLE_SUFFIXES)}. By default, CSV on standard output."),
]
Plot = Annotated[Path | None, Parameter(help="A picture to draw: PNG, SVG or PDF.")]
PlotColumns = Annotated[
    tuple[str, ...], Parameter(help="A column, a series or an id to draw. By default the first few, or the largest.")
]
Levels = Annotated[
    list[float] | None, Parameter(help="Add intervals with these coverages, in percent.", consume_multiple=True)
]
Quantiles = Annotated[
    list[float] | None, Parameter(help="Add these quantiles, such as 0.1 0.5 0.9.", consume_multiple=True)
]
AnyAttention = Annotated[str | None, Parameter(help=f"auto, the default, {', '.join(NAMES)} or module:factory.")]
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
TrainingFlags = Annotated[Training, Parameter(name="*", group="Training")]

AS_FOUND, DEFAULT_RECIPE = Reading(), Training()
DEFAULT_HORIZON = 24


def outline(
    attention: str | None, call: str | None, horizon: int, lookback: int | None, architecture: Architecture | None
) -> Outline:
    layer = AUTO if attention is None or attention == AUTO else resolve_attention(attention)
    return Outline(layer, horizon, lookback, {"call": resolve_call(call), **asdict(architecture or Architecture())})


def require_shareable(data: Path, training: Training) -> None:
    if data == STANDARD_STREAM and training.devices > 1:
        raise InverterError("Each device reads the table, and standard input can be read only once. Give a file.")


def open_model(model: Path, attention: str | None, call: str | None) -> Forecaster:
    if model == STANDARD_STREAM:
        raise InverterError("Only the table can come from standard input. Name the model file, and then give '-'.")
    layer = None if attention is None or attention == AUTO else resolve_attention(attention)
    return load(model, layer, call=resolve_call(call))
