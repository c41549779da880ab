import numpy as np
import pandas as pd
import pytest

from inverter.data import read_table
from inverter.data.seasons import find_seasons

STEPS = np.arange(1500)


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def seasons(values, step=None, rows=None):
    index = None if step is None else pd.date_range("1990-01-01", periods=len(values), freq=step)
    return find_seasons(read_table(pd.DataFrame(values, index)), rows or len(values))


@pytest.mark.parametrize(
    ("step", "expected"),
    {
        "YS": (),
        "QS": (4,),
        "ME": (12,),
        "W": (52.18,),
        "D": (7, 365.25),
        "B": (5, 261),
        "h": (24, 168),
        "15min": (96, 672),
    }.items(),
)
def test_the_step_gives_the_calendars_seasons(step, expected):
    assert seasons(noise(30), step) == expected


@pytest.mark.parametrize("period", [2, 9.3, 24, 97, 288])
def test_without_times_the_values_show_the_season_under_noise_a_trend_and_gaps(period):
    values = np.cos(2 * np.pi * STEPS / period)[:, None] + 0.3 * noise(1500, 3) + STEPS[:, None] / 200
    values[noise(1500, 3, seed=1) > 1.5] = np.nan
    assert seasons(values) == pytest.approx((period,), rel=0.003)


def test_a_week_of_days_is_found():
    assert seasons(np.sin(2 * np.pi * STEPS / 24) * (STEPS % 168 < 120) + 0.2 * noise(1500)) == (24, 168)


def test_noise_walks_lines_and_constants_have_none():
    for seed in range(10):
        steps = noise(400, seed=seed)
        assert seasons(steps) == seasons(steps.cumsum()) == seasons(steps.cumsum().cumsum()) == ()
    assert seasons(np.column_stack([0.3 * STEPS, np.full(1500, 0.1)])) == ()


def test_a_strong_cycle_that_is_not_the_calendars_takes_the_place_of_its_longer_one():
    assert seasons(np.sin(2 * np.pi * STEPS / 17) + 0.2 * noise(1500), "h") == (17, 24)
    assert seasons(np.sin(2 * np.pi * STEPS / 12) + 0.2 * noise(1500), "h") == (24, 168)


def test_later_rows_are_not_looked_at():
    assert seasons(noise(1500) + 5 * (STEPS > 500) * np.sin(STEPS), rows=500) == ()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "expected"),
    {"m4_hourly.csv.xz": (24, 168), "los_speed.csv.gz": (288,), "exchange_rate.txt.gz": ()}.items(),
)
def test_real_tables_without_times(real_data, name, expected):
    table = read_table(real_data / name)
    assert find_seasons(table, int(0.7 * len(table.values))) == expected
