"""Copies of a layer, so that neither the probe nor training touches the caller's."""

import copy
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

Layer = TypeVar("Layer")
Module = TypeVar("Module", bound=nn.Module)

LEVEL = 0.02  # all but nothing as a bias or a shift, and still something as a scale


def parts_of(layer: object) -> list[nn.Module]:
    """A module and all its submodules. A function has none."""
    return list(layer.modules()) if isinstance(layer, nn.Module) else []


def tensors_of(layer: object) -> list[Tensor]:
    return [*layer.parameters(), *layer.buffers()] if isinstance(layer, nn.Module) else []


def has_lazy_tensors(layer: object) -> bool:
    return any(is_lazy(tensor) for tensor in tensors_of(layer))


def is_matrix(weight: Tensor) -> bool:
    """As against a bias or a scale, which may have extra axes of length one for broadcasting."""
    return weight.squeeze().ndim > 1


def detached_caches(layer: object) -> dict[int, Any]:
    """A deepcopy memo for the activations that a layer keeps as attributes, which deepcopy would refuse."""
    memo = {}
    for part in parts_of(layer):
        for value in (*vars(part).values(), *part.buffers(recurse=False)):
            if isinstance(value, Tensor) and not value.is_leaf:
                memo[id(value)] = value.detach().clone()
    return memo


def clone(layer: Layer) -> Layer:
    """A deep copy of a module, even of one that keeps activations. A function is returned as it is."""
    if not isinstance(layer, nn.Module):
        return layer
    return copy.deepcopy(layer, detached_caches(layer))


@torch.no_grad()
def scrambled(layer: Layer) -> Layer:
    """A copy in eval mode with noise on its weights, since an output that starts at zero would hide everything."""
    layer = clone(layer)
    if not isinstance(layer, nn.Module):
        return layer
    for weight in layer.parameters():
        if _takes_noise(weight):
            weight.add_(_noise_for(weight))
    layer.eval()
    return layer


@torch.no_grad()
def levelled(layer: Module) -> Module:
    """A copy that has forgotten its weights, so that what it does is down to how it is built."""
    layer = clone(layer)
    for weight in filter(_takes_noise, layer.parameters()):
        if is_matrix(weight):
            weight.copy_(_noise_for(weight))
        else:
            weight.fill_(LEVEL)
    return layer


def _takes_noise(weight: Tensor) -> bool:
    if is_lazy(weight) or not weight.is_floating_point():
        return False
    # A frozen tensor may be structure, such as a mask, unless it is all zero.
    return weight.requires_grad or not weight.any()


def _noise_for(weight: Tensor) -> Tensor:
    if is_matrix(weight):
        fan_in = weight.numel() / len(weight)
        return torch.randn(weight.shape).to(weight) * fan_in**-0.5
    return 0.25 + 0.25 * torch.rand(weight.shape).to(weight)  # positive, as a scale may have to be
