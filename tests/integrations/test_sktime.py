import numpy as np
import pandas as pd
import pytest

from inverter import Training, fit
from tests.adapt.layers import package
from tests.quick import shops, waves

package("sktime")
from inverter.integrations.sktime import InverterForecaster  # noqa: E402

UNTRAINED = Training(epochs=0)


@pytest.mark.slow
def test_it_passes_sktimes_own_checks():
    results = package("sktime.utils.estimator_checks").check_estimator(InverterForecaster, verbose=False)
    assert len(results) > 500
    assert {name: result for name, result in results.items() if result != "PASSED"} == {}


@pytest.mark.parametrize("index", ["dates", "periods"])
def test_it_gives_the_forecasts_and_quantiles_of_fit(index):
    data = waves(200)
    own = fit("auto", data, horizon=5, training=UNTRAINED).forecast(data, quantiles=[0.1, 0.9]).iloc[[1, 4]]
    model = InverterForecaster(training=UNTRAINED).fit(data if index == "dates" else data.to_period(), fh=[2, 5])
    np.testing.assert_allclose(model.predict(), own[data.columns], rtol=1e-5)
    np.testing.assert_allclose(model.predict_interval(coverage=0.8)["heat"], own[["heat-q10", "heat-q90"]], rtol=1e-5)


def test_exogenous_numbers_and_labels_shape_the_forecast():
    data = shops(["north"], end="2021-12-01").set_index("day").asfreq("D")
    y, X = data["sales"], data[["price", "event"]]
    model = InverterForecaster(training=UNTRAINED).fit(y[:-7], X[:-7], fh=range(1, 8))
    plan = X[-7:].assign(event="")
    usual = model.predict(X=plan)
    assert model.predict(X=plan.assign(event="Fair")).to_numpy() == pytest.approx(1.5 * usual, rel=0.1)
    assert model.predict(X=X[-7:]).to_numpy() == pytest.approx(y[-7:], rel=0.12)


def test_an_update_moves_the_forecast_on_and_a_gap_at_the_end_does_not_move_it_back():
    y = pd.Series(100 + 10 * np.sin(np.arange(130) * np.pi / 4), range(1000, 1130))
    model = InverterForecaster(training=UNTRAINED).fit(y[:100], fh=[1, 2, 3])
    model.update(y[100:127].mask(y.index[100:127] > 1124), update_params=False)
    pd.testing.assert_series_equal(model.predict(), y[127:], atol=1, check_index_type=False)
