import csv
import io

import pandas as pd

from inverter.data.write import write_csv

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
