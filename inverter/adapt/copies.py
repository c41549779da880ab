"""Copies of a layer, so that neither the probe nor training touches the caller's."""

import copy
from itertools import chain
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

Layer = TypeVar("Layer")


def detached_caches(layer: object) -> dict[int, Any]:
    """A deepcopy memo for the activations that a layer keeps as attributes, which deepcopy would refuse."""
    parts = layer.modules() if isinstance(layer, nn.Module) else ()
    kept = (value for part in parts for value in chain(vars(part).values(), part.buffers(recurse=False)))
    return {id(value): value.detach().clone() for value in kept if isinstance(value, Tensor) and not value.is_leaf}


def clone(layer: Layer) -> Layer:
    return copy.deepcopy(layer, detached_caches(layer)) if isinstance(layer, nn.Module) else layer


def tensors_of(layer: object) -> list[Tensor]:
    return [*layer.parameters(), *layer.buffers()] if isinstance(layer, nn.Module) else []


def has_lazy_tensors(layer: object) -> bool:
    return any(map(is_lazy, tensors_of(layer)))


@torch.no_grad()
def scrambled(layer: Layer) -> Layer:
    """A copy in eval mode with noise on its weights, since an output that starts at zero would hide everything."""
    layer = clone(layer)
    if not isinstance(layer, nn.Module):
        return layer
    for weight in layer.parameters():
        # A frozen tensor may be structure, such as a mask.
        if is_lazy(weight) or not weight.is_floating_point() or (not weight.requires_grad and weight.any()):
            continue
        if weight.squeeze().ndim > 1:
            weight.add_(torch.randn(weight.shape).to(weight) * (weight.numel() / len(weight)) ** -0.5)
        else:
            weight.add_(0.25 + 0.25 * torch.rand(weight.shape).to(weight))  # positive, as a scale may have to be
    layer.eval()
    return layer
