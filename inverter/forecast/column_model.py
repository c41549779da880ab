"""An inverted model together with what is learned for each named column."""

import copy
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from inverter.data.calendar import Calendar
from inverter.data.names import quoted
from inverter.data.schema import UNSEEN, Schema
from inverter.data.windows import Batch, Windows
from inverter.errors import InverterError
from inverter.forecast.blend import Candidates
from inverter.forecast.correction import Correction
from inverter.forecast.effects import Effect, Effects, fill_corner
from inverter.forecast.leaders import Link
from inverter.forecast.places import Placed, own_rows, put_in_places, require_tokens, uses_order
from inverter.forecast.start import Starter
from inverter.model import InvertedModel, Standardised
from inverter.model.architecture import Order
from inverter.model.standardise import fill_gaps, standardise
from inverter.prior.network import Prior
from inverter.prior.outlook import Outlook
from inverter.seeding import seeded
from inverter_variants.precision import without_autocast

SPREAD_FLOOR = 0.5  # in training standard deviations; a quiet lookback doesn't promise a quiet future
ROWS_PER_TOKEN = 128  # a longer history counts as several tokens, so that a batch stays in the cache


class Decomposition(NamedTuple):
    """A batch, taken apart into what the inverted model sees and what is added back to its forecast."""

    window: Standardised  # without the cycle and the effects
    offset: Tensor  # (batch or 1, variates, dim), for the tokens
    cycle: Tensor | None  # (batch, variates, horizon), in the window's own scale
    effect: Effect


