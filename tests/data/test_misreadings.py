"""Files that invite a wrong guess get the right values, or a message that names the cause."""

import re

import numpy as np
import pandas as pd
import pytest

from inverter import InverterError
from inverter.data import Reading, read_table
from inverter.data.steps import require_step

DAYS = pd.date_range("2023-01-01", periods=60)
MONTHS = pd.date_range("2015-01-01", periods=60, freq="MS")


@pytest.fixture
def lines(tmp_path):
    def read(*rows, **options):
        (tmp_path / "table.csv").write_text("\n".join(rows) + "\n", encoding="utf-8")
        return read_table(tmp_path / "table.csv", Reading(**options))

    return read


@pytest.mark.parametrize(
    ("separator", "usual", "stray"), [(",", "1.094", '"1,09"'), (",", '"1,410"', '"1,23"'), (";", "1,410", "1.23")]
)
def test_one_stray_mark_does_not_rescale_a_column(lines, separator, usual, stray):
    rows = [f"{day:%F}{separator}{stray if day.day_of_year == 9 else usual}" for day in DAYS]
    with pytest.raises(InverterError, match=r"line 10|Reading\(decimal="):
        lines(f"date{separator}rate", *rows)


@pytest.mark.parametrize("form", ["%b %d", "%b-%d", "%d-%b", "%m-%d %H:%M"])
def test_dates_that_cannot_be_read_are_refused_unless_time_is_ignored(lines, form):
    rows = ["date,load", *(f"{day:{form}},{row}.5" for row, day in enumerate(DAYS))]
    with pytest.raises(InverterError, match=r"Reading\(time='none'\)"):
        lines(*rows)
    assert lines(*rows, time="none").values.ravel().tolist() == [row + 0.5 for row in range(60)]


@pytest.mark.parametrize(("name", "form"), [("date", "%Y.%m"), ("week", "%G%V")])
def test_a_year_joined_to_a_period_is_not_taken_for_a_count_with_gaps(lines, name, form):
    times = MONTHS if name == "date" else pd.date_range("2020-01-06", periods=120, freq="7D")
    rows = [f"{name},load", *(f"{time:{form}},1.5" for time in times)]
    with pytest.raises(InverterError, match=f"a year and a period.*time_format='{form}'"):
        lines(*rows)
    assert list(lines(*rows, time_format=form).times) == list(times)
    frame = pd.DataFrame({name: times.strftime(form).astype(float), "load": 1.5})
    assert list(read_table(frame, Reading(time_format=form)).times) == list(times)


def test_a_weekday_after_the_date_is_passed_over(lines):
    assert list(lines("date,load", *(f"{day:%F (%a)},1.5" for day in DAYS[::-1])).times) == list(DAYS)


def test_am_and_pm_in_a_column_of_their_own_belong_to_the_time(lines):
    hours = pd.date_range("2023-01-01", periods=72, freq="h")
    table = lines("date,time,ampm,load", *(f"{hour:%F,%I:%M,%p},{hour.hour}.5" for hour in hours))
    assert (list(table.times), table.names) == (list(hours), ("load",))


def test_a_plain_time_name_beats_a_qualified_one(lines):
    rows = [f"{month:%F},{month + pd.Timedelta(days=40, hours=k)},{'ab'[k]},1.5" for month in MONTHS for k in (0, 1)]
    assert list(lines("month,load time,id,y", *rows).times) == list(MONTHS)


def test_a_label_that_describes_each_row_does_not_make_a_table_long(lines):
    products = np.random.default_rng(0).choice(list("xyz"), 60)
    assert lines("date,product,a,b", *(f"{d:%F},{p},1.5,2" for d, p in zip(DAYS, products, strict=True))).names == (
        "a",
        "b",
    )


def test_a_total_under_text_labels_is_left_out(lines):
    assert lines("week,a,b", *(f"Week {n},1.5,2" for n in range(1, 9)), "Total,12,16").values.tolist() == [[1.5, 2]] * 8


def test_a_short_row_is_named(lines, caplog):
    lines("date,a,b", *(f"{day:%F},1.5" + ("" if day.day_of_year == 5 else ",2") for day in DAYS))
    assert "first on line 6" in caplog.text


def test_a_mistyped_year_in_monthly_data_is_refused(lines):
    with pytest.raises(InverterError, match="line 62"):
        lines("date,a", *(f"{month:%F},1.5" for month in MONTHS), "2021-01-01,1.5")


def test_a_numeric_time_has_a_step_too(lines):
    table = lines("time,a", *(f"{10 * row},1.5" for row in range(20)))
    assert require_step(table, None, spacing=10) is table
    with pytest.raises(InverterError, match=r"step of 10, but .* step of 1\."):
        require_step(table, None, spacing=1)


@pytest.mark.parametrize("lines", [["1.5,x", "2.5,x", "1.5,x", "x,1.5"], ["1.5,x"], ["x,y", "1.5,x", "y,2"]])
def test_blank_lines_change_nothing_in_a_table_where_no_row_looks_like_data(read, lines):
    def outcome(text):
        try:
            return read(text).values.tolist()
        except InverterError as error:
            assert "encoding" not in str(error)
            return re.sub(r"\d+", "", str(error))

    assert outcome("\n\n".join(lines)) == outcome("\n".join(lines))
