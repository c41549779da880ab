"""A table lined up with a model, and the batches of sliding windows that are cut from it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from inverter.data.calendar import step_seconds, wall_clock
from inverter.data.scales import column_statistics
from inverter.data.schema import UNSEEN, Schema
from inverter.data.split import Split
from inverter.data.steps import require_step
from inverter.data.table import Table

TOKENS_PER_BATCH = 4096
TOKENS_PER_CUDA_BATCH = 65_536
FEWEST_SAMPLED = 16


class Batch(NamedTuple):
    """Some windows, on the standardised scale."""

    history: Tensor  # (batch, lookback, variates); NaN before the table's first row
    ids: Tensor  # (variates,): each variate's id in the schema
    clock: Tensor | None  # (batch, lookback + horizon): local time in seconds since 1970
    covariates: Tensor | None  # (batch, lookback + horizon, known covariates)
    target: Tensor  # (batch, horizon, variates): the truth; NaN where it is missing or is not to be forecast
    complete: bool = False  # the history is known to have no gaps
    absent: Tensor | None = None  # the ids of the columns that the table lacks; None for a sample of the variates
    floor: Tensor | None = None  # (variates,): where zero lies for a column that was never negative, and else -inf
    origins: Tensor | None = None  # (batch,): the row of each window's first forecast step

    def last(self, rows: int) -> "Batch":
        """The same windows with only the last `rows` of their history, as views."""
        start = self.history.shape[1] - rows
        clock = None if self.clock is None else self.clock[:, start:]
        covariates = None if self.covariates is None else self.covariates[:, start:]
        history = self.history[:, start:]
        # Not `_replace`, whose result torch.compile loses at a graph break.
        return Batch(
            history, self.ids, clock, covariates, self.target, self.complete, self.absent, self.floor, self.origins
        )

    def scored_cells(self) -> Tensor:
        """Where the truth is known and the lookback isn't empty. A NaN forecast there counts as a failure."""
        unsupported = self.history.isnan().all(dim=1, keepdim=True)
        return ~(self.target.isnan() | unsupported)


