import numpy as np
import pandas as pd
import pytest

from inverter.data import read_table
from inverter.data.outliers import without_outliers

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
    return np.flatnonzero(np.isnan(without_outliers(table).values[:, 0]) & ~np.isnan(column)).tolist()


@pytest.mark.parametrize("rows", [[0], [300], [599], [40, 42, 500]], ids=str)
@pytest.mark.parametrize("step", ["h", "D"])
def test_a_lone_wild_reading_counts_as_missing_wherever_it_stands(rows, step):
    for column in (CYCLE, STEADY, SPARSE, np.full(600, 5.0), changed(CYCLE, [299, 301, 598], np.nan)):
        for value in (300_000, -99_999):
            assert hidden_rows(changed(column, rows, value), step) == rows


def test_wild_readings_of_different_sizes_and_a_dropout_to_zero_are_all_found():
    assert hidden_rows(changed(STEADY, [5, 90, 400], [1e9, 9999, 0])) == [5, 90, 400]


@pytest.mark.parametrize(
    ("column", "step"),
    [
        pytest.param(changed(STEADY, [100, 465], [5000, 0]), "D", id="a holiday"),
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
@pytest.mark.parametrize("name", ["epf_be", "epf_de", "epf_fr", "epf_np", "epf_pjm", "carparts", "nn5_daily"])
def test_no_cell_of_a_real_table_with_spikes_is_changed(real_data, name):
    table = read_table(real_data / f"{name}.csv.xz")
    assert without_outliers(table) is table
