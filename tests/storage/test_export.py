import json
import re

import numpy as np
import pandas as pd
import pytest

from inverter import Training, fit, load
from tests.adapt.layers import Plain
from tests.quick import commuters, quick_fit, shops, waves, wind_farms
from tests.storage.released import Neighbours

onnxruntime = pytest.importorskip("onnxruntime")


def exported(forecaster, folder):
    forecaster.export(folder / "model.onnx")
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(folder / "model.onnx", options)


@pytest.mark.parametrize(
    ("attention", "patch"),
    [
        pytest.param("probsparse", None, marks=pytest.mark.slow),
        pytest.param("flow", 7, marks=pytest.mark.slow),
        *(pytest.param(name, None, marks=pytest.mark.slow) for name in ("naive", "latent", "xformers", "none")),
    ],
)
def test_onnx_matches_for_any_batch_and_any_columns(attention, patch, tmp_path):
    forecaster = quick_fit(waves(), attention, model={"patch": patch}, calendar=False)
    runtime = exported(forecaster, tmp_path)
    assert json.loads(runtime.get_modelmeta().custom_metadata_map["columns"]) == ["load", "heat", "drift"]

    data = waves()
    data.iloc[-3, 0] = np.nan
    (got,) = runtime.run(None, {"history": np.stack([data[-24:], data[100:124]], dtype=np.float32)})
    np.testing.assert_allclose(got, [forecaster.forecast(data), forecaster.forecast(data[:124])], rtol=1e-4, atol=1e-4)

    wide = data[["heat"]].assign(**{f"new{seed}": waves(seed=seed)["load"] for seed in range(1, 30)})
    (got,) = runtime.run(None, {"history": wide[-24:].to_numpy(np.float32)[None], "columns": np.array([1] + [-1] * 29)})
    np.testing.assert_allclose(got[0], forecaster.forecast(wide), rtol=1e-4)


@pytest.mark.slow
def test_onnx_fills_the_gaps_of_a_long_lookback(tmp_path):
    data = waves(1000) + 1e9
    forecaster = quick_fit(data, "none", model={"lookback": 520}, calendar=False, epochs=1)
    data.iloc[-400:-20, 0] = np.nan
    (got,) = exported(forecaster, tmp_path).run(None, {"history": data[-520:].to_numpy()[None]})
    np.testing.assert_allclose(got[0], forecaster.forecast(data), rtol=0, atol=1e-2)


@pytest.mark.slow
def test_onnx_takes_the_time_the_plan_and_a_large_offset(tmp_path):
    data = waves(1200)[["heat"]].assign(offer=np.random.default_rng(0).random(1200))
    data["heat"] += 1e9 + 5 * data["offer"] + 20 * (data.index.day_of_week >= 5)
    forecaster = quick_fit(data, known="offer")
    data.iloc[-6:, 0] = np.nan
    inputs = {
        "history": data[-30:-6].to_numpy()[None],
        "time": data.index[-30:].as_unit("s").asi8[None],
        "known": data[["offer"]][-30:].to_numpy()[None],
    }
    (got,) = exported(forecaster, tmp_path).run(None, inputs)
    np.testing.assert_allclose(got[0, :, 0], forecaster.forecast(data)["heat"], rtol=0, atol=1e-3)
    assert np.isnan(got[0, :, 1]).all()


@pytest.mark.slow
def test_onnx_takes_each_series_own_covariates_labels_and_dates(tmp_path):
    data = shops(end="2023-12-27")
    forecaster = quick_fit(data, known="price,event")
    effects = forecaster.fitted.network.effects
    assert effects.patterns and effects.is_proportional.any(dim=0).all() and len(effects.features) > 1
    data.loc[data["day"] > "2023-12-21", "sales"] = np.nan
    runtime = exported(forecaster, tmp_path)
    described = {key: json.loads(text) for key, text in runtime.get_modelmeta().custom_metadata_map.items()}

    numbered = data.assign(event=data["event"].map(described["labels"]["event"].index))
    wide = numbered.pivot(index="day", columns="shop").tail(30)
    wide.columns = [f"{shop} {measure}" for measure, shop in wide.columns]
    inputs = {
        "history": wide[described["columns"]][:24].to_numpy(np.float32)[None],
        "time": wide.index.as_unit("s").asi8[None],
        "known": wide[described["known"]].to_numpy(np.float32)[None],
    }
    (got,) = runtime.run(None, inputs)
    expected = forecaster.forecast(data)
    got = pd.DataFrame(got[0], columns=described["columns"])[expected.columns]
    np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-2)


