"""Where each forecast starts: the frozen prior, on what the effects and the leaders leave of a table's windows."""

import torch
from torch import Tensor, nn

from inverter.data.schema import UNSEEN
from inverter.data.windows import Batch
from inverter.forecast.drift import Drift, lag_of_changes, measure_drift
from inverter.forecast.effects import COVARIATES, Effects
from inverter.forecast.leaders import Leaders, Link
from inverter.prior.network import Prior
from inverter.prior.outlook import Outlook

CELLS_PER_CALL = 2**18  # of history; more would fall out of a CPU's cache
ROUNDING = 1e-5


class Starter(nn.Module):
    """Nothing here is trained."""

    is_needed: Tensor  # by id: the targets and their leaders
    drifts: Tensor  # by id

    def __init__(
        self,
        prior: Prior,
        seasons: tuple[float, ...],
        horizon: int,
        is_target: Tensor,
        links: tuple[Link, ...],
        drifting: tuple[int, ...],
    ) -> None:
        super().__init__()
        self.prior, self.seasons, self.horizon = prior, seasons, horizon
        self.leaders = Leaders(links, len(is_target))
        is_needed = is_target.clone()
        is_needed[UNSEEN] = True  # an unseen column may be a new series
        is_needed[[link.leader for link in links]] = True
        self.register_buffer("is_needed", is_needed, persistent=False)
        self.drifting = drifting  # the ids of the columns whose covariates' effects are resized in each window
        drifts = torch.zeros_like(is_target)
        drifts[list(drifting)] = True
        self.register_buffer("drifts", drifts, persistent=False)

    def forward(self, batch: Batch, effects: Effects) -> Outlook:
        """(batch, horizon, variates) on the standardised scale, and NaN where a history is empty."""
        assert batch.floor is not None
        effect = effects(batch, self.drifts[batch.ids] if self.drifting else None)
        history, floor = effect.remove(batch.history), batch.floor
        drift = self._drift(history, batch, effects) if self.drifting else None
        if drift is not None:
            history, floor = drift.remove(history), floor.masked_fill(drift.applies, -torch.inf)
        if self.leaders.links:
            led = self.leaders(history, batch.ids)
            rest = led.restore(self.alone(led.remove(history), batch.ids, floor))
        else:
            rest = self.alone(history, batch.ids, floor)
        mean, median, lower, upper = rest if drift is None else drift.restore(rest)
        if effect.gain is not None:
            lower, upper = (width * (1 + effect.gain[:, -self.horizon :]) for width in (lower, upper))
        return Outlook(effect.restore(mean), effect.restore(median), lower, upper)

    def _drift(self, history: Tensor, batch: Batch, effects: Effects) -> Drift:
        zero = effects.zero.masked_fill(~effects.is_proportional[:, COVARIATES], torch.nan)[batch.ids]
        lag = lag_of_changes(self.seasons, self.horizon)
        return measure_drift(history, effects.by_role(batch), zero.to(history.dtype), self.drifts[batch.ids], lag)

    def alone(self, history: Tensor, ids: Tensor, floor: Tensor) -> Outlook:
        """The prior and nothing else, on a (batch, time, variates) history."""
        windows, _, variates = history.shape
        is_below = (history < floor - ROUNDING).any(dim=1)  # as a rest may be
        series, floors = history.transpose(0, 1).flatten(1), torch.where(is_below, -torch.inf, floor).flatten()
        steps = torch.arange(1, self.horizon + 1, device=series.device)
        if series.device.type != "cpu" or torch.compiler.is_exporting():
            outlook = self.prior(series, floors, self.seasons, steps)
        else:
            outlook = self._in_pieces(series, floors, steps, self.is_needed[ids].repeat(windows))
        return Outlook(*(part.reshape(self.horizon, windows, variates).transpose(0, 1) for part in outlook))

    def _in_pieces(self, series: Tensor, floors: Tensor, steps: Tensor, is_needed: Tensor) -> Outlook:
        """Faster on a CPU. A variate that is only an input gets zeros."""
        parts = series.new_zeros(len(Outlook._fields), self.horizon, len(floors))
        size = max(CELLS_PER_CALL // (len(series) + 2 * self.horizon), 64)
        needed = is_needed.nonzero()[:, 0]
        for piece in needed.split(size) if len(needed) else ():
            outlook = self.prior(series.index_select(1, piece), floors[piece], self.seasons, steps)
            parts.index_copy_(2, piece, torch.stack(outlook))
        return Outlook(*parts)
