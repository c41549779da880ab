"""Small layers with one habit each, and access to the real packages."""

import os
from importlib import import_module

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from bench.layer_zoo import ZOO
from tests.properties import DIM


def package(name):
    """CI installs every package, so a missing one is a failure there."""
    return import_module(name) if os.environ.get("CI") else pytest.importorskip(name)


def from_zoo(name):
    package(ZOO[name].package)
    return ZOO[name].make


class Plain(nn.Module):
    """One head of attention. `before` and `after` add a habit, from `above` tokens on."""

    def __init__(self, dim=DIM, before=None, after=None, above=0):
        super().__init__()
        self.qkv, self.out = nn.Linear(dim, 3 * dim), nn.Linear(dim, dim)
        self.before, self.after, self.above = before, after, above

    def forward(self, x):
        _, count, _ = x.shape
        if self.before is not None and count > self.above:
            x = self.before(x)
        y = self.out(F.scaled_dot_product_attention(*self.qkv(x).chunk(3, dim=-1), attn_mask=self.mask(count)))
        return self.after(y) if self.after is not None and count > self.above else y

    def mask(self, count):
        return None


class Masked(Plain):
    """`allows(query position, key position)`, from `above` tokens on."""

    def __init__(self, allows, above=0):
        super().__init__(above=above)
        self.allows = allows

    def mask(self, count):
        position = torch.arange(count)
        return self.allows(position[:, None], position) if count > self.above else None


class TokenBatchNorm(nn.BatchNorm1d):
    def forward(self, x):
        return super().forward(x.mT).mT


def with_positions(x):
    return x + torch.arange(x.shape[1] * x.shape[2]).view(x.shape[1:]).sin()


def zero_output(layer):
    nn.init.zeros_(layer.out.weight)
    nn.init.zeros_(layer.out.bias)
    return layer


class FourierModes(nn.Module):
    """Mixes the tokens through a few of their frequencies, which `draw()` picks when it is built."""

    def __init__(self, draw):
        super().__init__()
        self.values = nn.Linear(DIM, DIM)
        self.modes = draw()

    def forward(self, x):
        position = torch.arange(x.shape[1])
        angles = (position[:, None] - position)[..., None] * torch.as_tensor(self.modes, dtype=x.dtype)
        return angles.cos().mean(dim=-1) @ self.values(x)
