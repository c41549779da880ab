"""The normal state. Each of its three terms watches one signal, and gives evidence that a cell is not normal."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from inverter.relations.anomalies.gaussian import Gaussian
from inverter.relations.anomalies.signals import Signals
from inverter.relations.anomalies.smoothing import RECENT, observed_mean, recent_mean, running_sum, without_drift

VARIANCE_FLOOR = 0.09  # as a share of the Gaussian's, which its ridge keeps above zero
ERROR_KNEE = 6
LEVEL_FLOOR = 0.1
STEP_LIMIT = 2
ALLOWANCE = 0.015  # an unrelated variate's ratio is near zero, and its sum would wander for thousands of rows
CEILING = 12
USUAL_SUM = 1.5
PERSISTENCE_LAG = 8
PERSISTENCES = 0.5, 0.92  # a residual's autocorrelation at that lag: fully trusted, and not at all
LEVEL_WEIGHT = 0.25  # a variate that wanders often strays from its median
ATTENTION_WEIGHT = 0.3
ATTENTION_FLOOR = 0.02


@dataclass(frozen=True)
class ErrorTerm:
    """The one-step error, less the part that the other variates' errors explain."""

    gaussian: Gaussian
    variance: np.ndarray

    @classmethod
    def fit(cls, errors: np.ndarray) -> "ErrorTerm":
        gaussian = Gaussian.fit(errors)
        return cls(gaussian, _measured_variance(gaussian, *gaussian.residuals(errors)))

    def __call__(self, errors: np.ndarray) -> np.ndarray:
        residuals, added = self.gaussian.residuals(errors)
        z = residuals / np.sqrt(self.variance + added)
        # Normal data has lone spikes, which would outrank every lasting fault if they were squared in full.
        return recent_mean((ERROR_KNEE * np.arcsinh(z / ERROR_KNEE)) ** 2)


