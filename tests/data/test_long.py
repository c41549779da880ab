import numpy as np
import pandas as pd
import pytest

from inverter import InverterError
from inverter.data import Reading, read_table

DAYS = pd.date_range("2024-01-01", periods=6)
WIDE = pd.DataFrame({"north": [1.0, 4, 2, 8, 5, 7], "NA": [3.0, 1, 4, 1, 5, 9]}, DAYS.rename("ds"))


def long(name="unique_id"):
    return WIDE.reset_index().melt("ds", var_name=name, value_name="y")


@pytest.mark.parametrize("name", ["unique_id", "town"])
def test_a_long_table_gives_the_wide_one(read, name):
    for table in (read(long(name).to_csv(index=False)), read_table(long(name).set_index([name, "ds"]))):
        assert (table.names, table.source_rows) == (("north", "NA"), None)
        np.testing.assert_array_equal(table.values, WIDE)


@pytest.mark.parametrize("slip", ["North", "north.", "\uff4eorth"])
def test_one_of_two_ids_may_be_spelt_otherwise(slip):
    frame = pd.concat([long("town").assign(shop=shop) for shop in (1, 2)], ignore_index=True)
    clean = read_table(frame)
    frame.loc[0, "town"] = slip
    assert read_table(frame).names == clean.names == ("north 1", "NA 1", "north 2", "NA 2")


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
    with pytest.raises(InverterError, match=r"Reading\(id="):
        read_table(long().drop(columns="unique_id"))


def test_a_text_column_beside_repeated_rows_is_no_id():
    frame = WIDE.assign(wind=["N", "S"] * 3)
    assert read_table(pd.concat([frame, frame])).names == ("north", "NA")


def test_an_id_that_changes_now_and_then_leaves_the_table_wide():
    assert read_table(WIDE.assign(product=["x"] * 3 + ["y"] * 3)).names == ("north", "NA")


def grid(stores=10, items=50, days=20):
    index = pd.MultiIndex.from_product([pd.date_range("2024-01-01", periods=days), range(stores), range(items)])
    counts = np.random.default_rng(0).poisson(20, (len(index), 2))
    return pd.DataFrame(counts, index, ["sold", "returned"]).rename_axis(["date", "a", "b"]).reset_index()


@pytest.mark.parametrize("names", [("store", "item"), ("x", "y"), ("Filiale", "Artikel")])
@pytest.mark.parametrize("as_text", [False, True])
def test_ids_are_whatever_makes_the_rows_unique_in_any_order(names, as_text):
    frame = grid().rename(columns=dict(zip("ab", names, strict=True)))
    if as_text:
        frame[names[0]] = "s" + frame[names[0]].astype(str)
    shuffled = frame.sample(frac=1, random_state=0)[["sold", names[0], "returned", "date", names[1]]]
    table = read_table(shuffled)
    assert table.values.shape == (20, 1000)
    column = table.names.index(f"{'s' * as_text}3 7 sold")
    np.testing.assert_array_equal(table.values[:, column], frame["sold"][3 * 50 + 7 :: 500])


def test_a_series_that_has_just_started_is_not_merged_with_another():
    old = pd.DataFrame({"date": pd.date_range("2022-01-01", periods=700), "item": "old", "y": 5.5})
    assert read_table(pd.concat([old, old[-5:].assign(item="new", y=9.5)])).names == ("old", "new")


def test_measured_numbers_that_happen_to_differ_are_no_ids():
    frame = grid(2, 1, 300).drop(columns=["a", "b"])
    frame.loc[::2, "sold"] += 100
    with pytest.raises(InverterError, match="several rows"):
        read_table(frame)


def test_the_hours_of_a_day_under_an_unknown_name_are_asked_about():
    frame = grid(1, 24).drop(columns="a")
    with pytest.raises(InverterError, match=r"Reading\(time='date,b'\), or give Reading\(id='b'\)"):
        read_table(frame)
    assert read_table(frame, Reading(time="date,b")).values.shape == (480, 2)
    assert read_table(frame, Reading(id="b")).values.shape == (20, 48)


def test_columns_can_be_named_as_ids_or_dropped():
    frame = grid(2, 3)
    assert read_table(frame, Reading(id=("b", "a"), drop="returned")).names[:3] == ("0 0", "1 0", "2 0")
    totals = read_table(frame, Reading(id="a", drop="b,returned", aggregate="sum"))
    np.testing.assert_array_equal(totals.values, frame.pivot_table("sold", "date", "a", "sum"))


def test_series_without_times_are_asked_about_and_then_end_together():
    frame = long("sensor").drop(columns="ds")[2:]
    with pytest.raises(InverterError, match=r"Reading\(id='sensor'\)"):
        read_table(frame)
    np.testing.assert_array_equal(read_table(frame, Reading(id="sensor")).values[2:], WIDE[2:])


def test_columns_that_repeat_the_date_are_left_out_unless_kept(read):
    days = pd.date_range("2023-12-01", periods=120)
    parts = {"Year": days.year, "dow": (days.day_of_week + 1) % 7, "m": days.month, "key": days.strftime("%Y%m%d")}
    frame = pd.DataFrame({"y": np.sin(range(120)), "day": np.arange(120) % 9, **parts}, days.rename("date"))
    assert read(frame.to_csv()).names == ("y", "day")
    assert read(frame.to_csv(), keep="dow").names == ("y", "day", "dow")
