"""The ways to call a layer, and which of them its signature allows."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from inspect import Parameter
from typing import Any

from torch import Tensor, nn

BATCH_FIRST = "batch tokens width"
TOKENS_FIRST = "tokens batch width"
WIDTH_FIRST = "batch width tokens"
HEADS_FIRST = "batch heads tokens size"
HEADS_LAST = "batch tokens heads size"
HEADS_IN_BATCH = "(batch heads) tokens size"
HEADS_JOINED = "batch tokens (heads size)"

WEIGHT_SWITCHES = frozenset(
    {"need_weights", "output_attention", "output_attentions"}
    | {f"return_{word}" for word in ("attn", "attention", "weights", "attn_weights", "attention_weights")}
)
POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)


@dataclass(frozen=True)
class Convention:
    """`inputs` tensors in the layout `takes`, None for whatever else is required, and a result in `gives`."""

    inputs: int
    takes: str
    gives: str
    blanks: int = 0
    blank_keywords: tuple[str, ...] = ()
    switches: tuple[str, ...] = ()

    @property
    def is_kernel(self) -> bool:
        return "heads" in self.takes

    def call(self, layer: Callable[..., Any], inputs: list[Tensor], with_weights: bool = False) -> list[Tensor]:
        """Every tensor that the layer returns, its output first."""
        keywords = dict.fromkeys(self.blank_keywords) | dict.fromkeys(self.switches, with_weights)
        result = layer(*inputs, *[None] * self.blanks, **keywords)
        if isinstance(result, Mapping):
            result = list(result.values())
        parts = result if isinstance(result, tuple | list) else [result]
        tensors = [part for part in parts if isinstance(part, Tensor)]
        if not tensors:
            raise TypeError(f"it returned {type(result).__name__}, with no tensor")
        return tensors

    def __str__(self) -> str:
        arguments = [*("qkv" if self.is_kernel else "x" * self.inputs), *["None"] * self.blanks]
        arguments += [f"{name}=None" for name in self.blank_keywords] + [f"{name}=False" for name in self.switches]
        returns = "" if self.gives == self.takes else f" -> [{self.gives}]"
        return f"{'f' if self.is_kernel else 'm'}({', '.join(arguments)}) on [{self.takes}]{returns}"


def parameters_of(function: Callable[..., Any]) -> list[Parameter] | None:
    """The parameters of a callable, or None if the positional ones are hidden."""
    forms = [function]
    if isinstance(function, nn.Module):
        # A subclass that passes *args on is described by its parent.
        inherited = [vars(kind).get("forward") for kind in type(function).__mro__[1:]]
        forms = [function.forward, *(form.__get__(function) for form in inherited if inspect.isfunction(form))]
    for form in forms:
        try:
            parameters = list(inspect.signature(form).parameters.values())
        except (TypeError, ValueError):
            continue
        if not parameters or parameters[0].kind is not Parameter.VAR_POSITIONAL:
            return parameters
    return None


def required(parameters: list[Parameter]) -> list[Parameter]:
    return [each for each in parameters if each.default is Parameter.empty and each.kind in POSITIONAL]


def propose(layer: Callable[..., Any]) -> Iterator[Convention]:
    """The conventions that fit the signature, likeliest first. Behaviour decides among them."""
    parameters = parameters_of(layer)
    known = parameters or []
    needed = len(required(known))
    keywords = tuple(each.name for each in known if each.kind is each.KEYWORD_ONLY and each.default is each.empty)
    switches = tuple(each.name for each in known if each.name in WEIGHT_SWITCHES and each not in required(known))
    takes_three = parameters is None or needed >= 3 or (len(known) >= 3 and known[1].name in ("k", "key", "keys"))

    def convention(inputs: int, takes: str, gives: str) -> Convention:
        return Convention(inputs, takes, gives, max(needed - inputs, 0), keywords, switches)

    as_kernel = [
        convention(3, takes, gives)
        for takes in (HEADS_FIRST, HEADS_LAST, HEADS_IN_BATCH) * takes_three
        for gives in dict.fromkeys((takes, HEADS_FIRST, HEADS_LAST, HEADS_JOINED))
    ]
    if not isinstance(layer, nn.Module):
        yield from as_kernel
        return
    counts = [3] * (needed >= 3) + [1] + [2] * (needed >= 2) + [3] * (takes_three and needed < 3)
    as_layer = [convention(inputs, layout, layout) for inputs in counts for layout in _layouts(layer)]
    # With no projections of its own, a module that takes q, k and v needs ours.
    projects = any(nn.parameter.is_lazy(weight) or weight.squeeze().ndim > 1 for weight in layer.parameters())
    yield from as_layer + as_kernel if projects else as_kernel + as_layer


def _layouts(layer: nn.Module) -> list[str]:
    layouts = [BATCH_FIRST, TOKENS_FIRST]
    if not next((part.batch_first for part in layer.modules() if hasattr(part, "batch_first")), True):
        layouts.reverse()
    convolves = any(hasattr(part, "in_channels") for part in layer.modules())
    return layouts + [WIDTH_FIRST] * convolves
