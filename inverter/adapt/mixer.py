"""The one interface that every attention is brought to."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn


class Mixer(nn.Module):
    """Lets tokens draw on each other: (batch, tokens, dim) -> (batch, tokens, dim)."""

    def weights(self, tokens: Tensor, rows: slice) -> Tensor:
        """(batch, rows, tokens): how much each token in `rows` draws on every token, averaged over heads."""
        raise NotImplementedError


@dataclass(frozen=True)
class Blueprint:
    """What the network must know about an attention, and how to make one for each block."""

    name: str
    dim: int
    heads: int
    build: Callable[[], Mixer | None]
    built_in: bool = True
    has_residual: bool = False
    has_feedforward: bool = False
    map_kind: str = "exact"
    device: torch.device | None = None
    dtype: torch.dtype | None = None
