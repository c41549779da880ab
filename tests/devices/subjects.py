"""What the tests on the stand-in and on a real GPU share."""

import numpy as np
import torch
from torch import nn

from tests.adapt.layers import Plain
from tests.quick import waves


def multihead():
    return nn.MultiheadAttention(16, 2)


def sampling():
    return Plain(16, before=lambda x: x * torch.rand(x.shape[1:], device=x.device))


def busy_table():
    """With gaps, a weekly cycle and a known covariate, whose plan fills the last rows."""
    data = waves(900).assign(offer=np.random.default_rng(0).random(900))
    data["heat"] += 20 * (data.index.day_of_week >= 5) + 5 * data["offer"]
    data.iloc[100:110, 0] = data.iloc[-6:, :3] = np.nan
    return data
