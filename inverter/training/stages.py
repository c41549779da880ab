"""The stages after `prepare`. Each can be called alone, and returns a new record without changing the one it gets."""

import copy
from dataclasses import replace

import torch

from inverter.data.windows import Windows
from inverter.errors import InverterError
from inverter.forecast.baselines import Baselines, best_season
from inverter.forecast.blend import expected_shares
from inverter.relations.anomalies.calibration import calibrate_detector
from inverter.seeding import seeded
from inverter.training.calibration import calibrate_forecasts
from inverter.training.evaluation import score_split
from inverter.training.fitted import Fitted
from inverter.training.initialisation import initialise_columns, initialise_network
from inverter.training.interrupts import Interrupt
from inverter.training.processes import Processes, launch
from inverter.training.ridge import Ridge, fit_ridge
from inverter.training.settings import Training
from inverter.training.trainer import Trainer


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


def require_initialised(fitted: Fitted, windows: Windows) -> None:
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
        network = initialise_network(fitted.network, windows, split, ridge, fitted.training or Training())
    baselines = _best_baselines(ridge, best_season(windows, split, fitted.seasons), fitted.baselines)
    return replace(fitted, network=network, baselines=baselines, scores=None)


def _best_baselines(ridge: Ridge, period: int | None, earlier: Baselines | None) -> Baselines:
    """Baselines from a few new rows would flatter the model, so earlier ones stay unless validation says otherwise."""
    new = Baselines(ridge.weight, period or ridge.training.best_period())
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

    >>> from inverter.training import prepare
    >>> fitted, windows = prepare(forecaster.model, forecaster.read(data[:150]), Training(epochs=2, max_batches=2))
    >>> len(train(initialise(fitted, windows), windows).history)
    2

    Args:
        fitted: The record from `initialise`.
        windows: The data from `prepare`.
        processes: The device, and the processes that share each batch. By default, those that the settings ask for.
        interrupt: Ends the training early once a signal has come.
    """
    require_initialised(fitted, windows)
    training = fitted.training or Training()
    processes = processes or launch(training, fitted.network.model.head.weight.dtype)
    network = copy.deepcopy(fitted.network).to(processes.device)
    if training.epochs == 0:
        return replace(fitted, network=network)
    with seeded(processes.device, training.seed + processes.rank), torch.enable_grad():
        history = Trainer(network, windows, fitted.span.split, training, processes).run(interrupt or Interrupt())
    if network.correction is not None and fitted.intervals is None:  # no held-out rows have settled the shares yet
        prior_sees_more = fitted.context > network.lookback
        network.correction.shares[:] = expected_shares(fitted.span.split.train, network.horizon, prior_sees_more)
    return replace(fitted, network=network, history=tuple(history), scores=None)


def calibrate(fitted: Fitted, windows: Windows) -> Fitted:
    """On the validation part, settle how much of the correction to use, the intervals and the alarm thresholds.

    Without that part, any earlier ones stay.

    >>> calibrate(forecaster.fitted, forecaster.match(data)).intervals.growth.shape
    torch.Size([6])

    Args:
        fitted: The record from `initialise` or `train`.
        windows: The data from `prepare`.
    """
    require_initialised(fitted, windows)
    split = fitted.span.split
    if not split.validation:
        return fitted
    network, intervals = calibrate_forecasts(fitted.network, windows.part(split, "validation"), fitted.intervals)
    detector = calibrate_detector(fitted.network, windows, split, fitted.detector)
    return replace(fitted, network=network, intervals=intervals, detector=detector)


def score(fitted: Fitted, windows: Windows) -> Fitted:
    """Measure the errors on the test part, beside the baselines'. Without one, there are no scores.

    >>> score(forecaster.fitted, forecaster.match(data)).scores.windows
    85

    Args:
        fitted: The record from `initialise` or any later stage.
        windows: The data from `prepare`.
    """
    require_initialised(fitted, windows)
    if not fitted.span.split.test:
        return fitted
    return replace(fitted, scores=score_split(fitted, windows, fitted.span.split))
