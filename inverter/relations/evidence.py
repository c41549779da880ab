"""Three terms. Each learns what is normal in one signal, and gives (rows, variates) of evidence that it is not."""

from dataclasses import dataclass, replace

import numpy as np

from inverter.relations.gaussian import Gaussian
from inverter.relations.smoothing import RECENT, observed_mean, recent_mean, running_sum, without_drift

VARIANCE_FLOOR = 0.09  # as a share of the Gaussian's, which its ridge keeps above zero
ERROR_KNEE = 6
LEVEL_FLOOR = 0.1
STEP_LIMIT = 2
ALLOWANCE = 0.015  # an unrelated variate's ratio is near zero, and its sum would wander for thousands of rows
CEILING = 12
USUAL_SUM = 1.5
PERSISTENCE_LAG = 8
PERSISTENCES = 0.5, 0.92  # a residual's autocorrelation at that lag: fully trusted, and not at all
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
        # Normal data has lone spikes, which would outrank every lasting fault if they were squared in full.
        return recent_mean((ERROR_KNEE * np.arcsinh(residuals / np.sqrt(self.variance + added) / ERROR_KNEE)) ** 2)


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
        recent_share = np.fmax(observed_mean(np.where(np.isnan(z), np.nan, recent_mean(z) ** 2)), 1 / RECENT)
        level_scale = np.fmax(np.sqrt(observed_mean(without_drift(gaussian.standardise(values)) ** 2)), LEVEL_FLOOR)
        # Unrelated random walks seem related for a while. What gives them away is a residual that wanders too.
        persistence = np.nan_to_num(observed_mean(z[PERSISTENCE_LAG:] * z[:-PERSISTENCE_LAG]))
        trust = np.interp(persistence, PERSISTENCES, (1, 0)) ** 2
        term = cls(gaussian, variance, recent_share, level_scale, trust, 2 * trust)
        # A variate that often leaves its partners in normal data says little by doing so.
        usual = observed_mean(np.where(np.isnan(values), np.nan, term._measure(values, raw, added)[1]))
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


def _measured_variance(gaussian: Gaussian, residuals: np.ndarray, added: np.ndarray) -> np.ndarray:
    """The residuals' variance in a row without gaps."""
    variance = gaussian.variance()
    return variance * np.fmax(observed_mean(residuals**2 / (variance + added)), VARIANCE_FLOOR)
