"""Effects of covariates whose size drifts, as the wind's does to a price while more turbines are built."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from inverter.prior.outlook import Outlook

SOFTNESS = 1.5  # mean distances from the median, beyond which values are drawn in
FURTHEST = 6.0  # on the softened scale; the way back from it is exponential
MEMORY = 1000  # steps
LONGEST_LAG = 48  # steps, unless one season is longer
CONVICTION = 30.0  # a change of an effect's whole size must gain as much as so many steps' errors
PASSES = 3


class Drift(NamedTuple):
    """The covariates' effects as some windows show them, on a scale that is straight near the median and then bends.

    Spikes count for less there, and the same cause does more where the variate is already far out.
    """

    applies: Tensor  # (variates,); the others pass through unchanged
    centre: Tensor  # (batch, 1, variates)
    scale: Tensor
    rest: Tensor  # (batch, time, variates): the softened history without the effects
    ahead: Tensor  # (batch, horizon, variates): the effects on that scale

    def remove(self, history: Tensor) -> Tensor:
        return torch.where(self.applies, self.rest.to(history.dtype), history)

    def restore(self, rest: Outlook) -> Outlook:
        def in_units(softened: Tensor) -> Tensor:
            return self.centre + self.scale * (softened.float() + self.ahead).clamp(-FURTHEST, FURTHEST).sinh()

        low, median, high = map(in_units, (rest.median - rest.lower, rest.median, rest.median + rest.upper))
        # The bend moves the mean too. Three points, weighted as in Swanson's rule, tell by how much.
        width = (rest.lower + rest.upper) / 2
        mean = 0.4 * in_units(rest.mean) + 0.3 * (in_units(rest.mean - width) + in_units(rest.mean + width))
        restored = Outlook(mean, median, median - low, high - median)
        return Outlook(*(torch.where(self.applies, new, old) for new, old in zip(restored, rest, strict=True)))


def lag_of_changes(seasons: tuple[float, ...], horizon: int) -> int:
    """About a horizon, since slower changes are the prior's to follow, and whole seasons, which then cancel."""
    period = round(seasons[0]) if seasons else 1
    return period * math.ceil(min(horizon, LONGEST_LAG) / period)


def measure_drift(history: Tensor, effects: Tensor, zero: Tensor, applies: Tensor, lag: int) -> Drift:
    """Resize each covariate's effect to fit the window. One that the window says nothing about keeps its size.

    Args:
        history: (batch, time, variates), with the effects still in it.
        effects: (batch, variates, roles, time + horizon), as they were fitted to the whole table.
        zero: (variates,): where the data's zero lies if the effects are the logarithms of factors, and else NaN.
        applies: (variates,).
        lag: The steps over which changes are compared.
    """
    steps = history.shape[1]
    centre, distance = _median_and_distance(history)
    scale = SOFTNESS * distance + 1e-6
    softened = ((history - centre) / scale).float().asinh()
    effects = effects.float() * (torch.where(zero.isnan(), 1, centre - zero) / scale).float().mT[..., None]

    changes = (softened[:, lag:] - softened[:, :-lag]).mT[:, :, None]
    sizes = _fit_sizes(effects[..., lag:steps] - effects[..., : steps - lag], changes)
    effect = (sizes * effects).sum(dim=2).mT
    return Drift(applies, centre, scale, softened - effect[:, :steps], effect[:, steps:])


def _median_and_distance(history: Tensor) -> tuple[Tensor, Tensor]:
    """Nearly the median, as a reweighted mean, which needs no sorting. And the mean distance from it."""
    observed, values = (~history.isnan()).to(history.dtype), history.nan_to_num()
    count, weights = observed.sum(dim=1, keepdim=True).clamp(min=1), observed
    for _ in range(PASSES):
        centre = (weights * values).sum(dim=1, keepdim=True) / weights.sum(dim=1, keepdim=True).clamp(min=1e-12)
        distances = (values - centre).abs() * observed
        distance = distances.sum(dim=1, keepdim=True) / count
        weights = observed / (distances + 0.1 * distance + 1e-9)
    return centre, distance


def _fit_sizes(causes: Tensor, changes: Tensor) -> Tensor:
    """(..., roles, time) and (..., 1, time) -> (..., roles, 1). A ridge towards one, with spikes weighted down."""
    ages = torch.arange(changes.shape[-1], 0, -1, device=changes.device)
    recency = (-ages / MEMORY).exp().float() * ~changes.isnan()
    total = recency.sum(dim=-1, keepdim=True) + 1e-9
    missed = changes.nan_to_num() - causes.sum(dim=-2, keepdim=True)
    identity, residuals = torch.eye(causes.shape[-2], device=causes.device), missed.abs()
    for _ in range(PASSES):
        noise = (recency * residuals).sum(dim=-1, keepdim=True) / total + 1e-4
        weighted = causes * (recency * noise / residuals.maximum(noise))
        more = _solve(weighted @ causes.mT + CONVICTION * noise.square() * identity, weighted @ missed.mT)
        residuals = (missed - more.mT @ causes).abs()
    return 1 + more


def _solve(matrix: Tensor, vector: Tensor) -> Tensor:
    """Gauss-Jordan elimination of a small positive definite system, since ONNX has no solver."""
    size = matrix.shape[-1]
    identity = torch.eye(size, device=matrix.device)
    # Two covariates may be nearly the same, and rounding must leave each pivot above zero.
    system = torch.cat([matrix * (1 + 1e-4 * identity), vector], dim=-1)
    for row in range(size):
        pivot = system[..., row : row + 1, :] / system[..., row : row + 1, row : row + 1]
        system = torch.where(identity[:, row : row + 1] > 0, pivot, system - system[..., row : row + 1] * pivot)
    return system[..., size:]
