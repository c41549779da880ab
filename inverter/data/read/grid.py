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
from inverter.errors import InverterError, option

log = logging.getLogger("inverter")

MAX_SPARSITY = 50  # rows of the grid for each time in the input
_MISTYPED_YEAR = 300 * DAY  # a lone time this far from the rest has the wrong year
_LEAST_CALENDAR_GAP = 12 * DAY  # under the shortest half-month


@dataclass(frozen=True)
class Grid:
    """Where the input rows go. `times`, `step` and `spacing` are as in Table."""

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


def place_times(stamps: pd.DatetimeIndex, sensor_rows: list[np.ndarray], raw: RawTable) -> Grid:
    """The grid of a column of timestamps. `sensor_rows` holds the rows of each sensor that keeps its own clock."""
    stamps = stamps.as_unit("us")
    wall = stamps.tz_localize(None)
    is_universal = stamps.tz is not None
    clock = stamps.tz_convert(None) if is_universal else wall
    ticks = _ticks(clock)
    gaps = _gaps(ticks, sensor_rows)
    if not len(gaps):
        raise InverterError(
            f"Every row has the time {stamps[0]}, so there is no step. "
            f"Give more rows, or {option('Reading.time', 'none')}."
        )
    typical = np.quantile(gaps, 0.5, method="lower")
    _refuse_outliers(ticks, typical, _MISTYPED_YEAR, raw)

    # Across daylight saving, hourly rows are evenly spaced in UTC, and daily ones on the wall clock.
    is_daily = typical > 0.9 * DAY
    if is_universal and (is_daily or follows_wall_clock(wall, clock)):
        is_universal = False
        clock, gaps = wall, _gaps(_ticks(wall), sensor_rows)

    calendar = _calendar_grid(clock) if typical > _LEAST_CALENDAR_GAP else None
    times, step = calendar or _even_grid(clock, gaps, raw)
    rows = times.get_indexer(clock, method="nearest")
    _report_moved(_ticks(times)[rows] - _ticks(clock), typical, step)

    times = times[rows.min() : rows.max() + 1]
    if is_universal:
        times = times.tz_localize("UTC").tz_convert(stamps.tz)
    elif is_daily:
        times = times.tz_localize(stamps.tz, ambiguous=np.ones(len(times), bool), nonexistent="shift_forward")
    return Grid(rows - rows.min(), times, step)


def _report_moved(shifts: np.ndarray, typical_gap: float, step: str) -> None:
    tolerance = min(SECOND, typical_gap / 100)
    moved = int((np.abs(shifts) > tolerance).sum())
    if moved:
        log.warning(f"Times off the step of {describe_step(step)} are moved to the nearest step: {moved:,} rows.")


def _ticks(times: pd.DatetimeIndex) -> np.ndarray:
    """Microseconds since 1970."""
    return times.to_numpy("datetime64[us]").astype(np.int64)


def _gaps(ticks: np.ndarray, sensor_rows: list[np.ndarray]) -> np.ndarray:
    """The gaps within each sensor's rows, or between all times if there are no separate sensors."""
    overall = np.diff(np.unique(ticks))
    if not sensor_rows:
        return overall
    within = np.concatenate([np.diff(np.unique(ticks[rows])) for rows in sensor_rows])
    return within if len(within) else overall


def _refuse_outliers(ticks: np.ndarray, step: float, mistyped_gap: float, raw: RawTable) -> None:
    """Refuse a time so far from the rest that the grid would be mostly empty."""
    distinct = np.unique(ticks)
    gaps = np.diff(distinct)
    widest = int(gaps.argmax())
    times_before, times_after = widest + 1, len(gaps) - widest
    fewer, more = sorted((times_before, times_after))
    is_isolated = fewer <= 2 < more and gaps[widest] > max(mistyped_gap, 4 * step)
    is_sparse = gaps.sum() / step > max(MAX_SPARSITY * len(distinct), 1000)
    if not is_isolated and not is_sparse:
        return
    if times_before < times_after:
        outlier, direction = distinct[widest], "later"
    else:
        outlier, direction = distinct[widest + 1], "earlier"
    raise InverterError(
        f"The time on {raw.where((ticks == outlier).argmax())} lies {gaps[widest] / step:,.0f} steps from the nearest "
        f"{direction} one, in a table of {len(distinct):,} times. If its year or date is mistyped, correct it; "
        f"otherwise delete it, or take rows as they come with {option('Reading.time', 'none')}."
    )