class ColumnModel(nn.Module):
    """Gives each column an identity, a cycle over the calendar, and the effects of covariates and dates.

    Each table is indexed by the schema's ids and starts at zero. Its first row, for unseen names, stays so.
    Calling it gives the inverted model's own forecast. `outlook` gives the whole model's, which starts from the prior.
    """

    known_ids: Tensor
    known_places: Tensor
    has_cycle: Tensor

    def __init__(
        self, model: InvertedModel, schema: Schema, calendar: Calendar | None, effects: Effects | None = None
    ) -> None:
        super().__init__()
        self.model = model
        self.calendar = calendar
        self.lookback, self.horizon = model.architecture.lookback, model.architecture.horizon
        ids, dim = len(schema.names) + 1, model.architecture.dim
        known_ids = torch.tensor([schema.ids[name] for name in schema.known], dtype=torch.int64)

        self.identities = nn.Parameter(torch.zeros(ids, dim))
        self.cycles = nn.Parameter(torch.zeros(ids, calendar.slots if calendar else 0))
        self.register_buffer("has_cycle", torch.zeros(ids, dtype=torch.bool))
        # A series without its cycle needs another linear path than a whole one. This is the difference.
        self.cycle_path = nn.Parameter(torch.zeros(self.horizon, self.lookback if calendar else 0))
        self.register_buffer("known_ids", known_ids, persistent=False)
        places = torch.full((ids,), -1).index_copy(0, known_ids, torch.arange(len(known_ids)))
        self.register_buffer("known_places", places, persistent=False)
        self.effects = Effects(schema) if effects is None else effects
        # Lets a known covariate's token see its future too.
        self.covariate_embedding = nn.Parameter(torch.zeros(dim, self.lookback + self.horizon if schema.known else 0))
        self.is_target = torch.tensor(schema.is_target)
        self.starter: Starter | None = None
        self.correction: Correction | None = None
        self.to(model.head.weight.device)

    def start_from(
        self, prior: Prior, seasons: tuple[float, ...], links: tuple[Link, ...], drifting: tuple[int, ...] = ()
    ) -> "ColumnModel":
        """Add `prior` and a correction of it, of which nothing is used yet."""
        dim, ids = self.model.architecture.dim, len(self.identities)
        self.starter = Starter(prior, seasons, self.horizon, self.is_target, links, drifting)
        with seeded():
            self.correction = Correction(seasons, dim, self.horizon, ids, self.effects.sources.shape[1])
        return self.to(self.device)

    def with_shares(self, shares: Tensor, reach: Tensor) -> "ColumnModel":
        """A copy that uses so much of each candidate: see `Candidates`."""
        network = copy.deepcopy(self)
        assert network.correction is not None
        network.correction.shares.copy_(shares)
        network.correction.reach.copy_(reach)
        return network

    @property
    def device(self) -> torch.device:
        return self.identities.device

    @property
    def order(self) -> Order:
        return self.model.architecture.order

    def set_order(self, order: Order) -> None:
        self.model.architecture = replace(self.model.architecture, order=order)

    @property
    def keeps_order(self) -> bool:
        """Whether a third-party layer gets the columns in the schema's order."""
        return not self.model.built_in and not self.model.order_guard

    @property
    def uses_order(self) -> bool:
        """Whether that order matters to the layer, so that a column must keep its place and its neighbours."""
        return self.keeps_order and self._layer_uses_order

    @cached_property
    def _layer_uses_order(self) -> bool:
        columns = len(self.identities) - 1
        require_tokens(self.model, columns)
        return uses_order(self.model, columns)

    def count_tokens(self, windows: Windows) -> int:
        """How many tokens the layer gets in each of `windows`. Refuses a number that it can't take."""
        try:
            held = len(windows.absent) if len(windows.absent) and self.uses_order else 0
            require_tokens(self.model, windows.variates + held)
        except InverterError as error:
            if not self.keeps_order:
                raise
            raise InverterError(f"{error}{_why_this_count(windows)}") from error
        return windows.variates + held

    def batches(self, windows: Windows, origins: range | Tensor) -> Iterator[Batch]:
        """The windows at `origins`, on this network's device, in batches of a size that suits it."""
        weight = max(windows.lookback // ROWS_PER_TOKEN, 1) if self.starter else 1
        return windows.to(self.device).batches(origins, weight * self.count_tokens(windows))

    @torch.no_grad()
    def extended(self, schema: Schema, effects: Effects | None = None) -> "ColumnModel":
        """A copy on the CPU for a schema that has grown from this one's, with zeros for whatever is new."""
        effects = self.effects.extended(schema) if effects is None else effects
        network = ColumnModel(copy.deepcopy(self.model).cpu(), schema, self.calendar, effects)
        for name in ("identities", "cycles", "has_cycle", "cycle_path", "covariate_embedding"):
            fill_corner(getattr(network, name), getattr(self, name))
        if self.starter is not None and self.correction is not None:
            starter = self.starter
            network.start_from(copy.deepcopy(starter.prior), starter.seasons, starter.leaders.links, starter.drifting)
            assert network.correction is not None
            network.correction.shares[:] = self.correction.shares[UNSEEN].cpu()
            learned = self.correction.state_dict()
            for name, tensor in network.correction.state_dict().items():
                if name in learned:
                    fill_corner(tensor, learned[name])
        return network.eval()

    def forward(self, batch: Batch, identity_ids: Tensor | None = None) -> Tensor:
        """(batch, horizon, variates). `identity_ids` picks the identities and cycles, to drop some in training."""
        return self._in_places(batch.last(self.lookback), identity_ids)[0]

    def outlook(self, batch: Batch, start: Outlook | None = None) -> Outlook:
        """The forecast, with widths that are still to be calibrated. `start` spares the prior's run."""
        if self.correction is not None:
            candidates = self.candidates(batch, start=start).faded(self.begun(batch), self.correction.reach)
            return candidates.blend(self.correction.shares[batch.ids])
        own = self(batch)
        width = _spread(batch).expand_as(own)
        return Outlook(own, own, width, width)

    def start(self, batch: Batch) -> Outlook:
        """The prior's forecast, with the effects and the leaders."""
        assert self.starter is not None
        return self.starter(batch, self.effects)

    def prior_alone(self, batch: Batch, start: Outlook) -> Tensor:
        """The prior's mean without them."""
        assert self.starter is not None and batch.floor is not None
        if self.effects.features or self.effects.patterns or self.starter.leaders.links:
            start = self.starter.alone(batch.history, batch.ids, batch.floor)
        return start.mean

    def candidates(self, batch: Batch, start: Outlook | None = None) -> Candidates:
        start = self.start(batch) if start is None else start
        return Candidates(start, *self.correct(batch, self.step_by_step(batch, start)))

    def step_features(self, batch: Batch, start: Outlook) -> Tensor:
        assert self.correction is not None
        head = self.correction.by_step
        return head.features(start, batch, self.effects.own_covariates(batch) if head.roles else None)

    def step_by_step(self, batch: Batch, start: Outlook) -> Outlook:
        """The first part of the correction, which the inverted model has no say in."""
        assert self.correction is not None
        with without_autocast(batch.history):
            return self.correction.by_step(start, self.step_features(batch, start))

    def correct(self, batch: Batch, stepped: Outlook, identity_ids: Tensor | None = None) -> tuple[Tensor, Outlook]:
        """The own forecast of all windows, and the corrected one of the first few, which `stepped` is for."""
        own, tokens = self._in_places(batch.last(self.lookback), identity_ids)
        assert self.correction is not None and tokens is not None
        count = stepped.median.shape[0]
        with without_autocast(own):
            return own, self.correction(stepped, own[:count], tokens[:count])

    def begun(self, batch: Batch) -> Tensor:
        """(batch, 1, variates): the share of the lookback from a variate's first value on."""
        has_begun = (~batch.history[:, -self.lookback :].isnan()).cumsum(dim=1) > 0
        return has_begun.float().mean(dim=1, keepdim=True)

    def _in_places(self, batch: Batch, identity_ids: Tensor | None) -> tuple[Tensor, Tensor | None]:
        if not self.keeps_order:
            return self._forecast(batch, batch.ids if identity_ids is None else identity_ids)
        placed = self._place(batch, identity_ids)
        forecast, tokens = self._forecast(placed.batch, placed.identity_ids)
        tokens = None if tokens is None else tokens.index_select(1, placed.places)
        return forecast.index_select(2, placed.places), tokens

    def _place(self, batch: Batch, identity_ids: Tensor | None = None) -> Placed:
        return put_in_places(batch, identity_ids, hold=batch.absent is not None and self.uses_order)

    def _forecast(self, batch: Batch, identity_ids: Tensor) -> tuple[Tensor, Tensor | None]:
        """The inverted model's forecast and, if a correction needs them, its tokens."""
        with without_autocast(batch.history):  # the cycle and the effects go straight into the forecast
            window, offset, cycle, effect = self._decompose(batch, identity_ids)
        if self.correction is None:
            forecast, tokens = self.model.predict(window, offset), None
        else:
            forecast, tokens = self.model.predict_and_encode(window, offset)
        if cycle is not None:
            forecast = forecast + cycle
        return effect.restore(window.restore(forecast)), tokens

    def map_rows(self, batch: Batch, chunk: int) -> Iterator[Tensor]:
        """The attention maps, up to `chunk` rows at a time, as (batch, depth, rows, variates)."""
        if batch.absent is None or not self.uses_order:
            return self._map_rows(batch, chunk)
        placed = self._place(batch)
        pieces = enumerate(self._map_rows(placed.batch, chunk))
        own = (own_rows(piece, number * chunk, placed.places) for number, piece in pieces)
        return (piece for piece in own if piece.shape[-2])

    def _map_rows(self, batch: Batch, chunk: int) -> Iterator[Tensor]:
        parts = self._decompose(batch, batch.ids)
        return self.model.map_rows(parts.window, parts.offset, chunk)

    def _decompose(self, batch: Batch, ids: Tensor) -> Decomposition:
        if self.calendar is not None and batch.clock is None:
            ids = torch.full_like(ids, UNSEEN)  # an identity is only ever trained together with its cycle
        offset = F.embedding(ids, self.identities, padding_idx=UNSEEN)[None]

        if batch.covariates is not None:
            plans = F.linear(fill_gaps(batch.covariates).to(offset.dtype), self.covariate_embedding)
            offset = offset + F.pad(plans, (0, 0, 0, 1))[:, self.known_places[batch.ids]]  # -1 takes the zeros

        effect = self.effects(batch)
        complete = batch.complete and not self.effects.scales  # a closed step becomes a gap
        window, cycle = self.model.standardise(effect.remove(batch.history), complete), None
        if self.calendar is not None and batch.clock is not None:
            window, cycle = self._take_out_cycle(window, self.calendar.slot(batch.clock), ids)
        return Decomposition(window, offset.to(self.model.head.weight.dtype), cycle, effect)

    def _take_out_cycle(self, window: Standardised, slots: Tensor, ids: Tensor) -> tuple[Standardised, Tensor]:
        """The cycle is in the window's own scale, so that it follows a change of units."""
        has_cycle = self.has_cycle[ids, None]
        profiles = F.embedding(ids, self.cycles) * has_cycle  # (variates, slots)
        cycle = F.embedding(slots, profiles.T).mT  # (batch, variates, lookback + horizon)
        rest = window.series.to(cycle.dtype) - cycle[..., : self.lookback]
        ahead = cycle[..., self.lookback :] + has_cycle * F.linear(rest, self.cycle_path)
        return Standardised(rest, window.missing, window.mean, window.scale), ahead


def _spread(batch: Batch) -> Tensor:
    """(batch, 1, variates). For its share of gaps, a window is given the training spread, which is one."""
    scale = standardise(batch.history, complete=batch.complete).scale.mT
    gap_share = batch.history.isnan().to(scale.dtype).mean(dim=1, keepdim=True)
    return scale + gap_share + SPREAD_FLOOR


def _why_this_count(windows: Windows) -> str:
    """The sentences that follow a layer's refusal of a count, if the data's columns are not the model's."""
    why = ""
    if len(windows.absent):
        why += " If a layer uses order, the columns that the data lacks keep their places, and new ones come on top."
    if unseen := windows.names[windows.without_unseen().variates :]:
        why += f" The model wasn't trained on {quoted(unseen)}: leave such columns out, or fit a new model."
    return why
