"""Finding the variates that plainly follow another. A network needs far more rows to find and copy them."""

import torch
import torch.nn.functional as F
from torch import Tensor

from inverter.data.windows import Windows
from inverter.errors import log
from inverter.forecast.leaders import Link

FEWEST_ROWS, MOST_ROWS = 200, 2048
MOST_VARIATES, LONGEST_LAG = 512, 48  # the search grows with the square of the one, times the other
PLAINLY = 0.6  # the correlation of two variates' news, in each half of the rows
FEWEST_SURPRISES = 20  # a few spikes line up by chance among many columns


def find_links(windows: Windows, rows: int, seasons: tuple[float, ...]) -> tuple[Link, ...]:
    """Among the first `rows`. Only news counts, so that a shared trend or season makes no link."""
    series = windows.series[:, max(rows - MOST_ROWS, 0) : rows].float()
    if rows < FEWEST_ROWS or not 1 < windows.variates <= MOST_VARIATES:
        return ()
    news = _news(series, [round(season) for season in seasons if 4 * season < series.shape[1]])
    news = news * (news.square().sum(dim=1).square() > FEWEST_SURPRISES * (news**4).sum(dim=1))[:, None]
    halves = F.normalize(news[:, news.shape[1] % 2 :].unflatten(1, (2, -1)), dim=-1).transpose(0, 1)

    def agreement(lag: int) -> Tensor:
        """(followers, leaders)."""
        correlations = halves[..., lag:] @ halves[..., : halves.shape[-1] - lag].mT
        return correlations.abs().amin(dim=0).fill_diagonal_(0)

    strengths, lags = agreement(0), torch.zeros(len(news), len(news), dtype=torch.int64)
    for lag in range(1, min(LONGEST_LAG, windows.lookback // 2, halves.shape[-1] // 4) + 1):
        strength = agreement(lag)
        strengths, lags = strengths.maximum(strength), torch.where(strength > strengths, lag, lags)
    strengths = strengths * (lags > 0) * windows.is_target[:, None]  # variates that move together lead nobody
    strengths[:, strengths.amax(dim=1) >= PLAINLY] = 0  # a follower's own forecast is only a rest
    strengths[:, windows.known] = 0  # their effects are taken out already

    links, ids = [], windows.ids.tolist()
    for follower in (strengths.amax(dim=1) >= PLAINLY).nonzero()[:, 0].tolist():
        leader = int(strengths[follower].argmax())
        lag = int(lags[follower, leader])
        links.append(Link(ids[follower], ids[leader], lag, _slope(series[leader, :-lag], series[follower, lag:])))
        log.info(f"{windows.names[follower]!r} follows {windows.names[leader]!r} by {lag} steps.")
    return tuple(links)


def _news(series: Tensor, periods: list[int]) -> Tensor:
    """(variates, time): what a variate's own recent and seasonal past doesn't foretell. Zero in its gaps."""
    lags = sorted({1, 2, 3, *periods, *(period + 1 for period in periods)})
    reach, rows = lags[-1], series.shape[1]
    present = series[:, reach:, None]
    past = torch.stack([*(series[:, reach - lag : rows - lag] for lag in lags), torch.ones_like(present[..., 0])], -1)
    is_whole = (past.sum(dim=-1, keepdim=True) + present).isfinite()
    past, present = (torch.where(is_whole, each, 0).double() for each in (past, present))
    weights = torch.linalg.solve(past.mT @ past + 1e-3 * torch.eye(past.shape[-1]), past.mT @ present)
    news = (present - past @ weights)[..., 0].float()
    return news * (news.square().mean(dim=1, keepdim=True) > 1e-6)  # a rounding error is no news


def _slope(leader: Tensor, follower: Tensor) -> float:
    """Of their changes, which a drift between the two doesn't tilt."""
    changes = torch.stack([leader.diff(), follower.diff()])
    of_leader, of_follower = changes[:, changes.isfinite().all(dim=0)]
    return float(of_leader @ of_follower / (of_leader @ of_leader))
