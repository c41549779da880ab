"""Importing the weights of thuml/iTransformer, and of Time-Series-Library's iTransformer. No code is run."""

import os
import pickle
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

import torch
from torch import Tensor, nn

from inverter.errors import InverterError, cause, require_count
from inverter.files import PathLike
from inverter.model import invert
from inverter.model.official import OfficialModel

Weights = dict[str, Tensor]

EMBEDDING, HEAD, BLOCKS = "enc_embedding.value_embedding", "projector", "encoder.attn_layers"
LIBRARY_HEAD = "projection"  # Time-Series-Library's name for it
WRAPPERS = ("module", "_orig_mod")  # what DataParallel and torch.compile put before each key
QKV = ("attention.query_projection", "attention.key_projection", "attention.value_projection")

# Each of our layers, and the official ones whose rows it stacks.
OUTER_LAYERS = {"tokens.values": (EMBEDDING,), "norm": ("encoder.norm",), "head": (HEAD,)}
BLOCK_LAYERS = {
    "across_variates.layer.to_qkv": QKV,
    "across_variates.layer.to_out": ("attention.out_projection",),
    "across_variates.norm": ("norm1",),
    "feedforward.layer.0": ("conv1",),
    "feedforward.layer.3": ("conv2",),
    "feedforward.norm": ("norm2",),
}


def load_official(
    checkpoint: PathLike | Mapping[str, Tensor],
    *,
    heads: int,
    freq: str | None = "h",
    use_norm: bool = True,
    activation: Literal["gelu", "relu"] = "gelu",
) -> OfficialModel:
    """Import a checkpoint of the official iTransformer, as a module in eval mode on the CPU that gives its outputs.

    The sizes are read from the weights. The other arguments are the run's flags, of which the weights show nothing.

    >>> import pandas as pd, torch
    >>> from inverter import load_official
    >>> shapes = official_shapes(lookback=96, horizon=24, dim=32, ff_dim=64, depth=2)
    >>> torch.save({key: torch.randn(shape) for key, shape in shapes.items()}, "checkpoint.pth")  # as a run does
    >>> model = load_official("checkpoint.pth", heads=8)
    >>> x = torch.randn(1, 96, 7)
    >>> calendar = model.calendar(pd.date_range("2024-01-01", periods=96, freq="h"))[None]
    >>> model(x, extra=calendar).shape, model.encode(x, extra=calendar).shape
    (torch.Size([1, 24, 7]), torch.Size([1, 7, 32]))
    >>> model.attention_maps(x, extra=calendar).shape
    torch.Size([1, 2, 7, 11])

    Args:
        checkpoint: A checkpoint.pth from thuml/iTransformer or Time-Series-Library, or the state dict in it.
        heads: The run's --n_heads, which is 8 unless it was set.
        freq: The run's --freq, which decides the calendar series. None if it had none, as on PEMS and Solar.
        use_norm: The run's --use_norm.
        activation: The run's --activation.
    """
    require_count("heads", heads)
    if activation not in ("gelu", "relu"):
        raise InverterError(f"activation must be 'gelu' or 'relu', got {activation!r}.")
    name = "This"
    contents: object = checkpoint
    if isinstance(checkpoint, str | os.PathLike):
        name, contents = str(checkpoint), _read(checkpoint)
    try:
        weights = _as_weights(contents)
        lookback, horizon, dim, ff_dim, depth = sizes = _read_sizes(weights)
        _require_shapes(weights, official_shapes(*sizes))
    except ValueError as error:
        raise InverterError(
            f"{name} is not a checkpoint of the official iTransformer: {error}. Pass the "
            "checkpoint.pth of a forecasting run of thuml/iTransformer or Time-Series-Library, or its state dict."
        ) from None

    network = invert(
        "full",
        lookback=lookback,
        horizon=horizon,
        dim=dim,
        heads=heads,
        depth=depth,
        ff_dim=ff_dim,
        normalize=False,  # OfficialModel standardises, with the official epsilon
        linear_path=False,
    )
    network.to("cpu", torch.promote_types(weights[f"{HEAD}.weight"].dtype, torch.float32))
    # The one weight that this leaves alone, for gaps, stays zero.
    network.load_state_dict(network.state_dict() | _renamed(weights, depth))
    if activation == "relu":
        for block in range(depth):
            network.set_submodule(f"blocks.{block}.feedforward.layer.1", nn.ReLU())
    return OfficialModel(network, bool(use_norm), freq).eval()


