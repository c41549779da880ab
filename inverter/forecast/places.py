"""Keeping each column in its place, for a third-party layer that tells its tokens apart by position."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from inverter.adapt.copies import scrambled
from inverter.adapt.guards import guarded_layers
from inverter.adapt.probe import Probe, probing
from inverter.data.schema import UNSEEN
from inverter.data.windows import Batch
from inverter.model import InvertedModel

SHUFFLES = 3  # of a few tokens, one shuffle may only mirror them, which a local layer doesn't notice


def require_tokens(model: InvertedModel, count: int) -> None:
    """Refuse a token count that the layer can't take. Each block remembers a count that it has examined."""
    tokens = model.head.weight.new_empty(0, count, model.architecture.dim)
    for layer in guarded_layers(model):
        layer.guards(tokens)


def uses_order(model: InvertedModel, count: int) -> bool:
    """Whether shuffling `count` tokens does more to the layer's output than to shuffle it."""
    weight = model.head.weight
    with probing(weight.device):
        for layer in guarded_layers(model):
            probe = Probe(scrambled(layer.bare), count, weight.device, weight.dtype)
            if any(probe.order_error() > probe.rounding for _ in range(SHUFFLES)):
                return True
    return False


class Placed(NamedTuple):
    """A batch with its variates in the schema's order, and the way back."""

    batch: Batch
    identity_ids: Tensor
    places: Tensor  # where each of the caller's variates went


def put_in_places(batch: Batch, identity_ids: Tensor | None, hold: bool) -> Placed:
    """Unseen columns come last. With `hold`, an empty variate keeps the place of each absent one."""
    history, ids, complete = batch.history, batch.ids, batch.complete
    if hold and batch.absent is not None:
        history = F.pad(history, (0, len(batch.absent)), value=torch.nan)
        ids, complete = torch.cat([ids, batch.absent]), False
        if identity_ids is not None:  # in training, which must leave an absent column's identity alone
            identity_ids = F.pad(identity_ids, (0, len(batch.absent)), value=UNSEEN)

    # One whole-number key in place of a stable sort, which ONNX lacks.
    position = torch.arange(ids.shape[0], device=ids.device)
    rank = torch.where(ids == UNSEEN, ids.max() + 1, ids)
    order = (rank * ids.shape[0] + position).argsort()
    history = history.mT.index_select(1, order).mT
    placed = Batch(history, ids[order], batch.clock, batch.covariates, batch.target, complete)
    identity_ids = ids if identity_ids is None else identity_ids
    return Placed(placed, identity_ids[order], places=order.argsort()[: batch.ids.shape[0]])


def own_rows(maps: Tensor, first_row: int, places: Tensor) -> Tensor:
    """A (..., rows, tokens) piece of a map, without the empty variates. What is left of each row sums to one."""
    rows = places - first_row
    rows = rows[(rows >= 0) & (rows < maps.shape[-2])]
    return F.normalize(maps[..., rows, :][..., places], p=1, dim=-1)
