import numpy as np
import pandas as pd
import pytest

from inverter.data import Reading, read_table

STEPS = np.arange(600)
CYCLE = 1000 + 300 * np.sin(STEPS / 4)
STEADY = 1000 + 10 * np.sin(STEPS)
SPARSE = np.where(STEPS % 11 == 3, 1.0 + STEPS % 2, 0)


def changed(column, rows, value):
    column = column.copy()
    column[rows] = value
    return column


def hidden_rows(column, step="h"):
    table = read_table(pd.Series(column, pd.date_range("2020-01-01", periods=len(column), freq=step)))
    return np.flatnonzero(np.isnan(table.values[:, 0]) & ~np.isnan(column)).tolist()


@pytest.mark.parametrize("rows", [[0], [300], [599], [40, 42, 500]], ids=str)
@pytest.mark.parametrize("step", ["h", "D"])
def test_a_lone_wild_reading_counts_as_missing_wherever_it_stands(rows, step):
    for column in (CYCLE, STEADY, SPARSE, np.full(600, 5.0), changed(CYCLE, [299, 301, 598], np.nan)):
        for value in (300_000, -99_999):
            assert hidden_rows(changed(column, rows, value), step) == rows


def test_wild_readings_of_different_sizes_and_a_dropout_to_zero_are_all_found():
    assert hidden_rows(changed(STEADY, [5, 90, 400], [1e9, 9999, 0])) == [5, 90, 400]


@pytest.mark.parametrize("code", [-9999, -999.9, -200, -32768, 9999, 65535, 999.9, 9.96921e36, -1e30, -127])
@pytest.mark.parametrize("rows", [[0], [599], [597, 598, 599], list(range(100, 500)), list(range(0, 600, 24))], ids=len)
def test_a_code_counts_as_missing_however_often_and_wherever_it_stands(code, rows):
    for dtype in (np.float64, np.float32):
        assert hidden_rows(changed(20 + 4 * np.sin(STEPS / 4), rows, code).astype(dtype)) == rows


@pytest.mark.parametrize(
    ("column", "code"), [(SPARSE, -99), (SPARSE, -9), (np.round(CYCLE), -1), (CYCLE / 50, 7999), (CYCLE / 50, 9998)]
)
def test_a_small_or_less_usual_code_is_found_in_a_run(column, code):
    assert hidden_rows(changed(column, [50, 51, 599], code), "D") == [50, 51, 599]


@pytest.mark.parametrize("rows", [[400, 401], [598, 599], [row * row for row in range(2, 22)]], ids=len)
def test_absurd_readings_need_not_be_lone_or_rare(rows):
    assert hidden_rows(changed(CYCLE / 50, rows, 400_000 + 1000 * np.array(rows))) == rows


def test_two_codes_in_a_wide_column_a_short_one_and_a_dead_one_are_found():
    skewed = np.random.default_rng(0).lognormal(5, 1.5, 600)
    assert hidden_rows(changed(changed(skewed, [3, 4, 5], -200), [9], -999)) == [3, 4, 5, 9]
    assert hidden_rows(np.array([5, -9999, 6.0])) == [1]
    frame = pd.DataFrame({"a": changed(CYCLE, [1, 2, 3], -200), "dead": -200.0, "once": changed(skewed, 7, -200)})
    assert np.isnan(read_table(frame).values).sum(axis=0).tolist() == [3, 600, 1]


def test_a_code_is_found_in_its_own_series_and_before_rows_are_merged(read, caplog):
    times = pd.date_range("2024-01-01", periods=600, freq="10min")
    wide = pd.DataFrame({"temp": changed(CYCLE / 50, [8, 9], 999), "pressure": STEADY}, times.rename("time"))
    text = wide.reset_index().melt("time", var_name="sensor").to_csv(index=False)
    for options in ({}, {"step": "1h", "aggregate": "mean"}):
        caplog.clear()
        assert np.nanmax(read(text, **options).values[:, 0]) < 27
        assert "is 999 on line 11" in caplog.text
    assert read_table(wide, Reading(step="1h", aggregate="max", outliers="keep")).values[1, 0] == 999


@pytest.mark.parametrize(
    ("column", "step"),
    [
        pytest.param(changed(STEADY, [100, 465], [5000, 0]), "D", id="a holiday"),
        pytest.param(changed(SPARSE, 300, 99), "D", id="an order of 99"),
        pytest.param(changed(np.full(600, 999.0), slice(0, 90), [799, 899, 499] * 30), "D", id="a price"),
        pytest.param(changed(np.zeros(600), slice(200, None), 99.99), "D", id="a price once on sale"),
        pytest.param(changed(np.round(CYCLE), [7, 300], -150), "D", id="two days of returns"),
        pytest.param(np.sign(np.sin(STEPS / 9)) * 200, "h", id="a battery"),
        pytest.param(np.round(-CYCLE), "h", id="debits"),
        pytest.param(np.where(STEPS % 12, -20, CYCLE / 250), "h", id="a freezer that defrosts"),
        pytest.param(changed(CYCLE, slice(4, None, 7), -5000), "D", id="a payroll"),
        pytest.param(changed(CYCLE / 20, [300, 301, 302], -500), "h", id="a price floor"),
        pytest.param(changed(np.round(CYCLE / 100), STEPS % 24 < 4, -50), "h", id="charging at night"),
        pytest.param(changed(SPARSE, [40, 41], -1), "D", id="returns"),
        pytest.param(1e24 * CYCLE, "h", id="atoms"),
        pytest.param(changed(SPARSE, 300, 60), "D", id="a bulk order"),
        pytest.param(changed(np.zeros(600), 300, 500), "D", id="the only order"),
        pytest.param(changed(np.zeros(60), [43, 45, 46, 50], [161, 0.003, 0.001, 31]), "MS", id="a first discount"),
        pytest.param(changed(CYCLE, slice(598, None), 1e6), "h", id="a new level"),
        pytest.param(changed(CYCLE, slice(50, None, 168), 1e6), "h", id="a weekly job"),
        pytest.param(changed(CYCLE, [50, 200, 230, 500], [2500, 5000, 9000, 20_000]), "h", id="a heavy tail"),
    ],
)
def test_real_extremes_stay(column, step):
    assert hidden_rows(column, step) == []


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["epf_be", "epf_de", "epf_fr", "epf_np", "epf_pjm", "carparts", "nn5_daily", "hospital"]
)
def test_no_cell_of_a_real_table_with_spikes_is_changed(real_data, name):
    table = read_table(real_data / f"{name}.csv.xz")
    assert table.with_outliers is None
