"""Everything that detection learns in `fit`: the normal state, and the scores that normal rows reach."""

from dataclasses import dataclass, fields, is_dataclass
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from inverter.data.split import Split
from inverter.data.windows import Windows
from inverter.errors import InverterError
from inverter.forecast.named_model import NamedModel
from inverter.relations.normal import Normal, score
from inverter.relations.signals import read_signals
from inverter.relations.smoothing import RECENT

LOWEST_RATE, HIGHEST_RATE = 1e-4, 0.5
RATES = np.geomspace(LOWEST_RATE, HIGHEST_RATE, 64)
FEWEST_SCORES = 40
TAIL_SCORES = 100
STRETCHES = 16
FAULT_MARGIN = 1.25
# Budgets as (cells, but at least this many rows).
FITTED_VALUES = 2**20, 512
FORECAST_VALUES = 2**17, 64


@dataclass(frozen=True)
class Detector:
    normal: Normal
    constant: np.ndarray  # by variate: it had one value throughout training
    judged: np.ndarray  # by variate: it had values in training, and isn't known in advance
    thresholds: np.ndarray  # one for each of RATES
    rows: np.ndarray  # how many scores the thresholds rest on

    def threshold(self, rate: float) -> float:
        if not isinstance(rate, Real) or not LOWEST_RATE <= rate <= HIGHEST_RATE:
            raise InverterError(
                f"false_alarm_rate is a share of rows from {LOWEST_RATE} to {HIGHEST_RATE}, such as 0.01, got {rate!r}."
            )
        return float(np.interp(np.log(rate), np.log(RATES), self.thresholds))

    @classmethod
    def from_tensors(cls, tensors: dict[str, Tensor]) -> "Detector":
        if not tensors:
            raise InverterError(
                f"This model has no alarm threshold: that takes {FEWEST_SCORES} rows with values past the first "
                "lookback, in the validation part and the end of the training part. Fit it on more rows."
            )
        try:
            return _assemble(cls, tensors)
        except KeyError as error:
            raise InverterError(f"The model's detector lacks {error}, so its file is damaged. Fit it anew.") from error


def calibrate(network: NamedModel, windows: Windows, split: Split) -> dict[str, Tensor]:
    """A Detector as flat tensors, or none if there are too few rows. No row is scored by a state fitted on it."""
    fitted, forecast = (max(cells // windows.variates, rows) for cells, rows in (FITTED_VALUES, FORECAST_VALUES))
    rows = range(max(split.train - fitted, 0), split.train + min(split.validation, forecast))
    first = max(split.train - forecast, windows.lookback)

    training = windows.series[:, : split.train]
    constant = (training.nan_to_num() == 0).all(dim=1).numpy()
    judged = (~training.isnan().all(dim=1)).index_fill(0, windows.known, False).numpy()
    signals = read_signals(network, windows, constant, rows, range(first, rows.stop))

    def held_out(part: np.ndarray) -> tuple[Normal, np.ndarray]:
        normal = Normal.fit(signals.hiding(part | validation))
        scores = score(normal.evidence(signals, judged).total[part]).clip(min=1)  # below that lies only rounding
        return normal, scores[~np.isnan(signals.values[part][:, judged]).all(axis=1)]

    stretch = (np.array(rows) - first) * STRETCHES // (split.train - first)
    validation = stretch >= STRETCHES
    folds = [(stretch >= 0) & ~validation & (stretch % 2 == parity) for parity in (0, 1)]
    normal, scores = held_out(validation)
    earlier = np.concatenate([held_out(fold)[1] for fold in folds])
    scores = _pooled(scores, earlier)
    if len(scores) < FEWEST_SCORES:
        return {}
    return _flatten(Detector(normal, constant, judged, _thresholds(scores), np.array([len(scores)])))


def _pooled(validation: np.ndarray, training: np.ndarray) -> np.ndarray:
    """Alarms come in runs, so the validation part holds too few of them to show the tail. Training rows fill it in."""
    if len(validation) >= FEWEST_SCORES and len(training):
        # The network has seen those rows, so they move to the validation part's level, as far as chance can't explain.
        gap = np.log(np.median(validation) / np.median(training))
        chance = 2 * np.log(training).std() * np.sqrt(2 * RECENT / len(validation))
        training = training * np.exp(gap - np.clip(gap, -chance, chance))
        training = training[training <= FAULT_MARGIN * validation.max()]  # one old fault must not mute every alarm
    return np.concatenate([training, validation])


def _thresholds(scores: np.ndarray) -> np.ndarray:
    """Quantiles where there are scores enough, and beyond them a power-law tail by Hill's estimator."""
    scores = np.sort(scores)
    tail = min(TAIL_SCORES, len(scores) // 5)
    edge, share = scores[-tail - 1], tail / len(scores)
    extrapolated = edge * (share / RATES) ** np.log(scores[-tail:] / edge).mean()
    return np.where(share > RATES, extrapolated, np.quantile(scores, 1 - RATES))


def _flatten(state: Any, prefix: str = "") -> dict[str, Tensor]:
    tensors: dict[str, Tensor] = {}
    for name, part in vars(state).items():
        if is_dataclass(part):
            tensors |= _flatten(part, f"{prefix}{name}.")
        else:  # half the size in the file, and still finer than any threshold
            tensors[prefix + name] = torch.tensor(part.astype(np.float32) if part.ndim > 1 else part)
    return tensors


def _assemble(kind: Any, tensors: dict[str, Tensor], prefix: str = "") -> Any:
    parts = {}
    for field in fields(kind):
        if is_dataclass(field.type):
            parts[field.name] = _assemble(field.type, tensors, f"{prefix}{field.name}.")
        else:
            tensor = tensors[prefix + field.name]
            parts[field.name] = (tensor.double() if tensor.is_floating_point() else tensor).numpy()
    return kind(**parts)
