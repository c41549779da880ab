"""The models that a sweep compares, as alike in size as their layers allow."""

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import torch

from inverter.adapt import NAMES, resolve_attention
from inverter.adapt.factory import stated_heads
from inverter.errors import InverterError
from inverter.model import InvertedModel, invert
from inverter.speed.settings import DEPTH, DIM, HEADS, STEPS, Sweep


class Size(NamedTuple):
    dim: int
    heads: int


def build_models(names: Sequence[str], sweep: Sweep) -> tuple[dict[str, InvertedModel], Size]:
    """Where the sweep leaves the size open and a layer is bound to one, all the others take that."""
    size = _fill(sweep, Size(DIM, HEADS))
    layers = {name: _build(name, size, sweep.lookback) for name in names if name not in NAMES}
    own_sizes = (_size_of(model, size) for model in layers.values())
    shared = _fill(sweep, next((own for own in own_sizes if own != size), size))
    if shared != size:
        layers = {}
    return {name: layers.get(name) or _build(name, shared, sweep.lookback) for name in names}, shared


def label(name: str, model: InvertedModel, shared: Size) -> str:
    """The name, with whatever keeps the comparison from being like for like."""
    own, dtype, remarks = _size_of(model, shared), model.head.weight.dtype, []
    if own.dim != shared.dim:
        remarks.append(f"width {own.dim}")
    if own.heads != shared.heads:
        remarks.append(f"{own.heads} heads")
    if dtype != torch.float32:
        remarks.append(f"{str(dtype).removeprefix('torch.')} weights")
    return f"{name} ({', '.join(remarks)})" if remarks else name


def _fill(sweep: Sweep, size: Size) -> Size:
    dim = sweep.dim or size.dim
    return Size(dim, sweep.heads or math.gcd(dim, size.heads))


def _build(name: str, size: Size, lookback: int) -> InvertedModel:
    torch.manual_seed(0)
    build = partial(invert, resolve_attention(name), lookback=lookback, horizon=STEPS, depth=DEPTH)
    if name in NAMES:
        return build(dim=size.dim, heads=size.heads)
    for heads in (size.heads, None):
        with suppress(InverterError):
            return build(dim=size.dim, heads=heads)
    return build()  # at the layer's own width and heads


def _size_of(model: InvertedModel, asked: Size) -> Size:
    """A layer that doesn't say how many heads it has is taken to have those asked for."""
    return Size(model.architecture.dim, next(iter(stated_heads(model)), asked.heads))
