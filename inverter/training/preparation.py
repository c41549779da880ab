"""The first stage of a fit: from a table and a model, or the outline of one, to a record and its windows."""

import copy
from dataclasses import replace
from itertools import compress

import numpy as np
import torch
import torch.nn.functional as F

from inverter.data import Reading, Table, read_table
from inverter.data.rereading import carry_over, ready_for_model
from inverter.data.schema import UNSEEN, Schema
from inverter.data.seasons import find_seasons
from inverter.data.span import Span
from inverter.data.split import ChosenSplit, Split, choose_split, split_for_training
from inverter.data.windows import Windows
from inverter.errors import InverterError, log, option
from inverter.forecast.column_model import ColumnModel
from inverter.model import InvertedModel
from inverter.prior.network import pretrained
from inverter.prior.summary import CONTEXT
from inverter.training.choices import WIDE, Outline, choose_epochs, choose_prior
from inverter.training.drift import find_drifting
from inverter.training.effects import with_effects
from inverter.training.fitted import Fitted
from inverter.training.initialisation import is_trained
from inverter.training.leaders import find_links
from inverter.training.settings import Training
from inverter.version import __version__


def prepare(
    start: InvertedModel | Outline | Fitted, table: Table, training: Training, reading: Reading | None = None
) -> tuple[Fitted, Windows]:
    """Split the rows, scale the columns, and begin the record with a copy of the model on the CPU.

    >>> fitted, windows = prepare(forecaster.fitted, forecaster.read(data.assign(c=0.5)), Training())
    >>> fitted.schema.names[-2:], windows
    (('b5', 'c'), Windows(rows=600, variates=11, lookback=24, horizon=6))

    Args:
        start: A model from `invert`, the outline of one whose sizes are to be chosen, or an earlier record, all of
            which is kept.
        table: The data, from `read_table`.
        training: The settings of this stage and the later ones.
        reading: The overrides that `table` was read with, to carry over to later tables.
    """
    if not isinstance(start, InvertedModel | Outline | Fitted):
        raise InverterError(f"prepare takes a model from invert(), or forecaster.fitted, got {type(start).__name__}.")
    reading = reading or Reading()
    table = read_table(table, reading)  # a Table comes back as it is
    reading = carry_over(Reading(id=table.settled.get("id", ()), unit=table.settled.get("unit", ())), reading)
    table = ready_for_model(table, reading.keeping(training.known), start.schema if isinstance(start, Fitted) else None)
    if isinstance(start, Fitted):
        fitted, windows = _prepare_training_on(start, table, training, reading)
    else:
        fitted, windows = _prepare_first_fit(start, table, training, reading)
    _require_targets(windows, fitted.span.split)
    if training.epochs is None:
        epochs = choose_epochs(windows, fitted.span.split)
        fitted = replace(fitted, training=replace(fitted.training or training, epochs=epochs))
    _report_choices(start, training, fitted)
    if windows.variates > WIDE and fitted.network.model.attention_name in ("full", "naive", "xformers"):
        log.info(f"At {windows.variates} variates, the 'latent' attention is much faster than this one.")
    return fitted, windows


def _prepare_first_fit(
    start: InvertedModel | Outline, table: Table, training: Training, reading: Reading
) -> tuple[Fitted, Windows]:
    if training.prior is None:
        training = replace(training, prior=choose_prior(start, training))
    shape = start if isinstance(start, Outline) else start.architecture
    split = _split(table, Schema.empty(), training, shape.lookback, shape.horizon)
    schema = Schema.empty().with_columns(table, split).with_roles(training.target, training.known)
    seasons = _seasons_of_targets(table, schema, split)
    model = start.build(table, split, seasons, training.seed) if isinstance(start, Outline) else start
    lookback, horizon = model.architecture.lookback, model.architecture.horizon
    context = lookback
    if shape.lookback is None and training.prior:
        context = max(min(CONTEXT, len(table.values)), lookback)
    windows = Windows.of(table, schema, lookback, horizon, context)
    rows = _rows_for_effects(split, training)
    windows, effects = with_effects(windows, rows, seasons, training.calendar)
    schema = windows.schema

    model = copy.deepcopy(model).cpu()  # `initialise` works in float64, which not every device has
    if model.built_in and model.head.weight.element_size() < 4:
        model.float()  # Adam's steps vanish in half precision
    if is_trained(model):
        log.warning(
            "This model is trained already, but holds nothing about any column. If it came from a Forecaster, pass "
            "that instead, which keeps each column's identity and cycle too."
        )
    network = ColumnModel(model, schema, calendar=None, effects=effects).eval()
    if training.prior:
        links = find_links(effects.removed_from(windows), split.train, seasons)
        prior = pretrained()
        drifting = find_drifting(network.start_from(prior, seasons, links), windows, rows)
        network.start_from(prior, seasons, links, drifting).eval()
    if network.order == "auto":  # the guard sorts by identity, which would reshuffle the columns at every step
        network.set_order("given")
    return Fitted(network, schema, Span.of(windows, split), reading, training, __version__, seasons, context), windows


