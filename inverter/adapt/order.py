"""The order guard: a layer sees the variates in an order that their content decides, never in the caller's."""

from dataclasses import dataclass

import torch
from torch import Tensor

from inverter_variants.precision import without_autocast

SKETCH_SIZE = 4
TIE_ROUNDINGS = 16


def direction(like: Tensor) -> Tensor:
    """A fixed vector with no pattern, as long as the last axis."""
    return _directions(like, 1)[0]


def _directions(like: Tensor, count: int, first: int = 1) -> Tensor:
    """(count, last axis): the fixed vectors of that kind, from number `first` on."""
    # Made on the device, since a copy from the host would wait for it. Only MPS lacks the float64 for that.
    device = "cpu" if like.device.type == "mps" else like.device
    steps = torch.arange(1, like.shape[-1] + 1, dtype=torch.float64, device=device)
    # Sines of distinct whole numbers: no whole-number mix of them cancels, so different rows don't collide.
    multiples = torch.arange(first, first + count, device=device)[:, None]
    sines = (multiples * steps * steps).sin()
    return sines.to(like.dtype).to(like.device)


def pick(x: Tensor, index: Tensor) -> Tensor:
    """(batch or 1, tokens, width) at (batch, rows) positions. Whole rows are copied, which is faster than gather."""
    starts = torch.arange(x.shape[0], device=x.device)[:, None] * x.shape[1]
    picked = x.flatten(0, 1).index_select(0, (index + starts).flatten())
    return picked.view(*index.shape, x.shape[2])


def _precise(x: Tensor) -> Tensor:
    return x.detach().to(torch.float32 if x.device.type == "mps" else torch.float64)


def _sketch(x: Tensor, first: int) -> Tensor:
    """(SKETCH_SIZE, batch, variates): a few numbers that stand for each row."""
    x = _precise(x)
    with without_autocast(x):
        sketch = _directions(x, SKETCH_SIZE, first) @ x.flatten(0, 1).T
    return sketch.view(-1, *x.shape[:2])


@dataclass(frozen=True)
class Sorted:
    """A batch of windows, each with its variates in canonical order, and the way back."""

    series: Tensor
    missing: Tensor | None
    offset: Tensor | None
    places: Tensor  # (batch, variates): where each of the caller's variates went
    groups: Tensor | None  # (batch, variates): one number for variates that nothing tells apart; None if known untied

    def restore(self, x: Tensor, share: bool = True) -> Tensor:
        """(batch, variates, width) back in the caller's order. With `share`, tied variates get their mean."""
        if share and self.groups is not None:
            # Each keeps its own gradient, which is the true one for a layer that ignores order.
            x = _group_means(x, self.groups) + (x - x.detach())
        return pick(x, self.places)

    def restore_map(self, weights: Tensor) -> Tensor:
        """(batch, rows, variates) with its columns back in the caller's order."""
        return self.restore(weights.mT).mT

    def rows(self, rows: slice) -> Tensor:
        """(batch, rows): the positions that answer for the caller's `rows`. The first of a tie answers for all."""
        places = self.places[:, rows]
        if self.groups is None:
            return places
        # Group numbers only rise, so a search finds each group's first member.
        return torch.searchsorted(self.groups, self.groups.gather(1, places))


def sort_variates(series: Tensor, missing: Tensor | None, offset: Tensor | None) -> Sorted:
    """Sort by `offset`, so that a variate with an identity keeps its place from window to window, then by content.

    This happens once, on the network's input. Deeper tokens carry rounding that depends on the order they came in.
    """
    sketch = _sketch(series, first=1)
    if missing is not None:
        sketch = sketch + _sketch(missing, first=1 + SKETCH_SIZE)
    order = sketch[0].argsort(dim=1)
    identity = None
    if offset is not None:
        ranks = _ranks(offset).expand_as(order)
        # One whole-number key in place of a stable sort, which ONNX lacks.
        order = (ranks * order.shape[1] + _inverse(order)).argsort(dim=1)
        identity = ranks.gather(1, order)
        offset = pick(offset, order)
    sorted_sketch = sketch.gather(2, order.expand_as(sketch))
    tolerance = TIE_ROUNDINGS * torch.finfo(series.dtype).eps
    groups = _groups(sorted_sketch, identity, tolerance)
    if missing is not None:
        missing = pick(missing, order)
    return Sorted(pick(series, order), missing, offset, places=_inverse(order), groups=groups)


def _inverse(order: Tensor) -> Tensor:
    """The (batch, variates) permutations that undo `order`."""
    positions = torch.arange(order.shape[1], device=order.device).expand_as(order)
    return torch.zeros_like(order).scatter(1, order, positions)


def _previous(x: Tensor) -> Tensor:
    """Each entry's neighbour to the left. The first is its own."""
    return torch.cat([x[..., :1], x[..., :-1]], dim=-1)


def _ranks(offset: Tensor) -> Tensor:
    """Equal offsets get equal ranks. So this is no matrix product, which may round a row by where it stands."""
    offset = _precise(offset)
    keys = (offset * direction(offset)).sum(dim=-1)
    sorted_keys, order = keys.sort(dim=1)
    sorted_ranks = (sorted_keys != _previous(sorted_keys)).cumsum(dim=1)
    return sorted_ranks.gather(1, _inverse(order))


def _groups(sketch: Tensor, identity: Tensor | None, tolerance: float) -> Tensor | None:
    """A number for each sorted variate, which rises wherever one differs from the one before. None if all do."""
    # A shifted or scaled copy of a variate standardises to the same values, but for rounding.
    difference = (sketch - _previous(sketch)).square()
    allowed = (tolerance * sketch).square()
    starts = (difference - allowed).sum(dim=0) > 0
    if identity is not None:
        starts = starts | (identity != _previous(identity))
    # Looking for ties would stall a GPU and split a compiled graph.
    if starts.device.type == "cpu" and not torch.compiler.is_compiling() and starts[:, 1:].all():
        return None
    return starts.cumsum(dim=1)


def _group_means(x: Tensor, groups: Tensor) -> Tensor:
    """(batch, variates, width), with each variate replaced by the mean of its group. It carries no gradient."""
    precise = _precise(x)
    index = groups[..., None]
    totals = torch.zeros_like(precise).scatter_add(1, index.expand_as(x), precise)
    ones = torch.ones_like(precise[..., :1])
    sizes = torch.zeros_like(ones).scatter_add(1, index, ones).clamp(min=1)
    return pick(totals / sizes, groups).to(x.dtype)
