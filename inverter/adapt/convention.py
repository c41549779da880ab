"""The ways to call a layer, and which of them its signature allows."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from inspect import Parameter
from typing import Any

from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from inverter.adapt.copies import is_matrix
from inverter.adapt.masks import Mask, is_mask_name

# Layouts, as einops patterns. A layer takes one of the first three, and a kernel one of the others.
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
KEY_NAMES = ("k", "key", "keys")
EMBEDS = "inputs_embeds"  # how a whole language model takes vectors in place of word ids

Call = Callable[[Any, Tensor], Any]  # call(layer, x), on (batch, tokens, width)


@dataclass(frozen=True)
class Convention:
    """One way to call a layer. It prints as the call that it makes.

    >>> print(Convention(3, TOKENS_FIRST, TOKENS_FIRST, blanks=1, switches=("need_weights",)))
    m(x, x, x, None, need_weights=False) on [tokens batch width]
    """

    inputs: int  # how many tensors it is given
    takes: str  # their layout
    gives: str  # the layout of its output
    blanks: int = 0  # further required arguments, such as a mask, which get None
    blank_keywords: tuple[str, ...] = ()  # the same, where they are keyword-only
    switches: tuple[str, ...] = ()  # the arguments that ask it for its attention weights
    keyword: str | None = None  # the argument that takes the tokens, if they can't go first
    mask: Mask | None = None  # an open one, if None won't do
    function: Call | None = None  # the caller's own, which stands for all the arguments

    @property
    def is_kernel(self) -> bool:
        """Whether it takes q, k and v already split into heads, and so needs our projections."""
        return "heads" in self.takes

    def call(self, layer: Callable[..., Any], inputs: list[Tensor], with_weights: bool = False) -> list[Tensor]:
        """Every tensor that the layer returns, its output first."""
        result = self._call(layer, inputs, with_weights) if self.function is None else self.function(layer, *inputs)
        if isinstance(result, Mapping):
            result = list(result.values())
        parts = result if isinstance(result, tuple | list) else [result]
        tensors = [part for part in parts if isinstance(part, Tensor)]
        if not tensors:
            raise TypeError(f"it returned {type(result).__name__}, with no tensor")
        return tensors

    def _keywords(self, with_weights: bool) -> dict[str, Any]:
        """Apart from the mask. A name may be among the blanks and also a switch or a mask, and is then the latter."""
        return dict.fromkeys(self.blank_keywords) | dict.fromkeys(self.switches, with_weights)

    def _call(self, layer: Callable[..., Any], inputs: list[Tensor], with_weights: bool) -> Any:
        keywords = self._keywords(with_weights)
        if self.mask is not None:
            axes = self.takes.replace("(batch heads)", "batch").split()
            batch, count = (inputs[0].shape[axes.index(axis)] for axis in ("batch", "tokens"))
            keywords |= self.mask.keywords(batch, count, like=inputs[0])
        if self.keyword is not None:
            return layer(**{self.keyword: inputs[0]}, **keywords)
        return layer(*inputs, *[None] * self.blanks, **keywords)

    def __str__(self) -> str:
        if self.function is not None:
            return f"call(m, x) on [{self.takes}]"
        callee = "f" if self.is_kernel else "m"
        arguments = ["q", "k", "v"] if self.is_kernel else ["x"] * self.inputs
        if self.keyword is not None:
            arguments = [f"{self.keyword}=x"]
        arguments += ["None"] * self.blanks
        keywords = self._keywords(with_weights=False)
        if self.mask is not None:
            keywords |= dict.fromkeys(self.mask.names, self.mask)
        arguments += [f"{name}={value}" for name, value in keywords.items()]
        text = f"{callee}({', '.join(arguments)}) on [{self.takes}]"
        if self.gives != self.takes:
            text += f" -> [{self.gives}]"
        return text


def parameters_of(function: Callable[..., Any]) -> list[Parameter] | None:
    """The parameters of a callable, or None if the positional ones are hidden."""
    forms = _forward_methods(function) if isinstance(function, nn.Module) else [function]
    for form in forms:
        try:
            parameters = list(inspect.signature(form).parameters.values())
        except (TypeError, ValueError):  # compiled functions may have no signature
            continue
        if not parameters or parameters[0].kind is not Parameter.VAR_POSITIONAL:
            return parameters
    return None


def _forward_methods(module: nn.Module) -> list[Callable[..., Any]]:
    """Its own and then its parents', since a subclass that passes *args on is described by its parent."""
    methods = [module.forward]
    for parent in type(module).__mro__[1:]:
        forward = vars(parent).get("forward")
        if inspect.isfunction(forward):
            methods.append(forward.__get__(module))  # bound, so that `self` is no parameter
    return methods


def required(parameters: list[Parameter]) -> list[Parameter]:
    """The positional parameters that have no default."""
    return [each for each in parameters if each.default is Parameter.empty and each.kind in POSITIONAL]


