"""Finding how to call a layer: the signature proposes, and behaviour decides."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any

import torch
from torch.nn.parameter import is_lazy

from inverter.adapt.adapters import Adapter, KernelAdapter, LayerAdapter
from inverter.adapt.convention import Call, Convention, propose
from inverter.adapt.copies import clone, has_lazy_tensors, parts_of, scrambled, tensors_of
from inverter.adapt.factory import SMALLEST_WIDTH, WIDTH_NAMES, Sizes
from inverter.adapt.probe import Flow, Probe, probing
from inverter.devices import CPU
from inverter.errors import InverterError, cause

COUNTS = (13, 5, 3, 2)
ROUND_COUNTS = (16, 32, 64, 128, 256)
MOST_GUESSES = 6
SMALLEST_COUNT_GUESS = 4
LARGEST_GUESS = 16384
WIDTH_ATTRIBUTES = (*WIDTH_NAMES, "in_features", "in_channels")
# Weaker flow may be a leak between windows, seen along the wrong axis.
CLEAR_FLOW = 0.05
MOST_FAILURES_SHOWN = 8


@dataclass(frozen=True)
class CallPlan:
    """One way to call a layer, at a size, on a device."""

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
    """A plan that ran, a probe on a scrambled copy of the layer under it, and the flow that the probe saw."""

    plan: CallPlan
    probe: Probe
    flow: Flow


def recognise(name: str, layer: Callable[..., Any], sizes: Sizes, call: Call | None = None) -> Recognised:
    """The way of calling `layer` under which tokens influence each other most."""
    conventions = propose(layer, call)
    if conventions and conventions[0].is_kernel:
        sizes.require_whole_heads()
    failures: dict[str, str] = {}  # the first error under each convention
    with probing(CPU):
        subject = scrambled(layer)
    # Some layers take only multiples of a block, or the one count that they were built for.
    special_counts = (*ROUND_COUNTS, *_sizes_within(layer))
    for counts, (device, dtype) in product((COUNTS, special_counts), _places(layer)):
        ran = []
        for plan in _plans(layer, conventions, sizes, device, dtype):
            found = _try(subject, plan, counts, failures)
            if found is None:
                continue
            if found.flow.strength > CLEAR_FLOW:
                return found
            ran.append(found)
        if ran:
            return max(ran, key=lambda found: found.flow.strength)
    raise _unrecognised(name, failures)


def _unrecognised(name: str, failures: dict[str, str]) -> InverterError:
    shown = list(failures.items())[:MOST_FAILURES_SHOWN]
    tried = "".join(f"\n  {call}: {why}" for call, why in shown)
    return InverterError(
        f"Can't work out how to call {name}. Tried:{tried or ' nothing, as no convention fits its signature.'}\n"
        "Wrap it in a module whose forward(x) maps (batch, tokens, width) to the same shape, as docs/layers.md shows. "
        "If only the width is wrong, pass dim=. If it runs only on a GPU, move it there first."
    )


def _try(
    layer: Callable[..., Any], plan: CallPlan, counts: tuple[int, ...], failures: dict[str, str]
) -> Recognised | None:
    """Probe `layer` at the first of `counts` that runs under `plan`, and note in `failures` what went wrong."""
    # Axes of equal length could be mistaken for each other.
    other_axes = (plan.heads, plan.dim // plan.heads) if plan.convention.is_kernel else (plan.dim,)
    for count in counts:
        if count in other_axes:
            continue
        try:
            with probing(plan.device):
                if has_lazy_tensors(layer):  # a wrong guess would fix their shapes for good
                    adapter = scrambled(plan.wrap(clone(layer), count))
                else:
                    adapter = plan.wrap(layer, count)
                probe = Probe(adapter, count, plan.device, plan.dtype)
                return Recognised(plan, probe, probe.flow(ends=False))
        except Exception as error:
            failures.setdefault(str(plan.convention), f"at width {plan.dim}, {cause(error)}")
    return None


def _places(layer: object) -> list[tuple[torch.device, torch.dtype]]:
    """Where the layer is, and then where a CUDA-only one would run."""
    floats = [tensor for tensor in tensors_of(layer) if tensor.is_floating_point()]
    device = floats[0].device if floats else CPU
    dtype = floats[0].dtype if floats else torch.get_default_dtype()
    if device.type == "meta":
        raise InverterError("The layer is on the meta device and has no weights. Build it on the CPU or a GPU.")
    places = [(device, dtype)]
    if device.type == "cpu" and torch.cuda.is_available():
        cuda = torch.device("cuda")
        places.append((cuda, dtype))
        if not floats:  # no weights tell its precision, and a fused kernel may take only half
            places.append((cuda, torch.bfloat16))
    return places


def _plans(
    layer: object, conventions: list[Convention], sizes: Sizes, device: torch.device, dtype: torch.dtype
) -> Iterator[CallPlan]:
    """Each convention at each (dim, heads) that might suit it, likeliest first."""
    widths = _widths(layer)
    for convention in conventions:
        shapes = _kernel_shapes(sizes, widths) if convention.is_kernel else _layer_shapes(sizes, widths)
        for dim, heads in _without_repeats(shapes):
            yield CallPlan(convention, dim, heads, device, dtype)


def _kernel_shapes(sizes: Sizes, widths: list[int]) -> list[tuple[int, int]]:
    shapes = [(sizes.dim, sizes.heads)]
    for head_size in widths:  # a kernel with tensors of its own may be bound to one head size
        shape = sizes.for_head_size(head_size)
        if shape is not None:
            shapes.append(shape)
    return [(dim, heads) for dim, heads in shapes if dim % heads == 0]


def _layer_shapes(sizes: Sizes, widths: list[int]) -> list[tuple[int, int]]:
    # The caller's width comes before the layer's own, and a default after them.
    dims = [sizes.dim, *widths] if sizes.dim_given else [*widths, sizes.dim]
    return [(dim, sizes.heads) for dim in dims]


def _widths(layer: object) -> list[int]:
    """What the layer calls its width, and then what its tensors take in."""
    named = [getattr(part, name, None) for part in parts_of(layer) for name in WIDTH_ATTRIBUTES]
    last_axes = [shape[-1] for shape in _tensor_shapes(layer) if shape]
    return _guesses(named + last_axes, SMALLEST_WIDTH)


def _sizes_within(layer: object) -> list[int]:
    """The numbers in a layer's attributes and shapes. One of them may be the token count that it was built for."""
    attributes = [value for part in parts_of(layer) for value in vars(part).values()]
    axes = [size for shape in _tensor_shapes(layer) for size in shape]
    return _guesses(attributes + axes, SMALLEST_COUNT_GUESS)


def _tensor_shapes(layer: object) -> list[torch.Size]:
    return [tensor.shape for tensor in tensors_of(layer) if not is_lazy(tensor)]


def _guesses(values: list[Any], smallest: int) -> list[int]:
    """The first few of `values` that could be a size."""
    whole = [value for value in values if type(value) is int and smallest <= value <= LARGEST_GUESS]
    return _without_repeats(whole)[:MOST_GUESSES]


def _without_repeats(values: list[Any]) -> list[Any]:
    return list(dict.fromkeys(values))
