"""The head through which the inverted model corrects the prior."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from inverter.data.calendar import WEEK
from inverter.data.windows import Batch
from inverter.forecast.blend import FIRST_REACH
from inverter.forecast.start import Start
from inverter.model.standardise import fill_gaps
from inverter.prior.network import DIM
from inverter.prior.outlook import Outlook

HIDDEN, STEP_HIDDEN = 64, 64
CURVES = 3  # over the horizon: a constant, a fading start and a ramp
MOST_ROLES = 16  # of known covariates; with more, they act through the effects and the attention alone
DEPARTURES, PATH, CLOCK_WAVES = 6, 7, 8
FIRST_GATE = -2.0  # the logit of the inverted model's first share, an eighth


class Correction(nn.Module):
    """Mixes the prior's forecast with the inverted model's own, and shifts and widens the result, step by step.

    It starts near the prior. `shares`, by id, and `reach` say how much of its result is used: see `Candidates`.
    """

    shares: Tensor
    reach: Tensor
    curves: Tensor

    def __init__(self, seasons: tuple[float, ...], dim: int, horizon: int, ids: int, roles: int) -> None:
        super().__init__()
        self.seasons, self.horizon = seasons, horizon
        self.register_buffer("shares", torch.zeros(ids, 2))
        self.register_buffer("reach", torch.full((2,), FIRST_REACH))
        steps = torch.arange(horizon)
        curves = torch.stack([torch.ones(horizon), (-steps / 4).exp(), 2 * (steps + 0.5) / horizon - 1])
        self.register_buffer("curves", curves, persistent=False)
        self.summary = nn.Linear(dim + DIM + 2 * CURVES, HIDDEN)
        self.smooth_head = _at_zero(nn.Linear(HIDDEN, 4 * CURVES))
        self.free_head = _at_zero(nn.Linear(HIDDEN, horizon))
        self.by_step = ByStep(roles) if 0 < roles <= MOST_ROLES else None

    def forward(self, start: Start, own: Tensor, tokens: Tensor, batch: Batch, covariates: Tensor | None) -> Outlook:
        """`own` is the inverted model's forecast, and `covariates` is (batch, variates, lookback + horizon, roles)."""
        prior = start.outlook
        unit = ((prior.lower + prior.upper) / 2).float()
        apart = (own.detach() - prior.median).float().nan_to_num()  # `own` has its own loss, and must stand alone
        gap = _in_units(apart, unit).mT

        sizes = (torch.cat([gap, gap.abs()], dim=-1).unflatten(-1, (2, -1)) @ self.curves.T).flatten(2) / self.horizon
        hidden = F.silu(self.summary(torch.cat([tokens.float(), start.state, sizes], dim=-1)))
        smooth = self.smooth_head(hidden).unflatten(-1, (4, CURVES)) @ self.curves
        gate, skew, lower, upper = smooth.mT.transpose(1, 2).unbind(dim=-1)
        shift = self.free_head(hidden).mT
        if self.by_step is not None and covariates is not None:
            count = own.shape[0]
            history = fill_gaps(batch.history[:count], batch.complete).float()
            clock = None if batch.clock is None else batch.clock[:count, -self.horizon :]
            path = self._path(prior.median.float().nan_to_num().mT, unit.mT, gap, history, clock)
            changes = departures(covariates.float(), history[..., None], unit.mT[..., None], self.seasons)
            more = self.by_step(hidden, path, changes)
            shift, lower, upper = torch.stack([shift, lower, upper]) + more.permute(3, 0, 2, 1)

        of_own = (2 * gate + FIRST_GATE).sigmoid()
        median = prior.median + of_own * apart + unit * shift
        # The squared error of a spike must not drag the median along.
        mean = median.detach() + (1 - of_own) * (prior.mean - prior.median).nan_to_num() + unit * skew
        return Outlook(mean, median, prior.lower * lower.clamp(-6, 3).exp(), prior.upper * upper.clamp(-6, 3).exp())

    def _path(self, median: Tensor, unit: Tensor, gap: Tensor, history: Tensor, clock: Tensor | None) -> Tensor:
        """(batch, variates, horizon, PATH + CLOCK_WAVES): where and when each step of the prior's forecast lies."""
        lookback, steps = history.shape[-1], torch.arange(self.horizon, device=history.device)
        periods = [round(season) for season in self.seasons if round(season) <= lookback] or [1]
        repeats = [history[..., lookback - period + steps % period] for period in (1, periods[0], periods[-1])]
        apart = [_in_units(each - median, unit) for each in (median.mean(dim=-1, keepdim=True), *repeats)]
        doubt = ((unit + 1e-6) / (unit.mean(dim=-1, keepdim=True) + 1e-6)).log().nan_to_num()
        times = gap.new_zeros(CLOCK_WAVES) if clock is None else _time_of_week(clock)
        path = torch.stack([gap, *apart, doubt, self.curves[2].expand_as(gap)], dim=-1)
        return torch.cat([path, times.expand(*gap.shape, -1)], dim=-1)


