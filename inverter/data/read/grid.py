"""Giving each input row its place on an evenly spaced grid of times."""

import logging
from dataclasses import dataclass, replace
from datetime import timezone

import numpy as np
import pandas as pd
from pandas import offsets
from pandas.tseries.frequencies import to_offset

from inverter.data.calendar import step_seconds
from inverter.data.read.dates import Written
from inverter.data.read.long import id_advice
from inverter.data.read.options import Reading
from inverter.data.read.periods import calendar_grid
from inverter.data.read.raw import RawTable, require_size
from inverter.data.steps import DAY, SECOND, describe_step, find_step, parse_step, ticks_of
from inverter.errors import InverterError, option

log = logging.getLogger("inverter")

MAX_SPARSITY = 50  # rows of the grid for each time in the input
_HOUR = 3600 * SECOND
_MISTYPED_YEAR = 300 * DAY  # a lone time this far from the rest has the wrong year
_LEAST_CALENDAR_GAP = 12 * DAY  # under the shortest half-month
_STRETCH = 12  # so many equal gaps in a row show a step
_ADVISED_STEPS = ("1s", "1min", "5min", "15min", "1h", "1D", "week", "month", "year")


@dataclass(frozen=True)
class Grid:
    """Where the input rows go. The other fields are as in Table."""

    rows: np.ndarray  # for each input row, its row on the grid
    times: pd.DatetimeIndex | None = None
    step: str | None = None
    spacing: float | None = None
    offsets: pd.TimedeltaIndex | None = None
    partial: tuple[int, ...] = ()  # the first and the last row, if the input covers only a part of their steps


def place_numbers(numbers: np.ndarray, raw: RawTable) -> Grid:
    """The grid of a column that counts steps or elapsed time."""
    distinct, ranks = np.unique(numbers, return_inverse=True)
    if len(distinct) < 2:
        return Grid(ranks)
    gaps = np.diff(distinct)
    typical = np.quantile(gaps, 0.5, method="lower")
    _refuse_far_times(numbers, typical, np.inf, raw)
    spacing = float(gaps[np.abs(gaps / typical - 1) < 0.5].mean())
    steps = np.maximum(gaps / spacing, 1).round().astype(np.int64)
    return Grid(np.concatenate([[0], steps.cumsum()])[ranks], spacing=spacing)


def place_times(written: Written, sensors: np.ndarray, reading: Reading, raw: RawTable) -> Grid:
    """The grid of a column of timestamps. `sensors` numbers each row's sensor, since each may keep its own clock."""
    wall, stamps = _local_and_exact(written, sensors, reading.timezone, raw)
    gaps = _gaps(ticks_of(stamps), sensors)
    if not len(gaps):
        raise InverterError(
            f"Every row has the time {stamps[0]}, so there is no step. Give more rows, name another column with "
            f"{option('Reading.time')}, or give {option('Reading.time', 'none')}."
        )
    step = reading.step and parse_step(reading.step)
    typical = step_seconds(step) * SECOND if step else np.quantile(gaps, 0.5, method="lower")
    _refuse_far_times(ticks_of(stamps), typical, _MISTYPED_YEAR, raw)

    # Across daylight saving, hourly rows are evenly spaced in elapsed time, and daily ones on the wall clock.
    shift = pd.Timedelta(stamps.max().utcoffset() or 0)
    clock = (stamps if stamps.tz is None else stamps.tz_convert(None) + shift).as_unit("us")
    times_of_day = [(each - each.normalize()).nunique() for each in (wall, clock)]
    follows_wall = typical > (_HOUR if step else 0.9 * DAY) or (1.5 * times_of_day[0] <= times_of_day[1] and not step)
    is_elapsed = wall.equals(clock) or not follows_wall
    if not is_elapsed:
        clock, gaps = wall, _gaps(ticks_of(wall), sensors)

    grid = _resampled(clock, step) if step else _nearest(clock, gaps, typical, raw)
    assert grid.times is not None
    if stamps.tz is None or (not is_elapsed and (written.offsets is not None or typical <= 0.9 * DAY)):
        return grid
    if typical > 0.9 * DAY:
        is_summer = np.ones(len(grid.times), bool)
        return replace(grid, times=grid.times.tz_localize(stamps.tz, ambiguous=is_summer, nonexistent="shift_forward"))
    grid = replace(grid, times=(grid.times - shift).tz_localize("UTC").tz_convert(stamps.tz))
    if written.offsets is None or reading.timezone or written.offsets.nunique() == 1:
        return grid
    by_row = written.offsets.groupby(grid.rows).first().reindex(range(grid.rows.max() + 1)).ffill()
    return replace(grid, offsets=pd.TimedeltaIndex(by_row))


