"""What each variate should be, given the others in the same row."""

from dataclasses import dataclass

import numpy as np

from inverter.relations.anomalies.smoothing import observed_mean

RIDGE = 0.02
SCALE_FLOOR = 0.05  # in training standard deviations
MOST_FACTORS = 64
FEWEST_FACTORS = 16
LOADINGS = 2**16
ROWS_PER_FACTOR = 16


@dataclass(frozen=True)
class Gaussian:
    """A correlation matrix as `loadings @ loadings.T` plus a diagonal, so that its size is linear in the variates."""

    mean: np.ndarray  # NaN for a variate that was never observed
    scale: np.ndarray
    loadings: np.ndarray  # (variates, factors)

    @classmethod
    def fit(cls, values: np.ndarray) -> "Gaussian":
        values = values[~np.isnan(values).all(axis=1)]
        rows, variates = values.shape
        mean = observed_mean(values)
        scale = np.fmax(np.sqrt(observed_mean((values - mean) ** 2)), SCALE_FLOOR)
        factors = min(variates, rows // ROWS_PER_FACTOR, MOST_FACTORS, max(LOADINGS // variates, FEWEST_FACTORS))
        loadings = _loadings((values - mean) / scale, factors) if factors else np.zeros((variates, 0))
        return cls(mean, scale, loadings / np.linalg.norm(loadings, axis=1, keepdims=True).clip(min=1))

    def standardise(self, values: np.ndarray) -> np.ndarray:
        return (values - self.mean) / self.scale

    def residuals(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each standardised value less what the observed others imply, and the variance that the row's gaps add."""
        values = self.standardise(values)
        observed = ~np.isnan(values)
        residuals, added = np.full_like(values, np.nan), np.zeros_like(values)
        complete = self.variance()
        patterns: dict[bytes, list[int]] = {}
        for row, pattern in enumerate(np.packbits(observed, axis=1)):
            patterns.setdefault(pattern.tobytes(), []).append(row)
        for rows in patterns.values():
            columns = np.flatnonzero(observed[rows[0]])
            cells = np.array(rows)[:, None], columns
            own, left, right, variance = self._precision(columns)
            residuals[cells] = (values[cells] / own - values[cells] @ left @ right.T) * variance
            added[cells] = variance - complete[columns]
        return residuals, added

    def variance(self) -> np.ndarray:
        """Of each variate given all the others."""
        return self._precision(np.arange(len(self.mean)))[-1]

    def _precision(self, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """By Woodbury's identity it is `diag(1 / own) - left @ right.T`. Last comes one over its diagonal."""
        loadings = self.loadings[columns]
        own = 1 + RIDGE - (loadings**2).sum(axis=1)
        left = loadings / own[:, None]
        right = left @ np.linalg.inv(np.eye(loadings.shape[1]) + loadings.T @ left)
        return own, left, right, 1 / (1 / own - (left * right).sum(axis=1))


def _loadings(values: np.ndarray, factors: int) -> np.ndarray:
    """The leading principal components, from whichever of the two Gram matrices is smaller."""
    rows, variates = values.shape
    filled = np.nan_to_num(values)
    if variates > rows:
        return filled.T @ np.linalg.eigh(filled @ filled.T)[1][:, -factors:] / np.sqrt(rows)
    # Each pair is correlated over the rows that hold both, since zeros in the gaps would weaken every relation.
    squares = ((filled**2).T @ (~np.isnan(values)).astype(float)).clip(min=ROWS_PER_FACTOR)
    weights, directions = np.linalg.eigh(filled.T @ filled / np.sqrt(squares * squares.T))
    return directions[:, -factors:] * np.sqrt(weights[-factors:].clip(min=0))
