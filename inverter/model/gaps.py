"""Filling a gap with the mean of the observed values, each weighted by 1 / distance^3."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from inverter_variants.precision import without_autocast

BLOCK = 128
NODES = 16  # enough to give each distant weight to nine digits


def interpolate(series: Tensor, missing: Tensor) -> Tensor:
    """Replace the zeros that (..., time) `series` has at `missing`."""
    with without_autocast(series):
        sums, weights = _weighted_sums(series), _weighted_sums((~missing).to(series.dtype))
    return torch.where(missing, sums / torch.where(weights > 0, weights, 1), series)


def _weighted_sums(x: Tensor) -> Tensor:
    """For each step, the sum of all steps' values times their closeness to it."""
    length = x.shape[-1]
    if length <= 4 * BLOCK:
        steps = _steps(0, length, x)
        return x @ _closeness(steps, steps)
    # That matrix grows with the square of the length. So, as in the fast multipole method, only neighbouring blocks
    # meet step by step.
    blocks = F.pad(x, (0, -length % BLOCK)).unflatten(-1, (-1, BLOCK))
    return (_from_near_blocks(blocks) + _from_far_blocks(blocks)).flatten(-2)[..., :length]


def _from_near_blocks(blocks: Tensor) -> Tensor:
    padded = F.pad(blocks, (0, 0, 1, 1))
    around = torch.cat([padded[..., :-2, :], blocks, padded[..., 2:, :]], dim=-1)
    return around @ _closeness(_steps(-BLOCK, 2 * BLOCK, blocks), _steps(0, BLOCK, blocks))


def _from_far_blocks(blocks: Tensor) -> Tensor:
    """Between distant blocks the closeness is smooth, so a polynomial through a few Chebyshev nodes gives it."""
    angles = (torch.arange(NODES, device=blocks.device) + 0.5) * (math.pi / NODES)
    nodes = (1 + angles.cos().to(blocks.dtype)) * (BLOCK / 2) - 0.5
    spans = nodes[:, None] - nodes
    factors = (_steps(0, BLOCK, blocks)[:, None, None] - nodes) / torch.where(spans == 0, 1, spans)
    lagrange = torch.where(spans == 0, 1, factors).prod(dim=-1)  # (BLOCK, NODES)

    starts = (BLOCK * _steps(0, blocks.shape[-2], blocks))[:, None].expand(-1, NODES)
    places, starts = (starts + nodes).flatten(), starts.flatten()
    closeness = _closeness(places, places) * ((starts[:, None] - starts).abs() > BLOCK)
    at_nodes = (blocks @ lagrange).flatten(-2) @ closeness
    return at_nodes.unflatten(-1, (-1, NODES)) @ lagrange.T


def _closeness(sources: Tensor, targets: Tensor) -> Tensor:
    return (sources[:, None] - targets).abs().clamp(min=1).pow(-3)


def _steps(start: int, stop: int, like: Tensor) -> Tensor:
    return torch.arange(start, stop, device=like.device, dtype=like.dtype)
