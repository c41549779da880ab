"""What the examples in docstrings start from."""

from functools import cache
from importlib.util import find_spec

import pytest

collect_ignore = [f"inverter/integrations/{name}.py" for name in ("sktime", "neuralforecast") if not find_spec(name)]


@cache
def _example():
    """The example in Forecaster's docstring."""
    from inverter import Training, fit, invert
    from inverter.data.synthetic import two_groups

    data = two_groups(600)
    return {"data": data, "forecaster": fit(invert(lookback=24, horizon=6), data, training=Training(epochs=0))}


@pytest.fixture(autouse=True)
def _examples_in_a_folder_of_their_own(request):
    if isinstance(request.node, pytest.DoctestItem):
        request.getfixturevalue("monkeypatch").chdir(request.getfixturevalue("tmp_path"))
        request.getfixturevalue("doctest_namespace").update(_example())