def _local_and_exact(
    written: Written, sensors: np.ndarray, zone: str | None, raw: RawTable
) -> tuple[pd.DatetimeIndex, pd.DatetimeIndex]:
    """Each row's time on the wall clock, and with its zone if it has one. Offsets are told in the latest of them."""
    stamps = pd.DatetimeIndex(written.times).as_unit("us")
    if written.offsets is not None:
        exact = (stamps - pd.TimedeltaIndex(written.offsets)).tz_localize("UTC")
        if zone is None:
            return stamps, exact.tz_convert(timezone(written.offsets.iloc[int(exact.argmax())]))
        stamps = exact
    if zone is not None and stamps.tz is None:
        # Of the hour that the clock repeats, the earlier rows are in summer time.
        rows = pd.DataFrame({"time": stamps, "sensor": sensors})
        is_summer = ~rows.duplicated(keep="first" if stamps[0] <= stamps[-1] else "last").to_numpy()
        local = stamps.tz_localize(zone, ambiguous=is_summer, nonexistent="NaT")
        if local.hasnans:
            raise InverterError(
                f"The clocks of {zone} skipped {stamps[local.isna()][0]}, the time on {raw.where(local.isna().argmax())}."
                f" Give another {option('Reading.timezone')}, or none."
            )
        stamps = local
    stamps = stamps if zone is None else stamps.tz_convert(zone)
    return stamps.tz_localize(None), stamps


def _gaps(ticks: np.ndarray, sensors: np.ndarray) -> np.ndarray:
    """The gaps within each sensor's rows, in order, or between all times if no sensor has two."""
    order = np.lexsort((ticks, sensors))
    gaps = np.diff(ticks[order])[np.diff(sensors[order]) == 0]
    return gaps[gaps > 0] if gaps.any() else np.diff(np.unique(ticks))


def _refuse_far_times(ticks: np.ndarray, step: float, mistyped_gap: float, raw: RawTable) -> None:
    """Refuse a time so far from the rest that the grid would be mostly empty."""
    distinct = np.unique(ticks)
    gaps = np.diff(distinct)
    widest = int(gaps.argmax())
    fewer, more = sorted((widest + 1, len(gaps) - widest))
    is_isolated = fewer <= 2 < more and gaps[widest] > max(mistyped_gap, 4 * step)
    if is_isolated or gaps.sum() / step > max(MAX_SPARSITY * len(distinct), 1000):
        far = distinct[widest if fewer == widest + 1 else widest + 1]
        raise InverterError(
            f"The time on {raw.where((ticks == far).argmax())} lies {gaps[widest] / step:,.0f} steps from the next, in "
            f"a table of {len(distinct):,} times. If it is mistyped, correct or delete it. Otherwise give a longer "
            f"{option('Reading.step')} and {option('Reading.aggregate')}, or {option('Reading.time', 'none')}."
        )


def _resampled(clock: pd.DatetimeIndex, step: str) -> Grid:
    """Each step holds the rows from its own time up to the next one's."""
    offset, first = to_offset(step), clock.min()
    start = first.floor(step) if step_seconds(step) < 86_400 else offset.rollback(first.normalize())
    edges = pd.date_range(start, clock.max() + offset, freq=step, unit="us")
    rows = edges.searchsorted(clock, side="right") - 1
    within = pd.Series(clock).groupby(rows).agg(["min", "max"])
    waits = {0: within["min"] - edges[within.index], rows.max(): edges[within.index + 1] - within["max"]}
    # A step is partial if its rows begin later, or end sooner, than those of nearly every other.
    leeway = (edges[1] - edges[0]) / 20
    partial = [int(row) for row, wait in waits.items() if wait[row] > wait.drop(row).quantile(0.95) + leeway]
    return Grid(rows, edges[: rows.max() + 1], step, partial=tuple(partial))


