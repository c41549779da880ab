"""The prior's network. It doesn't draw a forecast: it says how to mix levels, slopes and seasonal profiles into one."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor, nn

from inverter.prior.outlook import Outlook
from inverter.prior.profiles import PROFILES, RATIOS, Profiles, seasonal_profiles
from inverter.prior.summary import CONTEXT, FEATURES, LONG_MEMORIES, MEMORIES, MOST_RECENT, PREVIEW, Summariser, Summary
from inverter.seeding import seeded

WEIGHTS = Path(__file__).with_name("weights.safetensors")
DIM, HIDDEN, DEPTH = 256, 384, 6
# The steps ahead at which the mix is given. It changes along straight lines between them, and not after the last.
KNOTS = (1, 2, 3, 5, 8, 13, 24, 48, 96, 192, 384, 1024)
FINE_KNOTS = (*range(1, 17), *range(18, 33, 2), *range(36, 65, 4), 72, 80, 96, 128)
SHORTEST_REACH = 24  # steps, for which even a few rows' slope is carried on
FAR = 1000.0  # a floor further off than this, in the window's scale, is as good as none
OFFSET = 1e5  # spreads; a series that lies further from zero has an offset, and not that size
LEVELS = len(MEMORIES) + len(LONG_MEMORIES)
MIX = {"profiles": PROFILES, "levels": LEVELS, "slopes": len(MEMORIES) - 1, "skews": 4, "shifts": 2, "spreads": 5}


class Scaled(NamedTuple):
    """A (time, series) window in its own scale, with zeros in its gaps."""

    series: Tensor
    observed: Tensor
    floor: Tensor
    centre: Tensor
    scale: Tensor


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(DIM)
        self.up = nn.Linear(DIM, 2 * HIDDEN)
        self.down = nn.Linear(HIDDEN, DIM)

    def forward(self, x: Tensor) -> Tensor:
        gate, value = self.up(self.norm(x)).chunk(2, dim=-1)
        return x + self.down(F.silu(gate) * value)


class Prior(nn.Module):
    """Forecasts each series by itself, from any history, with gaps, at any step and to any horizon."""

    knots: Tensor
    fine_knots: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.summariser = Summariser()
        self.embedding = nn.Linear(FEATURES, DIM)
        self.blocks = nn.Sequential(*(Block() for _ in range(DEPTH)))
        self.norm = nn.LayerNorm(DIM)
        self.head = nn.Linear(DIM, len(KNOTS) * sum(MIX.values()) + len(FINE_KNOTS))
        self.register_buffer("knots", torch.tensor(KNOTS, dtype=torch.float32), persistent=False)
        self.register_buffer("fine_knots", torch.tensor(FINE_KNOTS, dtype=torch.float32), persistent=False)

    def forward(self, history: Tensor, floor: Tensor, seasons: Sequence[float], steps: Tensor) -> Outlook:
        """The outlook, as (steps, series) in the units of `history`.

        Args:
            history: (time, series), with NaN in its gaps.
            floor: (series,): the value that a series can't fall below, or -inf.
            seasons: Up to two periods in steps, the shorter first.
            steps: The steps ahead to forecast, counted from 1.
        """
        window = scaled(history[-CONTEXT:], floor)
        length = len(window.series)
        periods = [round(season) for season in seasons if 2 <= round(season) <= length]
        recent = min(max([192, *(2 * period for period in periods[:1])]), MOST_RECENT, length)
        shown = torch.cat([self.summariser.preview, steps])
        profiles = seasonal_profiles(window.series, window.observed, window.floor, periods, recent, shown)
        summary = self.summariser(window.series, window.observed, window.floor, periods, profiles)
        profiles = Profiles(profiles.past, profiles.future[:, len(PREVIEW) :], profiles.unrest[len(PREVIEW) :])
        state = self.encode(summary.features.T)
        mean, median, lower, upper = self.decode(state, summary, profiles, window.floor, steps, length)
        centre, scale = window.centre.masked_fill(window.observed.sum(dim=0) == 0, torch.nan), window.scale
        return Outlook(centre + scale * mean, centre + scale * median, scale * lower, scale * upper)

    def encode(self, features: Tensor) -> Tensor:
        return self.norm(self.blocks(self.embedding(features).float()))

    def decode(
        self, state: Tensor, summary: Summary, profiles: Profiles, floor: Tensor, steps: Tensor, length: int
    ) -> Outlook:
        output = self.head(state).T.contiguous()
        free, mix = output[: len(FINE_KNOTS)], output[len(FINE_KNOTS) :].unflatten(0, (-1, len(KNOTS)))
        gates, levels, slopes, skews, shifts, spreads = mix.split(list(MIX.values()))
        gates = (gates + 1 / 3) * (3 / PROFILES)
        # A slope or a skew says nothing of more steps than it was seen over. Past those, only the widths go on.
        held = steps if self.training else steps.clamp(max=max(length, SHORTEST_REACH))
        between = _interpolation(self.knots, held)

        level = between @ self._level(summary, gates, levels, slopes)
        height = (level - floor).clamp(min=0.01)
        swings = (between @ gates) * profiles.future
        path = level + swings[RATIOS].sum(dim=0) * height + swings[RATIOS.stop :].sum(dim=0)

        # The spread follows the phases that were restless, the forecast's height, and how far the profiles disagree.
        rise = (((path - floor).clamp(min=0) + summary.noise) / ((-floor).clamp(min=0) + summary.noise)).log()
        doubt = ((profiles.future[RATIOS.stop] - profiles.future[-2]).abs() / summary.noise).log1p()

        def widths(at_steps: Tensor) -> Tensor:
            shared = (at_steps[2] * profiles.unrest + at_steps[3] * rise.detach() + at_steps[4] * doubt) / 2
            return summary.noise * (at_steps[:2] + shared).clamp(-8, 8).exp()

        lower, upper = widths(_interpolation(self.knots, steps) @ spreads)
        width = widths(between @ spreads).mean(dim=0)
        path = path + width * (_interpolation(self.fine_knots, steps) @ free) * (steps < FINE_KNOTS[-1])[:, None]
        skew = (skews.unflatten(0, (2, 2)) * summary.skews[:, None]).sum(dim=1)
        mean, median = path + between @ skew + width * (between @ shifts)
        return Outlook(mean, median, lower, upper)

    def _level(self, summary: Summary, gates: Tensor, levels: Tensor, slopes: Tensor) -> Tensor:
        """(knots, series): a mix of exponential means and the slopes between them, without the chosen profiles."""
        adjusted = summary.levels[0, :, None] - (gates[:, None] * summary.levels[1:, :, None]).sum(dim=0)
        shares = (2 * levels).softmax(dim=0)
        long_levels = summary.long_levels[:, None].expand(-1, len(KNOTS), -1)
        level = (shares * torch.cat([adjusted, long_levels])).sum(dim=0)

        ages = summary.ages[:, None]
        slope = (adjusted[:-1] - adjusted[1:]) / (ages[1:] - ages[:-1] + 0.1)
        reach = 4 * ages[1:] + 2  # a slope measured over few steps says little about many
        return level + (slopes * slope * reach * (1 - (-self.knots[:, None] / reach).exp())).sum(dim=0) / 4


def frozen(weights: dict[str, Tensor]) -> Prior:
    with seeded():  # building draws first weights, which must not move the caller's random state
        prior = Prior().float()
    prior.load_state_dict(weights)
    return prior.requires_grad_(False).eval()


def pretrained() -> Prior:
    """The prior that ships in the package."""
    return frozen(load_file(WEIGHTS))


def scaled(history: Tensor, floor: Tensor) -> Scaled:
    """Centre and scale lean on the recent steps. They keep the input's precision, so float64 survives any offset."""
    is_observed = ~history.isnan()
    observed = is_observed.float()
    anchor = history.masked_fill(~is_observed, -torch.inf).amax(dim=0).nan_to_num(neginf=0)
    series = (history - anchor).float().masked_fill(~is_observed, 0)

    recency = 1 / (torch.arange(len(series), 0, -1, device=series.device) + 48.0) ** 2
    total = (recency @ observed).clamp(min=1e-20)
    centre = recency @ series / total
    series = (series - centre) * observed
    height = (anchor + centre - floor).float()
    # A few values say little about their spread, but their distance from zero says something.
    spread, size = recency @ series.abs() / total, height.nan_to_num(posinf=0).abs()
    size = torch.where(spread > 0, size.minimum(OFFSET * spread), size)
    scale = spread + size / (2 * observed.sum(dim=0) + 1) ** 3
    divisor = torch.where(scale > 0, scale, 1)
    return Scaled(series / divisor, observed, -(height / divisor).clamp(max=FAR), anchor + centre, scale)


def _interpolation(knots: Tensor, steps: Tensor) -> Tensor:
    """(steps, knots): the weights of a straight line between each step's two knots."""
    passed = ((steps[:, None] - knots[:-1]) / (knots[1:] - knots[:-1])).clamp(0, 1)
    return F.pad(passed, (1, 0), value=1) - F.pad(passed, (0, 1))
