"""The order guard: a layer sees the variates in an order that their content decides, never in the caller's."""

from dataclasses import dataclass

import torch
from torch import Tensor

from inverter_variants.precision import without_autocast

TIE_ROUNDINGS = 16


def direction(like: Tensor, phase: float = 0.0) -> Tensor:
    """A fixed vector as long as the last axis. No whole-number mix of its entries cancels, so rows don't collide."""
    steps = torch.arange(1, like.shape[-1] + 1, dtype=torch.float64)
    return (steps * steps + phase).sin().to(like.device, like.dtype)


def pick(x: Tensor, index: Tensor) -> Tensor:
    """(batch or 1, tokens, width) at (batch, rows) positions."""
    return x.expand(len(index), -1, -1).gather(1, index[..., None].expand(-1, -1, x.shape[-1]))


def _precise(x: Tensor) -> Tensor:
    return x.detach().to(torch.float32 if x.device.type == "mps" else torch.float64)


def _key(x: Tensor, phase: float = 0.0) -> Tensor:
    # Not a matrix product, whose rounding may depend on where a row stands.
    x = _precise(x)
    return (x * direction(x, phase)).sum(dim=-1)


@dataclass(frozen=True)
class Sorted:
    """A batch of windows, each with its variates in canonical order, and the way back."""

    series: Tensor
    missing: Tensor | None
    offset: Tensor | None
    places: Tensor  # (batch, variates): where each of the caller's variates went
    groups: Tensor | None  # (batch, variates): one number for variates that nothing tells apart; None without ties

    def restore(self, x: Tensor, share: bool = True) -> Tensor:
        """(batch, variates, width) back in the caller's order. With `share`, tied variates get their mean."""
        if share and self.groups is not None:
            precise = _precise(x)
            index = self.groups[..., None]
            totals = torch.zeros_like(precise).scatter_add(1, index.expand_as(x), precise)
            ones = torch.ones_like(precise[..., :1])
            sizes = torch.zeros_like(ones).scatter_add(1, index, ones).clamp(min=1)
            # Each keeps its own gradient, which is the true one for a layer that ignores order.
            x = pick(totals / sizes, self.groups).to(x.dtype) + (x - x.detach())
        return pick(x, self.places)

    def restore_map(self, weights: Tensor) -> Tensor:
        """(batch, rows, variates) with its columns back in the caller's order."""
        return self.restore(weights.mT).mT

    def rows(self, rows: slice) -> Tensor:
        """(batch, rows): the positions that answer for the caller's `rows`. The first of a tie answers for all."""
        places = self.places[:, rows]
        return places if self.groups is None else torch.searchsorted(self.groups, self.groups.gather(1, places))


def sort_variates(series: Tensor, missing: Tensor | None, offset: Tensor | None) -> Sorted:
    """Sort by `offset`, so that a variate with an identity keeps its place from window to window, then by content.

    This happens once, on the network's input. Deeper tokens carry rounding that depends on the order they came in.
    """
    content = _key(series) if missing is None else _key(series) + _key(missing, phase=0.5)
    order = content.argsort(dim=1)
    identity = None
    if offset is not None:
        identity, by_identity = _key(offset).expand_as(order).gather(1, order).sort(dim=1, stable=True)
        order = order.gather(1, by_identity)
        offset = pick(offset, order)
    series = pick(series, order)
    missing = None if missing is None else pick(missing, order)
    return Sorted(series, missing, offset, order.argsort(dim=1), _groups(series.detach(), missing, identity))


def _groups(series: Tensor, missing: Tensor | None, identity: Tensor | None) -> Tensor | None:
    # A shifted or scaled copy of a variate standardises to the same values, but for rounding.
    with without_autocast(series):
        tolerance = TIE_ROUNDINGS * torch.finfo(series.dtype).eps * torch.linalg.vector_norm(series, dim=-1)
        starts = torch.linalg.vector_norm(series - series.roll(1, dims=1), dim=-1) > tolerance
    if missing is not None:
        starts = starts | (missing != missing.roll(1, dims=1)).any(dim=-1)
    if identity is not None:
        starts = starts | (identity != identity.roll(1, dims=1))
    if not torch.compiler.is_compiling() and starts.all():
        return None
    return starts.cumsum(dim=1) - starts[:, :1].long()
