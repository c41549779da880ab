import os
from pathlib import Path

import numpy as np
import pytest

from inverter.data import Reading, read_table

FOLDER = os.environ.get("INVERTER_DATA")


@pytest.mark.skipif(not FOLDER, reason="INVERTER_DATA is not set")
@pytest.mark.parametrize(
    ("file", "reading", "shape", "first_name", "first_value", "last_time"),
    [
        ("messy/AirQualityUCI.csv", None, (9357, 13), "CO(GT)", 2.6, "2005-04-04 14:00:00"),
        ("messy/pollution.csv.gz", None, (43824, 7), "pm2.5", np.nan, "2014-12-31 23:00:00"),
        ("weather.csv.gz", None, (52704, 21), "p (mbar)", 1008.89, "2021-01-01 00:00:00"),
        ("weather.csv.gz", Reading(time="none"), (52696, 21), "p (mbar)", 1008.89, "52695"),
        ("ETTh1.csv.gz", None, (17420, 7), "HUFL", 5.827000141143799, "2018-06-26 19:00:00"),
        ("beijing_air.csv.xz", None, (35064, 72), "Aotizhongxin PM2.5", 4, "2017-02-28 23:00:00"),
        ("exchange_rate.txt.gz", None, (7588, 8), "0", 0.7855, "7587"),
        ("los_speed.csv.gz", None, (2016, 207), "773869", 64.375, "2015"),
        ("nyc_taxi.csv.xz", None, (1464, 900), "z0_z0", 61, "1463"),
    ],
)
def test_public_data_needs_no_flag(file, reading, shape, first_name, first_value, last_time):
    table = read_table(Path(FOLDER, file), reading)
    assert (table.values.shape, table.names[0]) == (shape, first_name)
    np.testing.assert_equal(table.values[0, 0], first_value)
    assert str(table.index(0, shape[0])[-1]) == last_time


def test_stallion_is_350_series(real_data):
    table = read_table(real_data / "stallion.parquet")
    assert (len(table.values), len({key.series for key in table.keys.values()})) == (60, 350)
    assert table.settled["id"] == ("agency", "sku")


def test_the_codes_of_the_air_quality_table_are_found_without_a_flag(real_data):
    path = real_data / "messy/AirQualityUCI.csv"
    np.testing.assert_array_equal(read_table(path).values, read_table(path, Reading(missing=("-200",))).values)
