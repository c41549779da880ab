"""The model file: one safetensors file with JSON metadata and a checksum. Nothing in it is executed or imported."""

import hashlib
import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from inverter.adapt import Attention, Call, make_blueprint
from inverter.adapt.attributes import write_arrays
from inverter.adapt.guards import guarded_layers
from inverter.errors import InverterError, option
from inverter.files import PathLike, write_atomically
from inverter.model import Architecture, InvertedModel
from inverter.model.architecture import check_arguments
from inverter.model.invert import build_network
from inverter.seeding import building_device, seeded
from inverter.storage.keys import ARCHITECTURE, Contents, Tensors, from_contents, to_contents
from inverter.storage.migrations import FORMAT_VERSION, migrate
from inverter.storage.replay import record, replays
from inverter.storage.sizes import check_sizes
from inverter.training import Fitted

METADATA_KEY, CHECKSUM_KEY = "inverter", "sha256"
# What contents that make no sense can set off.
DAMAGE = (SafetensorError, OSError, LookupError, TypeError, ValueError, ArithmeticError)


def write_model(path: PathLike, fitted: Fitted) -> None:
    metadata, tensors = to_contents(fitted)
    replay = record(fitted.network.model, len(fitted.schema.names))
    tensors |= {"replay.input": replay["input"], "replay.output": replay["output"]}
    # Copied, since safetensors refuses weights that share memory.
    tensors = {
        key: tensor.detach().cpu().clone(memory_format=torch.contiguous_format) for key, tensor in tensors.items()
    }
    text = json.dumps({"format_version": FORMAT_VERSION} | metadata, default=_plain_number)
    write_atomically(path, save(tensors, {METADATA_KEY: text, CHECKSUM_KEY: checksum(text, tensors)}))


def read_model(path: PathLike, attention: Attention | None, call: Call | None = None) -> Fitted:
    if not Path(path).is_file():
        raise InverterError(f"There is no model file at {path}. Check the path, or fit a model first.")
    try:
        contents = migrate(_read_contents(path))
        check_sizes(contents)
        _require_code(path, contents, attention, call)
        if attention is None:
            return from_contents(contents, _built_in_model(contents))
        return from_contents(contents, _model_around(attention, call, path, contents))
    except InverterError:
        raise
    except DAMAGE as error:
        raise InverterError(
            f"{path} is not an inverter model, or is cut short or damaged ({error}). Copy it again, or fit anew."
        ) from error


def checksum(text: str, tensors: Tensors) -> str:
    """SHA-256 of the metadata, and of each tensor's key, type, shape and bytes in the order of the keys."""
    digest = hashlib.sha256(text.encode())
    for key, tensor in sorted(tensors.items()):
        digest.update(f"{key} {str(tensor.dtype).removeprefix('torch.')} {list(tensor.shape)}".encode())
        if tensor.numel():
            digest.update(tensor.flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()


def _read_contents(path: PathLike) -> Contents:
    with safe_open(path, framework="pt") as file:
        header = file.metadata() or {}
        if METADATA_KEY not in header:
            raise InverterError(f"{path} is a safetensors file, but not an inverter model.")
        metadata = json.loads(header[METADATA_KEY])
        version = metadata["format_version"]
        if version > FORMAT_VERSION:
            raise InverterError(
                f"{path} has format version {version}, and this release reads up to {FORMAT_VERSION}. Upgrade inverter."
            )
        tensors = {key: file.get_tensor(key).clone() for key in file.keys()}  # noqa: SIM118
    if version > 1 and header.get(CHECKSUM_KEY) != checksum(header[METADATA_KEY], tensors):  # format 1 has none
        raise ValueError("its checksum doesn't match its contents")
    return Contents(metadata, tensors)


def _require_code(path: PathLike, contents: Contents, attention: Attention | None, call: Call | None) -> None:
    """Refuse to go on without the code that the model was trained with, since a file holds none."""
    saved = contents.metadata["attention"]
    if attention is None and not saved["built_in"]:
        also = f", and the same function to {option('load.call')}" if saved["call"] else ""
        raise InverterError(
            f"{path} was trained with the layer {saved['name']}, whose code a model file doesn't hold. "
            f"Pass the same layer as {option('attention')}{also}."
        )
    if call is None and saved["call"]:
        raise InverterError(
            f"{path} was trained with a function that calls {saved['name']}, whose code a model file doesn't hold. "
            f"Pass the same function to {option('load.call')}."
        )
    if call is not None and attention is None:
        raise InverterError(f"{path} has the built-in attention {saved['name']!r}. Leave {option('call')} out.")


def _built_in_model(contents: Contents) -> InvertedModel:
    try:
        model = _build(contents.metadata["attention"]["name"], None, contents)
        is_same = replays(model, contents.under("replay."))
    except (InverterError, RuntimeError) as error:
        raise ValueError("its weights don't fit its architecture") from error
    if not is_same:
        raise ValueError("it doesn't reproduce its stored output")
    return model


def _model_around(attention: Attention, call: Call | None, path: PathLike, contents: Contents) -> InvertedModel:
    saved = contents.metadata["attention"]
    given = f"{path} was trained with the layer {saved['name']}, and the one given"
    remedy = "Pass the same layer, built with the same arguments" + (", and the same call." if call else ".")
    if saved["built_in"]:
        remedy = f"That one is built in, so leave {option('attention')} out."
    try:
        model = _build(attention, call, contents)
        is_same = replays(model, contents.under("replay."))
    except InverterError as error:
        raise InverterError(f"{given} doesn't fit: {error} {remedy}") from error
    except RuntimeError as error:
        raise InverterError(f"{given} doesn't fit: its weights have other names or shapes. {remedy}") from error
    if not is_same:
        if not saved["built_in"]:
            remedy += " If it draws at random when it is built, build it under the same seed."
        raise InverterError(f"{given} takes the weights but computes something else with them. {remedy}")
    return model


def _build(attention: Attention, call: Call | None, contents: Contents) -> InvertedModel:
    """The network as it was saved, whatever the probe would make of its layer today."""
    saved = Architecture(**{key: contents.metadata["architecture"][key] for key in ARCHITECTURE})
    sizes = {"dim": saved.dim, "heads": saved.heads, "ff_dim": saved.ff_dim, "patch": saved.patch}
    check_arguments(saved.lookback, saved.horizon, saved.depth, saved.dropout, saved.order, **sizes)
    with seeded(building_device(), seed=None):
        structure = {"residual": saved.residual, "feedforward": saved.feedforward}
        blueprint = make_blueprint(attention, saved.dim, saved.heads, call=call, trained=True, **structure)
        if not blueprint.built_in:  # on the same seeds, a factory draws what it drew for training
            build, seeds = blueprint.build, iter(contents.metadata["attention"]["seeds"])
            blueprint = replace(blueprint, build=lambda: build(next(seeds, None)))
        model = build_network(blueprint, saved)
    if model.built_in:
        model.to(contents.tensors["model.head.weight"].dtype)
    model.load_state_dict(contents.under("model."))
    for block, layer in enumerate(guarded_layers(model)):
        write_arrays(layer.bare, contents.under(f"attributes.{block}."))
    return model


def _plain_number(setting: Any) -> object:
    """Settings may be numpy's numbers, which JSON doesn't know."""
    return setting.item() if isinstance(setting, np.generic) else float(setting)