@dataclass(frozen=True)
class _Signature:
    """What a layer's parameters say about calling it."""

    needed: int  # required positional arguments
    takes_three: bool  # whether they could start with queries, keys and values
    required_keywords: tuple[str, ...] = ()
    switches: tuple[str, ...] = ()
    takes_embeds: bool = False  # in place of its first argument

    def convention(self, inputs: int, takes: str, gives: str) -> Convention:
        blanks = max(self.needed - inputs, 0)
        return Convention(inputs, takes, gives, blanks, self.required_keywords, self.switches)


def _read_signature(layer: Callable[..., Any]) -> _Signature:
    parameters = parameters_of(layer)
    if parameters is None:  # hidden, so nothing is ruled out
        return _Signature(needed=0, takes_three=True)
    needed = required(parameters)
    second_is_keys = len(parameters) >= 3 and parameters[1].name in KEY_NAMES
    keyword_only = [each for each in parameters if each.kind is Parameter.KEYWORD_ONLY]
    return _Signature(
        needed=len(needed),
        takes_three=len(needed) >= 3 or second_is_keys,
        required_keywords=tuple(each.name for each in keyword_only if each.default is Parameter.empty),
        switches=tuple(each.name for each in parameters if each.name in WEIGHT_SWITCHES and each not in needed),
        takes_embeds=not needed and any(each.name == EMBEDS for each in parameters[1:]),
    )


def propose(layer: Callable[..., Any], call: Call | None = None) -> list[Convention]:
    """The conventions that fit the signature, likeliest first. Behaviour decides among them."""
    if call is not None:
        return [Convention(1, BATCH_FIRST, BATCH_FIRST, function=call)]
    signature = _read_signature(layer)
    as_kernel = _kernel_conventions(signature)
    if not isinstance(layer, nn.Module):
        return as_kernel
    as_layer = _layer_conventions(signature, _layouts(layer))
    if signature.takes_embeds:
        as_layer.insert(0, replace(signature.convention(1, BATCH_FIRST, BATCH_FIRST), keyword=EMBEDS))
    # With no projections of its own, a module that takes q, k and v needs ours.
    if _has_projections(layer):
        return as_layer + as_kernel
    return as_kernel + as_layer


def mask_arguments(layer: Callable[..., Any], convention: Convention) -> list[tuple[str, ...]]:
    """The sets of arguments that a mask could go to: the required ones, and then with one more at a time."""
    others = [] if convention.function else (parameters_of(layer) or [])[convention.inputs :]
    masks = [
        each for each in others if is_mask_name(each.name) and (each.default is None or each.default is each.empty)
    ]
    names = [each.name for each in masks]
    fewest = max(len(required(masks)), 1)
    return [tuple(names[:end]) for end in range(fewest, len(names) + 1)]


def with_mask(layer: Callable[..., Any], convention: Convention, mask: Mask) -> Convention:
    """The mask goes by name, and so the blanks must too."""
    blanks = [each.name for each in required(parameters_of(layer) or [])[convention.inputs :]]
    return replace(convention, blanks=0, blank_keywords=(*blanks, *convention.blank_keywords), mask=mask)


def _kernel_conventions(signature: _Signature) -> list[Convention]:
    if not signature.takes_three:
        return []
    conventions = []
    for takes in (HEADS_FIRST, HEADS_LAST, HEADS_IN_BATCH):
        # Most kernels answer in the layout that they were given.
        others = [layout for layout in (HEADS_FIRST, HEADS_LAST, HEADS_JOINED) if layout != takes]
        conventions += [signature.convention(3, takes, gives) for gives in (takes, *others)]
    return conventions


def _layer_conventions(signature: _Signature, layouts: list[str]) -> list[Convention]:
    return [signature.convention(inputs, layout, layout) for inputs in _input_counts(signature) for layout in layouts]


def _input_counts(signature: _Signature) -> list[int]:
    """How many times to pass the tokens, likeliest first. A required argument may as well be a mask."""
    if signature.needed >= 3:
        return [3, 1, 2]
    counts = [1]
    if signature.needed == 2:
        counts.append(2)
    if signature.takes_three:
        counts.append(3)
    return counts


def _layouts(layer: nn.Module) -> list[str]:
    """The layouts to try, likeliest first. The first part that has a `batch_first` speaks for the layer."""
    flags = (part.batch_first for part in layer.modules() if hasattr(part, "batch_first"))
    batch_first = next(flags, True)
    layouts = [BATCH_FIRST, TOKENS_FIRST] if batch_first else [TOKENS_FIRST, BATCH_FIRST]
    convolves = any(hasattr(part, "in_channels") for part in layer.modules())
    if convolves:
        layouts.append(WIDTH_FIRST)
    return layouts


def _has_projections(layer: nn.Module) -> bool:
    return any(is_lazy(weight) or is_matrix(weight) for weight in layer.parameters())
