"""Where each forecast starts: the frozen prior, on what the effects and the leaders leave of a table's windows."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from inverter.data.windows import Batch
from inverter.forecast.effects import Effect
from inverter.forecast.leaders import Leaders, Link
from inverter.prior.network import DIM, Prior
from inverter.prior.outlook import Outlook

CELLS_PER_CALL = 2**18  # of history; more would fall out of a CPU's cache
ROUNDING = 1e-5


class Start(NamedTuple):
    """What the prior says of some windows."""

    outlook: Outlook  # (batch, horizon, variates) on the standardised scale, and NaN where a history is empty
    state: Tensor  # (batch, variates, DIM)

    def packed(self) -> Tensor:
        """(batch, variates, numbers), to be kept and indexed as one."""
        return torch.cat([*(part.mT.float() for part in self.outlook), self.state], dim=-1)

    @classmethod
    def unpack(cls, packed: Tensor) -> "Start":
        return cls(Outlook(*packed[..., :-DIM].mT.chunk(4, dim=1)), packed[..., -DIM:])


class Starter(nn.Module):
    """Nothing here is trained."""

    def __init__(
        self, prior: Prior, seasons: tuple[float, ...], horizon: int, ids: int, links: tuple[Link, ...]
    ) -> None:
        super().__init__()
        self.prior, self.seasons, self.horizon = prior, seasons, horizon
        self.leaders = Leaders(links, ids)

    def forward(self, batch: Batch, effect: Effect) -> Start:
        history = effect.remove(batch.history)
        if self.leaders.links:
            led = self.leaders(history, batch.ids)
            rest, state = self.alone(led.remove(history), batch.floor)
            mean, median, lower, upper = led.restore(rest)
        else:
            (mean, median, lower, upper), state = self.alone(history, batch.floor)
        if effect.gain is not None:
            lower, upper = (width * (1 + effect.gain[:, -self.horizon :]) for width in (lower, upper))
        return Start(Outlook(effect.restore(mean), effect.restore(median), lower, upper), state)

    def alone(self, history: Tensor, floor: Tensor | None) -> Start:
        """The prior and nothing else, on a (batch, time, variates) history."""
        assert floor is not None
        windows, _, variates = history.shape
        is_below = (history < floor - ROUNDING).any(dim=1)  # as a rest may be
        series, floors = history.transpose(0, 1).flatten(1), torch.where(is_below, -torch.inf, floor).flatten()
        steps = torch.arange(1, self.horizon + 1, device=series.device)
        if series.device.type != "cpu" or torch.compiler.is_exporting():
            outlook, state = self.prior(series, floors, self.seasons, steps)
        else:
            size = max(CELLS_PER_CALL // (len(series) + 2 * self.horizon), 64)
            pieces = zip(series.split(size, dim=1), floors.split(size), strict=True)
            outlooks, states = zip(*(self.prior(*piece, self.seasons, steps) for piece in pieces), strict=True)
            outlook, state = Outlook.joined(outlooks, dim=1), torch.cat(states)
        parts = (part.reshape(self.horizon, windows, variates).transpose(0, 1) for part in outlook)
        return Start(Outlook(*parts), state.reshape(windows, variates, DIM))
