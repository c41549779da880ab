"""The last stage of a fit: once it is scored, the model learns from the held-out rows too, which are the newest."""

import copy
import math
from dataclasses import replace

import torch

from inverter.data.split import ChosenSplit, Split
from inverter.data.windows import Windows
from inverter.errors import log
from inverter.forecast.column_model import ColumnModel
from inverter.relations.anomalies.calibration import rescale_attention
from inverter.seeding import seeded
from inverter.training.calibration import calibrate_forecasts
from inverter.training.effects import fit_effects
from inverter.training.fitted import Fitted
from inverter.training.initialisation import initialise_network, is_trained
from inverter.training.interrupts import Interrupt
from inverter.training.processes import Processes, launch
from inverter.training.ridge import fit_ridge
from inverter.training.settings import Training
from inverter.training.stages import require_initialised
from inverter.training.trainer import Trainer
from inverter.training.validation import Validator

# The further training is short and slow: nothing is left to validate it, and the alarms were set on the old weights.
EPOCH_SHARE = 0.25  # of the epochs that led to the best one
PACE = 0.3  # of the learning rate
CHECKED_TOKENS = 2**12


def needs_refit(fitted: Fitted) -> bool:
    """A split that the user gave says which rows to learn from, so only a chosen one's held-out rows are taken."""
    split = fitted.span.split
    return isinstance(split, ChosenSplit) and split.train < sum(split)


def refit(
    fitted: Fitted, windows: Windows, processes: Processes | None = None, interrupt: Interrupt | None = None
) -> Fitted:
    """Learn from all rows, unless the split was given. The scores and the alarm thresholds stay the held-out ones.

    >>> from inverter.training import initialise, prepare
    >>> fitted, windows = prepare(forecaster.model, forecaster.read(data), Training(epochs=0))
    >>> fitted.span.split.train, refit(initialise(fitted, windows), windows).span.split.train
    (420, 600)

    Args:
        fitted: The record from `score`, or from any earlier stage after `prepare`.
        windows: The data from `prepare`.
        processes: The device, and the processes that share each batch. By default, those that the settings ask for.
        interrupt: Once a signal has come, the record is given back as it is.
    """
    require_initialised(fitted, windows)
    if not needs_refit(fitted):
        return fitted
    processes = processes or launch(fitted.training or Training(), fitted.network.model.head.weight.dtype)
    interrupt = interrupt or Interrupt()
    if not _is_interrupted(processes, interrupt):
        refitted = _refit(fitted, windows, processes, interrupt)
        if not _is_interrupted(processes, interrupt):
            if fitted.history and fitted.detector is not None:
                detector = rescale_attention(refitted.network, windows, fitted.detector, fitted.span.split.train)
                refitted = replace(refitted, detector=detector)
            log.info(f"Refitted on all {refitted.span.split.train:,} rows. The scores are from before that.")
            return refitted
    split = fitted.span.split
    log.warning(f"The refit is skipped, so the model isn't trained on the last {sum(split) - split.train:,} rows.")
    return fitted


def _is_interrupted(processes: Processes, interrupt: Interrupt) -> bool:
    """A signal may have reached only some of the processes, and all must take the same way."""
    return processes.total(torch.tensor([float(interrupt.asked)], device=processes.device))[0] > 0


def _refit(fitted: Fitted, windows: Windows, processes: Processes, interrupt: Interrupt) -> Fitted:
    split, span = fitted.span.split, fitted.span.refitted(windows)
    held_out = windows.part(ChosenSplit(split.train, split.validation + split.test, 0), "validation")
    # Now or never: afterwards, the errors on these rows are too small.
    network, intervals = calibrate_forecasts(fitted.network, held_out, fitted.intervals)

    fitted = _refit_closed_form(replace(fitted, network=network, intervals=intervals), windows, span.split)
    network = _train_further(fitted, windows, span.split, processes, interrupt)
    if network is not fitted.network:
        validator = Validator(network, held_out, processes, CHECKED_TOKENS)
        before, after = (validator(each).mse for each in (fitted.network, network))
        if not after < before:  # weights that do worse even on rows that they have now seen were only shaken
            network = fitted.network
    return replace(fitted, network=network, span=span)


def _refit_closed_form(fitted: Fitted, windows: Windows, whole: Split) -> Fitted:
    """The effects, the linear baseline, and a model that is no more than its start. Trained weights rely on theirs."""
    training, times, device = fitted.training or Training(), fitted.span.times, fitted.network.device
    lacks_rows = windows.clock is not None and times is not None and bool(windows.clock[0] > times.first)
    is_partial = lacks_rows or len(windows.absent) > 0  # then what earlier fits have learned must stay
    earlier = copy.deepcopy(fitted.network.effects).cpu() if is_partial else None
    effects = fit_effects(windows, whole.train, fitted.seasons, training.calendar, earlier)
    network = fitted.network.extended(fitted.schema, effects)
    if is_partial:
        return replace(fitted, network=network.to(device))

    ridge = fit_ridge(windows, whole)
    if not is_trained(network.model) and not network.model.head.weight.any():
        if network.model.linear_path is not None:
            network.model.linear_path.data.zero_()
        network = initialise_network(network, windows, whole, ridge, replace(training, epochs=0))
    baselines = replace(fitted.require_baselines(), ridge=ridge.weight)
    return replace(fitted, network=network.to(device), baselines=baselines)


def _train_further(
    fitted: Fitted, windows: Windows, whole: Split, processes: Processes, interrupt: Interrupt
) -> ColumnModel:
    """A copy of the network after a short run over all rows, or the network itself if this fit trained nothing."""
    errors = [epoch.mse for epoch in fitted.history]
    if fitted.training is None or not errors or fitted.network.order == "auto":
        return fitted.network
    best_epoch = 1 + int(torch.tensor(errors).nan_to_num(math.inf).argmin())
    training = replace(fitted.training, epochs=math.ceil(EPOCH_SHARE * best_epoch))
    network = copy.deepcopy(fitted.network).to(processes.device)
    with seeded(processes.device, training.seed + processes.rank), torch.enable_grad():
        Trainer(network, windows, whole, training, processes, PACE).run(interrupt)
    return network