def _prepare_training_on(earlier: Fitted, table: Table, training: Training, reading: Reading) -> tuple[Fitted, Windows]:
    if earlier.network.calendar is not None and table.times is None:
        raise InverterError("The model has learned cycles of the calendar, and the data has no times. Add them.")
    if earlier.network.correction is not None and training.prior is False:
        raise InverterError("This model was fitted with the prior, and relies on it. To do without, fit a new one.")
    training = replace(training, prior=earlier.network.correction is not None)
    if earlier.training is not None:
        # The words as they were given, since in a long table they also stand for the columns of a new series.
        known = dict.fromkeys([*earlier.training.known, *training.known])
        training = replace(training, target=training.target or earlier.training.target, known=tuple(known))

    lookback, horizon = earlier.network.lookback, earlier.network.horizon
    split = _split(table, earlier.schema, training, lookback, horizon)
    schema = earlier.schema.with_columns(table, split).with_roles(training.target, training.known)
    windows = Windows.of(table, schema, lookback, horizon, earlier.context)
    shares_columns = any(id != UNSEEN for id in earlier.schema.ids_of(table.names))
    if shares_columns:  # other columns' rows are new, whatever their times
        split = earlier.span.split_for_training_on(windows, split)

    seasons = earlier.seasons if earlier.training else _seasons_of_targets(table, schema, split)  # format 1 has none
    rows = _rows_for_effects(split, training)
    windows, effects = with_effects(windows, rows, seasons, training.calendar, earlier.network.effects)
    schema = windows.schema
    network = earlier.network.extended(schema, effects)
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
        seasons=seasons,
        history=(),
        intervals=earlier.intervals and earlier.intervals.extended(schema),
        scores=None,
    )
    return fitted, windows


def _split(table: Table, schema: Schema, training: Training, lookback: int | None, horizon: int) -> Split:
    rows, variates = table.values.shape
    if training.split is not None:
        return split_for_training(training.split, rows, lookback or 1, horizon)  # a chosen lookback will fit the split
    # Only rows with a target count. A part that fell in an outage, or on the plan at the end, would have no errors.
    counted = rows_with_targets(table, schema, training)
    shares = choose_split(len(counted), variates, horizon)
    validation, test, end = int(counted[shares.train]), int(counted[shares.learned]), int(counted[-1]) + 1
    return ChosenSplit(validation, test - validation, end - test)


def rows_with_targets(table: Table, schema: Schema, training: Training) -> np.ndarray:
    rows, is_missing = len(table.values), np.isnan(table.values)
    if not is_missing.any():
        return np.arange(rows)
    schema = schema.with_columns(table, Split(rows, 0, 0)).with_roles(training.target, training.known)
    return np.flatnonzero(~is_missing[:, schema.is_target[schema.ids_of(table.names)]].all(axis=1))


def _seasons_of_targets(table: Table, schema: Schema, split: Split) -> tuple[float, ...]:
    """The chance rhythm of a covariate, such as that of a few holidays, would take the week's place."""
    is_target = schema.is_target[schema.ids_of(table.names)]
    if not is_target.all():
        table = replace(table, values=table.values[:, is_target], names=tuple(compress(table.names, is_target)))
    return find_seasons(table, split.train)


def _rows_for_effects(split: Split, training: Training) -> int:
    """Effects have folds of their own, so they take the validation rows too, unless the user set those apart."""
    return split.learned if training.split is None else split.train


def _require_targets(windows: Windows, split: Split) -> None:
    """Each part that isn't empty needs a target value with an earlier one within a lookback of it."""
    observed = ~windows.series[windows.is_target].isnan()
    values_before = F.pad(observed.cumsum(dim=1, dtype=torch.int32), (1, 0))  # (targets, rows + 1)
    for name in Split._fields:
        part = windows.part(split, name)
        if not part.origins:
            continue
        origins = torch.tensor(part.origins)
        at_origin = values_before[:, origins]
        in_lookback = at_origin > values_before[:, (origins - windows.lookback).clamp(min=0)]
        in_horizon = at_origin < values_before[:, (origins + windows.horizon).clamp(max=part.end)]
        if not (in_lookback & in_horizon).any():
            first = part.origins.start
            raise InverterError(
                f"The {name} part, from {windows.table.index(first, first + 1)[0]}, has no target values to "
                f"forecast. Give another {option('Training.split')}, or cut the empty stretch from the data."
            )


def _report_choices(start: InvertedModel | Outline | Fitted, asked: Training, fitted: Fitted) -> None:
    """Say in one line whatever the user left open."""
    network, split, chosen = fitted.network, fitted.span.split, []
    if isinstance(start, Outline) and start.chooses_attention:
        chosen.append(f"{network.model.attention_name} attention")
    if isinstance(start, Outline) and start.lookback is None:
        for_prior = f" ({fitted.context:,} for the prior)" if fitted.context > network.lookback else ""
        chosen.append(f"a lookback of {network.lookback}{for_prior}")
        if fitted.seasons:
            chosen.append(f"seasons of {' and '.join(f'{season:g}' for season in fitted.seasons)} steps")
    if asked.prior is None and not isinstance(start, Fitted) and network.starter is None:
        chosen.append(f"no prior, which {option('Training.prior', True)} would add")
    if asked.epochs is None and fitted.training is not None:
        epochs = fitted.training.epochs
        chosen.append(f"up to {epochs} epochs" if epochs else "no training, for lack of rows")
    if asked.split is None:
        chosen.append(f"{split.train:,} training, {split.validation:,} validation and {split.test:,} test rows")
    if chosen:
        log.info(f"Chose {'; '.join(chosen)}.")
