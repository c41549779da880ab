"""What known covariates and dates do to each variate: taken out of its history, and put back into its forecast."""

from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from inverter.data.calendar import DAY
from inverter.data.dates import END_DAY, FIRST_DAY, THURSDAY, DatePattern, kinds_of_day
from inverter.data.schema import UNSEEN, Schema
from inverter.data.windows import Batch, Windows
from inverter.model.standardise import fill_gaps
from inverter_variants.precision import widen, without_autocast

UNBOUNDED = 1e30  # finite, for JSON
CLOSED = 0.1  # under a smaller factor, a value says next to nothing about the level
LOG_FACTORS = (-20.0, 6.0)
ALL_DAY, HOUR = -1, 3600
CELLS_PER_CHUNK = 2_000_000
COVARIATES, DATES = 0, 1  # the columns of `Effects.is_proportional`

# Standardised, as in the data, or over the column's own size. The last two mean the same in every series.
Unit = Literal["standard", "raw", "relative"]
UNITS: tuple[Unit, ...] = ("standard", "raw", "relative")


class Feature(NamedTuple):
    """A covariate's value, held between two bounds. A level is 1 where it lies between them, and otherwise 0."""

    role: int  # its place among the schema's roles
    unit: Unit = "standard"
    low: float = -UNBOUNDED
    high: float = UNBOUNDED
    is_level: bool = False
    hour: int = ALL_DAY  # a table-wide feature may act in one hour of the day only


class Effect(NamedTuple):
    """The effects in some windows: value = zero + (rest - zero) * (1 + gain) + added, on the standardised scale.

    `added` and `gain` are (batch, time, variates) over the history and the horizon, or None if there is none.
    """

    added: Tensor | None = None
    gain: Tensor | None = None
    zero: Tensor | None = None  # (variates,): where the data's own zero lies

    def remove(self, history: Tensor) -> Tensor:
        """(batch, time, variates), the windows' first steps, without the effects. A closed step becomes a gap."""
        steps = history.shape[-2]
        if self.added is not None:
            history = history - self.added[:, :steps]
        if self.gain is None or self.zero is None:
            return history
        gain = self.gain[:, :steps]
        is_gap, is_closed = history.isnan(), 1 + gain < CLOSED
        rest = history - (history - self.zero) * gain / (1 + gain).clamp(min=CLOSED)
        # A window that is closed throughout must still be forecast, and the column's mean is all there is to go by.
        has_level = (~is_gap & ~is_closed).any(dim=-2, keepdim=True)
        return rest.masked_fill(is_closed & ~is_gap, 0).masked_fill(is_closed & has_level, torch.nan)

    def restore(self, forecast: Tensor) -> Tensor:
        """(..., batch, horizon, variates), the windows' last steps, with the effects. Quantiles keep their order."""
        steps = forecast.shape[-2]
        if self.gain is not None and self.zero is not None:
            gain = self.gain[:, -steps:]
            forecast = forecast * (1 + gain) - self.zero * gain
        return forecast if self.added is None else forecast + self.added[:, -steps:]


