import dataclasses
import json
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from inverter import InverterError
from inverter.data import Reading, read_table
from inverter.data.names import match_names

NAN = np.nan


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,234.5", "12,345,678", "3"], [1234.5, 12345678, 3]),
        (["1.234,5", "2.000", "0,5"], [1234.5, 2000, 0.5]),
        (["1\u00a0234,5", "1 234 567", "1'000"], [1234.5, 1234567, 1000]),
        (["(1.5)", "2-", "\u22123", "+4", "\uff15"], [-1.5, -2, -3, 4, 5]),
        (["$1,200.50", "-$3", "45%"], [1200.5, -3, 45]),
        (["12.5 kW", "3 kW"], [12.5, 3]),
        (["900 ms", "1.2 s", "80 ms", "2 min"], [900, 1200, 80, 120_000]),
        (["1.5 GiB", "512 MiB", "2 GiB"], [1.5, 0.5, 2]),
        (["950", "1.2K", "3M"], [950, 1200, 3e6]),
        (["4.5 p", "4.25", ":", "3 be"], [4.5, 4.25, NAN, 3]),
        ([" $ -   ", " $ 1,881.26 ", " $ (2.50)"], [0, 1881.26, -2.5]),
        (["ON", "off", "unavailable"], [1, 0, NAN]),
        (["1E3", "-2.5e-3", ".5"], [1000, -0.0025, 0.5]),
        (["NA", "n/a", "#DIV/0!", "-", "?", "null", "1"], [NAN] * 6 + [1]),
        (["True", "FALSE", "", "yes"], [1, 0, NAN, 1]),
        (["7"] * 500 + ["7,5"], [7] * 500 + [7.5]),
        (["1000000000.1234567", "0.30000000000000004"], [1000000000.1234567, 0.30000000000000004]),
    ],
)
def test_numbers_are_read_however_they_are_written(read, cells, expected):
    table = read("x;y\n" + "".join(f"{cell};1\n" for cell in cells), outliers="keep")
    np.testing.assert_array_equal(table.values[:, 0], expected)


def test_an_ambiguous_mark_follows_the_other_columns_or_is_refused(read):
    assert read("x;y\n1.234;0,5\n").values[0, 0] == 1234
    assert read("x;y\n1.234;0.5\n").values[0, 0] == 1.234
    assert read("x;y\n1,234;5\n", decimal=",").values[0, 0] == 1.234
    assert read('x,y\n"1,234",5\n').values[0, 0] == 1234
    with pytest.raises(InverterError, match=r"'1,234' on line 2.*Reading\(decimal="):
        read("x;y\n1,234;5\n")


@pytest.mark.parametrize("line", [2, 3, 5, 7])
def test_a_stray_word_is_named_with_its_line_and_column(read, line):
    lines = ["a,b", "1,2", "3,4", "", "5,6", "7,8", "9,1"]
    lines[line - 1] = "2,offline"
    with pytest.raises(InverterError, match=f"'b' is numeric, but line {line} holds 'offline'"):
        read("\n".join(lines))
    assert np.isnan(read("\n".join(lines), missing=("offline",)).values).sum() == 1


def test_a_text_column_is_left_out_by_name(read, caplog):
    assert read("a,wind\n1,NW\n2,SE\n5,0\n").names == ("a",)
    assert "'wind'" in caplog.text


def test_infinite_values_are_named_and_missing(read, caplog):
    np.testing.assert_array_equal(read("a,b\n1,2\n3,-inf\n").values, [[1, 2], [3, NAN]])
    assert "Infinite values in 'b'" in caplog.text
    assert "line 3" in caplog.text


def test_a_repeated_code_is_missing_and_named_with_the_option_that_keeps_it(caplog):
    values = np.r_[np.linspace(10, 20, 50), -9999, -9999]
    assert np.isnan(read_table(values).values[-2:]).all()
    assert "-9999 on row 51" in caplog.text and "Reading(outliers='keep')" in caplog.text
    assert read_table(values, Reading(outliers="keep")).values[-1, 0] == -9999


