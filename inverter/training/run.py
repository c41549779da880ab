"""A whole fit: the stages in turn, in every process, under one handler for Ctrl-C."""

from collections.abc import Callable

from inverter.data.windows import Windows
from inverter.training.fitted import Fitted
from inverter.training.interrupts import holding_interrupts
from inverter.training.processes import launch
from inverter.training.refitting import needs_refit, refit
from inverter.training.settings import Training
from inverter.training.stages import calibrate, initialise, score, train


def run_stages(fitted: Fitted, windows: Windows, save: Callable[[Fitted], None], save_early: bool) -> Fitted:
    """Those after `prepare`. `save` gets the result and, with `save_early`, each usable record before it."""
    processes = launch(fitted.training or Training(), fitted.network.model.head.weight.dtype)
    fitted = initialise(fitted, windows)
    with holding_interrupts() as interrupt:  # Ctrl-C and SIGTERM end the training, and the rest still runs
        fitted = train(fitted, windows, processes, interrupt)
        fitted = calibrate(fitted, windows)
        if save_early:
            save(fitted)  # scoring can take longer than a scheduler waits after SIGTERM
        fitted = score(fitted, windows)
        if save_early and needs_refit(fitted):
            save(fitted)
        fitted = refit(fitted, windows, processes, interrupt)
        save(fitted)
        processes.meet()  # if one left early and died of a signal, its launcher would kill the one that saves
    return fitted
