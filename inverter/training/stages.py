"""The five stages of a fit. Each can be called alone, and returns a new record without changing the one it gets."""

import copy
import logging
from dataclasses import replace

import torch
import torch.nn.functional as F

from inverter.data import Reading, Table, read_table
from inverter.data.schema import UNSEEN, Schema
from inverter.data.span import Span
from inverter.data.split import Split, split_for_training
from inverter.data.windows import Windows
from inverter.errors import InverterError
from inverter.forecast.baselines import Baselines
from inverter.forecast.column_model import ColumnModel
from inverter.forecast.intervals import calibrate_intervals
from inverter.forecast.scores import DEFAULT_LEVEL, Scores, score_windows
from inverter.model import InvertedModel
from inverter.relations.anomalies.calibration import calibrate_detector
from inverter.seeding import seeded
from inverter.training.fitted import Fitted
from inverter.training.initialisation import initialise_columns, initialise_network, is_trained
from inverter.training.interrupts import Interrupt
from inverter.training.processes import Processes, launch
from inverter.training.ridge import Ridge, fit_ridge
from inverter.training.settings import Training
from inverter.training.trainer import Trainer
from inverter.version import __version__

log = logging.getLogger("inverter")

WIDE = 2048  # variates, above which exact attention is most of a fit's time


def prepare(
    start: InvertedModel | Fitted, table: Table, training: Training, reading: Reading | None = None
) -> tuple[Fitted, Windows]:
    """Split the rows, scale the columns, and begin the record with a copy of the model on the CPU.

    >>> fitted, windows = prepare(forecaster.fitted, forecaster.read(data.assign(c=0.5)), Training())
    >>> fitted.schema.names[-2:], windows
    (('b5', 'c'), Windows(rows=600, variates=11, lookback=24, horizon=6))

    Args:
        start: A model from `invert`, or an earlier record, all of which is kept.
        table: The data, from `read_table`.
        training: The settings of this stage and the later ones.
        reading: The overrides that `table` was read with, to carry over to later tables.
    """
    if not isinstance(start, InvertedModel | Fitted):
        raise InverterError(f"prepare takes a model from invert(), or forecaster.fitted, got {type(start).__name__}.")
    reading = reading or Reading()
    table = read_table(table, reading)  # a Table comes back as it is
    if isinstance(start, Fitted):
        fitted, windows = _prepare_training_on(start, table, training, reading)
    else:
        fitted, windows = _prepare_first_fit(start, table, training, reading)
    _require_targets(windows, fitted.span.split)
    if windows.variates > WIDE and fitted.network.model.attention_name in ("full", "naive", "xformers"):
        log.info(f"At {windows.variates} variates, the 'latent' attention is much faster than this one.")
    return fitted, windows


def _prepare_first_fit(
    model: InvertedModel, table: Table, training: Training, reading: Reading
) -> tuple[Fitted, Windows]:
    lookback, horizon = model.architecture.lookback, model.architecture.horizon
    split = split_for_training(training.split, len(table.values), lookback, horizon)
    schema = Schema.empty().with_columns(table, split).with_roles(training.target, training.known)
    windows = Windows.of(table, schema, lookback, horizon)

    model = copy.deepcopy(model).cpu()  # `initialise` works in float64, which not every device has
    if model.built_in and model.head.weight.element_size() < 4:
        model.float()  # Adam's steps vanish in half precision
    if is_trained(model):
        log.warning(
            "This model is trained already, but holds nothing about any column. If it came from a Forecaster, pass "
            "that instead, which keeps each column's identity and cycle too."
        )
    network = ColumnModel(model, schema, calendar=None).eval()
    if network.order == "auto":  # the guard sorts by identity, which would reshuffle the columns at every step
        network.set_order("given")
    return Fitted(network, schema, Span.of(windows, split), reading, training, __version__), windows


def _prepare_training_on(earlier: Fitted, table: Table, training: Training, reading: Reading) -> tuple[Fitted, Windows]:
    if earlier.network.calendar is not None and table.times is None:
        raise InverterError("The model has learned cycles of the calendar, and the data has no times. Add them.")
    if earlier.training is not None:
        # The words as they were given, since in a long table they also stand for the columns of a new series.
        known = dict.fromkeys([*earlier.training.known, *training.known])
        training = replace(training, target=training.target or earlier.training.target, known=tuple(known))

    lookback, horizon = earlier.network.lookback, earlier.network.horizon
    split = split_for_training(training.split, len(table.values), lookback, horizon)
    schema = earlier.schema.with_columns(table, split).with_roles(training.target, training.known)
    windows = Windows.of(table, schema, lookback, horizon)
    shares_columns = any(id != UNSEEN for id in earlier.schema.ids_of(table.names))
    if shares_columns:  # other columns' rows are new, whatever their times
        split = earlier.span.split_for_training_on(windows, split)

    network = earlier.network.extended(schema)
    if earlier.training is None:  # format 1, in which nobody chose to sort; `train` tries the table's order
        network.set_order("auto")

    fitted = replace(
        earlier,
        network=network,
        schema=schema,
        span=Span.of(windows, split, earlier.span),
        reading=reading,
        training=training,
        release=__version__,
        history=(),
        intervals=earlier.intervals and earlier.intervals.extended(schema),
        scores=None,
    )
    return fitted, windows