def test_zeros_and_ordinary_extremes_are_no_codes(caplog):
    read_table(pd.DataFrame({"shop": [0, 0, 500, 510, 505, 490], "frost": [-3, -3, -2, 0, 1, 4]}))
    assert not caplog.messages


def test_a_missing_code_matches_by_value(read):
    assert np.isnan(read("a;b\n-200,0;-200\n1,5;2\n", missing=("-200",)).values[0]).all()
    array = np.array([-200, -999.9, 1], np.float32)
    np.testing.assert_array_equal(read_table(array, Reading(missing=("-200", "-999,9"))).values[:, 0], [NAN, NAN, 1])


def test_row_numbers_are_left_out_unless_kept(read):
    text = "No,a\n" + "".join(f"{500 + row},{row % 3}\n" for row in range(12))
    assert read(text).names == ("a",)
    assert read(text, keep=("no",)).names == ("No", "a")
    assert read("NO,a\n4,1\n17,1\n9,2\n").names == ("NO", "a")
    assert read_table(np.arange(12).repeat(2).reshape(12, 2)).names == ("0", "1")


def test_frames_of_any_dtype_are_read_and_left_unchanged():
    frame = pd.DataFrame(
        {
            " a ": pd.array([1, None, 3], "Int64"),
            7: [True, False, True],
            "mixed": [1.234, "2,5", None],
            "exact": [Decimal("1.5"), Decimal(2), None],
            "level": pd.Categorical([1, 2, 1]),
            "f": [np.inf, -200.0, 1.0],
        }
    )
    before = frame.copy()
    table = read_table(frame, Reading(missing=("-200",)))
    assert table.names == ("a", "7", "mixed", "exact", "level", "f")
    expected = [[1, 1, 1.234, 1.5, 1, NAN], [NAN, 0, 2.5, 2, 2, NAN], [3, 1, NAN, NAN, 1, 1]]
    np.testing.assert_array_equal(table.values, expected)
    pd.testing.assert_frame_equal(frame, before)


@pytest.mark.parametrize("convert", [lambda frame: frame, pl.from_pandas, pa.Table.from_pandas], ids=["pd", "pl", "pa"])
def test_a_frame_keeps_its_names_and_types_and_is_spared_the_guesses_for_files(convert):
    times = pd.date_range("2024-01-01", periods=50, freq="h", tz="Asia/Tokyo")
    wide = pd.DataFrame({"trend": range(50), "at": times, "load": np.sin(range(50))})
    table = read_table(convert(wide))
    assert (table.names, table.time_name, list(table.times)) == (("trend", "load"), "at", list(times))
    long = pd.concat([wide[["at", "load"]].assign(code=code) for code in ("007", "7")], ignore_index=True)
    assert read_table(convert(long)).names == ("007", "7")


def test_arrays_series_and_tables_are_read():
    array = np.array([[1.0, 2], [NAN, NAN]])
    table = read_table(array)
    np.testing.assert_array_equal(table.values, array)
    assert not np.shares_memory(table.values, array)
    assert read_table(table) is table
    assert read_table(pd.Series([1, 2], name="load")).names == ("load",)
    np.testing.assert_array_equal(read_table(np.ma.masked_equal([1, 9], 9)).values[:, 0], [1, NAN])


@pytest.mark.parametrize("data", [None, np.zeros((2, 2, 2)), [[1], [1, 2]], np.zeros((0, 3)), np.ones(3) * 1j, {}])
def test_what_is_no_table_is_refused(data):
    with pytest.raises(InverterError, match="Give"):
        read_table(data)


def test_names_match_exactly_before_loosely():
    assert match_names(["t", "T", "wind speed", "x"], ["T", "Wind_Speed"]) == [None, 0, 1, None]


def test_a_reading_survives_json():
    reading = Reading(time="a,b", missing=("-200",), keep=("No",), header=0)
    assert Reading(**json.loads(json.dumps(dataclasses.asdict(reading)))) == reading