@dataclass(frozen=True)
class RelationTerm:
    """How far a variate lies from what the others imply, and how long it has ignored them."""

    gaussian: Gaussian
    variance: np.ndarray
    recent_share: np.ndarray  # of that variance, what is left in a recent mean
    level_scale: np.ndarray
    distance_weight: np.ndarray
    sum_weight: np.ndarray

    @classmethod
    def fit(cls, values: np.ndarray) -> "RelationTerm":
        gaussian = Gaussian.fit(values)
        raw, added = gaussian.residuals(values)
        residuals = without_drift(raw)
        variance = _measured_variance(gaussian, residuals, added)
        z = residuals / np.sqrt(variance + added)
        recent_squares = np.where(np.isnan(z), np.nan, recent_mean(z) ** 2)
        recent_share = np.fmax(observed_mean(recent_squares), 1 / RECENT)
        levels = without_drift(gaussian.standardise(values))
        level_scale = np.fmax(np.sqrt(observed_mean(levels**2)), LEVEL_FLOOR)

        # Unrelated random walks seem related for a while. What gives them away is a residual that wanders too.
        persistence = np.nan_to_num(observed_mean(z[PERSISTENCE_LAG:] * z[:-PERSISTENCE_LAG]))
        trust = np.interp(persistence, PERSISTENCES, (1, 0)) ** 2
        term = cls(gaussian, variance, recent_share, level_scale, distance_weight=trust, sum_weight=2 * trust)

        # A variate that often leaves its partners in normal data says little by doing so.
        _, sums = term._measure(values, raw, added)
        usual = observed_mean(np.where(np.isnan(values), np.nan, sums))
        return replace(term, sum_weight=term.sum_weight / np.fmax(usual / USUAL_SUM, 1) ** 2)

    def __call__(self, values: np.ndarray) -> np.ndarray:
        distance, sums = self._measure(values, *self.gaussian.residuals(values))
        return self.distance_weight * distance + self.sum_weight * sums

    def _measure(self, values: np.ndarray, residuals: np.ndarray, added: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        scale = np.sqrt(self.variance + added)
        z = without_drift(residuals / scale)
        # What a missing partner would have explained may be slow, so it is not expected to average out.
        distance = recent_mean(z * scale / np.sqrt(self.recent_share * self.variance + added)) ** 2

        # The log-likelihood ratio of "moves on its own" to "follows the others". Its sum shows a break under noise.
        alone = without_drift(self.gaussian.standardise(values)) / self.level_scale
        ratio = (z**2 - alone**2) / 2 + np.log((scale / self.level_scale).clip(LEVEL_FLOOR, 1))
        # Without its partners a variate does move on its own, so such rows count for less.
        steps = ratio.clip(-STEP_LIMIT, STEP_LIMIT) * self.variance / scale**2
        return distance, running_sum(steps - ALLOWANCE, CEILING)


@dataclass(frozen=True)
class AttentionTerm:
    """The change in the attention that a variate receives, after SARAD (NeurIPS 2024)."""

    scale: np.ndarray

    @classmethod
    def fit(cls, attention: np.ndarray) -> "AttentionTerm":
        return cls(np.maximum(np.sqrt(observed_mean(without_drift(attention) ** 2)), ATTENTION_FLOOR))

    def __call__(self, attention: np.ndarray) -> np.ndarray:
        return ATTENTION_WEIGHT * recent_mean(without_drift(attention) / self.scale) ** 2


class Evidence(NamedTuple):
    """Each is (rows, the model's columns), and zero for a cell that isn't judged."""

    error: np.ndarray
    relation: np.ndarray
    attention: np.ndarray

    @property
    def total(self) -> np.ndarray:
        return self.error + self.relation + self.attention


@dataclass(frozen=True)
class NormalState:
    error: ErrorTerm
    relation: RelationTerm
    attention: AttentionTerm

    @classmethod
    def fit(cls, signals: Signals) -> "NormalState":
        return cls(
            ErrorTerm.fit(signals.errors), RelationTerm.fit(signals.values), AttentionTerm.fit(signals.attention)
        )

    def evidence(self, signals: Signals, judged: np.ndarray) -> Evidence:
        """`judged` marks the columns that may be at fault. The others only inform what is expected of these."""
        cells = judged & ~np.isnan(signals.values)
        terms = self.error(signals.errors), self.relation(signals.values), self.attention(signals.attention)
        return Evidence(*(np.where(cells, term, 0) for term in terms))

    def without_forecasts(self, values: np.ndarray, judged: np.ndarray) -> np.ndarray:
        """Stands in for the error term in the first lookback, where the model's forecasts would raise false alarms.

        As far as the relation term can't judge a variate, it counts its jumps and its distance from its median.
        """
        # The error term subtracts the model's bias, which steps don't have.
        steps = np.diff(values, axis=0, prepend=np.nan) + self.error.gaussian.mean
        jumps = self.error(steps)
        usual = pd.DataFrame(jumps).mask(np.isnan(steps)).expanding().median()  # the last value is a poor forecast
        levels = without_drift(self.relation.gaussian.standardise(values)) / self.relation.level_scale
        evidence = jumps / np.fmax(usual.to_numpy(), 1) + LEVEL_WEIGHT * recent_mean(levels) ** 2
        return np.where(judged & ~np.isnan(values), (1 - self.relation.distance_weight) * evidence, 0)


def anomaly_score(evidence: np.ndarray) -> np.ndarray:
    """One number a row, which reads roughly as standard deviations. A norm lets one variate stand out among many."""
    return np.sqrt(np.linalg.norm(evidence, axis=1))


def _measured_variance(gaussian: Gaussian, residuals: np.ndarray, added: np.ndarray) -> np.ndarray:
    """The residuals' variance in a row without gaps."""
    variance = gaussian.variance()
    return variance * np.fmax(observed_mean(residuals**2 / (variance + added)), VARIANCE_FLOOR)
