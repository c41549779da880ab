"""Rows with less than a lookback before them, and wild readings."""

import numpy as np
import pandas as pd
import pytest

from inverter import InverterError, Reading
from inverter.plots.anomalies import plot_anomalies
from inverter.relations import compare_with_labels, events, take_labels
from tests.quick import quick_fit

WARM_UP = 32


def weather():
    """Two variates that follow each other, and one that wanders."""
    day, noise = np.sin(2 * np.pi * np.arange(1000) / 24), np.random.default_rng(0).normal(size=(3, 1000))
    columns = {
        "temp": 20 + 4 * day + 0.3 * noise[0],
        "humidity": 60 - 9 * day + noise[1],
        "pressure": 1010 + 0.1 * noise[2].cumsum(),
    }
    return pd.DataFrame(columns, pd.date_range("2024", periods=1000, freq="h", name="time"))


def fitted_on(data):
    return quick_fit(data, model={"lookback": 168}, epochs=0)


@pytest.fixture(scope="module")
def long_sighted():
    return fitted_on(weather())


@pytest.mark.parametrize("name", ["temp", "pressure"])
def test_a_fault_in_a_table_shorter_than_the_lookback_is_flagged(long_sighted, name):
    data = weather()[-120:].copy()
    data.loc[data.index[40:80], name] += np.linspace(500, 510, 40)
    detections = long_sighted.detect(data)
    assert detections["score"].isna().tolist() == [True] * WARM_UP + [False] * (120 - WARM_UP)
    assert detections["anomaly"][40:80].all() and not detections["anomaly"][:40].any()
    assert detections["blame"][40:80].str.contains(name).all()


def test_early_rows_raise_no_more_false_alarms_than_asked_for(long_sighted):
    flags = [long_sighted.detect(weather()[start : start + 168])["anomaly"][WARM_UP:] for start in range(0, 800, 100)]
    assert np.mean(flags) < 0.01


def test_a_row_without_values_is_not_judged(long_sighted, caplog):
    data = weather()[:300].copy()
    data.iloc[200] = np.nan
    assert np.flatnonzero(long_sighted.detect(data)["score"].isna()).tolist() == [*range(WARM_UP), 200]
    assert "without a score: 33 of 300 rows" in caplog.text


def test_a_known_covariate_does_not_make_an_outage_normal():
    noise = np.random.default_rng(0).normal(size=(2, 400))
    data = pd.DataFrame({"sales": 50 - 5 * noise[0] + noise[1], "price": noise[0]})
    forecaster = quick_fit(data, known="price", epochs=0)
    data.loc[[200, 399], "sales"] = np.nan
    np.testing.assert_array_equal(forecaster.detect(data)["score"].iloc[[200, 399]], [np.nan, 0])


@pytest.mark.parametrize(("row", "code"), [(0, -9999), (110, -9999), (5, 9.96921e36), (300, 9.96921e36)])
def test_a_code_is_flagged_in_its_own_row_and_is_a_gap_to_all_others(long_sighted, row, code):
    data, with_gap = weather()[:500].copy(), weather()[:500].copy()
    data.iloc[row, 0], with_gap.iloc[row, 0] = code, np.nan
    detections = long_sighted.detect(data, false_alarm_rate=0.001)
    assert detections.iloc[row].tolist()[1:] == [True, "temp"]
    assert np.isfinite(detections["score"].iloc[[row, *range(WARM_UP, 500)]]).all()
    expected = long_sighted.detect(with_gap, false_alarm_rate=0.001)
    pd.testing.assert_frame_equal(detections.drop(data.index[row]), expected.drop(data.index[row]))


def test_a_fill_value_that_is_kept_overflows_no_score(long_sighted):
    data = weather()[:500].copy()
    data.iloc[300, 0] = 9.96921e36
    detections = long_sighted.detect(data, reading=Reading(outliers="keep"))
    assert detections["anomaly"].iloc[300] and np.isfinite(detections["score"][WARM_UP:]).all()


def test_a_code_in_the_validation_part_does_not_mute_the_alarm():
    coded, shifted = weather(), weather()
    coded.iloc[750, 0] = -9999
    shifted.iloc[900:960, 0] += 4
    assert fitted_on(coded).detect(shifted)["anomaly"][900:960].all()


def test_labels_leave_the_table_as_read_too_and_skip_rows_without_a_score(long_sighted):
    data = weather()[:120].assign(fault=np.isin(range(120), [3, 100]).astype(int))
    data.iloc[100, 0] = -9999
    table, truth = take_labels(long_sighted.match(data).table, "fault")
    assert table.with_outliers.names == table.names == ("temp", "humidity", "pressure")
    windows = long_sighted.match(table)
    detections = long_sighted.detect(windows)
    assert compare_with_labels(detections, windows, truth).loc["inverter"].tolist() == [1, 1]
    with pytest.raises(InverterError, match="rows that were judged"):
        compare_with_labels(detections, windows, np.arange(120) < 5)


def test_a_table_with_no_row_to_judge_has_no_events_and_is_drawn(long_sighted, tmp_path):
    data = weather()[:20]
    detections = long_sighted.detect(data)
    assert detections["score"].isna().all() and events(detections).empty
    plot_anomalies(long_sighted.read(data), detections, tmp_path / "anomalies.svg")
    assert "20 not judged" in (tmp_path / "anomalies.svg").read_text()


def test_events_are_found_in_a_saved_result_with_empty_cells():
    saved = pd.DataFrame({"score": [np.nan, 1, 9], "anomaly": [np.nan, False, True], "blame": [np.nan, "a", "b"]})
    assert events(saved).to_numpy().tolist() == [[2, 2, 1, 9.0, "b"]]
