"""Ordinary exports. Each is read rightly, or refused with the flag that settles it."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from inverter import InverterError
from inverter.data import Reading, read_table
from inverter.errors import naming_flags

CASES = Path(__file__).parent / "cases"

# The rows, the step, the first time, the first names and the first value.
NO_FLAG = {
    "numeric_ids.csv": (300, "D", "2021-01-01", ("10417", "20418", "30090"), 120),
    "favorita.csv": (60, "D", "2024-01-01", ("1 BREAD", "1 EGGS", "2 BREAD", "2 EGGS"), 18.17),
    "rossmann.csv": (60, "D", "2024-01-01", ("1 Sales", "1 Open", "2 Sales", "2 Open", "3 Sales", "3 Open"), 4971),
    "sample_long.csv": (40, None, None, ("a", "b"), 9.29),
    "de_month_newest_first.csv": (60, "MS", "2019-01-01", ("Umsatz",), 0.5),
    "de_weekday.csv": (60, "D", "2024-01-01", ("Umsatz",), 0.5),
    "ja_hour.csv": (60, "h", "2024-03-01", ("気温", "湿度"), 17.64),
    "fr_h.csv": (60, "h", "2024-03-15", ("Température",), 19.07),
    "js_date.csv": (60, "h", "2024-03-01 00:00+01:00", ("v",), 21.43),
    "hour_ending.csv": (360, "h", "2024-01-01 01:00", ("Load",), 25241),
    "de_day.csv": (120, "D", "2024-01-01", ("Umsatz",), 22.37),
    "fiscal_year_short.csv": (12, "YS-JAN", "2000-01-01", ("Sales",), 18.29),
    "homeassistant_hourly.csv": (60, "h", "2024-03-01 00:00Z", ("sensor.temp", "sensor.hum"), 22.31),
    "influx2.csv": (60, "h", "2024-03-01 00:00Z", ("temp", "hum"), 19.33),
    "onoff.csv": (60, "h", "2024-03-01", ("pump", "flow"), 1),
    "jsonl.jsonl": (60, "h", "2024-03-01", ("a",), 1.5),
    "stray_far_cell.xlsx": (60, "D", "2024-01-01", ("sales",), 100.5),
    "eurostat_sdmx_annual.csv": (34, "YS-JAN", "1990-01-01", ("AT", "DE"), 7.1),
    "entsoe.csv": (60, "h", "2024-03-01", ("Day-ahead Price [EUR/MWh]",), 76.52),
    "ko_ampm.csv": (60, "h", "2024-03-01", ("기온",), 18.57),
    "es_ampm.csv": (60, "h", "2024-03-15", ("Valor",), 16.56),
    "meter_period48.csv": (240, "30min", "2024-01-01", ("Demand",), 25355),
    "de_kw.csv": (104, "W-MON", "2022-01-03", ("Umsatz",), 20.62),
    "year_week.csv": (104, "W-MON", "2022-01-03", ("Sales",), 18.72),
    "enedis.csv": (192, "15min", "2024-03-01 00:00+01:00", ("Valeur",), 356),
    "grafana_units.csv": (60, "h", "2024-03-01", ("cpu", "latency", "traffic"), 20.42),
    "accounting_dash.csv": (60, "D", "2024-01-01", ("sales",), 0),
    "zh_gbk.csv": (60, "D", "2024-01-01", ("温度", "湿度", "销售额"), 17.81),
    "ru_1251.csv": (60, "D", "2024-01-01", ("Температура", "Влажность"), 20.62),
    "calendar_columns.csv": (1011, "D", "2021-01-01", ("units",), 48),
    "one_saturday.csv": (900, "B", "2020-01-01", ("sales",), 101.2),
    "fiscal_445.csv": (248, "ME", "2000-01-29", ("sales",), 100.3),
}
# The same, after the flags that the refusal names.
WITH_FLAGS = {
    "homeassistant.csv": ({"step": "15min", "aggregate": "mean"}, 66, ("sensor.temp", "sensor.hum"), [19.83]),
    "events.csv": ({"step": "15min", "aggregate": "mean"}, 66, ("amount",), [18.21]),
    "de_tab_thousands.tsv": ({"decimal": ","}, 60, ("Besucher",), [878, 1369, 1184]),
    "sheet_per_year.xlsx": ({"sheet": "all"}, 1096, ("sales",), [67, 62]),
    "sales_lines.csv": ({"aggregate": "sum"}, 400, ("units",), [47]),
    "step_change.csv": ({"step": "1h", "aggregate": "sum"}, 924, ("kwh",), [1.02, 1.04]),
    "zeros_omitted.csv": ({"gaps": "zero"}, 730, ("part2", "part3", "part1", "part0"), [4, 0]),
}


@pytest.mark.parametrize("file", NO_FLAG)
def test_a_file_is_read_with_no_flag(file):
    rows, step, start, names, first = NO_FLAG[file]
    table = read_table(CASES / file)
    assert (len(table.values), table.step, table.names, table.values[0, 0]) == (rows, step, names, first)
    assert start is None or table.times[0] == pd.Timestamp(start)
    assert np.isnan(table.values).sum() == (4 if file == "homeassistant_hourly.csv" else 0)


@pytest.mark.parametrize("file", WITH_FLAGS)
def test_a_file_is_refused_with_the_flags_that_then_read_it(file):
    options, rows, names, first = WITH_FLAGS[file]
    with naming_flags(), pytest.raises(InverterError) as refusal:
        read_table(CASES / file)
    assert all(f"--{flag} {value}" in str(refusal.value) for flag, value in options.items())
    table = read_table(CASES / file, Reading(**options))
    assert (len(table.values), table.names) == (rows, names)
    assert table.values[: len(first), 0] == pytest.approx(first)


@pytest.mark.parametrize(
    ("file", "shape", "start", "name", "first"),
    [
        ("worldbank.csv", (34, 220), "1990", "Land Aa", 2.2224),
        ("worldbank_databank.csv", (34, 26), "1990", "Land A", 4.75),
        ("eurostat.tsv", (60, 8), "2019", "M,PC,AT", 4.0),
    ],
)
def test_time_across_the_columns_is_not_read_sideways(file, shape, start, name, first):
    table = read_table(CASES / file)
    assert (table.values.shape, table.times[0], table.names[0]) == (shape, pd.Timestamp(start), name)
    assert table.values[0, 0] == first


@pytest.mark.parametrize(
    ("file", "options", "mean"),
    [
        ("sales_lines.csv", {"aggregate": "sum"}, 25.3),
        ("zeros_omitted.csv", {"gaps": "zero"}, 1.0),
        ("step_change.csv", {"step": "1h", "aggregate": "sum"}, 1.0),
    ],
)
def test_amounts_add_up(file, options, mean):
    assert read_table(CASES / file, Reading(**options)).values.mean() == pytest.approx(mean, rel=0.05)


def test_quarter_hours_after_hours_add_up_to_the_same_level():
    values = read_table(CASES / "step_change.csv", Reading(step="1h", aggregate="sum")).values
    assert values[-24:].mean() == pytest.approx(1.0, rel=0.1)


def test_units_are_brought_to_one():
    table = read_table(CASES / "grafana_units.csv")
    assert table.values[:2, 1:].ravel() == pytest.approx([1230, 1130, 905, 858])
    assert read_table(CASES / "grafana_units.csv", Reading(unit="latency=s")).values[1, 1] == pytest.approx(0.905)


@pytest.mark.parametrize(
    ("file", "line", "cells"),
    [
        ("one_fill_value_in_training.csv", 302, 1),
        ("repeated_code.csv", 784, 10),
        ("one_code_in_validation.csv", 752, 1),
        ("one_code_in_window.csv", 112, 1),
        ("cut_last_line.csv", 121, 3),
        ("short_row.csv", 121, 3),
    ],
)
def test_a_bad_cell_is_missing_and_named_with_its_line(file, line, cells, caplog):
    values = read_table(CASES / file).values
    clean = read_table(CASES / "clean.csv").values[-len(values) :]
    assert np.isnan(values).sum() == cells
    np.testing.assert_array_equal(np.where(np.isnan(values), clean, values), clean)
    assert re.search(rf"line {line}\b", caplog.text)
