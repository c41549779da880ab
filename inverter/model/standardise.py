"""Standardising each variate's window, with its gaps filled, and undoing that on the forecast."""

from typing import NamedTuple

import torch
from torch import Tensor

from inverter.model.gaps import interpolate
from inverter_variants.precision import widen


class Standardised(NamedTuple):
    """`series` and `missing` are (batch, variates, time); `mean` and `scale` are (batch, variates, 1).

    Build a new one in place of `_replace`, whose result torch.compile 2.11 loses at a graph break.
    """

    series: Tensor
    missing: Tensor | None  # None when the window is known to be complete
    mean: Tensor
    scale: Tensor
    extra: "Standardised | None" = None  # series that become tokens too, but are no variates

    def restore(self, forecast: Tensor) -> Tensor:
        """(batch, variates, horizon), standardised -> (batch, horizon, variates) in the input's units."""
        forecast = torch.addcmul(self.mean, forecast.to(self.mean.dtype), self.scale)
        if self.missing is not None:
            forecast = forecast.masked_fill(self.missing.all(dim=-1, keepdim=True), torch.nan)
        return forecast.mT


def standardise(history: Tensor, normalize: bool = True, complete: bool = False) -> Standardised:
    """Take (batch, time, variates). The arithmetic keeps the input's precision, so float64 survives any offset.

    `complete` promises that there are no gaps, which spares a GPU the filling.
    """
    series = widen(history).mT.contiguous()
    missing = None
    if not complete and _may_have_gaps(series):
        missing = ~series.isfinite()
        anchor = series.detach().masked_fill(missing, -torch.inf).amax(dim=-1, keepdim=True)
        anchor = anchor.masked_fill(missing.all(dim=-1, keepdim=True), 0)
        series = interpolate((series - anchor).masked_fill(missing, 0), missing)
    else:
        anchor = series.detach().amax(dim=-1, keepdim=True)
        series = series - anchor
    if not normalize:
        return Standardised(series + anchor, missing, torch.zeros_like(anchor), torch.ones_like(anchor))

    # Measured from one of its own values, a constant series is exactly zero. So the scale needs no epsilon, which
    # would tie the forecast to the data's units.
    offset = series.mean(dim=-1, keepdim=True)
    series = series - offset
    scale = torch.linalg.vector_norm(series, dim=-1, keepdim=True) * series.shape[-1] ** -0.5
    return Standardised(series / torch.where(scale > 0, scale, 1), missing, anchor + offset, scale)


def fill_gaps(history: Tensor, complete: bool = False) -> Tensor:
    """(batch, time, variates) -> (batch, variates, time), filled as the model fills it. An empty series gives zeros."""
    return standardise(history, normalize=False, complete=complete).series


def steps_since_observed(history: Tensor) -> Tensor:
    """(batch, time, variates) -> (batch, 1, variates): 0 where the last step has a value."""
    return history.isnan().flip(1).to(torch.uint8).argmin(dim=1, keepdim=True)


def _may_have_gaps(series: Tensor) -> bool:
    # Looking would stall a GPU and split a compiled graph.
    if series.device.type != "cpu" or torch.compiler.is_compiling():
        return True
    return not bool(series.detach().sum().isfinite())
