"""A small network that moves each step of the prior's forecast, from where that step lies among the recent values."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from inverter.data.calendar import WEEK
from inverter.data.windows import Batch
from inverter.model.standardise import fill_gaps
from inverter.prior.outlook import Outlook

HIDDEN = 64
MOST_ROLES = 16  # of known covariates; with more, they act through the effects and the attention alone
RECENT_SEASONS = 7
WAVES = (1, 2, 7, 14, 21, 28)  # turns in a week
PATH, DEPARTURES = 20, 10  # the features of the variate itself, and of each covariate


class ByStep(nn.Module):
    """One network for all steps and variates.

    It is told no level, identity or summary of the window, with which it would learn the training weeks by heart.
    """

    def __init__(self, seasons: tuple[float, ...], roles: int) -> None:
        super().__init__()
        self.seasons, self.roles = seasons, roles if roles <= MOST_ROLES else 0
        self.of_path = nn.Linear(PATH, HIDDEN)
        # At zero, so that neither the order of the covariates nor a new one changes anything.
        self.of_clock = nn.Parameter(torch.zeros(HIDDEN, 2 * len(WAVES)))
        self.of_covariates = nn.Parameter(torch.zeros(HIDDEN, self.roles * DEPARTURES))
        self.layers = nn.Sequential(nn.SiLU(), nn.Linear(HIDDEN, HIDDEN), nn.SiLU(), at_zero(nn.Linear(HIDDEN, 4)))

    @property
    def is_trained(self) -> bool:
        return bool(self.get_parameter("layers.3.weight").any())

    def forward(self, prior: Outlook, features: Tensor) -> Outlook:
        """`features` has the shape of the outlook's parts, and one more axis."""
        weight = torch.cat([self.of_path.weight, self.of_clock, self.of_covariates], dim=1)
        shift, skew, lower, upper = self.layers(F.linear(features, weight, self.of_path.bias)).unbind(dim=-1)
        return moved(prior, shift, skew, lower, upper)

    def features(self, prior: Outlook, batch: Batch, covariates: Tensor | None) -> Tensor:
        """(batch, horizon, variates, features). `covariates` is (batch, variates, time + horizon, roles)."""
        median, unit = (each.float().nan_to_num().mT for each in (prior.median, (prior.lower + prior.upper) / 2))
        history = fill_gaps(batch.history, batch.complete).float()
        periods = [round(season) for season in self.seasons if round(season) <= history.shape[-1]] or [1]
        features = [*_path(median, unit, history, periods), *_time_of_week(batch.clock, median)]
        if self.roles and covariates is not None:
            departures = _departures(covariates.float().mT, history[:, :, None], unit[:, :, None], periods)
            features += departures.flatten(2, 3).unbind(dim=2)
        return torch.stack([each.expand_as(median) for each in features], dim=-1).transpose(1, 2)


def moved(outlook: Outlook, shift: Tensor, skew: Tensor, lower: Tensor, upper: Tensor) -> Outlook:
    """The median moves by `shift` widths, and the mean by `skew` more. The others are the logs of factors."""
    unit = (outlook.lower + outlook.upper) / 2
    return Outlook(
        mean=outlook.mean + unit * (shift.detach() + skew),  # the squared error of a spike must not drag the median
        median=outlook.median + unit * shift,
        lower=outlook.lower * lower.clamp(-6, 3).exp(),
        upper=outlook.upper * upper.clamp(-6, 3).exp(),
    )


def in_widths(difference: Tensor, unit: Tensor) -> Tensor:
    return (difference / (unit + 1e-12)).clamp(-1e3, 1e3).asinh()


def at_zero(layer: nn.Linear) -> nn.Linear:
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


