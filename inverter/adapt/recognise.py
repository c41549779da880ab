"""Finding how to call a layer: the signature proposes, and behaviour decides."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import torch
from torch.nn.parameter import is_lazy

from inverter.adapt.adapters import Adapter, KernelAdapter, LayerAdapter
from inverter.adapt.convention import Call, Convention, mask_arguments, propose, with_mask
from inverter.adapt.copies import clone, has_lazy_tensors, parts_of, scrambled, tensors_of
from inverter.adapt.factory import SMALLEST_WIDTH, WIDTH_NAMES, Sizes
from inverter.adapt.failures import Failures
from inverter.adapt.masks import Mask, every_mask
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
        else:
            adapter = LayerAdapter(layer, self.convention, self.dim)
        if adapter.to_out is not None:
            adapter.to_out.to(self.dtype)
        adapter.to(self.device).eval()
        if has_lazy_tensors(adapter):
            with torch.no_grad():
                adapter(torch.randn(1, count, self.dim, device=self.device, dtype=self.dtype))
        return adapter

    def probe(self, layer: Callable[..., Any], count: int) -> Probe:
        """A probe of `layer`, which is scrambled already. Call it under `probing`."""
        # A wrong guess would fix the shapes of lazy parameters for good.
        adapter = scrambled(self.wrap(clone(layer), count)) if has_lazy_tensors(layer) else self.wrap(layer, count)
        return Probe(adapter, count, self.device, self.dtype)

    def distinct(self, counts: tuple[int, ...]) -> list[int]:
        """Those of `counts` that no other axis has, since axes of equal length could be mistaken for each other."""
        other_axes = (self.heads, self.dim // self.heads) if self.convention.is_kernel else (self.dim,)
        return [count for count in counts if count not in other_axes]


@dataclass(frozen=True)
class Recognised:
    """A plan that ran, a probe on a scrambled copy of the layer under it, and the flow that the probe saw."""

    plan: CallPlan
    probe: Probe
    flow: Flow
    heads_taken: bool = False  # whether the plan's heads reach the layer, as a kernel's or a factory's do


def recognise(name: str, layer: Callable[..., Any], sizes: Sizes, call: Call | None = None) -> Recognised:
    """The way of calling `layer` under which tokens influence each other most."""
    conventions = propose(layer, call)
    if conventions and conventions[0].is_kernel:
        sizes.require_whole_heads()
    failures = Failures()
    with probing(CPU):
        subject = scrambled(layer)
    # Some layers take only multiples of a block, or the one count that they were built for.
    special_counts = (*ROUND_COUNTS, *_sizes_within(layer))
    for counts, (device, dtype) in product((COUNTS, special_counts), _places(layer)):
        plans = list(_plans(layer, conventions, sizes, device, dtype))
        found = _best(_try(subject, plan, counts, failures) for plan in plans)
        if (found is None or not found.flow.mixes) and failures.mask is None:
            found = _best(_try_masks(subject, plan, counts, failures) for plan in plans) or found
        # Along the wrong axis, a layer that pools its tokens gets one at a time, and seems only not to mix them.
        if found is not None and (found.flow.mixes or failures.token_count is None):
            return replace(found, heads_taken=sizes.heads_taken or found.plan.convention.is_kernel)
    raise failures.refusal(name, layer, called=call is not None)


def _best(attempts: Iterable[Recognised | None]) -> Recognised | None:
    """The first with a clear flow, or else the one with the most."""
    ran = []
    for found in filter(None, attempts):
        if found.flow.strength > CLEAR_FLOW:
            return found
        ran.append(found)
    return max(ran, key=lambda found: found.flow.strength, default=None)


def _try(layer: Callable[..., Any], plan: CallPlan, counts: tuple[int, ...], failures: Failures) -> Recognised | None:
    """Probe `layer` at the first of `counts` that runs under `plan`."""
    attempts = (_attempt(layer, plan, count, failures) for count in plan.distinct(counts))
    return next((found for found in attempts if isinstance(found, Recognised)), None)


def _attempt(layer: Callable[..., Any], plan: CallPlan, count: int, failures: Failures) -> Recognised | Exception:
    """What the probe saw, or the error, which is also noted in `failures`."""
    probe = None
    try:
        with probing(plan.device):
            probe = plan.probe(layer, count)
            return Recognised(plan, probe, probe.flow(ends=False))
    except Exception as error:
        failures.note(plan.convention, plan.dim, count, error, probe)
        return error


def _try_masks(
    layer: Callable[..., Any], plan: CallPlan, counts: tuple[int, ...], failures: Failures
) -> Recognised | None:
    """Probe `layer` under `plan` with the first mask that is shown to be open."""
    arguments = mask_arguments(layer, plan.convention)
    for count in plan.distinct(counts) if arguments else ():
        ran = False
        for mask, found in _masks_that_run(layer, plan, count, arguments, failures):
            if found.flow.mixes and _is_open(layer, found, mask):
                return found
            failures.mask, ran = mask, True
        if ran:  # so the count was not at fault
            break
    return None


def _masks_that_run(
    layer: Callable[..., Any], plan: CallPlan, count: int, arguments: list[tuple[str, ...]], failures: Failures
) -> Iterator[tuple[Mask, Recognised]]:
    unmasked = _attempt(layer, plan, count, failures)
    for names in arguments:
        for mask in every_mask(names):
            masked = replace(plan, convention=with_mask(layer, plan.convention, mask))
            found = _attempt(layer, masked, count, failures)
            if isinstance(found, Recognised):
                yield mask, found
            elif isinstance(unmasked, Exception) and cause(found) == cause(unmasked):
                break  # the mask makes no difference, so no other will


def _is_open(layer: Callable[..., Any], found: Recognised, mask: Mask) -> bool:
    """Flow doesn't show it, since a softmax over keys that are all hidden is their mean. The other value must hide."""
    plan, probe = found.plan, found.probe
    split = replace(plan, convention=replace(plan.convention, mask=replace(mask, split=True)))
    try:
        with probing(plan.device):
            for windows in (2, 3):  # a wrong shape may broadcast for one, or for as many as there are heads
                probe.run(probe.tokens(windows))
            return split.probe(layer, probe.count).hides_second_half()
    except Exception:
        return False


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
