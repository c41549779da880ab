"""The head through which the inverted model corrects the prior."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from inverter.forecast.blend import FIRST_REACH
from inverter.forecast.by_step import ByStep, at_zero, in_widths, moved
from inverter.prior.outlook import Outlook

HIDDEN = 64
CURVES = 3  # over the horizon: a constant, a fading start and a ramp
FIRST_GATE = -2.0  # the logit of the inverted model's first share, an eighth


class Correction(nn.Module):
    """Mixes the prior's forecast, once `by_step` has moved it, with the inverted model's, and shifts and widens that.

    It starts near the prior. `shares`, by id, and `reach` say how much of its result is used: see `Candidates`.
    """

    shares: Tensor
    reach: Tensor
    curves: Tensor

    def __init__(self, seasons: tuple[float, ...], dim: int, horizon: int, ids: int, roles: int) -> None:
        super().__init__()
        self.horizon = horizon
        self.register_buffer("shares", torch.zeros(ids, 2))
        self.register_buffer("reach", torch.full((2,), FIRST_REACH))
        steps = torch.arange(horizon)
        curves = torch.stack([torch.ones(horizon), (-steps / 4).exp(), 2 * (steps + 0.5) / horizon - 1])
        self.register_buffer("curves", curves, persistent=False)
        self.summary = nn.Linear(dim + 2 * CURVES, HIDDEN)
        self.smooth_head = at_zero(nn.Linear(HIDDEN, 4 * CURVES))
        self.free_head = at_zero(nn.Linear(HIDDEN, horizon))
        self.by_step = ByStep(seasons, roles).requires_grad_(False)  # it is fitted by itself, before the rest

    def forward(self, prior: Outlook, own: Tensor, tokens: Tensor) -> Outlook:
        """`prior` has been through `by_step`, and `own` is the inverted model's forecast."""
        apart = (own.detach() - prior.median).float().nan_to_num()  # `own` has its own loss, and must stand alone
        gap = in_widths(apart, ((prior.lower + prior.upper) / 2).float()).mT

        sizes = (torch.cat([gap, gap.abs()], dim=-1).unflatten(-1, (2, -1)) @ self.curves.T).flatten(2) / self.horizon
        hidden = F.silu(self.summary(torch.cat([tokens.float(), sizes], dim=-1)))
        smooth = self.smooth_head(hidden).unflatten(-1, (4, CURVES)) @ self.curves
        gate, skew, lower, upper = smooth.mT.transpose(1, 2).unbind(dim=-1)

        of_own = (2 * gate + FIRST_GATE).sigmoid()
        median = prior.median + of_own * apart
        mean = median.detach() + (1 - of_own) * (prior.mean - prior.median).nan_to_num()
        return moved(Outlook(mean, median, prior.lower, prior.upper), self.free_head(hidden).mT, skew, lower, upper)
