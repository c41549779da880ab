"""The model's clock. Its rows follow the local time of day, and skip the hours and days that never hold data."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import bdtr

from inverter.data.calendar import DAY, HOUR, step_seconds, zone_of
from inverter.data.names import name_key
from inverter.data.schema import Schema
from inverter.data.table import Source, Table, minute_of_week
from inverter.errors import InverterError, log

STRAY = 0.1  # of the times that an hour or a day came round; with values at so few, or at just one, it is closed
FEWEST_ROUNDS = 3
CHANCE = 0.01
MINUTES_IN_DAY, MINUTES_IN_WEEK = 1440, 7 * 1440
WEEKEND = tuple(range(5 * MINUTES_IN_DAY, MINUTES_IN_WEEK))


def on_model_clock(table: Table, schema: Schema | None = None, covariates: Collection[str] = ()) -> Table:
    """The table as a model sees it. With nothing to change, the table itself.

    A trained model's `schema` has its zone and its closed hours. Otherwise those are the table's own, by the columns
    that aren't `covariates`.
    """
    if table.times is None or table.step is None or step_seconds(table.step) > 1.5 * DAY:
        return table
    times, rows, zone = table.times, np.arange(len(table.times)), None
    if times.tz is not None and HOUR % step_seconds(table.step) == 0:
        zone = _local_zone(table, schema)
        wall = _wall_times(table, zone)
        times = pd.date_range(wall[0], wall[-1], freq=table.step, unit=wall.unit)
        # The hour that the clocks skip takes the values beside it, and the one that they repeat its later ones.
        once = np.flatnonzero(~wall.duplicated(keep="last"))
        once = once[wall[once].argsort()]
        rows = once[wall[once].get_indexer(times, method="nearest")]

    keys = set(map(name_key, covariates))
    is_target = [name_key(name) not in keys and name_key(table.key(name).measure) not in keys for name in table.names]
    has_value = (~np.isnan(table.values) & is_target).any(axis=1)[rows]
    closed = _closed_minutes(table, times, has_value, schema)
    if zone is None and not closed:
        return table
    is_open = ~np.isin(minute_of_week(times), closed)
    if not is_open.any():
        raise InverterError(f"All rows, from {times[0]} on, lie in hours or days that never held data in training.")
    if closed and schema is None:
        log.info(f"Hours or days that never hold data are skipped, also in forecasts: {1 - is_open.mean():.0%} of all.")
    if (is_stray := has_value & ~is_open).any():
        log.warning(
            f"Rows in hours or days that otherwise hold no data are left out: {is_stray.sum():,} in all, the first at "
            f"{table.where(table.names[0], rows[is_stray][0])}."
        )
    return _moved(table, times[is_open], Source(table, rows[is_open], zone), closed)


def open_rows(times: pd.DatetimeIndex, has_value: np.ndarray) -> np.ndarray:
    """Which rows of an even grid are not in an hour or a day that is closed, as a shop is at night.

    >>> days = pd.date_range("2024-01-01", periods=70)
    >>> set(days[~open_rows(days, days.day_of_week != 6)].day_name())
    {'Sunday'}
    """
    minutes = times.tz_localize(None).to_numpy("datetime64[m]").astype(np.int64)
    is_open = np.ones(len(times), bool)
    # The minutes of the day, the days of the week, and then the minutes of the week.
    for grain, cycle in ((1, MINUTES_IN_DAY), (MINUTES_IN_DAY, 7), (1, MINUTES_IN_WEEK)) if not has_value.all() else ():
        is_held = pd.Series(has_value[is_open]).groupby(minutes[is_open] // grain).any()
        is_open &= ~np.isin(minutes // grain % cycle, _closed_slots(is_held, cycle))
    return is_open


def _closed_slots(is_held: pd.Series, cycle: int) -> pd.Index:
    """The places in the cycle that hold data too seldom for chance, and haven't just opened."""
    by_slot = is_held.groupby(is_held.index % cycle)
    rounds, held, last_two = by_slot.size(), by_slot.sum(), by_slot.tail(2)
    is_rare = (held <= np.maximum(STRAY * rounds, rounds >= 8)) & (rounds >= FEWEST_ROUNDS)
    usual = (held[~is_rare].sum() + 1) / (rounds[~is_rare].sum() + 2)
    is_closed = is_rare & (len(rounds) * bdtr(held, rounds, usual) < CHANCE) & (~is_rare).any()
    return is_closed.index[is_closed & ~last_two.groupby(last_two.index % cycle).all()]


