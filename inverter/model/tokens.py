"""From a standardised window to tokens: one a variate, or one a patch."""

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from inverter.model.standardise import Standardised


class Tokens(nn.Module):
    """Gives (batch, patches, variates, dim). Without patching, the whole lookback is the one patch."""

    def __init__(self, lookback: int, patch: int | None, dim: int) -> None:
        super().__init__()
        self.length = patch or lookback
        self.patches = -(-lookback // self.length)
        self.padding = self.patches * self.length - lookback
        self.values = nn.Linear(self.length, dim)
        # Zero at first, so that a model which never saw a gap treats filled values as real ones.
        self.gaps = nn.Parameter(torch.zeros(dim, self.length))
        self.position = nn.Parameter(0.02 * torch.randn(self.patches, 1, dim)) if self.patches > 1 else None

    def forward(self, window: Standardised) -> Tensor:
        tokens = self.values(self._cut(window.series))
        if window.missing is not None:
            tokens = tokens + F.linear(self._cut(window.missing), self.gaps)
        return tokens if self.position is None else tokens + self.position

    def _cut(self, series: Tensor) -> Tensor:
        series = series.to(self.gaps.dtype)
        if self.patches == 1:
            return series[:, None]
        series = F.pad(series, (self.padding, 0))  # at the old end, so that the newest patch is whole
        return rearrange(series, "batch variate (patch time) -> batch patch variate time", time=self.length)
