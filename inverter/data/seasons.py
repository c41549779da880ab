"""The lengths of a table's seasons, from its step and from its values."""

import numpy as np
import pandas as pd

from inverter.data.calendar import DAY, HOUR, WEEK, YEAR, step_seconds
from inverter.data.steps import describe_step
from inverter.data.table import Table, minute_of_week

MOST_COLUMNS, MOST_ROWS = 64, 8192  # a sample of this size shows a season as well as the whole table
FEWEST_REPEATS = 3
# A period's strength is the share of the differences between rows that vanishes at that distance.
PLAIN, STRONG = 0.15, 0.5
NEARLY = 0.7  # of the best strength; a period's multiples are as strong as it is, and must not win by chance
SIGNIFICANT = 4.0  # standard errors
WEEKLY = 0.1  # the strength that seven seasons must have over other numbers of them
USUAL_PERIODS = np.array([4, 7, 12, 24, 48, 52, 96, 144, 168, 288, 336, 365, 672, 1440])


def find_seasons(table: Table, rows: int) -> tuple[float, ...]:
    """None, one or two periods in steps, the shorter first. Only the first `rows` are looked at.

    >>> from inverter.data import read_table
    >>> find_seasons(read_table(np.sin(np.arange(300) * 2 * np.pi / 17)[:, None]), 300)
    (17.0,)
    """
    of_calendar = () if table.times is None or table.step is None else calendar_seasons(table.step)
    if table.closed and table.times is not None and table.step is not None:
        of_calendar = _open_seasons(table.times[0], table.step, table.closed)
    series = _sample(table, rows)
    if not of_calendar:
        return _seasons_in(series, PLAIN)
    found = _seasons_in(series, STRONG)
    if not found or _is_harmonic(found[0], of_calendar):
        return of_calendar
    return tuple(sorted([found[0], of_calendar[0]]))


def calendar_seasons(step: str) -> tuple[float, ...]:
    """The two shortest of the day, the week and the year that hold two steps or more.

    >>> calendar_seasons("15min"), calendar_seasons("D"), calendar_seasons("W-FRI"), calendar_seasons("YS")
    ((96.0, 672.0), (7.0, 365.25), (52.18,), ())
    """
    seconds = step_seconds(step)
    if seconds < 1:
        return ()
    cycles = (HOUR, DAY) if seconds < 60 else (DAY, WEEK, YEAR)
    periods = [round(cycle / seconds, 2) for cycle in cycles if cycle >= 2 * seconds][:2]
    if "business day" in describe_step(step):
        return tuple(float(round(period)) for period in periods)
    return tuple(365.25 if period == 365.24 else period for period in periods)


