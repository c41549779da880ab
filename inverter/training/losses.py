"""What training lowers. Each loss is summed over the (batch, horizon, variates) cells that are scored."""

import torch
from torch import Tensor

from inverter.data.windows import Batch
from inverter.prior.outlook import Outlook
from inverter.training.settings import Loss

CALMEST = 0.3  # of the usual doubt, added to each window's so that a flat one can't outweigh the rest


def total_loss(error: Tensor, kind: Loss) -> Tensor:
    """`error` is zero wherever nothing is scored."""
    if kind == "mse":
        return error.square().sum()
    if kind == "mae":
        return error.abs().sum()
    # Errors at neighbouring steps are correlated, and those at different frequencies much less (FreDF, 2402.02399).
    spectrum = torch.fft.rfft(error.mT, norm="ortho")
    magnitude = (spectrum.real.square() + spectrum.imag.square() + 1e-12).sqrt()
    return (error.abs().sum() + error.square().sum() + magnitude.sum() * error.shape[1] / magnitude.shape[-1]) / 3


def own_loss(error: Tensor, kind: Loss, batch: Batch) -> Tensor:
    """Of a forecast that goes into the mean. Where most values are zero, an absolute error would pull it to zero."""
    assert batch.floor is not None
    at_floor, above = (
        each.sum(dim=1, keepdim=True) for each in (batch.history <= batch.floor, batch.history > batch.floor)
    )
    is_sparse = at_floor > above
    return total_loss(error * ~is_sparse, kind) + total_loss(error * is_sparse, "mse") * 2 / 3


def _doubt(prior: Outlook) -> Tensor:
    """(batch, 1, variates): the mean width of the prior's band, and zero where it made no forecast."""
    return (prior.lower + prior.upper).mean(dim=1, keepdim=True).nan_to_num()


def usual_doubt(prior: Outlook) -> Tensor:
    doubt = _doubt(prior)
    return doubt.sum() / (doubt > 0).sum().clamp(min=1) + 1e-12


def calm_weights(prior: Outlook, usual: Tensor) -> Tensor:
    """One for a window of the usual doubt, and less for a stormy one: a few storms would be learned by heart."""
    return (1 + CALMEST) / (_doubt(prior) / usual + CALMEST)


def outlook_loss(outlook: Outlook, target: Tensor, floor: Tensor, scored: Tensor, weights: Tensor) -> Tensor:
    """Of the corrected prior: the pinball loss of three quantiles, and the squared error, which keeps a mean a mean."""
    median = outlook.median
    total = (weights * torch.where(scored, outlook.mean - target, 0)).square().sum() / 3
    for level, quantile in ((0.1, median - outlook.lower), (0.5, median), (0.9, median + outlook.upper)):
        miss = weights * torch.where(scored, target - quantile.maximum(floor), 0)
        total = total + (miss.abs() / 2 + (level - 0.5) * miss).sum()
    return total