def stray_weekend_rows(times: pd.DatetimeIndex) -> np.ndarray:
    """The odd row on a Saturday or a Sunday, among days that otherwise keep to the working week."""
    is_weekend = np.asarray(times.day_of_week >= 5)
    if not 0 < is_weekend.mean() < 0.1:
        return np.zeros(len(times), bool)
    distinct = times.unique().tz_localize(None)
    dates = distinct.normalize()
    days = pd.date_range(dates.min(), dates.max())
    is_daily = dates.is_unique and len(days) < 3 * len(dates)
    return is_weekend & (is_daily and np.array_equal(open_rows(days, days.isin(dates)), days.day_of_week < 5))


def shown_steps(table: Table, origin: int, count: int) -> tuple[pd.Index, np.ndarray]:
    """The times of a forecast in the data's own zone, and for each its step on the model's clock.

    They differ where the clocks change: an hour comes twice, or one is skipped and the forecast ends an hour later.
    """
    steps = table.index(origin, origin + count)
    if table.source is None or table.source.zone is None or table.times is None:
        return steps, np.arange(count)
    source, rows, zone = table.source
    length, start = pd.Timedelta(seconds=step_seconds(table.step or "h")), rows[origin - 1] + 1
    spare = pd.Timedelta(days=7 if table.closed else 1)
    exact = pd.DatetimeIndex(source.index(start, start + (steps[-1] + spare - table.times[origin - 1]) // length))
    wall = exact.tz_convert(zone).tz_localize(None)
    chosen = np.flatnonzero(~np.isin(minute_of_week(wall), table.closed))[:count]
    # For that last hour, the same one a day earlier is the best that the model has.
    wall = wall[chosen]
    has_day_before = (wall > steps[-1]) & (wall - pd.Timedelta(days=1) >= steps[0])
    return exact[chosen], steps.get_indexer(wall.where(~has_day_before, wall - pd.Timedelta(days=1)), method="nearest")


def _local_zone(table: Table, schema: Schema | None) -> str:
    """The zone from training. If that is only an offset, a table that is an hour off it has changed its clocks."""
    assert table.times is not None
    own, trained = str(zone_of(table.times)), schema and schema.zone
    if not trained or table.offsets is not None:
        return trained if trained and trained[0] not in "+-" else own
    last = table.times[-1]
    apart = abs(last.tz_localize(None) - last.tz_convert(trained).tz_localize(None))
    is_other_season = trained[0] in "+-" and apart <= pd.Timedelta(hours=1) and own not in ("UTC", "+00:00")
    return own if is_other_season else trained


def _wall_times(table: Table, zone: str) -> pd.DatetimeIndex:
    assert table.times is not None
    if table.offsets is not None and zone[0] in "+-":
        return table.times.tz_convert(None) + table.offsets
    return table.times.tz_convert(zone).tz_localize(None)


def _closed_minutes(
    table: Table, times: pd.DatetimeIndex, has_value: np.ndarray, schema: Schema | None
) -> tuple[int, ...]:
    if schema is None:
        if has_value.all() or not has_value.any():
            return ()
        past = slice(len(has_value) - has_value[::-1].argmax())  # without a plan at the end
        is_closed = ~open_rows(times[past], has_value[past])
        return tuple(np.unique(minute_of_week(times[past][is_closed])).tolist())
    # A few rows can't show that their one Saturday is a stray.
    on_weekend = has_value[times.day_of_week >= 5]
    if (schema.step, table.step) == ("B", "D") and on_weekend.sum() <= min(1, len(on_weekend) / 2):
        return (*schema.closed, *WEEKEND)
    return schema.closed if table.step == schema.step else ()


def _moved(table: Table, times: pd.DatetimeIndex, source: Source, closed: tuple[int, ...]) -> Table:
    assert table.times is not None
    wall = table.times if source.zone is None else _wall_times(table, source.zone)
    new_rows = np.where(wall.duplicated(keep="last"), -1, times.get_indexer(wall))
    return replace(
        table,
        values=table.values[source.rows],
        times=times,
        source_rows=new_rows if table.source_rows is None else new_rows[table.source_rows],
        with_outliers=table.with_outliers and _moved(table.with_outliers, times, source, closed),
        offsets=None,
        empty_tail=int((source.rows >= len(table.values) - table.empty_tail).sum()),
        lines=None,
        closed=closed,
        source=source,
    )
