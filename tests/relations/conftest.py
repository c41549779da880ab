import pytest
import torch

from inverter import Training, fit, invert
from inverter.data.synthetic import two_groups


@pytest.fixture(scope="package")
def quick_fit():
    def run(data, attention="full", lookback=16, horizon=4, **settings):
        torch.manual_seed(0)
        model = invert(attention, lookback=lookback, horizon=horizon, dim=16, heads=2)
        return fit(model, data, training=Training(epochs=1, max_batches=5, progress=False, **settings))

    return run


@pytest.fixture(scope="package")
def frame():
    return two_groups(14_000, seed=7)


@pytest.fixture(scope="package")
def forecaster(quick_fit, frame):
    return quick_fit(frame[:6000])


@pytest.fixture
def fresh(frame):
    return frame[6000:7600].copy()
