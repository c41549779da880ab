"""The arrays that a layer keeps outside its state_dict, such as the Fourier modes that FEDformer draws at random."""

from collections.abc import Iterator
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn


def array_shapes(layer: nn.Module) -> dict[str, torch.Size]:
    return {key: array.shape for key, _, _, array in _arrays(layer)}


def read_arrays(layer: nn.Module, shapes: dict[str, torch.Size]) -> dict[str, Tensor]:
    """Those that still have the `shapes` that they were built with. The others are caches, and may hold data."""
    return {key: array for key, _, _, array in _arrays(layer) if shapes.get(key) == array.shape}


def write_arrays(layer: nn.Module, arrays: dict[str, Tensor]) -> None:
    """Only over attributes that the layer has, at the same shape, and as the type that each has."""
    for key, part, name, array in list(_arrays(layer)):
        if key in arrays and arrays[key].shape == array.shape and not torch.equal(arrays[key].to(array), array):
            setattr(part, name, _like(getattr(part, name), arrays[key]))


def _arrays(layer: nn.Module) -> Iterator[tuple[str, nn.Module, str, Tensor]]:
    """The key, the owner, the name and the value of each."""
    saved = layer.state_dict().keys()
    for path, part in layer.named_modules():
        for name, value in (*vars(part).items(), *part.named_buffers(recurse=False)):
            key = f"{path}.{name}"
            if key not in saved and (array := _as_tensor(value)) is not None:
                yield key, part, name, array


def _as_tensor(value: object) -> Tensor | None:
    """None for anything but a dense array of real numbers."""
    if isinstance(value, Tensor):
        is_dense = value.layout == torch.strided and not value.is_meta
        return value.detach() if is_dense and not value.is_complex() else None
    if not isinstance(value, np.ndarray) and not _is_list_of_numbers(value):
        return None
    try:
        array = torch.from_numpy(np.array(value))
    except (TypeError, ValueError):  # it is ragged, or holds objects
        return None
    return None if array.is_complex() else array


def _is_list_of_numbers(value: Any) -> bool:
    if type(value) not in (list, tuple) or not value:
        return False
    return all(isinstance(item, Real) or _is_list_of_numbers(item) for item in value)


def _like(old: Any, array: Tensor) -> Any:
    if isinstance(old, Tensor):
        return array.to(old)
    if isinstance(old, np.ndarray):
        return array.numpy().astype(old.dtype)
    if isinstance(old, list | tuple):
        return type(old)(_like(item, row) for item, row in zip(old, array, strict=True))
    return type(old)(array.item())
