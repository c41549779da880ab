import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)  # the tests' tensors are too small to gain from threads


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture
def real_data():
    if "INVERTER_DATA" not in os.environ:
        pytest.skip("INVERTER_DATA is unset")
    return Path(os.environ["INVERTER_DATA"])


@pytest.fixture(scope="session")
def forecaster():
    """Fitted on `waves()`. Shared, so leave it as it is."""
    from tests.quick import quick_fit, waves

    return quick_fit(waves())


@pytest.fixture
def run(capsys, tmp_path, monkeypatch, forecaster):
    """Runs a command line in a folder that holds data.csv and model, and gives (status, stdout, stderr)."""
    from inverter.cli import main
    from tests.quick import waves

    monkeypatch.chdir(tmp_path)
    waves().to_csv("data.csv")
    forecaster.save("model")

    def run(line):
        status = 0
        try:
            main(line.split())
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run
