"""Attention maps of a third-party layer: the weights that it returns or implies, or else measured influence."""

import warnings
from collections.abc import Callable
from contextlib import suppress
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
    """Where a layer's maps come from."""

    kind: str  # "returned", "implied" or "influence"
    by_query: bool = False  # it returns the right rows when given only their queries


def find_map_source(probe: Probe) -> MapSource:
    """The most direct source that the probe can confirm."""
    adapter = probe.adapter
    with suppress(Exception):  # whatever goes wrong in asking for weights, influence remains
        if isinstance(adapter, KernelAdapter):
            if _is_linear_in_values(adapter, probe):
                return MapSource("implied")
        elif _returns_full_map(adapter, probe):
            return MapSource("returned", by_query=_answers_by_query(adapter, probe))
    return MapSource("influence")


def read_map(source: MapSource, adapter: Adapter, samples: bool, tokens: Tensor, rows: Tensor) -> Tensor:
    """(batch, rows, tokens), never negative, for (batch, rows) positions. A layer that `samples` gets a fixed seed."""

    def repeatably(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
        return _on_fixed_seed(function, tokens.device) if samples else function

    count = tokens.shape[1]
    weights = None
    if isinstance(adapter, KernelAdapter) and source.kind == "implied":
        q, k, _ = adapter.project(tokens)
        weights = _implied(repeatably(adapter.attend), q, k, rows).abs().mean(dim=1)
    elif isinstance(adapter, LayerAdapter) and source.kind == "returned":
        weights = _returned_rows(adapter, tokens, rows, source.by_query)
    if weights is None:
        if source.kind != "influence":
            warnings.warn(f"No full map is returned at {count} variates; this is influence.", stacklevel=2)
        weights = _influence(repeatably(adapter), tokens, rows)
    # A token that draws on nothing, as under an output that starts at zero, keeps to itself.
    idle = weights.sum(dim=-1, keepdim=True) == 0
    return torch.where(idle, F.one_hot(rows, count).to(weights.dtype), weights)


def _on_fixed_seed(function: Callable[..., Tensor], device: torch.device) -> Callable[..., Tensor]:
    """A map may take several calls, and all must see the same random numbers."""

    def call(*inputs: Tensor) -> Tensor:
        with seeded(device):
            return function(*inputs)

    return call


def _returned_rows(adapter: LayerAdapter, tokens: Tensor, rows: Tensor, by_query: bool) -> Tensor | None:
    if by_query:  # which spares the N x N matrix
        return _returned(adapter, tokens, queries=pick(tokens, rows))
    whole = _returned(adapter, tokens)
    return None if whole is None else pick(whole, rows)


def _returned(adapter: LayerAdapter, tokens: Tensor, queries: Tensor | None = None) -> Tensor | None:
    """(batch, queries, tokens): the first thing returned that could be attention weights, averaged over heads."""
    batch, count, _ = tokens.shape
    rows = count if queries is None else queries.shape[1]
    for extra in adapter.extras(tokens, queries):
        # The heads may have an axis of their own, or lie within the batch's.
        shaped_as_map = extra.ndim > 2 and extra.shape[-2:] == (rows, count) and len(extra) % batch == 0
        if shaped_as_map and extra.is_floating_point():
            weights = extra.reshape(batch, -1, rows, count).mean(dim=1)
            if weights.min() >= 0:
                return weights
    return None


def _returns_full_map(adapter: LayerAdapter, probe: Probe) -> bool:
    """Whether it returns a weight for every pair of tokens, in their order, and still does at a larger count."""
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
        larger = Probe(adapter, LARGER_COUNT, probe.device, probe.dtype)
        return _returned(adapter, larger.tokens()) is not None
    except Exception:  # it takes no such count
        return True


def _answers_by_query(adapter: LayerAdapter, probe: Probe) -> bool:
    """Whether every second query alone gives every second row of the whole map."""
    tokens = probe.tokens()
    with suppress(Exception):
        whole = _returned(adapter, tokens)
        part = _returned(adapter, tokens, queries=tokens[:, 1::2])
        return whole is not None and part is not None and gap(whole[:, 1::2], part) <= probe.rounding
    return False


def _implied(attend: Callable[..., Tensor], q: Tensor, k: Tensor, rows: Tensor) -> Tensor:
    """(batch, heads, rows, tokens): with columns of the identity as values, the output is columns of the map."""
    _, heads, count, size = q.shape
    position = torch.arange(count, device=q.device)
    index = rows[:, None, :, None].expand(-1, heads, -1, size)
    columns = []
    for start in range(0, count, size):  # the values hold only a head size of columns at a time
        identity = position[:, None] == torch.arange(start, start + size, device=q.device)
        values = identity.to(q.dtype).expand_as(q)
        columns.append(attend(q, k, values).gather(2, index))
    return torch.cat(columns, dim=-1)[..., :count]


def _is_linear_in_values(adapter: KernelAdapter, probe: Probe) -> bool:
    """Whether the implied weights, times the values, give the kernel's output."""
    attend = _on_fixed_seed(adapter.attend, probe.device)
    q, k, v = adapter.project(probe.tokens())
    rows = torch.arange(probe.count, device=probe.device)[None]
    return gap(attend(q, k, v), _implied(attend, q, k, rows) @ v) <= probe.rounding


def _influence(run: Callable[..., Tensor], tokens: Tensor, rows: Tensor) -> Tensor:
    """(batch, rows, tokens): how strongly each row's output depends on each token."""
    with torch.inference_mode(False), torch.enable_grad(), suppress(NotImplementedError):
        # Autograd refuses tensors that were made in inference mode, but takes copies of them.
        given = tokens.detach().clone().requires_grad_()
        lengths = _gradient_lengths(run(given), given, rows.clone())
        if lengths:
            return torch.stack(lengths, dim=1)
    return _nudged_influence(run, tokens, rows)


def _gradient_lengths(output: Tensor, tokens: Tensor, rows: Tensor) -> list[Tensor]:
    """For each row, the length of the gradient at each token of one fixed reading of its output. Empty if none."""
    if not output.requires_grad:
        return []
    # Windows don't depend on each other, so one backward pass serves a row in all of them.
    readings = (output @ direction(output)).gather(1, rows).sum(dim=0)
    lengths = []
    for reading in readings:
        (gradient,) = torch.autograd.grad(reading, tokens, retain_graph=True, allow_unused=True)
        if gradient is not None:
            lengths.append(torch.linalg.vector_norm(gradient, dim=-1))
    return lengths


def _nudged_influence(run: Callable[..., Tensor], tokens: Tensor, rows: Tensor) -> Tensor:
    """For a layer with no backward pass: how far the rows move when each token moves a little."""
    before = pick(run(tokens), rows)
    columns = []
    for column in range(tokens.shape[1]):
        nudged = tokens.clone()
        nudged[:, column] += NUDGE * direction(tokens)
        columns.append(torch.linalg.vector_norm(pick(run(nudged), rows) - before, dim=-1))
    return torch.stack(columns, dim=-1)