@pytest.mark.slow
def test_onnx_and_the_model_file_keep_an_effect_that_goes_by_the_hour(tmp_path):
    data = commuters()[:-12]
    quick_fit(data, known="holiday", calendar=False).save(tmp_path / "model")
    forecaster = load(tmp_path / "model")
    assert forecaster.fitted.network.effects.has_hours
    data.iloc[-6:] = [np.nan, 1]
    inputs = {
        "history": data[-30:-6].to_numpy(np.float32)[None],
        "time": data.index[-30:].as_unit("s").asi8[None],
        "known": data[["holiday"]][-30:].to_numpy(np.float32)[None],
    }
    (got,) = exported(forecaster, tmp_path).run(None, inputs)
    np.testing.assert_allclose(got[0, :, 0], forecaster.forecast(data)["trips"], rtol=1e-4)


class OneCount(Plain):
    def forward(self, x):
        assert x.shape[1] == 3
        return super().forward(x)


@pytest.mark.parametrize(
    ("layer", "reason"),
    [
        (Neighbours, "uses the order"),
        pytest.param(OneCount, "can't be exported with a dynamic variate count", marks=pytest.mark.slow),
    ],
)
def test_onnx_falls_back_to_the_trained_count_and_says_so(layer, reason, tmp_path, caplog):
    data = waves()
    forecaster = quick_fit(data, layer, calendar=False)
    runtime = exported(forecaster, tmp_path)
    assert re.search(f"{reason}.*exactly 3 variates", caplog.text)

    def run(frame, columns):
        return runtime.run(None, {"history": frame[-24:].to_numpy(np.float32)[None], "columns": np.array(columns)})[0]

    turned = data.iloc[:, [1, 2, 0]]
    np.testing.assert_allclose(
        run(turned, [1, 2, 0])[0], forecaster.forecast(data)[turned.columns], rtol=1e-4, atol=1e-6
    )
    if layer is Neighbours:
        without = run(data.assign(heat=np.nan), [0, 1, 2])[0][:, [0, 2]]
        np.testing.assert_allclose(without, forecaster.forecast(data[["load", "drift"]]), rtol=1e-4, atol=1e-6)
        assert np.isnan(run(data, [0, -1, 2])).all()


@pytest.mark.slow
def test_a_layer_that_ignores_order_keeps_a_dynamic_count(tmp_path):
    forecaster, data = quick_fit(waves(), Plain, calendar=False), waves()[["drift", "load"]]
    inputs = {"history": data[-24:].to_numpy(np.float32)[None], "columns": np.array([2, 0])}
    (got,) = exported(forecaster, tmp_path).run(None, inputs)
    np.testing.assert_allclose(got[0], forecaster.forecast(data), rtol=1e-4, atol=1e-6)


@pytest.mark.slow
def test_onnx_holds_the_prior_a_leader_and_a_covariate(tmp_path):
    data = waves(900).assign(offer=np.random.default_rng(0).random(900))
    data = data.assign(late=data["drift"].shift(4).bfill(), load=data["load"] + 80 * data["offer"])
    training = Training(epochs=1, max_batches=6, known="offer", calendar=False)
    forecaster = fit("auto", data[6:], horizon=6, training=training)
    network = forecaster.fitted.network
    assert network.starter.leaders.links and network.correction.by_step.of_covariates.any()
    data.iloc[-6:, [0, 1, 2, 4]], data.iloc[-50:-40, 1] = np.nan, np.nan
    start = -6 - forecaster.fitted.context
    inputs = {
        "history": data[start:-6].to_numpy("float32")[None],
        "known": data[["offer"]][start:].to_numpy("float32")[None],
    }
    inputs["time"] = data.index[start:].as_unit("s").asi8[None]
    (got,) = exported(forecaster, tmp_path).run(None, inputs)
    np.testing.assert_allclose(got[0][:, [0, 1, 2, 4]], forecaster.forecast(data), rtol=1e-3, atol=1e-3)


@pytest.mark.slow
def test_onnx_resizes_an_effect_that_drifts(tmp_path):
    data = wind_farms()
    forecaster = fit("auto", data, horizon=6, training=Training(epochs=0, known=("wind", "load"), calendar=False))
    assert forecaster.fitted.network.starter.drifting
    data.iloc[-6:, :2], data.iloc[-50:-40, 0] = np.nan, np.nan
    start = -6 - forecaster.fitted.context
    inputs = {
        "history": data[start:-6].to_numpy("float32")[None],
        "known": data[list(forecaster.fitted.schema.known)][start:].to_numpy("float32")[None],
    }
    (got,) = exported(forecaster, tmp_path).run(None, inputs)
    np.testing.assert_allclose(got[0][:, :2], forecaster.forecast(data), rtol=1e-3, atol=1e-3)
