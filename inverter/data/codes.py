"""Codes that stand for a missing value, such as -9999, -200 and the fill value 9.97e36."""

import re
from collections.abc import Collection

import numpy as np

FILL = 1e20  # or more, as netCDF and others write
# Nines and their like, and the limits of 16 and 32 bits, which a logger may have scaled.
_CLASSIC = re.compile(
    r"-?(99+(\.9+)?|[67]999|9+99[78]|8888+|7777+|3276\.?[78]|327\.6[78]|6553\.?5|655\.35|214748364[78]|4294967295)"
)
_COMMON = (-1, -9, -100, -127, -128, -200, -273.15, -777, -888)  # codes too, but also ordinary values
_SUSPECTS = 3  # of the lowest values, and of the highest
_FEWEST_LEVELS = 5  # a column with fewer distinct values may be a switch or a price list


def code_rows(
    column: np.ndarray, usual: tuple[float, float] | None = None, known: Collection[float] = ()
) -> np.ndarray:
    """The rows that hold a value which looks like a code, and lies well apart from the column's others.

    `usual` is the column's range in training, and `known` are the codes of the table's other columns.

    >>> code_rows(np.array([5.5, -200, 7, 6, -200, -200, 8, 9999, 4]))
    array([1, 4, 5, 7])
    """
    distinct = np.unique(column[np.isfinite(column)])
    ends = {*distinct[:_SUSPECTS].tolist(), *distinct[-_SUSPECTS:].tolist()}
    suspects = [value for value in ends if looks_like_code(value)]
    rest = column[np.isfinite(column) & ~np.isin(column, suspects)] if suspects else column[:0]
    levels = len(distinct) - len(suspects)
    if usual is not None:
        rest, levels = np.append(rest, usual), levels + _FEWEST_LEVELS
    codes = []
    for value in suspects:
        is_sure = value in known or (value <= -999 and _is_classic(value))
        if not len(rest):  # as a sensor that is dead throughout gives
            is_code = is_sure or (abs(value) >= FILL and len(distinct) == 1)
        else:
            is_code = _stands_apart(value, int((column == value).sum()), rest, levels >= _FEWEST_LEVELS, is_sure)
        codes += [value] if is_code else []
    return np.flatnonzero(np.isin(column, codes))


def looks_like_code(value: float) -> bool:
    return abs(value) >= FILL or _is_classic(value) or round(value, 4) in _COMMON


def _is_classic(value: float) -> bool:
    """Also after a trip through float32."""
    return _CLASSIC.fullmatch(f"{value:.0f}" if value % 1 == 0 else f"{value:.7g}") is not None


def _stands_apart(value: float, count: int, rest: np.ndarray, is_varied: bool, is_sure: bool) -> bool:
    low, high = rest.min(), rest.max()
    gap, size = max(low - value, value - high), max(abs(low), abs(high))
    if abs(value) >= FILL:
        return bool(gap > 1000 * size)
    spread = rest.std()
    if value > 0:  # a price or an order may be all nines too
        is_order = value == 99 and (rest == low).mean() >= 1 / 3
        is_far = gap > 3 * spread and (value >= 9999 or value > 2 * size)
        return bool(not is_order and ((is_varied and is_far) or 0 < 50 * size < value))
    if value == -1:  # among counts that reach zero it may be a return, and beside 1 a direction
        return bool(low > 1 and gap > 3 * spread)
    # A skewed column such as a concentration is wide, but never negative.
    is_apart = gap > 3 * spread or (value <= -99 and low >= 0)
    if is_sure or _is_classic(value):
        return bool(is_apart and (is_sure or is_varied or low >= 0 or gap > 50 * size))
    if value == -9:
        return bool(is_apart and low >= 0)
    return bool(is_varied and (is_apart if count > 2 else gap > 3 * (high - low)))
