"""One safetensors file with JSON metadata. Nothing in it is executed or imported."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from inverter.adapt import Attention
from inverter.data import Reading
from inverter.data.split import Split
from inverter.errors import InverterError
from inverter.files import PathLike, write_atomically
from inverter.forecast.baselines import Baselines
from inverter.forecast.calendar import Calendar
from inverter.forecast.columns import Columns
from inverter.forecast.fitted import Fitted
from inverter.forecast.intervals import Intervals
from inverter.forecast.named_model import NamedModel
from inverter.forecast.replay import record, replays
from inverter.forecast.span import Span
from inverter.forecast.training import Validation
from inverter.model import invert

FORMAT_VERSION = 1
KEY = "inverter"

Tensors = dict[str, Tensor]


def write_model(path: PathLike, fitted: Fitted, detector: Tensors) -> None:
    model, columns = fitted.network.model, fitted.columns
    groups: dict[str, Tensors] = {
        "network": fitted.network.state_dict(),
        "columns": {"mean": torch.tensor(columns.mean), "scale": torch.tensor(columns.scale)},
        "baselines": {"weight": fitted.baselines.weight},
        "intervals": vars(fitted.intervals),
        "replay": record(model, len(columns.names)),
        "detector": detector,
    }
    metadata = {
        "format_version": FORMAT_VERSION,
        "attention": {"name": model.attention_name, "built_in": model.built_in},
        "architecture": asdict(model.architecture),
        "columns": {"names": columns.names, "targets": columns.targets, "known": columns.known},
        "calendar": fitted.network.calendar,
        "span": asdict(fitted.span),
        "reading": asdict(fitted.reading),
        "seasonal_period": fitted.baselines.period,
        "history": fitted.history,
    }
    tensors = {
        f"{group}.{name}": tensor.detach().cpu().clone(memory_format=torch.contiguous_format)  # unties shared weights
        for group, members in groups.items()
        for name, tensor in members.items()
    }
    write_atomically(path, save(tensors, {KEY: json.dumps(metadata)}))


def read_model(path: PathLike, attention: Attention | None) -> tuple[Fitted, Tensors]:
    if not Path(path).is_file():
        raise InverterError(f"There is no model file at {path}. `inverter fit` makes one.")
    try:
        with safe_open(path, framework="pt") as file:
            header = (file.metadata() or {}).get(KEY)
            if header is None:
                raise InverterError(f"{path} is a safetensors file, but not an inverter model.")
            metadata = json.loads(header)
            if metadata["format_version"] > FORMAT_VERSION:
                raise InverterError(
                    f"{path} has format version {metadata['format_version']}, and this release reads up to "
                    f"{FORMAT_VERSION}. Upgrade inverter."
                )
            groups: dict[str, Tensors] = {}
            for key in file.keys():  # noqa: SIM118
                group, name = key.split(".", 1)
                groups.setdefault(group, {})[name] = file.get_tensor(key).clone()
        return _assemble(path, metadata, groups, attention), groups.get("detector", {})
    except InverterError:
        raise
    except (SafetensorError, OSError, KeyError, TypeError, ValueError) as error:
        raise InverterError(
            f"{path} is not an inverter model, or is cut short or damaged ({error}). Copy it again, or fit anew."
        ) from error


def _assemble(
    path: PathLike, metadata: dict[str, Any], groups: dict[str, Tensors], attention: Attention | None
) -> Fitted:
    mean, scale = (groups["columns"][name].numpy() for name in ("mean", "scale"))
    columns = Columns(**metadata["columns"], mean=mean, scale=scale)
    trained_with = metadata["attention"]["name"]
    if attention is None and not metadata["attention"]["built_in"]:
        raise InverterError(
            f"{path} was trained with the layer {trained_with}, whose code a model file doesn't hold. "
            "Pass it: load(path, attention=...), or --attention module:factory."
        )
    other_layer = f"{path} was trained with the layer {trained_with}, and the one given"
    remedy = "Pass the same layer, built with the same arguments."
    try:
        model = invert(trained_with if attention is None else attention, **metadata["architecture"])
        if model.built_in:
            model.to(groups["network"]["model.head.weight"].dtype)
        calendar = metadata["calendar"] and Calendar(*metadata["calendar"])
        network = NamedModel(model, len(columns.names), [columns.ids[name] for name in columns.known], calendar)
        network.load_state_dict(groups["network"])
        same = replays(model, groups.get("replay", {}))
    except (InverterError, RuntimeError) as error:
        if attention is None:
            raise ValueError("its weights don't fit its architecture") from error
        cause = error if isinstance(error, InverterError) else "its weights have other names or shapes."
        raise InverterError(f"{other_layer} doesn't fit: {cause} {remedy}") from error
    if not same:
        if attention is None:
            raise ValueError("it doesn't reproduce its stored output")
        raise InverterError(f"{other_layer} takes the weights but computes something else with them. {remedy}")
    return Fitted(
        network=network.eval(),
        columns=columns,
        span=Span(**metadata["span"] | {"split": Split(*metadata["span"]["split"])}),
        reading=Reading(**metadata["reading"]),
        baselines=Baselines(groups["baselines"]["weight"], metadata["seasonal_period"]),
        intervals=Intervals(**groups["intervals"]),
        history=[Validation(*epoch) for epoch in metadata["history"]],
    )
