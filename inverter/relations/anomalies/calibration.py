"""What a fit learns for its alarms: the normal state, and the scores that normal rows reach."""

from dataclasses import dataclass, replace
from numbers import Real

import numpy as np

from inverter.data.names import quoted
from inverter.data.split import Split
from inverter.data.windows import Windows
from inverter.errors import InverterError, log, option
from inverter.forecast.column_model import ColumnModel
from inverter.relations.anomalies.evidence import AttentionTerm, NormalState, anomaly_score
from inverter.relations.anomalies.signals import Signals, read_signals
from inverter.relations.anomalies.smoothing import RECENT

LOWEST_RATE, HIGHEST_RATE = 1e-4, 0.5
RATES = np.geomspace(LOWEST_RATE, HIGHEST_RATE, 64)  # model files hold a threshold for each
FEWEST_SCORES = 40
ENOUGH_SCORES = 500  # to replace thresholds that rest on more
TAIL_SCORES = 100
STRETCHES = 16
FAULT_MARGIN = 1.25
# How much data the normal state is fitted on, and how much of that the network forecasts.
FITTED_CELLS, FEWEST_FITTED_ROWS = 2**20, 512
FORECAST_CELLS, FEWEST_FORECAST_ROWS = 2**17, 64


@dataclass(frozen=True, eq=False)
class Detector:
    """Its arrays follow the schema's order, for the columns that the schema had when it was calibrated."""

    normal: NormalState
    constant: np.ndarray  # by column: it had one value throughout training
    judged: np.ndarray  # by column: it had values in training, and isn't known in advance
    thresholds: np.ndarray  # one for each of RATES
    rows: int  # how many scores the thresholds rest on

    def threshold(self, rate: float) -> float:
        """The score that a share `rate` of normal rows exceeds."""
        if not isinstance(rate, Real) or not LOWEST_RATE <= rate <= HIGHEST_RATE:
            raise InverterError(
                f"{option('false_alarm_rate')} is a share of rows from {LOWEST_RATE} to {HIGHEST_RATE}, such as 0.01, "
                f"got {rate!r}."
            )
        return float(np.interp(np.log(rate), np.log(RATES), self.thresholds))

    @property
    def judged_ids(self) -> set[int]:
        return set((np.flatnonzero(self.judged) + 1).tolist())


def calibrate_detector(
    network: ColumnModel, windows: Windows, split: Split, earlier: Detector | None
) -> Detector | None:
    """A new detector, or the `earlier` one if the data has too few rows or only some of that one's columns."""
    if earlier is None:
        return _fit_detector(network, windows, split)
    ids = set(windows.ids.tolist())
    absent = [windows.schema.names[id - 1] for id in sorted(earlier.judged_ids - ids)]
    has_new_columns = max(ids) > len(earlier.judged)
    if absent and not has_new_columns:
        return earlier
    detector = _fit_detector(network, windows, split)
    rows_needed = FEWEST_SCORES if has_new_columns else min(earlier.rows, ENOUGH_SCORES)
    if detector is None or detector.rows < rows_needed:
        log.warning(
            f"The alarms stay as they were: setting them anew takes {rows_needed} rows past the first lookback."
        )
        return earlier
    if absent:
        log.warning(f"The alarms are set anew for this data's columns, and no longer cover {quoted(absent)}.")
    return detector


def rescale_attention(network: ColumnModel, windows: Windows, detector: Detector, end: int) -> Detector:
    """For a network that was trained further. Its attention moves more, which on the old scale would raise alarms."""
    windows = windows.shortened()
    forecast_rows = max(FORECAST_CELLS // windows.variates, FEWEST_FORECAST_ROWS)
    rows = range(max(end - forecast_rows, 0), end)
    scale = AttentionTerm.fit(read_signals(network, windows, detector.constant, rows, rows).attention).scale
    term = AttentionTerm(np.where(np.isnan(scale), detector.normal.attention.scale, scale))
    return replace(detector, normal=replace(detector.normal, attention=term))


def _fit_detector(network: ColumnModel, windows: Windows, split: Split) -> Detector | None:
    """None if there are too few rows. No row is scored by a state that was fitted on it."""
    windows = windows.shortened()
    if split.train <= windows.lookback or split.learned - windows.lookback < FEWEST_SCORES:
        return None
    constant, judged = _sort_columns(windows, split)

    # The rows around the end of the training part. Forecasting is the costly part, so it gets fewer of them.
    fitted_rows = max(FITTED_CELLS // windows.variates, FEWEST_FITTED_ROWS)
    forecast_rows = max(FORECAST_CELLS // windows.variates, FEWEST_FORECAST_ROWS)
    end = split.train + min(split.validation, forecast_rows)
    rows = range(max(split.train - fitted_rows, 0), end)
    forecast = range(max(split.train - forecast_rows, windows.lookback), end)
    signals = read_signals(network, windows, constant, rows, forecast)

    row_numbers = np.array(rows)
    in_validation = row_numbers >= split.train
    normal = NormalState.fit(signals.hiding(in_validation))
    validation_scores = _scores_at(in_validation, normal, signals, judged)

    # The forecast training rows are cut into stretches. The odd ones are scored without them, then the even ones.
    in_stretches = (row_numbers >= forecast.start) & ~in_validation
    stretch = (row_numbers - forecast.start) * STRETCHES // (split.train - forecast.start)
    training_scores = []
    for parity in (0, 1):
        in_fold = in_stretches & (stretch % 2 == parity)
        without_fold = NormalState.fit(signals.hiding(in_fold | in_validation))
        training_scores.append(_scores_at(in_fold, without_fold, signals, judged))

    scores = _pooled(validation_scores, np.concatenate(training_scores))
    if len(scores) < FEWEST_SCORES:
        return None
    return Detector(normal, constant, judged, _thresholds(scores), len(scores))


def _sort_columns(windows: Windows, split: Split) -> tuple[np.ndarray, np.ndarray]:
    """Which of the schema's columns are constant, and which can be judged."""
    training = windows.series[:, : split.train]
    has_values = ~training.isnan().all(dim=1)
    constant, judged = np.zeros((2, len(windows.schema.names)), dtype=bool)
    columns = windows.ids.numpy() - 1
    constant[columns] = (training.nan_to_num() == 0).all(dim=1).numpy()
    judged[columns] = has_values.index_fill(0, windows.known, False).numpy()
    return constant, judged


def _scores_at(rows: np.ndarray, normal: NormalState, signals: Signals, judged: np.ndarray) -> np.ndarray:
    """The scores of those of the marked rows that hold something to judge."""
    scores = anomaly_score(normal.evidence(signals, judged).total[rows])
    is_empty = np.isnan(signals.values[rows][:, judged]).all(axis=1)
    return scores[~is_empty].clip(min=1)  # below that lies only rounding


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
    edge, tail_share = scores[-tail - 1], tail / len(scores)
    tail_index = np.log(scores[-tail:] / edge).mean()
    extrapolated = edge * (tail_share / RATES) ** tail_index
    return np.where(tail_share > RATES, extrapolated, np.quantile(scores, 1 - RATES))
