"""Finding how to call a layer: the signature proposes, and behaviour decides."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice, product
from typing import Any

import torch
from torch import nn
from torch.nn.parameter import is_lazy

from inverter.adapt.adapters import Adapter, KernelAdapter, LayerAdapter
from inverter.adapt.convention import Convention, propose
from inverter.adapt.copies import clone, has_lazy_tensors, scrambled, tensors_of
from inverter.adapt.factory import SMALLEST_WIDTH, WIDTH_NAMES, Sizes
from inverter.adapt.probe import Flow, Probe, probing
from inverter.devices import CPU
from inverter.errors import InverterError, cause

COUNTS = (13, 5, 3, 2)
ROUND_COUNTS = (16, 32, 64, 128, 256)
MOST_GUESSES = 6
LARGEST_GUESS = 16384
# Weaker flow may be a leak between windows, seen along the wrong axis.
CLEAR_FLOW = 0.05
MOST_FAILURES_SHOWN = 8


@dataclass(frozen=True)
class CallPlan:
    """One way to run a layer."""

    convention: Convention
    dim: int
    heads: int
    device: torch.device
    dtype: torch.dtype

    def wrap(self, layer: Callable[..., Any], count: int) -> Adapter:
        """Takes `layer` over, and gives any lazy parameters their shapes."""
        adapter: Adapter
        if self.convention.is_kernel:
            adapter = KernelAdapter(layer, self.convention, self.dim, self.heads)
            adapter.to_qkv.to(self.dtype)
            adapter.to_out.to(self.dtype)
        else:
            adapter = LayerAdapter(layer, self.convention, self.dim)
        adapter.to(self.device).eval()
        if has_lazy_tensors(adapter):
            with torch.no_grad():
                adapter(torch.randn(1, count, self.dim, device=self.device, dtype=self.dtype))
        return adapter


@dataclass(frozen=True)
class Recognised:
    plan: CallPlan
    probe: Probe
    flow: Flow


def recognise(name: str, layer: Callable[..., Any], sizes: Sizes) -> Recognised:
    """The way of calling `layer` under which tokens influence each other most."""
    if any(convention.is_kernel for convention in islice(propose(layer), 1)):
        sizes.require_whole_heads()
    failures: dict[str, str] = {}
    with probing(CPU):
        subject = scrambled(layer)
    # Some layers take only multiples of a block, or the one count that they were built for.
    for counts, place in product((COUNTS, (*ROUND_COUNTS, *_sizes_within(layer))), _places(layer)):
        ran = []
        for plan in _plans(layer, sizes, *place):
            found = _try(subject, plan, counts, failures)
            if found is not None:
                if found.flow.strength > CLEAR_FLOW:
                    return found
                ran.append(found)
        if ran:
            return max(ran, key=lambda found: found.flow.strength)
    tried = "".join(f"\n  {call}: {why}" for call, why in list(failures.items())[:MOST_FAILURES_SHOWN])
    raise InverterError(
        f"Can't work out how to call {name}. Tried:{tried or ' nothing, as no convention fits its signature.'}\n"
        "Wrap it in a module whose forward(x) maps (batch, tokens, width) to the same shape, as docs/layers.md shows. "
        "If only the width is wrong, pass dim=. If it runs only on a GPU, move it there first."
    )


def _try(
    layer: Callable[..., Any], plan: CallPlan, counts: tuple[int, ...], failures: dict[str, str]
) -> Recognised | None:
    # Axes of equal length could be mistaken for each other.
    taken = (plan.heads, plan.dim // plan.heads) if plan.convention.is_kernel else (plan.dim,)
    for count in (count for count in counts if count not in taken):
        try:
            with probing(plan.device):
                # A wrong guess would fix the shapes of lazy parameters for good.
                adapter = (
                    scrambled(plan.wrap(clone(layer), count)) if has_lazy_tensors(layer) else plan.wrap(layer, count)
                )
                probe = Probe(adapter, count, plan.device, plan.dtype)
                return Recognised(plan, probe, probe.flow(ends=False))
        except Exception as error:
            failures.setdefault(str(plan.convention), f"at width {plan.dim}, {cause(error)}")
    return None


def _places(layer: object) -> list[tuple[torch.device, torch.dtype]]:
    """Where the layer is, and then where a CUDA-only one would run."""
    floats = [tensor for tensor in tensors_of(layer) if tensor.is_floating_point()]
    device, dtype = (floats[0].device, floats[0].dtype) if floats else (CPU, torch.get_default_dtype())
    if device.type == "meta":
        raise InverterError("The layer is on the meta device and has no weights. Build it on the CPU or a GPU.")
    if device.type != "cpu" or not torch.cuda.is_available():
        return [(device, dtype)]
    cuda = torch.device("cuda")
    return [(device, dtype), (cuda, dtype)] + [(cuda, torch.bfloat16)] * (not floats)


def _plans(layer: Callable[..., Any], sizes: Sizes, device: torch.device, dtype: torch.dtype) -> Iterator[CallPlan]:
    widths = _widths(layer)
    for convention in propose(layer):
        if convention.is_kernel:
            # A kernel with tensors of its own may be bound to one head size.
            shapes = [(sizes.dim, sizes.heads), *filter(None, map(sizes.for_head_size, widths))]
            shapes = [(dim, heads) for dim, heads in shapes if dim % heads == 0]
        else:
            shapes = [(dim, sizes.heads) for dim in [sizes.dim] * sizes.dim_given + widths + [sizes.dim]]
        yield from (CallPlan(convention, dim, heads, device, dtype) for dim, heads in dict.fromkeys(shapes))


def _widths(layer: object) -> list[int]:
    """What the layer calls its width, and then what its tensors take in."""
    parts = layer.modules() if isinstance(layer, nn.Module) else ()
    named = [getattr(part, name, None) for part in parts for name in (*WIDTH_NAMES, "in_features", "in_channels")]
    shaped = [tensor.shape[-1] for tensor in tensors_of(layer) if not is_lazy(tensor) and tensor.ndim]
    return _guesses(named + shaped, SMALLEST_WIDTH)


def _sizes_within(layer: object) -> list[int]:
    parts = layer.modules() if isinstance(layer, nn.Module) else ()
    shapes = [size for tensor in tensors_of(layer) if not is_lazy(tensor) for size in tensor.shape]
    return _guesses([value for part in parts for value in vars(part).values()] + shapes, smallest=4)


def _guesses(values: list[Any], smallest: int) -> list[int]:
    whole = (value for value in values if type(value) is int and smallest <= value <= LARGEST_GUESS)
    return list(dict.fromkeys(whole))[:MOST_GUESSES]
