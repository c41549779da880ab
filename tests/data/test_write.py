import csv
import gzip
import io
import json

import numpy as np
import openpyxl
import pandas as pd
import pytest
from openpyxl.utils.escape import unescape

from inverter import InverterError
from inverter.data import write
from inverter.data.write import write_csv, write_table

NAMES = ["=SUM(A1)", "+a", "-b", "@c", "'=d", "'e", "-1", "773869", "$x$", "[red]", "気温", 'a,"b"']


def test_text_stays_text_and_numbers_stay_numbers():
    frame = pd.DataFrame({"=a": [-1.5], "-7": ["@b"], "c": [None]}, pd.Index(["=x"], name="+n"))
    assert write_csv(frame) == "'+n,'=a,-7,c\n'=x,-1.5,'@b,\n"
    assert (frame.columns[0], frame.index[0], frame.iloc[0, 1]) == ("=a", "=x", "@b")


def test_a_line_break_cannot_start_a_formula_in_a_new_row():
    text = write_csv(pd.DataFrame({"blame": ["a\r=1+1"]}))
    assert len(list(csv.reader(io.StringIO(text, newline="")))) == 2


def test_written_names_are_read_back(read):
    frame = pd.DataFrame(-1.5, pd.date_range("2024", periods=3, name="time"), NAMES)
    assert read(write_csv(frame)).names == tuple(NAMES)


def result():
    """Across a change of offset, with a number that needs 17 digits, and an empty row."""
    times = pd.date_range("2024-03-31 01:00", periods=2, freq="h", tz="Europe/Berlin", name="time")
    columns = {"=気温": [0.1 + 0.2, np.nan], "flag": pd.array([True, None], "boolean"), "blame": ["=1+1", "#N/A"]}
    return pd.DataFrame(columns, times)


@pytest.mark.parametrize("name", ["a.csv", "a.TXT", "a", "a.1.Csv.Gz", "a.tsv"])
def test_delimited_files_hold_the_same_safe_text(tmp_path, name):
    write_table(result(), tmp_path / name)
    content = (tmp_path / name).read_bytes()
    expected = (
        "time,'=気温,flag,blame\n"
        "2024-03-31 01:00:00+01:00,0.30000000000000004,True,'=1+1\n"
        "2024-03-31 03:00:00+02:00,,,#N/A\n"
    )
    text = (gzip.decompress(content) if name.endswith("Gz") else content).decode()
    assert text == (expected.replace(",", "\t") if name == "a.tsv" else expected)


def test_parquet_keeps_names_and_types(tmp_path):
    write_table(result(), tmp_path / "a.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "a.parquet"), result().reset_index(), check_exact=True)


def test_json_keeps_every_digit_and_each_offset(tmp_path):
    expected = [
        {"time": "2024-03-31T01:00:00+01:00", "=気温": 0.1 + 0.2, "flag": True, "blame": "=1+1"},
        {"time": "2024-03-31T03:00:00+02:00", "=気温": None, "flag": None, "blame": "#N/A"},
    ]
    write_table(result(), tmp_path / "a.json")
    write_table(result().fillna({"=気温": np.inf}), tmp_path / "a.jsonl")
    assert json.loads((tmp_path / "a.json").read_bytes()) == expected
    assert [json.loads(line) for line in (tmp_path / "a.jsonl").read_bytes().splitlines()] == expected


def test_a_column_with_the_name_of_the_index_is_kept(tmp_path):
    write_table(pd.DataFrame({"step": [1.5]}).rename_axis("step"), tmp_path / "a.json")
    assert json.loads((tmp_path / "a.json").read_text()) == [{"step_": 0, "step": 1.5}]


def cells(frame, path):
    write_table(frame, path)
    return list(openpyxl.load_workbook(path).active.iter_rows())


def test_a_workbook_holds_no_formula_and_loses_no_character(tmp_path):
    odd = "\x1b[31m_x0041_\uffff"
    header, first, second = cells(result().assign(**{odd: odd}), tmp_path / "a.xlsx")
    assert [unescape(cell.value) for cell in header] == ["time", "=気温", "flag", "blame", odd]
    assert [cell.value for cell in first[:4]] == ["2024-03-31T01:00:00+01:00", pytest.approx(0.3), True, "=1+1"]
    assert unescape(first[4].value) == odd
    assert [cell.value for cell in second[1:4]] == [None, None, "#N/A"]
    assert {cell.data_type for cell in (*header, first[3], second[3])} == {"s"}


@pytest.mark.parametrize(("day", "cell"), [("2024-05-01", pd.Timestamp("2024-05-01")), ("1850", "1850-01-01T00:00:00")])
def test_a_workbook_holds_a_time_as_a_date_if_excel_has_it(tmp_path, day, cell):
    assert cells(pd.DataFrame({"a": 1}, pd.DatetimeIndex([day], name="day")), tmp_path / "a.xlsx")[1][0].value == cell


@pytest.mark.parametrize("shape", [(write.EXCEL_ROWS, 1), (1, write.EXCEL_COLUMNS)])
def test_a_table_that_no_sheet_holds_is_refused(tmp_path, shape):
    with pytest.raises(InverterError, match=r"at most 1,048,576 rows and 16,384 columns.*\.parquet"):
        write_table(pd.DataFrame(np.zeros(shape)), tmp_path / "a.xlsx")
    assert list(tmp_path.iterdir()) == []
