import numpy as np
import pandas as pd
import pytest
import torch

from inverter import InverterError, load
from inverter.data.synthetic import plant_break
from inverter.relations import blamed_names, compare_with_labels, events
from inverter.relations.anomalies.gaussian import RIDGE, Gaussian
from inverter.storage.keys import to_contents
from inverter.training import calibrate


def worst_event(detections):
    found = events(detections)
    return found.loc[found["flagged"].idxmax()]


@pytest.mark.parametrize(("name", "least_auc"), [("a2", 0.97), ("b5", 0.8)])
def test_a_break_that_a_z_score_misses_is_found_and_blamed(forecaster, frame, name, least_auc):
    data = forecaster.match(plant_break(frame, name, 7500)[6000:9000])
    detections = forecaster.detect(data)
    auc = compare_with_labels(detections, data, np.arange(3000) // 300 == 5)["roc_auc"]
    assert auc["inverter"] > least_auc > auc["z-score"]
    assert blamed_names(worst_event(detections)["blame"])[0] == name


@pytest.mark.parametrize("rate", [0.01, 0.05])
def test_clean_data_raises_about_the_requested_share_of_alarms(forecaster, frame, rate):
    assert rate / 2 < forecaster.detect(frame[6000:], false_alarm_rate=rate)["anomaly"].mean() < 2 * rate


def test_unrelated_random_walks_do_not_drift_into_alarm(quick_fit):
    walks = np.random.default_rng(0).normal(size=(9000, 4)).cumsum(axis=0)
    assert quick_fit(walks[:4000]).detect(walks[4000:])["anomaly"].mean() < 0.03


def test_a_fault_in_the_training_rows_does_not_mute_the_alarm(quick_fit, frame, fresh):
    tainted = quick_fit(plant_break(frame[:3000], "b1", 1500, rows=100))
    assert tainted.detect(plant_break(fresh, "a2", 1000))["anomaly"].iloc[1000:1300].mean() > 0.9


@pytest.mark.parametrize("known", [(), ("a1",)])
def test_nothing_after_a_row_changes_its_score(quick_fit, fresh, known):
    forecaster = quick_fit(fresh[:600], known=known)
    fresh["unseen"] = fresh["a1"] ** 2
    changed = fresh[:400].copy()
    changed[301:] = -30 * changed[301:] + 5
    before, after = forecaster.detect(fresh[:400]), forecaster.detect(changed)
    pd.testing.assert_frame_equal(before[:301], after[:301], rtol=1e-6)
    assert after["anomaly"].iloc[301]


def test_column_order_and_unseen_columns_change_nothing(forecaster, fresh):
    other = fresh[fresh.columns[::-1]].assign(extra=np.arange(len(fresh)) ** 2 % 17)
    pd.testing.assert_frame_equal(forecaster.detect(other), forecaster.detect(fresh))


def test_each_input_row_gets_one_row_in_its_own_order(forecaster, fresh):
    ragged = fresh.iloc[[*range(200, 120, -1), 100, *range(100, -1, -1)]]
    detections = forecaster.detect(ragged)
    assert list(detections.columns) == ["score", "anomaly", "blame"]
    assert list(detections.index) == list(ragged.index)
    warming_up = detections[detections.index < fresh.index[16]]
    assert warming_up["score"].isna().all() and detections["score"].isna().sum() == 16
    assert warming_up[["anomaly", "blame"]].drop_duplicates().to_numpy().tolist() == [[False, ""]]


@pytest.mark.parametrize("damage", ["holes", "outages", "fewer columns"])
def test_missing_values_raise_no_alarms_and_hide_no_break(forecaster, frame, damage):
    data = plant_break(frame, "b2", 9000)[6000:9300]
    if damage == "holes":
        data = data.mask(np.random.default_rng(0).random(data.shape) < 0.2)
    elif damage == "outages":
        data.loc[np.arange(len(data)) // 700 % 2 == 1, ["a1", "a2"]] = np.nan
    else:
        data = data.drop(columns=["a1", "a2", "b4"])
    detections = forecaster.detect(data)
    assert np.isfinite(detections["score"].iloc[16:]).all()
    assert detections["anomaly"].iloc[:3000].mean() < 0.025
    assert blamed_names(worst_event(detections)["blame"])[0] == "b2"


@pytest.mark.parametrize("move", [1e-6, 1e6])
def test_a_constant_column_is_blamed_once_it_moves(quick_fit, fresh, move):
    data = fresh[:900].assign(**{"valve; north": 3.0, "empty": np.nan})
    forecaster = quick_fit(data)
    data.loc[data.index[800:850], "valve; north"] += move
    detections = forecaster.detect(data)
    assert not detections["blame"][:800].str.contains("valve|empty").any()
    assert detections["anomaly"][802:850].all()
    assert blamed_names(worst_event(detections)["blame"])[0] == "valve; north"


def test_inputs_can_be_blamed_but_known_covariates_cannot(quick_fit, fresh):
    forecaster = quick_fit(fresh, target="a1", known="b1")
    detections = forecaster.detect(plant_break(fresh, "a3", 1100))
    assert blamed_names(worst_event(detections)["blame"])[0] == "a3"
    assert not detections["blame"].str.contains("b1").any()


def test_the_model_file_holds_the_detector(forecaster, fresh, tmp_path):
    forecaster.save(tmp_path / "model")
    pd.testing.assert_frame_equal(load(tmp_path / "model").detect(fresh), forecaster.detect(fresh))


def test_calibration_is_small_for_wide_data_and_leaves_the_random_state_alone(quick_fit):
    data = np.random.default_rng(0).normal(size=(90, 600))
    forecaster = quick_fit(data, "flow", lookback=4, horizon=1, batch_size=2)
    state = torch.get_rng_state()
    fitted = calibrate(forecaster.fitted, forecaster.match(data))
    tensors = to_contents(fitted).under("detector.")
    assert torch.equal(torch.get_rng_state(), state)
    assert 600 < sum(tensor.numel() for tensor in tensors.values()) < 600 * 50


def test_too_few_rows_still_fit_and_detect_says_why_it_cannot_run(quick_fit, fresh):
    with pytest.raises(InverterError, match="Fit it on more rows"):
        quick_fit(fresh[:45]).detect(fresh)


@pytest.mark.parametrize("rate", [0, 1, 5, float("nan"), "1%"])
def test_a_rate_out_of_range_is_refused(forecaster, fresh, rate):
    with pytest.raises(InverterError, match="false_alarm_rate"):
        forecaster.detect(fresh, false_alarm_rate=rate)


def test_data_with_nothing_to_score_is_refused(forecaster, fresh):
    with pytest.raises(InverterError, match="names from training"):
        forecaster.detect(fresh.add_prefix("other "))


def test_residuals_with_gaps_are_those_of_the_conditional_gaussian(fresh):
    gaussian = Gaussian.fit(fresh.to_numpy())
    correlation = fresh.corr().to_numpy() + RIDGE * np.eye(10)
    row, others = fresh[:1].to_numpy(copy=True), [2, 3, 4, 5, 7, 8, 9]
    row[0, [1, 6]] = np.nan
    z = gaussian.standardise(row)[0]
    weights = np.linalg.solve(correlation[np.ix_(others, others)], correlation[others, 0])
    residuals, added = gaussian.residuals(row)
    assert residuals[0, 0] == pytest.approx(z[0] - weights @ z[others])
    assert gaussian.variance()[0] + added[0, 0] == pytest.approx(correlation[0, 0] - weights @ correlation[others, 0])


def test_events_bridge_short_lulls_and_weigh_blame_by_score():
    detections = pd.DataFrame({"score": 1.0, "anomaly": False, "blame": "x"}, index=range(60))
    detections.loc[[5, 6, 40]] = [5.0, True, "x;y"]
    detections.loc[12] = [9.0, True, "y"]
    assert events(detections[::-1]).to_numpy().tolist() == [[5, 12, 3, 9.0, "y;x"], [40, 40, 1, 5.0, "x;y"]]
    assert events(detections[:5]).empty
