"""From whatever the caller passed as `attention` to a Blueprint, from which the network builds its blocks."""

import pkgutil
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from importlib import invalidate_caches
from pathlib import Path
from typing import Any

import torch
from torch import nn

from inverter.adapt.adapters import KernelAdapter
from inverter.adapt.convention import Call
from inverter.adapt.copies import clone
from inverter.adapt.factory import Make, Sizes, as_maker, choose_sizes, name_of, stated_heads
from inverter.adapt.guards import (
    GuardedLayer,
    require_flow,
    require_flow_in_training,
    require_repeatable,
    require_same_count,
)
from inverter.adapt.maps import find_map_source
from inverter.adapt.mixer import BuiltIn, Mixer
from inverter.adapt.probe import Probe, find_structure, probing
from inverter.adapt.recognise import Recognised, recognise
from inverter.adapt.words import drop_unused_words
from inverter.errors import InverterError, cause, option
from inverter.seeding import building_device, seeded
from inverter_variants import ATTENTIONS

Attention = str | nn.Module | Callable[..., Any]

NAMES = (*ATTENTIONS, "none")


@dataclass(frozen=True)
class Blueprint:
    """What the network must know about an attention, and how to make one for each block."""

    name: str
    dim: int
    heads: int
    build: Callable[..., Mixer | None]  # None stands for no attention. A third-party layer's may be given a seed
    built_in: bool = True
    has_residual: bool = False  # what the layer has of its own, the block doesn't add
    has_feedforward: bool = False
    own_heads: tuple[int, ...] = ()  # the head counts that a layer states, if `heads` can't change them
    map_kind: str = "exact"
    device: torch.device | None = None  # where the model must go to suit the layer; None leaves it as it is built
    dtype: torch.dtype | None = None


def resolve_attention(spec: str) -> Attention:
    """Turn the text of an `--attention` argument into something that invert() takes.

    A built-in's name stays as it is, and "module:factory" gives the object that it names. The current folder is
    searched too.

    >>> resolve_attention("torch.nn:MultiheadAttention").__name__
    'MultiheadAttention'
    """
    if spec in NAMES:
        return spec
    expected = f"attention must be one of {', '.join(NAMES)}, or module:factory"
    return _import_callable(spec, expected, kinds="a module, a factory or a kernel function")


def resolve_call(spec: str | None) -> Call | None:
    """The function that the text of a `--call` argument names as "module:function", if there is one."""
    if spec is None:
        return None
    return _import_callable(spec, "call must be module:function", kinds="a function call(layer, x)")


def _import_callable(spec: str, expected: str, kinds: str) -> Callable[..., Any]:
    module, _, attribute = spec.partition(":")
    words = f"{module}.{attribute}".split(".")
    if module.endswith(".py") or not all(word.isidentifier() for word in words):
        raise InverterError(
            f"{expected}, got {spec!r}. "
            "For a function make in the file my_layer.py of the current folder, write my_layer:make."
        )
    # Last, so that a stray file shadows no package; and for good, since a factory may import its neighbours later.
    folder = str(Path.cwd())
    if folder not in sys.path:
        sys.path.append(folder)
    invalidate_caches()
    try:
        found = pkgutil.resolve_name(spec)
    except Exception as error:
        raise InverterError(
            f"Can't load {attribute!r} from the module {module!r} ({cause(error)}). Check both names. The module "
            f"must be installed or lie in {folder}, under a name that no installed package has."
        ) from error
    if not callable(found):
        raise InverterError(f"{spec} must be {kinds}, got {type(found).__name__}.")
    return found


def make_blueprint(
    attention: Attention,
    dim: int | None,
    heads: int | None,
    *,
    call: Call | None = None,
    residual: bool | None = None,
    feedforward: bool | None = None,
    trained: bool = False,
) -> Blueprint:
    """The Blueprint of a built-in's name, a module, a factory or a kernel. Whatever is None is worked out here.

    A layer that is `trained` already has to forecast only, and isn't refused for what would spoil its training.
    """
    sizes = choose_sizes(dim, heads)
    if callable(attention):
        name, make, found = identify(attention, sizes, call=call)
        return third_party_blueprint(name, make, found, residual=residual, feedforward=feedforward, trained=trained)
    if not isinstance(attention, str) or attention not in NAMES:
        raise InverterError(
            f"attention must be one of {', '.join(NAMES)}, a module, a factory or a kernel, got {attention!r}."
        )
    for argument, value in {"call": call, "residual": residual, "feedforward": feedforward}.items():
        if value:
            raise InverterError(f"{option(argument)} describes a layer of your own, not {attention!r}. Leave it out.")
    return _built_in_blueprint(attention, sizes)