class ByStep(nn.Module):
    """What the known covariates at one step ahead do to that step's median and widths, in any combination."""

    def __init__(self, roles: int) -> None:
        super().__init__()
        # At zero, so that neither the order of the covariates nor a new one changes anything.
        self.of_covariates = nn.Parameter(torch.zeros(STEP_HIDDEN, roles * DEPARTURES))
        self.of_path = nn.Linear(PATH + CLOCK_WAVES, STEP_HIDDEN, bias=False)
        self.of_window = nn.Linear(HIDDEN, STEP_HIDDEN)
        self.layers = nn.Sequential(
            nn.SiLU(), nn.Linear(STEP_HIDDEN, STEP_HIDDEN), nn.SiLU(), _at_zero(nn.Linear(STEP_HIDDEN, 3))
        )

    def forward(self, window: Tensor, path: Tensor, covariates: Tensor) -> Tensor:
        hidden = self.of_window(window)[:, :, None] + self.of_path(path) + F.linear(covariates, self.of_covariates)
        return self.layers(hidden)


def departures(covariates: Tensor, history: Tensor, unit: Tensor, seasons: tuple[float, ...]) -> Tensor:
    """(batch, variates, horizon, roles * DEPARTURES): each covariate's value ahead, and how it differs from the past's.

    The prior's forecast carries on what the covariates did lately, so it is their change that matters.

    Args:
        covariates: (batch, variates, lookback + horizon, roles).
        history: (batch, variates, lookback, 1), of the variates themselves.
        unit: (batch, variates, horizon, 1), in which the variates are shifted.
        seasons: The table's.
    """
    lookback, horizon = history.shape[-2], unit.shape[-2]
    period = next((round(season) for season in seasons if 2 * round(season) <= lookback), 1)
    past, own_past = (
        each[..., lookback % period : lookback, :].unflatten(-2, (-1, period)) for each in (covariates, history)
    )
    usual, ahead = past.mean(dim=-3), covariates[..., lookback:, :]
    phases = torch.arange(horizon, device=past.device) % period
    from_last, from_usual = ahead - past[..., -1, phases, :], ahead - usual[..., phases, :]
    at_origin = (past[..., -1, -1:, :] - usual[..., -1:, :]).expand_as(ahead)
    overall = from_usual.mean(dim=-2, keepdim=True).expand_as(ahead)

    # What such a change did to the variate within this window, since an effect's size drifts over the years.
    changes = (past - usual[..., None, :, :]).flatten(-3, -2)
    slopes = (changes * own_past.flatten(-3, -2)).mean(dim=-2) / (changes.square().mean(dim=-2) + 0.01)
    lately = _in_units(slopes[..., None, :] * from_usual, unit)
    return torch.stack([ahead, from_last, from_usual, at_origin, overall, lately], dim=-1).flatten(-2).clamp(-8, 8)


def _time_of_week(clock: Tensor) -> Tensor:
    """(batch, horizon) seconds -> (batch, 1, horizon, CLOCK_WAVES)."""
    share = (clock % WEEK).float()[:, None] / WEEK
    turns = torch.stack([share, 2 * share, 7 * share, 14 * share], dim=-1)
    return torch.cat([(2 * torch.pi * turns).sin(), (2 * torch.pi * turns).cos()], dim=-1)


def _in_units(difference: Tensor, unit: Tensor) -> Tensor:
    return (difference / (unit + 1e-12)).clamp(-1e3, 1e3).asinh()


def _at_zero(layer: nn.Linear) -> nn.Linear:
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer
