import bz2
import gzip
import io
import logging
import lzma
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest

from inverter import InverterError
from inverter.data import Reading, read_table

DAYS = pd.date_range("2024-01-13", periods=6)
VALUES = np.array([[1200.5, -1], [1300.25, 2], [900, 3], [1500.75, -4], [1250.5, 8], [1100.5, 6]])
BODY = "".join(f"{day:%Y-%m-%d},{a:g},{b:g}\n" for day, (a, b) in zip(DAYS, VALUES, strict=True))
CLEAN = "date,a,b\n" + BODY
FRAME = pd.DataFrame(VALUES, DAYS.rename("date"), ["a", "b"])


def zipped(*names):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name in names:
            archive.writestr(name, CLEAN)
    return content.getvalue()


def workbook(**sheets):
    content = io.BytesIO()
    with pd.ExcelWriter(content) as writer:
        for name, frame in sheets.items():
            frame.to_excel(writer, sheet_name=name, startrow=2, startcol=1)
    return content.getvalue()


SAME = {
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", " | "),
    "spaces": CLEAN.replace(",", "   "),
    "spaces after commas": CLEAN.replace(",", ", "),
    "carriage returns": CLEAN.replace("\n", "\r"),
    "byte-order mark": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "utf-16": CLEAN.encode("utf-16"),
    "title": "Sales, by day\n\n" + CLEAN,
    "padded title": "Sales,,\n,,\n" + CLEAN,
    "export details": "Station,Berlin\nExported,2024-02-01\nlat,lon,height\n52.5,13.4,34\n" + CLEAN,
    "units": "date,a,b\n,kW,°C\n" + BODY,
    "units of the date too": "date,a,b\nyyyy-mm-dd,litres,pieces\n" + BODY,
    "group names": ",Plant,Plant\n" + CLEAN,
    "total": CLEAN + "Total,7252.5,14\n\nSource: the office\n",
    "empty rows and columns": CLEAN.replace("\n", ",,\n,,,,\n \n"),
    "joined files": CLEAN.replace("2024-01-16", "date,a,b\n2024-01-16"),
    "row numbers": FRAME.reset_index().to_csv(),
    "newest first": FRAME[::-1].to_csv(),
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "zstd": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
    "zip": zipped("a.csv", "__MACOSX/._a.csv"),
    "time across": FRAME.T.rename_axis(columns=None).to_csv(),
    "json lines": FRAME.reset_index().to_json(orient="records", lines=True, date_format="iso"),
    "json": FRAME.reset_index().to_json(orient="records", date_format="iso", indent=2),
    "no last line end": CLEAN.rstrip(),
    "all quoted, no last line end": FRAME.to_csv(quoting=1).rstrip(),
    "parquet": FRAME.to_parquet(),
    "xlsx": workbook(notes=pd.DataFrame({"note": ["see", "data"]}), data=FRAME),
}


@pytest.mark.parametrize("form", SAME)
def test_a_file_as_people_save_it_gives_the_clean_result(read, form):
    table = read(SAME[form])
    assert (table.names, table.step) == (("a", "b"), "D")
    assert table.time_name == ("time" if form == "time across" else "date")
    assert list(table.times) == list(DAYS)
    np.testing.assert_array_equal(table.values, VALUES)


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("cp1252", ("Température", "Größe")),
        ("cp1252", ("T (°C)", "PAR (µmol/m²/s)")),
        ("cp1252", ("Temp °C", "Druck")),
        ("cp1252", ("µg/m³", "Preis €")),
        ("cp949", ("매출", "b")),
        ("cp932", ("気温", "電力使用量")),
        ("cp949", ("기온", "전력 사용량")),
        ("cp1251", ("Продажи", "Цена")),
        ("gbk", ("温度", "销售额")),
        ("utf-8", ("Bië Nômä-Biçgôdé", "\u2212")),
    ],
)
def test_names_survive_their_encoding_and_a_guess_shows_them(read, caplog, encoding, names):
    assert read(f"date,{','.join(names)}\n{BODY}".encode(encoding)).names == names
    assert (repr(names[0]) in caplog.text and "Reading(encoding=" in caplog.text) == (encoding != "utf-8")


def test_a_first_accent_far_down_is_still_utf_8(read):
    rows = "".join(
        f"{day:%F %T},Paris and its surroundings,1.5\n" for day in pd.date_range("2020", periods=9000, freq="h")
    )
    assert read(f"date,town,a\n{rows}2020-01-01 00:00:00,Orléans,2\n", id="town").names[1] == "Orléans"


