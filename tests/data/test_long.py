import numpy as np
import pandas as pd
import pytest

from inverter import InverterError
from inverter.data import read_table

DAYS = pd.date_range("2024-01-01", periods=6)
WIDE = pd.DataFrame({"north": [1.0, 4, 2, 8, 5, 7], "NA": [3.0, 1, 4, 1, 5, 9]}, DAYS.rename("ds"))


def long(name="unique_id"):
    return WIDE.reset_index().melt("ds", var_name=name, value_name="y")


@pytest.mark.parametrize("name", ["unique_id", "town"])
def test_a_long_table_gives_the_wide_one(read, name):
    for table in (read(long(name).to_csv(index=False)), read_table(long(name).set_index([name, "ds"]))):
        assert (table.names, table.source_rows) == (("north", "NA"), None)
        np.testing.assert_array_equal(table.values, WIDE)


def test_ids_and_times_may_be_numbers():
    table = read_table(pd.DataFrame({"unique_id": [7, 7, 7, 9, 9], "ds": [1, 2, 3, 2, 3], "y": [5, 6, 8, 1, 2]}))
    assert table.names == ("7", "9")
    np.testing.assert_array_equal(table.values, [[5, np.nan], [6, 1], [8, 2]])


def test_several_ids_and_several_values_make_joined_names():
    frame = pd.concat([long("store").assign(item=item, price=2.5) for item in (1, 2)])
    assert read_table(frame).names[:3] == ("north 1 y", "north 1 price", "NA 1 y")


def test_one_series_keeps_its_id():
    assert read_table(long()[:6]).names == ("north",)


def test_sensors_on_their_own_clocks_share_rows():
    frame = long("sensor")
    frame.loc[6:, "ds"] += pd.Timedelta("7s")
    np.testing.assert_array_equal(read_table(frame).values, WIDE)


def test_spellings_of_an_id_are_one_series_unless_they_meet():
    frame = long()
    frame.loc[0, "unique_id"] = "North"
    assert read_table(frame).names == ("north", "NA")
    assert read_table(long().replace("NA", "North")).names == ("north", "North")


def test_series_without_an_id_are_not_averaged():
    with pytest.raises(InverterError, match="unique_id"):
        read_table(long().drop(columns="unique_id"))


def test_a_text_column_beside_repeated_rows_is_no_id():
    frame = WIDE.assign(wind=["N", "S"] * 3)
    assert read_table(pd.concat([frame, frame])).names == ("north", "NA")


def test_an_id_that_changes_now_and_then_leaves_the_table_wide():
    assert read_table(WIDE.assign(product=["x"] * 3 + ["y"] * 3)).names == ("north", "NA")
