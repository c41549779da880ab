"""The keys of a model file, each written out in both directions, so that the names in the code are free to change.

Changing a key or its meaning makes a new format: see migrations.py.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from inverter.adapt.guards import guarded_layers
from inverter.data import Reading
from inverter.data.calendar import Calendar
from inverter.data.schema import Schema
from inverter.data.span import Span, Times
from inverter.data.split import ChosenSplit, Split, parse_split
from inverter.data.table import ColumnKey
from inverter.forecast.baselines import Baselines
from inverter.forecast.column_model import ColumnModel
from inverter.forecast.intervals import Intervals
from inverter.forecast.scores import Errors, Scores
from inverter.model import InvertedModel
from inverter.prior.network import frozen
from inverter.storage.detector_keys import read_detector, write_detector
from inverter.storage.effect_keys import EFFECT_TENSORS, read_effects, read_start, write_effects, write_start
from inverter.training.fitted import Fitted, Validation
from inverter.training.settings import Training

Json = dict[str, Any]
Tensors = dict[str, Tensor]

# These keys are also the public arguments of invert(), Reading and Training.
ARCHITECTURE = (
    *("lookback", "horizon", "dim", "heads", "depth"),
    *("ff_dim", "dropout", "patch", "normalize", "linear_path", "order", "residual", "feedforward"),
)
READING = (
    *("time", "missing", "separator", "decimal", "encoding", "header", "date_order", "sheet", "keep", "outliers"),
    *("id", "drop", "time_format", "timezone", "time_across", "step", "aggregate", "gaps", "unit"),
)
TRAINING = (
    *("split", "target", "known", "epochs", "max_batches", "batch_size", "learning_rate", "loss"),
    *("variate_share", "identities", "calendar", "seed", "accelerator", "devices", "precision", "compile", "progress"),
    "prior",
)
# The key of each tensor that is learned beside the inverted model's, and its name in a ColumnModel.
COLUMN_TENSORS = {
    "columns.identities": "identities",
    "columns.cycles": "cycles",
    "columns.has_cycle": "has_cycle",
    "columns.cycle_path": "cycle_path",
    "columns.covariate_embedding": "covariate_embedding",
}


class Contents(NamedTuple):
    """What a model file holds."""

    metadata: Json
    tensors: Tensors

    def under(self, prefix: str) -> Tensors:
        return {key.removeprefix(prefix): tensor for key, tensor in self.tensors.items() if key.startswith(prefix)}


def to_contents(fitted: Fitted) -> Contents:
    baselines = fitted.require_baselines()
    network, model, schema = fitted.network, fitted.network.model, fitted.schema
    layers = guarded_layers(model)
    metadata = {
        "release": fitted.release,
        "attention": {
            "name": model.attention_name,
            "built_in": model.built_in,
            "call": any(layer.bare.convention.function is not None for layer in layers),
            "seeds": [layer.seed for layer in layers],
        },
        "architecture": _pick(model.architecture, ARCHITECTURE),
        "schema": {
            "columns": schema.names,
            "targets": schema.targets,
            "known": schema.known,
            "step": schema.step,
            "spacing": schema.spacing,
            "zone": schema.zone,
            "series": {name: [key.series, key.measure] for name, key in schema.keys.items()},
            "labels": dict(schema.labels),
            "dropped": schema.dropped,
            "closed": schema.closed,
        },
        "calendar": network.calendar and _write_calendar(network.calendar),
        "seasons": fitted.seasons,
        "context": fitted.context,
        "prior": network.starter and write_start(network.starter),
        "effects": write_effects(network.effects),
        "span": _write_span(fitted.span),
        "reading": _pick(fitted.reading, READING),
        "training": fitted.training and _write_training(fitted.training),
        "history": [{"mse": epoch.mse, "windows": epoch.windows} for epoch in fitted.history],
        "baselines": {"seasonal_period": baselines.period},
        "intervals": fitted.intervals and {"windows": fitted.intervals.windows},
        "detector": fitted.detector and {"rows": fitted.detector.rows},
        "scores": fitted.scores and _write_scores(fitted.scores),
    }
    return Contents(metadata, _write_tensors(fitted, baselines))


def _write_tensors(fitted: Fitted, baselines: Baselines) -> Tensors:
    network, model, schema = fitted.network, fitted.network.model, fitted.schema
    tensors = {f"model.{name}": tensor for name, tensor in model.state_dict().items()}
    for block, layer in enumerate(guarded_layers(model)):
        tensors |= {f"attributes.{block}.{name}": array for name, array in layer.read_arrays().items()}
    tensors |= {key: getattr(network, name) for key, name in COLUMN_TENSORS.items()}
    tensors |= {key: getattr(network.effects, name) for key, name in EFFECT_TENSORS.items()}
    if network.starter is not None and network.correction is not None:
        # The prior's weights came in half precision, so nothing is lost.
        tensors |= {key: weight.half() for key, weight in network.starter.prior.state_dict(prefix="prior.").items()}
        tensors |= network.correction.state_dict(prefix="correction.")
    tensors |= {"schema.mean": torch.tensor(schema.mean), "schema.scale": torch.tensor(schema.scale)}
    tensors["schema.never_negative"] = torch.tensor(schema.never_negative)
    tensors["baselines.ridge"] = baselines.ridge
    if fitted.intervals is not None:
        tensors |= {"intervals.growth": fitted.intervals.growth, "intervals.widths": fitted.intervals.widths}
        tensors["intervals.by_time"] = fitted.intervals.by_time
    if fitted.detector is not None:
        tensors |= write_detector(fitted.detector)
    return tensors


@torch.no_grad()
def from_contents(contents: Contents, model: InvertedModel) -> Fitted:
    """`model` has its weights already, since only the caller can build a third-party layer."""
    metadata, tensors = contents
    schema = Schema(
        names=tuple(metadata["schema"]["columns"]),
        mean=tensors["schema.mean"].numpy(),
        scale=tensors["schema.scale"].numpy(),
        targets=tuple(metadata["schema"]["targets"]),
        known=tuple(metadata["schema"]["known"]),
        step=metadata["schema"]["step"],
        spacing=metadata["schema"]["spacing"],
        zone=metadata["schema"]["zone"],
        keys={name: ColumnKey(series, measure) for name, (series, measure) in metadata["schema"]["series"].items()},
        labels={measure: tuple(labels) for measure, labels in metadata["schema"]["labels"].items()},
        dropped=tuple(metadata["schema"]["dropped"]),
        closed=tuple(metadata["schema"]["closed"]),
        never_negative=tensors["schema.never_negative"].numpy(),
    )
    seasons = tuple(map(float, metadata["seasons"]))
    calendar = metadata["calendar"] and _read_calendar(metadata["calendar"])
    network = ColumnModel(model, schema, calendar, read_effects(metadata["effects"], tensors, schema))
    for key, name in COLUMN_TENSORS.items():
        getattr(network, name).copy_(tensors[key])
    if metadata["prior"]:
        network.start_from(frozen(contents.under("prior.")), seasons, *read_start(metadata["prior"]))
        assert network.correction is not None
        network.correction.load_state_dict(contents.under("correction."))
    return Fitted(
        network=network.eval(),
        schema=schema,
        span=_read_span(metadata["span"]),
        reading=Reading(**{key: metadata["reading"][key] for key in READING}),
        training=metadata["training"] and Training(**{key: metadata["training"][key] for key in TRAINING}),
        release=metadata["release"],
        seasons=seasons,
        context=metadata["context"],
        baselines=Baselines(ridge=tensors["baselines.ridge"], period=metadata["baselines"]["seasonal_period"]),
        history=tuple(Validation(mse=epoch["mse"], windows=epoch["windows"]) for epoch in metadata["history"]),
        intervals=metadata["intervals"] and _read_intervals(contents),
        detector=metadata["detector"] and read_detector(contents.under("detector."), metadata["detector"]["rows"]),
        scores=metadata["scores"] and _read_scores(metadata["scores"]),
    )


def _pick(settings: object, keys: tuple[str, ...]) -> Json:
    return {key: getattr(settings, key) for key in keys}


def _write_training(training: Training) -> Json:
    split = training.split if isinstance(training.split, str | None) else parse_split(training.split)
    return _pick(training, TRAINING) | {"split": split, "accelerator": str(training.accelerator)}


def _write_calendar(calendar: Calendar) -> Json:
    return {"name": calendar.name, "seconds": calendar.seconds, "slots": calendar.slots}


def _read_calendar(saved: Json) -> Calendar:
    return Calendar(name=saved["name"], seconds=saved["seconds"], slots=saved["slots"])


def _write_span(span: Span) -> Json:
    split, times = span.split, span.times
    saved: Json = {"rows": span.rows, "train": split.train, "validation": split.validation, "test": split.test}
    saved["chosen"] = isinstance(split, ChosenSplit)
    saved["fingerprint"] = span.fingerprint
    saved["times"] = times and {
        "first": times.first,
        "last_trained": times.last_trained,
        "last_validated": times.last_validated,
    }
    return saved


def _read_span(saved: Json) -> Span:
    times, kind = saved["times"], ChosenSplit if saved["chosen"] else Split
    return Span(
        rows=saved["rows"],
        split=kind(train=saved["train"], validation=saved["validation"], test=saved["test"]),
        times=times and Times(times["first"], times["last_trained"], times["last_validated"]),
        fingerprint=saved["fingerprint"] and float(saved["fingerprint"]),
    )


def _write_scores(scores: Scores) -> Json:
    def by_name(errors: dict[str, Errors]) -> Json:
        return {name: {"mse": each.mse, "mae": each.mae} for name, each in errors.items()}

    return {
        "mse": scores.mse,
        "mae": scores.mae,
        "windows": scores.windows,
        "baselines": by_name(scores.baselines),
        "columns": by_name(scores.columns),
        "seasonal_period": scores.seasonal_period,
        "level": scores.level,
        "coverage": scores.coverage,
        "coverages": list(scores.coverages.items()),
    }


def _read_scores(saved: Json) -> Scores:
    def by_name(errors: Json) -> dict[str, Errors]:
        return {name: Errors(mse=each["mse"], mae=each["mae"]) for name, each in errors.items()}

    return Scores(
        mse=saved["mse"],
        mae=saved["mae"],
        windows=saved["windows"],
        baselines=by_name(saved["baselines"]),
        columns=by_name(saved["columns"]),
        seasonal_period=saved["seasonal_period"],
        level=saved["level"],
        coverage=saved["coverage"],
        coverages=dict(saved["coverages"]),
    )


def _read_intervals(contents: Contents) -> Intervals:
    tensors = contents.under("intervals.")
    return Intervals(
        tensors["growth"], tensors["widths"], tensors["by_time"], windows=contents.metadata["intervals"]["windows"]
    )
