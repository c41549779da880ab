"""A module, a factory or a kernel, as one thing: a way to make a layer that nobody else holds."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from inspect import Parameter
from typing import Any

from torch import nn

from inverter.adapt.convention import parameters_of, required
from inverter.adapt.copies import clone
from inverter.errors import InverterError, cause

WIDTH_NAMES = (
    *("embed_dim", "d_model", "dim", "hidden_size", "hidden_dim", "query_dim"),
    *("model_dim", "embedding_dim", "embed_size", "n_embd", "width"),
)
HEAD_NAMES = ("heads", "num_heads", "n_heads", "nheads", "n_head", "nhead", "num_attention_heads", "h")
HEAD_SIZE_NAMES = ("dim_head", "dim_heads", "head_dim", "head_size")
SMALLEST_WIDTH = 3  # a smaller `dim` is an axis
DEFAULT_DIM = 128
DEFAULT_HEADS = 4

Make = Callable[[], Callable[..., Any]]


@dataclass(frozen=True)
class Sizes:
    """The width and heads to use, and which of them the caller chose."""

    dim: int
    heads: int
    dim_given: bool
    heads_given: bool

    def require_whole_heads(self) -> None:
        if self.dim % self.heads:
            raise InverterError(f"dim must be a multiple of heads, got dim={self.dim} and heads={self.heads}.")

    def for_head_size(self, size: int) -> tuple[int, int] | None:
        """(dim, heads) with this head size, if what the caller chose allows it."""
        if not self.dim_given:
            return self.heads * size, self.heads
        return (self.dim, self.dim // size) if not self.heads_given and self.dim % size == 0 else None


def choose_sizes(dim: int | None, heads: int | None) -> Sizes:
    return Sizes(dim or DEFAULT_DIM, heads or DEFAULT_HEADS, dim_given=dim is not None, heads_given=heads is not None)


def name_of(layer: object) -> str:
    return name_of(layer.func) if isinstance(layer, partial) else getattr(layer, "__name__", type(layer).__name__)


def as_maker(attention: Callable[..., Any], sizes: Sizes) -> tuple[Make, Sizes]:
    """The maker, and the sizes with a factory's own defaults in place of ours."""
    if isinstance(attention, nn.Module):
        return partial(_copy, attention), sizes
    parameters = parameters_of(attention)
    if _is_kernel(attention, parameters):
        return lambda: attention, sizes

    named = {each.name: each for each in parameters or []}
    width, heads = (next((named[name] for name in names if name in named), None) for names in (WIDTH_NAMES, HEAD_NAMES))
    if width and type(width.default) is int and width.default < SMALLEST_WIDTH:
        width = None
    needed = [each for each in required(list(named.values())) if each is not heads]
    head_size = next((each for each in needed if each.name in HEAD_SIZE_NAMES), None)
    if width is None and len(needed) == 1 and head_size is None and needed[0].name != "config":
        width = needed[0]
    if width and type(width.default) is int and not sizes.dim_given:
        sizes = replace(sizes, dim=width.default)
    if heads and type(heads.default) is int and not sizes.heads_given:
        sizes = replace(sizes, heads=heads.default)
    asked = (width, sizes.dim), (heads, sizes.heads), (head_size, sizes.dim // sizes.heads)
    arguments = {each.name: size for each, size in asked if each}
    return partial(_call_factory, attention, arguments), sizes


def _is_kernel(function: Callable[..., Any], parameters: list[Parameter] | None) -> bool:
    if inspect.isclass(function.func if isinstance(function, partial) else function):
        return False
    if parameters is None:  # a hidden signature: only a factory can be called with nothing
        try:
            function()
        except Exception:
            return True
        return False
    return len(required(parameters)) >= 3 and not any(each.name in WIDTH_NAMES for each in required(parameters))


def _call_factory(factory: Callable[..., Any], arguments: dict[str, int]) -> Callable[..., Any]:
    call = f"{name_of(factory)}({', '.join(f'{name}={size}' for name, size in arguments.items())})"
    expected = (
        "A factory takes nothing, or dim and heads, and returns a module; bind other arguments with a lambda. "
        "A kernel takes (q, k, v)."
    )
    try:
        layer = factory(**arguments)
    except Exception as error:
        raise InverterError(f"The factory call {call} failed ({cause(error)}). {expected}") from error
    if not callable(layer):
        raise InverterError(f"The factory call {call} returned {type(layer).__name__}. {expected}")
    return _copy(layer)  # it may hand out one module, or one part, every time


def _copy(layer: Callable[..., Any]) -> Callable[..., Any]:
    try:
        return clone(layer)
    except Exception as error:
        raise InverterError(
            f"{name_of(layer)} can't be copied ({cause(error)}), and each block needs its own. Give it a __deepcopy__."
        ) from error