def _calendar_grid(clock: pd.DatetimeIndex) -> tuple[pd.DatetimeIndex, str] | None:
    """The times and step of half-months, months, quarters or years, whose lengths vary. None for other steps."""
    distinct = clock.unique().sort_values()
    days = distinct.normalize()
    found = _half_month_grid(days) or _month_grid(days)
    if found is None:
        return None
    grid, step = found
    usual_time_of_day = pd.Series(distinct - days).mode()[0]
    return grid + usual_time_of_day, step


def _half_month_grid(days: pd.DatetimeIndex) -> tuple[pd.DatetimeIndex, str] | None:
    """The 15th of each month, with either its first day or its last."""
    is_middle = days.day == 15
    for step, is_edge in (("SMS", days.day == 1), ("SME", days.is_month_end)):
        if is_edge.any() and is_middle.any() and (is_edge | is_middle).all():
            return pd.date_range(days[0], days[-1], freq=step, unit="us"), step
    return None


def _month_grid(days: pd.DatetimeIndex) -> tuple[pd.DatetimeIndex, str] | None:
    """One day in every month, or in every few months."""
    usual_day = int(np.bincount(days.day).argmax())
    at_end = _keeps_to_month_end(days, usual_day)
    if not at_end and not _keeps_to_day(days, usual_day):
        return None
    month_gaps = np.diff(np.unique(days.year * 12 + days.month))
    if not len(month_gaps):
        return None
    months = int(np.gcd.reduce(month_gaps))
    starts = pd.date_range(days[0].replace(day=1), days[-1], freq=offsets.MonthBegin(months), unit="us")
    day_in_month = np.minimum(31 if at_end else usual_day, starts.days_in_month)
    grid = starts + pd.to_timedelta(day_in_month - 1, unit="D")
    step = _month_step(months, at_end, days[0])
    if months == 1 and not days.isin(grid).all():
        return _business_month_grid(days) or (grid, step)
    return grid, step


def _keeps_to_month_end(days: pd.DatetimeIndex, usual_day: int) -> bool:
    """Whether most days end their month, or all are near its end without being, say, always the 30th."""
    is_end = days.is_month_end
    is_usual = days.day == np.minimum(usual_day, days.days_in_month)
    wander_near_end = days.day.min() >= 25 and is_end.any() and not is_usual.all()
    return bool(is_end.mean() > 0.5 or wander_near_end)


def _keeps_to_day(days: pd.DatetimeIndex, usual_day: int) -> bool:
    """Whether the days lie around one day of the month, and do not merely drift past it every 28 or 30 days."""
    day_numbers = days.day.to_numpy()
    is_near = np.abs(day_numbers - usual_day) <= 3
    drift_evenly = len(days) > 2 and np.ptp(day_numbers) > 0 and np.ptp(np.diff(_ticks(days))) == 0
    return bool(is_near.mean() >= 0.9 and not drift_evenly)


def _month_step(months: int, at_end: bool, first: pd.Timestamp) -> str:
    """The pandas frequency, such as MS, 2ME or QS-JAN."""
    edge = "E" if at_end else "S"
    anchor = first.month_name()[:3].upper()
    named = {1: f"M{edge}", 3: f"Q{edge}-{anchor}", 12: f"Y{edge}-{anchor}"}
    return named.get(months, f"{months}M{edge}")


def _business_month_grid(days: pd.DatetimeIndex) -> tuple[pd.DatetimeIndex, str] | None:
    """The last or the first weekday of each month."""
    for offset in (offsets.BMonthEnd(), offsets.BMonthBegin()):
        if all(offset.is_on_offset(day) for day in days):
            return pd.date_range(days[0], days[-1], freq=offset, unit="us"), offset.freqstr
    return None


def _even_grid(clock: pd.DatetimeIndex, gaps: np.ndarray, raw: RawTable) -> tuple[pd.DatetimeIndex, str]:
    """The times and step of a grid whose steps are equally long, or are business days."""
    step = find_step(gaps)
    if step is None:
        low, high = (pd.Timedelta(int(gap), "us") for gap in np.quantile(gaps, [0.1, 0.9], method="nearest"))
        raise InverterError(
            f"The times have no regular step: most lie between {low} and {high} apart. "
            f"Resample the data to one step, or take rows as they come with {option('Reading.time', 'none')}."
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
    # Jittered times have no common remainder. They are averaged on a circle, where 59 minutes is next to 1.
    mean_angle = np.angle(np.exp(2j * np.pi * remainders / step).mean())
    centre = mean_angle / (2 * np.pi) * step
    if abs(centre) < step / 5 and step <= DAY:
        return 0
    grain = DAY if step > DAY else max(min(step // 4, 3600 * SECOND), 1)
    return int(round(centre / grain) * grain) % step
