import json

import numpy as np
import pandas as pd
import pytest

from inverter import InverterError, invert, load
from tests.storage.released import FIXTURES, LAYERS, Neighbours, results


def test_the_first_file_of_format_1_gives_its_results():
    forecaster, data = load(FIXTURES / "format-1.safetensors"), FIXTURES / "data.csv"
    expected = json.loads((FIXTURES / "format-1.json").read_text())
    np.testing.assert_allclose(forecaster.forecast(data, level=90), expected["forecast"], rtol=1e-4, atol=1e-4)
    assert forecaster.evaluate(data).baselines["linear"].mse == pytest.approx(expected["linear_mse"])
    np.testing.assert_allclose(forecaster.detect(data)["score"][-30:-10], expected["scores"], rtol=1e-2, atol=1e-2)
    assert (forecaster.fitted.release, forecaster.fitted.training, forecaster.scores) == ("0.1.0", None, None)


def test_a_code_does_not_reach_the_forecast_of_a_format_1_file():
    forecaster, data = load(FIXTURES / "format-1.safetensors"), pd.read_csv(FIXTURES / "data.csv")
    data.loc[len(data) - 3, "heat"] = -9999
    assert forecaster.forecast(data).equals(forecaster.forecast(data.replace(-9999, np.nan)))


def assert_gives_its_results(forecaster, case):
    expected = json.loads((FIXTURES / f"format-1-{case}.json").read_text())
    found = results(forecaster, case)
    assert list(found) == list(expected)
    for name, frame in found.items():
        assert list(frame.columns) == expected[name]["columns"]
        assert [str(label) for label in frame.index] == expected[name]["index"]
        np.testing.assert_allclose(frame, expected[name]["values"], rtol=1e-4, atol=1e-4, err_msg=name)


@pytest.mark.parametrize("case", LAYERS)
def test_a_file_of_format_1_gives_its_results_and_so_does_a_new_copy(case, tmp_path):
    forecaster = load(FIXTURES / f"format-1-{case}.safetensors", LAYERS[case])
    assert_gives_its_results(forecaster, case)
    forecaster.save(tmp_path / "copy")
    assert_gives_its_results(load(tmp_path / "copy", LAYERS[case]), case)


def test_a_layer_that_is_refused_for_training_still_forecasts():
    class CausalInTraining(Neighbours):
        def forward(self, x):
            return self.out(x).cumsum(dim=1) if self.training else super().forward(x)

    with pytest.raises(InverterError, match="causal in training"):
        invert(CausalInTraining, lookback=24, horizon=6)
    assert_gives_its_results(load(FIXTURES / "format-1-neighbours.safetensors", CausalInTraining), "neighbours")
