"""A module, a factory or a kernel, as one thing: a way to make a layer that nobody else holds."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from inspect import Parameter
from typing import Any, NamedTuple

from torch import nn

from inverter.adapt.convention import parameters_of, required
from inverter.adapt.copies import clone, parts_of
from inverter.errors import InverterError, cause

# What layers call their sizes. Where one has several of these, the first counts.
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
    heads_taken: bool = False  # by a factory

    def require_whole_heads(self) -> None:
        if self.dim % self.heads:
            raise InverterError(f"dim must be a multiple of heads, got dim={self.dim} and heads={self.heads}.")

    def for_head_size(self, size: int) -> tuple[int, int] | None:
        """(dim, heads) with this head size, if what the caller chose allows it."""
        if not self.dim_given:
            return self.heads * size, self.heads
        if not self.heads_given and self.dim % size == 0:
            return self.dim, self.dim // size
        return None


def choose_sizes(dim: int | None, heads: int | None) -> Sizes:
    return Sizes(dim or DEFAULT_DIM, heads or DEFAULT_HEADS, dim_given=dim is not None, heads_given=heads is not None)


def name_of(layer: object) -> str:
    """What messages call a layer: the name of a function or class, or of a module's class."""
    if isinstance(layer, partial):
        return name_of(layer.func)
    return getattr(layer, "__name__", type(layer).__name__)


def stated_heads(layer: object) -> list[int]:
    """The head counts that a layer and its parts keep as attributes."""
    counts = (getattr(part, name, None) for part in parts_of(layer) for name in HEAD_NAMES)
    return [count for count in counts if type(count) is int]


def as_maker(attention: Callable[..., Any], sizes: Sizes) -> tuple[Make, Sizes]:
    """The maker, and the sizes with a factory's own defaults in place of ours."""
    if isinstance(attention, nn.Module):
        return partial(_copy, attention), sizes
    parameters = parameters_of(attention)
    if _is_kernel(attention, parameters):
        return lambda: attention, sizes
    asked = _size_parameters(parameters or [])
    sizes = replace(asked.apply_defaults(sizes), heads_taken=asked.heads is not None or asked.head_size is not None)
    return partial(_call_factory, attention, asked.arguments(sizes)), sizes


def _is_kernel(function: Callable[..., Any], parameters: list[Parameter] | None) -> bool:
    """Whether it takes q, k and v, as against a factory, which takes sizes or nothing."""
    unwrapped = function.func if isinstance(function, partial) else function
    if inspect.isclass(unwrapped):
        return False
    if parameters is None:  # a hidden signature: only a factory can be called with nothing
        try:
            function()
        except Exception:
            return True
        return False
    needed = required(parameters)
    return len(needed) >= 3 and not any(each.name in WIDTH_NAMES for each in needed)


class _SizeParameters(NamedTuple):
    """The parameters through which a factory takes each size. None for a size that it doesn't take."""

    width: Parameter | None
    heads: Parameter | None
    head_size: Parameter | None

    def apply_defaults(self, sizes: Sizes) -> Sizes:
        """`sizes`, with the factory's defaults for those that the caller left open."""
        dim = _whole_default(self.width)
        if dim is not None and not sizes.dim_given:
            sizes = replace(sizes, dim=dim)
        heads = _whole_default(self.heads)
        if heads is not None and heads > 0 and not sizes.heads_given:  # 0 and -1 stand for "work it out"
            sizes = replace(sizes, heads=heads)
        return sizes

    def arguments(self, sizes: Sizes) -> dict[str, int]:
        """The keywords to call the factory with."""
        offered = [(self.width, sizes.dim), (self.heads, sizes.heads), (self.head_size, sizes.dim // sizes.heads)]
        return {parameter.name: size for parameter, size in offered if parameter is not None}


def _size_parameters(parameters: list[Parameter]) -> _SizeParameters:
    heads = _first_named(parameters, HEAD_NAMES)
    needed = [each for each in required(parameters) if each is not heads]
    head_size = next((each for each in needed if each.name in HEAD_SIZE_NAMES), None)
    width = _named_width(parameters)
    # A lone required argument is the width under any name, unless it is known for something else.
    if width is None and head_size is None and len(needed) == 1 and needed[0].name != "config":
        width = needed[0]
    return _SizeParameters(width, heads, head_size)


def _named_width(parameters: list[Parameter]) -> Parameter | None:
    width = _first_named(parameters, WIDTH_NAMES)
    default = _whole_default(width)
    is_axis = default is not None and default < SMALLEST_WIDTH
    return None if is_axis else width


def _first_named(parameters: list[Parameter], names: tuple[str, ...]) -> Parameter | None:
    by_name = {each.name: each for each in parameters}
    return next((by_name[name] for name in names if name in by_name), None)


def _whole_default(parameter: Parameter | None) -> int | None:
    if parameter is not None and type(parameter.default) is int:  # isinstance would let a bool through
        return parameter.default
    return None


def _call_factory(factory: Callable[..., Any], arguments: dict[str, int]) -> Callable[..., Any]:
    keywords = ", ".join(f"{name}={size}" for name, size in arguments.items())
    call = f"{name_of(factory)}({keywords})"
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
