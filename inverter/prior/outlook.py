"""A forecast's distribution: a mean, a median, and a width on each side of it."""

import math
from typing import NamedTuple

import torch
from torch import Tensor


class Outlook(NamedTuple):
    """The distribution at each step. The median and the quantiles may lie below a floor, and then mean the floor."""

    mean: Tensor
    median: Tensor
    lower: Tensor  # from the median down to the 10% quantile
    upper: Tensor  # and up to the 90% quantile

    def packed(self) -> Tensor:
        """From (batch, horizon, variates) parts to (batch, variates, numbers), to be kept and indexed as one."""
        return torch.cat([part.mT.float() for part in self], dim=-1)

    @classmethod
    def unpack(cls, packed: Tensor) -> "Outlook":
        return cls(*packed.mT.chunk(4, dim=1))


def logistic_shape(levels: Tensor) -> Tensor:
    """How many widths each quantile lies from the median. Errors have heavier tails than a normal curve."""
    return levels.logit() / math.log(9)


def logistic_level(widths: Tensor) -> Tensor:
    """The inverse of `logistic_shape`."""
    return (widths * math.log(9)).sigmoid()


def quantiles(outlook: Outlook, levels: Tensor) -> Tensor:
    """(..., levels), rising with the level."""
    shape = logistic_shape(levels)
    widths = torch.where(shape < 0, outlook.lower[..., None], outlook.upper[..., None])
    return outlook.median[..., None] + shape * widths
