"""From whatever the caller passed as `attention` to a Blueprint."""

from collections.abc import Callable
from typing import Any

from torch import nn

from inverter.adapt.factory import Sizes
from inverter.adapt.mixer import Blueprint
from inverter.adapt.projected import BuiltIn
from inverter.adapt.third_party import identify, third_party_blueprint
from inverter.errors import InverterError
from inverter_variants import ATTENTIONS

Attention = str | nn.Module | Callable[..., Any]

NAMES = (*ATTENTIONS, "none")
DEFAULT_DIM = 128
DEFAULT_HEADS = 4


def choose_sizes(dim: int | None, heads: int | None) -> Sizes:
    return Sizes(dim or DEFAULT_DIM, heads or DEFAULT_HEADS, dim is not None, heads is not None)


def make_blueprint(attention: Attention, dim: int | None, heads: int | None) -> Blueprint:
    sizes = choose_sizes(dim, heads)
    if callable(attention):
        return third_party_blueprint(*identify(attention, sizes))
    if not isinstance(attention, str) or attention not in NAMES:
        raise InverterError(
            f"attention must be one of {', '.join(NAMES)}, a module, a factory or a kernel, got {attention!r}."
        )
    width, count = sizes.dim, sizes.heads
    if attention == "none":
        return Blueprint(attention, width, count, lambda: None)
    variant = ATTENTIONS[attention]
    if heads is None and variant.heads is not None and width % variant.heads == 0:
        count = variant.heads
    sizes.require_whole_heads()
    return Blueprint(attention, width, count, lambda: BuiltIn(variant, width, count), map_kind=variant.map_kind)
