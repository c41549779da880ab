"""Dates in several columns, and periods of the year."""

import re

import numpy as np
import pandas as pd
import pytest

from inverter import InverterError
from inverter.data import Reading, read_table

HOURS = pd.date_range("2024-01-08", periods=96, freq="h")
MONTHS = pd.date_range("2015-04-01", periods=36, freq="MS")
FISCAL_STARTS = MONTHS.year - (MONTHS.month < 4)


def values(times):
    return 50.5 + np.arange(len(times)) % 7


@pytest.mark.parametrize(
    ("parts", "times"),
    [
        ({"Rok": MONTHS.year, "Miesiąc": MONTHS.month}, MONTHS),
        ({"order_year": MONTHS.year, "order_month": MONTHS.month_name()}, MONTHS),
        ({"YY": HOURS.year, "MM": HOURS.month, "DD": HOURS.day, "hh": HOURS.hour}, HOURS),
    ],
    ids=["Polish", "prefixed", "short"],
)
def test_parts_under_unknown_names_are_refused_with_the_flag_that_reads_them(parts, times):
    frame, named = pd.DataFrame({**parts, "v": values(times)}), ",".join(parts)
    with pytest.raises(InverterError, match=re.escape(f"time={named!r}")):
        read_table(frame)
    table = read_table(frame, Reading(time=named))
    assert (table.names, list(table.times)) == (("v",), list(times))


def test_a_steady_reading_near_2000_is_no_year():
    assert read_table(pd.DataFrame({"rpm": [1999, 2000, 2001, 2000, 2000, 1999], "v": 1.5})).names == ("rpm", "v")


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("rows", [24, 36])
def test_the_months_of_a_fiscal_year_get_their_calendar_year(order, rows):
    years = [f"{year}/{(year + 1) % 100}" for year in FISCAL_STARTS]
    frame = pd.DataFrame({"Financial Year": years, "Month": MONTHS.month_name(), "v": values(MONTHS)})[:rows]
    table = read_table(frame[::order])
    assert (list(table.times), table.values[:, 0].tolist()) == (list(MONTHS[:rows]), frame["v"].tolist())


def test_a_fiscal_year_of_one_number_is_not_sorted_as_a_calendar_year():
    frame = pd.DataFrame({"Fiscal Year": FISCAL_STARTS, "Month": MONTHS.month_name(), "v": values(MONTHS)})
    with pytest.raises(InverterError, match="seems to be a fiscal year"):
        read_table(frame)
    assert read_table(frame, Reading(time="none")).values[:, 0].tolist() == frame["v"].tolist()


def test_thirteen_periods_a_year_keep_their_rows():
    frame = pd.DataFrame({"Year": 2018 + np.arange(39) // 13, "Period": np.arange(39) % 13 + 1, "v": values(range(39))})
    assert read_table(frame[::-1], Reading(time="Year,Period")).values[:, 0].tolist() == frame["v"].tolist()


def test_a_year_that_is_written_only_once_is_refused_with_its_line(read):
    with pytest.raises(InverterError, match="line 3"):
        read("Year,Month,v\n2015,January,1\n,February,2\n,March,3\n,April,4\n")


@pytest.mark.parametrize(
    ("form", "months"), [("{}-T{}", 3), ("{}T{}", 3), ("{1}. Quartal {0}", 3), ("{}-S{}", 6), ("H{1} {0}", 6)]
)
def test_quarters_and_half_years_are_no_months(read, form, months):
    times = pd.date_range("2010", periods=12, freq=f"{months}MS")
    cells = [form.format(time.year, (time.month - 1) // months + 1) for time in times]
    assert list(read(pd.DataFrame({"Period": cells, "v": values(times)}).to_csv(index=False)).times) == list(times)


@pytest.mark.parametrize(("form", "strip"), [("%m.%Y", ""), ("0%m.%Y", ""), ("%Y.%m", "0")])
def test_a_month_that_looks_like_a_decimal_is_refused_until_its_form_is_given(read, form, strip):
    name = "Date" if strip else "Cal. year / month"
    text = pd.DataFrame({name: MONTHS.strftime(form).str.rstrip(strip), "v": values(MONTHS)}).to_csv(index=False)
    with pytest.raises(InverterError, match="time_format"):
        read(text)
    assert list(read(text, time_format=form).times) == list(MONTHS)


@pytest.mark.parametrize("form", ["%b %d, %Y", "%m/%d/%Y"])
def test_a_span_of_days_is_its_start(form):
    weeks = pd.date_range("2019-06-03", periods=12, freq="W-MON")
    spans = weeks.strftime(form) + " - " + (weeks + pd.Timedelta(days=6)).strftime(form)
    assert list(read_table(pd.DataFrame({"Week": spans, "v": values(weeks)})).times) == list(weeks)