class Effects(nn.Module):
    """Each column's response to the features of its own covariates, and to patterns of dates. Nothing here is trained.

    The tables are indexed by the schema's ids. A weight is in the column's standard deviations or, where the effect is
    proportional, is the logarithm of a factor. On a day off, a weekday also moves by its gap to the week's rest day.
    """

    LEARNED = ("weights", "bias", "date_weights", "days_off", "weekday_gaps", "is_proportional")

    weights: Tensor  # (ids, features)
    bias: Tensor  # (ids,): makes a usual step one of no effect
    date_weights: Tensor  # (ids, patterns)
    days_off: Tensor  # (ids, patterns)
    weekday_gaps: Tensor  # (ids, 7)
    is_proportional: Tensor  # (ids, 2): for covariates, and for dates
    zero: Tensor
    sources: Tensor
    in_role: Tensor  # (roles, features)
    conversions: Tensor
    shared: Tensor
    shared_sources: Tensor
    shared_bounds: Tensor
    shared_is_level: Tensor
    shared_hours: Tensor
    kind_of_day: Tensor
    patterns_of_kind: Tensor

    def __init__(
        self, schema: Schema, features: tuple[Feature, ...] = (), patterns: tuple[DatePattern, ...] = ()
    ) -> None:
        super().__init__()
        self.features, self.patterns = features, patterns
        self.has_hours = any(feature.hour != ALL_DAY for feature in features)
        self.scales = False  # whether any effect is proportional; kept on the host, since looking would stall a GPU
        ids = len(schema.names) + 1
        self.register_buffer("weights", torch.zeros(ids, len(features)))
        self.register_buffer("bias", torch.zeros(ids))
        self.register_buffer("date_weights", torch.zeros(ids, len(patterns)))
        self.register_buffer("days_off", torch.zeros(ids, len(patterns)))
        self.register_buffer("weekday_gaps", torch.zeros(ids, 7))
        self.register_buffer("is_proportional", torch.zeros(ids, 2, dtype=torch.bool))

        # Table-wide features are computed once for all variates. The others are looked up for each.
        shared = [number for number, feature in enumerate(features) if schema.roles[feature.role].is_table_wide]
        self.own = sorted(set(range(len(features))) - set(shared))
        bounds = [(features[number].low, features[number].high) for number in shared]
        sources = torch.from_numpy(schema.sources)
        kinds, holds = kinds_of_day(patterns) if patterns else (np.zeros(0, np.int32), np.zeros((0, 0)))
        derived = {
            "zero": torch.tensor([0, *(-schema.mean / schema.scale)]).float(),
            "sources": sources,
            "in_role": torch.arange(len(schema.roles))[:, None] == torch.tensor([each.role for each in features]),
            "conversions": _conversions(schema),
            "shared": torch.tensor(shared, dtype=torch.int64),
            "shared_sources": sources[UNSEEN, [features[number].role for number in shared]],
            "shared_bounds": torch.tensor(bounds).reshape(-1, 2),
            "shared_is_level": torch.tensor([features[number].is_level for number in shared], dtype=torch.bool),
            "shared_hours": torch.tensor([features[number].hour for number in shared], dtype=torch.int64),
            "kind_of_day": torch.from_numpy(kinds),
            "patterns_of_kind": torch.from_numpy(holds).float(),
        }
        for name, tensor in derived.items():
            self.register_buffer(name, tensor, persistent=False)

    @property
    def needs_clock(self) -> bool:
        return self.has_hours or bool(self.patterns)

    def learn(self, tables: dict[str, Tensor]) -> "Effects":
        """Take these tables, each into the top left corner of the one with its name."""
        for name, table in tables.items():
            fill_corner(getattr(self, name), table)
        self.scales = bool(self.is_proportional.any())
        return self

    def tables(self) -> dict[str, Tensor]:
        return {name: getattr(self, name) for name in self.LEARNED}

    def extended(
        self, schema: Schema, features: tuple[Feature, ...] = (), patterns: tuple[DatePattern, ...] = ()
    ) -> "Effects":
        """A copy on the CPU for a schema that has grown from this one's, with zeros for whatever is new."""
        features = tuple(dict.fromkeys([*self.features, *features]))
        patterns = tuple(dict.fromkeys([*self.patterns, *patterns]))
        return Effects(schema, features, patterns).learn(self.tables())

    def forward(self, batch: Batch, dates_only: Tensor | None = None) -> Effect:
        """The effects at each step of the batch's covariates and clock. `dates_only` is a mask over its variates."""
        dtype = widen(batch.history[:, :0]).dtype
        added = log_factor = None
        with without_autocast(batch.history):
            for source, effect in self._by_source(batch, dtype).items():
                if source == COVARIATES and dates_only is not None:
                    effect = effect * ~dates_only
                if self.scales:
                    is_proportional = self.is_proportional[batch.ids, source]
                    log_factor = _plus(log_factor, effect * is_proportional)
                    effect = effect * ~is_proportional
                added = _plus(added, effect)
        if log_factor is None:
            return Effect(added)
        return Effect(added, log_factor.clamp(*LOG_FACTORS).exp() - 1, self.zero[batch.ids].to(dtype))

    def by_role(self, batch: Batch) -> Tensor:
        """(batch, variates, roles, time): what each covariate adds, or the logarithm of its factor."""
        assert batch.covariates is not None
        given, filled = _with_blank(batch.covariates.float().mT), _with_blank(fill_gaps(batch.covariates.float()))
        weights = self.weights[batch.ids, None].float() * self.in_role
        effect = weights[..., self.shared] @ self._shared_features(given, filled, batch.clock)[:, None]
        for number in self.own:
            values = self._own_feature(self.features[number], given, filled, batch.ids)
            effect = effect + weights[..., number, None] * values[:, :, None]
        return effect

    def own_covariates(self, batch: Batch) -> Tensor:
        """(batch, variates, time, roles): each variate's own covariates, standardised and with their gaps filled.

        A variate that has no column for a role gets zeros.
        """
        assert batch.covariates is not None
        return _with_blank(fill_gaps(batch.covariates))[:, self.sources[batch.ids]].mT

    def feature_values(self, covariates: Tensor, clock: Tensor | None, ids: Tensor) -> Tensor:
        """(time, known) -> (variates, features, time), which is what the weights multiply."""
        given, filled = _with_blank(covariates.T[None]), _with_blank(fill_gaps(covariates[None]))
        values = covariates.new_empty(len(ids), len(self.features), len(covariates))
        values[:, self.shared] = self._shared_features(given, filled, None if clock is None else clock[None])
        for number in self.own:
            values[:, number] = self._own_feature(self.features[number], given, filled, ids)[0]
        return values

    def removed_from(self, windows: Windows) -> Windows:
        """The whole table without its effects. Both must be on one device."""
        if not self.features and not self.patterns:
            return windows
        rows, series = windows.rows, windows.series.clone()
        clock = None if windows.clock is None else windows.clock[None, :rows]
        covariates = series[windows.known, :rows].T[None] if len(windows.known) else None
        # Each chunk fills all the covariates, so it is no smaller than they are.
        size = max(CELLS_PER_CHUNK // rows, len(windows.known), 1)
        for part, ids in zip(series[:, :rows].split(size), windows.ids.split(size), strict=True):
            history = part.T[None]
            part.copy_(self(Batch(history, ids, clock, covariates, history)).remove(history)[0].T)
        return replace(windows, series=series, complete=windows.complete and not self.scales)

    def _by_source(self, batch: Batch, dtype: torch.dtype) -> dict[int, Tensor]:
        effects = {}
        if self.features and batch.covariates is not None:
            effects[COVARIATES] = self._of_covariates(batch.covariates.to(dtype), batch.clock, batch.ids)
        if self.patterns and batch.clock is not None:
            effects[DATES] = self._of_dates(batch.clock, batch.ids).to(dtype)
        return effects

    def _of_covariates(self, covariates: Tensor, clock: Tensor | None, ids: Tensor) -> Tensor:
        given, filled = _with_blank(covariates.mT), _with_blank(fill_gaps(covariates))
        weights = self.weights[ids].to(filled.dtype)
        effect = self.bias[ids, None].to(filled.dtype)
        if len(self.own) < len(self.features):
            effect = effect + weights[:, self.shared] @ self._shared_features(given, filled, clock)
        for number in self.own:
            effect = effect + weights[:, number, None] * self._own_feature(self.features[number], given, filled, ids)
        return effect.mT

    def _shared_features(self, given: Tensor, filled: Tensor, clock: Tensor | None) -> Tensor:
        """A level is read before the gaps are filled, since nothing lies between two labels."""
        low, high = self.shared_bounds.to(filled.dtype)[:, :, None].unbind(dim=1)
        given, filled = given[:, self.shared_sources], filled[:, self.shared_sources]
        level = (given > low) & (given < high)
        values = torch.where(self.shared_is_level[:, None], level.to(filled.dtype), filled.maximum(low).minimum(high))
        if not self.has_hours:
            return values
        applies = self.shared_hours[:, None] == ALL_DAY
        if clock is not None:
            applies = applies | (self.shared_hours[:, None] == (clock % DAY // HOUR)[:, None])
        return values * applies

    def _own_feature(self, feature: Feature, given: Tensor, filled: Tensor, ids: Tensor) -> Tensor:
        sources = self.sources[ids, feature.role]
        scale, shift = self.conversions[UNITS.index(feature.unit), sources].to(filled.dtype)[:, :, None].unbind(dim=1)
        value = (given if feature.is_level else filled)[:, sources] * scale + shift
        if feature.is_level:
            return ((value > feature.low) & (value < feature.high)).to(filled.dtype)
        return value.clamp(feature.low, feature.high)

    def _of_dates(self, clock: Tensor, ids: Tensor) -> Tensor:
        # Counted from the table's first entry, no day is negative, so division rounds alike in every runtime.
        day = (clock - (FIRST_DAY - 1) * DAY).clamp(0, (END_DAY - FIRST_DAY + 1) * DAY) // DAY
        kind, weekday = self.kind_of_day[day].long(), (day + (FIRST_DAY - 1 + THURSDAY) % 7) % 7
        by_kind = self.patterns_of_kind @ self.date_weights[ids].T
        is_off = (self.patterns_of_kind @ self.days_off[ids].T).clamp(max=1)  # two holidays make one day off
        gaps = F.embedding(weekday, self.weekday_gaps[ids].T)
        return F.embedding(kind, by_kind) + F.embedding(kind, is_off) * gaps


def typical_size(mean: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """About the mean of a column's values that aren't zero, such as a price while the item is on sale."""
    root_mean_square = np.hypot(mean, scale)
    return root_mean_square**2 / np.maximum(np.abs(mean), 0.1 * root_mean_square)


def fill_corner(table: Tensor, learned: Tensor) -> None:
    """Put what was learned for a smaller schema into the top left corner of a `table` on the CPU."""
    table[tuple(slice(size) for size in learned.shape)] = learned.cpu()


def _conversions(schema: Schema) -> Tensor:
    """(units, known + 1, 2): the scale and shift from a standardised covariate to each unit."""
    places = [schema.ids[name] - 1 for name in schema.known]
    raw = np.stack([schema.scale[places], schema.mean[places]], axis=1)
    standard = np.broadcast_to([1.0, 0.0], raw.shape)
    relative = raw / typical_size(schema.mean[places], schema.scale[places])[:, None]
    return _with_blank(torch.tensor(np.stack([standard, raw, relative]), dtype=torch.float32))


def _with_blank(covariates: Tensor) -> Tensor:
    """(..., known, time) with one more, all zeros, which is the source of a variate that has none."""
    return F.pad(covariates, (0, 0, 0, 1))


def _plus(total: Tensor | None, term: Tensor) -> Tensor:
    return term if total is None else total + term
