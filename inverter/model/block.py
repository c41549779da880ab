"""One encoder block: attention along time if there are patches, attention across variates, then the FFN."""

from typing import Any

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from inverter.adapt import Blueprint, BuiltIn
from inverter_variants import ATTENTIONS


class Residual(nn.Module):
    """LN(x + dropout(layer(x))), the paper's post-norm arrangement."""

    def __init__(self, layer: nn.Module, dim: int, dropout: float) -> None:
        super().__init__()
        self.layer = layer
        self.dropout = nn.Dropout(dropout)
        self.norm = nn.LayerNorm(dim)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(x + self.dropout(self.layer(x)))


def feedforward(dim: int, ff_dim: int, dropout: float) -> Residual:
    layer = nn.Sequential(nn.Linear(dim, ff_dim), nn.GELU(), nn.Dropout(dropout), nn.Linear(ff_dim, dim))
    return Residual(layer, dim, dropout)


class Block(nn.Module):
    """Maps (batch, patches, variates, dim) to the same shape."""

    def __init__(self, blueprint: Blueprint, ff_dim: int, dropout: float, patched: bool) -> None:
        super().__init__()
        dim = blueprint.dim
        self.along_time = None
        if patched:
            heads = blueprint.heads if dim % blueprint.heads == 0 else 1
            self.along_time = Residual(BuiltIn(ATTENTIONS["full"], dim, heads), dim, dropout)
        mixer = blueprint.build()
        self.across_variates = mixer if mixer is None or blueprint.has_residual else Residual(mixer, dim, dropout)
        self.feedforward = None if blueprint.has_feedforward else feedforward(dim, ff_dim, dropout)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.mix_variates(self.mix_time(tokens))

    def mix_time(self, tokens: Tensor) -> Tensor:
        if self.along_time is None:
            return tokens
        mixed = self.along_time(rearrange(tokens, "batch patch variate dim -> (batch variate) patch dim"))
        return mixed.unflatten(0, (tokens.shape[0], -1)).transpose(1, 2)

    def mix_variates(self, tokens: Tensor) -> Tensor:
        mixed = tokens.flatten(0, 1)
        if self.across_variates is not None:
            mixed = self.across_variates(mixed)
        if self.feedforward is not None:
            mixed = self.feedforward(mixed)
        return mixed.reshape(tokens.shape)

    def weights(self, tokens: Tensor, rows: slice | Tensor) -> Tensor:
        """(batch, rows, variates) for the input of `mix_variates`, averaged over patches. Each row sums to one.

        Under the order guard, `rows` is (batch, rows) positions.
        """
        batch, patches, variates, _ = tokens.shape
        mixer = self.across_variates
        if mixer is None:
            own = F.one_hot(torch.arange(variates, device=tokens.device)[rows], variates)
            return own.to(tokens.dtype).expand(batch, -1, -1)
        if isinstance(rows, Tensor):
            rows = rows.repeat_interleave(patches, dim=0)
        layer: Any = mixer.layer if isinstance(mixer, Residual) else mixer
        weights = layer.weights(tokens.flatten(0, 1), rows)
        weights = weights.unflatten(0, (batch, patches)).mean(dim=1)
        return weights / weights.sum(dim=-1, keepdim=True)