def _path(median: Tensor, unit: Tensor, history: Tensor, periods: list[int]) -> list[Tensor]:
    """How far the forecast lies from other guesses at each step, and how the history ends. Time is the last axis."""
    horizon, period = median.shape[-1], periods[0]
    steps = torch.arange(horizon, device=median.device)
    seasons, last = _folded(history, period), history[..., -1:]
    usual, newest = seasons.mean(dim=-2), seasons[..., -1, :]
    by_phase = [usual, seasons.amin(dim=-2), seasons.amax(dim=-2), newest, seasons[..., -2:, :][..., 0, :]]
    guesses = [
        *(each[..., steps % period] for each in by_phase),
        *(newest[..., (steps + side) % period] for side in (-1, 1)),
        *(summary(dim=-1, keepdim=True) for summary in (newest.mean, newest.amin, newest.amax, median.mean)),
        _repeated(history, periods[-1], steps),
        last,
        torch.cat([last, median[..., :-1]], dim=-1),
        torch.cat([median[..., 1:], median[..., -1:]], dim=-1),
    ]
    endings = [last - usual[..., -1:], last - history[..., -2:][..., :1]]
    differences = [*(guess - median for guess in guesses), *endings]
    doubt = ((unit + 1e-6) / (unit.mean(dim=-1, keepdim=True) + 1e-6)).log()
    return [*(in_widths(each, unit) for each in differences), doubt, 2 * steps / horizon - 1, (-steps / 3).exp()]


def _departures(covariates: Tensor, history: Tensor, unit: Tensor, periods: list[int]) -> Tensor:
    """(batch, variates, roles, DEPARTURES, horizon): each covariate's value ahead, and how it differs from the past's.

    The prior's forecast carries on what the covariates did lately, so it is their change that matters.
    """
    lookback, period = history.shape[-1], periods[0] if 2 * periods[0] <= history.shape[-1] else 1
    past, ahead = covariates[..., :lookback], covariates[..., lookback:]
    steps = torch.arange(ahead.shape[-1], device=ahead.device)
    seasons, own_seasons = (_folded(each, period) for each in (past, history))
    usual = seasons.mean(dim=-2)
    from_last, from_usual = ahead - _repeated(past, period, steps), ahead - usual[..., steps % period]

    # What such a change did to the variate within this window, since an effect's size drifts over the years.
    changes = (seasons - usual[..., None, :]).flatten(-2)
    slopes = (changes * own_seasons.flatten(-2)).mean(dim=-1) / (changes.square().mean(dim=-1) + 0.01)
    features = [
        ahead,
        from_last,
        from_usual,
        ahead - _repeated(past, periods[-1], steps),
        ahead - past[..., -1:],
        ahead - covariates[..., lookback - 1 : -1],
        past[..., -1:] - usual[..., -1:],
        from_last.mean(dim=-1, keepdim=True),
        from_usual.mean(dim=-1, keepdim=True),
        in_widths(slopes[..., None] * from_usual, unit),
    ]
    return torch.stack([each.expand_as(ahead) for each in features], dim=-2).clamp(-8, 8)


def _time_of_week(clock: Tensor | None, median: Tensor) -> list[Tensor]:
    """Zeros without a clock, and at steps of a week or more, where the weekday would only tell the dates apart."""
    if clock is None:
        return [median.new_zeros(1)] * (2 * len(WAVES))
    angle = 2 * torch.pi * (clock[:, None, -median.shape[-1] :] % WEEK).float() / WEEK
    is_brief = (clock[:, -1] - clock[:, -2] < WEEK)[:, None, None]
    return [is_brief * wave(turns * angle) for turns in WAVES for wave in (torch.sin, torch.cos)]


def _folded(series: Tensor, period: int) -> Tensor:
    """(..., time) -> (..., seasons, period), of the newest seasons."""
    count = min(series.shape[-1] // period, RECENT_SEASONS)
    return series[..., -count * period :].unflatten(-1, (count, period))


def _repeated(series: Tensor, period: int, steps: Tensor) -> Tensor:
    return series[..., -period:][..., steps % period]
