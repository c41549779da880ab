"""Training losses that pass over missing values."""

import torch
from torch import Tensor

from inverter.data.windows import Batch
from inverter.forecast.settings import Loss


def scored_cells(batch: Batch) -> Tensor:
    """Where the truth is known and the variate's lookback isn't empty. Any NaN forecast there counts as a failure."""
    return ~(batch.future.isnan() | batch.history.isnan().all(dim=1, keepdim=True))


def errors(forecast: Tensor, batch: Batch, scored: Tensor) -> Tensor:
    return torch.where(scored, forecast - batch.future, 0)


def total_loss(error: Tensor, kind: Loss) -> Tensor:
    """Summed over a (batch, horizon, variates) error that is zero wherever nothing is scored."""
    if kind == "mse":
        return error.square().sum()
    if kind == "mae":
        return error.abs().sum()
    # Errors at neighbouring steps are correlated, and those at different frequencies much less (FreDF, 2402.02399).
    spectrum = torch.fft.rfft(error.mT, norm="ortho")
    magnitude = (spectrum.real.square() + spectrum.imag.square() + 1e-12).sqrt()
    return (error.abs().sum() + error.square().sum() + magnitude.sum() * error.shape[1] / magnitude.shape[-1]) / 3
