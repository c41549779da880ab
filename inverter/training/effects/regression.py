"""Regressing targets on features once the level and the season are filtered out of both, with spikes weighted down."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from inverter.forecast.effects import CLOSED, LOG_FACTORS
from inverter.training.effects.pooling import Products, by_block
from inverter.training.effects.smoothing import Smoother, amounts_above, log_offset, noise_level

PASSES = 4
SPIKE = 3.0  # noise levels, beyond which a residual's pull stops growing
LEAST_NOISE = 1e-4


class Fit(NamedTuple):
    """The last pass of a regression."""

    weights: Tensor  # (variates, features, 1)
    bias: Tensor  # (variates, 1, 1)
    products: Products
    trust: Tensor  # (variates, 1, time): 0 at a gap, and below 1 at a spike
    inflation: Tensor  # (features,): how many times more a feature gains by chance than among independent cells


@dataclass(frozen=True, eq=False)
class Regression:
    """Some variates' standardised values, (variates, 1, time). With their `zero`, effects are proportional."""

    series: Tensor
    smoother: Smoother
    zero: Tensor | None = None

    def fit(self, features: Tensor, spreads: Tensor, exact: bool = True) -> Fit:
        """For (variates, features, time). Unless `exact`, no pass builds on the effects of the one before it.

        That leaves proportional effects a little small, but keeps a feature from confirming its own chance effect.
        """
        observed = ~self.series.isnan()
        trust, effect = observed.double(), torch.zeros_like(self.series)
        noise = None
        for _ in range(PASSES):
            both = torch.cat([self._response(effect).nan_to_num(), features], dim=1)
            y, x = (both - self.smoother(both, trust)).split([1, features.shape[1]], dim=1)
            precision = trust / (self._noise(y) if noise is None else noise) ** 2
            products = Products.of(x, y, precision)
            weights = products.solve(spreads)
            residuals = y - weights.mT @ x
            noise = self._noise(residuals)
            trust = observed * (SPIKE * noise / residuals.abs()).clamp(max=1)
            bias = -self._usual(weights.mT @ features)
            if exact:
                effect = weights.mT @ features + bias
        return Fit(weights, bias, products, trust, _inflation(x, residuals, precision))

    def forecast_errors(self, effect: Tensor) -> Tensor:
        """(variates, 1, time): of rough forecasts with this effect taken out and put back. NaN at a gap."""
        observed = ~self.series.isnan()
        if self.zero is None:
            rest = self.series - effect
            return rest - self.smoother.forecast(rest.nan_to_num(), observed.double())
        amounts, factor = amounts_above(self.series, self.zero), effect.clamp(*LOG_FACTORS).exp()
        rest = amounts / factor.clamp(min=CLOSED)
        return amounts - factor * self.smoother.forecast(rest.nan_to_num(), (observed & (factor >= CLOSED)).double())

    def _response(self, effect: Tensor) -> Tensor:
        """The offset shrinks and grows with the factor, so that in the end it hides none of the effect."""
        if self.zero is None:
            return self.series
        amounts = amounts_above(self.series, self.zero)
        return (amounts + log_offset(amounts) * effect.clamp(*LOG_FACTORS).exp()).log()

    def _usual(self, effect: Tensor) -> Tensor:
        """The median effect while the series is open, or over all rows if it never is."""
        is_open = self._is_open()
        is_open = is_open | ~is_open.any(dim=-1, keepdim=True)
        usual = effect.masked_fill(~is_open, torch.nan).nanmedian(dim=-1, keepdim=True).values
        if self.zero is None:
            return usual
        # A series that has hardly begun is usually closed. Measured from that, its opening would be a huge factor.
        typical = usual.nanmedian()
        return torch.where(usual < typical + math.log(CLOSED), typical, usual)

    def _is_open(self) -> Tensor:
        """Above the least value. A sparse series mostly rests there, which would make each sale a spike."""
        least = self.series.nan_to_num(torch.inf).amin(dim=-1, keepdim=True)
        return self.series > least

    def _noise(self, residuals: Tensor) -> Tensor:
        """A series that the filter happens to fit exactly must not outweigh the others."""
        noise = noise_level(residuals, self._is_open())
        typical = noise.nanmedian().nan_to_num(1.0)
        return noise.nan_to_num(float(typical)).clamp(min=max(0.2 * float(typical), LEAST_NOISE))


def _inflation(x: Tensor, residuals: Tensor, precision: Tensor) -> Tensor:
    """Neighbouring rows and variates err together. Sums over blocks of rows and over all variates show by how much."""
    chance = by_block((x * residuals * precision).sum(dim=0)).sum(dim=-1).square().sum(dim=-1)
    variance = (residuals.square() * precision).sum() / (precision > 0).sum().clamp(min=1)
    independent = (x.square() * precision).sum(dim=(0, 2)) * variance
    return (chance / independent).nan_to_num(1.0, 1.0).clamp(min=1)
