"""The network together with what is learned for each named column."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from inverter.data.windows import Batch
from inverter.forecast.calendar import Calendar
from inverter.model import InvertedModel, Standardised
from inverter.model.standardise import fill_gaps
from inverter_variants.precision import without_autocast


class NamedModel(nn.Module):
    """Adds identities, calendar cycles and known covariates. Row 0 of each table is for unseen names."""

    def __init__(self, model: InvertedModel, columns: int, known_ids: list[int], calendar: Calendar | None) -> None:
        super().__init__()
        shape = model.architecture
        self.model = model
        self.calendar = calendar
        self.known_ids: Tensor
        self.register_buffer("known_ids", torch.tensor(known_ids, dtype=torch.int64), persistent=False)
        self.identities = nn.Parameter(torch.zeros(columns + 1, shape.dim))
        self.cycles = nn.Parameter(torch.zeros(columns + 1, calendar.slots if calendar else 0))
        # A series without its cycle needs another linear path than a whole one. This is the difference.
        self.cycle_path = nn.Parameter(torch.zeros(shape.horizon, shape.lookback if calendar else 0))
        self.has_cycle: Tensor
        self.register_buffer("has_cycle", torch.zeros(columns + 1, dtype=torch.bool))
        self.effects: Tensor
        self.register_buffer("effects", torch.zeros(columns + 1, len(known_ids)))
        self.plan = nn.Parameter(torch.zeros(shape.dim, shape.lookback + shape.horizon if known_ids else 0))
        self.to(model.head.weight.device)

    @property
    def device(self) -> torch.device:
        return self.identities.device

    def forward(self, batch: Batch, shown: Tensor | None = None) -> Tensor:
        """(batch, horizon, variates). `shown` replaces the ids for identity and cycle, to hide some in training."""
        with without_autocast(batch.history):  # the cycle and the effects go straight into the forecast
            window, offset, cycle, effect = self.prepare(batch, shown)
        forecast = self.model.predict(window, offset)
        forecast = window.restore(forecast if cycle is None else forecast + cycle)
        return forecast if effect is None else forecast + effect

    def prepare(
        self, batch: Batch, shown: Tensor | None = None
    ) -> tuple[Standardised, Tensor, Tensor | None, Tensor | None]:
        """The network's input and token offset, then the cycle and the covariates' effect over the horizon."""
        shown = batch.ids if shown is None else shown
        if self.calendar is not None and batch.clock is None:
            shown = torch.zeros_like(shown)  # an identity is only ever trained together with its cycle
        history, lookback = batch.history, batch.history.shape[1]
        offset = F.embedding(shown, self.identities, padding_idx=0)[None]
        cycle = effect = None
        if batch.planned is not None:
            planned = fill_gaps(batch.planned)
            effect = planned.mT @ self.effects[batch.ids].to(planned.dtype).T
            history, effect = history - effect[:, :lookback], effect[:, lookback:]
            own_plan = (batch.ids[:, None] == self.known_ids).to(offset.dtype)
            offset = offset + own_plan @ F.linear(planned.to(offset.dtype), self.plan)
        window = self.model.standardise(history, batch.complete)
        if self.calendar is not None and batch.clock is not None:
            # In the window's own scale, so that the cycle follows a change of units.
            has_cycle = self.has_cycle[shown, None]
            cycle = F.embedding(self.calendar.slot(batch.clock), (F.embedding(shown, self.cycles) * has_cycle).T).mT
            rest = window.series.to(cycle.dtype) - cycle[..., :lookback]
            window = Standardised(rest, window.missing, window.mean, window.scale)
            cycle = cycle[..., lookback:] + has_cycle * F.linear(rest, self.cycle_path)
        return window, offset.to(self.model.head.weight.dtype), cycle, effect