def official_shapes(lookback: int, horizon: int, dim: int, ff_dim: int, depth: int) -> dict[str, tuple[int, ...]]:
    """The key and the shape of every tensor in a checkpoint of these sizes."""
    block: dict[str, tuple[int, ...]] = dict.fromkeys([*QKV, "attention.out_projection"], (dim, dim))
    block |= {"norm1": (dim,), "conv1": (ff_dim, dim, 1), "conv2": (dim, ff_dim, 1), "norm2": (dim,)}
    layers: dict[str, tuple[int, ...]] = {EMBEDDING: (dim, lookback), "encoder.norm": (dim,), HEAD: (horizon, dim)}
    for number in range(depth):
        layers |= {f"{BLOCKS}.{number}.{name}": shape for name, shape in block.items()}
    biases = {f"{name}.bias": shape[:1] for name, shape in layers.items()}
    return {f"{name}.weight": shape for name, shape in layers.items()} | biases


def _read(path: PathLike) -> object:
    if not Path(path).is_file():
        raise InverterError(f"There is no file at {path}. Name the checkpoint.pth in the run's folder.")
    try:
        _check_sums(path)
        return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        # Without torch's own message, which advises running the file's code.
        raise InverterError(
            f"{path} holds something other than weights, or is no PyTorch file. Nothing in it was run. Pass a file "
            "that was written by torch.save(model.state_dict(), path)."
        ) from None
    except Exception as error:  # bytes that make no sense can fail in any way
        raise InverterError(
            f"{path} can't be read as weights: it is cut short, damaged or of another kind ({cause(error)}). Copy it "
            "again, or save the model's state_dict()."
        ) from error


def _check_sums(path: PathLike) -> None:
    """torch.save writes checksums, unless told not to, and torch.load ignores them."""
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        if any(entry.CRC for entry in archive.infolist()) and archive.testzip() is not None:
            raise ValueError("a checksum doesn't match")


def _as_weights(contents: object) -> Weights:
    """A state dict under thuml/iTransformer's keys."""
    if not isinstance(contents, Mapping):
        raise ValueError(f"it is of type {type(contents).__name__}, not a state dict")
    weights = {}
    for key, tensor in contents.items():
        if not _is_weight(tensor):
            raise ValueError(f"its entry {key!r} is not a dense tensor of floats")
        parts = [HEAD if part == LIBRARY_HEAD else part for part in str(key).split(".") if part not in WRAPPERS]
        weights[".".join(parts)] = tensor.detach().cpu()
    return weights


def _is_weight(tensor: object) -> bool:
    if not isinstance(tensor, Tensor) or not tensor.is_floating_point():
        return False
    if tensor.layout != torch.strided or tensor.is_meta:
        return False
    # An expanded tensor takes a few bytes of a file, and could ask for a network of any size.
    return 0 < tensor.nbytes <= tensor.untyped_storage().nbytes()


def _read_sizes(weights: Weights) -> tuple[int, int, int, int, int]:
    """The lookback, the horizon, the width, the FFN's width and the depth."""
    dim, lookback = _matrix_shape(weights, f"{EMBEDDING}.weight")
    horizon, _ = _matrix_shape(weights, f"{HEAD}.weight")
    ff_dim, _ = _matrix_shape(weights, f"{BLOCKS}.0.conv1.weight")
    depth = sum(key.endswith(".conv1.weight") for key in weights)
    return lookback, horizon, dim, ff_dim, depth


def _matrix_shape(weights: Weights, key: str) -> tuple[int, ...]:
    if key not in weights or weights[key].ndim < 2:
        raise ValueError(f"it lacks the matrix {key}")
    return weights[key].shape[:2]


def _require_shapes(weights: Weights, shapes: dict[str, tuple[int, ...]]) -> None:
    """A key too many is refused too: it belongs to a changed model, which computes something else."""
    if unknown := sorted(weights.keys() - shapes.keys()):
        raise ValueError(f"that model has no {unknown[0]}")
    for key, shape in shapes.items():
        if key not in weights:
            raise ValueError(f"it lacks {key}")
        if weights[key].shape != shape:
            raise ValueError(f"{key} has the shape {tuple(weights[key].shape)}, and the other weights give {shape}")


def _renamed(weights: Weights, depth: int) -> Weights:
    """The same numbers under our keys."""
    layers: dict[str, tuple[str, ...]] = dict(OUTER_LAYERS)
    for block in range(depth):
        for ours, theirs in BLOCK_LAYERS.items():
            layers[f"blocks.{block}.{ours}"] = tuple(f"{BLOCKS}.{block}.{name}" for name in theirs)
    renamed = {}
    for ours, theirs in layers.items():
        for part in ("weight", "bias"):
            stacked = torch.cat([weights[f"{name}.{part}"] for name in theirs])
            # The official FFN is two convolutions of width one.
            renamed[f"{ours}.{part}"] = stacked.squeeze(2) if stacked.ndim == 3 else stacked
    return renamed
