"""From whatever the caller passed as `attention` to a Blueprint."""

from collections.abc import Callable
from typing import Any

from torch import nn

from inverter.adapt.mixer import Blueprint
from inverter.adapt.projected import BuiltIn
from inverter.errors import InverterError
from inverter_variants import ATTENTIONS

Attention = str | nn.Module | Callable[..., Any]

NAMES = (*ATTENTIONS, "none")
DEFAULT_DIM = 128
DEFAULT_HEADS = 8


def make_blueprint(attention: Attention, dim: int | None, heads: int | None) -> Blueprint:
    if not isinstance(attention, str) or attention not in NAMES:
        raise InverterError(f"attention must be one of {', '.join(NAMES)}, got {attention!r}.")
    width, count = dim or DEFAULT_DIM, heads or DEFAULT_HEADS
    if attention == "none":
        return Blueprint(attention, width, count, lambda: None)
    if width % count:
        raise InverterError(f"dim must be a multiple of heads, got dim={width} and heads={count}.")
    variant = ATTENTIONS[attention]
    return Blueprint(attention, width, count, lambda: BuiltIn(variant, width, count), map_kind=variant.map_kind)
