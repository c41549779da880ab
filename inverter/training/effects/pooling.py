"""One regression for each variate, with each one's weights shrunk towards those that they all share."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

FOLDS = 8
BLOCKS = 5 * FOLDS  # stretches of rows, dealt out to the folds in turn, so that every fold spans the data


def by_block(values: Tensor) -> Tensor:
    """(..., time) -> (..., blocks, rows), padded with zeros."""
    return F.pad(values, (0, -values.shape[-1] % BLOCKS)).unflatten(-1, (BLOCKS, -1))


class Products(NamedTuple):
    """Weighted sums of products of the features x and the target y, for each fold and variate."""

    xx: Tensor  # (folds, variates, features, features)
    xy: Tensor  # (folds, variates, features, 1)
    yy: Tensor  # (folds, variates)

    @classmethod
    def of(cls, x: Tensor, y: Tensor, precision: Tensor) -> "Products":
        """x is (variates, features, time). y and its precision are (variates, 1, time)."""
        both = torch.cat([y, x], dim=1) * precision.sqrt()
        blocks = by_block(both)
        parts = (blocks[..., fold::FOLDS, :].flatten(-2) for fold in range(FOLDS))
        products = torch.stack([part @ part.mT for part in parts])
        return cls(products[..., 1:, 1:], products[..., 1:, :1], products[..., 0, 0])

    def take(self, features: list[int]) -> "Products":
        return Products(self.xx[..., features, :][..., features], self.xy[..., features, :], self.yy)

    def solve(self, spreads: Tensor) -> Tensor:
        """(variates, features, 1). `spreads` says for each feature how far the variates' weights lie apart."""
        return _solve(self.xx.sum(dim=0), self.xy.sum(dim=0), spreads)

    def held_out_errors(self, spreads: Tensor) -> Tensor:
        """(folds,): each fold's squared error under the weights that the others give."""
        weights = _solve(self.xx.sum(dim=0) - self.xx, self.xy.sum(dim=0) - self.xy, spreads)
        return self.yy.sum(dim=1) + (weights * (self.xx @ weights - 2 * self.xy)).sum(dim=(1, 2, 3))


def _solve(xx: Tensor, xy: Tensor, spreads: Tensor) -> Tensor:
    """The posterior means, where shared weights are standard normal and each variate's are normal around them."""
    identity, scales = torch.eye(len(spreads), dtype=xx.dtype), torch.outer(spreads, spreads)
    own = torch.linalg.inv(xx * scales + identity) * scales  # the covariance of a variate's departure
    precision = (xx - xx @ own @ xx).sum(dim=-3, keepdim=True) + identity
    shared = torch.linalg.solve(precision, (xy - xx @ own @ xy).sum(dim=-3, keepdim=True))
    return shared + own @ (xy - xx @ shared)