def _require_targets(windows: Windows, split: Split) -> None:
    """Each part that isn't empty needs a target value with an earlier one within a lookback of it."""
    lookback, horizon = windows.lookback, windows.horizon
    observed = ~windows.series[windows.is_target].isnan()
    values_before = F.pad(observed.cumsum(dim=1, dtype=torch.int32), (1, 0))  # (targets, rows + 1)
    for part in Split._fields:
        origins = split.origins(part, lookback, horizon)
        if not origins:
            continue
        first, end = origins.start, origins.stop
        in_lookback = values_before[:, first:end] - values_before[:, first - lookback : end - lookback]
        in_horizon = values_before[:, first + horizon : end + horizon] - values_before[:, first:end]
        if not ((in_lookback > 0) & (in_horizon > 0)).any():
            raise InverterError(
                f"The {part} part, from {windows.table.index(first, first + 1)[0]}, has no target "
                "values to forecast. Change the split, or cut the empty stretch from the data."
            )


def _require_prepared(fitted: Fitted, windows: Windows) -> None:
    """Other data would be cut at this table's rows, and other windows hold the columns under other ids."""
    if not isinstance(fitted, Fitted):
        raise InverterError(
            f"A stage takes the record from prepare, or forecaster.fitted, got {type(fitted).__name__}."
        )
    if not isinstance(windows, Windows) or windows.schema is not fitted.schema or windows.rows != fitted.span.rows:
        raise InverterError(
            "A stage takes the windows that prepare gave with its record. For other data, prepare anew."
        )


def _require_initialised(fitted: Fitted, windows: Windows) -> None:
    _require_prepared(fitted, windows)
    fitted.require_baselines()


def initialise(fitted: Fitted, windows: Windows) -> Fitted:
    """Fit, in closed form, the baselines and the linear model that training starts from. The result can forecast.

    Of a record that was fitted before, only the new columns and covariates are started so.

    >>> initialise(forecaster.fitted, forecaster.match(data)).baselines.ridge.shape
    torch.Size([6, 24])

    Args:
        fitted: The record from `prepare`.
        windows: The data from `prepare`.
    """
    _require_prepared(fitted, windows)
    split = fitted.span.split
    ridge = fit_ridge(windows, split)
    if fitted.is_initialised:
        network = initialise_columns(fitted.network, windows, split)
    else:
        network = initialise_network(fitted.network.model, windows, split, ridge, fitted.training or Training())
    return replace(fitted, network=network, baselines=_best_baselines(ridge, fitted.baselines), scores=None)


def _best_baselines(ridge: Ridge, earlier: Baselines | None) -> Baselines:
    """Baselines from a few new rows would flatter the model, so earlier ones stay unless validation says otherwise."""
    new = Baselines(ridge.weight, ridge.training.best_period())
    if earlier is None:
        return new
    if ridge.validation is None:
        return earlier
    earlier_error = ridge.validation.error(earlier.ridge)
    return earlier if earlier_error < ridge.error else new


def train(
    fitted: Fitted, windows: Windows, processes: Processes | None = None, interrupt: Interrupt | None = None
) -> Fitted:
    """Train a copy of the network on the training part, and keep the epoch that is best on the validation part.

    >>> fitted, windows = prepare(forecaster.fitted, forecaster.read(data), Training(epochs=2, max_batches=2))
    >>> len(train(fitted, windows).history)
    2

    Args:
        fitted: The record from `initialise`.
        windows: The data from `prepare`.
        processes: The device, and the processes that share each batch. By default, those that the settings ask for.
        interrupt: Ends the training early once a signal has come.
    """
    _require_initialised(fitted, windows)
    training = fitted.training or Training()
    processes = processes or launch(training, fitted.network.model.head.weight.dtype)
    network = copy.deepcopy(fitted.network).to(processes.device)
    if training.epochs == 0:
        return replace(fitted, network=network)
    with seeded(processes.device, training.seed + processes.rank), torch.enable_grad():
        history = Trainer(network, windows, fitted.span.split, training, processes).run(interrupt or Interrupt())
    return replace(fitted, network=network, history=tuple(history), scores=None)


def calibrate(fitted: Fitted, windows: Windows) -> Fitted:
    """Set the intervals and the alarm thresholds on the validation part. Without one, any earlier ones stay.

    >>> calibrate(forecaster.fitted, forecaster.match(data)).intervals.growth.shape
    torch.Size([6])

    Args:
        fitted: The record from `initialise` or `train`.
        windows: The data from `prepare`.
    """
    _require_initialised(fitted, windows)
    split = fitted.span.split
    if not split.validation:
        return fitted
    held_out = windows.part(split, "validation")
    intervals = calibrate_intervals(fitted.network, held_out, held_out.origins, fitted.intervals)
    detector = calibrate_detector(fitted.network, windows, split, fitted.detector)
    return replace(fitted, intervals=intervals, detector=detector)


def score(fitted: Fitted, windows: Windows) -> Fitted:
    """Measure the errors on the test part, beside the baselines'. Without one, there are no scores.

    >>> score(forecaster.fitted, forecaster.match(data)).scores.windows
    115

    Args:
        fitted: The record from `initialise` or any later stage.
        windows: The data from `prepare`.
    """
    _require_initialised(fitted, windows)
    if not fitted.span.split.test:
        return fitted
    return replace(fitted, scores=score_split(fitted, windows, fitted.span.split))


def score_split(fitted: Fitted, windows: Windows, split: Split, level: float = DEFAULT_LEVEL) -> Scores:
    """The scores on the test part of any split."""
    baselines = fitted.require_baselines()
    windows = windows.part(split, "test")
    if not windows.origins:
        raise InverterError(
            f"Scoring needs {windows.horizon} test rows with {windows.model_lookback} rows before them, and the data "
            f"has {split.test} test rows among {windows.rows}. Add rows, or give another split."
        )
    return score_windows(fitted.network, fitted.intervals, baselines, windows, windows.origins, level)