def test_standard_input_is_read(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(CLEAN.encode()))))
    np.testing.assert_array_equal(read_table("-").values, VALUES)


@pytest.mark.parametrize("broken", ["2024-01-16,-4", "2024-01-16", "2024-01-1"])
@pytest.mark.parametrize("joined", [False, True], ids=["wide", "long"])
def test_a_short_row_is_a_gap_and_is_named(read, caplog, broken, joined):
    text = CLEAN.replace("2024-01-16,1500.75,-4", broken)
    if joined:
        text = text.replace("\n", ",x\n").replace(f"{broken},x", broken) + BODY.replace("\n", ",y\n")
    expected = np.where(np.arange(6)[:, None] == 3, np.nan, VALUES)
    np.testing.assert_array_equal(read(text).values[:, :2], expected)
    assert "first on line 5" in caplog.text


@pytest.mark.parametrize(
    ("last", "is_cut"), [("10", True), ('"10', True), ("1012", False), ("999", False), ("0", False)]
)
def test_a_last_line_without_an_end_is_left_out_only_if_it_looks_cut(read, last, is_cut):
    rows = "".join(f"2024-01-{day:02},5.5,101{day % 3}.25\n" for day in range(1, 10))
    assert np.isnan(read(f"date,a,b\n{rows}2024-01-10,5.5,{last}", outliers="keep").values[-1]).all() == is_cut


def test_an_unclosed_quote_in_a_last_text_column_swallows_no_rows(read):
    with pytest.raises(InverterError, match="unclosed quote on line 3"):
        read('a,note\n1,x\n2,"y\n3,z\n4,z\n')


def test_sheets_with_the_same_columns_are_joined_on_request(read):
    with pytest.raises(InverterError, match=r"Reading\(sheet='all'\)"):
        read(workbook(north=FRAME[["a"]], south=FRAME[["a"]] + 1))
    assert read(workbook(north=FRAME[["a"]], south=FRAME[["a"]] + 1), sheet="all").names == ("north", "south")
    np.testing.assert_array_equal(read(workbook(late=FRAME[3:], early=FRAME[:3]), sheet="all").values, VALUES)


@pytest.mark.parametrize("cell", ["XFD3", "XFD6", "Z900000", "XFD1048576"])
def test_a_stray_far_cell_changes_nothing(read, cell):
    book, content = openpyxl.load_workbook(io.BytesIO(workbook(data=FRAME))), io.BytesIO()
    book["data"][cell] = "x"
    book.save(content)
    np.testing.assert_array_equal(read(content.getvalue()).values, VALUES)


@pytest.mark.parametrize(
    ("text", "names", "first_row"),
    [
        ("1.5,2\n2.5,3\n3.5,4\n", ("0", "1"), [1.5, 2]),
        ("5,7\n6,9\n4,8\n7,7\n5,6\n6,8\n", ("0", "1"), [5, 7]),
        ("A title\n1.5,2\n2.5,3\n3.5,4\n", ("0", "1"), [1.5, 2]),
        ("1.5,,2\n2.5,,3\n", ("0", "1", "2"), [1.5, np.nan, 2]),
        ("7738,7675\n" + "64,67\n62,68\n" * 3, ("7738", "7675"), [64, 67]),
        ("0,1\n" + "0.5,1.5\n" * 3, ("0", "1"), [0.5, 1.5]),
        (",0,1,2\n0,5,1,2\n1,3,4,2\n2,4,4,0\n", ("0", "1", "2"), [5, 1, 2]),
        ("date,101,102\n" + BODY, ("101", "102"), [1200.5, -1]),
        (BODY, ("1", "2"), [1200.5, -1]),
        ("load\n1,5\n2,25\n3\n", ("load",), [1.5]),
        ("a,a,A\n1,2,3\n", ("a", "a (2)", "A"), [1, 2, 3]),
        ("a,silent\n1,\n2,\n", ("a", "silent"), [1, np.nan]),
        (",North,South\ndate,t,t\n" + BODY, ("North t", "South t"), [1200.5, -1]),
        ("# a b\n1.5 2\n2.5 3\n", ("a", "b"), [1.5, 2]),
        ("a,b\nNA,NA\n1,2\n2,1\n4,4\n", ("a", "b"), [np.nan, np.nan]),
        ("NA,NA\n1.5,2\n3,5\n2,2\n", ("0", "1"), [np.nan, np.nan]),
        ("a,\tb\n1,\t2\n3,\t4\n", ("a", "b"), [1, 2]),
    ],
)
def test_the_header_is_told_from_the_data(read, text, names, first_row):
    table = read(text)
    assert table.names == names
    np.testing.assert_array_equal(table.values[0], first_row)


