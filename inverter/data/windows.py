"""A table lined up with a model, and the batches of sliding windows that are cut from it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from inverter.data.calendar import wall_clock
from inverter.data.schema import UNSEEN, Schema, column_statistics
from inverter.data.steps import require_step
from inverter.data.table import Table
from inverter.errors import InverterError

TOKENS_PER_BATCH = 4096
TOKENS_PER_CUDA_BATCH = 65_536
FEWEST_SAMPLED = 16


class Batch(NamedTuple):
    """Some windows, on the standardised scale."""

    history: Tensor  # (batch, lookback, variates)
    ids: Tensor  # (variates,): each variate's id in the schema
    clock: Tensor | None  # (batch, lookback + horizon): local time in seconds since 1970
    covariates: Tensor | None  # (batch, lookback + horizon, known covariates)
    target: Tensor  # (batch, horizon, variates): the truth; NaN where it is missing or is not to be forecast
    complete: bool = False  # the history is known to have no gaps
    absent: Tensor | None = None  # the ids of the columns that the table lacks; None for a sample of the variates

    def scored_cells(self) -> Tensor:
        """Where the truth is known and the lookback isn't empty. A NaN forecast there counts as a failure."""
        unsupported = self.history.isnan().all(dim=1, keepdim=True)
        return ~(self.target.isnan() | unsupported)


@dataclass(frozen=True, eq=False, repr=False)
class Windows:
    """A table's columns as standardised variates, in the order of a schema. `Forecaster.match` gives one.

    A window is named by its origin, the row of its first forecast step. All windows are views of one array.
    """

    table: Table
    schema: Schema
    lookback: int
    horizon: int
    names: list[str]  # by variate, as the table spells them
    mean: np.ndarray  # by variate
    scale: np.ndarray
    series: Tensor  # (variates, rows + horizon): padded, so that a window may start at the end of the data
    ids: Tensor
    is_target: Tensor
    known: Tensor  # the variates that are the schema's known covariates
    absent: Tensor  # the ids of the schema's columns that the table lacks, unless it lacks them all
    clock: Tensor | None  # (rows + horizon,)
    complete: bool  # no row has a gap; kept on the host, since looking would make it wait for a GPU

    @classmethod
    def of(cls, table: Table, schema: Schema, lookback: int, horizon: int) -> "Windows":
        """Refuses a table that is too short, has another step, or lacks a column that the model needs."""
        rows = len(table.values)
        if rows < lookback:
            raise InverterError(f"The model looks back {lookback} rows, and the data has {rows}.")
        table = require_step(table, schema.step, schema.spacing)
        positions, ids = schema.arrange(table.names)
        values = table.values[:, positions]

        # An unseen column has no scale from training, so it takes its own.
        places = [id - 1 for id in ids if id != UNSEEN]
        own_mean, own_scale = column_statistics(values[:, len(places) :], rows)
        mean = np.append(schema.mean[places], own_mean)
        scale = np.append(schema.scale[places], own_scale)
        values -= mean
        values /= scale
        series = torch.full((len(ids), rows + horizon), torch.nan, dtype=torch.float64)
        series[:, :rows] = torch.from_numpy(values.T)

        return cls(
            table=table,
            schema=schema,
            lookback=lookback,
            horizon=horizon,
            names=[table.names[position] for position in positions],
            mean=mean,
            scale=scale,
            series=series,
            ids=torch.tensor(ids),
            is_target=torch.tensor(schema.is_target[ids]),
            known=torch.tensor([ids.index(schema.ids[name]) for name in schema.known], dtype=torch.int64),
            absent=torch.tensor(schema.absent(ids) if places else [], dtype=torch.int64),
            clock=None if table.times is None else wall_clock(table.index(0, rows + horizon), schema.zone),
            complete=bool(np.isfinite(values).all()),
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

    def to(self, device: torch.device) -> "Windows":
        series = self.series.float() if device.type == "mps" else self.series  # it has no float64
        return replace(
            self,
            series=series.to(device),
            ids=self.ids.to(device),
            is_target=self.is_target.to(device),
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
        length = self.lookback + self.horizon
        starts = origins.to(self.series.device) - self.lookback
        every_window = self.series.unfold(1, length, 1).transpose(0, 1)
        if variates is None:
            cut = every_window.index_select(0, starts).mT
            ids, is_target = self.ids, self.is_target
        else:
            cut = every_window[starts[:, None], variates].mT
            ids, is_target = self.ids[variates], self.is_target[variates]
        return Batch(
            history=cut[:, : self.lookback],
            ids=ids,
            clock=None if self.clock is None else self.clock.unfold(0, length, 1)[starts],
            covariates=every_window[starts[:, None], self.known].mT if len(self.known) else None,
            target=cut[:, self.lookback :].masked_fill(~is_target, torch.nan),
            complete=self.complete,
            absent=self.absent if variates is None and len(self.absent) else None,
        )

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
