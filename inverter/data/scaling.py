"""Each column's mean and standard deviation, in float64."""

import numpy as np


def column_statistics(values: np.ndarray, *ends: int) -> tuple[np.ndarray, np.ndarray]:
    """Mean and scale of the rows before the first of `ends`. A constant column gets its value and a scale of one.

    A column that is empty or constant there has no scale yet, and takes it from the first later end that gives one.
    """
    mean, scale = _statistics(values[: ends[0]])
    for end in ends[1:]:
        lacking = ~(scale > 0)
        later_mean, scale[lacking] = _statistics(values[:end, lacking])
        mean[lacking] = np.where(np.isnan(mean[lacking]), later_mean, mean[lacking])
    return np.nan_to_num(mean), np.where(scale > 0, scale, 1.0)


def _statistics(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    observed = ~np.isnan(values)
    count = np.maximum(observed.sum(axis=0), 1)
    anchor = np.fmax.reduce(values, axis=0, initial=np.nan)
    centred = values - anchor
    offset = centred.sum(axis=0, where=observed) / count
    centred -= offset
    return anchor + offset, np.sqrt(np.square(centred, out=centred).sum(axis=0, where=observed) / count)
