"""Giving each input row its place on an evenly spaced grid of times."""

from dataclasses import dataclass, replace
from datetime import timezone

import numpy as np
import pandas as pd
from pandas.tseries.frequencies import to_offset

from inverter.data.calendar import step_seconds
from inverter.data.periods import calendar_grid, even_grid
from inverter.data.read.dates import Written
from inverter.data.read.long import id_advice
from inverter.data.read.raw import RawTable, require_size
from inverter.data.steps import DAY, HOUR, SECOND, describe_step, find_step, parse_step, ticks_of
from inverter.errors import InverterError, flag, log

MAX_SPARSITY = 50  # rows of the grid for each time in the input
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


def place_times(written: Written, sensors: np.ndarray, raw: RawTable) -> Grid:
    """The grid of a column of timestamps. `sensors` numbers each row's sensor, since each may keep its own clock."""
    wall, stamps = _local_and_exact(written, sensors, raw)
    gaps = _gaps(ticks_of(stamps), sensors)
    if not len(gaps):
        raise InverterError(
            f"Every row has the time {stamps[0]}, so there is no step. Give more rows, name another column with "
            f"{flag('time')}, or give {flag('time', 'none')}."
        )
    step = raw.reading.step and parse_step(raw.reading.step)
    typical = step_seconds(step) * SECOND if step else np.quantile(gaps, 0.5, method="lower")
    _refuse_far_times(ticks_of(stamps), typical, _MISTYPED_YEAR, raw)

    # Across daylight saving, hourly rows are evenly spaced in elapsed time, and daily ones on the wall clock.
    shift = pd.Timedelta(stamps.max().utcoffset() or 0)
    clock = (stamps if stamps.tz is None else stamps.tz_convert(None) + shift).as_unit("us")
    times_of_day = [(each - each.normalize()).nunique() for each in (wall, clock)]
    follows_wall = typical > (HOUR if step else 0.9 * DAY) or (1.5 * times_of_day[0] <= times_of_day[1] and not step)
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
    if written.offsets is None or raw.reading.timezone or written.offsets.nunique() == 1:
        return grid
    by_row = written.offsets.groupby(grid.rows).first().reindex(range(grid.rows.max() + 1)).ffill()
    return replace(grid, offsets=pd.TimedeltaIndex(by_row))


def _local_and_exact(written: Written, sensors: np.ndarray, raw: RawTable) -> tuple[pd.DatetimeIndex, pd.DatetimeIndex]:
    """Each row's time on the wall clock, and with its zone if it has one. Offsets are told in the latest of them."""
    stamps, zone = pd.DatetimeIndex(written.times).as_unit("us"), raw.reading.timezone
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
            skipped = f"{stamps[local.isna()][0]}, the time on {raw.where(local.isna().argmax())}"
            raise InverterError(f"The clocks of {zone} skipped {skipped}. Give another {flag('timezone')}, or none.")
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
            f"{flag('step')} and {flag('aggregate')}, or {flag('time', 'none')}."
        )


def _resampled(clock: pd.DatetimeIndex, step: str) -> Grid:
    """Each step holds the rows from its own time up to the next one's."""
    offset, first = to_offset(step), clock.min()
    start = first.floor(step) if step_seconds(step) < 86_400 else offset.rollback(first.normalize())
    edges = pd.date_range(start, clock.max() + offset, freq=step, unit="us")
    rows = edges.searchsorted(clock, side="right") - 1
    within = pd.Series(clock).groupby(rows).agg(["min", "max"])
    waits = {0: within["min"] - edges[within.index], rows.max(): edges[within.index + 1] - within["max"]}
    partial, leeway = [], (edges[1] - edges[0]).total_seconds() / 20
    for row, wait in waits.items() if len(within) > 2 else ():
        usual, long = wait.dt.total_seconds().drop(row).quantile([0.5, 0.95])
        if wait[row].total_seconds() > long + max(long - usual, leeway):  # its rows begin late, or end early
            partial.append(int(row))
    return Grid(rows, edges[: rows.max() + 1], step, partial=tuple(partial))


def _nearest(clock: pd.DatetimeIndex, gaps: np.ndarray, typical: float, raw: RawTable) -> Grid:
    """Each row moves to the nearest time of the step that the rows keep to."""
    _refuse_two_steps(np.unique(ticks_of(clock)), raw)
    calendar = calendar_grid(clock.unique().sort_values()) if typical > _LEAST_CALENDAR_GAP else None
    times, step = calendar or even_grid(clock, _even_step(clock, gaps, raw))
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
        f"Resample to one step, as with {flag('step', next(long_enough, 'year'))} and either "
        f"{flag('aggregate', 'mean')} for levels or {flag('aggregate', 'sum')} for amounts."
        f"{id_advice(raw)}"
    )


def _even_step(clock: pd.DatetimeIndex, gaps: np.ndarray, raw: RawTable) -> int:
    step = find_step(gaps)
    if step is None:
        low, high = (pd.Timedelta(int(gap), "us") for gap in np.quantile(gaps, [0.1, 0.9], method="nearest"))
        advice = _resampling_advice(2 * gaps.mean(), raw)
        raise InverterError(f"The times have no regular step: most lie between {low} and {high} apart. {advice}")
    _refuse_far_times(ticks_of(clock), step, np.inf, raw)
    require_size(int(np.ptp(ticks_of(clock))) // step, 1)
    return step