def _built_in_blueprint(name: str, sizes: Sizes) -> Blueprint:
    if name == "none":
        return Blueprint(name, sizes.dim, sizes.heads, build=lambda: None)
    sizes.require_whole_heads()
    variant = ATTENTIONS[name]
    heads = sizes.heads
    if not sizes.heads_given and variant.heads is not None and sizes.dim % variant.heads == 0:
        heads = variant.heads
    return Blueprint(name, sizes.dim, heads, lambda: BuiltIn(variant, sizes.dim, heads), map_kind=variant.map_kind)


def identify(attention: Callable[..., Any], sizes: Sizes, *, call: Call | None = None) -> tuple[str, Make, Recognised]:
    """The layer's name, a way to make more of it, and how to call it."""
    if call is not None and not callable(call):
        raise InverterError(f"{option('call')} must be a function call(layer, x), got {call!r}.")
    with seeded(building_device()), torch.inference_mode(False):
        make, sizes = as_maker(attention, sizes)
        make, layer = drop_unused_words(make, call)
    name = name_of(layer)
    found = recognise(name, layer, sizes, call)
    if sizes.dim_given and found.plan.dim != sizes.dim:
        raise InverterError(f"{name} has width {found.plan.dim}, got dim={sizes.dim}. Leave dim out.")
    return name, make, found


def third_party_blueprint(
    name: str,
    make: Make,
    found: Recognised,
    *,
    residual: bool | None = None,
    feedforward: bool | None = None,
    trained: bool = False,
) -> Blueprint:
    """Refuse an identified layer that no guard can make sound, or else find what a block must know of it."""
    plan = found.plan
    probe = found.probe
    with probing(plan.device):
        if not trained:
            require_same_count(name, probe)
        require_flow(name, found.flow, probe.count)
        require_repeatable(name, probe)
        _require_no_hidden_weights(name, probe)
        residual, feedforward = _structure(name, probe, residual, feedforward)
        map_source = find_map_source(probe)
        if not trained:
            require_flow_in_training(name, probe, ends=False)  # as in eval: the ends wait for a real count

    def build(seed: int | None = None) -> GuardedLayer:
        # Seeded from torch, so that a factory which draws from numpy also follows torch.manual_seed.
        seed = int(torch.randint(2**31, ())) if seed is None else seed
        with seeded(plan.device, seed):
            adapter = plan.wrap(make(), probe.count)
            return GuardedLayer(adapter, name, map_source, seed).train()

    return Blueprint(
        name,
        plan.dim,
        plan.heads,
        build,
        built_in=False,
        has_residual=residual,
        has_feedforward=feedforward,
        own_heads=() if found.heads_taken else tuple(stated_heads(probe.adapter)),
        map_kind=map_source.kind,
        device=plan.device,
        # Module.to(dtype) would make complex weights real.
        dtype=None if plan.dtype == torch.get_default_dtype() else plan.dtype,
    )


def _structure(name: str, probe: Probe, residual: bool | None, feedforward: bool | None) -> tuple[bool, bool]:
    """Whether the layer has its own residual and FFN: as the caller says, or else as the probe finds."""
    if residual is not None and feedforward is not None:
        return residual, feedforward
    found = find_structure(probe)
    residual = found.has_residual if residual is None else residual
    if feedforward is not None:
        return residual, feedforward
    if residual and found.has_feedforward is None:
        raise InverterError(
            f"{name} has a residual, but its steps can't be followed, as in TorchScript, to see whether it has an FFN "
            f"too. Pass {option('feedforward', True)} if it has, and {option('feedforward', False)} if not."
        )
    return residual, bool(found.has_feedforward)


def _require_no_hidden_weights(name: str, probe: Probe) -> None:
    """If a function's output needs a gradient and its inputs don't, it reaches for weights outside itself."""
    adapter = probe.adapter
    if adapter.convention.function is not None:
        culprit, remedy = f"The function given to {option('invert.call')}", "Use only the layer that it is handed."
    elif isinstance(adapter, KernelAdapter) and not isinstance(adapter.kernel, nn.Module):
        culprit, remedy = f"The function {name}", "Pass an nn.Module that holds them."
    else:
        return
    frozen = clone(adapter).requires_grad_(False)
    with torch.enable_grad(), suppress(NotImplementedError):
        if frozen(probe.tokens()).requires_grad:
            raise InverterError(
                f"{culprit} uses weights that are not its arguments, which would be neither trained nor saved. {remedy}"
            )
