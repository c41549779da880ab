"""Sliding windows as views of one standardised array."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

TOKENS_PER_BATCH = 4096


class Batch(NamedTuple):
    history: Tensor  # (batch, lookback, variates)
    ids: Tensor  # (variates,): each column's number in the model; 0 for a name that it never saw
    clock: Tensor | None  # (batch, lookback + horizon): local time in seconds since 1970
    planned: Tensor | None  # (batch, lookback + horizon, known covariates)
    future: Tensor  # (batch, horizon, variates): the truth; NaN where missing or not a target
    complete: bool = False  # the history is known to have no gaps


@dataclass(frozen=True)
class Windows:
    """A window is named by its origin, the row of its first forecast step."""

    series: Tensor  # (variates, rows + horizon): padded, so that a window may start at the end of the data
    ids: Tensor
    is_target: Tensor
    known: Tensor  # the positions of the known covariates, in the model's order
    clock: Tensor | None
    lookback: int
    horizon: int
    complete: bool  # no row has a gap; kept on the host, since looking would make it wait for a GPU

    @property
    def variates(self) -> int:
        return self.series.shape[0]

    def to(self, device: torch.device) -> "Windows":
        series = self.series.float() if device.type == "mps" else self.series
        return replace(
            self,
            series=series.to(device),
            ids=self.ids.to(device),
            is_target=self.is_target.to(device),
            known=self.known.to(device),
            clock=None if self.clock is None else self.clock.to(device),
        )

    def batch(self, origins: Tensor, variates: Tensor | None = None) -> Batch:
        """Copy out the windows at `origins`, for all variates or some."""
        span = self.lookback + self.horizon
        starts = origins.to(self.series.device) - self.lookback
        view = self.series.unfold(1, span, 1).transpose(0, 1)
        chosen = slice(None) if variates is None else variates
        cut = (view.index_select(0, starts) if variates is None else view[starts[:, None], variates]).mT
        return Batch(
            history=cut[:, : self.lookback],
            ids=self.ids[chosen],
            clock=None if self.clock is None else self.clock.unfold(0, span, 1)[starts],
            planned=view[starts[:, None], self.known].mT if len(self.known) else None,
            future=cut[:, self.lookback :].masked_fill(~self.is_target[chosen], torch.nan),
            complete=self.complete,
        )

    def batches(self, origins: range | Tensor, tokens: int = TOKENS_PER_BATCH) -> Iterator[Batch]:
        """Every window at `origins`, in order, about `tokens` variate windows at a time."""
        if isinstance(origins, range):
            origins = torch.tensor(origins)
        if self.series.is_cuda:
            tokens *= 16
        size = max(1, tokens // self.variates)
        for start in range(0, len(origins), size):
            yield self.batch(origins[start : start + size])

    def sample(self, origins: range, tokens: int) -> Tensor:
        """All of `origins`, or a fixed random subset that holds about `tokens` variate windows, oldest first."""
        order = torch.randperm(len(origins), generator=torch.Generator().manual_seed(0))
        return torch.tensor(origins)[order[: max(16, tokens // self.variates)].sort().values]
