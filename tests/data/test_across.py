"""Tables whose column names are times."""

import numpy as np
import pandas as pd
import pytest

from inverter import InverterError
from inverter.data import Reading, read_table

VALUES = np.random.default_rng(0).normal(50, 5, (4, 24)).round(1)
SHOPS = pd.Index(["north", "south", "east", "west"], name="shop")
MONTHS = pd.date_range("2021-01-01", periods=24, freq="MS")
DAYS = pd.date_range("2024-01-01", periods=4, name="date")


@pytest.mark.parametrize("names", [MONTHS, MONTHS.strftime("%b-%y"), MONTHS.strftime("%m/%d/%Y"), MONTHS.to_period()])
def test_dates_across_give_one_series_a_row(read, names):
    frame = pd.DataFrame(VALUES, SHOPS, names)
    with_total = frame.assign(Total=frame.sum(axis=1)).to_csv() + "Total" + ",1" * 25
    for table in (read(with_total), read(frame.iloc[:, ::-1].to_csv()), read_table(frame)):
        assert (table.names, list(table.times)) == (tuple(SHOPS), list(MONTHS))
        np.testing.assert_array_equal(table.values, VALUES.T)


def test_months_across_years_and_years_across_months_give_one_series(read):
    frame = pd.DataFrame(VALUES[0].reshape(2, 12), pd.Index([2021, 2022], name="Year"), MONTHS[:12].strftime("%b"))
    longer = pd.concat([frame, frame.set_axis(pd.Index([2023, 2024], name="Year"))])
    for table in (read(longer.to_csv()), read(longer.T.rename_axis("Month").to_csv())):
        assert list(table.times[:24]) == list(MONTHS)
        np.testing.assert_array_equal(table.values[:24, 0], VALUES[0])


def test_clocks_across_days_give_one_series(read):
    table = read(pd.DataFrame(VALUES, DAYS, [f"{hour}:00" for hour in range(24)]).to_csv())
    assert (table.step, table.values[:, 0].tolist()) == ("h", VALUES.ravel().tolist())


@pytest.mark.parametrize(
    ("index", "names", "shape"),
    [
        (DAYS, range(1, 25), (96, 1)),
        (DAYS, [f"HE{hour}" for hour in range(1, 25)], (96, 1)),
        (SHOPS, [f"d_{day}" for day in range(1, 25)], (24, 4)),
        (None, range(2000, 2024), (24, 4)),
    ],
)
def test_numbers_that_could_be_times_or_series_are_asked_about(read, index, names, shape):
    text = pd.DataFrame(VALUES, index, names).to_csv(index=index is not None)
    with pytest.raises(InverterError, match=r"time_across=True.*time_across=False"):
        read(text)
    assert read(text, time_across=True).values.shape == shape
    np.testing.assert_array_equal(read(text, time_across=False).values, VALUES)


def test_names_that_only_look_like_times_beside_a_time_column_are_series(read):
    for names in (MONTHS.strftime("%b %y"), range(2000, 2024), range(101, 125)):
        assert read(pd.DataFrame(VALUES, DAYS, names).to_csv()).values.shape == (4, 24)
    assert read_table(pd.DataFrame(VALUES, DAYS), Reading()).values.shape == (4, 24)