def test_without_times_a_row_of_empty_cells_is_a_gap_and_a_blank_line_is_not(read):
    np.testing.assert_array_equal(read("a,b\n1,2\n\n3,4\n,\n5,6\n,\n").values[:, 0], [1, 3, np.nan, 5])
    np.testing.assert_array_equal(read("a\n1\n\n3\n\n").values[:, 0], [1, np.nan, 3])


def test_dated_rows_without_values_stay_at_the_end(read):
    table = read(CLEAN + "2024-01-19,,1\n2024-01-20,,\n")
    np.testing.assert_array_equal(table.values[-2:], [[np.nan, 1], [np.nan, np.nan]])


def test_flags_override_the_reader(read):
    assert read("1:2\n3:4\n5:7\n", separator=":", header=1).names == ("1", "2")
    assert read("0,1,2\n5,5,5\n", header=0).values.shape == (2, 3)
    assert read("поток\n1\n2\n".encode("cp1251"), encoding="cp1251").names == ("поток",)
    assert read(workbook(old=FRAME, new=FRAME[:4] + 1), sheet="New").values[0, 1] == 0


def test_one_line_says_how_the_file_was_read(read, caplog):
    with caplog.at_level(logging.INFO, "inverter"):
        read(SAME["semicolons and decimal commas"])
    assert caplog.messages == [
        "Read 6 rows of 2 variates: utf-8 text, semicolon-separated, header on line 1, decimal commas; "
        "time from 'date', 2024-01-13 00:00:00 to 2024-01-18 00:00:00 in steps of 1 day."
    ]


REFUSED = {
    "is empty": b"",
    "no rows of data": "date,a,b\n",
    "not a text, Parquet or xlsx": bytes(range(256)) * 4,
    "JSON without an object for each row": "[[1, 2], [3, 4]]",
    "JSON from line 2": '{"a": 1}\n{"a": 2\n{"a": 3}\n',
    "cut short": gzip.compress(CLEAN.encode())[:-12],
    "damaged": FRAME.to_parquet()[:-20],
    "not one table": zipped("a.csv", "b.csv"),
    "more cells on line 2 ": "date,a\n2024-01-01,1,5\n2024-01-02,2,5\n",
    "more cells on line 302 ": "a,b\n" + "1,2\n" * 300 + "1,2,5\n",
    "unclosed quote": CLEAN.replace(",900", ',"900'),
    "NUL": CLEAN.replace("900", "9\x0000"),
    "No column holds numbers": "name,town\nAda,Leeds\nBo,York\n",
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_bad_file_is_refused_with_its_cause(read, cause):
    with pytest.raises(InverterError, match=cause):
        read(REFUSED[cause])


def test_a_missing_file_and_a_folder_are_refused(tmp_path):
    with pytest.raises(InverterError, match="no file"):
        read_table(tmp_path / "absent.csv")
    with pytest.raises(InverterError, match="folder"):
        read_table(str(tmp_path), Reading())


@pytest.mark.parametrize(("limit", "size"), [("inputs.MAX_BYTES", 500), ("raw.MAX_CELLS", 500), ("raw.MAX_COLUMNS", 2)])
def test_input_past_a_limit_is_refused(read, monkeypatch, limit, size):
    monkeypatch.setattr(f"inverter.data.read.{limit}", size)
    with pytest.raises(InverterError, match="limit"):
        read(gzip.compress(b"1,2,3\n" * 1000))


@pytest.mark.parametrize(
    ("text", "end"),
    [
        ("date,a\n2024-01-01,1\n2024-01-02,2\n2024-01-03,4\n", ",7\n"),
        ("date,a,shop\n2024-01-01,1,North\n2024-01-01,2,South\n2024-01-02,4,North\n", "2024-01-02,3,Sou"),
        ('{"date": "2024-01-01", "a": 1}\n{"date": "2024-01-02", "a": 2}\n{"date": "2024-01-03", "a": 4}\n', '{"da'),
    ],
    ids=["an unlabelled total", "a cut id", "cut JSON"],
)
def test_a_last_line_that_is_no_whole_row_is_left_out_and_named(read, caplog, text, end):
    clean, table = read(text), read(text + end)
    assert table.names == clean.names
    np.testing.assert_array_equal(table.values, clean.values)
    assert f"line {len(text.splitlines()) + 1}" in caplog.text


def test_debits_are_negative(read):
    assert read("amount,fee\n151.16 CR,1\n49.47 DR,0\n3.5,1\n").values[:, 0].tolist() == [151.16, -49.47, 3.5]
