"""The grid that a set of times keeps to: even steps, business days, months and longer, or fiscal periods."""

import numpy as np
import pandas as pd
from pandas import offsets
from pandas.tseries.frequencies import to_offset

from inverter.data.steps import DAY, HOUR, ticks_of

Found = tuple[pd.DatetimeIndex, str] | None  # the times of a grid, and its step
_FISCAL_STEPS = {"4W": 28.0, "ME": 30.44, "QE-DEC": 91.3, "YE-DEC": 365.25}  # in days


def even_grid(clock: pd.DatetimeIndex, step: int) -> tuple[pd.DatetimeIndex, str]:
    """The times and the name of a step that is given in microseconds. Days without weekends are business days."""
    ticks = ticks_of(clock)
    phase = _phase(ticks % step, step)
    first, last = ((tick - phase + step // 2) // step for tick in (ticks.min(), ticks.max()))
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
    grain = DAY if step > DAY else max(min(step // 4, HOUR), 1)
    return int(round(centre / grain) * grain) % step


def calendar_grid(times: pd.DatetimeIndex) -> Found:
    """Steps whose lengths vary, for distinct times in order. None if their step is of another kind."""
    days = times.normalize()
    found = _fiscal_periods(days.unique()) or _half_months(days) or _months(days)
    return found and (found[0] + pd.Series(times - days).mode()[0], found[1])


def _fiscal_periods(days: pd.DatetimeIndex) -> Found:
    """Periods of whole weeks, such as 4, 4 and 5, or with a 53rd week in some years. They keep their own dates."""
    gaps = np.diff(days).astype("timedelta64[D]").astype(int)
    if len(gaps) < 3 or (gaps % 7).any() or gaps.min() < 28 or not (gaps % gaps.min()).any():
        return None
    usual = gaps[gaps < 1.5 * gaps.min()].mean()
    step = min(_FISCAL_STEPS, key=lambda step: abs(_FISCAL_STEPS[step] - usual))
    if abs(usual / _FISCAL_STEPS[step] - 1) > 0.08:
        return None
    weekday = days[0].day_name()[:3].upper()
    rows = np.cumsum([0, *(gaps / usual).round().astype(int)])
    weeks = np.interp(np.arange(rows[-1] + 1), rows, np.cumsum([0, *gaps]) / 7).round()
    return days[0] + pd.to_timedelta(7 * weeks, unit="D").as_unit("us"), step.replace("W", f"W-{weekday}")


def _half_months(days: pd.DatetimeIndex) -> Found:
    """The 15th of each month, with either its first day or its last."""
    is_middle = days.day == 15
    for step, is_edge in (("SMS", days.day == 1), ("SME", days.is_month_end)):
        if is_edge.any() and is_middle.any() and (is_edge | is_middle).all():
            return pd.date_range(days[0], days[-1], freq=step, unit="us"), step
    return None


def _months(days: pd.DatetimeIndex) -> Found:
    """One day in every month, or in every few months."""
    numbers = days.day.to_numpy()
    usual = int(np.bincount(numbers).argmax())
    is_usual = numbers == np.minimum(usual, days.days_in_month)
    # Near the end of the month without being, say, always the 30th.
    at_end = days.is_month_end.mean() > 0.5 or (numbers.min() >= 25 and days.is_month_end.any() and not is_usual.all())
    drift_evenly = len(days) > 2 and np.ptp(numbers) > 0 and np.ptp(np.diff(ticks_of(days))) == 0  # every 30 days
    keep_to_day = (np.abs(numbers - usual) <= 3).mean() >= 0.9 and not drift_evenly
    month_gaps = np.diff(np.unique(days.year * 12 + days.month))
    if not (at_end or keep_to_day) or not len(month_gaps):
        return None
    months = int(np.gcd.reduce(month_gaps))
    starts = pd.date_range(days[0].replace(day=1), days[-1], freq=offsets.MonthBegin(months), unit="us")
    grid = starts + pd.to_timedelta(np.minimum(31 if at_end else usual, starts.days_in_month) - 1, unit="D")
    for weekday in (offsets.BMonthEnd(), offsets.BMonthBegin()) if months == 1 and not days.isin(grid).all() else ():
        if all(map(weekday.is_on_offset, days)):
            return pd.date_range(days[0], days[-1], freq=weekday, unit="us"), weekday.freqstr
    edge, anchor = "E" if at_end else "S", days[0].month_name()[:3].upper()
    return grid, {1: f"M{edge}", 3: f"Q{edge}-{anchor}", 12: f"Y{edge}-{anchor}"}.get(months, f"{months}M{edge}")
