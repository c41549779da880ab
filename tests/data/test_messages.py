"""A message names its remedy as the reader of it would type it: an argument in Python, a flag in a shell."""

import ast
import re
from pathlib import Path

import pytest

import inverter.data.read
from inverter import InverterError
from inverter.errors import naming_flags

TABLE = "date,a\n2024-01-01,1\n2024-01-02,2\n"


@pytest.mark.parametrize(
    ("content", "options", "argument", "flag"),
    [
        ("date,a\n2024-01-01,1\n", {}, "Reading(time='none')", "--time none"),
        ("date,a\n01/02/2024,1\n01/03/2024,2\n", {}, "Reading(date_order='dmy')", "--date-order dmy"),
        ("a;b\n1,234;5\n", {}, "Reading(decimal=',')", "--decimal ,"),
        ("a,b\n1,2\n3,no signal\n5,6\n", {}, "Reading(missing='no signal')", "--missing 'no signal'"),
        (bytes(range(256)) * 4, {}, "Reading(encoding=...)", "--encoding"),
        (TABLE, {"time": "when"}, "Reading(time=...) names 'when'", "--time names 'when'"),
        (TABLE, {"separator": "::"}, "Reading(separator=...) must be", "--separator must be"),
        (TABLE, {"header": -1}, "Reading(header=...) must be", "--header must be"),
        (TABLE, {"date_order": "dym"}, "Reading(date_order=...) must be", "--date-order must be"),
        (TABLE, {"step": "often"}, "Reading(step=...) must be", "--step must be"),
        (TABLE, {"timezone": "Mars/Olympus"}, "Reading(timezone=...) must be", "--timezone must be"),
        (TABLE, {"aggregate": "most"}, "Reading(aggregate=...) must be", "--aggregate must be"),
        (TABLE, {"id": "shop"}, "Reading(id=...) names 'shop'", "--id names 'shop'"),
        (TABLE, {"drop": "b"}, "Reading(drop=...) names 'b'", "--drop names 'b'"),
        (TABLE, {"time_format": "%Y %Q"}, "Reading(time_format=...) is no", "--time-format is no"),
        (TABLE, {"time_across": True}, "Reading(time_across=True) needs", "--time-across needs"),
    ],
    ids=lambda value: value if isinstance(value, str) and value.startswith("--") else "",
)
def test_an_error_names_an_argument_or_a_flag(read, content, options, argument, flag):
    with pytest.raises(InverterError, match=re.escape(argument)):
        read(content, **options)
    with naming_flags(), pytest.raises(InverterError, match=re.escape(flag)):
        read(content, **options)


def test_a_warning_names_an_argument_or_a_flag(read, caplog):
    numbered = "No,a\n1,5\n2,7\n3,6\n"
    read(numbered)
    with naming_flags():
        read(numbered)
    assert caplog.messages == [
        "Left out, for numbering the rows: 'No'. To use one, give Reading(keep='No').",
        "Left out, for numbering the rows: 'No'. To use one, give --keep No.",
    ]


def test_no_string_in_the_reader_spells_out_a_flag():
    strings = [
        node.value
        for path in Path(inverter.data.read.__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
    ]
    assert any("is not a valid time" in text for text in strings)
    assert [text for text in strings if re.search(r"--[a-z]", text)] == []
