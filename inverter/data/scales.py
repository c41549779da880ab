"""Each column's mean and scale, which put all columns on one standardised scale."""

import numpy as np

NO_SCALE = 1.0  # stands in for the scale of a column that has never moved


def column_statistics(values: np.ndarray, *ends: int) -> tuple[np.ndarray, np.ndarray]:
    """Mean and standard deviation of the rows before the first of `ends`.

    A column that is empty or constant there takes its scale from the first later end that gives one, or NO_SCALE.
    """
    mean, scale = _statistics(values[: ends[0]])
    for end in ends[1:]:
        lacking = ~(scale > 0)
        later_mean, later_scale = _statistics(values[:end, lacking])
        mean[lacking] = np.where(np.isnan(mean[lacking]), later_mean, mean[lacking])
        scale[lacking] = later_scale
    return np.nan_to_num(mean), np.where(scale > 0, scale, NO_SCALE)


def _statistics(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    observed = ~np.isnan(values)
    count = np.maximum(observed.sum(axis=0), 1)
    # Measured from one of its own values, a constant column is exactly zero, and a large offset costs no digits.
    anchor = np.fmax.reduce(values, axis=0, initial=np.nan)
    centred = values - anchor
    offset = centred.sum(axis=0, where=observed) / count
    centred -= offset
    variance = np.square(centred, out=centred).sum(axis=0, where=observed) / count
    return anchor + offset, np.sqrt(variance)