def _nearest(clock: pd.DatetimeIndex, gaps: np.ndarray, typical: float, raw: RawTable) -> Grid:
    """Each row moves to the nearest time of the step that the rows keep to."""
    _refuse_two_steps(np.unique(ticks_of(clock)), raw)
    calendar = calendar_grid(clock.unique().sort_values()) if typical > _LEAST_CALENDAR_GAP else None
    times, step = calendar or _even_grid(clock, gaps, raw)
    rows = times.get_indexer(clock, method="nearest")
    if moved := int((np.abs(ticks_of(times)[rows] - ticks_of(clock)) > min(SECOND, typical / 100)).sum()):
        log.warning(f"Times off the step of {describe_step(step)} are moved to the nearest step: {moved:,} rows.")
    return Grid(rows - rows.min(), times[rows.min() : rows.max() + 1], step)


def _refuse_two_steps(ticks: np.ndarray, raw: RawTable) -> None:
    """Hourly totals and then quarter-hourly ones are different quantities, though hourly temperatures are not."""
    gaps = np.diff(ticks)
    sizes = np.round(np.log2(gaps / np.median(gaps)) * 2) if len(gaps) else gaps
    starts = np.flatnonzero(np.diff(sizes, prepend=np.inf))
    stretches = starts[np.diff(starts, append=len(gaps)) >= _STRETCH]
    if len(set(sizes[stretches])) > 1:
        change = stretches[sizes[stretches] != sizes[stretches[0]]][0]
        before, after = (pd.Timedelta(int(gaps[place]), "us") for place in (stretches[0], change))
        when = pd.Timestamp(int(ticks[change]), unit="us")
        advice = _resampling_advice(0.9 * gaps[stretches].max(), raw)
        raise InverterError(f"The step changes from {before} to {after} at {when}. {advice}")


def _resampling_advice(least_step: float, raw: RawTable) -> str:
    long_enough = (step for step in _ADVISED_STEPS if step_seconds(parse_step(step)) * SECOND >= least_step)
    return (
        f"Resample to one step, as with {option('Reading.step', next(long_enough, 'year'))} and either "
        f"{option('Reading.aggregate', 'mean')} for levels or {option('Reading.aggregate', 'sum')} for amounts."
        f"{id_advice(raw)}"
    )


def _even_grid(clock: pd.DatetimeIndex, gaps: np.ndarray, raw: RawTable) -> tuple[pd.DatetimeIndex, str]:
    """The times and step of a grid whose steps are equally long, or are business days."""
    step = find_step(gaps)
    if step is None:
        low, high = (pd.Timedelta(int(gap), "us") for gap in np.quantile(gaps, [0.1, 0.9], method="nearest"))
        advice = _resampling_advice(2 * gaps.mean(), raw)
        raise InverterError(f"The times have no regular step: most lie between {low} and {high} apart. {advice}")
    ticks = ticks_of(clock)
    _refuse_far_times(ticks, step, np.inf, raw)
    phase = _phase(ticks % step, step)
    first, last = ((tick - phase + step // 2) // step for tick in (ticks.min(), ticks.max()))
    require_size(last - first + 1, 1)
    times = pd.DatetimeIndex((np.arange(first, last + 1) * step + phase).astype("datetime64[us]"))
    if step % (7 * DAY) == 0:
        return times, offsets.Week(step // (7 * DAY), weekday=times[0].day_of_week).freqstr
    is_weekend = times.day_of_week >= 5
    if step == DAY and is_weekend.any() and (clock.day_of_week < 5).all():
        return times[~is_weekend], "B"
    return times, (offsets.Day(step // DAY) if step % DAY == 0 else to_offset(pd.Timedelta(step, "us"))).freqstr


def _phase(remainders: np.ndarray, step: int) -> int:
    """How far past a round time the grid lies."""
    phases, counts = np.unique(remainders, return_counts=True)
    if 2 * counts.max() > len(remainders):
        return int(phases[counts.argmax()])
    # Jittered times have no common remainder. They are averaged on a circle, where 59 minutes is next to 1.
    centre = np.angle(np.exp(2j * np.pi * remainders / step).mean()) / (2 * np.pi) * step
    if abs(centre) < step / 5 and step <= DAY:
        return 0
    grain = DAY if step > DAY else max(min(step // 4, _HOUR), 1)
    return int(round(centre / grain) * grain) % step
