"""Giving each input row its place on an evenly spaced grid of times."""

import logging
from dataclasses import dataclass

import numpy as np
import pandas as pd
from pandas import offsets
from pandas.tseries.frequencies import to_offset

from inverter.data.read.dates import follows_wall_clock
from inverter.data.read.raw import RawTable, require_size
from inverter.data.steps import DAY, SECOND, describe_step, find_step
from inverter.errors import InverterError

log = logging.getLogger("inverter")

MAX_SPARSITY = 50  # rows of the grid for each time in the input


@dataclass(frozen=True)
class Grid:
    rows: np.ndarray  # for each input row, its row on the grid
    times: pd.DatetimeIndex | None = None
    step: str | None = None
    spacing: float | None = None


def place_numbers(numbers: np.ndarray, raw: RawTable) -> Grid:
    """The grid of a column that counts steps or elapsed time."""
    distinct, ranks = np.unique(numbers, return_inverse=True)
    if len(distinct) < 2:
        return Grid(ranks)
    gaps = np.diff(distinct)
    typical = np.quantile(gaps, 0.5, method="lower")
    _refuse_outliers(numbers, typical, np.inf, raw)
    single_gaps = np.abs(gaps / typical - 1) < 0.5
    spacing = float(gaps[single_gaps].mean())
    steps = np.maximum(gaps / spacing, 1).round().astype(np.int64)
    return Grid(np.concatenate([[0], steps.cumsum()])[ranks], spacing=spacing)


def place_times(stamps: pd.DatetimeIndex, series: list[np.ndarray], raw: RawTable) -> Grid:
    """The grid of a column of timestamps. `series` holds the positions of each sensor that keeps its own clock."""
    stamps = stamps.as_unit("us")
    wall = stamps.tz_localize(None)
    clock = wall if stamps.tz is None else stamps.tz_convert(None)
    ticks = _ticks(clock)
    gaps = _gaps(ticks, series)
    if not len(gaps):
        raise InverterError(f"Every row has the time {stamps[0]}, so there is no step. Give more rows, or --time none.")
    typical = np.quantile(gaps, 0.5, method="lower")
    _refuse_outliers(ticks, typical, 300 * DAY, raw)
    is_daily = typical > 0.9 * DAY
    if stamps.tz is not None and (is_daily or follows_wall_clock(wall, clock)):
        clock, gaps = wall, _gaps(_ticks(wall), series)
    times, step = (_calendar_grid(clock) if typical > 12 * DAY else None) or _even_grid(clock, gaps, raw)
    rows = times.get_indexer(clock, method="nearest")
    if moved := int((np.abs(_ticks(times)[rows] - _ticks(clock)) > min(SECOND, typical / 100)).sum()):
        log.warning(f"Times off the step of {describe_step(step)} are moved to the nearest step: {moved:,} rows.")
    times = times[rows.min() : rows.max() + 1]
    if clock is not wall:
        times = times.tz_localize("UTC").tz_convert(stamps.tz)
    elif is_daily:
        times = times.tz_localize(stamps.tz, ambiguous=np.ones(len(times), bool), nonexistent="shift_forward")
    return Grid(rows - rows.min(), times, step)


def _ticks(times: pd.DatetimeIndex) -> np.ndarray:
    return times.to_numpy("datetime64[us]").astype(np.int64)


def _gaps(ticks: np.ndarray, series: list[np.ndarray]) -> np.ndarray:
    """The gaps within each series, or between all times if there are no separate series."""
    overall = np.diff(np.unique(ticks))
    if not series:
        return overall
    within = np.concatenate([np.diff(np.unique(ticks[positions])) for positions in series])
    return within if len(within) else overall


def _refuse_outliers(ticks: np.ndarray, step: float, mistyped_gap: float, raw: RawTable) -> None:
    """Refuse a time so far from the rest that the grid would be mostly empty."""
    distinct = np.unique(ticks)
    gaps = np.diff(distinct)
    widest = int(gaps.argmax())
    before, after = widest + 1, len(gaps) - widest
    is_isolated = min(before, after) <= 2 < max(before, after) and gaps[widest] > max(mistyped_gap, 4 * step)
    if is_isolated or gaps.sum() / step > max(MAX_SPARSITY * len(distinct), 1000):
        culprit = (ticks == distinct[widest if before < after else widest + 1]).argmax()
        raise InverterError(
            f"The time on {raw.where(culprit)} lies {gaps[widest] / step:,.0f} steps from the nearest "
            f"{'later' if before < after else 'earlier'} one, in a table of {len(distinct):,} times. If its year or "
            "date is mistyped, correct it; otherwise delete it, or take rows as they come with --time none."
        )


