"""Everything that training leaves behind, and the steps that produce it."""

import copy
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch

from inverter.data import Reading, Table, require_step
from inverter.data.split import Split, SplitSpec, split_for_training, split_rows
from inverter.errors import InverterError
from inverter.forecast.baselines import Baselines
from inverter.forecast.columns import Columns, Matched
from inverter.forecast.interrupts import holding_interrupts
from inverter.forecast.intervals import Intervals
from inverter.forecast.named_model import NamedModel
from inverter.forecast.processes import launch
from inverter.forecast.scores import Scores, score
from inverter.forecast.settings import Training
from inverter.forecast.span import Span
from inverter.forecast.start import start
from inverter.forecast.training import Validation, train
from inverter.model import InvertedModel
from inverter.seeding import seeded

log = logging.getLogger("inverter")

WIDE = 2048


@dataclass(frozen=True)
class Fitted:
    network: NamedModel
    columns: Columns
    span: Span
    reading: Reading
    baselines: Baselines
    intervals: Intervals
    history: list[Validation]

    @property
    def lookback(self) -> int:
        return self.network.model.architecture.lookback

    @property
    def horizon(self) -> int:
        return self.network.model.architecture.horizon

    def match(self, table: Table) -> Matched:
        if len(table.values) < self.lookback:
            raise InverterError(f"The model looks back {self.lookback} rows, and the data has {len(table.values)}.")
        if self.network.calendar is not None and table.times is None:
            log.warning("The data has no times, so the learned cycles and identities go unused.")
        table = require_step(table, self.span.step, self.span.spacing)
        return self.columns.match(table, self.lookback, self.horizon, self.span.zone)

    def evaluate(self, data: Matched, split: SplitSpec | None = None, level: float = 90) -> Scores:
        rows = len(data.table.values)
        parts = self.span.held_out(data.table) if split is None else split_rows(split, rows)
        origins = parts.origins("test", self.lookback, self.horizon)
        if not origins:
            raise InverterError(
                f"Scoring needs {self.horizon} test rows with {self.lookback} rows before them, and the data has "
                f"{parts.test} test rows among {rows}. Add rows, or give another split."
            )
        return score(self.network, self.baselines, self.intervals, data, origins, level)


@contextmanager
def fitting(
    model: InvertedModel, table: Table, training: Training, reading: Reading
) -> Iterator[tuple[Fitted, Matched]]:
    """Train a copy of `model`. The caller's model and random state are left alone.

    Ctrl-C and SIGTERM end the training early, and are held back until the block ends, so that it can keep the result.
    """
    lookback, horizon = model.architecture.lookback, model.architecture.horizon
    split = split_for_training(training.split, len(table.values), lookback, horizon)
    columns = Columns.of(table, split, training.target, training.known)
    span = Span.of(table, split)
    data = columns.match(table, lookback, horizon, span.zone)
    _require_targets(data, split)
    if data.windows.variates > WIDE and model.attention_name in ("full", "naive", "xformers"):
        log.info(f"At {data.windows.variates} variates, the 'latent' attention is much faster than this one.")

    model = copy.deepcopy(model).cpu()  # the start is found in float64, which not every device has
    if model.built_in and model.head.weight.element_size() < 4:
        model.float()  # Adam's steps vanish in half precision
    processes = launch(training, model.head.weight.dtype)
    network, baselines = start(model, data.windows, split, training.calendar)
    with holding_interrupts() as interrupt:
        with seeded(processes.device, training.seed + processes.rank), torch.enable_grad():
            history = train(network, data.windows, split, training, processes, interrupt)
        intervals = Intervals.calibrate(network, data.windows, split.origins("validation", lookback, horizon))
        yield Fitted(network, columns, span, reading, baselines, intervals, history), data
        # If a process left early and died of a signal, its launcher would kill the one that is still saving.
        processes.meet()


def _require_targets(data: Matched, split: Split) -> None:
    """Each part needs a target value that has an earlier one within a lookback of it."""
    windows = data.windows
    seen = (~windows.series.isnan())[windows.is_target].cumsum(dim=1, dtype=torch.int32)
    seen = torch.nn.functional.pad(seen, (1, 0))
    for part in Split._fields:
        origins = split.origins(part, windows.lookback, windows.horizon)
        before, at, after = (
            seen[:, origins.start + shift : origins.stop + shift] for shift in (-windows.lookback, 0, windows.horizon)
        )
        if not ((before < at) & (at < after)).any():
            raise InverterError(
                f"The {part} part, from {data.table.index(origins.start, origins.start + 1)[0]}, has no target values "
                "to forecast. Change the split, or cut the empty stretch from the data."
            )
