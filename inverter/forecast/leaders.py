"""Variates that repeat another one some steps later. What the leader has shown is carried over, not forecast."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from inverter.data.schema import UNSEEN
from inverter.model.standardise import fill_gaps
from inverter.prior.outlook import Outlook

MOST_GAPS = 0.1  # of the follower's values that its leader may lack


class Link(NamedTuple):
    """The follower is `weight` times the leader `lag` steps earlier, plus a rest. Both are ids of the schema."""

    follower: int
    leader: int
    lag: int
    weight: float


class Led(NamedTuple):
    """The links in some windows."""

    filled: Tensor  # (batch, time, variates): their history without gaps
    places: Tensor  # (variates,): where each one's leader is
    lags: Tensor  # (variates,)
    weights: Tensor  # (batch, 1, variates): zero without a leader, or with one that has too little data

    def remove(self, history: Tensor) -> Tensor:
        is_early = torch.arange(history.shape[1], device=history.device)[:, None] < self.lags
        return (history - self._carried(self.filled)).masked_fill(is_early & (self.weights != 0), torch.nan)

    def restore(self, rest: Outlook) -> Outlook:
        """Beyond its lag, a follower takes the leader's forecast, and the doubt about that too."""
        horizon, certain = rest.mean.shape[1], torch.zeros_like(self.filled)

        def carried(past: Tensor, ahead: Tensor) -> Tensor:
            return self._carried(torch.cat([past, ahead.nan_to_num()], dim=1))[:, -horizon:]

        mean, median = (part + carried(self.filled, part) for part in (rest.mean, rest.median))
        doubt = carried(certain, (rest.lower + rest.upper) / 2).square()
        return Outlook(mean, median, (rest.lower.square() + doubt).sqrt(), (rest.upper.square() + doubt).sqrt())

    def _carried(self, series: Tensor) -> Tensor:
        rows = (torch.arange(series.shape[1], device=series.device)[:, None] - self.lags).clamp(min=0)
        return self.weights * series[:, rows, self.places]


class Leaders(nn.Module):
    """The links by the follower's id. No leader follows another."""

    leaders: Tensor
    lags: Tensor
    weights: Tensor

    def __init__(self, links: tuple[Link, ...], ids: int) -> None:
        super().__init__()
        self.links = links
        leaders, lags, weights = torch.full((ids,), UNSEEN), torch.zeros(ids, dtype=torch.int64), torch.zeros(ids)
        for link in links:
            leaders[link.follower], lags[link.follower], weights[link.follower] = link.leader, link.lag, link.weight
        for name, table in {"leaders": leaders, "lags": lags, "weights": weights}.items():
            self.register_buffer(name, table, persistent=False)

    def forward(self, history: Tensor, ids: Tensor) -> Led:
        leaders = self.leaders[ids]
        places = (leaders[:, None] == ids).int().argmax(dim=1)
        is_gap = history.isnan()
        lacking = (is_gap.index_select(2, places) & ~is_gap).sum(dim=1, keepdim=True)
        is_usable = (lacking <= MOST_GAPS * (~is_gap).sum(dim=1, keepdim=True)) & ~is_gap[:, -1:].index_select(
            2, places
        )
        weights = self.weights[ids] * (is_usable & (ids[places] == leaders))
        return Led(fill_gaps(history).mT, places, self.lags[ids], weights)