@dataclass(frozen=True, eq=False, repr=False)
class Windows:
    """A table's columns as standardised variates, in the order of a schema. `Forecaster.match` gives one.

    A window is named by its origin, the row of its first forecast step. All windows are cut from one array. One that
    starts before the first row is padded with gaps.
    """

    table: Table
    schema: Schema
    lookback: int  # a window's whole history
    model_lookback: int  # the last rows of that, which the inverted model sees
    horizon: int
    names: list[str]  # by variate, as the table spells them
    mean: np.ndarray  # by variate
    scale: np.ndarray
    series: Tensor  # (variates, rows + horizon): padded, so that a window may start at the end of the data
    ids: Tensor
    is_target: Tensor
    floor: Tensor  # by variate, as in a Batch
    known: Tensor  # the variates that are the schema's known covariates
    absent: Tensor  # the ids of the schema's columns that the table lacks, unless it lacks them all
    clock: Tensor | None  # (rows + horizon,)
    complete: bool  # no row has a gap; kept on the host, since looking would make it wait for a GPU
    origins: range  # those that may be asked for
    end: int  # no row from here on is a target

    @classmethod
    def of(cls, table: Table, schema: Schema, lookback: int, horizon: int, context: int | None = None) -> "Windows":
        """Refuses a table that has another step, or lacks a column that the model needs.

        `lookback` is the inverted model's. With a `context`, the windows are that long.
        """
        rows = len(table.values)
        table = schema.conform(require_step(table, schema.step, schema.spacing))
        positions, ids, is_target = schema.arrange(table)
        values = table.values[:, positions]

        # An unseen column has no scale from training, so it takes its own.
        places = [id - 1 for id in ids if id != UNSEEN]
        own_mean, own_scale = column_statistics(values[:, len(places) :], rows)
        mean = np.append(schema.mean[places], own_mean)
        scale = np.append(schema.scale[places], own_scale)
        never_negative = schema.never_negative[ids] & ~(values < 0).any(axis=0)
        values -= mean
        values /= scale
        series = torch.full((len(ids), rows + horizon), torch.nan, dtype=torch.float64)
        series[:, :rows] = torch.from_numpy(values.T)

        # No variate here uses the covariate of a series that is absent, so any other can stand in for it.
        variates = {id: variate for variate, id in enumerate(ids)}
        known = [variates.get(schema.ids[name]) for name in schema.known]
        stand_in = next((variate for variate in known if variate is not None), 0)

        return cls(
            table=table,
            schema=schema,
            lookback=max(lookback, context or 0),
            model_lookback=lookback,
            horizon=horizon,
            names=[table.names[position] for position in positions],
            mean=mean,
            scale=scale,
            series=series,
            ids=torch.tensor(ids),
            is_target=torch.tensor(is_target),
            floor=torch.from_numpy(np.where(never_negative, -mean / scale, -np.inf)),
            known=torch.tensor([stand_in if variate is None else variate for variate in known], dtype=torch.int64),
            absent=torch.tensor(schema.absent(ids) if places else [], dtype=torch.int64),
            clock=None if table.times is None else wall_clock(table.index(0, rows + horizon), schema.zone),
            complete=bool(np.isfinite(values).all()),
            origins=range(1, rows + 1),
            end=rows,
        )

    @property
    def rows(self) -> int:
        return len(self.table.values)

    @property
    def variates(self) -> int:
        return len(self.names)

    @property
    def targets(self) -> list[str]:
        """The columns to forecast, in the table's order, which is the order that results are shown in."""
        is_target = dict(zip(self.names, self.is_target.tolist(), strict=True))
        return [name for name in self.table.names if is_target[name]]

    def shortened(self) -> "Windows":
        """The same windows, no longer than the inverted model's own lookback. Nothing is copied."""
        return replace(self, lookback=self.model_lookback)

    def with_outliers(self) -> "Windows":
        """The windows of the table as it was read."""
        if self.table.with_outliers is None:
            return self
        return Windows.of(self.table.with_outliers, self.schema, self.model_lookback, self.horizon, self.lookback)

    def part(self, split: Split, name: str) -> "Windows":
        """The windows of one part, whose `origins` say where they are. None has a target in a later part."""
        return replace(self, origins=split.origins(name, self.model_lookback, self.horizon), end=split.rows(name).stop)

    def to(self, device: torch.device) -> "Windows":
        series = self.series.float() if device.type == "mps" else self.series  # it has no float64
        return replace(
            self,
            series=series.to(device),
            ids=self.ids.to(device),
            is_target=self.is_target.to(device),
            floor=self.floor.to(device, series.dtype),
            known=self.known.to(device),
            absent=self.absent.to(device),
            clock=None if self.clock is None else self.clock.to(device),
        )

    def without_unseen(self) -> "Windows":
        seen = slice(int((self.ids != UNSEEN).sum()))
        return replace(
            self,
            names=self.names[seen],
            mean=self.mean[seen],
            scale=self.scale[seen],
            series=self.series[seen],
            ids=self.ids[seen],
            is_target=self.is_target[seen],
            floor=self.floor[seen],
        )

    def in_units(self, standardised: Tensor) -> Tensor:
        """(..., variates) in the data's units and in float64, which a large offset needs."""
        if standardised.device.type == "mps":
            standardised = standardised.cpu()
        mean = torch.from_numpy(self.mean).to(standardised.device)
        scale = torch.from_numpy(self.scale).to(standardised.device)
        return torch.addcmul(mean, standardised.double(), scale)

    def batch(self, origins: Tensor, variates: Tensor | None = None) -> Batch:
        """Copy out the windows at `origins`, for all variates or some."""
        # Looking at origins that are on a GPU would make the host wait for it.
        earliest = int(origins.min()) if origins.device.type == "cpu" and len(origins) else self.origins.start
        padding = max(self.lookback - earliest, 0)
        origins = origins.to(self.series.device)
        cut = self._cut_padded if padding else self._cut
        chosen = slice(None) if variates is None else variates

        values = cut(origins, variates)
        target = values[:, self.lookback :].masked_fill(~self.is_target[chosen], torch.nan)
        if self.end < self.rows:
            beyond = self._rows_at(origins)[:, self.lookback :, None] >= self.end
            target = target.masked_fill(beyond, torch.nan)
        return Batch(
            history=values[:, : self.lookback],
            ids=self.ids[chosen],
            clock=self._clock_at(origins),
            covariates=cut(origins, self.known) if len(self.known) else None,
            target=target,
            complete=self.complete and not padding,
            absent=self.absent if variates is None and len(self.absent) else None,
            floor=self.floor[chosen],
            origins=origins,
        )

    def _rows_at(self, origins: Tensor) -> Tensor:
        """(windows, lookback + horizon), and negative before the first row."""
        return origins[:, None] + torch.arange(-self.lookback, self.horizon, device=origins.device)

    def _cut(self, origins: Tensor, variates: Tensor | None) -> Tensor:
        """(windows, lookback + horizon, variates)."""
        every_window = self.series.unfold(1, self.lookback + self.horizon, 1).transpose(0, 1)
        starts = origins - self.lookback
        if variates is None:
            return every_window.index_select(0, starts).mT
        return every_window[starts[:, None], variates].mT

    def _cut_padded(self, origins: Tensor, variates: Tensor | None) -> Tensor:
        """The same cell by cell, which is slower, for windows that may start before the first row."""
        if variates is None:
            variates = torch.arange(self.variates, device=origins.device)
        rows = self._rows_at(origins)[:, None]
        return self.series[variates[:, None], rows.clamp(min=0)].masked_fill_(rows < 0, torch.nan).mT

    def _clock_at(self, origins: Tensor) -> Tensor | None:
        """Before the first row, the clock runs back in even steps. Those rows hold no values, so that will do."""
        if self.clock is None:
            return None
        rows = self._rows_at(origins)
        return self.clock[rows.clamp(min=0)] + rows.clamp(max=0) * round(step_seconds(self.table.step or "D"))

    def batches(self, origins: range | Tensor, tokens: int | None = None) -> Iterator[Batch]:
        """Every window at `origins`, in order, a few at a time. A window costs `tokens`, or one for each variate."""
        if isinstance(origins, range):
            origins = torch.tensor(origins)
        budget = TOKENS_PER_CUDA_BATCH if self.series.is_cuda else TOKENS_PER_BATCH
        size = max(1, budget // (tokens or self.variates))
        for start in range(0, len(origins), size):
            yield self.batch(origins[start : start + size])

    def sample(self, origins: range, tokens: int) -> Tensor:
        """All of `origins`, or a fixed random subset that holds about `tokens` variate windows, oldest first."""
        shuffled = torch.randperm(len(origins), generator=torch.Generator().manual_seed(0))
        chosen = shuffled[: max(FEWEST_SAMPLED, tokens // self.variates)].sort().values
        return torch.tensor(origins)[chosen]

    def __repr__(self) -> str:
        return f"Windows(rows={self.rows}, variates={self.variates}, lookback={self.lookback}, horizon={self.horizon})"
