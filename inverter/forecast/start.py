"""Where training starts: the best linear model, found in closed form, so the network learns only what that misses."""

import logging
from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from inverter.data.split import Split
from inverter.data.windows import Windows
from inverter.forecast.baselines import Baselines
from inverter.forecast.calendar import Calendar, possible_calendars
from inverter.forecast.linear import Moments, best_ridge
from inverter.forecast.named_model import NamedModel
from inverter.model import InvertedModel
from inverter.model.standardise import fill_gaps, standardise

log = logging.getLogger("inverter")

SAMPLES = 100_000
CALENDAR_GAIN = 0.005  # a smaller drop in validation error is noise


def start(model: InvertedModel, windows: Windows, split: Split, use_calendar: bool) -> tuple[NamedModel, Baselines]:
    """On the CPU, fit the baselines, and give `model` its covariate effects, its calendar and its linear path."""
    parts = [
        windows.sample(split.origins(part, windows.lookback, windows.horizon), SAMPLES)
        for part in ("train", "validation")
    ]
    plain = [Moments.of(_pairs(windows, origins)) for origins in parts]
    baselines = Baselines(best_ridge(*plain), plain[0].best_period())

    effects = _covariate_effects(windows, split.train)
    rest = _without_effects(windows, effects) if effects.numel() else windows
    training, validation = plain if rest is windows else [Moments.of(_pairs(rest, origins)) for origins in parts]
    weight = with_cycle = best_ridge(training, validation)
    calendar, cycles, error = None, torch.zeros(windows.variates, 0), validation.error(weight)
    if use_calendar and windows.clock is not None and model.architecture.normalize:
        for candidate in possible_calendars(windows.clock[: split.train]):
            shape = _mean_cycles(rest, parts[0], candidate)
            training, validation = (Moments.of(_pairs(rest, origins, (candidate, shape))) for origins in parts)
            fitted = best_ridge(training, validation)
            if validation.error(fitted) < (1 - CALENDAR_GAIN) * error:
                calendar, cycles, with_cycle, error = candidate, shape, fitted, validation.error(fitted)
    if calendar is not None:
        log.info(f"Using each column's cycle over the {calendar.name}: it lowers the validation error.")

    named = NamedModel(model, windows.variates, windows.ids[windows.known].tolist(), calendar)
    with torch.no_grad():
        named.effects[1:], named.cycles[1:], named.has_cycle[1:] = effects, cycles, cycles.any(dim=1)
        # A linear path that isn't zero was trained before, and training goes on from there.
        if model.linear_path is not None and not model.linear_path.any():
            if not model.architecture.normalize:
                weight = weight + (1 - weight.sum(dim=1, keepdim=True)) / windows.lookback
            if calendar is not None:
                named.cycle_path.copy_(with_cycle - weight)
            model.linear_path.copy_(weight)
            model.head.weight.zero_()
            model.head.bias.zero_()
    return named, baselines


def _pairs(
    windows: Windows, origins: Tensor, cycle: tuple[Calendar, Tensor] | None = None
) -> Iterator[tuple[Tensor, Tensor]]:
    """The targets' pasts and futures, each centred on the past's mean."""
    for batch in windows.batches(origins):
        window = standardise(batch.history)
        past, future = window.series * window.scale, fill_gaps(batch.future) - window.mean
        if cycle is not None and batch.clock is not None:
            calendar, shape = cycle
            expected = shape.T[calendar.slot(batch.clock)].mT * window.scale
            past, future = past - expected[..., : windows.lookback], future - expected[..., windows.lookback :]
        usable = ~(batch.history.isnan().all(dim=1) | batch.future.isnan().all(dim=1))
        yield past[usable], future[usable]


def _mean_cycles(windows: Windows, origins: Tensor, calendar: Calendar) -> Tensor:
    """(variates, slots): the mean standardised value at each point of the cycle."""
    total = torch.zeros(calendar.slots, windows.variates, dtype=torch.float64)
    count = torch.zeros(calendar.slots, dtype=torch.int64)
    for batch in windows.batches(origins):
        assert batch.clock is not None
        slots = calendar.slot(batch.clock[:, : windows.lookback]).flatten()
        total.index_add_(0, slots, standardise(batch.history).series.mT.flatten(0, 1))
        count += slots.bincount(minlength=calendar.slots)
    return total.T / count.clamp(min=1)


def _covariate_effects(windows: Windows, rows: int) -> Tensor:
    """(variates, known), by regressing changes on changes: levels would credit a covariate with any shared trend."""
    if not len(windows.known):
        return torch.zeros(windows.variates, 0)
    changes = windows.series[:, :rows].diff(dim=1).nan_to_num()
    effects = Moments.of([(changes[windows.known].T, changes.T)]).ridge(1e-3)
    return effects.index_fill(0, windows.known, 0)


def _without_effects(windows: Windows, effects: Tensor) -> Windows:
    return replace(windows, series=windows.series - effects @ windows.series[windows.known].nan_to_num())