def _calendar_grid(clock: pd.DatetimeIndex) -> tuple[pd.DatetimeIndex, str] | None:
    """Months, quarters, years and half-months, whose lengths vary."""
    distinct = clock.unique().sort_values()
    days, day_numbers = distinct.normalize(), distinct.day.to_numpy()
    first, last, time_of_day = days[0], days[-1], pd.Series(distinct - days).mode()[0]
    is_end = distinct.is_month_end
    for name, others in (("SMS", day_numbers == 1), ("SME", is_end)):
        if others.any() and (day_numbers == 15).any() and (others | (day_numbers == 15)).all():
            return pd.date_range(first, last, freq=name, unit="us") + time_of_day, name
    usual_day = int(np.bincount(day_numbers).argmax())
    is_usual = day_numbers == np.minimum(usual_day, distinct.days_in_month)
    at_end = bool(is_end.all() or (day_numbers.min() >= 25 and is_end.any() and not is_usual.all()))
    at_end |= is_end.mean() > 0.5
    if not at_end and (np.abs(day_numbers - usual_day) <= 3).mean() < 0.9:
        return None
    if len(distinct) > 2 and np.ptp(day_numbers) > 0 and not at_end and np.ptp(np.diff(_ticks(days))) == 0:
        return None  # every 28 or 30 days
    month_gaps = np.diff(np.unique(distinct.year * 12 + distinct.month))
    if not len(month_gaps):
        return None
    months = int(np.gcd.reduce(month_gaps))
    edge = "E" if at_end else "S"
    name = {1: f"M{edge}", 3: f"Q{edge}-", 12: f"Y{edge}-"}.get(months, f"{months}M{edge}")
    name += first.month_name()[:3].upper() if name.endswith("-") else ""
    starts = pd.date_range(first.replace(day=1), last, freq=offsets.MonthBegin(months), unit="us")
    grid = starts + pd.to_timedelta(np.minimum(31 if at_end else usual_day, starts.days_in_month) - 1, unit="D")
    for business in (offsets.BMonthEnd(), offsets.BMonthBegin()):
        if months == 1 and not days.isin(grid).all() and all(business.is_on_offset(day) for day in days):
            return pd.date_range(first, last, freq=business, unit="us") + time_of_day, business.freqstr
    return grid + time_of_day, name


def _even_grid(clock: pd.DatetimeIndex, gaps: np.ndarray, raw: RawTable) -> tuple[pd.DatetimeIndex, str]:
    step = find_step(gaps)
    if step is None:
        low, high = (pd.Timedelta(int(gap), "us") for gap in np.quantile(gaps, [0.1, 0.9], method="nearest"))
        raise InverterError(
            f"The times have no regular step: most lie between {low} and {high} apart. "
            "Resample the data to one step, or take rows as they come with --time none."
        )
    ticks = _ticks(clock)
    _refuse_outliers(ticks, step, np.inf, raw)
    phase = _phase(ticks % step, step)
    first, last = ((tick - phase + step // 2) // step for tick in (ticks.min(), ticks.max()))
    require_size(last - first + 1, 1)
    times = pd.DatetimeIndex((np.arange(first, last + 1) * step + phase).astype("datetime64[us]"))
    if step % (7 * DAY) == 0:
        return times, offsets.Week(step // (7 * DAY), weekday=times[0].day_of_week).freqstr
    is_weekend = times.day_of_week >= 5
    if step == DAY and is_weekend.any() and (clock.day_of_week < 5).all():
        return times[~is_weekend], "B"
    offset = offsets.Day(step // DAY) if step % DAY == 0 else to_offset(pd.Timedelta(step, "us"))
    return times, offset.freqstr


def _phase(remainders: np.ndarray, step: int) -> int:
    """How far past a round time the grid lies."""
    phases, counts = np.unique(remainders, return_counts=True)
    if 2 * counts.max() > len(remainders):
        return int(phases[counts.argmax()])
    centre = np.angle(np.exp(2j * np.pi * remainders / step).mean()) / (2 * np.pi) * step
    grain = DAY if step > DAY else min(step // 4, 3600 * SECOND) or 1
    return 0 if abs(centre) < step / 5 and step <= DAY else int(round(centre / grain) * grain) % step
