"""compare(): several attentions on one table, with the same budget and the same seeds."""

import logging
import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import product
from typing import Any

from inverter.adapt import NAMES, Attention, resolve_attention
from inverter.adapt.factory import DEFAULT_DIM, name_of
from inverter.backtesting.ranking import REFERENCE, Comparison, Run
from inverter.backtesting.trials import Trial, require_one_device
from inverter.data import Reading, read_table
from inverter.data.names import unique_names
from inverter.errors import InverterError, cause, log, option, require_count
from inverter.forecaster import Data
from inverter.model import invert
from inverter.training import Training
from inverter.training.choices import AUTO, Outline
from inverter.training.interrupts import keeping_what_is_done
from inverter.training.progress import Steps

OF_ONE_LAYER = ("call", "residual", "feedforward")  # which a built-in attention has no use for


def compare(
    attentions: Iterable[Attention] | Mapping[str, Attention],
    data: Data,
    *,
    horizon: int,
    seeds: int = 3,
    lookback: int | None = None,
    training: Training | None = None,
    reading: Reading | None = None,
    **options: Any,
) -> Comparison:
    """Train each attention on the same rows with the same budget, and say which differences are beyond chance.

    "none" is always among them. A layer that fails gets a row with the reason. Ctrl-C gives the runs that are finished.

    >>> import torch
    >>> from inverter import Training, compare
    >>> quick = Training(epochs=1, max_batches=2)
    >>> result = compare(["flow", torch.nn.MultiheadAttention], data, horizon=6, seeds=1, dim=16, training=quick)
    >>> sorted(result.table["attention"])
    ['MultiheadAttention', 'flow', 'none']

    Args:
        attentions: Whatever `invert` takes, or "module:factory". A dict gives them names of your own.
        data: A path, a frame or a (time, variates) array.
        horizon: Time steps to forecast.
        seeds: How many runs of each, with the seeds from that of `training` on.
        lookback: The rows of history that each model sees. By default, chosen.
        training: As for `fit`. The prior is left out unless you ask for it, since it would mask the differences.
        reading: Overrides for how the data is read.
        options: More arguments for `invert`, such as `dim` and `depth`. Without a `dim`, a layer's own is used for all.
    """
    require_count(option("seeds"), seeds)
    training = require_one_device(training or Training())
    training = replace(training, prior=bool(training.prior))
    reading = (reading or Reading()).keeping(training.known)
    layers = _by_name(attentions)
    Outline(REFERENCE, horizon, lookback)  # bad sizes are no fault of any layer
    invert(REFERENCE, lookback=lookback or 96, horizon=horizon, **_options_for(REFERENCE, options))
    table = read_table(data, reading)
    width = None if options.get("dim") else _shared_width(layers.values(), options)

    steps, runs, failures = Steps(), [], {}
    plan = list(product(range(training.seed, training.seed + seeds), layers))  # so that Ctrl-C leaves some of each
    with keeping_what_is_done() as stop:
        for number, (seed, name) in enumerate(plan, 1):
            if name in failures:
                continue
            try:
                with steps.step(f"Run {number} of {len(plan)}: {name}, seed {seed}"):
                    start = _outline(layers[name], horizon, lookback, options, width)
                    trial = Trial.run(start, table, replace(training, seed=seed), reading)
                with steps.quietly(logging.ERROR):
                    runs.append(_measured(name, seed, trial))
            except Exception as error:  # somebody's layer may raise anything
                if not runs:  # the first run has no attention, so the fault is the data's or a setting's
                    raise
                failures[name] = str(error) if isinstance(error, InverterError) else cause(error)
                log.warning(f"{name} failed: {failures[name]}")
    if not runs:
        log.warning("Interrupted before any run was finished, so there is no result.")
        raise KeyboardInterrupt
    if stop.asked:
        log.warning(f"Interrupted after {len(runs)} of {len(plan)} runs. The results are those of the finished ones.")
    return Comparison.of([run for run in runs if run.attention not in failures], failures, is_complete=not stop.asked)


def _by_name(attentions: Iterable[Attention] | Mapping[str, Attention]) -> dict[str, Attention]:
    """The reference comes first."""
    if isinstance(attentions, str) or not isinstance(attentions, Iterable) or callable(attentions):
        raise InverterError('compare takes a list of attentions, as in compare(["full", MyLayer], data, horizon=12).')
    if isinstance(attentions, Mapping):
        pairs = [(str(name), layer) for name, layer in attentions.items()]
    else:
        pairs = [(layer if isinstance(layer, str) else name_of(layer), layer) for layer in attentions]
    layers: list[tuple[str, Attention]] = [(REFERENCE, REFERENCE)]
    for pair in pairs:
        if pair not in layers:
            layers.append(pair)
    for _, layer in layers:
        if isinstance(layer, str) and ":" not in layer:  # a mistyped name needn't wait for its turn
            _resolved(layer)
    if len(layers) == 1:
        raise InverterError(f"Name an attention to compare with none: {', '.join(NAMES)}, or a layer of your own.")
    return dict(zip(unique_names(name for name, _ in layers), (layer for _, layer in layers), strict=True))


def _resolved(layer: Attention) -> Attention:
    return resolve_attention(layer) if isinstance(layer, str) and layer != AUTO else layer


def _options_for(layer: Attention, options: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in options.items() if key not in OF_ONE_LAYER or not isinstance(layer, str)}


def _width(layer: Attention, options: Mapping[str, Any]) -> int | None:
    """None if the layer can't be built so. Its run will say why."""
    try:
        layer = _resolved(layer)
        return invert(layer, lookback=96, horizon=1, **_options_for(layer, options)).architecture.dim
    except Exception:
        return None


def _shared_width(layers: Iterable[Attention], options: Mapping[str, Any]) -> int | None:
    widths = (_width(layer, options) for layer in layers if layer not in NAMES)
    return next((width for width in widths if width not in (None, DEFAULT_DIM)), None)


def _outline(
    layer: Attention, horizon: int, lookback: int | None, options: Mapping[str, Any], width: int | None
) -> Outline:
    """A layer that can't take another's width keeps its own."""
    layer = _resolved(layer)
    own = _options_for(layer, options)
    if width and _width(layer, own | {"dim": width}):
        own["dim"] = width
    return Outline(layer, horizon, lookback, own)


def _measured(name: str, seed: int, trial: Trial) -> Run:
    model, training = trial.fitted.network.model, trial.fitted.training
    if training is not None and training.epochs == 0:
        raise InverterError(
            f"Without training, all attentions give one forecast. Give more rows, or {option('Training.epochs', 10)}."
        )
    if not math.isfinite(trial.scores.mse):
        raise InverterError("Its forecasts of the test part are not finite.")
    return Run(
        attention=name,
        seed=seed,
        scores=trial.scores,
        validation_mse=trial.validation_mse,
        epochs=len(trial.fitted.history) or (training and training.epochs) or 0,
        train_seconds=trial.train_seconds,
        forecast_ms=1000 * trial.forecast_seconds(),
        peak_mb=trial.step_bytes() / 1e6,
        parameters=sum(parameter.numel() for parameter in model.parameters()),
        architecture=model.architecture,
    )