def _open_seasons(start: pd.Timestamp, step: str, closed: tuple[int, ...]) -> tuple[float, ...]:
    """The same where some hours or days have no rows. The day is a season only if all days are equally long."""
    week = pd.date_range(start.tz_localize(None), periods=round(WEEK / step_seconds(step)), freq=step)
    minutes = minute_of_week(week)
    days = np.unique(minutes[~np.isin(minutes, closed)] // 1440, return_counts=True)[1]
    periods = [days[0] if np.ptp(days) == 0 else 0, days.sum(), round(days.sum() * YEAR / WEEK, 2)]
    return tuple(dict.fromkeys(float(period) for period in periods if period >= 2))[:2]


def _is_harmonic(period: float, seasons: tuple[float, ...]) -> bool:
    """Whether one of the seasons holds `period` a whole number of times. A long one holds almost any, so few count."""
    return _divides(period, seasons[0]) or (_divides(period, seasons[-1]) and seasons[-1] < 4.5 * period)


def _sample(table: Table, rows: int) -> np.ndarray:
    """(columns, rows): the recent rows of some columns that move, without their trends and with a variance of one."""
    by_name = np.argsort(table.names)  # so that the order of the table changes nothing
    chosen = by_name[:: -(-len(by_name) // MOST_COLUMNS)]
    recent = table.values[max(rows - MOST_ROWS, 0) : rows, chosen]
    series = np.full(recent.T.shape, np.nan)
    for values, rest in zip(recent.T, series, strict=True):
        at = np.flatnonzero(np.isfinite(values))
        if len(at) < 4 * FEWEST_REPEATS:
            continue
        centred = values[at] - np.median(values[at])
        centred = centred.clip(*np.quantile(centred, [0.002, 0.998]))  # a few spikes would hide all the rest
        residual = centred - np.polyval(np.polyfit(at, centred, 1), at)
        if residual.std() > 1e-9 * centred.std():
            rest[at] = residual / residual.std()
    return series[np.isfinite(series).any(axis=1)]


def _seasons_in(series: np.ndarray, least_strength: float) -> tuple[float, ...]:
    if not len(series):
        return ()
    correlation = _autocorrelation(series)
    periods = np.arange(2, series.shape[1] // FEWEST_REPEATS + 1)
    # A wandering series may come back once by chance, so the second return must show too, if more faintly.
    once, twice = (_strength(correlation, times * periods, periods) for times in (1, 2))
    strength = np.minimum(once, 2 * twice)
    around = np.pad(strength, 1, constant_values=-np.inf)
    is_peak = (strength >= around[:-2]) & (strength >= around[2:]) & (strength >= least_strength)
    peaks = dict(zip(periods[is_peak].tolist(), strength[is_peak].tolist(), strict=True))

    columns = _independent_columns(series[:, 1:] - max(correlation[1], 0) * series[:, :-1])
    real = [period for period in peaks if _standard_errors(correlation, period) * columns**0.5 >= SIGNIFICANT]
    if not real:
        return ()
    best = max(real, key=peaks.__getitem__)
    shortest = min(period for period in peaks if _divides(period, best) and peaks[period] >= NEARLY * peaks[best])
    first = _refine(correlation, shortest)
    if first % 7 == 0 and first >= 7 * 12 and any(abs(7 * period / first - 1) < 0.03 for period in peaks):
        return first / 7, first
    return (first, 7 * first) if _has_week(correlation, first) else (first,)


def _divides(period: float, longer: float) -> bool:
    times = max(round(longer / period), 1)
    return abs(longer / times - period) <= max(0.5, 0.03 * period)


def _autocorrelation(series: np.ndarray) -> np.ndarray:
    """By lag, over all columns. It is one less half the mean squared difference, so that a repeat gives exactly one."""
    observed, values = np.isfinite(series), np.nan_to_num(series)
    length = series.shape[1]
    counts, sums, squares = np.fft.rfft([observed, values, values**2], 2 * length)
    pairs = np.fft.irfft((counts * counts.conj()).sum(axis=0))[:length]
    differences = np.fft.irfft(((squares * counts.conj()).real - np.abs(sums) ** 2).sum(axis=0))[:length]
    variance = max(np.square(values).sum() / max(observed.sum(), 1), 1e-12)
    return np.where(pairs > 0.5, 1 - differences / pairs.clip(min=1) / variance, 0)


def _strength(correlation: np.ndarray, lags: np.ndarray, periods: np.ndarray) -> np.ndarray:
    """How much more alike rows are at each lag than over the period around it."""
    area = np.concatenate([[0], np.cumsum((correlation[1:] + correlation[:-1]) / 2)])
    before, after = (np.interp(lags + side * periods / 2, np.arange(len(area)), area) for side in (-1, 1))
    usual = (after - before) / periods
    return (correlation[lags] - usual) / np.maximum(1 - usual, 1e-9)


def _standard_errors(correlation: np.ndarray, period: int) -> float:
    """How far the correlations at the first multiples of `period` lie above those halfway between them.

    Neighbouring rows are far from independent, so this is measured on what is new after a stride: a short one shows
    a sharp season, and a long one a smooth season.
    """
    lags = np.arange(period, 2 * len(correlation) // 3 + 1, period)[:FEWEST_REPEATS]
    found = []
    for stride in {1, max(period // 32, 1), max(period // 8, 1)}:
        gap = (_news(correlation, lags, stride) - _news(correlation, lags - period // 2, stride)).mean()
        nearby = _news(correlation, np.arange(stride, period // 4 + 1, stride), stride)
        memory = 1 + 2 * np.square(nearby).sum()  # as in Bartlett's formula
        found.append(gap * np.sqrt((len(correlation) - lags).sum() / stride / memory / 2))
    return max(found)


def _news(correlation: np.ndarray, lags: np.ndarray, stride: int) -> np.ndarray:
    """The autocorrelation of what the row `stride` earlier leaves unexplained."""
    kept = np.clip(correlation[stride], 0, 1 - 1e-9)
    around = correlation[np.abs(lags - stride)] + correlation[lags + stride]
    return ((1 + kept**2) * correlation[lags] - kept * around) / (1 - kept**2)


def _independent_columns(series: np.ndarray) -> float:
    """How many unrelated columns these are worth: one if all move together."""
    values = np.nan_to_num(series)
    products = values @ values.T
    return float(np.trace(products) ** 2 / max(np.square(products).sum(), 1e-300))


def _refine(correlation: np.ndarray, period: int) -> float:
    """The peak at a far multiple gives a fraction of a step. A usual period within its error is taken for the truth."""
    exact, multiple = float(period), 1
    while multiple < 16 and (2 * multiple + 0.25) * exact < 0.8 * len(correlation):
        multiple *= 2
        start = int(np.ceil((multiple - 0.25) * exact))
        exact = (start + int(correlation[start : int((multiple + 0.25) * exact) + 1].argmax())) / multiple
    error = max(0.5, 0.03 * exact) / multiple
    nearest = int(USUAL_PERIODS[np.abs(USUAL_PERIODS - exact).argmin()])
    return next((float(whole) for whole in (nearest, round(exact)) if abs(whole - exact) <= error), round(exact, 2))


def _has_week(correlation: np.ndarray, period: float) -> bool:
    """Whether rows seven seasons apart are more alike than those from four to ten seasons apart."""
    lags = np.round(period * np.arange(4, 11)).astype(int)
    if not period.is_integer() or period < 12 or 7 * period * FEWEST_REPEATS > len(correlation):
        return False
    usual = correlation[lags].mean()
    return bool(correlation[lags[3]] - usual >= WEEKLY * max(1 - usual, 0.01))
