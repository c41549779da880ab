"""Where training starts: the best linear model, so that the network has to learn only what that misses."""

import copy

import torch
from torch import Tensor

from inverter.data.calendar import possible_calendars
from inverter.data.split import Split
from inverter.data.windows import Windows
from inverter.errors import log
from inverter.forecast.column_model import ColumnModel
from inverter.model import InvertedModel
from inverter.training.ridge import Ridge, fit_ridge, mean_cycles
from inverter.training.settings import Training

CALENDAR_GAIN = 0.005  # a smaller drop in validation error is noise


def is_trained(model: InvertedModel) -> bool:
    """The last norm's weights start at one, and training moves them."""
    return bool((model.norm.weight != 1).any())


@torch.no_grad()
def initialise_network(
    start: ColumnModel, windows: Windows, split: Split, baseline: Ridge, training: Training
) -> ColumnModel:
    """A copy of `start`, with a calendar if one helps and, unless it is trained, a linear path."""
    model, effects = copy.deepcopy(start.model), copy.deepcopy(start.effects)
    trained = is_trained(model) or (model.linear_path is not None and bool(model.linear_path.any()))
    rest = effects.removed_from(windows)
    plain = baseline if rest is windows else fit_ridge(rest, split)
    # A trained model has never seen a series without its cycle, and could get used to one only by training.
    can_adapt = training.epochs != 0 or not trained
    seasonal = plain
    if training.calendar and model.architecture.normalize and can_adapt:
        seasonal = _choose_calendar(rest, split, plain)

    network = ColumnModel(model, windows.schema, seasonal.calendar, effects)
    network.starter, network.correction = copy.deepcopy((start.starter, start.correction))
    _set_cycles(network, windows.ids, seasonal.cycles)
    if seasonal.calendar is not None and (trained or model.linear_path is not None):
        network.cycle_path.copy_(seasonal.weight - plain.weight)
    if not trained:
        _set_linear_path(model, plain.weight, training)
    return network.eval()


@torch.no_grad()
def initialise_columns(network: ColumnModel, windows: Windows, split: Split) -> ColumnModel:
    """A copy of a fitted `network`, in which whatever has no cycle yet gets one from `windows`."""
    network = network.extended(windows.schema)
    lacking = ~network.has_cycle[windows.ids]
    if lacking.any():
        cycles = mean_cycles(network.effects.removed_from(windows), split, network.calendar)
        _set_cycles(network, windows.ids[lacking], cycles[lacking])
    return network


def _choose_calendar(windows: Windows, split: Split, plain: Ridge) -> Ridge:
    best = plain
    for calendar in [] if windows.clock is None else possible_calendars(windows.clock[: split.train]):
        candidate = fit_ridge(windows, split, calendar)
        if candidate.error < (1 - CALENDAR_GAIN) * best.error:
            best = candidate
    if best.calendar is not None:
        log.info(f"Using each column's cycle over the {best.calendar.name}: it lowers the error on held-out rows.")
    return best


def _set_cycles(network: ColumnModel, ids: Tensor, cycles: Tensor) -> None:
    network.cycles[ids] = cycles.to(network.cycles)
    network.has_cycle[ids] = cycles.any(dim=1)


def _set_linear_path(model: InvertedModel, weight: Tensor, training: Training) -> None:
    """The head starts at zero, so that the first forecast is the linear one and not noise."""
    if model.linear_path is not None:
        if not model.architecture.normalize:  # the path must then take out the window's mean and put it back itself
            weight = weight + (1 - weight.sum(dim=1, keepdim=True)) / model.architecture.lookback
        model.linear_path.copy_(weight)
    if model.linear_path is not None or training.epochs == 0:
        model.head.weight.zero_()
        model.head.bias.zero_()
