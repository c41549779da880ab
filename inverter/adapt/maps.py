"""Attention maps of a third-party layer: the weights that it returns or implies, or else measured influence."""

import warnings
from collections.abc import Callable
from contextlib import nullcontext, suppress
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from inverter.adapt.adapters import Adapter, KernelAdapter, LayerAdapter
from inverter.adapt.order import direction, pick
from inverter.adapt.probe import Probe, gap
from inverter.seeding import seeded

# Beyond where the usual sparse layers stop returning a full map.
LARGER_COUNT = 131
NUDGE = 0.05


class MapSource(NamedTuple):
    kind: str  # "returned", "implied" or "influence"
    by_query: bool = False  # it returns the right rows when given only their queries


def find_map_source(probe: Probe) -> MapSource:
    adapter = probe.adapter
    with suppress(Exception):  # whatever goes wrong in asking for weights, influence remains
        if isinstance(adapter, KernelAdapter):
            if _is_linear_in_values(adapter, probe):
                return MapSource("implied")
        elif _returns_full_map(adapter, probe):
            return MapSource("returned", _answers_by_query(adapter, probe))
    return MapSource("influence")


def read_map(source: MapSource, adapter: Adapter, samples: bool, tokens: Tensor, rows: Tensor) -> Tensor:
    """(batch, rows, tokens), never negative, for (batch, rows) positions."""

    def repeatably(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
        def call(*inputs: Tensor) -> Tensor:
            with seeded(tokens.device) if samples else nullcontext():
                return function(*inputs)

        return call

    weights = None
    if isinstance(adapter, KernelAdapter) and source.kind == "implied":
        weights = _implied(repeatably(adapter.attend), *adapter.project(tokens)[:2], rows).abs().mean(dim=1)
    elif isinstance(adapter, LayerAdapter) and source.by_query:
        weights = _returned(adapter, tokens, pick(tokens, rows))
    elif isinstance(adapter, LayerAdapter) and source.kind == "returned":
        weights = _returned(adapter, tokens)
        weights = None if weights is None else pick(weights, rows)
    if weights is None:
        if source.kind != "influence":
            warnings.warn(f"No full map is returned at {tokens.shape[1]} variates; this is influence.", stacklevel=2)
        weights = _influence(repeatably(adapter), tokens, rows)
    # A token that draws on nothing, as under an output that starts at zero, keeps to itself.
    idle = weights.sum(dim=-1, keepdim=True) == 0
    return torch.where(idle, F.one_hot(rows, tokens.shape[1]).to(weights.dtype), weights)


def _returned(adapter: LayerAdapter, tokens: Tensor, queries: Tensor | None = None) -> Tensor | None:
    batch, count, _ = tokens.shape
    shape = (count if queries is None else queries.shape[1], count)
    for extra in adapter.extras(tokens, queries):
        if extra.shape[-2:] == shape and extra.ndim > 2 and len(extra) % batch == 0 and extra.is_floating_point():
            weights = extra.reshape(batch, -1, *shape).mean(dim=1)
            if weights.min() >= 0:
                return weights
    return None


def _returns_full_map(adapter: LayerAdapter, probe: Probe) -> bool:
    tokens = probe.tokens()
    weights = _returned(adapter, tokens)
    if weights is None:
        return False
    # Informer's rows come in the order of their scores.
    turned = _returned(adapter, tokens.roll(1, dims=1))
    follows_tokens = turned is not None and gap(weights.roll((1, 1), dims=(1, 2)), turned) <= probe.rounding
    if not follows_tokens and probe.order_error() <= probe.rounding:
        return False
    try:
        return _returned(adapter, Probe(adapter, LARGER_COUNT, probe.device, probe.dtype).tokens()) is not None
    except Exception:  # it takes no such count
        return True


def _answers_by_query(adapter: LayerAdapter, probe: Probe) -> bool:
    tokens = probe.tokens()
    with suppress(Exception):
        whole, part = _returned(adapter, tokens), _returned(adapter, tokens, tokens[:, 1::2])
        return whole is not None and part is not None and gap(whole[:, 1::2], part) <= probe.rounding
    return False


def _implied(attend: Callable[..., Tensor], q: Tensor, k: Tensor, rows: Tensor) -> Tensor:
    """(batch, heads, rows, tokens): with columns of the identity as values, the output is columns of the map."""
    count, size = q.shape[-2:]
    position = torch.arange(count, device=q.device)
    index = rows[:, None, :, None].expand(-1, q.shape[1], -1, size)
    columns = []
    for start in range(0, count, size):
        identity = position[:, None] == torch.arange(start, start + size, device=q.device)
        columns.append(attend(q, k, identity.to(q.dtype).expand_as(q)).gather(2, index))
    return torch.cat(columns, dim=-1)[..., :count]


def _is_linear_in_values(adapter: KernelAdapter, probe: Probe) -> bool:
    def attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        with seeded(probe.device):
            return adapter.attend(q, k, v)

    q, k, v = adapter.project(probe.tokens())
    rows = torch.arange(probe.count, device=probe.device)[None]
    return gap(attend(q, k, v), _implied(attend, q, k, rows) @ v) <= probe.rounding


def _influence(run: Callable[..., Tensor], tokens: Tensor, rows: Tensor) -> Tensor:
    """The length of the gradient, at each token, of one fixed reading of a row's output."""
    with torch.inference_mode(False), torch.enable_grad(), suppress(NotImplementedError):
        given, rows = tokens.detach().clone().requires_grad_(), rows.clone()
        output = run(given)
        if output.requires_grad:
            readings = (output @ direction(output)).gather(1, rows).sum(dim=0)
            slopes = (torch.autograd.grad(each, given, retain_graph=True, allow_unused=True)[0] for each in readings)
            lengths = [torch.linalg.vector_norm(slope, dim=-1) for slope in slopes if slope is not None]
            if lengths:
                return torch.stack(lengths, dim=1)
    return _nudged_influence(run, tokens, rows)


def _nudged_influence(run: Callable[..., Tensor], tokens: Tensor, rows: Tensor) -> Tensor:
    """For a layer with no backward pass: how far the rows move when each token moves a little."""
    before = pick(run(tokens), rows)
    columns = []
    for column in range(tokens.shape[1]):
        nudged = tokens.clone()
        nudged[:, column] += NUDGE * direction(tokens)
        columns.append(torch.linalg.vector_norm(pick(run(nudged), rows) - before, dim=-1))
    return torch.stack(columns, dim=-1)
