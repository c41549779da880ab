"""Filters along the first axis of (time, variates). Each uses nothing later than its row, and passes over NaN."""

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view

RECENT = 10
BLOCK = 8
BLOCKS = 128
FEWEST_BLOCKS = 4


def recent_mean(values: np.ndarray) -> np.ndarray:
    """The mean of the last RECENT rows, in which a gap counts as zero."""
    padded = np.concatenate([np.zeros((RECENT - 1, *values.shape[1:])), np.nan_to_num(values)])
    return sliding_window_view(padded, RECENT, axis=0).mean(axis=-1)


def without_drift(values: np.ndarray) -> np.ndarray:
    """Less the median of the last BLOCKS block means, which follows slow drift and ignores a shorter fault."""
    blocks = len(values) // BLOCK
    means = observed_mean(values[: blocks * BLOCK].reshape(blocks, BLOCK, values.shape[1]), axis=1)
    medians = pd.DataFrame(means).rolling(BLOCKS, min_periods=FEWEST_BLOCKS).median().to_numpy()
    earlier = np.vstack([np.full((1, values.shape[1]), np.nan), medians])
    return values - earlier.repeat(BLOCK, axis=0)[: len(values)]


def running_sum(steps: np.ndarray, ceiling: float) -> np.ndarray:
    """Page's CUSUM. The ceiling lets it fall back soon after a long fault ends."""
    sums, total = np.nan_to_num(steps), np.zeros(steps.shape[1])
    for row in sums:
        total = np.minimum(np.maximum(total + row, 0), ceiling, out=row)
    return sums


def observed_mean(values: np.ndarray, axis: int = 0) -> np.ndarray:
    """np.nanmean, without its warning where nothing is observed."""
    observed = ~np.isnan(values)
    count = observed.sum(axis=axis)
    return values.sum(axis=axis, where=observed) / np.where(count > 0, count, np.nan)
